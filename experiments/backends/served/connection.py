"""JSON over HTTP, to a server of open models."""

import os
from typing import Any, Self

import httpx

from secondthoughts.activations import UserError
from secondthoughts.experiments.backends import crew
from secondthoughts.experiments.backends.crew import Crew, PassingFailure, is_passing, retry_after
from secondthoughts.experiments.backends.secrecy import Secrets, public_address

KEY = "SECONDTHOUGHTS_SERVER_KEY"


class Refusal(UserError):
    """The server understood a request, and would answer it no better a second time."""


class Connection:
    def __init__(self, address: str) -> None:
        self.name = f"The server at {public_address(address)}"
        self.secrets, self.crew = Secrets(address), Crew()
        url, key = httpx.URL(address), os.environ.get(KEY, "").strip()
        self._client = httpx.Client(
            base_url=url.copy_with(path=url.path.rstrip("/").removesuffix("/v1"), query=None),
            params=url.params,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(crew.TIMEOUT_SECONDS, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),  # the crew bounds them
        )
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """A POST, or with no body a GET."""
        return self.crew.patiently(lambda: self._attempt(path, body))

    def _attempt(self, path: str, body: dict[str, Any] | None) -> Any:
        try:
            reply = self._client.request("GET" if body is None else "POST", path, json=body)
        except httpx.RequestError as error:
            message = f"{self.name} does not answer: {self.secrets.quote(error) or type(error).__name__}"
            # One that never answered is not restarting: the address is wrong.
            raise (PassingFailure(message) if self._has_answered else UserError(f"{message}.")) from None
        self._has_answered = True
        if not reply.is_success:
            message = f"{self.name} answered {path} with status {reply.status_code}: {self.secrets.quote(reply.text)}"
            # From these servers a 500 is a fault that the same request meets again.
            if is_passing(reply.status_code) and reply.status_code != 500:
                raise PassingFailure(message, retry_after(reply.headers))
            raise Refusal(f"{message}." + f" Set {KEY} to its key." * (reply.status_code in (401, 403)))
        try:
            return reply.json()
        except ValueError:
            raise UserError(f"{self.name} is neither vLLM nor llama.cpp: its answer to {path} is not JSON.") from None
