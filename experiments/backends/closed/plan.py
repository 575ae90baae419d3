"""A study for a closed model, checked and spelt out in questions before anything is paid for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from secondthoughts.activations import Condition, Dose, Item, Manifest, ModelInfo, Recording, Trace, UserError
from secondthoughts.activations.condition import PLAIN, STEP_BY_STEP
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import OFF
from secondthoughts.activations.trace import trace_id
from secondthoughts.experiments.backends.closed.dosing import Dosing
from secondthoughts.experiments.backends.closed.gateway import ApiModel
from secondthoughts.experiments.study import Design, Study, ThinkingModes, design_study
from secondthoughts.experiments.study.design import nothing_to_do

ABORTED = "The provider aborted the reply"
"""Begins the `reason` of such a trace, which goes on to name the provider's finish reason."""
LIBRARIES = ("secondthoughts", "litellm", "numpy", "h5py")


TURN_BYTES = 16


@dataclass(frozen=True)
class Question:
    """One request, and the trace that it becomes."""

    item: Item
    condition: Condition
    dose: Dose
    seed: int
    revision: int = 0
    """It is above that of a stored reply, whose place the new one takes."""

    @property
    def id(self) -> str:
        return trace_id(self.item.id, self.condition.name, self.dose, self.seed)

    @property
    def messages(self) -> list[dict[str, str]]:
        *earlier, last = self.condition.chat_for(self.item)
        last = last._replace(content=last.content + (STEP_BY_STEP if self.condition.prompted else ""))
        return [message._asdict() for message in (*earlier, last)]

    @property
    def text(self) -> str:
        """What its price is reckoned by. The roles' names, with room to spare, stand for a provider's own framing."""
        *earlier, last = self.messages
        return "".join(f"{message['role']:<{TURN_BYTES}}{message['content']}" for message in earlier) + last["content"]

    @property
    def sent_dose(self) -> Dose:
        return OFF if self.condition.prompted else self.dose


class ClosedPlan:
    """A study for a closed model, without the arms that an API cannot give."""

    def __init__(self, study: Study) -> None:
        if study.readout:
            raise UserError("A readout watches activations, and a closed model gives none.")
        study.load_items()  # a mistake in them is named before the wait for LiteLLM
        self.study, self.api_model = study, ApiModel(study.model_spec.name)
        self.dosing = Dosing(self.api_model, study.sampling, study.model_spec.efforts)
        self._left_out: list[str] = []
        self.design = self._design()
        self._note_defaults(self.design.notes)

    def _design(self) -> Design:
        dosing, parts = self.dosing, []
        for part in self.study.every_part:
            # These go first, or they would bring along plain traces with nothing to be compared with.
            if conditions := [condition for condition in part.conditions if self._suits(condition)]:
                parts.append(part.model_copy(update={"conditions": conditions}))
        if not parts:
            raise nothing_to_do(self._left_out)
        efforts = dosing.efforts
        if not self.study.model_spec.efforts:  # the user did not name them, so those that do not fit are no mistake
            efforts = [effort for effort in efforts if not dosing.why_not(effort)]
        design = design_study(self.study.model_copy(update={"parts": parts}), ThinkingModes(dosing.baseline, efforts))
        if any("efforts" in (part.doses or ()) for part in parts):
            unfit = [effort for effort in dosing.efforts if effort not in efforts]
            self._left_out += [f"The dose `{effort}` is left out: {dosing.why_not(effort)}." for effort in unfit]
            if not dosing.efforts:
                self._left_out.append("The model has no known effort levels. --efforts names them.")
        blocks = [
            replace(block, doses=doses)
            for block in design.blocks
            if (doses := tuple(dose for dose in block.doses if self._can_give(dose, block.condition)))
        ]
        notes = list(dict.fromkeys(self._left_out + design.notes))
        if not blocks:
            raise nothing_to_do(notes)
        asked = {item.id for block in blocks for item in block.items}
        return Design([item for item in design.items if item.id in asked], blocks, notes, design.sources)

    def _suits(self, condition: Condition) -> bool:
        if (only := self.study.model_spec.conditions) is not None and condition.name not in only:
            return False
        if condition.scored:
            return self._leave_out(f"`{condition.name}`", "an API gives no log-probabilities of the options")
        if condition.interventions:
            return self._leave_out(f"`{condition.name}`", "an API has no activations to steer")
        if condition.opening or condition.stop_phrase:
            return self._leave_out(f"`{condition.name}`", "an API does not let the thinking be written for the model")
        return True

    def _can_give(self, dose: Dose, condition: Condition) -> bool:
        if condition.prompted and dose != "natural":
            return self._leave_out(f"The dose `{dose}` of `{condition.name}`", "an API cannot cut a reply and go on")
        return not (why := self.dosing.why_not(dose)) or self._leave_out(f"The dose `{dose}`", why)

    def _leave_out(self, what: str, why: str) -> bool:
        """A study in parts is written for many models. In any other, the user asked this model for just this."""
        if not self.study.parts:
            raise UserError(f"{what} does not apply to {self.study.model_spec.name}: {why}.")
        self._left_out.append(f"{what} is left out: {why}.")
        return False

    def check_thought(self, trace: Trace) -> None:
        """Refuses to go on once a reply shows that the default doses would compare no thinking with no thinking."""
        by_default = any(part.doses is None for part in self.study.every_part)
        is_natural = (trace.dose, trace.condition) == ("natural", PLAIN)
        if by_default and is_natural and trace.reported_tokens == 0 and not self.dosing.thinks_by_default:
            candidates = Dose("medium"), *self.dosing.efforts, Dose("2048")
            usable = [dose for dose in candidates if not self.dosing.why_not(dose)]
            example = f"--doses baseline,{usable[0]}" if usable else "--doses natural --conditions plain,prompted"
            raise UserError(
                f"{self.study.model_spec.name} does not think unless it is told to, so the default doses would compare "
                f"no thinking with no thinking. Say how it is to think, as with {example}."
            )

    def _note_defaults(self, notes: list[str]) -> None:
        """Adds what else differs from the study as it is written."""
        dosing = self.dosing
        if dosing.baseline == "natural":
            notes.append("There is no baseline: no switch or level is known. Name them, as in --efforts none,low.")
        elif dosing.baseline != "off":
            notes.append(f"The thinking cannot be switched off, so the baseline is `{dosing.baseline}`.")
        if "natural" in self.settings and not dosing.thinks_by_default:
            notes.append("`natural` is the provider's default, and by default this model does not think.")
        if not dosing.sampled:
            notes.append("Temperature and top-p are the provider's: the model does not take them at every dose.")
        if self.study.sampling.top_k:
            notes.append("--top-k is not sent to an API.")

    @property
    def settings(self) -> dict[Dose, dict[str, Any]]:
        """What LiteLLM is given, for each dose that is sent."""
        doses = (OFF if block.condition.prompted else dose for block in self.design.blocks for dose in block.doses)
        return {dose: self.dosing.settings(dose) for dose in dict.fromkeys(doses)}

    @property
    def manifest(self) -> Manifest:
        spec = self.study.model_spec
        return Manifest(
            model=ModelInfo(name=spec.name, commit=digest(spec.name), architecture="", n_layers=0, d_model=0),
            protocol={"kind": "closed", "sampled": bool(self.dosing.sampled)},
            template={"natural": "{question}"},
            sampling=self.study.sampling,
            recording=Recording(),
            conditions=self.design.conditions,
            lineage=spec.lineage,
            versions={library: version(library) for library in LIBRARIES},
        )

    def questions(self, stored: Iterable[Trace] = ()) -> list[Question]:
        """Returns the questions with no stored reply, and then those whose reply may come out whole now.

        An item's doses go together, so that a run stopped by its cap has pairs.
        """
        every = [
            Question(item, block.condition, dose, seed)
            for block in self.design.blocks
            for seed in block.seeds
            for item in block.items
            for dose in block.doses
        ]
        replies = {trace.id: trace for trace in stored}
        return [question for question in every if question.id not in replies] + [
            replace(question, revision=replies[question.id].revision + 1)
            for question in every
            if question.id in replies and self._is_worth_asking_again(replies[question.id])
        ]

    def _is_worth_asking_again(self, reply: Trace) -> bool:
        if reply.cut_off_at is not None:
            return self.dosing.most_tokens_with(reply.cut_off_at) < self.dosing.most_tokens
        return reply.reason.startswith(ABORTED)
