"""Where the boxes of a notebook's diagram lie."""

import random
import re

import pytest

from nvtab import ops

NAMES = list("abcdef")


def drawn(node):
    """Return each box's corner, and each edge's level and the ends of its straight part."""
    svg = node._repr_html_()
    boxes = re.findall(r'<rect x="(\d+)" y="(\d+)" width="(\d+)" height="(\d+)"', svg)
    edges = re.findall(r'<path d="M(\d+) (\d+)H(\d+)', svg)
    return ([tuple(map(int, each)) for each in found] for found in (boxes, edges))


@pytest.mark.parametrize("seed", range(40))
def test_no_box_lies_on_another_or_on_an_edge(seed):
    rng = random.Random(seed)
    nodes = [[name] >> ops.LogOp() for name in NAMES[: rng.randint(1, 6)]]
    for number in range(12):
        first, *others = rng.sample(nodes, min(len(nodes), rng.choice([1, 1, 2, 3])))
        nodes.append(sum(others, first) >> ops.Rename(postfix=f"_{number}"))
    boxes, edges = drawn(sum(nodes[-5:-1], nodes[-1]))
    assert len(set(boxes)) == len(boxes) > 5
    assert not [
        (x, y)
        for x, y, width, height in boxes
        for start, level, end in edges
        if y < level < y + height and start < x + width and x < end
    ]


def test_branches_take_the_lanes_that_have_ended():
    a, b, c = ([name] >> ops.LogOp() for name in "abc")
    joined = a + b + c >> ops.Normalize()
    branches = [joined[name] >> ops.Clip(0) for name in "abc"]
    boxes, _ = drawn(sum(branches[1:], branches[0]))
    assert len({y for _, y, _, _ in boxes}) == 3
