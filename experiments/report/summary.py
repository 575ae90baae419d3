"""Every number of the report, as `summary.json` holds them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.ablation.result import load_ablations
from secondthoughts.experiments.stages.cells import by, groups_of, reading_of
from secondthoughts.experiments.stages.curves.compute import curves
from secondthoughts.experiments.stages.effects.compute import effects
from secondthoughts.experiments.stages.hypotheses import analyse
from secondthoughts.experiments.stages.results import load_result, plain
from secondthoughts.experiments.stages.ruler.compute import agreement
from secondthoughts.experiments.statistics.intervals import share
from secondthoughts.experiments.tracing.ratings import coded, coded_by, rating_item

Summary = dict[str, Any]
LOW_MASS = 0.5


def summarise(run: Run) -> Summary:
    run = coded(run)
    manifest, doses = run.manifest, by(lambda trace: trace.dose, run.traces)
    open_answers = [trace for trace in run.traces if rating_item(trace)]
    about = {
        "model": manifest.model.model_dump(),
        "prompted": manifest.protocol["kind"] == "prompted",
        "reading": reading_of(run.traces),
        "closed": manifest.is_closed,
        "incomplete": sum(not (trace.has_curve or trace.item.is_open) for trace in run.traces),
        "open": {"answers": len(open_answers), "coded": sum(bool(t.answer) for t in open_answers), "by": coded_by(run)},
        "sampling": manifest.sampling.model_dump(),
        "cut_every": manifest.recording.cut_every,
        "layers": run.layers,
        "dtypes": sorted({trace.dtype for trace in run.traces}),
        "items": len({trace.item.id for trace in run.traces}),
        "groups": len(set(groups_of(run.traces))),
        "families": len({trace.item.family for trace in run.traces}),
        "traces": len(run.traces),
        "withdrawn": len(run.withdrawn),
        "labels": sorted({item.extra["labels"] for item in run.items if "labels" in item.extra}),
    }
    return plain(
        {
            "run": about,
            "doses": [{"dose": dose} | _health(doses[dose]) for dose in run.doses],
            "effects": effects(run),
            "effects_by_format": [row for row in effects(run, by_format=True) if row["format"]],
            "curves": curves(run),
            "study": analyse(run),
            "ruler": agreement(run),
            "ablate": load_ablations(run),
        }
        | {stage: load_result(run, stage) for stage in ("probe", "locate", "readout")}
    )


def _health(traces: Sequence[Trace]) -> dict[str, Any]:
    """What can make a dose's numbers mean less than they seem to."""
    committed = [trace for trace in traces if trace.answer]
    both = [trace for trace in committed if trace.has_curve]
    lengths = [trace.tokens_spent for trace in traces if not np.isnan(trace.tokens_spent)]
    masses = np.concatenate([[], *(trace.option_mass for trace in traces if trace.has_curve)])
    return {
        "traces": len(traces),
        "endings": dict(Counter(trace.ending for trace in traces)),
        "thinking_tokens": np.quantile(lengths or [np.nan], [0.1, 0.5, 0.9]),
        "committed": len(committed),
        "cut_off": sum(trace.cut_off_at is not None for trace in traces),
        "coded_by_model": sum(trace.coded_by == "model" for trace in committed),
        "agreeing": sum(trace.answer == trace.forced_answer for trace in both),
        "agreement": share([trace.answer == trace.forced_answer for trace in both], groups_of(both)),
        "median_option_mass": np.median(masses) if len(masses) else None,
        "cuts": len(masses),
        "low_mass_cuts": int((masses < LOW_MASS).sum()),
    }
