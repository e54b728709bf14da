"""The usual chain on a column of numbers as one record, which a backend runs in one loop."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Backend, Column
from nvtab.backend.base import Rescaling
from nvtab.graph.bound.base import Elementwise
from nvtab.graph.bound.elementwise import Affine, Clip, Fill, Log1p
from nvtab.graph.bound.widening import clip_bounds, type_with

# Any of these may be missing, as long as the chain ends in one that gives floats.
FUSED_ORDER = (Fill, Clip, Log1p, Affine)


@dataclass(frozen=True)
class Fused(Elementwise):
    """Each of `parts` in turn. They follow FUSED_ORDER."""

    parts: tuple[Elementwise, ...]

    def map(self, values: Column, backend: Backend) -> Column:
        rescaling = self._rescaling(values)
        if rescaling is None:
            for part in self.parts:
                values = part.map(values, backend)
            return values
        assert type(values) is ArrayColumn
        floats, undefined = backend.rescale(values, rescaling)
        if undefined:
            next(part for part in self.parts if isinstance(part, Log1p)).warn_of_nulls()
        return ArrayColumn(floats, None, rescaling.dtype)

    @cached_property
    def _by_type(self) -> dict[np.dtype, Rescaling | None]:
        return {}

    def _rescaling(self, values: Column) -> Rescaling | None:
        if type(values) is not ArrayColumn:
            return None
        storage = values.values.dtype
        if storage not in self._by_type:
            self._by_type[storage] = as_rescaling(self.parts, storage)
        return self._by_type[storage]


def as_rescaling(parts: tuple[Elementwise, ...], storage: np.dtype) -> Rescaling | None:
    """Return the parts' constants as they round in each part's type; None if float64 won't do."""
    dtype, found = dtypes.from_numpy(storage), Rescaling()
    for part in parts:
        match part:
            case Fill(value=value):
                dtype = type_with(dtype, value, part.fitted_output)
                found = found._replace(fill=float(np.array(value, dtypes.storage(dtype))))
            case Clip():
                dtype, low, high = clip_bounds(part.low, part.high, dtype, part.fitted_output)
                found = found._replace(
                    low=-math.inf if low is None else float(low),
                    high=math.inf if high is None else float(high),
                )
            case Log1p():
                found = found._replace(takes_log=True)
            case Affine(centre_error=float() | int()):
                return None
            case Affine():
                centre, spread = float(part.centre), float(part.spread)
                found = found._replace(centre=centre, spread=spread, dtype=part.dtype)
    # No type is wider than a 64-bit integer, so a part that leaves one must check each value.
    may_lose = storage.kind in "iu" and storage.itemsize == 8 and dtypes.storage(dtype) != storage
    return None if may_lose or storage.kind == "b" else found
