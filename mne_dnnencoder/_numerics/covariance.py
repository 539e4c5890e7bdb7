"""Exact weighted covariances of lagged signals, without the lag matrix.

Everything here describes the regression ``y[:, t] ~ sum over l of x[:, t - lags[l]]``,
with ``x`` zero outside its array and consecutive ascending ``lags``. Regressors are
ordered lag first: index ``l * n_inputs + k``.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg

from .signals import window

MAX_LAGS = 5000
MAX_REGRESSORS = 20_000
_BATCH_VALUES = 2**20
_MIN_OBSERVED_VARIANCE = 1e-4  # fraction of the total; weaker directions are not extrapolated


def lag_range(tmin: float, tmax: float, sfreq: float) -> np.ndarray:
    """Give the lags in samples, each end rounded to the nearest and included."""
    if not (np.isfinite([tmin, tmax]).all() and tmin <= tmax):
        raise ValueError(f"tmin={tmin} must be a number no later than tmax={tmax}.")
    if (tmax - tmin) * sfreq > MAX_LAGS:
        raise ValueError(
            f"tmin={tmin} to tmax={tmax} at {sfreq:g} Hz is more than {MAX_LAGS} lags. "
            "Times are in seconds; shorten the range or lower the rate."
        )
    return np.arange(round(tmin * sfreq), round(tmax * sfreq) + 1)


def check_regressors(n_inputs: int, n_lags: int) -> None:
    """Refuse a regression whose covariance matrix would not fit in memory."""
    if n_inputs * n_lags > MAX_REGRESSORS:
        raise ValueError(
            f"{n_inputs} inputs at {n_lags} lags are more than {MAX_REGRESSORS} "
            "regressors. Lower the sampling rate, or shorten tmin to tmax."
        )


def _block_sizes(n_lags: int, n_times: int) -> tuple[int, int]:
    # Lengths with many factors of 2 are the quickest.
    n_fft = min(size << (max(4 * n_lags - 1, 63) // size).bit_length() for size in (2, 3))
    n_fft = min(n_fft, fft.next_fast_len(n_times + n_lags - 1, real=True))
    return n_fft, n_fft - n_lags + 1


def _block_spectra(
    data: np.ndarray, first: int, n_blocks: int, hop: int, size: int, n_fft: int
) -> np.ndarray:
    """Transform blocks of ``size`` samples, shape (n_freqs, n_rows, n_blocks)."""
    if size == n_fft:
        span = window(data, first, first + (n_blocks - 1) * hop + size)
        blocks = sliding_window_view(span, size, axis=1)[:, ::hop]
    else:  # blocks that follow each other; SciPy would pad them along the slowest axis
        blocks, last = np.zeros((len(data), n_blocks, n_fft), data.dtype), (n_blocks - 1) * hop
        blocks[:, :-1, :hop] = data[:, first : first + last].reshape(len(data), n_blocks - 1, hop)
        blocks[:, -1, :hop] = window(data, first + last, first + last + hop)
    return fft.rfft(blocks.transpose(2, 0, 1), axis=0)


def lagged_products(x: np.ndarray, y: np.ndarray, lags: np.ndarray, start: int = 0) -> np.ndarray:
    """Sum ``x[k, start + t - lag] * y[c, t]`` over t, shape (n_lags, n_x, n_y)."""
    n_lags, n_times = len(lags), y.shape[1]
    # Operations for each pair of rows: two a lag and sample, or those of the transforms.
    if 2 * n_lags < 5 + 1000 * n_lags / n_times + 100 / len(x) + 100 / len(y):
        reached = window(x, start - lags[-1], start - lags[0] + n_times)
        return sliding_window_view(reached, n_times, axis=1).swapaxes(0, 1)[::-1] @ y.T
    return _by_transforms([(x, y)], lags, start, _block_sizes(n_lags, n_times)[0])


def summed_products(pairs: Iterable[tuple[np.ndarray, np.ndarray]], lags: np.ndarray) -> np.ndarray:
    """Add up the `lagged_products` of many (x, y), with one transform back for all."""
    return _by_transforms(pairs, lags, 0, _block_sizes(len(lags), _BATCH_VALUES)[0])


def _by_transforms(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], lags: np.ndarray, start: int, n_fft: int
) -> np.ndarray:
    hop = n_fft - len(lags) + 1
    total: np.ndarray | None = None
    for x, y in pairs:
        batch = hop * max(_BATCH_VALUES // (n_fft * (len(x) + len(y))), 40)
        for first in range(0, y.shape[1], batch):
            n_blocks = -(-min(batch, y.shape[1] - first) // hop)
            left = _block_spectra(x, start + first - lags[-1], n_blocks, hop, n_fft, n_fft)
            # The conjugate of what is wanted, which runs backward in time.
            np.conj(left, out=left)
            products = left @ _block_spectra(y, first, n_blocks, hop, hop, n_fft).mT
            total = products if total is None else np.add(total, products, out=total)
    return fft.irfft(total, n_fft, axis=0).take(np.arange(1 - len(lags), 1), 0)


def apply_kernel(x: np.ndarray, kernel: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Sum ``kernel[l, k, c] * x[k, t - lags[l]]``, shape (n_outputs, n_times)."""
    n_times, n_outputs = x.shape[1], kernel.shape[2]
    n_fft, hop = _block_sizes(len(lags), n_times)
    response = np.ascontiguousarray(
        fft.rfft(kernel.astype(x.dtype), n_fft, axis=0).transpose(0, 2, 1)
    )
    batch = hop * max(_BATCH_VALUES // (n_fft * (len(x) + n_outputs)), 32)
    result = np.empty((n_outputs, n_times), x.dtype)
    for first in range(0, n_times, batch):
        size = min(batch, n_times - first)
        spectra = _block_spectra(x, first - lags[-1], -(-size // hop), hop, n_fft, n_fft)
        blocks = fft.irfft((response @ spectra).transpose(1, 2, 0), n_fft)
        valid = blocks[..., len(lags) - 1 :].reshape(n_outputs, -1)
        result[:, first : first + size] = valid[:, :size]
    return result


@dataclass(frozen=True)
class Moments:
    """Compact, additive statistics of a lagged regression.

    Moving both lags of a covariance block on by one changes it only where the
    sample weight changes. So the first block row and the regressors at those
    edges determine the whole matrix.
    """

    first_row: np.ndarray  # (n_lags, n_inputs, n_inputs)
    edges: np.ndarray  # (n_edges, n_lags, n_inputs)
    steps: np.ndarray  # (n_edges,)
    cross: np.ndarray  # (n_lags, n_inputs, n_outputs)
    x_sum: np.ndarray  # (n_lags, n_inputs)
    y_sum: np.ndarray  # (n_outputs,)
    y_squares: np.ndarray  # (n_outputs,)
    weight: float
    # (n_outputs, n_inputs + 1, n_inputs + 1), from `sum_missing_products`; None without gaps.
    missing: np.ndarray | None = None

    def __neg__(self) -> Moments:
        signed = {k: -v for k, v in vars(self).items() if k != "edges" and v is not None}
        return Moments(edges=self.edges, **signed)

    def mixed(self, mixing: np.ndarray) -> Moments:
        """Give the statistics of combinations of the inputs, shape (n_inputs, n_combinations)."""
        augmented = None if self.missing is None else linalg.block_diag(mixing, 1)
        return replace(
            self,
            missing=None if augmented is None else augmented.T @ self.missing @ augmented,
            first_row=mixing.T @ self.first_row @ mixing,
            edges=self.edges @ mixing,
            cross=mixing.T @ self.cross,
            x_sum=self.x_sum @ mixing,
        )

    def scaled(self, factor: np.ndarray) -> Moments:
        """Give the statistics of the outputs times a factor for each."""
        sums: dict[str, Any] = {
            "y_sum": self.y_sum * factor,
            "y_squares": self.y_squares * factor**2,
        }
        return replace(self, cross=self.cross * factor, **sums)

    def gram(self) -> np.ndarray:
        """Build the uncentred matrix of summed regressor products."""
        n_lags, n_inputs = self.x_sum.shape
        edges = self.edges[:, :-1].reshape(len(self.edges), (n_lags - 1) * n_inputs)
        gram = np.empty((n_lags * n_inputs,) * 2, edges.dtype)
        gram[:, :n_inputs] = self.first_row.reshape(-1, n_inputs)
        gram[:n_inputs] = gram[:, :n_inputs].T
        np.matmul(edges.T * self.steps, edges, out=gram[n_inputs:, n_inputs:])
        blocks = gram.reshape(n_lags, n_inputs, -1)
        for lag in range(1, n_lags):
            blocks[lag, :, n_inputs:] += blocks[lag - 1, :, :-n_inputs]
        return gram

    def centred(self, gram: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give the summed products about the means: regressors, and cross terms.

        A ``gram`` that is already built is overwritten.
        """
        x_sum = self.x_sum.ravel()
        x_mean = x_sum / self.weight
        gram = self.gram() if gram is None else gram
        rank_one = linalg.get_blas_funcs("ger", (gram,))
        gram = rank_one(-1.0, x_mean, x_sum, a=gram.T, overwrite_a=True).T
        return gram, self.centred_cross()

    def centred_cross(self) -> np.ndarray:
        """Give the cross terms alone, shape (n_regressors, n_outputs)."""
        x_mean = self.x_sum.ravel() / self.weight
        cross = self.cross.reshape(len(x_mean), -1) - np.outer(x_mean, self.y_sum)
        if self.missing is None:
            return cross
        return self._extrapolate(cross.reshape(self.cross.shape), self.missing).reshape(cross.shape)

    def _extrapolate(self, cross: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Extend each output's centred cross terms from its observed samples to all samples.

        At each lag, ``cross_all = C_all @ inv(C_observed) @ cross_observed``, where C sums the
        centred products of the inputs. All outputs then share one Gram matrix. This is unbiased
        if the inputs have the same autocorrelation in the missing samples, at any level.
        """
        x_sum = self.x_sum[0].astype(float)
        total = self.first_row[0] - np.outer(x_sum, x_sum / self.weight)
        variances = total.diagonal()
        scale = np.sqrt(np.where(variances > 0, variances, 1))
        for output in np.flatnonzero(missing[:, -1, -1]):
            weight = self.weight - missing[output, -1, -1]
            if weight < 1:  # never observed, so its cross terms are zero
                continue
            mean = (x_sum - missing[output, :-1, -1]) / weight
            observed = self.first_row[0] - missing[output, :-1, :-1] - weight * np.outer(mean, mean)
            inverse = linalg.pinvh(observed / np.outer(scale, scale), atol=_MIN_OBSERVED_VARIANCE)
            terms = cross[..., output] - (mean - x_sum / self.weight) * self.y_sum[output]
            cross[..., output] = terms + (terms / scale) @ inverse / scale @ (total - observed)
        return cross


def lagged_moments(
    x: np.ndarray, y: np.ndarray, lags: np.ndarray, weights: np.ndarray, start: int = 0
) -> Moments:
    """Collect the statistics of one span of targets.

    Parameters
    ----------
    x : array, shape (n_inputs, n_samples)
        The whole input, which also gives the span its context.
    y : array, shape (n_outputs, n_times)
        The targets at samples ``start`` to ``start + n_times`` of ``x``.
    lags : array of int
        Consecutive lags in samples.
    weights : array, shape (n_times,)
        Each target's weight, piecewise constant; 0 or False masks it.
    start : int
        Where the span begins.

    Returns
    -------
    moments : Moments
        The statistics, in the precision of ``x``.
    """
    weights = weights.astype(x.dtype)
    context = window(x, start - lags[-1] - 1, start + y.shape[1] - lags[0])
    n_own, together = len(x) + 1, y.dtype == x.dtype
    own = np.empty((n_own + together * len(y), len(weights)), x.dtype)
    np.multiply(context[:, -len(weights) :], weights, out=own[: len(x)])
    own[len(x)] = weights
    weighted = np.multiply(y, weights.astype(y.dtype), out=own[n_own:] if together else None)
    products = lagged_products(context, own, lags, lags[-1] + 1)
    if not together:  # only the covariance needs double precision, to stay positive
        cross = lagged_products(context.astype(y.dtype), weighted, lags, lags[-1] + 1)
        products = np.concatenate([products, cross], 2)
    steps = np.diff(weights, prepend=0, append=0).astype(x.dtype)
    at = np.flatnonzero(steps)
    edges = sliding_window_view(context, len(lags), axis=1)[:, at, ::-1]
    return Moments(
        first_row=products[..., : len(x)],
        edges=edges.transpose(1, 2, 0),
        steps=steps[at],
        cross=products[..., n_own:],
        x_sum=products[..., len(x)],
        y_sum=np.einsum("ct->c", weighted).astype(x.dtype),
        y_squares=np.vecdot(weighted, y),
        weight=float(weights.sum(dtype=float)),
    )


def sum_missing_products(
    x: np.ndarray, lags: np.ndarray, weights: np.ndarray, is_missing: np.ndarray, start: int = 0
) -> np.ndarray | None:
    """Return `Moments.missing` for a span, or None if no weighted sample is missing.

    For each output, it sums the products of ``[x[:, t - lags[0]], 1]`` over the samples where
    ``is_missing``, of shape (n_outputs, n_times), is True. The targets must be zero there.
    """
    outputs = np.flatnonzero((is_missing & (weights > 0)).any(1))
    if not len(outputs):
        return None
    first = start - lags[0]
    augmented = np.vstack([window(x, first, first + len(weights)), np.ones(len(weights))])
    products = np.zeros((len(is_missing), len(augmented), len(augmented)))
    for output in outputs:
        products[output] = augmented * (weights * is_missing[output]) @ augmented.T
    return products


def sum_moments(parts: Iterable[Moments]) -> Moments:
    """Pool the statistics of several spans."""
    names = ("first_row", "cross", "x_sum", "y_sum", "y_squares", "weight")
    sums: dict[str, Any] = {}
    edges, steps, missing = [], [], None
    for part in parts:  # one at a time, since they may come from disk
        sums = {n: sums[n] + getattr(part, n) if sums else getattr(part, n) for n in names}
        edges.append(part.edges)
        steps.append(part.steps)
        if part.missing is not None:
            missing = part.missing if missing is None else missing + part.missing
    return Moments(
        edges=np.concatenate(edges), steps=np.concatenate(steps), missing=missing, **sums
    )
