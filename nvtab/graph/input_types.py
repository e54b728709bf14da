"""The one rule for the type in which a fitted workflow reads a column or a record's field."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import uuids
from nvtab.errors import ColumnError
from nvtab.logical_types import UUID
from nvtab.schema import ColumnSchema, have_other_extensions


def input_type(fitted: ColumnSchema, given: ColumnSchema, origin: str = "") -> pa.DataType:
    """Return the type to read the given column in, or raise if it is of another kind.

    That is the fitted type, with two exceptions. Ops take numbers and times by value, so an id
    that is too large for the fitted type is merely unseen, and a finer time still has its hour.
    Floats must round as in the fit. UUIDs and their text stand for each other.
    """
    if pat.is_null(fitted.dtype):
        return given.arrow_type
    if (dtype := _between_uuids_and_text(fitted, given)) is None:
        if not is_same_kind(fitted, given):
            raise _other_kind(fitted, given, origin)
        dtype = _by_value(fitted.dtype, given.dtype)
    return pa.list_(dtype) if fitted.is_list else dtype


def _by_value(fitted: pa.DataType, given: pa.DataType) -> pa.DataType:
    if pat.is_timestamp(given):
        return pa.timestamp(given.unit, getattr(fitted, "tz", None))
    are_floats = pat.is_floating(fitted) and pat.is_floating(given)
    return given if dtypes.family(given) in ("numbers", "durations") and not are_floats else fitted


def _between_uuids_and_text(fitted: ColumnSchema, given: ColumnSchema) -> pa.DataType | None:
    if fitted.is_list != given.is_list:
        return None
    if fitted._extension == UUID and given.dtype == pa.string():
        return uuids.FROM_TEXT
    return uuids.AS_TEXT if given._extension == UUID and fitted.dtype == pa.string() else None


def exact_type(fitted: ColumnSchema, given: ColumnSchema) -> pa.DataType:
    """Return the type to cast to where values are added to a fitted table."""
    dtype = _between_uuids_and_text(fitted, given) or fitted.dtype
    return pa.list_(dtype) if fitted.is_list else dtype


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
    return (
        pat.is_null(fitted.dtype)
        or is_unknown
        or (kind_of(fitted) == kind_of(given) and not have_other_extensions(fitted, given))
    )


def kind_of(column: ColumnSchema) -> str:
    return dtypes.key_family(column.arrow_type)


def described(column: ColumnSchema) -> str:
    return column._type_name if column._extension else kind_of(column)


def _other_kind(fitted: ColumnSchema, given: ColumnSchema, origin: str) -> ColumnError:
    families = dtypes.family(fitted.dtype), dtypes.family(given.dtype)
    if fitted._extension or given._extension or fitted.is_list != given.is_list:
        advice = "Convert it first"
    elif families[0] == families[1]:
        advice = "Add or remove the zone, as with tz_localize"
    elif families in (("numbers", "text"), ("text", "numbers"), ("times", "text")):
        advice = f"Read it with dtypes={{{fitted.name!r}: {dtypes.type_name(fitted.dtype)!r}}}"
    elif families == ("times", "numbers"):  # a cast would guess their unit
        advice = "Make times of it first, as with pandas.to_datetime and its unit= or format="
    else:
        advice = "Convert it first"
    where = f" ({origin})" if origin else ""
    return ColumnError(
        f"{fitted.name!r} was {described(fitted)} when the workflow was fitted, but is "
        f"{described(given)} here{where}. {advice}, or fit again."
    )
