"""What a saved workflow holds: how it was built, and its fit."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nvtab.errors import PathNotFoundError, SavedWorkflowError
from nvtab.graph import Node
from nvtab.graph.nodes import Apply, walk
from nvtab.ops import JoinAsOf, JoinExternal
from nvtab.schema import Schema, schema_from_json, schema_to_json
from nvtab.workflow.counted import Counted
from nvtab.workflow.definition import Definition, graph_of
from nvtab.workflow.fingerprint import Fingerprint
from nvtab.workflow.fitted import Fit
from nvtab.workflow.list_api import AddCall, Recording
from nvtab.workflow.saved.decoder import Decoder
from nvtab.workflow.saved.encoder import Encoder
from nvtab.workflow.saved.store import Store


class Saved(NamedTuple):
    """`removed` is from `remove_inputs`, and `declared` from `fit_schema`."""

    definition: Definition
    fit: Fit | None
    removed: tuple[str, ...]
    declared: Schema | None


def save(store: Store, saved: Saved, encoder: Encoder) -> None:
    # The list API's compiled graph is saved too, so that the fit outlives changes to the compiler.
    fit = None if saved.fit is None else _encode_fit(saved.fit, encoder)
    definition = _encode_definition(saved.definition, encoder)
    declared = {"declared": schema_to_json(saved.declared)} if saved.declared else {}
    body = {"definition": definition, "fit": fit, "removed": list(saved.removed)}
    store.commit({**body, "nodes": encoder.nodes, **declared})


def _encode_definition(definition: Definition, encoder: Encoder) -> Any:
    if isinstance(definition, Node):
        return {"graph": encoder.encode(definition)}
    calls = [
        {"is_preprocess": call.is_preprocess, "kind": call.kind, "chain": list(call.chain)}
        for call in definition.calls
    ]
    return encoder.encode({"kinds": list(map(list, definition.kinds.items())), "calls": calls})


def _encode_fit(fit: Fit, encoder: Encoder) -> dict[str, Any]:
    graph, nodes = encoder.encode(fit.graph), list(walk(fit.graph))
    return {
        "graph": graph,
        "schema": schema_to_json(fit.schema),
        "identities": list(map(asdict, fit.fingerprints)),
        "counted": list(map(asdict, fit.counted)),
        "stats": [
            {
                "node": encoder.node_numbers[nodes[place]],
                "columns": list(names),
                "results": encoder.encode(results),
            }
            for (place, names), results in fit.stats.items()
        ],
    }


def load(store: Store, functions: Mapping[str, Any], allow_pickle: bool) -> Saved:
    return store.read(lambda body: _decode(body, Decoder(store, functions, allow_pickle)))


def _decode(body: Mapping[str, Any], decoder: Decoder) -> Saved:
    decoder.decode_nodes(body["nodes"])
    saved, fit = decoder.decode(body["definition"]), None
    if body["fit"] is not None:
        fit = _decode_fit(body, decoder.decode(body["fit"]["graph"]), decoder.nodes, decoder)
    if "graph" in saved:
        definition = saved["graph"]
    else:
        calls = (AddCall(**{**call, "chain": tuple(call["chain"])}) for call in saved["calls"])
        definition = Recording(dict(saved["kinds"]), tuple(calls))
    removed = tuple(body["removed"])
    if not isinstance(definition, Node | Recording) or not all(type(n) is str for n in removed):
        raise TypeError("its graph or its removed inputs are of the wrong kind")
    declared = schema_from_json(body["declared"]) if "declared" in body else None
    return Saved(definition, fit, removed, declared)


def _decode_fit(body: Mapping[str, Any], graph: Node, nodes: list[Node], decoder: Decoder) -> Fit:
    saved, removed = body["fit"], tuple(body["removed"])
    places = {node: place for place, node in enumerate(walk(graph))}
    stats = {
        (places[nodes[each["node"]]], tuple(each["columns"])): decoder.decode(each["results"])
        for each in saved["stats"]
    }
    fingerprints = tuple(Fingerprint(**each) for each in saved["identities"])
    counted = tuple(Counted(**each) for each in saved.get("counted", ()))
    schema = schema_from_json(saved["schema"])
    return Fit(graph, schema, stats, fingerprints, removed, counted=counted)


def holds_fit(store: Store) -> bool:
    """Return whether a fitted workflow is saved there. One that cannot be read may be."""
    try:
        return store.read(lambda body: body["fit"] is not None)
    except PathNotFoundError:
        return False
    except SavedWorkflowError:
        return True


def load_fit(store: Store, definition: Definition) -> Fit:
    """Return the saved fit, for a workflow that has been built again with the same ops."""
    return store.read(lambda body: _fit_for(definition, body, store))


def _fit_for(definition: Definition, body: Mapping[str, Any], store: Store) -> Fit:
    if body["fit"] is None:
        raise SavedWorkflowError(f"The workflow in {store} was saved before it was fitted.")
    graph = graph_of(definition, schema_from_json(body["fit"]["schema"]))
    tables: dict[str, Any] = {}

    def kept(table: Any) -> str:
        tables[name := str(len(tables))] = table
        return name

    encoder = Encoder(kept, allow_pickle=False, needs_names=False)
    encoder.encode(graph)
    ours, theirs = encoder.nodes, body["nodes"][: body["fit"]["graph"]["number"] + 1]
    if _outline(ours) != _outline(theirs):
        raise SavedWorkflowError(
            f"The statistics in {store} belong to other ops or columns than this workflow's. "
            "Build it as it was then, or use Workflow.load."
        )
    decoder = Decoder(store, encoder.code, allow_pickle=False)
    nodes = list(encoder.node_numbers)
    for node, own, saved in zip(nodes, ours, theirs, strict=True):
        for (what, table), (_, other) in zip(
            _given_tables(node, own), _given_tables(node, saved), strict=True
        ):
            if not _are_equal(tables[table["file"]], decoder.table(other)):
                raise SavedWorkflowError(
                    f"The statistics in {store} were fitted with other {what}. "
                    "Give the same values in the same order, or use Workflow.load."
                )
    return _decode_fit(body, graph, nodes, decoder)


def _outline(saved: Any) -> Any:
    """Return saved nodes without the bytes of their tables and code, or what format 1 lacks."""
    if isinstance(saved, dict):
        unsteady = ["file", "pickle"] if "$" in saved else ["_as_numpy", "key_schema"]
        if "key_schema" in saved:  # whether JoinAsOf's rows are in shards depends on the machine
            unsteady.append("versions")
        return {key: _outline(value) for key, value in saved.items() if key not in unsteady}
    return [_outline(item) for item in saved] if isinstance(saved, list) else saved


def _given_tables(node: Node, saved: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the saved arrays and tables among an op's arguments, each after a name for it.

    A join's rows are left out: they are data, which may be newer than the statistics.
    """
    if not isinstance(node, Apply) or isinstance(node.op, JoinExternal | JoinAsOf):
        return
    for field, value in sorted(saved["op"]["fields"].items()):
        for key, table in _tables_in(value):
            yield f"{field} for {repr(key) if field == 'vocabs' else node.op.title}", table


def _tables_in(saved: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    """Yield each table within a saved value, after the key that it has there."""
    if isinstance(saved, dict) and {"$", "file"} <= saved.keys():
        yield key, saved
    elif isinstance(saved, dict | list):
        for inner in sorted(saved) if isinstance(saved, dict) else range(len(saved)):
            yield from _tables_in(saved[inner], inner)


def _are_equal(ours: pa.Table, theirs: pa.Table) -> bool:
    """Compare values, NaN included, since a file's bytes depend on the pyarrow that wrote it."""

    def same(left: pa.ChunkedArray, right: pa.ChunkedArray) -> bool:
        if pa.types.is_floating(left.type):
            return np.array_equal(left.to_numpy(), right.to_numpy(), equal_nan=True)
        plain = left.type.value_type if pa.types.is_dictionary(left.type) else left.type
        return left.cast(plain).equals(right.cast(plain))

    return ours.column_names == theirs.column_names and all(map(same, ours.columns, theirs.columns))
