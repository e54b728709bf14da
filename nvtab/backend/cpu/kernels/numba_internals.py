"""Every use of Numba's private names. Each only saves time, so each gives up if it fails."""

import contextlib
import functools
from typing import Any


def lean_options() -> dict[str, bool]:
    """Leave out what no kernel needs but takes time to compile, such as reference counts."""
    with contextlib.suppress(Exception):
        from numba.core.cpu import CPUTargetOptions

        wanted = {"_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}
        return {name: value for name, value in wanted.items() if hasattr(CPUTargetOptions, name)}
    return {}


def with_builds_of(compiled: Any, blank: Any) -> Any:
    """Return `blank` as a dispatcher that has another's builds and may not compile, or None."""
    with contextlib.suppress(Exception):
        for build in list(compiled.overloads.values()):
            blank.add_overload(build)
        blank.disable_compile()
        return blank
    return None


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
