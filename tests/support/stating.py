"""Runs made without a model, whose sentences state readings. Residuals carry the reading and the answer apart."""

import numpy as np

from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.experiments.stages.label.courses import NAMES
from secondthoughts.experiments.stages.label.labels import Label, StoredLabels, place_of, save_labels
from support import synthetic

LENGTH = 6
"""The tokens of each sentence."""
READING, STATING, YES, COMING, START = np.eye(synthetic.WIDTH)[:5]


def item(number, **fields):
    """Each two are a true pair, and each two pairs a group."""
    flipped = {"pragmatic": "No", "literal": "Yes"} if number % 2 else {}
    extra = {"format": "flipped" if flipped else "plain", "pair": str(number // 2), "frame": "ab"[number // 2 % 2]}
    return synthetic.item(number, **{"group": f"group-{number // 4}", "extra": extra} | flipped | fields)


def trace(asked, stated, answers=None, *, start=0, signal=1.0, loudness=3.0, direction=READING, words=None):
    """`stated` and `answers` have +1 for pragmatic or -1 for each sentence, and `start` is the answer at cut 0.

    The words are noise, unless `words` gives a sentence's first. A silent sentence hints at the next statement.
    """
    stated = np.array(stated)
    answers = np.ones(len(stated)) if answers is None else np.array(answers)
    forced = 4.0 * np.append(start or (1 if asked.pragmatic == "Yes" else -1), np.repeat(answers, LENGTH))
    made = synthetic.trace(asked, forced, signal=0)
    coming = [next((side for side in stated[at:] if side), 0) for at in range(len(stated))]
    planted = np.outer(stated, signal * direction) + np.outer(abs(stated), signal * STATING)
    planted += np.outer(answers * (1 if asked.pragmatic == "Yes" else -1), loudness * YES)
    planted += np.outer(coming, 0.6 * signal * COMING)
    arrays = dict(made.source.arrays)
    arrays["trace", 1] = (arrays["trace", 1] + np.vstack([start * START, np.repeat(planted, LENGTH, axis=0)])).astype(
        "f"
    )
    tokens = [" w" + "".join(chr(97 + int(digit)) for digit in str(token)) for token in made.token_ids]
    tokens[LENGTH - 1 :: LENGTH] = ["!"] * len(stated)
    for sentence, word in (words or {}).items():
        tokens[sentence * LENGTH] = word
    return synthetic.trace(asked, forced, tokens=tokens, source=HeldResiduals(arrays))


def drawn(count=48, agreement=0.7, fields=lambda number: {}, settings=lambda number: {}):
    """Returns traces with what each sentence states. The answer goes with the reading with this probability."""
    random, made = np.random.default_rng(0), {}
    for number in range(count):
        stated = random.choice([-1, 0, 0, 1], 8)
        answers = np.where(stated, stated, random.choice([-1, 1], 8)) * np.where(random.random(8) < agreement, 1, -1)
        made[trace(item(number, **fields(number)), stated, answers, **settings(number))] = stated
    return made


def run(folder, stated):
    made = synthetic.run(folder, list(stated))
    labels = {
        place_of(thought, sentence): Label(NAMES[side], "planted")
        for thought, sides in stated.items()
        for sentence, side in zip(thought.sentences, sides, strict=True)
    }
    save_labels(made, StoredLabels(labels, {}))
    return made
