"""How time and memory grow with the vocabulary, the partitions and each axis of a job."""

import shutil
import statistics
from collections.abc import Mapping
from pathlib import Path

from benchmarks.harness import generated, run_script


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


def hot_key(rows: int, source: Path, outputs: Path) -> None:
    seconds, peak = run_script("nvtab_hot_key.py", source, outputs / "hot_key", "1GB")[0]
    print(
        f"\nRolling windows over {rows:,} events, a third of them on one key, take {seconds} s on "
        f"two workers of 1 GB, with a peak of {peak} GB. No worker restarted, and that key's "
        "features are right.",
        flush=True,
    )


# For each axis of `nvtab_growth.py`, its title and its usual size.
AXES = {
    "columns": ("Columns", 200),
    "list_ops": ("One-column ops, list API", 100),
    "graph_ops": ("One-column ops, graph API", 100),
    "chained_ops": ("Ops in one chain", 100),
    "files": ("Files", 200),
    "keys": ("Distinct keys", 1_000_000),
    "folders": ("Keys of `partition_on`", 100),
    "list_length": ("List length", 20),
    "padded_length": ("Padded length", 100),
    "text_length": ("Length of repeated texts", 500),
    "joined_rows": ("Rows joined to vectors", 100_000),
}


def growth(click_logs: Mapping[int, Path], data: Path, outputs: Path, rounds: int) -> None:
    """Run a job for each axis at its usual size and at ten times that."""
    target = outputs / "growth"
    jobs = {"Rows": {rows: ["nvtab_clicks.py", log, target] for rows, log in click_logs.items()}}
    for axis, (title, usual) in AXES.items():
        jobs[title] = {}
        for size in (usual, 10 * usual):
            source = generated(data / f"growth_{axis}_{size}", "nvtab_growth.py", axis, size)
            jobs[title][size] = ["nvtab_growth.py", source, axis, size, target]
    print(f"\nGrowth\n\n| Axis | Sizes | Job, s | Times as long | Peak, GB |\n{'|---' * 5}|")
    for title, commands in jobs.items():
        runs = {size: [] for size in commands}
        for _ in range(rounds):
            for size, command in commands.items():
                shutil.rmtree(target, ignore_errors=True)
                runs[size].append(run_script(*command))
        seconds = [statistics.median(float(run[0][-1]) for run in each) for each in runs.values()]
        cells = [
            " to ".join(f"{size:,}" for size in runs),
            " to ".join(f"{each:.2f}" for each in seconds),
            f"{seconds[1] / seconds[0]:.1f}",
            " to ".join(f"{max(run[2] for run in each) / 1e9:.2f}" for each in runs.values()),
        ]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def graph() -> None:
    print(
        "\nA Criteo-sized graph\n\n| Partitions | Fit: tasks, s | Write: tasks, s |\n|---|---|---|"
    )
    for partitions in (1_000, 10_000):
        fit_tasks, fit_seconds, tasks, seconds = run_script("nvtab_graph.py", partitions)[0]
        print(f"| {partitions:,} | {fit_tasks}, {fit_seconds} | {tasks}, {seconds} |", flush=True)
