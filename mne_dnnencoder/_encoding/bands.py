"""Banded ridge: a penalty, and a range of lags, for each group of a readout's features.

A grid over the penalties grows as a power of their number. They follow the sign of the
cross-validation score's gradient instead, at the cost of one factorisation a fold and step.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from .._numerics.lapack import solve_factored
from .._numerics.ridge import Products, ridge_root, tune_ridge
from .training_set import TrainingSet

_LIMITS = (-6.0, 6.0)  # of the search, in decades
_START, _MOST_STEPS, _LEAST_GAIN = 0.5, 14, 2e-3
_LARGEST_IN_DOUBLE = 500  # regressors; more are searched in single precision
_LEAST_ALPHA = 1e-12


@dataclass(frozen=True, eq=False)
class Bands:
    """Groups of features, each with a penalty of its own."""

    owner: np.ndarray  # (n_features,): the band of each
    window: np.ndarray  # (n_lags, n_features): which regressors are in use
    choices: tuple[np.ndarray, ...]  # each band's penalties to choose from; empty for any
    taper: np.ndarray | float = 1.0  # a further prior SD of each regressor, not tuned

    @property
    def is_fixed(self) -> bool:
        """Whether there is nothing to tune."""
        return all(len(own) == 1 for own in self.choices)

    def pad(self, n_margin: int) -> Bands:
        """Extend each feature's window and taper by ``n_margin`` lags at both ends."""
        widths = (n_margin, n_margin), (0, 0)
        window = maximum_filter1d(np.pad(self.window, widths), 2 * n_margin + 1, axis=0)
        taper = np.pad(self.taper, widths, "edge") if np.ndim(self.taper) else self.taper
        return replace(self, window=window, taper=taper)

    def unit(self, gram: np.ndarray) -> float:
        """Give the mean variance of the regressors in use, to which penalties are relative."""
        return float(gram.diagonal()[self.window.ravel()].mean()) or 1.0

    def scales(self, alphas: np.ndarray) -> np.ndarray:
        """Give the factor of each regressor under which a penalty of 1 is its band's."""
        return (self.window * self.taper / np.sqrt(alphas.clip(_LEAST_ALPHA))[self.owner]).ravel()

    def equal_scales(self, gram: np.ndarray) -> np.ndarray:
        """Give the factors under which each band's strongest direction has the same variance."""
        members = [(self.window & (self.owner == n)).ravel() for n in range(len(self.choices))]
        largest = [np.linalg.eigvalsh(gram[np.ix_(own, own)]).max(initial=0) for own in members]
        return replace(self, taper=1.0).scales(np.where(largest, largest, np.inf) / self.unit(gram))


def tune_bands(
    data: TrainingSet, bands: Bands, smooth: Callable[[Products], Products] | None = None
) -> np.ndarray:
    """Choose each band's penalty, by the folds within the training data.

    ``smooth`` expresses products in shapes over lags, which then take care of the windows.
    """
    if bands.is_fixed:
        return np.concatenate(bands.choices)
    whole = data.whole if smooth is None else smooth(data.whole)
    used = np.flatnonzero(bands.window) if smooth is None else np.arange(len(whole[0]))
    owner, n_bands = bands.owner[used % len(bands.owner)], len(bands.choices)
    kind = np.float64 if len(used) <= _LARGEST_IN_DOUBLE else np.float32
    least = max(4 * len(used) * float(np.finfo(kind).eps), 10 ** _LIMITS[0])  # stays positive
    unit = float(whole[0].diagonal()[used].mean()) or 1.0

    def narrowed(products: Products) -> Products:
        gram, cross = (
            (part / unit).astype(kind) for part in (smooth(products) if smooth else products)
        )
        return (gram, cross) if len(used) == len(gram) else (gram[np.ix_(used, used)], cross[used])

    folds = data.map_inner(narrowed, len(used))
    widest = np.array([least, 10 ** _LIMITS[1]])
    limits = np.log10([c[[0, -1]].clip(least) if len(c) else widest for c in bands.choices]).T
    place, steps = np.clip(_START, *limits), np.ones(n_bands)
    before, growth = np.zeros(n_bands), np.full(n_bands, 1.5)
    best = -np.inf, place
    for _ in range(_MOST_STEPS):
        gain, slopes = _gain_and_slopes(folds, 10.0**place, owner, bands)
        if gain > best[0]:
            best = gain, place
        turned = slopes * before < 0
        growth[turned] = 1
        steps *= np.where(turned, 0.5, np.where(before, growth, 1))
        moved = np.clip(place + np.sign(slopes) * steps, *limits)
        # A band that is all but switched off has a slight slope, however much it could add.
        waking = (slopes < 0) & (growth > 1) & (moved != place)
        if slopes @ (moved - place) <= _LEAST_GAIN * abs(best[0]) and not waking.any():
            break
        place, before = moved, slopes
    return np.array(
        [_nearest(own, alpha) for own, alpha in zip(bands.choices, 10.0 ** best[1], strict=True)]
    )


def _gain_and_slopes(
    folds: Iterable[tuple[Products, Products]], alphas: np.ndarray, owner: np.ndarray, bands: Bands
) -> tuple[float, np.ndarray]:
    """Give the held-out drop in squared error, and its slope by each penalty's decade."""

    def solve(training: Products) -> tuple[np.ndarray, ...]:
        gram, cross = training
        penalties = (alphas[owner] * gram.diagonal().mean()).astype(gram.dtype)
        root = ridge_root(gram, penalties)
        return root, penalties, solve_factored(root, cross)

    def score(solved: tuple[np.ndarray, ...], held: Products) -> np.ndarray:
        root, penalties, weights = solved
        missed = held[1] - held[0] @ weights
        pulls = np.vecdot(solve_factored(root, missed), weights)
        slopes = np.bincount(owner, -2 * np.log(10) * penalties * pulls, len(bands.choices))
        return np.append(np.vecdot(weights, held[1] + missed).sum(dtype=float), slopes)

    total = tune_ridge(folds, solve, score).scores.sum(0)
    return float(total[0]), total[1:]


def _nearest(choices: np.ndarray, alpha: float) -> float:
    if not len(choices):
        return alpha
    return float(choices[np.abs(np.log(choices.clip(_LEAST_ALPHA) / alpha)).argmin()])
