"""Ops, nodes and fitted values to JSON. Tables are handed to a store, and named by digest."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import decimal
import math
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.deferred import pd
from nvtab.errors import SavedWorkflowError
from nvtab.graph import Node, Op
from nvtab.graph.nodes import walk
from nvtab.graph.selection import Selection
from nvtab.ops.registry import BUILT_IN
from nvtab.stats import Table
from nvtab.stats.sharded import ShardedTable


class Encoder:
    """A value that JSON lacks becomes a dict whose `$` says what it is."""

    def __init__(
        self, store: Callable[[Any], str], allow_pickle: bool, needs_names: bool = True
    ) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.node_numbers: dict[Node, int] = {}
        self._store = store
        self._allow_pickle = allow_pickle
        self._needs_names = needs_names
        self.code: dict[str, Any] = {}
        self._stored: dict[int, tuple[pa.Table, dict[str, Any]]] = {}

    def encode(self, value: Any, label: str | None = None) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$": "float", "text": repr(value)}
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping) and all(type(key) is str and key != "$" for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        try:
            return self._tagged(value, label)
        except (pa.ArrowException, TypeError):
            if self._allow_pickle:
                return {"$": "pickle", "pickle": _pickled(value)}
            raise SavedWorkflowError(
                f"A {type(value).__name__} cannot be saved without pickle. Use plain values, "
                "arrays and frames in ops, or pass allow_pickle=True to save and load."
            ) from None

    def _tagged(self, value: Any, label: str | None) -> dict[str, Any]:
        match value:
            case Node():
                return {"$": "node", "number": self._node(value)}
            case Op():
                return self._op(value)
            case tuple() if type(value) is tuple:
                return {"$": "tuple", "items": self.encode(list(value))}
            case set() | frozenset():
                return {"$": "set", "items": self.encode(sorted(value, key=repr))}
            case Mapping():
                return {"$": "dict", "items": self.encode([list(item) for item in value.items()])}
            case Selection():
                groups = [list(group) for group in value.groups]
                return {"$": "selector", "groups": groups, "tags": sorted(value.tags)}
            case pa.DataType():
                return {"$": "type", "type": dtypes.type_to_json(value)}
            case Table():
                return {"$": "table", **self._table(value.data), "keys": list(value.keys)}
            case ShardedTable():
                return {"$": "sharded", **self._sharded(value), "keys": list(value.keys)}
            case np.ndarray():
                table = pa.table({"values": value.ravel()})
                shape = {"shape": list(value.shape), "dtype": value.dtype.str}
                return {"$": "array", **self._table(table), **shape}
            case pd.DataFrame():
                return {"$": "frame", **self._table(pa.Table.from_pandas(value))}
            case pd.Series():
                table = pa.Table.from_pandas(value.to_frame("values"))
                return {"$": "series", **self._table(table), "name": self.encode(value.name)}
            case bytes():
                return {"$": "bytes", "text": base64.b64encode(value).decode()}
            case decimal.Decimal():
                return {"$": "decimal", "text": str(value)}
            case datetime.datetime():
                return {"$": "time", "text": value.isoformat()}
            case datetime.date():
                return {"$": "date", "text": value.isoformat()}
            case datetime.timedelta():
                return {"$": "duration", "nanoseconds": pd.Timedelta(value).value}
        if hasattr(value, "_as_op") and not isinstance(value, type):
            return {
                "$": "object",
                "class": self.encode(type(value)),
                "state": self.encode(vars(value)),
            }
        if callable(value):
            return self._function(value, label)
        raise TypeError

    def _node(self, output: Node) -> int:
        for node in walk(output) if output not in self.node_numbers else ():
            if node not in self.node_numbers:
                saved = {"node": type(node).__name__, **self._fields(node)}
                self.node_numbers[node] = len(self.nodes)
                self.nodes.append(saved)
        return self.node_numbers[output]

    def _fields(self, record: Any) -> dict[str, Any]:
        label = getattr(record, "label", None)
        names = (field.name for field in dataclasses.fields(record) if _is_saved(field, record))
        return {name: self.encode(getattr(record, name), label) for name in names}

    def _op(self, op: Op) -> dict[str, Any]:
        name = type(op).__name__
        kind = name if BUILT_IN.get(name) is type(op) else self.encode(type(op))
        return {"$": "op", "class": kind, "fields": self._fields(op)}

    def _table(self, table: pa.Table) -> dict[str, Any]:
        if id(table) not in self._stored:
            types = [dtypes.type_to_json(field.type) for field in table.schema]
            self._stored[id(table)] = table, {"file": self._store(table), "types": types}
        return self._stored[id(table)][1]

    def _sharded(self, table: ShardedTable) -> dict[str, Any]:
        return {
            "columns": [[field.name, dtypes.type_to_json(field.type)] for field in table.schema],
            "shards": [
                {"file": self._store((table, shard)), "rows": shard.rows, "bytes": shard.nbytes}
                for shard in table.shards
            ],
        }

    def _function(self, code: Any, label: str | None) -> dict[str, Any]:
        name = label or getattr(code, "__name__", "<lambda>")
        saved = {"$": "code", "name": name}
        if self._allow_pickle:
            return {**saved, "pickle": _pickled(code)}
        if self._needs_names and name == "<lambda>":
            raise SavedWorkflowError(
                "A function in this workflow has no name to save it by. Give its op a label=, and "
                "pass load(path, functions={label: function}); or pass allow_pickle=True to both "
                "save and load."
            )
        if self.code.setdefault(name, code) != code and self._needs_names:
            raise SavedWorkflowError(
                f"Two different functions or classes are named {name!r}. Give each its own label=."
            )
        return saved


def _is_saved(field: dataclasses.Field[Any], record: Any) -> bool:
    when = field.init and field.metadata.get("saved", True)
    return getattr(record, field.name) != field.default if when == "if set" else when


def _pickled(value: Any) -> str:
    return base64.b64encode(cloudpickle.dumps(value)).decode()
