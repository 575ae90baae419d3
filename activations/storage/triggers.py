"""Which token of a prompt ends its item's trigger. It is noted while a tokenizer is at hand, for stages without one."""

import json
import re
from collections.abc import Callable, Sequence

import numpy as np

from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.run import Run
from secondthoughts.activations.trace import Trace

TRIGGERS = "triggers.json"


def write_triggers(run: Run, spell: Callable[[Sequence[int]], list[str]]) -> None:
    """Notes the trigger's token in each recorded prompt. `spell` gives the text that each token adds."""
    prompts = {_key(trace): trace for trace in run.traces if trace.item.trigger and trace.layers_at("prompt")}
    if prompts:
        places = {key: _last_token(trace, spell(trace.prompt_ids)) for key, trace in prompts.items()}
        write_text(run.path / TRIGGERS, json.dumps(places))


def read_triggers(run: Run) -> dict[str, int]:
    """Returns by trace id the row of the trigger among the residuals of the `prompt` site."""
    try:
        places = json.loads((run.path / TRIGGERS).read_text(encoding="utf-8"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise UserError(f"{run.path / TRIGGERS} is damaged. `secondthoughts record` writes it again.") from error
    return {trace.id: place for trace in run.traces if (place := places.get(_key(trace))) is not None}


def _key(trace: Trace) -> str:
    return digest([trace.prompt_ids, trace.item.trigger])


def _last_token(trace: Trace, strings: Sequence[str]) -> int | None:
    """Returns the last token of the trigger's first use as a whole word, or None if a template alters the text."""
    question, trigger = trace.item.prompt.strip(), re.escape(trace.item.trigger or "")
    # A whole word comes first, so that "or" is not found in "Nora".
    found = re.search(rf"(?<!\w){trigger}(?!\w)", question) or re.search(trigger, question)
    if not found or (start := "".join(strings).rfind(question)) < 0:
        return None
    return int(np.searchsorted(np.cumsum(list(map(len, strings))), start + found.end()))
