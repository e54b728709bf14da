import os
import subprocess
import sys

import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab.errors import ColumnError
from nvtab.ops import HashBucket, HashedCross
from tests.helpers import documented_cross, documented_hash, run, table, values


@pytest.mark.parametrize("dtype", [pa.int32(), pa.int64(), pa.float32()])
def test_buckets_do_not_depend_on_the_type(dtype):
    cells = [0, -1, 7, None]
    out = run(["a"] >> HashBucket(1000), table(a=pa.array(cells, dtype)))
    assert out["a"].tolist() == [documented_hash(cell) % 1000 for cell in cells]


@pytest.mark.parametrize("seed", ["1", "2"])
def test_buckets_of_text_do_not_depend_on_pythons_hash_seed(seed):
    code = (
        "import nvtab, pandas; node = ['a'] >> nvtab.ops.HashBucket(2**40);"
        "print(nvtab.Workflow(node).transform(pandas.DataFrame({'a': ['Oslo']}))['a'][0])"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
    )
    assert int(printed) == documented_hash("Oslo") % 2**40


def test_lists_are_hashed_value_by_value():
    out = run(["a"] >> HashBucket({"a": 97}), table(a=[["x", None], [], None]))
    assert values(out)["a"] == [[documented_hash("x") % 97, (2**64 - 1) % 97], [], None]


def test_cross_tells_order_and_equal_parts_apart():
    a, b = [1, 2, 3, 4], [2, 1, 3, 4]
    crossed = run(["a", "b"] >> HashedCross(2**20), table(a=a, b=b))["a_X_b"].tolist()
    assert crossed == [documented_cross(*pair) % 2**20 for pair in zip(a, b, strict=True)]
    assert len(set(crossed)) == 4


def test_list_api_names_its_crosses():
    workflow = nvt.Workflow(cat_names=["a", "b", "c"])
    workflow.add_feature(HashedCross({("a", "b"): 10, ("c", "b", "a"): 99}))
    out = values(workflow.fit_transform(table(a=[1], b=["x"], c=[None])))
    assert list(out) == ["a", "b", "c", "a_X_b", "c_X_b_X_a"]
    assert out["c_X_b_X_a"] == [documented_cross(None, "x", 1) % 99]
    assert nvt.get_embedding_sizes(workflow) == {"a_X_b": (10, 16), "c_X_b_X_a": (99, 21)}


def test_column_missing_from_a_dict_is_named():
    with pytest.raises(ColumnError, match="no entry for 'b'"):
        run(["a", "b"] >> HashBucket({"a": 5}), table(a=[1], b=[1]))
