"""The loader that needs no framework."""

from typing import Any, ClassVar

from nvtab.backend.choice import local_backend
from nvtab.errors import ColumnError
from nvtab.loader.aliases.methods import WithOldNames
from nvtab.loader.core import loaded_dataset
from nvtab.loader.fields import Field
from nvtab.loader.forms import Dicts
from nvtab.schema import Names, Tags
from nvtab.workflow import Workflow


class Loader(WithOldNames):
    """Yields `(features, targets)` in NumPy, or in CuPy on a GPU. Each pass is an epoch.

    A scalar column is `[B]`, a fixed-length list `[B, L]`, and a ragged list `{col}__values` and
    `{col}__offsets`. Targets are the columns tagged so: None, one array or a dict. Categorical
    columns are int64, continuous ones float32, and others keep their type.

    Args:
        dataset: A Dataset, or what one can be made from.
        batch_size: The rows in a batch, on each rank.
        shuffle: Reorder the partitions and mix the rows within each chunk, anew each epoch.
        seed: With the epoch, it fixes the order.
        parts_per_chunk: How many partitions are read and mixed together.
        drop_last: Give only full batches.
        global_rank: This process's rank; by default that of `torch.distributed`, or else 0.
        global_size: The number of ranks.
        workflow: A fitted workflow to apply while loading.
        columns: The columns to load; by default all.
        embeddings: PretrainedEmbeddings to look up while loading.

    >>> for features, targets in Loader(pd.DataFrame({"a": [1, 2, 3]}), 2):
    ...     print(features, targets)
    {'a': array([1, 2])} None
    {'a': array([3])} None
    """

    _only_numbers: ClassVar[bool] = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        parts_per_chunk: int = 1,
        drop_last: bool = False,
        global_rank: int | None = None,
        global_size: int | None = None,
        workflow: Workflow | None = None,
        columns: Names | None = None,
        embeddings: Any = (),
        **old_arguments: Any,
    ) -> None:
        data = loaded_dataset(dataset, workflow)
        chosen = data._chosen(columns)
        if not chosen:
            raise ColumnError("There are no columns to load.")
        only_numbers = self._only_numbers or local_backend(data._cpu).name != "cpu"
        features, targets = (
            [Field.by_tags(column, only_numbers) for column in select(Tags.TARGET)]
            for select in (chosen.excluding_by_tag, chosen.select_by_tag)
        )
        super().__init__(
            data,
            Dicts(data.schema, features, targets, embeddings),
            batch_size,
            shuffle=shuffle,
            seed=seed,
            parts_per_chunk=parts_per_chunk,
            drop_last=drop_last,
            global_rank=global_rank,
            global_size=global_size,
            **old_arguments,
        )
