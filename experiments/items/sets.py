"""Named item sets, choosing some of a set's items, and describing them."""

import os
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import TypeVar

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import did_you_mean
from secondthoughts.experiments.items.builtin import builtin_items, demo_items, reference_items
from secondthoughts.experiments.items.choices import question_of
from secondthoughts.experiments.items.columns import as_row, column_name, split_name
from secondthoughts.experiments.items.downloads import DATA_FOLDER, credit
from secondthoughts.experiments.items.files import read_items
from secondthoughts.experiments.items.formats import INFERRED, JUDGED, REPLIES, SCALAR, Format, Scenario
from secondthoughts.experiments.items.hub import HUB
from secondthoughts.experiments.items.pairs import pair_items
from secondthoughts.experiments.items.public import indirect, nli, scales, some

ALL = "all"
Member = TypeVar("Member")


@dataclass(frozen=True)
class BuiltIn:
    """A set whose items come with the package, already worded."""

    about: str
    load: Callable[[], list[Item]]
    credit: str = "model-labelled"


@dataclass(frozen=True, eq=False)
class Public:
    """A published set of scenarios, and the formats in which they can be put."""

    about: str
    scenarios: Callable[[], Iterable[Scenario]]
    formats: Mapping[str, Format]
    """The first is the usual one."""
    folders: tuple[str, ...]

    @property
    def credit(self) -> str:
        return credit(*self.folders)

    def put(self, formats: Sequence[str], wordings: Sequence[int]) -> Iterable[list[Item]]:
        """Yields the items of each format and wording."""
        for name in self.formats if ALL in formats else formats or list(self.formats)[:1]:
            for wording in wordings:
                yield list(_put(self, name, wording, os.environ.get(DATA_FOLDER)))


@cache
def _put(known: Public, name: str, wording: int, data_folder: str | None) -> tuple[Item, ...]:
    """A sweep asks again for each model. Of scenarios that a study repeats, only the first is kept."""
    distinct: dict[tuple[str | None, ...], Scenario] = {}
    for scenario in known.scenarios():
        distinct.setdefault((scenario.extra.get("study"), *scenario.texts.values()), scenario)
    form, credit = known.formats[name], known.credit
    return tuple(filter(None, (form.put(scenario, name, wording, credit) for scenario in distinct.values())))


def _imppres(about: str, *names: str) -> Public:
    return Public(about, partial(nli.implicatures, *names), SCALAR, ("imppres",))


def _ludwig(shots: int) -> Public:
    about = f"600 indirect answers, after {shots} examples" if shots else "600 indirect answers, with human accuracy"
    return Public(about, partial(indirect.ludwig, shots), REPLIES, ("ludwig",))


_UNFLIPPED = {name: form for name, form in INFERRED.items() if name != "flipped"}
SETS: dict[str, BuiltIn | Public] = {
    "builtin": BuiltIn("Some, or, their twins, controls and five more families", builtin_items),
    "demo": BuiltIn("32 built-in items: some, plain and flipped, and a few controls", demo_items),
    "reference": BuiltIn("600 built-in items: some, or, their twins and controls", reference_items),
    "pairs": BuiltIn("Some and or in true pairs of questions, their twins, and three unseen triggers", pair_items),
    "imppres-some": _imppres("Some, hence not all", "some"),
    "imppres-or": _imppres("Or, hence not both", "or"),
    "imppres-modals": _imppres("Can, hence need not", "modal"),
    "imppres-scalar": _imppres("Those three, and adjectives, verbs and numerals", *nli.FILES),
    "imppres-presupposition": Public("Nine triggers, embedded", nli.presuppositions, INFERRED, ("imppres",)),
    "scalar-diversity": Public("Lexical scales, with human rates", scales.scales, SCALAR, ("scalar_diversity",)),
    "ludwig": _ludwig(0),
    "ludwig-5": _ludwig(5),
    "ludwig-30": _ludwig(30),
    "circa": Public("Indirect answers, with human agreement", indirect.circa, REPLIES, ("circa",)),
    "nope": Public("Presuppositions in real text, with human rates", nli.nope, _UNFLIPPED, ("nope",)),
    "figqa": Public("Metaphors in pairs", indirect.figqa, indirect.FIGQA_FORMATS, ("figqa",)),
    "bott-noveck": Public("Category sentences and their controls", some.categories, JUDGED, ("bott_noveck",)),
    "degen": Public("Some in speech, with human ratings", some.degen, some.DEGEN_FORMATS, ("degen2015",)),
    "speaker-knowledge": Public(
        "Full against partial knowledge", some.speaker_knowledge, INFERRED, ("bergen_grodner", "xor_some")
    ),
}


def is_public(item: Item) -> bool:
    """Returns whether it is a public set's scenario as we put it. A user's file may have the same columns."""
    ending = f"-{item.extra.get('format')}-{item.extra.get('wording')}"
    return item.id.endswith(ending) and item.extra.get("labels") in _public_credits()


@cache
def _public_credits() -> set[str]:
    return {known.credit for known in SETS.values() if isinstance(known, Public)}


def load_items(
    source: str | Path = "builtin",
    *,
    limit: int | None = None,
    where: Mapping[str, Sequence[str]] | None = None,
    formats: Sequence[str] = (),
    wordings: Sequence[int] = (1,),
    columns: Mapping[str, str] | None = None,
    orders: int = 1,
) -> list[Item]:
    """Returns the items of a named set, a file, or `hf:NAME[:CONFIG][:SPLIT]`.

    `where` keeps those with one of the given values in each given column. `limit` then takes that many, evenly across
    families; a higher limit takes the same items and more, so a run can grow. A public set is put in each of the
    `formats` and `wordings`, and the limit holds for each. `columns` says how to make ours from a file's own.
    Multiple-choice questions are put in so many `orders` of their choices, and the limit counts the questions.
    """
    check_source(source, formats, wordings, columns)
    if orders > 1 and str(source) in SETS:
        raise UserError(f"--orders shuffles the `choices` of a file's questions, and {source} is a set.")
    if isinstance(known := SETS.get(str(source)), Public):
        variants = list(known.put(formats, wordings))
    else:
        variants = [known.load() if known else read_items(source, columns or {}, orders)]
    for column, values in (where or {}).items():
        if column_name(column) == "split":
            values = list(map(split_name, values))
        cells = {item.id: str(as_row(item).get(column_name(column), "")) for item in chain(*variants)}
        if unknown := [value for value in values if value not in cells.values()]:
            present = ", ".join([cell for cell in dict.fromkeys(cells.values()) if cell][:12]) or "nothing"
            raise UserError(f"No item of {source} has {column}={unknown[0]}. That column holds {present}.")
        variants = [[item for item in items if cells[item.id] in values] for items in variants]
    return [item for items in variants for item in (items if limit is None else _sample(items, limit, orders))]


def check_source(
    source: str | Path, formats: Sequence[str], wordings: Sequence[int], columns: Mapping[str, str] | None
) -> None:
    """Refuses a source, format or wording that does not exist, without reading a file."""
    known = SETS.get(str(source))
    if not (known or str(source).startswith(HUB) or Path(source).is_file()):
        raise UserError(f"There is no item file or set {source} ({did_you_mean(str(source), SETS)}).")
    if known and columns:
        raise UserError(f"A column mapping is for a file, and {source} is a set.")
    if not isinstance(known, Public):
        if formats or list(wordings) != [1]:
            raise UserError(f"The items of {source} are worded already. Choose among them with `where`.")
        return
    if unknown := [name for name in formats if name not in (*known.formats, ALL)]:
        raise UserError(f"{source} has no format {unknown[0]!r}. It has {', '.join(known.formats)}.")
    most = min(len(form.wordings) for form in known.formats.values())
    if not all(1 <= wording <= most for wording in wordings):
        raise UserError(f"The wordings of {source} are numbered from 1 to {most}.")


def _sample(items: list[Item], limit: int, orders: int = 1) -> list[Item]:
    if orders > 1:
        firsts = {item.id for item in _sample([item for item in items if item.id == question_of(item)], limit)}
        return [item for item in items if question_of(item) in firsts]
    # Files are often sorted by answer, so groups are taken in the order of a hash. Each is taken whole.
    families: dict[str, list[Item]] = {item.family: [] for item in items}
    for item in sorted(items, key=lambda item: digest(item.group)):
        families[item.family].append(item)
    chosen = {item.id for item in round_robin(families.values())[:limit]}
    return [item for item in items if item.id in chosen]


def round_robin(groups: Iterable[Iterable[Member]]) -> list[Member]:
    """Returns the first of each group, then the second of each, and so on, so that any start is a fair sample."""
    return [member for member in chain.from_iterable(zip_longest(*groups)) if member is not None]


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
            options = " | ".join(members[0].options) or "none: the answer is free"
            text = {"options": options, "messages": members[0].text}.get(column, cell)
            lines.append(f"  {column:12} {textwrap.indent(text, ' ' * 15).lstrip()}")
    return "\n".join(lines)
