"""Runs that a tiny model really makes, and their pages."""

import html
import json
import re
from pathlib import Path

from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace

SETTINGS = {"temperature": 1, "top_p": 1, "cut_every": 4, "max_thinking": 80, "max_answer": 4}
FLAGS = [part for name, value in SETTINGS.items() for part in (f"--{name.replace('_', '-')}", value)]


def write_items(path, items):
    path.write_text("".join(json.dumps(as_row(item)) + "\n" for item in items))
    return str(path)


def trace_into(out, model, items, **settings):
    """The items are written to `items.jsonl` beside the run's folder."""
    file = write_items(out.with_name("items.jsonl"), items)
    return trace(Study(model=str(model), items=file, out=out, dtype="float32", **SETTINGS | settings))


def page_of(folder):
    """Returns a run's `report.html`, with its characters as a reader sees them, and its code between backticks."""
    return html.unescape(re.sub("</?code>", "`", Path(folder, "report.html").read_text(encoding="utf-8")))
