"""What a workflow has learnt. It never changes, so a fit that fails leaves the earlier one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

from nvtab.graph import Node
from nvtab.graph.nodes import Select, walk
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import Fitted
from nvtab.graph.schedule import Known
from nvtab.schema import Schema
from nvtab.workflow.counted import Counted
from nvtab.workflow.fingerprint import Fingerprint, steps_with_folds

T = TypeVar("T")
_MOST_SHAPES = 64


@dataclass(frozen=True)
class Fit:
    """A graph, the schema that it was resolved for, and the statistics of its steps.

    Attributes:
        fingerprints: Of the data of the fit, and of each partial fit, if a step has folds.
        removed: The inputs that `remove_inputs` took away.
        known: What was known of the data beforehand, for `explain`. It is not saved.
        counted: What the fit and each partial fit took in, so that a repeat can be told.
    """

    graph: Node
    schema: Schema
    stats: Fitted
    fingerprints: tuple[Fingerprint, ...] = ()
    removed: tuple[str, ...] = ()
    known: Known = Known()  # noqa: RUF009 (it is frozen)
    counted: tuple[Counted, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def plan(self, **options: Any) -> Plan:
        return Plan(self.graph, self.schema, self.stats, removed=self.removed, **options)

    def part(self, node: Node) -> "Fit":
        """Return the fit of one of the graph's nodes, as if that were the output."""
        old = {each: place for place, each in enumerate(walk(self.graph))}
        new = {old[each]: place for place, each in enumerate(walk(node))}
        stats = {(new[at], names): s for (at, names), s in self.stats.items() if at in new}
        part = replace(self, graph=node, stats=stats)
        has_folds = steps_with_folds(part.plan(out_of_fold=True))
        return part if has_folds else replace(part, fingerprints=())

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what serving derives from the fit for one shape of input, making it if needed.

        Two threads may both make it, which only repeats work.
        """
        cache = vars(self).setdefault("_cache", {})
        if (found := cache.get(key)) is None:
            if len(cache) >= _MOST_SHAPES:
                cache.clear()
            found = cache[key] = make()
        return found

    @cached_property
    def input_schema(self) -> Schema:
        inputs = self.plan().used.inputs
        return self.schema.select_by_name(name for name in inputs if name not in self.removed)

    @cached_property
    def output_schema(self) -> Schema:
        return Schema(ref.schema for ref in self.plan().outputs.values())

    @cached_property
    def known_names(self) -> frozenset[str]:
        """The columns that the fit has met or made."""
        plan = self.plan()
        made = (name for step in plan.steps for name in step.outputs)
        return frozenset([*self.schema.column_names, *plan.outputs, *made])

    @cached_property
    def keeps_other_columns(self) -> bool:
        """Whether columns that the workflow does not name pass through, as in the list API."""
        return any(isinstance(node, Select) and node.selector is None for node in walk(self.graph))

    @cached_property
    def loose_inputs(self) -> frozenset[str]:
        """The inputs that only pass through, undeclared. They may be absent or have any type."""
        if not self.keeps_other_columns:
            return frozenset()
        plan = self.plan()
        read = {ref.slot for step in plan.steps for ref in step.reads.values()}
        untouched = (r for r in plan.outputs.values() if r.maker is None and r.slot not in read)
        return frozenset(ref.slot for ref in untouched if ref.schema == self.schema[ref.slot])
