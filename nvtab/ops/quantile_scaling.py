"""Scaling by fitted quantiles, which outliers hardly move."""

import math
import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction

import pyarrow as pa

from nvtab.graph import Step, bound
from nvtab.graph.bound.ranks import MARGIN
from nvtab.ops.support import checks
from nvtab.ops.support.bases import ScalingOp
from nvtab.stats import Request
from nvtab.stats.quantiles import QuantileGrid, QuantilesAndRange, interpolate

_MOST_QUANTILES = 100_000
_LEAST_SPREAD = 10 * sys.float_info.epsilon  # scikit-learn's: anything less is rounding
_MOST_MERGED = 0.05


@dataclass(frozen=True)
class _ByQuantiles(ScalingOp):
    def _nulls(self, input: str, output: str) -> bound.Elementwise:
        return bound.Affine(input, output, math.nan, 1.0, self.out_dtype, (math.nan, math.nan))


@dataclass(frozen=True)
class RobustScale(_ByQuantiles):
    """(x - median) / (upper quartile - lower quartile), as scikit-learn's RobustScaler.

    Equal quartiles give x - median. Nulls stay null and take no part in the fit, and infinity in
    the fitted data is an error. The quartiles are exact or sampled as FillMedian's median is.

    >>> data = pd.DataFrame({"price": [1, 2, 3, 4, 1000]})
    >>> nvt.Workflow(["price"] >> RobustScale()).fit_transform(data)
       price
    0   -1.0
    1   -0.5
    2    0.0
    3    0.5
    4  498.5
    """

    def statistics(self, step: Step) -> Mapping[str, Request]:
        return {"quartiles": QuantilesAndRange((step.column.name,), 4)}

    def check_fit(self, step: Step) -> None:
        self._check_range(step, step.stats["quartiles"]["range"])

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        cuts, ends = (step.stats["quartiles"][part] for part in ("cuts", "range"))
        if not cuts:
            return self._nulls(input, output)
        lower, median, upper = (Fraction(interpolate(cut, 4)) for cut in cuts)
        centre, spread = float(median), float(upper - lower)
        spread = 1.0 if spread < _LEAST_SPREAD else spread
        # From here on, floats cannot hold the halves between integers.
        is_large = isinstance(ends[0], int) and abs(median) >= 2**52
        error = float(median - Fraction(centre)) if is_large else None
        return bound.Affine(input, output, centre, spread, self.out_dtype, tuple(ends), error)


@dataclass(frozen=True)
class QuantileTransform(_ByQuantiles):
    """The share of the fitted values that lie below x, as scikit-learn's QuantileTransformer.

    Shares are interpolated between quantiles, and a tie gets the middle of its shares. The least
    fitted value and all below it give 0, and the greatest and all above it give 1. Nulls stay
    null, and infinity in the fitted data is an error. The quantiles are exact or sampled as
    FillMedian's median is.

    Args:
        output: "uniform" for the share, or "normal" for the value of a standard normal
            distribution that has this share below it, which stops at 5.2 either way.
        n_quantiles: How many quantiles to keep; at most one for each row.
        out_dtype: float32 or float64.

    >>> data = pd.DataFrame({"price": [1, 2, 3, 4, 1000]})
    >>> nvt.Workflow(["price"] >> QuantileTransform()).fit_transform(data)
       price
    0   0.00
    1   0.25
    2   0.50
    3   0.75
    4   1.00
    """

    output: str = "uniform"
    _: KW_ONLY
    n_quantiles: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of(self, "output", self.output, ("uniform", "normal"))
        count = checks.whole_number(self, "n_quantiles", self.n_quantiles, 2, _MOST_QUANTILES)
        self._settle(n_quantiles=count)

    def statistics(self, step: Step) -> Mapping[str, Request]:
        return {"quantiles": QuantileGrid((step.column.name,), self.n_quantiles - 1)}

    def check_fit(self, step: Step) -> None:
        quantiles = step.stats["quantiles"]
        self._check_range(step, quantiles)
        if self.output != "normal" or not quantiles:
            return
        least, greatest = quantiles[0], quantiles[-1]
        rounding = (greatest - least) * 1e-12
        merged = sum(rounding < min(x - least, greatest - x) < MARGIN for x in quantiles)
        if merged > _MOST_MERGED * len(quantiles):
            step.warn(
                f"QuantileTransform takes {merged / len(quantiles):.0%} of {step.column.name!r} "
                f"for its least or greatest value, as they lie within {MARGIN} of it. Multiply "
                "the column first, as with a Formula."
            )

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        if not (quantiles := tuple(step.stats["quantiles"])):
            return self._nulls(input, output)
        is_normal = self.output == "normal"
        margin_type = "float32" if step.column.dtype == pa.float32() else "float64"
        return bound.Rank(input, output, quantiles, is_normal, self.out_dtype, margin_type)
