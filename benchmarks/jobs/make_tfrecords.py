"""Parquet files of integers and floats as TFRecords, with one tf.train.Example a row.

python make_tfrecords.py OUT_DIR PARQUET_DIR

The messages are spelt out in a compiled loop, since building millions in Python takes too long.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numba
import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf


@numba.njit
def put_varint(out: np.ndarray, at: int, value: int) -> int:
    while value > 127:
        out[at], value, at = value & 127 | 128, value >> 7, at + 1
    out[at] = value
    return at + 1


@numba.njit
def examples(cells: np.ndarray, is_float: np.ndarray, names: np.ndarray) -> tuple:
    """Each row has between 128 and 16,383 bytes, and no integer is negative."""
    out, ends, at = np.empty(cells.size * 32, np.uint8), np.zeros(len(cells) + 1, np.int64), 0
    for row in range(len(cells)):
        out[at], at = 0x0A, at + 3
        for column in range(cells.shape[1]):
            length, value = np.count_nonzero(names[column]), cells[row, column]
            feature = at + 4 + length
            if is_float[column]:
                for i in range(4):
                    out[feature + 6 + i] = value >> 8 * i & 255
            end = feature + 10 if is_float[column] else put_varint(out, feature + 6, value)
            for i, byte in enumerate((0x0A, end - at - 2, 0x0A, length)):
                out[at + i] = byte
            out[at + 4 : feature] = names[column, :length]
            for i, tag in enumerate((0x12, 0x12 if is_float[column] else 0x1A, 0x0A)):
                out[feature + 2 * i], out[feature + 2 * i + 1] = tag, end - feature - 2 * i - 2
            at = end
        put_varint(out, ends[row] + 1, at - ends[row] - 3)
        ends[row + 1] = at
    return out[:at], ends


def main(out_dir: Path, source: Path) -> None:
    out_dir.mkdir()
    for path in sorted(source.glob("*.parquet")):
        table = pq.read_table(path)
        columns = [column.to_numpy() for column in table.columns]
        is_float = np.array([column.dtype.kind == "f" for column in columns])
        bits = [c.view("u4") if c.dtype.kind == "f" else c for c in columns]
        names = np.array(table.column_names, "S8").view("u1").reshape(-1, 8)
        data, ends = examples(np.column_stack(bits).astype("int64"), is_float, names)
        data = data.tobytes()
        first = tf.train.Example.FromString(data[: ends[1]]).features.feature
        for name, column in zip(table.column_names, columns, strict=True):
            assert [*first[name].int64_list.value, *first[name].float_list.value] == [column[0]]
        with tf.io.TFRecordWriter(f"{out_dir}/{path.stem}.tfrecord") as writer:
            for start, stop in pairwise(ends.tolist()):
                writer.write(data[start:stop])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
