"""Moving rows between partitions. Each is split by the backend, and its pieces travel whole."""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, starmap

import pyarrow as pa
from dask.task_spec import List, Task, TaskRef

from nvtab.backend import Array, ArrayColumn, Backend, Batch
from nvtab.engine import dask_shuffle
from nvtab.engine.flow import Parts
from nvtab.engine.job import Job
from nvtab.engine.pieces import Cut, unpacked

# Gives each row of a partition, whose number it is told, a destination below the count.
Router = Callable[[Batch, int, int], Array]
_Contents = list[list[tuple[str, int, int]]]  # for each destination: file, offset and size

# The pieces, their concatenation and an op's output may all be alive at once.
_IN_MEMORY_SHARE = 16
# Beyond this many pieces, two rounds with few large pieces beat one with many small ones.
_MOST_PIECES = 200**2
_DESTINATION = "\0destination"


def route_by_keys(keys: Sequence[str], batch: Batch, index: int, count: int) -> Array:
    hashes = batch.backend.hash_rows([batch[key] for key in keys])
    return ((hashes >> 32).view("int64") * count) >> 32


def route_at_random(seed: int, batch: Batch, index: int, count: int) -> Array:
    places = batch.backend.xp.arange(batch.num_rows, dtype="int64") + (index << 40)
    return batch.backend.draw(places, seed, count)


def exchange(job: Job, parts: Parts, router: Router, count: int | None = None) -> Parts:
    """Rows that meet in a partition keep their order."""
    count = count or parts.count
    if count == parts.count == 1:
        return parts
    if parts.count * count <= _MOST_PIECES:
        return _move(job, parts, router, count)
    # Sources mix within blocks of `width`, by destination modulo `width`; then the blocks mix.
    width = math.isqrt(min(parts.count, count))
    marked = parts.map(_marked, router, count, each=range(parts.count))
    halfway = _move(job, marked, partial(_within_block, width), -(-parts.count // width) * width)
    return _move(job, halfway, _as_marked, count).map(_unmarked)


def _marked(batch: Batch, router: Router, count: int, index: int) -> Batch:
    destinations = ArrayColumn(router(batch, index, count).astype("int32"))
    return batch.with_columns({**batch, _DESTINATION: destinations})


def _as_marked(batch: Batch, index: int, count: int) -> Array:
    return batch.backend.numbers(batch[_DESTINATION]).values


def _within_block(width: int, batch: Batch, index: int, count: int) -> Array:
    return _as_marked(batch, index, count) % width + index // width * width


def _unmarked(batch: Batch) -> Batch:
    return batch.select(name for name in batch if name != _DESTINATION)


def _move(job: Job, parts: Parts, router: Router, count: int) -> Parts:
    workers = job.workers
    is_local = workers.client is None and not job.is_lazy
    runs = parts.runs(workers.threads if is_local else parts.count)
    splits = [Task(None, _split, parts.stream(run), run, router, count) for run in runs]
    if not is_local:
        joined = dask_shuffle.shuffle(job, splits, count, parts.backend)
    elif parts.nbytes < workers.memory_per_thread * workers.threads // _IN_MEMORY_SHARE:
        joined = _in_memory(job, splits, count)
    else:
        joined = _through_files(job, splits, count, parts.backend)
    return Parts.of_results(joined, parts.nbytes, parts.backend)


def _split(
    batches: Iterable[Batch], run: Sequence[int], router: Router, count: int
) -> Iterator[Cut]:
    for source, batch in zip(run, batches, strict=True):
        order, offsets = batch.backend.group_order(router(batch, source, count), count)
        yield Cut(source, replace(batch.take(order), origin=""), offsets.tolist())


def _in_memory(job: Job, splits: Sequence[Task], count: int) -> list[TaskRef]:
    made = List(*(job.add("shuffle-split", list, split) for split in splits))
    arrived = job.add("shuffle", _by_destination, made, count)
    return [job.add("shuffle-join", _join, arrived, place) for place in range(count)]


def _by_destination(
    runs: Sequence[Sequence[Cut]], count: int
) -> list[list[tuple[Batch, int, int]]]:
    arrived: list[list[tuple[Batch, int, int]]] = [[] for _ in range(count)]
    for cut in chain.from_iterable(runs):
        for place, start, stop in cut.spans():
            arrived[place].append((cut.rows, start, stop))
    return arrived


def _join(arrived: Sequence[Sequence[tuple[Batch, int, int]]], place: int) -> Batch:
    return Batch.concat([rows.slice(start, stop) for rows, start, stop in arrived[place]])


def _through_files(job: Job, splits: Sequence[Task], count: int, backend: Backend) -> list[TaskRef]:
    paths = [f"{job.local_scratch()}/{uuid.uuid4().hex}" for _ in splits]
    spills = (job.add("shuffle-split", _spill, *pair) for pair in zip(splits, paths, strict=True))
    contents = job.add("shuffle", _contents, List(*spills), paths, count)
    return [job.add("shuffle-join", _fetch, contents, place, backend) for place in range(count)]


def _spill(cuts: Iterable[Cut], path: str) -> list[tuple[int, int, int]]:
    """Returns each piece's destination, offset and size."""
    with open(path, "wb") as file:
        pieces = (piece for cut in cuts for piece in cut.packed())
        return [(place, file.tell(), file.write(data)) for place, data in pieces]


def _contents(
    spilled: Sequence[Sequence[tuple[int, int, int]]], paths: Sequence[str], count: int
) -> _Contents:
    contents: _Contents = [[] for _ in range(count)]
    for path, entries in zip(paths, spilled, strict=True):
        for place, offset, size in entries:
            contents[place].append((path, offset, size))
    return contents


def _fetch(contents: _Contents, place: int, backend: Backend) -> Batch:
    def read(path: str, offset: int, size: int) -> pa.Buffer:
        with pa.OSFile(path) as file:
            file.seek(offset)
            return file.read_buffer(size)

    return unpacked(starmap(read, contents[place]), backend)
