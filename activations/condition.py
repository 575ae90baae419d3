"""The condition under which an item is put to a model."""

from pydantic import Field

from secondthoughts.activations.settings import Frozen

PLAIN = "plain"
STEP_BY_STEP = '\n\nThink step by step first. Then end with a line that starts with "Answer:".'


class Condition(Frozen):
    """What is changed around the question and the thinking. With no changes it is `plain`."""

    name: str = Field(default=PLAIN, pattern=r"^[\w.+-]+$")
    before: str = ""
    """Text that comes before the question."""
    after: str = ""
    opening: str = ""
    """Words that the thinking is made to begin with. They end the prompt, so cut 0 comes after them."""
    as_long_as: tuple[str, ...] = ()
    """Other openings. This one repeats its last token until it has as many as the longest of them."""
    stop_phrase: str = ""
    """Words that are written for the model where its thinking is ended for it, at a budget or a cut."""
    prompted: bool = False
    """Thinking is switched off, and step-by-step reasoning is asked for instead."""
    scored: bool = False
    """There is no chat template, thinking or sampling: the likeliest option is the answer, as a base model needs."""

    @property
    def changes_only_thinking(self) -> bool:
        """Whether it leaves the question as it is, and so shares the plain condition's baseline."""
        return bool(self.opening or self.stop_phrase or self.prompted) and not (self.before or self.after)
