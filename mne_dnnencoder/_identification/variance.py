"""How much of a model's prediction for real speech is linear, static or temporal."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from .._encoding.lagged import model_inputs
from .._evaluation.results import CrossValidation
from .._model_selection.stimulus_time import presentation_key
from .._numerics.covariance import lagged_moments, lagged_products, sum_moments
from .._numerics.ridge import explained, mean_variance, solve_ridge
from .._numerics.signals import decimate
from .._numerics.threads import thread_map
from .._stimuli.stacking import stream_rows
from .._trials.trials import Trials, as_trials
from .probing import channel_weights, fold_ensembles, memory_samples
from .protocol import Ensemble, Probed, as_ensemble

SHARES = ("linear", "static", "temporal")
_LEAST_RATE = 50.0  # Hz; faster data are decimated toward it
_MOST_SECONDS = 900
_KNOTS = [10, 25, 45, 70, 90]  # percentiles at which a static curve may bend
_MOST_CURVES = 12
_MOST_REGRESSORS_A_SAMPLE = 0.5


def decompose_variance(
    model: Probed, trials: Trials | None = None, *, by_stream: bool = False
) -> pd.DataFrame:
    """Tell how nonlinear a model is on real speech, and how much of that needs memory.

    The ``linear`` share is the part of the predicted variance that a TRF of the features
    can reproduce. The ``static`` share is what TRFs of any curves of the momentary levels
    add, such as compression. The ``temporal`` share is the rest, such as adaptation. The
    three sum to one. Above 100 Hz, the prediction is first decimated to about 50 Hz.

    The shares describe the model. :func:`assess_nonlinearity` tells whether the EEG
    supports them.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted encoder, or several whose predictions are averaged. A cross-validation
        gives a row for each fold.
    trials : Trials | None
        Whose speech is fed, up to 15 minutes of it. A cross-validation knows its own,
        unless it was read from a file.
    by_stream : bool
        Whether to feed each stream alone, with the others at their mean.

    Returns
    -------
    shares : DataFrame
        ``linear``, ``static`` and ``temporal``, with ``fold`` and ``stream`` where they
        apply.

    See Also
    --------
    viz.plot_variance : Draws the shares.
    sweep_response : Shares by polynomial order, as in the paper.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=4, kind="feature", rng=0)
    >>> dnn.decompose_variance(dnn.EncoderTRF().fit(trials), trials).round(2)
       linear  static  temporal
    0     1.0     0.0       0.0
    """
    ensemble = as_ensemble(model)
    trials = model.own_trials(trials) if isinstance(model, CrossValidation) else as_trials(trials)
    distinct = list({presentation_key(record): record for record in trials.records}.values())
    seconds = sum(record.n_times for record in distinct) / trials.sfreq
    distinct = distinct[:: int(np.ceil(seconds / _MOST_SECONDS))]
    lengths = [min(record.n_times / trials.sfreq, _MOST_SECONDS) for record in distinct]
    speech = [
        model_inputs(ensemble.members[0], record.streams, round(length * ensemble.info["sfreq"]))
        for record, length in zip(distinct, lengths, strict=True)
    ]
    tables = []
    for stream in ensemble.streams if by_stream else [None]:
        folds = fold_ensembles(model, ensemble.of(stream) if stream else ensemble)
        table = pd.DataFrame(variance_shares(folds, speech, stream), columns=SHARES)
        if isinstance(model, CrossValidation):
            table.insert(0, "fold", table.index)
        if stream:
            table.insert(0, "stream", stream)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def variance_shares(
    folds: list[Ensemble], speech: list[np.ndarray], stream: str | None = None
) -> np.ndarray:
    """Give the three shares on stacked inputs, shape (n_folds, 3)."""
    ensemble = folds[0]
    factor = max(int(ensemble.info["sfreq"] / _LEAST_RATE), 1)
    margin = 2 * (factor > 1)  # the decimation filter's reach
    # A linear filter in the front end lengthens the TRF, and is still linear.
    last = -(-(ensemble.lags[-1] + memory_samples(ensemble)) // factor)
    lags = np.arange(ensemble.lags[0] // factor - margin, last + margin + 1)
    rows = [
        own
        for name, own in stream_rows(ensemble.members[0].bands_).items()
        if stream in (None, name)
    ]
    moving = np.r_[*rows]
    fit = _Regression(lags, margin, [x.shape[1] // factor for x in speech])
    predictions = _predictions(folds, speech, moving, factor, fit)
    z = [(x - ensemble.mean[:, None])[moving] / ensemble.sd[moving, None] for x in speech]
    inputs = [decimate(own, factor) for own in z]
    total, nonlinear = fit.variances(inputs, predictions)
    temporal = np.zeros_like(total)
    if not ensemble.memoryless:
        curves = [decimate(_curves(ensemble, x, rows), factor) for x in speech]
        curves = _most_telling(curves, inputs, predictions, fit)
        both = [np.vstack(pair) for pair in zip(inputs, curves, strict=True)]
        temporal = fit.variances(both, predictions)[1]
    total, nonlinear, temporal = (
        one.reshape(len(folds), -1).sum(1) for one in (total, nonlinear, temporal)
    )
    nonlinear = nonlinear.clip(0, total)
    temporal = temporal.clip(0, nonlinear)
    parts = np.array([total - nonlinear, nonlinear - temporal, temporal])
    return (parts / np.where(total > 0, total, np.nan)).T


class _Regression:
    """Least squares over lags, on the samples whose lags all lie within their trial."""

    def __init__(self, lags: np.ndarray, margin: int, lengths: list[int]) -> None:
        self.lags = lags
        first, cut = max(lags[-1], 0) + margin, max(-lags[0], 0) + margin
        self.masks = [(np.arange(n) >= first) & (np.arange(n) < n - cut) for n in lengths]
        self.count = sum(mask.sum() for mask in self.masks)
        self.room = int(_MOST_REGRESSORS_A_SAMPLE * self.count / len(lags))

    def check(self, n_signals: int) -> None:
        """Refuse too little speech to tell a fit from chance."""
        if n_signals > self.room:
            raise ValueError(
                "These trials hold too little distinct speech to split the variance. Give "
                f"trials with about {n_signals / max(self.room, 0.5):.1f} times as much."
            )

    def joined(self, signals: list[np.ndarray]) -> np.ndarray:
        """Join the samples that count."""
        return np.hstack([x[:, mask] for x, mask in zip(signals, self.masks, strict=True)])

    def variances(self, xs: list[np.ndarray], ys: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Give each output's variance, and an unbiased estimate of what is not explained."""
        self.check(len(xs[0]))
        parts = zip(xs, ys, self.masks, strict=True)
        moments = sum_moments(lagged_moments(x, y, self.lags, m) for x, y, m in parts if m.any())
        gram, cross = moments.centred()
        weights = solve_ridge(gram, cross, 1e-8 * mean_variance(gram))
        total = moments.y_squares - moments.y_sum**2 / moments.weight
        left = total - explained(weights, gram, cross)
        return total / self.count, left / (self.count - len(gram))


def _predictions(
    folds: list[Ensemble],
    speech: list[np.ndarray],
    moving: np.ndarray,
    factor: int,
    fit: _Regression,
) -> list[np.ndarray]:
    """Give each trial's decimated prediction, with the channels of each fold in turn."""
    fit.check(len(moving))

    def predict(fold: Ensemble, inputs: np.ndarray) -> np.ndarray:
        probe = np.tile(fold.mean[:, None], inputs.shape[1])
        probe[moving] = inputs[moving]
        return decimate(fold.respond(probe), factor).astype(float)

    by_fold = []
    for fold in folds:
        predictions = list(thread_map(partial(predict, fold), speech))
        joined = fit.joined(predictions)
        weights = channel_weights(fold.info, joined - joined.mean(1, keepdims=True))
        # Predictions have few spatial components, which keeps many folds small.
        covariance = np.atleast_2d(np.cov(joined * weights[:, None]))
        unmixing = np.linalg.eigh(covariance)[1][:, -12:].T * weights
        by_fold.append([unmixing @ prediction for prediction in predictions])
    return [np.vstack(own) for own in zip(*by_fold, strict=True)]


def _curves(ensemble: Ensemble, inputs: np.ndarray, streams: list[slice]) -> np.ndarray:
    """Span smooth functions of each input, and of the levels of two streams."""
    curves, levels = [], []
    for rows in streams:
        table, sd = ensemble.percentiles[rows], ensemble.sd[rows, None]
        level = (inputs[rows] - table[:, :1].clip(max=0)).clip(0) / sd
        curves += [level**0.2, level**0.6, level**2]
        curves += [(inputs[rows] - table[:, [knot]]).clip(0) / sd for knot in _KNOTS]
        levels.append(np.array([level.mean(0), level.mean(0) ** 0.3]))
    curves += [(a[:, None] * b).reshape(4, -1) for a, b in combinations(levels, 2)]
    return np.vstack(curves).astype(float)


def _most_telling(
    curves: list[np.ndarray], inputs: list[np.ndarray], ys: list[np.ndarray], fit: _Regression
) -> list[np.ndarray]:
    """Orthogonalise the curves, and keep the mixtures that covary most with the prediction."""
    fit.check(len(inputs[0]) + 4)
    known, joined = (fit.joined(own) for own in (inputs, curves))
    known, mean = known - known.mean(1, keepdims=True), joined.mean(1, keepdims=True)
    overlap = np.linalg.lstsq(known.T, (joined - mean).T, rcond=1e-6)[0].T
    new = [own - overlap @ x for own, x in zip(curves, inputs, strict=True)]
    joined = fit.joined(new)
    values, vectors = np.linalg.eigh(np.cov(joined))
    kept = values > 1e-7 * max(values[-1], 1e-3)
    whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
    new = [whitening @ (own - joined.mean(1, keepdims=True)) for own in new]
    offset = fit.joined(ys).mean(1, keepdims=True)
    parts = zip(new, ys, fit.masks, strict=True)
    cross = np.sum([lagged_products(x, (y - offset) * m, fit.lags) for x, y, m in parts], 0)
    directions = np.linalg.eigh(np.einsum("lic,ljc->ij", cross, cross))[1][:, ::-1]
    count = min(_MOST_CURVES, fit.room - len(inputs[0]))
    return [directions[:, :count].T @ own for own in new]
