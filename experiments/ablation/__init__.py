"""What causes an answer's reversal? `ablate` intervenes on stored traces, and sets each arm against its controls.

`suite.py` is the main path. `cohort.py` splits the traces, `arms.py` says what is done to them, `runner.py` does it
and keeps the outcomes in `store.py`, and `evaluation.py` turns those into the `result.py` that `section.py` shows.
"""

from secondthoughts.experiments.ablation.compute import ablate

__all__ = ["ablate"]
