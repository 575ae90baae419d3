"""`label`: give each sentence the reading that it states, and write `sentences.csv`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.digests import digest, file_digest
from secondthoughts.activations.files import write_text
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import listed
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.rollouts.store import ROLLOUTS, RolloutStore
from secondthoughts.experiments.stages.cells import by, fullest, groups_of
from secondthoughts.experiments.stages.label.files import read_labels
from secondthoughts.experiments.stages.label.labels import (
    FILE,
    LITERAL,
    PRAGMATIC,
    READINGS,
    UNLABELLED,
    Labels,
    StoredLabels,
    is_covered,
    load_labels,
    place_of,
    save_labels,
)
from secondthoughts.experiments.stages.label.own import OwnLabels
from secondthoughts.experiments.stages.label.rater import GUIDE, rate_sentences
from secondthoughts.experiments.stages.label.result import Agreement, LabelResult, Statements
from secondthoughts.experiments.stages.label.text import CREDIT, TextLabeller
from secondthoughts.experiments.stages.stage import CLOSED
from secondthoughts.experiments.stages.tracks import load_importances, load_readings
from secondthoughts.experiments.statistics import Skipped, share
from secondthoughts.experiments.statistics.intervals import kappa
from secondthoughts.experiments.tracing import locked

TABLE, TABLE_HASH = "sentences.csv", "stages/sentences.sha256"
COLUMNS = ("sentence", "start", "end", "text", "label", "labelled_by")
COURSES = ("pragmatic only", "literal only", "both, ending literal", "both, ending pragmatic", "neither")


def label(
    run: Run,
    source: str | Path | None = None,
    rater: str | None = None,
    guide: str | Path | None = None,
    **settings: Any,
) -> LabelResult | Skipped:
    """Gives each sentence of the thinking the reading that it states, and writes `sentences.csv`.

    The labels come from the file `source`, or from a `rater` model that reads a `guide`. The run keeps both kinds.
    Sentences that have none get those of the packaged text labeller. `settings` are the rater's, as a `Study` has them.
    """
    if source and rater:
        raise UserError("Give the labels either from a file or by a rater, and the other in a second command.")
    if (guide or settings) and not rater:
        raise UserError(f"--{next(iter(settings), 'guide').replace('_', '-')} is for a rater. Name one with --rater.")
    if run.manifest.is_closed:
        return CLOSED
    if source or rater:
        with locked(run) as writer:
            run = writer.run
            if source:
                stored, own = _with_file(run, Path(source))
            else:
                stored, own = _with_rater(run, str(rater), guide, settings), OwnLabels()
            if own.columns:
                OwnLabels.load(run).including(own).save(run)
                say(f"Kept your labels in {listed(own.columns)}. `secondthoughts probe --target NAME` fits a probe.")
            _keep_edits(run)
            if stored != load_labels(run):
                LabelResult.clear(run)
                save_labels(run, stored)
    labels = labels_of(run)
    result = _summarise(run, labels)
    write_sentences(run, labels)
    return LabelResult.save(run, result)


def write_sentences(run: Run, labels: Labels) -> None:
    """Writes `sentences.csv`, with the reading probe's estimates and the importances, if the run has them."""
    readings, importances = load_readings(run), load_importances(run)

    def rows(trace: Trace) -> Iterator[tuple[Trace, list[object]]]:
        for number, sentence in enumerate(trace.sentences):
            cells = [number, *sentence, *labels.get(place_of(trace, sentence), UNLABELLED)]
            if reading := readings.get(trace.id):
                cells += [reading.held[sentence.end], reading.stating[sentence.end]]
            elif readings:
                cells += [None, None]
            if importances:
                cells.append(float(importances[trace.id][sentence.end]) if trace.id in importances else None)
            yield trace, cells

    _keep_edits(run)
    columns = [*COLUMNS, *(["reading", "stating"] if readings else []), *(["importance"] if importances else [])]
    write_trace_table(run, TABLE, columns, (row for trace in run.traces for row in rows(trace)))
    write_text(run.path / TABLE_HASH, file_digest(run.path / TABLE))


def labels_of(run: Run, traces: Iterable[Trace] | None = None) -> Labels:
    """Returns each sentence's label: from a file, or else from the rater, or else from the text labeller.

    That labels just the `traces`, if some are given.
    """
    stored, wanted = load_labels(run), run.traces if traces is None else traces
    given = stored.from_rater | stored.from_files
    return guesses(trace for trace in wanted if not is_covered(trace, given)) | given


def rollout_labels(store: RolloutStore, rollouts: Sequence[Trace]) -> Labels:
    """Returns the labels of some of a run's rollouts, and refuses to go on while a sentence has none."""
    labels = labels_of(store.inner, rollouts) if store.inner and rollouts else {}
    if unlabelled := sum(not is_covered(rollout, labels) for rollout in rollouts):
        raise UserError(
            f"The packaged text labeller does not suit {unlabelled} of the rollouts. Label them with "
            f"`secondthoughts label {store.folder}` and --rater or --from. The same command then goes on."
        )
    return labels


def labels_hash(run: Run) -> str:
    """Returns a hash of the labels that a run and its rollouts have been given."""
    return digest([file.exists() and file_digest(file) for file in (run.path / FILE, run.path / ROLLOUTS / FILE)])


def guesses(traces: Iterable[Trace]) -> Labels:
    """Returns the text labeller's labels, for those of the traces that it suits."""
    labeller = TextLabeller.packaged()
    return labeller.label([trace for trace in traces if labeller.suits(trace.item)])


def _with_file(run: Run, source: Path) -> tuple[StoredLabels, OwnLabels]:
    stored = load_labels(run)
    readings, own = read_labels(source, run, [*stored, guesses(run.traces)])
    return stored._replace(from_files=stored.from_files | readings), own


def _with_rater(run: Run, rater: str, guide: str | Path | None, settings: dict[str, Any]) -> StoredLabels:
    """Our guide is about pragmatic readings. A user's own may be about any item."""
    stored = load_labels(run)
    traces = [t for t in run.traces if (guide or t.item.pragmatic) and not is_covered(t, stored.from_files)]
    if not traces:
        raise UserError(f"{run.path} has no thinking about a pragmatic reading that a file has not labelled already.")
    if not (rated := rate_sentences(run, traces, rater, Path(guide or GUIDE), settings)):
        raise UserError(f"{rater} gave no sentence a label, so the run keeps those that it has.")
    return stored._replace(from_rater=rated)


def _keep_edits(run: Run) -> None:
    """Moves `sentences.csv` to a name of its own, if somebody has changed it since it was written."""
    table, written = run.path / TABLE, run.path / TABLE_HASH
    if table.exists() and not (written.exists() and written.read_text(encoding="utf-8") == file_digest(table)):
        kept = table.replace(table.with_stem(f"sentences-edited-{file_digest(table)[:6]}"))
        say(f"{table} was edited, and is now {kept}.")


def _summarise(run: Run, labels: Labels) -> LabelResult | Skipped:
    places = [place_of(trace, sentence) for trace in run.traces for sentence in trace.sentences]
    if not (known := [labels[place] for place in places if place in labels]):
        advice = "`secondthoughts label` takes labels with --from or --rater."
        return Skipped(skipped=f"The packaged text labeller suits no thinking in this run. {advice}")
    return LabelResult(
        sentences=len(places),
        labellers=dict(Counter(label.by for label in known)),
        readings={reading or "none": sum(label.reading == reading for label in known) for reading in READINGS},
        families=[_statements(traces, labels) for traces in _fully_labelled(run, labels).values()],
        text_labeller=_agreement(run, labels),
    )


def _fully_labelled(run: Run, labels: Labels) -> dict[str, list[Trace]]:
    return by(lambda trace: trace.item.family, (t for t in fullest(run) if t.sentences and is_covered(t, labels)))


def _stated(trace: Trace, labels: Labels) -> dict[int, str]:
    """Returns by a sentence's end the one reading that it states."""
    labelled = [(sentence.end, labels[place_of(trace, sentence)].reading) for sentence in trace.sentences]
    return {end: reading for end, reading in labelled if reading in (PRAGMATIC, LITERAL)}


def _course(stated: dict[int, str]) -> str:
    if not stated:
        return "neither"
    return f"{stated[max(stated)]} only" if len(set(stated.values())) == 1 else f"both, ending {stated[max(stated)]}"


def stating_in(run: Run) -> dict[str, dict[str, Selection]]:
    """Returns by family and course the traces that `Statements` counts."""
    labels, found = labels_of(run), {}
    for family, traces in _fully_labelled(run, labels).items():
        cells = by(lambda trace: _course(_stated(trace, labels)), traces)
        found[family] = {name: Selection(f"{family}, stating {name}", cells.get(name, [])) for name in COURSES}
    return found


def _statements(traces: Sequence[Trace], labels: Labels) -> Statements:
    courses, firsts, follows = dict.fromkeys(COURSES, 0), [], {}
    for trace in traces:
        stated = _stated(trace, labels)
        courses[_course(stated)] += 1
        if stated:
            firsts.append(min(stated))
        if stated and trace.answer and trace.item.pragmatic:
            is_pragmatic = stated[max(stated)] == PRAGMATIC
            follows[trace] = trace.answer == (trace.item.pragmatic if is_pragmatic else trace.item.literal)
    return Statements(
        family=traces[0].item.family,
        traces=len(traces),
        courses=courses,
        first_statement=median(firsts) if firsts else None,
        answer_follows=share(list(follows.values()), groups_of(follows)) if follows else None,
    )


def _agreement(run: Run, labels: Labels) -> Agreement | None:
    labeller, given = TextLabeller.packaged(), {place for place, label in labels.items() if label.by != CREDIT}
    labelled = {place.trace for place in given}
    traces = {t.id: t for t in run.traces if t.id in labelled and labeller.suits(t.item) and not labeller.saw(t.item)}
    guessed = labeller.label(list(traces.values()))
    if not (places := [place for place in guessed if place in given]):
        return None
    ours, theirs = ([READINGS.index(side[place].reading) for place in places] for side in (guessed, labels))
    return Agreement(sentences=len(places), kappa=kappa(ours, theirs, groups_of(traces[p.trace] for p in places)))
