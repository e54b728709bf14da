"""Packages that may be absent, or are too slow to import unless they are needed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nvtab.errors import MissingExtraError


@contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    """Name the extra that would have let an import succeed."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {error.name}: install nvtab's extra {extra!r}."
        ) from error


def if_imported(module: str, name: str) -> Any:
    """A name from a module that is already in use, or else None.

    A module that another thread is still importing is listed, but lacks its names.
    """
    return getattr(sys.modules.get(module), name, None)


def is_instance(value: Any, module: str, name: str) -> bool:
    """No instance of a class can exist before its module has been imported."""
    return isinstance(value, if_imported(module, name) or ())


def described_type(value: Any) -> str:
    """Its type as the caller knows it. Many packages have a DataFrame, so the package is named."""
    kind = next(each for each in type(value).__mro__ if not each.__name__.startswith("_"))
    package = kind.__module__.partition(".")[0].lstrip("_")
    return kind.__name__ if package in ("builtins", "main__") else f"{package}.{kind.__name__}"
