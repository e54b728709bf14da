"""Going on in mid-epoch on another number of ranks."""

import json
import warnings

import numpy as np
import pytest

import nvtab as nvt
from nvtab.errors import ArgumentError, NvtabWarning
from nvtab.loader import Loader
from tests.helpers import FIXTURES
from tests.loader.data import numbered
from tests.loader.test_loader import rows_in


def ranks_of(data, size, state=None, **options):
    loaders = [Loader(data, global_rank=r, global_size=size, **options) for r in range(size)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def take(loaders, steps):
    """Each rank's next batches, up to so many."""
    return [rows_in(b for _, b in zip(range(steps), each, strict=False)) for each in loaders]


def rows_of(shares):
    return [row for share in shares for batch in share for row in batch]


@pytest.mark.parametrize("seed", range(60))
def test_an_epoch_that_changes_its_ranks_again_and_again_gives_each_row_once(seed):
    random = np.random.default_rng(seed)
    rows, size = 12 * int(random.integers(3, 10)), int(random.integers(1, 8))
    rows += int(random.integers(12)) if size > 1 else 0
    data = nvt.Dataset(numbered(0, rows), npartitions=int(random.integers(1, 7)))
    options = {
        "batch_size": size,
        "shuffle": bool(seed % 3),
        "drop_last": bool(seed % 2),
        "parts_per_chunk": int(random.integers(1, 4)),
        "seed": seed,
    }
    state, seen = None, []
    for is_last in (False, False, False, True):
        ranks, left = int(random.integers(1, 5)), rows - len(seen)
        loaders = ranks_of(data, ranks, state, **options)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", NvtabWarning)
            shares = take(loaders, rows + 1 if is_last else int(random.integers(6)))
        sizes = {len(batch) for share in shares for batch in share}
        assert len(set(map(len, shares))) == 1
        assert sizes <= ({size} if options["drop_last"] else set(range(1, size + 1)))
        seen += rows_of(shares)
        state = loaders[-1].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        if state["epoch"]:
            break

    is_cut = options["drop_last"] or size == 1
    missing = left % (size * ranks) if is_cut else left if left < ranks else 0
    assert len(set(seen)) == len(seen) == rows - missing
    assert bool(warned) == bool(missing and not options["drop_last"])
    fresh = ranks_of(data, ranks, **options)
    for loader in fresh:
        loader.set_epoch(1)
    assert take(loaders, 2) == take(fresh, 2)


def test_the_rest_of_an_unshuffled_epoch_is_dealt_out_in_order():
    before = ranks_of(numbered(0, 20), 2, batch_size=3)
    assert take(before, 1) == [[[0, 1, 2]], [[10, 11, 12]]]
    after = ranks_of(numbered(0, 20), 3, before[0].state_dict(), batch_size=3)
    assert take(after, 9) == [[[3, 4], [5, 6]], [[7, 8, 9], [13, 14]], [[15, 16, 17], [18, 19]]]


def test_fewer_rows_than_ranks_are_left_out_with_a_warning():
    (alone,) = ranks_of(numbered(0, 10), 1, batch_size=4)
    take([alone], 2)
    loaders = ranks_of(numbered(0, 10), 3, alone.state_dict(), batch_size=4)
    with pytest.warns(NvtabWarning, match="2 of the 2 rows .* each of 3 ranks"):
        assert take(loaders, 9) == [[], [], []]
    assert rows_of(take(loaders, 9)) == list(range(10))


RECORDED = {"batch_size": 4, "shuffle": True, "seed": 3, "parts_per_chunk": 2}


def test_a_state_of_format_1_goes_on_with_the_same_rows_on_other_ranks():
    state = json.loads((FIXTURES / "loader_v1.json").read_text())["state"]
    data = nvt.Dataset(numbered(0, 40), npartitions=4)
    two, three = (rows_of(take(ranks_of(data, n, state, **RECORDED), 9)) for n in (2, 3))
    assert sorted(two) == sorted(three) and len(two) == 40 - 2 * 2 * 4


def test_a_state_of_format_2_resumes_where_it_did():
    saved = json.loads((FIXTURES / "loader_v2.json").read_text())
    loaders = ranks_of(nvt.Dataset(numbered(0, 80), npartitions=4), 2, saved["state"], **RECORDED)
    assert take(loaders, 99) == saved["rest"]
    assert sorted(saved["seen"] + rows_of(saved["rest"])) == list(range(80))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"earlier": [3]}, "'earlier' is damaged"), ({"earlier": [[2, [[0, 5]]]]}, "step .* from 5")],
)
def test_a_damaged_state_is_refused(change, message):
    loader = Loader(numbered(0, 20), 2)
    next(iter(loader))
    with pytest.raises(ArgumentError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_step_beyond_the_epoch_is_refused():
    loader = Loader(numbered(0, 10), 4)
    with pytest.raises(ArgumentError, match="step 99, of only 3"):
        loader.load_state_dict(loader.state_dict() | {"step": 99})
