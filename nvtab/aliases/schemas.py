"""NVTabular's names on Schema and ColumnSchema."""

from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa

from nvtab import dtypes
from nvtab.aliases.members import method_of, property_of
from nvtab.errors import ArgumentError, ColumnError
from nvtab.ops.embedding_sizes import embedding_width
from nvtab.schema import ColumnSchema, Names, Schema, Tags, as_names


class Domain(NamedTuple):
    min: int | None
    max: int | None
    name: str | None


class _WithImplied(dict[str, Any]):
    """A dict that also answers for some keys which it neither lists nor stores."""

    implied: dict[str, Any]

    def __missing__(self, key: str) -> Any:
        return getattr(self, "implied", {})[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in getattr(self, "implied", ())

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)


def _implying(stored: Any, **implied: Any) -> _WithImplied:
    made = _WithImplied(stored)
    made.implied = implied
    return made


class _Columns(dict[str, ColumnSchema]):
    """A copy of a schema's columns, so changing it would change nothing."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ArgumentError("A Schema never changes. Make another with +, - or without.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


_init_column = ColumnSchema.__init__


@method_of(ColumnSchema)
@wraps(_init_column)
def __init__(self: ColumnSchema, *args: Any, **kwargs: Any) -> None:
    """Also take NVTabular's order of arguments, and work out the properties that it stored."""
    if len(args) > 1 and isinstance(args[1], Tags | list | tuple | set | frozenset):
        order = ("name", "tags", "properties", "dtype", "is_list", "is_ragged")
        args, kwargs = (), {**dict(zip(order, args, strict=False)), **kwargs}
    _init_column(self, *args, **{k: v for k, v in kwargs.items() if v is not None})
    if isinstance(rows := self.properties.get("cardinality"), int):
        sizes = {"cardinality": rows, "dimension": embedding_width(max(rows, 0))}
        properties = _implying(self.properties, embedding_sizes=sizes)
        if isinstance(domain := properties.get("domain"), dict):
            properties["domain"] = _implying(domain, name=self._embedding_table)
        object.__setattr__(self, "properties", properties)


@property_of(ColumnSchema)
def int_domain(self: ColumnSchema) -> Domain | None:
    """The least and greatest id, and the name of their table; None if the column has no ids."""
    domain = self.properties.get("domain")
    if not domain or pa.types.is_floating(self.dtype):
        return None
    return Domain(*map(domain.get, Domain._fields))


@method_of(ColumnSchema)
def with_dtype(
    self: ColumnSchema, dtype: Any, is_list: bool | None = None, is_ragged: bool | None = None
) -> ColumnSchema:
    column = self._with_type(dtypes.to_type(dtype))
    if is_list is not None and is_list != column.is_list:
        column = replace(column, is_list=is_list, is_ragged=None)
    return column if is_ragged is None else replace(column, is_ragged=is_ragged)


@property_of(Schema)
def column_schemas(self: Schema) -> dict[str, ColumnSchema]:
    return _Columns(self._columns)


@property_of(Schema)
def first(self: Schema) -> ColumnSchema:
    if not len(self):
        raise ColumnError("This schema has no columns, so it has no first one.")
    return next(iter(self))


@method_of(Schema)
def get(self: Schema, col_name: str, default: Any = None) -> Any:
    return self._columns.get(col_name, default)


@method_of(Schema)
def without(self: Schema, col_names: Names) -> Schema:
    """Return the other columns. Names that the schema lacks are passed over."""
    unwanted = set(as_names(col_names))
    return Schema(column for column in self if column.name not in unwanted)


@method_of(Schema)
def excluding_by_name(self: Schema, col_names: Names) -> Schema:
    return without(self, col_names)


@method_of(Schema)
def remove_col(self: Schema, col_name: str) -> Schema:
    return without(self, col_name)


@method_of(Schema)
def remove_by_tag(self: Schema, tags: Names) -> Schema:
    return self.excluding_by_tag(tags)


@method_of(Schema)
def __add__(self: Schema, other: Any) -> Schema:
    """Return the columns of both. One in both has all its tags, and the right one's type."""
    if not isinstance(other, Schema | None):
        return NotImplemented
    columns = dict(self._columns)
    for column in other or ():
        left = columns.get(column.name, column)
        both = left.with_tags(column.tags).with_properties(column.properties)
        is_typed = column.is_list or not pa.types.is_null(column.dtype)
        typed = column if is_typed else left
        columns[column.name] = replace(typed, tags=both.tags, properties=both.properties)
    return Schema(columns.values())


@method_of(Schema)
def __sub__(self: Schema, other: Any) -> Schema:
    if not isinstance(other, Schema | None):
        return NotImplemented
    return without(self, other.column_names if other else ())
