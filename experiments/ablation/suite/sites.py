"""How the reading reaches the answer: ranking heads and MLPs, and the arms that confirm the top ones."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Arm, Intervention
from secondthoughts.experiments.ablation.ledger import Ranking
from secondthoughts.experiments.ablation.suite.arms import Planned, short_arm
from secondthoughts.experiments.ablation.suite.forks import Fork
from secondthoughts.interp import Nnsight, Reasoner, TransformerLens

TOP, OTHERS = "top", "others"
TOP_HEADS, TOP_MLPS = 5, 2
Site = tuple[int, ...]
"""A layer and a head, or just the layer of an MLP."""
Chosen = dict[str, list[Site]]
"""The `TOP` sites, and as many `OTHERS` as a control."""


def rank_writers(model: Reasoner, forks: Sequence[Fork], vector: Float[np.ndarray, " d"], layer: int) -> Ranking:
    """Returns how much further towards the literal reading each part writes in a cancelling sentence than before it."""
    library = TransformerLens(model)
    found = [library.writers(trace, vector, layer, [range(cut), range(cut, end)]) for trace, cut, end in forks]
    return _mean([one.heads[0] - one.heads[1] for one in found], [one.mlps[0] - one.mlps[1] for one in found])


def rank_carriers(model: Reasoner, forks: Sequence[Fork]) -> Ranking:
    """Returns about how many log-odds each part wins back at the answer, if it acts as before a cancelling sentence."""
    library, kinds = Nnsight(model), ("attn.hook_z", "hook_mlp_out")
    found = [library.attribution_patch(fork.trace, *cuts_around(fork), kinds=kinds).effects for fork in forks]
    return _mean(*([effects[kind] for effects in found] for kind in kinds))


def _mean(heads: Sequence[np.ndarray], mlps: Sequence[np.ndarray]) -> Ranking:
    return Ranking(heads=np.mean(heads, axis=0).round(4).tolist(), mlps=np.mean(mlps, axis=0).round(4).tolist())


def cuts_around(fork: Fork) -> tuple[int, int]:
    """Returns the nearest cuts with a forced answer before the fork's sentence, and after it."""
    cuts = fork.trace.cuts
    return int(cuts[cuts <= fork.cut][-1]), int(cuts[cuts >= fork.end][0])


def choose(values: Sequence[float] | Sequence[Sequence[float]], most: int) -> Chosen:
    """Returns the sites with the highest values, and as many others at random. The top are at most half of all."""
    array = np.array(values)
    ranked = [tuple(map(int, np.unravel_index(at, array.shape))) for at in np.argsort(-array, axis=None, kind="stable")]
    top = [site for site in ranked[: min(most, len(ranked) // 2)] if array[site] > 0]
    rest = ranked[len(top) :]
    return {TOP: top, OTHERS: [rest[at] for at in np.random.default_rng(0).permutation(len(rest))[: len(top)]]}


def silencing(forks: Sequence[Fork], chosen: Chosen) -> list[Planned]:
    """Returns short rollouts in which the sites give their mean output."""
    edits = {name: _at(sites, "mean") for name, sites in chosen.items() if sites}
    return [Planned(fork, name, short_arm(fork, edits[name])) for fork in forks for name in edits]


def patching(forks: Sequence[Fork], chosen: Chosen) -> list[Planned]:
    """Returns replays in which the heads act, in the answer forced after the sentence, as they did before it."""
    planned = []
    for fork in forks:
        before, after = cuts_around(fork)
        for name, sites in chosen.items():
            edits = tuple(edit.but(span="answer", offset=before - after) for edit in _at(sites, "patch"))
            planned += [Planned(fork, name, Arm(interventions=edits, stop=after, curve=False))] if edits else []
    return planned


def _at(sites: Sequence[Site], operation: str) -> list[Intervention]:
    heads: dict[int, list[int]] = {}
    for layer, *head in sorted(sites):
        heads.setdefault(layer, []).extend(head)
    return [
        Intervention(operation, f"blocks.{layer}.{'attn.hook_z' if numbers else 'hook_mlp_out'}", heads=numbers)
        for layer, numbers in heads.items()
    ]
