"""Finding a model's thinking protocol by rendering its chat template in several ways and comparing."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2
import torch

from secondthoughts.activations import UserError
from secondthoughts.activations.doses import EFFORTS
from secondthoughts.interp.models.interfaces import CausalLM, Tokenizer, plain_logits
from secondthoughts.interp.models.protocol import PROMPTED, Mode, Protocol, render, template_of

Ask = Callable[[str, Sequence[str]], str | None]
"""Given a prompt and some markers, returns the marker that the model itself begins with. That is "" if the model
begins with none of them, and None if the model cannot be asked."""

_THINK = Protocol(opener="<think>\n", closer="</think>", before_closer="\n", after_closer="\n\n")

# Text in a template, and the markers that it gives away. The first match counts.
SIGNS: list[tuple[str, Protocol]] = [
    (
        "<|channel|>analysis",
        Protocol(
            opener="<|channel|>analysis<|message|>", closer="<|end|><|start|>assistant<|channel|>final<|message|>"
        ),
    ),
    ("<channel|>", Protocol(opener="<|channel>thought\n", closer="<channel|>", before_closer="\n")),
    ("<seed:think>", Protocol(opener="<seed:think>", closer="</seed:think>")),
    ("[THINK]", Protocol(opener="[THINK]", closer="[/THINK]")),
    ("<response></response>", Protocol(opener="<think>", closer="</think>", after_closer="<response>")),
    ("<thought>", Protocol(opener="<thought>\n", closer="</thought>", before_closer="\n", after_closer="\n\n")),
    ("<think>", _THINK),
    ("</think>", _THINK),
    # Phi-4-mini-reasoning writes <think> blocks although its template never names them.
    ("Your name is Phi, an AI math expert", _THINK),
]
DEEPSEEK_TURN = "<\uff5cAssistant\uff5c>"
"""DeepSeek's templates name the closer only for models that think, even where the model writes its own opener."""

_THINKING_WORD = "(?i:think|thought|reason(?:ing|er)|deliberat)"
THINKING_NAME = re.compile(rf"\w*{_THINKING_WORD}\w*")
THINKING_MARKER = re.compile(rf"[<\[◁][\w/|:\uff5c▁]*(?:{_THINKING_WORD}|reason)[\w|:\uff5c▁]*[>\]▷]")
THINKING_FLAG = re.compile(r"(?<![<\[◁\w])/(?:no_?)?think\b|detailed thinking")

# Pairs of modes, thinking on and off.
VARIABLE_SWITCHES = [
    (Mode(variables={name: True}), Mode(variables={name: False})) for name in ("enable_thinking", "thinking")
]
DETAILED_THINKING = Mode(system="detailed thinking on"), Mode(system="detailed thinking off")
CLOSING_SWITCHES = Mode(system="/no_think"), Mode(variables={"thinking_budget": 0})
"""These switch thinking off if the template answers them with a closed block."""
NO_EFFORT, *LEVELS = EFFORTS
USUAL_LEVELS = ("low", "medium", "high")

QUESTION, THOUGHT, REPLY = "Is this a question?", "It seems so.", "Certainly."
PROBLEMS = ("Ann has 17 pears, and Bo has 4 fewer than twice as many. How many have they?", "Is 221 a prime number?")
"""A model that thinks at all thinks about these."""
LEADING_SPACES = 4
"""The most tokens of whitespace that a model is expected to write before its opener."""


def find_protocol(tokenizer: Tokenizer, given: Protocol | str | Path | None = None, ask: Ask | None = None) -> Protocol:
    """Returns the protocol that was given, as an object, a TOML file or the word `prompted`; else the template's.

    Where the template cannot tell whether the model thinks, the model is asked. What stays unsure is refused.
    """
    if isinstance(given, Protocol):
        return given
    if given is not None and given != "prompted":
        return _read_for(tokenizer, given)
    template = template_of(tokenizer)
    sign, markers = next(((sign, markers) for sign, markers in SIGNS if sign in template), ("", None))
    if markers is None:
        if not (signs := _thinking_signs(template)):
            return PROMPTED
        guess = _guess(tokenizer, signs)
        if given:
            return guess.as_prompted() if guess.off else PROMPTED
        raise _unsure(f"its chat template has {', '.join(signs[:4])}, but no markers that are known here", guess)
    on, off = _switch(tokenizer, markers)
    found = {"on": on, "off": off, "efforts": _efforts(tokenizer, on)} | _spacing(tokenizer, markers, on)
    protocol = markers.model_copy(update=found)
    if given:
        return protocol.as_prompted() if off else PROMPTED
    return protocol if _thinks(tokenizer, protocol, sign, ask) else PROMPTED


def refuse_hidden_thinking(tokenizer: Tokenizer, ask: Ask) -> None:
    """Raises if the model thinks under a template that shows no sign of it, as some were trained to."""
    if not tokenizer.chat_template:
        return
    known = {markers.opener.strip(): markers for _, markers in SIGNS}
    for problem in PROBLEMS:
        if opener := ask(render(tokenizer, Mode(), problem), list(known)):
            raise _unsure(f"it begins its reply with {opener}, which its chat template never names", known[opener])


@torch.inference_mode()
def first_marker(model: CausalLM, tokenizer: Tokenizer, prompt: str, markers: Sequence[str]) -> str:
    """Returns the marker with which the model's likeliest reply begins, or "" once it can begin with none."""
    prompt_ids, reply_ids = tokenizer.encode(prompt, add_special_tokens=False), list[int]()
    for _ in range(max(map(len, markers)) + LEADING_SPACES):
        reply_ids.append(int(plain_logits(model, prompt_ids + reply_ids, logits_to_keep=1)[-1].argmax()))
        reply = tokenizer.decode(reply_ids, skip_special_tokens=False).lstrip()
        if written := [marker for marker in markers if reply.startswith(marker)]:
            return written[0]
        if not any(marker.startswith(reply) for marker in markers):
            break
    return ""


def _read_for(tokenizer: Tokenizer, path: str | Path) -> Protocol:
    """Reads a protocol file, and refuses modes that give one prompt: a template ignores unknown variables."""
    protocol = Protocol.read(path)
    efforts = {f"efforts.{name}": mode for name, mode in protocol.efforts.items()}
    modes = {"on": protocol.on} | ({"off": protocol.off} if protocol.off else {}) | efforts
    prompts = {name: render(tokenizer, mode, QUESTION) for name, mode in modes.items()}
    pairs = [*combinations(efforts, 2), *([("on", "off")] if protocol.off not in (None, protocol.on) else [])]
    for first, second in pairs:
        if prompts[first] == prompts[second]:
            raise UserError(
                f"Protocol file {path}: the model's chat template gives the same prompt for [{first}] and "
                f"[{second}]. Check the names and values of their variables, or leave [{second}] out."
            )
    return protocol


def _thinks(tokenizer: Tokenizer, protocol: Protocol, sign: str, ask: Ask | None) -> bool:
    """Returns whether the model thinks. A marker proves nothing, as it may share its template with one that does."""
    opener, prompt = protocol.opener.strip(), render(tokenizer, protocol.on, QUESTION)
    if _space_after(protocol.closer, prompt) is not None:
        raise _unsure("its chat template closes the thinking at once, and has no switch that is known here", protocol)
    if protocol.off and _space_after(opener, render(tokenizer, protocol.off, QUESTION)) is not None:
        raise _unsure("its chat template opens the thinking even when that is switched off", protocol)
    if protocol.off or protocol.efforts or protocol.on != Mode() or sign in prompt:
        return True
    if variable := _unknown_switch(tokenizer):
        raise _unsure(f"its chat template has a switch that is not known here, {variable}", protocol)
    if DEEPSEEK_TURN in prompt:
        return True
    begun = {ask(render(tokenizer, protocol.on, problem), [opener]) if ask else None for problem in PROBLEMS}
    if None in begun or len(begun) > 1:
        unasked = "the model cannot be asked, since its weights are not on this machine or do not fit in memory"
        why = unasked if None in begun else "the model writes it for some questions only"
        raise _unsure(f"its chat template names {sign} for earlier turns only, and {why}", protocol)
    return begun == {opener}


def _switch(tokenizer: Tokenizer, markers: Protocol) -> tuple[Mode, Mode | None]:
    """Returns the modes with thinking on and off. Only a switch that changes the prompt counts."""
    for on, off in VARIABLE_SWITCHES:
        thinking = _try_render(tokenizer, on)
        if thinking and (silent := _try_render(tokenizer, off)) != thinking:
            return on, off if silent else None
    template, usual = template_of(tokenizer), _try_render(tokenizer, Mode())
    off, efforts = _with_effort(Mode(), NO_EFFORT), _efforts(tokenizer, Mode())
    silent, thinking_prompts = _try_render(tokenizer, off), [_try_render(tokenizer, mode) for mode in efforts.values()]
    if efforts and NO_EFFORT in _quoted_words(template) and silent not in (None, *thinking_prompts):
        return Mode() if usual != silent else efforts.get("high", [*efforts.values()][-1]), off
    for off in CLOSING_SWITCHES:
        if _space_after(markers.closer, _try_render(tokenizer, off) or "") is not None:
            return Mode(), off
    return DETAILED_THINKING if "detailed thinking" in template else (Mode(), None)


def _efforts(tokenizer: Tokenizer, on: Mode) -> dict[str, Mode]:
    """Returns one level for each prompt that the template gives, under the name that the template has for it."""
    prompts = {level: _try_render(tokenizer, _with_effort(on, level)) for level in LEVELS}
    if len(set(prompts.values())) == 1:
        return {}
    # A template that passes any word on as a level says nothing about which exist; three is the common scale.
    fallback = _try_render(tokenizer, _with_effort(on, "unheard"))
    if fallback and "unheard" in fallback.lower():
        return {level: _with_effort(on, level) for level in USUAL_LEVELS}
    quoted, named = _quoted_words(template_of(tokenizer)), set()
    for prompt in filter(None, set(prompts.values())):
        alike = [level for level in LEVELS if prompts[level] == prompt]
        spelt = [level for level in alike if re.search(rf"\b{level}\b", prompt, re.IGNORECASE)]
        aliases = sorted((level for level in alike if level in quoted), key=USUAL_LEVELS.__contains__)
        names = alike if len(alike) == 1 and prompt != fallback else spelt or aliases
        named.update(names[-1:])
    return {level: _with_effort(on, level) for level in LEVELS if level in named}


def _with_effort(mode: Mode, level: str) -> Mode:
    return mode.model_copy(update={"variables": mode.variables | {"reasoning_effort": level}})


def _spacing(tokenizer: Tokenizer, markers: Protocol, on: Mode) -> dict[str, str]:
    """Returns the whitespace around the markers, as far as the template shows how the model writes it.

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


def _thinking_signs(template: str) -> list[str]:
    """Returns the markers, flags and names in the template's code. Comments and prose do not count."""
    signs = []
    for _, kind, text in jinja2.Environment().lex(template):
        if kind in ("name", "string") and THINKING_NAME.fullmatch(name := text.strip("'\"")):
            signs.append(name)
        elif kind in ("data", "string"):
            signs += THINKING_MARKER.findall(text) + THINKING_FLAG.findall(text)
    return list(dict.fromkeys(signs))


def _unknown_switch(tokenizer: Tokenizer) -> str | None:
    """Returns a variable with a name that speaks of thinking, and with a value that changes the prompt."""
    template, usual = template_of(tokenizer), _try_render(tokenizer, Mode())
    values: list[bool | int | str] = [True, False, 1024, *_quoted_words(template)]
    for name in filter(THINKING_NAME.fullmatch, _thinking_signs(template)):
        if any(_try_render(tokenizer, Mode(variables={name: value})) not in (None, usual) for value in values):
            return name
    return None


def _guess(tokenizer: Tokenizer, signs: Sequence[str]) -> Protocol:
    """Returns a protocol for the user to start from."""
    markers = list(filter(THINKING_MARKER.fullmatch, signs))
    closers = [marker for marker in markers if re.search("/|end", marker, re.IGNORECASE)]
    opener = next((marker for marker in markers if marker not in closers), "<think>")
    guess = Protocol(opener=opener, closer=closers[0] if closers else "</think>")
    on, off = _switch(tokenizer, guess)
    return guess.model_copy(update={"on": on, "off": off})


def _unsure(reason: str, guess: Protocol) -> UserError:
    lines = [f"{key} = {_toml(getattr(guess, key))}" for key in ("opener", "closer", "before_closer", "after_closer")]
    for table, mode in (("on", guess.on), ("off", guess.off)):
        if mode and mode != Mode():
            settings = mode.model_dump(exclude_defaults=True)
            lines += [f"[{table}]", *(f"{key} = {_toml(value)}" for key, value in settings.items())]
    if guess.on == Mode() and not guess.off:
        lines += ["# [on]", "# variables = { NAME = true }   # if it has a switch; likewise for [off]"]
    return UserError(
        f"It is not clear how this model thinks: {reason}.\n"
        "If it does not think, give --protocol prompted. If it does, check this against the model's card, save it as "
        "protocol.toml, and give --protocol protocol.toml:\n\n" + "\n".join(f"    {line}" for line in lines)
    )


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(entry)}" for key, entry in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _quoted_words(template: str) -> set[str]:
    return set(re.findall(r"""["'](\w+)["']""", template))


def _try_render(tokenizer: Tokenizer, mode: Mode, reply: str | None = None, thought: str | None = None) -> str | None:
    try:
        return render(tokenizer, mode, QUESTION, reply=reply, thought=thought)
    except UserError:
        return None


def _space_after(marker: str, prompt: str) -> str | None:
    """Returns the whitespace after the marker if the prompt ends with it, else None."""
    return prompt[len(prompt.rstrip()) :] if prompt.rstrip().endswith(marker) else None
