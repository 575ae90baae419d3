"""Does the reading cause the answer? `ablate` intervenes on stored traces, and sets each arm against its controls.

`running.py` is the main path. The standard suite is in `suite/`. Arms that the user gives go through `given.py`:
`cohort.py` splits the traces, `arms.py` adds the controls, `runner.py` runs them, and `evaluation.py` judges them.
"""

from secondthoughts.experiments.ablation.compute import ablate

__all__ = ["ablate"]
