"""Making an error name the step that failed, and the user's line that defined that step."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import NoReturn

from nvtab.errors import ArgumentError, ColumnError


@dataclass(frozen=True)
class Label:
    """What messages call some work. `defined_at` is empty for a workflow that was loaded."""

    text: str
    defined_at: str = ""

    def __str__(self) -> str:
        return self.text


class WrongKindError(ColumnError):
    """A column is not of the `wanted` family. A look at its values may give better `advice`."""

    is_input = False  # whether the op gets the column as it was read

    def __init__(self, fault: str, advice: str = "", column: str = "", wanted: str = "") -> None:
        super().__init__(f"{fault} {advice}".strip())
        self.advice, self.column, self.wanted = advice, column, wanted


def users_line(*, where_it_ends: bool = False) -> str:
    """Return the `file:line` of the code outside nvtab that is calling into it.

    In a chain of `>>` over several lines, each op stands where its expression ends.
    """
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "nvtab":
        frame = frame.f_back
    if frame is None:
        return ""
    line = None
    if where_it_ends:
        _, line, _, _ = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return f"{frame.f_code.co_filename}:{line or frame.f_lineno}"


def pointer(defined_at: str) -> str:
    """Return the line that ends a message about a step, if its definition is known."""
    return f"\nThe step was defined at {defined_at}." if defined_at else ""


def blame(error: Exception, label: Label, origin: str) -> NoReturn:
    """Raise the error again, naming the step and the files that the rows came from."""
    where = f"{label} ({origin})" if origin else label
    if isinstance(error, ColumnError):
        raise ColumnError(f"{where}: {error}{pointer(label.defined_at)}") from error.__cause__
    error.add_note(f"This came from {where}.{pointer(label.defined_at)}")
    raise error


@contextmanager
def blaming(label: Label, origin: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        blame(error, label, origin)


@contextmanager
def pointing_to(defined_at: str) -> Iterator[None]:
    """Add the step's line to errors that name their op already."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ArgumentError | ColumnError):
            error.args = (f"{error}{pointer(defined_at)}",)
        elif defined_at:
            error.add_note(pointer(defined_at).strip())
        raise
