"""The modules from which NVTabular's scripts import."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from nvtab import ops
from nvtab.dataset import Dataset

_PATHS: dict[str, list[Any]] = {
    "nvtab.io": [Dataset],
    "nvtab.io.dataset": [Dataset],
    "nvtab.ops.categorify": [ops.get_embedding_sizes],
    "nvtab.ops.column_similarity": [ops.ColumnSimilarity],
    "nvtab.ops.operator": [ops.ColumnSelector, ops.Operator],
    "nvtab.ops.stat_operator": [ops.StatOperator],
}

for _path, _members in _PATHS.items():
    _module = sys.modules.setdefault(_path, module_from_spec(ModuleSpec(_path, None)))
    _parent, _, _name = _path.rpartition(".")
    setattr(importlib.import_module(_parent), _name, _module)
    for _member in _members:
        setattr(_module, _member.__name__, _member)
