"""Differences between neighbouring rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column
from nvtab.backend.columns import all_valid
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Op, Step
from nvtab.ops.support import checks
from nvtab.schema import ColumnSchema, Tags

_FEWEST_MISSED = 8  # a handful of rows says nothing of the data's order


@dataclass(frozen=True)
class DifferenceLag(Op):
    """`{col}_difference_lag_{shift}` = x[i] - x[i - shift] if the two rows' keys match, else null.

    It sorts nothing, and is right across partition borders. A null key matches nothing. Integers
    give int64, floats keep their type, and times give durations. It warns if nearly all of a
    partition is null because the rows of a key are not adjacent.

    Args:
        partition_cols: The key columns, as names or nodes.
        shift: How many rows back; negative for ahead; or a list of those.

    >>> data = pd.DataFrame({"user": [1, 1, 2, 2], "t": [10, 13, 20, 29]})
    >>> nvt.Workflow(["t"] >> DifferenceLag("user")).fit_transform(data)
       t_difference_lag_1
    0                <NA>
    1                   3
    2                <NA>
    3                   9
    """

    partition_cols: Any
    shift: Any = 1

    takes = gives = "cont"
    replaces = False
    scope = "all"

    def __post_init__(self) -> None:
        given = self.shift if isinstance(self.shift, Iterable) else [self.shift]
        shifts = tuple(dict.fromkeys(checks.distance(self, "shift", each) for each in given))
        if not shifts or 0 in shifts:
            raise ArgumentError(f"DifferenceLag: a shift cannot be 0, but shift is {self.shift!r}.")
        self._settle(partition_cols=checks.column_list(self.partition_cols), shift=shifts)

    @property
    def dependencies(self) -> Sequence[Any]:
        return self.partition_cols

    @property
    def neighbours(self) -> tuple[int, int]:
        return max(0, *self.shift), -min(0, *self.shift)

    def _outputs(self, step: Step) -> dict[str, tuple[ColumnSchema, int]]:
        return {f"{c.name}_difference_lag_{s}": (c, s) for c in step.inputs for s in self.shift}

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for key in step.dependencies:
            checks.require_key(self, key)
        for name, (column, _) in self._outputs(step).items():
            checks.require_scalar(self, column)
            checks.require(self, column, "numbers", "times", "durations")
            tags = (column.tags & {Tags.TARGET}) | {Tags.CONTINUOUS}
            yield ColumnSchema(name, _types(column.dtype)[1], tags)

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        outputs = self._outputs(step)
        return [*step.dependencies.column_names, *(outputs[name][0].name for name in wanted)]

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        backend, made = batch.backend, {}
        keys = [_comparable(batch[key.name], backend) for key in step.dependencies]
        wanted = {name: each for name, each in self._outputs(step).items() if name in step.outputs}
        for shift in dict.fromkeys(shift for _, shift in wanted.values()):
            others = backend.xp.arange(batch.num_rows) - shift
            matched = (others >= 0) & (others < batch.num_rows)
            others *= matched
            for values, valid in keys:
                matched &= values == backend.gather(values, others)
                matched = all_valid(matched, valid, None if valid is None else valid[others])
            if keys and _are_scattered(keys, shift, matched, backend):
                step.warn(_scattered_warning(step))
            for name, (column, its_shift) in wanted.items():
                if its_shift == shift:
                    made[name] = _difference(batch[column.name], others, matched, backend)
        return {name: made[name] for name in wanted}


def _types(dtype: pa.DataType) -> tuple[pa.DataType, pa.DataType]:
    """Return the type in which values are subtracted, and the type of the result."""
    if pa.types.is_date(dtype):
        return pa.timestamp("s"), pa.duration("s")
    if pa.types.is_temporal(dtype):
        return dtype, pa.duration(dtype.unit)
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        return pa.int64(), pa.int64()
    return (dtype, dtype) if pa.types.is_floating(dtype) else (pa.float64(), pa.float64())


def _comparable(key: Column, backend: Backend) -> tuple[Array, Array | None]:
    if isinstance(key, ArrayColumn):
        return key.values, key.valid
    return backend.key_index([key.dtype]).add([key]), backend.valid(key)


def _are_scattered(
    keys: Sequence[tuple[Array, Array | None]], shift: int, matched: Array, backend: Backend
) -> bool:
    """Return whether few rows found their match, and many more would if keys were adjacent."""
    xp, found = backend.xp, int(backend.xp.count_nonzero(matched))
    if found > len(matched) / 10 or len(matched) < abs(shift) + _FEWEST_MISSED:
        return False
    columns = [ArrayColumn(values, valid) for values, valid in keys]
    index = backend.key_index([column.dtype for column in columns])
    groups, known = index.add(columns), all_valid(*map(backend.valid, columns))
    sizes = xp.zeros(len(index), "int64")
    backend.reduce_at("add", sizes, groups if known is None else groups[known], None)
    possible = int(xp.maximum(sizes - abs(shift), 0).sum())
    return possible >= max(4 * found, _FEWEST_MISSED)


def _scattered_warning(step: Step) -> str:
    keys = ", ".join(map(repr, step.dependencies.column_names))
    return (
        f"DifferenceLag gave null for nearly all rows of a partition, because rows with the same "
        f"{keys} are not adjacent. Sort by key and time with Dataset.sort_values first, or use "
        "Rolling, History or TimeSince, which take rows in any order."
    )


def _difference(column: Column, others: Array, matched: Array, backend: Backend) -> Column:
    working, result = _types(column.dtype)
    ours = backend.numbers(backend.cast(column, working))
    theirs = backend.numbers(backend.take(ours, others))
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = ours.values - theirs.values
    valid = all_valid(matched, ours.valid, theirs.valid)
    if gaps.dtype.kind == "i" and (((ours.values < theirs.values) != (gaps < 0)) & valid).any():
        raise ColumnError(
            "a difference does not fit in int64. Round the column first, with "
            "LambdaOp(lambda column: column.astype('float64'))."
        )
    return ArrayColumn(gaps, valid, result)
