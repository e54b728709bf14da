"""Turns a graph and an input schema into steps, and traces each column to its maker."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from nvtab.errors import ColumnError
from nvtab.graph.binding import records_to_read
from nvtab.graph.blame import Label, WrongKindError, pointing_to
from nvtab.graph.bound import Bound
from nvtab.graph.column_maps import Merged, Versioned
from nvtab.graph.nodes import Apply, Drop, Group, Node, Pick, Select, Union, Update, walk
from nvtab.graph.op import Op, SchemaOp
from nvtab.graph.rows import RowNeeds
from nvtab.graph.selection import Groups, Selection, as_selection, flatten
from nvtab.graph.step import Step
from nvtab.schema import ColumnSchema, Schema, as_names, missing_column
from nvtab.stats import Request

# A step is known by its node's place in the graph and the columns that it works on.
StepKey = tuple[int, tuple[str, ...]]
Fitted = Mapping[StepKey, Mapping[str, Any]]
_HELPER = "\0helper"


@dataclass(frozen=True, eq=False)
class Ref:
    """A column at one point of the graph. Its data lies in `slot` while a partition is run.

    `maker` is the step that made it under the name `made_as`, or None for an input.
    """

    schema: ColumnSchema
    slot: str
    maker: PlannedStep | None = None
    made_as: str = ""


@dataclass(eq=False)
class PlannedStep:
    """A step, and how it connects to the others."""

    key: StepKey
    number: int  # its place in the running order
    op: Op
    step: Step
    reads: Mapping[str, Ref]
    requests: Mapping[str, Request]
    row_set: RowSet
    defined_at: str
    outputs: dict[str, Ref] = field(default_factory=dict)
    optional: Collection[str] = ()  # what it reads whenever the data allows

    @property
    def needs_fit(self) -> bool:
        return bool(self.requests) and not self.step.stats

    @property
    def measured(self) -> list[Ref]:
        """The columns that its statistics read."""
        return [self.reads[name] for each in self.requests.values() for name in each.columns]

    @property
    def label(self) -> Label:
        columns = ", ".join(map(repr, self.step.inputs.column_names))
        return Label(f"{self.op.title} on {columns}", self.defined_at)

    @cached_property
    def row_needs(self) -> RowNeeds:
        return RowNeeds.of(self.op, self.step_for(self.outputs))

    @cached_property
    def bound(self) -> Sequence[Bound]:
        """The records that describe the step, once it is fitted."""
        return records_to_read(self.op, self.step_for(self.outputs))

    def step_for(self, wanted: Iterable[str]) -> Step:
        """Return what the op is told when only these outputs are wanted."""
        return replace(self.step, outputs=Schema(self.outputs[name].schema for name in wanted))


# Rows are known by the last step that changed them, or by None if they are the input's.
RowSet = PlannedStep | None


@dataclass(frozen=True)
class Branch:
    """A node's columns. `scope` adds the earlier columns of these rows, which an op may name."""

    columns: Mapping[str, Ref]
    scope: Mapping[str, Ref]
    row_set: RowSet
    grouping: Groups | None = None  # by default each column stands alone

    @property
    def groups(self) -> Groups:
        return _singles(self.columns) if self.grouping is None else self.grouping

    @property
    def schema(self) -> Schema:
        return Schema(ref.schema for ref in self.columns.values())

    def narrowed(self, groups: Groups) -> Branch:
        columns = {name: self.columns[name] for name in flatten(groups)}
        return Branch(columns, self.scope, self.row_set, groups)


def say_nothing(message: str) -> None:
    """Stand in for `warn` where warnings are not wanted."""


class Resolver:
    """Works out the columns of nodes for one input schema, and collects the steps on the way."""

    def __init__(
        self, schema: Schema, fitted: Fitted, warn: Callable[[str], None], out_of_fold: bool = False
    ) -> None:
        inputs = {column.name: Ref(column, column.name) for column in schema}
        self.source = Branch(inputs, inputs, None)
        self.steps: list[PlannedStep] = []
        self.hidden: list[str] = []  # the columns that a sum left out for others of their names
        self._blank = Step(Schema(), (), Schema(), {}, Schema(), out_of_fold, warn)
        self._fitted = fitted
        self._branches: dict[Node, Branch] = {}

    def resolve(self, output: Node) -> Branch:
        for node in walk(output, skipped=self._branches):
            self._branches[node] = self._branch(node, place=len(self._branches))
        return self._branches[output]

    def _branch(self, node: Node, place: int) -> Branch:
        branches = self._branches
        match node:
            case Select(None):
                return self.source
            case Select(Selection() as selector):
                return _select(self.source, selector, "the data")
            case Pick(parent, selector, lenient):
                return _select(branches[parent], selector, "the node's output", lenient)
            case Drop(parent, dropped):
                branch = branches[parent]
                if isinstance(dropped, Node):
                    return _without(branch, branches[dropped].columns)
                return _without(branch, _select(branch, dropped, "the node's output").columns)
            case Group(parent):
                branch = branches[parent]
                return replace(branch, grouping=(tuple(branch.columns),) if branch.columns else ())
            case Union(parents):
                return self._unite([branches[parent] for parent in parents])
            case Update(parent, changes, replaced):
                table, new = branches[parent], branches[changes].columns
                columns = Versioned.updated(table.columns, new, replaced)
                return Branch(columns, columns, table.row_set)
        assert isinstance(node, Apply)
        with pointing_to(node.defined_at):
            return self._apply(node, place)

    def _unite(self, branches: list[Branch]) -> Branch:
        columns: dict[str, Ref] = {}
        for branch in branches:
            for name, ref in branch.columns.items():
                if columns.get(name, ref).slot == ref.slot:
                    _add(columns, ref, "a sum of nodes")
                else:
                    self.hidden.append(name)
        groups = tuple(dict.fromkeys(group for branch in branches for group in branch.groups))
        scope = Merged(*(branch.scope for branch in reversed(branches)))
        return Branch(columns, scope, branches[0].row_set, groups)

    def _apply(self, node: Apply, place: int) -> Branch:
        op, parent = node.op, self._branches[node.parent]
        scope = self._branches[node.table].columns if node.table else parent.scope
        visible = Merged(scope, parent.columns)
        dependencies = self._dependencies(op, parent, visible)
        keys = {
            name: _visible(
                name, Merged(visible, dependencies), f"the data that {op.title} regroups"
            )
            for name in as_names(op.regroups_by)
        }
        base = replace(self._blank, dependencies=Schema(r.schema for r in dependencies.values()))
        outputs: dict[str, Ref] = dict(parent.columns) if op._carries_inputs else {}
        row_set = parent.row_set
        for groups in _split(parent.groups, op.scope):
            inputs = parent.narrowed(groups)
            key = (place, tuple(inputs.columns))
            step = replace(
                base, inputs=inputs.schema, groups=groups, stats=self._fitted.get(key, {})
            )
            if isinstance(op, SchemaOp):
                column, ref = op.output_column(step), parent.columns[step.column.name]
                made = [] if column is None else [replace(ref, schema=column)]
            else:
                reads = {**dependencies, **inputs.columns, **keys}
                helped = self._helped(key, node, step, reads, row_set)
                planned = self._plan_step(key, node, step, {**reads, **helped}, row_set)
                planned.optional = reads if op._reads_all else helped
                made = list(planned.outputs.values())
                row_set = planned if op.changes_rows else row_set
            for ref in made:
                _add(outputs, ref, f"the output of {op.title}")
        for name in op._named_columns:
            _visible(
                name, Merged(outputs, visible), f"the input of {op.title}, whose options name it"
            )
        scope = outputs if op.changes_rows else Merged(outputs, parent.scope)
        return Branch(outputs, scope, row_set)

    def _helped(
        self, key: StepKey, node: Apply, step: Step, reads: Mapping[str, Ref], row_set: RowSet
    ) -> Mapping[str, Ref]:
        """Plan the op's helper, if it has one, and return its outputs."""
        if (helper := node.op._helper) is None:
            return {}
        key = (key[0], (*key[1], _HELPER))
        step = replace(step, stats=self._fitted.get(key, {}))
        return self._plan_step(key, replace(node, op=helper), step, reads, row_set).outputs

    def _plan_step(
        self, key: StepKey, node: Apply, step: Step, reads: Mapping[str, Ref], row_set: RowSet
    ) -> PlannedStep:
        op = node.op
        try:
            columns = Schema(op.output_schema(step))
        except WrongKindError as error:
            error.is_input = error.column in reads and _is_as_read(reads[error.column])
            raise
        number, requests = len(self.steps), op.statistics(step)
        planned = PlannedStep(key, number, op, step, reads, requests, row_set, node.defined_at)
        for column in columns:
            slot = f"{column.name}\0{number}"
            planned.outputs[column.name] = Ref(column, slot, planned, column.name)
        self.steps.append(planned)
        return planned

    def _dependencies(self, op: Op, parent: Branch, scope: Mapping[str, Ref]) -> dict[str, Ref]:
        around = Branch(scope, scope, parent.row_set)
        where = f"the rows that {op.title} works on"
        where = where if parent.row_set else f"the data for {op.title}"
        found: dict[str, Ref] = {}
        for each in op.dependencies:
            is_node = isinstance(each, Node)
            branch = self._branches[each] if is_node else _select(around, as_selection(each), where)
            for name, ref in branch.columns.items():
                _add(found, ref, f"the dependencies of {op.title}")
                if parent.columns.get(name, ref).slot != ref.slot:
                    raise _twice(name, f"the inputs and dependencies of {op.title}")
        return found


def _is_as_read(ref: Ref) -> bool:
    """Return whether the column is an input under its own name, perhaps filtered or filled."""
    while ref.maker and ref.maker.op._keeps_values and ref.made_as in ref.maker.reads:
        ref = ref.maker.reads[ref.made_as]
    return ref.maker is None and ref.slot == ref.schema.name


def _visible(name: str, columns: Mapping[str, Ref], where: str) -> Ref:
    if name not in columns:
        raise missing_column(name, columns, where)
    return columns[name]


def _singles(names: Iterable[str]) -> Groups:
    return tuple((name,) for name in names)


def _split(groups: Groups, scope: str) -> Iterator[Groups]:
    if scope == "all":
        yield from [groups] if groups else []
    else:
        yield from (
            (group,) for group in (groups if scope == "group" else _singles(flatten(groups)))
        )


def _select(branch: Branch, selector: Selection, where: str, lenient: bool = False) -> Branch:
    groups = selector.groups
    if lenient:
        groups = tuple(group for group in groups if all(name in branch.columns for name in group))
    for name in flatten(groups):
        if name not in branch.columns:
            raise missing_column(name, branch.columns, where)
    if tags := selector.tags:
        groups += _singles(n for n, ref in branch.columns.items() if ref.schema._has_any(tags))
    return branch.narrowed(tuple(dict.fromkeys(groups)))


def _without(branch: Branch, names: Mapping[str, Ref]) -> Branch:
    groups = (tuple(name for name in group if name not in names) for group in branch.groups)
    return branch.narrowed(tuple(dict.fromkeys(group for group in groups if group)))


def _add(columns: dict[str, Ref], ref: Ref, where: str) -> None:
    name = ref.schema.name
    if name in columns:
        old = columns[name]
        if old.slot != ref.slot:
            raise _twice(name, where)
        # The same data, tagged on two branches.
        merged = old.schema.with_tags(ref.schema.tags).with_properties(ref.schema.properties)
        ref = replace(ref, schema=merged)
    columns[name] = ref


def _twice(name: str, where: str) -> ColumnError:
    return ColumnError(
        f"Two different columns are named {name!r} in {where}. Give one of them another name "
        "with Rename, or leave one out."
    )
