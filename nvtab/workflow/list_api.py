"""The list API: calls are recorded, and compiled to an operator graph once the data is known."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nvtab.errors import ArgumentError, ColumnError, GraphError
from nvtab.graph import Node, Op
from nvtab.graph.blame import users_line
from nvtab.graph.nodes import Apply, Pick, Select, Update, as_op
from nvtab.graph.resolve import Ref, Resolver, say_nothing
from nvtab.graph.selection import Groups, Selection, as_groups, flatten
from nvtab.ops import AddTags, FillMissing, JoinExternal, Rename
from nvtab.schema import Names, Schema, Tags, as_names, missing_column

_TAGS = {"cat": Tags.CATEGORICAL, "cont": Tags.CONTINUOUS, "label": Tags.TARGET}
_WORDS = {"cat": "categorical columns", "cont": "continuous columns", "table": "the whole table"}


@dataclass(frozen=True)
class AddCall:
    """One `add_*` call: a chain of ops, and the kind of column that the call named, if any."""

    is_preprocess: bool
    kind: str | None
    chain: tuple[Op, ...]
    defined_at: str = ""


@dataclass(frozen=True)
class Recording:
    """The declared kind of each column, and the calls so far."""

    kinds: Mapping[str, str]
    calls: tuple[AddCall, ...] = ()

    @staticmethod
    def start(cats: Names | None, conts: Names | None, labels: Names | None) -> Recording:
        kinds: dict[str, str] = {}
        for kind, names in zip(_TAGS, (cats, conts, labels), strict=True):
            for name in as_names(names):
                if kinds.setdefault(name, kind) != kind:
                    raise ArgumentError(
                        f"{name!r} is in more than one of cat_names, cont_names and label_name."
                    )
        return Recording(kinds)

    def with_call(self, is_preprocess: bool, kind: str | None, given: Any) -> Recording:
        chain = tuple(map(as_op, given if isinstance(given, list | tuple) else [given]))
        current = kind
        for op in chain:
            if op.takes == "table" and kind is None:
                if len(chain) > 1:
                    raise GraphError(f"{op.title} works on the whole table. Add it by itself.")
            elif current in ("cat", "cont") and op.takes not in ("either", current):
                raise GraphError(
                    f"{op.title} works on {_WORDS[op.takes]}, but here it would get "
                    f"{_WORDS[current]}. Add it with add_feature or add_preprocess, by itself."
                )
            current = op.gives or (current if op.takes == "either" else op.takes)
        call = AddCall(is_preprocess, kind, chain, users_line())
        return replace(self, calls=(*self.calls, call)) if chain else self

    @property
    def names(self) -> list[str]:
        """The columns that the calls name."""
        ops = [op for call in self.calls for op in call.chain]
        named = [name for op in ops for name in flatten(as_groups(op._own_columns))]
        return [*self.kinds, *named, *(name for op in ops for name in names_in(op))]

    def compile(self, schema: Schema) -> Node:
        compiler = _Compiler(schema, self.kinds)
        for call in sorted(self.calls, key=lambda call: call.is_preprocess):
            compiler.add(call)
        return compiler.finish()


def names_in(op: Op) -> list[str]:
    """Return the further columns that an op asks for by name."""
    named = (each for each in op.dependencies if not isinstance(each, Node | Selection))
    return flatten(as_groups([*named, *as_names(op.regroups_by)]))


def _pick(node: Node, groups: Any) -> Node:
    # Lenient, because a fit may drop a column that is still there now.
    return Pick(node, Selection(groups), lenient=True)


class _Compiler:
    def __init__(self, schema: Schema, declared: Mapping[str, str]) -> None:
        self._resolver = Resolver(schema, {}, say_nothing)
        self._declared = declared
        self._seen: set[str] = set()
        self._table: Node = Select(None)
        self._kinds: dict[str, str | None] = {}  # of the table's columns, in their order
        self._settle(dict.fromkeys(schema.column_names))

    def finish(self) -> Node:
        for name in self._declared:
            if name not in self._seen:
                raise missing_column(name, self._kinds, "the data, and no op makes it")
        return self._table

    def _names(self, node: Node) -> list[str]:
        return list(self._resolver.resolve(node).columns)

    def _settle(self, made: Mapping[str, str | None]) -> None:
        """Give new columns their kinds and tags. A declaration outranks what the op gives."""
        made = {
            n: kind if n in self._seen else self._declared.get(n, kind) for n, kind in made.items()
        }
        self._seen.update(made)
        for kind, tag in _TAGS.items():
            if names := [name for name in made if made[name] == kind]:
                self._table = Update(
                    self._table, Apply(_pick(self._table, names), AddTags(tag)), ()
                )
        self._kinds |= made

    def add(self, call: AddCall) -> None:
        first = call.chain[0]
        if first.takes == "table":
            self._table = self._on_table(first, call.defined_at)
            names = self._names(self._table)
            new = dict.fromkeys(name for name in names if name not in self._kinds)
            self._kinds = {name: self._kinds.get(name) for name in names}
            self._settle(new)
            return
        groups = self._first_columns(call)
        if not groups:
            return
        node = _pick(self._table, groups)
        kinds = {name: self._kinds[name] for name in flatten(groups)}
        replaced = set(kinds)
        for index, op in enumerate(call.chain):
            if index and op._own_columns is not None:
                groups = self._named_columns(op, call.kind, kinds, "the previous op's output")
                selected = _pick(node, groups)
            else:
                selected = node
            inputs = {name: kinds[name] for name in self._names(selected)}
            _check_kinds(op, op.takes, inputs)
            made, made_kinds = self._apply(op, selected, inputs, call.defined_at)
            if not (op.replaces if op.replace is None else op.replace):
                replaced -= inputs.keys() - self._remade(op, made)
            _check_new(op, made_kinds, kinds.keys() - inputs.keys())
            # Outputs of the previous op that this one does not name are handed along.
            node = made if selected is node else Update(node, made, tuple(inputs))
            kinds = {**{n: k for n, k in kinds.items() if n not in inputs}, **made_kinds}
        _check_new(call.chain[-1], (name for name in kinds if name not in replaced), self._kinds)
        for name in replaced - kinds.keys():
            del self._kinds[name]
        self._table = Update(self._table, node, tuple(sorted(replaced)))
        self._settle(kinds)

    def _remade(self, op: Op, made: Node) -> set[str]:
        """Return the inputs that an op maps under their own names, though it keeps the others."""
        columns = {} if op.replace is False else self._resolver.resolve(made).columns
        return {
            name
            for name, ref in columns.items()
            if ref.maker is None or name in ref.maker.op._made_from(ref.maker.step, name)
        }

    def _on_table(self, op: Op, defined_at: str) -> Node:
        keys = as_names(op.on if isinstance(op, JoinExternal) else op.regroups_by)
        names_only_keys = isinstance(op, JoinExternal) and {*as_names(op.columns)} <= {*keys}
        if keys and op.columns is not None and not names_only_keys:
            chosen = self._named_columns(op, None, self._kinds, "the data")
            return Apply(_pick(self._table, [*keys, *chosen]), op, self._table, defined_at)
        return Apply(self._table, op, None, defined_at)

    def _apply(
        self, op: Op, selected: Node, inputs: Mapping[str, str | None], defined_at: str
    ) -> tuple[Node, dict[str, str | None]]:
        def others() -> Node:
            return _pick(self._table, [name for name in self._kinds if name not in inputs])

        made: Node = Apply(selected, op._in_table(others), self._table, defined_at)
        kinds = {}
        for name, ref in self._resolver.resolve(made).columns.items():
            sources = self._sources(name, ref, selected, inputs)
            kind = next(iter(sources)) if len(sources) == 1 else None
            # What is made of a label alone stays a label, lest it leak in as a feature.
            kinds[name] = kind if kind == "label" else op.gives or kind
        if op.replace is False and (same := [name for name in kinds if name in inputs]):
            suffix = f"_{op.title.lower()}"
            made = Update(made, Apply(_pick(made, same), Rename(postfix=suffix)), tuple(same))
            kinds = {name + suffix if name in same else name: kind for name, kind in kinds.items()}
        return made, kinds

    def _sources(
        self, name: str, ref: Ref, selected: Node, inputs: Mapping[str, str | None]
    ) -> set[str | None]:
        """Return the kinds of the inputs that an output was made from."""
        if name in inputs:
            return {inputs[name]}
        given = self._resolver.resolve(selected).columns
        if aliases := {inputs[each] for each in given if given[each].slot == ref.slot}:
            return aliases
        assert ref.maker is not None
        sources = ref.maker.op._made_from(ref.maker.step, name)
        return {inputs[each] for each in sources if each in inputs}

    def _first_columns(self, call: AddCall) -> Groups:
        op = call.chain[0]
        if op._own_columns is not None:
            return self._named_columns(op, call.kind, self._kinds, "the data")
        # Beyond an op that sets the kind, what later ops take says nothing of the chain's inputs.
        telling = next((each for each in call.chain if each.takes != "either" or each.gives), op)
        implied = None if telling.takes == "either" else telling.takes
        kind = call.kind or implied or ("cont" if isinstance(op, FillMissing) else None)
        wanted: Collection[str] = [kind] if kind else ["cat", "cont"]
        return as_groups([name for name, found in self._kinds.items() if found in wanted])

    def _named_columns(
        self, op: Op, kind: str | None, live: Mapping[str, str | None], where: str
    ) -> Groups:
        groups, wanted = as_groups(op._own_columns), kind if op.takes == "either" else op.takes
        for name in flatten(groups):
            if name not in live:
                raise missing_column(name, live, f"{where} for {op.title}")
        _check_kinds(op, wanted, {name: live[name] for name in flatten(groups)})
        return groups


def _check_new(op: Op, made: Iterable[str], kept: Collection[str]) -> None:
    for name in made:
        if name in kept:
            raise ColumnError(
                f"{op.title} would make a column {name!r}, but there is one already. Give one of "
                "them another name with Rename."
            )


def _check_kinds(op: Op, wanted: str | None, kinds: Mapping[str, str | None]) -> None:
    for name, kind in kinds.items():
        if wanted in ("cat", "cont") and kind in ("cat", "cont") and kind != wanted:
            raise GraphError(
                f"{op.title} here works on {_WORDS[wanted]}, but {name!r} is one of the "
                f"{_WORDS[kind]}. Move it to {wanted}_names, or use another op."
            )
