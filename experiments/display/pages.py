"""Filling in HTML templates. Each can extend `page.html`, use `parts.html`, and call the phrases as `say`."""

import re
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from secondthoughts.experiments.display import phrases

HERE = Path(__file__).parent


def render(template: Path, /, **values: object) -> Markup:
    """Returns the filled template. Every value is escaped, so that users' and models' text stays text."""
    return Markup(_environment(template.parent).get_template(template.name).render(values, say=phrases))


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, HERE, HERE.parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["coded"] = _coded
    return environment


def _coded(sentence: str) -> Markup:
    """Sets what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))
