"""A bounded number of threads that send requests, wait when they are told to, and stop together."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

import tenacity

from secondthoughts.activations import UserError
from secondthoughts.experiments.display.terminal import duration, say

ATTEMPTS = 7
TIMEOUT_SECONDS = 900.0
LONGEST_WAIT = 900
"""A server that asks for more has run out of a quota, which the user should hear of."""
BACKOFF = tenacity.wait_exponential(max=60) + tenacity.wait_random(0, 1)

Work = TypeVar("Work")
Result = TypeVar("Result")


class TransientError(Exception):
    """A request failed in a way that the next one may not."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Cancelled(Exception):
    """Ends a thread's work because of another's failure, or of the user."""


def is_transient(status: int) -> bool:
    """Returns whether a request that got this HTTP status is worth sending again."""
    return status in (408, 409, 429) or (status >= 500 and status != 501)


def retry_after(headers: Mapping[str, str]) -> float:
    """Returns the seconds that a reply asks to wait. Its header gives them, or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return 0.0


class RequestPool:
    """Threads that send requests. A failure in one of them cancels the others."""

    def __init__(self) -> None:
        self._stopping = threading.Event()

    def run(self, do: Callable[[Work], None], works: Iterable[Work], size: int) -> None:
        """Calls `do` for each of the `works`, on `size` threads.

        After a failure or an interrupt nothing more is sent. Open requests are seen through: they are paid for.
        """

        def guarded(work: Work) -> None:
            try:
                with suppress(Cancelled):
                    do(work)
            except BaseException:
                self._stopping.set()
                raise

        pool = ThreadPoolExecutor(size, thread_name_prefix="request")
        try:
            for future in as_completed([pool.submit(guarded, work) for work in works]):
                future.result()
        except KeyboardInterrupt:
            self._stopping.set()
            say("Stopping once the open requests are answered. The same command resumes.")
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def raise_if_cancelled(self) -> None:
        if self._stopping.is_set():
            raise Cancelled

    def with_retries(self, request: Callable[[], Result]) -> Result:
        """Returns the result of `request`, which is called again after each transient error.

        LiteLLM's own retries ignore a `Retry-After` of over a minute, and would go past the cost cap.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, TransientError) and e.wait <= LONGEST_WAIT),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=BACKOFF + _as_asked,  # type: ignore[operator]
            before=lambda _: self.raise_if_cancelled(),
            sleep=self.sleep,
            reraise=True,
        )
        try:
            return retrying(request)
        except TransientError as failure:
            is_too_long = failure.wait > LONGEST_WAIT
            why = f"It asks to wait {duration(failure.wait)}" if is_too_long else f"It was tried {ATTEMPTS} times"
            raise UserError(f"{failure}. {why}; the same command resumes.") from None

    def sleep(self, seconds: float) -> None:
        self._stopping.wait(seconds)


def _as_asked(state: tenacity.RetryCallState) -> float:
    return getattr(state.outcome and state.outcome.exception(), "wait", 0)
