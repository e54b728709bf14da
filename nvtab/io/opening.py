"""Turning what a user passes to Dataset into a source: finding its files and their format."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from nvtab.errors import ArgumentError, DataError, PathNotFoundError
from nvtab.io import hive
from nvtab.io.files import File, display, list_files, natural_order
from nvtab.io.formats import FORMATS, READERS, WRITERS, engine_by_magic, engine_by_name, memory
from nvtab.io.formats.parquet.footers import SUMMARY
from nvtab.io.options import ReadOptions
from nvtab.io.source import Source, refuse_options

# What lies beside data in a folder without being data.
_BYSTANDERS = r"(?i)^(readme|licen[cs]e)\b|\.(md|json|ya?ml|pbtxt|crc|log|py|ipynb|html|pdf|png)$"


def open_source(
    given: Any,
    engine: str | None,
    options: ReadOptions,
    storage_options: Mapping[str, Any] | None,
    format_options: Mapping[str, Any],
) -> Source:
    if engine not in (None, *READERS):
        *others, last = map(repr, READERS)
        raise ArgumentError(f"engine must be {', '.join(others)} or {last}, but is {engine!r}.")
    if memory.is_table(given):
        refuse_options(format_options, "a table in memory")
        return memory.MemorySource(given, options)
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
    return READERS[engine or _engine_of(files)](files, options, format_options)


def is_in_written_format(file: File) -> bool:
    """Return whether a folder's file is data in a format that nvtab writes."""
    by_name = next((each.name for each in FORMATS if each.matches_name(file)), None)
    if by_name or re.search(_BYSTANDERS, file.name):
        return by_name in WRITERS
    return engine_by_magic(file) in WRITERS


def _data_files(files: Sequence[File], engine: str | None) -> list[File]:
    """Return the files of a folder that are data. None that may hold rows is passed over."""
    fs, root = files[0].fs, files[0].root
    files = [
        file for file in files if engine_by_name(file) or not re.search(_BYSTANDERS, file.name)
    ]
    if not files:
        raise PathNotFoundError(f"There are no data files in {display(fs, root)}.")
    named = {engine_by_name(file) for file in files} - {None}
    if engine is None and "parquet" in named and fs.exists(posixpath.join(root, SUMMARY)):
        engine = "parquet"
    if engine is None and len(named) != 1:
        return files
    engine = engine or named.pop()

    def is_data(file: File) -> bool:
        if by_name := engine_by_name(file):
            return by_name == engine
        if engine == "csv":
            has_ending = re.search(r"\.[a-z]\w*$", re.sub(r"\.(gz|bz2|zst)$", "", file.name))
            return "csv" not in named or not has_ending
        return engine not in named or engine_by_magic(file) == engine

    named = {engine_by_name(file) for file in files}
    found = list(filter(is_data, files))
    if not found:
        raise PathNotFoundError(f"There are no {engine} files in {display(fs, root)}.")
    return found


def _engine_of(files: Sequence[File]) -> str:
    examples: dict[str, File] = {}
    for file in files:
        is_text = re.search(r"\.(txt|gz|bz2|zst)$", file.name.lower())
        engine = engine_by_name(file) or engine_by_magic(file) or ("csv" if is_text else None)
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
