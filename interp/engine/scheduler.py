"""Who is in the packed batch, and what each reads in the next step."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from secondthoughts.activations import UserError
from secondthoughts.interp.engine.batch import Batch
from secondthoughts.interp.engine.drafts import Drafter
from secondthoughts.interp.engine.store import Lease, Store, pages_for
from secondthoughts.interp.engine.streams import EngineSettings, Reply, Stream, Task

MOST_GUESSES = 4


@dataclass(eq=False)
class _Prefix:
    """A start of many prompts, read and stored once."""

    tokens: tuple[int, ...]
    lease: Lease = field(default_factory=Lease)
    read: int = 0
    residuals: list[np.ndarray] = field(default_factory=list)

    def keep(self, residuals: np.ndarray) -> None:
        self.residuals.append(residuals.copy())


@dataclass(eq=False)
class _Seat:
    """A stream's place in the batch."""

    stream: Stream
    prefix: _Prefix
    lease: Lease
    learnt: int
    """How many of its tokens the drafter has seen."""


@dataclass
class Step:
    """A batch, and who gets each of its results."""

    batch: Batch = field(default_factory=Batch)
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
        self.store = Store(pages_for(settings.store_tokens) + 1)  # a prefix ends in a partly filled page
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
            shared = stream.task.shared
            need = pages_for(len(stream.tokens) - len(shared)) + (shared not in self._prefixes) * pages_for(len(shared))
            # A page to spare for each stream keeps evictions rare.
            if self._seats and need + len(self._seats) > self.store.free - self._pages_lacking():
                self._waiting.appendleft(stream)
                break
            stream.read = len(shared)
            prefix = self._prefixes.setdefault(shared, _Prefix(shared))
            self._seats.append(_Seat(stream, prefix, Lease(len(shared)), learnt=len(shared)))
        self._drop_idle_prefixes()

    def _unseat(self, seat: _Seat) -> None:
        self._seats.remove(seat)
        self.store.resize(seat.lease, 0)
        self._drop_idle_prefixes()

    def _drop_idle_prefixes(self) -> None:
        """Prefixes outlive their streams, for the next ones, until memory is short."""
        if self._pages_lacking() > self.store.free:
            for shared in self._prefixes.keys() - {seat.prefix.tokens for seat in self._seats}:
                self.store.resize(self._prefixes.pop(shared).lease, 0)

    def _lay_out(self) -> Step:
        step = Step()
        ready = [seat for seat in self._seats if seat.prefix.read == len(seat.prefix.tokens)]
        # Every ready stream gets a token; prefills and branches share what is left, oldest first.
        limit = self.settings.step_tokens
        for prefix in self._prefixes.values():
            if count := min(len(prefix.tokens) - prefix.read, max(limit - len(step.batch), 0)):
                self.store.resize(prefix.lease, prefix.read + count)
                tokens = prefix.tokens[prefix.read : prefix.read + count]
                step.recorders.append((prefix, step.batch.extend(prefix.lease, None, prefix.read, tokens)))
                prefix.read += count
        wanted = sum(s.stream.unread + len(s.stream.branches) * len(s.stream.task.branch) for s in ready)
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
        stream, batch = seat.stream, step.batch
        prefix = seat.prefix.lease if seat.prefix.tokens else None
        if stream.record_from < len(seat.prefix.tokens):
            stream.keep(np.concatenate(seat.prefix.residuals)[stream.record_from :])
        if count := min(stream.unread, max(limit - len(batch), 1)):
            start, stream.read = stream.read, stream.read + count
            self.store.resize(seat.lease, stream.read + len(guesses))
            rows = batch.extend(seat.lease, prefix, start, stream.tokens[start : stream.read] + guesses)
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
            rows = batch.branch(seat.lease, prefix, stream.branches.popleft(), stream.task.branch)
            step.branchers.append(stream)
            if nodes := stream.task.branch.recorded:
                step.recorders.append((stream.reply, [rows[node] for node in nodes]))
            step.scored_rows += (rows.start + stream.task.branch.scored).tolist()
