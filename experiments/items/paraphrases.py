"""Openings of a trace that spell one reading of the trigger out, and then go on alike."""

from typing import Literal, get_args

from secondthoughts.activations import Item
from secondthoughts.activations.digests import digest

Reading = Literal["pragmatic", "literal"]
COLUMNS = ("pragmatic_paraphrase", "literal_paraphrase")
PARAPHRASES = {
    "some": (
        ("some but not all", "some, possibly all"),
        ("only some", "some or even all"),
        ("a part and never the whole", "at least one and maybe every one"),
    ),
    "or": (
        ("one or the other but not both", "one or the other, possibly both"),
        ("exactly one of the two", "at least one of the two"),
        ("either one alone", "either one or the two together"),
    ),
}
TAILS = (
    "Now let me read the question again and think about what it asks.",
    "With that in mind, I should look at what was said once more.",
    "So let me go through the situation and the question step by step.",
)


def paraphrased(item: Item) -> dict[Reading, str]:
    """Returns an opening for each reading, or none if the item has no reading to choose or no paraphrases."""
    if not (item.trigger and item.pragmatic) or item.correct:
        return {}
    pick, given = int(digest(item.group), 16), tuple(item.extra.get(column, "") for column in COLUMNS)
    pairs = (given,) if all(given) else PARAPHRASES.get(item.trigger.lower())
    if not pairs:
        return {}
    pair, tail = pairs[pick % len(pairs)], TAILS[pick // len(pairs) % len(TAILS)]
    return {
        reading: f'Okay, here "{item.trigger}" means "{words}". {tail}'
        for reading, words in zip(get_args(Reading), pair, strict=True)
    }
