"""The messages of a chat."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from secondthoughts.activations.errors import UserError

SYSTEM, USER, ASSISTANT = ROLES = "system", "user", "assistant"
SHAPE = '{"role": "user", "content": "..."}'


class Message(NamedTuple):
    """One turn of a chat. Its role is `system`, `user` or `assistant`."""

    role: str
    content: str


def as_messages(given: Any) -> tuple[Message, ...]:
    """Returns messages that are given as chat APIs have them, or as pairs. A system message can only be the first."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise UserError(f"Messages are a list of objects such as {SHAPE}.")
    messages = tuple(_as_message(entry, number) for number, entry in enumerate(given, start=1))
    if any(message.role == SYSTEM for message in messages[1:]):
        raise UserError("A chat has at most one system message, which comes first.")
    return messages


def _as_message(entry: Any, number: int) -> Message:
    if isinstance(entry, Mapping):
        if entry.get("tool_calls"):
            raise UserError(f"Message {number} calls a tool, and only text can be put to the model.")
        entry = entry.get("role"), entry.get("content")
    if not (isinstance(entry, list | tuple) and len(entry) == 2 and None not in entry):
        raise UserError(f"Message {number} is not an object such as {SHAPE}.")
    role, content = entry
    if role not in ROLES:
        raise UserError(f"Message {number} has the role {role!r}. The roles are {', '.join(ROLES)}.")
    if isinstance(content, list) and all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
        content = "".join(str(part.get("text", "")) for part in content)
    if not isinstance(content, str):
        raise UserError(f"The content of message {number} is not text.")
    return Message(role, content)


def with_system(system: str | None, messages: Iterable[Message]) -> list[Message]:
    """Returns the chat under a system message. If it has one already, that follows in the same message."""
    chat = list(messages)
    if system is None:
        return chat
    own = [chat.pop(0).content] if chat and chat[0].role == SYSTEM else []
    return [Message(SYSTEM, "\n\n".join(filter(None, [system, *own]))), *chat]


def as_transcript(messages: Iterable[Message]) -> str:
    """Returns a chat as one text, in which a lone question stands as it is."""
    chat = list(messages)
    return chat[0].content if len(chat) == 1 else "\n\n".join(f"{role.capitalize()}: {text}" for role, text in chat)
