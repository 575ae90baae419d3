"""Where items come from: the built-in set, public sets, and users' own files."""

from secondthoughts.experiments.items.columns import as_row
from secondthoughts.experiments.items.sets import SETS, load_items, round_robin

__all__ = ["SETS", "as_row", "load_items", "round_robin"]
