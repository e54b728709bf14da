"""The methods of a Workflow that make up the list API."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nvtab.dataset import Dataset
from nvtab.errors import GraphError, NotFittedError
from nvtab.graph import Node
from nvtab.io.frames import is_table
from nvtab.schema import Schema
from nvtab.workflow.apply_output import ApplyOutput
from nvtab.workflow.definition import Definition
from nvtab.workflow.fitted import Fit
from nvtab.workflow.saved import document
from nvtab.workflow.saved.encoder import Encoder
from nvtab.workflow.saved.store import Store


class ListMethods:
    """The base of Workflow, which supplies what is only declared here."""

    _definition: Definition
    _fit: Fit | None
    _removed: tuple[str, ...]
    _declared: Schema | None = None  # what `fit_schema` was told of the inputs
    _applied: Dataset | None
    _dataset: Callable[..., Dataset]
    fit: Callable[..., Any]
    transform: Callable[..., Any]
    fit_transform: Callable[..., Any]

    @property
    def _saved(self) -> document.Saved:
        return document.Saved(self._definition, self._fit, self._removed, self._declared)

    def add_feature(self, operators: Any) -> None:
        """Add an op, or a list of them as a chain. Feature ops run before all preprocess ops."""
        self._add(False, None, operators)

    def add_cat_feature(self, operators: Any) -> None:
        """`add_feature` for the categorical columns."""
        self._add(False, "cat", operators)

    def add_cont_feature(self, operators: Any) -> None:
        """`add_feature` for the continuous columns."""
        self._add(False, "cont", operators)

    def add_preprocess(self, operators: Any) -> None:
        """Add an op or a chain that runs after the feature ops, on their new columns too."""
        self._add(True, None, operators)

    def add_cat_preprocess(self, operators: Any) -> None:
        """`add_preprocess` for the categorical columns."""
        self._add(True, "cat", operators)

    def add_cont_preprocess(self, operators: Any) -> None:
        """`add_preprocess` for the continuous columns."""
        self._add(True, "cont", operators)

    def _add(self, is_preprocess: bool, kind: str | None, operators: Any) -> None:
        if isinstance(self._definition, Node):
            raise GraphError("This workflow was built from a graph, so add ops to that with >>.")
        self._definition = self._definition.with_call(is_preprocess, kind, operators)
        self._fit = None

    def apply(
        self,
        dataset: Any,
        *,
        record_stats: bool = True,
        shuffle: Any = None,
        output_path: Any = None,
        output_format: str | None = "parquet",
        out_of_fold: bool | None = None,
        **write_options: Any,
    ) -> Dataset:
        """Fit if `record_stats`, transform, and write if there is an `output_path`.

        It takes `Dataset.to_parquet`'s options, and `output_format` may be "hugectr" for that
        binary form. It returns the written Dataset, or else the lazy one.
        """
        dataset = Dataset(dataset) if is_table(dataset) else dataset
        output = ApplyOutput.of(output_path, output_format, shuffle, write_options)
        output.check(self._dataset(dataset, Schema()))
        if record_stats and out_of_fold is not False:
            result = self.fit_transform(dataset)
        else:
            fitted = self.fit(dataset) if record_stats else self
            result = fitted.transform(dataset, out_of_fold=out_of_fold)
        self._applied = result
        return output.write(result)

    def finalize(self) -> None:
        """Do nothing: a list workflow is compiled when it first meets data."""

    def update_stats(self, dataset: Any) -> None:
        """Do as `fit`, under the list API's name."""
        self._applied = self.fit_transform(Dataset(dataset) if is_table(dataset) else dataset)

    def apply_ops(self, frame: Any) -> Any:
        """Do as `transform`, under the list API's name."""
        return self.transform(frame)

    def get_ddf(self) -> Any:
        """Return what the last `apply` or `update_stats` made, unshuffled, as a Dask frame."""
        if self._applied is None:
            raise NotFittedError("get_ddf gives the result of apply, so call that first.")
        return self._applied.to_ddf()

    def save_stats(self, path: Any, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Save the fit for `load_stats`. Unlike `save`, it needs no names for your functions."""
        if self._fit is None:
            raise NotFittedError("There are no statistics to save. Fit the workflow first.")
        store = Store(path, storage_options)
        document.save(store, self._saved, Encoder(store.add_table, False, False))

    def load_stats(self, path: Any, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Take the fit that a workflow of the same ops has saved."""
        self._fit = document.load_fit(Store(path, storage_options), self._definition)
        self._removed = self._fit.removed

    def clear_stats(self) -> None:
        """Forget the fit."""
        self._fit = None
