"""`readout`: fit the `entertained` readout or apply a saved one, and compare it with other ways to answer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.trace import WITHOUT_THINKING
from secondthoughts.experiments.intervals import change, share
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.results import Result, irreplaceable_result, save_result
from secondthoughts.experiments.stages.tables import write_trace_table
from secondthoughts.probes import Readout, ReadoutFit, TooFewTraces
from secondthoughts.probes.readout import final_answer

Answers = Mapping[str, tuple[str, int, str]]
"""By the id of a natural trace: a method's answer, the thinking tokens that it took, and the answer that is scored."""


def readout(run: Run, use: str | Path | None = None) -> Result:
    """Writes `readout.h5`, unless a saved readout is used, and `readout.csv`."""
    if not use and (kept := irreplaceable_result(run, "readout")):
        return kept
    traces = [trace for trace in run.traces if trace.dose == "natural"]
    methods: dict[str, Answers] = {"natural": {t.id: (t.answer, t.thinking_tokens, final_answer(t)) for t in traces}}
    try:
        rule, decisions, result = _decide(run, traces, use)
    except TooFewTraces as reason:
        result = {"skipped": f"No readout was fitted. {reason}"}
    else:
        early = {id_: (answer, rule.cut, answer) for id_, answer in decisions.items() if answer is not None}
        methods["entertained"] = {**methods["natural"], **early}
        forced = {trace: trace.forced_answer_at(rule.cut) for trace in traces}
        methods["early-answer"] = {t.id: (a, min(rule.cut, t.thinking_tokens), a) for t, a in forced.items()}
        methods |= _without_thinking(run, traces)
        families = by(lambda trace: trace.item.family, traces)
        result |= {
            "cut": rule.cut,
            "traces": len(traces),
            "stopped": len(early),
            "checked": any(t.item.correct for t in traces),
            "families": [{"family": family} | _compare(own, methods) for family, own in families.items()],
        }
    rows = ((trace, [method, *answers[trace.id]]) for trace in traces for method, answers in methods.items())
    write_trace_table(run, "readout.csv", ["method", "answer", "thinking_tokens", "scored_answer"], rows)
    return save_result(run, "readout", result)


def _decide(run: Run, traces: Sequence[Trace], use: str | Path | None) -> tuple[Readout, dict[str, str | None], Result]:
    if not use:
        fit = ReadoutFit.of(run)
        fit.readout.save(run.path / "readout.h5")
        return fit.readout, {trace.id: fit.decide(trace) for trace in traces}, {}
    saved = Readout.load(use)
    saved.origin.check(run.manifest.model)
    if not traces:
        raise TooFewTraces("The run has no traces of the dose `natural`.")
    result = {"used": Path(use).name, "seen": sum(map(saved.origin.saw, traces))}
    return saved, {trace.id: saved.decide(trace) for trace in traces}, result


def _without_thinking(run: Run, traces: Sequence[Trace]) -> dict[str, Answers]:
    """The run's baseline dose as a method, if it does not think and every trace has its counterpart there."""
    dose = run.doses[0]
    baseline = {(t.item.id, t.condition, t.seed): t for t in run.traces if t.dose == dose}
    counterparts = {t.id: baseline.get((t.item.id, t.condition, t.seed)) for t in traces}
    answers = {id_: (other.answer, 0, final_answer(other)) for id_, other in counterparts.items() if other}
    return {"no-thinking": answers} if dose in WITHOUT_THINKING and len(answers) == len(traces) else {}


def _compare(traces: Sequence[Trace], methods: Mapping[str, Answers]) -> Result:
    groups = groups_of(traces)
    right = {name: [answers[t.id][2] == t.item.expected for t in traces] for name, answers in methods.items()}
    return {
        "traces": len(traces),
        "methods": {
            name: {
                "accuracy": share(right[name], groups),
                "gain": change([100 * (a - b) for a, b in zip(right[name], right["natural"], strict=True)], groups),
                "thinking_tokens": fmean(answers[trace.id][1] for trace in traces),
            }
            for name, answers in methods.items()
        },
    }
