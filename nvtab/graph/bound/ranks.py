"""The record that places a number among fitted quantiles."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Column
from nvtab.graph.bound import normal
from nvtab.graph.bound.base import Elementwise

# For normal output, scikit-learn takes a value this near to the least or greatest for that one.
MARGIN = 1e-7
# The many steps are several times as quick on values that stay in the cache.
_BLOCK = 1 << 15


class Segments(NamedTuple):
    """Entry i is for the values that have i distinct quantiles at or below them.

    A value at `start` has the share `tied`. Others have `base + (x - start) / length * rise`.
    """

    start: Array
    tied: Array
    base: Array
    length: Array
    rise: Array


@dataclass(frozen=True)
class Rank(Elementwise):
    """The share of the fit that lies below x, or with `is_normal` the normal quantile of that.

    `quantiles` are those of evenly spaced shares from 0 to 1, and shares between them are
    interpolated. A value that equals several gets the middle of their shares. MARGIN is added in
    `margin_type`, which is the input's as in scikit-learn, so large values round it away.
    """

    quantiles: tuple[float, ...]
    is_normal: bool
    dtype: pa.DataType
    margin_type: str

    @property
    def fitted_range(self) -> tuple[float, float]:
        return self.quantiles[0], self.quantiles[-1]

    @cached_property
    def segments(self) -> Segments:
        knots, firsts, counts = np.unique(self.quantiles, return_index=True, return_counts=True)
        shares = np.linspace(0, 1, len(self.quantiles))
        low, high = shares[firsts], shares[firsts + counts - 1]
        tied = (low + high) / 2
        if not self.is_normal:
            tied[-1] = 1
            tied[0] = 0  # last, as it decides for a constant column
        return Segments(
            start=np.r_[knots[0], knots],
            tied=np.r_[0, tied],
            base=np.r_[0, high],
            length=np.r_[1, np.diff(knots), 1],
            rise=np.r_[0, low[1:] - high[:-1], 0],
        )

    def map(self, values: Column, backend: Backend) -> Column:
        floats, segments = backend.floats(values), Segments(*map(backend.xp.asarray, self.segments))
        knots = _in_order(segments.start[1:])
        out = backend.empty(len(floats), dtypes.storage(self.dtype))
        for first in range(0, len(floats), _BLOCK):
            x = floats[first : first + _BLOCK].astype("float64", copy=False)
            places = backend.search(knots, _in_order(x), (-1,))[0]
            out[first : first + _BLOCK] = self._ranks(x, places, segments, backend)
        return ArrayColumn(out, None, self.dtype)

    def _ranks(self, x: Array, places: Array, segments: Segments, backend: Backend) -> Array:
        xp, (least, greatest) = backend.xp, self.fitted_range
        start, tied, base, length, rise = (backend.gather(each, places) for each in segments)
        between = base + (xp.clip(x, least, greatest) - start) / length * rise
        shares = xp.where(x == start, tied, between)
        if not self.is_normal:
            return shares
        near = x.astype(self.margin_type, copy=False)
        shares[(near + MARGIN).astype("float64", copy=False) > greatest] = 1
        shares[(near - MARGIN).astype("float64", copy=False) < least] = 0
        return normal.quantiles(shares, xp)

    def values_at(self, ranks: np.ndarray) -> np.ndarray:
        """Return the values that have these outputs."""
        shares = normal.shares_below(ranks) if self.is_normal else ranks
        values = np.interp(shares, np.linspace(0, 1, len(self.quantiles)), self.quantiles)
        return np.where(np.isnan(ranks), np.nan, values)  # with one quantile, interp fills nulls


def _in_order(floats: Array) -> Array:
    """Return int64 that sort as these float64 do, since `search` takes integers."""
    bits = (floats + 0.0).view("int64")  # the sum turns -0.0 into 0.0
    return bits ^ ((bits >> 63) & (2**63 - 1))
