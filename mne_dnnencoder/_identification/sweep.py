"""Hammerstein kernels from a synchronised exponential sweep (Novak's method).

Harmonic k of such a sweep is the sweep itself, ``rate * ln(k)`` seconds ahead. So a
window on the deconvolved response at that fractional delay is the correlation with the
inverse of harmonic k, which is how it is computed. In sampled time the windows also
catch folded harmonics and the sweep's ends. That cross-talk is measured by passing the
pure harmonics through the same windows, and is solved for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import mne
import numpy as np
from numpy.polynomial import chebyshev
from scipy import linalg, signal

from .._messages import check_choice
from .._numerics.covariance import apply_kernel, check_regressors, lag_range, lagged_products
from .._numerics.signals import window
from .._trials.channels import clean_info
from .kernels import Kernels, chebyshev_table, check_probe, for_each_fold
from .probing import memory_samples
from .protocol import Probed, as_ensemble

_LOWEST_HZ = {"corrected": 0.01, "paper": 1.0}
_LAG_SPANS_A_NEPER = 100  # the rate, in lengths of the kernel
_TABLE_POINTS = 4097


@dataclass(frozen=True)
class Sweep:
    """A cosine sweep up to Nyquist between two rests, and its harmonics' inverses."""

    sfreq: float
    lowest: float
    n_orders: int
    n_lags: int
    n_rest: int

    @cached_property
    def rate(self) -> float:
        """Seconds in which the frequency rises by a factor of e."""
        spans = _LAG_SPANS_A_NEPER * max(self.n_orders / 5, 1)
        return spans * max(self.n_lags, 150) / self.sfreq

    @cached_property
    def _cycles(self) -> np.ndarray:
        n_times = round(self.rate * np.log(self.sfreq / 2 / self.lowest) * self.sfreq)
        return self.lowest * self.rate * np.exp(np.arange(n_times) / self.sfreq / self.rate)

    @cached_property
    def signal(self) -> np.ndarray:
        """The sweep, of amplitude 1."""
        return np.pad(np.cos(2 * np.pi * self._cycles), self.n_rest)

    @cached_property
    def _harmonics(self) -> np.ndarray:
        return chebyshev.chebvander(self.signal, self.n_orders).T[1:]

    @cached_property
    def inverses(self) -> np.ndarray:
        """Each harmonic below Nyquist, weighted to a flat spectrum."""
        freqs = np.outer(range(1, self.n_orders + 1), np.pad(self._cycles, self.n_rest))
        freqs /= self.rate
        weights = freqs * (freqs < self.sfreq / 2) * 4 / (self.sfreq**2 * self.rate)
        return self._harmonics * weights

    def windows(self, response: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """Deconvolve and window, shape (n_lags, n_orders, n_rows)."""
        return lagged_products(self.inverses, response, lags)

    def filtered_windows(self, signals: np.ndarray) -> np.ndarray:
        """Give the windows' response to each signal at each delay, as a matrix."""
        products = self.windows(signals, np.arange(1 - self.n_lags, self.n_lags))
        offsets = np.subtract.outer(range(self.n_lags), range(self.n_lags))
        blocks = products[offsets + self.n_lags - 1].transpose(0, 2, 1, 3)
        return blocks.reshape(self.n_lags * self.n_orders, -1)

    @cached_property
    def cross_talk(self) -> tuple[np.ndarray, np.ndarray]:
        """The factored map from true harmonic responses to measured windows."""
        pure = self._harmonics - self._harmonics[:, :1]
        return linalg.lu_factor(self.filtered_windows(pure))


_sweep = lru_cache(maxsize=2)(Sweep)


def sweep_response(
    model: Probed | Callable[[np.ndarray], np.ndarray],
    *,
    n_orders: int = 5,
    amplitude: float | None = None,
    operating_point: float = 0.0,
    method: str = "corrected",
    info: mne.Info | None = None,
    streams: Sequence[str] | None = None,
    tmin: float | None = None,
    tmax: float | None = None,
) -> Kernels:
    """Separate a model's linear and nonlinear responses with an exponential sweep.

    The kernels describe a model without memory fully. For one with memory, such as the
    adaptive network, they only tell how a sinusoid of this amplitude is distorted at each
    frequency. They do not add up to its response to speech, which
    :func:`decompose_variance` splits instead.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict | callable
        A fitted encoder, several that are averaged, or a function that maps
        (n_streams, n_times) to (n_channels, n_times).
    n_orders : int
        The highest order, at most 20.
    amplitude : float | None
        The sweep's amplitude, in SDs of the training data. By default 1, or less if
        that would leave their central 98 %. For a function, in its own units.
    operating_point : float
        The sweep's centre, in SDs from the mean. Other streams rest at their mean, or
        for a function at 0.
    method : "corrected" | "paper"
        "corrected" sweeps from 0.01 Hz and removes the cross-talk between orders.
        "paper" sweeps from 1 Hz at amplitude 1, which hides order k below k Hz.
    info : Info | None
        For a function, its channels and rate.
    streams : list of str | None
        For a function, the names of its input rows.
    tmin, tmax : float | None
        For a function, its first lag (by default 0) and last lag in seconds.

    Returns
    -------
    kernels : Kernels
        The harmonic responses and their distortion, and the Hammerstein kernels.

    See Also
    --------
    assess_nonlinearity : Whether the higher orders are more than a network invents.
    viz.plot_kernels : Draw the result.

    References
    ----------
    .. [1] Novak A, Simon L, Kadlec F, Lotton P (2010). Nonlinear system identification
       using exponential swept-sine signal. IEEE Transactions on Instrumentation and
       Measurement 59(8):2220-2229.

    Examples
    --------
    >>> options = {"info": mne.create_info(1, 32.0, "eeg"), "streams": ["a"], "tmax": 0.1}
    >>> kernels = dnn.sweep_response(lambda x: x + 0.5 * x**2, n_orders=3, **options)
    >>> round(float(kernels.harmonic_distortion["a"]), 3)  # 0.5 cos(t)**2 has 0.25 cos(2 t)
    0.25
    >>> kernels.shares["a"].round(3).tolist()
    [1.0, 0.5, 0.0]
    """
    check_choice("method", method, _LOWEST_HZ)
    if not callable(model) and any(x is not None for x in (info, streams, tmin, tmax)):
        raise TypeError("info, streams, tmin and tmax are only for a plain function.")
    ensemble = as_ensemble(
        _Function(model, info, streams, tmin, tmax) if callable(model) else model
    )
    if amplitude is None and method == "paper":
        amplitude = 1.0
    amplitude = check_probe(ensemble, n_orders, amplitude, operating_point)
    lags, sfreq = ensemble.lags, ensemble.info["sfreq"]
    check_regressors(n_orders, len(lags))
    n_rest = 4 * int(np.abs(lags).max() + 1 + memory_samples(ensemble))
    sweep = _sweep(sfreq, _LOWEST_HZ[method], n_orders, len(lags), n_rest)
    delays = sweep.rate * np.log(np.arange(1, n_orders + 1))

    def play(stream: str) -> tuple[np.ndarray, np.ndarray | None]:
        """Give signals, and the kernel that turns them into the response, if any."""
        if ensemble.memoryless:
            table = chebyshev_table(ensemble, stream, amplitude, operating_point)
            return _through_table(table, sweep.signal)
        inputs = ensemble.along(stream, operating_point + amplitude * sweep.signal)
        response = ensemble.of(stream).respond(inputs)
        response = response - response[:, [n_rest // 2]]
        response[:, : n_rest // 2] = response[:, -n_rest // 2 :] = 0  # the model's own edges
        return response, None

    def harmonics(stream: str) -> np.ndarray:
        signals, kernel = play(stream)
        if kernel is None:
            windows = sweep.windows(signals, lags).reshape(-1, len(signals))
        else:
            windows = sweep.filtered_windows(signals) @ kernel.reshape(-1, kernel.shape[2])
        if method == "corrected":
            windows = linalg.lu_solve(sweep.cross_talk, windows)
        return windows.reshape(len(lags), n_orders, -1).transpose(1, 2, 0)

    def deconvolve(stream: str) -> mne.Evoked:
        signals, kernel = play(stream)
        first = -round(sweep.rate * np.log(n_orders + 0.5) * sfreq)
        last = round(sweep.rate * 0.1 * sfreq) + abs(lags[-1])
        zero = len(sweep.signal) - 1
        full = signal.fftconvolve(signals, sweep.inverses[:1, ::-1], axes=1)
        data = window(full, zero + first, zero + last)
        data = data if kernel is None else apply_kernel(data, kernel, lags)
        return mne.EvokedArray(data, ensemble.info, first / sfreq, stream, verbose="error")

    found = {stream: harmonics(stream) for stream in ensemble.streams}
    unit = "input units" if callable(model) else "SD"
    swing = {"n_orders": n_orders, "amplitude": amplitude, "operating_point": operating_point}
    folds = for_each_fold(sweep_response, model, ensemble, method=method, **swing)
    return Kernels(ensemble, found, amplitude, operating_point, delays, deconvolve, unit, folds)


def _through_table(table: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pass a signal through the few curves that all lags and channels share."""
    flat = table[1:].reshape(len(table) - 1, -1)
    sizes, curves = np.linalg.eigh(flat @ flat.T)
    curves = curves[:, sizes >= 1e-12 * sizes[-1]]
    grid = np.linspace(-1, 1, _TABLE_POINTS)
    values = chebyshev.chebvander(grid, len(flat))[:, 1:] @ curves
    values = (values - values[_TABLE_POINTS // 2]).T
    place = (x + 1) * (_TABLE_POINTS // 2)
    left = np.minimum(place.astype(int), _TABLE_POINTS - 2)
    signals = values.take(left, 1) + (place - left) * np.diff(values).take(left, 1)
    kernel = (curves.T @ flat).reshape(-1, *table.shape[1:])
    return signals, kernel.transpose(2, 0, 1)


class _Function:
    """A plain function behind the model protocol."""

    memoryless = False
    memory = 0.0  # its lags are to cover that

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        info: mne.Info | None,
        streams: Sequence[str] | None,
        tmin: float | None,
        tmax: float | None,
    ) -> None:
        if info is None or streams is None or tmax is None:
            raise TypeError("To sweep a plain function, also pass info, streams and tmax.")
        self.function, self.info_ = function, clean_info(info)
        self.lags_ = lag_range(tmin or 0.0, tmax, info["sfreq"])
        self.bands_ = dict.fromkeys([streams] if isinstance(streams, str) else streams, 1)
        self.input_mean_ = np.zeros(len(self.bands_))
        self.input_sd_ = np.ones(len(self.bands_))
        self.input_percentiles_ = np.tile(np.linspace(-1e9, 1e9, 101), (len(self.bands_), 1))

    def respond(self, inputs: np.ndarray) -> np.ndarray:
        response = np.atleast_2d(np.asarray(self.function(inputs), float))
        expected = self.info_["nchan"], inputs.shape[1]
        if response.shape != expected or not np.isfinite(response).all():
            raise ValueError(
                f"The function must return finite values of shape {expected}, one row for "
                f"each channel of info. Got shape {response.shape}."
            )
        return response
