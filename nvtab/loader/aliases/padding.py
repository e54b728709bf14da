"""Lists as padded matrices, for `sparse_names=`."""

import warnings
from collections.abc import Mapping
from typing import Any

from nvtab.backend import Array, Backend, Batch
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.io.sizes import as_count
from nvtab.loader.blocks import Block, Ragged
from nvtab.loader.forms import Dicts, Form
from nvtab.schema import Schema


def padded_lengths(names: list[str], most: Any, as_dense: bool) -> dict[str, int]:
    if not as_dense:
        raise ArgumentError(
            "A loader makes no sparse tensors. Pass sparse_as_dense=True for padded matrices, or "
            "leave sparse_names= and sparse_max= out for values and offsets."
        )
    if not isinstance(most, Mapping) or set(most) != set(names):
        raise ArgumentError(f"sparse_max needs a length for each of {names}, but is {most!r}.")
    return {name: as_count(f"sparse_max[{name!r}]", most[name]) for name in names}


class Padded:
    """A form whose lists are matrices. They are padded a batch at a time, to spare memory."""

    def __init__(self, form: Form, schema: Schema, lengths: Mapping[str, int]) -> None:
        if not isinstance(form, Dicts):
            raise ArgumentError(
                "This loader gives lists as values and offsets, so it takes no sparse_names=. "
                "For a dict with padded matrices, use nvtab.loader.torch.Loader."
            )
        for name in lengths:
            if name not in form.names or not schema[name].is_list:
                raise ColumnError(f"sparse_names holds {name!r}, which is no list that is loaded.")
            if schema[name].properties.get("padding_id", 0) != 0:
                warnings.warn(
                    f"sparse_as_dense pads {name!r} with 0, which layers will take for an id. Pad "
                    "it in the workflow instead, with ListSlice(n, pad=True, pad_value=).",
                    NvtabWarning,
                    stacklevel=2,
                )
        self._form, self._lengths, self.names = form, lengths, form.names

    def block(self, batch: Batch, order: Array | None) -> Block:
        return self._form.block(batch, order)

    def batch(self, block: Block, backend: Backend) -> Any:
        padded = {name: self._matrix(name, block[name], backend.xp) for name in self._lengths}
        return self._form.batch(block | padded, backend)

    def _matrix(self, name: str, lists: Any, xp: Any) -> Array:
        if isinstance(lists, Ragged):
            values, lengths = lists.values, xp.diff(lists.offsets)
        else:
            values, lengths = lists.reshape(-1), xp.full(len(lists), lists.shape[1])
        most, longest = self._lengths[name], int(lengths.max())
        if longest > most:
            raise ColumnError(
                f"{name!r} holds a list of {longest} values, but its sparse_max is {most}. Raise "
                "that, or cut the lists with ListSlice."
            )
        matrix = xp.zeros((len(lengths), most), values.dtype)
        matrix[xp.arange(most) < lengths[:, None]] = values
        return matrix
