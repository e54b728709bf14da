"""The standard normal distribution, without scipy.

The quantile function is algorithm AS 241 (Wichura, 1988), which is exact to about 1e-16. `centre`
and `tail` use only operators, so arrays and ONNX values go through the same arithmetic.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from nvtab.backend import Array

# Shares stop this far from 0 and 1, as in scikit-learn, so that no result is infinite.
LEAST_SHARE = 1e-7 - 2**-52
LIMIT = -NormalDist().inv_cdf(LEAST_SHARE)
CENTRE_REACH = 0.425

# Numerators and denominators, from the highest power down.
_CENTRE = (
    (
        2509.0809287301226727,
        33430.575583588128105,
        67265.770927008700853,
        45921.953931549871457,
        13731.693765509461125,
        1971.5909503065514427,
        133.14166789178437745,
        3.387132872796366608,
    ),
    (
        5226.495278852854561,
        28729.085735721942674,
        39307.89580009271061,
        21213.794301586595867,
        5394.1960214247511077,
        687.1870074920579083,
        42.313330701600911252,
        1.0,
    ),
)
_TAIL = (
    (
        7.7454501427834140764e-4,
        0.0227238449892691845833,
        0.24178072517745061177,
        1.27045825245236838258,
        3.64784832476320460504,
        5.7694972214606914055,
        4.6303378461565452959,
        1.42343711074968357734,
    ),
    (
        1.05075007164441684324e-9,
        5.475938084995344946e-4,
        0.0151986665636164571966,
        0.14810397642748007459,
        0.68976733498510000455,
        1.6763848301838038494,
        2.05319162663775882187,
        1.0,
    ),
)


def centre(from_half: Any) -> Any:
    """Return the quantile of 0.5 + `from_half`, which is at most CENTRE_REACH either way."""
    return from_half * _ratio(_CENTRE, 0.180625 - from_half * from_half)


def tail(root: Any) -> Any:
    """Return the size of the quantile with a share p beyond it, from sqrt(-ln p)."""
    return _ratio(_TAIL, root - 1.6)


def quantiles(shares: Array, xp: Any) -> Array:
    """Return the value below which each share lies, within LIMIT either way."""
    from_half = shares - 0.5
    found, far = centre(from_half), xp.flatnonzero(abs(from_half) > CENTRE_REACH)
    outer = shares[far]
    beyond = xp.maximum(xp.minimum(outer, 1 - outer), LEAST_SHARE)
    found[far] = xp.copysign(tail(xp.sqrt(-xp.log(beyond))), outer - 0.5)
    return found


def shares_below(values: np.ndarray) -> np.ndarray:
    """Undo `quantiles`. LIMIT gives 0 or 1, also once it has been rounded to float32."""
    scaled = (values / -math.sqrt(2)).tolist()
    shares = np.fromiter(map(math.erfc, scaled), "float64", len(scaled)) / 2
    return np.where(abs(values) > LIMIT - 1e-6, values > 0, shares)


def _ratio(polynomials: Sequence[Sequence[float]], x: Any) -> Any:
    above, below = (_polynomial(each, x) for each in polynomials)
    return above / below


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    total = x * coefficients[0]
    for each in coefficients[1:-1]:
        total += each
        total *= x
    return total + coefficients[-1]
