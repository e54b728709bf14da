"""The click-log job of polars_clicks.py in nvtab, with default settings and a shuffle.

python nvtab_clicks.py IN_DIR OUT_DIR
"""

import sys
import time
from pathlib import Path

import nvtab as nvt
from nvtab.ops import Categorify, Clip, FillMissing, LogOp, Normalize

CONTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]


def main(source_dir: Path, out_dir: Path) -> None:
    start = time.perf_counter()
    workflow = nvt.Workflow(cat_names=CATS, cont_names=CONTS, label_name=["label"])
    workflow.add_cont_feature([FillMissing(), Clip(min_value=0), LogOp()])
    workflow.add_cont_preprocess(Normalize())
    workflow.add_cat_preprocess(Categorify())
    shuffle = nvt.io.Shuffle.PER_PARTITION
    workflow.apply(nvt.Dataset(source_dir), shuffle=shuffle, output_path=out_dir)
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
