"""Named item sets, and choosing some of a set's items."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.item import digest
from secondthoughts.experiments.items.builtin import builtin_items, demo_items, reference_items
from secondthoughts.experiments.items.columns import as_row
from secondthoughts.experiments.items.files import read_item_file
from secondthoughts.experiments.items.imppres import CREDIT, imppres_items


@dataclass(frozen=True)
class ItemSet:
    about: str
    load: Callable[[], list[Item]]


SETS = {
    "builtin": ItemSet("Some, or, their twins, controls and five more families; model-labelled", builtin_items),
    "demo": ItemSet("32 built-in items: some, plain and flipped, and a few controls; model-labelled", demo_items),
    "reference": ItemSet("600 built-in items: some, or, their twins and controls; model-labelled", reference_items),
    "imppres-some": ItemSet(f"Some, hence not all. {CREDIT}", partial(imppres_items, "some")),
    "imppres-or": ItemSet(f"Or, hence not both. {CREDIT}", partial(imppres_items, "or")),
}


def load_items(
    source: str | Path = "builtin", *, limit: int | None = None, where: Mapping[str, Sequence[str]] | None = None
) -> list[Item]:
    """The items of a named set or a file.

    `where` keeps those with one of the given values in each given column. `limit` then takes that many, evenly across
    families; a higher limit takes the same items and more, so a run can grow.
    """
    if source in SETS:
        items = SETS[str(source)].load()
    elif Path(source).is_file():
        items = read_item_file(Path(source))
    else:
        raise UserError(f"There is no item file or set {source}. The sets are {', '.join(SETS)}.")
    for column, values in (where or {}).items():
        cells = [str(as_row(item).get(column, "")) for item in items]
        if unknown := [value for value in values if value not in cells]:
            present = ", ".join([cell for cell in dict.fromkeys(cells) if cell][:12]) or "nothing"
            raise UserError(f"No item of {source} has {column}={unknown[0]}. That column holds {present}.")
        items = [item for item, cell in zip(items, cells, strict=True) if cell in values]
    return items if limit is None else _sample(items, limit)


def _sample(items: list[Item], limit: int) -> list[Item]:
    # Files are often sorted by answer, so groups are taken in the order of a hash. Each is taken whole.
    families: dict[str, list[Item]] = {item.family: [] for item in items}
    for item in sorted(items, key=lambda item: digest(item.group)):
        families[item.family].append(item)
    in_turn = [item.id for item in chain.from_iterable(zip_longest(*families.values())) if item]
    chosen = set(in_turn[:limit])
    return [item for item in items if item.id in chosen]
