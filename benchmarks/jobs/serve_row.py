"""One click-log row at a time, in nvtab and in scikit-learn. Prints the two percentiles in ms.

python serve_row.py nvtab|sklearn IN_DIR ROWS [SAVE_DIR]
python serve_row.py first SAVE_DIR
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.dataset as ds

CONTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]


def nvtab(table: Any, records: list[dict]) -> Callable[[dict], Any]:
    import nvtab as nvt
    from nvtab import ops

    conts = CONTS >> ops.FillMissing() >> ops.Clip(min_value=0) >> ops.LogOp() >> ops.Normalize()
    workflow = nvt.Workflow(conts + (CATS >> ops.Categorify())).fit(table)
    for folder in sys.argv[4:]:
        workflow.save(folder)
        Path(folder, "record.json").write_text(json.dumps(records[0]))
    return workflow.transform_row


def sklearn(table: Any, records: list[dict]) -> Callable[[dict], Any]:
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
    frame = table.to_pandas().astype("float64")
    fitted = ColumnTransformer([("conts", conts, CONTS), ("cats", cats, CATS)]).fit(frame)
    # Making the frame is left out of its time.
    frames = {id(record): pd.DataFrame([record], dtype="float64") for record in records}
    return lambda record: fitted.transform(frames[id(record)])


def main(way: str, source: str, rows: int) -> None:
    table = ds.dataset(source).head(rows + 1000, columns=CONTS + CATS)
    records = table[rows:].to_pylist()[: 1000 if way == "nvtab" else 150]
    serve, seconds = globals()[way](table[:rows], records), []
    for record in records[:20] + records:
        start = time.perf_counter()
        serve(record)
        seconds.append(time.perf_counter() - start)
    print(*(f"{1000 * each:.2f}" for each in np.percentile(seconds[20:], [50, 99])))


def first(saved: str) -> None:
    import nvtab as nvt

    nvt.Workflow.load(saved).transform_row(json.loads(Path(saved, "record.json").read_text()))


if __name__ == "__main__":
    if sys.argv[1] == "first":
        first(sys.argv[2])
    else:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
