"""Reading a file of labels. One that does not fit the run's sentences is refused by its row."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.errors import did_you_mean, errors_at
from secondthoughts.activations.item import GAPS
from secondthoughts.activations.sentences import Sentence
from secondthoughts.experiments.display.tables import ITEM_COLUMNS, KEYS
from secondthoughts.experiments.items.columns import check_cell, text_of
from secondthoughts.experiments.items.files import reading_rows
from secondthoughts.experiments.stages.label.labels import NONE, READINGS, UNLABELLED, Label, Labels, Place, place_of
from secondthoughts.experiments.stages.label.own import OwnLabels
from secondthoughts.experiments.stages.switches import compute as switches

COLUMNS = ("trace", "sentence", "label", "start", "end", "text", "labelled_by")
OUR_COLUMNS = (*KEYS, *ITEM_COLUMNS, "reading", "stating", "importance", *switches.COLUMNS)
"""The others that a copy of `sentences.csv` or `switches.csv` has."""


def read_labels(path: Path, run: Run, known: Sequence[Labels] = ()) -> tuple[Labels, OwnLabels]:
    """Returns the readings that the file adds to the `known` ones, and the labels in columns of the user's own.

    It may be an edited copy of `sentences.csv`. Without the column `sentence`, it labels whole traces.
    """
    traces, labels, rows = {trace.id: trace for trace in run.traces}, Labels(), dict[object, str]()
    own, ours = OwnLabels(), {*COLUMNS, *OUR_COLUMNS, *(column for item in run.items for column in item.extra)}
    with reading_rows(path, ["trace"]) as file:
        for row, given in file:
            with errors_at(row):
                cells = _texts(given, COLUMNS)
                further = _texts(given, [name for name in given if not {name, name.removeprefix("item_")} & ours])
                trace = _trace(cells, traces)
                place = _place(cells, trace) if "sentence" in cells else None
                if rows.setdefault(place or trace, row) != row:
                    raise UserError(f"it labels the same {'sentence' if place else 'trace'} as {rows[place or trace]}.")
                if not (further or (place and "label" in cells)):
                    raise UserError("it needs the columns `sentence` and `label`, or a column of your own.")
                for column, value in further.items():
                    if place:
                        own.sentences.setdefault(column, {}).setdefault(trace.id, {})[place.end] = value
                    elif value:
                        own.traces.setdefault(column, {})[trace.id] = value
                if place and "label" in cells:
                    before = [made[place] for made in known if place in made]
                    labels |= {place: label} if (label := _label(cells, before, f"the file {path.name}")) else {}
        if not rows:
            raise UserError("It holds no labels.")
    return labels, own


def _texts(cells: Mapping[str, object], columns: Sequence[str]) -> dict[str, str]:
    """Returns the cells of some columns as text, in which a gap is empty. Ours are known in any letter case."""
    named = {name.casefold() if name.casefold() in COLUMNS else name: cell for name, cell in cells.items()}
    wanted = {name: cell for name, cell in named.items() if name in columns}
    for name in wanted.keys() - {"text"}:
        check_cell(name, wanted[name])
    return {name: "" if text_of(cell) in GAPS else text_of(cell) for name, cell in wanted.items()}


def _trace(cells: Mapping[str, str], traces: Mapping[str, Trace]) -> Trace:
    name = cells.get("trace", "")
    if not (trace := traces.get(name) or traces.get(name.removeprefix("'"))):  # our tables guard against formulas
        raise UserError(f"the run has no trace {name!r}.")
    return trace


def _place(cells: Mapping[str, str], trace: Trace) -> Place:
    number = cells["sentence"]
    if not (number.isdecimal() and len(number) < 10 and int(number) < len(trace.sentences)):
        raise UserError(f"{trace.id} has no sentence {number!r}. It has {len(trace.sentences)}, counted from 0.")
    if differing := _differing(cells, sentence := trace.sentences[int(number)]):
        raise UserError(
            f"its `{differing}` is not that of sentence {number} of {trace.id}, which is {sentence.text!r}, from token "
            f"{sentence.start} to {sentence.end}. Start from this run's sentences.csv."
        )
    return place_of(trace, sentence)


def _differing(cells: Mapping[str, str], sentence: Sentence) -> str | None:
    """Returns a column that does not fit the sentence. A spreadsheet may change a text's marks, but not its letters."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalpha, text)).casefold()

    if cells.get("text") and letters(cells["text"]) != letters(sentence.text):
        return "text"
    cuts = {"start": str(sentence.start), "end": str(sentence.end)}
    return next((name for name, cut in cuts.items() if cells.get(name) and cells[name] != cut), None)


def _label(cells: Mapping[str, str], known: Sequence[Label], file_credit: str) -> Label | None:
    """Returns None for a row that only repeats a row of `sentences.csv`, so that an old copy undoes nothing."""
    reading, by = cells.get("label", "").casefold(), cells.get("labelled_by")
    if (reading, by) == UNLABELLED:
        return None
    if (reading := NONE if reading == "none" else reading) not in READINGS:
        advice = did_you_mean(reading, [*READINGS[:-1], "none"])
        raise UserError(f"{reading!r} is no label ({advice}). Labels of your own go in a column of another name.")
    if (reading, by) in known or (reading, file_credit) in known:
        return None
    is_edited = any(label.by == by for label in known)  # so it is no longer that labeller's work
    return Label(reading, file_credit if is_edited or not by else by)
