"""How many of a flow's rows come from each input file."""

from collections import Counter

from nvtab.engine.described import Described
from nvtab.engine.flow import Flow
from nvtab.engine.reshaped import Repartitioned, SizedForWidening
from nvtab.engine.sources import SourceFlow
from nvtab.engine.transformed import TransformedFlow
from nvtab.engine.workers import Workers

_IN_ORDER = Described | Repartitioned | SizedForWidening | SourceFlow | TransformedFlow


def rows_of_each_file(flow: Flow, workers: Workers) -> list[int]:
    """Return the counts in order; or none, unless the flow has all its files' rows in order."""
    *_, source = lineage = list(flow.lineage())
    if not all(isinstance(each, _IN_ORDER) and each.has_lengths for each in lineage):
        return []
    assert isinstance(source, SourceFlow)
    rows = source.rows_by_file(workers)
    times_named = Counter(file.path for file in source.files)
    return [rows[file.path] // times_named[file.path] for file in source.files]
