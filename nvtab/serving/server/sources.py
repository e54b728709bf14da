"""What answers a request's rows: a workflow with its columns, or a model with its scores."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import ArrayColumn, Column, ListColumn, coded, host_backend, uuids
from nvtab.errors import ArgumentError, GraphError
from nvtab.graph.blame import Label, blaming
from nvtab.logical_types import UUID
from nvtab.schema import ColumnSchema, Schema, Tags
from nvtab.serving.predictor import Predictor
from nvtab.serving.scored_flow import SCORE_OUTPUT
from nvtab.serving.server.signature import ANY_LENGTH, ColumnTensors, Tensor, by_name
from nvtab.workflow import Workflow
from nvtab.workflow.arrays import Arrays
from nvtab.workflow.fitted import Fit
from nvtab.workflow.route import Route
from nvtab.workflow.served import Served
from nvtab.workflow.state import State
from nvtab.workflow.transform import Transform, warn_now

ROW = "__row"


class Scores:
    """A model's scores, with NaN for a row that its workflow drops."""

    def __init__(self, predictor: Predictor, state: State | None) -> None:
        import torch

        # Its threads wait for each other at each layer, which on a busy machine takes many times
        # as long as a request's arithmetic.
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(1)
        self._predictor, self._state = predictor, state
        self.inputs = _needed_inputs(predictor._fit, state is not None)
        shape = (ANY_LENGTH, *predictor._scorer.shape)
        self.outputs = {SCORE_OUTPUT: Tensor(SCORE_OUTPUT, np.dtype("float32"), shape)}

    def __call__(self, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {SCORE_OUTPUT: self._predictor.predict(arrays, self._state)}


class Features:
    """A workflow's features. If it drops or repeats rows, `__row` tells where each came from."""

    def __init__(self, workflow: Workflow, state: State | None) -> None:
        fit = self._fit = workflow._fitted("nvtab serve")
        self._state = state
        self.inputs = _needed_inputs(fit, state is not None)
        served = Served.of(fit, self.inputs.column_names, state is not None, "the request")
        self._schema = served.schema.excluding_by_tag(Tags.TARGET)
        self._columns = [ColumnTensors.of(column, is_input=False) for column in self._schema]
        row = ColumnTensors.of(ColumnSchema(ROW, pa.int64(), nullable=False), is_input=False)
        self._changes_rows = served.changes_rows
        self.outputs = by_name([*self._columns, row] if served.changes_rows else self._columns)
        # `transform` would tell neither which rows it kept, nor a null list from an empty one.
        self._run = self._numbering(served).run if served.changes_rows else served.run

    def _numbering(self, served: Served) -> Route:
        """Return a route that carries each row's position along."""
        given = Schema(replace(column, nullable=True) for column in self.inputs)
        transform = Transform(self._fit, given, warn_now, False, has_state=self._state is not None)
        program = transform.pipeline(self._schema.column_names).whole.program()
        return Route(program, self._schema, served.fields, is_numbered=True, stacks=False)

    def __call__(self, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
        recall = None if self._state is None else State._recall(self._state, self._fit)
        result = self._run(Arrays(arrays, self._fit), recall)
        assert result is not None  # only a stack declines, and then Served goes on without
        matrices, rest, rest_schema = result
        made = dict(rest.conform(rest_schema).columns)
        for names, matrix in matrices:
            made.update(zip(names, map(ArrayColumn, matrix), strict=True))
        tensors: dict[str, np.ndarray] = {}
        for column in self._columns:
            tensors |= _tensors(made[column.name], column, self._schema[column.name])
        if self._changes_rows:
            if rest.positions is None:
                raise GraphError("An op does not tell which rows it kept. Make it use batch.take.")
            tensors[ROW] = rest.positions
        return tensors


def _needed_inputs(fit: Fit, has_state: bool) -> Schema:
    """Return the columns that a request must hold, or raise if its rows could not stand alone."""
    outputs = [c.name for c in fit.output_schema if c.name not in fit.loose_inputs]
    features = [name for name in outputs if Tags.TARGET not in fit.output_schema[name].tags]
    if not features:
        raise GraphError("The workflow gives no features, so there is nothing to serve.")
    # With every input absent, a trace holds only what its steps cannot do without.
    bare = fit.plan(absent=fit.schema.column_names, has_state=has_state)
    required = bare.trace((bare.outputs[name] for name in features), bare.row_set).inputs
    targets = (ref for ref in bare.outputs.values() if Tags.TARGET in ref.schema.tags)
    unread = {*bare.trace(targets).inputs, *fit.loose_inputs}.difference(required)
    plan = fit.plan(absent=unread, has_state=has_state)
    trace = plan.trace((plan.outputs[name] for name in features), plan.row_set)
    for step in trace.steps:
        if not step.row_needs.serves_one_row:
            raise GraphError(
                f"{step.label} needs all the rows of a key, which a request does not have. Serve "
                "a workflow that starts from its outputs."
            )
        if step.row_needs.timeline and not has_state:
            raise ArgumentError(
                f"{step.label} looks at a key's earlier rows. Save those with "
                "workflow.state(events).save(path), and pass --state with that path."
            )
    return fit.schema.select_by_name(trace.inputs)


def _tensors(cells: Column, column: ColumnTensors, schema: ColumnSchema) -> dict[str, np.ndarray]:
    backend, found = host_backend(), {}
    if isinstance(cells, ListColumn) and column.list_nulls:
        lists, cells = cells, coded.plain(backend, cells.values)
        found[column.list_nulls.name] = _nulls(lists)
        if column.offsets:
            found[column.offsets.name] = lists.offsets
        else:
            places = lists.offsets[:-1, None] + np.arange(column.values.shape[1])
            places[lists.lengths == 0] = -1
            cells = backend.take(cells, places.ravel(), missing=True)
    with blaming(Label(f"The output {column.name!r}")):
        dtype = uuids.AS_TEXT if schema._extension == UUID else column.dtype
        cells = coded.plain(backend, backend.cast(cells, dtype))
    if not isinstance(cells, ArrayColumn):
        values = backend.to_arrow(cells).fill_null("").to_numpy(zero_copy_only=False)
    elif cells.valid is None:
        values = cells.values
    else:
        values = np.where(cells.valid, cells.values, np.zeros((), cells.values.dtype))
    found[column.values.name] = values.reshape(column.values.shape)
    if column.value_nulls:
        found[column.value_nulls.name] = _nulls(cells).reshape(column.values.shape)
    return found


def _nulls(column: Column) -> np.ndarray:
    valid = host_backend().valid(column)
    return np.zeros(len(column), bool) if valid is None else ~valid
