"""Reading a file of labels. One that does not fit the run's sentences is refused by its row."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.errors import did_you_mean
from secondthoughts.activations.sentences import Sentence
from secondthoughts.experiments.items.columns import GAPS, check_cell, text_of
from secondthoughts.experiments.items.files import reading_rows
from secondthoughts.experiments.stages.label.labels import NONE, READINGS, UNLABELLED, Label, Labels, Place, place_of

NEEDED = ("trace", "sentence", "label")
COLUMNS = (*NEEDED, "start", "end", "text", "labelled_by")


def read_labels(path: Path, run: Run, known: Sequence[Labels] = ()) -> Labels:
    """Returns the labels that the file adds to the `known` ones. It may be an edited copy of `sentences.csv`."""
    traces, labels, rows = {trace.id: trace for trace in run.traces}, Labels(), dict[Place, str]()
    with reading_rows(path, NEEDED) as file:
        for row, cells in file:
            try:
                cells = _texts(cells)
                place = _place(cells, traces)
                if rows.setdefault(place, row) != row:
                    raise UserError(f"it labels the same sentence as {rows[place]}.")
                if label := _label(cells, [made[place] for made in known if place in made], f"the file {path.name}"):
                    labels[place] = label
            except UserError as error:
                raise UserError(f"{row}: {error}") from error
        if not rows:
            raise UserError("It holds no labels.")
    return labels


def _texts(cells: Mapping[str, object]) -> dict[str, str]:
    """Returns the cells of our columns as text, in which a gap is empty."""
    ours = {name.casefold(): cell for name, cell in cells.items() if name.casefold() in COLUMNS}
    for name in ours.keys() - {"text"}:
        check_cell(name, ours[name])
    return {name: "" if text_of(cell) in GAPS else text_of(cell) for name, cell in ours.items()}


def _place(cells: Mapping[str, str], traces: Mapping[str, Trace]) -> Place:
    name, number = cells.get("trace", ""), cells.get("sentence", "")
    if not (trace := traces.get(name) or traces.get(name.removeprefix("'"))):  # our tables guard against formulas
        raise UserError(f"the run has no trace {name!r}.")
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
        raise UserError(f"{reading!r} is no label ({did_you_mean(reading, [*READINGS[:-1], 'none'])}).")
    if (reading, by) in known or (reading, file_credit) in known:
        return None
    is_edited = any(label.by == by for label in known)  # so it is no longer that labeller's work
    return Label(reading, file_credit if is_edited or not by else by)
