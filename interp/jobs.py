"""Units of work, and what they share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from secondthoughts.activations import Condition, Item, Sampling, Trace, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import most_thinking, sequence_of
from secondthoughts.interp.chat import PLAINLY, Chat
from secondthoughts.probes import Readout

Watcher = Callable[[str, float | None], None]
"""Called with each thinking token's text, and with the log-odds after it if an answer was forced there."""
Observer = Callable[[np.ndarray], None]
"""Called just before each call of a `Watcher`, with the residuals [layer, d_model] after that token."""


@dataclass(frozen=True)
class Job:
    """Doses of one item and seed that one token sequence serves: `natural` and its budgets, or any other dose alone."""

    item: Item
    seed: int
    doses: tuple[str, ...]
    prompt_ids: list[int]
    suffix_ids: list[int]
    option_ids: list[list[list[int]]]
    cap: int
    """The most thinking tokens: the run's cap, or fewer where the model's context would end first."""
    tail: int
    """The most tokens that can follow the thinking."""
    known: Trace | None = None
    """The longest stored trace of this sequence. It is read, and not generated again."""
    condition: str = PLAIN
    given: list[int] | None = None
    """Thinking that was made elsewhere. It is read in the place of the model's own, and the model only answers."""
    readout: Readout | None = None
    """It may stop the thinking, whose tokens are until then those of the dose `natural`."""
    under: Condition = PLAINLY
    begun: list[int] | None = None
    """The plain condition's thinking, which a condition that only ends it in another way reads again."""

    def limit(self, dose: str) -> int:
        return most_thinking(dose, self.cap)

    @property
    def most_thinking(self) -> int:
        return max(map(self.limit, self.doses))

    @property
    def most_tokens(self) -> int:
        return len(self.prompt_ids) + self.most_thinking + self.tail

    def uniforms(self, purpose: str, skip: int = 0) -> Iterator[float]:
        """The job's own random stream. Number t decides token t, whatever the batch and wherever a run resumed."""
        stream = PLAIN if repeats_plain(self.under) else self.condition
        generator = np.random.default_rng(int(digest([self.item.id, stream, self.seed, purpose]), 16))
        generator.random(skip)
        return iter(generator.random, None)


def repeats_plain(condition: Condition) -> bool:
    """Whether its thinking is, token for token, that of the plain condition."""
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
    """The work that is left after the `stored` traces, item by item, under the chat's condition.

    A readout's dose takes the place of `natural`.
    """
    condition = chat.condition
    sequences: dict[str, list[str]] = {}
    named = list(dict.fromkeys(map(chat.dose, doses)))
    if readout and "natural" not in named:
        raise UserError("A readout stops natural thinking, so the doses must have `natural` among them.")
    if readout and not any(map(readout.options_of, items)):
        raise UserError(f"This readout knows the options {list(readout.options)}, and no item has those.")
    for dose in (readout.dose if readout and dose == "natural" else dose for dose in named):
        sequences.setdefault(sequence_of(dose), []).append(dose)
    done: dict[tuple[str, str, int, str], list[Trace]] = {}
    for trace in stored:
        done.setdefault((trace.item.id, trace.condition, trace.seed, sequence_of(trace.dose)), []).append(trace)

    jobs = []
    for item in items:
        for sequence, wanted in sequences.items():
            prompt_ids, suffix_ids = chat.prompt_ids(item.prompt, sequence), chat.suffix_ids(sequence)
            option_ids = chat.option_ids(item.options, sequence)
            longest_option = max(len(ids) for spellings in option_ids for ids in spellings)
            tail = len(chat.closing_ids) + max(sampling.max_answer, len(suffix_ids) + longest_option)
            cap = min(sampling.max_thinking, context - len(prompt_ids) - tail)
            if cap < 1:
                raise UserError(
                    f"The prompt of item {item.id!r} has {len(prompt_ids)} tokens and its answer up to {tail}, "
                    f"which leaves no room to think in the model's {context} positions."
                )
            for seed in seeds:
                traces = done.get((item.id, condition.name, seed, sequence), [])
                known = max(traces, key=lambda t: (t.thinking_tokens, t.ending != "budget"), default=None)
                if left := tuple(dose for dose in wanted if all(trace.dose != dose for trace in traces)):
                    job = Job(
                        item,
                        seed,
                        left,
                        prompt_ids,
                        suffix_ids,
                        option_ids,
                        cap,
                        tail,
                        known,
                        condition.name,
                        under=condition,
                    )
                    if repeats_plain(condition) and (plain := done.get((item.id, PLAIN, seed, sequence))):
                        job = replace(job, begun=max((t.token_ids for t in plain), key=len)[: job.most_thinking])
                    jobs.append(replace(job, readout=readout) if readout and sequence == readout.dose else job)
    return jobs
