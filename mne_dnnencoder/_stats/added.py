"""A score test of whether the EEG follows one predictor beyond the others.

Each stretch of stimulus gives the covariance of the predictor, less all that the others
hold of it, with the EEG. Without a response those covariances are independent and centred,
so their signs may be flipped. With one, they agree.

What the others predict is taken from the EEG too, by a fit to the earlier stretches only.
Residuals of a fit to all stretches would be correlated, and the test too eager.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from .._encoding.bands import Bands, tune_bands
from .._encoding.lagged import LaggedEncoder
from .._encoding.readout import lag_prior, whitener
from .._encoding.study import Study
from .._encoding.training_set import sum_by_tag, training_parts, training_set
from .._model_selection.folds import Fold, Tag
from .._numerics.covariance import Moments, lag_range, sum_moments
from .._numerics.ridge import mean_variance, solve_ridge
from .._stimuli.predictors import lag_limits
from .._stimuli.stacking import predictor_rows

_JITTER = 1e-8
_LEAST_OWN_VARIANCE = 1e-4  # a direction of the predictor with less is held by the others
_SMOOTHNESS_SECONDS = 0.016


def stretch_products(
    study: Study, fold: Fold, full: LaggedEncoder, rest: LaggedEncoder | None, key: tuple[str, str]
) -> np.ndarray:
    """Give the covariances for a (stream, predictor), shape (n_stretches, n_shapes, n_channels).

    ``rest`` is a model without that predictor, whose front end describes the others.
    """
    study = replace(study, n_margin=0)  # the test covers the declared lags only
    rows, n_lags = predictor_rows(study.predictors)[key], len(study.lags)

    def regressors(inputs: np.ndarray) -> np.ndarray:
        own = (inputs[rows] - full.input_mean_[rows, None]) / full.input_sd_[rows, None]
        return own if rest is None else np.vstack([own, rest.transform(np.delete(inputs, rows, 0))])

    by_tag = sum_by_tag(study.moments(full.loss, regressors, lambda piece: piece.tag))
    stretches = defaultdict(list)
    for tag, moments in by_tag.items():
        stretches[tag.label].append(moments)
    summed = {label: sum_moments(stretches[label]) for label in sorted(stretches)}
    n_rows, n_features = rows.stop - rows.start, len(next(iter(summed.values())).x_sum.T)
    limits = lag_limits(full.feature, full.tmin, full.tmax)[key[1]]
    window = np.isin(study.lags, lag_range(*limits, study.sfreq))
    places = np.arange(n_lags * n_features).reshape(n_lags, -1)
    own = places[window, :n_rows].ravel()
    others, penalties = _other_regressors(by_tag, fold, rest, places, n_rows)

    gram = sum(moments.centred()[0] for moments in summed.values())
    assert isinstance(gram, np.ndarray)
    residual = _own_part(gram, own, others)
    smooth = np.kron(
        lag_prior(int(window.sum()), _SMOOTHNESS_SECONDS * study.sfreq), np.eye(n_rows)
    )
    residual = residual @ smooth
    products = np.zeros((fold.n_labels, residual.shape[1], len(study.volts)))
    weights = np.zeros((len(others), len(study.volts)))
    past: list[Moments] = []
    for label, moments in summed.items():
        if len(others) and len(past).bit_count() == 1:  # refit whenever the past has doubled
            gram, cross = sum_moments(past).centred()
            weights = solve_ridge(gram[np.ix_(others, others)], cross[others], penalties)
        gram, cross = moments.centred()
        products[label] = residual.T @ (cross - gram[:, others] @ weights)
        past.append(moments)
    return products


def _other_regressors(
    by_tag: dict[Tag, Moments],
    fold: Fold,
    rest: LaggedEncoder | None,
    places: np.ndarray,
    n_rows: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the places of the other predictors' regressors, and their tuned penalties."""
    if rest is None:
        return np.zeros(0, int), np.zeros(0)
    owner, window = np.zeros(places.shape[1], int), np.ones(places.shape, bool)
    if rest.readout_ and (known := rest.readout_.bands):
        owner[n_rows:], window[:, n_rows:] = known.owner, known.window
    window[:, :n_rows] = False
    bands = Bands(owner, window, (np.zeros(0),) * (owner.max() + 1))
    data = training_set(training_parts(by_tag, fold))
    alphas = tune_bands(data, bands) * bands.unit(data.whole[0])
    return places[window], np.broadcast_to(alphas[owner], places.shape)[window]


def _own_part(gram: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Give the combinations of regressors (columns) that are ``own`` less their fit by others."""
    residual = np.zeros((len(gram), len(own)))
    residual[own, np.arange(len(own))] = 1
    if not len(others):
        return residual
    known = gram[np.ix_(others, others)]
    residual[others] = -solve_ridge(
        known, gram[np.ix_(others, own)], _JITTER * mean_variance(known)
    )
    values, vectors = np.linalg.eigh(residual.T @ gram @ residual)
    kept = vectors[:, values > _LEAST_OWN_VARIANCE * mean_variance(gram[np.ix_(own, own)])]
    return residual @ kept @ kept.T


def flipped_scores(products: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """Score how well stretches agree under each row of signs, in null standard deviations."""
    # Whitening by the stretches' own squares does not depend on their signs.
    shapes = whitener(np.tensordot(products, products, ([0, 2], [0, 2])))
    channels = whitener(np.tensordot(products, products, ([0, 1], [0, 1])))
    flat = (shapes @ products @ channels).reshape(len(products), -1)
    agreement = flat @ flat.T
    np.fill_diagonal(agreement, 0)
    signs = flips[:, : len(products)]
    return np.vecdot(signs @ agreement, signs) / (np.sqrt(2) * np.linalg.norm(agreement) or 1)
