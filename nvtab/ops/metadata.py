"""Ops on names, tags and properties. They never touch the data."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from nvtab.errors import ArgumentError
from nvtab.graph import SchemaOp, Step
from nvtab.ops.support import checks
from nvtab.schema import ENCODED_AS, ColumnSchema, Names, Tags, tags_to_set


@dataclass(frozen=True)
class Rename(SchemaOp):
    """A new name: `f(name)`, the name with `postfix` added, or `name` for a single column.

    >>> data = pd.DataFrame({"age": [30]})
    >>> nvt.Workflow(["age"] >> Rename(postfix="_raw")).fit_transform(data)
       age_raw
    0       30
    """

    f: Callable[[str], str] | None = None
    _: KW_ONLY
    postfix: str | None = None
    name: str | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        given = [each for each in (self.f, self.postfix, self.name) if each is not None]
        if len(given) != 1 or not (
            callable(self.f) or (self.f is None and isinstance(given[0], str))
        ):
            raise ArgumentError("Rename needs exactly one of a function, postfix= and name=.")

    def output_column(self, step: Step) -> ColumnSchema:
        old = step.column.name
        new = self.f(old) if self.f else self.name or f"{old}{self.postfix or ''}"
        if not isinstance(new, str):
            raise ArgumentError(f"Rename's function must give text, but gave {new!r} for {old!r}.")
        renamed = step.column.with_name(new)
        if "cardinality" in renamed.properties and ENCODED_AS not in renamed.properties:
            # A history on another branch knows these ids by their old name.
            return renamed.with_properties({ENCODED_AS: old})
        return renamed


@dataclass(frozen=True)
class AddMetadata(SchemaOp):
    """Adds tags, and properties that JSON can hold.

    >>> data = pd.DataFrame({"price": [1]})
    >>> node = ["price"] >> AddMetadata(properties={"unit": "EUR"})
    >>> nvt.Workflow(node).fit(data).output_schema["price"].properties
    {'unit': 'EUR'}
    """

    tags: Names | None = None
    properties: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._settle(
            tags=tags_to_set(self.tags), properties=checks.properties(self, self.properties)
        )

    def output_column(self, step: Step) -> ColumnSchema:
        return step.column.with_tags(self.tags or ()).with_properties(self.properties or {})


@dataclass(frozen=True)
class AddProperties(SchemaOp):
    """Adds properties that JSON can hold.

    >>> node = ["price"] >> AddProperties({"unit": "EUR"})
    >>> nvt.Workflow(node).fit(pd.DataFrame({"price": [1]})).output_schema["price"].properties
    {'unit': 'EUR'}
    """

    properties: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._settle(properties=checks.properties(self, self.properties))

    def output_column(self, step: Step) -> ColumnSchema:
        return step.column.with_properties(self.properties or {})


@dataclass(frozen=True)
class AddTags(SchemaOp):
    """Adds tags.

    >>> data = pd.DataFrame({"price": [1]})
    >>> node = ["price"] >> AddTags(["money", "raw"])
    >>> sorted(nvt.Workflow(node).fit(data).output_schema["price"].tags)
    ['money', 'raw']
    """

    tags: Names = ()

    def __post_init__(self) -> None:
        self._settle(tags=tags_to_set(self.tags))

    def output_column(self, step: Step) -> ColumnSchema:
        return step.column.with_tags(self.tags)


@dataclass(frozen=True)
class _TagAs(SchemaOp):
    added: ClassVar[tuple[Tags, ...]]

    def output_column(self, step: Step) -> ColumnSchema:
        return step.column.with_tags(self.added)


@dataclass(frozen=True)
class TagAsUserID(_TagAs):
    """Adds the tags USER and ID.

    >>> data = pd.DataFrame({"a": [1]})
    >>> nvt.Workflow(["a"] >> TagAsUserID()).fit(data).output_schema["a"].tags == {"user", "id"}
    True
    """

    added = (Tags.USER, Tags.ID)


@dataclass(frozen=True)
class TagAsItemID(_TagAs):
    """Adds the tags ITEM and ID.

    >>> data = pd.DataFrame({"a": [1]})
    >>> nvt.Workflow(["a"] >> TagAsItemID()).fit(data).output_schema["a"].tags == {"item", "id"}
    True
    """

    added = (Tags.ITEM, Tags.ID)


@dataclass(frozen=True)
class TagAsUserFeatures(_TagAs):
    """Adds the tag USER.

    >>> data = pd.DataFrame({"a": [1]})
    >>> nvt.Workflow(["a"] >> TagAsUserFeatures()).fit(data).output_schema["a"].tags == {"user"}
    True
    """

    added = (Tags.USER,)


@dataclass(frozen=True)
class TagAsItemFeatures(_TagAs):
    """Adds the tag ITEM.

    >>> data = pd.DataFrame({"a": [1]})
    >>> nvt.Workflow(["a"] >> TagAsItemFeatures()).fit(data).output_schema["a"].tags == {"item"}
    True
    """

    added = (Tags.ITEM,)


@dataclass(frozen=True)
class DropLowCardinality(SchemaOp):
    """Drops id columns whose greatest id is below `min_cardinality`.

    Categorify's known values start at 3, so the default drops columns with only one. Columns that
    are not ids are kept.

    >>> node = ["a", "b"] >> ops.Categorify() >> DropLowCardinality()
    >>> data = pd.DataFrame({"a": ["x", "x"], "b": ["x", "y"]})
    >>> nvt.Workflow(node).fit_transform(data)
       b
    0  3
    1  4
    """

    min_cardinality: int = 4

    def __post_init__(self) -> None:
        least = checks.whole_number(self, "min_cardinality", self.min_cardinality, 0)
        self._settle(min_cardinality=least)

    def output_column(self, step: Step) -> ColumnSchema | None:
        cardinality = step.column.properties.get("cardinality")
        return step.column if cardinality is None or cardinality > self.min_cardinality else None
