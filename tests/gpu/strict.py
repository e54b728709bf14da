"""NumPy and pandas objects that allow only what CuPy and cuDF promise.

They never become host arrays unasked, do not mix with host arrays, and scramble the rows of
merges and group-bys. They count the calls in which the host would wait for the device. Where
RAPIDS is installed, each call is checked against the real signature.
"""

import collections
import functools
import importlib
import importlib.util
import inspect
import types

import numpy as np
import pandas as pd

HAS_RAPIDS = importlib.util.find_spec("cudf") is not None

_REAL_TYPES = {
    "ndarray": "cupy:ndarray",
    "ufunc": "cupy:ufunc",
    "numpy": "cupy:",
    "pandas": "cudf:",
    "Series": "cudf:Series",
    "DataFrame": "cudf:DataFrame",
    "Index": "cudf:Index",
    "DataFrameGroupBy": "cudf.core.groupby.groupby:DataFrameGroupBy",
    "SeriesGroupBy": "cudf.core.groupby.groupby:SeriesGroupBy",
    "StringMethods": "cudf.core.accessors.string:StringMethods",
    "CategoricalAccessor": "cudf.core.accessors.categorical:CategoricalAccessor",
    "DatetimeProperties": "cudf.core.series:DatetimeProperties",
    "_iLocIndexer": "cudf.core.series:_SeriesIlocIndexer",
}
_NOT_IN_CUDF = {"tolist", "to_list", "to_numpy", "array", "values", "item"}
_signature = functools.cache(inspect.signature)
_ATOMIC_TYPES = {"int32", "uint32", "uint64", "float32", "float64"}
# The host needs these results, or else their lengths.
_WAITING = {
    *("__bool__", "__int__", "__float__", "item", "tolist"),
    *("flatnonzero", "nonzero", "argwhere", "unique", "bincount", "isin", "partition"),
    *("merge", "groupby", "dropna", "sort_values", "memory_usage"),
}

counts = collections.Counter()  # of "syncs" and "reads"


def _kind(value):
    return value.__name__ if isinstance(value, types.ModuleType) else type(value).__name__


def _real(value, name):
    """The attribute of the RAPIDS counterpart, and whether it takes `self`."""
    module, _, kind = _REAL_TYPES[_kind(value)].partition(":")
    owner = importlib.import_module(module)
    return getattr(getattr(owner, kind) if kind else owner, name), bool(kind)


def check_call(function, arguments, options):
    try:
        signature = _signature(function)
    except (TypeError, ValueError):  # compiled, but its docstring starts with the signature
        heading = (function.__doc__ or "").strip().split("\n\n")[0]
        assert all(name in heading for name in options if name != "out"), (function, options)
        return
    bound = signature.bind(*arguments, **options)
    swallowed = (p.name for p in signature.parameters.values() if p.kind == p.VAR_KEYWORD)
    assert not any(bound.arguments.get(name) for name in swallowed), (function, options)


def wrap(value):
    if isinstance(value, np.generic):  # CuPy's reductions give arrays of no dimensions
        value = np.asarray(value)
    if isinstance(value, np.ndarray):
        assert value.dtype.kind in "biuf", f"CuPy has no {value.dtype}"
    return Strict(value) if _kind(value) in _REAL_TYPES else value


def unwrap(value, host_is_fine=False):
    if isinstance(value, Strict):
        return value._value
    if isinstance(value, list | tuple):
        return type(value)(unwrap(each, host_is_fine) for each in value)
    if isinstance(value, dict):
        return {key: unwrap(each, host_is_fine) for key, each in value.items()}
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise OverflowError("CuPy takes no integer of more than 64 bits.")
    if isinstance(value, np.ndarray | pd.Series) and not host_is_fine:
        raise TypeError("A host array was mixed with device arrays.")
    return value


def on_device(value):
    assert isinstance(value, Strict), f"{type(value)} is not on the device"
    return unwrap(value)


def _is_mask(key):
    keys = key if isinstance(key, tuple) else (key,)
    return any(isinstance(each, np.ndarray) and each.dtype == bool for each in keys)


def _as_cupy_folds(ufunc, totals, groups):
    """CuPy's atomic minimum and maximum of float64 go through float32."""
    assert totals.dtype.name in _ATOMIC_TYPES, "CuPy has no such atomic"
    if ufunc in (np.minimum, np.maximum) and totals.dtype == "float64":
        totals[groups] = totals[groups].astype("float32")


def _as_cupy_divides(ufunc, x, y):
    """CuPy floors the rounded quotient of floats, so 1.0 // 0.1 is 10, where NumPy has 9."""
    if np.result_type(x, y).kind != "f":
        return ufunc(x, y)
    return np.floor(x / y) if ufunc is np.floor_divide else x - np.floor(x / y) * y


def _scrambled(rows):
    return rows.iloc[np.random.default_rng(len(rows)).permutation(len(rows))]


class Strict:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, value):
        self._value = value

    def __reduce__(self):
        return Strict, (self._value,)

    def __array__(self, *arguments, **options):
        raise TypeError("A device array was converted to a host array implicitly.")

    def __array_function__(self, function, types, arguments, options):
        if function is not np.where:
            return NotImplemented
        return Strict(np).where(*arguments)

    def __iter__(self):
        raise TypeError("A device array was iterated over.")

    def __len__(self):
        return len(self._value)

    def __getitem__(self, key):
        counts["syncs"] += _is_mask(unwrap(key))
        return wrap(self._value[unwrap(key)])

    def __setitem__(self, key, value):
        counts["syncs"] += _is_mask(unwrap(key))
        self._value[unwrap(key)] = unwrap(value)

    def __call__(self, *arguments, **options):  # a ufunc
        with np.errstate(all="ignore"):
            if self._value in (np.floor_divide, np.remainder):
                return wrap(_as_cupy_divides(self._value, *unwrap(arguments)))
            return wrap(self._value(*unwrap(arguments), **unwrap(options)))

    def __getattr__(self, name):
        owner = self._value
        if name.startswith("_") or (isinstance(owner, pd.Series) and name in _NOT_IN_CUDF):
            raise AttributeError(name)
        found, real = getattr(owner, name), _real(owner, name) if HAS_RAPIDS else None
        if not callable(found) or _kind(found) in _REAL_TYPES:
            return wrap(found)
        if isinstance(found, type) and issubclass(found, np.generic):
            return found

        def call(*arguments, **options):
            if real is not None:
                check_call(real[0], [owner] * real[1] + list(arguments), options)
            counts["syncs"] += name in _WAITING or _kind(owner) == "StringMethods"
            arguments, options = unwrap((arguments, options), host_is_fine=name == "asarray")
            with np.errstate(all="ignore"):
                result = found(*arguments, **options)
                if name == "at":
                    _as_cupy_folds(owner, *arguments[:2])
            if name == "asarray" and isinstance(result, np.ndarray):
                result = result.copy()
            if name == "merge" or (_kind(owner).endswith("GroupBy") and name != "groupby"):
                result = _scrambled(result)
            if name == "sort_values":  # which pandas could keep stable by chance
                result = _scrambled(result).sort_values(*arguments, **options)
            return wrap(result)

        return call


def _forward(name):
    def method(self, *others):
        counts["syncs"] += name in _WAITING
        with np.errstate(all="ignore"):
            result = getattr(self._value, name)(*unwrap(others))
        return self if result is self._value else wrap(result)

    return method


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    for _form in ("", "r", "i"):
        setattr(Strict, f"__{_form}{_name}__", _forward(f"__{_form}{_name}__"))
for _name in "lt le gt ge eq ne neg invert abs bool int float".split():  # noqa: SIM905
    setattr(Strict, f"__{_name}__", _forward(f"__{_name}__"))
