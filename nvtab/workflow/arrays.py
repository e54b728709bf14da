"""A dict of arrays as rows, and back, in the forms that the loaders use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch, Column, ListColumn, host_backend
from nvtab.backend.cpu import plain_values, python_values
from nvtab.backend.cpu.frames import series_to_arrow, to_objects
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph.blame import Label, blaming
from nvtab.graph.program import Recall
from nvtab.io.frames import convert_values
from nvtab.schema import OFFSETS, VALUES, ColumnSchema, Schema
from nvtab.workflow.fields import Field, Fields
from nvtab.workflow.fitted import Fit
from nvtab.workflow.route import Pick, Rows
from nvtab.workflow.served import Served

_NUMPYS = (np.ndarray, np.datetime64)


class Arrays:
    """A dict of arrays as rows. `arrays` has one for each column, with single values repeated."""

    def __init__(self, given: Mapping[str, Any], fit: Fit | None) -> None:
        self._fields = Fields.of(fit)
        self.arrays: dict[str, Any] = dict(given)
        self.count = self._usual_count() or self._put_in_order()
        self.names = self.shared_names = self.arrays.keys()

    def _put_in_order(self) -> int:
        """Make an array of each column, and return the number of rows."""
        self.arrays, single = self._sorted_out(self.arrays)
        lengths = {len(array): name for name, array in self.arrays.items() if name not in single}
        if len(lengths) > 1:
            found = " and ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise ColumnError(f"The arrays must have equally many rows, but {found}.")
        if single and not lengths:
            raise ArgumentError(
                f"{single[0]!r} is one value, and no other is an array. Put a record in a list, "
                "or use transform_row."
            )
        count = next(iter(lengths), 0)
        for name in single:
            self.arrays[name] = self._repeated(name, self.arrays[name], count)
        return count

    def _usual_count(self) -> int:
        """Return the rows if all are flat arrays of one length for the fit's flat columns, or 0."""
        arrays = self.arrays.values()
        if (
            not self.arrays.keys() <= self._fields.flat
            or not {*map(type, arrays)} <= plain_values.ARRAYS
        ):
            return 0
        shapes = list(set(map(plain_values.shape_of, arrays)))
        return shapes[0][0] if len(shapes) == 1 and len(shapes[0]) == 1 else 0

    def _sorted_out(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Return the columns with their lists put together, and the names of single values."""
        columns, single = {}, []
        for key, values in given.items():
            if not isinstance(key, str):
                raise ColumnError(f"Column names must be text, but one is {key!r}.")
            name, _, part = key.rpartition("__")
            if part == "offsets" and name + VALUES in given:
                continue
            if part == "values" and name + OFFSETS in given:
                with blaming(Label(f"Column {key!r}")):
                    offsets = np.asarray(given[name + OFFSETS])
                    columns[name] = _lists(offsets, self._to_arrow(name, values))
                continue
            columns[key] = values
            if is_one_value(values) or (key in self._fields.lists and _is_one_list(key, values)):
                single.append(key)
        return columns, single

    def _repeated(self, name: str, value: Any, count: int) -> Any:
        """Return an array of one value, which is read as a record's is."""
        field = self._fields.typed.get(name)
        if isinstance(value, _NUMPYS) and not value.ndim:
            return np.asanyarray(value).repeat(count)
        if field is None:
            with blaming(Label(f"Column {name!r}")):
                return python_values.to_arrow([value]).take(np.zeros(count, "int32"))
        if field.plain_type is plain_values.TEXT and type(value) is str:
            return np.array([value], object).repeat(count)
        column = field.of_value(value)
        if field.plain_type is None:
            return field.restored(column).take(np.zeros(count, "int32"))
        if type(column) is ArrayColumn and column.valid is None:
            return column.values.repeat(count)
        return _array(column, field.fitted).repeat(count)

    def columns(self, fields: Mapping[str, Field]) -> dict[str, Column]:
        return {name: field.of_array(self.arrays[name]) for name, field in fields.items()}

    def stacked(self, pick: Pick, dtype: pa.DataType) -> Column | None:
        return plain_values.of_arrays(pick(self.arrays), dtype)

    def to_table(self) -> pa.Table:
        columns = {}
        for name, values in self.arrays.items():
            with blaming(Label(f"Column {name!r}")):
                columns[name] = self._to_arrow(name, values)
        return pa.table(columns)

    def _to_arrow(self, name: str, values: Any) -> pa.Array:
        field = self._fields.typed.get(name)
        return series_to_arrow(values) if field is None else field.to_arrow(values)


def _is_one_list(name: str, values: Any) -> bool:
    """Where the fit had a list in each row, a flat list can only be one row's."""
    if not isinstance(values, list | tuple | np.ndarray) or getattr(values, "ndim", 1) > 1:
        return False
    with blaming(Label(f"Column {name!r}")):
        array = series_to_arrow(values)
    has_values = array.null_count < len(array)
    return not dtypes.is_list(array.type) and (has_values or not len(array))


def is_one_value(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim
    return not hasattr(value, "__len__") or isinstance(value, (str, bytes, Mapping))


def transform_arrays(served: Served, rows: Rows, recall: Recall | None) -> dict[str, np.ndarray]:
    """Return the outputs, without the fields that only pass through."""
    matrices, made, schema = served.run(rows, recall)
    output = served.blank_arrays.copy()
    for names, matrix in matrices:
        output.update(zip(names, matrix, strict=True))
    if len(schema):
        output.update(from_batch(made, schema))
    return output


def with_copies(made: dict[str, np.ndarray], served: Served, rows: Arrays) -> dict[str, np.ndarray]:
    """Add the columns that only pass through, each in its place."""
    others = served.others(rows.names)
    if not served.copied and not others:
        return made
    for name in (*served.copied, *others):
        with blaming(Label(f"Column {name!r}")):
            column, schema = convert_values(rows.arrays[name], name, host_backend())
        made |= from_batch(Batch({name: column}, rows.count, host_backend()), Schema([schema]))
    keys = (f"{n}{end}" for n in (*served.names, *others) for end in ("", VALUES, OFFSETS))
    return {key: made[key] for key in keys if key in made}


def _lists(offsets: np.ndarray, values: pa.Array) -> pa.Array:
    is_whole = offsets.dtype.kind in "iu" and offsets.ndim == 1 and len(offsets)
    if (
        not is_whole
        or offsets[0]
        or offsets[-1] != len(values)
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise ColumnError("its offsets must rise from 0 to the number of values.")
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


def from_batch(batch: Batch, schema: Schema) -> dict[str, np.ndarray]:
    """Return arrays in which null is NaN among floats, masked among integers, and None in text."""
    arrays, batch = {}, batch.conform(schema).plain()
    for column in schema:
        name, cells = column.name, batch[column.name]
        if not isinstance(cells, ListColumn):
            arrays[name] = _array(cells, column)
        elif column.list_length is None:
            arrays[name + VALUES] = _array(cells.values, column)
            arrays[name + OFFSETS] = cells.offsets.copy()
        else:
            rows = cells.offsets[:-1, None] + np.arange(column.list_length)
            rows[cells.lengths == 0] = -1
            values = batch.backend.take(cells.values, rows.ravel(), missing=True)
            arrays[name] = _array(values, column).reshape(rows.shape)
    return arrays


def _array(column: Column, schema: ColumnSchema) -> np.ndarray:
    are_numbers = dtypes.family(column.dtype) == "numbers" and not schema._extension
    if not isinstance(column, ArrayColumn) or not are_numbers:
        return to_objects(host_backend().to_arrow(column), schema)
    if column.valid is None or column.valid.all():
        return column.values.copy()
    return np.ma.masked_array(column.values, ~column.valid, copy=True)
