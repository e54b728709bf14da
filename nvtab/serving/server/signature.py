"""Which tensors stand for a column. They are those of the ONNX file."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.errors import GraphError
from nvtab.export.tensors import NULL, as_input
from nvtab.schema import OFFSETS, VALUES, ColumnSchema

ANY_LENGTH = -1
TEXT = np.dtype(object)


@dataclass(frozen=True)
class Tensor:
    """The name, type and shape of an input or an output."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...] = (ANY_LENGTH,)

    @property
    def datatype(self) -> str:
        """The protocol's name for the type."""
        kind = {"O": "BYTES", "b": "BOOL", "i": "INT", "u": "UINT", "f": "FP"}[self.dtype.kind]
        return kind if self.dtype.kind in "Ob" else f"{kind}{self.dtype.itemsize * 8}"


@dataclass(frozen=True)
class ColumnTensors:
    """The tensors of one column.

    Attributes:
        dtype: The type of the values on the way, in which times are microseconds and UUIDs text.
        value_nulls: True for each null value. Floats have NaN instead.
        offsets: Where each row's values start, if lists vary in length.
        list_nulls: True for each row whose whole list is null.
    """

    name: str
    dtype: pa.DataType
    values: Tensor
    value_nulls: Tensor | None
    offsets: Tensor | None = None
    list_nulls: Tensor | None = None

    @staticmethod
    def of(column: ColumnSchema, *, is_input: bool) -> "ColumnTensors":
        name, sent = column.name, as_input(column)
        held = TEXT if sent.dtype == pa.string() else dtypes.storage(sent.dtype)
        if held is None or sent._extension:
            raise GraphError(
                f"No tensor can hold the {'input' if is_input else 'output'} {name!r}, which is "
                f"{column._type_name}. Make numbers, text or times of it, and fit again."
            )
        has_mask = held.kind != "f" and (is_input or column.nullable)
        if not column.is_list:
            mask = Tensor(name + NULL, np.dtype(bool)) if has_mask else None
            return ColumnTensors(name, sent.dtype, Tensor(name, held), mask)
        if column.list_length is None:
            values, offsets = Tensor(name + VALUES, held), Tensor(name + OFFSETS, np.dtype("int64"))
        else:
            values, offsets = Tensor(name, held, (ANY_LENGTH, column.list_length)), None
        mask = Tensor(name + VALUES + NULL, np.dtype(bool), values.shape) if has_mask else None
        list_nulls = Tensor(name + NULL, np.dtype(bool))
        return ColumnTensors(name, sent.dtype, values, mask, offsets, list_nulls)

    @property
    def tensors(self) -> list[Tensor]:
        return list(filter(None, (self.values, self.value_nulls, self.offsets, self.list_nulls)))


def by_name(columns: list[ColumnTensors]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for tensor in (tensor for column in columns for tensor in column.tensors):
        if found.setdefault(tensor.name, tensor) is not tensor:
            raise GraphError(f"Two tensors would be named {tensor.name!r}. Rename that column.")
    return found
