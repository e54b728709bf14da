"""Which of a folder's files are data."""

import posixpath
import re
import warnings
from collections.abc import Sequence

from nvtab.errors import NvtabWarning, PathNotFoundError
from nvtab.io.files import File
from nvtab.io.formats import FORMATS, LEADING, PACKED, WRITERS, engine_by_magic, engine_by_name
from nvtab.io.formats.parquet.footers import SUMMARY
from nvtab.io.storage import display, exists

# What lies beside data in a folder without being data.
_BYSTANDERS = r"(?i)^(readme|licen[cs]e)\b|\.(md|json|ya?ml|pbtxt|crc|log|py|ipynb|html|pdf|png)$"
_SIDE_JSON = r"(?i)(^|\.)(schema|metadata|manifest|dataset_infos?|workflow|model)\.json$"


def data_files(listed: Sequence[File], engine: str | None) -> list[File]:
    """Return the files to read. If they are of several formats, that is for the caller to say."""
    fs, root = listed[0].fs, listed[0].root
    files = [file for file in listed if not _is_bystander(file)]
    if any(engine_by_name(file) == "tfrecord" for file in files) and engine != "csv":
        files = [file for file in files if not file.name.endswith(".txt")]  # its labels' names
    leading = {_leading_engine(file) for file in files} - {None}
    if engine is None and "parquet" in leading and exists(fs, posixpath.join(root, SUMMARY)):
        engine = "parquet"
    elif engine is None and len(leading) == 1:
        (engine,) = leading
    if engine == "jsonl" or (engine is None and all(".json" in f.name.lower() for f in files)):
        files = _with_json_bystanders(listed, takes_logs=engine is not None)
    if not files:
        raise PathNotFoundError(f"There are no data files in {display(fs, root)}.")
    if engine is not None:
        files = [file for file in files if _is_of(engine, file, engine in leading)]
    if not files:
        raise PathNotFoundError(f"There are no {engine} files in {display(fs, root)}.")
    return _without_unpacked(files)


def _leading_engine(file: File) -> str | None:
    return engine if (engine := engine_by_name(file)) in LEADING else None


def _is_bystander(file: File) -> bool:
    is_named_as_data = engine_by_name(file) and not file.name.lower().endswith(".json")
    return not is_named_as_data and bool(re.search(_BYSTANDERS, file.name))


def _with_json_bystanders(listed: Sequence[File], takes_logs: bool) -> list[File]:
    """Return the data, counting the endings that elsewhere mark a side file."""
    endings = (".json", ".log") if takes_logs else (".json",)
    unsure = [f for f in listed if f.name.lower().endswith(endings)]
    taken = {file.path for file in unsure if not re.search(_SIDE_JSON, file.name)}
    if any(re.search(r"\.(jsonl|ndjson)\b", file.name.lower()) for file in listed):
        left_out = [f for f in unsure if f.path in taken and f.name.lower().endswith(".json")]
        taken -= {file.path for file in left_out}
        if left_out:
            message = f"{left_out[0]} is taken for a side file. To read it, list it or use a glob."
            warnings.warn(message, NvtabWarning, stacklevel=2)
    return [file for file in listed if file.path in taken or not _is_bystander(file)]


def _is_of(engine: str, file: File, are_some_named: bool) -> bool:
    """Return whether to read a file as this format, which other files' names may show."""
    if by_name := (_leading_engine if engine in LEADING else engine_by_name)(file):
        return by_name == engine
    if not are_some_named:
        return True
    if engine == "csv":
        return _is_unnamed_text(file)
    return engine_by_magic(file) == engine


def _is_unnamed_text(file: File) -> bool:
    """Return whether a file beside named CSV files has no ending but that of its compression."""
    if re.search(r"\.[a-z]\w*$", re.sub(PACKED, "", file.name)):
        return False
    if is_zip := file.name.endswith(".zip"):
        message = f"{file} is left out, as it may hold the files beside it. To read it, list it."
        warnings.warn(message, NvtabWarning, stacklevel=2)
    return not is_zip


def _without_unpacked(files: Sequence[File]) -> list[File]:
    """Leave out `a.csv.gz` where `a.csv` lies beside it, or its rows would count twice."""
    paths = {file.path for file in files}
    packed = [
        f for f in files if (plain := re.sub(PACKED, "", f.path)) != f.path and plain in paths
    ]
    if packed:
        message = f"{packed[0]} is left out, since it lies beside its unpacked form."
        warnings.warn(message, NvtabWarning, stacklevel=2)
    return [file for file in files if file not in packed]


def is_in_written_format(file: File) -> bool:
    """Return whether a folder's file is data in a format that nvtab writes."""
    by_name = next((each.name for each in FORMATS if each.matches_name(file)), None)
    if by_name or re.search(_BYSTANDERS, file.name):
        return by_name in WRITERS
    return engine_by_magic(file) in WRITERS
