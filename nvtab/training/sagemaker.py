"""What a SageMaker training container says of channels, hyperparameters and folders."""

import json
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nvtab.training.placement import sagemaker_folder

_CHANNELS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "test"),
    "workflow": ("workflow",),
    "init_from": ("init_from",),
}
# SageMaker shows only the start of the failure file.
_SHOWN_CHARACTERS = 1024


def paths() -> dict[str, str]:
    """The channels, and those of `model_dir` and `checkpoint_dir` that it sets."""
    base, found = sagemaker_folder(), {}
    places = {
        **{
            role: [(f"SM_CHANNEL_{n.upper()}", f"input/data/{n}") for n in names]
            for role, names in _CHANNELS.items()
        },
        "model_dir": [("SM_MODEL_DIR", "model")],
        "checkpoint_dir": [("", "checkpoints")],
    }
    for role, choices in places.items():
        for variable, folder in reversed(choices):
            if variable in os.environ:
                found[role] = os.environ[variable]
            elif base and (base / folder).is_dir():
                found[role] = str(base / folder)
    # A channel that is fed an earlier job's output holds its archive, still packed.
    if "init_from" in found and (archive := Path(found["init_from"], "model.tar.gz")).is_file():
        found["init_from"] = str(archive)
    return found


def hyperparameters() -> dict[str, Any]:
    """The job's own, without those that SageMaker adds."""
    base = sagemaker_folder()
    file = base and base / "input/config/hyperparameters.json"
    text = os.environ.get("SM_HPS") or (file.read_text() if file and file.exists() else "{}")
    return {k: v for k, v in json.loads(text).items() if not k.startswith(("sagemaker_", "_"))}


@contextmanager
def reporting_failure() -> Iterator[None]:
    base = sagemaker_folder()
    folder = os.environ.get("SM_OUTPUT_DIR") or (base and base / "output")
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        cause = cause if len(cause) < _SHOWN_CHARACTERS else f"...{cause[4 - _SHOWN_CHARACTERS :]}"
        if folder:
            with suppress(OSError):
                Path(folder).mkdir(parents=True, exist_ok=True)
                Path(folder, "failure").write_text(f"{cause}\n\n{traceback.format_exc()}")
        raise
