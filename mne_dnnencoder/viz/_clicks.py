"""Figures of click responses."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import mne
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from scipy import signal

from .._evaluation.results import CrossValidation
from .._identification.click import Levels, click_response
from .._identification.protocol import as_ensemble
from .._stats.streams import StreamComparison
from ._responses import significance_label
from ._style import (
    SomeAxes,
    add_legend,
    banded_curve,
    channel_index,
    half_interval,
    line,
    mappable_types,
    mark_significant,
    new_axes,
    styled,
    topomap,
    unit,
)

type Clicks = Mapping[str, mne.Evoked | Sequence[mne.Evoked]] | CrossValidation
_N_MAPS = 3


@styled
def plot_click(
    clicks: Clicks,
    comparison: StreamComparison | None = None,
    *,
    control: Clicks | None = None,
    channel: str | None = None,
    levels: Levels = "quantiles",
    axes: SomeAxes = None,
    show: bool = True,
) -> Figure:
    """Plot the click responses at one channel (the paper's Figure 6).

    Parameters
    ----------
    clicks : dict | CrossValidation
        An Evoked for each stream, from :func:`~mne_dnnencoder.click_response`. A list of
        listeners' Evokeds gives their mean and its 95 % interval. A cross-validation gives
        its mean response, with that interval from a jackknife over its folds.
    comparison : StreamComparison | None
        Marks where the streams differ at this channel.
    control : dict | CrossValidation | None
        The control model's responses. By default those of a cross-validation's control.
    channel : str | None
        By default Cz, or else the strongest.
    levels : "quantiles" | "paper" | tuple | dict
        The clicks that a cross-validation is given; see
        :func:`~mne_dnnencoder.click_response`.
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
    mne_dnnencoder.click_response : Gives the responses.
    """
    figure, panel = new_axes(axes, size=(6.8, 4.0))
    control = getattr(clicks, "control", None) if control is None else control
    listed = _listed(clicks, levels)
    first = mne.combine_evoked(next(iter(listed.values())), "equal")
    row = channel_index(first, channel)
    channel, (factor, name) = first.ch_names[row], unit(first.info, row)
    panel.axhline(0, color="0.8", linewidth=0.6)
    for is_control, source in enumerate([clicks, control] if control else [clicks]):
        own = _listed(source, levels) if is_control else listed
        for index, (stream, evokeds) in enumerate(own.items()):
            curves = factor * np.array([evoked.get_data(channel)[0] for evoked in evokeds])
            half = half_interval(curves, isinstance(source, CrossValidation))
            look = line(index) | ({"color": "0.4", "linewidth": 0.8} if is_control else {})
            label = f"control, {stream}" if is_control else stream
            banded_curve(panel, 1e3 * evokeds[0].times, curves.mean(0), half, label, **look)
    if comparison is not None:
        mask = comparison.mask[comparison.info["ch_names"].index(channel)]
        label = significance_label(comparison, "click")
        mark_significant(panel, 1e3 * comparison.axis, mask, label)
    _label(panel, name, channel)
    return figure


def _listed(clicks: Clicks, levels: Levels) -> dict[str, list[mne.Evoked]]:
    if isinstance(clicks, CrossValidation):
        folds = as_ensemble(clicks).by_fold(len(clicks.fold_models))
        each = [click_response(fold, levels=levels) for fold in folds]
        return {stream: [own[stream] for own in each] for stream in each[0]}
    return {k: [own] if isinstance(own, mne.Evoked) else list(own) for k, own in clicks.items()}


def _label(panel: Axes, unit_name: str, title: str) -> None:
    panel.set(xlabel="Time after the click (ms)", ylabel=f"Amplitude ({unit_name})", title=title)
    panel.margins(x=0)
    add_legend(panel, fontsize="small")


@styled
def plot_comparison(comparison: StreamComparison, *, channel: str, show: bool = True) -> Figure:
    """Plot the two click responses that a comparison tested, and where they differ."""
    figure, panel = new_axes(None, size=(6.8, 4.0))
    row, times = comparison.info["ch_names"].index(channel), 1e3 * comparison.axis
    factor, name = unit(comparison.info, row)
    panel.axhline(0, color="0.8", linewidth=0.6)
    for index, stream in enumerate(comparison.streams):
        curves = factor * comparison.samples[:, index, row]
        curves = curves[np.isfinite(curves).all(1)]  # the listeners in whom the channel is good
        half = half_interval(curves, comparison.unit != "listeners")
        banded_curve(panel, times, curves.mean(0), half, stream, **line(index))
    mark_significant(panel, times, comparison.mask[row], significance_label(comparison, "click"))
    _label(panel, name, channel)
    return figure


@styled
def plot_click_layout(
    clicks: Mapping[str, mne.Evoked],
    *,
    channel: str | None = None,
    ch_type: str | None = None,
    show: bool = True,
) -> Figure:
    """Plot the click responses at each sensor's place (the paper's Figure 5).

    Parameters
    ----------
    clicks : dict of Evoked
        From :func:`~mne_dnnencoder.click_response`.
    channel : str | None
        The channel that is enlarged with axes. By default Cz, or else the strongest.
    ch_type : str | None
        The channel type to show. By default each gets a row.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.click_response : Gives the responses.
    """
    first = next(iter(clicks.values()))
    kinds = mappable_types(first.info, ch_type)
    chosen = channel_index(first, channel) if channel else None
    figure = plt.figure(figsize=(10.5, 6.8 * len(kinds)), layout="constrained")
    grid = figure.add_gridspec(4 * len(kinds), 2, width_ratios=(2, 1))
    colors = [line(index)["color"] for index in range(len(clicks))]
    for row, (kind, picks) in enumerate(kinds.items()):
        scalp = figure.add_subplot(grid[4 * row : 4 * row + 4, 0])
        inset = figure.add_subplot(grid[4 * row + 1 : 4 * row + 3, 1])
        evokeds = [evoked.copy().pick(picks) for evoked in clicks.values()]
        top = unit(first.info, picks[0])[0] * max(np.abs(e.data).max() for e in evokeds) or 1
        with mne.use_log_level("error"):
            layout = _round_layout(evokeds[0].info)
            mne.viz.plot_evoked_topo(
                evokeds,
                layout,
                layout_scale=1,
                color=colors,
                ylim={kind: (-top, top)},
                legend=False,
                axes=scalp,
                show=False,
            )
        for trace in scalp.lines:
            trace.set_linewidth(0.9 if trace.get_color() in colors else 0.3)
        _draw_head(scalp, layout)
        index = chosen if chosen in picks else channel_index(first, None, kind)
        plot_click(clicks, channel=first.ch_names[index], axes=inset, show=False)
        inset.set(ylim=(-top, top), title=f"{first.ch_names[index]}; all traces span these axes")
    return figure


def _round_layout(info: mne.Info) -> mne.channels.Layout:
    """Place the sensors within the head's outline, as large as their neighbours allow."""
    layout = mne.channels.find_layout(info, exclude=()).copy()
    centres = layout.pos[:, :2] + layout.pos[:, 2:] / 2
    centres -= (centres.max(0) + centres.min(0)) / 2
    centres *= 0.39 / np.linalg.norm(centres, axis=1).max()
    size = min(0.64 / np.sqrt(len(centres)), 0.11)
    for _ in range(100):  # push overlapping traces apart, and keep them inside
        gaps = centres[:, None] - centres
        distances = np.abs(gaps).max(-1, keepdims=True).clip(1e-9)
        centres += 0.25 * (gaps / distances * (size - distances).clip(0)).sum(1)
        centres *= 0.39 / np.linalg.norm(centres, axis=1, keepdims=True).clip(0.39)
    sides = 0.9 * np.full_like(centres, size)
    layout.pos = np.c_[0.5 + centres - sides / 2, sides]
    return layout


def _draw_head(axes: Axes, layout: mne.channels.Layout) -> None:
    look = {"color": "0.45", "linewidth": 1.0, "clip_on": False}
    axes.add_patch(Circle((0.5, 0.5), 0.46, fill=False, **look))  # type: ignore[arg-type]
    axes.plot([0.46, 0.5, 0.54], [0.958, 1.0, 0.958], **look)  # type: ignore[arg-type]
    angles = np.linspace(-np.pi / 2, np.pi / 2, 20)
    for side in (-1, 1):
        ear = 0.5 + side * (0.456 + 0.03 * np.cos(angles)), 0.5 + 0.06 * np.sin(angles)
        axes.plot(*ear, **look)  # type: ignore[arg-type]
    if len(layout.names) <= 70:
        for name, (x, y, width, height) in zip(layout.names, layout.pos, strict=True):
            axes.text(x + width, y + height, name, size=7, color="0.3", ha="right", va="top")
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")


@styled
def plot_topographies(
    clicks: Mapping[str, mne.Evoked], *, ch_type: str | None = None, show: bool = True
) -> Figure:
    """Plot all channels of each stream, and their maps at the first stream's largest peaks."""
    first = next(iter(clicks.values()))
    kind, picks = next(iter(mappable_types(first.info, ch_type).items()))
    (factor, name), times = unit(first.info, picks[0]), 1e3 * first.times
    strength = np.linalg.norm(first.data[picks], axis=0)
    peaks = signal.find_peaks(strength)[0]
    peaks = (
        np.sort(peaks[np.argsort(-strength[peaks])[:_N_MAPS]])
        if len(peaks)
        else strength.argmax(keepdims=True)
    )
    top = factor * max(np.abs(evoked.data[picks]).max() for evoked in clicks.values()) or 1
    figure, rows = plt.subplots(
        len(clicks),
        1 + len(peaks),
        figsize=(10, 0.3 + 2.3 * len(clicks)),
        width_ratios=[2.4] + [1] * len(peaks),
        layout="constrained",
        squeeze=False,
    )
    for (traces, *maps), (stream, evoked) in zip(rows, clicks.items(), strict=True):
        traces.plot(times, factor * evoked.data[picks].T, color="0.25", linewidth=0.5)
        traces.set(title=stream, ylabel=f"Amplitude ({name})", ylim=(-1.05 * top, 1.05 * top))
        traces.margins(x=0)
        for panel, peak in zip(maps, peaks, strict=True):
            traces.axvline(times[peak], color="0.8", linewidth=0.8, zorder=0)
            values = factor * evoked.data[:, peak]
            image = topomap(values, first.info, panel, kind, vlim=(-top, top), cmap="RdBu_r")
            panel.set_title(f"{times[peak]:.0f} ms")
    rows[-1, 0].set_xlabel("Time after the click (ms)")
    figure.colorbar(image, ax=rows[:, -1], label=f"Amplitude ({name})", shrink=0.7)
    return figure
