"""The folder tests/fixtures/workflow_v2 is `GRAPH` fitted on `FITTED`. Never save over it."""

import uuid

import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from tests.helpers import FIXTURES, table, values

FITTED = table(
    key=pa.array([uuid.UUID(int=n).bytes for n in (1, 2, 2)], pa.uuid()),
    size=pd.Categorical(["high", "low", "low"], ["low", "high"], ordered=True),
    big=[2**62 + n for n in (0, 1, 2)],
    y=[1, 0, 0],
)
GRAPH = (
    (
        [nvt.ColumnSelector(["key", "size"]) >> ops.AddTags("key")]
        >> ops.Categorify(encode_type="combo")
    )
    + (["big"] >> ops.Normalize())
    + (["size"] >> ops.TargetEncoding("y", p_smooth=0, target_mean=0.5))
    + ["size"]
)


def test_what_format_2_added_is_kept():
    workflow = nvt.Workflow.load(FIXTURES / "workflow_v2")
    record = {"key": str(uuid.UUID(int=1)), "size": "high", "big": 2**62 + 2}
    expected = {"key_size": 4, "big": 1.0, "TE_size_y": 1.0, "size": "high"}
    assert workflow.transform_row(record) == expected
    fitted = workflow.transform(FITTED)
    assert fitted["size"].type.ordered and values(fitted)["TE_size_y"][0] == 0.5
    with pytest.raises(ValueError, match="in another order"):
        workflow.transform(FITTED[::-1], out_of_fold=True)
