"""What `locate` found, in sentences."""

from collections.abc import Iterator

from secondthoughts.experiments.display.phrases import (
    Numbers,
    count,
    number,
    percent,
    points,
    standing,
    verdict,
    words_for,
)


def locate(result: Numbers) -> Iterator[str]:
    word = words_for(" ".join(row["reading"] for row in result["families"]))
    for row in result["families"]:
        sentence = (
            f"{row['family']}: {row['cancellations']} of {count(row['traces'], 'trace')}, or "
            f"{percent(row['cancelled'])}, hold the {row['reading']} {word.held} and then {word.verb} it"
        )
        if row["cancellations"]:
            entertained = row["kinds"].get("entertained-then-cancelled", 0)
            sentence += (
                f", at a median of {number(row['quartiles'][1])} tokens. In {entertained} of them it first arose "
                "while thinking"
            )
        yield f"{sentence}."
    if not (found := result["probe"]):
        yield f"There is no probe, so {word.noun}s are located by forced answers alone."
        return
    if found["pairs"]:
        yield (
            f"The probe puts {found['found']} of {count(len(found['pairs']), word.noun)}, or "
            f"{percent(found['recall'])}, within {found['near']} tokens of where forced answers put them."
        )
        for name, rival in result.get("rivals", {}).items():
            lead = rival["lead"]
            yield f"The {name} detector finds {percent(rival['recall'])}. The probe {standing(lead)}: {points(lead)}."
    if found["others"]:
        yield (
            f"The probe flags {found['flagged']} of the {count(found['others'], 'trace')} whose {word.held} never "
            f"changes, or {percent(found['false_alarms'])}."
        )
    if (apart := result.get("held_out", {}).get("probe")) and apart["pairs"]:
        yield (
            f"Outside the train split it finds {apart['found']} of {len(apart['pairs'])}, or "
            f"{percent(apart['recall'])}, and flags {apart['flagged']} of {count(apart['others'], 'unchanged trace')}."
        )
    if lag := result.get("lag"):
        yield (
            f"In the {count(lag['traces'], 'trace')} where both {word.verb} it, the probe crosses a median of "
            f"{number(lag['quartiles'][1], '+.0f')} and a mean of {points(lag['mean'], ' tokens')} after the forced "
            f"answers: {verdict(lag['mean'], 'a lag', 'a lead').replace('change', 'lead or lag')}."
        )
