"""The shape of a column, from a sample that does not depend on the partitions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch
from nvtab.deferred import pc
from nvtab.stats.base import Statistic

SAMPLE_ROWS = 4096
_BARS = 16

State = tuple[np.ndarray, pa.Array]


@dataclass(frozen=True)
class Histogram(Statistic):
    """Gives labelled shares: of equal ranges for numbers and times, else of common values."""

    uses_positions = True

    def partial(self, batch: Batch) -> State:
        backend = batch.backend
        draws = backend.to_host(backend.hash(ArrayColumn(batch.positions)))
        rows = _least(draws)
        taken = backend.take(batch[self.columns[0]], backend.xp.asarray(rows))
        return draws[rows], backend.to_arrow(taken)

    def merge(self, states: Sequence[State]) -> State:
        draws = np.concatenate([draws for draws, _ in states])
        rows = _least(draws)
        return draws[rows], pa.concat_arrays([values for _, values in states]).take(rows)

    def finalize(self, state: State) -> list[tuple[str, float]]:
        values = state[1]
        values = (values.flatten() if dtypes.is_list(values.type) else values).drop_null()
        if not len(values):
            return []
        counted = pc.value_counts(values).to_pylist()
        if dtypes.family(values.type) != "text" and len(counted) > _BARS:
            return _ranges(values)
        is_text = dtypes.family(values.type) == "text"
        counted.sort(key=lambda each: (-each["counts"] if is_text else 0, each["values"]))
        return [
            (str(each["values"])[:80], each["counts"] / len(values)) for each in counted[:_BARS]
        ]


def _least(draws: np.ndarray) -> np.ndarray:
    if len(draws) <= SAMPLE_ROWS:
        return np.arange(len(draws))
    return np.argpartition(draws, SAMPLE_ROWS)[:SAMPLE_ROWS]


def _ranges(values: pa.Array) -> list[tuple[str, float]]:
    is_time = pa.types.is_temporal(values.type)
    plain = values.cast(f"int{values.type.bit_width}") if is_time else values
    numbers = plain.cast(pa.float64(), safe=False).to_numpy()
    numbers = numbers[np.isfinite(numbers)] / _BARS  # so that no difference overflows
    least, width = numbers.min(), (numbers.max() - numbers.min()) / _BARS or 1.0
    counts = np.bincount(
        np.minimum((numbers - least) // width, _BARS - 1).astype(int), minlength=_BARS
    )

    def label(edge: float) -> str:
        return str(pa.scalar(int(edge), plain.type).cast(values.type)) if is_time else f"{edge:.4g}"

    return [
        (f"from {label((least + i * width) * _BARS)}", n / len(values))
        for i, n in enumerate(counts.tolist())
    ]
