"""A study for one checkpoint, checked and spelt out in jobs before any weight is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Self

from secondthoughts.activations import Manifest, Recording, Sampling, Trace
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
    def of(cls, study: Study) -> Self:
        study.load_items()  # a mistake in them is named before anything is downloaded
        checkpoint = Checkpoint.open(study.subject.name, study.subject.protocol)
        protocol, shape = checkpoint.chat.protocol, checkpoint.shape
        design = Design.of(study, Abilities(protocol.baseline, tuple(protocol.efforts), protocol.kind == "native"))
        readout = study.load_readout(checkpoint.info)
        layers = shape.layers({*shape.layers(study.layers), *(readout.layers if readout else ())})
        return cls(study, checkpoint, design, study.recording(layers), readout)

    @property
    def manifest(self) -> Manifest:
        lineage = self.study.subject.model_dump(include=set(Lineage.model_fields))
        lineage = Lineage(**lineage | {"parameters": self.checkpoint.parameters})
        manifest = manifest_of(self.checkpoint, self.study.sampling, self.recording)
        return manifest.model_copy(update={"conditions": self.design.conditions, "lineage": lineage})

    def jobs(self, stored: Sequence[Trace] = ()) -> list[Job]:
        """What is left to do. A readout watches the plain condition alone."""
        chat, sampling, context = self.checkpoint.chat, self.study.sampling, self.checkpoint.shape.context
        return [
            job
            for block in self.design.blocks
            for job in plan_jobs(
                chat.under(block.condition),
                block.items,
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
