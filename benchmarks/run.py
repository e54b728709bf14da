"""nvtab beside its peers. Run nothing else on the machine meanwhile.

python -m benchmarks.run [NAME ...] [--rows N] [--rounds N] [--data DIR]
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import loading, scaling
from benchmarks.agreement import check_apart
from benchmarks.harness import compare, generated, report_speedup, run_script


@dataclass(frozen=True)
class Bench:
    rows: int
    rounds: int
    data: Path
    outputs: Path

    def race(
        self,
        title: str,
        source: Path,
        contenders: Mapping[str, Sequence[str]],
        tolerance: float = 1e-5,
    ) -> None:
        results = compare(title, contenders, source, self.outputs, self.rounds)
        report_speedup(results)
        ours, *peers = results.values()
        for peer in peers:
            check_apart(ours.output, peer.output, tolerance)
        print("The outputs agree.", flush=True)

    def click_log(self, ids: str, rows: int, *options: str) -> Path:
        folder = self.data / "_".join(["clicks", ids, str(rows), *options]).replace("--", "")
        return generated(folder, "make_clicks.py", "--rows", rows, "--ids", ids, *options)

    def event_log(self) -> Path:
        return generated(self.data / f"events_{self.rows}", "make_events.py", "--rows", self.rows)

    def clicks(self) -> None:
        scripts = {name: [f"{name.lower()}_clicks.py"] for name in ("nvtab", "Polars", "DuckDB")}
        for ids in ("int", "hex"):
            self.race(f"Click log, {ids} ids", self.click_log(ids, self.rows), scripts)

    def encoding(self) -> None:
        ways = {f"Polars, {way}": ["polars_encoding.py", way] for way in ("streaming", "windows")}
        # Each side draws its own folds, so the encodings agree only on average.
        tolerance = 5 / self.rows**0.5
        self.race(
            "Target encoding", self.event_log(), {"nvtab": ["nvtab_encoding.py"], **ways}, tolerance
        )

    def sessions(self) -> None:
        ways = {f"Polars, {way}": ["polars_sessions.py", way] for way in ("streaming", "in-memory")}
        self.race("Sessions", self.event_log(), {"nvtab": ["nvtab_sessions.py"], **ways})

    def csv(self) -> None:
        scripts = {"nvtab": ["nvtab_clicks.py"], "Polars": ["polars_clicks.py"]}
        source = self.click_log("hex", self.rows, "--csv")
        self.race("Click log from CSV, hex ids", source, scripts)

    def shuffle(self) -> None:
        scripts = {"Shuffle.FULL": ["nvtab_rewrite.py", "FULL"], "No shuffle": ["nvtab_rewrite.py"]}
        source = self.click_log("int", self.rows * 5 // 2)
        self.race("Rewriting a click log", source, scripts)

    def loaders(self) -> None:
        encoded = self.data / f"encoded_{self.rows}"
        if not encoded.exists():
            run_script("nvtab_clicks.py", self.click_log("int", self.rows), encoded)
        records = generated(self.data / f"records_{self.rows}", "make_tfrecords.py", encoded)
        loading.compare(encoded, records, self.rounds)

    def vocabularies(self) -> None:
        for kind, rows in (("int", self.rows * 15 // 2), ("text", self.rows * 5 // 2)):
            source = generated(self.data / f"ids_{kind}_{rows}", "make_ids.py", kind, rows)
            scaling.large_vocabulary(f"{rows:,} distinct {kind} ids", source, self.outputs)

    def growth(self) -> None:
        sources = [self.click_log("int", rows) for rows in (self.rows // 4, self.rows * 5 // 2)]
        scaling.growth(sources, self.outputs, self.rounds)

    def workers(self) -> None:
        scripts = {f"{n} workers": ["nvtab_clicks.py", str(n)] for n in (2, 1)}
        self.race("Click log on single-threaded workers", self.click_log("int", self.rows), scripts)

    def graph(self) -> None:
        scaling.graph()


NAMES = [
    *("clicks", "encoding", "sessions", "csv", "shuffle", "loaders"),
    *("vocabularies", "growth", "workers", "graph"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, help="keep the generated input in this folder")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    with tempfile.TemporaryDirectory(prefix="nvtab-bench-") as scratch:
        bench = Bench(options.rows, options.rounds, options.data or Path(scratch), Path(scratch))
        for name in options.names or NAMES:
            getattr(bench, name)()


if __name__ == "__main__":
    main()
