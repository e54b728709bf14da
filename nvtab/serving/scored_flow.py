"""The scores of a Dataset's rows, beside some of its own columns."""

from collections.abc import Iterator, Sequence
from typing import Any

from nvtab.backend import Batch, host_backend
from nvtab.engine import Flow, TransformedFlow, Workers
from nvtab.errors import ColumnError
from nvtab.io.partitions import Capacity
from nvtab.schema import Schema, missing_column
from nvtab.serving.scoring_graph import PLACE, SCORE, as_column, in_their_places, score_column
from nvtab.workflow import arrays

SCORE_OUTPUT = "score"  # in written files, in the ONNX file and from the servers


class ScoredFlow(Flow):
    """A row for each of the raw rows, in their order. Those that were dropped have no score."""

    def __init__(self, scores: TransformedFlow, keep: Sequence[str], shape: Sequence[int]) -> None:
        # Its parent has the very partitions that the scores are made from.
        self._raw, self._scores = scores.parent, scores
        super().__init__(self._raw.files, columnar=False, has_lengths=self._raw.has_lengths)
        if SCORE_OUTPUT in keep:
            raise ColumnError(f"{SCORE_OUTPUT!r} cannot be kept, as the scores have that name.")
        if lacking := [name for name in keep if name not in self._raw.schema]:
            raise missing_column(lacking[0], self._raw.schema.column_names, "the data, to keep")
        kept = self._raw.schema.select_by_name(dict.fromkeys(keep))
        self._schema = Schema([*kept, score_column(SCORE_OUTPUT, shape)])

    @property
    def schema(self) -> Schema:
        return self._schema

    def lineage(self) -> Iterator[Flow]:
        yield self
        yield from self._scores.lineage()

    def needs_survey(self, capacity: Capacity) -> bool:
        return self._raw.needs_survey(capacity)

    def survey(self, workers: Workers) -> None:
        self._raw.survey(workers)

    def open(self, job: Any, names: Sequence[str]) -> Any:
        kept, made = [name for name in names if name != SCORE_OUTPUT], self._scores.schema
        if SCORE_OUTPUT not in names:
            return self._raw.open(job, kept)
        raw = (self._raw.open_numbered if PLACE in made else self._raw.open)(job, kept)
        scores = self._scores.open(job, made.column_names)
        return raw.zipped([scores]).map(_side_by_side, made, names)


def _side_by_side(pair: tuple[Batch, Batch], made: Schema, names: Sequence[str]) -> Batch:
    raw, scored = pair
    if PLACE in made:
        found = arrays.from_batch(scored.on(host_backend()), made)
        start = int(raw.positions[0]) if raw.num_rows else 0
        scores = as_column(in_their_places(found[SCORE], found[PLACE] - start, raw.num_rows))
        scored = Batch({SCORE: scores}, raw.num_rows, host_backend()).on(raw.backend)
    assert scored.num_rows == raw.num_rows
    columns = {name: scored[SCORE] if name == SCORE_OUTPUT else raw[name] for name in names}
    return Batch(columns, raw.num_rows, raw.backend, origin=raw.origin)
