"""Continuous batching: which sequences are running, and which tokens each computes in the next step."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from secondthoughts.activations import UserError
from secondthoughts.interp.engine.batch import Batch
from secondthoughts.interp.engine.drafts import NgramProposer
from secondthoughts.interp.engine.hooks import BatchEdits
from secondthoughts.interp.engine.kv_cache import KVCache, PageTable, pages_for
from secondthoughts.interp.engine.recurrence import FIRST_STATE, SPARE_SLOTS
from secondthoughts.interp.engine.sequence import EngineSettings, Reply, SequenceState, Task, Tokens

MOST_DRAFT_TOKENS = 4


@dataclass(eq=False)
class _Prefix:
    """A prefix of several sequences, computed and cached once. Its pages hold what it adds to the shorter ones."""

    tokens: Tokens
    shorter: list["_Prefix"]
    page_table: PageTable
    num_computed: int
    residuals: list[np.ndarray] = field(default_factory=list)

    @property
    def chain(self) -> list["_Prefix"]:
        return [*self.shorter, self]

    @property
    def page_tables(self) -> list[PageTable]:
        return [link.page_table for link in self.chain]

    def record(self, residuals: np.ndarray) -> None:
        self.residuals.append(residuals.copy())


@dataclass(eq=False)
class _Allocation:
    """What a sequence holds while it is running."""

    prefix: _Prefix
    page_table: PageTable
    chain: list[PageTable]
    """The prefix's page tables, and then its own."""
    num_indexed: int
    """How many of its tokens the `NgramProposer` has seen."""
    num_read: int = 0
    """Where its last reading ended, which is where its recurrent state stands."""


@dataclass(eq=False)
class Step:
    """A batch, and who gets each of its results."""

    batch: Batch = field(default_factory=Batch)
    edits: BatchEdits = field(default_factory=BatchEdits)
    recording: list[tuple[SequenceState | _Prefix | Reply, Sequence[int]]] = field(default_factory=list)
    sampling: list[SequenceState] = field(default_factory=list)
    sample_rows: list[int] = field(default_factory=list)
    branching: list[SequenceState] = field(default_factory=list)
    scored_rows: list[int] = field(default_factory=list)
    drafts: list[tuple[SequenceState, list[int]]] = field(default_factory=list)
    draft_rows: list[int] = field(default_factory=list)
    sequences: list[SequenceState] = field(default_factory=list)
    prefixes: list[_Prefix] = field(default_factory=list)

    @property
    def recorded_rows(self) -> list[int]:
        return [row for _, rows in self.recording for row in rows] + self.draft_rows

    @property
    def logit_rows(self) -> list[int]:
        return self.sample_rows + self.scored_rows + self.draft_rows


class Scheduler:
    """Decides which sequences are running and what each computes next.

    Sequences are admitted by the memory that they need now, not by the most that they might. If the cache then fills,
    the youngest is preempted: it gives up its pages, and its tokens are computed again when there is room.

    A `recurrent` model has a state only after a sequence's last token. So its sequences stop at each branch, take no
    drafts, share just their first prefix, and are read again from there if they go back.
    """

    def __init__(self, tasks: Iterable[Task], settings: EngineSettings, *, recurrent: bool = False) -> None:
        self.settings, self.recurrent = settings, recurrent
        self._free_states = list(range(FIRST_STATE + 1, settings.batch_size + SPARE_SLOTS)) if recurrent else []
        self.cache = KVCache(pages_for(settings.cache_tokens) + 1)  # a prefix ends in a partly filled page
        self._incoming = map(SequenceState, tasks)
        self._waiting: deque[SequenceState] = deque()
        self._running: dict[SequenceState, _Allocation] = {}
        self._prefixes: dict[Tokens, _Prefix] = {}
        self._proposer = NgramProposer()
        self._in_flight: list[Step] = []
        """The steps that were scheduled, and whose results have not come back."""

    def schedule(self) -> Step | None:
        """Returns the next step. None means that an earlier one has to come back first, or else that all is done."""
        if len(self._in_flight) >= self._turns:
            return None
        room = self._admit()
        while room < 0 and self._pages_lacking() > self.cache.free:
            if self._in_flight:
                return None
            self._preempt(next(reversed(self._running)))
        step = self._build_step()
        if not (step.sequences or step.prefixes):
            return None
        self._in_flight.append(step)
        return step

    @property
    def _turns(self) -> int:
        return 2 if len(self._running) >= self.settings.overlap_from else 1

    def postprocess(self, step: Step) -> None:
        """Gives the scripts what a step computed, and takes back the pages that they no longer need."""
        self._in_flight.remove(step)
        may_draft = len(self._running) < self.settings.free_rows
        for seq in step.sequences:
            seq.advance()
            allocation = self._running[seq]
            if may_draft:
                self._proposer.index(seq.tokens, allocation.num_indexed)
                allocation.num_indexed = len(seq.tokens)
            if step.drafts or seq.num_computed < allocation.num_read:
                self.cache.resize(allocation.page_table, seq.num_computed)
            if seq.finished:
                self._free(seq)
        if any(seq.finished for seq in step.sequences):
            self._evict_if_short()

    def _pages_lacking(self) -> int:
        """Returns how many more pages the running sequences and the prefixes need for the tokens that they have."""
        of_sequences = [held.page_table.lacking(len(seq.tokens)) for seq, held in self._running.items()]
        of_prefixes = [prefix.page_table.lacking(len(prefix.tokens)) for prefix in self._prefixes.values()]
        return sum(pages for pages in of_sequences if pages > 0) + sum(of_prefixes)

    def _admit(self) -> int:
        """Starts the sequences that fit, and returns how many pages are left over at the least."""
        room = self.cache.free - self._pages_lacking()
        while len(self._running) < self.settings.batch_size:
            seq = self._waiting.popleft() if self._waiting else next(self._incoming, None)
            if seq is None:
                break
            prefixes = seq.task.prefixes[:1] if self.recurrent else seq.task.prefixes
            need = pages_for(len(seq.tokens) - len(prefixes[-1])) + sum(
                pages_for(len(tokens) - len(shorter))
                for shorter, tokens in pairwise([(), *prefixes])
                if tokens not in self._prefixes
            )
            # A page to spare for each sequence keeps preemptions rare.
            if (self._running and need + len(self._running) > room) or self._lacks_states(prefixes):
                self._waiting.appendleft(seq)
                break
            room, seq.num_computed = room - need, len(prefixes[-1])
            prefix, page_table = self._prefix(prefixes), self._new_table(seq.num_computed)
            self._running[seq] = _Allocation(prefix, page_table, [*prefix.page_tables, page_table], len(prefixes[0]))
        # Only neighbouring tasks share a prefix that extends another, so it is kept no longer than for the next task.
        roots = [tokens for tokens, prefix in self._prefixes.items() if not prefix.shorter]
        if len(roots) < len(self._prefixes):
            self._evict_idle(keep=[*roots, *(self._waiting[0].task.prefixes if self._waiting else ())])
        if room < 0:
            self._evict_if_short()
        return room

    def _lacks_states(self, prefixes: Sequence[Tokens]) -> bool:
        """Returns whether there are too few slots for the recurrent states of another sequence and of its prefix."""
        if not self.recurrent:
            return False
        if len(self._free_states) < (needed := 1 + (prefixes[0] not in self._prefixes)):
            self._evict_idle(keep=prefixes)
        return len(self._free_states) < needed

    def _new_table(self, start: int) -> PageTable:
        return PageTable(start, state=self._free_states.pop() if self.recurrent else None)

    def _release(self, table: PageTable) -> None:
        self.cache.resize(table, 0)
        if table.state is not None:
            self._free_states.append(table.state)

    def _prefix(self, prefixes: Sequence[Tokens]) -> _Prefix:
        """Returns the cached form of the last of these prefixes, and adds those that are not cached yet."""
        if prefixes[-1] not in self._prefixes:
            shorter = self._prefix(prefixes[:-1]).chain if len(prefixes) > 1 else []
            start = len(shorter[-1].tokens) if shorter else 0
            self._prefixes[prefixes[-1]] = _Prefix(prefixes[-1], shorter, self._new_table(start), num_computed=start)
        return self._prefixes[prefixes[-1]]

    def _preempt(self, seq: SequenceState) -> None:
        if len(self._running) == 1:
            raise UserError(f"A trace of {len(seq.tokens)} tokens does not fit in memory.")
        self._waiting.appendleft(seq)
        self._free(seq)
        self._evict_if_short()

    def _free(self, seq: SequenceState) -> None:
        self._release(self._running.pop(seq).page_table)

    def _evict_if_short(self) -> None:
        # Prefixes outlive their sequences, for the next ones, until memory is short.
        if self._pages_lacking() > self.cache.free:
            self._evict_idle()

    def _evict_idle(self, keep: Sequence[Tokens] = ()) -> None:
        """Frees the prefixes that neither a running sequence nor any of `keep` begins with."""
        kept = {allocation.prefix for allocation in self._running.values()}
        kept |= {self._prefixes[tokens] for tokens in keep if tokens in self._prefixes}
        used = {link for prefix in kept for link in prefix.chain}
        for prefix in list(self._prefixes.values()):
            if prefix not in used:
                self._release(self._prefixes.pop(prefix.tokens).page_table)

    def _build_step(self) -> Step:
        step = Step()
        if not self._running:
            return step
        busy = {member for other in self._in_flight for member in (*other.sequences, *other.prefixes)}
        whole = {prefix for prefix in self._prefixes.values() if prefix.num_computed == len(prefix.tokens)} - busy
        ready = [seq for seq, held in self._running.items() if held.prefix in whole and seq not in busy]
        step.sequences = ready = ready[: -(-len(self._running) // self._turns)]
        # Every ready sequence gets a token; prefills and branches share what is left, oldest first.
        limit = self.settings.step_tokens
        for prefix in self._prefixes.values():  # a longer one comes later, and gets room once the shorter is whole
            start = prefix.num_computed
            if count := min(len(prefix.tokens) - start, max(limit - step.batch.rows, 0)):
                prefix.num_computed += count
                self.cache.resize(prefix.page_table, prefix.num_computed)
                rows = step.batch.extend(prefix.page_tables, start, prefix.tokens[start : prefix.num_computed])
                step.recording.append((prefix, rows))
                step.prefixes.append(prefix)
        spare = self.settings.free_rows - step.batch.rows
        spare -= sum(seq.num_pending + len(seq.branches) * len(seq.branch) for seq in ready[: max(spare, 0)])
        for place, seq in enumerate(ready):
            limit += 1
            draft = self._draft(seq, -(-spare // (len(ready) - place))) if spare > 0 else []
            spare -= len(draft)
            self._add_sequence(seq, step, limit, draft)
        return step

    def _draft(self, seq: SequenceState, rows: int) -> list[int]:
        if self.recurrent or seq.num_pending != 1 or seq.draw is None or self._pages_lacking() >= self.cache.free:
            return []
        return self._proposer.propose(seq.tokens, min(rows, MOST_DRAFT_TOKENS, seq.task.most_tokens - len(seq.tokens)))

    def _add_sequence(self, seq: SequenceState, step: Step, limit: int, draft: list[int]) -> None:
        """Adds its pending tokens, its draft and its due branches to the step, as far as `limit` rows allow."""
        task, batch, held = seq.task, step.batch, self._running[seq]
        prefix, page_table, chain = held.prefix, held.page_table, held.chain
        if seq.record_from < len(prefix.tokens):
            seq.record(np.concatenate([part for link in prefix.chain for part in link.residuals])[seq.record_from :])
        stop = len(seq.tokens)
        if self.recurrent:
            stop = seq.branches[0] if seq.branches else stop
            if min(stop, seq.num_computed) < held.num_read:
                seq.num_computed = held.num_read = len(prefix.tokens)
        if count := min(stop - seq.num_computed, max(limit - batch.rows, 1)):
            start = seq.num_computed
            seq.num_computed = held.num_read = start + count
            self.cache.resize(page_table, seq.num_computed + len(draft))
            rows = batch.extend(chain, start, seq.tokens[start : seq.num_computed] + draft, task.masks)
            if seq.edits:
                step.edits.add_tokens(seq.edits, rows.start, seq.editable(start, len(rows)))
            if draft:
                step.drafts.append((seq, draft))
                step.draft_rows += rows[count:]
                rows = rows[:count]
            if seq.record_from < seq.num_computed:
                step.recording.append((seq, rows[seq.record_from - start :]))
            if not seq.num_pending and seq.draw is not None:
                step.sampling.append(seq)
                step.sample_rows.append(rows[-1])
        while seq.branches and seq.branches[0] <= seq.num_computed and batch.rows <= limit:
            if len(step.scored_rows) > self.settings.step_tokens // 2:  # rows of logits take much memory
                break
            end = seq.branches.pop(0)
            rows = batch.branch(chain, end, seq.branch, task.masks)
            step.edits.add_answer(seq.branch_edits, rows[seq.branch.answer], end)
            step.branching.append(seq)
            if nodes := seq.branch.recorded:
                step.recording.append((seq.reply, [rows[node] for node in nodes]))
            step.scored_rows += (rows.start + seq.branch.scored).tolist()
