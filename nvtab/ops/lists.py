"""Making, cutting and measuring list columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Step, bound
from nvtab.graph.bound.widening import schema_with, type_with
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema
from nvtab.stats import Request
from nvtab.stats.ranges import LengthRange

_LONGEST_PADDED = 10_000_000


@dataclass(frozen=True)
class ListSlice(BoundOp):
    """`ListSlice(n)` is x[:n], `ListSlice(-n)` is x[-n:], and `ListSlice(a, b)` is x[a:b].

    `ListSlice(0)` keeps everything. With `pad`, every list is filled to the slice's full length
    with `pad_value`, on `pad_side` ("right" or "left"), and a null list counts as empty.

    >>> data = pd.DataFrame({"items": [[3, 4, 5], [6], None]})
    >>> nvt.Workflow(["items"] >> ListSlice(-2, pad=True)).fit_transform(data)
       items
    0  [4 5]
    1  [6 0]
    2  [0 0]
    """

    start: int
    end: int | None = None
    _: KW_ONLY
    pad: bool = False
    pad_value: Any = 0
    pad_side: str = "right"

    def __post_init__(self) -> None:
        checks.one_of(self, "pad_side", self.pad_side, ("right", "left"))
        self._settle(
            start=checks.distance(self, "start", self.start),
            end=None if self.end is None else checks.distance(self, "end", self.end),
            pad_value=checks.plain_value(self.pad_value),
        )
        if self._longest == 0:
            raise ArgumentError(f"ListSlice({self.start}, {self.end}) would empty every list.")
        if self.pad and self._longest is None:
            raise ArgumentError(f"ListSlice({self.start}, {self.end}) has no length to pad to.")
        if self.pad:
            checks.whole_number(self, "the padded length", self._longest, most=_LONGEST_PADDED)

    @property
    def _slice(self) -> slice:
        is_head = self.end is None and self.start > 0
        return slice(0, self.start) if is_head else slice(self.start, self.end)

    @property
    def _longest(self) -> int | None:
        start, stop = self._slice.start, self._slice.stop
        if stop is None:
            return -start or None
        if (start < 0) == (stop < 0):
            return max(stop - start, 0)
        return min(-start, stop) if start < 0 else None

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        column = step.column
        if not column.is_list and not pa.types.is_null(column.dtype):
            raise ColumnError(f"ListSlice needs lists, but {column.name!r} has one value a row.")
        if not self.pad:
            if column.list_length is None:
                return [column._with_lengths(0, self._longest)]
            length = len(range(column.list_length)[self._slice])
            return [column._with_lengths(length, length)]
        checks.require_plain(self, column)
        dtype = type_with(column.dtype, self.pad_value)
        if dtype is None:
            raise ColumnError(
                f"ListSlice cannot pad {column.name!r}, whose lists hold "
                f"{dtypes.family(column.dtype)}, with {self.pad_value!r}. Pass a pad_value of "
                "that kind, or encode the column first."
            )
        padded = schema_with(column, dtype, self.pad_value)
        if pa.types.is_integer(dtype) and self.pad_value != column.properties.get("padding_id", 0):
            padded = padded.with_properties({"padding_id": int(self.pad_value)})
        return [padded._with_lengths(self._longest or 0, self._longest)]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        return [
            bound.SliceLists(
                step.column.name,
                step.output.name,
                self._slice.start,
                self._slice.stop,
                step.output.dtype,
                self._longest if self.pad else None,
                self.pad_value,
                self.pad_side,
            )
        ]


@dataclass(frozen=True)
class Split(BoundOp):
    """Text to the list of its parts between `sep`. Empty text gives an empty list; null stays.

    >>> data = pd.DataFrame({"genres": ["Comedy|Drama", ""]})
    >>> nvt.Workflow(["genres"] >> Split("|")).fit_transform(data)
                   genres
    0  ['Comedy' 'Drama']
    1                  []
    """

    sep: str

    takes = gives = "cat"

    def __post_init__(self) -> None:
        if not isinstance(self.sep, str) or not self.sep:
            raise ArgumentError(f"Split: sep must be some text, but is {self.sep!r}.")

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        checks.require_scalar(self, step.column)
        checks.require(self, step.column, "text")
        return [step.column.with_values(pa.string())._with_lengths()]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        return [bound.SplitText(step.column.name, step.output.name, self.sep)]


@dataclass(frozen=True)
class ValueCount(BoundOp):
    """Records the least and greatest list length as the property `value_count`.

    If they are equal the column becomes fixed-length, and any other length is then an error.
    Columns that hold no lists pass unchanged.

    >>> data = pd.DataFrame({"tags": [[1], [1, 2, 3]]})
    >>> nvt.Workflow(["tags"] >> ValueCount()).fit(data).output_schema["tags"].properties
    {'value_count': {'min': 1, 'max': 3}}
    """

    def statistics(self, step: Step) -> Mapping[str, Request]:
        is_open = step.column.is_ragged
        return {"lengths": LengthRange((step.column.name,))} if is_open else {}

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        lengths = step.stats.get("lengths")
        return [step.column._with_lengths(*lengths) if lengths and lengths[1] else step.column]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        return [bound.Copy(step.column.name, step.output.name)]
