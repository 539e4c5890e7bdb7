"""Figures of adaptation, and of what it is worth."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._identification.variance import SHARES
from .._messages import check_choice
from .._stats.comparison import CEILING, EncoderComparison
from .._stats.mean_score import estimate_mean, tabulate_folds
from ._style import (
    COLORS,
    add_legend,
    banded_curve,
    channel_index,
    half_interval,
    line,
    new_axes,
    styled,
    unit,
)


@styled
def plot_click_series(
    responses: Mapping[str, Mapping[float, mne.Evoked]],
    *,
    channel: str | None = None,
    axes: Axes | Sequence[Axes] | None = None,
    show: bool = True,
) -> Figure:
    """Compare click responses across background levels or intervals, a panel a stream.

    Parameters
    ----------
    responses : dict of dict of Evoked
        From :func:`~mne_dnnencoder.click_response_by_level` or
        :func:`~mne_dnnencoder.paired_click_response`.
    channel : str | None
        By default Cz, or else the strongest.
    axes : Axes | list of Axes | None
        One for each stream.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    first = next(iter(next(iter(responses.values())).values()))
    row = channel_index(first, channel)
    factor, name = unit(first.info, row)
    figure, axes = new_axes(axes, len(responses), (1 + 4.2 * len(responses), 3.6))
    panels = np.ravel(axes)
    for panel, (stream, series) in zip(panels, responses.items(), strict=True):
        colors = plt.colormaps["viridis"](np.linspace(0, 0.85, len(series)))
        for evoked, color in zip(series.values(), colors, strict=True):
            label = evoked.comment.removeprefix(f"{stream}, ")
            panel.plot(1e3 * evoked.times, factor * evoked.data[row], color=color, label=label)
        panel.axhline(0, color="black", linewidth=0.6)
        panel.set(title=f"{stream}, {first.ch_names[row]}", xlabel="Lag (ms)")
    limits = [panel.get_ylim() for panel in panels]
    for panel in panels:
        panel.set_ylim(np.min(limits), np.max(limits))
    panels[0].set_ylabel(f"Amplitude ({name})")
    add_legend(panels[-1], fontsize="small")
    return figure


@styled
def plot_recovery(curve: pd.DataFrame, *, axes: Axes | None = None, show: bool = True) -> Figure:
    """Show how the response to a second click recovers, with a jackknife band over folds.

    Parameters
    ----------
    curve : DataFrame
        From :func:`~mne_dnnencoder.recovery_curve`.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    figure, panel = new_axes(axes, size=(5.0, 3.6))
    for index, (stream, own) in enumerate(curve.groupby("stream", sort=False)):
        folds = own.assign(fold=own.get("fold", 0)).pivot_table("recovery", "fold", "interval")
        x, half = 1e3 * folds.columns, half_interval(folds.to_numpy(), jackknife=True)
        banded_curve(panel, x, folds.mean(), half, stream, marker="o", **line(index))
    panel.axhline(1, color="0.5", linewidth=0.8, label="no adaptation")
    panel.set(xlabel="Interval between clicks (ms)", ylabel="Second response / single response")
    add_legend(panel)
    return figure


@styled
def plot_dynamic_response(
    responses: Mapping[str, mne.Epochs],
    *,
    stream: str | None = None,
    channel: str | None = None,
    tmin: float = 0.0,
    tmax: float | None = None,
    axes: Sequence[Axes] | None = None,
    show: bool = True,
) -> Figure:
    """Show the TRF of each moment under the level of the speech.

    Parameters
    ----------
    responses : dict of Epochs
        From :func:`~mne_dnnencoder.dynamic_response`.
    stream : str | None
        By default the first.
    channel : str | None
        By default Cz, or else the strongest.
    tmin, tmax : float
        The moments to show, in seconds of the stimulus. By default five seconds.
    axes : list of Axes | None
        Two axes, for the level and the responses.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    stream = next(iter(responses)) if stream is None else stream
    check_choice("stream", stream, responses)
    epochs, moments = responses[stream], responses[stream].metadata["time"]
    shown = np.flatnonzero(moments.between(tmin, tmin + 5 if tmax is None else tmax))
    if len(shown) < 2:
        raise ValueError(
            f"tmin to tmax must hold two or more moments. They lie from {moments.min():g} to "
            f"{moments.max():g} s."
        )
    epochs = epochs[shown]
    row = channel_index(epochs.average("all"), channel)
    factor, name = unit(epochs.info, row)
    if axes is None:
        axes = plt.subplots(2, figsize=(8.0, 4.6), height_ratios=(1, 2), layout="constrained")[1]
    figure, (top, bottom) = new_axes(axes, 2)
    moments, data = epochs.metadata["time"], factor * epochs.get_data([row])[:, 0].T
    top.fill_between(moments, epochs.metadata["level"], color="0.6", linewidth=0)
    top.set(title=f"{stream}, {epochs.ch_names[row]}", ylabel="Level of the feature")
    # Near silence a compressive curve is so steep that it would take the whole scale.
    limit = np.percentile(np.abs(data), 99) or 1
    image = bottom.pcolormesh(
        moments, 1e3 * epochs.times, data, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True
    )
    bottom.set(xlabel="Time in the stimulus (s)", ylabel="Lag (ms)")
    top.set_xlim(bottom.get_xlim())
    figure.colorbar(image, ax=bottom, label=f"{name} per unit of feature", extend="both")
    return figure


@styled
def plot_variance(shares: pd.DataFrame, *, axes: Axes | None = None, show: bool = True) -> Figure:
    """Show the linear, static and temporal shares of a prediction, with a dot for each fold.

    Parameters
    ----------
    shares : DataFrame
        From :func:`~mne_dnnencoder.decompose_variance`.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    figure, panel = new_axes(axes, size=(5.0, 3.6))
    names = shares.filter(["model", "stream"]).apply(", ".join, axis=1, result_type="reduce")
    groups = shares.groupby(names.fillna(""), sort=False)
    width = 0.8 / len(groups)
    for index, (stream, own) in enumerate(groups):
        x, values = np.arange(3) + width * (index + 0.5) - 0.4, 100 * own[list(SHARES)]
        panel.bar(x, values.mean(), width, color=line(index)["color"], label=stream)
        if len(own) > 1:
            panel.plot(x, values.T, "o", color="black", markersize=3, alpha=0.6)
    panel.set_xticks(range(3), SHARES)
    panel.set(ylabel="Share of the predicted variance (%)", ylim=(0, 102))
    if len(groups) > 1:
        add_legend(panel)
    return figure


@styled
def plot_ladder(
    ladder: EncoderComparison, *, axes: Axes | None = None, show: bool = True
) -> Figure:
    """Show each listener's held-out r for every encoder, and the ceiling, with 95 % intervals.

    Parameters
    ----------
    ladder : EncoderComparison
        From :func:`~mne_dnnencoder.compare_encoders`.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.
    """
    table = ladder.by_listener
    figure, panel = new_axes(axes, size=(max(5.0, 1.5 + 1.4 * table.shape[1]), 3.8))
    x = np.arange(table.shape[1])
    lines = panel.plot(x, table.T, color="0.65", marker="o", markersize=3, linewidth=0.8)
    lines[0].set_label("listeners")
    panel.plot(x, table.mean(), "D", color=COLORS[0], markersize=8, label="mean")
    half_widths = [estimate_mean(tabulate_folds(ladder.scores, name)).half_width for name in table]
    panel.errorbar(x, table.mean(), half_widths, fmt="none", zorder=3)
    if ladder.ceiling is not None and ladder.ceiling["r"].notna().any():
        label = f"ceiling, from {ladder.ceiling['source'].iloc[0]}"
        ends, style = [-0.4, len(x) - 0.6], line(1)
        panel.plot(ends, np.full(2, ladder.summary["r"][CEILING]), label=label, **style)
        if "group_r_low" in ladder.ceiling:
            low, high = ladder.ceiling[["group_r_low", "group_r_high"]].iloc[0]
            panel.fill_between(ends, low, high, color=style["color"], alpha=0.18, lw=0)
    panel.axhline(0, color="black", linewidth=0.6)
    panel.set_xticks(x, table.columns)
    panel.set(ylabel="Held-out r, mean over channels", xlim=(-0.4, len(x) - 0.6))
    panel.margins(y=0.2)
    add_legend(panel, loc="upper left", ncols=3, fontsize="small")
    return figure
