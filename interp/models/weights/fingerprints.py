"""Noticing that a loaded model's weights have been edited, by whatever means."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from secondthoughts.activations import UserError
from secondthoughts.activations.digests import digest
from secondthoughts.interp.models.interfaces import CausalLM
from secondthoughts.interp.models.weights.checksums import checksum
from secondthoughts.interp.models.weights.packed import LazyChecksum, PackedWeight

ADAPTER_SWITCHES = ("_active_adapter", "_disable_adapters", "scaling")
"""Attributes of `peft`'s layers that change the outputs, and are no tensors."""


class Fingerprints:
    """Checksums of a model's tensors, to compare with those that it had at first.

    The values are read, since an edit through `.data` or NumPy leaves no other mark. A weight that is still packed
    cannot have been edited, and is not read.
    """

    def __init__(self, model: CausalLM) -> None:
        self._model = model
        self._first = self._read()
        self._locked: str | None = None
        self._unlocks = 0

    def first(self) -> str:
        """Returns a hash of all the weights as they were at first."""
        return digest({name: _checksum_of(entry) for name, entry in self._first.items()})

    def edits(self) -> str:
        """Returns a hash of the weights that differ from the first ones, or "" if none does."""
        if self._locked is not None:
            return self._locked
        now, changed = self._read(), {}
        for name in now.keys() | self._first.keys():
            first, current = self._first.get(name, ""), now.get(name, "")
            if current is not first and _checksum_of(current) != _checksum_of(first):
                changed[name] = _checksum_of(current)
        return digest(changed) if changed else ""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Reads the weights once for the whole `with` block, in which the engine caches what they computed."""
        edits, unlocks = self.edits(), self._unlocks
        self._locked = edits
        try:
            yield
        finally:
            self._locked = None
        if self._unlocks > unlocks + 1:  # results came after the caller's code, whose edits torch may not count
            self._refuse_unless(edits)

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Lets the caller's code run in the middle of `locked`. An edit in it is refused afterwards."""
        edits, counters, self._locked = self._locked, self._counters(), None
        self._unlocks += 1
        yield
        if self._counters() != counters:
            self._refuse_unless(edits)
        self._locked = edits

    def _refuse_unless(self, edits: str | None) -> None:
        if self.edits() != edits:
            raise UserError(
                "The weights were edited while traces were being made, which mixes two models in one trace. "
                "Collect the traces first, as in `list(model.trace(...))`, and edit then."
            )

    def _tensors(self) -> dict[str, torch.Tensor]:
        state = self._model.state_dict(keep_vars=True)
        return {name: value for name, value in state.items() if isinstance(value, torch.Tensor) and not value.is_meta}

    def _read(self) -> dict[str, str | LazyChecksum]:
        found: dict[str, str | LazyChecksum] = {
            name: tensor.first_checksum if isinstance(tensor, PackedWeight) else checksum(tensor)
            for name, tensor in self._tensors().items()
        }
        return found | self._switches()

    def _switches(self) -> dict[str, str]:
        return {
            f"{name}.{switch}": repr(vars(module)[switch])
            for name, module in self._model.named_modules()
            if "_active_adapter" in vars(module)
            for switch in vars(module).keys() & ADAPTER_SWITCHES
        }

    def _counters(self) -> list[Any]:
        tensors = self._tensors().values()
        counts = [(type(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
        return [counts, list(map(id, self._model.parameters())), self._switches()]


def _checksum_of(entry: str | LazyChecksum) -> str:
    return entry if isinstance(entry, str) else entry.value()
