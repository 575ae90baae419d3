"""What a stage or a report found, on standard output."""

from pathlib import Path

from secondthoughts.experiments.terminal import show


def show_findings(findings: dict[str, list[str]], page: Path) -> None:
    for sentences in filter(None, findings.values()):
        show("\n".join(sentences) + "\n")
    show(f"The report is {page}")


def show_stage(stage: str, result: dict) -> None:
    from secondthoughts.experiments.report.findings import stage_findings
    from secondthoughts.experiments.report.probe_findings import other_probes

    show("\n".join([*stage_findings(stage, result), *other_probes(result if stage == "probe" else {})]))
