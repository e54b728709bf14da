"""What users hold: a table that is read only when work runs."""

from __future__ import annotations

import copy
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nvtab.arithmetic import ceil_div
from nvtab.backend import Batch
from nvtab.dataset import arrow_stream, describing, inspection, merging, output, splits, validation
from nvtab.dataset.keys import key_names
from nvtab.dataset.reports import Inspection, Validation
from nvtab.engine import (
    Concatenated,
    DaskFrameFlow,
    Described,
    Flow,
    GroupedByKeys,
    Repartitioned,
    ShuffledPartitions,
    Sorted,
    SourceFlow,
    Workers,
    checked_client,
    compute,
    head,
    is_dask_frame,
    iterate,
    row_bytes,
    sharded_if_large,
    to_dask_frame,
)
from nvtab.errors import ArgumentError
from nvtab.io import Shuffle
from nvtab.io.failures import noting
from nvtab.io.formats.hugectr import Roles
from nvtab.io.formats.parquet.source import ParquetSource
from nvtab.io.opening import open_source
from nvtab.io.options import ReadOptions
from nvtab.io.partitions import PartitionSize
from nvtab.io.sizes import MAX_PARTITIONS, as_bytes, as_count, as_seed
from nvtab.io.source import Source, refuse_options
from nvtab.legacy import accept_only_old_arguments, without_old_arguments
from nvtab.schema import Names, Schema, as_names, schema_to_html
from nvtab.stats.versions import VersionColumns, Versions

_NO_ROW_GROUPS = "row_groups_per_part is for parquet files. Pass part_size or npartitions."


class Dataset:
    """Rows in files or in memory, cut into partitions. Only footers and samples are read up front.

    Args:
        source: A file, folder, glob, list of those or fsspec URL; a Delta Lake or Iceberg table; a
            pandas, cuDF or Dask frame; another Dataset; or anything with `__arrow_c_stream__`,
            such as an Arrow table, a Polars frame or a DuckDB result, which is read into memory.
        engine: "parquet", "csv", "avro", "jsonl", "orc" or "tfrecord". By default the files tell.
        part_size: The most bytes that a partition takes in memory, or text like "100MB".
        part_mem_fraction: The same, as a share of the memory of one worker thread or GPU.
        npartitions: A number of partitions of equal length, instead of a size.
        row_groups_per_part: Or a number of parquet row groups, which lie in one file.
        columns: The columns to keep.
        filters: The rows to keep, as in pyarrow: `[("day", ">=", 3), ("city", "in", [...])]`.
        dtypes: Types by column. "hex" reads hexadecimal ids as int64.
        schema: The same as assigning `.schema`.
        storage_options: Passed to fsspec.
        cpu: True for the CPU, False for GPUs. By default GPUs are used if every worker has one,
            and cuDF.
        client: A `distributed.Client` to run on. By default the active one, or else threads.
        reader_options: For CSV: `sep`, `header`, `names`, `skiprows`, `skipfooter`, `encoding`,
            `quotechar`, `escapechar`, `decimal`, `thousands`, `na_values`, `dayfirst` and
            `date_format`. For a Delta Lake or Iceberg table: `version`.

    >>> Dataset(pd.DataFrame({"a": range(10)}), npartitions=3).head(2)
       a
    0  0
    1  1
    """

    _client: Any
    _cpu: bool | None
    _flow: Flow
    _scratch: str | None = None  # a workflow's, if one has made this Dataset

    def __init__(
        self,
        source: Any,
        engine: str | None = None,
        *,
        part_size: int | str | None = None,
        part_mem_fraction: float | None = None,
        npartitions: int | None = None,
        row_groups_per_part: int | None = None,
        columns: Names | None = None,
        filters: Any = None,
        dtypes: Any = None,
        schema: Schema | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cpu: bool | None = None,
        client: Any = None,
        **reader_options: Any,
    ) -> None:
        options = without_old_arguments("Dataset", reader_options)
        size = PartitionSize.parse(part_size, part_mem_fraction, npartitions, row_groups_per_part)
        read_options = ReadOptions.parse(columns, dtypes, filters)
        if isinstance(source, Dataset):
            client, cpu = client or source._client, source._cpu if cpu is None else cpu
            self._scratch = source._scratch
        self._client, self._cpu = checked_client(client), cpu if cpu is None else bool(cpu)
        if self._cpu is False:
            self._workers()  # which fails if they have no GPU
        if isinstance(source, Dataset):
            refuse_options(options, "a Dataset")
            self._flow = describing.reopened(_resized(source._flow, size), read_options)
        elif is_dask_frame(source):
            refuse_options(options, "a Dask frame")
            self._flow = _resized(DaskFrameFlow(source, read_options, client), size)
        else:
            opened = open_source(source, engine, read_options, storage_options, options)
            self._flow = _cut(opened, size)
        if schema is not None:
            self.schema = schema

    def _with(self, flow: Flow) -> Dataset:
        """Return other rows, for the same workers."""
        dataset = copy.copy(self)
        dataset._flow = flow
        return dataset

    def _workers(self, scheduler: Any = None) -> Workers:
        if scheduler is None:
            workers = Workers.present(self._client, self._cpu)
        else:
            workers = Workers.of_scheduler(scheduler, self._cpu)
        return replace(workers, scratch_url=self._scratch)

    def _chosen(self, columns: Names | None) -> Schema:
        return self.schema if columns is None else self.schema.select_by_name(columns)

    def __repr__(self) -> str:
        files = self._flow.files
        where = f" from {files[0]}{' and more' if len(files) > 1 else ''}" if files else ""
        return f"<Dataset of {len(self.schema)} columns{where}>"

    def _repr_html_(self) -> str:
        return schema_to_html(self.schema, repr(self)[1:-1])

    @property
    def schema(self) -> Schema:
        """The columns. Assign one to choose columns, and to set their tags, properties or types."""
        return self._flow.schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self._flow = describing.described(self._flow, schema)

    @property
    def num_rows(self) -> int:
        """The number of rows. After a filter, finding it takes a pass over the data."""
        return sum(self._flow.row_counts(self._workers()))

    @property
    def npartitions(self) -> int:
        """The number of partitions. With no size given, it depends on the workers now present."""
        return self._flow.partition_count(self._workers())

    def head(self, n: int = 5) -> Any:
        """Return the first rows, as a frame."""
        return head(self._flow, as_count("n", n, 0), self._workers()).to_frame(self.schema)

    def compute(self, scheduler: Any = None) -> Any:
        """Return all rows, as one frame. `scheduler` is a client, "threads" or "synchronous"."""
        workers = self._workers(scheduler)
        return compute(self._flow, self.schema.column_names, workers).to_frame(self.schema)

    def _read_whole(self, names: Sequence[str] | None) -> tuple[Batch, Schema]:
        schema = self._chosen(names)
        return compute(self._flow, schema.column_names, self._workers()), schema

    def _sharded_if_large(self, columns: VersionColumns) -> Versions | None:
        return sharded_if_large(self._flow, columns, self._workers())

    def to_iter(
        self, columns: Names | None = None, *, shuffle: bool = False, seed: int | None = None
    ) -> Iterator[Any]:
        """Return a frame for each partition: in order, or with `shuffle` in a random one."""
        schema = self._chosen(columns)
        for batch in iterate(self._in_order(shuffle, seed), schema.column_names, self._workers()):
            yield batch.to_frame(schema)

    def to_ddf(
        self, columns: Names | None = None, shuffle: bool = False, seed: int | None = None
    ) -> Any:
        """Return a Dask frame of the columns named here, which alone are read. See `to_iter`."""
        return to_dask_frame(self._in_order(shuffle, seed), self._chosen(columns), self._workers())

    def _in_order(self, shuffle: bool, seed: int | None) -> Flow:
        if not shuffle:
            return self._flow
        return ShuffledPartitions(
            self._flow, secrets.randbits(63) if seed is None else as_seed(seed)
        )

    def __arrow_c_schema__(self) -> object:
        return arrow_stream.schema_of(self.schema).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Hand Polars, DuckDB or pyarrow the rows, making each partition when it is asked for."""
        return arrow_stream.reader(self._flow, self._workers()).__arrow_c_stream__(requested_schema)

    def repartition(
        self, npartitions: int | None = None, *, part_size: int | str | None = None
    ) -> Dataset:
        """Return the same rows in the same order, in so many partitions or in ones of this size."""
        return self._with(_recut(self._flow, PartitionSize.parse(part_size, None, npartitions)))

    def shuffle_by_keys(self, keys: Names, *, npartitions: int | None = None) -> Dataset:
        """Bring each key's rows into one partition. Within a partition, rows keep their order."""
        names = key_names("shuffle_by_keys", self.schema, dict.fromkeys(as_names(keys)))
        count = (
            None
            if npartitions is None
            else as_count("npartitions", npartitions, most=MAX_PARTITIONS)
        )
        return self._with(GroupedByKeys(self._flow, names, count))

    def sort_values(self, by: Names, ascending: bool | Sequence[bool] = True) -> Dataset:
        """Return the rows in order of some columns. Ties keep their order, and nulls come last."""
        keys = key_names("sort_values", self.schema, by)
        rising = list(ascending) if isinstance(ascending, Iterable) else [ascending] * len(keys)
        if len(rising) != len(keys) or any(each not in (True, False) for each in rising):
            raise ArgumentError(
                f"ascending must be True or False, or one of those for each of {keys}, but is "
                f"{ascending!r}."
            )
        return self._with(Sorted(self._flow, keys, [not each for each in rising]))

    # Not a static method, which `first.concat([second])` would call without the first.
    def concat(datasets: Any) -> Dataset:
        """Return the rows of Datasets or frames, one after another. Columns are matched by name."""
        is_list = isinstance(datasets, list | tuple | Iterator)
        parts = list(map(_as_dataset, datasets)) if is_list else []
        if not parts:
            raise ArgumentError("concat takes a list of Datasets, as in Dataset.concat([a, b]).")
        return _leading(parts)._with(Concatenated([each._flow for each in parts]))

    def merge(
        left: Any,
        right: Any,
        on: Names | None = None,
        how: str = "inner",
        *,
        left_on: Names | None = None,
        right_on: Names | None = None,
        suffixes: Sequence[str | None] = ("_x", "_y"),
    ) -> Dataset:
        """Join two Datasets or frames as pandas does, but in no promised order.

        `how` is "inner", "left", "right" or "outer". The keys default to the columns in common.
        """
        left, right = _as_dataset(left), _as_dataset(right)
        if (left_on is None) != (right_on is None) or (on is not None and left_on is not None):
            raise ArgumentError("merge takes either on=, or both left_on= and right_on=.")
        if left_on is None or right_on is None:
            common = [name for name in left.schema.column_names if name in right.schema]
            if on is None and not common:
                raise ArgumentError(
                    "merge: the two have no column in common. Pass left_on= and right_on=."
                )
            left_on = right_on = common if on is None else as_names(on)
        flows = left._flow, right._flow
        return _leading([left, right])._with(
            merging.merged(*flows, left_on, right_on, how, suffixes)
        )

    def random_split(
        self, fractions: Sequence[float], seed: int = 0, by: Names | None = None
    ) -> list[Dataset]:
        """Disjoint shares of about these sizes, drawn by a hash of the seed and each position.

        With `by`, keys are drawn instead of rows, so that a key's rows stay together.

        >>> train, valid = Dataset(pd.DataFrame({"a": range(1000)})).random_split([0.8, 0.2])
        >>> train.num_rows + valid.num_rows
        1000
        """
        return list(map(self._with, splits.at_random(self._flow, fractions, seed, by)))

    def split_by_time(
        self, time: str, at: Any = None, *, fractions: Sequence[float] | None = None
    ) -> list[Dataset]:
        """Return the rows before the first cut, those from there until the next, and so on.

        Args:
            time: A column of times or numbers. Rows in which it is null go to the first Dataset.
            at: The cuts, in rising order. A row at a cut goes to the later Dataset.
            fractions: Instead, each Dataset's share of the rows, as near as equal times allow.

        >>> log = Dataset(pd.DataFrame({"t": [3, 1, 2, 2]}))
        >>> [part.compute()["t"].tolist() for part in log.split_by_time("t", at=[2])]
        [[1], [3, 2, 2]]
        """
        flows = splits.by_time(self._flow, time, at, fractions, self._workers())
        return list(map(self._with, flows))

    def split_last(self, by: Names, time: str, n: int = 1) -> tuple[Dataset, Dataset]:
        """Return the rest, and each key's last `n` rows. A key with no more stays in the rest."""
        rest, last = map(self._with, splits.last_rows(self._flow, by, time, n))
        return rest, last

    def k_core(self, columns: Names, min_count: int | Mapping[str, int]) -> Dataset:
        """Drop the rows of rare values until each column's values all have `min_count` rows.

        It reads those columns now, once for each round. Rows in which one is null are dropped.
        """
        return self._with(splits.k_core(self._flow, columns, min_count, self._workers()))

    def inspect(self) -> Inspection:
        """Return each column's type, nulls, range and cardinality, from one pass over the data.

        >>> Dataset(pd.DataFrame({"age": [30, None, 30, 41]})).inspect()
        4 rows, 1 column
        column    type nulls min max distinct
           age float64     1  30  41        2
        """
        return inspection.inspect(self._flow, self._workers())

    def validate_dataset(self, *, add_metadata: bool = False) -> Validation:
        """Which parquet files differ and how, and each row group's size, from the footers alone.

        The result is true if the files can be read as one dataset. `add_metadata` writes a
        `_metadata` file into the folder, unless a current one is there.
        """
        stored = next(flow for flow in self._flow.lineage() if not isinstance(flow, Described))
        if not isinstance(stored, SourceFlow) or type(stored.source) is not ParquetSource:
            raise ArgumentError(
                "Only parquet files can be validated. To check other data, inspect it."
            )
        return validation.validate(self._flow.files, add_metadata)

    def regenerate_dataset(
        self,
        output_path: Any,
        *,
        row_group_size: int | str = "128MB",
        file_size: int | str = "1GB",
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """Write the rows in order as parquet of even sizes, which are measured in memory."""
        nbytes = row_bytes(self._flow, self._workers()) * self.num_rows
        files = max(round(nbytes / as_bytes("file_size", file_size)), 1)
        # A file holds whole partitions, so each needs as many, of one length.
        even = self if files == 1 else self.repartition(ceil_div(self.npartitions, files) * files)
        return even.to_parquet(
            output_path,
            output_files=files,
            row_group_size=row_group_size,
            overwrite=overwrite,
            storage_options=storage_options,
        )

    def to_parquet(
        self,
        output_path: Any,
        shuffle: Shuffle | bool | None = None,
        *,
        seed: int = 0,
        output_files: int | None = None,
        out_files_per_proc: int | None = None,
        preserve_files: bool = False,
        partition_on: Names | None = None,
        row_group_size: int | str | None = None,
        compression: str | None = "auto",
        dtypes: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        cats: Names | None = None,
        conts: Names | None = None,
        labels: Names | None = None,
        **old_arguments: Any,
    ) -> Dataset:
        """Write a folder of parquet files, with `_metadata`, and return it as a Dataset.

        Args:
            output_path: A folder or fsspec URL. It must not overlap the input.
            shuffle: How far to mix the rows; None keeps their order.
            seed: The same seed, partitions and file count give the same order.
            output_files: How many files to write. One task writes each, so few files are slow.
            out_files_per_proc: The same, for each worker process.
            preserve_files: Instead, write the rows of each input file to one file.
            partition_on: Columns to keep in hive folder names, as in `day=3/`.
            row_group_size: Rows, or text like "128MB". By default at most about 128 MB.
            compression: A parquet codec for every column, None, or "auto" to pick by column.
            dtypes: Types to cast columns to. Any loss other than rounding a float is an error.
            overwrite: Replace the dataset that is there. Unrelated files stay.
            storage_options: Passed to fsspec.
            cats, conts, labels: Tag these columns, and write HugeCTR's side files.
        """
        accept_only_old_arguments("to_parquet", old_arguments)
        given_roles = any(names is not None for names in (cats, conts, labels))
        roles = Roles(as_names(cats), as_names(conts), as_names(labels)) if given_roles else None
        parquet = output.parquet_output(
            self.schema, dtypes, partition_on, row_group_size, compression, roles
        )
        workers, target = self._workers(), output.Target(output_path, overwrite, storage_options)
        arrangement = output.arrangement(workers, shuffle, seed, output_files, out_files_per_proc)
        if preserve_files:
            arrangement = output.like_the_input(arrangement, self._flow, workers)
        target.write(
            self._flow, parquet, parquet.schema, parquet.partition_on, arrangement, workers
        )
        with noting("The write itself is complete; only reading it back has failed."):
            options = {"storage_options": storage_options, "cpu": self._cpu, "client": self._client}
            return Dataset(output_path, "parquet", **options)

    def to_hugectr(
        self,
        output_path: Any,
        cats: Names,
        conts: Names,
        labels: Names,
        *,
        binary: bool = False,
        shuffle: Shuffle | bool | None = None,
        seed: int = 0,
        output_files: int | None = None,
        out_files_per_proc: int | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        **old_arguments: Any,
    ) -> None:
        """Write these columns for HugeCTR: as parquet, or in its binary form. See `to_parquet`."""
        accept_only_old_arguments("to_hugectr", old_arguments)
        roles = Roles(as_names(cats), as_names(conts), as_names(labels))
        hugectr, schema = output.hugectr_output(self.schema, roles, binary)
        workers, target = self._workers(), output.Target(output_path, overwrite, storage_options)
        arrangement = output.arrangement(workers, shuffle, seed, output_files, out_files_per_proc)
        flow = output.hugectr_flow(self._flow, roles)
        target.write(flow, hugectr, schema, (), arrangement, workers)


def _leading(parts: Sequence[Dataset]) -> Dataset:
    """Return the first part, with the first `cpu=` and `scratch=` that any has been given."""
    first = copy.copy(parts[0])
    first._cpu = next((each._cpu for each in parts if each._cpu is not None), None)
    first._scratch = next((each._scratch for each in parts if each._scratch), None)
    return first


def _as_dataset(given: Any) -> Dataset:
    return given if isinstance(given, Dataset) else Dataset(given)


def _cut(source: Source, size: PartitionSize) -> Flow:
    if size.row_groups and not isinstance(source, ParquetSource):
        raise ArgumentError(_NO_ROW_GROUPS)
    return SourceFlow(source, size)


def _recut(flow: Flow, size: PartitionSize) -> Flow:
    if isinstance(flow, SourceFlow):
        return _cut(flow.source, size)
    if not size.row_groups:
        return Repartitioned(flow, size)
    if not isinstance(flow, Described):
        raise ArgumentError(_NO_ROW_GROUPS)
    return Described(_recut(flow.parent, size), flow.given, flow.is_assigned)


def _resized(flow: Flow, size: PartitionSize) -> Flow:
    """Do as `_recut`, but keep the partitions if no size is asked for."""
    return flow if size == PartitionSize() else _recut(flow, size)
