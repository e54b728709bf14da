"""A workflow whose last op is the model, so that scoring takes every path that `transform` has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from nvtab.backend import ArrayColumn, Batch, Column, ListColumn, host_backend
from nvtab.errors import DataError, GraphError
from nvtab.graph import Op, Step
from nvtab.graph.nodes import Apply, Pick
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep
from nvtab.graph.selection import Selection
from nvtab.ops import Filter, NegativeSample
from nvtab.schema import ColumnSchema
from nvtab.workflow.fitted import Fit

if TYPE_CHECKING:
    from nvtab.serving.scorer import Scorer

# No column of the data has such a name, and a message may show it.
SCORE, PLACE = "the model's score", "the row's place"


@dataclass(frozen=True)
class Score(Op):
    """Each row's scores; and its place in the data, if `changers` have dropped or repeated rows."""

    scorer: Scorer
    changers: tuple[str, ...]

    scope = "all"
    title = "The model"

    def uses_positions(self, step: Step) -> bool:
        return bool(self.changers)

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        yield score_column(SCORE, self.scorer.shape)
        if self.changers:
            yield ColumnSchema(PLACE, pa.int64(), nullable=False)

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        scores = self.scorer.scores(batch.conform(step.inputs))
        columns = {SCORE: as_column(scores)}
        if self.changers:
            columns[PLACE] = ArrayColumn(self._places(batch))
        return Batch(columns, batch.num_rows, host_backend()).on(batch.backend).columns

    def _places(self, batch: Batch) -> np.ndarray:
        if batch.positions is None:
            raise DataError(
                f"{' or '.join(self.changers)} does not tell which rows it kept, so scores cannot "
                "be matched to rows. Make its result with batch.take."
            )
        places = batch.backend.to_host(batch.positions)
        ordered = np.sort(places)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise DataError(
                f"{' or '.join(self.changers)} made several rows of row {repeated[0]:,} (from 0), "
                "which can have only one score. Give one row for each score that you want, or "
                "run model_fn's model on the transformed rows."
            )
        return places


def score_column(name: str, shape: Sequence[int]) -> ColumnSchema:
    return ColumnSchema(name, pa.list_(pa.float32(), shape[0]) if shape else pa.float32())


def as_column(scores: np.ndarray) -> Column:
    values = ArrayColumn(scores.reshape(-1))
    if scores.ndim == 1:
        return values
    return ListColumn(np.arange(len(scores) + 1) * scores.shape[1], values)


def in_their_places(scores: np.ndarray, places: np.ndarray, rows: int) -> np.ndarray:
    """Return a score for each of the rows given, with NaN for those that were dropped."""
    every = np.full((rows, *scores.shape[1:]), np.nan, "float32")
    every[places] = scores
    return every


def scoring_fit(fit: Fit, scorer: Scorer) -> Fit:
    """Return the fit with the scores as its outputs. No rows count as those it was fitted on."""
    names, changers = scorer.features.column_names, row_changers(fit.plan())
    for step in changers:
        if step.row_needs.regroups_by:
            raise GraphError(
                f"{step.label} makes its own rows out of many, so scores could not be matched to "
                "the rows given. Group the rows in one workflow, and train with a second."
            )
    score = Score(scorer, tuple(dict.fromkeys(step.op.title for step in changers)))
    # Nodes added at the end leave the others their numbers, by which their statistics are known.
    graph = Apply(Pick(fit.graph, Selection(names)), score)
    removed = (*fit.removed, *_unread_labels(fit, names, scorer.label_names))
    return replace(fit, graph=graph, fingerprints=(), removed=removed)


def row_changers(plan: Plan) -> list[PlannedStep]:
    steps, step = [], plan.row_set
    while step is not None:
        steps.append(step)
        step = step.row_set
    return steps[::-1]


def _unread_labels(fit: Fit, features: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return the labels' inputs, which would make NegativeSample add rows and Dropna drop them."""
    # With every input absent, a trace holds only what its steps cannot do without.
    plan = fit.plan(absent=fit.schema.column_names)
    changers = [step.op for step in row_changers(plan)]
    may_read_any = any(isinstance(op, Filter) and callable(op.f) for op in changers)
    if may_read_any and not any(isinstance(op, NegativeSample) for op in changers):
        return []
    needed = plan.trace((plan.outputs[name] for name in features), plan.row_set).inputs
    sources = plan.trace(plan.outputs[name] for name in labels if name in plan.outputs).inputs
    return [name for name in sources if name not in needed]
