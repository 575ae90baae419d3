"""JSON over HTTP, to a server of open models."""

import os
from typing import Any

import httpx

from secondthoughts.activations import UserError
from secondthoughts.experiments.backends.pool import (
    TIMEOUT_SECONDS,
    RequestPool,
    TransientError,
    is_transient,
    retry_after,
)
from secondthoughts.experiments.backends.redaction import Redactor, public_address

KEY = "SECONDTHOUGHTS_SERVER_KEY"


class RequestRejected(UserError):
    """The server understood a request, and would answer it no better a second time."""


class Connection:
    """An HTTP client that tries again after a transient error, and keeps keys out of its messages."""

    def __init__(self, address: str) -> None:
        self.name = f"The server at {public_address(address)}"
        self.redactor, self.pool = Redactor(address), RequestPool()
        url, key = httpx.URL(address), os.environ.get(KEY, "").strip()
        self._client = httpx.Client(
            base_url=url.copy_with(path=url.path.rstrip("/").removesuffix("/v1"), query=None),
            params=url.params,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),  # the pool bounds them
        )
        self._has_answered = False

    def close(self) -> None:
        self._client.close()

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Returns the JSON of the reply to a POST, or with no body to a GET."""
        return self.pool.with_retries(lambda: self._attempt(path, body))

    def _attempt(self, path: str, body: dict[str, Any] | None) -> Any:
        try:
            reply = self._client.request("GET" if body is None else "POST", path, json=body)
        except httpx.RequestError as error:
            message = f"{self.name} does not answer: {self.redactor.quote(error) or type(error).__name__}"
            # One that never answered is not restarting: the address is wrong.
            raise (TransientError(message) if self._has_answered else UserError(f"{message}.")) from None
        self._has_answered = True
        if not reply.is_success:
            message = f"{self.name} answered {path} with status {reply.status_code}: {self.redactor.quote(reply.text)}"
            # From these servers a 500 is a fault that the same request meets again.
            if is_transient(reply.status_code) and reply.status_code != 500:
                raise TransientError(message, retry_after(reply.headers))
            advice = f" Set {KEY} to its key." if reply.status_code in (401, 403) else ""
            raise RequestRejected(f"{message}.{advice}")
        try:
            return reply.json()
        except ValueError:
            raise UserError(f"{self.name} is neither vLLM nor llama.cpp: its answer to {path} is not JSON.") from None
