"""A study for one checkpoint, checked and spelt out in jobs before any weight is loaded."""

from collections import Counter
from functools import cached_property
from importlib.metadata import version
from itertools import product

from secondthoughts.activations import Manifest, Recording, Run, Sampling, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.storage.folder import MANIFEST
from secondthoughts.activations.storage.locks import WHOLE, ItemShard
from secondthoughts.experiments.study.design import Block, Design, ThinkingModes, design_study
from secondthoughts.experiments.study.forecast import PendingJobs
from secondthoughts.experiments.study.settings import Study
from secondthoughts.interp.generation.jobs import plan_answers, plan_jobs
from secondthoughts.interp.generation.steering import steers_of
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.protocol import Protocol
from secondthoughts.probes import Readout

LIBRARIES = ("secondthoughts", "torch", "transformers", "tokenizers", "numpy", "h5py")
SPACED = ("opener", "closer", "before_closer", "after_closer")
"""The parts of a protocol whose whitespace a run keeps, whatever is detected today."""
COMPARED_PROMPTS = 32


class Plan:
    """A study for a model with open weights, checked against its config and tokenizer."""

    def __init__(self, study: Study, design: Design | None = None) -> None:
        """A sweep's worker is handed the `design`, so that it needs no item file."""
        if not design:
            study.load_items()  # a mistake in them is named before anything is downloaded
        self.study, self.checkpoint = study, _checkpoint_for(study)
        protocol, shape = self.checkpoint.chat.protocol, self.checkpoint.shape
        is_native, is_local = protocol.kind == "native", not study.model_spec.server
        modes = ThinkingModes(protocol.baseline, list(protocol.efforts), is_native, can_be_steered=is_local)
        self.design = design or design_study(study, modes)
        for condition in self.design.conditions.values():
            steers_of(condition.interventions, shape)  # a mistake in them is named before the weights are loaded
        self.readout = study.load_readout(self.checkpoint.info) if study.readout else None  # `info` needs the weights
        layers = {*shape.layers(study.layers), *(self.readout.layers if self.readout else ())}
        self.recording = study.recording(shape.layers(layers))

    @cached_property
    def manifest(self) -> Manifest:
        lineage = self.study.model_spec.lineage.model_copy(update={"parameters": self.checkpoint.parameters})
        manifest = manifest_of(self.checkpoint, self.study.sampling, self.recording)
        return manifest.model_copy(update={"conditions": self.design.conditions, "lineage": lineage})

    def lacking(self, run: Run | None) -> Counter[str]:
        """Counts by item id the traces that are left to make or finish. It reads no trace and tokenises no prompt."""
        chat = self.checkpoint.chat
        entries = (entry for shard in (run.index.values() if run else ()) for entry in shard)
        stored = {entry[:4]: entry for entry in sorted(entries, key=lambda entry: entry.progress)}
        lacking: Counter[str] = Counter()
        for block in self.design.blocks:
            readout, named = self._readout_for(block), map(chat.under(block.condition).dose, block.doses)
            doses = {readout.dose if readout and dose == "natural" else dose for dose in named}
            wanted = product((item.id for item in block.items), [block.condition.name], doses, block.seeds)
            lacking.update(key[0] for key in wanted if key not in stored)
        asked = {item.id for item in self.design.items}
        steered = {name for name, each in (run.manifest.conditions if run else {}).items() if each.interventions}
        unsteered = (entry for entry in stored.values() if entry.item in asked and entry.condition not in steered)
        lacking.update(entry.item for entry in unsteered if entry.awaits_answer(self.study.max_answer))
        return lacking

    def pending(self, run: Run | None, shard: ItemShard = WHOLE) -> PendingJobs:
        """Returns the jobs for what the run lacks of a shard's items."""
        chat, sampling, context = self.checkpoint.chat, self.study.sampling, self.checkpoint.shape.context
        # A run may record more than the study asks for, and its traces are kept alike.
        stored, recording = (run.traces, run.manifest.recording) if run else ([], self.recording)
        conditions = (run.manifest.conditions if run else {}) | self.design.conditions
        ids = {item.id for item in shard.select(self.design.items)}
        jobs = plan_answers(chat, conditions, (trace for trace in stored if trace.item.id in ids), sampling, context)
        for block in self.design.blocks:
            if items := [item for item in block.items if item.id in ids]:
                under, readout = chat.under(block.condition), self._readout_for(block)
                jobs += plan_jobs(under, items, block.doses, block.seeds, sampling, context, stored, readout)
        return PendingJobs(jobs, sampling, recording, stored)

    def _readout_for(self, block: Block) -> Readout | None:
        """A readout watches the plain condition alone."""
        return self.readout if block.condition == self.checkpoint.chat.condition else None


def _checkpoint_for(study: Study) -> Checkpoint:
    """Opens the study's model. A stored run goes on with the suffix that it has."""
    name, given = study.model_spec.name, study.model_spec.protocol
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
        if trace.condition == PLAIN and trace.prompt_ids != chat.prompt_ids(trace.item, trace.dose):
            raise UserError(f"{run.path} was made with another tokenizer than {checkpoint.name} has now.")


def manifest_of(checkpoint: Checkpoint, sampling: Sampling, recording: Recording) -> Manifest:
    """Returns the manifest of a new run of this model."""
    chat = checkpoint.chat
    return Manifest(
        model=checkpoint.info,
        protocol=chat.protocol.model_dump(mode="json"),
        template={dose: chat.prompt("{question}", dose) for dose in chat.protocol.doses},
        sampling=sampling,
        recording=recording,
        versions={library: version(library) for library in LIBRARIES},
    )
