"""What a saved workflow holds: how it was built, and its fit."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from nvtab.errors import PathNotFoundError, SavedWorkflowError
from nvtab.graph import Node
from nvtab.graph.nodes import Apply, walk
from nvtab.ops import Categorify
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
    encoder = Encoder(lambda table: "", allow_pickle=False, needs_names=False)
    encoder.encode(graph)
    ours, theirs = encoder.nodes, body["nodes"][: body["fit"]["graph"]["number"] + 1]
    if _outline(ours) != _outline(theirs):
        raise SavedWorkflowError(
            f"The statistics in {store} belong to other ops or columns than this workflow's. "
            "Build it as it was then, or use Workflow.load."
        )
    decoder = Decoder(store, encoder.code, allow_pickle=False)
    nodes = list(encoder.node_numbers)
    for node, saved in zip(nodes, theirs, strict=True):
        if isinstance(node, Apply) and isinstance(node.op, Categorify):
            _check_vocabs(node.op, decoder.decode(saved["op"]["fields"]["vocabs"]), store)
    return _decode_fit(body, graph, nodes, decoder)


def _check_vocabs(op: Categorify, saved: Mapping[str, Any], store: Store) -> None:
    """Refuse other vocabs, as statistics further down are keyed by their ids."""
    for name, table in (op.vocabs or {}).items():
        if not table.data.equals(saved[name].data):
            raise SavedWorkflowError(
                f"The statistics in {store} were fitted with other vocabs for {name!r}. "
                "Give the same values in the same order, or use Workflow.load."
            )


def _outline(saved: Any) -> Any:
    """Return saved nodes without the bytes of their tables and code, or what format 1 lacks."""
    if isinstance(saved, dict):
        unsteady = ("file", "pickle") if "$" in saved else ("_as_numpy", "key_schema")
        return {key: _outline(value) for key, value in saved.items() if key not in unsteady}
    return [_outline(item) for item in saved] if isinstance(saved, list) else saved
