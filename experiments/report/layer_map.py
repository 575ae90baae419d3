"""A probe's estimates along one trace, layer by layer."""

from dataclasses import replace

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from secondthoughts.activations import Trace, UserError
from secondthoughts.experiments.display import style
from secondthoughts.probes import Probe

MOST_LABELLED = 60
"""A longer stretch has numbers along its axis, and not its tokens."""


def layer_map(probe: Probe, trace: Trace, tokens: slice = slice(None)) -> Figure:
    """Draws what each layer adds to a probe's estimate at every thinking token, or at some `tokens`.

    Each layer's mean along the trace is taken away. Above them is the estimate itself.
    """
    if probe.options:
        raise UserError("This probe follows several options, so it has no one estimate to draw.")
    track, linear = probe.track(trace), probe.map_for(trace.item)
    if not len(shown := np.arange(1, trace.thinking_tokens + 1)[tokens]):
        raise UserError(f"Trace {trace.id} has no thinking tokens there.")
    shares = []
    for layer in linear.layers:
        own = np.array([feature.layer == layer for feature in linear.features])[:, None]
        alone = replace(linear, weight=linear.weight * own[..., None], offset=linear.offset * own)
        shares.append(alone.along(trace.residuals, trace.tokens)[:, 0])
    centred = (np.array(shares) - np.mean(shares, axis=1, keepdims=True))[:, shown]
    with matplotlib.rc_context(style.STYLE):
        figure = Figure(figsize=(style.WIDTH, 2.2 + 0.25 * len(shares)))
        above, below = figure.subplots(2, sharex=True, height_ratios=[1.1, 0.3 + 0.25 * len(shares)])
        above.plot(shown, track[shown], color=style.INK, linewidth=1.2)
        above.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
        above.set(ylabel="Estimate", title=style.short(trace.id, 80))
        limit, edges = np.abs(centred).max() or 1, (shown[0] - 0.5, shown[-1] + 0.5, -0.5, len(shares) - 0.5)
        picture = below.imshow(
            centred,
            style.LOG_ODDS,
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            origin="lower",
            extent=edges,
            interpolation="none",
        )
        below.set_yticks(range(len(shares)), list(map(str, linear.layers)))
        below.set(ylabel="Layer", xlabel="Thinking token")
        if len(shown) <= MOST_LABELLED:
            below.set_xticks(shown, [repr(trace.tokens[at - 1])[1:-1] for at in shown], rotation=90)
        figure.colorbar(picture, ax=below, label="Share")
    return figure
