"""Importing what only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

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
