"""What `make test-cuda` runs. Each part has a time limit, and all write to one file."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from nvtab.backend import gpu_backend

ROOT = Path(__file__).parents[2]
# Most of the tests' time goes to compiling CuPy's kernels, which processes can share out.
_PROCESSES = str(min(os.cpu_count() or 1, 8))
_TESTS = ["-q", "-rfE", "--tb=short", "-n", _PROCESSES, "-m", "gpu", "tests/gpu"]
PARTS = {
    "nvtab doctor": (["-m", "nvtab", "doctor"], 130),
    "Contracts, the torch loader and training": (["-m", "pytest", *_TESTS], 270),
    "The click log, beside the CPU": (["-m", "benchmarks.gpu"], 170),
}


def run(parts, results):
    """Return whether all parts passed. The file is whole after each, in case this is cut off."""
    results.write_text(f"make test-cuda, {time.strftime('%Y-%m-%d %H:%M %Z')}\n")
    verdicts = []
    for title, (arguments, seconds) in parts.items():
        start = time.monotonic()
        with results.open("a") as file:
            print(f"\n== {title}", file=file, flush=True)
            # `timeout` ends the whole group of processes, and gives 124.
            command = ["timeout", "--kill-after=5", str(seconds), sys.executable, "-u", *arguments]
            code = subprocess.call(command, cwd=ROOT, stdout=file, stderr=subprocess.STDOUT)
            verdicts.append({0: "passed", 124: "OUT OF TIME"}.get(code, "FAILED"))
            line = f"== {title}: {verdicts[-1]} after {time.monotonic() - start:.0f} s"
            print(line, file=file)
        print(line, flush=True)
    return set(verdicts) == {"passed"}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    results = parser.parse_args(arguments).results
    if problem := gpu_backend().problem:  # or else every test would be skipped, and pass
        sys.exit(f"make test-cuda needs a GPU, but {problem}.")
    has_passed = run(PARTS, results)
    print(f"The results are in {results}.")
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
