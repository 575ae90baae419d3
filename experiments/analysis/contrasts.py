"""The study's comparisons beyond the thinking effect: arms, drift, speaker knowledge, and people."""

from dataclasses import replace
from typing import Any

from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import dose_order
from secondthoughts.experiments.analysis.answers import Answers, Rates, change, gap, groups, level
from secondthoughts.experiments.intervals import UNDEFINED, Estimate, holm, pearson
from secondthoughts.experiments.items.formats import UNSAID

Row = dict[str, Any]
FEWEST_RATED = 5


def families(answers: Answers) -> list[Row]:
    """Each in its usual format, as the paper reports them."""
    return [
        {"family": family, "format": own.frame["format"].iloc[0], "items": len(effect), "effect": change(effect)}
        | {"before": level(own.rates(own.baseline)[effect.index]), "after": level(own.rates(own.top)[effect.index])}
        for family, own in answers.usual.each("family")
        if len(effect := own.effect())
    ]


def arms(answers: Answers) -> list[Row]:
    """Each condition against the plain one, at the same dose and on the same items."""
    rows: list[Row] = []
    for family, own in answers.usual.each("family"):
        for condition, under in own.each("condition"):
            for dose in sorted(set(under.frame["dose"]), key=dose_order) if condition != PLAIN else ():
                rates, plain = own.rates(dose, condition), own.rates(own.baseline if dose == "off" else dose)
                if len(rates):
                    rows.append(
                        {"family": family, "condition": condition, "dose": dose, "items": len(rates)}
                        | {"rate": level(rates), "plain": level(plain.reindex(rates.index))}
                        | {"against_plain": change(rates - plain)}
                        | {"tokens": under.where(dose=dose).frame["tokens"].mean()}
                    )
    corrected = holm([row["against_plain"] and row["against_plain"].p for row in rows])
    return [row | {"p_holm": p} for row, p in zip(rows, corrected, strict=True)]


def drift(answers: Answers) -> list[Row]:
    """A mere drift towards one answer moves flipped questions the other way, and those with no utterance alike."""
    rows = []
    for family, own in answers.where(format="inference", usual=True).each("family"):
        flipped = answers.where(family=family, format="flipped", wording=own.frame["wording"].iloc[0]).effect()
        unsaid, effect = answers.where(family=family + UNSAID).effect(), own.effect()
        if len(effect) and (len(flipped) or len(unsaid)):
            rows.append(
                {"family": family, "effect": change(effect), "flipped": change(flipped)}
                | {"no_utterance": change(unsaid), "beyond": gap(effect, unsaid)}
            )
    return rows


def knowledge(answers: Answers) -> Row | None:
    """Sensitivity is how much more often the inference is drawn from a speaker who knows the whole story."""
    full, partial = (answers.usual.where(family="knowledge", variety=access) for access in ("full", "partial"))
    if not (moved := gap(full.effect(), partial.effect())):
        return None

    def sensitivity(dose: str) -> Estimate | None:
        return gap(*(side.rates(dose)[side.effect().index] for side in (full, partial)))

    return {"before": sensitivity(answers.baseline), "after": sensitivity(answers.top), "change": moved}


def people(answers: Answers) -> list[Row]:
    """Spearman's rho with the share of people who gave the target answer, across a family's items."""
    # NOPE is split by what people did, which would leave each half little to correlate with.
    rows, whole = [], answers.usual.frame.replace({"family": {"nope-cancelled": "nope"}})
    for family, own in replace(answers, frame=whole).each("family"):
        for dose in dict.fromkeys((answers.baseline, answers.top)):
            human, rates = own.rates(dose, column="human_rate"), own.rates(dose)
            if rho := spearman(rates, human):
                log_odds = own.rates(dose, column="log_odds")
                rows.append(
                    {"family": family, "dose": dose, "items": len(rates.index.intersection(human.index)), "rho": rho}
                    | {"log_odds_rho": spearman(log_odds, human)}
                    | {"human": 100 * human.to_numpy(), "model": rates.reindex(human.index).to_numpy()}
                    | {"log_odds": log_odds.reindex(human.index).to_numpy()}
                )
    return rows


def spearman(rates: Rates, human: Rates) -> Estimate | None:
    rates, human = rates.align(human, join="inner")
    if len(rates) < FEWEST_RATED or human.nunique() < 2:
        return None
    if rates.nunique() < 2:
        return UNDEFINED
    return pearson(rates.rank().to_numpy(), human.rank().to_numpy(), groups(rates))
