"""One shuffled epoch over the encoded click log. Prints rows a second, the rows, and C1's sum.

python load_epoch.py WAY FOLDER
"""

import importlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import nvtab_libraries  # noqa: F401
import pyarrow.parquet as pq

import nvtab as nvt

CONTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]
BATCH_SIZE = 16384


def torch(source: Any) -> Iterator[Any]:
    from nvtab.loader.torch import TorchAsyncItr

    loader = TorchAsyncItr(nvt.Dataset(source), CATS, CONTS, ["label"], BATCH_SIZE, shuffle=True)
    return (cats[:, 0].numpy() for cats, _, _ in loader)


def torch_tenth(folder: Path) -> Iterator[Any]:
    files = sorted(folder.glob("*.parquet"))
    return torch(files[: max(len(files) // 10, 1)])


def rows(folder: Path) -> Iterator[Any]:
    """It needs every row in memory, so it gets only the first files."""
    from torch import from_numpy
    from torch.utils.data import DataLoader, TensorDataset

    table = pq.read_table(sorted(folder.glob("*.parquet"))[:4])
    groups = (np.column_stack([table[n] for n in names]) for names in (CATS, CONTS, ["label"]))
    loader = DataLoader(TensorDataset(*map(from_numpy, groups)), BATCH_SIZE, shuffle=True)
    return (cats[:, 0].numpy() for cats, _, _ in loader)


def _keras_loader(folder: Path) -> Any:
    from nvtab.loader.tensorflow import KerasSequenceLoader

    return KerasSequenceLoader(folder, BATCH_SIZE, ["label"], CATS, CONTS, shuffle=True)


def keras(folder: Path) -> Iterator[Any]:
    return (features["C1"] for features, _ in _keras_loader(folder))


def keras_in_tf(folder: Path) -> Iterator[Any]:
    """As `fit` takes it: through Keras' adapter, which makes tensors in a tf.data pipeline."""
    from keras.src.trainers.data_adapters import get_data_adapter

    adapter = get_data_adapter(_keras_loader(folder), shuffle=True)
    batches = adapter.get_tf_dataset()
    adapter.on_epoch_begin()
    return (features["C1"].numpy() for features, _ in batches)


def tfrecords(folder: Path) -> Iterator[Any]:
    """Interleaved files, a shuffle buffer, and whole batches parsed in parallel."""
    import tensorflow as tf

    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in [*CATS, "label"]}
    spec |= {name: tf.io.FixedLenFeature([], tf.float32) for name in CONTS}
    files = tf.data.Dataset.list_files(f"{folder}/*.tfrecord", shuffle=True)
    records = files.interleave(lambda f: tf.data.TFRecordDataset(f, buffer_size=1 << 22), 4, 256)
    batches = records.shuffle(100_000).batch(BATCH_SIZE)
    parsed = batches.map(lambda b: tf.io.parse_example(b, spec), tf.data.AUTOTUNE)
    return (features["C1"].numpy() for features in parsed.prefetch(tf.data.AUTOTUNE))


def main(way: str, folder: Path) -> None:
    importlib.import_module("torch" if way.startswith(("torch", "rows")) else "tensorflow")
    start, count, total = time.perf_counter(), 0, 0
    for ids in globals()[way](folder):
        count, total = count + len(ids), total + int(ids.sum())
    print(f"{count / (time.perf_counter() - start):.0f} {count} {total}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
