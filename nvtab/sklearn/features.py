"""A workflow's outputs as the flat columns that estimators take, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ListColumn, host_backend
from nvtab.errors import ColumnError, GraphError
from nvtab.graph import bound
from nvtab.graph.bound.lookups import FIRST_UNSEEN_ID, NULL_ID
from nvtab.graph.resolve import Ref
from nvtab.schema import ColumnSchema, Tags
from nvtab.sklearn.inputs import Table
from nvtab.workflow import Workflow
from nvtab.workflow.lineage import lineage

_KeepsIds = bound.Copy | bound.Cast | bound.SliceLists | bound.Join


@dataclass(frozen=True)
class Feature:
    """An output, and the names of the flat columns that it fills.

    `source` is the input that `inverse_transform` makes of it, if there is one.
    """

    column: ColumnSchema
    names: tuple[str, ...]
    source: str | None

    def spread(self, made: Table) -> pd.DataFrame:
        """Return the flat columns. Numbers get NumPy's types, and floats where there are nulls."""
        values, backend = made[self.column.name], host_backend()
        if not _holds_numbers(self.column):
            series = values if isinstance(values, pd.Series) else values.to_pandas()
            return series.reset_index(drop=True).to_frame(self.names[0])
        if isinstance(values, pd.Series) and values.dtype in ("float32", "float64", "int64"):
            return pd.DataFrame({self.names[0]: values.to_numpy()})
        column, is_there = backend.from_series(values), None
        if isinstance(column, ListColumn):
            is_there, column = column.valid, column.values
        numbers = backend.numbers(column)
        flat = numbers.values if numbers.valid is None else backend.floats(numbers)
        matrix = flat.reshape(-1, len(self.names))
        if is_there is not None:  # a null list holds no values
            matrix, given = np.full((len(values), len(self.names)), np.nan), matrix
            matrix[is_there] = given
        # Arrow's memory is read-only, and estimators may write.
        return pd.DataFrame(np.require(matrix, requirements="W"), columns=self.names, copy=False)

    def gathered(self, flat: pd.DataFrame) -> pd.Series:
        """Return the output from its flat columns."""
        if not self.column.is_list:
            return flat[self.names[0]].infer_objects()
        matrix = flat[list(self.names)].to_numpy("float64")
        lists = pa.FixedSizeListArray.from_arrays(matrix.ravel(), len(self.names))
        return pd.Series(pd.arrays.ArrowExtensionArray(lists), flat.index)


def features_of(workflow: Workflow) -> list[Feature]:
    """Return the outputs that are not tagged as targets."""
    features = [
        Feature(ref.schema, _names(workflow, ref), _source(ref))
        for ref in workflow._fitted("WorkflowTransformer").plan().outputs.values()
        if Tags.TARGET not in ref.schema.tags
    ]
    if not features:
        raise GraphError("The graph gives no features: it has no outputs other than targets.")
    return _named_apart(features)


def _holds_numbers(column: ColumnSchema) -> bool:
    return not column._extension and dtypes.family(column.dtype) in ("numbers", "nulls")


def _names(workflow: Workflow, ref: Ref) -> tuple[str, ...]:
    column = ref.schema
    if not column.is_list:
        return (column.name,)
    if not (column.list_length and _holds_numbers(column)):
        raise ColumnError(
            f"Estimators take a fixed number of numbers a row, but the output {column.name!r} is "
            f"{column._type_name}{'' if column.list_length else ' of any length'}. Put OneHot on "
            "it, or encode it and fix its length with ListSlice(n, pad=True)."
        )
    labels = _one_hot_labels(workflow, ref) or range(column.list_length)
    return tuple(f"{column.name}_{label}" for label in labels)


def _one_hot_labels(workflow: Workflow, ref: Ref) -> list[str] | None:
    """Return what each position stands for, if the list is OneHot's over a vocabulary."""
    records = [link.record for link in lineage(ref)]
    place = next((i for i, each in enumerate(records) if isinstance(each, bound.Indicators)), None)
    if place is None:
        return None
    hot = cast(bound.Indicators, records[place])
    kept = hot.kept_by([r for r in reversed(records[:place]) if isinstance(r, bound.SliceLists)])
    maker = next((each for each in records[place + 1 :] if not isinstance(each, _KeepsIds)), None)
    lookup = hot.lookup or maker
    if kept is None or not isinstance(lookup, bound.Lookup):
        return None
    return _labels(lookup, workflow.vocabulary(ref.schema.name), hot.width)[kept.start : kept.stop]


def _labels(lookup: bound.Lookup, vocabulary: pd.DataFrame, width: int) -> list[str]:
    unseen = range(lookup.offset + FIRST_UNSEEN_ID, lookup.first_known_id)
    known = {n: f"_unseen{n - unseen[0] if len(unseen) > 1 else ''}" for n in unseen[:width]}
    known |= {lookup.offset: "_padding", lookup.offset + NULL_ID: "_null"}
    for number, value in zip(vocabulary["id"][:width], vocabulary["value"][:width], strict=True):
        known[number] = "_".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return [known.get(number, f"_unused{number}") for number in range(width)]


def _source(ref: Ref) -> str | None:
    for step, _, source in lineage(ref):
        if source is None:
            return None
        ref = step.reads[source]
    return ref.slot


def _named_apart(features: Sequence[Feature]) -> list[Feature]:
    """Lengthen the names that a list shares with another column. Data decides those names."""
    taken = {each.column.name for each in features if not each.column.is_list}

    def free(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    return [
        replace(each, names=tuple(map(free, each.names))) if each.column.is_list else each
        for each in features
    ]
