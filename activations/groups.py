"""Item groups, which stay on one side of every split and are resampled whole."""

from collections.abc import Sequence
from dataclasses import replace

from secondthoughts.activations.item import Item


def with_joined_groups(items: Sequence[Item]) -> list[Item]:
    """The same items, where groups that share a prompt have become one, named after the first of them.

    Otherwise a probe could be tested on a question that it was fitted on. Letter case and spacing do not count.
    """
    parents = {item.group: item.group for item in items}
    places = {group: place for place, group in enumerate(parents)}

    def root(group: str) -> str:
        while parents[group] != group:
            parents[group] = parents[parents[group]]  # so that long chains are walked only once
            group = parents[group]
        return group

    first_groups: dict[str, str] = {}
    for item in items:
        other = first_groups.setdefault(" ".join(item.prompt.casefold().split()), item.group)
        earlier, later = sorted((root(other), root(item.group)), key=places.__getitem__)
        parents[later] = earlier
    return [item if root(item.group) == item.group else replace(item, group=root(item.group)) for item in items]
