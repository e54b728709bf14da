"""The types of JSON columns, from the kinds of value that lie at each place in the rows.

A type follows from a set of kinds, so it does not depend on where in the data each one is met.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from itertools import combinations
from typing import Any, NoReturn

import pyarrow as pa

from nvtab import dtypes
from nvtab.deferred import pc
from nvtab.errors import DataError
from nvtab.io.schemas import MAX_NESTING

# The keys that lead from a row to a value. None stands for the items of an array.
Place = tuple[str | None, ...]

_EXACT = 2**53  # floats hold every whole number up to here


class Kind(Enum):
    NULL = "null"
    BOOLEAN = "a boolean"
    TEXT = "text"
    OBJECT = "an object"
    ARRAY = "an array"
    FLOAT = "a float"
    WHOLE = "a whole number"
    # A whole number may be some of these as well.
    NEGATIVE = "a negative number"
    LARGE = "a whole number too large for a float"
    UNSIGNED = "a whole number too large for int64"
    HUGE = "a whole number of more than 64 bits"
    # pyarrow makes floats of whole numbers beyond int64 or beside floats, so it cannot tell.
    UNSURE = "a large number"


_PLAIN = {type(None): Kind.NULL, bool: Kind.BOOLEAN, str: Kind.TEXT, float: Kind.FLOAT}
_UNLIKE = [
    pair
    for pair in combinations(
        [Kind.BOOLEAN, Kind.TEXT, Kind.OBJECT, Kind.ARRAY, Kind.FLOAT, Kind.WHOLE], 2
    )
    if pair != (Kind.FLOAT, Kind.WHOLE)
]
_ROUNDED = [(Kind.FLOAT, Kind.LARGE), (Kind.NEGATIVE, Kind.UNSIGNED)]
_TYPES = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.TEXT: pa.string(),
    Kind.FLOAT: pa.float64(),
    Kind.UNSIGNED: pa.uint64(),
    Kind.WHOLE: pa.int64(),
}


def parse_float(text: str) -> float | Decimal:
    """Return a Decimal for a whole number, such as 9007199254740993.0, that no float spells."""
    value = float(text)
    if abs(value) < _EXACT or not text.endswith(".0"):
        return value
    return value if Decimal(text) in (Decimal(value), Decimal(repr(value))) else Decimal(text)


def kinds_in_value(value: Any, place: Place) -> Iterator[tuple[Place, Kind]]:
    """Yield the kinds in what Python's `json` has read."""
    if isinstance(value, dict):
        yield place, Kind.OBJECT
        for key, item in value.items():
            yield from kinds_in_value(item, (*place, key))
    elif isinstance(value, list):
        yield place, Kind.ARRAY
        for item in value:
            yield from kinds_in_value(item, (*place, None))
    elif isinstance(value, Decimal):
        yield from [(place, Kind.FLOAT), (place, Kind.LARGE)]
    elif type(value) in _PLAIN:
        yield place, _PLAIN[type(value)]
    else:
        yield place, Kind.WHOLE
        if value < 0:
            yield place, Kind.NEGATIVE
        if abs(value) > _EXACT:
            yield place, Kind.LARGE
        if not -(2**63) <= value < 2**63:
            yield place, Kind.UNSIGNED if 0 < value < 2**64 else Kind.HUGE


def kinds_in_array(array: pa.Array, place: Place) -> Iterator[tuple[Place, Kind]]:
    """Yield the kinds in what pyarrow has read. What it takes for times is text."""
    if len(place) > MAX_NESTING + 1:  # deep enough to be refused
        yield place, Kind.NULL
    elif pa.types.is_struct(array.type):
        yield place, Kind.OBJECT
        for index, field in enumerate(array.type):
            yield from kinds_in_array(array.field(index), (*place, field.name))
    elif pa.types.is_list(array.type):
        yield place, Kind.ARRAY
        if array.offsets[-1].as_py():
            yield from kinds_in_array(array.values, (*place, None))
    elif pa.types.is_integer(array.type):
        for extreme in pc.min_max(array).as_py().values():
            yield from kinds_in_value(extreme, place)
    elif pa.types.is_floating(array.type):
        yield place, Kind.FLOAT if pc.max(pc.abs(array)).as_py() < _EXACT else Kind.UNSURE
    else:
        yield place, {pa.null(): Kind.NULL, pa.bool_(): Kind.BOOLEAN}.get(array.type, Kind.TEXT)


class Types:
    """Gives each column a type that holds all its values.

    Args:
        locate: Returns the file and line of a value.
        remedy: What to advise if a column's values are unlike.
    """

    def __init__(
        self,
        kinds: Mapping[Place, Collection[Kind]],
        locate: Callable[[Place, Kind], str],
        remedy: str,
    ) -> None:
        self._kinds, self._locate, self._remedy = kinds, locate, remedy
        self._keys: dict[Place, list[Any]] = {}
        for place in kinds:
            self._keys.setdefault(place[:-1], []).append(place[-1])
        self.names: list[str] = self._keys.get((), [])

    def of(self, name: str, asked: Any = None) -> pa.DataType:
        """Return a column's type. Its whole numbers may be rounded only if floats are asked for."""
        asked = dtypes.innermost(asked)
        return self._at((name,), isinstance(asked, pa.DataType) and pa.types.is_floating(asked))

    def _at(self, place: Place, may_round: bool) -> pa.DataType:
        kinds = self._kinds[place]
        if Kind.HUGE in kinds:
            self._refuse(place, [Kind.HUGE], "Write it as text")
        for one, other in _UNLIKE:
            if one in kinds and other in kinds:
                self._refuse(place, [one, other], self._remedy)
        for one, other in _ROUNDED:
            if one in kinds and other in kinds:
                if may_round:
                    return pa.float64()
                rounding = f"To round them, pass dtypes={{{place[0]!r}: 'float64'}}"
                is_in_object = any(key is not None for key in place[1:])
                self._refuse(
                    place, [one, other], "Write them as text" if is_in_object else rounding
                )
        if Kind.ARRAY in kinds:
            items = (*place, None)
            return pa.list_(self._at(items, may_round) if items in self._kinds else pa.null())
        if Kind.OBJECT in kinds:
            keys = self._keys.get(place, [])
            return pa.struct({key: self._at((*place, key), False) for key in keys})
        # Arrow miscounts values of type null within a list.
        unknown = pa.float64() if None in place else pa.null()
        return next((dtype for kind, dtype in _TYPES.items() if kind in kinds), unknown)

    def _refuse(self, place: Place, kinds: list[Kind], remedy: str) -> NoReturn:
        name = "".join("[]" if key is None else f".{key}" for key in place)[1:]
        held = " and ".join(f"{kind.value} ({self._locate(place, kind)})" for kind in kinds)
        raise DataError(
            f"Column {name!r} holds {held}. {remedy}; or leave {place[0]!r} out with columns=."
        )
