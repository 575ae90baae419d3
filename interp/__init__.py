"""Models, thinking protocols, and the engine that records traces, forces answers along them and intervenes."""

from secondthoughts.activations import Arm, Intervention
from secondthoughts.interp.ablation import Ablator, Outcome
from secondthoughts.interp.libraries import Nnsight, TransformerLens
from secondthoughts.interp.models.protocol import Mode, Protocol
from secondthoughts.interp.reasoner import Reasoner

__all__ = ["Ablator", "Arm", "Intervention", "Mode", "Nnsight", "Outcome", "Protocol", "Reasoner", "TransformerLens"]
