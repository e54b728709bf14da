import struct
import sys

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import nvtab as nvt
from nvtab import ops
from nvtab.errors import DataError, MissingExtraError
from tests.clusters import Cluster
from tests.helpers import values
from tests.io.files import ids


@pytest.fixture(params=[16, 1 << 22], ids=["a range a record", "one range"])
def any_ranges(request, monkeypatch):
    monkeypatch.setattr("nvtab.io.formats.ranges.RANGE_BYTES", request.param)


def example(row):
    """None makes a feature that has no type."""
    message = tf.train.Example()
    for name, cell in row.items():
        feature = message.features.feature[name]
        for each in [] if cell is None else cell if isinstance(cell, list) else [cell]:
            kind = {int: "int64_list", float: "float_list"}.get(type(each), "bytes_list")
            getattr(feature, kind).value.append(each.encode() if isinstance(each, str) else each)
    return message.SerializeToString()


def put_examples(path, rows, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            writer.write(row if isinstance(row, bytes) else example(row))
    return path


def test_features_get_the_shape_and_type_that_hold_every_record(tmp_path, any_ranges):
    rows = [
        {"id": 2**63 - 1, "city": "Tromsø", "raw": b"a\0", "seen": [7], "x": 0.5},
        {},
        {"id": -1, "city": "", "raw": b"\xff", "seen": [8, 9], "x": None, "late": 3, "no": None},
    ]
    data = nvt.Dataset(put_examples(tmp_path / "a.tfrecord", rows))
    assert values(data) == {
        "city": ["Tromsø", None, ""],
        "id": [2**63 - 1, None, -1],
        "late": [None, None, 3],
        "no": [None] * 3,
        "raw": [b"a\0", None, b"\xff"],
        "seen": [[7], [], [8, 9]],
        "x": [0.5, None, None],
    }
    assert data.schema["x"].dtype == pa.float32()


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_those_written_however_they_are_cut(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr("nvtab.io.formats.ranges.RANGE_BYTES", int(random.integers(500, 2000)))
    columns = {
        "id": [int(each) for each in random.integers(-(2**63), 2**63, 100)],
        "tags": [list(map(str, random.integers(0, 9, random.integers(4)))) for _ in range(100)],
        "x": [float(x) if x < 0.5 else None for x in random.random(100, "float32")],
    }
    rows = [{k: v[i] for k, v in columns.items() if v[i] not in (None, [])} for i in range(100)]
    path = put_examples(tmp_path / "a.tfrecords", rows, "GZIP" if seed else None)
    assert values(nvt.Dataset(path, npartitions=seed + 2)) == columns


@pytest.mark.parametrize("name", ["a.tfrecord.gz", "a.tfrec", "a-train.tfrecord-00000-of-00001"])
def test_usual_names_are_known_among_their_side_files(name, tmp_path):
    put_examples(tmp_path / name, [{"id": 1}], "GZIP")
    for side in ("features.json", "label.labels.txt"):
        (tmp_path / side).write_text("{}")
    assert ids(tmp_path) == [1]


def test_a_plain_file_that_starts_like_gzip_is_read(tmp_path):
    path = put_examples(tmp_path / "a.tfrecord", [{"id": 1, "pad": "x" * 559_865}])
    assert path.read_bytes().startswith(b"\x1f\x8b\x08")
    assert ids(path) == [1]


def test_a_list_stays_a_list_where_no_record_has_two_values(tmp_path):
    train = put_examples(tmp_path / "a.tfrecord", [{"seen": ["a", "a", "b"]}])
    valid = put_examples(tmp_path / "b.tfrecord", [{"seen": ["b"]}, {}])
    workflow = nvt.Workflow(["seen"] >> ops.Categorify()).fit(nvt.Dataset(train))
    assert values(workflow.transform(nvt.Dataset(valid))) == {"seen": [[4], []]}
    assert values(nvt.Dataset(valid, dtypes={"seen": "list<string>"})) == {"seen": [["b"], []]}
    assert values(nvt.Dataset(tmp_path)) == {"seen": [["a", "a", "b"], ["b"], []]}


def test_a_feature_of_two_types_is_named_and_can_be_left_out(tmp_path, any_ranges):
    path = put_examples(tmp_path / "a.tfrecord", [{"id": 1, "x": 1}, {"id": 2, "x": 0.5}])
    with pytest.raises(DataError, match="'x' is int64 in .*a.tfrecord, but float32.*columns="):
        ids(path)
    assert ids(path, columns=["id"]) == [1, 2]


def test_records_that_are_no_examples_are_refused(tmp_path):
    sequence = tf.train.SequenceExample()
    sequence.context.feature["id"].int64_list.value.append(1)
    sequence.feature_lists.feature_list["seen"].feature.add().int64_list.value.append(2)
    other = tf.compat.v1.Event(wall_time=1.5, file_version="x")
    for records, cause in [
        ([{"id": 1}, sequence.SerializeToString()], "SequenceExample"),
        ([{"id": 1}, b"some text"], "at byte 31 is no tf.train.Example"),
        ([other.SerializeToString()], "is no tf.train.Example"),
    ]:
        with pytest.raises(DataError, match=f"a.tfrecord.*{cause}"):
            ids(put_examples(tmp_path / "a.tfrecord", records))


def test_any_changed_byte_and_any_cut_within_a_record_is_named(tmp_path):
    path = put_examples(tmp_path / "a.tfrecord", [{"id": 1}, {"id": 2}])
    whole = path.read_bytes()
    second = 16 + struct.unpack_from("<Q", whole)[0]
    for at in range(second + 1, len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(DataError, match="a.tfrecord is .*corrupt"):
                ids(path)


def test_missing_tensorflow_extra_is_named(tmp_path, monkeypatch):
    path = put_examples(tmp_path / "a.tfrecord", [])
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.delitem(sys.modules, "nvtab.io.formats.tfrecord_parser", raising=False)
    monkeypatch.delattr("nvtab.io.formats.tfrecord_parser", raising=False)
    with pytest.raises(MissingExtraError, match="extra 'tensorflow'"):
        nvt.Dataset(path)


def test_a_worker_reads_records_and_leaves_its_devices_for_the_user_to_set_up(tmp_path):
    def set_up_devices():
        import tensorflow as tf

        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        # This fails once TensorFlow has taken its devices.
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], halves
        )
        return len(tf.config.list_logical_devices("CPU"))

    path = put_examples(tmp_path / "a.tfrecord", [{"id": i} for i in range(9)], "GZIP")
    with Cluster(tmp_path, workers=1) as cluster:  # the shared one is spared TensorFlow's memory
        assert ids(path, client=cluster.client, npartitions=2) == list(range(9))
        assert list(cluster.client.run(set_up_devices).values()) == [2]


def test_a_list_is_empty_also_in_a_file_that_has_no_value_for_it(tmp_path):
    put_examples(tmp_path / "a.tfrecord", [{"id": [1], "seen": [5, 6]}])
    put_examples(tmp_path / "b.tfrecord", [{"id": [2], "seen": []}])
    assert values(nvt.Dataset(tmp_path)) == {"id": [1, 2], "seen": [[5, 6], []]}
