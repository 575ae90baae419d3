"""What `probe` found, in plain sentences."""

from collections.abc import Iterator

from secondthoughts.experiments.display.phrases import (
    Numbers,
    count,
    decimal,
    listed,
    number,
    percent,
    standing,
    words_for,
)


def source(result: Numbers, what: str) -> Iterator[str]:
    if "kept" in result:
        yield result["kept"]
    if "used" in result:
        seen = f" It was fitted on {result['seen']} of these traces' prompts, which flatters it." * bool(result["seen"])
        other = f" Its target is `{result.get('target')}`, and it is scored against the forced answers all the same."
        yield f"The {what} is the saved one in {result['used']}.{seen}" + other * (
            result.get("target", "current") not in ("current", "options")
        )


def probe(result: Numbers) -> Iterator[str]:
    yield from source(result, "probe")
    own = result["scores"]["probe"]
    if own["within_r"]["value"] is None:
        yield "The forced answers do not vary within any trace, so there is nothing for a probe to follow."
        return
    held_out = "" if "used" in result else " on item groups that it never saw"
    held = words_for(result["reading"]).held
    yield (
        f"A {result.get('method', 'linear')} probe on trace tokens follows the {result['reading']} {held} within "
        f"traces at r = {decimal(own['within_r'])}{held_out}, over {count(result['cuts'], 'cut')} of "
        f"{count(result['traces'], 'trace')}."
    )
    if "best_baseline" in result:
        yield _against(result)
    if "adjusted_r" not in own:
        return
    sides = _sides(own, result["reading"])
    yield f"With position and the first answer removed, r = {decimal(own['adjusted_r'])}{sides}."
    if "beyond_text" in result:
        yield f"With what the text baselines predict removed, r = {decimal(result['beyond_text'])}."
    if one := result.get("one_map"):
        doubt = "the answer as well as the reading" if held == "reading" else "just which option leads"
        yield (
            f"The probe has separate maps for the {result['reading']} answers {listed(result['sides'])}. So it may "
            f"read {doubt}. One map for all questions gives r = {decimal(one['within_r'])}."
        )
    if part := result.get("held_out"):
        yield (
            f"On the {count(part['traces'], 'trace')} outside the train split, r = {decimal(part['within_r'])}. "
            + _against(part)
        )
    for site, name in (("branch", "A one-token branch"), ("answer", "The forced answer's own position")):
        if score := result.get("sites", {}).get(site):
            yield (
                f"{name} gives r = {decimal(score['within_r'])}, and costs "
                f"{count(score['extra_tokens'], 'extra token')} for each estimate."
            )


def _against(result: Numbers) -> str:
    best = result["best_baseline"]
    theirs = result.get("baseline_r") or result["scores"][best]["within_r"]
    return (
        f"The best baseline is {best}, at r = {decimal(theirs)}. "
        f"The probe {standing(result['lead'])}: the difference is {decimal(result['lead'], '+.2f')}."
    )


def _sides(score: Numbers, reading: str) -> str:
    sides = [f"{decimal(r)} where {answer} is {reading}" for answer, r in score["adjusted_r_by_answer"].items()]
    return f": {listed(sides)}" if sides else ""


def other_probes(result: Numbers) -> Iterator[str]:
    word = words_for(result.get("reading", ""))
    for name, subject, describe in (
        ("final", f"The final {word.held}", _final),
        ("cancelled", f"{word.past.capitalize()} against never held", _cancelled),
        ("options", "The answer by its text", _options),
        ("paraphrase", "From paraphrases", _paraphrase),
        ("trigger", "At the prompt's trigger word", _trigger),
    ):
        if own := result.get(name):
            yield f"{subject}: " + (f"not fitted. {own['skipped']}" if "skipped" in own else describe(own))


def _final(result: Numbers) -> str:
    probe, now = result["r"]["probe"], result["r"]["current answer"]
    return (
        f"across traces a probe predicts it at r = {decimal(probe[0])} in their first quarter and {decimal(probe[-1])} "
        f"in their last. The answer forced there and then gives {decimal(now[0])} and {decimal(now[-1])}."
    )


def _cancelled(result: Numbers) -> str:
    scores = {name: number(score["auc"], ".2f") for name, score in result["scores"].items()}
    return (
        f"at {count(result['cuts'], 'matched cut')} of {count(result['traces'], 'trace')} a probe tells them apart "
        f"with an AUC of {scores['probe']}, or r = {decimal(result['scores']['probe']['r'])}. TF-IDF has an AUC of "
        f"{scores['TF-IDF']}, position {scores['position']}, the current log-odds {scores['current answer']} and the "
        f"first answer {scores['first answer']}."
    )


def _options(result: Numbers) -> str:
    return (
        f"a probe for {' or '.join(result['options'])} names the forced answer at {percent(result['same_answer'])} of "
        f"cuts. Turned into log-odds by each item's labels, it has r = {decimal(result['within_r'])} within traces."
    )


def _paraphrase(result: Numbers) -> str:
    return (
        f"a difference of means tells the reading in {percent(result['told_apart'])} of {result['paraphrases']} "
        f"held-out paraphrases in layer {result['layer']}, the best of {result['layers_tried']}. The forced answer "
        f"follows {percent(result['answers_follow'])} of them. Along real traces the probe has r = "
        f"{decimal(result['within_r'])}, and with position and the first answer removed "
        f"{decimal(result['adjusted_r'])}{_sides(result, 'pragmatic')}."
    )


def _trigger(result: Numbers) -> str:
    first, final = result["first"], result["final"]
    return (
        f"across {count(result['traces'], 'trace')} a probe predicts the first answer at r = "
        f"{decimal(first['probe'])} and the final one at {decimal(final['probe'])}. The family alone gives "
        f"{decimal(first['family'])} and {decimal(final['family'])}."
    )
