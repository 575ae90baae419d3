"""Item sets as the `items` command shows them."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from secondthoughts.activations import Item
from secondthoughts.experiments.items.columns import as_row
from secondthoughts.experiments.items.sets import SETS, Public


def list_sets() -> str:
    """Returns each set's name, description, formats and credit."""
    lines = []
    for name, known in SETS.items():
        formats = [f"Formats: {', '.join(known.formats)}"] if isinstance(known, Public) else []
        for first, text in zip_longest([name], [known.about, *formats, known.credit], fillvalue=""):
            lines.append(textwrap.fill(text, 118, initial_indent=f"{first:24}", subsequent_indent=" " * 26))
    return "\n".join(lines)


def describe(items: Sequence[Item]) -> str:
    """Returns each family's counts, and its first item in full."""
    lines = [f"{len(items)} items in {len({item.group for item in items})} groups."]
    for family in dict.fromkeys(item.family for item in items):
        members = [item for item in items if item.family == family]
        expected = Counter(item.expected for item in members)
        answers = ", ".join(f"{answer} {count}" for answer, count in expected.most_common(6))
        lines += ["", f"{family}: {len(members)} items; expected answers: {answers}. The first:"]
        for column, cell in as_row(members[0]).items():
            text = " | ".join(cell) if column == "options" else cell
            lines.append(f"  {column:12} {textwrap.indent(text, ' ' * 15).lstrip()}")
    return "\n".join(lines)
