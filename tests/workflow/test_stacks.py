"""A few rows run alike columns together. Frames never do, and both must give the same bits."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, NvtabWarning
from nvtab.graph.program import Program
from tests.helpers import table

NAN = float("nan")
# For each column: its type, the values of the fit, and those that only come later.
POOLS = {
    "small": (pa.int8(), [0, 1, -5, 127, None], [-128, 77]),
    "count": (pa.int32(), [0, 3, 8_192, 70_000, -1], [None, -(2**31), 5]),
    "rank": (pa.int32(), [9, 3, 2, None], [0, 70_000]),
    "id": (pa.int64(), [-7, 0, 2**40, None], [2**53 + 1, 2**63 - 1, 1]),
    "huge": (pa.int64(), [2**60 + 1, 2**60 + 3, None], [2**60 + 2, 0]),
    "unsigned": (pa.uint64(), [0, 7, 2**40, None], [2**64 - 1, 8]),
    "single": (pa.float32(), [0.0, 0.1, 1e-7, 2.5, None], [-0.0, -3e30, NAN, 3.0]),
    "double": (pa.float64(), [-0.999, 0.0, 0.1, 1e9, None], [-0.0, np.inf, -np.inf, NAN, -1.0]),
    "flag": (pa.bool_(), [True, False, None], []),
    "word": (pa.string(), ["", "a", "é is longer than eight", None], ["é is longer than eighT"]),
    "city": (pa.string(), ["Oslo", "Rome", "a"], [None, "", "a\0"]),
}
NUMBERS = list(POOLS)[:9]


def pick(rng, options):
    return options[rng.integers(len(options))]


def drawn(rng, rows, later, largest=2**64):
    """One integer beyond 2**53 may keep all the rows from the stacks, so some draws have none."""
    columns = {}
    for name, (dtype, known, new) in POOLS.items():
        pool = [each for each in known + new * later if type(each) is not int or each < largest]
        columns[name] = pa.array([pick(rng, pool) for _ in range(rows)], dtype)
    return pa.table(columns)


def on_numbers(rng):
    fill = pick(rng, [ops.FillMissing(0), ops.FillMissing(0.1), ops.FillMedian()])
    clip = ops.Clip(*pick(rng, [(0,), (0.1, 1e4), (None, 3)]))
    last = [ops.Normalize(), ops.NormalizeMinMax(out_dtype="float64"), ops.Bucketize([0, 0.1, 3])]
    chain = [fill, clip, ops.LogOp(), pick(rng, last)]
    return [op for op in chain if rng.random() < 0.6] or [ops.Bucketize([-1, 2.5])]


def has_fraction(op):
    return op in (ops.FillMissing(0.1), ops.FillMedian(), ops.Clip(0.1, 1e4))


def on_keys(rng):
    options = [
        [ops.Categorify()],
        [ops.Categorify(freq_threshold=9, num_buckets=5, dtype="int32")],
        [ops.Categorify(), ops.HashBucket(7)],
        [ops.HashBucket(1000)],
        [ops.TargetEncoding("y")],
        [ops.TargetEncoding(["y", "z"], p_smooth=0), ops.Normalize()],
        [ops.JoinGroupby(cont_cols=["z"], stats=["count", "mean", "std"])],
        [ops.JoinGroupby(cont_cols=["y"], stats=["count", "max"])],
    ]
    return pick(rng, options)


def random_workflow(rng):
    train = drawn(rng, 40, False).append_column("y", pa.array(rng.integers(0, 2, 40)))
    train = train.append_column("z", pa.array(rng.random(40)))
    graph = nvt.ColumnSelector(["city", "rank"])
    for number, (pool, make) in enumerate([(NUMBERS, on_numbers), (list(POOLS), on_keys)] * 2):
        chain = make(rng)
        # A constant with a fraction would make floats of large integers, which is refused.
        odd = ["huge"] if any(map(has_fraction, chain)) else []
        node = nvt.ColumnSelector(
            [n for n in pool if n not in odd and rng.random() < 0.5] or "rank"
        )
        for op in chain:
            node = node >> op
        graph = graph + (node >> ops.Rename(postfix=f"_{number}"))
    if rng.random() < 0.2:
        graph = graph >> ops.Filter(lambda frame: frame["rank"].notna())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return nvt.Workflow(graph).fit(train)


def outcome(function, *arguments):
    """The result and the warnings; or that the values were refused."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments)
        except ColumnError:
            return "refused"
    # Unlike ==, repr tells -0.0 from 0.0 and 1 from 1.0.
    return repr(result), {str(each.message) for each in caught if each.category is NvtabWarning}


def as_arrays(rows):
    arrays = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        arrays[name] = column.to_numpy()
        if (
            column.null_count
            and arrays[name].dtype.kind == "f"
            and name not in ("single", "double")
        ):
            arrays[name] = np.ma.masked_array(column.fill_null(0), column.is_null().to_numpy())
    return arrays


def as_table(arrays):
    return pa.table({name: pa.array(array, from_pandas=True) for name, array in arrays.items()})


def respelt(rng, value):
    """The same number as another of Python's or NumPy's types."""
    if type(value) not in (int, float) or not abs(value) < 2**24 or repr(value) == "-0.0":
        return value
    kinds = [int, float, np.int64, np.float64, np.int32] if value % 1 == 0 else [np.float64]
    return pick(rng, kinds + [bool] * (value in (0, 1) and rng.random() < 0.1))(value)


@pytest.mark.parametrize("seed", range(10))
def test_few_rows_in_any_form_give_what_a_frame_gives(seed):
    rng = np.random.default_rng(seed)
    workflow = random_workflow(rng)

    def of_frame(rows):
        return workflow.transform(rows).to_pylist()

    def one_by_one(records):
        return [row for row in map(workflow.transform_row, records) if row is not None]

    def of_arrays(arrays):
        return as_table(workflow.transform(arrays)).to_pylist()

    for count, largest in [(1, 2**64), (1, 2**53), (3, 2**53), (25, 2**53), (25, 2**64)]:
        rows = drawn(rng, count, True, largest)
        expected, records = outcome(of_frame, rows), rows.to_pylist()
        assert expected != "refused" or largest > 2**53
        assert outcome(workflow.transform, records) == expected
        assert outcome(one_by_one, records) == expected
        assert outcome(of_arrays, as_arrays(rows)) == expected
        assert outcome(of_arrays, rows.to_pydict()) == expected
        for record in records:
            record.update({n: respelt(rng, record[n]) for n in ("count", "single", "double")})
        assert outcome(one_by_one, records) == expected
        assert outcome(workflow.transform, records) == expected


TRAIN = table(a=pa.array([1, 2, 2], pa.int32()), b=["x", "y", None], c=[0.0, 1.0, 3.0], y=[0, 1, 1])


@pytest.fixture(scope="module")
def mixed():
    keys, numbers = nvt.ColumnSelector(["a", "b"]), nvt.ColumnSelector(["a", "c"])
    branches = [
        keys >> ops.TargetEncoding("y"),
        keys >> ops.JoinGroupby(),
        keys >> ops.HashBucket(9) >> ops.Rename(postfix="_hash"),
        numbers >> ops.Bucketize([1]) >> ops.Rename(postfix="_bucket"),
        numbers >> ops.FillMissing() >> ops.LogOp() >> ops.Rename(postfix="_log"),
    ]
    return nvt.Workflow(sum(branches, keys >> ops.Categorify())).fit(TRAIN)


def test_usual_values_need_no_call_for_each_column(mixed, monkeypatch):
    record = {"a": 2, "b": None, "c": 3}
    (expected,) = mixed.transform(pa.Table.from_pylist([record])).to_pylist()
    monkeypatch.setattr(Program, "run", None)
    assert mixed.transform_row(record) == expected
    assert mixed.transform([record, record]) == [expected, expected]
    for given in (record | {"a": np.array([2])}, {name: [v] for name, v in record.items()}):
        assert as_table(mixed.transform(given)).to_pylist() == [expected]


@pytest.mark.parametrize("value", [2**32 + 2, 2**53 + 1, 2**64 - 1, 2.0, 2.5, NAN, True, -(2**31)])
@pytest.mark.filterwarnings("ignore:LogOp gave null")
def test_a_number_of_another_type_goes_by_its_value(mixed, value):
    given = {"a": np.array([value] * 2), "b": np.array(["x"] * 2), "c": np.array([value] * 2)}
    expected, record = mixed.transform(as_table(given)).to_pylist(), {"a": value, "c": value}
    assert mixed.transform_row(record | {"b": "x"}) == expected[0]
    assert mixed.transform([record | {"b": "x"}] * 2) == expected
    assert as_table(mixed.transform(given)).to_pylist() == expected


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint32", "int64", "uint64", "float32"])
def test_arrays_of_other_widths_go_by_their_values(mixed, dtype):
    numbers = np.ma.masked_array([2, 1, 100], [False, True, False], dtype)
    given = {"a": numbers, "b": np.array(["x", "y", "z"]), "c": numbers[::-1]}
    assert (
        as_table(mixed.transform(given)).to_pylist() == mixed.transform(as_table(given)).to_pylist()
    )


def test_only_the_column_with_no_logarithm_is_warned_of(mixed):
    with pytest.warns(NvtabWarning, match="values of 'c' that are -1 or less") as caught:
        assert mixed.transform_row({"a": 0, "b": "x", "c": -1.0})["c_log"] is None
    assert len(caught) == 1


def test_results_share_no_memory_with_each_other_or_the_input():
    ids = ["a"] >> ops.Categorify() >> ops.Rename(name="id")
    workflow = nvt.Workflow(ids + (ids >> ops.Rename(name="again")) + ["a"]).fit(TRAIN)
    given = np.array([1, 2], "int32")
    found = workflow.transform({"a": given})
    found["id"][:] = found["a"][:] = 0
    assert (found["again"].tolist(), given.tolist()) == ([4, 3], [1, 2])


def test_threads_and_copies_get_their_own_rows(mixed):
    records = [{"a": n % 4, "b": "xyz"[n % 3], "c": n / 7} for n in range(400)]
    expected = mixed.transform(pa.Table.from_pylist(records)).to_pylist()
    fresh = copy.deepcopy(mixed)  # whose first calls race
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fresh.transform_row, records)) == expected
        batches = pool.map(fresh.transform, [records[n : n + 8] for n in range(0, 400, 8)])
        assert [row for batch in batches for row in batch] == expected
