"""What a probe or a readout was fitted on."""

import logging
from collections.abc import Sequence
from typing import Self

from secondthoughts.activations import Item, ModelInfo, Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.frozen import Frozen
from secondthoughts.probes.splits import without_test


class Origin(Frozen):
    model: ModelInfo
    prompts: frozenset[str]
    """Hashes of the training prompts. They tell a score on new items from a score on old ones."""

    @classmethod
    def of(cls, run: Run, traces: Sequence[Trace]) -> Self:
        prompts = frozenset(digest(trace.item.prompt) for trace in without_test(traces))
        return cls(model=run.manifest.model, prompts=prompts)

    def saw(self, trace: Trace) -> bool:
        return self.knows(trace.item)

    def knows(self, item: Item) -> bool:
        """Whether this very prompt was among those of the fit."""
        return digest(item.prompt) in self.prompts

    def at_commit_of(self, model: ModelInfo) -> Self:
        """For the packaged files: a hub makes a new commit for every edit of a model card, and seldom for weights."""
        if model.name != self.model.name or model.commit == self.model.commit:
            return self
        logging.getLogger(__name__).warning(
            "What comes with the package was fitted on commit %s, and this is another.", self.model.commit[:12]
        )
        return self.model_copy(update={"model": model})

    def check(self, model: ModelInfo) -> None:
        if model.commit != self.model.commit:
            ours, theirs = (f"{info.name} ({info.commit[:12]})" for info in (self.model, model))
            raise UserError(f"This was fitted on {ours}, and means nothing for the residuals of {theirs}.")
