"""Runs contenders in turn, each in a process of its own, and reports them side by side."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).parent / "jobs"


@dataclass(frozen=True)
class Result:
    """Medians, except for the peak. `seconds` is the job's own clock, started after imports."""

    seconds: float
    process_seconds: float
    peak_bytes: int
    output: Path

    @property
    def output_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.output.rglob("*"))


def generated(folder: Path, script: str, *options: object) -> Path:
    """Input data, made once and kept."""
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        subprocess.run([sys.executable, JOBS / script, draft, *map(str, options)], check=True)
        draft.rename(folder)
    return folder


def run_script(script: str, *arguments: object) -> tuple[list[str], float, int]:
    """The words that it printed, its seconds and its peak memory."""
    os.sync()  # so that nobody pays for flushing the previous contender's output
    start = time.perf_counter()
    command = [sys.executable, JOBS / script, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{script} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return printed.split(), time.perf_counter() - start, peak


def _run_once(command: Sequence[str], source: Path, output: Path) -> tuple[float, float, int]:
    shutil.rmtree(output, ignore_errors=True)
    printed, seconds, peak = run_script(command[0], source, output, *command[1:])
    return float(printed[-1]), seconds, peak


def compare(
    title: str, contenders: Mapping[str, Sequence[str]], source: Path, outputs: Path, rounds: int
) -> dict[str, Result]:
    """Alternate the contenders. The first runs once more beforehand, to compile its kernels."""
    folders = {name: outputs / f"out_{i}" for i, name in enumerate(contenders)}
    first = next(iter(contenders))
    _run_once(contenders[first], source, folders[first])
    runs: dict[str, list[tuple[float, float, int]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, command in contenders.items():
            runs[name].append(_run_once(command, source, folders[name]))
    print(f"\n{title}\n\n| | Job, s | Each run | With start-up, s | Peak, GB | Output, MB |")
    print(f"{'|---' * 6}|")
    results = {}
    for name, measured in runs.items():
        seconds, whole, peaks = zip(*measured, strict=True)
        result = results[name] = Result(
            statistics.median(seconds), statistics.median(whole), max(peaks), folders[name]
        )
        print(
            f"| {name} | {result.seconds:.1f} | {', '.join(f'{s:.1f}' for s in seconds)} "
            f"| {result.process_seconds:.1f} | {result.peak_bytes / 1e9:.2f} "
            f"| {result.output_bytes / 1e6:.0f} |"
        )
    return results


def report_speedup(results: Mapping[str, Result]) -> None:
    """The first contender against the fastest of the others."""
    (name, ours), *peers = results.items()
    peer, theirs = min(peers, key=lambda item: item[1].seconds)
    ratios = [theirs.seconds / ours.seconds, theirs.process_seconds / ours.process_seconds]
    words = "is {:.2f} times as fast as" if ratios[0] >= 1 else "takes {:.2f} times as long as"
    job, whole = ratios if ratios[0] >= 1 else (1 / ratio for ratio in ratios)
    print(f"\n{name} {words.format(job)} {peer} ({whole:.2f} with start-up).", flush=True)
