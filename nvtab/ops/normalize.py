"""Scaling by fitted moments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nvtab.graph import Step, bound
from nvtab.ops.support.bases import ScalingOp
from nvtab.stats import Moments, Request


@dataclass(frozen=True)
class _Scale(ScalingOp):
    def _centre_and_spread(self, moments: Mapping[str, float]) -> tuple[float, float]:
        raise NotImplementedError

    def _centre_error(self, moments: Mapping[str, float]) -> float:
        """Return what the centre of large integers loses as a float."""
        return moments["mean_error"]

    def statistics(self, step: Step) -> Mapping[str, Request]:
        return {"moments": Moments((step.column.name,))}

    def check_fit(self, step: Step) -> None:
        moments = step.stats["moments"]
        ends = [moments["min"], moments["max"]] if moments["count"] else []
        centre, spread = self._centre_and_spread(moments)
        self._check_range(step, ends, math.isfinite(centre) and 0 < spread < math.inf)

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        moments = step.stats["moments"]
        centre, spread = self._centre_and_spread(moments)
        fitted_range = moments["min"], moments["max"]
        error = self._centre_error(moments) if "mean_error" in moments else None
        centre, spread = float(centre), float(spread)
        return bound.Affine(input, output, centre, spread, self.out_dtype, fitted_range, error)


@dataclass(frozen=True)
class Normalize(_Scale):
    """(x - mean) / std, with ddof=1. A constant column gives x minus that constant.

    Nulls stay null and take no part in the fit. Infinity in the fitted data is an error.

    >>> data = pd.DataFrame({"price": [1.0, None, 3.0, 5.0]})
    >>> nvt.Workflow(["price"] >> Normalize()).fit_transform(data)
       price
    0   -1.0
    1    NaN
    2    0.0
    3    1.0
    """

    def _centre_and_spread(self, moments: Mapping[str, float]) -> tuple[float, float]:
        return moments["mean"], 1.0 if moments["min"] == moments["max"] else moments["std"]


@dataclass(frozen=True)
class NormalizeMinMax(_Scale):
    """(x - min) / (max - min), not clipped to the fitted range. A constant column gives 0.5.

    >>> data = pd.DataFrame({"price": [10, 20, 50]})
    >>> nvt.Workflow(["price"] >> NormalizeMinMax()).fit_transform(data)
       price
    0   0.00
    1   0.25
    2   1.00
    """

    def _centre_and_spread(self, moments: Mapping[str, float]) -> tuple[float, float]:
        return moments["min"], moments["max"] - moments["min"] or 1.0

    def _centre_error(self, moments: Mapping[str, float]) -> float:
        return moments["min"] - int(float(moments["min"]))

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        moments = step.stats["moments"]
        if moments["min"] == moments["max"]:
            return bound.Midpoint(input, output, moments["min"], self.out_dtype)
        return super()._record(step, input, output)
