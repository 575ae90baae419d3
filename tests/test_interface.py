"""A program written against a release keeps working. What the manual shows stays in `interface.txt`."""

import importlib
import inspect
from pathlib import Path

import typer.main
from pydantic import BaseModel

from secondthoughts.experiments import cli

PINNED = Path(__file__).with_name("interface.txt")
PACKAGES = ["activations", "probes", "interp", *(f"experiments.{x}" for x in ("items", "stages", "ablation", "report"))]
SINGLES = {"experiments.study": ["Study"], "experiments.tracing": ["trace"]}


def arguments(name, function):
    """A line says that it can be called so: at this place, by this word, or without it."""
    yield name
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        at = f"{place}: " * (one.kind == one.POSITIONAL_OR_KEYWORD)
        if one.name != "self":
            yield f"{name}({at}{stars}{one.name}{'?' * (one.default is not one.empty)})"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("secondthoughts")]
    if issubclass(kind, BaseModel):
        yield from (f"{name}({key}{'?' * (not field.is_required())})" for key, field in kind.model_fields.items())
    elif any("__init__" in vars(base) for base in ours):
        yield from arguments(name, kind)
    for member in {member for base in ours for member in vars(base) if not member.startswith(("_", "model_config"))}:
        value = getattr(kind, member, None)
        yield from (
            arguments(f"{name}.{member}", value)
            if inspect.isroutine(value) and callable(value)
            else [f"{name}.{member}"]
        )


def interface():
    for place in (*PACKAGES, *SINGLES):
        module = importlib.import_module(f"secondthoughts.{place}")
        for member in SINGLES.get(place) or module.__all__:
            yield (name := f"{place}.{member}")
            if inspect.isclass(value := getattr(module, member)):
                yield from members(name, value)
            elif callable(value):
                yield from arguments(name, value)
    for name, command in typer.main.get_command(cli.app).commands.items():
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"$ {name} {flag}{'?' * (not parameter.required)}"


def test_the_interface_is_the_pinned_one():
    pinned, now = set(PINNED.read_text().splitlines()), set(interface())
    assert not pinned - now, "These were promised to users."
    assert not now - pinned, "Add these to interface.txt. A new argument of an old function must be optional."
