"""Modules that are imported when first used, because they are slow to import."""

import importlib
from typing import TYPE_CHECKING, Any


class Deferred:
    """Stands for a module. Unlike `importlib`'s lazy modules, it is safe from many threads."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self._module,)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # such as `doctest` and `inspect` ask every object for
            raise AttributeError(name)
        # The package first: threads that each begin with a submodule can get it half imported.
        importlib.import_module(self._module.partition(".")[0])
        value = vars(self)[name] = getattr(importlib.import_module(self._module), name)
        return value


def deferred_call(module: str, name: str) -> Any:
    """Return a stand-in for a module's function or class, which can only be called."""
    own = Deferred(module)
    return lambda *arguments: getattr(own, name)(*arguments)


if TYPE_CHECKING:
    import pandas as pd
    import pyarrow.compute as pc
else:
    pd, pc = Deferred("pandas"), Deferred("pyarrow.compute")

__all__ = ["Deferred", "deferred_call", "pc", "pd"]
