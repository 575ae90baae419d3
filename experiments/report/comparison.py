"""`compare`: one report across runs, with the paper's figures beside them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import Dose
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.manifest import MANIFEST
from secondthoughts.experiments.display import figures as style
from secondthoughts.experiments.display import phrases
from secondthoughts.experiments.display.pages import render
from secondthoughts.experiments.report import paper
from secondthoughts.experiments.report.comparison_figures import FIGURES
from secondthoughts.experiments.report.document import write_hypotheses
from secondthoughts.experiments.stages.cells import checks_among, fullest
from secondthoughts.experiments.stages.curves.compute import curves
from secondthoughts.experiments.stages.hypotheses import Answers, analyse, lineages
from secondthoughts.experiments.stages.hypotheses import claims as hypotheses
from secondthoughts.experiments.stages.hypotheses.lineages import Model
from secondthoughts.experiments.stages.hypotheses.section import slopes, verdicts
from secondthoughts.experiments.stages.hypotheses.verdicts import judge
from secondthoughts.experiments.stages.results import plain
from secondthoughts.experiments.stages.tables import write_table
from secondthoughts.experiments.tracing.ratings import coded

COMPARISON = "compare.html"
Comparison = dict[str, Any]


def compare(folders: Sequence[str | Path], out: str | Path) -> Comparison:
    """Writes `compare.html`, `compare.json`, two tables and `figures/`. A folder is a run, or holds runs."""
    models: list[Model] = []
    out, rows = Path(out), []
    if (out / MANIFEST).exists():
        raise UserError(f"{out} is a run, whose own figures would be overwritten. Choose another --out.")
    for run in filter(lambda run: run.traces, map(Run.open, _runs_in(map(Path, folders)))):  # one at a time in memory
        name = run.manifest.model.name.rpartition("/")[2]
        name = str(run.path) if name in (model.name for model in models) else name
        models.append(Model(name, run.manifest.lineage, Answers.of(run := coded(run))))
        rows.append(_describe(run, models[-1]))
    if not models:
        raise UserError("None of these runs holds a finished trace.")
    across = judge(hypotheses.across_models(models))
    numbers = plain(
        {"models": rows, "paper": _paper(rows), "training": lineages.training(models), "hypotheses": across}
    )
    write_text(out / "compare.json", json.dumps(numbers, indent=1, ensure_ascii=False) + "\n")
    _write_tables(numbers, out)
    images = style.draw_all(FIGURES, numbers, out)
    page = render(COMPARISON, **numbers, images=images, findings=comparison_findings(numbers), say=phrases)
    write_text(out / COMPARISON, page)
    return numbers


def _runs_in(folders: Iterable[Path]) -> list[Path]:
    runs: dict[Path, Path] = {}
    for folder in folders:
        inside = [] if (folder / MANIFEST).exists() else sorted(path.parent for path in folder.glob(f"*/{MANIFEST}"))
        runs |= {run.resolve(): run for run in inside or [folder]}
    return list(runs.values())


def _paper(models: Sequence[phrases.Numbers]) -> list[phrases.Numbers]:
    """Without the figures for a family that in these runs only has the name of one of the paper's."""
    ours = {family for model in models for family in model["effects"]}
    classed = {family for model in models for families in model["classes"].values() for family in families}
    unrelated = ours - classed
    return [
        {**row, "effects": {family: effect for family, effect in row["effects"].items() if family not in unrelated}}
        for row in paper.paper_rows()
    ]


def _describe(run: Run, model: Model) -> dict[str, Any]:
    checks, study = checks_among(run.traces), analyse(run, model.answers)
    traces = [trace for trace in fullest(run) if trace.condition == PLAIN and trace.id not in checks]
    paired = {row["family"] for row in study["families"]}
    return {
        "name": model.name,
        "run": str(run.path),
        "traces": len(run.traces),
        "prompted": run.manifest.protocol["kind"] == "prompted",
        "max_thinking": run.manifest.sampling.max_thinking,
        **model.lineage.model_dump(),
        **{name: study[name] for name in ("baseline", "top", "measure", "families", "classes")},
        **{name: study[name] for name in ("dose_response", "hypotheses")},
        "effects": {row["family"]: row["effect"] for row in study["families"]},
        "unpaired": [family for family in model.answers.measures if family not in paired],
        "curves": {
            row["family"]: {"positions": row["positions"], "rate": row["rate"]}
            for row in curves(run, traces, pooled=True)
        },
    }


def _write_tables(numbers: Comparison, out: Path) -> None:
    parts, theirs = ("value", "low", "high"), {row["name"]: row["effects"] for row in numbers["paper"]}
    about = ("name", "parameters", "series", "stage", "step", "baseline")
    rows = (
        [
            *(*map(model.get, about), row["dose"], row["measure"], row["family"], row["format"], row["items"]),
            *(row["before"]["value"], row["after"]["value"], *map(row["effect"].get, parts)),
            *map(theirs.get(model["name"], {}).get(row["family"], {}).get, parts),
            *(row["effect"]["left_out"], row["effect"]["traces"]),
        ]
        for model in numbers["models"]
        for row in model["families"]
    )
    header = [
        "model",
        *about[1:],
        "top",
        "measure",
        "family",
        "format",
        "items",
        "before",
        "after",
        "effect",
        "low",
        "high",
    ]
    write_table(out / "effects.csv", [*header, "paper_effect", "paper_low", "paper_high", "left_out", "traces"], rows)
    each = {model["name"]: model["hypotheses"] for model in numbers["models"]}
    write_hypotheses(out / "hypotheses.csv", each | {"all": numbers["hypotheses"]})


def comparison_findings(numbers: Comparison) -> dict[str, list[str]]:
    models = numbers["models"]
    return {
        "effects": [*_tally(models), *_exceptions(models)],
        "paper": [paper.NOTES[model["name"]] for model in models if model["name"] in paper.NOTES],
        "hypotheses": [f"Across models. {sentence}" for sentence in verdicts(numbers["hypotheses"])],
        "budgets": [
            f"{one['name']}: {slopes(fit)}" for one in models if (fit := (one["dose_response"] or {}).get("model"))
        ],
        "training": [
            f"{row['series']}: the literal rate goes with the step of RL at rho = {trend['rho']:.2f} "
            f"(p {phrases.p_value(trend['p'])})."
            for row in numbers["training"]
            if (trend := row["rl_steps"])
        ],
    }


def _exceptions(models: Sequence[phrases.Numbers]) -> Iterator[str]:
    """The families whose effect is not that of their run's usual thinking, or that have none."""
    for model in models:
        for row in model["families"]:
            if row["dose"] != model["top"] or Dose(row["dose"]).is_readout:
                yield f"In {model['name']}, the effect on {row['family']} is that of {phrases.dose_name(row['dose'])}."
        if model["unpaired"] and model["top"] != model["baseline"]:
            yield (
                f"{model['name']} gives no estimate for {phrases.listed(model['unpaired'])}: no item has a plain "
                f"answer both with {phrases.dose_name(model['baseline'])} and with more thinking."
            )


def _tally(models: Sequence[phrases.Numbers]) -> Iterator[str]:
    if all(model["top"] == model["baseline"] for model in models):
        yield "No run has two doses, and an effect takes two."
    for family in dict.fromkeys(family for model in models for family in model["effects"]):
        effects = [model["effects"][family] for model in models if family in model["effects"]]
        signs, runs = list(map(phrases.direction, effects)), phrases.count(len(effects), "run")
        note = phrases.left_out({name: sum(effect[name] for effect in effects) for name in ("left_out", "traces")})
        tally = f"{family}: a clear fall in {signs.count(-1)} and a clear rise in {signs.count(1)} of {runs}"
        yield f"{tally} ({note})." if note else f"{tally}."
