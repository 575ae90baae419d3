"""`ablate`: causal experiments on a run, each with its controls.

`cohort.py` parts the traces, `arms.py` says what is done to them, `laboratory.py` does it and keeps the outcomes in
`store.py`, and `evidence.py` weighs them. `suite.py` takes these in turn, after `listing.py` has said so.
"""

from secondthoughts.experiments.ablation.suite import ablate

__all__ = ["ablate"]
