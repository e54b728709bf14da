"""TFRecord files of `tf.train.Example` as a source: a fragment is a few megabytes of records.

Any record may bring a new feature or a second value, so the schema takes a pass over all of them.
"""

import copy
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch
from nvtab.deferred import pc
from nvtab.errors import DataError
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.ranges import MAX_RECORD_BYTES, Range, RangeReader, survey_ranges
from nvtab.io.formats.text_file import TextFile
from nvtab.io.options import ReadOptions
from nvtab.io.schemas import check_shape
from nvtab.io.source import Decoder, FileSource, Fragment, Source, Spread
from nvtab.schema import Schema

_LENGTH = struct.Struct("<Q")
_FRAME_BYTES = 16  # around each record: its length and two checksums
_GZIP = b"\x1f\x8b\x08"
_PLAIN_LIKE_GZIP = bytes.fromhex("1f8b080000000000d09184ea")  # a first record of 559,903 bytes


@dataclass(frozen=True)
class _Block:
    """A range of records. `types` holds its features as they are stored."""

    span: Range
    rows: int
    nbytes: int
    types: Mapping[str, pa.DataType]
    lists: frozenset[str]  # with several values in some record
    binary: frozenset[str]  # with bytes that are not UTF-8


class TfRecordSource(FileSource):
    title = "TFRecord"
    is_parsed = True

    def __init__(
        self, files: Sequence[File], options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        super().__init__(files, options, format_options)
        _parser()  # a missing extra is reported at once
        self._fitted_lists: set[str] = set()

    def expecting(self, names: Collection[str], fitted: Schema) -> Source:
        """Keep a fit's lists as lists, though no record here may have two values."""
        source = self
        if lists := {c.name for c in fitted if c.is_list and c.name in self.schema}:
            source = copy.copy(self)
            source._fitted_lists = lists
            del source.schema  # which is cached
        return FileSource.expecting(source, names, fitted)

    @cached_property
    def _blocks(self) -> list[list[_Block]]:
        def survey(file: File) -> list[_Block]:
            start = file.read(0, len(_PLAIN_LIKE_GZIP))
            is_packed = start.startswith(_GZIP) and start != _PLAIN_LIKE_GZIP
            text = TextFile(file, "gzip" if is_packed else None, None)
            return list(survey_ranges(text, _whole_size, self._examine, len(self.files)))

        return for_each_file(survey, self.files)

    def _examine(self, span: Range, data: bytes) -> _Block:
        records, parser = _records(span, data), _parser()
        try:
            found = parser.feature_types(records)
            types = {name: found[name] for name in sorted(found) if self.options.may_read(name)}
            arrays = parser.parse(records, _with_values(types))
        except parser.SequenceError:
            raise DataError(
                f"{span.text} holds tf.train.SequenceExample records, but nvtab reads only "
                "tf.train.Example. Write each feature list as one feature with several values."
            ) from None
        except parser.PARSE_ERRORS as error:
            raise _unparsed(span, records, self.options, error) from None
        lists = {name for name, each in arrays.items() if pc.max(each.value_lengths()).as_py() > 1}
        binary = {name for name, each in arrays.items() if _is_binary(each.values)}
        nbytes = sum(each.nbytes for each in arrays.values())
        return _Block(span, len(records), nbytes, types, frozenset(lists), frozenset(binary))

    def stored_schemas(self) -> Sequence[Schema]:
        every = [block for blocks in self._blocks for block in blocks]
        names = sorted(set().union(*(block.types for block in every)))
        binary = set().union(*(block.binary for block in every))
        lists = self._fitted_lists.union(*(block.lists for block in every))
        lists |= {name for name in names if dtypes.is_list(self.options.type_of(name))}

        def shown(name: str, stored: pa.DataType) -> pa.DataType:
            dtype = pa.string() if stored == pa.binary() and name not in binary else stored
            return pa.list_(dtype) if name in lists else dtype

        schemas = []
        for file, blocks in zip(self.files, self._blocks, strict=True):
            # A file with no rows lacks no column.
            types = _file_types(blocks) if blocks else dict.fromkeys(names, pa.null())
            schema = pa.schema({name: shown(name, types[name]) for name in sorted(types)})
            check_shape(schema, file)
            schemas.append(Schema.from_arrow(schema))
        return schemas

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        fragments = []
        for file, blocks in zip(self.files, self._blocks, strict=True):
            types = _file_types(blocks)  # so that every block of a file reads an absent list alike
            fragments += [
                Fragment(replace(b, types=types), b.rows, b.nbytes, file, b.span.follows)
                for b in blocks
            ]
        return fragments

    def decoder(self, names: Sequence[str]) -> Decoder:
        return _TfRecordDecoder(self.schema.select_by_name(names))


@dataclass
class _TfRecordDecoder(RangeReader):
    wanted: Schema

    def read(self, handle: _Block, max_rows: int, backend: Backend) -> Iterator[Batch]:
        span, columns = handle.span, {}
        records = _records(span, self.read_range(span.text, span.start, span.stop))
        types = {name: dtype for name, dtype in handle.types.items() if name in self.wanted}
        for name, lists in _parser().parse(records, _with_values(types)).items():
            if types[name] == pa.binary() and name not in handle.binary:
                lists = lists.cast(pa.large_list(pa.string()))
            columns[name] = backend.from_arrow(lists if self.wanted[name].is_list else _only(lists))
        for name in types.keys() - columns.keys():  # no record of this file has a value there
            if self.wanted[name].is_list:
                empty = pa.repeat(pa.scalar([], self.wanted[name].arrow_type), handle.rows)
                columns[name] = backend.from_arrow(empty)
        yield Batch(columns, handle.rows, backend, origin=str(span.text))


def _parser() -> Any:
    from nvtab.io.formats import tfrecord_parser

    return tfrecord_parser


def _whole_records(data: bytes) -> tuple[int, int]:
    """Return the size and number of the whole records that some bytes start with."""
    size = count = 0
    total, length_at = len(data), _LENGTH.unpack_from
    while size + _FRAME_BYTES <= total:
        stop = size + _FRAME_BYTES + length_at(data, size)[0]
        if stop > total:
            break
        size, count = stop, count + 1
    return size, count


def _whole_size(data: bytes) -> int:
    return _whole_records(data)[0]


def _records(span: Range, data: bytes) -> np.ndarray:
    (size, count), parser = _whole_records(data), _parser()
    if size < len(data):
        raise DataError(
            f"{span.text} is cut short, corrupt or not TFRecord (ZLIB is not read): the record at "
            f"byte {span.start + size:,} runs past the end of the file, or past the limit of "
            f"{MAX_RECORD_BYTES >> 20} MiB."
        )
    try:
        return parser.read_records(data, count)
    except parser.ChecksumError:
        raise DataError(
            f"{span.text} is corrupt or not TFRecord: a checksum fails between bytes "
            f"{span.start:,} and {span.stop:,}."
        ) from None


def _unparsed(span: Range, records: np.ndarray, options: ReadOptions, error: Any) -> DataError:
    """Find the record that the parser has refused, as its own message does not help a user."""
    parser, known, start = _parser(), dict[str, pa.DataType](), span.start
    for index, record in enumerate(records):
        try:
            types = _with_values(parser.feature_types(records[index : index + 1]))
        except (*parser.PARSE_ERRORS, parser.SequenceError):
            return DataError(f"{span.text}: the record at byte {start:,} is no tf.train.Example.")
        for name in filter(options.may_read, types):
            if known.setdefault(name, types[name]) != types[name]:
                return _unlike(span, name, known[name], types[name])
        start += len(record) + _FRAME_BYTES
    return DataError(f"{span.text} cannot be read as tf.train.Example records: {error}")


def _file_types(blocks: Sequence[_Block]) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    for block in blocks:
        for name, dtype in block.types.items():
            if pa.types.is_null(types.setdefault(name, dtype)):
                types[name] = dtype
            elif dtype not in (types[name], pa.null()):
                raise _unlike(block.span, name, types[name], dtype)
    return types


def _unlike(span: Range, name: str, one: pa.DataType, other: pa.DataType) -> DataError:
    return DataError(
        f"Feature {name!r} is {dtypes.type_name(one)} in some records of {span.text}, but "
        f"{dtypes.type_name(other)} in others. Write them alike, or leave it out with columns=."
    )


def _with_values(types: Mapping[str, pa.DataType]) -> dict[str, pa.DataType]:
    return {name: dtype for name, dtype in types.items() if not pa.types.is_null(dtype)}


def _is_binary(values: pa.Array) -> bool:
    try:
        if values.type == pa.binary():
            values.cast(pa.string())
    except pa.ArrowInvalid:
        return True
    return False


def _only(lists: pa.Array) -> pa.Array:
    """Return each list's one value, or null for an empty list."""
    offsets = lists.offsets.to_numpy()
    return lists.values.take(pa.array(offsets[:-1], mask=offsets[:-1] == offsets[1:]))
