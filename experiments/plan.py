"""A study for one checkpoint, checked and spelt out in jobs before any weight is loaded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from typing import Self

from secondthoughts.activations import Manifest, Recording, Run, Sampling, Trace
from secondthoughts.activations.locks import WHOLE, ItemShard
from secondthoughts.activations.manifest import Lineage
from secondthoughts.experiments.design import Abilities, Design
from secondthoughts.experiments.study import Study
from secondthoughts.interp.checkpoint import Checkpoint
from secondthoughts.interp.jobs import Job, plan_jobs
from secondthoughts.probes import Readout

LIBRARIES = ("secondthoughts", "torch", "transformers", "tokenizers", "numpy", "h5py")


@dataclass(frozen=True)
class Plan:
    study: Study
    checkpoint: Checkpoint
    design: Design
    recording: Recording
    readout: Readout | None

    @classmethod
    def of(cls, study: Study, design: Design | None = None) -> Self:
        """A worker is handed the `design`, so that it needs no item file."""
        if not design:
            study.load_items()  # a mistake in them is named before anything is downloaded
        checkpoint = Checkpoint.open(study.subject.name, study.subject.protocol)
        protocol, shape = checkpoint.chat.protocol, checkpoint.shape
        abilities = Abilities(protocol.baseline, tuple(protocol.efforts), protocol.kind == "native")
        design = design or Design.of(study, abilities)
        readout = study.load_readout(checkpoint.info) if study.readout else None  # `info` needs the weights
        layers = shape.layers({*shape.layers(study.layers), *(readout.layers if readout else ())})
        return cls(study, checkpoint, design, study.recording(layers), readout)

    @property
    def manifest(self) -> Manifest:
        stated = self.study.subject.model_dump(include=set(Lineage.model_fields))
        lineage = Lineage.model_validate(stated | {"parameters": self.checkpoint.parameters})
        manifest = manifest_of(self.checkpoint, self.study.sampling, self.recording)
        return manifest.model_copy(update={"conditions": self.design.conditions, "lineage": lineage})

    def lacking(self, run: Run | None) -> Counter[str]:
        """By item id, how many traces are left to make. It reads no trace and tokenises no prompt."""
        chat = self.checkpoint.chat
        stored = {entry[:4] for entries in (run.index.values() if run else ()) for entry in entries}
        lacking: Counter[str] = Counter()
        for block in self.design.blocks:
            watched = {"natural": self.readout.dose} if self.readout and block.condition == chat.condition else {}
            doses = {watched.get(dose, dose) for dose in map(chat.under(block.condition).dose, block.doses)}
            wanted = product((item.id for item in block.items), [block.condition.name], doses, block.seeds)
            lacking.update(key[0] for key in wanted if key not in stored)
        return lacking

    def jobs(self, stored: Sequence[Trace] = (), shard: ItemShard = WHOLE) -> list[Job]:
        """What is left to do. A readout watches the plain condition alone."""
        chat, sampling, context = self.checkpoint.chat, self.study.sampling, self.checkpoint.shape.context
        own = {item.id for item in shard.of(self.design.items)}
        return [
            job
            for block in self.design.blocks
            if (items := [item for item in block.items if item.id in own])
            for job in plan_jobs(
                chat.under(block.condition),
                items,
                block.doses,
                block.seeds,
                sampling,
                context,
                stored,
                self.readout if block.condition == chat.condition else None,
            )
        ]


def manifest_of(checkpoint: Checkpoint, sampling: Sampling, recording: Recording) -> Manifest:
    chat = checkpoint.chat
    return Manifest(
        model=checkpoint.info,
        protocol=chat.protocol.model_dump(mode="json"),
        template={dose: chat.prompt("{question}", dose) for dose in chat.protocol.doses},
        sampling=sampling,
        recording=recording,
        versions={library: version(library) for library in LIBRARIES},
    )
