"""TransformerLens and nnsight on a Reasoner's own weights. Each is imported when its class is first used.

`library.py` has what both do alike, on passes that `layout.py` lays out. `bridge.py` and `envoy.py` run those through
TransformerLens and nnsight, and add what only one of them does.
"""

from secondthoughts.interp.libraries.attribution import Attribution
from secondthoughts.interp.libraries.bridge import TransformerLens
from secondthoughts.interp.libraries.envoy import Applied, Nnsight, Positions
from secondthoughts.interp.libraries.patching import Patching

__all__ = ["Applied", "Attribution", "Nnsight", "Patching", "Positions", "TransformerLens"]
