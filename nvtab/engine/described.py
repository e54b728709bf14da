"""A flow under a schema that a user has given it."""

from collections.abc import Sequence

from nvtab.backend import Batch
from nvtab.engine.flow import DerivedFlow, Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.schema import Schema


class Described(DerivedFlow):
    """The parent's rows, with the columns, types and tags of `schema`.

    If that `is_assigned`, a later assignment takes its place.
    """

    def __init__(self, parent: Flow, schema: Schema, is_assigned: bool = False) -> None:
        super().__init__(parent, parent.columnar, parent.has_lengths)
        self._schema = schema
        self.is_assigned = is_assigned

    @property
    def schema(self) -> Schema:
        return self._schema

    def fingerprint(self) -> str | None:
        stored = self.parent.schema
        is_cast = any(column.arrow_type != stored[column.name].arrow_type for column in self.schema)
        return None if is_cast else self.parent.fingerprint()

    def sized_for(self, added: float) -> Flow:
        return self._with_parent(self.parent.sized_for(added))

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        return self.parent.open(job, names).map(Batch.conform, self.schema.select_by_name(names))
