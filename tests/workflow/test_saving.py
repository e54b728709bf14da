import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import OutputExistsError, PathNotFoundError, SavedWorkflowError
from nvtab.workflow.saved import store
from tests.helpers import values

DATA = pd.DataFrame({"a": ["x", "y"]})


def encoder(cells):
    return nvt.Workflow(["a"] >> ops.Categorify()).fit(pd.DataFrame({"a": list(cells)}))


def ids(path, **options):
    return values(nvt.Workflow.load(path, **options).transform(DATA))["a"]


def shout(column):
    return column.str.upper()


def test_two_fits_of_one_name_survive_a_move_and_a_new_process(tmp_path):
    encoder("xxy").save(tmp_path / "old" / "one")
    encoder("xyy").save(tmp_path / "old" / "two")
    shutil.move(tmp_path / "old", tmp_path / "new")
    script = (
        "import sys, pandas as pd, nvtab as nvt\n"
        "for path in sys.argv[1:]:\n"
        "    print(nvt.Workflow.load(path).transform(pd.DataFrame({'a': ['x', 'y']})).a.tolist())"
    )
    command = [sys.executable, "-c", script, tmp_path / "new" / "one", tmp_path / "new" / "two"]
    assert subprocess.check_output(command, text=True).splitlines() == ["[3, 4]", "[4, 3]"]


def test_workflow_is_saved_to_a_url(tmp_path):
    encoder("xyy").save(f"memory://{tmp_path.name}/workflow")
    assert ids(f"memory://{tmp_path.name}/workflow") == [4, 3]


def test_loaded_list_workflow_can_grow_and_be_fitted(tmp_path):
    nvt.Workflow(cat_names=["a"]).save(tmp_path)
    loaded = nvt.Workflow.load(tmp_path)
    loaded.add_cat_preprocess(ops.Categorify())
    assert values(loaded.fit_transform(DATA)) == {"a": [3, 4]}


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.json", lambda path: path.write_bytes(path.read_bytes()[:200])),
        ("*.json", lambda path: path.write_text("")),
        ("*.json", lambda path: path.write_text("[]")),
        ("*.json", lambda path: path.write_text(path.read_text().replace("joint", "combo"))),
        ("*.parquet", lambda path: path.unlink()),
        ("*.parquet", lambda path: path.write_bytes(path.read_bytes()[:-1])),
        ("*.parquet", lambda path: DATA.to_parquet(path)),
    ],
)
def test_damage_is_noticed_and_saving_again_mends_it(tmp_path, pattern, damage):
    encoder("xxy").save(tmp_path)
    damage(next(tmp_path.rglob(pattern)))
    with pytest.raises(SavedWorkflowError, match="is damaged"):
        ids(tmp_path)
    encoder("xxy").save(tmp_path)
    assert ids(tmp_path) == [3, 4]


def test_newer_format_is_refused(tmp_path):
    head = {"format": "nvtab workflow", "format_version": 99}
    (tmp_path / "workflow.json").write_text(json.dumps(head))
    with pytest.raises(SavedWorkflowError, match="format 99.*Upgrade"):
        ids(tmp_path)


def test_folder_with_no_workflow_is_reported(tmp_path):
    with pytest.raises(PathNotFoundError, match="no saved workflow"):
        ids(tmp_path)
    (tmp_path / "workflow.pkl").touch()
    with pytest.raises(SavedWorkflowError, match="NVTabular's pickle"):
        ids(tmp_path)


def test_saving_again_replaces_the_workflow_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    encoder("xxy").save(tmp_path)
    encoder("xyy").save(tmp_path)
    assert ids(tmp_path) == [4, 3]
    assert len(list(tmp_path.rglob("*.parquet"))) == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("ending", [".parquet", ".json"])
def test_failed_save_leaves_the_earlier_workflow(tmp_path, monkeypatch, ending):
    encoder("xxy").save(tmp_path)
    put_file = store.put_file

    def full_disk(fs, path, data):
        if path.endswith(ending):
            raise OSError("No space left on device")
        put_file(fs, path, data)

    monkeypatch.setattr(store, "put_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        encoder("xyy").save(tmp_path)
    assert ids(tmp_path) == [3, 4]


def test_another_programs_file_is_not_overwritten(tmp_path):
    theirs = tmp_path / "workflow.json"
    theirs.write_text('{"jobs": []}')
    for path in (tmp_path, theirs):
        with pytest.raises(OutputExistsError):
            encoder("xy").save(path)
    assert theirs.read_text() == '{"jobs": []}'


@pytest.mark.parametrize(("label", "name"), [(None, "shout"), ("loud", "loud")])
def test_function_is_saved_by_name_and_given_back(tmp_path, label, name):
    nvt.Workflow(["a"] >> ops.LambdaOp(shout, label=label)).fit(DATA).save(tmp_path)
    for allow_pickle in (False, True):
        with pytest.raises(SavedWorkflowError, match=f"functions={{'{name}'"):
            ids(tmp_path, allow_pickle=allow_pickle)
    assert ids(tmp_path, functions={name: shout}) == ["X", "Y"]


def test_lambda_needs_pickle_to_be_allowed_on_both_calls(tmp_path):
    workflow = nvt.Workflow(["a"] >> ops.LambdaOp(lambda a: a + "!")).fit(DATA)
    with pytest.raises(SavedWorkflowError, match="label=.*allow_pickle"):
        workflow.save(tmp_path)
    assert not list(tmp_path.iterdir())
    workflow.save(tmp_path, allow_pickle=True)
    with pytest.raises(SavedWorkflowError, match="allow_pickle=True, if you trust"):
        ids(tmp_path)
    assert ids(tmp_path, allow_pickle=True) == ["x!", "y!"]


def test_two_functions_of_one_name_are_refused(tmp_path):
    node = ["a"] >> ops.LambdaOp(shout) >> ops.LambdaOp(lambda a: a, label="shout")
    with pytest.raises(SavedWorkflowError, match="Two different functions"):
        nvt.Workflow(node).save(tmp_path)


@pytest.mark.parametrize("depth", [600, 100_000])
def test_deeply_nested_document_is_refused(tmp_path, depth):
    encoder("xxy").save(tmp_path)
    path = tmp_path / "workflow.json"
    document = json.loads(path.read_text())
    if depth < 1000:  # JSON can hold it, but rebuilding takes several frames a level
        document["workflow"]["definition"] = json.loads("[" * depth + "]" * depth)
        document["digest"] = store._digest(document["workflow"])
    path.write_text(json.dumps(document) if depth < 1000 else "[" * depth)
    with pytest.raises(SavedWorkflowError):
        ids(tmp_path)


def places(value):
    """Yield each container within a JSON value, with each of its keys."""
    for key in range(len(value)) if isinstance(value, list) else list(value):
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


def test_document_edited_anywhere_loads_or_is_refused_as_such(tmp_path):
    workflow = encoder("xxy")
    workflow.save(tmp_path)
    path, refused = tmp_path / "workflow.json", 0
    document = json.loads(path.read_text())
    for container, key in places(document["workflow"]):
        original = container[key]
        for container[key] in (None, -1, "x", {"$": "decimal", "text": "x"}):
            path.write_text(json.dumps({**document, "digest": store._digest(document["workflow"])}))
            for load in (nvt.Workflow.load, workflow.load_stats):
                try:
                    load(tmp_path)
                except SavedWorkflowError:
                    refused += 1
        container[key] = original
    assert refused > 100


def test_second_save_through_a_cache_replaces_the_first(tmp_path):
    cached = f"simplecache::file://{tmp_path}"
    for text in ("xxy", "yyx"):
        encoder(text).save(cached)
        for url in (cached, tmp_path):
            assert nvt.Workflow.load(url).transform_row({"a": text[0]}) == {"a": 3}
