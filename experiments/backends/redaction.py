"""Keeping keys out of runs, messages and logs."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from secondthoughts.activations import UserError

HIDDEN = "[hidden]"
SHORTEST_KEY = 8
"""Anything shorter is a placeholder such as `none`, and hiding it would garble ordinary words."""
SHORTEST_KEY_IN_PATH = 16
_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(?:_|$)", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:_BASE|_URL|_PROXY)$", re.IGNORECASE)
# A provider that turns a key down may quote only its two ends.
_KEY_LIKE = re.compile(r"\b(?:sk-|AIza)[\w*.-]{6,}|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^/\s]+(?=@)|(?<=key=)[^&\s'\"]+")


def public_address(address: str) -> str:
    """Returns the scheme, host and port, which are the parts of an address that hold no key."""
    try:
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise UserError("--server takes an address such as http://localhost:8000, with its http:// or https://.")


class Redactor:
    """Hides the keys in the environment, and whatever in an address could be one."""

    def __init__(self, address: str | None) -> None:
        keys = {value.strip() for name, value in os.environ.items() if _VARIABLE.search(name)}
        for url in (address or "", *(value for name, value in os.environ.items() if _ADDRESS.search(name))):
            keys |= _keys_in(url)
        keys |= {unquote(key) for key in keys}
        self._keys = sorted((key for key in keys if len(key) >= SHORTEST_KEY), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, HIDDEN)
        return text

    def quote(self, message: object, most: int = 400) -> str:
        """Returns another program's complaint on one line, without anything that so much as looks like a key."""
        return " ".join(self._scrubbed(str(message)).partition("Traceback (most")[0].split())[:most].rstrip(". ")

    def _scrubbed(self, text: str) -> str:
        return _KEY_LIKE.sub(HIDDEN, self.redact(text))

    @contextmanager
    def redacting_logs(self) -> Iterator[None]:
        """Hides the keys in every library's log records, inside the `with` block."""
        # A filter would hold for one logger or handler, whereas all records come from the one factory.
        make = logging.getLogRecordFactory()

        def scrubbed(*arguments: Any, **keywords: Any) -> logging.LogRecord:
            record = make(*arguments, **keywords)
            record.msg, record.args = self._scrubbed(logging.Formatter().format(record)), ()
            record.exc_info = record.exc_text = record.stack_info = None
            return record

        logging.setLogRecordFactory(scrubbed)
        try:
            yield
        finally:
            logging.setLogRecordFactory(make)


def _keys_in(address: str) -> set[str]:
    try:
        parts = urlsplit(address)
    except ValueError:
        return {address}
    in_path = {step for step in parts.path.split("/") if len(step) >= SHORTEST_KEY_IN_PATH}
    in_query = {pair.split("=", 1)[-1] for pair in parts.query.split("&")}
    return {parts.password or parts.username or ""} | in_path | in_query
