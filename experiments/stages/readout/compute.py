"""`readout`: fit both readouts or apply saved ones, and compare them with other ways to answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.errors import validated
from secondthoughts.activations.storage.outputs import move_outdated
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.outputs import READOUT_FILES, clear_readout
from secondthoughts.experiments.stages.readout import remedy, rivals
from secondthoughts.experiments.stages.readout.remedy import Answer, Answers
from secondthoughts.experiments.stages.results import CLOSED, Result, irreplaceable_result, save_result
from secondthoughts.experiments.stages.tables import write_trace_table
from secondthoughts.experiments.statistics.intervals import share
from secondthoughts.probes import Promise, Readout, ReadoutFit, TooFewTraces
from secondthoughts.probes.readout.fit import LEAST_GAIN, Calibrated, is_implicature, is_literal
from secondthoughts.probes.readout.rule import METHODS, early_cut
from secondthoughts.probes.readout.signals import Signal, final_answer
from secondthoughts.probes.splits import natural_traces

COLUMNS = ["method", "answer", "thinking_tokens", "scored_answer", "tokens_spent", "stopped"]
MOST_FAMILIES = 6
Files = str | Path | Sequence[str | Path]


@dataclass
class Field:
    """Every method's answers to the natural traces, and the signals of those that have a threshold to sweep."""

    traces: list[Trace]
    answers: dict[str, Answers] = field(default_factory=dict)
    signals: dict[str, Mapping[Trace, Signal]] = field(default_factory=dict)

    def enter(self, name: str, signals: Mapping[Trace, Signal], threshold: float) -> None:
        self.answers[name] = {trace: Answer.of(own, int(own.ending(threshold))) for trace, own in signals.items()}

    def enter_calibrated(self, name: str, rule: Calibrated, *, plain: bool = False) -> None:
        self.answers[name] = {
            trace: Answer.of(rule.applied[trace], at) for trace, at in rule.endings(plain=plain).items()
        }


def readout(
    run: Run,
    use: Files | None = None,
    *,
    most_changed: float | None = None,
    most_lost: float | None = None,
    guarantee: bool = True,
    forced: bool = False,
) -> Result:
    """Writes `readout.csv` and, unless saved ones are used, the readouts. The tolerances are in percent."""
    if run.manifest.is_closed:
        return CLOSED
    if most_changed is not None and most_lost is not None:
        raise UserError("A readout makes one promise: give --most-changed or --most-lost.")
    asked = most_changed is not None or most_lost is not None or forced or not guarantee
    if use and asked:
        raise UserError("A saved readout keeps its own promise and way to answer. Leave out --use to fit another.")
    tolerance = {"tolerance": most_changed} if most_lost is None else {"tolerance": most_lost, "measure": "lost"}
    promise = validated(Promise, {name: value for name, value in tolerance.items() if value is not None}, "Bad promise")
    if not use and (kept := irreplaceable_result(run, "readout")):
        if asked:
            raise UserError(f"{run.path} has no residuals to fit on. `secondthoughts record` adds them.")
        return kept
    field = Field(natural_traces(run.traces))
    field.answers["natural"] = {trace: Answer(final_answer(trace), trace.thinking_tokens) for trace in field.traces}
    readouts: dict[str, Readout] = {}
    try:
        if not field.traces:
            raise TooFewTraces("The run has no traces of the dose `natural`.")
        _enter_rivals(run, field)
        if use:
            result = _apply(run, field, use)
        else:
            readouts, result = _fit(run, field, promise, guarantee, forced)
    except TooFewTraces as reason:
        result = {"skipped": f"No readout was fitted. {reason}"}
        if run.layers and not use:
            move_outdated(run.path, READOUT_FILES)
    clear_readout(run, fitted=bool(readouts))
    for name, fitted in readouts.items():
        fitted.save(run.path / name)
    rows = ((t, _row(name, t, own[t])) for t in field.traces for name, own in field.answers.items() if t in own)
    write_trace_table(run, "readout.csv", COLUMNS, rows)
    return save_result(run, "readout", result)


def _row(method: str, trace: Trace, answer: Answer) -> list[object]:
    another = method in ("no-thinking", "instruction")
    written = answer.scored if answer.cut is not None or another else trace.answer
    thinking = answer.tokens if another else trace.thinking_tokens if answer.cut is None else answer.cut
    return [method, written, thinking, answer.scored, answer.tokens, answer.cut is not None]


def _enter_rivals(run: Run, field: Field) -> None:
    """Those that need no calibration."""
    traces, stride = field.traces, run.manifest.recording.cut_every
    for name, others in rivals.counterparts(run, traces).items():
        field.answers[name] = {t: Answer(final_answer(other), other.thinking_tokens) for t, other in others.items()}
    for name, signal in ({"budget": rivals.budget} | rivals.SETTLING).items():
        field.signals[name] = {trace: signal(trace, stride) for trace in traces}
    longest = max(trace.thinking_tokens for trace in traces)
    # Answers were forced only every `stride` tokens, so each budget is rounded down to such a cut and named for it.
    measured = [tokens - tokens % stride for tokens in rivals.BUDGETS]
    budgets = {f"budget-{tokens}": tokens for tokens in measured if 0 < tokens < longest}
    for name, tokens in (budgets | {"early-answer": early_cut(traces)}).items():
        field.enter(name, {trace: rivals.within(trace, tokens) for trace in traces}, 0)
    field.enter("keyword", {trace: rivals.keyword(trace, stride) for trace in traces}, 0)


def _apply(run: Run, field: Field, use: Files) -> Result:
    paths = [use] if isinstance(use, str | Path) else use
    readouts = {readout.method: readout for readout in map(Readout.load, paths)}
    if len(readouts) < len(paths):
        raise UserError("Give --use at most one readout of each method.")
    for name, saved in readouts.items():
        saved.origin.check(run.manifest.model)
        field.signals[name] = {trace: saved.signal(trace) for trace in field.traces}
        field.enter(name, field.signals[name], saved.threshold)
    seen = sum(any(saved.origin.saw(trace) for saved in readouts.values()) for trace in field.traces)
    about = {"used": " and ".join(Path(path).name for path in paths), "seen": seen}
    described: dict[str, Result] = {}
    for name, saved in readouts.items():
        left_alone = {trace for trace in field.traces if not len(field.signals[name][trace].cuts)}
        described[name] = _describe(saved, field, field.traces, left_alone)
    return about | _compare(field, field.traces, described)


def _fit(run: Run, field: Field, promise: Promise, guarantee: bool, forced: bool) -> tuple[dict[str, Readout], Result]:
    """The readouts by the names of their files, and the comparison. It writes nothing."""
    fits, reasons = {}, {}
    for method in METHODS if any(item.pragmatic for item in run.items) else ["settled"]:
        try:
            fits[method] = ReadoutFit.of(run, method, promise, forced=forced)
        except TooFewTraces as reason:
            reasons[method] = str(reason)
    if not fits:
        raise TooFewTraces(reasons["settled"])

    rules = {str(method): fit.calibrated for method, fit in fits.items()}
    if "entertained" in fits:
        rules["prompt-gate"] = fits["entertained"].prompt_gate(run.layers)
    if "settled" in fits:
        rules |= {name: Calibrated(rules["settled"].split, field.signals[name]) for name in rivals.SETTLING}
    for name, rule in sorted(rules.items(), key=lambda pair: pair[0] in METHODS):
        field.signals[name] = rule.applied
        field.enter_calibrated(name, rule, plain=not guarantee)
        if guarantee and rule.split.guaranteed:
            field.enter_calibrated(f"{name}-plain", rule, plain=True)

    # Traces that a readout was fitted on are left out where others can be had, since its design was chosen on `train`.
    apart = [set(groups_of(rule.split.unfitted)) for rule in rules.values() if rule.split.guaranteed]
    tested = [trace for trace in field.traces if all(trace.item.group in groups for groups in apart)]
    about: dict[str, Result] = {method: {"skipped": reason} for method, reason in reasons.items()}
    readouts: dict[str, Readout] = {}
    for method, fit in fits.items():
        final = fit.readout if guarantee else fit.readout.unguaranteed()
        readouts[f"readout-{method}.h5"] = final
        readouts.setdefault("readout.h5", final)
        split = fit.calibrated.split
        about[method] = _describe(final, field, tested, fit.calibrated.left_alone)
        about[method]["needed"] = None if split.guaranteed else split.groups_needed
    if "entertained" in fits:
        about["entertained"]["unseen"] = _unseen_families(run, field, promise, guarantee, forced)
    return readouts, {"held_out": len(apart) == len(rules)} | _compare(field, tested, about)


def _describe(readout: Readout, field: Field, traces: Sequence[Trace], left_alone: Collection[Trace]) -> Result:
    answers = field.answers[readout.method]
    stopped = {trace: cut for trace in traces if (cut := answers[trace].cut) is not None}
    faithful = [answers[trace].scored == trace.forced_answer_at(cut) for trace, cut in stopped.items()]
    return {
        "promise": str(readout.calibration),
        "threshold": readout.threshold,
        "layers": readout.layers,
        "forced": readout.forced,
        "unsuited": sum(readout.options_of(trace.item) is None for trace in traces),
        "unfamiliar": sum(trace in left_alone for trace in traces if readout.options_of(trace.item)),
        "has_domain": readout.domain is not None,
        "faithful": share(faithful, groups_of(stopped)) if stopped else None,
        "after_cut_0": sum(map(bool, stopped.values())),
        "median_cut": np.median(list(stopped.values())) if stopped else None,
    }


def _unseen_families(run: Run, field: Field, promise: Promise, guarantee: bool, forced: bool) -> list[Result]:
    """`entertained` and its rival again, without any item group of one family, and scored on just those."""
    families, rows = by(lambda t: t.item.family, (t for t in field.traces if is_implicature(t.item))), []
    for family, own in list(families.items())[: MOST_FAMILIES * (len(families) > 1)]:
        groups = set(groups_of(own))
        try:
            fit = ReadoutFit.of(run, "entertained", promise, forced=forced, without=groups)
        except TooFewTraces:
            continue
        again = Field(field.traces, {"natural": field.answers["natural"]})
        for name, rule in (("prompt-gate", fit.prompt_gate(run.layers)), ("entertained", fit.calibrated)):
            again.enter_calibrated(name, rule, plain=not guarantee)
        # Literal controls have groups of their own, and are scored out of fold.
        unfitted = set(fit.calibrated.split.unfitted)
        tested = [t for t in field.traces if t.item.group in groups or (not t.item.pragmatic and t in unfitted)]
        kinds = {kind: _cell(again, traces) for kind, traces in by(remedy.kind_of, tested).items()}
        rows.append({"family": family, "promise": str(fit.readout.calibration), "cells": kinds})
    return rows


def _cell(field: Field, traces: Sequence[Trace]) -> Result:
    answers = field.answers
    return {
        "traces": len(traces),
        "groups": len(set(groups_of(traces))),
        "methods": {name: remedy.score(own, answers["natural"], traces) for name, own in answers.items()},
        "over_prompt_gate": {
            name: remedy.gain(answers[name], answers[rival], traces)
            for name in ("entertained", "entertained-plain")
            if name in answers and (rival := name.replace("entertained", "prompt-gate")) in answers
        },
    }


def _compare(field: Field, traces: Sequence[Trace], readouts: Mapping[str, Result]) -> Result:
    gated = ("entertained", "prompt-gate")
    return {
        "readouts": readouts,
        "checked": any(is_literal(trace.item) for trace in traces),
        "cells": {name: _cell(field, own) for name, own in remedy.cells(traces).items()},
        "sweeps": {
            name: remedy.sweep([signals[trace] for trace in traces], LEAST_GAIN if name in gated else -np.inf)
            for name, signals in field.signals.items()
        },
        "against_budget": {
            name: remedy.against_budget(field.answers[name], field.signals["budget"], traces)
            for name in ("settled", "settled-plain")
            if name in field.answers
        },
    }
