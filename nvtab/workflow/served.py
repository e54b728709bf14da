"""A fit made ready for rows that come with certain fields, to run with no Dataset."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from nvtab.graph.program import Recall
from nvtab.schema import OFFSETS, VALUES, Schema
from nvtab.workflow.fields import Fields
from nvtab.workflow.fitted import Fit
from nvtab.workflow.route import Made, Route, Rows
from nvtab.workflow.transform import Transform, warn_now

_MOST_SHAPES = 256
# Beyond this, joining the columns costs more than the calls that it spares.
_MOST_STACKED_ROWS = 2048


class Served:
    """Runs a fit on rows that have certain fields. It never changes, so threads can share it.

    Attributes:
        names: The outputs in order, with the `copied` ones, which are the given fields as they are.
        schema: The other outputs.
        fields: A reader for each input that those need.
    """

    def __init__(self, fit: Fit, names: frozenset[str], has_state: bool, subject: str) -> None:
        given = Schema(replace(c, nullable=True) for c in fit.schema if c.name in names)
        transform = Transform(fit, given, warn_now, False, subject, has_state=has_state)
        self.names = transform.schema.column_names
        self.copied = [name for name in self.names if name in fit.loose_inputs]
        self.schema = Schema(c for c in transform.schema if c.name not in self.copied)
        pipeline = transform.pipeline(self.schema.column_names)
        program, is_numbered = pipeline.whole.program(), pipeline.is_numbered
        self.changes_rows = pipeline.whole.changes_rows
        self.needing_rows = [e for e in program.instructions if not e.row_needs.serves_one_row]
        sees_others = self.needing_rows or (not has_state and transform.plan.looking_back)
        self.maps_rows = not (self.changes_rows or sees_others)
        fields = Fields.of(fit)
        self.fields = {name: fields.all[name] for name in program.inputs}
        self._route = partial(Route, program, self.schema, self.fields, is_numbered)
        self._plain = self._route(stacks=False)
        self.blank = dict.fromkeys(self.names)
        # A column that held only nulls in the fit takes its type from the data at hand.
        self._has_types = self.fields.keys() <= fields.typed.keys()
        self._known = fit.known_names if fit.keeps_other_columns else None

    @staticmethod
    def of(fit: Fit, names: Collection[str], has_state: bool, subject: str) -> "Served":
        # Names in their order are the quickest to recognise. Other orders and extras share a plan.
        seen: dict[Any, Served] = fit.remembered("shapes", dict)
        key = tuple(names), has_state
        if (found := seen.get(key)) is None:
            if len(seen) >= _MOST_SHAPES:
                seen.clear()
            shape = frozenset(name for name in names if name in fit.schema), has_state
            found = seen[key] = fit.remembered(shape, lambda: Served(fit, *shape, subject))
        return found

    def takes(self, names: Collection[str]) -> bool:
        """Return whether rows with these fields can do without a plan for their own schema."""
        return self._has_types and not (self.changes_rows and self.others(names))

    def others(self, names: Collection[str]) -> list[str]:
        """Return the fields that the fit has never met, if the workflow hands such ones on."""
        return [] if self._known is None else [name for name in names if name not in self._known]

    @cached_property
    def _stacked(self) -> Route:
        return self._route(stacks=True)

    def run(self, rows: Rows, recall: Recall | None) -> Made:
        """Run alike columns together; or each by itself, if any value is out of the ordinary."""
        is_few = 0 < rows.count <= _MOST_STACKED_ROWS
        made = self._stacked.run(rows, recall) if is_few else None
        made = made or self._plain.run(rows, recall)
        assert made is not None
        return made

    @cached_property
    def blank_arrays(self) -> dict[str, Any]:
        """The names of the schema's arrays, in order."""
        names = []
        for column in self.schema:
            if column.is_list and column.list_length is None:
                names += [column.name + VALUES, column.name + OFFSETS]
            else:
                names.append(column.name)
        return dict.fromkeys(names)
