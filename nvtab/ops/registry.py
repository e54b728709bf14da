"""The built-in ops, by the names that saved workflows know them by."""

from nvtab import ops
from nvtab.graph import Op
from nvtab.ops.frame_ops import FrameOp
from nvtab.ops.subgraph import SubgraphName

_PUBLIC = (getattr(ops, name) for name in ops.__all__)

BUILT_IN: dict[str, type[Op]] = {
    each.__name__: each
    for each in (*_PUBLIC, FrameOp, SubgraphName)
    if isinstance(each, type) and issubclass(each, Op)
}
