"""Writes `api.md` from the docstrings. Run it as `python docs/make_api.py`."""

import ast
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/api.md"
INTRODUCTION = """# API reference

These names are promised: a release that changes one has an upgrade step in the [changelog](../CHANGELOG.md).
All others may change freely. [Commands and Python](commands.md#python) has examples.
`python docs/make_api.py` writes this page from the docstrings."""

# By module, the names that are imported from it, each with its public members.
PUBLIC = {
    "activations": {
        "Item": "prompt options pragmatic literal correct id family group split history is_free parse",
        "Trace": "id item dose condition seed tokens text sentences thinking_tokens tokens_spent cuts log_odds "
        "forced_answer forced_answers short_answers settled_at "
        "answer answer_text ending reason model layers residuals all_residuals",
        "Dose": "budget thinks",
        "Run": "open path manifest items traces layers",
        "Manifest": "model sampling recording",
        "Sampling": "temperature top_p top_k max_thinking max_answer",
        "Recording": "layers record_prompt record_branch cut_every cut_sentences refine",
        "UserError": "",
    },
    "probes": {
        "follow": "",
        "Course": "kind cut",
        "Probe": "load packaged save layers covers track track_options direction for_model",
        "ReadingProbe": "read track covers",
        "Reading": "held stating side",
        "ProbeFit": "of probe track",
        "Feature": "layer half_life from_start sentence_ends start_only in_sentence",
        "RidgeProbe": "fit_stream",
        "LogisticProbe": "fit_stream",
        "MeanDifferenceProbe": "fit_stream",
        "Readout": "load covers stop",
    },
    "interp": {
        "Reasoner": "load think trace model info",
        "Intervention": "operation site span window strength direction heads source offset sentences random",
        "Arm": "interventions mode start",
        "Ablator": "run",
        "Outcome": "before arm after",
        "TransformerLens": "attribute writers logit_lens replay residuals record",
        "Nnsight": "apply patch attribution_patch replay residuals record",
    },
    "experiments.study": {"Study": "read"},
    "experiments.tracing": {"trace": ""},
    "experiments.stages": dict.fromkeys(
        ["label", "probe", "probe_reading", "probe_target", "residual_rows", "locate", "resample", "readout"], ""
    ),
    "experiments.ablation": {"ablate": ""},
    "experiments.report": {"report": "", "Summary": "results findings as_json", "view": "", "layer_map": ""},
}
# Types that are only returned, by package. Their place within it is not promised.
RETURNED = {
    "activations": {"Sentence": "start end text"},
    "experiments.statistics": {"Result": "as_json", "Skipped": "skipped", "Estimate": "value low high p"},
    "experiments.ablation": {
        "AblationResult": "suite arms",
        "Suite": "layer strength steers_reading causes_answer holding_keeps_answer",
        "ArmTest": "holds restored controls",
        "Control": "lead restored_lead log_odds_lead",
    },
    "interp": {
        "Attribution": "heads mlps layers rest",
        "Writers": "heads mlps",
        "Patching": "effects",
        "Positions": "prompt thinking answer",
        "Applied": "log_odds",
    },
    "probes": {"Stop": "cut answer score"},
}


def resolve(name: str):
    """Returns what `from ... import` would give. `stages.probe` is a function, though a folder has that name too."""
    parent, _, last = f"secondthoughts.{name}".rpartition(".")
    return getattr(pkgutil.resolve_name(parent), last, None) or pkgutil.resolve_name(f"{parent}.{last}")


@cache
def class_paths() -> dict[str, list[str]]:
    """Returns, for each name, the dotted path of every class of that name."""
    paths = {}
    for package in ("activations", "probes", "interp", "experiments"):
        for file in sorted((ROOT / package).rglob("*.py")):
            module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            for name in re.findall(r"^class (\w+)", file.read_text(encoding="utf-8"), re.MULTILINE):
                paths.setdefault(name, []).append(f"{module}.{name}")
    return paths


def returned_types() -> Iterator[tuple[type, str]]:
    for package, names in RETURNED.items():
        for name, members in names.items():
            paths = [path for path in class_paths().get(name, ()) if path.startswith(package)]
            if len(paths) != 1:
                raise LookupError(f"{package} should have one class {name}, and has {paths}.")
            yield resolve(paths[0]), members


@cache
def syntax_of(value) -> ast.stmt:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def type_in(annotation: ast.expr) -> str:
    """Returns an annotation as it is written, without what `Annotated` adds for pydantic."""
    text = ast.unparse(annotation)
    return ast.unparse(annotation.slice.elts[0]) if text.startswith("Annotated[") else text


def attributes_of(cls: type) -> dict[str, tuple[str, str]]:
    """Returns the annotation and the docstring of each field and instance attribute. Only the source has those."""
    attributes = {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("secondthoughts"):
            continue
        body = syntax_of(base).body
        constructor = [line for node in body if getattr(node, "name", "") == "__init__" for line in node.body]
        for statement, following in pairwise([*body, *constructor, None]):
            is_described = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            docstring = following.value.value if is_described else ""
            if isinstance(statement, ast.AnnAssign):
                name = ast.unparse(statement.target).removeprefix("self.")
                attributes[name] = type_in(statement.annotation), docstring
            elif isinstance(statement, ast.Assign):
                for target in map(ast.unparse, statement.targets):
                    if target.startswith("self."):
                        attributes.setdefault(target.removeprefix("self."), ("", docstring))
    return attributes


def call_of(name: str, function) -> str:
    """Returns how a function is called, with its defaults and without the types of its parameters."""
    parameters = inspect.signature(function).parameters.values()
    shown = [part.replace(annotation=part.empty) for part in parameters if part.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(shown)}"


def returned_by(function) -> str:
    return ast.unparse(syntax_of(function).returns)


def docstring_of(value) -> str:
    """Returns the docstring in the source, since a dataclass makes one up and a class inherits one."""
    return ast.get_docstring(syntax_of(value)) or ""


def default_of(cls: type, field: str) -> str:
    """Returns the text that follows a field's type, if it has a plain default that no constructor shows."""
    if (constructor := written_constructor(cls)) and field in inspect.signature(constructor).parameters:
        return ""
    parameter = inspect.signature(cls).parameters.get(field)
    is_plain = parameter and isinstance(parameter.default, str | int | float | tuple | None)
    return f" = {parameter.default!r}" if is_plain else ""


def describe_member(cls: type, name: str) -> tuple[str, str]:
    """Returns the declaration and the docstring of a field, a property or a method."""
    if name in (attributes := attributes_of(cls)):
        annotation, docstring = attributes[name]
        return f"{name}: {annotation}{default_of(cls, name)}" if annotation else name, docstring
    member = getattr(cls, name)
    if getter := getattr(member, "fget", None) or getattr(member, "func", None):
        return f"{name}: {returned_by(getter)}", docstring_of(getter)
    called = f"{cls.__name__}.{name}" if inspect.ismethod(member) else name
    # `inspect.getdoc` would also look in `object`, to which nnsight adds a method `save`.
    docstrings = [getattr(base, name).__doc__ for base in cls.__mro__[:-1] if name in vars(base)]
    return f"{call_of(called, member)} -> {returned_by(member)}", next(filter(None, docstrings), "")


def entry(value, members: str) -> Iterator[str]:
    """Yields the paragraphs on one function or class."""
    yield f"### {value.__name__}"
    if not inspect.isclass(value):
        yield f"`{call_of(value.__name__, value)} -> {returned_by(value)}`"
    elif constructor := written_constructor(value):
        yield f"`{call_of(value.__name__, constructor)}`"
    yield docstring_of(value)
    if inspect.isclass(value) and constructor:
        yield docstring_of(constructor)
    described = [describe_member(value, name) for name in members.split()]
    if plain_fields := [f"`{declaration}`" for declaration, docstring in described if not docstring]:
        yield f"Fields: {', '.join(plain_fields)}."
    yield "\n".join(f"- `{declaration}`: {' '.join(text.split())}" for declaration, text in described if text)


def written_constructor(cls: type):
    """Returns `__init__` if the package spells one out for this class."""
    for base in cls.__mro__:
        is_ours = base.__module__.startswith("secondthoughts")
        if is_ours and any(getattr(node, "name", "") == "__init__" for node in syntax_of(base).body):
            return base.__init__
    return None


def listed() -> Iterator[tuple[object, str]]:
    """Yields each public function and class with its members."""
    for module, names in PUBLIC.items():
        yield from ((resolve(f"{module}.{name}"), members) for name, members in names.items())
    yield from returned_types()


def without_docstring() -> list[str]:
    """Returns the functions, classes, methods and properties that have none. A field may rely on its class's."""
    missing = []
    for value, members in listed():
        if not docstring_of(value):
            missing.append(value.__name__)
        for name in members.split():
            if name not in attributes_of(value) and not describe_member(value, name)[1]:
                missing.append(f"{value.__name__}.{name}")
    return missing


def page() -> str:
    paragraphs = [INTRODUCTION]
    for module, names in PUBLIC.items():
        paragraphs.append(f"## secondthoughts.{module}")
        for name, members in names.items():
            paragraphs += entry(resolve(f"{module}.{name}"), members)
    paragraphs += ["## Returned types", "You get these from the functions above, and need not import them."]
    for cls, members in returned_types():
        paragraphs += entry(cls, members)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
