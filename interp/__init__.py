"""Models, thinking protocols, and the engine that records traces and forces answers along them."""

from secondthoughts.interp.protocol import Mode, Protocol
from secondthoughts.interp.reasoner import Reasoner

__all__ = ["Mode", "Protocol", "Reasoner"]
