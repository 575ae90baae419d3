"""A study for one checkpoint, checked and spelt out in jobs before any weight is loaded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from typing import Self

from secondthoughts.activations import Condition, Manifest, Recording, Run, RunWriter, Sampling, Trace, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.storage.locks import WHOLE, ItemShard
from secondthoughts.activations.storage.manifest import MANIFEST, Lineage
from secondthoughts.experiments.study.design import Abilities, Design
from secondthoughts.experiments.study.settings import Study
from secondthoughts.interp.generation.jobs import Job, plan_answers, plan_jobs
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.protocol import Protocol
from secondthoughts.probes import Readout

LIBRARIES = ("secondthoughts", "torch", "transformers", "tokenizers", "numpy", "h5py")
SPACED = ("opener", "closer", "before_closer", "after_closer")
"""The parts of a protocol whose whitespace a run keeps, whatever is detected today."""
COMPARED_PROMPTS = 32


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
        checkpoint = _checkpoint_for(study)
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

    def writer(self, shard: ItemShard = WHOLE, *, dry_run: bool = False) -> RunWriter:
        design = self.design
        return RunWriter(self.study.folder, self.manifest, design.items, shard, sources=design.sources, dry_run=dry_run)

    def lacking(self, run: Run | None) -> Counter[str]:
        """By item id, how many traces are left to make or finish. It reads no trace and tokenises no prompt."""
        chat = self.checkpoint.chat
        entries = (entry for shard in (run.index.values() if run else ()) for entry in shard)
        stored = {entry[:4]: entry for entry in sorted(entries, key=lambda entry: entry.progress)}
        lacking: Counter[str] = Counter()
        for block in self.design.blocks:
            watched = {"natural": self.readout.dose} if self.readout and block.condition == chat.condition else {}
            doses = {watched.get(dose, dose) for dose in map(chat.under(block.condition).dose, block.doses)}
            wanted = product((item.id for item in block.items), [block.condition.name], doses, block.seeds)
            lacking.update(key[0] for key in wanted if key not in stored)
        asked = {item.id for item in self.design.items}
        lacking.update(e.item for e in stored.values() if e.item in asked and e.awaits_answer(self.study.max_answer))
        return lacking

    @property
    def _conditions(self) -> dict[str, Condition]:
        """The study's, and those that the run has from earlier commands."""
        folder = self.study.folder
        return (Manifest.read(folder).conditions if (folder / MANIFEST).exists() else {}) | self.design.conditions

    def jobs(self, stored: Sequence[Trace] = (), shard: ItemShard = WHOLE) -> list[Job]:
        """What is left to do. A readout watches the plain condition alone."""
        chat, sampling, context = self.checkpoint.chat, self.study.sampling, self.checkpoint.shape.context
        own = {item.id for item in shard.of(self.design.items)}
        unfinished = plan_answers(chat, self._conditions, (t for t in stored if t.item.id in own), sampling, context)
        return unfinished + [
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


def latest(traces: Sequence[Trace]) -> list[Trace]:
    """Of the copies of each trace, the last."""
    return list({trace.id: trace for trace in traces}.values())


def _checkpoint_for(study: Study) -> Checkpoint:
    """The study's model. A stored run goes on with the suffix that it has."""
    name, given = study.subject.name, study.subject.protocol
    checkpoint = Checkpoint.open(name, given)
    if not (study.folder / MANIFEST).exists() or (stored := Manifest.read(study.folder)).is_closed:
        return checkpoint
    detected, kept = checkpoint.chat.protocol, Protocol.model_validate(stored.protocol)
    if not given and kept != detected and _unspaced(kept) == _unspaced(detected):
        checkpoint = Checkpoint.open(name, kept)
    if not stored.model.tokenizer and not stored.differences(manifest_of(checkpoint, study.sampling, stored.recording)):
        _check_tokenizer(checkpoint, Run.open(study.folder))
    return checkpoint


def _unspaced(protocol: Protocol) -> Protocol:
    return protocol.model_copy(update={name: getattr(protocol, name).strip() for name in SPACED})


def _check_tokenizer(checkpoint: Checkpoint, run: Run) -> None:
    """Format 1 has no hash of the tokenizer, so some of the run's prompts are encoded again."""
    chat = checkpoint.chat
    for trace in run.traces[:: max(len(run.traces) // COMPARED_PROMPTS, 1)]:
        if trace.condition == PLAIN and trace.prompt_ids != chat.prompt_ids(trace.item.prompt, trace.dose):
            raise UserError(f"{run.path} was made with another tokenizer than {checkpoint.name} has now.")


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
