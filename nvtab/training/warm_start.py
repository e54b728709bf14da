"""`init_from`: starting from an earlier model's weights, in tables that may have grown."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nvtab.errors import (
    ArgumentError,
    ColumnError,
    SavedWorkflowError,
)
from nvtab.framework_utils.folder_layout import WEIGHTS, holds_workflow, workflow_folder
from nvtab.framework_utils.torch import model_folder
from nvtab.framework_utils.torch.layers import PADDING_IDS
from nvtab.io import archives
from nvtab.io.storage import is_file, locate
from nvtab.ops.embedding_sizes import TableShape
from nvtab.schema import Schema, Tags
from nvtab.workflow import Workflow
from nvtab.workflow.fitted import Fit
from nvtab.workflow.id_meanings import meanings_of, with_other_ids
from nvtab.workflow.saved.encoder import Encoder

Weights = Mapping[str, torch.Tensor]

_SHAPES = "embedding_table_shapes"


@dataclass(frozen=True)
class WarmStart:
    """An earlier model that suits today's data. Rank 0 reads it, and sends it to the others.

    Attributes:
        config: For today's default model, or None if there is a factory.
        id_counts: The number of ids in each of today's id columns.
        unchecked: The id columns of which it cannot be told whether their ids mean the same.
        is_binary: Whether the labels count as 0 and 1, which decides the default loss.
        has_workflow: Whether a workflow lies beside the earlier model.
    """

    where: str
    weights: Weights
    digest: str
    config: Mapping[str, Any] | None
    id_counts: frozenset[int]
    unchecked: list[str]
    is_binary: bool
    has_workflow: bool

    @staticmethod
    def read(
        where: str, today: Mapping[str, Any], schema: Schema, workflow: Workflow | None
    ) -> "WarmStart":
        """`today` is what `model.json` would hold after a start from nothing."""
        ids, meanings = id_columns(schema, today["cats"], today["labels"]), None
        with _as_folder(where) as folder:
            if (data := model_folder.read_file(folder, WEIGHTS)) is None:
                raise model_folder.no_model(where)
            earlier = model_folder.read_description(folder)
            _check_columns(earlier, today, where)
            has_workflow = holds_workflow(workflow_folder(folder))
            if workflow is not None:
                fit = workflow._fitted("init_from")
                # Trust `model.json` before the workflow beside it, which may have been replaced.
                if (meanings := earlier.get("ids")) is None and has_workflow:
                    meanings = meanings_of(_fit_in(folder, workflow, where), ids)
                if others := with_other_ids(meanings or {}, fit):
                    raise ColumnError(
                        f"The ids of {others[0]!r} mean other values than they did for the model "
                        f"in {where}, so its vectors would go to the wrong ones. Extend that "
                        "model's workflow with partial_fit instead of a new fit, or leave "
                        "init_from out."
                    )
        weights = model_folder.read_tensors(data, f"{where}/{WEIGHTS}")
        config = today["model"] and _grown_config(earlier["model"], today["model"], where)
        counts = frozenset(filter(None, (column.properties.get("cardinality") for column in ids)))
        checked = meanings.keys() & today["ids"] if meanings else ()
        unchecked = [name for name in ids.column_names if name not in checked]
        digest, is_binary = digest_of(weights), _stays_binary(earlier, today, where)
        return WarmStart(where, weights, digest, config, counts, unchecked, is_binary, has_workflow)

    def load_into(self, model: torch.nn.Module) -> bool:
        """Return whether any table has grown. New rows stay as the model made them."""
        state, has_grown = model.state_dict(keep_vars=True), False
        # Weights of format 1 have no padding ids, and the layer knows what that means.
        needed = {name for name in state if name in self.weights or not name.endswith(PADDING_IDS)}
        if odd := needed ^ self.weights.keys():
            raise self._misfit(f"only one of the two has {min(odd)!r}")
        loaded, first_names = dict(self.weights), dict[int, str]()
        for name, old in self.weights.items():
            new, first = state[name].detach(), first_names.setdefault(id(state[name]), name)
            if first != name and not torch.equal(old, self.weights[first]):
                raise self._misfit(f"{first!r} and {name!r} are now one table, but were two")
            if new.shape != old.shape:
                self._check_has_grown(name, old.shape, new.shape)
                loaded[name], has_grown = torch.cat([old, new[len(old) :].to(old)]), True
        model.load_state_dict(loaded)
        return has_grown

    def _check_has_grown(self, name: str, old: torch.Size, new: torch.Size) -> None:
        change = f"{name!r} was {list(old)} and is now {list(new)}"
        if len(old) != len(new) or old[1:] != new[1:]:
            raise self._misfit(
                f"{change}. Only rows can be added, so keep the earlier widths: "
                "get_embedding_sizes widens a table as it grows"
            )
        if new[0] < old[0]:
            raise self._misfit(f"{change}. It has lost rows, so the ids are not the earlier ones")
        # In one table for several columns, new ids of the first would move those of the next.
        if not self.id_counts & {new[0], new[0] - 1}:
            raise self._misfit(f"{change}. Only a table with a row for each id of one column grows")

    def _misfit(self, reason: str) -> ArgumentError:
        return ArgumentError(f"This model cannot start from the one in {self.where}: {reason}.")


def id_columns(schema: Schema, cats: Sequence[str], labels: Sequence[str]) -> Schema:
    classes = [name for name in labels if Tags.CATEGORICAL in schema[name].tags]
    return schema.select_by_name(dict.fromkeys([*cats, *classes]))


def digest_of(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {list(tensor.shape)}".encode())
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def _as_folder(where: str) -> Iterator[str]:
    if not is_file(*locate(where, None)):
        yield where
        return
    with tempfile.TemporaryDirectory(prefix="nvtab-model-") as folder:
        archives.unpack(where, Path(folder), archives.MODEL_FILES, archives.WORKFLOW_FILES)
        yield folder


def _fit_in(folder: str, today: Workflow, where: str) -> Fit:
    """Return the earlier workflow's fit. Its own functions are those of today's."""
    encoder = Encoder(lambda table: "", allow_pickle=False)
    encoder.encode(today._fitted("init_from").graph)
    try:
        return Workflow.load(workflow_folder(folder), functions=encoder.code)._fitted("init_from")
    except SavedWorkflowError as error:
        raise SavedWorkflowError(
            f"The ids of the model in {where} cannot be checked, as its workflow does not open "
            f"with the functions of today's. {error}"
        ) from None


def _check_columns(earlier: Mapping[str, Any], today: Mapping[str, Any], where: str) -> None:
    for role in ("cats", "conts", "labels"):
        if list(earlier[role]) != list(today[role]):
            raise ColumnError(
                f"The model in {where} has the {role} {earlier[role]}, but this data has "
                f"{today[role]}. Pass the same, or leave init_from out."
            )
    if earlier["model"] is None and today["model"] is not None:
        raise ArgumentError(f"The model in {where} came from your own factory. Pass factory=.")


def _stays_binary(earlier: Mapping[str, Any], today: Mapping[str, Any], where: str) -> bool:
    """One night's labels must not turn a classifier into a regression, nor the reverse."""
    has_default_losses = earlier.get("loss") is None and today["loss"] is None
    if "binary_labels" not in earlier or not has_default_losses:
        return today["binary_labels"]
    if earlier["binary_labels"] and not today["binary_labels"]:
        raise ColumnError(
            f"The model in {where} was trained on labels of 0 and 1, but there are others in "
            f"{today['labels']}. Correct them, or leave init_from out."
        )
    return earlier["binary_labels"]


def _grown_config(
    earlier: Mapping[str, Any], today: Mapping[str, Any], where: str
) -> dict[str, Any]:
    """Return the earlier default model with today's rows: its widths and sharing must stay."""

    def refusal(change: str) -> ColumnError:
        return ColumnError(
            f"The data does not suit the model in {where}: {change}. Extend that model's workflow "
            "with partial_fit, or leave init_from out."
        )

    def grown(name: str, shape: Any, old: Mapping[str, Any]) -> TableShape:
        if name not in old:
            raise refusal(f"{name!r} holds lists in only one of them")
        rows, width = old[name]
        if shape[0] < rows:
            raise refusal(f"{name!r} had {rows:,} ids, and now has {shape[0]:,}")
        return TableShape.of((shape[0], width), None, getattr(shape, "padding_id", 0))

    shapes = [
        {name: grown(name, shape, old) for name, shape in new.items()}
        for old, new in zip(earlier[_SHAPES], today[_SHAPES], strict=True)
    ]
    if (was := earlier["num_continuous"]) != today["num_continuous"]:
        raise refusal(f"the conts held {was:,} numbers a row, and now {today['num_continuous']:,}")
    if (was := earlier["outputs"]) != today["outputs"] and not 1 < was < today["outputs"]:
        raise refusal(f"the labels took {was:,} outputs, and now {today['outputs']:,}")
    return {**earlier, _SHAPES: shapes, "outputs": today["outputs"]}
