"""A click log's rows as they are served. Prints two percentiles in ms, and keeps the outputs.

python serve_row.py WAY IN_DIR ROWS OUT.npy [SAVE_DIR]
python serve_row.py first SAVE_DIR

Every contender's inputs are made, and its outputs are looked at, outside its time.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

CONTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]
OUTPUTS = [f"{name}__out" for name in CONTS + CATS]
_NEW_ROWS, _WARM_UP = 1000, 20


class Contender(NamedTuple):
    """`as_rows` makes a matrix of a result, with the columns CONTS and then CATS."""

    serve: Callable[[Any], Any]
    inputs: list[Any]
    as_rows: Callable[[Any], np.ndarray]


def fitted_workflow(train: pa.Table) -> Any:
    import nvtab as nvt
    from nvtab import ops

    conts = CONTS >> ops.FillMissing() >> ops.Clip(min_value=0) >> ops.LogOp() >> ops.Normalize()
    return nvt.Workflow(conts + (CATS >> ops.Categorify())).fit(train)


def by_name(outputs: Any) -> np.ndarray:
    return np.column_stack([outputs[name] for name in CONTS + CATS])


def as_arrays(rows: pa.Table) -> dict[str, np.ndarray]:
    arrays = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        values, nulls = column.fill_null(0).to_numpy(), column.is_null().to_numpy()
        arrays[name] = np.ma.masked_array(values, nulls) if nulls.any() else values
    return arrays


def record(train: pa.Table, new: pa.Table) -> Contender:
    workflow, records = fitted_workflow(train), new.to_pylist()
    for folder in sys.argv[5:]:
        workflow.save(folder)
        Path(folder, "record.json").write_text(json.dumps(records[0]))
    return Contender(workflow.transform_row, records, by_name)


def arrays(train: pa.Table, new: pa.Table, size: int = 1) -> Contender:
    inputs = [as_arrays(new[start : start + size]) for start in range(0, len(new), size)]
    return Contender(fitted_workflow(train).transform, inputs * size, by_name)


def opened(model: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # or it warns of each input that may be left out
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def exported(train: pa.Table) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        fitted_workflow(train).to_onnx(path := Path(folder, "workflow.onnx"))
        return opened(path.read_bytes())


def onnx(train: pa.Table, new: pa.Table) -> Contender:
    feeds = []  # as a client would, each has `__null` only for its nulls
    for row in range(len(new)):
        given = as_arrays(new[row : row + 1])
        nulls = {f"{n}__null": array.mask for n, array in given.items() if np.ma.is_masked(array)}
        feeds.append({name: np.asarray(array) for name, array in given.items()} | nulls)
    return Contender(partial(exported(train).run, OUTPUTS), feeds, np.column_stack)


def onnx_bound(train: pa.Table, new: pa.Table) -> Contender:
    """The tensors are bound to buffers once. Copying each row in and out is part of its time."""
    session, records = exported(train), new.to_pylist()
    binding, inputs, outputs = session.io_binding(), {}, []
    for column in new.schema:
        value, null = np.zeros(1, column.type.to_pandas_dtype()), np.zeros(1, bool)
        for name, part in ((column.name, value), (f"{column.name}__null", null)):
            binding.bind_input(name, "cpu", 0, part.dtype, [1], part.ctypes.data)
        inputs[column.name] = value, null
    for names, dtype in ((CONTS, "float32"), (CATS, "int64")):
        outputs.append(buffer := np.zeros((len(names), 1), dtype))
        for name, part in zip(names, buffer, strict=True):
            binding.bind_output(f"{name}__out", "cpu", 0, part.dtype, [1], part.ctypes.data)

    def serve(record: dict[str, Any]) -> np.ndarray:
        for name, (value, null) in inputs.items():
            null[0] = (given := record[name]) is None
            value[0] = given or 0
        session.run_with_iobinding(binding)
        return np.concatenate(outputs)

    return Contender(serve, records, np.transpose)


def onnx_limit(train: pa.Table, new: pa.Table) -> Contender:
    """A graph that only hands its inputs on: what onnxruntime takes for so many tensors."""
    from onnx import helper

    def tensors(end: str) -> list[Any]:
        types = [
            helper.np_dtype_to_tensor_dtype(np.dtype(t.to_pandas_dtype())) for t in new.schema.types
        ]
        names = [name + end for name in new.column_names]
        return [
            helper.make_tensor_value_info(*each, ["B"]) for each in zip(names, types, strict=True)
        ]

    nodes = [helper.make_node("Identity", [name], [f"{name}__out"]) for name in new.column_names]
    graph = helper.make_graph(nodes, "limit", tensors(""), tensors("__out"))
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    rows = [as_arrays(new[row : row + 1]) for row in range(len(new))]
    feeds = [{name: np.asarray(array) for name, array in each.items()} for each in rows]
    return Contender(
        partial(opened(model.SerializeToString()).run, OUTPUTS), feeds, np.column_stack
    )


def sklearn(train: pa.Table, new: pa.Table) -> Contender:
    import pandas as pd
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder, StandardScaler

    logged = FunctionTransformer(lambda values: np.log1p(np.maximum(values, 0)))
    conts = make_pipeline(
        SimpleImputer(strategy="constant", fill_value=0), logged, StandardScaler()
    )
    cats = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
    )
    frame = train.to_pandas().astype("float64")
    fitted = ColumnTransformer([("conts", conts, CONTS), ("cats", cats, CATS)]).fit(frame)
    frames = [pd.DataFrame([each], dtype="float64") for each in new[:150].to_pylist()]
    # StandardScaler divides by n where Normalize divides by n - 1.
    scales = [(1 - 1 / len(train)) ** 0.5] * len(CONTS) + [1] * len(CATS)
    return Contender(fitted.transform, frames, lambda rows: rows * scales)


WAYS = {way.__name__: way for way in (record, arrays, onnx, onnx_bound, onnx_limit, sklearn)}
WAYS["arrays_100"] = partial(arrays, size=100)


def main(way: str, source: str, rows: int, output: str) -> None:
    table = ds.dataset(source).head(rows + _NEW_ROWS, columns=CONTS + CATS)
    serve, inputs, as_rows = WAYS[way](table[:rows], table[rows:])
    seconds = []
    for given in inputs[:_WARM_UP] + inputs:
        start = time.perf_counter()
        serve(given)
        seconds.append(time.perf_counter() - start)
    np.save(
        output, np.concatenate([as_rows(serve(given)) for given in inputs])[: len(table) - rows]
    )
    print(*(f"{1000 * each:.6f}" for each in np.percentile(seconds[_WARM_UP:], [50, 99])))


def first(saved: str) -> None:
    import nvtab as nvt

    nvt.Workflow.load(saved).transform_row(json.loads(Path(saved, "record.json").read_text()))


if __name__ == "__main__":
    if sys.argv[1] == "first":
        first(sys.argv[2])
    else:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
