"""Categorical values to contiguous ids."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import host_backend
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Step, bound
from nvtab.graph.bound.lookups import FIRST_UNSEEN_ID
from nvtab.graph.input_types import described, is_same_kind
from nvtab.graph.op import Scope
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, have_other_extensions
from nvtab.stats import Request, Table, Vocabulary
from nvtab.stats.vocabulary import any_valid

Group = tuple[str, ...]


@dataclass(frozen=True)
class Categorify(BoundOp):
    """Ids by rank: 2 + k + (the number of kept values that are more frequent, or tie and are less).

    With k = `num_buckets` or 1, id 0 is padding and is never given, 1 is null, and 2 to 1 + k
    are for unseen and rare values, by their hash modulo k. Lists are encoded value by value.

    Args:
        freq_threshold: Keep a value if it occurs at least this often.
        max_size: The most ids that a table may have, reserved ones included; 0 sets no limit.
        num_buckets: How many ids the unseen and rare values share. Like the two above, it is one
            number or a dict by column.
        vocabs: The known values of some columns, in the order of their ids. They are not fitted.
        encode_type: A group of columns shares one vocabulary ("joint"), or is encoded as tuples
            into one column named by `name_sep` ("combo"), which is null only if all parts are.
        single_table: Offset each table by the sizes of those before it, in order of selection.
        keep_counts: Also store the counts of the values that were cut.
        dtype: The integer type of the ids.

    >>> data = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo", None, "Bern", "Bern"]})
    >>> nvt.Workflow(["city"] >> Categorify(2)).fit_transform(data)
       city
    0     4
    1     2
    2     4
    3     1
    4     3
    5     3
    """

    freq_threshold: checks.PerColumn = 0
    _: KW_ONLY
    max_size: checks.PerColumn = 0
    num_buckets: checks.PerColumn | None = None
    vocabs: Mapping[str, Any] | None = None
    encode_type: str = "joint"
    single_table: bool = False
    keep_counts: bool = False
    dtype: Any = "int64"
    name_sep: str = "_"

    takes = gives = "cat"
    replaces = False  # a column encoded under its own name is replaced all the same

    def __post_init__(self) -> None:
        checks.one_of(self, "encode_type", self.encode_type, ("joint", "combo"))
        if not isinstance(self.vocabs, Mapping | None):
            raise ArgumentError("Categorify: vocabs must be a dict of column name to values.")
        self._settle(
            freq_threshold=checks.per_column(self, "freq_threshold", self.freq_threshold or 0, 0),
            max_size=checks.per_column(self, "max_size", self.max_size or 0, 0),
            num_buckets=checks.per_column(self, "num_buckets", self.num_buckets or 0, 0) or None,
            vocabs={name: _given_table(name, v) for name, v in (self.vocabs or {}).items()},
            dtype=dtypes.to_type(self.dtype or "int64"),
        )
        if not pa.types.is_integer(self.dtype):
            raise ArgumentError(f"Categorify: dtype must be an integer type, but is {self.dtype}.")
        if not checks.columns_in(self.max_size, self.num_buckets):
            self._max_keys(())

    @property
    def scope(self) -> Scope:
        return "all" if self.single_table else "group"

    @property
    def _named_columns(self) -> Iterable[str]:
        return checks.columns_in(self.freq_threshold, self.max_size, self.num_buckets, self.vocabs)

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        sizes = [self._size(step, group) for group in step.groups]
        cardinality = None if None in sizes else sum(filter(None, sizes))
        if cardinality and cardinality - 1 > np.iinfo(dtypes.number_dtype(self.dtype)).max:
            raise ColumnError(
                f"Categorify needs {cardinality:,} ids for {step.inputs.column_names}, more than "
                f"{self.dtype} holds. Pass a wider dtype, or set max_size."
            )
        for group in step.groups:
            self._check_keys(step, group)
            for name, parts in self._outputs(group).items():
                column = step.inputs[name] if len(parts) == 1 else ColumnSchema(name)
                yield column._with_ids(self.dtype, cardinality)

    def statistics(self, step: Step) -> Mapping[str, Request]:
        return {
            _stat_name(group): Vocabulary(
                group,
                self._key_types(step, group),
                self._option("freq_threshold", group) or 0,
                self._max_keys(group),
                self.keep_counts,
            )
            for group in step.groups
            if self._option("vocabs", group) is None
        }

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        if self.encode_type != "combo":
            return wanted
        outputs = (item for group in step.groups for item in self._outputs(group).items())
        return [part for name, parts in outputs if name in wanted for part in parts]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        lookups, offset = [], 0
        for group in step.groups:
            table, buckets = self._table(step, group), self._buckets(group)
            assert table is not None
            lookups += [
                bound.Lookup(parts, table, name, buckets, offset, self.dtype)
                for name, parts in self._outputs(group).items()
                if name in step.outputs
            ]
            offset += FIRST_UNSEEN_ID + buckets + len(table)
        return lookups

    def _outputs(self, group: Group) -> dict[str, Group]:
        """Return each output of a group, and the inputs that it encodes."""
        if self.encode_type == "combo":
            return {self.name_sep.join(group): group}
        return {name: (name,) for name in group}

    def _option(self, option: str, group: Group) -> Any:
        value = getattr(self, option)
        if not isinstance(value, Mapping):
            return value
        given = [value[name] for name in self._outputs(group) if name in value]
        if any(_comparable(other) != _comparable(given[0]) for other in given[1:]):
            raise ArgumentError(
                f"Categorify: {list(group)} share one vocabulary, so they need the same {option}."
            )
        return given[0] if given else None

    def _idle_options(self, step: Step) -> Iterator[str]:
        """Say which options were given for a step's columns, but cannot act on them."""
        for group in step.groups:
            outputs, given = self._outputs(group), self._option("vocabs", group)
            most = self._max_keys(group)
            if given is not None and most is not None and len(given) > most:
                yield f"max_size does not cut the given vocabs of {list(outputs)}"
            for option in ("freq_threshold", "max_size", "num_buckets", "vocabs"):
                named = checks.columns_in(getattr(self, option))
                if not outputs.keys() & named and (parts := [n for n in group if n in named]):
                    yield f"{option} for {parts} has no effect on the combo {list(outputs)}"

    def _buckets(self, group: Group) -> int:
        return self._option("num_buckets", group) or 1

    def _max_keys(self, group: Group) -> int | None:
        size, reserved = self._option("max_size", group), FIRST_UNSEEN_ID + self._buckets(group)
        if size and size < reserved:
            raise ArgumentError(
                f"Categorify: max_size counts the {reserved} reserved ids too, but is only {size}."
            )
        return size - reserved if size else None

    def _table(self, step: Step, group: Group) -> Table | None:
        given = self._option("vocabs", group)
        return given if given is not None else step.stats.get(_stat_name(group), {}).get("kept")

    def _size(self, step: Step, group: Group) -> int | None:
        table = self._table(step, group)
        return None if table is None else FIRST_UNSEEN_ID + self._buckets(group) + len(table)

    def _key_types(self, step: Step, group: Group) -> tuple[pa.DataType, ...]:
        types = tuple(step.inputs[name].dtype for name in group)
        if self.encode_type == "combo":
            return types
        shared = reduce(lambda a, b: None if a is None else dtypes.unify(a, b), types)
        columns = step.inputs.select_by_name(group)
        if shared is None or any(have_other_extensions(columns[group[0]], c) for c in columns):
            found = ", ".join(
                f"{c.name!r} is {described(replace(c, is_list=False))}" for c in columns
            )
            raise ColumnError(f"Categorify cannot make one vocabulary: {found}. Cast them alike.")
        return (shared,)

    def _check_keys(self, step: Step, group: Group) -> None:
        is_tuple = self.encode_type == "combo" and len(group) > 1
        for name in group:
            checks.require_key(self, step.inputs[name], lists=not is_tuple)
        given = self._option("vocabs", group)
        if given is not None:
            typed = zip(group, self._key_types(step, group), strict=False)
            ours = [replace(step.inputs[name], dtype=t, is_list=False) for name, t in typed]
            theirs = [ColumnSchema(key, given.data[key].type) for key in given.keys]
            if len(ours) != len(theirs) or not all(map(is_same_kind, ours, theirs)):
                held, listed = (" and ".join(map(described, side)) for side in (ours, theirs))
                raise ColumnError(
                    f"Categorify: {list(group)} holds {held}, but its entry in vocabs holds "
                    f"{listed}."
                )


def _stat_name(group: Group) -> str:
    return "vocabulary of " + ", ".join(map(repr, group))


def _comparable(option: Any) -> Any:
    return option.data if isinstance(option, Table) else option


def _given_table(name: str, values: Any) -> Table:
    """Return a table of the values in their order. A combo's are a frame or a list of tuples."""
    if isinstance(values, Table):
        return values
    if isinstance(values, str | set | frozenset | Mapping):
        raise ArgumentError(f"Categorify: vocabs[{name!r}] must be an ordered list of values.")
    if hasattr(values, "columns"):
        parts = [values[column] for column in values.columns]
    else:
        values = values if hasattr(values, "dtype") else list(values)
        is_tuples = isinstance(values, list) and values and isinstance(values[0], tuple)
        parts = list(map(list, zip(*values, strict=True))) if is_tuples else [values]
    backend = host_backend()
    keys = [backend.from_series(part) for part in parts]
    index, valid = backend.key_index([key.dtype for key in keys]), any_valid(keys, backend)
    index.add(keys)
    if len(index) < len(keys[0]) or (valid is not None and not valid.all()):
        raise ArgumentError(f"Categorify: vocabs[{name!r}] must hold distinct values, and no null.")
    return Table.from_columns(keys, {"count": backend.nulls(pa.int64(), len(index))}, backend)
