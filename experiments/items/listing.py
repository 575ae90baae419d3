"""Item sets as the `items` command shows them."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from secondthoughts.activations import Item
from secondthoughts.experiments.items.columns import as_row
from secondthoughts.experiments.items.sets import SETS


def list_sets() -> str:
    return "\n".join(f"{name:14}{item_set.about}" for name, item_set in SETS.items())


def describe(items: Sequence[Item]) -> str:
    """Each family's counts, and its first item in full."""
    lines = [f"{len(items)} items in {len({item.group for item in items})} groups."]
    for family in dict.fromkeys(item.family for item in items):
        own = [item for item in items if item.family == family]
        answers = ", ".join(f"{answer} {count}" for answer, count in Counter(i.expected for i in own).most_common(6))
        lines += ["", f"{family}: {len(own)} items; expected answers: {answers}. The first:"]
        for column, cell in as_row(own[0]).items():
            text = " | ".join(cell) if column == "options" else cell
            lines.append(f"  {column:12} {textwrap.indent(text, ' ' * 15).lstrip()}")
    return "\n".join(lines)
