"""Interventions on stored traces, through the engine.

`spans.py` finds an intervention's tokens, `material.py` fits what it needs, and `operations.py` turns it into a change
of values. `trials.py` scripts an arm on a trace, and `ablator.py` runs many trials in one batch.
"""

from secondthoughts.interp.ablation.ablator import Ablator
from secondthoughts.interp.ablation.trials import Outcome, Trial

__all__ = ["Ablator", "Outcome", "Trial"]
