"""Rows that hold a chat: `messages`, a list under `prompt`, or a `system` column."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from secondthoughts.activations import UserError
from secondthoughts.activations.messages import SYSTEM, USER, Message, as_messages

FROM_NUMPY = "pandas writes a numpy array without its commas: apply `.tolist()` first, or save the table as Parquet."


def structure_in(cell: Any) -> Any:
    """Returns the list or object that a cell holds. A CSV file has it as text, which pandas writes as Python does."""
    if isinstance(cell, str) and cell.strip()[:1] in ("[", "{"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell.strip())
        if re.match(r"""\[\{["'](?:role|content)["']:""", cell.strip()):
            raise UserError(f"Its messages cannot be read. {FROM_NUMPY}")
    return cell


def is_chat(cell: Any) -> bool:
    found = structure_in(cell)
    return isinstance(cell, list | dict) or (isinstance(found, list) and any(map(_has_a_role, found)))


def _has_a_role(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "role" in entry


def split_chat(chat: Any, system: str = "") -> tuple[list[Message], str]:
    """Returns the messages before the user's last one, and that one's text."""
    messages = [Message(role, text.replace("\r\n", "\n")) for role, text in as_messages(structure_in(chat))]
    if not messages or messages[-1].role != USER:
        raise UserError("A chat has to end with the user's turn, which the model then answers.")
    if system and messages[0].role == SYSTEM:
        raise UserError("It has a system message both in its chat and under `system`. Keep one.")
    return [*([Message(SYSTEM, system)] if system else []), *messages[:-1]], messages[-1].content
