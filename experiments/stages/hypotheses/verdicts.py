"""The rule that turns a hypothesis's claims into a verdict. It was fixed before any of them was tested."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from scipy import stats

from secondthoughts.experiments.stages.hypotheses.result import JudgedClaim, JudgedHypothesis, Outcome, Verdict
from secondthoughts.experiments.statistics import Estimate, holm
from secondthoughts.experiments.statistics.intervals import TAIL

LEAST = 5.0
"""Points. The paper states it for H1, and we take it wherever the paper states no size."""
FEWEST_GROUPS = 10


@dataclass(frozen=True)
class Claim:
    """A prediction that an estimate lies on one side of 0, by at least some size."""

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
        """Returns the two-sided p-value of a t test whose error comes from the wider half of the interval."""
        estimate = self.estimate
        if not estimate or estimate.groups < FEWEST_GROUPS or math.isnan(estimate.value):
            return None
        error = max(estimate.high - estimate.value, estimate.value - estimate.low, 1e-9) / stats.norm.isf(TAIL)
        return float(2 * stats.t.sf(abs(distance) / error, estimate.groups - 1))

    @property
    def p_zero(self) -> float | None:
        """The p-value for its being 0. A paired change has to pass its sign test too."""
        if not self.estimate or (p := self._p(self._reach)) is None:
            return None
        return max(p, self.estimate.p or 0)

    @property
    def p_size(self) -> float | None:
        return self._p(self._reach - self.size) if self.estimate else None

    def outcome(self, p_zero: float | None, p_size: float | None) -> Outcome:
        """Returns the outcome under these corrected p-values."""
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


def judge(hypotheses: Sequence[Hypothesis]) -> list[JudgedHypothesis]:
    """Holm's correction is over all the claims of the table, once for holding and once for being refuted."""
    claims = [claim for hypothesis in hypotheses for claim in hypothesis.claims]
    corrected = holm([claim.p_zero for claim in claims]), holm([claim.p_size for claim in claims])
    judged = map(_judged, claims, *corrected)
    rows = []
    for hypothesis in hypotheses:
        its_claims = list(islice(judged, len(hypothesis.claims)))
        about = {"id": hypothesis.id, "prediction": hypothesis.prediction, "paper": hypothesis.paper}
        rows.append(JudgedHypothesis(**about, verdict=_verdict(its_claims), claims=its_claims))
    return rows


def _judged(claim: Claim, p_zero: float | None, p_size: float | None) -> JudgedClaim:
    return JudgedClaim(
        claim=claim.text,
        estimate=claim.estimate,
        size=claim.size,
        premise=claim.premise,
        p_zero=p_zero,
        p_size=p_size,
        outcome=claim.outcome(p_zero, p_size),
    )


def _verdict(claims: Sequence[JudgedClaim]) -> Verdict:
    outcomes = {claim.outcome for claim in claims}
    if "refuted" in outcomes and all(claim.outcome == "holds" for claim in claims if claim.premise):
        return "contradicted"
    if "not run" in outcomes:
        return "not run"
    return "supported" if outcomes == {"holds"} else "inconclusive"
