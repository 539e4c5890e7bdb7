"""Harmonic responses and Hammerstein kernels: one impulse response for each order of a stream."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial

import mne
import numpy as np
import pandas as pd
from mne.time_frequency import SpectrumArray
from numpy.polynomial import chebyshev
from scipy import fft

from .._evaluation.results import CrossValidation
from .._messages import check_choice, check_count
from .._numerics.frequencies import compute_rfft_freqs
from .probing import channel_weights, fold_ensembles
from .protocol import Ensemble, Probed, as_ensemble

MAX_ORDER = 20
N_NODES = 96
_RANGE_PERCENTILES = [1, 99]
MEMORY_NOTE = (
    "This model has memory, so it is no sum of filtered powers. Order k only tells how a "
    "sinusoid of this amplitude is distorted, at each frequency. The orders do not add up "
    "to the response to speech; decompose_variance measures the nonlinearity there."
)


class _EvokedsByOrder(dict[tuple[str, int], mne.Evoked]):
    """An Evoked for each (stream, order), with a KeyError that lists the valid keys."""

    def __missing__(self, key: object) -> mne.Evoked:
        streams, orders = (list(dict.fromkeys(values)) for values in zip(*self, strict=True))
        raise KeyError(
            f"Index by stream and order, as in [{streams[0]!r}, 1]. The streams are {streams} "
            f"and the orders {orders}; got {key!r}."
        )


class Kernels(Mapping[tuple[str, int], mne.Evoked]):
    """A response split into its linear part and higher orders, in two bases.

    Let ``x`` be a stream's distance from the operating point in SDs of its training data
    (for a plain function, in its own units).

    ``kernels.harmonics["attended", 3]`` is the response to the third harmonic of a sinusoid,
    as an Evoked in volts. The EEG is the sum over orders k of harmonic response k convolved
    with the Chebyshev polynomial ``T_k(x / amplitude)``. Harmonics are orthogonal, so none
    depends on ``n_orders``. :attr:`harmonic_distortion` summarises them.

    ``kernels["attended", 3]`` is the Hammerstein kernel that is convolved with ``x ** 3``, as
    an Evoked in volts per unit of ``x ** 3``. Powers of ``x`` are nearly collinear, so these
    kernels and their ratios vary with ``n_orders`` and with a network's seed. Use them to
    replicate de Taillez et al. (2019).

    Attributes
    ----------
    harmonics : dict of Evoked
        The harmonic responses, by stream and order.
    streams : list of str
        The stream names.
    orders : list of int
        1 to ``n_orders``.
    amplitude, operating_point : float
        The kernels describe inputs within ``amplitude`` of the ``operating_point``.
    unit : str
        Of both: "SD", or "input units" for a plain function.
    delays : array | None
        For a sweep, how many seconds early each order appears in :meth:`deconvolved`.
    memoryless : bool
        If False, the model need not be such a sum. The kernels then only tell how it
        distorts a sinusoid, and do not add up to its response to speech.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        harmonics: Mapping[str, np.ndarray],
        amplitude: float,
        operating_point: float,
        delays: np.ndarray | None = None,
        deconvolve: Callable[[str], mne.Evoked] | None = None,
        unit: str = "SD",
        folds: Sequence[Callable[[], Kernels]] = (),
    ) -> None:
        self.memoryless, self._folds = ensemble.memoryless, folds
        self.streams = list(harmonics)
        self.orders = list(range(1, 1 + len(harmonics[self.streams[0]])))
        self.amplitude, self.operating_point, self.unit = amplitude, operating_point, unit
        self.delays, self._deconvolve = delays, deconvolve
        # Harmonic k of a cosine is the Chebyshev polynomial k of it.
        to_powers = np.zeros((len(self.orders),) * 2)
        for order in self.orders:
            to_powers[:order, order - 1] = chebyshev.cheb2poly([0] * order + [1])[1:]
        self.harmonics: dict[tuple[str, int], mne.Evoked] = _EvokedsByOrder()
        self._evokeds = _EvokedsByOrder()
        for stream, responses in harmonics.items():
            make_evoked = partial(
                ensemble.of(stream).evoked, amplitude=amplitude, operating_point=operating_point
            )
            for order, kernel in enumerate(np.tensordot(to_powers, responses, 1), 1):
                self.harmonics[stream, order] = make_evoked(
                    responses[order - 1], f"{stream}, harmonic {order}"
                )
                self._evokeds[stream, order] = make_evoked(
                    kernel / amplitude**order, f"{stream}, order {order}"
                )

    def __getitem__(self, key: tuple[str, int]) -> mne.Evoked:
        return self._evokeds[key]

    def __iter__(self) -> Iterator[tuple[str, int]]:
        return iter(self._evokeds)

    def __len__(self) -> int:
        return len(self._evokeds)

    @property
    def harmonic_distortion(self) -> pd.Series:
        """By stream, the RMS of harmonics 2 to ``n_orders`` together, over that of the first.

        This is the total harmonic distortion, over all channels and lags. A network has some
        even if the brain is linear; :func:`assess_nonlinearity` tests it.
        """
        power = compute_harmonic_power(self)
        return ((power.iloc[1:].sum() / power.iloc[0]) ** 0.5).rename("harmonic_distortion")

    @property
    def shares(self) -> pd.DataFrame:
        """Each Hammerstein kernel's RMS over the first's at this amplitude, a column a stream."""
        rms = {
            stream: [np.linalg.norm(self[stream, k].data) * self.amplitude**k for k in self.orders]
            for stream in self.streams
        }
        table = pd.DataFrame(rms, index=pd.Index(self.orders, name="order"))
        return table / table.iloc[0]

    @cached_property
    def folds(self) -> list[Kernels]:
        """Each fold's own kernels, to show their spread; none without a cross-validation."""
        return [probe() for probe in self._folds]

    @property
    def fold_shares(self) -> pd.DataFrame | None:
        """Each ``fold``'s own :attr:`shares`, to show their spread; None without folds."""
        shares = {number: own.shares for number, own in enumerate(self.folds)}
        return pd.concat(shares, names=["fold"]) if shares else None

    @property
    def rms_ratio(self) -> pd.Series:
        """By stream, the sum of the higher orders' shares: the paper's percentage."""
        return self.shares.iloc[1:].sum()

    @property
    def power_ratio(self) -> pd.Series:
        """By stream, the sum of their squares: the paper's printed formula."""
        return (self.shares.iloc[1:] ** 2).sum()

    def spectrum(self, stream: str, order: int) -> SpectrumArray:
        """Give the squared frequency response of one kernel.

        Parameters
        ----------
        stream : str
            The stream.
        order : int
            The order.

        Returns
        -------
        spectrum : Spectrum
            The power density that a white ``x ** order`` of unit density would evoke.
        """
        kernel = self[stream, order]
        n_fft = 4 * len(kernel.times)
        freqs = compute_rfft_freqs(n_fft, kernel.info["sfreq"])
        power = np.abs(fft.rfft(kernel.data, n_fft)) ** 2
        return SpectrumArray(power, kernel.info, freqs, verbose="error")

    def deconvolved(self, stream: str) -> mne.Evoked:
        """Give the sweep's response, convolved with the inverse sweep.

        Parameters
        ----------
        stream : str
            The stream that was swept.

        Returns
        -------
        evoked : Evoked
            The linear response starts at time 0, and harmonics ``delays`` before.
        """
        check_choice("stream", stream, self.streams)
        if self._deconvolve is None:
            raise ValueError("These kernels came without a sweep. Use sweep_response.")
        return self._deconvolve(stream)

    def __repr__(self) -> str:
        ratios = ", ".join(f"{s} {ratio:.1%}" for s, ratio in self.harmonic_distortion.items())
        return (
            f"<Kernels | orders 1-{len(self.orders)} at amplitude {self.amplitude:.2f}, "
            f"harmonic distortion: {ratios}>"
        )


def compute_harmonic_power(kernels: Kernels) -> pd.DataFrame:
    """Sum each squared harmonic response over channels and lags, by order (rows) and stream.

    Channel types have different units, so each is scaled to the same mean power.
    """
    info = next(iter(kernels.harmonics.values())).info
    norms = np.array(
        [
            [
                np.linalg.norm(kernels.harmonics[stream, k].data, axis=1)
                for stream in kernels.streams
            ]
            for k in kernels.orders
        ]
    )
    weights = channel_weights(info, norms.reshape(-1, info["nchan"]).T)
    power = np.square(norms * weights).sum(2)
    return pd.DataFrame(power, pd.Index(kernels.orders, name="order"), kernels.streams)


def compute_harmonic_ratios(kernels: Kernels) -> pd.DataFrame:
    """Return each harmonic response's RMS over the first's, by order (rows) and stream."""
    power = compute_harmonic_power(kernels)
    return (power / power.iloc[0]) ** 0.5


def for_each_fold(
    probe: Callable[..., Kernels], model: object, ensemble: Ensemble, **options: object
) -> list[Callable[[], Kernels]]:
    """Prepare a probe of each fold of a cross-validation, to be run when it is asked for."""
    folds = fold_ensembles(model, ensemble) if isinstance(model, CrossValidation) else []
    return [partial(probe, fold, **options) for fold in folds]


def check_probe(
    ensemble: Ensemble, n_orders: int, amplitude: float | None, operating_point: float
) -> float:
    """Give the amplitude, by default the largest up to 1 within the training range."""
    check_count("n_orders", n_orders)
    if n_orders > MAX_ORDER:
        raise ValueError(f"Orders past {MAX_ORDER} are rounding error. Lower n_orders.")
    if amplitude is None:
        ends = ensemble.percentiles[:, _RANGE_PERCENTILES]
        sparse = ends[:, 1] <= ensemble.mean  # rare impulses
        ends[sparse, 1] = ensemble.percentiles[sparse, -1]
        z = (ends - ensemble.mean[:, None]) / ensemble.sd[:, None]
        room = [(z[rows].mean(0) - operating_point) * [-1, 1] for rows in ensemble.rows.values()]
        amplitude = min(float(np.min(room)), 1.0)
    if not amplitude > 0:
        raise ValueError(
            "amplitude must be positive, and by default needs an operating_point inside "
            "the training range. Both are in SDs from the mean."
        )
    return float(amplitude)


def chebyshev_table(
    ensemble: Ensemble, stream: str, amplitude: float, operating_point: float
) -> np.ndarray:
    """Expand each lag's response to one stream, shape (N_NODES, n_channels, n_lags)."""
    nodes = np.cos(np.pi * (np.arange(N_NODES) + 0.5) / N_NODES)
    points = ensemble.along(stream, operating_point + amplitude * nodes)
    table = ensemble.of(stream).lag_responses(points)
    return fft.dct(table, axis=0) / N_NODES


def require_memoryless(ensemble: Ensemble, what: str) -> None:
    """Refuse a model that is no Hammerstein system."""
    if not ensemble.memoryless:
        raise ValueError(
            f"{what} needs a memoryless model, and this architecture has memory. Use "
            "sweep_response or click_response."
        )


def polynomial_kernels(
    model: Probed,
    *,
    n_orders: int = 5,
    amplitude: float | None = None,
    operating_point: float = 0.0,
) -> Kernels:
    """Split a memoryless model's response into its linear part and higher orders.

    These are, in closed form, the kernels that :func:`sweep_response` measures.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted memoryless encoder, or several whose kernels are averaged.
    n_orders : int
        The highest order, at most 20.
    amplitude : float | None
        How far the input swings, in SDs. By default 1, or less if that would leave
        the central 98 % of the training data.
    operating_point : float
        The centre of the swing, in SDs from the mean. Other streams rest at their mean.

    Returns
    -------
    kernels : Kernels
        The harmonic responses and their distortion, and the Hammerstein kernels.
    """
    ensemble = as_ensemble(model)
    require_memoryless(ensemble, "polynomial_kernels")
    amplitude = check_probe(ensemble, n_orders, amplitude, operating_point)
    harmonics = {
        stream: chebyshev_table(ensemble, stream, amplitude, operating_point)[1 : n_orders + 1]
        for stream in ensemble.streams
    }
    swing = {"n_orders": n_orders, "amplitude": amplitude, "operating_point": operating_point}
    folds = for_each_fold(polynomial_kernels, model, ensemble, **swing)
    return Kernels(ensemble, harmonics, amplitude, operating_point, folds=folds)


def input_output_curve(model: Probed, *, channel: str, lag: float) -> pd.DataFrame:
    """Show how the response grows with the level of the sound, at one channel and lag.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted memoryless encoder, or several that are averaged.
    channel : str
        The channel.
    lag : float
        The lag in seconds.

    Returns
    -------
    curve : DataFrame
        For each ``stream`` and ``percentile`` of its training data, the ``input`` in
        the feature's units (the mean over bands), and the ``response`` in volts
        relative to that at the mean input. Other streams rest at their mean.
    """
    ensemble = as_ensemble(model)
    require_memoryless(ensemble, "input_output_curve")
    check_choice("channel", channel, ensemble.info["ch_names"])
    times = ensemble.lags / ensemble.info["sfreq"]
    column = round(lag * ensemble.info["sfreq"]) - ensemble.lags[0]
    if not 0 <= column < len(times):
        raise ValueError(f"lag must lie from {times[0]:g} to {times[-1]:g} s, got {lag}.")
    tables = []
    for stream in ensemble.streams:
        rows, points = ensemble.rows[stream], np.tile(ensemble.mean[:, None], 102)
        points[rows, 1:] = ensemble.percentiles[rows]
        table = ensemble.of(stream).lag_responses(points)
        values = table[:, ensemble.info["ch_names"].index(channel), column]
        columns = {"input": points[rows, 1:].mean(0), "response": values[1:] - values[0]}
        tables.append(pd.DataFrame({"stream": stream, "percentile": range(101)} | columns))
    return pd.concat(tables, ignore_index=True)
