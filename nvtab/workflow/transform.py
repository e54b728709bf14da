"""A fit bound to the columns and types of the data at hand."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Batch
from nvtab.dataset import Dataset
from nvtab.engine.flow import Flow, with_positions
from nvtab.engine.notices import Notices
from nvtab.engine.programs import CastFlow, ProgramFlow, retyped
from nvtab.errors import ColumnError, NvtabWarning
from nvtab.graph.nodes import Select, walk
from nvtab.graph.plan import Plan
from nvtab.graph.program import Program
from nvtab.io.memory import MemorySource, is_table
from nvtab.schema import ColumnSchema, Schema, Tags, missing_column
from nvtab.workflow import arrays
from nvtab.workflow.fit import Fit

_FEATURES = {Tags.CATEGORICAL, Tags.CONTINUOUS}


def passes_through(fit: Fit) -> bool:
    """Whether columns that the workflow does not name are kept, as in the list API."""
    return any(isinstance(node, Select) and node.selector is None for node in walk(fit.graph))


def loose_inputs(fit: Fit, plan: Plan) -> set[str]:
    """The inputs that only pass through, undeclared. They may be absent or have any type."""
    read = {ref.slot for step in plan.steps for ref in step.reads.values()}
    untouched = (ref for ref in plan.outputs.values() if ref.maker is None and ref.slot not in read)
    return {ref.slot for ref in untouched if ref.schema == fit.schema[ref.slot]}


def _advice(fitted: ColumnSchema, given: ColumnSchema) -> str:
    if dtypes.family(fitted.arrow_type) == dtypes.family(given.arrow_type):
        return "Add or remove the zone, as with tz_localize"
    return f"Read it with dtypes={{{fitted.name!r}: {dtypes.type_name(fitted.dtype)!r}}}"


def check_same_kind(fitted: ColumnSchema, given: ColumnSchema, origin: str) -> None:
    is_unknown = pa.types.is_null(given.dtype) and given.is_list <= fitted.is_list
    was, now = dtypes.key_family(fitted.arrow_type), dtypes.key_family(given.arrow_type)
    if not is_unknown and not pa.types.is_null(fitted.dtype) and was != now:
        where = f" ({origin})" if origin else ""
        raise ColumnError(
            f"{fitted.name!r} was {was} when the workflow was fitted, but is {now} "
            f"here{where}. {_advice(fitted, given)}, or fit again."
        )


def warn_now(message: str) -> None:
    warnings.warn(message, NvtabWarning, stacklevel=2)


class Transform:
    """Types are those of the fit. Only whether a column can be null follows the new data."""

    def __init__(
        self,
        fit: Fit,
        given: Schema,
        warn: Callable[[str], None],
        out_of_fold: bool,
        subject: str = "the data",
        origin: str = "",
    ) -> None:
        self._subject, self._origin = subject, origin
        self._casts: dict[str, pa.DataType] = {}
        fitted, keeps_others = fit.plan(), passes_through(fit)
        loose = loose_inputs(fit, fitted) if keeps_others else set()
        columns = {column.name: column for column in fit.schema}
        for name in filter(given.__contains__, fit.input_schema.column_names):
            columns[name] = (
                given[name] if name in loose else self._input(columns[name], given[name])
            )
        if keeps_others:
            made = {name for step in fitted.steps for name in step.outputs} | set(fitted.outputs)
            columns |= {c.name: c for c in given if c.name not in columns and c.name not in made}
        absent = [name for name in columns if name not in given]
        shape = {"out_of_fold": out_of_fold, "absent": absent, "removed": fit.removed}
        self.plan = Plan(fit.graph, Schema(columns.values()), fit.stats, warn, **shape)  # type: ignore[arg-type]
        self.schema = Schema(self._outputs(keeps_others, given))

    def _input(self, fitted: ColumnSchema, given: ColumnSchema) -> ColumnSchema:
        if pa.types.is_null(fitted.dtype):
            return replace(given, tags=fitted.tags)
        check_same_kind(fitted, given, self._origin)
        # Ops take numbers of any type by value, so an id too large for the fitted type is merely
        # unseen. Floats must round as they did in the fit.
        both_float = all(pa.types.is_floating(side.dtype) for side in (fitted, given))
        is_number = dtypes.family(given.dtype) == "numbers"
        if given.arrow_type != fitted.arrow_type and (both_float or not is_number):
            self._casts[fitted.name] = fitted.arrow_type
        return replace(fitted, nullable=given.nullable)

    def _outputs(self, keeps_others: bool, given: Schema) -> list[ColumnSchema]:
        outputs, plan = [], self.plan
        for name, ref in plan.outputs.items():
            lacking = plan.lacks(ref)
            if lacking is None:
                outputs.append(ref.schema)
                continue
            is_undeclared = keeps_others and name == lacking and not ref.schema.tags & _FEATURES
            if Tags.TARGET not in ref.schema.tags and not is_undeclared:
                needed = "" if name == lacking else f", but {name!r} is made from it"
                raise missing_column(lacking, given.column_names, f"{self._subject}{needed}")
        for name in plan.inputs_of([plan.outputs[c.name] for c in outputs], plan.rows):
            if name not in given:
                raise missing_column(name, given.column_names, self._subject)
        return outputs

    def program(self, names: Sequence[str]) -> Program:
        return self.plan.program({name: self.plan.outputs[name] for name in names}, self.plan.rows)

    @cached_property
    def _whole(self) -> Program:
        return self.program(self.schema.column_names)

    def as_fitted(self, flow: Flow) -> Flow:
        return CastFlow(flow, self._casts) if self._casts else flow

    def in_memory(self, source: MemorySource) -> tuple[Batch, bool]:
        """Run as one partition, with no Dask graph. Also says whether the rows are unchanged."""
        program = self._whole
        source.check_readable(program.inputs)
        batch = source.batch.conform(
            retyped(source.schema.select_by_name(program.inputs), self._casts)
        )
        is_tracked = program.uses_positions or program.changes_rows
        made = program.run(with_positions(batch, 0) if is_tracked else batch)
        return made.conform(self.schema), _same_rows(program, made, batch.num_rows)


def transformed(
    fit: Fit, data: Any, dataset: Dataset, notices: Notices, out_of_fold: bool, scratch: Any
) -> Any:
    """The result in the form that `data` has. `dataset` is the same data, as the fit reads it."""
    flow: Any = dataset._flow
    if not is_table(data) and not isinstance(data, Mapping):
        origin = str(flow.files[0]) if flow.files else ""
        lazy = Transform(fit, flow.schema, notices, out_of_fold, origin=origin)
        return dataset._with(
            ProgramFlow(lazy.as_fitted(flow), lazy.program, lazy.schema, notices, scratch)
        )
    make = partial(Transform, fit, flow.schema, warn_now, out_of_fold)
    transform = fit.remembered((tuple(flow.schema), out_of_fold), make)
    batch, has_same_rows = transform.in_memory(flow.source)
    if isinstance(data, Mapping):
        return arrays.from_batch(batch, transform.schema)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return batch.to_arrow().cast(transform.schema.to_arrow())
    frame = batch.to_frame(transform.schema)
    if has_same_rows:
        frame.index = data.index
    return frame


def _same_rows(program: Program, made: Batch, given: int) -> bool:
    if not program.changes_rows:
        return True
    if made.positions is None or any(each.op.regroups_by for each in program.instructions):
        return False
    # An equal count proves nothing: a join may drop one row and repeat another.
    return made.num_rows == given and bool((made.positions == made.backend.xp.arange(given)).all())
