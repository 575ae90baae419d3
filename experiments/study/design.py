"""What a study asks of one model: which items, under which conditions, at which doses and seeds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Self

from secondthoughts.activations import Condition, Item, UserError
from secondthoughts.activations.doses import Dose
from secondthoughts.activations.storage.selection import Sources
from secondthoughts.experiments.items import SETS, load_items
from secondthoughts.experiments.study.parts import Part, distinct
from secondthoughts.experiments.study.settings import Study

BASELINE, EFFORTS = "baseline", "efforts"
"""Doses that each model reads in its own way: no thinking, and all of its effort levels."""
USUAL_THINKING = 500
"""Tokens assumed of a trace until a run has some of its own."""
USUAL_TAIL = 160
"""Tokens assumed of the longer written answers, where their limit allows. The mean is taken to be half."""


@dataclass(frozen=True)
class Abilities:
    """What decides whether an arm applies to a model."""

    baseline: str = "off"
    efforts: tuple[str, ...] = ()
    thinks: bool = True
    """By itself, and not only when it is prompted to."""


@dataclass(frozen=True)
class Block:
    """Items that are all put in the same ways."""

    condition: Condition
    doses: tuple[str, ...]
    seeds: tuple[int, ...]
    items: Sequence[Item]


@dataclass
class Design:
    items: list[Item] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    """In the order of the study's parts. No trace is in two of them."""
    left_out: list[str] = field(default_factory=list)
    """Why some arms do not apply."""
    sources: Sources = field(default_factory=Sources)

    @classmethod
    def of(cls, study: Study, model: Abilities) -> Self:
        design, only = cls(), study.subject.conditions
        wanted: dict[tuple[Condition, str], dict[int, dict[str, None]]] = {}
        loaded = [(part, part.items_by_source()) for part in study.every_part]
        for part, by_source in loaded:
            items = distinct(chain(*by_source.values()))
            asked = part.doses or [*[BASELINE] * (not study.readout), "natural"]
            conditions = [one for one in part.conditions if only is None or one.name in only]
            for condition, doses in design._arms(conditions, _spelt_out(asked, model), model):
                design.items += items
                for item in items:
                    for seed in range(1 if condition.scored else part.seeds):
                        wanted.setdefault((condition, item.id), {}).setdefault(seed, {}).update(dict.fromkeys(doses))
        design.items, design.left_out = distinct(design.items), list(dict.fromkeys(design.left_out))
        if not wanted:
            raise UserError(" ".join(["The study leaves this model nothing to do.", *design.left_out]))
        if len(design.conditions_of(condition for condition, _ in wanted)) < len({one for one, _ in wanted}):
            raise UserError("Two different conditions have one name.")
        design.sources = _sources(study, loaded)
        design.blocks = list(_blocks(wanted, {item.id: item for item in design.items}))
        return design

    @staticmethod
    def conditions_of(conditions: Iterable[Condition]) -> dict[str, Condition]:
        return {condition.name: condition for condition in conditions}

    @property
    def conditions(self) -> dict[str, Condition]:
        return self.conditions_of(block.condition for block in self.blocks)

    @property
    def traces(self) -> int:
        return sum(len(block.items) * len(block.doses) * len(block.seeds) for block in self.blocks)

    def _arms(
        self, conditions: Sequence[Condition], doses: list[str], model: Abilities
    ) -> Iterator[tuple[Condition, list[str]]]:
        """An arm that changes only the thinking brings along the plain one, with which it is compared."""
        for condition in conditions:
            own = _doses_under(condition, doses)
            if condition.prompted and not (model.thinks and model.baseline == "off"):
                self.left_out.append(f"`{condition.name}` is left out: it takes a model whose thinking can be off.")
            elif not own:
                self.left_out.append(f"`{condition.name}` is left out where it suits none of the doses.")
            else:
                if condition.changes_only_thinking:
                    yield Condition(), doses
                yield condition, own


def _sources(study: Study, loaded: Sequence[tuple[Part, dict[str, list[Item]]]]) -> Sources:
    """Files of one name are taken for versions of one file, as they are for the default folder."""
    asked: dict[str, set[str]] = {}
    held: dict[str, set[str]] = {}
    for part, by_source in loaded:
        for source, items in by_source.items():
            name = source if source in SETS else f"file {Path(source).stem}"
            asked.setdefault(name, set()).update(item.id for item in items)
            if source not in SETS:
                whole = load_items(source, columns=part.columns) if part.limit or part.where else items
                held.setdefault(name, set()).update(item.id for item in whole)
    return Sources(asked, held, study.title if "title" in study.model_fields_set else None, study.out is None)


def _spelt_out(doses: Iterable[str | int], model: Abilities) -> list[str]:
    aliases = {BASELINE: [model.baseline], EFFORTS: list(model.efforts), "0": ["empty"]}
    return [one for dose in (str(dose).strip().lower() for dose in doses) for one in aliases.get(dose, [dose])]


def _doses_under(condition: Condition, doses: list[str]) -> list[str]:
    if condition.scored:
        return ["off"]
    if condition.stop_phrase:
        return [dose for dose in doses if dose.isdecimal()]
    if condition.prompted:
        return [dose for dose in doses if dose.isdecimal() or dose == "natural"]
    return [dose for dose in doses if Dose(dose).thinks] if condition.changes_only_thinking else doses


def _blocks(wanted: dict[tuple[Condition, str], dict[int, dict[str, None]]], items: dict[str, Item]) -> Iterator[Block]:
    alike: dict[tuple[Condition, tuple[str, ...], tuple[int, ...]], list[Item]] = {}
    for (condition, id_), by_seed in wanted.items():
        seeds: dict[tuple[str, ...], list[int]] = {}
        for seed, doses in by_seed.items():
            seeds.setdefault(tuple(doses), []).append(seed)
        for named, own in seeds.items():
            alike.setdefault((condition, named, tuple(own)), []).append(items[id_])
    return (Block(*how, own) for how, own in alike.items())
