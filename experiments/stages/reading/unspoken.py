"""Is the reading on which a trace starts in the residuals, before any sentence has stated it?"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.storage.triggers import read_triggers
from secondthoughts.experiments.stages.cells import FEW_VALUES
from secondthoughts.experiments.stages.label.courses import starting_readings
from secondthoughts.experiments.stages.reading.result import StartSite, Unspoken
from secondthoughts.experiments.stages.reading.text import words_of
from secondthoughts.experiments.statistics import Estimate, Skipped
from secondthoughts.experiments.statistics.intervals import auc
from secondthoughts.probes.fitting.directions import angle, mean_difference
from secondthoughts.probes.fitting.ridge import Matrix
from secondthoughts.probes.fitting.stacking import Stack
from secondthoughts.probes.fitting.targets import Rows
from secondthoughts.probes.splits import FOLDS, distinct_thinking, without_test

FIRST_TOKENS = 8
OTHER_GROUPS, PROMPT_END, PROMPT_TEXT = "other groups", "the prompt's end", "the prompt's text"

StateAt = Callable[[Trace, int], np.ndarray]
"""A function that gives a trace's residual at some site, in a layer."""


def unspoken(run: Run, layers: Sequence[int], stated: Mapping[int, np.ndarray]) -> Unspoken | Skipped:
    """Probes for the starting reading at each site. `stated` has the stated reading's direction in each layer."""
    starts, thinking = starting_readings(run), distinct_thinking(t for t in run.traces if t.item.pragmatic)
    prompts = list({(trace.item.id, trace.condition): trace for trace in thinking}.values())
    known = [trace for trace in prompts if trace.id in starts]
    if (fewest := min(len({t.item.group for t in without_test(known) if starts[t.id] == s}) for s in (1, -1))) < FOLDS:
        return Skipped(
            skipped=f"It takes {FOLDS} item groups in which a true pair starts on each reading, and one has {fewest}."
        )
    rows = Rows(known, [trace.cuts[:1] for trace in known], np.array([[float(starts[trace.id])] for trace in known]))
    classes, middle, sites = rows.targets[:, 0] > 0, layers[len(layers) // 2], {}
    for name, state_at in _sites(run, known, layers).items():
        states = {layer: np.stack([state_at(trace, layer) for trace in known]) for layer in layers}
        sites[name] = StartSite(
            auc=_aucs(rows, states.values(), standardise=True),
            to_stated=angle(mean_difference([states[middle]], classes, 1.0 * rows.fitted), stated[middle]),
            along_stated=auc(classes, states[middle] @ stated[middle], rows.groups),
        )
    sites[PROMPT_TEXT] = StartSite(auc=_aucs(rows, [words_of(t.item.text for t in known)], standardise=False))
    counts = {"pragmatic": classes.sum(), "literal": (~classes).sum(), "unknown": len(prompts) - len(known)}
    return Unspoken(**counts, layer=middle, sites=sites)


def _sites(run: Run, traces: Sequence[Trace], layers: Sequence[int]) -> dict[str, StateAt]:
    places, sites = read_triggers(run), dict[str, StateAt]()
    if all(trace.id in places and set(layers) <= set(trace.layers_at("prompt")) for trace in traces):
        sites["the trigger word"] = lambda trace, layer: trace.residuals(layer, "prompt")[places[trace.id]]
    return sites | {PROMPT_END: Trace.first_state, "the first thinking tokens": _first_tokens}


def _first_tokens(trace: Trace, layer: int) -> Float[np.ndarray, " d_model"]:
    return trace.residuals(layer)[1 : FIRST_TOKENS + 1].mean(axis=0)


def _aucs(rows: Rows, features: Iterable[Matrix], *, standardise: bool) -> dict[str, Estimate]:
    """Returns the AUC on other item groups, and on each frame for a fit that saw neither it nor the group."""
    classes, frames = rows.targets[:, 0] > 0, rows.each(lambda trace: trace.item.extra.get("frame", ""))
    everywhere, names = np.ones(len(classes), bool), np.unique(frames).tolist()
    tests = {OTHER_GROUPS: (everywhere, everywhere)}
    if len(names) <= FEW_VALUES:
        tests |= {f"the frame {name}": (frames != name, frames == name) for name in names}
    found = {}
    for name, (learns, scored) in tests.items():
        if all(len(np.unique(classes[part])) == 2 for part in (scored, learns & rows.fitted)):
            stack = Stack[int](classes, rows.folds, learns)
            for index, feature in enumerate(features):
                stack.add(index, [feature], standardise)
            found[name] = auc(classes[scored], stack.combine().out_of_fold[scored], rows.groups[scored])
    return found
