"""A readout's linear map, fitted also without each fold, so that every trace can be scored by one that never saw it."""

from collections.abc import Mapping, Sequence

from secondthoughts.activations import Trace
from secondthoughts.probes.features import Feature
from secondthoughts.probes.fitting.crossfit import CrossFit, linear_maps
from secondthoughts.probes.fitting.spool import feature_rows
from secondthoughts.probes.fitting.targets import Rows
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.splits import FOLDS, TooFewTraces, wording_of


class HeldOutMaps:
    """The map on all the rows, and maps without a trace's item group and, given their folds, without its wording."""

    def __init__(self, rows: Rows, features: Sequence[Feature], wording_folds: Mapping[str, int]) -> None:
        if not features:
            raise TooFewTraces("No layer is recorded for all traces. `secondthoughts record` adds residuals.")
        self._rows, self._wording_folds = rows, wording_folds
        folds = rows.each(self._fold_of)
        left_out = {FOLDS, *wording_folds.values()}
        fits = {fold: CrossFit[Feature](rows, fold == FOLDS or folds != fold, by_side=False) for fold in left_out}
        for feature, spool in feature_rows(rows.traces, rows.cuts, features):
            for fit in fits.values():
                fit.add(feature, spool)
        self._maps = {fold: linear_maps(fit) for fold, fit in fits.items()}

    def _fold_of(self, trace: Trace) -> int:
        return self._wording_folds.get(wording_of(trace), FOLDS)

    @property
    def whole(self) -> LinearMap:
        return self._maps[FOLDS][FOLDS]

    def without(self, trace: Trace) -> LinearMap:
        return self._maps[self._fold_of(trace)][self._rows.view_without(trace)]
