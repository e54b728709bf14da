"""TensorFlow's reader and parser for `tf.train.Example` records. Importing this imports it.

They run in sessions with no GPU. An eager call would take the GPUs' memory, and hiding the GPUs
from it would hide them from the user's model too.
"""

import tempfile
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.extras import needing

with needing("tensorflow", "Reading TFRecord"):
    import tensorflow as tf
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

ChecksumError = tf.errors.DataLossError
PARSE_ERRORS = (tf.errors.InvalidArgumentError, DecodeError)

_KINDS = {"int64_list": pa.int64(), "float_list": pa.float32(), "bytes_list": pa.binary()}
_TENSORS = {pa.int64(): tf.int64, pa.float32(): tf.float32, pa.binary(): tf.string}


class SequenceError(Exception):
    """The records are SequenceExamples, whose feature lists the parser would pass over."""


def read_records(data: bytes, count: int) -> np.ndarray:
    """Return the records in some bytes of a file, once their checksums hold."""
    # TensorFlow reads only from paths, and knows few of fsspec's file systems.
    with tempfile.TemporaryDirectory(prefix="nvtab-") as folder:
        with open(path := f"{folder}/records", "wb") as file:
            file.write(data)
        return _reader()(path, count)


def feature_types(records: np.ndarray) -> dict[str, pa.DataType]:
    """Return every feature's type, as the last record to give it one has it; or else null."""
    # Protobuf merges messages that are joined. An Example reads as a SequenceExample's context.
    merged = tf.train.SequenceExample.FromString(b"".join(records))
    if merged.feature_lists.feature_list:
        raise SequenceError
    if len(UnknownFieldSet(merged)):
        raise DecodeError("They are messages of another kind.")
    features = merged.context.feature
    kinds = {name: features[name].WhichOneof("kind") for name in features}
    untyped = {name for name, kind in kinds.items() if kind is None}
    for record in records[::-1]:
        if not untyped:
            break
        features = tf.train.Example.FromString(record).features.feature
        for name in [name for name in untyped if name in features]:
            if kind := features[name].WhichOneof("kind"):
                kinds[name] = kind
                untyped.remove(name)
    return {name: _KINDS.get(kind, pa.null()) for name, kind in kinds.items()}


def parse(records: np.ndarray, types: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
    """Return each feature as a list for each record, which is empty where the record lacks it."""
    if not types:
        return {}
    return {
        name: pa.LargeListArray.from_arrays(found.row_splits, pa.array(found.values, types[name]))
        for name, found in _parser(tuple(types.items()))(records).items()
    }


@lru_cache(maxsize=1)
def _reader() -> Callable[..., Any]:
    # `tf.data` wraps these ops, but starts the eager runtime even within a graph.
    ops, output = tf.raw_ops, {"output_types": [tf.string], "output_shapes": [[None]]}
    with tf.Graph().as_default():
        path = tf.compat.v1.placeholder(tf.string, [])
        count = tf.compat.v1.placeholder(tf.int64, [])
        records = ops.TFRecordDataset(filenames=path, compression_type="", buffer_size=1 << 20)
        batch = ops.BatchDataset(input_dataset=records, batch_size=count, **output)
        return _runner(ops.DatasetToSingleElement(dataset=batch, **output)[0], path, count)


@lru_cache(maxsize=16)
def _parser(types: tuple[tuple[str, pa.DataType], ...]) -> Callable[..., Any]:
    with tf.Graph().as_default():
        records = tf.compat.v1.placeholder(tf.string, [None])
        features = {
            name: tf.io.RaggedFeature(_TENSORS[dtype], row_splits_dtype=tf.int64)
            for name, dtype in types
        }
        return _runner(tf.io.parse_example(records, features), records)


def _runner(outputs: Any, *inputs: Any) -> Callable[..., Any]:
    session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
    return lambda *values: session.run(outputs, dict(zip(inputs, values, strict=True)))
