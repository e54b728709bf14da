"""A trained model that takes its workflow's outputs, as the loader gave them, and gives scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from nvtab.arithmetic import ceil_div
from nvtab.backend import ArrayColumn, Batch, Column, ListColumn, host_backend
from nvtab.errors import ArgumentError, ColumnError, DataError
from nvtab.framework_utils.torch.model_folder import read_metrics
from nvtab.loader.blocks import rebatched
from nvtab.loader.forms import Triple
from nvtab.loader.trees import map_arrays
from nvtab.schema import ColumnSchema, Schema
from nvtab.serving.activation import activation_of

_MOST_ROWS = 8192  # in one call of the model, whose layers may be far wider than the data
_SAMPLE_ROWS = 3


class Scorer:
    """It never changes once it is made, so threads can share it.

    Attributes:
        cats, conts: The workflow's outputs that the model takes, in the loader's order.
        activation: "sigmoid", "softmax" or "none".
        shape: That of one row's scores: empty for one score.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        description: Mapping[str, Any],
        outputs: Schema,
        model_dir: Any,
        activation: str | None,
    ) -> None:
        self.model, self.label_names = model, description["labels"]
        for name in (*description["cats"], *description["conts"]):
            if name not in outputs:
                raise ColumnError(
                    f"The model in {model_dir} takes {name!r}, which its workflow does not give. "
                    "Save the workflow that encoded the training data beside it."
                )
        self.cats, self.conts = (
            outputs.select_by_name(sorted(description[role])) for role in ("cats", "conts")
        )
        self.features = Schema([*self.cats, *self.conts])
        self._form = Triple(self.features, self.cats, self.conts, Schema(), ())
        output = self._first_output(model_dir)
        self._check_tables(model_dir)

        labels = Schema(column for column in outputs if column.name in self.label_names)
        has_one_label = len(self.label_names) == 1 and not any(c.is_list for c in labels)
        has_classes = has_one_label and output.ndim == 2 and output.shape[1] > 1
        if activation == "softmax" and output[0].numel() == 1:
            raise ArgumentError("A softmax of this model's one output is always 1. Use 'sigmoid'.")
        # Only an older folder, which does not name its loss, is judged by its metrics.
        metrics = {} if activation or "loss" in description else read_metrics(model_dir)
        self.activation = activation or activation_of(description, metrics, labels, has_classes)
        self.shape = tuple(self.activated(output).shape[1:])

    def activated(self, output: torch.Tensor) -> torch.Tensor:
        """Return `[B]` or `[B, k]`. Of two classes, the score is the probability of class 1."""
        output = output.float().flatten(1) if output.ndim > 1 else output.float().unsqueeze(1)
        if self.activation == "sigmoid":
            output = output.sigmoid()
        elif self.activation == "softmax":
            output = output.softmax(1)[:, 1:] if output.shape[1] == 2 else output.softmax(1)
        return output[:, 0] if output.shape[1] == 1 else output

    def scores(self, batch: Batch) -> np.ndarray:
        """Return the scores of rows that the workflow has made."""
        backend, rows = host_backend(), batch.num_rows
        block = self._form.block(batch.on(backend), None) if rows else {}
        sizes = [min(_MOST_ROWS, rows - i * _MOST_ROWS) for i in range(ceil_div(rows, _MOST_ROWS))]
        scores, done = np.empty((rows, *self.shape), "float32"), 0
        for size, part in zip(sizes, rebatched([(block, rows)], sizes, np), strict=True):
            # A model that squeezes its output loses the rows' axis when there is one row.
            output = self._output(part)
            output = output.reshape(1, -1) if size == 1 else output
            scores[done : done + size] = self.activated(output).numpy()
            done += size
        return scores

    def _sample(self, ids: Mapping[str, int]) -> Batch:
        """Return a few rows that hold 0 in every column but those given."""
        columns = {c.name: _filled(c, ids.get(c.name, 0)) for c in self.features}
        return Batch(columns, _SAMPLE_ROWS, host_backend())

    def _output(self, block: Any) -> torch.Tensor:
        cats, conts, _ = map_arrays(torch.from_numpy, self._form.batch(block, host_backend()))
        with torch.no_grad():
            return self.model(cats, conts)

    def _output_for(self, ids: Mapping[str, int]) -> torch.Tensor:
        return self._output(self._form.block(self._sample(ids), None))

    def _first_output(self, model_dir: Any) -> torch.Tensor:
        try:
            output = self._output_for({})
        except Exception as error:
            raise DataError(
                f"The model in {model_dir} fails on what its workflow gives: {error} Is that the "
                "workflow that encoded the training data?"
            ) from error
        if not isinstance(output, torch.Tensor) or output.shape[:1] != (_SAMPLE_ROWS,):
            raise DataError(f"The model in {model_dir} must give a tensor with a row for each row.")
        return output

    def _check_tables(self, model_dir: Any) -> None:
        """Try each column's last id, as a model from a factory does not tell its tables' sizes."""
        sizes = {c.name: n for c in self.cats if (n := c.properties.get("cardinality"))}
        if self._takes({name: size - 1 for name, size in sizes.items()}):
            return
        outgrown = (
            f"{name!r} ({n:,})" for name, n in sizes.items() if not self._takes({name: n - 1})
        )
        raise DataError(
            f"The workflow in {model_dir} has more ids than the model has rows for, in "
            f"{', '.join(outgrown)}. After partial_fit, train again with init_from=; or put back "
            "the workflow that the model was trained with."
        )

    def _takes(self, ids: Mapping[str, int]) -> bool:
        try:
            self._output_for(ids)
        except (IndexError, RuntimeError):
            return False
        return True


def _filled(column: ColumnSchema, value: int) -> Column:
    length = (column.list_length or 2) if column.is_list else 1
    values = ArrayColumn(np.full(_SAMPLE_ROWS * length, value, "int64"))
    return ListColumn(np.arange(_SAMPLE_ROWS + 1) * length, values) if column.is_list else values
