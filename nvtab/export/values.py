"""Tensors that are yet to be computed. Operators on them read as NumPy's, and make ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from nvtab.errors import GraphError

T = TypeVar("T", bound=Hashable)
Shape = tuple[str | int | None, ...]

TEXT = np.dtype(object)
PER_ROW: Shape = ("rows",)
# `Where` has no kernel for these, so they pass through it as the type given here.
_CHOSEN_AS = {"int16": "int32", "uint16": "int32", "uint64": "int64"}
_INEXACT = ("Exp", "Log", "Pow")


class NotExportableError(GraphError):
    """ONNX cannot give this exactly."""


def _operator(op: str, dtype: Any = None, is_reflected: bool = False) -> Callable[..., Value]:
    def call(self: Value, other: Any) -> Value:
        operands = [self, as_value(other, self.dtype)]
        name = op if self.dtype == bool or op not in ("And", "Or", "Xor") else f"Bitwise{op}"
        return elementwise(name, *operands[:: -1 if is_reflected else 1], dtype=dtype)

    return call


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The output of an ONNX operator; or of "Input", "Constant" or "Pick", for one of several.

    `shape` is None unless it is known. `is_elementwise` promises that the inputs may be
    broadcast, which lets `stacking` run many columns through one node.
    """

    op: str
    inputs: tuple[Value, ...]
    dtype: np.dtype
    shape: Shape | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    is_elementwise: bool = False

    __add__, __radd__ = _operator("Add"), _operator("Add")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", is_reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul")
    __truediv__ = _operator("Div")  # integers are rounded towards zero
    __mod__ = _operator("Mod")  # for integers only, with the sign that Python gives
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __lt__, __le__ = _operator("Less", bool), _operator("LessOrEqual", bool)
    __gt__, __ge__ = _operator("Greater", bool), _operator("GreaterOrEqual", bool)
    equals = _operator("Equal", bool)

    def __floordiv__(self, other: Any) -> Value:
        return (self - self % other) / other

    def __invert__(self) -> Value:
        return self.call("Not")

    def __lshift__(self, bits: Any) -> Value:
        return elementwise("BitShift", self, as_value(bits, self.dtype), direction="LEFT")

    def __rshift__(self, bits: Any) -> Value:
        return elementwise("BitShift", self, as_value(bits, self.dtype), direction="RIGHT")

    def __getitem__(self, index: Any) -> Value:
        """Slice the first axis, or gather from it."""
        if isinstance(index, slice):
            ends = [index.start or 0], [2**62 if index.stop is None else index.stop]
            return node("Slice", self, *map(constant, ends))
        index = as_value(index, "int64")
        is_table = self.op == "Constant" and len(self.shape or ()) == 1
        shape = index.shape if is_table else None
        return Value("Gather", (self, index), self.dtype, shape, is_elementwise=is_table)

    def call(self, op: str, dtype: Any = None) -> Value:
        return elementwise(op, self, dtype=dtype)

    def astype(self, dtype: Any) -> Value:
        """Convert as C does, with no check."""
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else elementwise("Cast", self, dtype=dtype, to=dtype)

    def reshape(self, *shape: int) -> Value:
        return node("Reshape", self, constant(shape, "int64"))

    def expand(self, shape: Value, known_as: Shape | None = PER_ROW) -> Value:
        return node("Expand", self, shape, shape=known_as)

    def with_last_axis(self) -> Value:
        return node("Unsqueeze", self, constant([-1]))

    def measure(self) -> Value:
        """Return the tensor's shape, as it is when the graph runs."""
        return node("Shape", self, dtype="int64")

    def pick(self, index: int, dtype: Any = None, shape: Shape | None = None) -> Value:
        """Return one output of a node that has several."""
        return node("Pick", self, dtype=dtype, shape=shape, index=index)


@dataclass(frozen=True)
class Subgraph:
    """The body of a loop or a branch. It may also read the values that its node has as inputs."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]


def constant(values: Any, dtype: Any = None) -> Value:
    array = np.asarray(values, dtype)
    return Value("Constant", (), array.dtype, array.shape, {"value": array})


def as_value(value: Any, dtype: Any) -> Value:
    return value if isinstance(value, Value) else constant(value, dtype)


def node(
    op: str, *inputs: Value, dtype: Any = None, shape: Shape | None = None, **attributes: Any
) -> Value:
    """Return the output of any operator. By default it has its first input's type."""
    return Value(op, inputs, np.dtype(dtype or inputs[0].dtype), shape, attributes)


def elementwise(op: str, *inputs: Value, dtype: Any = None, **attributes: Any) -> Value:
    shapes = {each.shape for each in inputs} - {()} or {()}
    shape = shapes.pop() if len(shapes) == 1 else None
    return Value(op, inputs, np.dtype(dtype or inputs[-1].dtype), shape, attributes, True)


def where(condition: Value | None, first: Any, second: Any) -> Value:
    """Choose as NumPy does. One side may be a plain value, and no condition is never true."""
    dtype = (second if isinstance(second, Value) else first).dtype
    first, second = as_value(first, dtype), as_value(second, dtype)
    if condition is None:
        return second
    if dtype.kind == "b":
        return (condition & first) | (~condition & second)
    held = _CHOSEN_AS.get(dtype.name, dtype)
    return elementwise("Where", condition, first.astype(held), second.astype(held)).astype(dtype)


def either(*masks: Value | None) -> Value | None:
    """Return where any mask is true. None stands for a mask that never is."""
    found = None
    for mask in masks:
        if mask is not None:
            found = mask if found is None else found | mask
    return found


def clip(values: Value, low: Any = None, high: Any = None) -> Value:
    """Limit the values. NaN stays NaN."""
    if low is not None:
        values = where(values < low, low, values)
    return values if high is None else where(values > high, high, values)


def concat(*parts: Value) -> Value:
    return node("Concat", *parts, axis=0)


def arange(stop: Value) -> Value:
    return node("Range", constant(0), stop.reshape(), constant(1))


def compress(values: Value, kept: Value) -> Value:
    """Return the values where the mask is true, as one flat tensor."""
    return node("Compress", values, kept.reshape(-1))


def unless(is_wrong: Value, values: Value, message: str) -> Value:
    """Return the values, in a graph that fails if any is wrong.

    ONNX has no assertion. So this gathers out of bounds, in a node that has the message as its
    name, which the runtime then shows.
    """
    place = is_wrong.astype("int64")
    passes = Value(
        "Gather", (constant([True]), place), np.dtype(bool), place.shape, {"name": message}
    )
    return where(passes, values, values)


def require_exact(floats: Value) -> None:
    """Refuse floats whose last digit depends on the runtime, where it would decide an id."""

    def unrounded(value: Value) -> Sequence[Value]:
        return value.inputs if value.dtype == "float64" and value.op != "Floor" else ()

    if any(v.op in _INEXACT and v.dtype == "float64" for v in in_order([floats], unrounded)):
        raise NotExportableError(
            "its values come from exp, log1p or a power, whose last digit differs between "
            "runtimes and would change ids or ranks. Put Cast('float32') after the op that makes "
            "them, and fit again."
        )


def in_order(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """Return everything that the roots need, each after what it needs. It does not recurse."""
    done: dict[T, None] = {}
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        item, is_ready = waiting.pop()
        if is_ready:
            done[item] = None
        elif item not in done:
            waiting.append((item, True))
            waiting.extend((each, False) for each in reversed(list(needs(item))))
    return list(done)
