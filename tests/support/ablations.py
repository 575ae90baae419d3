"""What the tests of `ablate` share."""

import pandas as pd

from secondthoughts.experiments.ablation.section import evidence
from secondthoughts.interp import Reasoner
from support import planted, traced

SETTINGS = traced.SETTINGS | {"refine": True, "layers": "all"}


def trace_into(out, model, items, **settings):
    return traced.trace_into(out, model, items, **SETTINGS | settings)


def table(run):
    return pd.read_csv(run.path / "ablations.csv")


def said(test):
    return " ".join(evidence(test))


def marker_axis(folder):
    model = Reasoner.load(folder, dtype="float32")
    (marker,) = model.chat.encode(planted.MARKER)
    return (model.model.get_input_embeddings().weight[marker] == 1).float().numpy()
