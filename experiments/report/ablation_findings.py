"""What the ablations support and what they do not, in sentences."""

from collections.abc import Iterator

import numpy as np

from secondthoughts.experiments.report.phrases import (
    FEWEST_GROUPS,
    Numbers,
    count,
    decimal,
    direction,
    listed,
    number,
    percent,
    points,
    verdict,
    words_for,
)

CONTROL_NAMES = {
    "no-op": "the no-op",
    "resampled": "resampling",
    "random": "random directions",
    "elsewhere": "the same elsewhere",
}


def tests_of(result: Numbers, *, at_answer: bool) -> list[Numbers]:
    tests = [*(result.get("suite") or {}).get("tests", ()), *result.get("own", ())]
    return [test for test in tests if (test["span"] == "answer") == at_answer]


def ablations(result: Numbers) -> Iterator[str]:
    yield from choice(result)
    for test in (*tests_of(result, at_answer=False), *tests_of(result, at_answer=True)):
        yield f"\n{test['arm']} ({mode_of(test)})"
        yield from evidence(test)


def mode_of(test: Numbers) -> str:
    return test["mode"] + ("" if test["start"] is None else f" from cut {test['start']}")


def choice(result: Numbers) -> Iterator[str]:
    if not (suite := result.get("suite")):
        return
    swept = sum(row["role"] == "sweep" for row in suite["sweep"])
    yield (
        f"Directions were fitted on {count(suite['fitted_on'], 'trace')}. Of {swept} arms and then "
        f"{len(suite['finalists'])} finalists, one was chosen on {count(suite['chosen_on'], 'trace')}. The tests are "
        f"on {suite['tested_on']} of other item groups."
    )
    if "skipped" in (shares := suite["attribution"]):
        yield f"There is no attribution. {shares['skipped']}"
        return
    (heads, mlps), (before, after) = map(change_in, (shares["heads"], shares["mlps"])), shares["log_odds"]
    layer, head = np.unravel_index(heads.argmin(), heads.shape)
    yield (
        f"Across the window, the log-odds of {count(shares['traces'], 'trace')} go from {number(before, '+.1f')} to "
        f"{number(after, '+.1f')}. At the answer position heads write {number(heads.sum(), '+.1f')} of that change "
        f"and MLPs {number(mlps.sum(), '+.1f')}. The head that falls most is {layer}.{head} "
        f"({number(heads.min(), '+.2f')}), and the MLP that of layer {mlps.argmin()} ({number(mlps.min(), '+.2f')})."
    )


def change_in(before_and_after: list) -> np.ndarray:
    return np.diff(before_and_after, axis=0)[0]


def evidence(test: Numbers) -> Iterator[str]:
    """One arm's."""
    word = words_for(reading := test["reading"])
    kind = f"{word.past} trace" if test["cancelled"] else "trace"
    rates = (f"{number(row['holds']['value'])}% with {CONTROL_NAMES[role]}" for role, row in test["controls"].items())
    if not test["cancelled"]:
        yield f"Too few traces {word.verb} their {word.held}, so others are used too, with windows at their middles."
    stopped = " that are stopped early" if test.get("stops_early") else ""
    yield (
        f"Of {count(test['traces'], kind)}{stopped}, {percent(test['holds'])} end with the {reading} answer, against "
        f"{listed(rates)}. The log-odds move by {decimal(test['shift'], '+.1f')}."
    )
    if test["restored"]["value"] < test["holds"]["value"]:
        yield f"Only {percent(test['restored'])} count as restored. The others stop too soon after the span, or never."
    if test["left_out"]:
        yield f"Traces that lack these tokens are left out: {test['left_out']}."
    yield from _verdict(test)
    if test["span"] == "answer":
        yield "This is the answer position, where moving the answer is easy. It says little about the thinking."
    elif reading == "pragmatic":
        yield from _drift(test)
    for row in test["side_effects"]:
        idle = row["idle"]
        sentence = (
            f"Side effect on {row['family']}: of {count(row['traces'], 'correct answer')} it keeps "
            f"{percent(row['kept'])}, and the no-op {number(idle['kept']['value'])}%. That is {points(row['change'])}, "
            f"{verdict(row['change'], 'a gain', 'a clear loss')}."
        )
        if test["mode"] == "fresh":
            sentence += (
                f" They think for {number(row['thinking_tokens'])} tokens against {number(idle['thinking_tokens'])}, "
                f"and {number(row['committed'])}% write an answer against {number(idle['committed'])}%."
            )
        yield sentence
    if test["divergence"] is not None:
        randoms = test["random_divergence"]
        beside = "" if randoms is None else f", and random directions by {randoms:.3f}"
        yield f"On unrelated text it changes the next token by a KL divergence of {test['divergence']:.3f}{beside}."


def _leads(among: Numbers, mode: str) -> dict[str, Numbers]:
    """Fresh thinking is judged by its answers. A replay seldom overturns its own text, and is judged by log-odds."""
    name = "lead" if mode == "fresh" else "log_odds_lead"
    return {CONTROL_NAMES[role]: row[name] for role, row in among["controls"].items() if row}


def _lead(estimate: Numbers, mode: str) -> str:
    return points(estimate) if mode == "fresh" else f"{decimal(estimate, '+.2f')} in log-odds"


def _verdict(test: Numbers) -> Iterator[str]:
    mode, leads = test["mode"], _leads(test, test["mode"])
    signs = {name: direction(lead) for name, lead in leads.items()}

    def told(sign: int) -> str:
        return listed(f"{name} ({_lead(leads[name], mode)})" for name in leads if signs[name] == sign)

    if set(signs.values()) == {1}:
        yield f"Supported: it favours the {test['reading']} answer more than every control: {told(1)}."
    elif set(signs.values()) == {-1}:
        yield f"It works against the {test['reading']} answer, beyond every control: {told(-1)}."
    else:
        # Leads that all point the right way, but on too few groups for the sign test, are no evidence against it.
        hopeful = all(
            lead["value"] > 0 and (lead["low"] is None or lead["low"] > 0 or lead["groups"] < FEWEST_GROUPS)
            for lead in leads.values()
        )
        parts = {0: "cannot be told from", 1: "is ahead of", -1: "is behind"}
        reasons = "; it ".join(f"{verb} {told(sign)}" for sign, verb in parts.items() if told(sign))
        yield f"{'Undecided, as too few groups agree for the sign test' if hopeful else 'Not supported'}: it {reasons}."
    if test["has_place"] and "elsewhere" not in test["controls"]:
        yield "No trace has room for the same elsewhere, so nothing shows that the place matters."
    elif not test["has_place"] and test["span"] != "answer":
        yield (
            "It has no matched place as a control, so it does not locate the change: erasing a trace brings back "
            "its first answer, and steering its last tokens steers the answer."
        )
    if test["own_direction"]:
        yield "The direction was given. If it was fitted on these traces, as the run's probe was, the test is not fair."


def _drift(test: Numbers) -> Iterator[str]:
    """Only a lead on both sides tells the reading from a push towards one option."""
    if not test["turned"]:
        yield "No tested question is flipped, so a mere push towards one option is not ruled out."
        return
    mode, idle = test["mode"], CONTROL_NAMES["resampled" if test["mode"] == "fresh" else "no-op"]
    sides = {side: _leads(row, mode) for side, row in test["sides"].items()}
    parts = (
        f"{_lead(leads[idle], mode)} in {count(test['sides'][side]['traces'], 'trace')} where it is {side}"
        for side, leads in sides.items()
    )
    signs = {
        direction(lead) for own in sides.values() for name, lead in own.items() if name != CONTROL_NAMES["elsewhere"]
    }
    outcome = (
        "It acts on the reading, and not just on one option"
        if signs in ({1}, {-1})
        else "An effect on both sides is not shown"
    )
    yield f"By pragmatic answer, its lead over {idle} is {listed(parts)}. {outcome}."
