"""Lexical scales from four experiments, each with the share of people who drew the inference."""

import re
from collections.abc import Iterator

from secondthoughts.experiments.items.downloads import table_rows
from secondthoughts.experiments.items.formats import Scenario

MISSPELT = {"defeaning": "deafening", "satifisfactory": "satisfactory", "wather": "weather"}
CLAIMS = {
    "believe/know": "The {} knows it is true|The {} does not know it is true",
    "dislike/loathe": "The {} loathes {}|The {} does not loathe {}",
    "few/none": "The biologist saw none of the birds|The biologist saw at least one of the birds",
    "like/love": "The princess loves dancing|The princess does not love dancing",
    "may/will": "This lawyer will appear in person|It is not certain that this lawyer will appear in person",
    "may/have to": "The child has to eat an apple|The child does not have to eat an apple",
    "participate/win": "The freshman won|The freshman did not win",
    "sometimes/always": "The assistant is always angry|The assistant is not always angry",
    "start/finish": "The {} finished|The {} did not finish",
    "try/succeed": "The candidate succeeded|The candidate did not succeed",
    "vt16 some/all": "The bartender saw all of the cars|The bartender did not see all of the cars",
    "rx22 some/all": "Cecilia trusts all politicians|Cecilia does not trust all politicians",
    "begin/complete": "John completed the race|John did not complete the race",
    "damage/destroy": "The machine might destroy itself|The machine will not destroy itself",
    "double/triple": "The sales will triple|The sales will not triple",
    "here/everywhere": "There is water everywhere|There is not water everywhere",
    "match/exceed": "Bill's score exceeds Al's|Bill's score does not exceed Al's",
    "once/twice": "Mistakes happened twice|Mistakes did not happen twice",
    "or/and": "Everyone saw Wonder Woman and Batman|Not everyone saw both Wonder Woman and Batman",
    "overwhelmingly/unanimously": "The measure was supported unanimously|The measure was not supported unanimously",
    "permit/require": "The club requires dancing|The club does not require dancing",
    "probably/necessarily": "A delay will necessarily occur|A delay will not necessarily occur",
    "reduce/eliminate": "The city eliminated waste|The city did not eliminate waste",
    "slow/stop": "The train stopped|The train did not stop",
    "survive/thrive": "The plant thrived|The plant did not thrive",
    "tolerate/encourage": "Joey's parents encourage dating|Joey's parents do not encourage dating",
    "want/need": "Phoebe needs a car|Phoebe does not need a car",
    "well/superbly": "The rehearsal went superbly|The rehearsal did not go superbly",
}
"""The stronger claim and its denial, where swapping one word does not give them. The files' own frames are broken
for several of these. The first gap takes the utterance's subject, and the second its last word."""


def scales() -> Iterator[Scenario]:
    for row in table_rows("scalar_diversity/vt16.csv"):
        said = row["nonneutral1_scalar_construction"].partition(", but")[0].replace("apple it", "apple")
        said = said.replace("believes it", "believes it is true")
        yield _scale("vt16", row["weak_scalemate"], row["strong_scalemate"], said, float(row["si_nonneutral"]) / 100)
    for row in table_rows("scalar_diversity/g18.csv"):
        said = row["scalar_construction"].partition(", but")[0]
        yield _scale("g18", row["weak_adj"], row["strong_adj"], said, float(row["si_rate"]))
    for row in table_rows("scalar_diversity/pvt21.csv"):
        yield _scale("pvt21", row["weak_adj"], row["strong_adj"], row["weak_sentence"], float(row["SI_rate"]))
    frames = {row["Item"]: row["Sentence frame"] for row in table_rows("scalar_diversity/rx22_processed_exp1.csv")}
    for row in table_rows("scalar_diversity/rx22.csv"):
        rate = float(row["SI percent (Exp 1)"]) / 100
        yield _scale("rx22", row["Weaker"], row["Stronger"], frames[row["Item"]], rate)


def _scale(study: str, weak: str, strong: str, said: str, rate: float) -> Scenario:
    weak, strong, said = (re.sub(r"\w+", lambda m: MISSPELT.get(m[0], m[0]), text) for text in (weak, strong, said))
    scale, said = f"{weak}/{strong}", said[0].upper() + said[1:].rstrip(".")
    if claims := CLAIMS.get(scale) or CLAIMS.get(f"{study} {scale}"):
        stronger, enriched = (claim.format(said.split()[1], said.split()[-1]) for claim in claims.split("|"))
    else:
        before, _, after = said.rpartition(weak)
        stronger, enriched = f"{before}{strong}{after}", f"{before}not {strong}{after}"
    texts = {"utterance": f"{said}.", "enriched": f"{enriched}.", "stronger": f"{stronger}."}
    name = re.sub(r"\W", "-", scale)
    return Scenario(
        f"{study}-{name}",
        "scale",
        texts | {"fact": f'Sam knows this to be true: "{stronger}."\n'},
        f"scale-{name}",
        weak if weak in said else None,
        extra={"study": study, "scale": scale, "human_rate": f"{rate:.4g}"},
    )
