"""The scikit-learn transformer."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.graph.nodes import Apply, Node, as_node, walk
from nvtab.ops import TargetEncoding
from nvtab.sklearn import guards, inputs
from nvtab.sklearn.features import Feature, features_of
from nvtab.workflow import Workflow


class WorkflowTransformer(TransformerMixin, BaseEstimator):
    """A graph of ops as a scikit-learn transformer.

    X is a frame, or an array whose columns are called x0, x1 and so on. A frame gives a pandas
    frame and an array gives an array, unless `set_output` says otherwise. Nulls become NaN, a
    fixed-length list becomes a column for each position, and outputs tagged as targets are left
    out. Graphs that change rows, or whose features read the target, are refused.

    Args:
        graph: What `Workflow` takes; or one op, which is applied to every column of X.
        target: The name by which the graph knows y. Without it, y is ignored.

    Attributes:
        workflow_: The fitted Workflow, to save, serve or export.

    >>> X = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "age": [20, 30, 40]})
    >>> graph = (["city"] >> ops.OneHot()) + (["age"] >> ops.RobustScale())
    >>> WorkflowTransformer(graph).fit_transform(X)
       city__padding  city__null  city__unseen  city_Oslo  city_Rome  age
    0            0.0         0.0           0.0        1.0        0.0 -1.0
    1            0.0         0.0           0.0        0.0        1.0  0.0
    2            0.0         0.0           0.0        1.0        0.0  1.0
    """

    def __init__(self, graph: Any, target: str | None = None) -> None:
        self.graph = graph
        self.target = target

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the graph on X, with y as the column `target`."""
        workflow, table = self._start(inputs.as_rows(X), y)
        self._keep(workflow.fit(table))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and transform X out of fold: TargetEncoding shows no row its own y."""
        rows = inputs.as_rows(X)
        workflow, table = self._start(rows, y)
        made = workflow.fit_transform(table)
        self._keep(workflow)
        return self._flat(made, rows)

    def transform(self, X: Any) -> Any:
        """Apply the fit. TargetEncoding uses its full totals, even for the fitted rows."""
        check_is_fitted(self)
        rows = inputs.as_rows(X)
        validate_data(self, _for_validation(rows), skip_check_array=True, reset=False)
        table = inputs.named(rows, self._input_names)
        return self._flat(self.workflow_.transform(table, out_of_fold=False), rows)

    def inverse_transform(self, X: Any) -> Any:
        """Return the columns of the fitted X, as `Workflow.inverse_transform` gives them back.

        Those that no output leads back to are NaN, with a warning.
        """
        check_is_fitted(self)
        rows = inputs.as_rows(X)
        flat = _as_frame(rows, self.get_feature_names_out().tolist())
        by_source = {each.source: each for each in reversed(self._features) if each.source}
        outputs = {each.column.name: each.gathered(flat) for each in by_source.values()}
        undone = self.workflow_.inverse_transform(pd.DataFrame(outputs, flat.index))
        if lost := [name for name in self._input_names if name not in by_source]:
            message = f"No output can be turned back into {lost}, so those columns are NaN."
            warnings.warn(message, NvtabWarning, stacklevel=2)
        columns = {source: undone[each.column.name] for source, each in by_source.items()}
        frame = pd.DataFrame(columns, flat.index).reindex(columns=self._input_names)
        return _as_matrix(frame) if isinstance(rows, np.ndarray) else frame

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the outputs' names. `input_features` stand in for x0, x1 and so on."""
        check_is_fitted(self)
        known = self._input_names
        given = known if input_features is None else list(input_features)
        if hasattr(self, "feature_names_in_") and given != known:
            raise ArgumentError("input_features is not equal to feature_names_in_.")
        if len(given) != len(known):
            raise ArgumentError(
                "input_features should have length equal to the number of fitted columns, "
                f"{len(known)}, but has {len(given)}."
            )
        renamed, names = dict(zip(known, given, strict=True)), list[str]()
        for each in self._features:
            stem = each.column.name
            names += (f"{renamed.get(stem, stem)}{name.removeprefix(stem)}" for name in each.names)
        return np.array(names, object)

    @property
    def _input_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        return [f"x{number}" for number in range(self.n_features_in_)]

    def _start(self, rows: inputs.Table | np.ndarray, y: Any) -> tuple[Workflow, inputs.Table]:
        """Forget the earlier fit, and return a new workflow and the table to fit it on."""
        self.__dict__.pop("workflow_", None)
        validate_data(self, _for_validation(rows), skip_check_array=True, y=_checked_y(y))
        if not all(rows.shape):
            raise ArgumentError(f"X needs rows and columns, but its shape is {rows.shape}.")
        names, target = self._input_names, self.target
        graph, table = self._graph_for(names), inputs.named(rows, names)
        guards.check_keeps_rows(graph)
        averaged = list(_averaged_by(graph))
        if target is None:
            if absent := [name for name in averaged if name not in names]:
                raise ColumnError(
                    f"TargetEncoding needs {absent[0]!r}, which X lacks. If that is y, pass "
                    f"target={absent[0]!r} to WorkflowTransformer."
                )
            return Workflow(graph), table
        if not isinstance(target, str):
            raise ArgumentError(
                f"target is the name to give y, such as 'y', but is {target!r:.80}."
            )
        if target in names:
            raise ColumnError(
                f"X has a column {target!r}, which is the name for y. Drop it from X, where it "
                "could leak into the features; or pass another target."
            )
        return Workflow(graph), inputs.with_target(table, target, y, target in averaged)

    def _graph_for(self, names: Sequence[str]) -> Node:
        graph = self.graph
        if hasattr(graph, "_as_op"):
            return as_node(list(names)) >> graph
        if graph is None or isinstance(graph, Workflow):
            raise ArgumentError(
                "graph must be an op or a graph, such as ['age'] >> ops.Normalize(), but is "
                f"{'None' if graph is None else 'a Workflow'}."
            )
        return as_node(graph)

    def _keep(self, workflow: Workflow) -> None:
        features = features_of(workflow)
        if self.target is not None:
            names = [each.column.name for each in features]
            guards.check_no_leak(workflow._fitted("WorkflowTransformer"), names, self.target)
        self._features: list[Feature] = features
        self.workflow_ = workflow

    def _flat(self, made: inputs.Table, rows: inputs.Table | np.ndarray) -> Any:
        frame = pd.concat([each.spread(made) for each in self._features], axis=1)
        if isinstance(rows, pd.DataFrame):
            frame.index = rows.index
        return _as_matrix(frame) if isinstance(rows, np.ndarray) else frame

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "workflow_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = self.target is not None
        tags.transformer_tags.preserves_dtype = []  # the ops decide
        return tags


def _averaged_by(graph: Node) -> Iterator[str]:
    """Yield the targets that the graph's TargetEncodings name."""
    for node in walk(graph):
        if isinstance(node, Apply) and isinstance(node.op, TargetEncoding):
            yield from (each for each in node.op.dependencies if isinstance(each, str))


def _checked_y(y: Any) -> Any:
    """Return what lets `validate_data` refuse a missing y, and leave any other alone."""
    return None if y is None else "no_validation"


def _for_validation(rows: Any) -> Any:
    """Not every version of scikit-learn reads the names of an Arrow table."""
    return pd.DataFrame(columns=rows.column_names) if isinstance(rows, pa.Table) else rows


def _as_frame(rows: inputs.Table | np.ndarray, names: list[str]) -> pd.DataFrame:
    """Return transformed rows under the outputs' names."""
    given = list(getattr(_for_validation(rows), "columns", ()))
    if rows.shape[1] != len(names):
        raise ColumnError(f"X has {rows.shape[1]} columns, but transform gives {len(names)}.")
    for found, wanted in zip(given, names, strict=False):
        if isinstance(found, str) and found != wanted:
            raise ColumnError(f"X has the column {found!r} where transform gives {wanted!r}.")
    table = inputs.named(rows, names)
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


def _as_matrix(frame: pd.DataFrame) -> np.ndarray:
    is_plain = all(isinstance(each, np.dtype) and each.kind in "iuf" for each in frame.dtypes)
    if is_plain:
        return frame.to_numpy(copy=True)
    if all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
        return frame.to_numpy("float64", na_value=np.nan)
    return frame.astype(object).to_numpy(na_value=np.nan, copy=True)
