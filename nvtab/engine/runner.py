"""Running the passes of a schedule that learn something: one job for each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nvtab.backend import Backend, Batch
from nvtab.engine.collect import SAMPLE_ROWS, as_frame
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions, first_rows
from nvtab.engine.reshaped import sized_for
from nvtab.engine.stages import Edges, add_edges, open_pipeline
from nvtab.engine.statistics import run_scans
from nvtab.engine.tasks import dask, tree
from nvtab.engine.workers import Workers
from nvtab.graph.blame import blaming
from nvtab.graph.passes import (
    CountPass,
    EdgePass,
    FramePass,
    Measurement,
    Pass,
    SamplePass,
    ScanPass,
    SurveyPass,
)
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import StepKey
from nvtab.graph.schedule import schedule_measurements
from nvtab.schema import with_nullable_types
from nvtab.stats import FrameStatistic, SampleStatistic

Results = dict[Measurement, Any]


def measure(
    plan: Plan, measurements: Sequence[Measurement], flow: Flow, workers: Workers
) -> list[Any]:
    """Return the result of each measurement. None of them may wait for another."""
    columns = [ref for each in measurements for ref in each.refs.values()]
    flow = sized_for(flow, plan, columns, *{each.row_set for each in measurements})
    passes = schedule_measurements(plan, measurements, flow.known(workers))
    results = run_passes(plan, passes, flow, workers, {}, is_fit=False)
    return [results[each] for each in measurements]


def run_passes(
    plan: Plan,
    passes: Sequence[Pass],
    flow: Flow,
    workers: Workers,
    halos: dict[StepKey, Any],
    is_fit: bool = True,
) -> Results:
    """Run passes in order. What edge passes find is put in `halos`, for later calls too."""
    results: Results = {}
    for each in passes:
        if isinstance(each, SurveyPass):
            flow.survey(workers)
        elif isinstance(each, CountPass):
            flow.row_counts(workers)
        else:
            with flow.job(workers) as job:
                job.is_fit = is_fit and not isinstance(each, SamplePass)
                edges = {key: job.share("halos", {key: found}) for key, found in halos.items()}
                match each:
                    case EdgePass():
                        halos.update(*job.run("Edges", [add_edges(job, flow, each, edges)]))
                    case FramePass():
                        results[each.measurement] = _run_own_fit(job, flow, each, edges)
                    case SamplePass():
                        results.update(_run_samples(job, flow, each, edges, results))
                    case ScanPass():
                        job.local_scratch.clear_abandoned()
                        results.update(run_scans(job, flow, plan, each, edges))
    return results


def _run_own_fit(job: Job, flow: Flow, each: FramePass, edges: Edges) -> SampleStatistic:
    """Return what is left to settle on a sample."""
    request, partitions = each.measurement.request, open_pipeline(job, flow, each.pipeline, edges)
    assert isinstance(request, FrameStatistic)
    frame = as_frame(job, partitions, with_nullable_types(each.measurement.schema))
    with blaming(each.measurement.label), job.executor.as_default():
        return request.compute(frame, lambda lazy: dask.compute(lazy)[0])


def _run_samples(
    job: Job, flow: Flow, each: SamplePass, edges: Edges, left_to_settle: Mapping[Measurement, Any]
) -> Results:
    results: Results = {}
    unsettled = {m: left_to_settle.get(m, m.request) for m in each.measurements}
    partitions = open_pipeline(job, flow, each.pipeline, edges)
    for sample in _samples(job, partitions, each.pipeline.shuffles):
        for measurement, request in list(unsettled.items()):
            own = sample.with_columns({n: sample[s] for n, s in measurement.slots.items()}).plain()
            with blaming(measurement.label, sample.origin):
                results[measurement], is_settled = _measure_sample(job, request, own)
            if is_settled:
                del unsettled[measurement]
        if not unsettled:
            break
    return results


def _samples(job: Job, partitions: Partitions, are_shuffled: bool) -> Iterator[Batch]:
    """Yield the first rows; and then each partition, for a function that gave only nulls."""
    if are_shuffled:  # all are asked at once, as asking again would shuffle again
        streams = (partitions.stream([index]) for index in range(partitions.count))
        heads = [job.add("head", first_rows, stream, SAMPLE_ROWS) for stream in streams]
        few = tree(heads, lambda some: job.add("head", first_rows, some, SAMPLE_ROWS))
        yield from job.run("Sampling", [job.add("head", first_rows, few, SAMPLE_ROWS)])
    else:
        yield job.executor.head(job, partitions, SAMPLE_ROWS)
    yield from job.executor.stream(job, partitions, 1)


def _measure_sample(job: Job, request: SampleStatistic, sample: Batch) -> tuple[Any, bool]:
    """Measure on the workers' backend: a function written for cuDF must not be handed pandas."""
    if sample.backend is job.workers.backend:
        return request.measure(sample)
    task = job.add("sample", _measure_on, job.share("sample", request), sample, job.workers.backend)
    return job.run("Sampling", [task])[0]


def _measure_on(request: SampleStatistic, sample: Batch, backend: Backend) -> tuple[Any, bool]:
    return request.measure(sample.on(backend))
