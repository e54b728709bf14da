"""A fit bound to the columns and types of the data at hand."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Batch
from nvtab.engine.flow import Flow, with_positions
from nvtab.engine.notices import Notices
from nvtab.engine.programs import CastFlow, ProgramFlow, retyped
from nvtab.engine.sources import SourceFlow
from nvtab.errors import ColumnError
from nvtab.graph.nodes import Select, walk
from nvtab.graph.plan import Plan
from nvtab.graph.program import Program
from nvtab.io.memory import MemorySource
from nvtab.schema import ColumnSchema, Schema, Tags, missing_column
from nvtab.workflow.fit import Fit

_FEATURES = {Tags.CATEGORICAL, Tags.CONTINUOUS}


def passes_through(fit: Fit) -> bool:
    """Whether columns that the workflow does not name are kept, as in the list API."""
    return any(isinstance(node, Select) and node.selector is None for node in walk(fit.graph))


def _loose_inputs(fit: Fit, plan: Plan) -> set[str]:
    """The inputs that only pass through, undeclared. They may be absent or have any type."""
    read = {ref.slot for step in plan.steps for ref in step.reads.values()}
    untouched = (ref for ref in plan.outputs.values() if ref.maker is None and ref.slot not in read)
    return {ref.slot for ref in untouched if ref.schema == fit.schema[ref.slot]}


def _advice(fitted: ColumnSchema, given: ColumnSchema) -> str:
    if dtypes.family(fitted.arrow_type) == dtypes.family(given.arrow_type):
        return "Add or remove the zone, as with tz_localize"
    return f"Read it with dtypes={{{fitted.name!r}: {dtypes.type_name(fitted.dtype)!r}}}"


class Transform:
    """Types are those of the fit. Only whether a column can be null follows the new data."""

    def __init__(self, fit: Fit, flow: Flow, notices: Notices, out_of_fold: bool) -> None:
        self._flow = flow
        self._notices = notices
        self._casts: dict[str, pa.DataType] = {}
        given, fitted, keeps_others = flow.schema, fit.plan(), passes_through(fit)
        loose = _loose_inputs(fit, fitted) if keeps_others else set()
        columns = {column.name: column for column in fit.schema}
        for name in filter(given.__contains__, fit.input_schema.column_names):
            columns[name] = (
                given[name] if name in loose else self._input(columns[name], given[name])
            )
        if keeps_others:
            made = {name for step in fitted.steps for name in step.outputs} | set(fitted.outputs)
            columns |= {c.name: c for c in given if c.name not in columns and c.name not in made}
        absent = [name for name in columns if name not in given]
        schema = Schema(columns.values())
        self._plan = Plan(
            fit.graph, schema, fit.stats, notices, out_of_fold=out_of_fold, absent=absent
        )
        self.schema = Schema(self._outputs(keeps_others, given))

    def _input(self, fitted: ColumnSchema, given: ColumnSchema) -> ColumnSchema:
        if pa.types.is_null(fitted.dtype):
            return replace(given, tags=fitted.tags)
        is_unknown = pa.types.is_null(given.dtype) and given.is_list <= fitted.is_list
        was, now = dtypes.key_family(fitted.arrow_type), dtypes.key_family(given.arrow_type)
        if not is_unknown and was != now:
            where = f" ({self._flow.files[0]})" if self._flow.files else ""
            raise ColumnError(
                f"{fitted.name!r} was {was} when the workflow was fitted, but is {now} "
                f"here{where}. {_advice(fitted, given)}, or fit again."
            )
        # Ops take numbers of any type by value, so an id too large for the fitted type is merely
        # unseen. Floats must round as they did in the fit.
        both_float = all(pa.types.is_floating(side.dtype) for side in (fitted, given))
        is_number = dtypes.family(given.dtype) == "numbers"
        if given.arrow_type != fitted.arrow_type and (both_float or not is_number):
            self._casts[fitted.name] = fitted.arrow_type
        return replace(fitted, nullable=given.nullable)

    def _outputs(self, keeps_others: bool, given: Schema) -> list[ColumnSchema]:
        outputs, plan = [], self._plan
        for name, ref in plan.outputs.items():
            lacking = plan.lacks(ref)
            if lacking is None:
                outputs.append(ref.schema)
                continue
            is_undeclared = keeps_others and name == lacking and not ref.schema.tags & _FEATURES
            if Tags.TARGET not in ref.schema.tags and not is_undeclared:
                needed = "" if name == lacking else f", but {name!r} is made from it"
                raise missing_column(lacking, given.column_names, f"the data{needed}")
        for name in plan.inputs_of([plan.outputs[c.name] for c in outputs], plan.rows):
            if name not in given:
                raise missing_column(name, given.column_names, "the data")
        return outputs

    def _program(self, names: Sequence[str]) -> Program:
        return self._plan.program(
            {name: self._plan.outputs[name] for name in names}, self._plan.rows
        )

    def lazily(self, scratch: Any) -> Flow:
        parent = CastFlow(self._flow, self._casts) if self._casts else self._flow
        return ProgramFlow(parent, self._program, self.schema, self._notices, scratch)

    def in_memory(self, table: Any) -> Any:
        """Run on a frame or Arrow table as one partition, with no Dask graph."""
        assert isinstance(self._flow, SourceFlow) and isinstance(self._flow.source, MemorySource)
        source, program = self._flow.source, self._program(self.schema.column_names)
        source.check_readable(program.inputs)
        batch = source.batch.conform(
            retyped(source.schema.select_by_name(program.inputs), self._casts)
        )
        is_tracked = program.uses_positions or program.changes_rows
        batch = program.run(with_positions(batch, 0) if is_tracked else batch)
        if isinstance(table, pa.Table | pa.RecordBatch):
            return batch.conform(self.schema).to_arrow().cast(self.schema.to_arrow())
        frame = batch.to_frame(self.schema)
        if _same_rows(program, batch, len(table)):
            frame.index = table.index
        return frame


def _same_rows(program: Program, made: Batch, given: int) -> bool:
    if not program.changes_rows:
        return True
    if made.positions is None or any(each.op.regroups_by for each in program.instructions):
        return False
    # An equal count proves nothing: a join may drop one row and repeat another.
    return made.num_rows == given and bool((made.positions == made.backend.xp.arange(given)).all())
