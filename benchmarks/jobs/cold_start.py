"""Prints the seconds of `import nvtab`, and of a small click-log job run twice.

python cold_start.py IN_DIR OUT_DIR
"""

import importlib
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    start = time.perf_counter()
    importlib.import_module("nvtab")
    print(f"{time.perf_counter() - start:.2f}")
    for name in ("first", "second"):
        importlib.import_module("nvtab_clicks").main(Path(sys.argv[1]), Path(sys.argv[2], name))
