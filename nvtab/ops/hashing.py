"""Ids by hashing, with no fit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Step, bound
from nvtab.graph.selection import as_groups
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp, ElementwiseOp
from nvtab.schema import ColumnSchema

_MOST_BUCKETS = 2**63  # so that each id is an int64


@dataclass(frozen=True)
class HashBucket(ElementwiseOp):
    """hash(x) modulo `num_buckets`, which is one number or a dict by column.

    The hash is XXH64 of UTF-8 text or of an integer's eight bytes, and 2**64 - 1 for null.

    >>> data = pd.DataFrame({"city": ["Oslo", "Rome", None]})
    >>> nvt.Workflow(["city"] >> HashBucket(1000)).fit_transform(data)
       city
    0   408
    1   900
    2   615
    """

    num_buckets: checks.PerColumn

    takes = gives = "cat"

    def __post_init__(self) -> None:
        count = checks.per_column(self, "num_buckets", self.num_buckets, 1, _MOST_BUCKETS)
        self._settle(num_buckets=count)

    @property
    def _named_columns(self) -> Iterable[str]:
        return checks.columns_in(self.num_buckets)

    @property
    def _own_columns(self) -> Any:
        return (list(self._named_columns) or None) if self.columns is None else self.columns

    def output_column(self, step: Step) -> ColumnSchema:
        checks.require_key(self, step.column, lists=True)
        return step.column._with_ids(
            pa.int64(), checks.for_column(self, "num_buckets", step.column), uses_zero=True
        )

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        return bound.Hash(input, output, checks.for_column(self, "num_buckets", step.column))


@dataclass(frozen=True)
class HashedCross(BoundOp):
    """`a_X_b` = hash(hash(a) * 0x9E3779B185EBCA87 + hash(b)) modulo `num_buckets`, in uint64.

    Further columns are folded in the same way, so order matters. The selected columns make one
    cross, and so does each nested group. A dict such as `{("a", "b"): 1000}` names the crosses.

    >>> data = pd.DataFrame({"a": [1, 2], "b": [2, 1]})
    >>> nvt.Workflow(["a", "b"] >> HashedCross(1000)).fit_transform(data)
       a_X_b
    0    550
    1    542
    """

    num_buckets: int | Mapping[tuple[str, ...], int]

    takes = gives = "cat"
    replaces = False
    scope = "all"

    def __post_init__(self) -> None:
        count = checks.per_column(self, "num_buckets", self.num_buckets, 1, _MOST_BUCKETS)
        self._settle(num_buckets=count)
        for key in checks.columns_in(self.num_buckets):
            if not isinstance(key, tuple) or len(key) < 2:
                raise ArgumentError(f"HashedCross: a cross is a tuple of columns, not {key!r}.")

    @property
    def _own_columns(self) -> Any:
        named = as_groups(checks.columns_in(self.num_buckets)) or None
        return named if self.columns is None else self.columns

    def _crosses(self, step: Step) -> dict[str, tuple[tuple[str, ...], int]]:
        if isinstance(self.num_buckets, Mapping):
            sizes = self.num_buckets
        else:
            loose = tuple(group[0] for group in step.groups if len(group) == 1)
            nested = [group for group in step.groups if len(group) > 1]
            sizes = dict.fromkeys([loose, *nested] if loose else nested, self.num_buckets)
        return {"_X_".join(names): (names, size) for names, size in sizes.items()}

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for name, (parts, size) in self._crosses(step).items():
            if len(parts) < 2:
                raise ColumnError(
                    f"HashedCross has nothing to cross {name!r} with. Use HashBucket."
                )
            for column in step.inputs.select_by_name(parts):
                checks.require_key(self, column)
            yield ColumnSchema(name)._with_ids(pa.int64(), size, uses_zero=True)

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return [part for name in wanted for part in self._crosses(step)[name][0]]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        crosses = self._crosses(step).items()
        return [
            bound.Cross(parts, name, size)
            for name, (parts, size) in crosses
            if name in step.outputs
        ]
