"""Progress on standard error: a bar in a terminal, a line now and then in a log."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TextColumn

from secondthoughts.experiments.display.terminal import duration, printable, say

SECONDS_BETWEEN_LINES = 30
RATE_SECONDS = 60
Finished = TypeVar("Finished")


class _Bars:
    """Bars that are shown inside a `with` block, if standard error is a terminal."""

    def __init__(self, *columns: ProgressColumn) -> None:
        console = Console(stderr=True)
        self._bars = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self._in_terminal = console.is_terminal
        self._start = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._in_terminal:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_terminal:
            self._bars.stop()
        say(self._summary(time.monotonic() - self._start))

    def _summary(self, seconds: float) -> str:
        raise NotImplementedError

    def _log(self, line: str, now: float) -> None:
        if not self._in_terminal and now - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(line)


class Meter(_Bars):
    """Counts the tokens that a model reads, and turns those that are left into time. Threads may share one."""

    def __init__(self, traces: int, tokens: int) -> None:
        super().__init__(BarColumn(), TextColumn("{task.description}"))
        self.traces, self.finished = traces, 0
        self.expected, self.read = tokens, 0
        """`expected` is the estimate of all tokens, which a caller may revise as traces finish."""
        self._batch_size = self._steps_left = 0
        self._task, self._lock = self._bars.add_task(""), threading.Lock()
        self._recent = deque([(self._start, 0)])

    def limit_last_batch(self, batch_size: int, most_steps: int) -> None:
        """Notes that the traces which are left take no more than `most_steps`, once they fit in one batch."""
        self._batch_size, self._steps_left = batch_size, most_steps

    def finish(self) -> None:
        """Counts a finished trace."""
        with self._lock:
            self.finished += 1

    def count(self, results: Iterable[Finished]) -> Iterator[Finished]:
        """Yields the results, and counts each as a finished trace."""
        for result in results:
            yield result
            self.finish()

    def step(self, tokens: int) -> None:
        """Counts the tokens of one step of the model, and shows the time that is left."""
        with self._lock:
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
            self._bars.update(self._task, description=line, completed=self.read, total=self.read + left)
            self._log(line, now)

    def _summary(self, seconds: float) -> str:
        return f"{self.finished} of {self.traces} traces in {duration(seconds)}, at {self.read / seconds:.0f} tokens/s."


class SweepProgress(_Bars):
    """The progress of many runs: a bar for all, and one for each that is under way."""

    def __init__(self, totals: Mapping[str, int]) -> None:
        """`totals` has the number of traces to make, by the name of each run."""
        names, states = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[state]}"))
        super().__init__(names, BarColumn(), MofNCompleteColumn(), states)
        self._totals, self._total = totals, sum(totals.values())
        self._all = self._bars.add_task("All traces", total=self._total, state="")
        self._tasks = {
            name: self._bars.add_task(printable(name), total=total, visible=False, state="")
            for name, total in totals.items()
        }
        self._made, self._states = dict.fromkeys(totals, 0), dict.fromkeys(totals, "waiting")
        self._first: tuple[float, int] | None = None

    def update(self, name: str, made: int, state: str) -> None:
        """Notes how many traces a run has gained. Its `state` is `waiting`, `N at work`, `done` or `failed`."""
        # What a lost worker had made and not yet stored is made again, and would count twice.
        self._made[name] = self._totals[name] if state == "done" else min(made, self._totals[name])
        self._states[name], done, now = state, sum(self._made.values()), time.monotonic()
        left = self._left(done, now)
        self._bars.update(self._tasks[name], completed=self._made[name], state=state, visible="work" in state)
        self._bars.update(self._all, completed=done, state=left)
        self._log(f"{self._line()}, {left}", now)

    def _left(self, done: int, now: float) -> str:
        """The rate is timed from the first traces on, since loading a model says nothing of its speed."""
        if done and not self._first:
            self._first = now, done
        then, done_then = self._first or (now, done)
        if now - then < RATE_SECONDS or done <= done_then:
            return "starting"
        return f"about {duration((now - then) * (self._total - done) / (done - done_then))} left"

    def _line(self) -> str:
        states = Counter("at work" if "work" in state else state for state in self._states.values())
        runs = ", ".join(f"{count} {state}" for state, count in states.items())
        return f"{sum(self._made.values())}/{self._total} traces; runs: {runs}"

    def _summary(self, seconds: float) -> str:
        return f"{self._line()}, in {duration(seconds)}."
