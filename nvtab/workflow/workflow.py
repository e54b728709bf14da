"""What users hold: ops, and what a fit has taught them."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nvtab.backend import Batch
from nvtab.backend.choice import is_device_frame
from nvtab.dataset import Dataset
from nvtab.engine import TaskWarnings, checked_client
from nvtab.errors import ArgumentError, ColumnError, GraphError, NotFittedError, NvtabError
from nvtab.extras import described_type
from nvtab.graph.blame import WrongKindError
from nvtab.graph.nodes import as_node, check_row_sets
from nvtab.io.frames import is_table
from nvtab.io.storage import display, locate
from nvtab.legacy import accept_only_old_arguments
from nvtab.schema import Names, Schema, as_names, missing_column
from nvtab.workflow import arrays, records
from nvtab.workflow.advice import with_advice
from nvtab.workflow.cautions import cautions
from nvtab.workflow.coverage import coverage
from nvtab.workflow.definition import graph_of, named_columns, with_declared
from nvtab.workflow.diagram import diagram
from nvtab.workflow.explain import explain
from nvtab.workflow.fingerprint import is_out_of_fold, is_plainly_new
from nvtab.workflow.fit import fit_graph, sized_for_fit
from nvtab.workflow.fitted import Fit
from nvtab.workflow.inverse import inverse_transform
from nvtab.workflow.list_api import Recording
from nvtab.workflow.list_methods import ListMethods
from nvtab.workflow.partial_fit import extended, frozen_classes
from nvtab.workflow.saved import document
from nvtab.workflow.saved.encoder import Encoder
from nvtab.workflow.saved.store import Store
from nvtab.workflow.served import Served
from nvtab.workflow.state import State
from nvtab.workflow.summary import summary
from nvtab.workflow.transform import transformed, warn_now
from nvtab.workflow.vocabulary import vocabulary

# Nodes and ops hold no fit, so NVTabular's names for one look for it among these.
LIVING: weakref.WeakValueDictionary[int, Workflow] = weakref.WeakValueDictionary()


class Workflow(ListMethods):
    """Ops to fit and apply: a graph of them, or lists of columns to which ops are then added.

    Args:
        output_node: The graph's outputs, for the graph API.
        client: A `distributed.Client` to run on. By default the active one, or else threads.
        cat_names, cont_names, label_name: The columns of each kind, for the list API.
        scratch: A folder or URL for tables that outgrow memory; by default a temporary folder.
            Workers on several hosts must share it.

    >>> data = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "age": [20, 30, 40]})
    >>> workflow = Workflow((["city"] >> ops.Categorify()) + (["age"] >> ops.Normalize()))
    >>> workflow.fit_transform(data)
       city  age
    0     3 -1.0
    1     4  0.0
    2     3  1.0
    """

    def __init__(
        self,
        output_node: Any = None,
        client: Any = None,
        *,
        cat_names: Names | None = None,
        cont_names: Names | None = None,
        label_name: Names | None = None,
        scratch: Any = None,
        **old_arguments: Any,
    ) -> None:
        accept_only_old_arguments("Workflow", old_arguments)
        lists = (cat_names, cont_names, label_name)
        if (output_node is None) == all(names is None for names in lists):
            raise ArgumentError(
                "A Workflow takes either a graph of ops, or cat_names, cont_names and label_name."
            )
        if output_node is None:
            self._definition = Recording.start(*lists)
        else:
            self._definition = as_node(output_node)
            check_row_sets(self._definition)
        self.client = checked_client(client)
        self._scratch = None if scratch is None else display(*locate(scratch, None))
        self._fit, self._removed, self._applied = None, (), None
        LIVING[id(self)] = self

    # Fitting and transforming

    def fit(self, data: Any) -> Workflow:
        """Learn the statistics from a Dataset or a frame. If that fails, the earlier fit stays."""
        self._fit = self._fitted_on(self._dataset(data, Schema()), TaskWarnings())
        return self

    def fit_schema(self, schema: Schema) -> Workflow:
        """Work out `input_schema` and `output_schema` with no data, unless there is a fit.

        Its tags and properties then also hold for the data of each later fit; its types do not.
        """
        if not isinstance(schema, Schema):
            raise ArgumentError(
                f"fit_schema takes a Schema, such as dataset.schema, not {described_type(schema)}."
            )
        plan = Fit(graph_of(self._definition, schema), schema, {}, removed=self._removed).plan()
        for message in cautions(plan):
            warn_now(message)
        self._declared = schema
        return self

    def transform(
        self, data: Any, *, out_of_fold: bool | None = None, state: State | None = None
    ) -> Any:
        """Apply the fit. A Dataset gives a lazy Dataset, and other data its like or an Arrow table.

        Args:
            data: A Dataset, a frame, a list of records, or a dict of arrays, in which a single
                value is repeated. It needs no labels: outputs tagged as targets are left out if
                theirs are absent.
            out_of_fold: Whether TargetEncoding treats the rows as those it was fitted on. By
                default it does if the data has the same content. True is refused for other rows,
                and for the same ones in another order.
            state: The events that a frame's rows look back at, instead of at one another.
        """
        fit = self._fit
        recall = None if state is None else State._recall(state, self._fitted("state="))
        rows = _as_rows(data, fit)
        if fit and rows and is_plainly_new(out_of_fold, fit.fingerprints, rows.names, rows.count):
            served = Served.of(fit, rows.names, recall is not None, "the data")
            if served.takes(rows.names):
                if isinstance(rows, records.Records):
                    return records.transform_records(fit, served, rows, recall)
                made = arrays.transform_arrays(served, rows, recall)
                return arrays.with_copies(made, served, rows)
        if fit is None and isinstance(rows, records.Records) and not rows.count:
            return []
        warn, fitted = TaskWarnings(), fit.schema if fit else Schema()
        dataset = self._dataset(rows.to_table() if rows else data, fitted)
        if fit is None:
            fit = self._fitted_on(dataset, warn, only_types=True)
        known, flow = fit.fingerprints, dataset._flow
        out_of_fold = is_out_of_fold(out_of_fold, known, flow, dataset._workers, warn)
        return transformed(fit, data, dataset, warn, out_of_fold, recall, _form_of(data))

    def _transform_to_arrays(self, data: Any, state: State | None = None) -> dict[str, Any]:
        """Serve a list of records or a dict of arrays as a dict of arrays, for a model.

        The rows are never out of fold. Labels that only some records have are left out, and so
        may be the fields that only pass through.
        """
        fit = self._fitted("Serving")
        recall = None if state is None else State._recall(state, fit)
        rows = arrays.Arrays(data, fit) if isinstance(data, Mapping) else records.Records(data, fit)
        try:
            served = Served.of(fit, rows.shared_names, recall is not None, "the data")
        except ColumnError:  # reading the field will name the record that lacks it
            served = Served.of(fit, rows.names, recall is not None, "the data")
        if served.takes(()):
            return arrays.transform_arrays(served, rows, recall)
        dataset = self._dataset(rows.to_table(), fit.schema)
        return transformed(fit, data, dataset, TaskWarnings(), False, recall, arrays.from_batch)

    def fit_transform(self, data: Any) -> Any:
        """Fit on the data, and transform it."""
        warn, dataset = TaskWarnings(), self._dataset(data, Schema())
        fit = self._fit = self._fitted_on(dataset, warn)
        return transformed(fit, data, dataset, warn, True, form=_form_of(data))

    def partial_fit(self, data: Any, *, freeze: Any = ()) -> Workflow:
        """Add data to the fit. Ids never change, and new values get the next ones.

        Medians and quantiles stay as they are, and so do ops of the classes in `freeze`. Data
        that the fit has already counted gets a warning. If this fails, the earlier fit stays.
        """
        frozen = frozen_classes(freeze)
        if self._fit is None:
            return self.fit(data)
        dataset = self._dataset(data, self._fit.schema)
        self._fit = extended(self._fit, dataset._flow, dataset._workers(), TaskWarnings(), frozen)
        return self

    def transform_row(
        self, record: Mapping[str, Any], *, state: State | None = None
    ) -> dict[str, Any] | None:
        """Transform one record of Python values, or return None if the workflow drops it.

        It needs no labels, builds no Dask graph, and is safe from many threads. Ops that look
        into a key's past need a `state`.

        >>> workflow = Workflow(["city"] >> ops.Categorify()).fit(pd.DataFrame({"city": ["Oslo"]}))
        >>> workflow.transform_row({"city": "Oslo"}), workflow.transform_row({"city": None})
        ({'city': 3}, {'city': 1})
        """
        if not isinstance(record, Mapping):
            raise ArgumentError(
                f"A record is a dict of field to value, not {described_type(record)}."
            )
        fit = self._fitted("transform_row")
        recall = None if state is None else State._recall(state, fit)
        return records.transform_record(fit, record, recall)

    def state(self, events: Any = (), *, lateness: Any = 0) -> State:
        """Return what Rolling, History, TimeSince and Sessionize need of these events, to serve.

        `lateness` is a duration by which a row may be older than its key's latest event.

        >>> log = pd.DataFrame({"user": [1, 1], "t": [0, 5], "click": [1, 1]})
        >>> workflow = Workflow(["click"] >> ops.Rolling("user", "t", [10], ["sum"])).fit(log)
        >>> state = workflow.state(log)
        >>> state.update({"user": 1, "t": 9, "click": 1})
        >>> workflow.transform_row({"user": 1, "t": 12}, state=state)
        {'click_sum_10_by_user': 2}
        """
        return State(self._fitted("state"), self._dataset)._filled(events, lateness)

    def to_onnx(self, path: Any) -> None:
        """Write the fit as an ONNX file that gives what `transform` gives, without the targets.

        Ops that ONNX cannot give exactly are refused by name, before anything is written.
        """
        from nvtab.workflow.onnx_graph import onnx_graph

        onnx_graph(self._fitted("to_onnx")).save(path)

    def load_state(self, path: Any, *, storage_options: Mapping[str, Any] | None = None) -> State:
        """Open a state that was saved for this workflow."""
        return State(self._fitted("load_state"), self._dataset)._loaded(path, storage_options)

    def inverse_transform(self, frame: Any) -> Any:
        """Turn ids back into values, and undo scaling and logarithms, for the columns given.

        Reserved ids give null. Each column is followed back until an op that cannot be undone.
        """
        return inverse_transform(self._fitted("inverse_transform"), frame)

    def remove_inputs(self, names: Names) -> Workflow:
        """Return a copy, with its fit, that lacks these inputs and the outputs that need them."""
        removed, fit = as_names(names), self._fit
        inputs = fit.input_schema.column_names if fit else named_columns(self._definition)
        if unknown := [name for name in removed if name not in inputs]:
            raise missing_column(unknown[0], inputs, "the workflow's inputs")
        smaller = copy.copy(self)
        smaller.client, smaller._removed = self.client, (*self._removed, *removed)
        if fit is not None:
            smaller._fit = replace(fit, removed=smaller._removed)
            plan = smaller._fit.plan()
            still_read = plan.trace(plan.outputs.values(), plan.row_set).inputs
            if needed := [name for name in removed if name in still_read]:
                raise GraphError(
                    f"{needed[0]!r} decides which rows there are, so it cannot be removed."
                )
        return smaller

    def _fitted(self, call: str) -> Fit:
        if self._fit is None:
            raise NotFittedError(f"{call} needs a fitted workflow. Call fit first.")
        return self._fit

    def _unfitted(self, schema: Schema) -> Fit:
        schema = with_declared(schema, self._declared) if self._declared else schema
        schema = Schema([*schema, *(name for name in self._removed if name not in schema)])
        return Fit(graph_of(self._definition, schema), schema, {}, removed=self._removed)

    def _fitted_on(self, dataset: Dataset, warn: TaskWarnings, only_types: bool = False) -> Fit:
        flow, workers = dataset._flow, dataset._workers()
        try:
            start = self._unfitted(dataset.schema)
            if not only_types:
                self._check_removed(start, dataset.schema)
            return fit_graph(start, flow, workers, warn, only_types=only_types)
        except WrongKindError as error:
            has_lists = isinstance(self._definition, Recording)
            raise with_advice(error, flow, workers, has_lists) from None

    def _check_removed(self, start: Fit, schema: Schema) -> None:
        absent = [name for name in self._removed if name not in schema]
        if absent and (needed := [name for name in start.plan().used.inputs if name in absent]):
            raise ColumnError(
                f"{needed[0]!r} was removed, but other outputs are fitted from it. Fit on data "
                "that has it; transform does not need it."
            )

    def _dataset(self, data: Any, fitted: Schema) -> Dataset:
        """Return the data with this workflow's client, and read with its names and types."""
        if isinstance(data, str) or hasattr(data, "__fspath__"):
            raise ArgumentError(f"Expected a Dataset or a frame. Pass nvtab.Dataset({data!r}).")
        if rows := _as_rows(data, self._fit if len(fitted) else None):
            data = rows.to_table()
        # A bare frame stays where it is, so a function gets one kind of column at fit and after.
        cpu = True if is_table(data) and not is_device_frame(data) else None
        given = data if isinstance(data, Dataset) else Dataset(data, cpu=cpu)
        dataset = given._with(given._flow.expecting(named_columns(self._definition), fitted))
        dataset._client = self.client or given._client
        dataset._scratch = self._scratch or given._scratch
        return dataset

    def _before_any_data(self) -> Fit:
        """Return the graph as it is resolved if the columns that it names are the inputs."""
        named = Schema(dict.fromkeys(named_columns(self._definition)))
        return self._unfitted(self._declared or named)

    @property
    def _is_fitted(self) -> bool:
        return self._fit is not None

    @property
    def _resolved(self) -> Fit | None:
        """The fit, or what `fit_schema` has left of one."""
        return self._fit or (self._before_any_data() if self._declared else None)

    # Looking inside

    @property
    def input_schema(self) -> Schema | None:
        """The columns that the workflow reads, as they were in the fit; None before it."""
        return fit.input_schema if (fit := self._resolved) else None

    @property
    def output_schema(self) -> Schema | None:
        """The columns that the workflow gives, with cardinalities; None before the fit."""
        return fit.output_schema if (fit := self._resolved) else None

    @property
    def stats(self) -> Mapping[str, Mapping[str, float]]:
        """The fitted `means`, `stds`, `mins`, `maxs` and `medians` by column, read-only."""
        return summary(self._fit)

    def explain(self, data: Any = None) -> str:
        """Describe the passes of a fit and then of a transform. Before a fit, pass the data."""
        if data is not None:
            dataset = self._dataset(data, Schema())
            unfitted = self._unfitted(dataset.schema)
            known = sized_for_fit(unfitted, dataset._flow).known(dataset._workers())
            return explain(replace(unfitted, known=known))
        if self._fit is not None:
            return explain(self._fit)
        try:
            return explain(self._before_any_data())
        except ColumnError as error:
            raise NotFittedError(
                "The names alone do not show which columns are inputs. Pass the data, as in "
                "explain(data), or fit first."
            ) from error

    def vocabulary(self, column: str) -> Any:
        """Return a frame of `id`, `value` and `count` for a column of Categorify's known values."""
        return vocabulary(self._fitted("vocabulary"), column)

    def coverage(self, data: Any) -> Any:
        """Return a frame of each column's shares of `nulls`, `unseen` and `outside_range` values.

        Values are unseen if a fitted table lacks them, and outside the range if an op that
        scales them met none so small or so large. NaN marks what the fit cannot tell.
        """
        fit = self._fitted("coverage")
        dataset = self._dataset(data, fit.schema)
        return coverage(fit, dataset._flow, dataset._workers())

    def _repr_html_(self) -> str:
        try:
            return diagram(self._fit or self._before_any_data(), is_fitted=self._fit is not None)
        except NvtabError:
            return "<b>Workflow, not fitted.</b> Its graph shows once it has met its data."

    # Saving

    def save(
        self,
        path: Any,
        *,
        allow_pickle: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a folder of JSON and parquet. An earlier workflow there is replaced whole.

        Your own functions and op classes are saved by name, unless `allow_pickle` embeds them.
        """
        store = Store(path, storage_options)
        document.save(store, self._saved, Encoder(store.add_table, allow_pickle))

    @classmethod
    def load(
        cls,
        path: Any,
        client: Any = None,
        *,
        functions: Mapping[str, Any] | None = None,
        allow_pickle: bool = False,
        scratch: Any = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Workflow:
        """Open a saved workflow. It runs no code from the file, unless `allow_pickle` says so.

        `functions` gives your own functions and op classes back, by their names or labels. Tables
        too large for memory are read from the folder as they are needed, so leave it in place.
        """
        workflow = cls(client=client, cat_names=[], scratch=scratch)
        loaded = document.load(Store(path, storage_options), functions or {}, allow_pickle)
        workflow._definition, workflow._fit, workflow._removed, workflow._declared = loaded
        return workflow

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "client": None, "_applied": None}


def _as_rows(data: Any, fit: Fit | None) -> arrays.Arrays | records.Records | None:
    if isinstance(data, Mapping):
        return arrays.Arrays(data, fit)
    return records.Records(data, fit) if records.are_records(data) else None


def _form_of(data: Any) -> Callable[[Batch, Schema], Any] | None:
    """Return what gives a result the form of these arrays or records."""
    if isinstance(data, Mapping):
        return arrays.from_batch
    return records.from_batch if records.are_records(data) else None
