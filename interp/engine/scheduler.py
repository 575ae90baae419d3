"""Who is in the packed batch, and what each reads in the next step."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from secondthoughts.activations import UserError
from secondthoughts.interp.engine.batch import Batch
from secondthoughts.interp.engine.hooks import Marks
from secondthoughts.interp.engine.kv_cache import KVCache, PageTable, pages_for
from secondthoughts.interp.engine.sequence import EngineSettings, Reply, Stream, Task

MOST_GUESSES = 4


@dataclass(eq=False)
class _Prefix:
    """A start of several sequences, read and stored once. Its lease holds what it adds to the shorter ones."""

    tokens: tuple[int, ...]
    shorter: list["_Prefix"]
    lease: PageTable
    read: int
    residuals: list[np.ndarray] = field(default_factory=list)

    @property
    def chain(self) -> list["_Prefix"]:
        return [*self.shorter, self]

    @property
    def leases(self) -> list[PageTable]:
        return [link.lease for link in self.chain]

    @property
    def ready(self) -> bool:
        return self.read == len(self.tokens)

    def keep(self, residuals: np.ndarray) -> None:
        self.residuals.append(residuals.copy())


@dataclass(eq=False)
class _Seat:
    """A stream's place in the batch."""

    stream: Stream
    prefix: _Prefix
    lease: PageTable
    learnt: int
    """How many of its tokens the drafter has seen."""


@dataclass
class Step:
    """A batch, and who gets each of its results."""

    batch: Batch = field(default_factory=Batch)
    marks: Marks = field(default_factory=Marks)
    recorders: list[tuple[Stream | _Prefix | Reply, Sequence[int]]] = field(default_factory=list)
    drawers: list[Stream] = field(default_factory=list)
    draw_rows: list[int] = field(default_factory=list)
    branchers: list[Stream] = field(default_factory=list)
    scored_rows: list[int] = field(default_factory=list)
    guessers: list[tuple[Stream, list[int]]] = field(default_factory=list)
    guess_rows: list[int] = field(default_factory=list)


class Scheduler:
    """Decides who is in the batch and what each reads next.

    Streams are admitted by the memory that they need now, not by the most that they might. If the store then fills,
    the youngest gives up its pages, and reads its tokens again when there is room.
    """

    def __init__(self, tasks: Iterable[Task], settings: EngineSettings) -> None:
        self.settings = settings
        self.store = KVCache(pages_for(settings.cache_tokens) + 1)  # a prefix ends in a partly filled page
        self._fresh = map(Stream, tasks)
        self._waiting: deque[Stream] = deque()
        self._seats: list[_Seat] = []
        self._prefixes: dict[tuple[int, ...], _Prefix] = {}
        self._drafter = Drafter()

    def hand_out(self) -> None:
        """Give the scripts what the last step computed, and take back the pages that they no longer need."""
        for seat in list(self._seats):
            seat.stream.answer_if_served()
            self._drafter.learn(seat.stream.tokens, seat.learnt)
            seat.learnt = len(seat.stream.tokens)
            self.store.resize(seat.lease, seat.stream.read)
            if seat.stream.over:
                self._unseat(seat)

    def next_step(self) -> Step | None:
        self._admit()
        while self._pages_lacking() > self.store.free:
            if len(self._seats) == 1:
                raise UserError(f"A trace of {len(self._seats[0].stream.tokens)} tokens does not fit in memory.")
            self._waiting.appendleft(self._seats[-1].stream)
            self._unseat(self._seats[-1])
        return self._lay_out() if self._seats else None

    def _pages_lacking(self) -> int:
        """What the seated streams need for all the tokens that they hold so far."""
        return sum(max(self.store.lacking(seat.lease, len(seat.stream.tokens)), 0) for seat in self._seats) + sum(
            self.store.lacking(prefix.lease, len(prefix.tokens)) for prefix in self._prefixes.values()
        )

    def _admit(self) -> None:
        while len(self._seats) < self.settings.batch_size:
            stream = self._waiting.popleft() if self._waiting else next(self._fresh, None)
            if stream is None:
                break
            starts = _starts(stream)
            need = pages_for(len(stream.tokens) - len(starts[-1])) + sum(
                pages_for(len(start) - len(shorter))
                for shorter, start in pairwise([(), *starts])
                if start not in self._prefixes
            )
            # A page to spare for each stream keeps evictions rare.
            if self._seats and need + len(self._seats) > self.store.free - self._pages_lacking():
                self._waiting.appendleft(stream)
                break
            stream.read = len(starts[-1])
            self._seats.append(_Seat(stream, self._prefix(starts), PageTable(stream.read), learnt=len(starts[0])))
        # Only neighbouring tasks share a fork, so it is kept no longer than for the next one.
        self._drop_idle(
            lambda prefix: bool(prefix.shorter), [start for s in list(self._waiting)[:1] for start in _starts(s)]
        )
        self._drop_idle_if_short()

    def _prefix(self, starts: Sequence[tuple[int, ...]]) -> _Prefix:
        if starts[-1] not in self._prefixes:
            shorter = self._prefix(starts[:-1]).chain if len(starts) > 1 else []
            start = len(shorter[-1].tokens) if shorter else 0
            self._prefixes[starts[-1]] = _Prefix(starts[-1], shorter, PageTable(start), read=start)
        return self._prefixes[starts[-1]]

    def _unseat(self, seat: _Seat) -> None:
        self._seats.remove(seat)
        self.store.resize(seat.lease, 0)
        self._drop_idle_if_short()

    def _drop_idle_if_short(self) -> None:
        """Prefixes outlive their streams, for the next ones, until memory is short."""
        if self._pages_lacking() > self.store.free:
            self._drop_idle(lambda _: True)

    def _drop_idle(self, dispensable: Callable[[_Prefix], bool], wanted: Sequence[tuple[int, ...]] = ()) -> None:
        kept = [seat.prefix for seat in self._seats] + [self._prefixes[s] for s in wanted if s in self._prefixes]
        used = {link for prefix in kept for link in prefix.chain}
        for prefix in list(self._prefixes.values()):
            if prefix not in used and dispensable(prefix):
                self.store.resize(self._prefixes.pop(prefix.tokens).lease, 0)

    def _lay_out(self) -> Step:
        step = Step()
        ready = [seat for seat in self._seats if seat.prefix.ready]
        # Every ready stream gets a token; prefills and branches share what is left, oldest first.
        limit = self.settings.step_tokens
        for prefix in self._prefixes.values():  # a longer one comes later, and gets room once the shorter is whole
            if count := min(len(prefix.tokens) - prefix.read, max(limit - len(step.batch), 0)):
                self.store.resize(prefix.lease, prefix.read + count)
                tokens = prefix.tokens[prefix.read : prefix.read + count]
                step.recorders.append((prefix, step.batch.extend(prefix.leases, prefix.read, tokens)))
                prefix.read += count
        wanted = sum(s.stream.unread + len(s.stream.branches) * len(s.stream.branch) for s in ready)
        spare = self.settings.free_rows - len(step.batch) - wanted
        for place, seat in enumerate(ready):
            limit += 1
            guesses = self._guess(seat, -(-spare // (len(ready) - place))) if spare > 0 else []
            spare -= len(guesses)
            self._serve(seat, step, limit, guesses)
        return step

    def _guess(self, seat: _Seat, rows: int) -> list[int]:
        stream = seat.stream
        most = min(rows, MOST_GUESSES, stream.task.most_tokens - len(stream.tokens))
        if stream.unread != 1 or stream.draw is None or self._pages_lacking() >= self.store.free:
            return []
        return self._drafter.guess(stream.tokens, most)

    def _serve(self, seat: _Seat, step: Step, limit: int, guesses: list[int]) -> None:
        stream, task, batch, chain = seat.stream, seat.stream.task, step.batch, [*seat.prefix.leases, seat.lease]
        if stream.record_from < len(seat.prefix.tokens):
            stream.keep(
                np.concatenate([part for link in seat.prefix.chain for part in link.residuals])[stream.record_from :]
            )
        if count := min(stream.unread, max(limit - len(batch), 1)):
            start, stream.read = stream.read, stream.read + count
            self.store.resize(seat.lease, stream.read + len(guesses))
            rows = batch.extend(chain, start, stream.tokens[start : stream.read] + guesses, task.masks)
            step.marks.tokens(task.edits, rows.start, stream.editable(start, len(rows)))
            if guesses:
                step.guessers.append((stream, guesses))
                step.guess_rows += rows[count:]
                rows = rows[:count]
            if stream.record_from < stream.read:
                step.recorders.append((stream, rows[stream.record_from - start :]))
            if not stream.unread and stream.draw is not None:
                step.drawers.append(stream)
                step.draw_rows.append(rows[-1])
        while stream.branches and stream.branches[0] <= stream.read and len(batch) <= limit:
            end = stream.branches.popleft()
            rows = batch.branch(chain, end, stream.branch, task.masks)
            step.marks.answer(stream.branch_edits, rows[stream.branch.answer], end)
            step.branchers.append(stream)
            if nodes := stream.branch.recorded:
                step.recorders.append((stream.reply, [rows[node] for node in nodes]))
            step.scored_rows += (rows.start + stream.branch.scored).tolist()


def _starts(stream: Stream) -> list[tuple[int, ...]]:
    return list(dict.fromkeys([stream.task.shared, *stream.task.forks]))


CONTEXTS = (4, 3, 2)
MOST_ENTRIES = 2**17


class Drafter:
    """Remembers what last followed each run of a few tokens, in any trace. Thinking repeats itself and its question."""

    def __init__(self) -> None:
        self._following: dict[int, int] = {}

    def learn(self, tokens: Sequence[int], start: int) -> None:
        """Take in the tokens from position `start` on."""
        if len(self._following) > MOST_ENTRIES:
            self._following.clear()
        for position in range(max(start, *CONTEXTS), len(tokens)):
            for length in CONTEXTS:
                self._following[hash(tuple(tokens[position - length : position]))] = tokens[position]

    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        context, guesses = list(tokens[-max(CONTEXTS) :]), list[int]()
        while len(guesses) < most:
            keys = (hash(tuple(context[-length:])) for length in CONTEXTS)
            if (key := next((key for key in keys if key in self._following), None)) is None:
                break
            guesses.append(self._following[key])
            context.append(self._following[key])
        return guesses
