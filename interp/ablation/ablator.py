"""Running arms on traces, in one batch that reads each untouched prefix once."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import torch
from torch.nn.functional import kl_div

from secondthoughts.activations import Arm, Intervention, ModelInfo, Recording, Sampling, Trace, UserError
from secondthoughts.activations.errors import validated
from secondthoughts.activations.intervention import Arms, as_arms
from secondthoughts.interp.ablation.activations import Place, place_of, read_activations
from secondthoughts.interp.ablation.fitting import FitOn, Fitter, saved_vector
from secondthoughts.interp.ablation.operations import patch_rows, patching, shift_of
from secondthoughts.interp.ablation.trials import Outcome, Trial
from secondthoughts.interp.engine import Edit, Task
from secondthoughts.interp.engine.hooks import BatchEdits, Change, editing, find_blocks, find_module
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS
from secondthoughts.interp.engine.sequence import Tokens
from secondthoughts.interp.generation.jobs import shared_prefixes
from secondthoughts.interp.generation.operations import change_of, head_columns
from secondthoughts.interp.generation.steering import check_sizes
from secondthoughts.interp.models.interfaces import plain_logits
from secondthoughts.interp.models.shape import Layers, Shape
from secondthoughts.interp.reasoner import OnStep, Reasoner
from secondthoughts.probes.fitting.directions import Stated

UNRELATED = (
    "Rinse the rice until the water runs clear, then cover it and let it simmer for twelve minutes. The ferry leaves "
    "the northern harbour at dawn and reaches the islands by noon, weather permitting. A triangle whose sides measure "
    "three, four and five has a right angle. To undo the last change, press the key twice and save the file again. "
    "In late autumn the geese gather on the flooded meadows before they fly south across the mountains."
)


def check_fit(intervention: Intervention, shape: Shape, info: ModelInfo | None) -> None:
    """Refuses what can be ruled out before a model's weights are loaded."""
    if intervention.operation == "block":
        return
    check_sizes(intervention, shape)
    saved_vector(intervention, info)


class Ablator:
    """Intervenes on a model's traces. Directions, erasers and means are fitted on `fit_on`.

    A patch finds its source by id among `fit_on`, `sources` and the traces that are intervened on. The directions
    `reading` and `answer` need `stated`: by trace id, an array with +1, -1 or 0 for what each sentence states.
    """

    def __init__(
        self,
        model: Reasoner,
        fit_on: Sequence[Trace] | FitOn = (),
        sources: Sequence[Trace] = (),
        stated: Stated | None = None,
    ) -> None:
        traces = [] if callable(fit_on) else list(fit_on)
        self.model, self.fitter = model, Fitter(model, fit_on if callable(fit_on) else lambda _: traces, stated or {})
        self._sources = {trace.id: trace for trace in (*traces, *sources)}
        self._changes: dict[Intervention, Change] = {}

    def run(
        self,
        traces: Trace | Sequence[Trace],
        arms: Arms,
        mode: str = "replay",
        *,
        layers: Layers = "none",
        cut_every: int = Recording().cut_every,
        batch_size: int | None = None,
        **sampling: Any,
    ) -> list[Outcome]:
        """Returns the outcome of every arm on every trace, trace by trace.

        `arms` are `Arm`s, `Intervention`s or their texts. For bare interventions, `mode` is `replay`, which reads the
        stored thinking again, or `fresh`, which thinks anew from the first change on. `layers` are recorded under the
        arm. `sampling` are fields of `Sampling`: with those that made a trace, an arm that changes nothing thinks it
        again.
        """
        traces = [traces] if isinstance(traces, Trace) else traces
        trials = [Trial(trace, arm) for trace, arm in product(traces, as_arms(arms, mode))]
        recording = validated(Recording, {"layers": self.model.shape.layers(layers), "cut_every": cut_every})
        outcomes = self.run_trials(trials, validated(Sampling, sampling), recording, batch_size=batch_size)
        found = {(outcome.before, outcome.arm): outcome for outcome in outcomes}
        return [found[trial.trace, trial.arm] for trial in trials]

    def run_trials(
        self,
        trials: Sequence[Trial],
        sampling: Sampling,
        recording: Recording,
        *,
        batch_size: int | None = None,
        on_step: OnStep | None = None,
    ) -> Iterator[Outcome]:
        """Yields each trial's outcome, in the order in which they finish."""
        if any(trial.masks for trial in trials) and not self.model.attends_only:
            why = "has recurrent layers" if self.model.shape.recurrent_layers else "takes the padded one"
            raise UserError(f"`block` needs the packed engine and attention in every layer, and this model {why}.")
        edits, finished = dict(zip(trials, self.edits(trials), strict=True)), deque[Outcome]()
        prefixes = prefixes_of(trials)
        lengths = {trial: trial.most_tokens(self.model, sampling) for trial in prefixes}
        tasks = (
            Task(
                trial.script(self.model, sampling, recording, finished.append),
                trial.branch,
                shared,
                lengths[trial],
                edits[trial],
                trial.masks,
            )
            for trial, shared in prefixes.items()
        )
        # Each further prefix ends in a partly filled page.
        padded = [lengths[trial] + PAGE_TOKENS * (len(shared) - 1) for trial, shared in prefixes.items()]
        shortest = [shared[0] for shared in prefixes.values()]
        yield from self.model.serve(tasks, finished, padded, shortest, sampling, recording, batch_size, on_step)

    def edits(self, trials: Sequence[Trial]) -> list[list[Edit]]:
        """Returns each trial's interventions, but for `block`, as the engine and both libraries apply them."""
        interventions = dict.fromkeys(edit for trial in trials for edit in trial.arm.interventions)
        info = self.model.info  # it reads the weights
        for intervention in interventions:
            check_fit(intervention, self.model.shape, info)
            if intervention.operation != "block":
                find_module(find_blocks(self.model.model), intervention.hook)
        self.model.check_traces({trial.trace for trial in trials})
        self.fitter.gather(interventions)
        patches = self._patches(trials)
        return [
            [
                Edit(edit.hook, span, patches[trial.trace, edit] if edit.operation == "patch" else self.change(edit))
                for edit, span in zip(trial.arm.interventions, trial.spans, strict=True)
                if edit.operation != "block"
            ]
            for trial in trials
        ]

    def change(self, intervention: Intervention) -> Change:
        """Returns the change of an operation that is the same in every trace."""
        # Interventions that differ only in their thinking tokens share a change, which a step then makes in one call.
        if place_of(intervention.span) == "trace":
            intervention = intervention.model_copy(update={"span": "trace"})
        if intervention not in self._changes:
            shift = shift_of(intervention, self.fitter)
            self._changes[intervention] = change_of(intervention, shift, self.model.shape.n_heads)
        return self._changes[intervention]

    def _patches(self, trials: Sequence[Trial]) -> dict[tuple[Trace, Intervention], Change]:
        known, n_heads = self._sources | {trial.trace.id: trial.trace for trial in trials}, self.model.shape.n_heads
        targets: dict[Place, dict[Trace, list[tuple[Trace, Intervention, dict[int, int]]]]] = {}
        for trace, patch in dict.fromkeys((trial.trace, edit) for trial in trials for edit in trial.arm.interventions):
            if patch.operation == "patch":
                source = source_of(patch, trace, known)
                by_source = targets.setdefault(place_of(patch.span), {})
                by_source.setdefault(source, []).append((trace, patch, patch_rows(patch, trace, source)))
        changes = {}
        for place, by_source in targets.items():
            hooks = sorted({patch.hook for patches in by_source.values() for _, patch, _ in patches})
            for source, activations in read_activations(self.model, list(by_source), hooks, place):
                for trace, patch, rows in by_source[source]:
                    values = activations[patch.hook][list(rows.values())]
                    values = values[:, head_columns(patch.heads, n_heads, values.shape[1])]
                    shift = patching(patch, dict(zip(rows, values, strict=True)))
                    changes[trace, patch] = change_of(patch, shift, n_heads)
        return changes


def source_of(patch: Intervention, trace: Trace, known: dict[str, Trace]) -> Trace:
    """Returns the trace from which a patch of `trace` takes its values."""
    if patch.source is not None and patch.source not in known:
        raise UserError(f"There is no trace {patch.source!r} to patch from. An id looks like {trace.id!r}.")
    return trace if patch.source is None else known[patch.source]


def prefixes_of(trials: Sequence[Trial]) -> dict[Trial, list[Tokens]]:
    """Returns the prefixes that each trial shares, shortest first. The trials of one trace come side by side."""
    by_trace: dict[Trace, list[Trial]] = {}
    for trial in trials:
        by_trace.setdefault(trial.trace, []).append(trial)
    prefixes = {}
    commons = shared_prefixes([(trace.prompt_ids, trace.dose) for trace in by_trace])
    for (trace, group), common in zip(by_trace.items(), commons, strict=True):
        tokens = tuple(trace.prompt_ids + trace.token_ids)
        longer = [tokens[:end] for end in sorted({trial.untouched for trial in group}) if end > len(common)]
        for trial in group:
            prefixes[trial] = [prefix for prefix in (common, *longer) if len(prefix) <= trial.untouched] or [()]
    return prefixes


def tokens_for(trials: Sequence[Trial]) -> int:
    """Returns about how many tokens the model reads for these trials, with each shared prefix counted once."""
    links = {link for prefixes in prefixes_of(trials).values() for link in pairwise([(), *prefixes])}
    return sum(len(prefix) - len(shorter) for shorter, prefix in links) + sum(trial.tokens for trial in trials)


def has_divergence(arm: Arm) -> bool:
    """Returns whether the arm applies to any text. Patches, sentences and the answer position need a trace."""
    return all(edit.operation not in ("patch", "block") and edit.span != "answer" for edit in arm.interventions)


@torch.inference_mode()
def divergence(ablator: Ablator, arm: Arm) -> float:
    """Returns the mean KL divergence of the next token in nats on unrelated text, with the arm on all but token 0."""
    model = ablator.model.model
    ids = ablator.model.chat.encode(UNRELATED)[: ablator.model.shape.context]
    edits, changed = BatchEdits(), range(1, len(ids))
    edits.add_tokens([Edit(edit.hook, changed, ablator.change(edit)) for edit in arm.interventions], 0, range(len(ids)))

    def logprobs(edits: BatchEdits) -> torch.Tensor:
        with editing(find_blocks(model), edits):
            return plain_logits(model, ids)[1:].log_softmax(-1, dtype=torch.float32)

    return float(kl_div(logprobs(edits), logprobs(BatchEdits()), reduction="batchmean", log_target=True))
