"""Running the suite: a sweep that chooses, rankings of sites, and then every test in one batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, product

import numpy as np

from secondthoughts.activations import Intervention, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.intervention import READING, STATED_DIRECTIONS
from secondthoughts.experiments.ablation.ledger import Ledger, Ranking
from secondthoughts.experiments.ablation.suite import arms, evaluation, sites
from secondthoughts.experiments.ablation.suite.arms import ADD, CLAMP, SUBTRACT, Planned, Steering
from secondthoughts.experiments.ablation.suite.evaluation import Scored
from secondthoughts.experiments.ablation.suite.forks import Fork, SuiteSize, literal_forks, split_forks
from secondthoughts.experiments.ablation.suite.result import Confirmation, Measures, Sites, Suite, Swept
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.phrases import count, listed, number
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.rollouts.making import lacking, make_rollouts, say_cost
from secondthoughts.experiments.rollouts.store import Rollout, RolloutStore
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.label.compute import labels_hash, rollout_labels
from secondthoughts.experiments.stages.label.labels import place_of
from secondthoughts.experiments.statistics import Skipped, mean
from secondthoughts.experiments.statistics.leads import detectable_points
from secondthoughts.interp import Ablator
from secondthoughts.probes.features import nearest_layers

AS_GOOD = 10
"""In points. Of the steerings that come so close to the best, the weakest is taken, as it disturbs the model least."""
SWEEP, STATEMENT, CANCELLATION, LITERAL = "sweep", "statement", "cancellation", "literal"
WRITING_HEADS, WRITING_MLPS, CARRYING_HEADS = "writing heads", "writing MLPs", "carrying heads"
WRITERS, CARRIERS = "writers", "carriers"


class SuiteRunner:
    """Plans the suite's rollouts, runs those that the run lacks, and judges them."""

    def __init__(self, store: RolloutStore, ledger: Ledger, model: LocalModel, size: SuiteSize) -> None:
        self.run, self.store, self.ledger, self.model, self.size = store.run, store, ledger, model, size
        self.forks = split_forks(self.run, size)
        self.stated = {course.trace.id: course.stated for course in self.forks.fitting}
        ranked_on = [(fork.trace.id, fork.cut) for fork in self.forks.ranking]
        self.fit = digest([{id_: stated.tolist() for id_, stated in self.stated.items()}, ranked_on])
        n_layers = self.run.manifest.model.n_layers
        layers = nearest_layers(self.run.manifest.recording.layers or range(n_layers), n_layers, arms.DEPTHS)
        self.sweep = {
            steering: arms.sweep(self.forks.choosing, steering)
            for steering in (Steering(*pair) for pair in product(layers, arms.STRENGTHS))
        }

    @cached_property
    def literal(self) -> list[Fork]:
        return literal_forks(self.run, self.forks, self.size)

    @cached_property
    def ablator(self) -> Ablator:
        def fit_on(intervention: Intervention) -> list[Trace]:
            is_stated = intervention.direction in STATED_DIRECTIONS
            return [source.trace for source in (self.forks.fitting if is_stated else self.forks.ranking)]

        return Ablator(self.model.load(), fit_on, stated=self.stated)

    @property
    def detectable(self) -> float:
        groups = set(groups_of(fork.trace for fork in self.forks.statements))
        return detectable_points(len(self.forks.statements), len(groups), self.size.rollouts)

    def announce(self) -> None:
        """Says what will run, what it can find, and how long it takes. A steering that is not chosen has a stand-in."""
        forks, swept = self.forks, list(chain(*self.sweep.values()))
        layers = listed(dict.fromkeys(str(steering.layer) for steering in self.sweep))
        say(f"The direction is fitted on {count(len(forks.fitting), 'trace')}.")
        say(f"A sweep on {count(len(forks.choosing), 'fork')} chooses its strength and one of the layers {layers}.")
        is_swept = not lacking(self.store, map(self._rollout, swept))
        tests = self._tests(self._chosen_steering() if is_swept else next(iter(self.sweep)), self.literal)
        for kind, where in ((STATEMENT, "first statements"), (CANCELLATION, "cancelling sentences")):
            names = dict.fromkeys(planned.name for planned in tests[kind])
            say(f"Before {len({planned.fork for planned in tests[kind]})} {where}: {'; '.join(names) or 'nothing'}.")
        say(f"Side effects are measured on {count(len(self.literal), 'literal question')}.")
        if self.detectable <= 100:
            say(
                f"Adding must lead subtracting by about {number(self.detectable)} points to be found 80% of the time. "
                "To be supported, one sign must also stand out from random directions, which takes at least as much."
            )
        else:
            say("These are too few item groups to find an effect of any size reliably.")
        rounds = [lacking(self.store, map(self._rollout, planned)) for planned in (swept, chain(*tests.values()))]
        say_cost(rounds, self.store, self.model)

    def measure(self) -> Suite:
        self._make("The sweep", chain(*self.sweep.values()))
        steering = self._chosen_steering()
        self.ledger.write(self.run)
        say(f"The sweep chose layer {steering.layer} and strength {steering.strength:g}.")
        rankings = {WRITERS: self._rank(WRITERS, steering), CARRIERS: self._rank(CARRIERS, steering)}
        planned = self._tests(steering, self.literal) | self._confirmations(steering)
        self._make("The tests and their controls", chain(*planned.values()))
        scored = {kind: self._scored(rollouts) for kind, rollouts in planned.items()}
        forks, patched = self.forks, self.forks.cancellations[: self.size.patched]
        falls = [-np.diff(fork.trace.log_odds_at(np.array(sites.cuts_around(fork))))[0] for fork in patched]
        return Suite(
            size=self.size,
            **steering._asdict(),
            fitted_on=len(forks.fitting),
            detectable=self.detectable,
            labels=labels_hash(self.run),
            labelled_by=self._labellers([*scored[STATEMENT], *scored[CANCELLATION]]),
            sweep=self._swept(),
            statement=evaluation.fork_test(scored[STATEMENT], forks.statements, (ADD, SUBTRACT)),
            cancellation=(
                evaluation.fork_test(scored[CANCELLATION], forks.cancellations, (CLAMP,)) if patched else None
            ),
            literal=evaluation.literal_check(scored[LITERAL], self.literal) if self.literal else None,
            writers=self._sites(rankings[WRITERS], steering, scored, (WRITING_HEADS, WRITING_MLPS)),
            carriers=self._sites(rankings[CARRIERS], steering, scored, (CARRYING_HEADS,)),
            sentence_effect=mean(falls, groups_of(fork.trace for fork in patched)) if patched else None,
        )

    def outcomes(self, steering: Steering) -> Iterator[tuple[str, Scored]]:
        """Yields the stored rollouts of this run's own traces, each with its part of the suite."""
        literal = [] if self.size.controls else self.literal
        parts = {SWEEP: list(chain(*self.sweep.values()))} | self._tests(steering, literal)
        for kind, planned in (parts | self._confirmations(steering)).items():
            stored = [rollout for rollout in planned if self._rollout(rollout) in self.store]
            yield from ((kind, rollout) for rollout in self._scored(stored))

    def _rollout(self, planned: Planned) -> Rollout:
        return Rollout(planned.fork.trace, planned.arm, self.fit if planned.arm.interventions else "")

    def _make(self, title: str, planned: Iterable[Planned]) -> None:
        if named := lacking(self.store, map(self._rollout, planned)):
            make_rollouts(title, named, self.store, self.model, self.ablator)

    def _scored(self, planned: Sequence[Planned]) -> list[Scored]:
        afters = [self.store[self._rollout(rollout)] for rollout in planned]
        labels = rollout_labels(self.store, [after for after in afters if after.item.pragmatic])
        return [
            Scored(rollout, after, evaluation.next_reading(rollout, after, labels))
            for rollout, after in zip(planned, afters, strict=True)
        ]

    def _labellers(self, scored: Sequence[Scored]) -> list[str]:
        """Returns who labelled the first sentence after the forks."""
        labels = rollout_labels(self.store, [rollout.after for rollout in scored])
        firsts = (
            next((labels[place_of(after, s)].by for s in after.sentences if s.end > planned.fork.cut), "")
            for planned, after, _ in scored
        )
        return sorted(set(firsts) - {""})

    def _swept(self) -> list[Swept]:
        found = []
        for steering, planned in self.sweep.items():
            leads = evaluation.contrast(self._scored(planned), self.forks.choosing, ADD, SUBTRACT)
            found.append(Swept(**steering._asdict(), contrast=Measures(reading=leads.reading, answer=leads.answer)))
        return found

    def _chosen_steering(self) -> Steering:
        """Returns what the sweep chose when it was first judged."""
        key = digest([self._rollout(planned).name for planned in chain(*self.sweep.values())])
        if key not in self.ledger.steerings:
            swept = self._swept()
            near = [row for row in swept if row.merit >= max(row.merit for row in swept) - AS_GOOD]
            weakest = min(near, key=lambda row: (row.strength, -row.merit))
            self.ledger.steerings[key] = weakest.layer, weakest.strength
        return Steering(*self.ledger.steerings[key])

    def _tests(self, steering: Steering, literal: Sequence[Fork]) -> dict[str, list[Planned]]:
        tests = arms.Tests(steering, self.size, self.run.manifest.sampling.max_thinking)
        return {
            STATEMENT: tests.before_statements(self.forks.statements),
            CANCELLATION: tests.before_cancellations(self.forks.cancellations),
            LITERAL: tests.on_literal_questions(literal),
        }

    def _key(self, which: str, steering: Steering) -> str:
        return digest([which, self.fit, steering.layer if which == WRITERS else None])

    def _rank(self, which: str, steering: Steering) -> Ranking | Skipped:
        """Returns a ranking of sites, which the ledger keeps."""
        forks, key = self.forks.ranking, self._key(which, steering)
        if not (forks and self.forks.cancellations):
            return Skipped(skipped="It takes cancelling sentences both in the development groups and in the others.")
        if key not in self.ledger.rankings:
            say(f"Ranking the {which} among heads and MLPs.")
            model, along = self.model.load(), Intervention("add", steering.site, direction=READING)
            rank: dict[str, Callable[[], Ranking]] = {
                WRITERS: lambda: sites.rank_writers(
                    model, forks, self.ablator.fitter.direction(along).vector, steering.layer
                ),
                CARRIERS: lambda: sites.rank_carriers(model, forks),
            }
            try:
                self.ledger.rankings[key] = rank[which]()
            except UserError as error:  # the libraries do not serve every architecture
                return Skipped(skipped=str(error))
            self.ledger.write(self.run)
        return self.ledger.rankings[key]

    def _chosen_sites(self, steering: Steering) -> dict[str, sites.Chosen]:
        chosen = {}
        if writers := self.ledger.rankings.get(self._key(WRITERS, steering)):
            chosen[WRITING_HEADS] = sites.choose(writers.heads, sites.TOP_HEADS)
            chosen[WRITING_MLPS] = sites.choose(writers.mlps, sites.TOP_MLPS)
        if carriers := self.ledger.rankings.get(self._key(CARRIERS, steering)):
            chosen[CARRYING_HEADS] = sites.choose(carriers.heads, sites.TOP_HEADS)
        return {kind: both for kind, both in chosen.items() if both[sites.TOP]}

    def _confirmations(self, steering: Steering) -> dict[str, list[Planned]]:
        forks = self.forks.cancellations
        return {
            kind: sites.patching(forks[: self.size.patched], chosen)
            if kind == CARRYING_HEADS
            else sites.silencing(forks, chosen)
            for kind, chosen in self._chosen_sites(steering).items()
        }

    def _sites(
        self, ranking: Ranking | Skipped, steering: Steering, scored: dict[str, list[Scored]], kinds: Sequence[str]
    ) -> Sites | Skipped:
        if isinstance(ranking, Skipped):
            return ranking
        confirmations, every = {}, self._chosen_sites(steering)
        for kind, chosen in every.items():
            if kind in kinds:
                forks = list(dict.fromkeys(rollout.planned.fork for rollout in scored[kind]))
                found = evaluation.log_odds_lead if kind == CARRYING_HEADS else evaluation.reading_lead
                estimate = found(scored[kind], forks, sites.TOP, sites.OTHERS, len(every))
                confirmations[kind] = Confirmation(**chosen, forks=len(forks), lead=estimate)
        return Sites(traces=len(self.forks.ranking), **ranking.model_dump(), confirmations=confirmations)
