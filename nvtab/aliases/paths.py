"""The modules from which NVTabular's scripts import."""

import importlib
import sys
from types import ModuleType
from typing import Any

from nvtab import ops
from nvtab.dataset import Dataset

_PATHS: dict[str, list[Any]] = {
    "nvtab.io": [Dataset],
    "nvtab.ops.categorify": [ops.get_embedding_sizes],
    "nvtab.ops.column_similarity": [ops.ColumnSimilarity],
    "nvtab.ops.operator": [ops.ColumnSelector, ops.Operator],
    "nvtab.ops.stat_operator": [ops.StatOperator],
}

for _path, _members in _PATHS.items():
    _module = sys.modules.setdefault(_path, ModuleType(_path))
    _parent, _, _name = _path.rpartition(".")
    setattr(importlib.import_module(_parent), _name, _module)
    for _member in _members:
        setattr(_module, _member.__name__, _member)
