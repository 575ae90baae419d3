"""Filling in HTML templates. Each can use `parts.html` and `report.css`, and the phrases as `say`."""

from pathlib import Path

import jinja2

from secondthoughts.experiments.display import phrases

HERE = Path(__file__).parent


def render(template: Path, /, **values: object) -> str:
    """Returns the filled template. Every value is escaped, so that users' and models' text stays text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, HERE, HERE.parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template.name).render(values, say=phrases)
