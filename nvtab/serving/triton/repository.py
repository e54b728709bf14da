"""Adding an exported graph to a repository, as the next version of one model."""

import contextlib
import re
import shutil
import uuid
from importlib import resources
from pathlib import Path
from typing import Any

import onnx

from nvtab.errors import ArgumentError, OutputExistsError
from nvtab.export.graph import Graph
from nvtab.io import storage
from nvtab.serving.triton.config import END, config_of
from nvtab.serving.triton.model import ONNX_FILE

_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_CONFIG = "config.pbtxt"
_DRAFT = ".draft-"  # Triton takes only folders that are numbers for versions


def write_repository(graph: Graph, repository: Any, name: str) -> int:
    """Write a new version of the model `name`, whole or not at all, and return its number."""
    fs, root = storage.locate(repository, None)
    if not storage.is_local(fs):
        raise ArgumentError(
            f"A version must appear in one step, which {storage.display(fs, root)} cannot do. "
            "Export to a local folder, and copy that."
        )
    if not _NAME.fullmatch(name):
        raise ArgumentError(
            f"{name!r} cannot name a model in Triton's URLs. Pass a name= of letters, digits, "
            "'_', '-' and '.'."
        )
    folder = Path(root, name)
    own_settings = _own_settings(folder)
    *new_folders, _ = storage.up_to_existing(fs, str(folder))
    draft = folder / f"{_DRAFT}{uuid.uuid4().hex}"
    try:
        graph.save(draft / ONNX_FILE)
        code = resources.files(__package__).joinpath("model.py").read_bytes()
        storage.put_file(fs, str(draft / "model.py"), code)
        config = config_of(onnx.load(draft / ONNX_FILE, load_external_data=False).graph)
        return _publish(fs, draft, (config + own_settings).encode())
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        for each in new_folders:
            with contextlib.suppress(OSError):
                Path(each).rmdir()
        raise


def _own_settings(folder: Path) -> str:
    """Return what the user has added to our config. Refuse a model that is not ours."""
    if not folder.exists():
        return ""
    if (folder / _CONFIG).is_file():
        _, end, added = (folder / _CONFIG).read_text("utf-8", "replace").partition(END)
        if end:
            return added
    elif folder.is_dir() and all(each.name.startswith(_DRAFT) for each in folder.iterdir()):
        return ""
    raise OutputExistsError(
        f"{folder} holds something other than a model that nvtab exported. Pass another name=."
    )


def _publish(fs: Any, draft: Path, config: bytes) -> int:
    """Put the config in place and then the version, for which a server that polls is waiting."""
    folder, path = draft.parent, draft.parent / _CONFIG
    earlier = path.read_bytes() if path.exists() else None
    numbers = (int(each.name) for each in folder.iterdir() if each.name.isdecimal())
    version = max(numbers, default=0) + 1
    if config != earlier:
        storage.put_file(fs, str(path), config)
    try:
        draft.rename(folder / str(version))
    except BaseException as error:
        if isinstance(error, OSError) and (folder / str(version)).exists():
            return _publish(fs, draft, config)  # another export has just taken that number
        if earlier is None:
            path.unlink()
        else:
            storage.put_file(fs, str(path), earlier)
        raise
    storage.sync(fs, [str(folder)])
    return version
