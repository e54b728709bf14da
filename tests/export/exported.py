"""Running a workflow's exported file."""

import tempfile
from functools import reduce
from operator import add

import numpy as np
import onnx
import pyarrow as pa

import nvtab as nvt
from nvtab.export import runtime


def fitted(data, *nodes):
    return nvt.Workflow(reduce(add, nodes)).fit(data)


def session_of(workflow):
    with tempfile.TemporaryDirectory() as folder:
        workflow.to_onnx(path := f"{folder}/workflow.onnx")
        onnx.checker.check_model(path, full_check=True)
        return runtime.open_session(path)


def exported(workflow, data):
    return runtime.run(session_of(workflow), data, workflow.output_schema)


def assert_equals_transform(workflow, *tables):
    session = session_of(workflow)
    for data in tables:
        found = runtime.run(session, data, workflow.output_schema)
        expected = workflow.transform(runtime.columns_read(session, data), out_of_fold=False)
        assert found.column_names == expected.column_names
        for name in found.column_names:
            ours, theirs = found[name], expected[name]
            if pa.types.is_floating(ours.type):
                assert ours.type == theirs.type
                np.testing.assert_allclose(ours, theirs, rtol=1e-6, err_msg=name)
            else:
                assert ours.to_pylist() == theirs.to_pylist(), name
