"""Which columns are meant: by name, by group and by tag."""

from collections.abc import Iterable
from typing import Any

from nvtab.errors import ArgumentError
from nvtab.schema import Names, as_names, as_tags

Groups = tuple[tuple[str, ...], ...]


def as_groups(names: Any) -> Groups:
    """Return names as groups: a nested list is one group, and a lone name a group of one."""
    if names is None:
        return ()
    if isinstance(names, set | frozenset):  # their order changes from process to process
        names = sorted(names, key=str)
    items = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    groups = tuple(dict.fromkeys(as_names(item) for item in items))
    for group in groups:
        if not group or len(set(group)) < len(group):
            raise ArgumentError(f"A group needs distinct columns, but got {list(group)}.")
    return groups


def flatten(groups: Groups) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


class Selection:
    """The names and tags that a node selects. `ColumnSelector` adds the operators to it."""

    def __init__(self, names: Any = None, *, tags: Names | None = None) -> None:
        self.groups = as_groups(names)
        self.tags = as_tags(tags)

    @property
    def names(self) -> list[str]:
        return flatten(self.groups)

    @property
    def grouped_names(self) -> list[str | tuple[str, ...]]:
        return [group if len(group) > 1 else group[0] for group in self.groups]

    def __repr__(self) -> str:
        tags = f", tags={sorted(map(str, self.tags))}" if self.tags else ""
        return f"ColumnSelector({self.grouped_names}{tags})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Selection):
            return NotImplemented
        return (self.groups, self.tags) == (other.groups, other.tags)

    def __hash__(self) -> int:
        return hash((self.groups, self.tags))


def as_selection(names: Any) -> Selection:
    return names if isinstance(names, Selection) else Selection(names)
