"""Column names, types, tags and properties."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from typing import Any

import pyarrow as pa

from nvtab import dtypes, logical_types, markup
from nvtab.errors import ArgumentError, ColumnError


class Tags(StrEnum):
    """The tags that nvtab knows. Each equals its name in lower case, and any string is a tag.

    USER_ID, ITEM_ID and SESSION_ID each stand for two tags, as USER and ID.
    """

    CATEGORICAL = "categorical"
    CONTINUOUS = "continuous"
    LIST = "list"
    TARGET = "target"
    ID = "id"
    USER = "user"
    ITEM = "item"
    SESSION = "session"
    TIME = "time"
    EMBEDDING = "embedding"
    BINARY = "binary"
    REGRESSION = "regression"
    CLASSIFICATION = "classification"
    MULTI_CLASS = "multi_class"
    BINARY_CLASSIFICATION = "binary_classification"
    MULTI_CLASS_CLASSIFICATION = "multi_class_classification"
    SEQUENCE = "sequence"
    CONTEXT = "context"
    TEXT = "text"
    TOKENIZED = "tokenized"
    TEXT_TOKENIZED = "text_tokenized"
    USER_ID = "user_id"
    ITEM_ID = "item_id"
    SESSION_ID = "session_id"


class _TagSet(frozenset[str]):
    """A column's tags. USER_ID and its like are among them if both their parts are."""

    def __contains__(self, tag: Any) -> bool:
        return super().__contains__(tag) or (tag in _PAIRS and self.issuperset(_PAIRS[tag]))

    def __repr__(self) -> str:
        return repr(frozenset(self))


Names = str | Iterable[str]

_PAIRS: dict[str, tuple[Tags, Tags]] = {
    Tags.USER_ID: (Tags.USER, Tags.ID),
    Tags.ITEM_ID: (Tags.ITEM, Tags.ID),
    Tags.SESSION_ID: (Tags.SESSION, Tags.ID),
}
# The text "user_id" stays one tag, as saved workflows may select by "user" beside it.
_KNOWN_TAGS: dict[str, str] = {tag.value: tag for tag in Tags if tag not in _PAIRS}
_KINDS = frozenset({Tags.CATEGORICAL, Tags.CONTINUOUS})
EMBEDDING_TABLE = "embedding_table"
ENCODED_AS = "encoded_as"
# A ragged column is two arrays, whose names are its own with these endings.
VALUES, OFFSETS = "__values", "__offsets"
# These describe the values, so they lapse when an op changes the values.
_VALUE_PROPERTIES = (
    "cardinality",
    "domain",
    "embedding_sizes",
    "padding_id",
    EMBEDDING_TABLE,
    ENCODED_AS,
    *logical_types.PROPERTIES,
)


def as_names(names: Names | None) -> tuple[str, ...]:
    """One name, several or none, as a tuple."""
    if names is None:
        return ()
    if isinstance(names, str):
        return (names,)
    if isinstance(names, set | frozenset):  # their order changes from process to process
        names = sorted(names, key=str)
    found = tuple(names) if isinstance(names, Iterable) else (names,)
    for name in found:
        if not isinstance(name, str):
            raise ArgumentError(f"Expected a name or a list of names, but got {name!r}.")
    return found


def as_tags(tags: Names | None) -> frozenset[str]:
    return frozenset(_KNOWN_TAGS.get(tag, tag) for tag in as_names(tags))


def tags_to_set(tags: Names | None) -> tuple[str, ...]:
    """Return the tags as plain text, with each pair such as USER_ID as its two parts."""
    parts = (_PAIRS.get(tag, [tag]) if isinstance(tag, Tags) else [tag] for tag in as_names(tags))
    return tuple(str(part) for each in parts for part in each)


def missing_column(name: str, known: Iterable[str], where: str) -> ColumnError:
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    shown = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    hint = f"Did you mean {close[0]!r}? " if close else ""
    others = f"The columns there are: {shown}." if names else ""
    return ColumnError(f"There is no column {name!r} in {where}. {hint}{others}".strip())


@dataclass(frozen=True)
class ColumnSchema:
    """One column. For a list column, `dtype` is the Arrow type of the values in the lists.

    nvtab itself sets the properties `cardinality` (the size of an id table), `domain` (the least
    and greatest id), `padding_id` (if that is not 0), `embedding_table` (the column whose table
    these ids share), `encoded_as` (the first name of renamed ids), `value_count` (the least and
    greatest list length), `ordered_categories` and `extension` (an Arrow extension type).
    """

    name: str
    dtype: pa.DataType = field(default_factory=pa.null)
    tags: frozenset[str] = frozenset()
    properties: Mapping[str, Any] = field(default_factory=dict, hash=False)
    is_list: bool = False
    is_ragged: bool | None = None
    _: KW_ONLY
    nullable: bool = True
    # Whether the type was declared as NumPy's, which a frame then has unless it holds a null.
    _as_numpy: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        is_spelt = not isinstance(self.dtype, pa.DataType)
        settle = dtypes.to_type if is_spelt else dtypes.canonical
        dtype, properties = settle(self.dtype), dict(self.properties)
        is_list, is_ragged = self.is_list, self.is_ragged
        if dtypes.is_list(dtype) and not is_list:
            is_list, dtype = True, dtype.value_type
            given = getattr(self.dtype, "pyarrow_dtype", self.dtype)
            given = getattr(given, "storage_type", given)
            if isinstance(given, pa.FixedSizeListType):
                is_ragged = False
                properties["value_count"] = {"min": given.list_size, "max": given.list_size}
        tags = self.tags if type(self.tags) is _TagSet else as_tags(tags_to_set(self.tags))
        if not is_list:
            properties.pop("value_count", None)
        settled = {
            "dtype": dtype,
            "tags": _TagSet(tags | {Tags.LIST} if is_list else tags - {Tags.LIST}),
            "properties": properties,
            "is_list": is_list,
            "_as_numpy": self._as_numpy or (is_spelt and dtypes.is_numpy_name(self.dtype)),
            "is_ragged": is_list and is_ragged is not False,
            # NaN is null, so no float column can promise to have none.
            "nullable": self.nullable or is_list or pa.types.is_floating(dtype),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @classmethod
    def _from_field(cls, arrow: pa.Field) -> ColumnSchema:
        properties = logical_types.of_field(arrow)
        return cls(arrow.name, arrow.type, properties=properties, nullable=arrow.nullable)

    @property
    def _extension(self) -> str | None:
        return logical_types.extension_name(self.properties)

    @property
    def _embedding_table(self) -> str:
        return self.properties.get(EMBEDDING_TABLE, self.properties.get(ENCODED_AS, self.name))

    @property
    def _type_name(self) -> str:
        """The type as users are shown it."""
        name = logical_types.extension_title(self.properties)
        if name is None:
            return dtypes.type_name(self.arrow_type)
        return f"list<{name}>" if self.is_list else name

    @property
    def arrow_type(self) -> pa.DataType:
        """The type of a whole cell: a list type for a list column."""
        return pa.list_(self.dtype) if self.is_list else self.dtype

    @property
    def list_length(self) -> int | None:
        """The length of every list, if this is a column of fixed-length lists."""
        if self.is_list and not self.is_ragged:
            return self.properties.get("value_count", {}).get("max")
        return None

    def _has_any(self, tags: Iterable[str]) -> bool:
        return any(tag in self.tags for tag in tags)

    def with_name(self, name: str) -> ColumnSchema:
        return replace(self, name=name)

    def with_tags(self, tags: Names) -> ColumnSchema:
        """Add tags. Of CATEGORICAL and CONTINUOUS, the new one replaces the other."""
        added = as_tags(tags_to_set(tags))
        return replace(self, tags=(self.tags - _KINDS if added & _KINDS else self.tags) | added)

    def with_properties(self, properties: Mapping[str, Any]) -> ColumnSchema:
        return replace(self, properties={**self.properties, **properties})

    def _with_type(self, dtype: pa.DataType) -> ColumnSchema:
        """The same values in another type. For lists, that may be the type of their values."""
        plain = {k: v for k, v in self.properties.items() if k not in logical_types.PROPERTIES}
        dtype = dtype.value_type if self.is_list and dtypes.is_list(dtype) else dtype
        return replace(self, dtype=dtype, properties=plain)

    def with_values(self, dtype: Any, *, nullable: bool = True) -> ColumnSchema:
        """This column after an op has changed its values: what was known of them is dropped."""
        kept = {k: v for k, v in self.properties.items() if k not in _VALUE_PROPERTIES}
        as_numpy = self._as_numpy and self.dtype == dtype
        return replace(self, dtype=dtype, properties=kept, nullable=nullable, _as_numpy=as_numpy)

    def _with_ids(
        self, dtype: Any, cardinality: int | None, *, uses_zero: bool = False
    ) -> ColumnSchema:
        """This column as ids into a table of `cardinality` rows (None until that is fitted).

        Id 0 stands for padding, unless the op `uses_zero` for a value.
        """
        ids = self.with_values(dtype, nullable=False).with_tags(Tags.CATEGORICAL)
        ids = ids.with_properties({"padding_id": None}) if uses_zero else ids
        if cardinality is None:
            return ids
        domain = {"min": 0, "max": cardinality - 1}
        return ids.with_properties({"cardinality": cardinality, "domain": domain})

    def _with_lengths(self, least: int = 0, most: int | None = None) -> ColumnSchema:
        """A list column of these values; `most` is None when no bound is known."""
        properties = {k: v for k, v in self.properties.items() if k != "value_count"}
        if most is not None:
            properties["value_count"] = {"min": least, "max": most}
        return replace(self, properties=properties, is_list=True, is_ragged=least != most)


class Schema:
    """An ordered set of columns."""

    def __init__(self, columns: Iterable[ColumnSchema | str] = ()) -> None:
        self._columns: dict[str, ColumnSchema] = {}
        if isinstance(columns, dict):
            columns = [c if isinstance(c, ColumnSchema) else name for name, c in columns.items()]
        for given in [columns] if isinstance(columns, str) else columns:
            column = ColumnSchema(given) if isinstance(given, str) else given
            if column.name in self._columns:
                raise ColumnError(f"Two columns are named {column.name!r}. Rename one of them.")
            self._columns[column.name] = column

    @classmethod
    def from_arrow(cls, arrow: pa.Schema) -> Schema:
        return cls(ColumnSchema._from_field(each) for each in arrow)

    def to_arrow(self) -> pa.Schema:
        return pa.schema(
            pa.field(c.name, c.arrow_type, c.nullable or pa.types.is_null(c.dtype)) for c in self
        )

    @property
    def column_names(self) -> list[str]:
        return list(self._columns)

    def select_by_name(self, names: Names) -> Schema:
        return Schema(self[name] for name in as_names(names))

    def select_by_tag(self, tags: Names) -> Schema:
        """The columns that have any of the tags."""
        wanted = as_tags(tags)
        return Schema(column for column in self if column._has_any(wanted))

    def excluding_by_tag(self, tags: Names) -> Schema:
        """The columns that have none of the tags."""
        unwanted = as_tags(tags)
        return Schema(column for column in self if not column._has_any(unwanted))

    def __getitem__(self, name: str) -> ColumnSchema:
        if name not in self._columns:
            raise missing_column(name, self._columns, "the schema")
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[ColumnSchema]:
        return iter(self._columns.values())

    def __len__(self) -> int:
        return len(self._columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and list(self) == list(other)

    def __repr__(self) -> str:
        width = max(map(len, self._columns), default=0)
        lines = [
            f"  {c.name:<{width}}  {c._type_name:<8}  {' '.join(sorted(c.tags))}" for c in self
        ]
        return "\n".join([f"Schema of {len(self)} columns", *map(str.rstrip, lines)])

    def _repr_html_(self) -> str:
        return schema_to_html(self, f"Schema of {len(self)} columns")


def have_other_extensions(left: ColumnSchema, right: ColumnSchema) -> bool:
    """Return whether equal stored values may mean different things in the two columns."""
    titles = {logical_types.extension_title(column.properties) for column in (left, right)}
    if len(titles) == 1 or pa.null() in (left.dtype, right.dtype):
        return False
    return None not in titles or left.dtype != right.dtype


def check_cast(column: ColumnSchema, dtype: pa.DataType) -> None:
    """Refuse a cast that would take an extension type's stored values for what they mean."""
    if column._extension and dtype not in (column.dtype, column.arrow_type):
        raise ColumnError(
            f"{column.name!r} is {column._type_name}, which cannot be read as "
            f"{dtypes.type_name(dtype)}. {extension_advice(column)}"
        )


def extension_advice(column: ColumnSchema) -> str:
    if column._extension == logical_types.UUID:
        return "Encode it with Categorify, or make text of it with Cast('str')."
    if column._extension == "pandas.period":
        return "Make times of it with LambdaOp(lambda column: column.dt.to_timestamp())."
    if column._extension == "pandas.interval":
        return "Make text of it with LambdaOp(lambda column: column.astype(str))."
    return f"Cast({dtypes.type_name(column.dtype)!r}) gives the values that it stores."


def retyped(schema: Schema, types: Mapping[str, pa.DataType]) -> Schema:
    """Return the schema with some columns in other types."""
    for name in types.keys() & schema.column_names:
        check_cast(schema[name], types[name])
    return Schema(c._with_type(types[c.name]) if c.name in types else c for c in schema)


def with_nullable_types(schema: Schema) -> Schema:
    """Return the schema for frames whose dtypes must not depend on whether they hold a null."""
    return Schema(replace(c, _as_numpy=False) if c._as_numpy else c for c in schema)


def schema_to_html(schema: Schema, caption: str) -> str:
    def described(column: ColumnSchema) -> list[object]:
        size, length = column.properties.get("cardinality"), column.list_length
        dtype = column._type_name + ("" if length is None else f"[{length}]")
        shown = f"{size:,}" if isinstance(size, int) else size or ""
        return [column.name, dtype, ", ".join(sorted(column.tags)), shown]

    headings = ["column", "type", "tags", "cardinality"]
    return markup.table(caption, headings, list(map(described, schema)), headings[-1:])


def schema_to_json(schema: Schema) -> list[dict[str, Any]]:
    return [
        {
            "name": column.name,
            "dtype": dtypes.type_to_json(column.dtype),
            "tags": sorted(map(str, column.tags)),
            "properties": column.properties,
            "is_list": column.is_list,
            "is_ragged": column.is_ragged,
            "nullable": column.nullable,
        }
        for column in schema
    ]


def schema_from_json(saved: list[dict[str, Any]]) -> Schema:
    return Schema(
        ColumnSchema(**{**column, "dtype": dtypes.type_from_json(column["dtype"])})
        for column in saved
    )
