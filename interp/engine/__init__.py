"""Runs many token sequences through a model at once, paying for each token once.

The engine knows nothing of thinking. A script (`sequence.py`) asks it to read tokens, force answers and sample.
`packed.py` serves scripts in packed batches over a paged key/value cache, and `padded.py` on the model's own cache.
"""

from secondthoughts.interp.engine.branch import Branch, score
from secondthoughts.interp.engine.check import choose_engine
from secondthoughts.interp.engine.hooks import AttentionMask, Edit
from secondthoughts.interp.engine.packed import PackedEngine
from secondthoughts.interp.engine.padded import PaddedEngine
from secondthoughts.interp.engine.sequence import EngineSettings, Read, Reply, Script, Task

__all__ = [
    "AttentionMask",
    "Branch",
    "Edit",
    "EngineSettings",
    "PackedEngine",
    "PaddedEngine",
    "Read",
    "Reply",
    "Script",
    "Task",
    "choose_engine",
    "score",
]
