"""Noticing that a loaded model's weights have been edited, by whatever means."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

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
        self._unlocks, self._counters = 0, _Counters(model)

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
        self._locked, self._counters = edits, _Counters(self._model)
        try:
            yield
        finally:
            self._locked = None
        if self._unlocks > unlocks + 1:  # results came after the caller's code, whose edits torch may not count
            self._refuse_unless(edits)

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Lets the caller's code run in the middle of `locked`. An edit in it is refused afterwards."""
        edits, counters, self._locked = self._locked, self._counters.read(), None
        self._unlocks += 1
        yield
        if self._counters.read() != counters:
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
        return found | _switches_of(_adapted(self._model))


class _Counters:
    """Reads what torch itself counts of a model's edits. It is read at many steps, so it walks the model once."""

    def __init__(self, model: CausalLM) -> None:
        modules = list(model.modules())
        self._tensors = [table for module in modules for table in (module._parameters, module._buffers) if table]
        self._children, self._adapted = [module._modules for module in modules if module._modules], _adapted(model)

    def read(self) -> list[Any]:
        tensors = [tensor for table in self._tensors for tensor in table.values() if tensor is not None]
        counts = [(id(tensor), type(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
        return [counts, [table.copy() for table in self._children], _switches_of(self._adapted)]


def _adapted(model: CausalLM) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if "_active_adapter" in vars(module)}


def _switches_of(adapted: dict[str, nn.Module]) -> dict[str, str]:
    return {
        f"{name}.{switch}": repr(vars(module)[switch])
        for name, module in adapted.items()
        for switch in vars(module).keys() & ADAPTER_SWITCHES
    }


def _checksum_of(entry: str | LazyChecksum) -> str:
    return entry if isinstance(entry, str) else entry.value()
