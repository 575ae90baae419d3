"""TransformerLens and nnsight on a Reasoner's own weights."""

from secondthoughts.interp.libraries.attribution import Attribution
from secondthoughts.interp.libraries.bridge import TransformerLens

__all__ = ["Attribution", "TransformerLens"]
