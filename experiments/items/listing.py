"""Item sets as the `items` command shows them."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from secondthoughts.activations import Item
from secondthoughts.experiments.items.columns import as_row
from secondthoughts.experiments.items.sets import SETS, Public


def list_sets() -> str:
    lines = []
    for name, one in SETS.items():
        formats = [f"Formats: {', '.join(one.formats)}"] if isinstance(one, Public) else []
        for first, text in zip_longest([name], [one.about, *formats, one.credit], fillvalue=""):
            lines.append(textwrap.fill(text, 118, initial_indent=f"{first:24}", subsequent_indent=" " * 26))
    return "\n".join(lines)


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
