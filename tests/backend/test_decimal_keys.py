"""Decimals with more digits than a float has, as keys."""

from decimal import Decimal

import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.backend import host_backend
from nvtab.errors import ColumnError, NvtabWarning

CPU = host_backend()
WIDE = pa.decimal128(38, 18)
TWINS = ["100000000000000001", "100000000000000002"]


def decimals(texts, dtype=WIDE):
    return pa.array([text and Decimal(text) for text in texts], dtype)


def index_of(*arrays):
    index = CPU.key_index([arrays[0].type])
    for array in arrays:
        index.add([CPU.from_arrow(array)])
    return index


def found(index, array):
    return index.find([CPU.from_arrow(array)]).tolist()


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("texts", [TWINS, ["0.1", "0.100000000000000001"]])
def test_two_keys_never_share_an_id(texts, partitions):
    data = nvt.Dataset(pa.table({"k": decimals(texts)}), npartitions=partitions)
    with pytest.raises(ColumnError, match=f"'k'.*{texts[1]}.*cannot be told apart"):
        nvt.Workflow(["k"] >> ops.Categorify()).fit(data)


@pytest.mark.parametrize("dtype", [WIDE, pa.decimal128(30, 2), pa.decimal128(20, 0), pa.int64()])
def test_an_unseen_key_never_takes_its_neighbours_number(dtype):
    index, asked = index_of(decimals(["7.5", TWINS[0]])), decimals([*TWINS, "7", None]).cast(dtype)
    assert found(index, asked.take([0, 2, 3])) == [1, -1, -1]
    with pytest.raises(ColumnError, match="cannot be told apart"):
        found(index, asked)


def test_groups_keep_every_digit_of_their_keys():
    keys = decimals(["0.1", "0.333333333333333333", "123456789.1", None])
    data = pa.table({"k": keys.take([0, 0, 1, 3, 0, 2]), "v": [1, 2, 3, 4, 5, 6]})
    workflow = nvt.Workflow(["k", "v"] >> ops.Groupby("k", aggs={"v": "sum"})).fit(data)
    sums = dict(zip(*workflow.transform(data).to_pydict().values(), strict=True))
    assert [sums[key] for key in keys.to_pylist()[:3]] == [8, 3, 6]


def test_keys_come_back_in_the_order_of_their_numbers():
    index = index_of(decimals(["2.1", "2.1", None]), decimals([]), decimals(["2.1", "0.3", None]))
    assert CPU.to_arrow(*index.keys()) == decimals(["2.1", None, "0.3"])


def test_a_key_that_was_saved_as_its_float_is_still_found():
    saved, given = decimals(["0.100000000000000006"]), decimals(["0.1", "0.2"])
    assert found(index_of(saved), given) == [0, -1]
    assert len(index_of(saved, given)) == len(index_of(given, saved)) == 2


def test_long_keys_that_release_0_1_saved_as_floats_are_found_with_a_warning():
    saved = index_of(decimals(["123456789012345680", "987654321098765440"]))
    with pytest.warns(NvtabWarning, match="match fitted ones only as float64"):
        assert found(saved, decimals(["987654321098765433", "5", "123456789012345678"])) == [
            1,
            -1,
            0,
        ]


def test_a_state_keeps_long_decimal_keys_apart():
    log = pa.table({"k": decimals([TWINS[0], "7.5"]), "t": [1, 2], "v": [10, 20]})
    workflow = nvt.Workflow(["v"] >> ops.Rolling("k", "t", "all", "sum")).fit(log)
    state = workflow.state(log)

    def seen(key):
        return workflow.transform_row({"k": key, "t": 9}, state=state)["v_sum_all_by_k"]

    assert [seen(key) for key in (Decimal(TWINS[0]), Decimal("7.5"), 7.5, 8)] == [10, 20, 20, 0]
    with pytest.raises(ColumnError, match="cannot be told apart"):
        seen(Decimal(TWINS[1]))


def test_a_float_finds_the_decimal_that_it_is_nearest_to():
    assert found(index_of(decimals(["0.1", "7"])), pa.array([7.0, 0.1, 0.2])) == [1, 0, -1]


@pytest.mark.parametrize("dtype", [pa.int64(), pa.uint64()])
def test_decimals_match_integers_by_every_digit(dtype):
    index = index_of(pa.array([2**53, 2**53 + 1, 7, None], dtype))
    asked = [str(2**53 + 1), "7", "7.000000000000000001", str(2**64 + 7), str(7 - 2**64), None]
    assert found(index, decimals(asked)) == [1, 2, -1, -1, -1, 3]
