"""Running arms on traces, in one batch that reads each untouched start once."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from secondthoughts.activations import Arm, Intervention, ModelInfo, Recording, Sampling, Trace, UserError
from secondthoughts.activations.errors import validated
from secondthoughts.activations.intervention import Arms, as_arms
from secondthoughts.interp.ablation.activations import place_of, read_states
from secondthoughts.interp.ablation.fitting import FitOn, Material, head_columns, own_vector, saved_vector
from secondthoughts.interp.ablation.operations import change_of, patch_rows, patching, shift_of
from secondthoughts.interp.ablation.trials import Outcome, Trial
from secondthoughts.interp.engine import Edit, PackedEngine, Task
from secondthoughts.interp.engine.hooks import Change, Marks, editing, find_blocks, locate
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS
from secondthoughts.interp.generation.jobs import shared_prefixes
from secondthoughts.interp.models.checkpoint import Layers, Shape
from secondthoughts.interp.reasoner import Reasoner


def check_fit(intervention: Intervention, shape: Shape, info: ModelInfo | None) -> None:
    """Refuses what can be ruled out before a model's weights are loaded."""
    if intervention.operation == "block":
        return
    shape.layers(intervention.hook.layer)
    if absent := [head for head in intervention.heads if not 0 <= head < shape.n_heads]:
        raise UserError(f"There is no head {absent[0]}: this model has heads 0 to {shape.n_heads - 1}.")
    saved_vector(intervention, info)
    vector = own_vector(intervention)
    if vector is not None and intervention.hook.kind != "attn.hook_z" and len(vector) != shape.d_model:
        raise UserError(f"The direction has {len(vector)} numbers, and {intervention.site} has {shape.d_model}.")


class Ablator:
    """Intervenes on a model's traces. Directions, erasers and means are fitted on `fit_on`.

    A patch finds its source by id among `fit_on`, `sources` and the traces that are intervened on.
    """

    def __init__(self, model: Reasoner, fit_on: Sequence[Trace] | FitOn = (), sources: Sequence[Trace] = ()) -> None:
        traces = [] if callable(fit_on) else list(fit_on)
        self.model, self.material = model, Material(model, fit_on if callable(fit_on) else lambda _: traces)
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
        """Every arm on every trace, trace by trace. `mode` is for bare interventions.

        `sampling` are fields of `Sampling`. With those that made a trace, an arm that changes nothing thinks it again.
        """
        all_arms = as_arms(arms, mode)
        trials = [
            Trial(trace, arm) for trace in ([traces] if isinstance(traces, Trace) else traces) for arm in all_arms
        ]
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
        on_step: Callable[[int], None] | None = None,
    ) -> Iterator[Outcome]:
        """In the order in which they finish."""
        if any(trial.masks for trial in trials) and not isinstance(self.model.engine, PackedEngine):
            raise UserError(f"`block` needs the packed engine, and for this model {self.model.why_not_packed}.")
        edits, finished = dict(zip(trials, self.edits(trials), strict=True)), deque[Outcome]()
        starts = shared_plan(trials)
        lengths = [trial.most_tokens(self.model, sampling) for trial in starts]
        tasks = (
            Task(
                trial.script(self.model, sampling, recording, finished.append),
                trial.branch,
                shared,
                length,
                tuple(forks),
                edits[trial],
                trial.masks,
            )
            for (trial, (shared, *forks)), length in zip(starts.items(), lengths, strict=True)
        )
        # Each fork ends in a partly filled page.
        room = [length + PAGE_TOKENS * (len(own) - 1) for length, own in zip(lengths, starts.values(), strict=True)]
        shared_alone = [own[0] for own in starts.values()]
        yield from self.model.serve(tasks, finished, room, shared_alone, sampling, recording, batch_size, on_step)

    def edits(self, trials: Sequence[Trial]) -> list[list[Edit]]:
        """Each trial's interventions, but for `block`, as the engine and both libraries apply them."""
        interventions = dict.fromkeys(one for trial in trials for one in trial.arm.interventions)
        info = self.model.info  # it reads the weights
        for one in interventions:
            check_fit(one, self.model.shape, info)
            if one.operation != "block":
                locate(find_blocks(self.model.model), one.hook)
        self.model.check_traces({trial.trace for trial in trials})
        self.material.gather(interventions)
        patches = self._patches(trials)
        return [
            [
                Edit(one.hook, span, patches[trial.trace, one] if one.operation == "patch" else self.change(one))
                for one, span in zip(trial.arm.interventions, trial.spans, strict=True)
                if one.operation != "block"
            ]
            for trial in trials
        ]

    def change(self, intervention: Intervention) -> Change:
        """Of an operation that is the same in every trace."""
        if intervention not in self._changes:
            shift = shift_of(intervention, self.material)
            self._changes[intervention] = change_of(intervention, shift, self.model.shape.n_heads)
        return self._changes[intervention]

    def _patches(self, trials: Sequence[Trial]) -> dict[tuple[Trace, Intervention], Change]:
        known, n_heads = self._sources | {trial.trace.id: trial.trace for trial in trials}, self.model.shape.n_heads
        takers: dict[Any, dict[Trace, list[tuple[Trace, Intervention, dict[int, int]]]]] = {}
        for trace, one in dict.fromkeys((t.trace, i) for t in trials for i in t.arm.interventions):
            if one.operation == "patch":
                source = source_of(one, trace, known)
                own = takers.setdefault(place_of(one.span), {}).setdefault(source, [])
                own.append((trace, one, patch_rows(one, trace, source)))
        changes = {}
        for place, sources in takers.items():
            hooks = sorted({one.hook for own in sources.values() for _, one, _ in own})
            for source, states in read_states(self.model, list(sources), hooks, place):
                for trace, one, rows in sources[source]:
                    values = states[one.hook][list(rows.values())]
                    values = values[:, head_columns(one.heads, n_heads, values.shape[1])]
                    changes[trace, one] = change_of(one, patching(one, dict(zip(rows, values, strict=True))), n_heads)
        return changes


def source_of(patch: Intervention, trace: Trace, known: dict[str, Trace]) -> Trace:
    if patch.source is not None and patch.source not in known:
        raise UserError(f"There is no trace {patch.source!r} to patch from. An id looks like {trace.id!r}.")
    return trace if patch.source is None else known[patch.source]


def shared_plan(trials: Sequence[Trial]) -> dict[Trial, list[tuple[int, ...]]]:
    """The trials with each trace's side by side, and for each the starts that it shares, shortest first."""
    by_trace: dict[Trace, list[Trial]] = {}
    for trial in trials:
        by_trace.setdefault(trial.trace, []).append(trial)
    plan = {}
    commons = shared_prefixes([(trace.prompt_ids, trace.dose) for trace in by_trace])
    for (trace, own), common in zip(by_trace.items(), commons, strict=True):
        tokens = tuple(trace.prompt_ids + trace.token_ids)
        forks = [tokens[:end] for end in sorted({trial.untouched for trial in own}) if end > len(common)]
        for trial in own:
            plan[trial] = [start for start in (common, *forks) if len(start) <= trial.untouched] or [()]
    return plan


def tokens_for(trials: Sequence[Trial]) -> int:
    """About how many the model reads."""
    links = {
        (start, len(shorter))
        for starts in shared_plan(trials).values()
        for shorter, start in zip([(), *starts], starts, strict=False)
    }
    return sum(len(start) - known for start, known in links) + sum(trial.tokens for trial in trials)


UNRELATED = (
    "Rinse the rice until the water runs clear, then cover it and let it simmer for twelve minutes. The ferry leaves "
    "the northern harbour at dawn and reaches the islands by noon, weather permitting. A triangle whose sides measure "
    "three, four and five has a right angle. To undo the last change, press the key twice and save the file again. "
    "In late autumn the geese gather on the flooded meadows before they fly south across the mountains."
)


def has_divergence(arm: Arm) -> bool:
    """Patches and blocked sentences exist only in a trace, and the answer position only after one."""
    return all(one.operation not in ("patch", "block") and one.span != "answer" for one in arm.interventions)


@torch.inference_mode()
def divergence(ablator: Ablator, arm: Arm) -> float:
    """The mean KL divergence of the next token in nats, with the arm on every token but the first."""
    model = ablator.model.model
    ids = ablator.model.chat.encode(UNRELATED)[: ablator.model.shape.context]
    marks, changed = Marks(), range(1, len(ids))
    marks.tokens([Edit(one.hook, changed, ablator.change(one)) for one in arm.interventions], 0, range(len(ids)))

    def logprobs(marks: Marks) -> torch.Tensor:
        with editing(find_blocks(model), marks):
            logits = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits
        return logits[0, 1:].log_softmax(-1, dtype=torch.float32)

    return float(torch.nn.functional.kl_div(logprobs(marks), logprobs(Marks()), reduction="batchmean", log_target=True))
