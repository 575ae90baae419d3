"""Interventions on stored traces, through the engine.

`spans.py` finds an intervention's tokens, `fitting.py` fits what it needs on `activations.py`'s values, and
`operations.py` turns it into a change. `trials.py` scripts an arm on a trace, and `ablator.py` runs many in a batch.
"""

from secondthoughts.interp.ablation.ablator import Ablator
from secondthoughts.interp.ablation.trials import Outcome, Trial

__all__ = ["Ablator", "Outcome", "Trial"]
