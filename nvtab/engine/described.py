"""A flow under a schema that a user has given it."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from nvtab import logical_types
from nvtab.backend import Batch
from nvtab.engine.flow import DerivedFlow, Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.errors import ColumnError
from nvtab.schema import ColumnSchema, Schema, check_cast, missing_column


class Described(DerivedFlow):
    """The parent's rows, with the columns and tags of `given`, and its types where it has any.

    If that `is_assigned`, a later assignment takes its place.
    """

    def __init__(self, parent: Flow, given: Schema, is_assigned: bool = False) -> None:
        super().__init__(parent, parent.columnar, parent.has_lengths)
        self.is_assigned = is_assigned
        self.given = given
        self._read(Schema())

    def _read(self, fitted: Schema) -> None:
        """Tell a text file the types, as "1.10" would not come back from a number."""
        typed = {c.name: c for c in self.given if not pa.types.is_null(c.dtype)}
        if typed := {c.name: c for c in fitted if c.name in self.given} | typed:
            self.parent = self.parent.expecting(self.given.column_names, Schema(typed.values()))
        stored = self.parent.schema
        for name in self.given.column_names:
            if name not in stored:
                raise missing_column(name, stored.column_names, "the data")
        self._schema = Schema(_as_given(stored[column.name], column) for column in self.given)

    @property
    def schema(self) -> Schema:
        return self._schema

    def fingerprint(self) -> str | None:
        stored = self.parent.schema
        is_cast = any(column.arrow_type != stored[column.name].arrow_type for column in self.schema)
        return None if is_cast else self.parent.fingerprint()

    def _expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        flow = copy.copy(self)
        flow._read(fitted)
        return self if flow.schema == self.schema else flow

    def sized_for(self, added: float) -> Flow:
        return self._with_parent(self.parent.sized_for(added))

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        return self.parent.open(job, names).map(Batch.conform, self.schema.select_by_name(names))


def _as_given(stored: ColumnSchema, given: ColumnSchema) -> ColumnSchema:
    if not pa.types.is_null(given.dtype):
        if given.dtype != stored.dtype:
            check_cast(stored, given.dtype)
            stored = stored._with_type(given.dtype)
        stored = replace(stored, _as_numpy=given._as_numpy)
    if given.is_list and not stored.is_list and not pa.types.is_null(stored.dtype):
        raise ColumnError(f"The schema says that {given.name!r} holds lists, but it does not.")
    kept = (*logical_types.PROPERTIES, "value_count")
    properties = {**{k: v for k, v in stored.properties.items() if k in kept}, **given.properties}
    is_ragged = stored.is_ragged and (given.is_ragged or not given.is_list)
    return replace(stored, tags=given.tags, properties=properties, is_ragged=is_ragged)
