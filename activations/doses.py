"""How much a model may think."""

from functools import cache, cached_property

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Dose(str):
    """An amount of thinking, which equals its name.

    That is `off`, `empty`, `natural`, a budget of tokens such as `128`, an effort level such as `high`, or the name
    of a readout that may stop the thinking, such as `settled-3fa9c1`.
    """

    @cached_property
    def budget(self) -> int | None:
        """The most thinking tokens, if this dose is a budget."""
        return int(self) if self.isdecimal() else None

    @property
    def thinks(self) -> bool:
        """Whether the model gets to think at all."""
        return self not in ("off", "empty")

    @property
    def is_effort(self) -> bool:
        return self in EFFORTS

    @property
    def is_readout(self) -> bool:
        """Whether a readout watched it. Until that acts, its tokens are those of the natural trace."""
        return self.steers or self.startswith(("entertained-", "settled-"))

    @property
    def steers(self) -> bool:
        """Whether a readout may have changed its activations, so that reading its tokens again would give others."""
        return self.startswith("steered-")

    @property
    def sequence(self) -> "Dose":
        """The dose whose tokens this one begins with: a budget is a start of the natural trace."""
        return self if self.budget is None else NATURAL

    @cached_property
    def order(self) -> tuple[int, int]:
        """A key that sorts doses from the least thinking to the most."""
        if self.budget is not None:
            return 2, self.budget
        if self.is_effort:
            return 3, EFFORTS.index(self)
        return {"off": 0, "empty": 1, "natural": 5}.get(self, 4), 0

    def most_thinking(self, cap: int) -> int:
        """Returns the most thinking tokens that it allows under this cap."""
        return min(self.budget or cap, cap) if self.thinks else 0


shared_dose = cache(Dose)
"""Returns the same `Dose` for the same name, so that the many traces of a run hold one and work out its order once."""

OFF, EMPTY, NATURAL = Dose("off"), Dose("empty"), Dose("natural")
