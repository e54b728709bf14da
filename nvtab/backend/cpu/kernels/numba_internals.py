"""Every use of Numba's private names. Each only saves time, so each gives up if it fails."""

import contextlib
import threading
from typing import Any

_sharing = threading.Lock()


def lean_options() -> dict[str, bool]:
    """Leave out what no kernel needs but takes time to compile, such as reference counts."""
    with contextlib.suppress(Exception):
        from numba.core.cpu import CPUTargetOptions

        wanted = {"_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}
        return {name: value for name, value in wanted.items() if hasattr(CPUTargetOptions, name)}
    return {}


def share_builds(compiled: Any, frozen: Any) -> bool:
    """Give one dispatcher the builds of another, and stop it compiling. Return if that worked."""
    with _sharing, contextlib.suppress(Exception):
        for signature, build in list(compiled.overloads.items()):
            if signature not in frozen.overloads:
                frozen.add_overload(build)
        frozen.disable_compile()
        return True
    return False


def load_cache_quickly(compiled: Any) -> None:
    """Load cached builds with Numba's runtime alone.

    Numba would first import its whole compiler, which takes about a second.
    """
    cache: Any = getattr(compiled, "_cache", None)
    usual = getattr(cache, "load_overload", None)

    def load(signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):
            from numba.core.runtime import rtsys

            rtsys.initialize(context)
            return cache._load_overload(signature, context)
        return usual and usual(signature, context)

    if usual is not None:
        cache.load_overload = load
