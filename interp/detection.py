"""Finding a model's thinking protocol by rendering its chat template in several ways and comparing."""

import re
from pathlib import Path
from typing import Any

from secondthoughts.activations import UserError
from secondthoughts.interp.protocol import PROMPTED, Mode, Protocol, render, template_of

_THINK = Protocol(opener="<think>\n", closer="</think>", before_closer="\n", after_closer="\n\n")

# Text in a template, and the markers that it gives away. The first match counts.
SIGNS: list[tuple[str, Protocol]] = [
    (
        "<|channel|>analysis",
        Protocol(
            opener="<|channel|>analysis<|message|>", closer="<|end|><|start|>assistant<|channel|>final<|message|>"
        ),
    ),
    ("[THINK]", Protocol(opener="[THINK]", closer="[/THINK]")),
    ("<response></response>", Protocol(opener="<think>", closer="</think>", after_closer="<response>")),
    ("<thought>", Protocol(opener="<thought>\n", closer="</thought>", before_closer="\n", after_closer="\n\n")),
    ("<think>", _THINK),
    ("</think>", _THINK),
    # Phi-4-mini-reasoning writes <think> blocks although its template never names them.
    ("Your name is Phi, an AI math expert", _THINK),
]

# Pairs of modes, thinking on and off.
VARIABLE_SWITCHES = [
    (Mode(variables={name: True}), Mode(variables={name: False})) for name in ("enable_thinking", "thinking")
]
NO_THINK = Mode(system="/no_think")
DETAILED_THINKING = Mode(system="detailed thinking on"), Mode(system="detailed thinking off")
EFFORTS = ("low", "medium", "high", "xhigh")
QUESTION, THOUGHT, REPLY = "Is this a question?", "It seems so.", "Certainly."


def find_protocol(tokenizer: Any, given: Protocol | str | Path | None = None) -> Protocol:
    """The protocol that was given, as an object, a TOML file or the word `prompted`; else the template's own."""
    if isinstance(given, Protocol):
        return given
    if given is not None and given != "prompted":
        return Protocol.read(given)
    own = _detect(tokenizer)
    if own and given and own.off:
        return own.as_prompted()
    return PROMPTED if given or not own else own


def _detect(tokenizer: Any) -> Protocol | None:
    template = template_of(tokenizer)
    markers = next((protocol for sign, protocol in SIGNS if sign in template), None)
    if markers is None:
        return None
    on, off = _switch(tokenizer, markers)
    found: dict[str, Any] = {"on": on, "off": off, "efforts": _efforts(tokenizer, on)}
    return markers.model_copy(update=found | _spacing(tokenizer, markers, on))


def _spacing(tokenizer: Any, markers: Protocol, on: Mode) -> dict[str, str]:
    """The whitespace around the markers, as far as the template shows how the model writes it.

    The empty block that switches thinking off is no guide: SmolLM3's ends in one newline, and the model writes two.
    """
    opener, prompt, found = markers.opener.strip(), render(tokenizer, on, QUESTION), {}
    turn = _try_render(tokenizer, on, reply=REPLY, thought=THOUGHT) or ""
    opening, thought, closer, reply = map(re.escape, (opener, THOUGHT, markers.closer, REPLY))
    if written := re.match(rf"(\s*{opening}\s*){thought}", turn.removeprefix(prompt)):
        found["opener"] = written[1]
    if written := re.search(rf"{thought}(\s*){closer}(\s*){reply}", turn):
        found["before_closer"], found["after_closer"] = written.groups()
    if (space := _space_after(opener, prompt)) is not None:
        found["opener"] = opener + space
    return found


def _switch(tokenizer: Any, markers: Protocol) -> tuple[Mode, Mode | None]:
    """Templates ignore the switches that they do not have, so only a change in the prompt counts."""
    for on, off in VARIABLE_SWITCHES:
        thinking = _try_render(tokenizer, on)
        if thinking and (silent := _try_render(tokenizer, off)) != thinking:
            return on, off if silent else None
    if _space_after(markers.closer, _try_render(tokenizer, NO_THINK) or "") is not None:
        return Mode(), NO_THINK
    if "detailed thinking" in template_of(tokenizer):
        return DETAILED_THINKING
    return Mode(), None


def _efforts(tokenizer: Any, on: Mode) -> dict[str, Mode]:
    modes = {
        level: on.model_copy(update={"variables": on.variables | {"reasoning_effort": level}}) for level in EFFORTS
    }
    prompts = {level: _try_render(tokenizer, mode) for level, mode in modes.items()}
    if len(set(prompts.values())) == 1:
        return {}
    # A template that takes any word as a level says nothing about which exist; three is the common scale.
    if _try_render(tokenizer, Mode(variables=on.variables | {"reasoning_effort": "no such level"})):
        del modes["xhigh"]
    return {level: mode for level, mode in modes.items() if prompts[level]}


def _try_render(tokenizer: Any, mode: Mode, reply: str | None = None, thought: str | None = None) -> str | None:
    try:
        return render(tokenizer, mode, QUESTION, reply=reply, thought=thought)
    except UserError:
        return None


def _space_after(marker: str, prompt: str) -> str | None:
    """The whitespace after the marker if the prompt ends with it, else None."""
    return prompt[len(prompt.rstrip()) :] if prompt.rstrip().endswith(marker) else None
