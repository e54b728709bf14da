"""Binding a fitted step to records, also where a user has subclassed a built-in op."""

import contextlib
from collections.abc import Sequence

from nvtab.graph.bound import Bound
from nvtab.graph.op import Op
from nvtab.graph.step import Step


def records_to_run(op: Op, step: Step) -> Sequence[Bound]:
    """Return the op's records; or a call of its `apply`, if a subclass has its own arithmetic."""
    return Op._bind(op, step) if _has_own_arithmetic(op) else op._bind(step)


def records_to_read(op: Op, step: Step) -> Sequence[Bound]:
    """Return the records that describe the op, for `vocabulary`, `coverage` and their like.

    A subclass with its own arithmetic is still described by its base's, if its step suits them.
    """
    if _has_own_arithmetic(op):
        with contextlib.suppress(LookupError, ValueError, AssertionError):
            return op._bind(step)
    return records_to_run(op, step)


def _has_own_arithmetic(op: Op) -> bool:
    for cls in type(op).__mro__:
        if "_bind" in vars(cls):
            break
        if "apply" in vars(cls) or "transform" in vars(cls):
            return True
    return False
