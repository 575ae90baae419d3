"""Progress on standard error: a bar in a terminal, a line now and then in a log."""

import time
from collections import Counter, deque
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from secondthoughts.experiments.display.terminal import duration, printable, say

SECONDS_BETWEEN_LINES = 30
RATE_SECONDS = 60


class Meter:
    """Counts the tokens that the model reads, and turns those that are left into time."""

    def __init__(self, traces: int, tokens: int, batch_size: int = 0, most_steps: int = 0) -> None:
        """Once the traces that are left fit in one batch, they take no more than `most_steps`."""
        self.traces, self.finished = traces, 0
        self._batch_size, self._steps_left = batch_size, most_steps
        self.expected, self.read = tokens, 0
        """`expected` is the estimate of all tokens, which a caller revises as traces finish."""
        console = Console(stderr=True)
        columns = BarColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self._in_terminal, self._task = console.is_terminal, self._bar.add_task("")
        self._start = self._last_line = time.monotonic()
        self._recent = deque([(self._start, 0)])

    def __enter__(self) -> Self:
        if self._in_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_terminal:
            self._bar.stop()
        seconds = time.monotonic() - self._start
        say(f"{self.finished} of {self.traces} traces in {duration(seconds)}, at {self.read / seconds:.0f} tokens/s.")

    def step(self, tokens: int) -> None:
        now = time.monotonic()
        self.read += tokens
        self._recent.append((now, self.read))
        while len(self._recent) > 2 and now - self._recent[1][0] > RATE_SECONDS:
            self._recent.popleft()
        then, read_then = self._recent[0]
        rate = max(self.read - read_then, 1) / max(now - then, 1e-3)
        # When the estimate is used up, the open traces have turned out long, and may well go on for a while.
        left = max(self.expected - self.read, 0.7 * self.read * (1 - self.finished / self.traces))
        if self.traces - self.finished <= self._batch_size:
            self._steps_left -= 1
            left = min(left, max(self._steps_left, 1) * (self.read - read_then) / (len(self._recent) - 1))
        line = f"{self.finished}/{self.traces} traces, {rate:.0f} tokens/s, about {duration(left / rate)} left"
        self._bar.update(self._task, description=line, completed=self.read, total=self.read + left)
        if not self._in_terminal and now - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(line)


class Board:
    """One view of many jobs: a bar for all, and one for each that is under way."""

    def __init__(self, totals: Mapping[str, int]) -> None:
        console, self._total = Console(stderr=True), sum(totals.values())
        names, states = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[state]}"))
        self._bars = Progress(names, BarColumn(), MofNCompleteColumn(), states, console=console, transient=True)
        self._all = self._bars.add_task("All traces", total=self._total, state="")
        self._tasks = {
            name: self._bars.add_task(printable(name), total=total, visible=False, state="")
            for name, total in totals.items()
        }
        self._made, self._states = dict.fromkeys(totals, 0), dict.fromkeys(totals, "waiting")
        self._totals, self._in_terminal = totals, console.is_terminal
        self._start = self._last_line = time.monotonic()
        self._first: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        if self._in_terminal:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_terminal:
            self._bars.stop()
        say(f"{self._line()}, in {duration(time.monotonic() - self._start)}.")

    def update(self, name: str, made: int, state: str) -> None:
        # What a lost worker had made and not yet stored is made again, and would count twice.
        self._made[name] = self._totals[name] if state == "done" else min(made, self._totals[name])
        self._states[name], done, now = state, sum(self._made.values()), time.monotonic()
        left = self._left(done, now)
        self._bars.update(self._tasks[name], completed=self._made[name], state=state, visible="work" in state)
        self._bars.update(self._all, completed=done, state=left)
        if not self._in_terminal and now - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(f"{self._line()}, {left}")

    def _left(self, done: int, now: float) -> str:
        """Timed from the first traces on, since loading a model says nothing of its speed."""
        if done and not self._first:
            self._first = now, done
        then, done_then = self._first or (now, done)
        if now - then < RATE_SECONDS or done <= done_then:
            return "starting"
        return f"about {duration((now - then) * (self._total - done) / (done - done_then))} left"

    def _line(self) -> str:
        states = Counter("at work" if "work" in state else state for state in self._states.values())
        return f"{sum(self._made.values())}/{self._total} traces; runs: " + ", ".join(
            f"{n} {s}" for s, n in states.items()
        )
