"""How time and memory grow with the vocabulary, the rows and the partitions."""

import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import run_script


def large_vocabulary(title: str, source: Path, outputs: Path) -> None:
    print(f"\n{title}\n\n| | Fit, s | Save and load, s | Transform, s | Shards | Worker peak, GB |")
    print(f"{'|---' * 6}|")
    digests = set()
    for name, limit in (("Two workers of 1 GB", "1GB"), ("Threads, no limit", "none")):
        shutil.rmtree(outputs / "ids", ignore_errors=True)
        *cells, digest = run_script("nvtab_ids.py", source, outputs / "ids", limit)[0]
        digests.add(digest)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if len(digests) > 1:
        raise SystemExit("The two runs gave different ids.")
    print("\nNo worker restarted, and the ids are the same.")


def growth(sources: Sequence[Path], outputs: Path, rounds: int) -> None:
    runs = {source: [] for source in sources}
    for _ in range(rounds):
        for source in sources:
            shutil.rmtree(outputs / "growth", ignore_errors=True)
            runs[source].append(run_script("nvtab_clicks.py", source, outputs / "growth"))
    print("\nGrowth\n\n| Input | Job, s | Peak, GB | Indexed vocabularies, GB |\n|---|---|---|---|")
    seconds = [statistics.median(float(run[0][-1]) for run in runs[s]) for s in sources]
    for source, median in zip(sources, seconds, strict=True):
        peak, tables = max(run[2] for run in runs[source]), float(runs[source][0][0][0])
        print(f"| {source.name} | {median:.1f} | {peak / 1e9:.2f} | {tables / 1e9:.2f} |")
    print(f"\nTen times the rows take {seconds[1] / seconds[0]:.1f} times as long.", flush=True)


def graph() -> None:
    print(
        "\nA Criteo-sized graph\n\n| Partitions | Fit: tasks, s | Write: tasks, s |\n|---|---|---|"
    )
    for partitions in (1_000, 10_000):
        fit_tasks, fit_seconds, tasks, seconds = run_script("nvtab_graph.py", partitions)[0]
        print(f"| {partitions:,} | {fit_tasks}, {fit_seconds} | {tasks}, {seconds} |", flush=True)
