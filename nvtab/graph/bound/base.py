"""What every bound record offers, and the records that do no arithmetic of their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nvtab.backend import Backend, Batch, CodedColumn, Column, ListColumn, coded
from nvtab.backend.columns import map_values
from nvtab.pickling import SafeToSend


class Bound(SafeToSend, ABC):
    """Makes some of a step's outputs. It knows columns by the step's names for them."""

    @property
    @abstractmethod
    def outputs(self) -> Sequence[str]: ...

    @abstractmethod
    def apply(self, batch: Batch) -> Mapping[str, Column]:
        """Return the outputs; as a Batch if they have other rows than the given one."""


@dataclass(frozen=True)
class Opaque(Bound):
    """A call of an op's own `apply`.

    `copies` names the outputs that hold an input's values unchanged, and those inputs.
    Users' ops are given plain columns; one of ours may say that it `takes_codes`.
    """

    names: tuple[str, ...]
    call: Callable[[Batch], Mapping[str, Column]]
    copies: Mapping[str, str] = field(default_factory=dict)
    takes_codes: bool = False

    @property
    def outputs(self) -> Sequence[str]:
        return self.names

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        return self.call(batch if self.takes_codes else batch.plain())


@dataclass(frozen=True)
class ReadAs(Bound):
    """Cast a whole column, under its own name, to the type that the plan expects."""

    name: str
    dtype: pa.DataType

    @property
    def outputs(self) -> Sequence[str]:
        return (self.name,)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        return {self.name: batch.backend.cast(batch[self.name], self.dtype)}


@dataclass(frozen=True)
class OneColumn(Bound):
    """Makes one column from one other."""

    input: str
    output: str

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)


@dataclass(frozen=True)
class Elementwise(OneColumn):
    """Maps each value by itself, so it works as well on the values in lists."""

    @abstractmethod
    def map(self, values: Column, backend: Backend) -> Column: ...

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        return {self.output: each_value(self.map, batch.columns[self.input], batch.backend)}


@dataclass(frozen=True)
class Copy(Elementwise):
    """x."""

    def map(self, values: Column, backend: Backend) -> Column:
        return values


def each_value(
    function: Callable[[Any, Backend], Column], column: Column, backend: Backend
) -> Column:
    """Map a plain column, the values in a column's lists, or the entries of a coded one."""
    if type(column) is CodedColumn:
        return coded.map_entries(backend, column, lambda entries: function(entries, backend))
    if type(column) is ListColumn:
        return map_values(column, lambda values: each_value(function, values, backend))
    return function(column, backend)
