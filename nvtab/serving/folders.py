"""Opening what a command is pointed at: a saved workflow, or a model folder or its archive."""

import re
import shutil
import tarfile
import tempfile
import weakref
from pathlib import Path
from typing import Any

from nvtab.errors import DataError, PathNotFoundError
from nvtab.io.storage import is_file, locate
from nvtab.workflow import Workflow

# Only these are unpacked, so no name in an archive can lead out of the folder.
_WORKFLOW_FILE = re.compile(r"(?:\./)?workflow/(workflow\.json|_tables/\w+\.parquet)")


def holds_model(path: Any) -> bool:
    """Return True for a model folder or an archive, and False for a saved workflow."""
    fs, folder = locate(path, None)
    if is_file(fs, folder) or is_file(fs, f"{folder}/model.json"):
        return True
    if is_file(fs, f"{folder}/workflow.json"):
        return False
    raise PathNotFoundError(
        f"There is neither a trained model nor a saved workflow in {path}: it has no model.json "
        "and no workflow.json."
    )


def workflow_beside(model_dir: Any, **options: Any) -> Workflow:
    """Return the workflow that `train` saved with a model. It takes `Workflow.load`'s options."""
    fs, path = locate(model_dir, None)
    if not is_file(fs, path):
        if not is_file(fs, f"{path}/workflow/workflow.json"):
            raise _no_workflow(model_dir)
        return Workflow.load(f"{str(model_dir).rstrip('/')}/workflow", **options)
    unpacked = Path(tempfile.mkdtemp(prefix="nvtab-workflow-"))
    try:
        with fs.open(path, "rb") as file:
            _unpack(file, unpacked, model_dir)
        workflow = Workflow.load(unpacked, **options)
    except BaseException:
        shutil.rmtree(unpacked)
        raise
    # Tables too large for memory are read from the folder as they are needed.
    weakref.finalize(workflow, shutil.rmtree, unpacked, ignore_errors=True)
    return workflow


def _unpack(file: Any, folder: Path, model_dir: Any) -> None:
    (folder / "_tables").mkdir()
    try:
        with tarfile.open(fileobj=file) as archive:
            for member in archive:
                if member.isfile() and (found := _WORKFLOW_FILE.fullmatch(member.name)):
                    with (folder / found[1]).open("wb") as copy:
                        shutil.copyfileobj(archive.extractfile(member), copy)  # type: ignore[arg-type]
    except (tarfile.TarError, EOFError):
        raise DataError(f"{model_dir} is not a whole archive of a model folder.") from None
    if not (folder / "workflow.json").exists():
        raise _no_workflow(model_dir)


def _no_workflow(model_dir: Any) -> PathNotFoundError:
    return PathNotFoundError(
        f"The model in {model_dir} has no workflow beside it, so it cannot take raw rows. Give "
        "train the workflow that encoded its data, or save that in the model folder as 'workflow'."
    )
