"""Opening what a command is pointed at: a saved workflow, or a model folder or its archive."""

import posixpath
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nvtab.errors import PathNotFoundError
from nvtab.framework_utils.folder_layout import holds_description, holds_workflow, workflow_folder
from nvtab.io import archives
from nvtab.io.storage import is_file, locate
from nvtab.workflow import Workflow


def holds_model(path: Any) -> bool:
    """Return True for a model folder or an archive, and False for a saved workflow."""
    if is_file(*locate(path, None)) or holds_description(path):
        return True
    if holds_workflow(path):
        return False
    raise PathNotFoundError(
        f"There is neither a trained model nor a saved workflow in {path}: it has no model.json "
        "and no workflow.json."
    )


def name_of(path: Any) -> str:
    """Return the name under which a server knows what is there, unless it is given another."""
    return posixpath.basename(locate(path, None)[1]).removesuffix(".tar.gz")


def workflow_beside(model_dir: Any, **options: Any) -> Workflow:
    """Return the workflow that `train` saved with a model. It takes `Workflow.load`'s options."""
    if not is_file(*locate(model_dir, None)):
        return _workflow_in(model_dir, model_dir, options)
    unpacked = Path(tempfile.mkdtemp(prefix="nvtab-workflow-"))
    try:
        archives.unpack(model_dir, unpacked, archives.WORKFLOW_FILES)
        workflow = _workflow_in(unpacked, model_dir, options)
    except BaseException:
        shutil.rmtree(unpacked)
        raise
    # Tables too large for memory are read from the folder as they are needed.
    weakref.finalize(workflow, shutil.rmtree, unpacked, ignore_errors=True)
    return workflow


def _workflow_in(folder: Any, model_dir: Any, options: Mapping[str, Any]) -> Workflow:
    saved = workflow_folder(folder)
    if not holds_workflow(saved):
        raise PathNotFoundError(
            f"The model in {model_dir} has no workflow beside it, so it cannot take raw rows. Give "
            "train the workflow that encoded its data, or save that in the model folder as "
            "'workflow'."
        )
    return Workflow.load(saved, **options)
