"""Each primitive of the CPU backend against plain NumPy or Python."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nvtab.backend import ArrayColumn, Batch, host_backend
from nvtab.backend.cpu import keys
from nvtab.backend.cpu.kernels.jit import kernel
from nvtab.errors import ColumnError
from tests.helpers import documented_cross, documented_fold, documented_hash

CPU = host_backend()
TEXTS = st.text("ab\0é", max_size=20) | st.text("ab", max_size=3).map(lambda s: "x" * 40 + s)
KINDS = {
    pa.int8(): st.integers(-128, 127),
    pa.int32(): st.integers(-(2**31), 2**31 - 1) | st.integers(-2, 2),
    pa.int64(): st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float64(): st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, 1.0]),
    pa.bool_(): st.booleans(),
    pa.string(): TEXTS,
}


def column(items, dtype=None):
    return CPU.from_arrow(pa.array(items, dtype))


def items(col):
    return CPU.to_arrow(col).to_pylist()


@st.composite
def columns(draw, count=1):
    """Columns of one length as (Python values, backend column), in each of Arrow's layouts."""
    size, drawn = draw(st.integers(0, 30)), []
    for _ in range(count):
        dtype = draw(st.sampled_from(list(KINDS)))
        pool = draw(st.lists(KINDS[dtype] | st.none(), min_size=1, max_size=12))
        cells = draw(st.lists(st.sampled_from(pool), min_size=size + 3, max_size=size + 3))
        array = pa.array(cells, dtype)
        if dtype == pa.string() and draw(st.booleans()):
            array = array.dictionary_encode()
        drawn.append((cells[3:], CPU.from_arrow(array[3:])))
    return drawn


@given(st.integers(1, 3).flatmap(columns))
def test_index_numbers_keys_in_order_of_first_appearance(drawn):
    rows, numbers = list(zip(*(cells for cells, _ in drawn), strict=True)), {}
    expected = [numbers.setdefault(row, len(numbers)) for row in rows]
    parts = [col for _, col in drawn]
    index = CPU.key_index([part.dtype for part in parts])
    half = len(rows) // 2
    first = index.add([CPU.slice(part, 0, half) for part in parts]).tolist()
    assert index.find(parts).tolist() == [n if n < len(index) else -1 for n in expected]
    assert first + index.add([CPU.slice(p, half, len(rows)) for p in parts]).tolist() == expected
    assert list(zip(*map(items, index.keys()), strict=True)) == list(numbers)


@pytest.mark.parametrize("kind", ["int32", "int64", "strided", "short text", "long text"])
def test_index_stays_right_as_it_grows(kind):
    raw = np.random.default_rng(0).integers(0, 150_000, 400_000)
    cells = {
        "int32": lambda: raw.astype("int32"),
        "int64": lambda: raw * 0x1_0000_0001,
        "strided": lambda: raw << 40,
        "short text": lambda: raw.astype("U"),
        "long text": lambda: np.char.add("a long and shared prefix " * 3, raw.astype("U")),
    }[kind]()
    col = column(cells)
    index = CPU.key_index([col.dtype])
    codes = index.add([col])
    _, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(codes, np.argsort(np.argsort(first))[inverse])
    np.testing.assert_array_equal(index.find([col]), codes)


def test_long_texts_with_one_hash_stay_apart(monkeypatch):
    real = keys._TextIndex._buffers

    def colliding(col):
        words, offsets, data = real(col)
        return np.zeros_like(words), offsets, data

    monkeypatch.setattr(keys._TextIndex, "_buffers", staticmethod(colliding))
    texts = [f"{a}23456789012345678{b}" for a in "ab" for b in "ab"]
    index = CPU.key_index([pa.string()])
    assert index.add([column(texts[:3] * 2)]).tolist() == [0, 1, 2, 0, 1, 2]
    assert index.find([column(texts)]).tolist() == [0, 1, 2, -1]


def test_keys_match_by_value_across_types():
    index = CPU.key_index([pa.int32()])
    index.add([column([7, -1, 0], pa.int32())])
    assert index.find([column([7, 2**32 + 7, -1, None])]).tolist() == [0, -1, 1, -1]
    assert index.find([column([7.0, 7.5, -0.0, 1e30])]).tolist() == [0, -1, 2, -1]
    assert index.find([column([2**64 - 1, 7], pa.uint64())]).tolist() == [-1, 0]
    assert index.find([column([Decimal("7.00"), Decimal("7.01")])]).tolist() == [0, -1]
    with pytest.raises(ColumnError, match="text.*numbers"):
        index.find([column(["7"])])


def test_large_integer_never_matches_the_float_beside_it():
    index = CPU.key_index([pa.float64()])
    index.add([column([2.0**53, 2.0**63])])
    assert index.find([column([2**53, 2**53 + 1, 2**63 - 1])]).tolist() == [0, -1, -1]


def test_times_match_across_units():
    index = CPU.key_index([pa.timestamp("s")])
    index.add([column([5], pa.timestamp("s"))])
    assert index.find([column([5000, 5001, 5], pa.timestamp("ms"))]).tolist() == [0, -1, -1]


@given(st.integers(1, 3).flatmap(columns), st.lists(st.booleans(), min_size=3, max_size=3))
def test_sort_is_stable_with_nulls_last(drawn, descending):
    expected = list(range(len(drawn[0][0])))
    for (cells, _), falling in reversed(list(zip(drawn, descending, strict=False))):
        known = [row for row in expected if cells[row] is not None]
        comparable = [cell.encode() if isinstance(cell, str) else cell for cell in cells]
        known.sort(key=comparable.__getitem__, reverse=falling)
        expected = known + [row for row in expected if cells[row] is None]
    assert CPU.sort_order([col for _, col in drawn], descending).tolist() == expected


@given(columns(2))
def test_hash_is_the_documented_xxh64(drawn):
    (left, one), (right, other) = drawn
    assert CPU.hash(one).tolist() == list(map(documented_hash, left))
    assert CPU.hash_rows([one, other]).tolist() == list(map(documented_cross, left, right))


def test_hash_of_text_of_every_length_and_of_times():
    texts = [("0123456789abcdefg" * 9)[:length] for length in range(140)]
    assert CPU.hash(column(texts)).tolist() == list(map(documented_hash, texts))
    day = [documented_hash(86_400 * 10**6)]
    assert CPU.hash(column([datetime.date(1970, 1, 2)])).tolist() == day
    assert CPU.hash(column([86_400], pa.timestamp("s"))).tolist() == day
    assert CPU.hash(column([86_400 * 10**9], pa.timestamp("ns"))).tolist() == day


def test_draws_follow_the_documented_formula():
    positions = np.array([0, 1, 2, 2**40, 77])
    assert CPU.draw(positions, 42, 5).tolist() == [
        documented_fold(int(p), 42, 5) for p in positions
    ]


@given(columns(), st.data())
def test_take_slice_concat_and_pickle_move_whole_cells(drawn, data):
    ((cells, col),) = drawn
    rows = data.draw(st.lists(st.integers(-1, len(cells) - 1), max_size=10))
    taken = CPU.take(col, np.array(rows, "int64"), missing=True)
    assert items(taken) == [None if row < 0 else cells[row] for row in rows]
    assert items(CPU.concat([col, taken, col])) == cells + items(taken) + cells
    sliced = Batch({"a": col}, len(cells), CPU).slice(2, 9)
    assert items(pickle.loads(pickle.dumps(sliced))["a"]) == cells[2:9]


@given(
    st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=4), max_size=9), st.data()
)
def test_lists_survive_take_slice_and_concat(cells, data):
    col = CPU.from_arrow(pa.array([[1], *cells], pa.list_(pa.int64()))[1:])
    rows = data.draw(st.lists(st.integers(-1, len(cells) - 1), max_size=10))
    taken = items(CPU.take(col, np.array(rows, "int64"), missing=True))
    assert taken == [None if row < 0 else cells[row] for row in rows]
    assert (
        items(CPU.concat([col, CPU.slice(col, min(1, len(cells)), len(cells))]))
        == cells + cells[1:]
    )
    lengths = [len(cell or ()) for cell in cells]
    owners = CPU.repeat(np.arange(len(cells)), col.offsets)
    assert owners.tolist() == np.repeat(np.arange(len(cells)), lengths).tolist()


def test_kernels_refuse_rows_outside_their_arrays():
    with pytest.raises(IndexError):
        CPU.gather(np.arange(3), np.array([3]))
    with pytest.raises(IndexError):
        CPU.reduce_at("add", np.zeros(2), np.array([-1]), np.ones(1))
    with pytest.raises(IndexError):
        CPU.sum_rows(np.zeros(4), 2, np.array([2]), None)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_moments_equal_numpys(dtype):
    numbers = np.random.default_rng(0).normal(1e6, 3, 100_001).astype(dtype)
    numbers[::7] = np.nan
    known = numbers[~np.isnan(numbers)].astype("float64")
    expected = (len(known), known.mean(), known.var() * len(known), known.min(), known.max())
    np.testing.assert_allclose(CPU.moments(numbers), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "numbers",
    [
        np.array([0, 1, 8191, 8192, 2**31 - 1, -1, -7], "int32"),
        np.array([0, 2**63 - 1, -(2**63)], "int64"),
        np.array([0, 2**64 - 1], "uint64"),
        np.array([1e-30, -1e-9, 2e-5, 0.5, -0.999, -1, 1e300, np.inf, -np.inf, np.nan]),
    ],
)
def test_log1p_equals_numpys(numbers):
    logs, undefined = CPU.log1p(ArrayColumn(numbers))
    wide = numbers.astype("float64")
    np.testing.assert_allclose(logs, np.log1p(np.where(wide > -1, wide, np.nan)), rtol=2e-7)
    assert (logs.dtype, undefined) == ("float32", (wide <= -1).sum())


def test_elementwise_kernels_equal_numpys():
    numbers = np.random.default_rng(0).integers(-99, 99, 50_000).astype("int32")
    filled = CPU.fill_array(ArrayColumn(numbers, numbers % 3 > 0), -5)
    np.testing.assert_array_equal(filled, np.where(numbers % 3 > 0, numbers, -5))
    np.testing.assert_array_equal(
        CPU.shift(numbers, 2**40, pa.int64()), numbers.astype("i8") + 2**40
    )
    scaled = CPU.scale(numbers.astype("float32"), 1.5, 7.0, pa.float32())
    np.testing.assert_array_equal(scaled, ((numbers - 1.5) / 7.0).astype("float32"))


def test_grouped_kernels_equal_numpys():
    rng = np.random.default_rng(0)
    groups, numbers = rng.integers(0, 50, 5000), rng.normal(size=5000)
    for how, ufunc, start in [
        ("add", np.add, 0.0),
        ("min", np.minimum, 9.0),
        ("max", np.maximum, -9.0),
    ]:
        ours, theirs = np.full(50, start), np.full(50, start)
        CPU.reduce_at(how, ours, groups, numbers)
        ufunc.at(theirs, groups, numbers)
        np.testing.assert_allclose(ours, theirs)
    firsts = np.full(50, np.nan)
    CPU.reduce_at("first", firsts, groups, numbers)
    np.testing.assert_array_equal(firsts, numbers[np.unique(groups, return_index=True)[1]])
    order, offsets = CPU.group_order(groups, 50)
    np.testing.assert_array_equal(order, np.argsort(groups, kind="stable"))
    np.testing.assert_array_equal(np.diff(offsets), np.bincount(groups))
    matrix, skipped = numbers.reshape(-1, 5), groups % 5
    expected = np.where(groups > 0, matrix[groups - 1].sum(1) - matrix[groups - 1, skipped], 0)
    np.testing.assert_allclose(CPU.sum_rows(numbers, 5, groups - 1, skipped), expected, atol=1e-12)


def test_permutations_are_uniform_and_repeatable():
    assert sorted(CPU.permutation(10_000, [1])) == list(range(10_000))
    assert CPU.permutation(50, [1, 2]).tolist() == CPU.permutation(50, [1, 2]).tolist()
    _, counts = np.unique(
        [CPU.permutation(4, [seed]) for seed in range(4800)], axis=0, return_counts=True
    )
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


NUMBER_TYPES = [
    pa.int8(),
    pa.uint8(),
    pa.int32(),
    pa.int64(),
    pa.uint64(),
    pa.float32(),
    pa.float64(),
]
EDGES = [0, -1, 127, 128, 255, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64 - 1]


@pytest.mark.parametrize("source", NUMBER_TYPES, ids=str)
@pytest.mark.parametrize("target", NUMBER_TYPES, ids=str)
def test_cast_keeps_the_value_or_fails(source, target):
    def held(value, dtype):
        kind = np.dtype(dtype.to_pandas_dtype())
        if kind.kind == "f":
            return float(kind.type(value)) == value
        return value == int(value) and np.iinfo(kind).min <= value <= np.iinfo(kind).max

    for value in (v for v in [*EDGES, 0.5, 2.0**64] if held(v, source)):
        col = ArrayColumn(np.array([value], source.to_pandas_dtype()))
        if held(value, target):
            assert items(CPU.cast(col, target)) == [value]
        elif not (pa.types.is_floating(source) and pa.types.is_floating(target)):
            with pytest.raises(ColumnError, match="does not fit"):
                CPU.cast(col, target)


@pytest.mark.parametrize("late", [7, 2**16, 2**32, -1])
@pytest.mark.parametrize("usual", [2**16, 2**32, 2**62])
def test_gather_keeps_wide_values_that_come_after_narrow_ones(usual, late):
    rng = np.random.default_rng(0)
    values, rows = rng.integers(0, usual, 70_000), rng.permutation(70_000)
    values[-1] = late
    np.testing.assert_array_equal(CPU.gather(values, rows), values[rows])


def test_a_kernel_first_given_integers_does_not_round_later_floats():
    @kernel()
    def halved(number: float) -> float:
        return number / 2

    assert [halved(3), halved(0.5)] == [1.5, 0.25]


def test_kernels_work_if_numbas_private_names_change(monkeypatch):
    monkeypatch.delattr("numba.core.dispatcher._DispatcherBase.disable_compile")
    monkeypatch.delattr("numba.core.runtime.rtsys")

    @kernel()
    def first(values: np.ndarray) -> float:
        return values[0]

    assert [first(np.array([n, 0])) for n in (1, 2, 2.5)] == [1, 2, 2.5]
