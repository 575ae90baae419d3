"""What a closed model's run has cost, and the cap on it. One cap holds for a run and its rater."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import filelock
from pydantic import BaseModel, Field

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import RunBusy
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.folder import MANIFEST
from secondthoughts.experiments.backends.closed.gateway import ApiModel
from secondthoughts.experiments.items.ratings import RATINGS

SPENDING, LOCK = "spending.json", ".spending-lock"
FRAMING_TOKENS = 128
"""More than a provider puts around one message."""


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"


@dataclass(frozen=True)
class Prices:
    """Dollars for a million tokens."""

    read: float
    written: float

    def cost(self, read: float, written: float) -> float:
        return (read * self.read + written * self.written) / 1e6

    def worst(self, text: str, most_tokens: int) -> float:
        """Returns the most that a request can cost. No tokenizer makes more tokens of a text than it has bytes."""
        return self.cost(len(text.encode()) + FRAMING_TOKENS, most_tokens)


def prices_of(model: ApiModel, given: tuple[float, float] | None) -> Prices:
    """Returns the prices that the user gave, or else LiteLLM's."""
    if given:
        if not all(0 <= price < math.inf for price in given):
            raise UserError(f"--prices are dollars, 0 or more, and not {given[0]},{given[1]}.")
        return Prices(*given)
    names = "input_cost_per_token", "output_cost_per_token", "output_cost_per_reasoning_token"
    read, *written = (1e6 * (model.facts.get(name) or 0) for name in names)
    if not max(written):
        raise UserError(
            f"LiteLLM has no prices for {model.name}. Give the dollars for a million tokens in and out, "
            "as in --prices 1.25,10, or --prices 0,0 if it is free."
        )
    return Prices(read, max(written))


class Spending(BaseModel):
    """What a run has cost, as it is kept in `spending.json`."""

    answered: float = Field(default=0, ge=0)
    """Dollars for the replies that came."""
    unanswered: float = Field(default=0, ge=0)
    """The most that those requests can have cost which were sent, and whose replies never came."""
    tokens_read: int = 0
    tokens_written: int = 0
    answered_by: list[str] = []
    """The provider's names for the model. There are several if it was replaced while the run was made."""
    rater: "Spending | None" = None
    """What its raters have cost. That is kept here, so that it still counts once a rater's folder is removed."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            spending = cls.model_validate_json((folder / SPENDING).read_bytes())
        except FileNotFoundError:
            spending = cls()
        except ValueError:
            raise UserError(f"{folder / SPENDING} is damaged. Without it, the run's cost is counted from 0.") from None
        if not spending.rater and (folder / RATINGS / SPENDING).is_file():  # where runs of format 1 keep it
            spending.rater = cls.read(folder / RATINGS)
        return spending

    @property
    def total(self) -> float:
        """The dollars in all, with those of its raters."""
        return self.answered + self.unanswered + (self.rater.total if self.rater else 0)


@dataclass
class Bill:
    """The cost of one request. Unless `dollars` is set, it is taken to have cost the most that it could."""

    dollars: float | None = None
    tokens_read: int = 0
    tokens_written: int = 0
    model: str = ""


class CostCap:
    """Holds a run and its rater to one cap, across threads, commands and kills. It spends while it is `held`."""

    def __init__(self, folder: Path, cap: float) -> None:
        """`folder` is the run that gets the answers. A rater's is paid for by the run that it rates."""
        folder = folder.resolve()
        self._is_rater = folder.name == RATINGS and (folder.parent / MANIFEST).is_file()
        self.folder, self.cap = folder.parent if self._is_rater else folder, cap
        self._open: list[float] = []
        self._overrun: tuple[float, float] | None = None
        """What a reply cost, and the lesser amount that was reserved for it."""
        self._changed = threading.Condition()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Takes the sole right to spend, and reads what the run has cost."""
        try:
            # A run and its rater are written under a lock each, and so could otherwise spend the same room at once.
            lock = filelock.FileLock(self.folder / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise RunBusy(f"Another process is paying for {self.folder}. Let it finish, or stop it.") from None
        with lock:
            self.spending = Spending.read(self.folder)
            yield

    def _share_of(self, spending: Spending) -> Spending:
        """Returns the part of a run's spending that these requests are entered in."""
        if not self._is_rater:
            return spending
        spending.rater = spending.rater or Spending()
        return spending.rater

    @contextmanager
    def reserving(self, worst: float) -> Iterator[Bill]:
        """Reserves the most that a request can cost, and yields its bill to fill in.

        It waits while open requests, which mostly cost less than their worst, keep this one from fitting.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._fits(worst) or not self._open)
            if self._overrun:
                cost, reserved = map(dollars, self._overrun)
                raise UserError(
                    f"A reply cost {cost}, though {reserved} was the most that it should have, so --max-cost cannot "
                    "be kept. If the provider's token limit does not cover the thinking, raise --max-answer by as "
                    f"many tokens as the model may think. If it has surcharges, give --prices. {self.folder} keeps "
                    "every answer."
                )
            if not self._fits(worst):
                raise UserError(
                    f"The run has cost {dollars(self.spending.total)}, and the next request may cost {dollars(worst)}, "
                    f"which would pass --max-cost {self.cap:g}. {self.folder} keeps every answer, and the same "
                    "command with a higher cap resumes."
                )
            self._save([*self._open, worst])
            self._open.append(worst)
        bill = Bill()
        try:
            yield bill
        finally:
            with self._changed:
                self._open.remove(worst)
                self._changed.notify_all()
                self._enter(bill, worst)
                self._save(self._open)

    def _fits(self, worst: float) -> bool:
        return not worst or self.spending.total + sum(self._open) + worst <= self.cap

    def _enter(self, bill: Bill, worst: float) -> None:
        spending = self._share_of(self.spending)
        if bill.dollars is None:
            spending.unanswered += worst
        else:
            spending.answered += bill.dollars
            if bill.dollars > worst and not math.isclose(bill.dollars, worst):
                self._overrun = bill.dollars, worst
        spending.tokens_read += bill.tokens_read
        spending.tokens_written += bill.tokens_written
        spending.answered_by = sorted({*spending.answered_by, bill.model} - {""})

    def _save(self, reserved: list[float]) -> None:
        """On disk an open request counts as unanswered, which it is if the process is killed now."""
        stored = self.spending.model_copy(deep=True)
        self._share_of(stored).unanswered += sum(reserved)
        write_text(self.folder / SPENDING, stored.model_dump_json(indent=2, exclude_none=True) + "\n")
