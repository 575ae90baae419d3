"""The readouts in sentences, with every simpler method that is as good."""

from collections.abc import Iterator

from secondthoughts.experiments.display.phrases import (
    Numbers,
    count,
    direction,
    listed,
    number,
    percent,
    points,
    verdict,
)
from secondthoughts.experiments.stages.probe.section import source
from secondthoughts.experiments.stages.readout.remedy import ALL, IMPLICATURE, LITERAL, RIGHTLY_CANCELLED

NEAR = 1
"""Points within which a simpler method counts as being as good."""


def readouts(result: Numbers) -> Iterator[str]:
    yield from source(result, "readout")
    everything = result["cells"][ALL]
    if "held_out" in result:
        where = "none of which had a say in the fit" if result["held_out"] else "each scored out of fold"
        traces, groups = count(everything["traces"], "trace"), count(everything["groups"], "item group")
        yield f"These figures are for {traces} in {groups}, {where}."
    for method, describe in (("entertained", _entertained), ("settled", _settled)):
        if not (about := result["readouts"].get(method)):
            continue
        if "skipped" in about:
            yield f"There is no {method} readout. {about['skipped']}"
            continue
        yield from _about(method, about, everything)
        for name in (name for name in (method, f"{method}-plain") if name in everything["methods"]):
            yield from describe(name, result)
        for row in about.get("unseen", ()):
            yield f"Fitted without {row['family']}, and scored on its groups: {_gains('entertained', row['cells'])}."
            yield from _over_prompt_gate("entertained", row["cells"], about)


def _about(method: str, about: Numbers, everything: Numbers) -> Iterator[str]:
    stopped = everything["methods"][method]["stopped"]
    sentence = f"The {method} readout answers {stopped} of {count(everything['traces'], 'trace')}"
    if about["faithful"]:
        sentence += f", after a median of {number(about['median_cut'])} tokens"
        sentence += (
            ", by a forced suffix"
            if about["forced"]
            else f". In {percent(about['faithful'])} a forced answer there agrees"
        )
    yield f"{sentence}. {about['promise']}"
    if about.get("needed"):
        yield (
            f"A guarantee takes {about['needed']} item groups that the promise covers outside `train` and `test`, or "
            "twice as many outside `test`. Without one, every group outside `test` has a part in the fit."
        )
    if about["unsuited"]:
        yield f"It does not know the options of {count(about['unsuited'], 'trace')}, and never stops those."
    if "unfamiliar" not in about:
        yield (
            "These figures are of format 1, from before a readout left unlike items alone. It now stops fewer traces. "
            "`secondthoughts readout` updates them, given residuals."
        )
    elif about["unfamiliar"]:
        why = (
            "whose activations before thinking are unlike those that it was calibrated on"
            if about["has_domain"]
            else "with new prompts, which a file of format 1 cannot judge. Fit it again with `secondthoughts readout`"
        )
        yield f"It leaves alone {count(about['unfamiliar'], 'trace')} {why}."


def _lead_in(name: str) -> str:
    return "With the plain threshold, which has no guarantee" if name.endswith("-plain") else "Against natural thinking"


def _gains(name: str, cells: Numbers) -> str:
    kinds = [kind for kind in (IMPLICATURE, RIGHTLY_CANCELLED, LITERAL) if kind in cells] or [ALL]
    gains = {kind: cells[kind]["methods"][name]["gain"] for kind in kinds}
    return listed(
        f"{points(gain)} on {cells[kind]['traces']} {'traces' if kind == ALL else f'{kind} traces'} "
        f"({verdict(gain, 'a gain', 'a loss')})"
        for kind, gain in gains.items()
    )


def _entertained(name: str, result: Numbers) -> Iterator[str]:
    cells = result["cells"]
    yield f"{_lead_in(name)}: {_gains(name, cells)}."
    yield from _over_prompt_gate(name, cells, result["readouts"]["entertained"])
    own = cells.get(IMPLICATURE, cells[ALL])
    others = [cells[kind] for kind in (RIGHTLY_CANCELLED, LITERAL) if kind in cells]
    simpler = [rival for rival in _rivals(own) if all(_as_good(cell, rival, name, "gain") for cell in (own, *others))]
    if simpler and own["methods"][name]["gain"]["value"] > NEAR:
        yield f"As good on every kind of item, without the thinking's activations: {listed(simpler)}."
    if not result["checked"] and name == "entertained":
        yield (
            "No item here is a control or has its reading rightly cancelled, so always answering pragmatically would "
            "score 100%. These figures do not show that the readout is safe to use."
        )


def _over_prompt_gate(name: str, cells: Numbers, about: Numbers) -> Iterator[str]:
    """A lead counts only if it is not paid for on other items, and if the readout reads any thinking at all."""
    kinds = [kind for kind in (IMPLICATURE, RIGHTLY_CANCELLED, LITERAL) if kind in cells] or [ALL]
    lead, *others = (cells[kind]["over_prompt_gate"].get(name) for kind in kinds)
    if lead:
        adds = direction(lead) > 0 and about["after_cut_0"] and all(direction(other) >= 0 for other in others)
        outcome = "The thinking adds to the prompt" if adds else "The trace is not shown to add anything"
        yield f"Its lead over the gate that sees only the prompt is {points(lead)}. {outcome}."


def _settled(name: str, result: Numbers) -> Iterator[str]:
    cell, budget = result["cells"][ALL], result["against_budget"][name]
    ours = cell["methods"][name]
    rival = "all the thinking" if budget["budget"] is None else f"a fixed budget of {number(budget['budget'])} tokens"
    yield (
        f"{_lead_in(name)}: it saves {percent(ours['saving'])} of the tokens, and {percent(ours['unchanged'])} of the "
        f"answers are unchanged. To match that takes {rival}, against which it saves {percent(budget['saving'])}."
    )
    simpler = [
        rival for rival in _rivals(cell) if all(_as_good(cell, rival, name, what) for what in ("saving", "unchanged"))
    ]
    if simpler and ours["saving"]["value"] > NEAR:
        yield f"As good in both, and simpler: {listed(simpler)}."


def _rivals(cell: Numbers) -> list[str]:
    return [name for name in cell["methods"] if not name.startswith(("natural", "entertained", "settled"))]


def _as_good(cell: Numbers, rival: str, ours: str, what: str) -> bool:
    theirs = cell["methods"][rival]
    whole = bool(theirs) and theirs["traces"] == cell["traces"]
    return whole and theirs[what]["value"] >= cell["methods"][ours][what]["value"] - NEAR
