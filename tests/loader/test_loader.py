import gc
import json
import pickle
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, DataError, NotFittedError
from nvtab.loader import Loader, PretrainedEmbeddings
from tests.helpers import FIXTURES, table
from tests.loader.data import numbered, uneven_files


def rows_in(batches):
    """Each batch's rows, having checked that the other columns belong to them."""
    found = []
    for features, _ in batches:
        rows = features["row"]
        lists = np.split(features["tags__values"], features["tags__offsets"][1:-1])
        assert [each.tolist() for each in lists] == [[row] * (row % 3) for row in rows]
        assert features["tags__offsets"][[0, -1]].tolist() == [0, len(features["tags__values"])]
        np.testing.assert_array_equal(features["half"], rows / 2)
        np.testing.assert_array_equal(features["pair"], np.c_[rows, -rows])
        found.append(rows.tolist())
    return found


def flat(batches):
    return [row for batch in rows_in(batches) for row in batch]


def loader_threads():
    """Not the keeper of a scratch folder, which may be that of another test's workflow."""
    ours = (thread for thread in threading.enumerate() if thread.name.startswith("nvtab"))
    return [thread for thread in ours if thread.name != "nvtab-scratch"]


def test_without_shuffle_rows_keep_their_order_in_full_batches(tmp_path):
    loader = Loader(uneven_files(tmp_path), 16)
    assert rows_in(loader) == [list(range(i, min(i + 16, 421))) for i in range(0, 421, 16)]
    assert len(loader) == 27


@pytest.mark.parametrize("parts_per_chunk", [1, 3])
def test_each_epoch_has_a_new_order_that_the_seed_repeats(tmp_path, parts_per_chunk):
    options = {"shuffle": True, "parts_per_chunk": parts_per_chunk}
    loader, twin, other = (Loader(uneven_files(tmp_path), 16, seed=s, **options) for s in (1, 1, 2))
    len(loader)
    first, second = flat(loader), flat(loader)
    assert sorted(first) == sorted(second) == list(range(421))
    assert second != first != flat(other)
    twin.set_epoch(1)
    assert flat(twin) == second
    files = np.searchsorted([90, 190, 300], first[:80], side="right")
    assert len(set(files)) == parts_per_chunk


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("source", ["files", "one file", "filtered"])
def test_ranks_take_equal_steps_and_each_row_once(tmp_path, ranks, source):
    data, expected = uneven_files(tmp_path, *[[421]] * (source == "one file")), list(range(421))
    options = {"shuffle": True, "global_size": ranks}
    if source == "filtered":
        kept = data.schema.column_names >> ops.Filter(lambda frame: frame["row"] % 200 > 95)
        options["workflow"], expected = nvt.Workflow(kept), [r for r in expected if r % 200 > 95]
    shares = [rows_in(Loader(data, 16, global_rank=rank, **options)) for rank in range(ranks)]
    assert {len(share) for share in shares} == {-(-len(expected) // (16 * ranks))}
    assert sorted(row for share in shares for batch in share for row in batch) == expected


def test_ranks_on_unlike_machines_cut_the_data_alike():
    frame, found = pd.DataFrame({"row": np.arange(6_000_000)}), []
    for rank, threads in enumerate([1, 16]):
        with dask.config.set(num_workers=threads):
            loader = Loader(frame, 1 << 20, shuffle=True, global_rank=rank, global_size=2)
        found += [features["row"] for features, _ in loader]
    assert (np.bincount(np.concatenate(found)) == 1).all()


@pytest.mark.parametrize("taken", [0, 1, 7, 26, 27])
def test_a_saved_state_resumes_at_the_next_batch(tmp_path, taken):
    whole, broken, resumed = (Loader(uneven_files(tmp_path), 16, shuffle=True) for _ in range(3))
    expected = rows_in(whole) + rows_in(whole)
    before = rows_in(batch for _, batch in zip(range(taken), broken, strict=False))
    state = json.loads(json.dumps(broken.state_dict()))
    resumed.load_state_dict(state)
    resumed.set_epoch(state["epoch"])
    after = rows_in(resumed) + (rows_in(resumed) if taken < 27 else [])
    assert before + after == expected


def test_a_state_of_format_1_resumes_where_it_did():
    saved = json.loads((FIXTURES / "loader_v1.json").read_text())
    data = nvt.Dataset(numbered(0, 40), npartitions=4)
    loader = Loader(data, 4, shuffle=True, seed=3, parts_per_chunk=2, global_rank=1, global_size=2)
    loader.load_state_dict(saved["state"])
    assert rows_in(loader) == saved["rest"]


def test_a_state_from_other_settings_is_refused_in_mid_epoch():
    loader, other = Loader(numbered(0, 50), 4), Loader(numbered(0, 50), 5)
    other.load_state_dict(loader.state_dict())
    next(iter(loader))
    with pytest.raises(ArgumentError, match=r"other batch_size \(4, not 5\)"):
        other.load_state_dict(loader.state_dict())
    with pytest.raises(ArgumentError, match="Upgrade nvtab"):
        loader.load_state_dict({**loader.state_dict(), "format_version": 3})


def test_types_follow_the_tags_and_a_workflow_is_applied_while_loading():
    data = table(
        city=["b", "a", "b"],
        genres=[["x", "y"], None, []],
        age=[1, None, 2**24 + 1],
        note=["p", None, "q"],
        small=pa.array([1, 2, 3], pa.int8()),
        y=pa.array([0, 1, 0], pa.int8()),
    )
    workflow = nvt.Workflow(cat_names=["city", "genres"], cont_names=["age"], label_name=["y"])
    workflow.add_cat_preprocess(ops.Categorify(dtype="int16"))
    with pytest.raises(NotFittedError, match="does not fit its workflow"):
        Loader(data, 3, workflow=workflow)
    ((features, y),) = Loader(data, 3, workflow=workflow.fit(data))
    expected = {
        "city": np.array([3, 4, 3]),
        "genres__values": np.array([3, 4]),
        "genres__offsets": np.array([0, 2, 2, 2]),
        "age": np.array([1, np.nan, 2**24], "float32"),
        "note": np.array(["p", None, "q"]),
        "small": np.array([1, 2, 3], "int8"),
    }
    assert list(features) == list(expected)
    for name, array in {**expected, "y": np.array([0, 1, 0], "int8")}.items():
        np.testing.assert_array_equal(features.get(name, y), array, strict=True)


def test_several_targets_come_as_a_dict():
    workflow = nvt.Workflow(cont_names=["x"], label_name=["b", "a"])
    ((_, targets),) = Loader(table(x=[1], a=[2], b=[3]), 1, workflow=workflow)
    assert {name: array.tolist() for name, array in targets.items()} == {"a": [2], "b": [3]}


@pytest.mark.parametrize(
    "cells", [[1, None], [[1], [None]], [True, None], pa.array([[1], None], pa.list_(pa.int8(), 1))]
)
def test_a_null_in_an_integer_tensor_names_its_column(cells):
    with pytest.raises(ColumnError, match="'n' holds a null"):
        list(Loader(table(n=cells), 2))


def test_a_null_vector_is_nan():
    ((features, _),) = Loader(table(v=pa.array([None, [1, 2]], pa.list_(pa.float32(), 2))), 2)
    np.testing.assert_array_equal(features["v"], [[np.nan, np.nan], [1, 2]])


def test_batches_can_be_changed_without_changing_the_source():
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    loader = Loader(frame, 2)
    next(iter(loader))[0]["x"][:] = 0
    assert next(iter(loader))[0]["x"].tolist() == frame["x"].tolist() == [1, 2]


def test_no_rows_give_no_batches():
    loader = Loader(numbered(0, 0), 4, shuffle=True)
    assert (len(loader), list(loader), loader.state_dict()["epoch"]) == (0, [], 1)


@pytest.mark.parametrize("kind", ["regrouped", "dask frame", "many slices"])
def test_partitions_that_cannot_be_made_singly_are_kept_and_removed(tmp_path, kind, any_client):
    (scratch := tmp_path / "_scratch").mkdir()
    uneven_files(tmp_path, [100])
    if kind == "dask frame":
        data = nvt.Dataset(dd.read_parquet(tmp_path / "0.parquet")[["row"]], client=any_client)
    else:
        data = nvt.Dataset(
            tmp_path, npartitions=5 if kind == "regrouped" else 20, client=any_client
        )
        data = data.shuffle_by_keys("row") if kind == "regrouped" else data
    with dask.config.set(temporary_directory=str(scratch)):
        loader = Loader(data, 7, shuffle=True, columns="row")
    copy = pickle.loads(pickle.dumps(loader))
    assert sorted(np.concatenate([features["row"] for features, _ in copy])) == list(range(100))
    assert len(list(scratch.iterdir())) == 1
    del loader, copy
    gc.collect()
    assert not list(scratch.iterdir())


def test_memory_threads_and_files_stay_flat_over_many_loaders(tmp_path):
    data, process = uneven_files(tmp_path, [20_000] * 3).repartition(3), psutil.Process()

    def use(times):
        for _ in range(times):
            assert len(list(Loader(data, 5_000, shuffle=True))) == 12
            for _ in Loader(data, 10):
                break
        gc.collect()
        return process.num_fds(), threading.active_count(), pa.total_allocated_bytes()

    before = use(2)
    assert all(late <= early for late, early in zip(use(30), before, strict=True))
    assert not loader_threads()


def test_an_error_in_a_read_reaches_the_caller(tmp_path):
    loader, seen = Loader(uneven_files(tmp_path), 10), []
    (tmp_path / "2.parquet").write_bytes(b"gone")
    with pytest.raises(DataError, match="2.parquet"):
        seen.extend(loader)
    assert flat(seen) == list(range(190))
    assert not loader_threads()


def test_a_filter_that_changes_its_mind_is_an_error():
    limits = iter([5, 3])
    fickle = nvt.Workflow(["row"] >> ops.Filter(lambda frame: frame["row"] < next(limits)))
    with pytest.raises(DataError, match="had 5 rows, but now has 3"):
        list(Loader(numbered(0, 9), 2, workflow=fickle))


def test_pretrained_vectors_are_looked_up_from_a_mapped_file(tmp_path):
    vectors = np.random.default_rng(0).random((5000, 3))
    np.save(tmp_path / "v.npy", vectors)
    embeddings = [PretrainedEmbeddings(tmp_path / "v.npy", name) for name in ("row", "tags")]
    assert len(pickle.dumps(embeddings)) < 1000
    batches = list(Loader(numbered(0, 50), 8, shuffle=True, embeddings=embeddings))
    assert len(flat(batches)) == 50
    for features, _ in batches:
        for ids, name in [("row", "row_embedding"), ("tags__values", "tags_embedding__values")]:
            expected = vectors[features[ids]].astype("float32")
            np.testing.assert_array_equal(features[name], expected, strict=True)


def test_an_id_with_no_vector_is_an_error_or_zeros():
    def load(**options):
        embeddings = PretrainedEmbeddings([[1], [2]], "id", name="v", **options)
        return next(iter(Loader(table(id=[1, -1, 70]), 3, embeddings=embeddings)))[0]["v"].tolist()

    with pytest.raises(ColumnError, match="'id' holds the id -1"):
        load()
    assert load(unknown="zeros") == [[2], [0], [0]]
    assert load(unknown="zeros", ids=[70, -1]) == [[0], [2], [1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"global_rank": 2, "global_size": 2}, "global_size"),
        ({"global_size": 2}, "global_rank"),
        ({"seed_fn": int}, "pass seed="),
        ({"devices": [0]}, "pass device="),
        ({"shufle": True}, "shufle"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ArgumentError, match=message):
        Loader(numbered(0, 9), **{"batch_size": 2, "buffer_size": 0.1, **options})


def place_of(loader):
    return tuple(loader.state_dict()[name] for name in ("epoch", "step"))


def test_an_unused_iterator_spends_neither_an_epoch_nor_a_loaded_state():
    loader, resumed = (Loader(numbered(0, 9), 3, shuffle=True) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    iter(resumed)
    assert place_of(resumed) == (0, 1)
    assert rows_in(resumed) == rows_in(batches)


def test_after_a_break_and_set_epoch_the_state_is_the_new_epochs_start():
    loader = Loader(numbered(0, 9), 3)
    next(iter(loader))
    loader.set_epoch(1)
    assert place_of(loader) == (1, 0)


def test_only_the_latest_pass_moves_the_state():
    loader = Loader(numbered(0, 9), 3)
    earlier, latest = iter(loader), iter(loader)
    next(earlier), next(latest), list(earlier)
    assert place_of(loader) == (1, 1)
