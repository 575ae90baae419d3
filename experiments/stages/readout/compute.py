"""`readout`: fit the readouts or apply saved ones, and compare them with other ways to answer."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.errors import validated
from secondthoughts.activations.storage.folder import move_outdated
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.experiments.rollouts.store import Rollout, RolloutStore, answer_of
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.label.courses import stated_in
from secondthoughts.experiments.stages.readout import remedy, rivals
from secondthoughts.experiments.stages.readout.remedy import Answer, Answers, answer_at
from secondthoughts.experiments.stages.readout.result import Cell, ReadoutReport, ReadoutResult, UnseenFamily
from secondthoughts.experiments.stages.readout.stops import Stopped, Stops
from secondthoughts.experiments.stages.stage import CLOSED
from secondthoughts.experiments.statistics import Skipped, share
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.probes import Promise, Readout, TooFewTraces, fit_readout
from secondthoughts.probes.readout.fit import LEAST_GAIN, Calibrated, ReadoutFit, is_implicature, is_literal
from secondthoughts.probes.readout.rule import METHODS, early_cut
from secondthoughts.probes.readout.signals import Signal, final_answer
from secondthoughts.probes.splits import assign_wording_folds, natural_traces

COLUMNS = ["method", "answer", "thinking_tokens", "scored_answer", "tokens_spent", "stopped"]
MOST_FAMILIES = 6
GATES = {"entertained": "prompt-gate", "entertained-plain": "prompt-gate-plain", "steered": "prompt-gate"}
FILES = ("readout.h5", *(f"readout-{method}.h5" for method in METHODS))
Files = str | Path | Sequence[str | Path]


@dataclass
class Methods:
    """Every method's answers to the natural traces, and the signals of those that have a threshold to sweep."""

    traces: list[Trace]
    answers: dict[str, Answers] = field(default_factory=dict)
    signals: dict[str, Mapping[Trace, Signal]] = field(default_factory=dict)
    scored: Sequence[Trace] = ()
    """The traces on which they are compared."""
    steer: ModelOptions | None = None
    """How to run the model, if steered traces are to think on."""

    def add(self, name: str, signals: Mapping[Trace, Signal], threshold: float) -> None:
        self.answers[name] = {
            trace: answer_at(signal, int(signal.ending(threshold))) for trace, signal in signals.items()
        }

    def add_calibrated(self, name: str, rule: Calibrated, *, plain: bool = False) -> None:
        self.answers[name] = {
            trace: answer_at(rule.applied[trace], at) for trace, at in rule.endings(plain=plain).items()
        }

    def add_steered(self, run: Run, steering: Readout, traces: Sequence[Trace]) -> int:
        """Replaces where it begins to hold by what then comes of these traces, and returns 0.

        Until all that it acts on have thought on, the method has no answers, and it returns their number.
        """
        assert steering.hold
        kept = set(traces)
        self.signals.pop("steered")
        cuts = {trace: answer.cut for trace, answer in self.answers.pop("steered").items() if trace in kept}
        store, most = RolloutStore(run), run.manifest.sampling.max_thinking
        held = {trace: Rollout(trace, steering.hold.arm(cut, most)) for trace, cut in cuts.items() if cut is not None}
        if self.steer is not None:
            from secondthoughts.experiments.stages.readout.steering import think_on

            think_on(store, held.values(), self.steer)
        if not all(rollout in store for rollout in held.values()):
            return len(held)
        answers = {trace: self.answers["natural"][trace] for trace in cuts}
        for trace, rollout in held.items():
            after = store[rollout]
            answer = answer_of(trace, after)
            answers[trace] = Answer(answer, after.thinking_tokens, cuts[trace])
        self.answers["steered"] = answers
        return 0


def readout(
    run: Run,
    use: Files | None = None,
    *,
    most_changed: float | None = None,
    most_lost: float | None = None,
    guarantee: bool = True,
    forced: bool = False,
    new_wordings: bool = False,
    steer: bool = False,
    **options: Unpack[ModelOptions],
) -> ReadoutResult | Skipped:
    """Fits the readouts on a run, or applies the saved ones in `use`, and compares them with simpler rules.

    It writes `readout.csv` and, unless saved ones are used, the readouts. They guarantee that at most
    `most_changed` percent of the answers change, or else that at most `most_lost` points are lost outside implicatures.
    With `new_wordings` they are calibrated with whole wordings held out. `steered` is scored once the traces that it
    acts on have thought on. `steer` has them do so, with the `options` `dtype`, `device`, `batch_size` and `model`.
    """
    if run.manifest.is_closed:
        return CLOSED
    if most_changed is not None and most_lost is not None:
        raise UserError("A readout makes one promise: give --most-changed or --most-lost.")
    asked = most_changed is not None or most_lost is not None or forced or new_wordings or not guarantee
    if use and asked:
        raise UserError("A saved readout keeps its own promise and way to answer. Leave out --use to fit another.")
    tolerance = {"tolerance": most_changed} if most_lost is None else {"tolerance": most_lost, "measure": "lost"}
    promise = validated(Promise, {name: value for name, value in tolerance.items() if value is not None}, "Bad promise")
    if not use and (kept := ReadoutResult.irreplaceable(run)):
        if asked or steer:
            raise UserError(f"{run.path} has no residuals to fit on. `secondthoughts record` adds them.")
        return kept
    methods = Methods(natural_traces(run.traces), steer=options if steer else None)
    if new_wordings:
        assign_wording_folds(methods.traces)  # so that asking for too much does not retire the run's readouts
    methods.answers["natural"] = {trace: Answer(final_answer(trace), trace.thinking_tokens) for trace in methods.traces}
    readouts: dict[str, Readout] = {}
    result: ReadoutResult | Skipped
    try:
        if not methods.traces:
            raise TooFewTraces("The run has no traces of the dose `natural`.")
        _add_rivals(run, methods)
        if use:
            result = _apply(run, methods, use)
        else:
            stated = stated_in(run, methods.traces)
            fit = partial(fit_readout, run, promise=promise, forced=forced, stated=stated, new_wordings=new_wordings)
            readouts, result = _fit(run, methods, fit, guarantee)
    except TooFewTraces as reason:
        result = Skipped(skipped=f"No readout was fitted. {reason}")
        if run.layers and not use:
            move_outdated(run.path, FILES)
    ReadoutResult.clear(run)
    for name in FILES if readouts else ():
        (run.path / name).unlink(missing_ok=True)
    for name, fitted in readouts.items():
        fitted.save(run.path / name)
    answered = ((trace, name) for trace in methods.traces for name in methods.answers if trace in methods.answers[name])
    rows = ((trace, _row(name, trace, methods.answers[name][trace])) for trace, name in answered)
    write_trace_table(run, "readout.csv", COLUMNS, rows)
    _stops(methods).save(run)
    return ReadoutResult.save(run, result)


def _stops(methods: Methods) -> Stops:
    stops = {
        name: {
            trace.id: Stopped(answer.cut, None if name == "steered" else answer.scored)
            for trace, answer in answers.items()
            if answer.cut is not None
        }
        for name, answers in methods.answers.items()
    }
    return Stops(scored=[trace.id for trace in methods.scored], stops=stops)


def _row(method: str, trace: Trace, answer: Answer) -> list[object]:
    is_steered = method == "steered" and answer.cut is not None
    if is_steered or method in ("no-thinking", "instruction"):  # these come from another trace of the item
        written, thinking = answer.scored, answer.tokens
    elif answer.cut is None:
        written, thinking = trace.answer, trace.thinking_tokens
    else:
        written, thinking = answer.scored, answer.cut
    return [method, written, thinking, answer.scored, answer.tokens, answer.cut is not None]


def _add_rivals(run: Run, methods: Methods) -> None:
    """Adds the simpler methods that need no calibration."""
    traces, stride = methods.traces, run.manifest.recording.cut_every
    for name, others in rivals.counterparts(run, traces).items():
        methods.answers[name] = {t: Answer(final_answer(other), other.thinking_tokens) for t, other in others.items()}
    for name, signal in ({"budget": rivals.budget} | rivals.SETTLING).items():
        methods.signals[name] = {trace: signal(trace, stride) for trace in traces}
    longest = max(trace.thinking_tokens for trace in traces)
    # Answers were forced only every `stride` tokens, so each budget is rounded down to such a cut and named for it.
    measured = [tokens - tokens % stride for tokens in rivals.BUDGETS]
    budgets = {f"budget-{tokens}": tokens for tokens in measured if 0 < tokens < longest}
    for name, tokens in (budgets | {"early-answer": early_cut(traces)}).items():
        methods.add(name, {trace: rivals.within(trace, tokens) for trace in traces}, 0)
    methods.add("keyword", {trace: rivals.keyword(trace, stride) for trace in traces}, 0)
    methods.add("verdict", {trace: rivals.verdict(trace) for trace in traces}, 0)


def _apply(run: Run, methods: Methods, use: Files) -> ReadoutResult:
    paths = [use] if isinstance(use, str | Path) else use
    readouts = {readout.method: readout for readout in map(Readout.load, paths)}
    if len(readouts) < len(paths):
        raise UserError("Give --use at most one readout of each method.")
    for name, saved in readouts.items():
        saved.origin.check(run.manifest.model)
        methods.signals[name] = {trace: saved.signal(trace) for trace in methods.traces}
        methods.add(name, methods.signals[name], saved.threshold)
    seen = sum(any(saved.origin.saw(trace) for saved in readouts.values()) for trace in methods.traces)
    described: dict[str, ReadoutReport | Skipped] = {}
    for name, saved in readouts.items():
        left_alone = {trace for trace in methods.traces if not len(methods.signals[name][trace].cuts)}
        described[name] = _describe(run, saved, methods, methods.traces, left_alone)
    return _compare(methods, methods.traces, described).but(used=" and ".join(Path(p).name for p in paths), seen=seen)


def _fit(
    run: Run, methods: Methods, fit_method: Callable[..., ReadoutFit], guarantee: bool
) -> tuple[dict[str, Readout], ReadoutResult]:
    """Returns the readouts by the names of their files, and the comparison. It writes none of them."""
    fits, reasons = {}, {}
    for method in METHODS if any(item.pragmatic for item in run.items) else ["settled"]:
        try:
            fits[method] = fit_method(method)
        except TooFewTraces as reason:
            reasons[method] = str(reason)
    if not fits:
        raise TooFewTraces(reasons["settled"])

    rules = {str(method): fit.calibrated for method, fit in fits.items()}
    if "entertained" in fits:
        rules["prompt-gate"] = fits["entertained"].prompt_gate(run.layers)
    if "settled" in fits:
        rules |= {name: Calibrated(rules["settled"].split, methods.signals[name]) for name in rivals.SETTLING}
    for name, rule in sorted(rules.items(), key=lambda pair: pair[0] in METHODS):
        methods.signals[name] = rule.applied
        methods.add_calibrated(name, rule, plain=not guarantee)
        if guarantee and rule.split.guaranteed and name != "steered":
            methods.add_calibrated(f"{name}-plain", rule, plain=True)

    # Traces that a readout was fitted on are left out where others can be had, since its design was chosen on `train`.
    apart = [set(groups_of(rule.split.unfitted)) for rule in rules.values() if rule.split.guaranteed]
    tested = [trace for trace in methods.traces if all(trace.item.group in groups for groups in apart)]
    is_apart = all(rule.split.guaranteed and not rule.split.wording_folds for rule in rules.values())
    described: dict[str, ReadoutReport | Skipped] = {name: Skipped(skipped=why) for name, why in reasons.items()}
    readouts: dict[str, Readout] = {}
    for method, fit in fits.items():
        final = fit.readout if guarantee else fit.readout.unguaranteed()
        readouts[f"readout-{method}.h5"] = final
        readouts.setdefault("readout.h5", final)
        split = fit.calibrated.split
        report = _describe(run, final, methods, tested, fit.calibrated.left_alone)
        report = report.but(needed=None if split.guaranteed else split.groups_needed)
        if method == "entertained" and not split.wording_folds:  # or it would take five times as many fits again
            report = report.but(unseen=_unseen_families(run, methods, fit_method, guarantee))
        described[method] = report
    return readouts, _compare(methods, tested, described).but(held_out=is_apart)


def _describe(
    run: Run, readout: Readout, methods: Methods, traces: Sequence[Trace], left_alone: Collection[Trace]
) -> ReadoutReport:
    answers = methods.answers[readout.method]
    stopped = {trace: cut for trace in traces if (cut := answers[trace].cut) is not None}
    faithful = [answers[trace].scored == trace.forced_answer_at(cut) for trace, cut in stopped.items()]
    waiting = methods.add_steered(run, readout, traces) if readout.hold else 0
    return ReadoutReport(
        promise=str(readout.calibration),
        threshold=readout.threshold,
        layers=list(readout.layers),
        forced=readout.forced,
        unsuited=sum(readout.options_of(trace.item) is None for trace in traces),
        unfamiliar=sum(trace in left_alone for trace in traces if readout.options_of(trace.item) is not None),
        has_domain=readout.domain is not None,
        faithful=share(faithful, groups_of(stopped)) if stopped and not readout.hold else None,
        after_cut_0=sum(cut > 0 for cut in stopped.values()),
        median_cut=float(np.median(list(stopped.values()))) if stopped else None,
        waiting=waiting,
    )


def _unseen_families(
    run: Run, methods: Methods, fit_method: Callable[..., ReadoutFit], guarantee: bool
) -> list[UnseenFamily]:
    """Fits `entertained` and its rival again without any item group of one family, and scores them on just those."""
    families, rows = by(lambda t: t.item.family, (t for t in methods.traces if is_implicature(t.item))), []
    for family in list(families)[:MOST_FAMILIES] if len(families) > 1 else ():
        groups = set(groups_of(families[family]))
        try:
            fit = fit_method("entertained", without=groups)
        except TooFewTraces:
            continue
        again = Methods(methods.traces, {"natural": methods.answers["natural"]})
        for name, rule in (("prompt-gate", fit.prompt_gate(run.layers)), ("entertained", fit.calibrated)):
            again.add_calibrated(name, rule, plain=not guarantee)
        # Literal controls have groups of their own, and are scored out of fold.
        unfitted = set(fit.calibrated.split.unfitted)
        tested = [t for t in methods.traces if t.item.group in groups or (not t.item.pragmatic and t in unfitted)]
        kinds = {kind: _cell(again, traces) for kind, traces in by(remedy.kind_of, tested).items()}
        rows.append(UnseenFamily(family=family, promise=str(fit.readout.calibration), cells=kinds))
    return rows


def _cell(methods: Methods, traces: Sequence[Trace]) -> Cell:
    answers = methods.answers
    return Cell(
        traces=len(traces),
        groups=len(set(groups_of(traces))),
        methods={name: remedy.score(answers[name], answers["natural"], traces) for name in answers},
        over_prompt_gate={
            name: remedy.gain(answers[name], answers[rival], traces)
            for name, rival in GATES.items()
            if name in answers and rival in answers
        },
    )


def _compare(methods: Methods, traces: Sequence[Trace], readouts: dict[str, ReadoutReport | Skipped]) -> ReadoutResult:
    methods.scored, gated = traces, ("entertained", "prompt-gate")
    return ReadoutResult(
        readouts=readouts,
        checked=any(is_literal(trace.item) for trace in traces),
        cells={name: _cell(methods, members) for name, members in remedy.cells(traces).items()},
        sweeps={
            name: remedy.sweep([signals[trace] for trace in traces], LEAST_GAIN if name in gated else -np.inf)
            for name, signals in methods.signals.items()
        },
        against_budget={
            name: remedy.against_budget(methods.answers[name], methods.signals["budget"], traces)
            for name in ("settled", "settled-plain")
            if name in methods.answers
        },
    )
