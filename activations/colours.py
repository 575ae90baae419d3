"""One colour scale for notebooks, the terminal and the report: blue is pragmatic or correct, vermilion is not."""

import html
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

BLUE = "#0072b2"
VERMILION = "#d55e00"
STRONGEST_TINT = 0.55
"""How far a background goes from white towards the full colour. Black text stays legible on it."""


def tint(log_odds: float) -> str:
    """Returns the background for log-odds: white at even odds, and deeper as the probability nears 0 or 1."""
    if math.isnan(log_odds):  # a server left an option out
        return "#ffffff"
    share = STRONGEST_TINT * abs(math.tanh(log_odds / 2))
    full = bytes.fromhex((BLUE if log_odds > 0 else VERMILION)[1:])
    return "#" + bytes(round(255 + share * (channel - 255)) for channel in full).hex()


def tokens_as_html(caption: str, tokens: Sequence[str], log_odds: Float[np.ndarray, " token"]) -> str:
    """Returns HTML that shows each token on the colour of its log-odds."""
    spans = "".join(
        f'<span style="background:{tint(value)}" title="cut {cut}: {value:+.2f}">{html.escape(token)}</span>'
        for cut, (token, value) in enumerate(zip(tokens, log_odds.tolist(), strict=True), start=1)
    )
    # The classes keep a notebook from typesetting the model's dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><code>{html.escape(caption)}</code>'
        f'<div style="white-space:pre-wrap;color:#000;line-height:1.5">{spans}</div></div>'
    )
