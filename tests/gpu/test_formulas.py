"""Formulas and DifferenceLag's look at its keys, on the GPU backend."""

import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, NvtabWarning
from tests.helpers import run, table, values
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


@pytest.mark.parametrize("cpu", [True, False])
def test_floats_are_floored_as_in_python(gpu, cpu):
    numbers = [1.0, 0.1, -0.1, 5.0, -5.0, 0.3, 1e300, 3e-7, float("inf"), -float("inf")]
    pairs = [(x, y) for x in [0.0, *numbers[:-2]] for y in numbers if abs(x / y) < 1e308]
    data = nvt.Dataset(table(x=[x for x, _ in pairs], y=[y for _, y in pairs]), cpu=cpu)
    node = (["x", "y"] >> ops.Formula("x // y", "q")) + (["x", "y"] >> ops.Formula("x % y", "r"))
    made = values(nvt.Workflow(node).fit_transform(data))
    assert repr(list(zip(made["q"], made["r"], strict=True))) == repr([divmod(*p) for p in pairs])
