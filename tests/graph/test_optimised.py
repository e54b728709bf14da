"""Dictionary codes and fused chains against plain columns and single steps, on random graphs."""

import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.backend import CodedColumn
from nvtab.backend.columns import flat_values
from nvtab.backend.cpu.parquet import page_reader
from nvtab.custom import ArrayColumn, ColumnOp, Moments
from nvtab.errors import NvtabError
from nvtab.graph import optimize

ROWS = 240
# The last value of each is only in rows that the Dataset's filter drops. So it stays in the
# file's dictionary with no row to use it, where it would raise, warn or move a statistic.
POOLS = {
    "small": pa.array([0, 1, 5, 127, None, -128], pa.int8()),
    "count": pa.array([0, 3, 8_191, 8_192, 70_000, None, -(2**31)], pa.int32()),
    "signed": pa.array([-5, -1, 0, 2, None, 2**53 + 1]),
    "huge": pa.array([2**53 + 1, 2**62, 0, None, -7]),
    "unsigned": pa.array([0, 7, 2**40, 2**64 - 1], pa.uint64()),
    "single": pa.array([-0.0, 0.0, 0.1, 1e-7, 2.5, np.nan, None, -3e38], pa.float32()),
    "double": pa.array([-0.999, 1e-300, 0.1, 1e9, None, -np.inf]),
    "endless": pa.array([np.inf, 1.0, -1.0, None, -1e300]),
    "empty": pa.array([None, None, -9], pa.int32()),
    "digits": pa.array(["1", "20", "300", None, "no number"]),
    "words": pa.array(["", "a", "a|b", "é|longer than eight", None, "unused"]),
    "time": pa.array([0, 86_400_000, 10**12, None, 2**62], pa.timestamp("ms")),
}
NUMBERS = list(POOLS)[:9]


@dataclass(frozen=True)
class PlainMoments(Moments):
    def partial(self, batch):
        assert type(batch[self.columns[0]]) is ArrayColumn
        return super().partial(batch)


@dataclass(frozen=True)
class Centred(ColumnOp):
    """A user's op and statistic, which know nothing of codes."""

    def statistics(self, step):
        return {"moments": PlainMoments((step.column.name,))}

    def output_column(self, step):
        return step.column.with_values("float64")

    def transform(self, step, values, backend):
        with np.errstate(invalid="ignore"):
            centred = values.values.astype("float64") - step.stats["moments"]["min"]
        return ArrayColumn(centred, values.valid)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def usual_chain(rng):
    chain = [
        pick(rng, ops.FillMissing(pick(rng, 0, -1, 0.1, 300, 1e39)), ops.FillMedian()),
        ops.Clip(*pick(rng, (0,), (0.5, 1e4), (None, 3), (-200, 2**40))),
        ops.LogOp(),
        pick(rng, ops.Normalize(), ops.NormalizeMinMax(), ops.Normalize(out_dtype="float64")),
    ]
    return [op for op in chain if rng.random() < 0.7]


def ending(rng):
    return pick(
        rng,
        [],
        [ops.Categorify()],
        [ops.Categorify(freq_threshold=45, num_buckets=3)],
        [ops.HashBucket(7)],
        [ops.JoinGroupby(cont_cols=["count"], stats=["count", "min", "mean"])],
        [ops.TargetEncoding("label", kfold=3)],
    )


def branch(rng):
    name = pick(rng, *NUMBERS, *NUMBERS, "digits", "words", "words", "time")
    if name == "words":
        chain = pick(rng, [], [ops.FillMissing("none")], [ops.Split("|"), ops.Categorify()])
        return [name], chain if len(chain) > 1 else chain + ending(rng)
    if name == "time":
        return [name], pick(rng, [ops.DateParts(["year", "hour"])], ending(rng))
    first = [ops.Cast("int32")] if name == "digits" else []
    middle = pick(rng, [], [], [ops.Bucketize([0, 2.5])], [Centred()], [ops.LambdaOp(abs)])
    chain = first + usual_chain(rng)
    # A mean may differ in its last bit, which a hash or a bucket would make a whole id of.
    is_rounded = any(isinstance(op, ops.Normalize) for op in chain)
    return [name], chain if is_rounded else chain + middle + ending(rng)


def graph(rng):
    node = nvt.ColumnSelector(["label", "time"]) >> ops.Rename(postfix="_as_is")
    for number in range(3):
        side, chain = branch(rng)
        for place, op in enumerate(chain):
            side = side >> op
            if rng.random() < 0.1:  # a second reader, which must keep the chain apart
                node += side >> ops.Rename(postfix=f"_{number}_{place}")
        node += side >> ops.Rename(postfix=f"_{number}")
    crossed = rng.choice(list(POOLS), 2, replace=False).tolist()
    node += pick(
        rng, crossed >> ops.HashedCross(11), [crossed] >> ops.Categorify(encode_type="combo")
    )
    grouped = ops.Groupby("time_as_is", "label_as_is", ["first", "count"])
    return pick(
        rng, node, node, node >> ops.Filter(lambda f: f["label_as_is"] > 0), node >> grouped
    )


def outcome(node, data, seed, folder):
    """The fitted schema, the warnings and the shuffled rows; or the kind of error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # of what other tests left to collect
        try:
            workflow = nvt.Workflow(node)
            shuffle = [nvt.io.Shuffle.PER_PARTITION, nvt.io.Shuffle.PER_WORKER, "FULL"][seed % 3]
            workflow.fit_transform(data).to_parquet(folder, shuffle=shuffle, seed=seed)
        except NvtabError as error:
            return type(error), None, None
    return workflow.output_schema, {str(each.message) for each in caught}, pq.read_table(folder)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(page_reader, "_LEAST_VALUES", 0)


def files(rng, folder):
    """The same filtered rows from a file with dictionaries, and from one that has none."""
    kept = rng.random(ROWS) < 0.9
    columns = {
        name: pool.take(np.where(kept, rng.integers(0, len(pool) - 1, ROWS), len(pool) - 1))
        for name, pool in POOLS.items()
    }
    table = pa.table({**columns, "label": rng.integers(0, 2, ROWS), "kept": kept})
    # pyarrow reads a file in this codec, and so gives no codes.
    for name, options in (
        ("coded", {}),
        ("plain", {"use_dictionary": False, "compression": "gzip"}),
    ):
        pq.write_table(table, folder / name, row_group_size=ROWS // 3, **options)
        yield nvt.Dataset(
            folder / name, engine="parquet", filters=[("kept", "==", True)], npartitions=2
        )


def test_the_coded_file_has_entries_that_no_row_uses(tmp_path, small_chunks):
    coded, plain = (
        nvt.engine.compute(data._flow, list(POOLS), data._workers())
        for data in files(np.random.default_rng(0), tmp_path)
    )
    for name in POOLS:
        assert len(set(coded[name].codes.tolist())) < len(coded[name].entries)
        assert not isinstance(flat_values(plain[name]), CodedColumn)


@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in (0, 40, 80)])
def test_a_random_graph_gives_the_same_optimised_and_plain(seeds, tmp_path, small_chunks):
    refused = 0
    for seed in seeds:
        rng, folder = np.random.default_rng(seed), tmp_path / str(seed)
        folder.mkdir()
        (coded, plain), node = files(rng, folder), graph(rng)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(optimize, "REWRITES", ())
            *said, expected = outcome(node, plain, seed, folder / "expected")
        refused += expected is None
        for number, data in enumerate((coded, plain)):
            *says, found = outcome(node, data, seed, folder / str(number))
            assert says == said, seed
            for name in expected.column_names if expected else ():
                assert_same(found[name], expected[name], f"{name} with seed {seed}")
    assert refused < len(seeds) / 2


def assert_same(found, expected, what):
    if pa.types.is_floating(expected.type):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6, err_msg=what)
    else:
        assert found.equals(expected), what
