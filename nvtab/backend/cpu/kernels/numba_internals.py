"""Every use of Numba's private names. Each only saves time, so each gives up if it fails."""

import contextlib
import functools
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


def guard_cache(compiled: Any) -> None:
    """Make a dispatcher's cache quick to load, and harmless when it is damaged or full."""
    with contextlib.suppress(AttributeError):
        cache = compiled._cache
        cache.load_overload = functools.partial(_load, cache, cache.load_overload)
        cache.save_overload = functools.partial(_save, cache, cache.save_overload)


def _load(cache: Any, usual: Any, signature: Any, context: Any) -> Any:
    """Return a cached build or None. Numba's way imports its compiler first, in about a second."""
    with contextlib.suppress(Exception):
        from numba.core.runtime import rtsys

        rtsys.initialize(context)
        return cache._load_overload(signature, context)
    with contextlib.suppress(Exception):
        return usual(signature, context)
    with contextlib.suppress(Exception):
        cache.flush()  # it is damaged, and an empty index lets the new build be saved
    return None


def _save(cache: Any, usual: Any, signature: Any, build: Any) -> None:
    try:
        usual(signature, build)
    except Exception:
        # The index is written first, and may now name a file that holds an older build.
        with contextlib.suppress(Exception):
            cache.flush()
