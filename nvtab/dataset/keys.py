"""Checking the columns by which a Dataset is to be split, sorted, shuffled or joined."""

from nvtab import dtypes
from nvtab.errors import ArgumentError, ColumnError
from nvtab.schema import Names, Schema, as_names, missing_column


def key_names(call: str, schema: Schema, names: Names) -> tuple[str, ...]:
    """Return the names, once it is clear that there are some and that they can be keys."""
    keys = as_names(names)
    if not keys or len(set(keys)) < len(keys):
        raise ArgumentError(f"{call} needs distinct key columns, but got {keys!r}.")
    for name in keys:
        if name not in schema:
            raise missing_column(name, schema.column_names, f"the data for {call}")
        if not dtypes.is_key(schema[name].arrow_type):
            held = "lists" if schema[name].is_list else schema[name]._type_name
            raise ColumnError(f"{name!r} holds {held}, so it cannot be a key for {call}.")
    return keys
