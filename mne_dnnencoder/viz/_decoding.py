"""Figures of attention decoding."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from .._decoding.base import BaseDecoder
from .._evaluation.tracking import AttentionTrack
from .._stats.accuracy import summarize_attention
from ._style import (
    add_legend,
    banded_curve,
    by_type,
    can_map,
    half_interval,
    line,
    new_axes,
    styled,
    topomap,
    unit,
)

_PATTERN_MAPS = 5


def _accuracy_curve(axes: Axes, curve: pd.DataFrame, x: str, label: str, index: int) -> None:
    curve = curve.sort_values(x)
    axes.plot(
        curve[x], 100 * curve["accuracy"], marker="o", markersize=4, label=label, **line(index)
    )
    color = line(index)["color"]
    axes.fill_between(
        curve[x], 100 * curve["ci_low"], 100 * curve["ci_high"], color=color, alpha=0.15, lw=0
    )
    axes.set_ylabel("Accuracy (%), with 95 % interval")


@styled
def plot_accuracy_by_snr(
    table: pd.DataFrame, *, window: float | None = None, axes: Axes | None = None, show: bool = True
) -> Figure:
    """Plot accuracy against SNR for each noise (Figure 1 of Aroudi et al.).

    Parameters
    ----------
    table : DataFrame
        From :func:`~mne_dnnencoder.evaluate_attention`, with noises.
    window : float | None
        The decision window in seconds; by default the longest.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    window = table["window"].max() if window is None else window
    summary = summarize_attention(table[table["window"] == window])
    if summary.empty or not np.isfinite(summary["snr"]).any():
        raise ValueError(f"The table holds no noise at a window of {window:g} s. Evaluate one.")
    figure, axes = new_axes(axes, size=(7.5, 3.8))
    for index, (name, curve) in enumerate(_curves(summary[np.isfinite(summary["snr"])])):
        _accuracy_curve(axes, curve, "snr", name, index)
    for index, (name, clean) in enumerate(_curves(summary[summary["reference"] == "clean"])):
        style = line(index) | {"color": "black", "linewidth": 1}
        label = name if name == "clean" else f"{name}, clean"
        axes.axhline(100 * clean["accuracy"].iloc[0], label=label, **style)
    axes.axhline(
        100 * summary["chance_threshold"].max(),
        color="0.5",
        linestyle=":",
        label="chance threshold",
    )
    axes.set(xlabel="SNR of the references (dB)", title=f"Windows of {window:g} s")
    add_legend(axes, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


@styled
def plot_accuracy_by_window(
    table: pd.DataFrame, *, axes: Axes | None = None, show: bool = True
) -> Figure:
    """Plot accuracy against the decision window, for clean and own references.

    Parameters
    ----------
    table : DataFrame
        From :func:`~mne_dnnencoder.evaluate_attention`. Noises are drawn too if it
        holds one SNR only, and several decoders if it has a column ``decoder``.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    noisy = np.isfinite(table["snr"])
    summary = summarize_attention(table if table["snr"][noisy].nunique() < 2 else table[~noisy])
    figure, axes = new_axes(axes)
    for index, (name, curve) in enumerate(_curves(summary)):
        _accuracy_curve(axes, curve, "window", name, index)
    chance = 100 * summary.groupby("window")["chance_threshold"].max()
    axes.plot(chance, color="0.5", linestyle=":", label="chance threshold")
    axes.set(xlabel="Decision window (s)", xscale="log")
    axes.set_xticks(chance.index, [f"{window:g}" for window in chance.index])
    axes.minorticks_off()
    add_legend(axes)
    return figure


@styled
def plot_accuracy_by_lag(
    table: pd.DataFrame, *, axes: Axes | None = None, show: bool = True
) -> Figure:
    """Plot the accuracy of single-lag decoders.

    Parameters
    ----------
    table : DataFrame
        From :func:`~mne_dnnencoder.accuracy_by_lag`.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    figure, axes = new_axes(axes)
    curves = 100 * table.pivot_table("accuracy", "lag", "subject")
    axes.plot(1e3 * curves.index, curves, color="0.75", linewidth=0.8)[0].set_label("listeners")
    half = half_interval(curves.to_numpy().T)
    label = "mean, with 95 % interval" if curves.shape[1] > 1 else "mean"
    banded_curve(axes, 1e3 * curves.index, curves.mean(axis=1), half, label, marker="o", **line(0))
    axes.set(xlabel="Lag of the EEG after the sound (ms)", ylabel="Accuracy (%)")
    add_legend(axes)
    return figure


@styled
def plot_patterns(decoder: BaseDecoder, *, show: bool = True) -> Figure:
    """Show where and when the EEG follows the attended speech, for each channel type.

    Parameters
    ----------
    decoder : BaseDecoder
        A fitted decoder with ``patterns_``. Several bands are averaged.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The patterns over the lags, with topographies where possible.
    """
    check_is_fitted(decoder)
    if (patterns := getattr(decoder, "patterns_", None)) is None:
        raise TypeError(f"{type(decoder).__name__} has no patterns_ to draw.")
    patterns = patterns if isinstance(patterns, list) else [patterns]
    info, times = patterns[0].info, 1e3 * patterns[0].times
    mean, kinds = np.mean([pattern.data for pattern in patterns], 0), by_type(info)
    heights = [h for kind in kinds for h in [1.8] * can_map(info, kind) + [3.0]]
    figure = plt.figure(figsize=(8, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), _PATTERN_MAPS, height_ratios=heights)
    lags = np.linspace(0, len(times) - 1, _PATTERN_MAPS + 2)[1:-1].round().astype(int)
    row = 0
    figure.suptitle("The EEG that follows the attended speech")
    for kind, picks in kinds.items():
        factor, name = unit(info, picks[0])
        data = factor * mean
        axes = figure.add_subplot(grid[row + can_map(info, kind), :])
        axes.plot(times, data[picks].T, color="0.3", linewidth=0.6)[0].set_label(
            f"{kind.upper()} channels"
        )
        axes.set(xlabel="Lag of the EEG after the sound (ms)", ylabel=f"Pattern ({name} per SD)")
        add_legend(axes)
        if can_map(info, kind):
            top = np.abs(data[picks]).max()
            maps = [figure.add_subplot(grid[row, column]) for column in range(_PATTERN_MAPS)]
            for one, lag in zip(maps, lags, strict=True):
                image = topomap(data[:, lag], info, one, kind, vlim=(-top, top), cmap="RdBu_r")
                one.set_title(f"{times[lag]:.0f} ms")
            figure.colorbar(image, ax=maps, label=name, shrink=0.8)
        row += 1 + can_map(info, kind)
    return figure


@styled
def plot_tracking(
    track: AttentionTrack, trial: int = 0, *, axes: Axes | None = None, show: bool = True
) -> Figure:
    """Show how a decoder followed attention through one trial.

    Parameters
    ----------
    track : AttentionTrack
        From :func:`~mne_dnnencoder.track_attention`.
    trial : int
        The trial's index.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        Each talker's probability, over a shade for who was attended. A triangle marks
        where a switch was followed.
    """
    table = track.probabilities[track.probabilities["trial"] == trial]
    if table.empty:
        last = track.probabilities["trial"].max()
        raise ValueError(f"There is no trial {trial!r}. They count from 0 to {last}.")
    figure, axes = new_axes(axes, size=(8.5, 3.2))
    for index, name in enumerate(track.talkers):
        axes.plot(table["time"], table[f"p_{name}"], label=name, **line(index))
        shade = {"color": line(index)["color"], "alpha": 0.15, "linewidth": 0}
        attended = table["attended"] == name
        axes.fill_between(table["time"], 0, 1, attended, label=f"{name} attended", **shade)
    if len(followed := track.switches[track.switches["trial"] == trial].dropna(subset="delay")):
        times = followed["time"] + followed["delay"]
        axes.plot(times, np.full(len(times), 1.04), "kv", label="switch followed")
    title = (
        f"sub-{table['subject'].iloc[0]}: right {100 * table['correct'].mean():.0f} % of the time"
    )
    axes.set(xlabel="Time (s)", ylabel="Probability of being attended", title=title)
    add_legend(axes, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _curves(summary: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Give a labelled curve for each reference, and for each decoder if there are several."""
    by = ["decoder"] * ("decoder" in summary) + ["reference"]
    by = [name for name in by if summary[name].nunique() > 1] or ["reference"]
    return [(", ".join(map(str, key)), own) for key, own in summary.groupby(by, sort=False)]
