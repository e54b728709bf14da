"""ORC files as a source: a fragment is a stripe."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.arithmetic import ceil_div
from nvtab.backend import Backend, Batch
from nvtab.deferred import Deferred
from nvtab.errors import DataError
from nvtab.io.failures import RemoteFile, raise_unless_damage
from nvtab.io.files import File, for_each_file
from nvtab.io.schemas import check_shape
from nvtab.io.source import Decoder, FileSource, Fragment, Spread
from nvtab.io.storage import is_local
from nvtab.schema import Schema

_orc = Deferred("pyarrow.orc")


@dataclass(frozen=True)
class _Stripe:
    file: File
    index: int
    rows: int


class OrcSource(FileSource):
    title = "ORC"
    _fragments: list[Fragment] | None = None

    @cached_property
    def columnar(self) -> bool:  # type: ignore[override]
        return all(is_local(file.fs) for file in self.files)

    def stored_schemas(self) -> Sequence[Schema]:
        def read(file: File) -> Schema:
            with _opened(file) as orc:
                schema = pa.schema(each for each in orc.schema if self.options.may_read(each.name))
            check_shape(schema, file)
            if union := next((each.name for each in schema if _has_union(each.type)), None):
                raise DataError(f"{union!r} in {file} holds a union. Leave it out with columns=.")
            return Schema.from_arrow(schema)

        return for_each_file(read, self.files)

    @property
    def needs_survey(self) -> bool:
        return self._fragments is None

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        if self._fragments is None:
            largest = max(self.files, key=lambda file: file.size)
            (width,) = spread(partial(_row_bytes, self.schema), [largest])
            self._fragments = [
                Fragment(stripe, stripe.rows, stripe.rows * width, stripe.file)
                for stripes in spread(_stripes, self.files)
                for stripe in stripes
            ]
        return self._fragments

    def decoder(self, names: Sequence[str]) -> Decoder:
        return _OrcDecoder(frozenset(names))


@dataclass(frozen=True)
class _OrcDecoder:
    names: frozenset[str]

    def read(self, handle: _Stripe, max_rows: int, backend: Backend) -> Iterator[Batch]:
        with _opened(handle.file) as orc:
            names = [name for name in orc.schema.names if name in self.names]
            arrays = _read(orc, handle.index, names)
        columns = dict(zip(names, map(backend.from_arrow, arrays), strict=True))
        yield Batch(columns, handle.rows, backend, origin=str(handle.file))

    def close(self) -> None:
        pass


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open() as opened:
        try:
            yield _orc.ORCFile(opened)
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            # The ORC library turns whatever a read raises into an error of its own.
            if isinstance(opened, RemoteFile) and opened.failure:
                raise opened.failure from None
            raise_unless_damage(error)
            raise DataError(
                f"{file} is cut short, corrupt or not ORC that pyarrow can read: {error}"
            ) from None


def _read(orc: Any, index: int, names: Sequence[str]) -> list[pa.Array]:
    if not names:
        return []
    # The reader would take the name `a.b` for the field `b` of a struct `a`.
    structs = tuple(f"{each.name}." for each in orc.schema if each.type.num_fields)
    stripe = orc.read_stripe(index, None if any(n.startswith(structs) for n in names) else names)
    stripe = stripe.select(names)
    stripe.validate(full=True)  # ORC has no checksums, and damaged offsets must not be followed
    return stripe.columns


def _has_union(dtype: pa.DataType) -> bool:
    inner = (dtype.field(i).type for i in range(dtype.num_fields))
    return pa.types.is_union(dtype) or any(map(_has_union, inner))


def _stripes(file: File) -> list[_Stripe]:
    """pyarrow does not tell a stripe's rows, so they are counted in one narrow column."""

    def cost(field: pa.Field) -> tuple[bool, bool]:
        # A time may lie beyond what pyarrow can read, which must not fail the other columns.
        is_risky = pa.types.is_timestamp(field.type) or pa.types.is_nested(field.type)
        return is_risky, dtypes.storage(field.type) is None

    with _opened(file) as orc:
        counts = [orc.nrows] * orc.nstripes
        if orc.nstripes > 1:
            name = min(orc.schema, key=cost).name
            counts = [len(_read(orc, index, [name])[0]) for index in range(orc.nstripes)]
        if sum(counts) != orc.nrows:
            raise DataError(f"{file} is corrupt: it has {sum(counts):,} of {orc.nrows:,} rows.")
    return [_Stripe(file, index, rows) for index, rows in enumerate(counts)]


def _row_bytes(schema: Schema, file: File) -> int:
    """Estimate a row's size in memory. Text and lists are measured in the first stripe."""
    with _opened(file) as orc:
        stored = [each for each in orc.schema if each.name in schema and orc.nrows]
        arrays = _read(orc, 0, [each.name for each in stored if not dtypes.storage(each.type)])
    sizes = [ceil_div(array.nbytes, len(array) or 1) for array in arrays]
    return sum(sizes) + 8 * (len(schema) - len(sizes))
