"""Formulas and DifferenceLag's look at its keys, on the GPU backend."""

import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, NvtabWarning
from tests.helpers import run, table
from tests.ops.test_formula import LARGE, TEXTS, check_comparisons, check_random_formulas


def test_formulas_equal_plain_python(gpu):
    assert nvt.Dataset(table(x=[1]))._workers().backend is gpu
    check_random_formulas(40, nvt.Dataset)
    check_comparisons(LARGE, nvt.Dataset)
    check_comparisons(TEXTS, nvt.Dataset)


def test_overflow_unequal_lists_and_scattered_keys_are_reported(gpu):
    with pytest.raises(ColumnError, match="does not fit in int64"):
        run(["x"] >> ops.Formula("x * x", "y"), table(x=[1, 2**32]))
    with pytest.raises(ColumnError, match="equally long"):
        run(["a", "b"] >> ops.Explode(), table(a=[[1]], b=[[1, 2]]))
    with pytest.warns(NvtabWarning, match="not adjacent"):
        run(["x"] >> ops.DifferenceLag("user"), table(user=["a", "b", None] * 9, x=range(27)))
