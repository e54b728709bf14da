"""The built-in ops, by the names that saved workflows know them by."""

from nvtab import ops
from nvtab.graph import Op

BUILT_IN: dict[str, type[Op]] = {
    name: found
    for name in ops.__all__
    if isinstance(found := getattr(ops, name), type)
    and issubclass(found, Op)
    and found.__module__.startswith(ops.__name__)
}
