"""Each primitive gives what the CPU's gives, which is tested against NumPy and xxhash."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nvtab.backend import ArrayColumn, gpu_backend, host_backend
from nvtab.errors import ColumnError, NvtabWarning
from tests.gpu import stand_in
from tests.gpu.stand_in import rapids

pytestmark = pytest.mark.filterwarnings("ignore:.*on the host")

CPU = host_backend()
INSTANTS = [0, -1_000_000, 1_711_846_800_000_000, 1_735_689_599_000_000]
POOLS = {
    pa.int8(): [-128, 0, 7, 127],
    pa.int64(): [-(2**63), 7, 2**53, 2**53 + 1],
    pa.uint64(): [0, 7, 2**63, 2**64 - 1],
    pa.bool_(): [True, False],
    pa.float32(): [-0.0, 0.0, 7.0, 0.1, float("inf")],
    pa.float64(): [-1.5, 7.0, 1e19, -float("inf")],
    pa.string(): ["", "a", "a\0", "Zürich", "東京", "x" * 40, "a|b||"],
    pa.date32(): [datetime.date(1969, 12, 31), datetime.date(2024, 12, 30)],
    pa.timestamp("us"): INSTANTS,
    pa.timestamp("ns", "Europe/Oslo"): [1000 * instant + 1 for instant in INSTANTS],
    pa.duration("ms"): [-5, 0, 10**12],
    pa.decimal128(9, 2): [decimal.Decimal("7.00"), decimal.Decimal("-0.10")],
    pa.null(): [],
    pa.list_(pa.string()): [[], ["a", None], ["b"]],
    pa.list_(pa.list_(pa.int32())): [[], [[1], None, [None, 2]]],
}
KEYS = [dtype for dtype in POOLS if not pa.types.is_list(dtype)]
SIZES = [0, 1, 60]


def cells(dtype, size, seed=0):
    pool = [*POOLS[dtype], None]
    return pa.array(
        [pool[i] for i in np.random.default_rng(seed).integers(len(pool), size=size)], dtype
    )


def plain(backend, result):
    if isinstance(result, tuple | list):
        return [plain(backend, each) for each in result]
    if hasattr(result, "shape"):
        return str(result.dtype)[0], repr(backend.to_host(result).tolist())
    return backend.to_arrow(result) if hasattr(result, "dtype") else result


def assert_alike(gpu, compute):
    assert plain(gpu, compute(gpu)) == plain(CPU, compute(CPU))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", POOLS, ids=str)
def test_rows_move_alike(gpu, dtype, size):
    rows = np.random.default_rng(1).integers(-1, size, 25)

    def compute(backend):
        column = backend.from_arrow(cells(dtype, size))
        sliced = backend.slice(column, size // 3, size)
        taken = backend.take(column, backend.xp.asarray(rows), missing=True)
        return column, backend.null_count(column), backend.concat([sliced, taken, sliced])

    assert_alike(gpu, compute)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", KEYS, ids=str)
def test_keys_are_hashed_sorted_and_numbered_alike(gpu, dtype, size):
    def compute(backend):
        few, more, other = (
            backend.from_arrow(cells(dtype, n, n)) for n in (min(size, 3), size, 40)
        )
        minor = backend.from_arrow(cells(pa.int8(), size, 9))
        index, pairs = backend.key_index([dtype]), backend.key_index([dtype, pa.int8()])
        return [
            backend.hash_rows([more, minor]),
            [
                backend.sort_order([more, minor], [falling, not falling])
                for falling in (False, True)
            ],
            [index.find([other]), index.add([few]), index.find([other]), index.add([more])],
            [pairs.add([more, minor]), index.keys(), pairs.keys()],
        ]

    assert_alike(gpu, compute)


@pytest.mark.parametrize("asked", KEYS[:6] + KEYS[7:9], ids=str)
@pytest.mark.parametrize(
    "known", [pa.int8(), pa.int64(), pa.float32(), pa.date32(), pa.string()], ids=str
)
def test_keys_of_another_type_match_alike(gpu, known, asked):
    def compute(backend):
        index = backend.key_index([known])
        index.add([backend.from_arrow(cells(known, 60))])
        try:
            return index.find([backend.from_arrow(cells(asked, 60))])
        except ColumnError as error:
            return str(error)

    assert_alike(gpu, compute)


def test_decimals_that_share_a_float_are_never_one_key(gpu):
    ids = pa.array([2**53, 2**53 + 1, None])
    decimals = gpu.from_arrow(ids.cast(pa.decimal128(38, 9)))
    index = gpu.key_index([ids.type])
    index.add([gpu.from_arrow(ids[:2])])
    assert index.find([decimals]).tolist() == [0, 1, -1]
    with pytest.raises(ColumnError, match="cannot be told apart"):
        gpu.key_index([decimals.dtype]).add([decimals])


@pytest.mark.parametrize("source", KEYS, ids=str)
def test_casts_give_the_same_values_or_the_same_error(gpu, source):
    def compute(backend, target, value):
        try:
            return backend.cast(backend.from_arrow(pa.array([value, None], source)), target)
        except ColumnError:
            return "refused"

    extra = ["-12", "007", "12\n", "9223372036854775808", "2024-01-01"] * (source == pa.string())
    for target in [*KEYS[:-1], pa.timestamp("s")]:
        for value in POOLS[source] + extra:
            ours, theirs = (plain(each, compute(each, target, value)) for each in (gpu, CPU))
            assert ours == theirs, (target, value)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float32", "float64"])
@pytest.mark.parametrize("how", ["add", "min", "max"])
def test_grouped_reductions_agree(gpu, how, dtype):
    random = np.random.default_rng(0)
    groups, values = random.integers(0, 9, 30, "int32"), random.integers(-9, 9, 30).astype(dtype)
    values[:3] = np.nan if "float" in dtype else 1
    values += 2**40 if "64" in dtype else 0  # which float32 would round

    def compute(backend):
        totals, firsts = backend.xp.ones(11, dtype), backend.xp.full(11, np.nan)
        own, floats = backend.xp.asarray(groups), backend.xp.asarray(values.astype("float64"))
        backend.reduce_at(how, totals, own, backend.xp.asarray(values))
        backend.reduce_at("first", firsts, own, floats)
        return totals, firsts, backend.group_order(own, 11)

    assert_alike(gpu, compute)


def test_arithmetic_draws_and_permutations_agree(gpu):
    def compute(backend):
        xp = backend.xp
        numbers = backend.from_arrow(pa.array([-2, -1, 0, 9, 10**6, None]))
        cells, rows = xp.arange(12) * 0.5, xp.asarray([2, -1, 0], "int32")
        order = backend.permutation(3, [1, 2])
        return [
            backend.log1p(numbers),
            ArrayColumn(backend.scale(backend.floats(numbers), 1.5, 3.0, pa.float32())),
            pytest.approx(backend.moments(backend.floats(numbers) + 1.7e9)),
            [backend.sum_rows(cells, 4, rows, skip) for skip in (None, xp.asarray([3, 0, 1]))],
            backend.draw(xp.arange(-20, 20), 2**64 + 5, 2**32),
            backend.stack([xp.arange(3), xp.arange(3) * 5], order),
        ]

    ours, theirs = (plain(each, compute(each)) for each in (gpu, CPU))
    assert ours.pop(2).expected == theirs.pop(2) and ours == theirs


@pytest.mark.parametrize("size", SIZES)
def test_text_and_dates_agree(gpu, size):
    parts = [
        "year",
        "quarter",
        "month",
        "week",
        "day",
        "dayofyear",
        "weekday",
        "hour",
        "minute",
        "second",
    ]
    digits = pa.array(["", None, "0xFF", "00e12345", "ffffffffffffffff"][:size], pa.string())

    def compute(backend):
        text = backend.from_arrow(cells(pa.string(), size))
        times = [backend.from_arrow(cells(dtype, size)) for dtype in KEYS[7:10]]
        return [
            [backend.split_text(text, "|"), backend.fill_null(text, "none")],
            backend.parse_hex(backend.from_arrow(digits)),
            [backend.date_part(column, part) for column in times for part in parts],
        ]

    assert_alike(gpu, compute)
    for bad in ("0x", "12g", "1" * 17, "12\n"):
        with pytest.raises(ColumnError, match="is not a hexadecimal id"):
            gpu.parse_hex(gpu.from_arrow(pa.array(["1", bad])))


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "+05:45"])
def test_date_parts_follow_the_zones_history(gpu, zone):
    # New York's changes under its old and new rules, and the end of a year.
    edges = np.array([954_658_800, 972_799_200, 1_710_054_000, 1_735_689_600])
    seconds = [*(edges - 1), *edges, *np.random.default_rng(0).integers(-9e9, 3e10, 300)]
    times = pa.array(np.array(seconds) * 1000 + 999, pa.timestamp("ms", zone))
    parts = ["quarter", "dayofyear", "week", "hour", "minute", "second"]
    assert_alike(gpu, lambda each: [each.date_part(each.from_arrow(times), p) for p in parts])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "dtype", [pa.int64(), pa.bool_(), pa.string(), pa.list_(pa.string())], ids=str
)
def test_cudf_series_of_any_kind_of_dtype_keep_their_values(dtype):
    cudf = pytest.importorskip("cudf")

    array, backend = cells(dtype, 60), gpu_backend()
    of_pandas = cudf.from_pandas(pd.Series(array, dtype=pd.ArrowDtype(dtype)))
    for series in (cudf.Series.from_arrow(array), of_pandas):
        column = backend.from_series(series.iloc[7:])
        assert column.dtype == dtype and backend.to_arrow(column).tolist() == array[7:].tolist()


def test_a_categorical_series_gives_its_values(gpu):
    series = pd.Series([2**53 + 1, None, 4], dtype="Int64").astype("category")
    assert gpu.to_arrow(gpu.from_series(series)).tolist() == [2**53 + 1, None, 4]


def test_with_cudf_work_on_the_host_is_announced_and_unknown_types_are_refused(with_cudf):
    with pytest.warns(NvtabWarning, match="float64 is cast to string on the host"):
        with_cudf.cast(with_cudf.from_arrow(pa.array([0.5])), pa.string())
    with pytest.raises(ColumnError, match="cannot hold binary.*cpu=True"):
        with_cudf.from_arrow(pa.array([b"a"]))


@pytest.mark.parametrize("values", [[b"a", None, b""], [{"a": 1}, None, {"a": None}]], ids=str)
def test_without_cudf_any_type_is_carried(values):
    gpu = stand_in.WITHOUT_CUDF
    column = gpu.take(gpu.from_arrow(pa.array(values)), gpu.xp.asarray([2, 0, -1]), missing=True)
    assert gpu.to_arrow(gpu.concat([column, column])).tolist() == [values[2], values[0], None] * 2


def test_text_that_no_row_uses_is_neither_refused_nor_a_key(gpu):
    text = gpu.from_arrow(pa.array(["no number", "12", None, "7"]).dictionary_encode())
    rest, index = gpu.slice(text, 1, 4), gpu.key_index([pa.string()])
    assert gpu.to_arrow(gpu.cast(rest, pa.int8())).tolist() == [12, None, 7]
    assert gpu.to_arrow(gpu.parse_hex(rest)).tolist() == [18, None, 7]
    index.add([rest])
    assert gpu.to_host(index.find([text])).tolist() == [-1, 0, 1, 2] and len(index) == 3


@pytest.mark.parametrize("spelt", [int, float, str])
def test_an_index_numbers_keys_as_a_dict_does(gpu, spelt):
    random, dtype = np.random.default_rng(0), pa.scalar(spelt(0)).type
    for _ in range(8):
        index, numbers = gpu.key_index([dtype]), {}
        for size in random.integers(0, 30, 5):
            keys = [None if n > 17 else spelt(n) for n in random.integers(-3, 20, size).tolist()]
            column = gpu.from_arrow(pa.array(keys, dtype))
            assert gpu.to_host(index.find([column])).tolist() == [numbers.get(k, -1) for k in keys]
            expected = [numbers.setdefault(key, len(numbers)) for key in keys]
            assert gpu.to_host(index.add([column])).tolist() == expected
        assert gpu.to_arrow(*index.keys()).tolist() == list(numbers)


def test_texts_that_share_a_hash_stay_apart(monkeypatch):
    def by_length_at_first(text, seed):
        return hash_text(text, seed) if seed > 1 else text.str.len().fillna(0).astype("uint64")

    gpu, hash_text = stand_in.WITH_CUDF, rapids.hash_text
    monkeypatch.setattr(rapids, "hash_text", by_length_at_first)
    first, second = (gpu.from_arrow(pa.array(t)) for t in (["a", None, "bb"], ["c", "bb", "", "c"]))
    index = gpu.key_index([pa.string()])
    assert gpu.to_host(index.add([first])).tolist() == [0, 1, 2]
    assert gpu.to_host(index.find([second])).tolist() == [-1, 2, -1, -1]
    assert gpu.to_host(index.add([second])).tolist() == [3, 2, 4, 3]
    assert gpu.to_arrow(*index.keys()).tolist() == ["a", None, "bb", "c", ""]
