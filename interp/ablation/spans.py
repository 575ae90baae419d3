"""Which tokens of a trace an intervention means. Positions count from the start of the prompt."""

import sys
from itertools import pairwise

from secondthoughts.activations import Intervention, Trace, UserError
from secondthoughts.activations.intervention import CANCELLING
from secondthoughts.activations.sentences import ends_sentence
from secondthoughts.probes import follow

ENDLESS = sys.maxsize
"""The end of a span that goes on for as long as the thinking does."""


class MissingSpan(UserError):
    """This trace lacks the tokens that an intervention asks for. Another trace may have them."""


def refuse_steered(trace: Trace) -> None:
    if trace.is_steered:
        raise MissingSpan(f"Trace {trace.id} was steered, and reading its tokens again would not repeat that.")


def centre(trace: Trace) -> int:
    """Returns the cut of the reversal by forced answers, or else the trace's middle."""
    return follow(trace.cuts, trace.log_odds).cut or trace.thinking_tokens // 2


def window(trace: Trace, sides: tuple[int, int]) -> range:
    """Returns the thinking tokens around the centre. They may pass the end, where a fresh trace can have tokens."""
    return range(max(centre(trace) - sides[0], 0), centre(trace) + sides[1])


def positions(intervention: Intervention, trace: Trace) -> range | None:
    """Returns the positions of the intervention's span in this trace, or None for the answer position."""
    span, prompt = intervention.span, len(trace.prompt_ids)
    if span in ("answer", "prompt"):
        return range(prompt) if span == "prompt" else None
    if span == "trace":
        tokens = range(ENDLESS - prompt)
    elif span in ("window", "elsewhere"):
        tokens = window(trace, intervention.window)
        tokens = tokens if span == "window" else _beside(tokens)
    else:
        tokens = range(*map(int, span.split(":")))
    if tokens.start >= trace.thinking_tokens or not tokens:
        raise MissingSpan(f"The span {span} lies outside the {trace.thinking_tokens} thinking tokens of {trace.id}.")
    return range(prompt + tokens.start, prompt + tokens.stop)


def hidden(intervention: Intervention, trace: Trace) -> list[range]:
    """Returns the positions of each sentence that `block` hides."""
    ends = [cut for cut in range(1, trace.thinking_tokens) if ends_sentence(trace.tokens, cut)]
    sentences = [range(*pair) for pair in pairwise([0, *ends, trace.thinking_tokens]) if pair[1]]
    numbers: tuple[int, ...] | range
    if isinstance(intervention.sentences, tuple):
        numbers = intervention.sentences
    else:
        cut = centre(trace)
        since = trace.cuts[trace.cuts < cut].max(initial=0)
        reversing = [number for number, span in enumerate(sentences) if span.start < cut and since < span.stop] or [0]
        numbers = range(reversing[0], reversing[-1] + 1)
        numbers = numbers if intervention.sentences == CANCELLING else _beside(numbers)
    if absent := [number for number in numbers if not 0 <= number < len(sentences)]:
        raise MissingSpan(f"Trace {trace.id} has no sentence {absent[0]}: it has {len(sentences)}, counted from 0.")
    prompt = len(trace.prompt_ids)
    return [range(prompt + sentences[number].start, prompt + sentences[number].stop) for number in numbers]


def _beside(stretch: range) -> range:
    """Returns a range as long as this one: just before it if there is room, and else just after."""
    start = stretch.start - len(stretch) if stretch.start >= len(stretch) else stretch.stop
    return range(start, start + len(stretch))
