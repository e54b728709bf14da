"""Ops, nodes and fitted values from JSON. No name in a file is ever imported or looked up."""

from __future__ import annotations

import base64
import datetime
import decimal
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.deferred import pd
from nvtab.errors import SavedWorkflowError
from nvtab.graph import ColumnSelector, Node, nodes
from nvtab.ops.registry import BUILT_IN
from nvtab.stats import Table
from nvtab.workflow.saved.store import Store

_NODES = {
    kind.__name__: kind
    for kind in (
        nodes.Select,
        nodes.Apply,
        nodes.Union,
        nodes.Group,
        nodes.Pick,
        nodes.Drop,
        nodes.Update,
    )
}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "bytes": base64.b64decode,
    "decimal": decimal.Decimal,
    "time": lambda text: pd.Timestamp(text),
    "date": datetime.date.fromisoformat,
}


class Decoder:
    def __init__(self, store: Store, functions: Mapping[str, Any], allow_pickle: bool) -> None:
        self.nodes: list[Node] = []
        self._store = store
        self._functions = functions
        self._allow_pickle = allow_pickle
        self._unpickled: dict[str, Any] = {}

    def decode_nodes(self, saved: Sequence[Mapping[str, Any]]) -> None:
        for node in saved:
            fields = {name: self.decode(value) for name, value in node.items() if name != "node"}
            self.nodes.append(_NODES[node["node"]](**fields))

    def decode(self, saved: Any) -> Any:
        if isinstance(saved, list):
            return [self.decode(item) for item in saved]
        if not isinstance(saved, dict):
            return saved
        match saved.get("$"):
            case None:
                return {key: self.decode(item) for key, item in saved.items()}
            case "node":
                return self.nodes[saved["number"]]
            case "op":
                kind = saved["class"]
                built = BUILT_IN[kind] if isinstance(kind, str) else self.decode(kind)
                return built(**self.decode(saved["fields"]))
            case "object":
                kind = self.decode(saved["class"])
                made = kind.__new__(kind)
                vars(made).update(self.decode(saved["state"]))
                return made
            case "code" | "pickle":
                return self._code(saved)
            case "tuple" | "set" | "dict" as kind:
                return {"tuple": tuple, "set": set, "dict": dict}[kind](self.decode(saved["items"]))
            case "selector":
                return ColumnSelector(saved["groups"], tags=saved["tags"])
            case "type":
                return dtypes.type_from_json(saved["type"])
            case "table":
                return Table(self.table(saved), saved["keys"])
            case "sharded":
                schema = pa.schema((n, dtypes.type_from_json(t)) for n, t in saved["columns"])
                return self._store.sharded(saved["shards"], schema, saved["keys"])
            case "array":
                values = self.table(saved).column(0).to_numpy()
                return values.astype(saved["dtype"]).reshape(saved["shape"])
            case "frame":
                return self.table(saved).to_pandas()
            case "series":
                return self.table(saved).to_pandas()["values"].rename(self.decode(saved["name"]))
            case "duration":
                return pd.Timedelta(saved["nanoseconds"])
        return _FROM_TEXT[saved["$"]](saved["text"])

    def table(self, saved: Mapping[str, Any]) -> pa.Table:
        table = self._store.table(saved["file"])
        types = map(dtypes.type_from_json, saved["types"])
        fields = zip(table.column_names, types, strict=True)
        return table.cast(pa.schema(fields, table.schema.metadata))

    def _code(self, saved: Mapping[str, Any]) -> Any:
        name = saved.get("name", "")
        if name in self._functions:
            return self._functions[name]
        if "pickle" in saved and self._allow_pickle:
            if saved["pickle"] not in self._unpickled:
                self._unpickled[saved["pickle"]] = pickle.loads(base64.b64decode(saved["pickle"]))
            return self._unpickled[saved["pickle"]]
        ways = []
        if name not in ("", "<lambda>"):
            ways.append(f"functions={{{name!r}: ...}}")
        if "pickle" in saved:
            ways.append("allow_pickle=True, if you trust the file")
        way = ", or ".join(ways) or "the folder to load_stats of a workflow with the same ops"
        raise SavedWorkflowError(
            f"This workflow uses your own code ({name or 'an object'}), which loading does not run "
            f"unasked. Pass {way}."
        )
