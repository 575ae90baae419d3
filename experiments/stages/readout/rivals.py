"""Simpler ways to answer early than a readout, each as a signal along a stored trace."""

import re
from collections.abc import Callable, Sequence
from itertools import compress, pairwise

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.item import against_the_rest
from secondthoughts.experiments.stages.cells import MARKERS
from secondthoughts.probes.readout.signals import Signal, signal_along

RIVALS, INSTRUCTED = "rivals", "instructed"
BUDGETS = (128, 256, 512)
VERDICT = r"(?<!\bif the )(?<!whether the )\banswer (?:is|should be|would be|must be)\W+"


def _checks(trace: Trace, stride: int) -> tuple[np.ndarray, list[str]]:
    """Returns which cuts are regular, and the forced answer at each of those."""
    regular = trace.cuts % stride == 0
    return regular, list(compress(trace.forced_answers, regular))


def budget(trace: Trace, stride: int) -> Signal:
    """Returns a signal whose thresholds are budgets, in multiples of the stride. It stops only longer traces."""
    cuts = trace.cuts[(trace.cuts % stride == 0) & (trace.cuts < trace.thinking_tokens)]
    return signal_along(trace, cuts, cuts, list(map(trace.forced_answer_at, cuts.tolist())), suffixes=1)


def within(trace: Trace, tokens: int) -> Signal:
    """Returns the signal of one budget, which stops a longer trace at its last cut within that many tokens."""
    if trace.thinking_tokens <= tokens:
        return signal_along(trace)
    return signal_along(
        trace, [trace.cuts[trace.cuts <= tokens][-1]], [0], [trace.forced_answer_at(tokens)], suffixes=1
    )


def confidence(trace: Trace, stride: int) -> Signal:
    """Returns the forced answer's lead in log-odds, for a suffix at every check."""
    regular, answers = _checks(trace, stride)
    if trace.item.is_free:
        leads = against_the_rest(np.array([answer.logprob for answer in trace.short_answers]))
    else:
        leads = np.diff(np.sort(trace.option_logprobs, axis=1))[:, -1]
    return signal_along(trace, trace.cuts[regular], leads[regular], answers, np.arange(len(answers)) + 1)


def stability(trace: Trace, stride: int) -> Signal:
    """Returns for how many checks the forced answer has been the same."""
    regular, answers = _checks(trace, stride)
    checks = np.arange(len(answers))
    since = np.maximum.accumulate(checks * [True, *(now != last or not now for last, now in pairwise(answers))])
    return signal_along(trace, trace.cuts[regular], checks - since, answers, checks + 1)


def keyword(trace: Trace, stride: int) -> Signal:
    """At the first word that announces a literal turn, it gives the answer of the check before that word."""
    if not (found := MARKERS.search(trace.text)):
        return signal_along(trace)
    first, last = np.searchsorted(np.cumsum(list(map(len, trace.tokens))), [found.start() + 1, found.end()])
    return signal_along(trace, [last + 1], [0], [trace.forced_answer_at(first - first % stride)], suffixes=1)


def verdict(trace: Trace) -> Signal:
    """At the end of the first sentence that says what the answer is, it gives that option, or else a short answer."""
    if trace.item.is_free:
        ends = [each.end for each in trace.sentences if re.search(VERDICT, each.text, re.I) and each.text[-1] != "?"]
        return within(trace, int(trace.cuts[trace.cuts >= ends[0]][0])) if ends else signal_along(trace)
    options = sorted(trace.item.options, key=len, reverse=True)
    # A letter counts only in its own case, or "the answer is a bit odd" would name A.
    named = "|".join(f"((?{'i' if len(option) > 1 else '-i'}:{re.escape(option)}))" for option in options)
    says = re.compile(rf"{VERDICT}(?:{named})(?!\w|\W+(?:or|longer)\b)", re.IGNORECASE)
    for sentence in trace.sentences:
        found = None if sentence.text.endswith("?") else says.search(sentence.text)
        if found and found.lastindex:
            return signal_along(trace, [sentence.end], [0], [options[found.lastindex - 1]])
    return signal_along(trace)


SETTLING: dict[str, Callable[[Trace, int], Signal]] = {"confidence": confidence, "stability": stability}


def counterparts(run: Run, traces: Sequence[Trace]) -> dict[str, dict[Trace, Trace]]:
    """Returns each trace's twin of the same item and seed, if it has one: without thinking, and instructed."""
    rivals = run.inner(RIVALS)
    others = [*(rivals.traces if rivals else ()), *run.traces]
    kinds = {
        "no-thinking": {(t.item.id, t.seed): t for t in others if not t.dose.thinks and t.condition == PLAIN},
        "instruction": {(t.item.id, t.seed): t for t in others if (t.condition, t.dose) == (INSTRUCTED, "natural")},
    }
    found = {
        name: {t: twins[t.item.id, t.seed] for t in traces if (t.item.id, t.seed) in twins and t.condition == PLAIN}
        for name, twins in kinds.items()
    }
    return {name: twins for name, twins in found.items() if twins}
