"""How the parquet files of a dataset differ from one another, from their footers alone."""

import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from nvtab import dtypes
from nvtab.dataset.reports import FileReport, Validation
from nvtab.errors import DataError, NvtabWarning
from nvtab.io import hive
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.parquet import footers
from nvtab.io.formats.parquet.sizes import memory_size
from nvtab.io.formats.parquet.source import outline
from nvtab.io.formats.parquet.summary import summarised, summary_of
from nvtab.io.schemas import unify_schemas
from nvtab.io.storage import exists, put_file
from nvtab.schema import ColumnSchema, Schema


def validate(files: Sequence[File], add_metadata: bool) -> Validation:
    found = for_each_file(_footer_or_error, files)
    errors = [each for each in found if isinstance(each, str)]
    whole = [each for each in found if isinstance(each, footers.Footer)]
    schemas = hive.with_keys([(each.file, footers.schema_of(each)) for each in whole], Schema)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NvtabWarning)  # the report says it
            unify_schemas(schemas)
    except DataError as error:
        errors.append(str(error))
    shapes = [tuple(map(_described, schema)) for _, schema in schemas]
    usual = Counter(shapes).most_common(1)[0][0] if shapes else ()
    reports = [
        FileReport(
            footer.file.relative_path,
            [group.num_rows for group in footer.groups],
            [memory_size(group, schema) for group in footer.groups],
            list(_differences(dict(shape), dict(usual))),
        )
        for footer, (_, schema), shape in zip(whole, schemas, shapes, strict=True)
    ]
    state = _metadata_state(files, whole)
    if add_metadata and state != "current":
        if errors:
            errors.append("_metadata was not added, as the files cannot be read.")
        elif problem := _add_metadata(files):
            errors.append(f"_metadata was not added, as {problem}.")
        else:
            state = "added"
    return Validation(errors, reports, state)


def _footer_or_error(file: File) -> footers.Footer | str:
    try:
        footer = footers.footer_of(file, footers.read_metadata(file))
        footers.schema_of(footer)
        footers.check_statistics(file)
    except DataError as error:
        return str(error)
    return footer


def _described(column: ColumnSchema) -> tuple[str, str]:
    return column.name, dtypes.type_name(column.arrow_type) + (
        "" if column.nullable else " not null"
    )


def _differences(ours: dict[str, str], usual: dict[str, str]) -> Iterator[str]:
    for name, dtype in usual.items():
        if name not in ours:
            yield f"it lacks {name!r}"
        elif ours[name] != dtype:
            yield f"{name!r} is {ours[name]}, not {dtype}"
    yield from (f"it also has {name!r}" for name in ours if name not in usual)
    if [name for name in ours if name in usual] != [name for name in usual if name in ours]:
        yield "its columns are in another order"


def _metadata_state(files: Sequence[File], real: Sequence[footers.Footer]) -> str:
    def outlines(each: Sequence[footers.Footer]) -> list[list[tuple[int, int]]]:
        return [list(map(outline, footer.groups)) for footer in each]

    if not exists(files[0].fs, f"{files[0].root}/{footers.SUMMARY}"):
        return "missing"
    claimed = summarised(files, uuid.uuid4().hex)
    return "current" if claimed and outlines(claimed) == outlines(real) else "stale"


def _add_metadata(files: Sequence[File]) -> str | None:
    """Return what stands in the way, if anything."""
    if not all(file.folder_was_given and file.root == files[0].root for file in files):
        return "it describes a whole folder, and the Dataset was not made from one"
    read = for_each_file(footers.read_metadata, files)
    # Time zones, tags and cardinalities are no part of parquet's own schema.
    described = [footers.footer_of(*pair).arrow_schema for pair in zip(files, read, strict=True)]
    if not all(each.schema.equals(read[0].schema) for each in read) or not all(
        each.equals(described[0], check_metadata=True) for each in described
    ):
        return "it needs one schema in all files. Rewrite them with `nvtab convert`"
    data = summary_of([(file.relative_path, each) for file, each in zip(files, read, strict=True)])
    put_file(files[0].fs, f"{files[0].root}/{footers.SUMMARY}", data)
    return None
