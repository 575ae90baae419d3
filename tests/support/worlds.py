"""Runs in which each kind of answer is pragmatic at a planted rate."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.activations.settings import Lineage
from secondthoughts.experiments.items import SETS
from secondthoughts.experiments.study.conditions import CONDITIONS
from support import synthetic

FALL, RISE = {"off": 100, "natural": 0}, {"off": 0, "natural": 100}


def traces(family, rates, count=60, *, public=False, **extra):
    """`rates` are in percent, by dose or by `condition/dose`. An item that holds at one rate holds at any higher.

    `public` items are named and credited as those of a public set are.
    """
    made = []
    for number in range(count):
        name = "-".join([family, *extra.values(), str(number)])
        fields = {"id": name, "group": f"{family}-{number}", "family": family, "extra": extra}
        if public:
            fields["id"] = f"{family}-{number}-{extra['format']}-{extra['wording']}"
            fields["extra"] = extra | {"labels": SETS["imppres-some"].credit}
        if extra.get("format") == "flipped":
            fields |= {"pragmatic": "No", "literal": "Yes"}
        item = synthetic.item(number, **fields)
        for key, rate in rates.items():
            condition, _, dose = key.rpartition("/")
            end = 4 if 100 * (number + 0.5) / count < rate else -4
            reading = [end] if dose == "off" else np.where(np.arange(13) < 4, 4, end)
            made.append(synthetic.trace(item, reading, dose=dose, condition=condition or "plain"))
    return made


def manifest(name="synthetic", **lineage):
    model = synthetic.MANIFEST.model.model_copy(update={"name": name})
    return synthetic.MANIFEST.model_copy(
        update={"model": model, "conditions": CONDITIONS, "lineage": Lineage(**lineage)}
    )


def run(*parts, **about):
    """In memory alone."""
    made = [trace for part in parts for trace in part]
    return Run(Path("nowhere"), manifest(**about), list({trace.item.id: trace.item for trace in made}.values()), made)


def with_items(traces, **fields):
    return [replace(trace, item=replace(trace.item, **fields)) for trace in traces]


def with_own_groups(traces):
    return [replace(trace, item=replace(trace.item, group=trace.item.id)) for trace in traces]


def capped(traces):
    return [trace if trace.dose == "off" else replace(trace, answer="", ending="cap") for trace in traces]


def unforced(traces):
    return [replace(trace, option_logprobs=trace.option_logprobs * np.nan) for trace in traces]


def no_effect(rising, falling_capped, steady):
    """As many items rise as fall, and those that fall think too long to write an answer."""
    return [
        *traces("some", RISE, rising, note="up"),
        *capped(with_own_groups(traces("some", FALL, falling_capped, note="down"))),
        *with_own_groups(traces("some", {"off": 100, "natural": 100}, steady, note="level")),
    ]


def findings(stage, run):
    """Returns one stage's sentences on a run, without the cost of the whole report."""
    return stage.sentences(run, stage.load(run))
