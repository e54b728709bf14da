"""The one rule for the type in which a fitted workflow reads a column or a record's field."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.errors import ColumnError
from nvtab.schema import ColumnSchema


def input_type(fitted: ColumnSchema, given: ColumnSchema, origin: str = "") -> pa.DataType:
    """Return the type to read the given column in, or raise if it is of another kind.

    That is the fitted type, with one exception. Ops take numbers of any type by value, so an id
    that is too large for the fitted type is merely unseen. Floats must round as in the fit.
    """
    if pat.is_null(fitted.dtype):
        return given.arrow_type
    if not is_same_kind(fitted, given):
        raise _other_kind(fitted, given, origin)
    are_floats = pat.is_floating(fitted.dtype) and pat.is_floating(given.dtype)
    is_by_value = dtypes.family(given.dtype) == "numbers" and not are_floats
    return given.arrow_type if is_by_value else fitted.arrow_type


def widened(fitted: ColumnSchema, given: ColumnSchema, origin: str = "") -> ColumnSchema:
    """Return the fitted column as it is once `partial_fit` has added the given one.

    Only integers widen: any other change of type would alter the keys already fitted.
    """
    if pat.is_null(fitted.dtype):
        return replace(given, tags=fitted.tags, nullable=True)
    read = fitted._with_type(input_type(fitted, given, origin))
    are_integers = pat.is_integer(fitted.dtype) and pat.is_integer(read.dtype)
    dtype = dtypes.unify(fitted.dtype, read.dtype) if are_integers else fitted.dtype
    return replace(fitted, dtype=dtype, nullable=fitted.nullable or given.nullable)


def is_same_kind(fitted: ColumnSchema, given: ColumnSchema) -> bool:
    """Return whether the two can be compared at all. Nothing but nulls is of any kind."""
    is_unknown = pat.is_null(given.dtype) and (fitted.is_list or not given.is_list)
    return pat.is_null(fitted.dtype) or is_unknown or kind_of(fitted) == kind_of(given)


def kind_of(column: ColumnSchema) -> str:
    return dtypes.key_family(column.arrow_type)


def _other_kind(fitted: ColumnSchema, given: ColumnSchema, origin: str) -> ColumnError:
    if dtypes.family(fitted.arrow_type) == dtypes.family(given.arrow_type):
        advice = "Add or remove the zone, as with tz_localize"
    else:
        advice = f"Read it with dtypes={{{fitted.name!r}: {dtypes.type_name(fitted.dtype)!r}}}"
    where = f" ({origin})" if origin else ""
    return ColumnError(
        f"{fitted.name!r} was {kind_of(fitted)} when the workflow was fitted, but is "
        f"{kind_of(given)} here{where}. {advice}, or fit again."
    )
