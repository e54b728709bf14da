"""nvtab beside its peers. Run nothing else on the machine meanwhile.

python -m benchmarks.run [NAME ...] [--rows N] [--rounds N] [--data DIR] [--plot FILE]
"""

import argparse
import compileall
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import latency, loading, scaling
from benchmarks.agreement import check_apart
from benchmarks.harness import Result, compare, generated, report_speedup, run_script

_CLICK_SCRIPTS = {name: [f"{name.lower()}_clicks.py"] for name in ("nvtab", "Polars", "DuckDB")}
_LIMIT = "Decoding and encoding alone"


@dataclass(frozen=True)
class Bench:
    rows: int
    rounds: int
    data: Path
    outputs: Path
    plot: Path | None

    def race(
        self,
        title: str,
        source: Path,
        contenders: Mapping[str, Sequence[str]],
        tolerance: float = 1e-5,
    ) -> dict[str, Result]:
        results = compare(title, contenders, source, self.outputs, self.rounds)
        rivals = {name: result for name, result in results.items() if name != _LIMIT}
        report_speedup(rivals)
        ours, *peers = rivals.values()
        for peer in peers:
            check_apart(ours.output, peer.output, tolerance)
        print("The outputs agree.", flush=True)
        return results

    def click_log(self, ids: str, rows: int, *options: str) -> Path:
        folder = self.data / "_".join(["clicks", ids, str(rows), *options]).replace("--", "")
        return generated(folder, "make_clicks.py", "--rows", rows, "--ids", ids, *options)

    def event_log(self) -> Path:
        return generated(self.data / f"events_{self.rows}", "make_events.py", "--rows", self.rows)

    def clicks(self) -> None:
        # nvtab goes first in each round, so its output is there for the limit to encode.
        scripts = {**_CLICK_SCRIPTS, _LIMIT: ["codec_limit.py", str(self.outputs / "out_0")]}
        seconds = {}
        for ids in ("int", "hex"):
            title = f"Click log, {ids} ids"
            results = self.race(title, self.click_log(ids, self.rows), scripts)
            seconds[title] = {name: result.seconds for name, result in results.items()}
        if self.plot:
            run_script("plot_clicks.py", self.plot, json.dumps(seconds))

    def other_data(self) -> None:
        fewer = {
            n: ["fewer_columns.py", s.removesuffix(".py")] for n, (s,) in _CLICK_SCRIPTS.items()
        }
        for kind, rows, scripts in [
            ("movielens", self.rows * 2, fewer),
            ("mixed", self.rows // 2, _CLICK_SCRIPTS),
            ("uniform", self.rows // 2, _CLICK_SCRIPTS),
        ]:
            source = generated(self.data / f"{kind}_{rows}", "make_other_logs.py", kind, rows)
            self.race(f"The click-log job on {rows:,} rows: {kind}", source, scripts)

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

    def past(self) -> None:
        ways = {f"Polars, {way}": ["polars_past.py", way] for way in ("rolling", "over")}
        self.race("Rolling windows", self.event_log(), {"nvtab": ["nvtab_past.py"], **ways})

    def hot_key(self) -> None:
        rows = 10 * self.rows
        source = generated(self.data / f"hot_{rows}", "make_events.py", "--rows", rows, "--hot-key")
        scaling.hot_key(rows, source, self.outputs)

    def state(self) -> None:
        rows = self.rows * 5 // 2  # so that nearly all of the million users have come
        source = generated(self.data / f"events_{rows}", "make_events.py", "--rows", rows)
        latency.with_state(source, self.rounds)

    def csv(self) -> None:
        source = self.click_log("hex", self.rows, "--csv")
        self.race("Click log from CSV, hex ids", source, _CLICK_SCRIPTS)

    def no_dictionaries(self) -> None:
        source = self.click_log("int", self.rows, "--plain")
        self.race("Click log with no dictionaries, int ids", source, _CLICK_SCRIPTS)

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
        logs = {rows: self.click_log("int", rows) for rows in (self.rows // 4, self.rows * 5 // 2)}
        scaling.growth(logs, self.data, self.outputs, self.rounds)

    def workers(self) -> None:
        scripts = {"2 workers": ["nvtab_clicks.py", "2"], "Threads": ["nvtab_clicks.py"]}
        scripts["1 worker"] = ["nvtab_clicks.py", "1"]
        self.race("Click log on single-threaded workers", self.click_log("int", self.rows), scripts)

    def graph(self) -> None:
        scaling.graph()

    def serving(self) -> None:
        latency.serving(self.click_log("int", self.rows), self.rows, self.outputs, self.rounds)

    def start(self) -> None:
        latency.cold_start(self.click_log("int", 1000), self.outputs)


NAMES = [
    *("clicks", "no_dictionaries", "other_data", "encoding", "sessions", "past", "hot_key", "csv"),
    *("shuffle", "loaders", "vocabularies", "growth", "workers", "graph", "serving", "state"),
    "start",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, help="keep the generated input in this folder")
    parser.add_argument("--plot", type=Path, help="draw the result of `clicks` in this file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    # As pip does on installing, which it has done for the peers.
    compileall.compile_dir(Path(__file__).parents[1] / "nvtab", quiet=1)
    with tempfile.TemporaryDirectory(prefix="nvtab-bench-") as scratch:
        data = options.data or Path(scratch)
        bench = Bench(options.rows, options.rounds, data, Path(scratch), options.plot)
        for name in options.names or NAMES:
            getattr(bench, name)()


if __name__ == "__main__":
    main()
