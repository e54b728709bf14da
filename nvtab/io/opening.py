"""From what a user passes to Dataset, to a source."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from nvtab.errors import ArgumentError, DataError, PathNotFoundError
from nvtab.io import hive, memory
from nvtab.io.avro import AvroSource
from nvtab.io.choices import Choices
from nvtab.io.csv import CsvSource
from nvtab.io.files import File, display, list_files, natural_order
from nvtab.io.footers import SUMMARY
from nvtab.io.parquet import ParquetSource
from nvtab.io.source import Source

_ENDINGS = {
    "parquet": r"\.(parquet|parq|pq)(\.(\d+|snappy|sz|gzip|gz|zstd|zst|lz4|brotli|br))?$",
    "csv": r"\.(csv|tsv|psv|tab)(\.(gz|bz2|zst))?$",
    "avro": r"\.avro$",
}
_MAGIC = {b"PAR1": "parquet", b"Obj\x01": "avro"}
# What lies beside data in a folder without being data.
_BYSTANDERS = r"(?i)^(readme|licen[cs]e)\b|\.(md|json|ya?ml|pbtxt|crc|log|py|ipynb|html|pdf|png)$"


def engine_by_name(path: str) -> str | None:
    return next((e for e, ending in _ENDINGS.items() if re.search(ending, path.lower())), None)


def open_source(
    given: Any,
    engine: str | None,
    choices: Choices,
    storage_options: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Source:
    if engine not in (None, *_ENDINGS):
        raise ArgumentError(f"engine must be 'parquet', 'csv' or 'avro', but is {engine!r}.")
    if memory.is_table(given):
        refuse_options(options, "a table in memory")
        return memory.MemorySource(given, choices)
    urls = [given] if isinstance(given, str | os.PathLike) else given
    if not hasattr(urls, "__iter__") or hasattr(urls, "shape") or isinstance(urls, Mapping):
        raise ArgumentError(
            "A Dataset is made from paths, a pandas or Dask frame or an Arrow table, but got "
            f"{type(given).__name__}."
        )
    files: list[File] = []
    for url in sorted(urls, key=lambda url: natural_order(str(url))):
        found = list_files(url, storage_options)
        files += _data_files(found, engine) if found[0].folder_was_given else found
    if not files:
        raise PathNotFoundError("The list of paths is empty.")
    files = hive.with_outer_keys(files)
    engine = engine or _engine_of(files)
    if engine == "csv":
        return CsvSource(files, choices, options)
    refuse_options(options, engine)
    return ParquetSource(files, choices) if engine == "parquet" else AvroSource(files, choices)


def refuse_options(options: Mapping[str, Any], what: str) -> None:
    for name in options:
        raise ArgumentError(f"Dataset has no option {name!r} for {what}.")


def _by_magic(file: File) -> str | None:
    return _MAGIC.get(file.read(0, 4))


def is_parquet(file: File) -> bool:
    """Whether a folder's file is read as parquet."""
    if by_name := engine_by_name(file.name):
        return by_name == "parquet"
    return not re.search(_BYSTANDERS, file.name) and _by_magic(file) == "parquet"


def _data_files(files: Sequence[File], engine: str | None) -> list[File]:
    """The files of a folder that are data. None that may hold rows is passed over."""
    fs, root = files[0].fs, files[0].root
    files = [
        file for file in files if engine_by_name(file.name) or not re.search(_BYSTANDERS, file.name)
    ]
    if not files:
        raise PathNotFoundError(f"There are no data files in {display(fs, root)}.")
    named = {engine_by_name(file.name) for file in files} - {None}
    if engine is None and "parquet" in named and fs.exists(posixpath.join(root, SUMMARY)):
        engine = "parquet"
    if engine is None and len(named) != 1:
        return files
    engine = engine or named.pop()

    def is_data(file: File) -> bool:
        if by_name := engine_by_name(file.name):
            return by_name == engine
        if engine == "csv":
            has_ending = re.search(r"\.[a-z]\w*$", re.sub(r"\.(gz|bz2|zst)$", "", file.name))
            return "csv" not in named or not has_ending
        return engine not in named or _by_magic(file) == engine

    named = {engine_by_name(file.name) for file in files}
    found = list(filter(is_data, files))
    if not found:
        raise PathNotFoundError(f"There are no {engine} files in {display(fs, root)}.")
    return found


def _engine_of(files: Sequence[File]) -> str:
    examples: dict[str, File] = {}
    for file in files:
        is_text = re.search(r"\.(txt|gz|bz2|zst)$", file.name.lower())
        engine = engine_by_name(file.name) or _by_magic(file) or ("csv" if is_text else None)
        if engine is None:
            raise DataError(
                f"The format of {file} shows neither in its name nor in its first bytes. "
                "If it is delimited text, pass engine='csv'."
            )
        examples.setdefault(engine, file)
    if len(examples) > 1:
        found = " and ".join(f"{engine} ({file})" for engine, file in examples.items())
        raise DataError(f"The files are of several formats: {found}. Choose one with engine=.")
    return next(iter(examples))
