"""The shapes in which a batch is handed over: a dict by column, or three matrices."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, Protocol

from nvtab.backend import Array, Backend, Batch
from nvtab.errors import ArgumentError, ColumnError
from nvtab.loader.blocks import Block, Ragged
from nvtab.loader.embeddings import PretrainedEmbeddings
from nvtab.loader.fields import Field
from nvtab.schema import OFFSETS, VALUES, Names, Schema, Tags, as_names


class Form(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """The columns to read."""

    def block(self, batch: Batch, order: Array | None) -> Block:
        """A chunk's rows in this order. All the heavy work is done here, once a chunk."""

    def batch(self, block: Block, backend: Backend) -> Any: ...


class _Lookups:
    """Pretrained embeddings. They are looked up a batch at a time, as a chunk's could be huge."""

    def __init__(self, schema: Schema, given: Any) -> None:
        embeddings = given if isinstance(given, Iterable) else [given]
        self.by_name: dict[str, tuple[PretrainedEmbeddings, Field]] = {}
        for each in embeddings:
            if not isinstance(each, PretrainedEmbeddings):
                raise ArgumentError(f"embeddings must hold PretrainedEmbeddings, not {each!r}.")
            if each.name in schema or each.name in self.by_name:
                raise ColumnError(f"There is a column {each.name!r} already. Pass another name=.")
            self.by_name[each.name] = each, Field.categorical(schema[each.column])
        self.columns = [field.name for _, field in self.by_name.values()]

    def ids(self, batch: Batch, order: Array | None) -> Block:
        return {name: field.array(batch, order) for name, (_, field) in self.by_name.items()}

    def vectors(self, block: Block, backend: Backend) -> Block:
        return {n: each._look_up(block[n], backend) for n, (each, _) in self.by_name.items()}


def roles(schema: Schema, *given: Names | None) -> list[Schema]:
    """The categorical, continuous and label columns: as named, or else as tagged."""
    named = [name for names in given for name in as_names(names)]
    schema.select_by_name(named)  # each must be there, and have one role
    rest = Schema(column for column in schema if column.name not in named)
    features = rest.excluding_by_tag(Tags.TARGET)
    tagged = [features.select_by_tag(tag) for tag in (Tags.CATEGORICAL, Tags.CONTINUOUS)]
    found = [
        default if names is None else schema.select_by_name(names)
        for names, default in zip(given, [*tagged, rest.select_by_tag(Tags.TARGET)], strict=True)
    ]
    if not any(found[:2]):
        raise ArgumentError(
            "No column is tagged as categorical or continuous, so name them to the loader."
        )
    return found


class Dicts:
    """`(features, targets)`."""

    def __init__(
        self, schema: Schema, features: Sequence[Field], targets: Sequence[Field], embeddings: Any
    ) -> None:
        self._features, self._targets = features, targets
        self._lookups = _Lookups(schema, embeddings)
        own = [field.name for field in [*features, *targets]]
        self.names = list(dict.fromkeys([*own, *self._lookups.columns]))
        ragged = [field.name for field in features if field.column.is_ragged]
        if taken := {name + end for name in ragged for end in (VALUES, OFFSETS)} & set(own):
            raise ColumnError(f"A list column needs the name {min(taken)!r}. Rename that column.")

    def block(self, batch: Batch, order: Array | None) -> Block:
        arrays = {f.name: f.array(batch, order) for f in [*self._features, *self._targets]}
        return arrays | self._lookups.ids(batch, order)

    def batch(self, block: Block, backend: Backend) -> Any:
        features = {field.name: block[field.name] for field in self._features}
        targets = _spelt_out({field.name: block[field.name] for field in self._targets})
        only = next(iter(targets.values()), None)
        features |= self._lookups.vectors(block, backend)
        return _spelt_out(features), targets if len(targets) > 1 else only


def _spelt_out(block: Block) -> Block:
    flat = {}
    for name, array in block.items():
        if isinstance(array, Ragged):
            flat[name + VALUES], flat[name + OFFSETS] = array
        else:
            flat[name] = array
    return flat


class Triple:
    """`(cats, conts, labels)`."""

    def __init__(
        self, schema: Schema, cats: Schema, conts: Schema, labels: Schema, embeddings: Any
    ) -> None:
        self._lookups = _Lookups(schema, embeddings)
        for _, field in self._lookups.by_name.values():
            if field.column.is_list:
                raise ColumnError(
                    f"{field.name!r} holds lists, whose vectors do not fit in conts. Use Loader."
                )
        are_classes = all(Tags.CATEGORICAL in column.tags for column in labels)
        own = [*cats.column_names, *conts.column_names, *labels.column_names]
        self.names = list(dict.fromkeys([*own, *self._lookups.columns]))
        self.cat_names = sorted(cats.column_names)
        self.cont_names = sorted([*conts.column_names, *self._lookups.by_name])
        # Lists of ids are multi-hot whatever their length, as in the embedding sizes.
        self._ragged = {
            *(column.name for column in cats if column.is_list),
            *(column.name for column in [*conts, *labels] if column.is_ragged),
        }
        self._fields = {column.name: Field.categorical(column) for column in cats}
        self._fields |= {column.name: Field.continuous(column) for column in conts}
        for column in labels:
            as_float = Field.continuous(column, may_round=False)
            self._fields[column.name] = Field.categorical(column) if are_classes else as_float
        self._groups = [
            self._pieces(names) for names in (self.cat_names, self.cont_names, labels.column_names)
        ]
        self._has_one_label = len(labels) == 1 and not any(column.is_list for column in labels)

    def _pieces(self, names: Sequence[str]) -> tuple[list[Any], list[str]]:
        """A group's matrix as tuples of scalar columns and names of vectors; and its lists."""

        def is_scalar(name: str) -> bool:
            return name in self._fields and not self._fields[name].column.is_list

        pieces: list[Any] = []
        for scalars, run in groupby((n for n in names if n not in self._ragged), is_scalar):
            members = tuple(run)
            pieces += [members] if scalars else members
        return pieces, [name for name in names if name in self._ragged]

    def block(self, batch: Batch, order: Array | None) -> Block:
        block, fields = self._lookups.ids(batch, order), self._fields
        for key in (key for pieces, lists in self._groups for key in [*pieces, *lists]):
            if isinstance(key, tuple):
                block[key] = batch.backend.stack([fields[name].flat(batch) for name in key], order)
            elif key in fields:
                block[key] = fields[key].array(batch, order, key in self._ragged)
        return block

    def batch(self, block: Block, backend: Backend) -> Any:
        block, groups = block | self._lookups.vectors(block, backend), []
        for pieces, lists in self._groups:
            parts = [block[key] for key in pieces] or [None]
            matrix = parts[0] if len(parts) == 1 else backend.xp.concatenate(parts, axis=1)
            groups.append((matrix, {n: tuple(block[n]) for n in lists}) if lists else matrix)
        cats, conts, labels = groups
        return cats, conts, labels[:, 0] if self._has_one_label else labels  # type: ignore[call-overload]
