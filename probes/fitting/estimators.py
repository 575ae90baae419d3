"""Probes as scikit-learn estimators that also fit from a stream.

`coef_` and `intercept_` are for the features as they came, however they are scaled for the fit.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from secondthoughts.activations import UserError
from secondthoughts.probes.fitting.ridge import Chunk, Sums, beyond_rounding

Chunks = Iterable[tuple[Any, Any]]
"""Pairs of rows and their targets."""
FLOATS = (np.float64, np.float32)


class LinearProbe(BaseEstimator):
    """The base of the estimators, which fit from arrays or from a stream of chunks."""

    coef_: np.ndarray
    intercept_: np.ndarray

    def fit(self, X: Any, y: Any) -> Self:
        """Fits the probe on rows `X` [row, d] and their targets `y`, and returns it."""
        return self.fit_stream([(X, y)])

    def fit_stream(self, chunks: Chunks) -> Self:
        """Fits the probe on pairs of rows and targets, and returns it. Only one chunk is in memory at a time."""
        raise NotImplementedError

    def _checked(self, chunks: Chunks, **demands: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        count = 0
        for count, (rows, targets) in enumerate(chunks, start=1):
            yield validate_data(self, rows, targets, reset=count == 1, dtype=FLOATS, **demands)
        if not count:
            raise UserError("The stream has no rows.")

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        return validate_data(self, X, reset=False, dtype=FLOATS) @ self.coef_.T + self.intercept_


class RidgeProbe(MultiOutputMixin, RegressorMixin, LinearProbe):
    """Ridge regression on log-odds, or on a column for each option, which reads its stream once.

    It equals `StandardScaler` and then `Ridge(alpha=penalty * rows)`.
    """

    def __init__(self, penalty: float = 0.1) -> None:
        self.penalty = penalty

    def fit_stream(self, chunks: Chunks) -> Self:
        if self.penalty <= 0:
            raise UserError(f"The penalty must be above 0, and is {self.penalty}.")
        shape: tuple[int, ...] = ()

        def columns() -> Iterator[Chunk]:
            nonlocal shape
            for rows, targets in self._checked(chunks, multi_output=True, y_numeric=True):
                shape = targets.shape[1:]
                yield Chunk(rows, targets.reshape(len(rows), -1).astype(np.float64), np.zeros(len(rows), int))

        weight, bias = Sums(columns()).ridge(np.array([[True]]), [self.penalty])
        self.coef_, self.intercept_ = weight.reshape(*shape, -1), bias.reshape(shape)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns the estimated targets of each row."""
        return self._outputs(X)


class ClassifyingProbe(ClassifierMixin, LinearProbe):
    """A probe for two or more classes. It makes several passes, so its stream must start afresh for each."""

    def _survey(self, chunks: Chunks) -> StandardScaler:
        if isinstance(chunks, Iterator):
            raise UserError(f"{type(self).__name__} reads its stream several times, so it cannot take an iterator.")
        scaler, labels = StandardScaler(), []
        for rows, targets in self._checked(chunks):
            check_classification_targets(targets)
            scaler.partial_fit(rows)
            labels.append(np.unique(targets))
        scaler.scale_[~beyond_rounding(scaler.var_, scaler.mean_, rows.dtype)] = 1
        self.classes_ = np.unique(np.concatenate(labels))
        if len(self.classes_) < 2:
            raise UserError("The labels have only one class, so there is nothing to tell apart.")
        return scaler

    def _standardised(self, chunks: Chunks, scaler: StandardScaler) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each chunk standardised, with a column of labels for each class."""
        for rows, targets in self._checked(chunks):
            mean, scale = scaler.mean_.astype(rows.dtype), scaler.scale_.astype(rows.dtype)
            yield (rows - mean) / scale, (targets[:, None] == self.classes_).astype(rows.dtype)

    def _keep(self, weight: np.ndarray, bias: np.ndarray, scaler: StandardScaler) -> Self:
        if len(weight) == 2:  # as scikit-learn has it: the log-odds of the second class
            weight, bias = np.diff(weight, axis=0), np.diff(bias)
        self.coef_ = weight / scaler.scale_
        self.intercept_ = bias - self.coef_ @ scaler.mean_
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Returns the log-odds of the second class, or with more than two a logit for each."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the probability of each of `classes_` for each row."""
        outputs = self._outputs(X)
        return scipy.special.softmax(outputs * [0, 1] if outputs.shape[1] == 1 else outputs, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Returns the likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class LogisticProbe(ClassifyingProbe):
    """Logistic regression, which equals `StandardScaler` and then `LogisticRegression(C=1 / (penalty * rows))`."""

    def __init__(self, penalty: float = 0.1, tol: float = 1e-4) -> None:
        self.penalty, self.tol = penalty, tol

    def fit_stream(self, chunks: Chunks) -> Self:
        scaler = self._survey(chunks)
        classes, count = len(self.classes_), float(np.max(scaler.n_samples_seen_))
        # Two classes get opposite weights, each half of the one vector that is penalised.
        penalty = self.penalty * (2 if classes == 2 else 1)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weight, bias = flat[classes:].reshape(classes, -1), flat[:classes]
            total, by_bias, by_weight = penalty * np.square(weight).sum() / 2, 0 * bias, penalty * weight
            for rows, labels in self._standardised(chunks, scaler):
                logprobs = scipy.special.log_softmax(rows @ weight.T.astype(rows.dtype) + bias, axis=1)
                errors = (np.exp(logprobs) - labels) / count
                total -= (logprobs * labels).sum() / count
                by_bias += errors.sum(axis=0)
                by_weight += errors.T.astype(rows.dtype) @ rows
            return total, np.append(by_bias, by_weight)

        start, options = np.zeros(classes * (self.n_features_in_ + 1)), {"gtol": self.tol, "ftol": self.tol**2}
        best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
        return self._keep(best[classes:].reshape(classes, -1), best[:classes], scaler)


class MeanDifferenceProbe(ClassifyingProbe):
    """The difference of the classes' means. It predicts as `NearestCentroid` does.

    Its scale makes the outputs log-odds of equally likely classes, which spread alike between their means.
    """

    def fit_stream(self, chunks: Chunks) -> Self:
        scaler = self._survey(chunks)
        scaler.scale_[:] = np.sqrt(scaler.var_.mean()) or 1  # one scale for all, which leaves the direction as it is
        sums, counts = np.zeros((len(self.classes_), self.n_features_in_)), np.zeros(len(self.classes_))
        for rows, labels in self._standardised(chunks, scaler):
            sums += labels.T @ rows
            counts += labels.sum(axis=0)
        means = sums / counts[:, None]
        axes = np.linalg.svd(means[1:] - means[0], full_matrices=False).Vh.T
        offsets = (rows @ axes - labels @ (means @ axes) for rows, labels in self._standardised(chunks, scaler))
        variance = max(sum(np.square(part).mean(axis=1).sum() for part in offsets) / counts.sum(), 1e-6)
        return self._keep(means / variance, -np.square(means).sum(axis=1) / (2 * variance), scaler)
