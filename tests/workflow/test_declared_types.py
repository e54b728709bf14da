"""A type that is declared as NumPy spells it comes back so, unless the column holds a null."""

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from tests.helpers import table, values

WHOLE, GAPPED = table(a=[1, 0, 1]), table(a=[1, 0, None])


def same(column):
    return column


def typed_by_operator(dtype):
    return type("Typed", (ops.Operator,), {"output_dtype": dtype, "transform": lambda *a: a[2]})()


def typed_by_function(dtype):
    return ops.LambdaOp(same, dtype=dtype)


@pytest.mark.parametrize("make", [ops.Cast, typed_by_function, typed_by_operator])
@pytest.mark.parametrize(
    ("dtype", "nullable"), [("int16", "Int16"), (np.uint8, "UInt8"), (bool, "boolean")]
)
def test_an_op_gives_the_type_that_it_was_given(make, dtype, nullable):
    for declared in (dtype, nullable):
        node = ["a"] >> make(declared) >> ops.Rename(name="b") >> ops.Filter("b < 5 or isnull(b)")
        workflow = nvt.Workflow(node).fit(WHOLE)
        made = workflow.transform(nvt.Dataset(WHOLE, npartitions=2))
        for frame in (made.compute(), made.to_ddf().compute(), next(made.to_iter())):
            assert frame["b"].dtype == declared
        gapped = workflow.transform(nvt.Dataset(GAPPED, npartitions=2))
        for frame in (gapped.compute(), gapped.to_ddf().compute()):
            assert frame["b"].dtype == nullable
            assert values(frame) == {"b": [1, 0, None]}


def test_a_saved_workflow_keeps_the_spelling_and_saved_stats_ignore_it(tmp_path):
    def build(dtype):
        return nvt.Workflow(["a"] >> ops.Categorify() >> ops.LambdaOp(same, dtype=dtype))

    build("int16").fit(WHOLE).save(tmp_path)
    loaded, rebuilt = nvt.Workflow.load(tmp_path, functions={"same": same}), build("Int16")
    rebuilt.load_stats(tmp_path)
    assert loaded.transform(WHOLE.to_pandas())["a"].dtype == np.int16
    assert rebuilt.transform(WHOLE.to_pandas())["a"].dtype == pd.Int16Dtype()


def test_a_datasets_dtypes_are_declared_too():
    for dtypes in ({"a": "int8"}, np.int8):
        data = nvt.Dataset(WHOLE, dtypes=dtypes)
        assert data.compute()["a"].dtype == np.int8
        assert nvt.Workflow(nvt.ColumnSelector("a")).transform(data).compute()["a"].dtype == np.int8
    schema = nvt.Schema([nvt.ColumnSchema("a", np.int64)])
    assert nvt.Dataset(WHOLE, schema=schema).compute()["a"].dtype == np.int64
    assert nvt.Dataset(WHOLE).compute()["a"].dtype == pd.Int64Dtype()


def test_a_function_gets_one_type_whatever_the_partition_holds():
    node = ["a"] >> ops.Cast("int16") >> (lambda a: pd.Series(str(a.dtype), a.index))
    made = nvt.Workflow(node).fit_transform(nvt.Dataset(GAPPED, npartitions=3))
    assert values(made) == {"a": ["Int16"] * 3}


def test_nulls_pass_through_a_dask_frame_of_a_declared_type():
    made = nvt.Workflow(["a"] >> ops.Cast("int16")).transform(nvt.Dataset(GAPPED, npartitions=3))
    frame = made.to_ddf().assign(b=lambda each: each["a"] + 1).rename(columns={"a": "c"})
    assert values(nvt.Dataset(frame)) == {"c": [1, 0, None], "b": [2, 1, None]}
