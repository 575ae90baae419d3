"""What the standard suite supports and what it does not, in sentences."""

from collections.abc import Iterator

from secondthoughts.experiments.ablation.suite.arms import ADD, CLAMP, OF_THE_READING, PRAGMATIC_TEXT, SUBTRACT
from secondthoughts.experiments.ablation.suite.result import ArmScore, Confirmation, Leads, Measures, Suite
from secondthoughts.experiments.display.phrases import count, decimal, direction, listed, number, percent, points
from secondthoughts.experiments.statistics import Skipped


def headline(suite: Suite) -> str:
    contrast = suite.statement.contrasts[OF_THE_READING]
    return f"Steering the reading moves {_both(contrast)}. {_verdict(suite)}"


def lead(suite: Suite) -> str:
    """Returns what steering does at both forks, and what it costs on literal questions if any arm seems to lose."""
    contrast = _both(suite.statement.contrasts[OF_THE_READING])
    parts = [f"Before a reading is stated, adding against subtracting its direction moves {contrast}."]
    if not suite.causes_answer:
        parts.append(_verdict(suite))
    if suite.cancellation and (held := suite.cancellation.arms[CLAMP].over_resampling):
        keeps = "keeps" if suite.holding_keeps_answer else "is not shown to keep"
        parts.append(f"Just before a cancellation, holding it {keeps} the answer: {points(held.answer, '')}.")
    changes = suite.literal.changes.values() if suite.literal else ()
    if (worst := min(changes, key=lambda change: change.value, default=None)) and worst.value < 0:
        parts.append(f"On literal questions the worst change is {points(worst, '')}.")
    return " ".join(parts)


def findings(suite: Suite) -> Iterator[str]:
    statement = suite.statement
    contrast = statement.contrasts[OF_THE_READING]
    yield _verdict(suite)
    yield (
        f"At {count(statement.forks, 'fork')} before the first statement, adding against subtracting the direction "
        f"moves {_both(contrast)}. {_by_side(contrast)}"
    )
    for name, verb in ((ADD, "Adding"), (SUBTRACT, "Subtracting")):
        yield f"{verb} {_against_controls(statement.arms[name])}"
    for name, leads in statement.contrasts.items():
        if name != OF_THE_READING:
            yield f"As a control, the {name} moves {_both(leads)}."
    if cancellation := suite.cancellation:
        held, text = cancellation.arms[CLAMP], cancellation.arms[PRAGMATIC_TEXT].over_resampling
        assert held.over_resampling and text
        yield (
            f"Before {count(cancellation.forks, 'cancelling sentence')}, holding the pragmatic reading "
            f"{_against_controls(held)} {_by_side(held.over_resampling)} Stating it as text gains "
            f"{points(text.answer)}. That holding keeps the answer is "
            f"{'supported' if suite.holding_keeps_answer else 'not supported'}."
        )
    if unfinished := max(statement.arms[name].unfinished for name in (ADD, SUBTRACT)):
        yield f"Up to {number(unfinished)}% of the steered rollouts do not finish, and count by their forced answer."
    yield _side_effects(suite)
    yield from _sites(suite)
    yield (
        f"The direction was fitted on {count(suite.fitted_on, 'trace')}. Layer {suite.layer} and strength "
        f"{suite.strength:g} were chosen on some of those. The rollouts' sentences are {listed(suite.labelled_by)}."
    )


def _verdict(suite: Suite) -> str:
    if suite.causes_answer:
        return "Supported: the direction steers the reading, and the answer follows, whichever option is pragmatic."
    if suite.steers_reading and len(suite.statement.contrasts[OF_THE_READING].sides) == 1:
        return "The direction steers the reading. No question is flipped, so it may just push towards one option."
    if suite.steers_reading:
        return "The direction steers the reading. It is not shown that the answer follows on each side."
    control = "did work" if suite.text_works else "failed too, so this says little"
    reach = (
        f"from about {number(suite.detectable)} points" if suite.detectable <= 100 else "only by luck in so few groups"
    )
    return f"Not supported: it does not beat its controls. The positive control {control}. Effects show {reach}."


def _both(measures: Measures) -> str:
    reading, answer = points(measures.reading), points(measures.answer, "")
    return f"the next stated reading by {reading} and the final answer by {answer}"


def _by_side(leads: Leads) -> str:
    sides = (f"{points(side.answer, '')} where {option} is pragmatic" for option, side in leads.sides.items())
    return f"The answer moves by {listed(sides)}."


def _against_controls(arm: ArmScore) -> str:
    assert arm.over_resampling and arm.over_random
    return (
        f"moves, against resampling, {_both(arm.over_resampling)}. Against random directions it is "
        f"{points(arm.over_random.reading, '')} and {points(arm.over_random.answer, '')}."
    )


def _side_effects(suite: Suite) -> str:
    if not (literal := suite.literal):
        return "The run has no literal question, so side effects are not measured. --controls takes another run's."
    changes = listed(f"{points(change, '')} under `{name}`" for name, change in literal.changes.items())
    questions = count(literal.forks, "literal question")
    return f"Of {questions}, resampling gets {percent(literal.accuracy)} right. That changes by {changes}."


def _sites(suite: Suite) -> Iterator[str]:
    if isinstance(suite.writers, Skipped):
        yield f"What writes the direction is not ranked. {suite.writers.skipped}"
    else:
        for test in suite.writers.confirmations.values():
            yield (
                f"The most literal writing in a cancelling sentence is by {_names(test)}. Mean ablation there moves "
                f"the next reading by {points(test.lead)}, against as many other sites: {_outcome(test, suite)}."
            )
    if isinstance(suite.carriers, Skipped):
        yield f"What carries it to the answer is not ranked. {suite.carriers.skipped}"
    else:
        for test in suite.carriers.confirmations.values():
            yield (
                f"Across {count(test.forks, 'cancelling sentence')} the forced log-odds fall by "
                f"{decimal(suite.sentence_effect, '.1f')}, at the answer position most through {_names(test)}. "
                f"Patching there wins back {decimal(test.lead, '+.2f')}, against as many other heads: "
                f"{_outcome(test, suite)}."
            )


def _names(test: Confirmation) -> str:
    kind = ("head" if len(test.top[0]) > 1 else "MLP") + ("s" if len(test.top) > 1 else "")
    return f"{kind} {listed('.'.join(map(str, site)) for site in test.top)}"


def _outcome(test: Confirmation, suite: Suite) -> str:
    return "confirmed" if suite.steers_reading and direction(test.lead) > 0 else "not confirmed"
