"""A Dataset's writes: checking their options, and staging the files that the engine makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.engine import Arrangement, Flow, TransformedFlow, Workers, rows_of_each_file, write_files
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph.plan import Plan
from nvtab.io.formats.hugectr import BinaryOutput, ParquetWithRoles, Roles
from nvtab.io.formats.parquet.output import ParquetOutput
from nvtab.io.output import Output
from nvtab.io.schemas import check_shape
from nvtab.io.shuffle import Shuffle, as_shuffle
from nvtab.io.sizes import MAX_PARTITIONS, as_bytes, as_count, as_seed
from nvtab.io.staging import staged
from nvtab.io.storage import locate
from nvtab.io.writer import PartitionWriter
from nvtab.schema import Names, Schema, as_names, retyped

_CODECS = ("auto", "none", "snappy", "gzip", "brotli", "lz4", "zstd")


@dataclass(frozen=True)
class Target:
    url: Any
    overwrite: bool
    storage_options: Mapping[str, Any] | None

    def write(
        self,
        flow: Flow,
        output: Output,
        schema: Schema,
        partition_on: Sequence[str],
        arrangement: Arrangement,
        workers: Workers,
    ) -> None:
        if len(schema) == len(partition_on):
            raise ColumnError("There are no columns to write to the files.")
        check_shape(schema.to_arrow(), "the output")
        fs, path = locate(self.url, self.storage_options)
        with staged(fs, path, self.overwrite, flow.files) as staging:
            keep_empty = arrangement.file_count is not None
            writer = PartitionWriter(staging, output, schema, partition_on, keep_empty)
            write_files(flow, writer, arrangement, workers)


def arrangement(
    workers: Workers,
    shuffle: Any,
    seed: int,
    output_files: int | None,
    files_per_process: int | None,
) -> Arrangement:
    if output_files is not None and files_per_process is not None:
        raise ArgumentError("Give only one of output_files and out_files_per_proc.")
    count = None if output_files is None else as_count("output_files", output_files)
    if files_per_process is not None:
        count = as_count("out_files_per_proc", files_per_process) * workers.processes
    if count is not None:
        as_count("The number of output files", count, most=MAX_PARTITIONS)
    return Arrangement(as_shuffle(shuffle), as_seed(seed), count)


def like_the_input(given: Arrangement, flow: Flow, workers: Workers) -> Arrangement:
    """Return the arrangement in which each input file's rows make one file."""
    if given.file_count is not None or given.shuffle not in (None, Shuffle.PER_PARTITION):
        raise ArgumentError(
            "preserve_files sets the number of files and keeps rows within them, so it takes no "
            "output_files, and no shuffle but PER_PARTITION."
        )
    if not (lengths := rows_of_each_file(flow, workers)):
        raise ArgumentError(
            "preserve_files needs all the rows of some files in their order, with no filter, "
            "regrouping or merge. Pass output_files= instead."
        )
    return replace(given, file_count=len(lengths), file_rows=lengths)


def parquet_output(
    schema: Schema,
    types: Mapping[str, Any] | None,
    partition_on: Names | None,
    row_group_size: int | str | None,
    compression: str | None,
    roles: Roles | None,
) -> ParquetOutput:
    if not isinstance(types, Mapping | None):
        raise ArgumentError(f"dtypes must be a dict of column name to type, but is {types!r}.")
    schema.select_by_name(types or {})
    schema = retyped(schema, {name: dtypes.to_type(t) for name, t in (types or {}).items()})
    for column in schema.select_by_name(as_names(partition_on)):
        kind = dtypes.family(column.arrow_type)
        if (
            kind not in ("numbers", "text", "times")
            or column.dtype == pa.binary()
            or column._extension
        ):
            raise ColumnError(
                f"partition_on: {column.name!r} is {column._type_name}, which cannot name a folder."
            )
    codec = str(compression).lower()
    if codec not in _CODECS:
        raise ArgumentError(
            f"compression must be None or one of {_CODECS}, but is {compression!r}."
        )
    output = ParquetOutput(schema, as_names(partition_on), codec)
    if isinstance(row_group_size, str):
        output = replace(output, group_bytes=as_bytes("row_group_size", row_group_size))
    elif row_group_size is not None:
        output = replace(output, group_rows=as_count("row_group_size", row_group_size))
    if roles is None:
        return output
    if set(output.partition_on) & set(roles.names):
        raise ArgumentError(
            "HugeCTR reads its columns from the files, so none can be in partition_on."
        )
    return ParquetWithRoles(**{**vars(output), "schema": roles.tagged(schema)}, roles=roles)


def hugectr_flow(flow: Flow, roles: Roles) -> Flow:
    """HugeCTR's numbers are float32, so large counts must round, and only floats may."""
    schema = retyped(flow.schema, dict.fromkeys(roles.floats, pa.float64()))
    return TransformedFlow(flow, Plan.of_columns(flow.schema), schema)


def hugectr_output(source: Schema, roles: Roles, binary: bool) -> tuple[Output, Schema]:
    if binary:
        return BinaryOutput(roles), BinaryOutput(roles).schema(source)
    schema = source.select_by_name(roles.names)
    # HugeCTR's parquet reader takes no other types.
    types = {
        **dict.fromkeys(roles.floats, "float32"),
        **dict.fromkeys(roles.cats, "int64"),
    }
    for column in schema:
        if dtypes.family(column.dtype) not in ("numbers", "nulls"):
            raise ColumnError(
                f"HugeCTR needs numbers, but {column.name!r} is not. Encode it first."
            )
    output = parquet_output(schema, types, None, None, "auto", roles)
    return output, output.schema
