"""The rule that turns a hypothesis's claims into a verdict. It was fixed before any of them was tested."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from scipy import stats

from secondthoughts.experiments.statistics.intervals import TAIL, Estimate, holm

LEAST = 5.0
"""Points. The paper states it for H1, and we take it wherever the paper states no size."""
FEWEST_GROUPS = 10
Outcome = Literal["holds", "refuted", "open", "not run"]


@dataclass(frozen=True)
class Claim:
    text: str
    estimate: Estimate | None
    sign: Literal[1, -1, 0]
    """The side of 0 that is predicted. 0 is either."""
    size: float = LEAST
    premise: bool = False
    """Unless it holds, the other claims are about nothing."""

    @property
    def _reach(self) -> float:
        assert self.estimate
        return self.sign * self.estimate.value if self.sign else abs(self.estimate.value)

    def _p(self, distance: float) -> float | None:
        """Two-sided, by a t test whose error comes from the wider half of the interval."""
        estimate = self.estimate
        if not estimate or estimate.groups < FEWEST_GROUPS or math.isnan(estimate.value):
            return None
        error = max(estimate.high - estimate.value, estimate.value - estimate.low, 1e-9) / stats.norm.isf(TAIL)
        return float(2 * stats.t.sf(abs(distance) / error, estimate.groups - 1))

    @property
    def p_zero(self) -> float | None:
        """That it is 0. A paired change has to pass its sign test too."""
        if not self.estimate or (p := self._p(self._reach)) is None:
            return None
        return max(p, self.estimate.p or 0)

    @property
    def p_size(self) -> float | None:
        return self._p(self._reach - self.size) if self.estimate else None

    def outcome(self, p_zero: float | None, p_size: float | None) -> Outcome:
        """From the corrected p-values."""
        if p_zero is None or p_size is None:
            return "open" if self.estimate else "not run"
        if self._reach >= self.size:
            return "holds" if p_zero < 2 * TAIL else "open"
        return "refuted" if p_size < 2 * TAIL else "open"


@dataclass(frozen=True)
class Hypothesis:
    id: str
    prediction: str
    paper: str
    claims: Sequence[Claim]


def judge(hypotheses: Sequence[Hypothesis]) -> list[dict[str, Any]]:
    """Holm's correction is over all the claims of the table, once for holding and once for being refuted."""
    claims = [claim for hypothesis in hypotheses for claim in hypothesis.claims]
    corrected = iter(zip(holm([one.p_zero for one in claims]), holm([one.p_size for one in claims]), strict=True))
    rows = []
    for hypothesis in hypotheses:
        own = [
            {"claim": claim.text, "estimate": claim.estimate, "size": claim.size, "premise": claim.premise}
            | {"p_zero": p[0], "p_size": p[1], "outcome": claim.outcome(*p)}
            for claim, p in zip(hypothesis.claims, corrected, strict=False)
        ]
        about = {"id": hypothesis.id, "prediction": hypothesis.prediction, "paper": hypothesis.paper}
        rows.append(about | {"verdict": _verdict(own), "claims": own})
    return rows


def _verdict(claims: Sequence[dict[str, Any]]) -> str:
    outcomes = {claim["outcome"] for claim in claims}
    if "refuted" in outcomes and all(claim["outcome"] == "holds" for claim in claims if claim["premise"]):
        return "contradicted"
    return "not run" if "not run" in outcomes else "supported" if outcomes == {"holds"} else "inconclusive"
