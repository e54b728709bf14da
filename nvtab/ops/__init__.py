"""The operators. Each works in the graph API and in the list API."""

from nvtab.ops.categorify import Categorify
from nvtab.ops.embedding_sizes import get_embedding_sizes
from nvtab.ops.fill import FillMissing
from nvtab.ops.metadata import AddTags, Rename
from nvtab.ops.normalize import Normalize
from nvtab.ops.numeric import Clip, LogOp

__all__ = [
    "AddTags",
    "Categorify",
    "Clip",
    "FillMissing",
    "LogOp",
    "Normalize",
    "Rename",
    "get_embedding_sizes",
]
