import datetime as dt
import sys
import uuid
from decimal import Decimal

import fastavro
import pytest

import nvtab as nvt
from nvtab.errors import DataError, MissingExtraError
from tests.helpers import values
from tests.io.files import ids


def put_avro(path, types, records, **options):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema = {"type": "record", "name": "Row", "namespace": "shop", "fields": fields}
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        fastavro.writer(file, schema, records, **options)
    return path


def test_avro_types_keep_their_values(tmp_path):
    place = {"type": "record", "name": "Place", "fields": [{"name": "x", "type": "int"}]}
    money = {"type": "bytes", "logicalType": "decimal", "scale": 2}
    now = dt.datetime(2024, 5, 1, 12, tzinfo=dt.UTC)
    columns = {
        "id": (["null", "long"], [2**53 + 1, None]),
        "kind": ({"type": "enum", "name": "Kind", "symbols": ["A", "B"]}, ["B", "A"]),
        "tags": ({"type": "array", "items": "string"}, [["a"], []]),
        "home": (place, [{"x": 1}, {"x": 2}]),
        "work": (["null", "Place"], [None, {"x": 3}]),
        "at": ({"type": "long", "logicalType": "timestamp-millis"}, [now, now]),
        "day": ({"type": "int", "logicalType": "date"}, [now.date()] * 2),
        "price": ({**money, "precision": 9}, [Decimal("1.25")] * 2),
        "huge": ({**money, "precision": 50}, [Decimal("1.25")] * 2),
        "key": ({"type": "string", "logicalType": "uuid"}, [str(uuid.UUID(int=1))] * 2),
    }
    records = [{name: cells[i] for name, (_, cells) in columns.items()} for i in range(2)]
    path = put_avro(tmp_path / "x.avro", {n: kind for n, (kind, _) in columns.items()}, records)
    assert values(nvt.Dataset(path)) == {name: cells for name, (_, cells) in columns.items()}


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_avro_blocks_make_partitions_in_order(codec, tmp_path, any_client, monkeypatch):
    monkeypatch.setattr("nvtab.io.formats.avro._FRAGMENT_BYTES", 500)
    for day, kind in enumerate(["int", "long"]):
        records = [{"id": i} for i in range(1000 * day, 1000 * day + 1000)]
        path = tmp_path / f"day={day}/x.avro"
        put_avro(path, {"id": kind}, records, codec=codec, sync_interval=100)
    put_avro(tmp_path / "day=2/x.avro", {"id": "long"}, [])
    dataset = nvt.Dataset(tmp_path, npartitions=7, client=any_client)
    assert values(dataset) == {"id": list(range(2000)), "day": [0] * 1000 + [1] * 1000}


def test_avro_cut_anywhere_in_a_block_is_named(tmp_path):
    records = [{"id": 1}] * 200
    path = put_avro(tmp_path / "x.avro", {"id": "long"}, records, sync_interval=100)
    whole, block = path.read_bytes(), 2 + 2 + 100 + 16
    for lost in (1, 20, block - 3, block - 2, block - 1, len(whole) - 10):
        path.write_bytes(whole[:-lost])
        with pytest.raises(DataError, match="x.avro is cut short"):
            ids(path)


@pytest.mark.parametrize("kind", [["null", "long", "string"], ["null", "Row"]])
def test_field_that_cannot_be_a_column_is_named_and_can_be_left_out(kind, tmp_path):
    path = put_avro(tmp_path / "x.avro", {"id": "long", "odd": kind}, [{"id": 1, "odd": None}])
    with pytest.raises(DataError, match="'odd' in .*x.avro.*columns="):
        ids(path)
    assert ids(path, columns=["id"]) == [1]


def test_missing_avro_extra_is_named(tmp_path, monkeypatch):
    path = put_avro(tmp_path / "x.avro", {"id": "long"}, [])
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(MissingExtraError, match="extra 'avro'"):
        nvt.Dataset(path)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ({"type": "string", "logicalType": "timestamp-millis"}, "noon"),
        ({"type": "int", "logicalType": "timestamp-micros"}, 5),
        ({"type": "long", "logicalType": "date"}, 5),
        ({"type": "double", "logicalType": "decimal", "precision": 4, "scale": 2}, 0.5),
        ({"type": "bytes", "logicalType": "decimal", "precision": 1, "scale": 2}, b"a"),
        ({"type": "bytes", "logicalType": "decimal"}, b"a"),
        ({"type": "fixed", "name": "F", "size": 1, "logicalType": "decimal", "precision": 9}, b"a"),
        ({"type": "fixed", "name": "F", "size": 12, "logicalType": "duration"}, b"a" * 12),
        ({"type": "long", "logicalType": ["uuid"]}, 5),
    ],
    ids=str,
)
def test_a_logical_type_that_does_not_suit_gives_its_base_type(kind, value, tmp_path):
    # fastavro would not write these, so their key is given its name afterwards.
    disguised = {key.replace("logicalType", "logicalTypo"): each for key, each in kind.items()}
    path = put_avro(tmp_path / "x.avro", {"x": ["null", disguised]}, [{"x": value}])
    assert b"logicalTypo" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"logicalTypo", b"logicalType"))
    assert values(nvt.Dataset(path)) == {"x": [value]}


def test_avros_nanoseconds_and_fixed_uuids_keep_their_meaning(tmp_path):
    types = {
        "at": {"type": "long", "logicalType": "local-timestamp-nanos"},
        "key": {"type": "fixed", "name": "Key", "size": 16, "logicalType": "uuid"},
    }
    path = put_avro(tmp_path / "x.avro", types, [{"at": 5, "key": uuid.UUID(int=1).bytes}])
    found = values(nvt.Dataset(path))
    assert (found["at"][0].nanosecond, found["key"]) == (5, [uuid.UUID(int=1)])
