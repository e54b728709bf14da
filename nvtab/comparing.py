"""Whether two tables hold the same values, for `check_op` and `nvtab doctor`."""

from typing import Any

import numpy as np
import pyarrow as pa


def assert_same(ours: pa.Table, theirs: pa.Table, in_order: bool, tolerance: float = 1e-5) -> None:
    """Raise an AssertionError that names the first difference. Floats need only be close."""
    assert ours.column_names == theirs.column_names, f"{ours.column_names} != {theirs.column_names}"
    assert len(ours) == len(theirs), f"{len(ours)} rows against {len(theirs)}"
    if not in_order:
        ours, theirs = _sorted(ours), _sorted(theirs)
    for name in ours.column_names:
        levels = (flattened(table[name].combine_chunks()) for table in (ours, theirs))
        for left, right in zip(*levels, strict=True):
            assert left.type == right.type, f"{name!r} is {left.type} against {right.type}"
            if pa.types.is_floating(left.type):
                a, b = (side.to_numpy(zero_copy_only=False) for side in (left, right))
                np.testing.assert_allclose(
                    a, b, rtol=tolerance, atol=tolerance / 10, err_msg=repr(name)
                )
            else:
                assert left.equals(right), (
                    f"{name!r} is {left.tolist()[:9]} against {right.tolist()[:9]}"
                )


def flattened(array: pa.Array) -> list[pa.Array]:
    """Return the lengths at each level of lists, and then the values."""
    if not pa.types.is_list(array.type):
        return [array]
    return [array.value_lengths(), *flattened(array.flatten())]


def _sorted(table: pa.Table) -> pa.Table:
    def rounded(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(rounded, value))
        return f"{value:.4g}" if isinstance(value, float) else value

    keys = [repr(rounded(list(row.values()))) for row in table.to_pylist()]
    return table.take(pa.array(sorted(range(len(keys)), key=keys.__getitem__), pa.int64()))
