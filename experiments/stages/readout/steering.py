"""`readout --steer`: the traces that `steered` would act on think on under its hold."""

from collections.abc import Iterable

from secondthoughts.experiments.rollouts.making import lacking, make_rollouts, say_cost
from secondthoughts.experiments.rollouts.store import Rollout, RolloutStore
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.tracing.reopening import reopen
from secondthoughts.interp import Ablator


def think_on(store: RolloutStore, rollouts: Iterable[Rollout], options: ModelOptions) -> None:
    """Makes those of the rollouts that the run lacks."""
    if named := lacking(store, rollouts):
        model = reopen(store.run, options)
        say_cost([named], store, model)
        make_rollouts("Thinking on with the reading held", named, store, model, Ablator(model.load()))
