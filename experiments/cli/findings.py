"""What a stage or a report found, on standard output."""

from pathlib import Path
from typing import TYPE_CHECKING

from secondthoughts.experiments.display.terminal import show

if TYPE_CHECKING:
    from secondthoughts.activations import Run


def what_is_left_out(run: "Run") -> list[str]:
    """Sentences on the items and the answers that a run's results do not count."""
    sentences, limit = [], run.manifest.sampling.max_answer
    written = [trace for trace in run.traces if trace.answer_text]
    if run.withdrawn:
        sentences.append(
            f"{len(run.withdrawn):,} stored items are no longer asked for, so the results leave them out. "
            "Their traces are kept."
        )
    if cut_off := sum(trace.cut_off_at is not None for trace in written):
        sentences.append(
            f"{cut_off:,} of {len(written):,} written answers were cut off. "
            f"The same command with a --max-answer above {limit} writes them on."
        )
    if undecided := sum(not (trace.answer or trace.item.is_open) for trace in written):
        sentences.append(f"{undecided:,} of {len(written):,} written answers commit to no option.")
    return sentences


def show_findings(findings: dict[str, list[str]], page: Path) -> None:
    for sentences in filter(None, findings.values()):
        show("\n".join(sentences) + "\n")
    show(f"The report is {page}")


def show_stage(stage: str, result: dict) -> None:
    from secondthoughts.experiments.report.findings import stage_findings
    from secondthoughts.experiments.stages.probe.section import other_probes

    show("\n".join([*stage_findings(stage, result), *other_probes(result if stage == "probe" else {})]))
