"""What a workflow asks of a flow without reading it."""

from nvtab.engine import Flow
from nvtab.io.formats.memory import MemorySource


def whole_frame(flow: Flow) -> MemorySource | None:
    """Return the flow's source if the flow is all the rows of a table in memory."""
    source = getattr(flow, "source", None)
    return source if isinstance(source, MemorySource) and flow.has_lengths else None


def origin_of(flow: Flow) -> str:
    """Return the first file's name for messages, or "" if there are no files."""
    return str(flow.files[0]) if flow.files else ""
