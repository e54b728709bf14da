"""Categories to lists of zeros and ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import pyarrow as pa

from nvtab.errors import ColumnError
from nvtab.graph import Step, bound
from nvtab.graph.bound.lookups import FIRST_UNSEEN_ID
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Tags
from nvtab.stats import Request, Vocabulary

_RESERVED = FIRST_UNSEEN_ID + 1
_WIDEST_UNASKED = 4096
_WIDEST = 1_000_000


@dataclass(frozen=True)
class OneHot(BoundOp):
    """One fixed-length list of float32 for each row: 1 at Categorify's id, and 0 elsewhere.

    So position 0 is never set, 1 is for null, 2 is for unseen and rare values, and the known
    values follow by falling count. A column of ids, as from Categorify, HashBucket, Bucketize or
    DateParts, keeps its ids as the positions. A list sets the position of each of its values.

    Args:
        max_size: The greatest length, reserved positions included; rarer values count as unseen.
            It is one number or a dict by column. Without it, a length over 4,096 is refused.

    >>> data = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo", None]})
    >>> np.stack(nvt.Workflow(["city"] >> OneHot()).fit_transform(data)["city"])
    array([[0., 0., 0., 1., 0.],
           [0., 0., 0., 0., 1.],
           [0., 0., 0., 1., 0.],
           [0., 1., 0., 0., 0.]])
    """

    _: KW_ONLY
    max_size: checks.PerColumn = 0

    takes, gives = "cat", "flags"

    def __post_init__(self) -> None:
        sizes = checks.per_column(self, "max_size", self.max_size or 0, 0, _WIDEST)
        for size in filter(None, sizes.values() if isinstance(sizes, Mapping) else [sizes]):
            checks.whole_number(self, "max_size, which counts the reserved ids,", size, _RESERVED)
        self._settle(max_size=sizes)

    @property
    def _named_columns(self) -> Iterable[str]:
        return checks.columns_in(self.max_size)

    def _max_size(self, column: ColumnSchema) -> int:
        sizes = self.max_size
        return sizes.get(column.name, 0) if isinstance(sizes, Mapping) else sizes

    def statistics(self, step: Step) -> Mapping[str, Request]:
        column = step.column
        if _id_count(column):
            return {}
        # One value beyond the limit is enough to tell that there are too many.
        most = (self._max_size(column) or _WIDEST_UNASKED + 1) - _RESERVED
        return {"vocabulary": Vocabulary((column.name,), (column.dtype,), 0, most)}

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        checks.require_key(self, step.column, lists=True)
        values = step.column.with_values(pa.float32()).with_tags(Tags.CONTINUOUS)
        width = self._width(step)
        return [values._with_lengths(width or 0, width)]

    def _width(self, step: Step) -> int | None:
        """Return the lists' length, or None until it is fitted."""
        column, most = step.column, self._max_size(step.column)
        ids = _id_count(column)
        if not (ids or step.stats):
            return None
        width = ids or _RESERVED + len(step.stats["vocabulary"]["kept"])
        if width <= (most or _WIDEST_UNASKED):
            return width
        # Only Categorify's ids go by count, and have one for the values that are cut.
        if ids and "padding_id" in column.properties:
            raise ColumnError(
                f"OneHot would give {column.name!r} a position for each of its {width:,} ids, "
                "which have no order to be cut by. Make fewer ids, or set a max_size that holds "
                "them all."
            )
        if not most:
            raise ColumnError(
                f"OneHot would give {column.name!r} more than {_WIDEST_UNASKED:,} positions in "
                "every row. Set max_size to keep only the most frequent values, or to allow more; "
                "or use Categorify or TargetEncoding instead."
            )
        return most

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        column, name, width = step.column, step.column.name, self._width(step)
        assert width is not None
        if ids := _id_count(column):
            padding = column.properties.get("padding_id", 0) if column.is_list else None
            return [bound.Indicators(name, name, width, ids, padding)]
        lookup = bound.Lookup((name,), step.stats["vocabulary"]["kept"], name, 1, 0, pa.int64())
        return [bound.Indicators(name, name, width, width, lookup=lookup)]


def _id_count(column: ColumnSchema) -> int | None:
    """Return the cardinality of a column of ids, or None for other values."""
    return column.properties.get("cardinality") if pa.types.is_integer(column.dtype) else None
