"""A click log's rows as they are served. Prints two percentiles in ms, and keeps the outputs.

python serve_row.py record|arrays|arrays_100|onnx|sklearn IN_DIR ROWS OUT.npy [SAVE_DIR]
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


def onnx(train: pa.Table, new: pa.Table) -> Contender:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # or it warns of each input that may be left out
    with tempfile.TemporaryDirectory() as folder:
        fitted_workflow(train).to_onnx(path := Path(folder, "workflow.onnx"))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feeds = []  # as a client would, each has `__null` only for its nulls
    for row in range(len(new)):
        given = as_arrays(new[row : row + 1])
        nulls = {f"{n}__null": array.mask for n, array in given.items() if np.ma.is_masked(array)}
        feeds.append({name: np.asarray(array) for name, array in given.items()} | nulls)
    outputs = [f"{name}__out" for name in CONTS + CATS]
    return Contender(partial(session.run, outputs), feeds, np.column_stack)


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


WAYS = {way.__name__: way for way in (record, arrays, onnx, sklearn)}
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
