"""What a study asks of one model: which items, under which conditions, at which doses and seeds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

from secondthoughts.activations import Condition, Dose, Item, UserError
from secondthoughts.activations.doses import EMPTY, NATURAL, OFF
from secondthoughts.activations.intervention import given_vector
from secondthoughts.activations.storage.selection import Sources
from secondthoughts.experiments.items import SETS, load_items
from secondthoughts.experiments.study.settings import Part, Study, distinct, source_name

BASELINE, EFFORTS = "baseline", "efforts"
"""Doses that each model reads in its own way: no thinking, and all of its effort levels."""
USUAL_THINKING = 500
"""Tokens assumed of a trace until a run has some of its own."""
USUAL_TAIL = 160
"""Tokens assumed of the longer written answers, where their limit allows. The mean is taken to be half."""


@dataclass(frozen=True)
class ThinkingModes:
    """The ways in which a model can think, which decide whether an arm applies to it."""

    baseline: str = OFF
    efforts: Sequence[str] = ()
    is_native: bool = True
    """Whether it thinks by itself, and not only when it is prompted to."""
    can_be_steered: bool = True


@dataclass(frozen=True)
class Block:
    """Items that are all put under one condition, at the same doses and seeds."""

    condition: Condition
    doses: tuple[Dose, ...]
    seeds: tuple[int, ...]
    items: Sequence[Item]


@dataclass(frozen=True)
class Design:
    """Every trace that a study asks of one model."""

    items: list[Item]
    blocks: list[Block]
    """They are in the order of the study's parts, and no trace is in two of them."""
    notes: list[str]
    """Sentences on what is left out for this model, and why."""
    sources: Sources

    @property
    def conditions(self) -> dict[str, Condition]:
        return {block.condition.name: block.condition for block in self.blocks}

    @property
    def traces(self) -> int:
        return sum(len(block.items) * len(block.doses) * len(block.seeds) for block in self.blocks)


def design_study(study: Study, modes: ThinkingModes) -> Design:
    """Reads the study's items, and returns the traces that it asks of a model which thinks in these ways."""
    items, notes, only = list[Item](), list[str](), study.model_spec.conditions
    wanted: dict[tuple[Condition, str], dict[int, dict[Dose, None]]] = {}
    loaded = [(part, part.items_by_source()) for part in study.every_part]
    for part, by_source in loaded:
        part_items = distinct(chain(*by_source.values()))
        asked = part.doses or ([NATURAL] if study.readout else [BASELINE, NATURAL])
        conditions = [_with_vectors(each) for each in part.conditions if only is None or each.name in only]
        for condition, doses in _arms(conditions, _spelt_out(asked, modes), modes, notes):
            items += part_items
            for item in part_items if condition.columns else ():
                condition.chat_for(item)  # a missing column is named before the model is loaded
            for item, seed in product(part_items, range(1 if condition.scored else part.seeds)):
                wanted.setdefault((condition, item.id), {}).setdefault(seed, {}).update(dict.fromkeys(doses))
    items = distinct(items)
    if not wanted:
        raise nothing_to_do(notes)
    if len({condition.name for condition, _ in wanted}) < len({condition for condition, _ in wanted}):
        raise UserError("Two different conditions have one name.")
    blocks = _blocks(wanted, {item.id: item for item in items})
    return Design(items, blocks, list(dict.fromkeys(notes)), _sources(study, loaded))


def _with_vectors(condition: Condition) -> Condition:
    """A run keeps a direction's numbers, so that it cannot go on with another file of the same name."""
    read = tuple(each.but(direction=given_vector(each)) for each in condition.interventions)
    return condition.model_copy(update={"interventions": read})


def nothing_to_do(notes: Iterable[str]) -> UserError:
    return UserError(" ".join(["The study leaves this model nothing to do.", *dict.fromkeys(notes)]))


def _arms(
    conditions: Sequence[Condition], doses: list[Dose], modes: ThinkingModes, notes: list[str]
) -> Iterator[tuple[Condition, list[Dose]]]:
    """Yields each condition that applies with its doses, and adds a note for each that does not."""
    for condition in conditions:
        suitable = _doses_under(condition, doses)
        if condition.prompted and not (modes.is_native and modes.baseline == OFF):
            notes.append(f"`{condition.name}` is left out: it takes a model whose thinking can be off.")
        elif condition.interventions and not modes.can_be_steered:
            notes.append(f"`{condition.name}` is left out: a server has no activations to steer.")
        elif not suitable:
            notes.append(f"`{condition.name}` is left out where it suits none of the doses.")
        else:
            if condition.changes_only_thinking:  # it is compared with the plain one
                yield Condition(), doses
            yield condition, suitable


def _sources(study: Study, loaded: Sequence[tuple[Part, dict[str, list[Item]]]]) -> Sources:
    """Files of one name are taken for versions of one file, as they are for the default folder."""
    asked: dict[str, set[str]] = {}
    held: dict[str, set[str]] = {}
    for part, by_source in loaded:
        for source, items in by_source.items():
            name = source if source in SETS else f"file {source_name(source)}"
            asked.setdefault(name, set()).update(item.id for item in items)
            if source not in SETS:
                is_narrowed = part.limit or part.where
                whole = load_items(source, columns=part.columns, orders=part.orders) if is_narrowed else items
                held.setdefault(name, set()).update(item.id for item in whole)
    return Sources(asked, held, study.title if "title" in study.model_fields_set else None, study.out is None)


def _spelt_out(doses: Iterable[str | int], modes: ThinkingModes) -> list[Dose]:
    aliases: dict[str, Sequence[str]] = {BASELINE: [modes.baseline], EFFORTS: modes.efforts, "0": [EMPTY]}
    names = (str(dose).strip().lower() for dose in doses)
    return [Dose(dose) for name in names for dose in aliases.get(name, [name])]


def _doses_under(condition: Condition, doses: list[Dose]) -> list[Dose]:
    if condition.scored:
        return [OFF]
    if condition.stop_phrase:
        return [dose for dose in doses if dose.budget is not None]
    if condition.prompted:
        return [dose for dose in doses if dose.sequence == NATURAL]
    return [dose for dose in doses if dose.thinks] if condition.changes_only_thinking else doses


def _blocks(wanted: dict[tuple[Condition, str], dict[int, dict[Dose, None]]], items: dict[str, Item]) -> list[Block]:
    alike: dict[tuple[Condition, tuple[Dose, ...], tuple[int, ...]], list[Item]] = {}
    for (condition, id_), doses_by_seed in wanted.items():
        seeds_by_doses: dict[tuple[Dose, ...], list[int]] = {}
        for seed, named in doses_by_seed.items():
            seeds_by_doses.setdefault(tuple(named), []).append(seed)
        for doses, seeds in seeds_by_doses.items():
            alike.setdefault((condition, doses, tuple(seeds)), []).append(items[id_])
    return [Block(*how, members) for how, members in alike.items()]
