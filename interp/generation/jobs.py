"""Jobs: the token sequences that a run still lacks, and the prefixes that their prompts share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, takewhile

import numpy as np

from secondthoughts.activations import Condition, Item, Sampling, Trace, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import NATURAL, Dose
from secondthoughts.interp.engine.sequence import Tokens
from secondthoughts.interp.generation import short_answers
from secondthoughts.interp.generation.steering import Steer
from secondthoughts.interp.models.chat import PLAIN_CONDITION, Chat
from secondthoughts.interp.models.options import forcing_tokens
from secondthoughts.probes import Readout

Watcher = Callable[[str, float | None], None]
"""Called with each thinking token's text, and with the log-odds after it if an answer was forced there."""
Observer = Callable[[np.ndarray], None]
"""Called just before each call of a `Watcher`, with the residuals [layer, d_model] after that token."""
SHORT_ANSWER = 64
"""In a short context, thinking is capped so that an answer of this many tokens still fits."""
LONGER_BY, FEWEST_SHARING = 64, 8
"""A prefix beyond that of a whole dose is kept apart if it adds so many tokens, for so many different prompts."""


@dataclass(frozen=True)
class Job:
    """Doses of one item and seed that one token sequence serves: `natural` and its budgets, or any other dose alone."""

    item: Item
    seed: int
    doses: tuple[Dose, ...]
    prompt_ids: list[int]
    suffix_ids: list[int]
    option_ids: list[list[list[int]]]
    cap: int
    """The most thinking tokens: the run's cap, or fewer where the model's context would end first."""
    tail: int
    """The most tokens that can follow the thinking."""
    context: int
    """The model's positions, at whose end an answer is cut off whatever its limit."""
    known: Trace | None = None
    """The longest stored trace of this sequence. It is read, and not generated again."""
    condition: str = PLAIN
    given: list[int] | None = None
    """Thinking that was made elsewhere. It is read in the place of the model's own, and the model only answers."""
    given_answer: list[int] | None = None
    """With `given`, the answer that was made there too, up to the end of its turn. Empty if none was reached."""
    readout: Readout | None = None
    """It may stop the thinking, whose tokens are until then those of the dose `natural`."""
    under: Condition = PLAIN_CONDITION
    begun: list[int] | None = None
    """The plain condition's thinking, which a condition that only ends it in another way reads again."""
    unfinished: Trace | None = None
    """A stored trace, the same under each of the doses. The job only goes on with its answer, and decides it."""
    waits: bool = False
    """It builds on traces that other jobs are to make or finish, so it is planned again after them."""
    steers: tuple[Steer, ...] = ()
    """Interventions beside those of its condition."""

    @property
    def most_thinking(self) -> int:
        if self.unfinished:
            return self.unfinished.thinking_tokens
        return max(dose.most_thinking(self.cap) for dose in self.doses)

    @property
    def most_tokens(self) -> int:
        return min(len(self.prompt_ids) + self.most_thinking + self.tail, self.context)

    @cached_property
    def forcing_tokens(self) -> int:
        """How many tokens the model reads for a forced answer."""
        scoring = forcing_tokens(self.suffix_ids, self.option_ids)
        return 2 * scoring if self.item.is_free else scoring  # a short answer takes about as many again

    def scored_like(self, trace: Trace) -> "Job":
        """Returns the job with a stored trace's suffix and option tokens, so that one curve has one measure."""
        return replace(self, suffix_ids=trace.suffix_ids, option_ids=trace.option_ids)

    def uniforms(self, purpose: str, skip: int = 0) -> Iterator[float]:
        """Returns the job's random stream. Number t decides token t, whatever the batch and wherever a run resumed."""
        stream = PLAIN if repeats_plain(self.under) or self.under.only_steers else self.condition
        generator = np.random.default_rng(int(digest([self.item.id, stream, self.seed, purpose]), 16))
        generator.random(skip)
        return iter(generator.random, None)


def repeats_plain(condition: Condition) -> bool:
    """Returns whether the condition's thinking is, token for token, that of the plain condition."""
    return (
        bool(condition.stop_phrase)
        and condition.changes_only_thinking
        and not (condition.opening or condition.prompted)
    )


def plan_jobs(
    chat: Chat,
    items: Sequence[Item],
    doses: Iterable[str | int],
    seeds: Sequence[int],
    sampling: Sampling,
    context: int,
    stored: Iterable[Trace] = (),
    readout: Readout | None = None,
) -> list[Job]:
    """Returns the work that is left after the `stored` traces, item by item, under the chat's condition.

    A readout's dose takes the place of `natural`.
    """
    condition = chat.condition
    sequences: dict[Dose, list[Dose]] = {}
    named = list(dict.fromkeys(map(chat.dose, doses)))
    if readout and NATURAL not in named:
        raise UserError("A readout stops natural thinking, so the doses must have `natural` among them.")
    if readout and all(readout.options_of(item) is None for item in items):
        knows = f"the options {list(readout.options)}" if readout.options else "questions of another kind"
        raise UserError(f"This readout knows {knows}, and no item has those.")
    for dose in (Dose(readout.dose) if readout and dose == NATURAL else dose for dose in named):
        sequences.setdefault(dose.sequence, []).append(dose)
    done: dict[tuple[str, str, int, str], list[Trace]] = {}
    for trace in stored:
        done.setdefault((trace.item.id, trace.condition, trace.seed, trace.dose.sequence), []).append(trace)

    jobs = []
    for item in items:
        for sequence, wanted in sequences.items():
            template = _job_template(chat, item, sequence, sampling, context)
            for seed in seeds:
                traces = done.get((item.id, condition.name, seed, sequence), [])
                if not (left := tuple(dose for dose in wanted if all(trace.dose != dose for trace in traces))):
                    continue
                job = replace(template, seed=seed, doses=left, waits=repeats_plain(condition))
                if known := max(traces, key=lambda t: (t.thinking_tokens, t.ending != "budget"), default=None):
                    job = replace(job.scored_like(known), known=known)
                    job = replace(job, waits=job.waits or known.status.awaits_answer(sampling.max_answer))
                if repeats_plain(condition) and (plain := done.get((item.id, PLAIN, seed, sequence))):
                    job = replace(job, begun=max((t.token_ids for t in plain), key=len)[: job.most_thinking])
                jobs.append(replace(job, readout=readout) if readout and sequence == readout.dose else job)
    return jobs


def plan_answers(
    chat: Chat, conditions: Mapping[str, Condition], stored: Iterable[Trace], sampling: Sampling, context: int
) -> list[Job]:
    """Returns a job for each stored answer that was cut off below today's limit, or that is not yet decided."""
    alike: dict[str, list[Trace]] = {}
    for trace in stored:
        if trace.status.awaits_answer(sampling.max_answer) and not trace.is_steered:
            # A budget that holds the whole of the natural trace is a copy of it, and gets the same answer.
            alike.setdefault(digest(trace.export() | {"trace": "", "dose": ""}), []).append(trace)
    jobs = []
    for copies in alike.values():
        trace, doses = copies[0], tuple(copy.dose for copy in copies)
        under = chat.under(conditions.get(trace.condition, PLAIN_CONDITION))
        job = _job_template(under, trace.item, trace.dose, sampling, context)
        job = replace(job, seed=trace.seed, doses=doses, prompt_ids=trace.prompt_ids, condition=trace.condition)
        jobs.append(replace(job, unfinished=trace))
    return jobs


def _job_template(chat: Chat, item: Item, sequence: Dose, sampling: Sampling, context: int) -> Job:
    """Returns what the jobs of one item and token sequence share. It has no doses yet."""
    prompt_ids, suffix_ids = chat.prompt_ids(item, sequence), chat.suffix_ids(sequence, free=item.is_free)
    option_ids = chat.option_ids(item, sequence)
    if item.is_free:
        forcing = len(suffix_ids) + max(_longest(option_ids), short_answers.MOST_TOKENS)
        asking = len(chat.asking_free_ids) + short_answers.MOST_TOKENS
    else:
        forcing = len(suffix_ids) + _longest(option_ids)
        asking = len(chat.asking_ids) + _longest(chat.asked_option_ids(item)) if sampling.max_answer else 0
    least_tail = len(chat.closing_ids) + max(min(sampling.max_answer, SHORT_ANSWER), forcing)
    tail = len(chat.closing_ids) + max(sampling.max_answer + asking, forcing)
    if (cap := min(sampling.max_thinking, context - len(prompt_ids) - least_tail)) < 1:
        raise UserError(
            f"The prompt of item {item.id!r} has {len(prompt_ids)} tokens and its answer up to {least_tail}, "
            f"which leaves no room to think in the model's {context} positions."
        )
    job = Job(item, 0, (), prompt_ids, suffix_ids, option_ids, cap, tail, context)
    return replace(job, condition=chat.condition.name, under=chat.condition)


def _longest(option_ids: list[list[list[int]]]) -> int:
    return max((len(ids) for sequences in option_ids for ids in sequences), default=0)


def shared_prefixes(prompts: Sequence[tuple[Sequence[int], Dose]]) -> list[Tokens]:
    """Returns for each prompt, given with its dose, a prefix that many others have too, short of its last token."""
    keys = [(dose.sequence, tuple(prompt[:-1])) for prompt, dose in prompts]
    prefixes = {
        (sequence, prompt): prefix
        for sequence, group in groupby(sorted(set(keys)), lambda key: key[0])
        for prompt, prefix in _prefixes([prompt for _, prompt in group])
    }
    return [prefixes[key] for key in keys]


def _prefixes(ordered: list[Tokens]) -> Iterator[tuple[Tokens, Tokens]]:
    """Yields each sorted prompt with its prefix. Examples or a long preamble come before only some questions."""
    of_all = _common(ordered)
    for _, group in groupby(ordered, lambda prompt: prompt[: len(of_all) + LONGER_BY]):
        alike = list(group)
        prefix = _common(alike) if len(alike) >= FEWEST_SHARING else of_all
        yield from ((prompt, prefix) for prompt in alike)


def _common(ordered: list[Tokens]) -> Tokens:
    pairs = zip(ordered[0], ordered[-1], strict=False)
    return tuple(token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
