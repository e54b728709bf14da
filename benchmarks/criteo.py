"""The click-log job on your own Criteo parquet, whose columns are label, I1-I13 and C1-C26."""

import argparse
import contextlib
import time
from collections.abc import Sequence
from typing import Any

import nvtab as nvt
from nvtab.ops import Categorify, Clip, FillMissing, LogOp, Normalize

CONTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data-path", required=True, help="a folder, glob or URL of parquet files")
    add("--out-path", required=True, help="gets the folders data and workflow")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--scheduler", help="the address of a running Dask scheduler")
    where("--workers", type=int, help="start so many local workers; by default use threads")
    where("--devices", help="start a dask-cuda worker on each of these GPUs, as 0,1")
    add("--threads-per-worker", type=int, default=1, help="for --workers (%(default)s)")
    add("--memory-limit", default="auto", help="of each local worker, as 8GB")
    add("--part-size", help="a partition's size in memory, as 128MB")
    add("--shuffle", default="PER_WORKER", choices=["NONE", *nvt.io.Shuffle.__members__])
    add("--freq-limit", type=int, default=0, help="keep the ids that occur so often")
    add("--out-files-per-proc", type=int, help="output files for each worker")
    add("--scratch", help="storage that all workers share, for large vocabularies")
    add("--profile", metavar="HTML", help="write Dask's performance report; needs bokeh")
    add("--overwrite", action="store_true", help="replace earlier output")
    options = parser.parse_args(arguments)
    if options.profile and not (options.scheduler or options.workers or options.devices):
        parser.error("--profile needs --scheduler, --workers or --devices")
    return options


def connect(options: argparse.Namespace, stack: contextlib.ExitStack) -> Any:
    if not (options.scheduler or options.workers or options.devices):
        return None
    from distributed import Client, LocalCluster, performance_report

    cluster, local = options.scheduler, {"memory_limit": options.memory_limit, **LOOPBACK}
    if options.devices:
        from dask_cuda import LocalCUDACluster

        cluster = stack.enter_context(LocalCUDACluster(options.devices, **local))
    elif options.workers:
        sizes = {"n_workers": options.workers, "threads_per_worker": options.threads_per_worker}
        cluster = stack.enter_context(LocalCluster(**sizes, **local))
    client = stack.enter_context(Client(cluster))
    if options.profile:
        import bokeh  # noqa: F401  # to fail now, not after the job

        stack.enter_context(performance_report(options.profile))
    return client


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    with contextlib.ExitStack() as stack:
        client, start = connect(options, stack), time.perf_counter()
        cpu = False if options.devices else None
        data = nvt.Dataset(options.data_path, "parquet", part_size=options.part_size, cpu=cpu)
        workflow = nvt.Workflow(
            cat_names=CATS,
            cont_names=CONTS,
            label_name=["label"],
            client=client,
            scratch=options.scratch,
        )
        workflow.add_cont_feature([FillMissing(), Clip(min_value=0), LogOp()])
        workflow.add_cont_preprocess(Normalize())
        workflow.add_cat_preprocess(Categorify(freq_threshold=options.freq_limit))
        written = workflow.apply(
            data,
            output_path=f"{options.out_path}/data",
            shuffle=None if options.shuffle == "NONE" else options.shuffle,
            out_files_per_proc=options.out_files_per_proc,
            overwrite=options.overwrite,
        )
        seconds, rows = time.perf_counter() - start, written.num_rows
        workflow.save(f"{options.out_path}/workflow")
        ids = sum(size for size, _ in nvt.get_embedding_sizes(workflow).values())
        print(f"{rows:,} rows in {data.npartitions:,} partitions, with {ids:,} ids")
        print(f"{seconds:.1f} s to fit, transform and write: {rows / seconds:,.0f} rows a second")


if __name__ == "__main__":
    main()
