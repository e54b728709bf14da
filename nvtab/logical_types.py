"""What values mean where their stored type does not say: an extension type, or an order.

Columns hold only the stored values. The meaning travels in two properties of their schema, and
is put back where values are handed to a user or written.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.deferred import pc, pd
from nvtab.errors import ColumnError

EXTENSION, CATEGORIES = PROPERTIES = ("extension", "ordered_categories")
UUID = "arrow.uuid"
# Their stored values can be used as they are.
_TRANSPARENT = ("arrow.json", "arrow.bool8", "arrow.fixed_shape_tensor")
_NAME, _METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
_POLARS_ENUM = b"_PL_ENUM_VALUES2"

Properties = Mapping[str, Any]


def of_field(field: pa.Field) -> dict[str, Any]:
    """Return the properties that a field's type and metadata show."""
    while _NAME not in (field.metadata or {}) and dtypes.is_list(field.type):
        field = field.type.value_field
    if pat.is_dictionary(field.type) and _POLARS_ENUM in (field.metadata or {}):
        return {CATEGORIES: _polars_enum(field.metadata[_POLARS_ENUM])}
    dtype = field.type.value_type if pat.is_dictionary(field.type) else field.type
    if isinstance(dtype, pa.BaseExtensionType):
        field = _unregistered(dtype)
    name = (field.metadata or {}).get(_NAME, b"").decode("latin-1")
    if not name or name in _TRANSPARENT:
        return {}
    metadata = field.metadata.get(_METADATA, b"").decode("latin-1")
    storage = dtypes.serialized(field.type)
    return {EXTENSION: {"name": name, "metadata": metadata, "storage": storage}}


def _unregistered(dtype: pa.BaseExtensionType) -> pa.Field:
    """Return the type as its storage and metadata, which pyarrow shows only for unknown names."""
    known, unknown = _NAME, _NAME.lower()
    data = pa.schema({"": dtype}).serialize().to_pybytes().replace(known, unknown)
    field = pa.ipc.read_schema(pa.py_buffer(data))[0]
    return field.with_metadata({**field.metadata, known: field.metadata[unknown]})


def _polars_enum(text: bytes) -> list[str]:
    """Each value follows its length and a semicolon."""
    values = []
    while text:
        length, text = text.split(b";", 1)
        values.append(text[: int(length)].decode())
        text = text[int(length) :]
    return values


def is_ordered(dtype: pa.DataType) -> bool:
    dtype = dtypes.innermost(dtype)
    return pat.is_dictionary(dtype) and dtype.ordered


def of_array(array: pa.Array | pa.ChunkedArray) -> dict[str, Any]:
    """Return the properties of the array's type, and the order of its categories."""
    found = of_field(pa.field("", array.type))
    if found or not is_ordered(array.type):
        return found
    if isinstance(array, pa.ChunkedArray):
        array = array.unify_dictionaries().chunk(0) if array.num_chunks else array.combine_chunks()
    while dtypes.is_list(array.type):
        array = array.values
    categories = array.dictionary.drop_null().to_pylist()
    are_text = all(isinstance(each, str) for each in categories)
    are_numbers = all(isinstance(each, int | float) for each in categories)
    is_telling = are_text or (are_numbers and categories != sorted(categories))
    return {CATEGORIES: categories} if categories and is_telling else {}


def kept(properties: Properties) -> dict[str, Any]:
    return {name: properties[name] for name in PROPERTIES if name in properties}


def extension_name(properties: Properties) -> str | None:
    extension = properties.get(EXTENSION)
    return extension.get("name") if isinstance(extension, Mapping) else None


def extension_title(properties: Properties) -> str | None:
    """Return the extension type as messages name it, with what tells it from others."""
    if (name := extension_name(properties)) is None:
        return None
    return f"{name}{properties[EXTENSION]['metadata']}"


def storage_field(field: pa.Field, properties: Properties) -> pa.Field:
    """Return the field in its extension type, or with that type's metadata if it is unknown."""
    if (name := extension_name(properties)) is None:
        return field
    storage = dtypes.deserialized(properties[EXTENSION]["storage"])
    if dtypes.canonical(storage) != field.type:
        if not dtypes.is_list(field.type):
            return field
        return field.with_type(pa.list_(storage_field(field.type.value_field, properties)))
    metadata = {_NAME: name, _METADATA: properties[EXTENSION]["metadata"].encode("latin-1")}
    marked = pa.schema([field.with_type(storage).with_metadata(metadata)])
    try:
        return pa.ipc.read_schema(marked.serialize())[0]
    except (pa.ArrowException, ValueError, LookupError, TypeError) as error:
        title = extension_title(properties)
        raise ColumnError(f"The description of the type {title} is damaged: {error}") from None


def as_type(array: pa.Array, dtype: pa.DataType) -> pa.Array:
    """Return stored values in a type from `storage_field`."""
    if isinstance(dtype, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(dtype, array.cast(dtype.storage_type))
    # Arrow's cast of lists of nulls to their own type makes a broken array.
    return array if array.type == dtype else array.cast(dtype)


def restored(array: pa.Array, properties: Properties) -> pa.Array:
    """Return stored values with their meaning. Values beyond the categories leave them no order."""
    if CATEGORIES in properties and not dtypes.is_list(array.type):
        categories = pa.array(properties[CATEGORIES], array.type)
        codes = pc.index_in(array, categories)
        if codes.null_count > array.null_count:
            return array.dictionary_encode()
        return pa.DictionaryArray.from_arrays(codes, categories, ordered=True)
    if name := extension_name(properties):
        if name.startswith("pandas."):
            _register_pandas_types()
        return as_type(array, storage_field(pa.field("", array.type), properties).type)
    return array


def _register_pandas_types() -> None:
    """pandas tells Arrow of its types when it first converts one."""
    pa.array(pd.array([], dtype="period[D]"))
