"""Hashes and look-ups in an exported file."""

import datetime as dt
import decimal
import struct
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xxhash

import nvtab as nvt
from nvtab import ops
from nvtab.backend import ArrayColumn
from nvtab.export import graph, indexes, lookups, runtime
from tests.engine.test_sharding import NODES, TRAIN, VALID, fitted_tables
from tests.export.exported import assert_equals_transform, exported, fitted, session_of

BUCKETS = 2**31 - 1


def texts(count, seed):
    """Of each length up to four stripes, from characters of one to four bytes."""
    rng = np.random.default_rng(seed)
    edges = [0, 10, 0x7F, 0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]
    points = [*edges, *range(32, 127), *rng.integers(0xE000, 0x110000, 30)]
    mixed = ["".join(map(chr, rng.choice(points, size))) for size in rng.integers(0, 50, count)]
    return [*mixed, *("ab"[seed] * size for size in range(130))]


def hashed(values):
    data = pa.table({"x": values})
    return exported(fitted(data, ["x"] >> ops.HashBucket(BUCKETS)), data)["x"].to_pylist()


def test_text_is_hashed_as_xxhash_does():
    given = texts(300, 0)
    assert hashed(given) == [xxhash.xxh64_intdigest(each.encode()) % BUCKETS for each in given]


def test_floats_are_hashed_by_their_bits_unless_they_are_whole():
    powers = np.ldexp(1.0, np.r_[-1074:0, 64:1024])
    near = [powers, np.nextafter(powers[1:], 0), np.nextafter(powers, np.inf), [np.inf, 0.1]]
    given = [x for x in np.concatenate(near).tolist() if x % 1 or x >= 2**64]
    given += [-x for x in given]
    assert hashed(given) == [xxhash.xxh64_intdigest(struct.pack("<d", x)) % BUCKETS for x in given]
    whole = [0, -1, 2**63, -(2**63)]
    words = [xxhash.xxh64_intdigest((n % 2**64).to_bytes(8, "little")) % BUCKETS for n in whole]
    assert hashed([-0.0, *map(float, whole[1:])]) == words


def keys():
    """Two tables of each kind of key. The second has values that the first lacks."""
    columns = {
        pa.int8(): [-128, 0, 127, 5],
        pa.uint16(): [0, 65_535, 9, 1],
        pa.int64(): [-(2**63), 2**63 - 1, 2**53 + 1, 2**53],
        pa.uint64(): [2**64 - 1, 2**63, 7, 0],
        pa.float32(): [0.1, -0.0, np.inf, 3.0],
        pa.float64(): [1.5, 1e-310, 0.0, float(struct.unpack("<q", struct.pack("<d", 1.5))[0])],
        pa.bool_(): [True, True, True, False],
        pa.string(): ["", "None", "a\0b", "a"],
        pa.date32(): [-1, 0, 20_000, 1],
        pa.timestamp("s", "Asia/Tokyo"): [-1, 0, 10**9, 1],
        pa.timestamp("ns"): [-1000, 0, 10**18, 1000],
        pa.duration("ms"): [-1, 0, 5, 1],
        pa.decimal128(9, 2): list(map(decimal.Decimal, ["0.10", "1", "-7.25", "0.11"])),
        pa.decimal128(18, 0): list(map(decimal.Decimal, [2**53 + 1, 0, -1, 2**53])),
    }
    served = pa.table({str(t): pa.array([*cells, None], t) for t, cells in columns.items()})
    return served.take([0, 1, 1, 2, 4]), served


def test_keys_of_every_type_are_found_and_hashed():
    known, served = keys()
    names, known = known.column_names, known.append_column("y", pa.array([1.0, 2, 3, 4, 5]))
    pairs = [list(each) for each in zip(names, names[1:], names[3:], strict=False)]
    workflow = fitted(
        known,
        names >> ops.Categorify(num_buckets=1000),
        names >> ops.HashBucket(BUCKETS) >> ops.Rename(postfix="_hash"),
        names >> ops.TargetEncoding("y"),
        names >> ops.Rename(postfix="_as_it_is"),
        pairs >> ops.Categorify(encode_type="combo"),
    )
    assert_equals_transform(workflow, served, known)


def test_keys_match_a_table_of_another_type_by_value():
    side = pa.table({"f": [1.0, 2.5, 300.0, None], "i": [1, 2**40, 44, None], "v": [1, 2, 3, 4]})
    data = pa.table(
        {"n": pa.array([1, 2, 44, 0, None], pa.int8()), "x": [1, 2.0**40, 44.5, 0, None]}
    )
    workflow = fitted(
        data,
        ["n"] >> ops.JoinExternal(side, "n", on_ext="f", columns_ext="v") >> ops.Rename(str.upper),
        ["x"] >> ops.JoinExternal(side, "x", on_ext="i", columns_ext="v"),
    )
    found = exported(workflow, data)
    assert found["V"].to_pylist() == [1, None, None, None, 4]
    assert found["v"].to_pylist() == [1, 2, None, None, 4]


def test_null_is_not_found_among_keys_whose_mask_hides_none(monkeypatch):
    def index_of(keys, types):
        return indexes.index_of([ArrayColumn(k.values, np.ones(len(k), bool)) for k in keys], types)

    monkeypatch.setattr(lookups, "index_of", index_of)
    data, side = pa.table({"k": [2, None]}), pa.table({"k": [1, 2], "v": [10, 20]})
    workflow = fitted(data, ["k"] >> ops.JoinExternal(side, "k"))
    assert exported(workflow, data)["v"].to_pylist() == [20, None]


@pytest.mark.parametrize("step", [1, 2**32, 4207 * 4209])
def test_every_key_of_a_patterned_vocabulary_has_its_id(step):
    given = pa.table({"id": np.arange(-2000, 2000) * step})
    workflow = fitted(given.take(np.arange(0, 4000, 2)), ["id"] >> ops.Categorify())
    expected = [3 + row // 2 if row % 2 == 0 else 2 for row in range(4000)]
    assert exported(workflow, given)["id"].to_pylist() == expected


def test_uuids_come_as_text():
    ids = pa.array([uuid.UUID(int=n * 2**100).bytes for n in (11, 2, 3)] + [None], pa.uuid())
    data = pa.table({"id": ids})
    workflow = fitted(data[:2], ["id"] >> ops.Categorify(), ["id"] >> ops.Rename(postfix="_kept"))
    session = session_of(workflow)
    found = runtime.run(session, data, workflow.output_schema)
    assert found["id"].to_pylist() == [4, 3, 2, 1]
    assert found["id_kept"].to_pylist() == ids.storage.to_pylist()
    with pytest.raises(Exception, match="a UUID must be in lower case"):
        session.run(None, {"id": np.array([str(uuid.UUID(int=11 * 2**100)).upper()], object)})


def test_text_with_the_hash_of_a_key_is_still_unseen(monkeypatch):
    known = pa.table({"x": ["Oslo", "Rome"]})
    monkeypatch.setattr(indexes, "MOST_ENCODER_KEYS", 0)
    oslo = xxhash.xxh64_intdigest(b"Oslo")
    monkeypatch.setattr("nvtab.export.hashes._avalanche", lambda state: state * 0 + oslo)
    data = pa.table({"x": ["Oslo", "Olso", "Osl", "OsloRome", "", "Oslo" * 9]})
    assert (
        exported(fitted(known, ["x"] >> ops.Categorify()), data)["x"].to_pylist() == [3] + [2] * 5
    )


def test_large_tables_lie_beside_the_file_and_are_replaced_with_it(monkeypatch, tmp_path):
    monkeypatch.setattr(graph, "MOST_BYTES_IN_ONE_FILE", 10_000)
    monkeypatch.setattr(indexes, "MOST_ENCODER_KEYS", 100)
    known = pa.table({"text": texts(2000, 0), "id": np.arange(2130) * 7})
    data = pa.table({"text": texts(2000, 0)[::2] + texts(935, 1), "id": np.arange(2130)})
    path, other = tmp_path / "a.onnx", tmp_path / "a.onnx.backup.data"
    other.touch()
    for rows in (known[:1000], known):
        workflow = fitted(rows, ["text", "id"] >> ops.Categorify())
        workflow.to_onnx(path)
    assert len(set(tmp_path.iterdir()) - {path, other}) == 1 and other.exists()
    assert path.stat().st_size < 100_000 < known["text"].nbytes
    moved = tmp_path.rename(tmp_path.with_name("moved"))
    session = runtime.open_session(moved / "a.onnx")
    for rows in (data, data[:0]):
        found = runtime.run(session, rows, workflow.output_schema)
        assert found.to_pydict() == workflow.transform(rows).to_pydict()


@pytest.mark.usefixtures("little_memory")
def test_sharded_tables_are_exported_whole():
    workflow = fitted(nvt.Dataset(TRAIN, npartitions=2), NODES["shared keys"])
    assert all(hasattr(table, "shards") for table in fitted_tables(workflow))
    assert_equals_transform(workflow, pa.Table.from_pandas(VALID))


@pytest.mark.parametrize(
    ("unit", "exact", "tolerance", "is_sharded"),
    [("s", True, None, False), ("ns", False, "40s", False), ("s", False, "40s", True)],
)
def test_join_as_of_equals_pandas(unit, exact, tolerance, is_sharded, monkeypatch):
    rng = np.random.default_rng(0)

    def events(count, unit):
        times = pd.to_datetime(np.sort(rng.integers(-300, 300, count)), unit="s").as_unit(unit)
        return pd.DataFrame({"item": rng.zipf(1.5, count) % 9, "at": times})

    prices, data = events(200, unit).assign(price=rng.random(200)), events(300, "us")
    data["at"] += pd.to_timedelta(rng.integers(-1, 2, 300), "us")
    data = data.sort_values("at", ignore_index=True)
    if is_sharded:
        monkeypatch.setattr("nvtab.engine.sorting._IN_MEMORY_SHARE", 2**62)
        monkeypatch.setattr("nvtab.stats.versions._SHARD_BYTES", 1000)
    op = ops.JoinAsOf(nvt.Dataset(prices), "item", "at", tolerance=tolerance, exact=exact)
    assert ("firsts" in op.df_ext["versions"]) == is_sharded
    expected = pd.merge_asof(
        data,
        prices.astype({"at": "datetime64[us]"}),
        on="at",
        by="item",
        allow_exact_matches=exact,
        tolerance=tolerance and dt.timedelta(seconds=40),
    )
    found = exported(fitted(data, ["item"] >> op), pa.Table.from_pandas(data))
    np.testing.assert_array_equal(found["price"], expected["price"])
