"""What commands share: their groups in `--help`, their options, and the way from those to runs and settings.

None stands for "not given", so that a study file's value holds. Nothing heavy is imported until a command runs.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

TRACE, ANALYSE, WITH_MODEL, REPORT, CHECK, BENCHMARKS = GROUPS = (
    *("Make traces", "Analyse a run", "Test a run, with its model"),
    *("Report", "Check", "Benchmarks"),
)
WHAT, THINKING, RECORDING, MACHINE = "What to run", "Thinking", "Recording", "Machine"
REMOTE = "Served and closed models"


def _option(panel: str, text: str, default: str | bool = False, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=default, rich_help_panel=panel)


def flag(names: str, text: str, **more: Any) -> Any:
    """Returns an option that takes no value. Without the empty metavar, `--help` would show it as taking a `<bool>`."""
    return typer.Option(names, help=text, metavar="", **more)


RunFolder = Annotated[Path, typer.Argument(help="A run's folder.", show_default=False)]

Model = Annotated[
    str | None,
    _option(WHAT, "A name on the Hugging Face hub, a folder, or api:PROVIDER/MODEL.", "HuggingFaceTB/SmolLM3-3B"),
]
MovedModel = Annotated[str | None, typer.Option(help="Where the run's model is now, if it has moved.")]
Items = Annotated[str | None, _option(WHAT, "A set's name, a file, or hf:NAME[:CONFIG][:SPLIT].", "builtin")]
Out = Annotated[Path | None, _option(WHAT, "The run's folder.", "runs/MODEL-ITEMS")]
Limit = Annotated[int | None, _option(WHAT, "Take this many items, evenly across families.")]
Where = Annotated[list[str] | None, _option(WHAT, "Keep items by a column, as in family=some,or. May be repeated.")]
Column = Annotated[
    list[str] | None,
    _option(
        WHAT, "Make one of our columns from a file's own, as in 'correct={label}'. May be repeated.", False, "--column"
    ),
]
Orders = Annotated[int | None, _option(WHAT, "Put multiple-choice questions in so many orders of their choices.", "1")]
Formats = Annotated[str | None, _option(WHAT, "For a public set, as in inference,flipped, or all.", "its first")]
Wordings = Annotated[str | None, _option(WHAT, "For a public set, of 1,2,3.", "1")]
Conditions = Annotated[str | None, _option(WHAT, "Arms, such as plain,load,seeded-intent.", "plain")]
Rater = Annotated[str | None, _option(WHAT, "The model that codes open answers.", "the run's own")]
Shard = Annotated[str | None, _option(WHAT, "I/N: only every Nth item, for a job array that shares one --out.")]
DryRun = Annotated[bool, flag("--dry-run", "Print the traces, tokens, disk and time, and run nothing.")]
Guarantee = Annotated[bool, flag("--guarantee/--no-guarantee", "Without it, the plain threshold is taken.")]
Doses = Annotated[str | None, _option(WHAT, "Of off, empty, natural, token budgets and effort levels.", "off,natural")]
Seeds = Annotated[int | None, _option(WHAT, "Traces for each item and dose.", "1")]

MaxThinking = Annotated[int | None, _option(THINKING, "The cap on thinking tokens.", "8192")]
MaxAnswer = Annotated[
    int | None, _option(THINKING, "The cap on the written answer's tokens. A run's may be raised.", "1024")
]
Temperature = Annotated[float | None, _option(THINKING, "0 is greedy.", "0.6")]
TopP = Annotated[float | None, _option(THINKING, "Sample from this share of the probability.", "0.95")]
TopK = Annotated[int | None, _option(THINKING, "Sample from this many tokens; 0 is no limit.", "0")]
Protocol = Annotated[str | None, _option(THINKING, "A protocol file, or the word prompted.", "from the chat template")]
Readout = Annotated[
    str | None,
    _option(
        THINKING, "A readout's file, or a packaged one: settled or entertained, which may stop thinking, or steered."
    ),
]

Layers = Annotated[str | None, _option(RECORDING, "Such as 3,7, or all or none.", "four middle layers")]
RecordPrompt = Annotated[bool | None, flag("--record-prompt", "Record prompt tokens too.", rich_help_panel=RECORDING)]
RecordBranch = Annotated[
    bool | None,
    flag(
        "--record-branch",
        "At each cut, record a one-token branch and the answer's position.",
        rich_help_panel=RECORDING,
    ),
]
CutEvery = Annotated[int | None, _option(RECORDING, "Force an answer every this many tokens.", "16")]
CutSentences = Annotated[
    bool | None, flag("--cut-sentences", "Force one at sentence ends too.", rich_help_panel=RECORDING)
]
Refine = Annotated[
    bool | None, flag("--refine", "Narrow each answer change down to a token.", rich_help_panel=RECORDING)
]

Server = Annotated[
    str | None, _option(REMOTE, "The address of a vLLM or llama.cpp server, or of a closed model's API.")
]
Efforts = Annotated[str | None, _option(REMOTE, "A closed model's levels, for the dose efforts, as in low,high.")]
Concurrency = Annotated[int | None, _option(REMOTE, "Requests that are open at once.", "8")]
MaxCost = Annotated[float | None, _option(REMOTE, "The most dollars that a closed model's run may cost in all.")]
Prices = Annotated[str | None, _option(REMOTE, "Dollars for a million tokens in and out, as in 1.25,10.", "LiteLLM's")]

Dtype = Annotated[
    str | None,
    _option(MACHINE, "float32, bfloat16, float16, or int8, which is faster and less exact.", "the fastest here"),
]
Device = Annotated[str | None, _option(MACHINE, "Such as cpu, cuda, mps, or cuda:0,cuda:1.", "the accelerator, if any")]
BatchSize = Annotated[
    int | None, _option(MACHINE, "Traces that think at once.", "128 in bfloat16, else 64; 512 on CUDA")
]


if TYPE_CHECKING:
    from secondthoughts.activations import Run
    from secondthoughts.experiments.study import Study


def study_of(context: typer.Context, file: str | None = None, **more: Any) -> "Study":
    """Returns the file's settings under the command's options. A repeatable one that was not given is empty."""
    from secondthoughts.experiments.study import Study

    given = {
        name: value for name, value in context.params.items() if name in Study.model_fields and value not in ((), [])
    }
    return Study.read(file, **given | more)


def open_run(folder: Path) -> "Run":
    from secondthoughts.activations import Run, UserError

    if not (run := Run.open(folder)).traces:
        raise UserError(f"{folder} holds no finished trace yet. `secondthoughts trace` makes them.")
    return run


def given_to(context: typer.Context) -> dict[str, Any]:
    """Returns the options that were given, apart from the run."""
    return {name: value for name, value in context.params.items() if name != "run" and value is not None}
