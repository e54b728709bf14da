"""Decimals with places as keys. They are numbered as floats, which must not merge any two."""

import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from nvtab.backend import coded
from nvtab.backend.base import Backend
from nvtab.backend.columns import Array, ArrayColumn, Column
from nvtab.deferred import pc
from nvtab.errors import ColumnError, NvtabWarning

_MATCHED_AS_FLOATS = (
    "Some decimal keys match fitted ones only as float64, and so may be taken for their "
    "neighbours. Cast them to 'int64' or 'str', and fit again."
)


class DecimalIndex:
    """Keeps each key's own digits beside its nearest float64, by which hashes and ONNX know it."""

    def __init__(self, backend: Backend, dtype: pa.DataType, capacity: int) -> None:
        self._backend = backend
        self._floats = backend.key_index([pa.float64()], capacity)
        self._keys = backend.nulls(dtype, 0)

    def __len__(self) -> int:
        return len(self._floats)

    def add(self, keys: Sequence[Column]) -> Array:
        backend = self._backend
        column = coded.plain(backend, backend.cast(keys[0], self._keys.dtype))
        numbers = self._floats.add([ArrayColumn(backend.floats(column))])
        if len(self) > len(self._keys):
            # Numbers go by first appearance, so the greatest so far rises at each new key.
            greatest = np.maximum.accumulate(backend.to_host(numbers))
            firsts = np.searchsorted(greatest, np.arange(len(self._keys), len(self)))
            new = backend.take(column, backend.xp.asarray(firsts))
            self._keys = backend.concat([self._keys, new])
        self._refuse(*self._unequal(column, numbers))
        return numbers

    def find(self, keys: Sequence[Column]) -> Array:
        (column,) = keys
        if not (pa.types.is_decimal(column.dtype) or pa.types.is_integer(column.dtype)):
            return self._floats.find(keys)
        numbers = self._floats.find([ArrayColumn(self._backend.floats(column))])
        known, given = self._unequal(column, numbers)
        if not len(known):
            return numbers
        # nvtab 0.1 saved each key as its float, and such a table must go on finding them.
        backend = self._backend
        floats = backend.to_arrow(ArrayColumn(backend.floats(backend.from_arrow(known))))
        is_exact = pc.not_equal(known, floats.cast(known.type, safe=False))
        self._refuse(known.filter(is_exact), given.filter(is_exact))
        if next(_clashes(known, given), None):
            warnings.warn(_MATCHED_AS_FLOATS, NvtabWarning, stacklevel=2)
        return numbers

    def keys(self) -> list[Column]:
        return [self._keys]

    def _unequal(self, column: Column, numbers: Array) -> tuple[pa.Array, pa.Array]:
        """Return the known and the given key of each row that got another key's number."""
        backend, dtype = self._backend, self._keys.dtype
        known = backend.to_arrow(backend.take(self._keys, numbers, missing=True))
        given = backend.to_arrow(column)
        both = pa.decimal256(76, max(dtype.scale, getattr(given.type, "scale", 0)))
        differ = pc.not_equal(*(a if given.type == dtype else a.cast(both) for a in (known, given)))
        return known.filter(differ), given.filter(differ)

    @staticmethod
    def _refuse(known: pa.Array, given: pa.Array) -> None:
        if pair := next(_clashes(known, given), None):
            raise ColumnError(
                f"the keys {pair[0]:f} and {pair[1]:f} cannot be told apart, since decimals "
                "with places are matched as float64. Cast them to 'int64' or 'str' first."
            )


def _clashes(known: pa.Array, given: pa.Array) -> Iterator[tuple[Decimal, Decimal]]:
    """Yield the pairs that are more than two spellings of one float."""
    for row in pc.index_in(given.unique(), given).to_pylist():
        pair = known[row].as_py(), Decimal(given[row].as_py())
        if set(pair) != _spellings(float(pair[0]), known.type):
            yield pair


def _spellings(value: float, dtype: pa.DataType) -> set[Decimal]:
    """Return a float's shortest digits, such as 0.1, and those of Arrow's cast of it.

    They are one key, because tables that earlier releases saved hold 0.100000000000000006.
    """
    return {Decimal(repr(value)), pa.scalar(value).cast(dtype, safe=False).as_py()}
