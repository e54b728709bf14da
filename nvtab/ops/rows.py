"""Dropping rows."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, Batch, Column
from nvtab.backend.columns import all_valid
from nvtab.errors import ColumnError
from nvtab.graph import Op, Step, bound
from nvtab.ops.support import checks, user_code
from nvtab.schema import ColumnSchema, as_names


@dataclass(frozen=True)
class _RowFilter(Op):
    takes = "table"
    scope = "all"
    changes_rows = True

    def _kept_rows(self, step: Step, tested: Batch) -> Array:
        raise NotImplementedError

    @property
    def _reads_all(self) -> bool:
        return self.columns is None

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        step.inputs.select_by_name(as_names(self.columns))
        return step.inputs

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return [*wanted, *as_names(self.columns)]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        names = tuple(step.outputs.column_names)
        copies = {name: name for name in names}
        return [bound.Opaque(names, partial(self.apply, step), copies, takes_codes=True)]

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        outputs = batch.select(step.outputs.column_names)
        if not batch.num_rows:
            return outputs
        rows = self._kept_rows(
            step, batch if self._reads_all else batch.select(as_names(self.columns))
        )
        return outputs if len(rows) == batch.num_rows else outputs.take(rows)


@dataclass(frozen=True)
class Dropna(_RowFilter):
    """The rows in which none of the selected columns is null.

    >>> data = pd.DataFrame({"a": [1, None, 3], "b": ["x", "y", None]}).convert_dtypes()
    >>> nvt.Workflow(["a", "b"] >> Dropna()).fit_transform(data)
       a  b
    0  1  x
    """

    def _kept_rows(self, step: Step, tested: Batch) -> Array:
        xp, valid = tested.backend.xp, all_valid(*map(tested.backend.valid, tested.values()))
        return xp.arange(tested.num_rows) if valid is None else xp.flatnonzero(valid)


@dataclass(frozen=True)
class Filter(_RowFilter):
    """The rows for which `f(frame)` is true; null counts as false.

    `f` gets one partition at a time. Instead of a mask it may return the rows to keep, unchanged
    and with their index. `label` is the name under which it is saved.

    >>> data = pd.DataFrame({"a": [1, 2, None, 3]}).convert_dtypes()
    >>> nvt.Workflow(["a"] >> Filter(lambda frame: frame["a"] > 1)).fit_transform(data)
       a
    0  2
    1  3
    """

    f: Callable[[Any], Any]
    _: KW_ONLY
    label: str | None = None

    def __post_init__(self) -> None:
        checks.function(self, self.f)

    def _kept_rows(self, step: Step, tested: Batch) -> Array:
        backend = tested.backend
        frame, result = user_code.on_frame(lambda f: (f, self.f(f.copy(deep=False))), step, tested)
        if not hasattr(result, "columns"):
            mask = user_code.column_from(result, tested)
            if mask.dtype not in (pa.bool_(), pa.null()):
                raise ColumnError(
                    f"its function must return booleans or a frame, not {mask.dtype}."
                )
            return backend.xp.flatnonzero(backend.fill_array(backend.numbers(mask), 0))
        result = result.sort_index()
        kept, names = (
            frame[frame.index.isin(result.index)],
            [n for n in result.columns if n in frame],
        )
        if not kept[names].equals(result[names]):
            raise ColumnError(
                "its function must return rows of the frame as they are, with their index. "
                "Return a mask instead, and change values with LambdaOp."
            )
        return backend.xp.asarray(kept.index.values)
