"""Comparing runs, and writing the comparison's page and tables."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from secondthoughts.activations import Dose, Run, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.folder import MANIFEST
from secondthoughts.experiments.display import phrases
from secondthoughts.experiments.display.images import draw_all
from secondthoughts.experiments.display.pages import render
from secondthoughts.experiments.display.tables import write_table
from secondthoughts.experiments.report.comparison import paper
from secondthoughts.experiments.report.comparison.figures import FIGURES
from secondthoughts.experiments.report.comparison.result import ComparedRun, Comparison, PooledCurve
from secondthoughts.experiments.stages.cells import checks_among, fullest
from secondthoughts.experiments.stages.curves.compute import curves
from secondthoughts.experiments.stages.hypotheses import claims, lineages
from secondthoughts.experiments.stages.hypotheses.answers import measures, study_answers
from secondthoughts.experiments.stages.hypotheses.compute import analyse, write_hypotheses
from secondthoughts.experiments.stages.hypotheses.section import slopes, verdicts
from secondthoughts.experiments.stages.hypotheses.verdicts import judge

COMPARISON = "compare.html"
COLUMNS = (
    *("model", "parameters", "series", "stage", "step", "baseline", "top", "measure", "family", "format", "items"),
    *("before", "after", "effect", "low", "high", "paper_effect", "paper_low", "paper_high", "left_out", "traces"),
)


def compare(folders: Sequence[str | Path], out: str | Path) -> Comparison:
    """Writes `compare.html`, `compare.json`, two tables and `figures/` in `out`. A folder is a run, or holds runs."""
    models: list[lineages.Model] = []
    out, rows = Path(out), []
    if (out / MANIFEST).exists():
        raise UserError(f"{out} is a run, whose own figures would be overwritten. Choose another --out.")
    for run in filter(lambda run: run.traces, map(Run.open, _runs_in(map(Path, folders)))):  # one at a time in memory
        name = run.manifest.model.name.rpartition("/")[2]
        name = str(run.path) if name in (model.name for model in models) else name
        models.append(lineages.Model(name, run.manifest.lineage, study_answers(run)))
        rows.append(_describe(run, models[-1]))
    if not models:
        raise UserError("None of these runs holds a finished trace.")
    # A family of these runs may only have the name of one of the paper's.
    classed = {family for row in rows for families in row.classes.values() for family in families}
    found = Comparison(
        models=rows,
        paper=paper.published(without={family for row in rows for family in row.effects} - classed),
        training=list(lineages.training(models)),
        hypotheses=judge(claims.across_models(models)),
    ).rounded()
    write_text(out / "compare.json", json.dumps(found.as_json(), indent=1, ensure_ascii=False) + "\n")
    write_table(out / "effects.csv", COLUMNS, _effect_rows(found))
    write_hypotheses(out, {model.name: model.hypotheses for model in found.models} | {"all": found.hypotheses})
    images = draw_all({draw.__name__: partial(draw, found) for draw in FIGURES}, out)
    page = render(Path(__file__).with_name(COMPARISON), **dict(found), images=images, findings=findings(found))
    write_text(out / COMPARISON, page)
    return found


def _runs_in(folders: Iterable[Path]) -> list[Path]:
    runs: dict[Path, Path] = {}
    for folder in folders:
        inside = [] if (folder / MANIFEST).exists() else sorted(path.parent for path in folder.glob(f"*/{MANIFEST}"))
        runs |= {run.resolve(): run for run in inside or [folder]}
    return list(runs.values())


def _describe(run: Run, model: lineages.Model) -> ComparedRun:
    checks, study = checks_among(run.traces), analyse(run, model.answers)
    traces = [trace for trace in fullest(run) if trace.condition == PLAIN and trace.id not in checks]
    effects, pooled = {row.family: row.effect for row in study.families}, curves(run, traces, pooled=True).curves
    return ComparedRun(
        name=model.name,
        run=str(run.path),
        traces=len(run.traces),
        prompted=run.manifest.protocol["kind"] == "prompted",
        max_thinking=run.manifest.sampling.max_thinking,
        **model.lineage.model_dump(),
        **{name: value for name, value in study if name in ComparedRun.model_fields},
        effects=effects,
        unpaired=[family for family in measures(model.answers) if family not in effects],
        curves={curve.family: PooledCurve(positions=curve.positions, rate=curve.rate) for curve in pooled},
    )


def _effect_rows(found: Comparison) -> Iterator[list[object]]:
    published = {(model.name, family): effect for model in found.paper for family, effect in model.effects.items()}
    for model in found.models:
        for row in model.families:
            ours, theirs = row.effect, published.get((model.name, row.family))
            yield [
                *(model.name, model.parameters, model.series, model.stage, model.step, model.baseline),
                *(row.dose, row.measure, row.family, row.format, row.items, row.before.value, row.after.value),
                *(ours.value, ours.low, ours.high),
                *((theirs.value, theirs.low, theirs.high) if theirs else (None, None, None)),
                *(ours.left_out, ours.traces),
            ]


def findings(found: Comparison) -> dict[str, list[str]]:
    """Returns the comparison in sentences, by section of its page."""
    models = found.models
    fits = {model.name: model.dose_response.model for model in models if model.dose_response}
    return {
        "effects": [*_tally(models), *_exceptions(models)],
        "paper": [paper.NOTES[model.name] for model in models if model.name in paper.NOTES],
        "hypotheses": [f"Across models. {sentence}" for sentence in verdicts(found.hypotheses)],
        "budgets": [f"{name}: {slopes(fit)}" for name, fit in fits.items() if fit],
        "training": [
            f"{line.series}: the literal rate goes with the step of RL at rho = {line.rl_steps.rho:.2f} "
            f"(p {phrases.p_value(line.rl_steps.p)})."
            for line in found.training
            if line.rl_steps
        ],
    }


def _exceptions(models: Sequence[ComparedRun]) -> Iterator[str]:
    """Names the families whose effect is not that of their run's usual thinking, or that have none."""
    for model in models:
        for row in model.families:
            if row.dose != model.top or Dose(row.dose).is_readout:
                yield f"In {model.name}, the effect on {row.family} is that of {phrases.dose_name(row.dose)}."
        if model.unpaired and model.top != model.baseline:
            yield (
                f"{model.name} gives no estimate for {phrases.listed(model.unpaired)}: no item has a plain answer both "
                f"with {phrases.dose_name(model.baseline)} and with more thinking."
            )


def _tally(models: Sequence[ComparedRun]) -> Iterator[str]:
    if all(model.top == model.baseline for model in models):
        yield "No run has two doses, and an effect takes two."
    for family in dict.fromkeys(family for model in models for family in model.effects):
        effects = [model.effects[family] for model in models if family in model.effects]
        signs, runs = list(map(phrases.direction, effects)), phrases.count(len(effects), "run")
        tally = f"{family}: a clear fall in {signs.count(-1)} and a clear rise in {signs.count(1)} of {runs}"
        note = phrases.left_out(*effects)
        yield f"{tally} ({note})." if note else f"{tally}."
