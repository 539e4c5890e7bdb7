"""Canonical components of lagged EEG and lagged speech, from summed products."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from .._numerics.covariance import Moments, lagged_moments, lagged_products
from .._numerics.lapack import solve_root
from .._numerics.ridge import mean_variance, ridge_root
from .filters import Filters
from .signals import backward_lags, or_one

SPEECH_ALPHA = 0.1
_SIGN_SECONDS = 2.0


@dataclass(frozen=True)
class Layout:
    """How the lags of the response are shared out between the two filters."""

    eeg_lags: np.ndarray  # EEG after a component's time
    speech_lags: np.ndarray  # speech before it

    @property
    def lags(self) -> np.ndarray:
        """All lags of EEG after sound."""
        first, last = self.eeg_lags[[0, -1]] + self.speech_lags[[0, -1]]
        return np.arange(first, last + 1)

    @property
    def reached(self) -> np.ndarray:
        """The first and last lag at which any of the statistics reads the EEG."""
        return np.array(
            [min(self.lags[0], self.eeg_lags[0]), max(self.lags[-1], self.eeg_lags[-1])]
        )

    def eeg_moments(self, eeg: np.ndarray, mask: np.ndarray, dtype: type = float) -> Moments:
        """Collect the products of lagged EEG with itself."""
        return _own_moments(eeg.astype(dtype, copy=False), backward_lags(self.eeg_lags), mask)

    def speech_moments(self, speech: np.ndarray, mask: np.ndarray) -> Moments:
        """Collect the products of lagged speech with itself."""
        return _own_moments(speech.astype(float), self.speech_lags, mask)

    def cross(self, eeg: np.ndarray, speech: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Sum EEG times speech (n_sets, n_features, n_times) at each lag.

        The shape is (n_sets, n_lags, n_channels, n_features), the latest lag first.
        """
        rows = (speech * mask).reshape(-1, len(mask)).astype(eeg.dtype)
        products = lagged_products(eeg, rows, backward_lags(self.lags)).astype(float)
        return np.moveaxis(products.reshape(*products.shape[:2], *speech.shape[:2]), 2, 0)

    def matrices(self, cross: np.ndarray) -> np.ndarray:
        """Lay `cross` out as (n_sets, lagged EEG, lagged speech); only a lags' sum matters."""
        n_eeg, n_speech = len(self.eeg_lags), len(self.speech_lags)
        blocks = cross[:, np.arange(n_eeg)[:, None] + np.arange(n_speech)[::-1]].swapaxes(2, 3)
        return blocks.reshape(len(cross), n_eeg * cross.shape[2], -1)


@dataclass(frozen=True)
class Sums:
    """Summed products; all but ``eeg`` and ``count`` are by set of training references."""

    eeg: np.ndarray
    speech: np.ndarray  # Gram matrix of the attended talker
    rival_speech: np.ndarray  # Gram matrix of the sum of the unattended talkers
    cross: np.ndarray  # (n_sets, 3, n_lags, n_channels, n_features): attended, unattended, noise
    count: float

    def select(self, index: int) -> Sums:
        """Return the statistics of one set of references, without that axis."""
        return Sums(
            self.eeg, self.speech[index], self.rival_speech[index], self.cross[index], self.count
        )

    def plus(self, other: Sums, weight: float = 1.0) -> Sums:
        """Add a multiple of other data."""
        return Sums(**{k: v + weight * getattr(other, k) for k, v in vars(self).items()})


@dataclass(frozen=True)
class Whitening:
    """Coordinates in which lagged EEG and lagged speech are white, after a ridge penalty."""

    layout: Layout
    eeg_root: np.ndarray  # from `penalised_root`
    speech_root: np.ndarray
    alpha: float  # the EEG's penalty

    def apply(self, cross: np.ndarray) -> np.ndarray:
        """Turn `Layout.cross` into matrices whose singular values are correlations."""
        matrices = self.layout.matrices(cross)
        columns = solve_root(self.speech_root, np.vstack(list(matrices)).T)
        whitened = solve_root(self.eeg_root, np.hstack(np.vsplit(columns.T, len(matrices))))
        return np.array(np.hsplit(whitened, len(matrices)), float)

    def of_filters(self, filters: Filters) -> np.ndarray:
        """Give the whitened matrix whose components these filters are."""
        n_components = len(filters.weights)
        speech = np.eye(n_components) if filters.speech is None else filters.speech
        left = np.tril(self.eeg_root).T @ filters.kernel.reshape(-1, n_components)
        right = np.tril(self.speech_root).T @ speech.reshape(-1, n_components)
        lengths = np.linalg.norm(left, axis=0) * np.linalg.norm(right, axis=0)
        sizes = filters.r * filters.weights / np.linalg.norm(filters.weights)
        return (left * sizes / or_one(lengths)) @ right.T

    def filters(
        self, left: np.ndarray, right: np.ndarray, weights: np.ndarray, r: float
    ) -> Filters:
        """Turn whitened directions back into filters."""
        layout, gain = self.layout, np.sqrt(np.mean(self.eeg_root.diagonal() ** 2))
        kernel = gain * solve_root(self.eeg_root, left, "T")
        speech = solve_root(self.speech_root, right, "T") * self.speech_root[0, 0]
        return Filters(
            kernel.reshape(len(layout.eeg_lags), -1, len(weights)),
            layout.eeg_lags,
            speech.reshape(len(layout.speech_lags), -1, len(weights)),
            layout.speech_lags,
            weights,
            r,
            self.alpha,
        )


def components(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the largest singular values with their vectors, as (left, values, right)."""
    count, size = min(count, *matrix.shape), matrix.shape[1]
    if len(matrix) < size:
        return components(matrix.T, count)[::-1]
    squares, right = linalg.eigh(matrix.T @ matrix, subset_by_index=(size - count, size - 1))
    values, right = np.sqrt(squares[::-1].clip(0)), right[:, ::-1]
    return matrix @ right / or_one(values), values, right


def flipping_signs(n_times: int, sfreq: float) -> np.ndarray:
    """Give signs that cancel a response in a long sum, and keep its noise."""
    return 1 - 2 * (np.arange(n_times) // round(_SIGN_SECONDS * sfreq) % 2)


def _own_moments(x: np.ndarray, lags: np.ndarray, mask: np.ndarray) -> Moments:
    return lagged_moments(x, x[:0], lags, mask)


def penalised_root(gram: np.ndarray, alpha: float = SPEECH_ALPHA) -> np.ndarray:
    """Give the lower Cholesky factor, with a penalty in proportion to each variance."""
    variances, unit = gram.diagonal(), mean_variance(gram)
    tiny = 1e-12 * unit
    return ridge_root(gram, np.where(variances > tiny, alpha * variances + tiny, unit))
