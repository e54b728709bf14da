"""Applying a fit to the columns and types of the data at hand."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from nvtab.backend import Batch
from nvtab.dataset import Dataset
from nvtab.engine import TransformedFlow, with_positions
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.graph.input_types import input_type
from nvtab.graph.pipeline import Pipeline
from nvtab.graph.plan import Plan
from nvtab.graph.program import Program, Recall
from nvtab.io.formats.memory import MemorySource
from nvtab.io.frames import in_form_of, is_table
from nvtab.schema import ColumnSchema, Schema, Tags, missing_column
from nvtab.workflow.fitted import Fit
from nvtab.workflow.flows import origin_of

_FEATURES = {Tags.CATEGORICAL, Tags.CONTINUOUS}
_IF_A_LABEL = "If it is a label, tag it with AddTags(Tags.TARGET), and it may be absent."


def warn_now(message: str) -> None:
    warnings.warn(message, NvtabWarning, stacklevel=2)


class Transform:
    """The plan for data of one schema, and the `schema` of the outputs that such data allows.

    Types are those of the fit. Only whether a column can be null follows the new data.
    `subject` and `origin` are what messages call the data and its first file.
    """

    def __init__(
        self,
        fit: Fit,
        given: Schema,
        warn: Callable[[str], None],
        out_of_fold: bool,
        subject: str = "the data",
        origin: str = "",
        **plan_options: bool,
    ) -> None:
        columns, casts = {column.name: column for column in fit.schema}, {}
        for name in filter(given.__contains__, fit.input_schema.column_names):
            if name in fit.loose_inputs:
                columns[name] = given[name]
                continue
            if (dtype := input_type(columns[name], given[name], origin)) != given[name].arrow_type:
                casts[name] = dtype
            columns[name] = _as_read(columns[name], given[name])
        if fit.keeps_other_columns:
            columns |= {c.name: c for c in given if c.name not in fit.known_names}
        self.plan = replace(fit, schema=Schema(columns.values())).plan(
            warn=warn,
            out_of_fold=out_of_fold,
            absent=[name for name in columns if name not in given],
            casts=casts,
            **plan_options,
        )
        self.schema = _outputs(self.plan, given, fit.keeps_other_columns, subject)

    def pipeline(self, names: Sequence[str]) -> Pipeline:
        outputs = {name: self.plan.outputs[name] for name in names}
        return Pipeline.of(self.plan, outputs, self.plan.row_set)

    @cached_property
    def _whole(self) -> tuple[Pipeline, Program]:
        pipeline = self.pipeline(self.schema.column_names)
        return pipeline, pipeline.whole.program()

    def in_memory(self, source: MemorySource, recall: Recall | None = None) -> tuple[Batch, bool]:
        """Run as one partition, with no Dask graph. Also return whether the rows are unchanged."""
        pipeline, program = self._whole
        source.check_readable(program.inputs)
        batch = source.batch.conform(source.schema.select_by_name(program.inputs))
        is_tracked = pipeline.is_numbered or pipeline.whole.changes_rows
        made = program.run(with_positions(batch, 0) if is_tracked else batch, recall=recall)
        return made.conform(self.schema), _same_rows(pipeline, made, batch.num_rows)


def transformed(
    fit: Fit,
    data: Any,
    dataset: Dataset,
    warn: Callable[[str], None],
    out_of_fold: bool,
    recall: Recall | None = None,
    form: Callable[[Batch, Schema], Any] | None = None,
) -> Any:
    """Return the result in the form that `data` has, or as `form` makes it.

    `dataset` is that data as the fit reads it.
    """
    flow: Any = dataset._flow
    if not is_table(data) and form is None:
        if recall is not None:
            raise ArgumentError(
                "state= is for frames and records. Pass dataset.compute(); or leave state= out, "
                "and the Dataset's rows will see one another."
            )
        lazy = Transform(fit, flow.schema, warn, out_of_fold, origin=origin_of(flow))
        return dataset._with(TransformedFlow(flow, lazy.plan, lazy.schema))
    has_state = recall is not None
    make = partial(Transform, fit, flow.schema, warn_now, out_of_fold, has_state=has_state)
    transform = fit.remembered((tuple(flow.schema), out_of_fold, has_state), make)
    batch, has_same_rows = transform.in_memory(flow.source, recall)
    if form is not None:
        return form(batch, transform.schema)
    return in_form_of(data, batch, transform.schema, has_same_rows)


def _as_read(fitted: ColumnSchema, given: ColumnSchema) -> ColumnSchema:
    if pa.types.is_null(fitted.dtype):
        return replace(given, tags=fitted.tags)
    return replace(fitted, nullable=given.nullable, _as_numpy=given._as_numpy)


def _outputs(plan: Plan, given: Schema, keeps_others: bool, subject: str) -> Schema:
    """Return the outputs that the given columns allow. Only targets and loose ones may lack."""
    outputs = []
    for name, ref in plan.outputs.items():
        lacking = plan.lacks(ref)
        if lacking is None:
            outputs.append(ref)
            continue
        is_undeclared = keeps_others and name == lacking and not ref.schema.tags & _FEATURES
        if Tags.TARGET not in ref.schema.tags and not is_undeclared:
            needed = "" if name == lacking else f", but {name!r} is made from it"
            error = missing_column(lacking, given.column_names, f"{subject}{needed}")
            raise error if needed else ColumnError(f"{error} {_IF_A_LABEL}")
    for name in plan.trace(outputs, plan.row_set).inputs:
        if name not in given:
            raise missing_column(name, given.column_names, subject)
    return Schema(ref.schema for ref in outputs)


def _same_rows(pipeline: Pipeline, made: Batch, given: int) -> bool:
    changes = [
        s.planned.row_needs for s in pipeline.whole.steps if s.planned.row_needs.changes_rows
    ]
    if not changes:
        return True
    if made.positions is None or any(needs.regroups_by for needs in changes):
        return False
    # An equal count proves nothing: a join may drop one row and repeat another.
    return made.num_rows == given and bool((made.positions == made.backend.xp.arange(given)).all())
