from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nvtab.errors import ArgumentError
from nvtab.loader.plan import Plan


@st.composite
def plans(draw):
    """One for each rank."""
    counts = draw(st.lists(st.integers(0, 40), min_size=1, max_size=6))
    size, ranks, drop_last = draw(st.integers(1, 9)), draw(st.integers(1, 4)), draw(st.booleans())
    total = sum(counts)
    is_possible = total >= ranks * (size if drop_last else 1)
    assume(ranks == 1 or (is_possible and (size > 1 or drop_last or total % ranks == 0)))
    options = (draw(st.booleans()), draw(st.integers(0, 9)), draw(st.integers(1, 3)), drop_last)
    return [Plan(counts, size, *options, rank, ranks) for rank in range(ranks)]


def rows_of(plan, epoch=0, first=0, last=None):
    chunks = plan.chunks(epoch, first, plan.steps if last is None else last)
    return [
        row
        for chunk in chunks
        for row in [(part, i) for part, *span in chunk.spans for i in range(*span)][
            chunk.start : chunk.stop
        ]
    ]


@settings(max_examples=400)
@given(plans(), st.integers(0, 3))
def test_ranks_take_equal_steps_and_share_each_row_once(ranks, epoch):
    plan, rows = ranks[0], [row for each in ranks for row in rows_of(each, epoch)]
    every = {(part, i) for part, count in enumerate(plan.counts) for i in range(count)}
    sizes = [list(each.sizes(0, each.steps)) for each in ranks]
    flat = [size for own in sizes for size in own]
    assert len(set(rows)) == len(rows) and set(rows) <= every
    assert len(set(map(len, sizes))) == 1
    assert list(map(sum, sizes)) == [len(rows_of(each, epoch)) for each in ranks]
    assert all(1 <= size <= plan.batch_size for size in flat)
    if plan.drop_last:
        assert set(flat) <= {plan.batch_size}
        assert len(every) - len(rows) < plan.batch_size * len(ranks)
    else:
        assert set(rows) == every
        assert len(ranks) == 1 or 1 not in flat or len(every) < 2 * len(flat)


@settings(max_examples=200)
@given(plans(), st.data())
def test_an_epoch_can_be_cut_at_any_step(ranks, data):
    plan = ranks[-1]
    step = data.draw(st.integers(0, plan.steps))
    before, after = rows_of(plan, 1, 0, step), rows_of(plan, 1, step)
    assert before + after == rows_of(plan, 1)
    assert len(before) == sum(plan.sizes(0, step))


def test_the_order_follows_the_seed_and_the_epoch():
    plan = Plan([3] * 20, 4, shuffle=True)
    orders = [rows_of(plan), rows_of(plan, 1), rows_of(replace(plan, seed=1))]
    assert len(set(map(tuple, orders))) == 3
    assert rows_of(replace(plan, shuffle=False), 5) == sorted(orders[0])


def test_no_row_is_dropped_in_every_epoch():
    plan = Plan([10], 4, shuffle=True, drop_last=True)
    assert len({row for epoch in range(6) for row in rows_of(plan, epoch)}) == 10


@pytest.mark.parametrize(
    ("rows", "size", "drop_last"), [(3, 8, False), (31, 8, True), (5, 1, False)]
)
def test_too_few_rows_for_the_ranks_is_an_error(rows, size, drop_last):
    with pytest.raises(ArgumentError, match="too few to give each of 4 ranks"):
        Plan([rows], size, drop_last=drop_last, ranks=4)
