"""Loaders beside their peers, in rows a second over one shuffled epoch."""

import statistics
from pathlib import Path

from benchmarks.harness import run_script


def compare(encoded: Path, records: Path, rounds: int) -> None:
    contenders = {
        "TorchAsyncItr": ["load_epoch.py", "torch", encoded],
        "TorchAsyncItr, a tenth of the files": ["load_epoch.py", "torch_tenth", encoded],
        "Hand-written torch loop": ["torch_loop.py", encoded],
        "Row-by-row DataLoader": ["load_epoch.py", "rows", encoded],
        "KerasSequenceLoader": ["load_epoch.py", "keras", encoded],
        "KerasSequenceLoader through tf.data": ["load_epoch.py", "keras_in_tf", encoded],
        "tf.data over TFRecords": ["load_epoch.py", "tfrecords", records],
    }
    run_script(*contenders["TorchAsyncItr, a tenth of the files"])  # compiles the kernels
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, command in contenders.items():
            runs[name].append(run_script(*command))

    print("\nLoaders\n\n| | Million rows/s | Each run | Peak, GB |\n|---|---|---|---|")
    rates = {}
    for name, measured in runs.items():
        each = [float(printed[0]) / 1e6 for printed, _, _ in measured]
        rates[name], peak = statistics.median(each), max(peak for _, _, peak in measured)
        shown = ", ".join(f"{rate:.2f}" for rate in each)
        print(f"| {name} | {rates[name]:.2f} | {shown} | {peak / 1e9:.2f} |")
    limit = statistics.median(float(run[0][1]) for run in runs["Hand-written torch loop"])
    print(f"\nDecoding alone in pyarrow gives {limit / 1e6:.1f} million rows a second.")
    for ours, theirs in [
        ("TorchAsyncItr", "Hand-written torch loop"),
        ("KerasSequenceLoader", "tf.data over TFRecords"),
        ("KerasSequenceLoader through tf.data", "tf.data over TFRecords"),
    ]:
        print(f"{ours} is {rates[ours] / rates[theirs]:.1f} times as fast as: {theirs}.")
    whole = [name for name in runs if name.startswith(("Keras", "tf.")) or name == "TorchAsyncItr"]
    if len({tuple(printed[1:]) for name in whole for printed, _, _ in runs[name]}) > 1:
        raise SystemExit("The loaders gave different rows.")
    print("Their row counts and sums of C1 agree.", flush=True)
