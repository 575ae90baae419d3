"""The study's comparisons beyond the thinking effect: arms, drift, speaker knowledge, and people."""

from dataclasses import replace
from typing import Any

import pandas as pd

from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import Dose
from secondthoughts.experiments.items.formats import UNSAID
from secondthoughts.experiments.stages.hypotheses.answers import Answers, Rates, effect, effect_gap, gap
from secondthoughts.experiments.statistics.effects import (
    Effect,
    bounded_rate,
    checked,
    groups,
    measure_for,
    pair,
    rate_on,
    rates_of,
)
from secondthoughts.experiments.statistics.intervals import UNDEFINED, Estimate, holm, pearson

Row = dict[str, Any]
FEWEST_RATED = 5
MOST_RHO_SHIFT = 0.1
"""A rho that the missing answers could move further has an interval and no value."""


def families(answers: Answers) -> list[Row]:
    """The effect of each, which is that of its row in `effects.csv` for the plain condition and its top dose."""
    rows, measures = [], answers.measures
    for family, members in answers.usual.each("family"):
        pairs = members.thinking()
        if moved := effect(pairs):
            counted = members.where(item=list(pairs.index.get_level_values("item"))).frame.drop_duplicates("item")
            rows.append(
                {"family": family, "format": ", ".join(filter(None, counted["format"].unique()))}
                | {"dose": answers.top_for(family), "items": len(pairs.dropna())}
                | {"measure": measures[family], "effect": moved}
                | {"before": rate_on("before", pairs, moved), "after": rate_on("after", pairs, moved)}
            )
    return rows


def classes(answers: Answers) -> dict[str, dict[str, int]]:
    """For each class of the hypotheses, how many items each family gives to it."""
    return {
        kind: rows.frame.groupby("family", sort=False)["item"].nunique().to_dict()
        for kind, rows in answers.usual.each("kind")
        if kind
    }


def arms(answers: Answers) -> list[Row]:
    """Each condition against the plain one, at the same dose and on the same items."""
    rows: list[Row] = []
    for family, members in answers.each("family"):
        for condition, under in members.usual.each("condition"):
            for dose in sorted(set(under.frame["dose"]), key=lambda d: Dose(d).order) if condition != PLAIN else ():
                before, after = members.at(answers.baseline if dose == "off" else dose), under.at(dose, condition)
                measure = measure_for(before, after)
                pairs = pair(before, after, measure)
                row = {"family": family, "condition": condition, "dose": dose, "measure": measure}
                row |= {"tokens": after["tokens"].mean(), "against_plain": effect(pairs)}
                if moved := row["against_plain"]:
                    row |= {"rate": rate_on("after", pairs, moved), "plain": rate_on("before", pairs, moved)}
                    rows.append(row | {"items": len(pairs.dropna())})
                elif items := len(under.rates(dose, condition, measure)):
                    rows.append(row | {"rate": bounded_rate(after, measure), "plain": None, "items": items})
    corrected = holm([row["against_plain"] and row["against_plain"].p for row in rows])
    return [row | {"p_holm": p} for row, p in zip(rows, corrected, strict=True)]


def drift(answers: Answers) -> list[Row]:
    """A mere drift towards one answer moves flipped questions the other way, and those with no utterance alike."""
    rows = []
    for family, straight in answers.where(format="inference", pragmatic="Yes", usual=True).each("family"):
        # A user's "flipped" may mean something else, such as the order of the options.
        turned = answers.where(family=family, format="flipped", pragmatic="No")
        wordings = {*straight.frame["wording"], *turned.where(public=False).frame["wording"]}
        flipped = turned.where(wording=list(wordings)).thinking()
        doses = (answers.baseline, PLAIN), (answers.top_for(family), PLAIN)
        pairs = straight.thinking()
        unsaid = answers.where(family=family + UNSAID).pairs(*doses)
        row = {"family": family, "effect": effect(pairs), "flipped": effect(flipped), "no_utterance": effect(unsaid)}
        if row["effect"] and (row["flipped"] or row["no_utterance"]):
            rows.append(row | {"beyond": effect_gap(pairs, unsaid)})
    return rows


def knowledge(answers: Answers) -> Row | None:
    """Sensitivity is how much more often the inference is drawn from a speaker who knows the whole story."""
    full, partial = (answers.usual.where(family="knowledge", variety=seen).thinking() for seen in ("full", "partial"))
    if not (moved := effect_gap(full, partial)):
        return None
    if moved.is_withheld:
        return {"before": None, "after": None, "change": moved}
    sides = {side: gap(full.dropna()[side], partial.dropna()[side]) for side in ("before", "after")}
    return sides | {"dose": answers.top_for("knowledge"), "change": moved}


def people(answers: Answers) -> list[Row]:
    """Spearman's rho with the share of people who gave the target answer, across a family's items."""
    # NOPE is split by what people did, which would leave each half little to correlate with.
    rows, whole = [], answers.usual.frame.replace({"family": {"nope-cancelled": "nope"}})
    for family, own in replace(answers, frame=whole).each("family"):
        for dose in dict.fromkeys((answers.baseline, answers.top_for(family))):
            human, rates = own.rates(dose, column="human_rate"), own.rates(dose)
            if rho := _bounded_rho(own.at(dose), human):
                log_odds = own.rates(dose, column="log_odds")
                rows.append(
                    {"family": family, "dose": dose, "items": len(rates.index.intersection(human.index)), "rho": rho}
                    | {"log_odds_rho": spearman(log_odds, human)}
                    | {"human": 100 * human.to_numpy(), "model": rates.reindex(human.index).to_numpy()}
                    | {"log_odds": log_odds.reindex(human.index).to_numpy()}
                )
    return rows


def _bounded_rho(scores: pd.DataFrame, human: Rates) -> Effect | None:
    """Its extremes are those in which the missing answers all go against people's, or all go with them."""
    if len(human) < FEWEST_RATED or human.nunique() < 2:
        return None
    rates, ranks = rates_of(scores, "score").loc[human.index], human.rank()
    if rates["rate"].isna().all():
        return None
    is_high = ranks > ranks.mean()

    def rho(by_item: Rates) -> Estimate:
        return spearman(by_item.dropna(), human) or UNDEFINED

    against, along = rates["least"].where(is_high, rates["most"]), rates["most"].where(is_high, rates["least"])
    return checked(rho(rates["rate"]), rates, lambda: (rho(against), rho(along)), MOST_RHO_SHIFT)


def spearman(rates: Rates, human: Rates) -> Estimate | None:
    rates, human = rates.align(human, join="inner")
    if len(rates) < FEWEST_RATED or human.nunique() < 2:
        return None
    if rates.nunique() < 2:
        return UNDEFINED
    return pearson(rates.rank().to_numpy(), human.rank().to_numpy(), groups(rates))
