"""The output of `Workflow.apply`, whose faults should show before a long fit rather than after."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError
from nvtab.io.formats import WRITERS
from nvtab.io.shuffle import as_shuffle
from nvtab.io.storage import locate
from nvtab.io.target import check_target
from nvtab.legacy import without_old_arguments
from nvtab.schema import Tags


@dataclass(frozen=True)
class ApplyOutput:
    path: Any
    is_binary: bool
    options: Mapping[str, Any]

    @staticmethod
    def of(path: Any, form: str | None, shuffle: Any, given: Mapping[str, Any]) -> ApplyOutput:
        if form not in list(WRITERS) and (form is not None or path is not None):
            choices = " or ".join(map(repr, WRITERS))
            raise ArgumentError(f"output_format must be {choices}, but is {form!r}.")
        options = without_old_arguments("apply", given)
        known = inspect.signature(Dataset.to_hugectr if form == "hugectr" else Dataset.to_parquet)
        if unknown := [name for name in options if name not in known.parameters]:
            raise ArgumentError(f"apply got an unexpected argument {unknown[0]!r}.")
        return ApplyOutput(path, form == "hugectr", {**options, "shuffle": as_shuffle(shuffle)})

    def check(self, source: Dataset) -> None:
        if self.path is not None:
            fs, folder = locate(self.path, self.options.get("storage_options"))
            check_target(fs, folder, self.options.get("overwrite", False), source._flow.files)

    def write(self, transformed: Dataset) -> Dataset:
        if self.path is None:
            return transformed
        if not self.is_binary:
            return transformed.to_parquet(self.path, **self.options)
        features = transformed.schema.excluding_by_tag(Tags.TARGET)
        roles = {
            "cats": features.select_by_tag(Tags.CATEGORICAL).column_names,
            "conts": features.select_by_tag(Tags.CONTINUOUS).column_names,
            "labels": transformed.schema.select_by_tag(Tags.TARGET).column_names,
        }
        transformed.to_hugectr(self.path, **{**roles, "binary": True, **self.options})
        return transformed
