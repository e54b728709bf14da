"""Files and file systems that the tests of reading and writing set up."""

import io
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import register_implementation
from fsspec.implementations.local import LocalFileSystem

import nvtab as nvt


def put(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(data if isinstance(data, pa.Table) else pa.table(data), path, **options)
    return path


def numbered(start, stop=None, **options):
    ids = range(start) if stop is None else range(start, stop)
    return nvt.Dataset(pa.table({"id": pa.array(ids, pa.int64())}), **options)


def ids(data, **options):
    dataset = data if isinstance(data, nvt.Dataset) else nvt.Dataset(data, **options)
    return dataset.compute()["id"].tolist()


def pyarrow_ids(folder):
    files = sorted(folder.rglob("*.parquet"))
    return [i for file in files for i in pq.ParquetFile(file).read()["id"].to_pylist()]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


class Counting(LocalFileSystem):
    """`counting://` is the local disk, with the bytes read counted by file name."""

    protocol = "counting"
    bytes_read: Counter = Counter()  # noqa: RUF012

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("counting://"))

    def _open(self, path, mode="rb", **options):
        return _CountingFile(path) if mode == "rb" else super()._open(path, mode, **options)


class _CountingFile(io.FileIO):
    def read(self, size=-1):
        data = super().read(size)
        Counting.bytes_read[self.name.rsplit("/", 1)[1]] += len(data)
        return data

    def readinto(self, buffer):
        return io.BytesIO(self.read(len(buffer))).readinto(buffer)


register_implementation("counting", Counting, clobber=True)
