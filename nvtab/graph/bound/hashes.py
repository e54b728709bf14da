"""Records that give ids by hashing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column
from nvtab.graph.bound.base import Bound, Elementwise


@dataclass(frozen=True)
class Hash(Elementwise):
    """The hash of x modulo `buckets`, as int64."""

    buckets: int

    def map(self, values: Column, backend: Backend) -> Column:
        return _modulo(backend.hash(values), self.buckets)


@dataclass(frozen=True)
class Cross(Bound):
    """The hash of several columns together modulo `buckets`, as int64."""

    inputs: tuple[str, ...]
    output: str
    buckets: int

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        hashes = batch.backend.hash_rows([batch[name] for name in self.inputs])
        return {self.output: _modulo(hashes, self.buckets)}


def _modulo(hashes: Array, count: int) -> Column:
    # NumPy divides by a constant several times as fast as it takes a remainder.
    return ArrayColumn((hashes - hashes // count * count).view("int64"))
