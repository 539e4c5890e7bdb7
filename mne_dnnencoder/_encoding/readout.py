"""The linear readout of every encoder: ridge regression from lagged features to EEG.

Its prior can be smooth over lags, and of low rank over channels. For the latter, the
channels are rotated into components of falling signal-to-noise ratio, whose penalty grows
as a power of their weakness. Folds within the training data judge each smoothness,
penalty and power. Features are taken at the size they come in, which is their prior. Where they
fall into bands, each band is first resized by a penalty of its own; see `bands`.

Speech is autocorrelated, so the first and last lag of a regression absorb the EEG's covariance
with the stimulus outside the lag window. The readout therefore fits a margin of further lags at
both ends, and crops it from the kernel. A prior's score is the mean of the whole and the cropped
kernel's. The first alone allows oscillations that cancel only with the margin, and the second alone
favours a penalty that smears the margin into the window.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import linalg

from .._numerics.covariance import Moments
from .._numerics.ridge import (
    Products,
    Tuning,
    mean_variance,
    ridge_path,
    score_ridge_path,
    solve_ridge,
    tune_ridge,
)
from .._numerics.threads import thread_map
from .bands import Bands, tune_bands
from .training_set import Pair, TrainingSet

_ALPHA_STEP = 0.5  # in decades
ALPHAS = 10.0 ** np.arange(-6, 3.1, _ALPHA_STEP)
SMOOTHNESS_SECONDS = (0.0, 0.008, 0.016, 0.032)
_POWERS = np.arange(0, 2.1, 0.5)
_NOISE_SHRINKAGE = 1.0
# Rough priors cost the most. With more regressors, they are tried only while they gain.
_MOST_EXHAUSTIVE = 400
_LEAST_SHARE = 1e-6  # a solution with less weight in the average is not computed


@dataclass(frozen=True, eq=False)
class Grid:
    """The priors that a readout chooses among.

    Without ``whitening`` all channels get the one best prior. With it each component has
    a penalty of its own, and solutions are averaged, since on little data the best is
    partly luck.
    """

    alphas: np.ndarray  # relative to the mean variance of the regressors
    widths: tuple[float, ...] = (0.0,)  # of the smoothness, in lags
    whitening: np.ndarray | None = None  # of the channels, from `whitener`
    taper: np.ndarray | None = None  # the prior SD at each lag
    bands: Bands | None = None  # without ``alphas``, their penalties are the whole prior
    scales: np.ndarray | None = None  # of the regressors, in place of tuning the bands


def smooth_grid(sfreq: float, whitening: np.ndarray) -> Grid:
    """Give the priors of a network's output layer."""
    return Grid(ALPHAS, tuple(seconds * sfreq for seconds in SMOOTHNESS_SECONDS), whitening)


@dataclass(frozen=True, eq=False)
class Readout:
    """A tuned readout: one linear operator from cross-covariances to a kernel."""

    n_lags: int
    alphas: np.ndarray
    widths: tuple[float, ...]
    taper: np.ndarray | None
    shares: np.ndarray  # (n_widths, n_alphas, n_components or 1): each solution's weight
    unmixing: np.ndarray | None  # (n_channels, n_components)
    width: float  # the best smoothness
    alpha: float  # the best penalty, of the strongest component
    gains: np.ndarray  # each component's held-out drop in squared error
    bands: Bands | None = None
    band_alphas: np.ndarray | None = None
    scales: np.ndarray | None = None  # (n_regressors,)
    n_margin: int = 0  # lags at each end, included in `n_lags`, `taper` and `scales`

    def solve(self, products: Products) -> np.ndarray:
        """Return the kernel without its margin, shape (n_lags, n_features, n_channels)."""
        if self.scales is None:
            kernel = self._solve(*products)
        else:
            kernel = self._solve(*scaled(products, self.scales))
            kernel *= self.scales.reshape(self.n_lags, -1, 1)
        kernel = kernel[self.n_margin : self.n_lags - self.n_margin]
        return kernel if self.bands is None else kernel * self.bands.window[..., None]

    def _solve(self, gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
        cross = cross if self.unmixing is None else cross @ self.unmixing

        def part(choice: int) -> np.ndarray:
            prior = _prior(self.n_lags, self.widths[choice], self.taper)
            used = self.shares[choice].max(1) > _LEAST_SHARE
            path = _path((gram, cross), prior, self.alphas[used])
            mean = (self.shares[choice, used, None] * path).sum(0)
            mean = mean.reshape(-1, len(gram) // self.n_lags, cross.shape[1])
            return mean if prior is None else np.tensordot(prior, mean, 1)

        choices = np.flatnonzero(self.shares.max((1, 2)) > _LEAST_SHARE).tolist()
        kernel = np.sum(list(thread_map(part, choices)), 0)
        return kernel if self.unmixing is None else kernel @ np.linalg.inv(self.unmixing)


def tune_readout(data: TrainingSet, grid: Grid, n_margin: int = 0) -> Readout:
    """Choose among a grid's priors, by the folds within the training data.

    ``data`` and ``grid.scales`` include ``n_margin`` lags at each end. The grid's taper and bands
    describe the lags between.
    """
    if not n_margin:
        return _tune_with_bands(data, grid)
    n_lags, n_features = data.total.x_sum.shape
    window = grid.bands.window if grid.bands else np.ones((n_lags - 2 * n_margin, n_features))
    is_retained = np.pad(window, ((n_margin, n_margin), (0, 0))).ravel()

    def average_scores(pair: Pair) -> Pair:
        # The score is linear in the held-out products, and zeros in them crop the kernel.
        gram, cross = scaled(pair[1], is_retained)
        for cropped, whole in zip((gram, cross), pair[1], strict=True):
            cropped += whole
            cropped /= 2
        return pair[0], (gram, cross)

    folds = data.map_pairs(average_scores)
    padded_grid = replace(
        grid,
        taper=None if grid.taper is None else np.pad(grid.taper, n_margin, "edge"),
        bands=grid.bands and grid.bands.pad(n_margin),
    )
    readout = _tune_with_bands(replace(data, inner=folds), padded_grid)
    return replace(readout, bands=grid.bands, n_margin=n_margin)


def _tune_with_bands(data: TrainingSet, grid: Grid) -> Readout:
    bands, scales, alphas = grid.bands, grid.scales, None
    if bands is not None and scales is None:
        prior = _prior(len(bands.window), grid.widths[len(grid.widths) // 2], None)
        even = bands.scales(np.ones(len(bands.choices)))

        def smooth(products: Products) -> Products:
            return _smoothed(scaled(products, even), prior)

        alphas = tune_bands(data, bands, None if prior is None else smooth)
        scales = bands.scales(alphas)
    if scales is None:
        return _tune(data, grid)
    if len(grid.alphas):
        readout = _tune(data.map(lambda products: scaled(products, scales)), grid)
    else:
        assert bands is not None
        gram = data.whole[0]
        alpha = bands.unit(gram) / (np.mean(gram.diagonal() * scales**2) or 1.0)
        readout = _tune(replace(data, inner=[]), Grid(np.array([alpha])))
    return replace(readout, bands=bands, band_alphas=alphas, scales=scales)


def scaled(products: Products, scales: np.ndarray) -> Products:
    """Multiply each regressor by a factor."""
    gram = products[0] * scales
    gram *= scales[:, None]
    return gram, products[1] * scales[:, None]


def _tune(data: TrainingSet, grid: Grid) -> Readout:
    n_lags = len(data.total.x_sum)
    priors = [_prior(n_lags, width, grid.taper) for width in grid.widths]
    middle, each = priors[len(priors) // 2], np.arange(data.whole[1].shape[1])
    found: dict[int, Any] = {}  # the components of each fold

    def judge(prior: np.ndarray | None) -> np.ndarray:
        """Give each choice's gain over all channels, followed by that of each component."""

        def transform(training: tuple[Products, int]) -> tuple[Products, Any]:
            (gram, cross), number = training
            if number not in found:
                found[number] = _components((gram, cross), middle, grid)
            components = found[number]
            return _smoothed((gram, cross @ components[0]), prior), components

        def score(transformed: tuple[Products, Any], held: Products) -> np.ndarray:
            training, (unmixing, numbers) = transformed
            penalties = grid.alphas * mean_variance(training[0])
            gains = score_ridge_path(
                training, _smoothed((held[0], held[1] @ unmixing), prior), penalties
            )
            chosen = gains[numbers, each]
            total = chosen @ np.square(np.linalg.inv(unmixing)).sum(1)
            return np.concatenate([total[..., None], chosen], -1)

        folds = (((kept, number), held) for number, (kept, held) in enumerate(data.inner))
        return tune_ridge(folds, transform, score).scores

    judged = [] if data.inner else [np.zeros((1, 1, 1, 1 + len(each)))]  # one choice, no folds
    for prior in priors[::-1] if data.inner else []:
        judged.insert(0, judge(prior))
        rougher, *smoother = (own[..., 0].sum(0).max() for own in judged)
        if data.total.x_sum.size > _MOST_EXHAUSTIVE and rougher < max(smoother, default=-np.inf):
            break
    scores, widths = np.stack(judged, 1), grid.widths[-len(judged) :]
    tuning = Tuning(scores[..., 0])
    width, _, alpha = best = tuning.best()
    unmixing, shares = None, np.zeros((len(widths), len(grid.alphas), 1))
    if grid.whitening is None:
        shares[width, alpha] = 1
    else:
        unmixing, numbers = _components(data.whole, middle, grid)
        shares = np.tile(shares, len(each))
        for own, weights in zip(shares, tuning.model_weights(), strict=True):
            np.add.at(own, (numbers, each), weights[..., None])
    chosen = widths[width], float(grid.alphas[alpha]), scores.sum(0)[best][1:]
    return Readout(n_lags, grid.alphas, widths, grid.taper, shares, unmixing, *chosen)


def intercept_of(kernel: np.ndarray, total: Moments) -> np.ndarray:
    """Return each channel's offset for a kernel. ``total`` may include a margin of lags."""
    n_margin = (len(total.x_sum) - len(kernel)) // 2
    x_sum = total.x_sum[n_margin : n_margin + len(kernel)]
    return (total.y_sum - np.tensordot(x_sum, kernel, 2)) / total.weight


@lru_cache(maxsize=64)
def lag_prior(n_lags: int, width: float) -> np.ndarray:
    """Factor a Gaussian covariance of ``width`` lags, shape (n_lags, n_shapes)."""
    if not width:
        return np.eye(n_lags)
    values, vectors = np.linalg.eigh(
        linalg.toeplitz(np.exp(-0.5 * (np.arange(n_lags) / width) ** 2))
    )
    kept = values > 1e-5 * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept]))[:, ::-1]


def project(
    products: Products, lag_shapes: np.ndarray, inputs: np.ndarray | None = None
) -> Products:
    """Express products in combinations of lags (columns), and of inputs (columns) if given."""

    def rows(matrix: np.ndarray) -> np.ndarray:
        blocks = matrix.reshape(len(lag_shapes), -1, matrix.shape[1])
        blocks = blocks if inputs is None else inputs.T @ blocks
        return (lag_shapes.T @ blocks.reshape(len(lag_shapes), -1)).reshape(-1, matrix.shape[1])

    return rows(rows(products[0]).T), rows(products[1])


def whitener(covariance: np.ndarray) -> np.ndarray:
    """Give the symmetric inverse root of a slightly shrunk channel covariance."""
    values, vectors = np.linalg.eigh(covariance)
    values = values.clip(0) + _NOISE_SHRINKAGE * (values.mean() or 1)
    return vectors / np.sqrt(values) @ vectors.T


def _prior(n_lags: int, width: float, taper: np.ndarray | None) -> np.ndarray | None:
    """Factor the prior covariance over lags; None is that of plain ridge."""
    if taper is None:
        return lag_prior(n_lags, width) if width else None
    return taper[:, None] * lag_prior(n_lags, width)


def _smoothed(products: Products, prior: np.ndarray | None) -> Products:
    return products if prior is None else project(products, prior)


def _path(products: Products, prior: np.ndarray | None, alphas: np.ndarray) -> np.ndarray:
    gram, cross = _smoothed(products, prior)
    return ridge_path(gram, cross, alphas * mean_variance(gram))


def _components(
    products: Products, prior: np.ndarray | None, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Give the unmixing, and indices of alphas, shape (n_powers, n_alphas, n_components)."""
    first = np.arange(len(grid.alphas))[None, :, None]
    if grid.whitening is None:
        return np.eye(products[1].shape[1]), first
    gram, cross = _smoothed(products, prior)
    cross = cross @ grid.whitening
    rough = solve_ridge(gram, cross, 0.1 * mean_variance(gram))
    strengths, rotation = (part[..., ::-1] for part in np.linalg.eigh(cross.T @ rough))
    decades = -np.log10((strengths / (strengths[0] or 1)).clip(1e-12))
    steps = np.round(_POWERS[:, None, None] * decades / _ALPHA_STEP).astype(int)
    return grid.whitening @ rotation, np.minimum(first + steps, len(grid.alphas) - 1)
