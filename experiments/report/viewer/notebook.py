"""The viewer as a page of its own."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.display.pages import render
from secondthoughts.experiments.report.viewer.data import viewer_data


@dataclass(frozen=True, repr=False)
class View:
    """Shows as the viewer in a notebook. `page` is the same as a whole HTML document."""

    page: str
    height: int

    def _repr_html_(self) -> str:
        # In a frame of its own, two views do not share element ids, and nothing is typeset as mathematics.
        style, page = f"width:100%;height:{self.height}px;border:0", html.escape(self.page)
        return (
            f'<iframe title="Traces" sandbox="allow-scripts allow-downloads" style="{style}" srcdoc="{page}"></iframe>'
        )


def view(run: Run, traces: Sequence[Trace] | None = None, *, height: int = 720) -> View:
    """Returns the report's viewer for a notebook, with all the run's traces or with some."""
    data = viewer_data(run, run.traces if traces is None else traces, {})
    return View(str(render(Path(__file__).with_name("view.html"), viewer=data)), height)
