"""The tasks of a LookBack stage. No task holds more than a few partitions, whatever the keys.

The partitions are parked, and only keys, times and the values looked at are shuffled. The outputs
are then sent back to the rows that they belong to.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column
from nvtab.backend.columns import all_valid, code_type
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle import places
from nvtab.engine.shuffle.borders import SOURCE, sample_of
from nvtab.engine.shuffle.routing import marked, shuffle_marked
from nvtab.engine.shuffle.time_slices import HASH, TIME, TimeSlices
from nvtab.engine.tasks import List, TaskRef
from nvtab.graph.pipeline import ORIGINAL_PLACE, LookBack
from nvtab.graph.windows import Windows
from nvtab.stats.events import Events, Questions, Timeline

# For each of the windows' members, condensed events as rows with their keys, HASH and TIME.
Condensed = list[Batch]

_A_COPY = -1  # the original place of a row that is only there to be seen


def look_back(job: Job, partitions: Partitions, stage: LookBack) -> Partitions:
    """Return the partitions with the outputs of the stage's steps beside those that it carries."""
    timelines = Windows.of(stage.steps)
    if partitions.count == 1:
        return partitions.map(_in_one_partition, job.share("windows", timelines))
    parked, *inputs = partitions.parked_apart(job, [stage.carried, *(t.inputs for t in timelines)])
    types = {ref.slot: ref.schema.arrow_type for s in stage.steps for ref in s.writes.values()}
    outputs = [_outputs(job, *each) for each in zip(inputs, timelines, strict=True)]
    return parked.zipped(outputs).map(_with_outputs, job.share("windows", types))


def _outputs(job: Job, parked: Partitions, windows: Windows) -> Partitions:
    shared, numbers = job.share("windows", windows), range(parked.count)
    samples = parked.map(_sample, shared, each=numbers).gathered(job, "past-sample")
    slices = job.add("past-slices", TimeSlices.of, samples, windows.edges, parked.count)
    arrived = shuffle_marked(job, parked.map(_sent, shared, slices, each=numbers)).parked(job)
    condensed = _add_condensed(job, arrived, shared, slices)
    answers = arrived.map(_answered, shared, slices, condensed, each=numbers)
    return shuffle_marked(job, answers).parked(job)


def _add_condensed(job: Job, arrived: Partitions, windows: TaskRef, slices: TaskRef) -> TaskRef:
    parts = [
        job.add("past-condense", _condensed, arrived.stream([index]), windows, slices, index)
        for index in range(arrived.count)
    ]
    return job.add("past-condensed", _joined, List(*parts))


def _in_one_partition(batch: Batch, timelines: Sequence[Windows]) -> Batch:
    made = {slot: column for each in timelines for slot, column in each.apply(batch).items()}
    return batch.with_columns({**batch, **made})


def _with_outputs(batches: Sequence[Batch], types: Mapping[str, pa.DataType]) -> Batch:
    own, *returned = batches
    columns = dict(own)
    for each in returned:
        places.require_same_rows(each.num_rows, own.num_rows)
        for slot, column in places.in_original_order(each).items():
            columns[slot] = own.backend.cast(column, types[slot])
    return own.with_columns(columns)


def _position(batch: Batch, windows: Windows) -> tuple[Array, Array, Array | None]:
    """Return each row's hash and time, and whether it has a key and a time at all."""
    keys, times = windows.keys_of(batch), windows.times_of(batch)
    valid = all_valid(times.valid, *map(batch.backend.valid, keys))
    return batch.backend.hash_rows(keys).view("int64"), times.values, valid


def _sample(batch: Batch, windows: Windows, index: int) -> Batch:
    sample = sample_of(batch.select([*windows.keys, windows.time]), index)
    hashes, times, valid = _position(replace(sample, origin=batch.origin), windows)
    own = {name: sample[name] for name in sample if name not in batch}
    sample = sample.with_columns({**own, HASH: ArrayColumn(hashes), TIME: ArrayColumn(times)})
    return sample if valid is None else sample.take(batch.backend.xp.flatnonzero(valid))


def _of_cut_keys(batch: Batch, windows: Windows, slices: TimeSlices) -> Array:
    """Return the rows whose keys are cut into slices."""
    hashes, _, valid = _position(batch, windows)
    return slices.rows_of_cut_keys(hashes, valid, batch.backend)


def _sent(batch: Batch, windows: Windows, slices: TimeSlices, index: int) -> Batch:
    """Return the rows, and copies of those that later slices must see, with their destinations."""
    backend, xp = batch.backend, batch.backend.xp
    hashes, times, valid = _position(batch, windows)
    # A row with a null key or time needs no other, so it stays where it is.
    firsts = backend.fill_array(ArrayColumn(slices.first_partitions(hashes, backend), valid), index)
    cut = slices.rows_of_cut_keys(hashes, valid, backend)
    placement = slices.placement(hashes[cut], times[cut], backend)
    firsts[cut] = slices.homes(placement, index, backend)
    copied, destinations = placement.copies(backend)
    # Put in order here, so that the columns are gathered only once.
    destinations = xp.concatenate([firsts, destinations], dtype="int32")
    taken, _ = backend.group_order(destinations, slices.count)
    destinations, copies = backend.gather(destinations, taken), xp.flatnonzero(taken >= len(firsts))
    taken[copies] = cut[copied[taken[copies] - len(firsts)]]
    keys = _narrowed(batch.select(windows.keys), backend)
    sent = Batch({**batch.select(windows.inputs), **keys}, batch.num_rows, backend).take(taken)
    taken[copies] = _A_COPY
    origins = {
        ORIGINAL_PLACE: places.narrowed(ArrayColumn(taken), backend),
        SOURCE: ArrayColumn(xp.full(len(taken), index, code_type(slices.count))),
    }
    sent = sent.with_columns({**sent.plain(), **origins})
    return marked(sent, destinations)


def _condensed(
    batches: Iterable[Batch], windows: Windows, slices: TimeSlices, index: int
) -> Condensed | None:
    """Condense each run of a slice's own rows that every other slice sees alike."""
    if not slices.has_a_slice(index):
        return None
    (batch,) = batches
    backend, xp = batch.backend, batch.backend.xp
    rows = _of_cut_keys(batch, windows, slices)
    batch = batch.take(rows[places.places_of(batch)[rows] != _A_COPY])
    timeline = windows.timeline(batch)
    ordered, keys = windows.rows(timeline, batch), timeline.index.keys()
    hashes, groups = backend.hash_rows(keys).view("int64"), timeline.questions.groups
    placement = slices.placement(hashes[groups], ordered.times, backend)
    # These only rise along a key's rows, so their sum changes whenever one of them does.
    marks = sum(placement.reached, placement.first + placement.last)
    starts_a_run = xp.ones(len(ordered) + 1, bool)
    starts_a_run[1:-1] = (marks[1:] != marks[:-1]) | (groups[1:] != groups[:-1])
    runs, found = replace(ordered, offsets=xp.flatnonzero(starts_a_run)), []
    for member, events in windows.events(runs):
        few = member.window.condensed(events).last(member.window.events_seen)
        owners = groups[runs.offsets[:-1]][few.groups]
        columns = {f"\0key {i}": backend.take(key, owners) for i, key in enumerate(keys)}
        columns |= {HASH: ArrayColumn(hashes[owners]), TIME: ArrayColumn(few.times)}
        found.append(Batch({**few.columns, **columns}, len(few), backend))
    return found


def _joined(parts: Sequence[Condensed | None]) -> Condensed:
    return list(map(Batch.concat, zip(*filter(None, parts), strict=True)))


def _answered(
    batch: Batch, windows: Windows, slices: TimeSlices, condensed: Condensed, index: int
) -> Batch:
    """Return the outputs of a partition's own rows, with their original places."""
    backend, timeline = batch.backend, windows.timeline(batch)
    origins = batch.select([ORIGINAL_PLACE, SOURCE])
    if not slices.has_a_slice(index):  # as the rows came, they are in order of their homes
        return _to_send(
            timeline.restored(_narrowed(windows.answers(timeline, batch), backend)), origins
        )
    origins = origins.take(timeline.order)
    own, asking = backend.xp.flatnonzero(places.places_of(origins) != _A_COPY), timeline.questions
    questions = Questions(asking.groups[own], backend.numbers(backend.take(asking.times, own)))
    raw, made = _raw_rows(batch, timeline, windows, slices), dict[str, Column]()
    for (member, events), rows in zip(windows.events(raw), condensed, strict=True):
        others = _seen_condensed(rows.on(backend), timeline, windows, slices, index)
        events = Events.merged([events, others.with_columns(others.rows.select(events.columns))])
        made |= member.answers(events, questions)
    return _to_send(_narrowed(made, backend), origins.take(own))


def _narrowed(columns: Mapping[str, Column], backend: Backend) -> dict[str, Column]:
    return {slot: places.narrowed(column, backend) for slot, column in columns.items()}


def _to_send(outputs: Mapping[str, Column], origins: Batch) -> Batch:
    answers = origins.with_columns({**outputs, ORIGINAL_PLACE: origins[ORIGINAL_PLACE]})
    return marked(answers, origins.backend.numbers(origins[SOURCE]).values)


def _raw_rows(batch: Batch, timeline: Timeline, windows: Windows, slices: TimeSlices) -> Events:
    """Return the rows but for those on a border, which are seen only condensed."""
    rows, backend = windows.rows(timeline, batch), batch.backend
    hashes = backend.hash_rows(timeline.index.keys()).view("int64")
    is_raw = backend.xp.ones(len(rows), bool)
    for key, time in slices.cut_at(hashes, backend):
        start, stop = int(rows.offsets[key]), int(rows.offsets[key + 1])
        is_raw[start:stop] &= rows.times[start:stop] != time
    return rows.where(is_raw)


def _seen_condensed(
    rows: Batch, timeline: Timeline, windows: Windows, slices: TimeSlices, index: int
) -> Events:
    """Return the condensed events of a partition's keys, but for those that it has raw."""
    backend = rows.backend
    hashes, times = (backend.numbers(rows[name]).values for name in (HASH, TIME))
    groups = timeline.index.find([rows[f"\0key {i}"] for i in range(len(windows.keys))])
    is_raw = slices.placement(hashes, times, backend).is_raw_in(index)
    seen = backend.xp.flatnonzero((groups >= 0) & ~is_raw)
    return Events.sorted(groups[seen], len(timeline.index), times[seen], rows.take(seen))
