"""A fit and a write that grow along one axis.

python nvtab_growth.py SOURCE AXIS SIZE            makes the input
python nvtab_growth.py SOURCE AXIS SIZE OUTPUT     runs the job, and prints its seconds
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nvtab as nvt
from nvtab import ops

ITEMS = 1600


def make(folder: Path, axis: str, size: int) -> None:
    rng, files = np.random.default_rng(0), size if axis == "files" else 1
    folder.mkdir(parents=True)
    for number in range(files):
        pq.write_table(pa.table(columns(axis, size, rng)), folder / f"{number}.parquet")


def columns(axis: str, size: int, rng: np.random.Generator) -> dict[str, object]:
    match axis:
        case "columns" | "list_ops" | "graph_ops":
            return {f"x{i}": rng.integers(0, 100, 10_000) for i in range(size)}
        case "chained_ops" | "files":
            return {"x": rng.random(10_000), "id": rng.integers(0, ITEMS, 10_000)}
        case "keys":
            return {"id": rng.permutation(size)}
        case "folders":
            return {"id": rng.integers(0, size, 2000 * size), "x": rng.random(2000 * size)}
        case "joined_rows":
            return {"id": rng.integers(0, ITEMS, size)}
        case "text_length":
            texts = [str(i).ljust(size, "x") for i in range(10)]
            return {"text": pa.DictionaryArray.from_arrays(rng.integers(0, 10, 200_000), texts)}
    length = size if axis == "list_length" else 3
    offsets = np.arange(200_001, dtype="int32") * length
    return {"ids": pa.ListArray.from_arrays(offsets, rng.integers(0, ITEMS, offsets[-1]))}


def workflow_for(axis: str, size: int, names: list[str]) -> nvt.Workflow:
    match axis:
        case "columns":
            return nvt.Workflow((names[::2] >> ops.Normalize()) + (names[1::2] >> ops.Categorify()))
        case "list_ops":
            workflow = nvt.Workflow(cont_names=names)
            for name in names:
                workflow.add_preprocess(ops.Normalize(columns=[name]))
            return workflow
        case "graph_ops":
            return nvt.Workflow(sum([name] >> ops.Normalize() for name in names))
        case "chained_ops":
            node = nvt.ColumnSelector(["x"])
            for step in range(size):
                node = node >> ops.Clip(min_value=step / size)
            return nvt.Workflow(node >> ops.Normalize())
        case "joined_rows":
            values = np.random.default_rng(0).random(ITEMS * 768, "float32")
            vectors = {"id": range(ITEMS), "vector": pa.FixedSizeListArray.from_arrays(values, 768)}
            return nvt.Workflow(["id"] >> ops.JoinExternal(pa.table(vectors), on="id"))
        case "text_length":
            return nvt.Workflow(["text"] >> ops.LambdaOp(lambda text: text.str.len()))
        case "list_length":
            return nvt.Workflow(["ids"] >> ops.Categorify())
        case "padded_length":
            return nvt.Workflow(["ids"] >> ops.ListSlice(size, pad=True))
    return nvt.Workflow((["id"] >> ops.Categorify()) + [name for name in names if name != "id"])


def run(source: Path, axis: str, size: int, output: Path) -> None:
    data = nvt.Dataset(source)
    workflow = workflow_for(axis, size, data.schema.column_names)
    options = {"partition_on": "id", "output_files": 1} if axis == "folders" else {}
    written = workflow.fit_transform(data).to_parquet(output, **options)
    assert written.num_rows == data.num_rows


if __name__ == "__main__":
    source, axis, size = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    if len(sys.argv) == 4:
        make(source, axis, size)
        sys.exit()
    with tempfile.TemporaryDirectory() as small:  # for imports and kernels
        make(Path(small, "in"), axis, 4)
        run(Path(small, "in"), axis, 4, Path(small, "out"))
    start = time.perf_counter()
    run(source, axis, size, Path(sys.argv[4]))
    print(time.perf_counter() - start)
