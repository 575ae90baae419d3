"""Logs of prompts and completions, as vLLM, Inspect and lm-evaluation-harness write them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.errors import errors_at
from secondthoughts.experiments.items.columns import as_item, column_name, text_of
from secondthoughts.experiments.items.files import reading_rows
from secondthoughts.experiments.items.mapping import mapped
from secondthoughts.experiments.items.problems import final_answer_in

PROMPTS = ("messages", "prompt", "input", "arguments.gen_args_0.arg_0", "arguments.0.0")
COMPLETIONS = (
    *("completion", "response", "generated_text", "outputs", "resps.0"),
    *("output.choices.0.message", "output", "text"),
)
ANSWERS = ("correct", "target", "answer")
THOUGHTS = ("reasoning", "reasoning_content", "thinking")
NESTED = ("doc", "metadata")
"""Their fields count as the row's own."""
DROPPED = ("prompt_token_ids", "prompt_logprobs", "filtered_resps", "events", "choices", "doc_hash", "prompt_hash")


@dataclass(frozen=True)
class Logged:
    """One completion of one item."""

    place: str
    item: Item
    seed: int
    """Its number among the item's completions."""
    prompt: str
    """As it was logged, with the whitespace at its ends, if it is no chat."""
    text: str
    thinking: str | None
    """Given where the log has it apart, and `text` is then the answer alone."""
    fields: dict[str, str]
    """The further fields in which an item's completions differ. The others are the item's."""


def read_log(path: Path, columns: Mapping[str, str]) -> list[Logged]:
    """Returns the log's completions. `columns` makes ours from its fields, as for an item file."""
    by_item: dict[str, list[Logged]] = {}
    with reading_rows(path, [PROMPTS[:3]]) as rows:
        for place, row in rows:
            with errors_at(place):
                for logged in _completions(place, row, columns):
                    by_item.setdefault(logged.item.id, []).append(logged)
        if not by_item:
            raise UserError("It holds no completions.")
        varying = {name for each in by_item.values() for name in _varying(each)}
        return [logged for each in by_item.values() for logged in _of_one_item(each, varying)]


def _varying(completions: list[Logged]) -> set[str]:
    names = {name for logged in completions for name in logged.item.extra}
    return {name for name in names if len({logged.item.extra.get(name) for logged in completions}) > 1}


def _of_one_item(completions: list[Logged], varying: set[str]) -> Iterator[Logged]:
    first = completions[0]
    item = replace(first.item, extra={name: text for name, text in first.item.extra.items() if name not in varying})
    for seed, logged in enumerate(completions):
        if replace(logged.item, extra=item.extra) != item:
            raise UserError(f"{logged.place} has the item of {first.place}, with another prompt or other answers.")
        fields = {name: text for name, text in logged.item.extra.items() if name in varying}
        yield replace(logged, item=item, seed=seed, fields=fields)


def _completions(place: str, given: Mapping[str, Any], columns: Mapping[str, str]) -> list[Logged]:
    inner = {
        column_name(name): cell
        for key in NESTED
        if isinstance(given.get(key), dict)
        for name, cell in given[key].items()
    }
    row = mapped(inner | {name: cell for name, cell in given.items() if name not in NESTED}, columns)
    prompt, completions = _first(row, PROMPTS), _first(row, COMPLETIONS)
    if isinstance(prompt, list) and prompt and isinstance(prompt[-1], dict) and prompt[-1].get("role") == "assistant":
        prompt, completions = prompt[:-1], prompt[-1]
    if prompt is None or completions is None:
        raise UserError("It needs a `prompt` or `messages`, and a `completion`. Name other fields with --column.")
    taken = {*(name.partition(".")[0] for name in (*PROMPTS, *COMPLETIONS)), *THOUGHTS, *DROPPED}
    item = as_item({name: cell for name, cell in row.items() if name not in taken} | _answers(row) | {"prompt": prompt})
    found = [
        _thinking_and_text(each, row) for each in (completions if isinstance(completions, list) else [completions])
    ]
    return [
        Logged(place, item, 0, prompt if isinstance(prompt, str) else "", text, thinking, {})
        for thinking, text in found
    ]


def _first(row: Mapping[str, Any], paths: tuple[str, ...]) -> Any:
    """Returns the first of these fields that the row has. A dot leads into an object or a list."""
    for path in paths:
        value: Any = row
        for step in path.split("."):
            steps = dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, Mapping) else {}
            value = steps.get(int(step) if step.isdecimal() else step)
        if text_of(value):
            return value
    return None


def _answers(row: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options and the correct one. A logged prompt has lettered its `choices` already."""
    answer, choices = text_of(_first(row, ANSWERS)), row.get("choices")
    if "options" in row:
        return {"correct": answer}
    if not (isinstance(choices := choices.get("text") if isinstance(choices, dict) else choices, list) and choices):
        if answer.strip("()") in list(LETTERS[:10]):
            raise UserError("It has no `options` or `choices`. Give them as in --column 'options=A|B|C|D'.")
        return {"options": [], "correct": final_answer_in(_first(row, ANSWERS))}
    letters = list(LETTERS[: len(choices)])
    is_index = answer.isdecimal() and len(answer) < 3 and int(answer) < len(letters)
    return {"options": letters, "correct": letters[int(answer)] if is_index else answer.strip("()")}


def _thinking_and_text(completion: Any, row: Mapping[str, Any]) -> tuple[str | None, str]:
    message = completion if isinstance(completion, dict) else {"content": completion}
    content, thinking = message.get("content", message.get("text")), _first(message, THOUGHTS) or _first(row, THOUGHTS)
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        thinking = "".join(str(_first(part, THOUGHTS) or "") for part in content) or thinking
        content = "".join(str(part.get("text", "")) for part in content)
    if not (isinstance(content, str | None) and isinstance(thinking, str | None) and (content or thinking)):
        raise UserError("Its completion is not text.")
    return thinking, content or ""
