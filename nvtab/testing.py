"""The checks that every op must pass, for the built-in ones and for your own."""

from __future__ import annotations

import pickle
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Batch, host_backend
from nvtab.comparing import assert_same, flattened
from nvtab.dataset import Dataset
from nvtab.deferred import pd
from nvtab.engine import with_positions
from nvtab.errors import NvtabWarning
from nvtab.export.values import NotExportableError
from nvtab.graph.nodes import Node, as_node, as_op
from nvtab.graph.pipeline import Pipeline
from nvtab.io.formats.memory import MemorySource
from nvtab.io.options import ReadOptions
from nvtab.ops import NegativeSample
from nvtab.schema import as_names
from nvtab.workflow import Workflow
from nvtab.workflow.saved.encoder import Encoder

__all__ = ["check_op"]

_ROWS_TRIED_ALONE = 20
_ROW_NUMBER = "the row's number"


def check_op(op: Any, data: pd.DataFrame | pa.Table, columns: Any = None) -> None:
    """Raise AssertionError, naming the check, unless the op keeps the contract on this data.

    - The declared schema is the real one.
    - Its inputs are unchanged.
    - Empty and all-null partitions work, in a fit too.
    - One partition gives the same as many.
    - Beside another branch, each row keeps its own values, unless the op changes rows.
    - A row alone, as a table or through `transform_row`, gives what it gives in a batch.
    - Saving and loading change nothing.
    - If it can be exported, and the extra `onnx` is installed, onnxruntime gives the same.

    An op that sees other rows, or draws by position, is exempt from the check of a row alone. If
    it has keys, as with `regroups_by`, a key's rows alone must give what they give among the
    others; and if it also changes rows, those may come in any order.

    Args:
        op: An op, an Operator or a function.
        data: A few dozen rows, best with nulls and repeated values.
        columns: What would stand left of `>>`; by default every column.

    >>> check_op(ops.Normalize(), pd.DataFrame({"x": [1.0, None, 2.5, 7.0]}))
    """
    op, source = as_op(op), MemorySource(data, ReadOptions())
    schema = source.schema.to_arrow()
    table = source.batch.to_arrow().cast(pa.schema(field.with_nullable(True) for field in schema))
    node = as_node(table.column_names if columns is None else columns) >> op
    in_order = not (op.regroups_by and op.changes_rows)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NvtabWarning)
        with _check("it fits and transforms"):
            workflow = Workflow(node)
            whole = workflow.fit_transform(table)
            unseen = workflow.transform(table, out_of_fold=False)
            fitted_as_given = Workflow(node).fit(data)
        _check_apply(fitted_as_given, source.batch)
        with _check("one partition gives the same as many"):
            for count in (2, 7):
                many = Workflow(node).fit_transform(Dataset(table, npartitions=count))
                assert_same(_gathered(many), whole, in_order)
        if not op.changes_rows:
            with _check("rows keep their order beside another branch"):
                _check_beside(node, table, whole)
        steps = workflow._fit.plan().steps if workflow._fit else []
        timelines = (step.row_needs.timeline[:-1] for step in steps)
        if keys := as_names(op.regroups_by) or next(timelines, ()):
            with _check("a key's rows alone give what they give in a batch"):
                _check_keys_alone(workflow, table, keys, unseen, in_order)
        elif not any(op.neighbours) and not isinstance(op, NegativeSample):
            with _check("a row alone gives what it gives in a batch"):
                edges = [*range(min(len(table), _ROWS_TRIED_ALONE)), len(table)]
                pieces = (table[start:stop] for start, stop in pairwise(edges))
                alone = [workflow.transform(piece, out_of_fold=False) for piece in pieces]
                assert_same(pa.concat_tables(alone), unseen, in_order)
                _check_records(workflow, table[: len(alone) - 1], alone)
        with _check("empty and all-null partitions work"):
            nulls = pa.table(
                [pa.nulls(3, field.type) for field in table.schema], schema=table.schema
            )
            for odd in (table[:0], nulls):
                assert workflow.transform(odd, out_of_fold=False).schema.types == whole.schema.types
                Workflow(node).fit_transform(odd)
            mixed = pa.concat_tables([nulls, table])
            many = Workflow(node).fit_transform(Dataset(mixed, npartitions=len(mixed) + 2))
            assert_same(_gathered(many), Workflow(node).fit_transform(mixed), in_order)
        with _check("saving and loading change nothing"):
            loaded = _reloaded(workflow)
            assert loaded.output_schema == workflow.output_schema, "the output schemas differ"
            assert_same(loaded.transform(table), whole, in_order)
        with _check("onnxruntime gives the same"):
            _check_exported(workflow, [table, table[:1], table[:0], nulls])


@contextmanager
def _check(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"The op fails the check that {name}: {error}") from error


def _check_apply(workflow: Workflow, source: Batch) -> None:
    """Run the op bare, before the engine casts its outputs, on buffers that it could write to."""
    assert workflow._fit is not None and workflow.output_schema is not None
    plan, batch = workflow._fit.plan(), pickle.loads(pickle.dumps(source, protocol=4))
    with _check("it fits and transforms"):
        program = Pipeline.of(plan, plan.outputs, plan.row_set).whole.program()
        made = program.run(with_positions(batch, 0))
    with _check("its inputs are unchanged"):
        assert_same(batch.to_arrow(), source.to_arrow(), in_order=True)
    with _check("the declared schema is the real one"):
        for column in workflow.output_schema:
            found = made[column.name].dtype
            assert found == column.arrow_type, (
                f"{column.name!r} is {found}, not {column.arrow_type}"
            )
            if cardinality := column.properties.get("cardinality"):
                ids = flattened(made.backend.to_arrow(made[column.name]))[-1].drop_null().to_numpy()
                assert np.all((ids >= 0) & (ids < cardinality)), (
                    f"{column.name!r} leaves its domain"
                )
        made.conform(workflow.output_schema)


def _check_beside(node: Node, table: pa.Table, whole: pa.Table) -> None:
    numbers = pa.array(range(len(table)), pa.int64())
    numbered = Dataset(table.append_column(_ROW_NUMBER, numbers), npartitions=3)
    found = _gathered(Workflow(node + _ROW_NUMBER).fit_transform(numbered))
    assert_same(found, whole.append_column(_ROW_NUMBER, numbers), in_order=True)


def _check_keys_alone(
    workflow: Workflow, table: pa.Table, keys: Sequence[str], together: pa.Table, in_order: bool
) -> None:
    """Transform the keys' rows in a few separate tables, which must add up to the whole."""
    batch = Batch.from_arrow(table.select(keys), host_backend())
    index = batch.backend.key_index([column.dtype for column in batch.values()])
    shares = np.minimum(index.add(list(batch.values())), _ROWS_TRIED_ALONE)
    rows = [np.flatnonzero(shares == share) for share in np.unique(shares)]
    alone = [workflow.transform(table.take(each), out_of_fold=False) for each in rows]
    if alone:
        expected = together.take(np.concatenate(rows)) if in_order else together
        assert_same(pa.concat_tables(alone), expected, in_order)


def _check_records(workflow: Workflow, rows: pa.Table, alone: Sequence[pa.Table]) -> None:
    for record, expected in zip(rows.to_pylist(), alone, strict=False):
        if len(expected) <= 1:
            served = workflow.transform_row(record)
            found = pa.Table.from_pylist([] if served is None else [served], expected.schema)
            assert_same(found, expected, in_order=True)


def _check_exported(workflow: Workflow, tables: Sequence[pa.Table]) -> None:
    assert workflow._fit is not None and workflow.output_schema is not None
    # What looks into the past is only an input of the file.
    if workflow._fit.plan().looking_back or not all(map(find_spec, ("onnx", "onnxruntime"))):
        return
    from nvtab.export import runtime

    with tempfile.TemporaryDirectory() as folder:
        try:
            workflow.to_onnx(path := f"{folder}/op.onnx")
        except NotExportableError:
            return
        session = runtime.open_session(path)
        for table in (runtime.columns_read(session, each) for each in tables):
            found = runtime.run(session, table, workflow.output_schema)
            assert_same(found, workflow.transform(table, out_of_fold=False), True, tolerance=1e-6)


def _gathered(dataset: Dataset) -> pa.Table:
    return dataset._read_whole(None)[0].to_arrow()


def _reloaded(workflow: Workflow) -> Workflow:
    finder = Encoder(lambda table: "", allow_pickle=False, needs_names=False)
    finder.encode(workflow._definition)
    has_lambda = "<lambda>" in finder.code
    with tempfile.TemporaryDirectory() as folder:
        workflow.save(folder, allow_pickle=has_lambda)
        functions = {} if has_lambda else finder.code
        return Workflow.load(folder, functions=functions, allow_pickle=has_lambda)
