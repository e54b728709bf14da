"""A workflow as an SVG of its ops, from left to right, with a lane for each branch."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

from nvtab import markup
from nvtab.graph.nodes import Apply, Drop, Node, Select, walk
from nvtab.graph.passes import measurements_of, reads_every_row
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep, Ref
from nvtab.stats.table import tables_in
from nvtab.workflow.explain import Schedules, columns_of, steps_by_node
from nvtab.workflow.fitted import Fit

_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 150, 62, 26, 14
_LINE = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap;line-height:17px"


@dataclass(eq=False)
class _Box:
    title: str
    columns: Sequence[str]
    note: str = ""
    sources: list["_Box"] = field(default_factory=list)
    depth: int = 0
    lane: int = 0

    @property
    def corner(self) -> tuple[int, int]:
        return 1 + self.depth * (_WIDTH + _GAP_X), 1 + self.lane * (_HEIGHT + _GAP_Y)


def diagram(fit: Fit, is_fitted: bool) -> str:
    schedules = Schedules.of(fit)
    passes = list(filter(reads_every_row, schedules.fit))
    pass_of: dict[PlannedStep, int] = {}
    for number, each in enumerate(passes, 1):
        for measurement in measurements_of(each):
            if measurement.step:
                pass_of.setdefault(measurement.step, number)
    state = "fitted" if is_fitted else "not fitted"
    cost = f"{_count(len(passes), 'pass', 'passes')} over the data" if passes else "no statistics"
    return _drawn(f"Workflow, {state}: {cost}", _boxes(schedules.plan, pass_of))


def diagram_of_nodes(output: Node, names: Mapping[Node, Sequence[str]]) -> str:
    """Draw a graph as it was written, which needs no data. `names` are the nodes' known columns."""
    boxes: list[_Box] = []
    ends: dict[Node, list[_Box]] = {}
    for node in walk(output):
        parents = [node.parent] if isinstance(node, Drop) else node.upstream
        ends[node] = above = list(dict.fromkeys(box for each in parents for box in ends[each]))
        if isinstance(node, Select) and node.selector:
            tagged = [f"tagged {tag}" for tag in sorted(node.selector.tags)]
            ends[node] = [_Box("Input", [*node.selector.names, *tagged])]
        elif isinstance(node, Apply):
            ends[node] = [_Box(node.op.title, names.get(node.parent, ()), sources=above)]
        boxes += [box for box in ends[node] if box not in above]
    return _drawn("Graph", [*boxes, _Box("Output", names.get(output, ()), sources=ends[output])])


def _drawn(heading: str, boxes: Sequence[_Box]) -> str:
    _place(boxes)
    width, height = (max(box.corner[axis] for box in boxes) for axis in (0, 1))
    width, height = width + _WIDTH + 1, height + _HEIGHT + 1
    edges = "".join(_edge(source, box) for box in boxes for source in box.sources)
    return (
        f'{markup.heading(heading)}<div style="overflow-x:auto">'
        f'<svg viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" '
        f'style="width:100%;max-width:{width}px;min-width:{width * 0.8:.0f}px" '
        f'fill="currentColor">{edges}{"".join(map(_shape, boxes))}</svg></div>'
    )


def _boxes(plan: Plan, pass_of: dict[PlannedStep, int]) -> list[_Box]:
    """Return a box for each op, however many columns it works on, after its sources' boxes."""
    boxes: dict[object, _Box] = {}

    def sources(refs: Sequence[Ref]) -> list[_Box]:
        found = [boxes[r.maker.key[0]] for r in refs if r.maker and r.maker.key[0] in boxes]
        if names := tuple(dict.fromkeys(ref.slot for ref in refs if ref.maker is None)):
            found.append(boxes.setdefault(names, _Box("Input", names)))
        return list(dict.fromkeys(found))

    for place, steps in steps_by_node(plan.used.steps).items():
        above = sources([ref for step in steps for ref in step.reads.values()])
        numbers = sorted({pass_of[step] for step in steps if step in pass_of})
        tables = [table for step in steps for table in tables_in(dict(step.step.stats))]
        notes = []
        if numbers:
            notes.append(f"pass {', '.join(map(str, numbers))}")
        if tables:
            notes.append(_keys(sum(map(len, tables))))
        boxes[place] = _Box(steps[0].op.title, columns_of(steps), ": ".join(notes), above)
    last = _Box("Output", list(plan.outputs), sources=sources(list(plan.outputs.values())))
    return [*boxes.values(), last]


def _place(boxes: Sequence[_Box]) -> None:
    """Give each box a depth and a lane, so that no edge crosses a box.

    An edge runs along its source's lane as far as its reader. So a box takes the lane of a source
    that no deeper box reads, or else a lane whose edges have ended, or else a new one.
    """
    deepest_reader: dict[_Box, _Box] = {}
    for box in boxes:
        box.depth = max((source.depth + 1 for source in box.sources), default=0)
        for source in box.sources:
            if box.depth >= deepest_reader.get(source, box).depth:
                deepest_reader[source] = box
    ended_at: dict[int, int] = {}
    lanes = itertools.count()
    for box in boxes:
        left = [source.lane for source in box.sources if deepest_reader[source] is box]
        free = left or [lane for lane, depth in ended_at.items() if depth < box.depth]
        box.lane = min(free) if free else next(lanes)
        ended_at |= dict.fromkeys(left, box.depth)
        ended_at.pop(box.lane, None)


def _edge(source: _Box, box: _Box) -> str:
    (left, top), (right, bottom) = source.corner, box.corner
    start, end, bend = top + _HEIGHT // 2, bottom + _HEIGHT // 2, right - _GAP_X // 2
    return (
        f'<path d="M{left + _WIDTH} {start}H{right - _GAP_X}C{bend} {start} {bend} {end} {right} '
        f'{end}" fill="none" stroke="currentColor" stroke-opacity="0.45"/>'
    )


def _shape(box: _Box) -> str:
    (x, y), names = box.corner, ", ".join(box.columns)
    shown = f"{len(box.columns)} columns: {names}" if len(box.columns) > 3 else names
    colour = markup.ACCENT if box.note else "currentColor"
    # HTML within the SVG, because only CSS can shorten a line to fit.
    lines = "".join(
        f'<div style="{_LINE};{style}">{markup.text(line)}</div>'
        for style, line in (
            ("font-weight:bold;font-size:12px", box.title),
            ("", shown),
            ("", box.note),
        )
    )
    place = f'x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}"'
    return (
        f'<g><title>{escape(names)}</title><rect {place} rx="6" fill="{colour}" '
        f'fill-opacity="{0.15 if box.note else 0.04}" stroke="{colour}" stroke-opacity="0.6"/>'
        f'<foreignObject {place}><div style="padding:5px 8px">{lines}</div></foreignObject></g>'
    )


def _keys(number: int) -> str:
    """Return a count of keys that is short enough to fit a box beside the pass."""
    return f"{number / 1e6:,.1f}M keys" if number >= 10**6 else _count(number, "key", "keys")


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
