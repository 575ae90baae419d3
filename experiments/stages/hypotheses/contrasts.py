"""The study's comparisons beyond the thinking effect: conditions, drift, speaker knowledge, and people."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from secondthoughts.activations import Dose
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.items.formats import UNSAID
from secondthoughts.experiments.stages.effects.answers import Answers
from secondthoughts.experiments.stages.effects.compute import dose_effects
from secondthoughts.experiments.stages.hypotheses import result
from secondthoughts.experiments.stages.hypotheses.answers import Rates, effect, effect_gap, item_rates, rate_gap
from secondthoughts.experiments.statistics import Effect, Estimate, effects, holm, pearson
from secondthoughts.experiments.statistics.results import UNDEFINED

FEWEST_RATED = 5
MOST_RHO_SHIFT = 0.1
"""A rho that the missing answers could move further has an interval and no value."""


def families(answers: Answers) -> Iterator[result.FamilyEffect]:
    """Yields each family's effect at its top dose, as the stage `effects` has it."""
    plain = answers.usual.where(condition=PLAIN)
    for row in dose_effects(plain):
        if row.dose == answers.top_for(row.family) and row.counted.items:
            members = plain.where(family=row.family)
            paired = members.where(item=list(set(members.at(row.baseline)["item"]) & set(members.at(row.dose)["item"])))
            yield result.FamilyEffect(
                family=row.family,
                format=", ".join(filter(None, paired.frame["format"].unique())),
                dose=row.dose,
                items=row.counted.items,
                measure=row.measure,
                effect=row.counted.effect,
                before=row.counted.before,
                after=row.counted.after,
            )


def classes(answers: Answers) -> dict[str, dict[str, int]]:
    """Returns for each class of the hypotheses how many items each family gives to it."""
    return {
        kind: rows.frame.groupby("family", sort=False)["item"].nunique().to_dict()
        for kind, rows in answers.usual.each("kind")
        if kind
    }


def arms(answers: Answers) -> list[result.ConditionEffect]:
    """Returns each condition against the plain one. Holm's correction is over all of them."""
    rows = [
        _against_plain(members, rows, family, condition, dose)
        for family, members in answers.each("family")
        for condition, rows in members.usual.each("condition")
        if condition != PLAIN
        for dose in sorted(map(Dose, rows.frame["dose"].unique()), key=lambda dose: dose.order)
    ]
    rows = [row for row in rows if row.items]
    p_values = holm([row.against_plain.p if row.against_plain else None for row in rows])
    return [row.but(p_holm=p) for row, p in zip(rows, p_values, strict=True)]


def _against_plain(members: Answers, rows: Answers, family: str, condition: str, dose: Dose) -> result.ConditionEffect:
    before, after = members.at(members.baseline if dose == "off" else dose), rows.at(dose, condition)
    measure = effects.measure_for(before, after)
    pairs = effects.pair(before, after, measure)
    moved = effect(pairs)
    return result.ConditionEffect(
        family=family,
        condition=condition,
        dose=dose,
        measure=measure,
        tokens=after["tokens"].mean(),
        against_plain=moved,
        rate=effects.rate_on("after", pairs, moved) if moved else effects.bounded_rate(after, measure),
        plain=effects.rate_on("before", pairs, moved) if moved else None,
        items=len(pairs.dropna() if moved else item_rates(after, measure)),
        p_holm=None,
    )


def drift(answers: Answers) -> Iterator[result.Drift]:
    """A mere drift towards one answer moves flipped questions the other way, and those with no utterance alike."""
    for family, straight in answers.where(format="inference", pragmatic="Yes", usual=True).each("family"):
        # A user's "flipped" may mean something else, such as the order of the options.
        turned = answers.where(family=family, format="flipped", pragmatic="No")
        wordings = {*straight.frame["wording"], *turned.where(public=False).frame["wording"]}
        flipped = effect(turned.where(wording=list(wordings)).thinking())
        sides = (answers.baseline, PLAIN), (answers.top_for(family), PLAIN)
        pairs, unsaid = straight.thinking(), answers.where(family=family + UNSAID).pairs(*sides)
        moved, no_utterance = effect(pairs), effect(unsaid)
        if moved and (flipped or no_utterance):
            beyond = effect_gap(pairs, unsaid)
            yield result.Drift(family=family, effect=moved, flipped=flipped, no_utterance=no_utterance, beyond=beyond)


def knowledge(answers: Answers) -> result.Sensitivity | None:
    full, partial = (answers.usual.where(family="knowledge", variety=seen).thinking() for seen in ("full", "partial"))
    if not (moved := effect_gap(full, partial)):
        return None
    if moved.is_withheld:
        return result.Sensitivity(before=None, after=None, change=moved)
    before, after = (rate_gap(full.dropna()[side], partial.dropna()[side]) for side in ("before", "after"))
    return result.Sensitivity(before=before, after=after, dose=answers.top_for("knowledge"), change=moved)


def people(answers: Answers) -> Iterator[result.HumanAgreement]:
    # NOPE is split by what people did, which would leave each half little to correlate with.
    whole = answers.usual.frame.replace({"family": {"nope-cancelled": "nope"}})
    for family, members in replace(answers, frame=whole).each("family"):
        for dose in dict.fromkeys((answers.baseline, answers.top_for(family))):
            rows = members.at(dose)
            human, rates, log_odds = (item_rates(rows, column) for column in ("human_rate", "score", "log_odds"))
            if rho := _bounded_rho(rows, human):
                yield result.HumanAgreement(
                    family=family,
                    dose=dose,
                    items=len(rates.index.intersection(human.index)),
                    rho=rho,
                    log_odds_rho=spearman(log_odds, human),
                    human=100 * human.to_numpy(),
                    model=rates.reindex(human.index).to_numpy(),
                    log_odds=log_odds.reindex(human.index).to_numpy(),
                )


def _bounded_rho(scores: pd.DataFrame, human: Rates) -> Effect | None:
    """Its extremes are those in which the missing answers all go against people's, or all go with them."""
    if len(human) < FEWEST_RATED or human.nunique() < 2:
        return None
    rates, ranks = effects.rates_of(scores, "score").loc[human.index], human.rank()
    if rates["rate"].isna().all():
        return None
    is_high = ranks > ranks.mean()

    def rho(by_item: Rates) -> Estimate:
        return spearman(by_item.dropna(), human) or UNDEFINED

    against, along = rates["least"].where(is_high, rates["most"]), rates["most"].where(is_high, rates["least"])
    return effects.checked(rho(rates["rate"]), rates, lambda: (rho(against), rho(along)), MOST_RHO_SHIFT)


def spearman(rates: Rates, human: Rates) -> Estimate | None:
    rates, human = rates.align(human, join="inner")
    if len(rates) < FEWEST_RATED or human.nunique() < 2:
        return None
    if rates.nunique() < 2:
        return UNDEFINED
    return pearson(rates.rank().to_numpy(), human.rank().to_numpy(), effects.groups(rates))
