"""The names in the folder that `train` writes. They can be had without torch."""

from typing import Any

from nvtab.io.storage import is_file, locate
from nvtab.workflow.saved.store import WORKFLOW

WEIGHTS, DESCRIPTION, METRICS = "model.pth", "model.json", "metrics.json"
CURVES, CHECKPOINT = "curves.png", "checkpoint.pt"


def workflow_folder(model_dir: Any) -> str:
    return f"{str(model_dir).rstrip('/')}/workflow"


def holds_description(folder: Any) -> bool:
    return _holds(folder, DESCRIPTION)


def holds_workflow(folder: Any) -> bool:
    """Return whether the folder is a saved workflow's own."""
    return _holds(folder, WORKFLOW.document)


def _holds(folder: Any, name: str) -> bool:
    fs, path = locate(folder, None)
    return is_file(fs, f"{path}/{name}")
