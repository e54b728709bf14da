"""What tells one run from another, so that a checkpoint is resumed only by its own."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from nvtab import dtypes
from nvtab.backend import Batch
from nvtab.dataset import Dataset
from nvtab.engine import DaskFrameFlow, Flow, SourceFlow
from nvtab.errors import ArgumentError
from nvtab.framework_utils.torch.layers import PADDING_IDS
from nvtab.framework_utils.torch.model_folder import SHARED_TABLES
from nvtab.io.formats.memory import MemorySource
from nvtab.loader.torch import TorchAsyncItr
from nvtab.schema import Schema
from nvtab.training import losses
from nvtab.training.hyperparameters import INCIDENTAL, Hyperparameters
from nvtab.training.metrics import Loss
from nvtab.training.warm_start import digest_of
from nvtab.workflow.counted import frame_digest
from nvtab.workflow.fingerprint import digests_of
from nvtab.workflow.id_meanings import Meanings

# A rerun may change these and still go on from the checkpoint.
_FREE_SETTINGS = ("epochs", *INCIDENTAL)
_DATA, _START = "training data", "starting weights"
_SAMPLE_ROWS = 4096
_TOLERANCE = 1e-4  # another processor, or a fit on other threads, rounds floats otherwise

# Under each thing that a message may name, text that must be equal and numbers that must be close.
# Only what both runs have is compared: older checkpoints have nothing, and not all can be known.
Digests = dict[str, dict[str, str | list[float]]]


def identity_of(
    settings: Hyperparameters,
    fingerprint: str,
    start_digest: str | None,
    model: torch.nn.Module,
    config: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Return what must be equal, in a checkpoint and on every host."""
    # A checkpoint of format 1 has no padding ids, but is of the same model.
    state = model.state_dict().items()
    return {
        **{name: value for name, value in asdict(settings).items() if name not in _FREE_SETTINGS},
        _DATA: fingerprint,
        _START: start_digest,
        "model": {name: list(each.shape) for name, each in state if not name.endswith(PADDING_IDS)},
        "shared tables": (config or {}).get(SHARED_TABLES) or None,  # older checkpoints have none
    }


def is_of_this_run(
    state: Mapping[str, Any], ours: Mapping[str, Any], digests: Digests, epochs: int, folder: str
) -> bool:
    """Return False for the checkpoint that the starting weights came from. Refuse any other's."""
    theirs = state["identity"]
    others = [name for name in ours if theirs.get(name) != ours[name]]
    for name, their_digests in state.get("digests", {}).items():
        if name not in others and not _agree(digests.get(name, {}), their_digests):
            others.append(name)
    if len(state["epochs"]) + bool(state["loader"]["step"]) > epochs:
        others.append("epochs")
    if not others:
        return True
    if ours[_START] and digest_of(state["model"]) == ours[_START]:
        # A run that has ended in place has replaced the weights that it started from.
        return others == [_START] and theirs.get(_START) is not None
    raise ArgumentError(
        f"The checkpoint in {folder} is from a run with other {' and '.join(others)}. Choose "
        "another folder, or start afresh with resume=False (--no-resume)."
    )


def _agree(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    pairs = ((ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
    return all(a == b if isinstance(a, str) else np.allclose(a, b, _TOLERANCE) for a, b in pairs)


def fingerprint_of(
    data: Dataset, loader: TorchAsyncItr, columns: Mapping[str, Any], has_start: bool
) -> str:
    """Return the data's digest. Every checkpoint holds it, so its recipe must not change."""
    content = data._flow.fingerprint()
    if content is None and has_start:
        content = repr([_source_digest(each) for each in data._flow.lineage()])
    known = [content, sum(loader._partitions.rows), columns]
    return hashlib.sha256(repr(known).encode()).hexdigest()


def _source_digest(flow: Flow) -> str | None:
    match flow:
        case SourceFlow(source=MemorySource() as source):
            return frame_digest(source)
        case DaskFrameFlow():
            return flow._frame._name
    return flow.fingerprint()


def digests_for(
    data: Dataset, loader: TorchAsyncItr, loss: Loss | None, meanings: Meanings | None
) -> Digests:
    """Return what the identity leaves out: data other than plain files, the ids and the loss."""
    return {
        _DATA: {} if data._flow.fingerprint() else {**_of_sources(data), **_of_first_rows(loader)},
        "ids in its workflow": {name: json.dumps(each) for name, each in (meanings or {}).items()},
        "loss": _of_loss(loss, loader.schema.select_by_name(loader.label_names)),
    }


def _of_loss(loss: Loss | None, labels: Schema) -> dict[str, str | list[float]]:
    if loss is None:
        return {"name": "the default"}
    slopes = losses.sample_slopes(loss, labels)
    return {"name": losses.name_of(loss), **({"slopes": slopes} if slopes else {})}


def _of_sources(data: Dataset) -> dict[str, str]:
    """Frames are read whole, and files sampled. A Dask frame's name varies with its path."""
    found: dict[str, str] = {}
    sources = (flow for flow in data._flow.lineage() if isinstance(flow, SourceFlow))
    for number, flow in enumerate(sources):
        if isinstance(flow.source, MemorySource):
            columns = digests_of(flow, flow.schema.column_names, data._workers())
            found |= {f"frame {number}: {name}": json.dumps(each) for name, each in columns.items()}
        elif files := flow.fingerprint():
            found[f"files {number}"] = files
    return found


def _of_first_rows(loader: TorchAsyncItr) -> dict[str, list[float]]:
    """These show what was done to the sources. A column that is drawn at random is left out."""
    once, again = (_first_rows(loader) for _ in range(2))
    sums = {name: _sums(once[name]) for name in once.column_names}
    return {f"rows: {name}": each for name, each in sums.items() if each == _sums(again[name])}


def _first_rows(loader: TorchAsyncItr) -> pa.Table:
    pieces, wanted = [], _SAMPLE_ROWS
    for index, rows in enumerate(loader._partitions.rows):
        if count := min(rows, wanted):
            pieces.append(loader._span(index, 0, count))
            wanted -= count
    return Batch.concat(pieces).to_arrow()


def _sums(column: pa.ChunkedArray) -> list[float]:
    """Return sums of the positive and the negative values, with a weight for each position."""
    array = column.combine_chunks()
    while dtypes.is_list(array.type):
        array = array.flatten()
    numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    weighted = np.nan_to_num(numbers, posinf=0, neginf=0) * (np.arange(len(array)) % 97 + 1)
    return [float(weighted.clip(min=0).sum()), float(weighted.clip(max=0).sum())]
