"""Figures of a comparison of groups and conditions."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._messages import check_choice
from .._stats.groups.design import Design, cell_name
from .._stats.groups.peak_channels import average_good_channels
from .._stats.groups.result import GroupAnalysis, GroupTest
from ._style import (
    COLORS,
    LINES,
    SomeAxes,
    add_legend,
    banded_curve,
    by_type,
    can_map,
    half_interval,
    new_axes,
    styled,
    topomap,
    unit,
)

_MARKERS = "os^Dv"


def _look(design: Design, group: int, condition: int) -> dict[str, Any]:
    """Tell groups by colour and conditions by dash; with one factor, by both."""
    color = group if len(design.groups) > 1 else condition
    dash = condition if len(design.conditions) > 1 else group
    return {"color": COLORS[color % len(COLORS)], "linestyle": LINES[dash % len(LINES)]}


@styled
def plot_groups(
    study: GroupAnalysis,
    *,
    stream: str | None = None,
    channels: str | Sequence[str] | None = None,
    axes: SomeAxes = None,
    show: bool = True,
) -> Figure:
    """Plot the mean response of each group and condition, with its 95 % interval.

    Parameters
    ----------
    study : GroupAnalysis
        From :func:`~mne_dnnencoder.analyze_groups`.
    stream : str | None
        Whose responses; by default the attended talker's.
    channels : str | list of str | None
        The channels that are averaged; by default those of the peaks.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    plot_peaks : Each listener's latencies and amplitudes.
    plot_effect : Where a test finds an effect.
    """
    check_choice("stream", stream := stream or study.streams[0], study.streams)
    names = [channels] if isinstance(channels, str) else list(channels or study.channels)
    for name in names:
        check_choice("channels", name, study.info["ch_names"])
    rows, design = [study.info["ch_names"].index(name) for name in names], study.design
    factor, unit_name = unit(study.info, rows[0])
    curves = factor * average_good_channels(
        study.responses[:, :, study.streams.index(stream)][:, :, rows]
    )
    figure, panel = new_axes(axes, size=(7.2, 4.2))
    panel.axhline(0, color="0.8", linewidth=0.6)
    panel.axvline(0, color="0.8", linewidth=0.6)
    for group, condition, members in design.cells(curves):
        own = curves[members, condition]
        label = f"{cell_name(design.groups[group] + design.conditions[condition])} (n = {len(own)})"
        look = _look(design, group, condition)
        banded_curve(panel, 1e3 * study.times, own.mean(0), half_interval(own), label, **look)
    where = ", ".join(names) if len(names) <= 6 else f"mean of {len(names)} channels"
    panel.set(title=f"{stream}: {where}", xlabel="Lag (ms)", ylabel=f"Amplitude ({unit_name})")
    panel.margins(x=0)
    add_legend(panel, fontsize="small")
    return figure


@styled
def plot_peaks(study: GroupAnalysis, *, stream: str | None = None, show: bool = True) -> Figure:
    """Plot each listener's latency and amplitude of every peak, with means and 95 % intervals.

    Parameters
    ----------
    study : GroupAnalysis
        From :func:`~mne_dnnencoder.analyze_groups`. With a covariate and no groups, the values
        are drawn against the covariate.
    stream : str | None
        Whose peaks; by default the attended talker's.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    plot_groups : The responses that have these peaks.
    """
    check_choice("stream", stream := stream or study.streams[0], study.streams)
    if not study.gauges:
        raise ValueError("No peaks were found. Give their windows with analyze_groups(peaks=...).")
    factor, unit_name = unit(study.info, study.info["ch_names"].index(study.channels[0]))
    size = max(_width(study.design) * len(study.gauges) + 0.8, 4.5), 5.6
    figure, grid = plt.subplots(
        2, len(study.gauges), figsize=size, layout="constrained", squeeze=False
    )
    for (upper, lower), peak in zip(grid.T, study.gauges, strict=True):
        own = study.peaks[(study.peaks["stream"] == stream) & (study.peaks["peak"] == peak)]
        _listeners(upper, study.design, own, 1e3 * own["latency"])
        _listeners(lower, study.design, own, factor * own["amplitude"])
        upper.set_title(f"{peak}, {stream}")
    grid[0, 0].set_ylabel("Latency (ms)")
    grid[1, 0].set_ylabel(f"Amplitude ({unit_name})")
    _legend(figure, study.design)
    return figure


@styled
def plot_group_scores(study: GroupAnalysis, *, show: bool = True) -> Figure:
    """Plot each listener's held-out r and accuracy, with means and 95 % intervals."""
    labels = {"r": (1, "Held-out r"), "accuracy": (100, "Decoding accuracy (%)")}
    names = [name for name in labels if name in study.settings["scores"]]
    size = (_width(study.design) + 1.2) * len(names) + 0.5, 3.6
    figure, panels = new_axes(None, len(names), size)
    for panel, name in zip(np.ravel(panels), names, strict=True):
        _listeners(panel, study.design, study.scores, labels[name][0] * study.scores[name])
        panel.set_ylabel(labels[name][1])
        panel.set_ylim(top=min(panel.get_ylim()[1], 100.5))
    _legend(figure, study.design)
    return figure


def _width(design: Design) -> float:
    return max(2.3, 0.55 * len(design.groups) * len(design.conditions))


def _listeners(axes: Axes, design: Design, table: pd.DataFrame, column: pd.Series) -> None:
    """Draw listeners as dots that lines join over conditions, or against a covariate."""
    values, count = design.spread(table, column), len(design.conditions)
    if not np.isfinite(values).any():
        axes.text(0.5, 0.5, "no clear peak", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    if design.covariates and not design.between:
        _against_covariate(axes, design, values)
        return
    places = design.membership[:, None] * (count + 0.6) + np.arange(count)
    jittered = places + np.random.default_rng(0).uniform(-0.12, 0.12, (len(places), 1))
    axes.plot(jittered.T, values.T, color="0.82", linewidth=0.6, zorder=0)
    for group, condition, members in design.cells(values):
        own, x = values[members, condition], places[members[0], condition]
        color, marker = _look(design, group, condition)["color"], _MARKERS[condition % 5]
        axes.plot(jittered[members, condition], own, marker, color=color, ms=3, alpha=0.45, mew=0)
        axes.errorbar(x, own.mean(), half_interval(own), fmt=marker, color=color, capsize=3)
    if design.within:
        ticks = np.unique(places), [*map(cell_name, design.conditions)] * len(design.groups)
    else:
        ticks = np.unique(places), [*map(cell_name, design.groups)]
    slanted = len(ticks[1]) * max(map(len, ticks[1])) > 10 * _width(design)
    axes.set_xticks(
        *ticks, size="small", rotation=35 * slanted, ha="right" if slanted else "center"
    )
    axes.set_xlim(-0.6, places.max() + 0.6)


def _against_covariate(axes: Axes, design: Design, values: np.ndarray) -> None:
    covariate = design.listeners[design.covariates[0]].to_numpy(float)
    for _, condition, members in design.cells(values):
        x, y, look = covariate[members], values[members, condition], _look(design, 0, condition)
        axes.plot(x, y, _MARKERS[condition % 5], color=look["color"], ms=4)
        if len(x) > 2 and np.ptp(x):
            along = np.linspace(x.min(), x.max())
            slope, intercept = np.polyfit(x, y, 1)
            # The interval of the line is that of the residuals' mean, widened toward the ends.
            half = half_interval(y - slope * x) * np.sqrt(1 + (along - x.mean()) ** 2 / x.var())
            banded_curve(axes, along, slope * along + intercept, half, "", **look)
    axes.set_xlabel(design.covariates[0])


def _legend(figure: Figure, design: Design) -> None:
    """Name the colours, unless the ticks do."""
    if design.within and (design.between or design.covariates):
        names = design.groups if design.between else design.conditions
        dots = [plt.Line2D([], [], color=COLORS[n % 7], marker="o") for n in range(len(names))]
        figure.legend(dots, map(cell_name, names), loc="outside lower center", ncols=4)


@styled
def plot_effect(test: GroupTest, *, ch_type: str | None = None, show: bool = True) -> Figure:
    """Plot a test's statistic over channels and lags, and its topography where it is largest.

    Parameters
    ----------
    test : GroupTest
        From :meth:`~mne_dnnencoder.GroupAnalysis.test`. What is significant is outlined.
    ch_type : str | None
        The channel type to show; by default the first.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    plot_groups : The responses that were tested.
    """
    kind, picks = next(iter(by_type(test.info, ch_type).items()))
    mapped, times, signed = can_map(test.info, kind), 1e3 * test.times, test.estimate is not None
    if mapped:  # from the back of the head to the front, so that clusters hang together
        picks = picks[np.argsort([test.info["chs"][n]["loc"][1] for n in picks], kind="stable")]
    values, mask = test.statistic[picks], test.mask[picks]
    top = np.abs(values).max() or 1
    limits, colors = ((-top, top), "RdBu_r") if signed else ((0, top), "Reds")
    figure, panels = plt.subplots(
        1,
        1 + mapped,
        figsize=(6.5 + 2.2 * mapped, 3.8),
        width_ratios=(3, 1)[: 1 + mapped],
        layout="constrained",
        squeeze=False,
    )
    panel, step = panels[0, 0], times[1] - times[0]
    extent = times[0] - step / 2, times[-1] + step / 2, -0.5, len(picks) - 0.5
    place = {"extent": extent, "origin": "lower"}
    image = panel.imshow(
        values, colors, vmin=limits[0], vmax=limits[1], aspect="auto", interpolation="none", **place
    )
    if mask.any() and not mask.all():
        panel.contour(
            np.kron(mask, np.ones((8, 8))), [0.5], colors="black", linewidths=0.9, **place
        )
    shown = np.arange(0, len(picks), -(-len(picks) // 16))
    panel.set_yticks(shown, np.take(test.info["ch_names"], picks[shown]), size="small")
    found = f"outlined where p ≤ {test.alpha:g}" if mask.any() else "not significant"
    title = f"{test.effect.replace(':', ' by ')}{f', {test.stream}' * bool(test.stream)}: {found}"
    panel.set(title=title, xlabel="Lag (ms)", ylabel="Channel")
    figure.colorbar(image, ax=panels[0, -1], label="t" if signed else "√F", shrink=0.7)
    if mapped:
        lag = (values**2 * (mask if mask.any() else 1)).sum(0).argmax()
        marked = test.mask[by_type(test.info, kind)[kind], lag]
        options = {"vlim": limits, "cmap": colors, "mask": marked}
        topomap(test.statistic[:, lag], test.info, panels[0, 1], kind, **options)
        panels[0, 1].set_title(f"{times[lag]:.0f} ms")
    return figure
