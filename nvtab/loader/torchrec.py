"""The loader for TorchRec."""

import math
from itertools import accumulate
from typing import Any

from nvtab.backend import Array, Backend, Batch
from nvtab.errors import ColumnError, MissingExtraError
from nvtab.extras import needing
from nvtab.io.sizes import as_count
from nvtab.loader.blocks import Block, Ragged
from nvtab.loader.core import loaded_dataset
from nvtab.loader.fields import Field
from nvtab.loader.forms import Triple, roles
from nvtab.loader.torch import _Tensors
from nvtab.ops.embedding_sizes import shared_table, single_and_multi_hot
from nvtab.schema import ColumnSchema, Names, Schema
from nvtab.workflow import Workflow

try:
    with needing("torchrec", "nvtab.loader.torchrec"):
        from torchrec import EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
        from torchrec.datasets.utils import Batch as TorchRecBatch
except OSError as error:
    raise MissingExtraError(
        "TorchRec's fbgemm does not suit this torch. They must be releases made for each other, "
        f"and a torch without CUDA needs fbgemm-gpu-cpu in place of fbgemm-gpu. {error}"
    ) from error

__all__ = ["Loader"]


class Loader(_Tensors):
    """Yields TorchRec's `Batch`. It takes the options of `nvtab.loader.torch.Loader` too.

    `sparse_features` is a KeyedJaggedTensor of the ids, without the padding of their lists.
    `dense_features` and `labels` are as the conts and labels of `TorchAsyncItr`, but are `[B, 0]`
    if there are none. `cat_names`, `cont_names` and `label_names` give the columns' order.

    Args:
        dataset: A Dataset, or what one can be made from.
        batch_size: The rows in a batch, on each rank.
        cats: The columns of ids; by default those tagged as categorical.
        conts: The continuous columns and vectors; by default those tagged so.
        labels: The targets; by default those tagged so.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        cats: Names | None = None,
        conts: Names | None = None,
        labels: Names | None = None,
        workflow: Workflow | None = None,
        embeddings: Any = (),
        **options: Any,
    ) -> None:
        data = loaded_dataset(dataset, workflow)
        categorical, continuous, targets = roles(data.schema, cats, conts, labels)
        form = _Jagged(data.schema, categorical, continuous, targets, embeddings)
        super().__init__(data, form, batch_size, **options)
        self.cat_names, self.cont_names = form.cat_names, form.cont_names
        self.label_names = targets.column_names

    def embedding_bag_configs(self, embedding_dim: int | None = None) -> list[EmbeddingBagConfig]:
        """The tables for an EmbeddingBagCollection, which average a list's embeddings.

        Columns share a table as they do in nvtab's own layers.

        Args:
            embedding_dim: One width for all tables, as DLRM needs. By default those of
                `get_embedding_sizes`, rounded up to a multiple of 4, as sharded tables need.
        """
        single, multi = single_and_multi_hot(self.schema.select_by_name(self.cat_names))
        shapes = single | multi
        tables: dict[object, list[str]] = {}
        for name in self.cat_names:
            if name not in shapes:
                raise ColumnError(
                    f"{name!r} has no cardinality to size a table by. Put Categorify on it."
                )
            shared = shared_table(shapes[name])
            tables.setdefault(name if shared is None else (shared, shapes[name]), []).append(name)
        if embedding_dim is not None:
            embedding_dim = as_count("embedding_dim", embedding_dim)
        configs = []
        for names in tables.values():
            rows, width = shapes[names[0]]
            config = EmbeddingBagConfig(
                name=f"{names[0].replace('.', '_')}_table",  # a module's name may hold no dot
                num_embeddings=rows,
                embedding_dim=embedding_dim or 4 * math.ceil(width / 4),
                feature_names=names,
                pooling=PoolingType.MEAN,
            )
            configs.append(config)
        return configs

    def _converted(self, batch: Any) -> Any:
        arrays, ids_per_key = batch
        return super()._converted(arrays), ids_per_key

    def _delivered(self, batch: Any) -> TorchRecBatch:
        tensors, ids_per_key = batch
        dense, ids, lengths, labels = super()._delivered(tensors)
        # Given these counts, TorchRec need not wait for the device to work them out.
        sparse = KeyedJaggedTensor(
            list(self.cat_names),
            ids,
            lengths=lengths,
            stride=len(dense),
            length_per_key=ids_per_key,
            offset_per_key=list(accumulate(ids_per_key, initial=0)),
        )
        return TorchRecBatch(dense, sparse, labels)


class _Jagged:
    """`(dense, ids, lengths, labels)`, with the ids key by key; and each key's number of ids."""

    def __init__(
        self, schema: Schema, cats: Schema, conts: Schema, labels: Schema, embeddings: Any
    ) -> None:
        if not cats:
            raise ColumnError("TorchRec needs a column of ids. Categorify one, or pass cats=.")
        for column in [*conts, *labels]:
            if column.is_ragged:
                raise ColumnError(
                    f"{column.name!r} holds lists of several lengths, which do not fit in a "
                    "matrix. Pad them with ListSlice(pad=True), or leave the column out."
                )
        self._numbers = Triple(schema, Schema([]), conts, labels, embeddings)
        self.cat_names, self.cont_names = sorted(cats.column_names), self._numbers.cont_names
        self._fields = [Field.categorical(cats[name]) for name in self.cat_names]
        self.names = list(dict.fromkeys([*self.cat_names, *self._numbers.names]))

    def block(self, batch: Batch, order: Array | None) -> Block:
        block = self._numbers.block(batch, order)
        for field in self._fields:
            ids, padding = field.array(batch, order, as_ragged=True), _padding_id(field.column)
            block[field.name] = ids if padding is None else _without(padding, ids, batch.backend)
        return block

    def batch(self, block: Block, backend: Backend) -> Any:
        xp, columns = backend.xp, [block[name] for name in self.cat_names]
        rows = len(columns[0].offsets) - 1 if isinstance(columns[0], Ragged) else len(columns[0])
        ids, lengths = [], xp.ones((len(columns), rows), "int32")
        for key, column in enumerate(columns):
            if isinstance(column, Ragged):
                column, lengths[key] = column.values, xp.diff(column.offsets)
            ids.append(column)
        _, *numbers = self._numbers.batch(block, backend)
        dense, labels = (xp.empty((rows, 0), "float32") if n is None else n for n in numbers)
        return (dense, xp.concatenate(ids), lengths.reshape(-1), labels), list(map(len, ids))


def _padding_id(column: ColumnSchema) -> int | None:
    """Return the id that the layers leave out. Among ids with no table, 0 may be a value."""
    usual = 0 if column.properties.keys() & {"cardinality", "embedding_sizes"} else None
    return column.properties.get("padding_id", usual) if column.is_list else None


def _without(padding: int, lists: Ragged, backend: Backend) -> Ragged:
    is_kept = lists.values != padding
    if is_kept.all():
        return lists
    return Ragged(lists.values[is_kept], backend.offsets(is_kept)[lists.offsets])
