"""TransformerLens and nnsight on a Reasoner's own weights. Each is imported when its class is first used.

`library.py` has what both do alike, on passes that `layout.py` lays out. `bridge.py` and `envoy.py` run those through
TransformerLens and nnsight, and add what only one of them does.
"""

from secondthoughts.interp.libraries.bridge import Attribution, TransformerLens
from secondthoughts.interp.libraries.envoy import Applied, Nnsight, Patching, Positions

__all__ = ["Applied", "Attribution", "Nnsight", "Patching", "Positions", "TransformerLens"]
