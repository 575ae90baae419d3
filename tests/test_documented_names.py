"""The names that the manual shows are the ones that are promised. So are those that it has ever shown."""

import inspect
import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from secondthoughts.experiments.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "docs/tutorial.ipynb"]
PAGES += sorted(ROOT.glob("examples/*/*.ipynb"))
PAGES.remove(ROOT / "docs/architecture.md")  # it shows a stage that is yet to be added; test_architecture.py adds it
api = SimpleNamespace(**runpy.run_path(str(ROOT / "docs/make_api.py")))

# What earlier manuals showed. A name leaves these lists only with an upgrade step in the changelog.
EARLIER_NAMES = {
    "activations": """
        Item(prompt, options, pragmatic=, literal=) Item.parse(text) Item.family Item.group Item.prompt UserError
        Run.open(path) Run.traces Run.layers Run.path Run.manifest Manifest.model Manifest.sampling ModelInfo.name
        Sampling.model_dump() Trace.item Trace.dose Trace.cuts Trace.log_odds Trace.answer Trace.reason Trace.model
        Trace.thinking_tokens Trace.tokens_spent Trace.layers Trace.residuals(layer=) Trace.residuals(layer, site)""",
    "probes": """
        follow(cuts, log_odds) Course.kind Course.cut Probe.packaged() Probe.load(path) Probe.save(path) Probe.layers
        Probe.covers(trace) Probe.track(trace) Probe.track_options(trace) Probe.for_model(model)
        ProbeFit.of(run, target, features=) ProbeFit.track(trace) ProbeFit.probe
        Feature(layer, half_life=, sentence_ends=) Readout.stop(trace) Readout.covers(trace)
        RidgeProbe() RidgeProbe.fit_stream(chunks) LogisticProbe() LogisticProbe.fit_stream(chunks)
        MeanDifferenceProbe() MeanDifferenceProbe.fit_stream(chunks)""",
    "interp": """
        Reasoner(model, tokenizer) Reasoner.load(name) Reasoner.model Reasoner.info
        Reasoner.think(question) Reasoner.think(question, options, layers=, readout=, max_thinking=, max_answer=)
        Reasoner.think(question, cut_every=) Reasoner.trace(items, doses=, layers=, cut_every=)
        Intervention(operation, site, span=, direction=, strength=) Arm(interventions=, mode=, start=)
        Ablator(model, fit_on=) Ablator.run(trace, arms, temperature=, top_p=, top_k=, max_thinking=, max_answer=)
        Outcome.after TransformerLens(model) TransformerLens.attribute(trace, cut=) TransformerLens.logit_lens(trace)
        TransformerLens.replay(trace, arms) TransformerLens.residuals(trace, layers) TransformerLens.record(run, layers)
        TransformerLens.wrapped Nnsight(model) Nnsight.apply(trace, function) Nnsight.wrapped
        Nnsight.patch(trace) Nnsight.patch(trace, source=) Nnsight.attribution_patch(trace, source=)
        Nnsight.replay(trace, arms) Nnsight.residuals(trace, layers) Nnsight.record(run, layers)""",
    "experiments": """
        study.Study(model=, items=, out=, max_thinking=, max_answer=, cut_every=, layers=) tracing.trace(study)
        stages.probe(run) stages.locate(run) stages.readout(run) ablation.ablate(run, interventions, mode=, quick=)
        report.report(run) report.view(run) report.view(run, traces)""",
}
EARLIER_ATTRIBUTES_OF_RESULTS = """
    `Attribution.heads` `Attribution.mlps` `Attribution.layers` `Attribution.rest` `Patching.effects`
    `Positions.thinking` `Positions.answer` `Applied.log_odds`"""
SETTINGS = """--model --items --out --limit --where --column --formats --wordings --rater --conditions --doses --seeds
    --max-thinking --max-answer --temperature --top-p --top-k --protocol --readout --layers --record-prompt
    --record-branch --cut-every --cut-sentences --refine --dtype --device --batch-size --server --efforts
    --concurrency --max-cost --prices --shard --dry-run"""
EARLIER_COMMANDS = {
    "run": SETTINGS,
    "trace": SETTINGS,
    "sweep": "--dry-run --address --models --workers --cores",
    "ask": "--options --pragmatic --probe --readout --max-thinking",
    "record": "--layers --traces --dtype",
    "rate": "--rater --max-cost --prices",
    "probe": "--use --method",
    "readout": "--use --most-changed --most-lost --no-guarantee --forced",
    "ablate": "-i --mode --start --study --quick --dry-run --dtype",
    "paraphrase": "--limit",
    "rivals": "--limit",
    "items": "--json --column --formats --limit",
    "inspect": "--protocol",
    "verify": "--repair",
    "bench": "--natural --traces --tokens --repeats --only --gguf",
    "bench-probe": "--gigabytes",
    "bench-readout": "--traces",
    **dict.fromkeys(["locate", "ruler", "report", "compare", "export", "bench-sweep", "bench-open"], ""),
}
# `**settings` would take any keyword, so a keyword has to be a parameter of what they are passed on to.
PASSED_ON_TO = {
    "Reasoner.think": ["interp.Reasoner.trace", "activations.Sampling", "activations.Recording"],
    "Reasoner.trace": ["activations.Sampling", "activations.Recording"],
    "Ablator.run": ["activations.Sampling"],
}


def text_of(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix != ".ipynb":
        return text
    cells = [("".join(cell["source"]), cell["cell_type"]) for cell in json.loads(text)["cells"]]
    return "\n".join(f"```python\n{source}\n```" if kind == "code" else source for source, kind in cells)


def code_in(text):
    """Returns the lines of the code blocks, and what stands in backticks."""
    parts = text.replace("\\\n", "").split("```")
    spans = [" ".join(span.split()) for prose in parts[::2] for span in re.findall(r"`([^`]+)`", prose)]
    return [line for block in parts[1::2] for line in block.splitlines()], spans


def exists(dotted):
    try:
        api.resolve(dotted.removeprefix("secondthoughts."))
    except (ImportError, AttributeError):
        return False
    return True


def has_member(cls, name):
    """`hasattr` would also look in `object`, to which nnsight adds a method `save`."""
    return any(name in vars(base) for base in cls.__mro__[:-1]) or name in api.attributes_of(cls)


@pytest.fixture(scope="module")
def flags():
    """By command. The empty name has those of the program itself."""
    group = typer.main.get_command(app)
    return {
        name: {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
        for name, command in {"": group, **group.commands}.items()
    }


def unknown_imports(text):
    names = re.findall(r"\bsecondthoughts(?:\.\w+)+", text)
    for module, imported in re.findall(r"from (secondthoughts[\w.]*) import ([\w, ]+)", text):
        names += [f"{module}.{name.split()[0]}" for name in imported.split(",")]
    return [name for name in names if not exists(name)]


def unknown_members(text):
    spans = code_in(text)[1]
    shown = [found.groups() for span in spans if (found := re.match(r"([A-Z][a-z]+(?:[A-Z][a-z]+)*)\.(\w+)", span))]
    return [
        f"{name}.{member}"
        for name, member in shown
        if not any(has_member(api.resolve(place), member) for place in api.class_paths().get(name, ()))
    ]


def unknown_commands(text, flags):
    lines, spans = code_in(text)
    calls = [call for code in lines + spans for call in re.findall(r"(?:^|[\s|])secondthoughts ([^|#]+)", code)]
    calls += [span for span in spans if span.split()[0] in flags or span.startswith("--")]
    unknown, any_flag = [], set().union(*flags.values())
    for call in calls:
        command, *_ = words = re.sub(r"\"[^\"]*\"|'[^']*'|[][]", " ", call).split()
        if command == "COMMAND" or command.startswith("--"):
            known = any_flag
        elif command in flags:
            known = flags[command]
        else:
            unknown.append(command)
            continue
        unknown += [word for word in words if re.fullmatch(r"--?[a-z][\w-]*", word) and word not in known]
    return unknown


def is_still_valid(package, usage):
    """Whether an attribute such as `Run.path` exists, or a call such as `Run.open(path)` fits its signature."""
    name, is_call, arguments = usage.partition("(")
    owner, _, last = f"{package}.{name}".rpartition(".")
    parent = api.resolve(owner)
    if not (has_member(parent, last) if inspect.isclass(parent) else hasattr(parent, last)):
        return False
    if not is_call:
        return True
    called = getattr(parent, last)
    positional, keywords = re.findall(r"\w+(?=[,)])", arguments), re.findall(r"(\w+)=", arguments)
    if inspect.isclass(parent) and not inspect.ismethod(called):
        positional.insert(0, "self")
    signature = inspect.signature(called)
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError:
        return False
    takers = [called, *map(api.resolve, PASSED_ON_TO.get(name, ()))]
    return set(keywords) <= {parameter for taker in takers for parameter in inspect.signature(taker).parameters}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_all_that_a_page_shows_exists(page, flags):
    text = text_of(page)
    assert not [*unknown_imports(text), *unknown_members(text), *unknown_commands(text, flags)]


@pytest.mark.parametrize("package", EARLIER_NAMES)
def test_the_names_of_earlier_manuals_still_work(package):
    usages = re.findall(r"[\w.]+(?:\([^)]*\))?", EARLIER_NAMES[package])
    assert not [usage for usage in usages if not is_still_valid(package, usage)]


def test_results_keep_the_attributes_of_earlier_manuals():
    assert not unknown_members(EARLIER_ATTRIBUTES_OF_RESULTS)


def test_the_commands_of_earlier_manuals_still_work(flags):
    calls = "\n".join(f"`secondthoughts {command} {shown}`" for command, shown in EARLIER_COMMANDS.items())
    assert not unknown_commands(calls, flags)


def test_a_wrong_name_is_noticed(flags):
    page = """`Trace.cuts`, `Trace.cutz`, `Trase.cuts`, `--cut-every 8`, `--cut-evry`, `locate RUN [--quick]`
```sh
/usr/bin/time secondthoughts export RUN | secondthoughts trace --items "a --b" \\
    --itemz x  # --comment
secondthoughts trase
```
from secondthoughts.probes import Probe, Prob
`secondthoughts.interp.Resoner`"""
    assert unknown_imports(page) == ["secondthoughts.interp.Resoner", "secondthoughts.probes.Prob"]
    assert unknown_members(page) == ["Trace.cutz", "Trase.cuts"]
    assert unknown_commands(page, flags) == ["--itemz", "trase", "--cut-evry", "--quick"]
    for usage in ("Resoner", "Reasoner.modl", "Reasoner.load()", "Reasoner.load(a, b)", "Reasoner.think(a, layer=)"):
        assert not is_still_valid("interp", usage), usage


def test_the_api_reference_is_current():
    assert api.PAGE.read_text(encoding="utf-8") == api.page(), "Run `python docs/make_api.py`."


def test_every_public_name_has_a_docstring():
    assert not api.without_docstring()
