"""The words that the page explains, in whichever view uses them."""

import re

WORDS = {
    r"traces?": ("trace", "the model's thinking about one question"),
    r"readings?|pragmatic|literal": (
        "reading",
        "how the words are understood: pragmatic, as in talk (“some” means “not all”), or literal, as in logic",
    ),
    r"turns?|cancels?": ("turn", "a sentence that states the other reading. A turn to literal cancels"),
    r"forced": ("forced answer", "what the model answers if its thinking is ended at that point, or cut"),
    r"log-odds": ("log-odds", "how far it leans; 0 is even odds"),
    r"settled": ("settled", "the forced answer no longer changes"),
    r"probes?": ("probe", "a linear map of the activations, scored on questions that it never saw"),
    r"baselines?": ("baseline", "a predictor that sees no activations"),
    r"TF-IDF": ("TF-IDF", "a count of the text's words"),
    r"AUC": ("AUC", "1 tells two classes apart without fail, and 0.5 is chance"),
    r"r": ("r", "the correlation"),
    r"points": ("points", "percentage points"),
    r"forks?|rollouts?|resampl\w+": ("rollout", "fresh thinking from a point of a stored trace, its fork"),
    r"arms?": ("arm", "one treatment, or a control"),
    r"readouts?": ("readout", "a rule that watches the activations, and may end or steer the thinking"),
}
"""By the pattern that finds it, each word with its meaning."""


def words_in(*texts: str) -> dict[str, str]:
    """Returns the meanings of the words that these texts use."""
    return dict(entry for pattern, entry in WORDS.items() if re.search(rf"\b(?:{pattern})\b", " ".join(texts)))
