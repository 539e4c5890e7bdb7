"""How the response to a click depends on the sound before it."""

from collections.abc import Sequence

import mne
import numpy as np
import pandas as pd

from .._evaluation.results import CrossValidation
from .click import Levels, click_levels
from .probing import channel_weights, fold_ensembles, respond_to_clicks
from .protocol import Ensemble, Probed, as_ensemble

INTERVALS = (0.05, 0.1, 0.2, 0.4, 0.8)
_LONGEST_INTERVAL = 30.0


def click_response_by_level(
    model: Probed, *, percentiles: Sequence[float] = (5, 25, 50, 75)
) -> dict[str, dict[float, mne.Evoked]]:
    """See whether the same click evokes less on a louder background.

    A stream rests at a percentile of its training data, and rises for one sample by the
    step of :func:`click_response`, or by less if that would pass the loudest training
    input. The other streams rest at their low level. A linear model responds alike at
    every level.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted encoder, or several whose responses are averaged.
    percentiles : sequence of float
        The background levels, from 0 to 99.

    Returns
    -------
    evokeds : dict of dict of Evoked
        By stream and percentile, in volts. ``info["description"]`` holds the levels.

    See Also
    --------
    viz.plot_click_series : Draws them.
    paired_click_response : The effect of an earlier click.

    References
    ----------
    Drennan and Lalor (2019), eNeuro 6(3), found such level dependence in EEG to speech.
    """
    ensemble = as_ensemble(model)
    percentiles = _check_values("percentiles", percentiles, 0, 99)
    levels = click_levels(ensemble)
    found: dict[str, dict[float, mne.Evoked]] = {stream: {} for stream in ensemble.streams}
    for stream, own in found.items():
        table = ensemble.percentiles[ensemble.rows[stream]]
        lows = np.array([np.interp(percentiles, range(101), band) for band in table]).T
        step = np.minimum(levels[stream][1] - levels[stream][0], table[:, -1] - lows.max(0))
        for percentile, low in zip(percentiles, lows, strict=True):
            response = respond_to_clicks(ensemble, levels | {stream: (low, low + step)}, stream)
            comment = f"{stream}, percentile {percentile:g}"
            own[percentile] = ensemble.evoked(response, comment, low=low, high=low + step)
    return found


def paired_click_response(
    model: Probed,
    *,
    intervals: Sequence[float] = INTERVALS,
    duration: float | None = None,
    levels: Levels = "quantiles",
) -> dict[str, dict[float, mne.Evoked]]:
    """See how the response to a click is changed by a click shortly before it.

    The response to the first click alone is subtracted from that to the pair. For a
    model without memory, what remains is the response to a single click.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted encoder, or several whose responses are averaged.
    intervals : sequence of float
        From the start of the first click to that of the second, in seconds. They are
        rounded to samples.
    duration : float | None
        Each click's length in seconds; by default one sample. Longer clicks adapt more.
    levels : "quantiles" | "paper" | tuple | dict
        As for :func:`click_response`.

    Returns
    -------
    evokeds : dict of dict of Evoked
        By stream and interval, the response to the second click, in volts.

    See Also
    --------
    recovery_curve : Their sizes, relative to a single click's.
    viz.plot_click_series : Draws them.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=4, kind="feature", rng=0)
    >>> pairs = dnn.paired_click_response(dnn.EncoderTRF().fit(trials), intervals=[0.1, 0.4])
    >>> pairs["attended"][0.1].comment
    'attended, after 0.1 s'
    """
    ensemble = as_ensemble(model)
    levels, sfreq = click_levels(ensemble, levels), ensemble.info["sfreq"]
    length = _click_length(ensemble, duration)
    intervals = _check_values("intervals", intervals, (length - 0.49) / sfreq, _LONGEST_INTERVAL)

    def second(stream: str, interval: float) -> mne.Evoked:
        gap, (low, high) = round(interval * sfreq), levels[stream]
        response = respond_to_clicks(ensemble, levels, stream, length, gap)
        settings = {"interval": gap / sfreq, "duration": length / sfreq, "low": low, "high": high}
        return ensemble.evoked(response, f"{stream}, after {interval:g} s", **settings)

    return {s: {one: second(s, one) for one in intervals} for s in ensemble.streams}


def recovery_curve(
    model: Probed,
    *,
    intervals: Sequence[float] = INTERVALS,
    duration: float | None = None,
    levels: Levels = "quantiles",
) -> pd.DataFrame:
    """Tell how fast the response recovers after a click.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted encoder, or several whose responses are averaged.
    intervals : sequence of float
        As for :func:`paired_click_response`.
    duration : float | None
        As for :func:`paired_click_response`.
    levels : "quantiles" | "paper" | tuple | dict
        As for :func:`click_response`.

    Returns
    -------
    curve : DataFrame
        For each ``stream`` and ``interval``, the ``recovery``: the factor by which a
        single click's response best matches the second click's, over all channels and
        lags. It is 1 without adaptation, and at intervals past the model's memory.
        A cross-validation gives a curve for each ``fold``.

    See Also
    --------
    paired_click_response : The responses themselves.
    viz.plot_recovery : Draws the curve.
    """
    ensemble = as_ensemble(model)
    levels, length = click_levels(ensemble, levels), _click_length(ensemble, duration)
    rows = []
    for number, fold in enumerate(fold_ensembles(model, ensemble)):
        pairs = paired_click_response(fold, intervals=intervals, duration=duration, levels=levels)
        for stream, own in pairs.items():
            single = respond_to_clicks(fold, levels, stream, length)
            weighted = single * channel_weights(fold.info, single)[:, None] ** 2
            weighted /= np.vdot(weighted, single) or np.nan
            rows += [(number, stream, gap, np.vdot(weighted, x.data)) for gap, x in own.items()]
    curve = pd.DataFrame(rows, columns=["fold", "stream", "interval", "recovery"])
    return curve if isinstance(model, CrossValidation) else curve.drop(columns="fold")


def _click_length(ensemble: Ensemble, duration: float | None) -> int:
    if duration is None:
        return 1
    (duration,) = _check_values("duration", duration, 0, _LONGEST_INTERVAL)
    return max(round(duration * ensemble.info["sfreq"]), 1)


def _check_values(
    option: str, values: float | Sequence[float], least: float, most: float
) -> list[float]:
    array = np.atleast_1d(values)
    numeric = array.dtype.kind in "iuf" and array.ndim == 1 and array.size
    if not (numeric and ((least <= array) & (array <= most)).all()):
        unit = "" if option == "percentiles" else " seconds"
        raise ValueError(f"{option} must lie from {least:.3g} to {most:g}{unit}, got {values!r}.")
    return array.tolist()
