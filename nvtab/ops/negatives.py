"""Rows for items that a user did not choose."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from nvtab.backend import Batch, host_backend
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Op, Step, bound
from nvtab.graph.bound.negatives import no_negative
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Names, Tags, as_names
from nvtab.stats import Request, Vocabulary

_DRAWN = "\0drawn items"
_MOST_NEGATIVES = 10_000
_MOST_POWER = 10


@dataclass(frozen=True)
class NegativeSample(BoundOp):
    """Each row, and then `n` copies of it with label 0 and another of the fitted items.

    The draws depend on the seed and the rows' positions, but not on the partitions. Data that
    lacks the label, as in serving, gets no copies.

    Args:
        item: The column to draw values for. Join items' features after this op.
        label: The column that is 0 in the copies. It is tagged as a target.
        n: The copies of each row. Their items are drawn independently, so they may repeat.
        by: Key columns. A key gets no item that it has in the fitted or the transformed data.
        power: Items are drawn in proportion to their fitted count to this power.

    >>> data = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9], "click": 1})
    >>> node = ["user", "item", "click"] >> NegativeSample("item", "click", n=1, by="user")
    >>> nvt.Workflow(node).fit_transform(data).head(4)
       user  item  click
    0     1     7      1
    1     1     9      0
    2     1     8      1
    3     1     9      0
    """

    item: str
    label: str
    n: int
    by: Names | None = None
    power: float = 0
    seed: int = 0

    takes = "table"
    scope = "all"
    changes_rows = True

    def __post_init__(self) -> None:
        checks.one_name(self, "item", self.item)
        checks.one_name(self, "label", self.label)
        names = (self.item, self.label, *as_names(self.by))
        if len(set(names)) < len(names):
            raise ArgumentError(f"NegativeSample: item, label and by must differ, but are {names}.")
        if not isinstance(self.power, Real) or not abs(self.power) <= _MOST_POWER:
            raise ArgumentError(
                f"NegativeSample: power must be a number from -{_MOST_POWER} to {_MOST_POWER}, "
                f"but is {self.power!r}."
            )
        self._settle(
            n=checks.whole_number(self, "n", self.n, 1, _MOST_NEGATIVES),
            by=names[2:],
            power=float(self.power),
            seed=checks.whole_number(self, "seed", self.seed, 0, 2**64 - 1),
        )

    @property
    def dependencies(self) -> Sequence[Any]:
        return as_names(self.by)

    @property
    def _helper(self) -> Op:
        return Draw(self)

    @property
    def _rows_for_each_row(self) -> float:
        return 1 + self.n

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        return [c.with_tags(Tags.TARGET) if c.name == self.label else c for c in step.inputs]

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return wanted

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        return [bound.AddNegatives(self.item, self.label, _DRAWN, tuple(step.outputs.column_names))]


@dataclass(frozen=True)
class Draw(BoundOp):
    """The drawing is a step of its own, so that rows go back to their places before they repeat."""

    owner: NegativeSample

    title = "NegativeSample"
    _treats_fitted_rows_apart = False

    @property
    def regroups_by(self) -> tuple[str, ...]:
        return as_names(self.owner.by)

    def uses_positions(self, step: Step) -> bool:
        return True

    def _bytes_brought_in(self, output: str) -> float:
        return 8 * self.owner.n

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        item, label = self.owner.item, self.owner.label
        for name in (item, label):
            if name not in step.inputs:
                raise ColumnError(
                    f"NegativeSample changes {name!r}, so select that column too. If the data has "
                    "no label, make one from a column that serving lacks, as Formula does."
                )
        for name in (item, *self.regroups_by):
            checks.require_key(self, step._schema_of(name))
        checks.require_scalar(self, step.inputs[label])
        checks.require(self, step.inputs[label], "numbers")
        yield ColumnSchema(_DRAWN, step.inputs[item].dtype, is_list=True)

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return [self.owner.item, self.owner.label]

    def statistics(self, step: Step) -> Mapping[str, Request]:
        def distinct(*names: str) -> Vocabulary:
            return Vocabulary(names, tuple(step._schema_of(name).dtype for name in names))

        keys, item = self.regroups_by, self.owner.item
        return {"items": distinct(item), **({"pairs": distinct(*keys, item)} if keys else {})}

    def check_fit(self, step: Step) -> None:
        items, backend = step.stats["items"]["kept"], host_backend()
        if not len(items):
            step.warn(f"NegativeSample adds nothing, as the fit met no {self.owner.item!r}.")
        elif self.regroups_by:
            _require_room(self.regroups_by, step.stats["pairs"]["kept"], len(items))
        elif len(items) == 1:
            only = backend.from_arrow(items.ranked(np.arange(1))["key_0"])
            raise no_negative([self.owner.item], [only], backend)

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        op, tables = self.owner, {name: found["kept"] for name, found in step.stats.items()}
        fields = (tables["items"], tables.get("pairs"), op.n, op.power, op.seed)
        return [bound.DrawItems(op.item, self.regroups_by, _DRAWN, *fields)]


def _require_room(names: Sequence[str], pairs: Any, items: int) -> None:
    """Raise if some key is paired with so many items."""
    backend, keys = host_backend(), pairs.keys[:-1]
    index, counts = backend.key_index([pairs.schema.field(key).type for key in keys]), np.zeros(0)
    for piece in pairs.pieces():
        rows = Batch.from_arrow(piece.drop_null(), backend)
        groups = index.add([rows[key] for key in keys])
        counts = np.pad(counts, (0, len(index) - len(counts)))
        counts += np.bincount(groups, minlength=len(index))
    if len(full := np.flatnonzero(counts >= items)):
        raise no_negative(names, [backend.take(key, full) for key in index.keys()], backend)  # noqa: SIM118
