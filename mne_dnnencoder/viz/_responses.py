"""Figures of an encoder's scores and spectra."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from mne.time_frequency import Spectrum

from .._evaluation.results import CrossValidation
from .._stats.mean_score import estimate_mean, tabulate_folds
from .._stats.streams import StreamComparison
from ._style import (
    COLORS,
    SomeAxes,
    add_legend,
    banded_curve,
    by_type,
    can_map,
    half_interval,
    line,
    mappable_types,
    mark_significant,
    rows_by_type,
    styled,
    topomap,
    unit,
)


@styled
def plot_scores(
    cv: CrossValidation, *, ch_type: str | None = None, axes: SomeAxes = None, show: bool = True
) -> Figure:
    """Plot each listener's held-out r for every model, and its topography.

    Parameters
    ----------
    cv : CrossValidation
        The result.
    ch_type : str | None
        The channel type to show. By default each gets a row.
    axes : Axes | list of Axes | None
        For each row two axes, or one where the channels have no positions.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.cross_validate_encoder : Gives the scores.
    """
    info = cv.info
    kinds = by_type(info, ch_type)
    maps = any(can_map(info, kind) for kind in kinds)
    figure, rows = rows_by_type(axes, kinds, 1 + maps, (4.0 + 3.6 * maps, 3.6))
    names = list(cv.scores["model"].unique())
    by_channel = cv.scores.pivot_table("r", "channel", "model")[names[0]].reindex(info["ch_names"])
    for kind, picks, (left, *right) in rows:
        own = cv.scores[cv.scores["channel"].isin(by_channel.index[picks])]
        table = own.pivot_table("r", "subject", "model").reindex(columns=names)
        lines = left.plot(names, table.T, color="0.65", marker="o", markersize=3, linewidth=0.8)
        lines[0].set_label("listeners")
        left.plot(names, table.mean(), "D", color=COLORS[0], markersize=7, label="mean")
        half = [estimate_mean(tabulate_folds(own, name)).half_width for name in names]
        left.errorbar(names, table.mean(), half, fmt="none", color=COLORS[0], capsize=4, zorder=3)
        left.axhline(0, color="black", linewidth=0.6)
        left.set(
            ylabel=f"Held-out r, mean over {kind.upper()} channels", xlim=(-0.4, len(names) - 0.6)
        )
        add_legend(left, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        if can_map(info, kind):
            image = topomap(by_channel.to_numpy(), info, right[0], kind)
            right[0].set_title(names[0])
            figure.colorbar(image, ax=right[0], label="Held-out r", shrink=0.7)
        elif maps:
            right[0].set_axis_off()
    return figure


def significance_label(comparison: StreamComparison, response: str) -> str:
    """Name the test of a comparison, which must be one of this response."""
    if comparison.response != response:
        raise ValueError(f"Compare with response={response!r}, not {comparison.response!r}.")
    return f"p ≤ {comparison.alpha:g}, {comparison.test} test"


@styled
def plot_spectra(
    spectra: Mapping[str, Spectrum],
    comparison: StreamComparison | None = None,
    *,
    fmax: float = 30.0,
    ch_type: str | None = None,
    axes: SomeAxes = None,
    show: bool = True,
) -> Figure:
    """Plot amplitude spectra, averaged over channels (the paper's Figure 3).

    Parameters
    ----------
    spectra : dict of Spectrum
        From :func:`~mne_dnnencoder.response_spectrum`.
    comparison : StreamComparison | None
        Adds 95 % intervals over its units, and marks where any channel differs.
    fmax : float
        The highest frequency in Hz.
    ch_type : str | None
        The channel type to show. By default each gets a row.
    axes : Axes | list of Axes | None
        One for each row.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.response_spectrum : Gives the spectra.
    """
    first = next(iter(spectra.values()))
    figure, rows = rows_by_type(axes, by_type(first.info, ch_type), 1, (6.0, 3.8))
    shown = (first.freqs > 0) & (first.freqs <= fmax)
    freqs = first.freqs[shown]
    label = "" if comparison is None else significance_label(comparison, "spectrum")
    for kind, picks, (panel,) in rows:
        factor, name = unit(first.info, picks[0])
        compared = picks if comparison is None else by_type(comparison.info, kind)[kind]
        for index, (stream, spectrum) in enumerate(spectra.items()):
            values = factor * np.sqrt(spectrum.get_data(picks)[:, shown]).mean(0)
            half = np.zeros(len(freqs))
            if comparison is not None and stream in comparison.streams:
                own = comparison.samples[:, comparison.streams.index(stream)][:, compared]
                half = (
                    factor
                    * half_interval(np.nanmean(own, 1), comparison.unit != "listeners")[shown]
                )
            banded_curve(panel, freqs, values, half, stream, **line(index))
        if comparison is not None:
            mark_significant(panel, freqs, comparison.mask[compared][:, shown].sum(0) > 0, label)
            panel.set_title(f"Bands: 95 % intervals over {comparison.unit}")
        panel.set(xlabel="Frequency (Hz)", ylabel=f"Amplitude ({name}/√Hz)")
        add_legend(panel)
    return figure


@styled
def plot_spectrum_topomaps(
    spectra: Mapping[str, Spectrum],
    *,
    freq: float = 5.0,
    ch_type: str | None = None,
    axes: SomeAxes = None,
    show: bool = True,
) -> Figure:
    """Map each stream at one frequency, and their difference (the paper's Figure 4).

    Parameters
    ----------
    spectra : dict of Spectrum
        From :func:`~mne_dnnencoder.response_spectrum`.
    freq : float
        In Hz. The nearest bin is shown.
    ch_type : str | None
        The channel type to show. By default each gets a row.
    axes : list of Axes | None
        In each row one for each stream, and with two streams a third.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.response_spectrum : Gives the spectra.
    """
    first = next(iter(spectra.values()))
    column = np.abs(first.freqs - freq).argmin()
    count = len(spectra) + (len(spectra) == 2)
    kinds = mappable_types(first.info, ch_type)
    figure, rows = rows_by_type(axes, kinds, count, (2.7 * count + 1.2, 3.0))
    for kind, picks, panels in rows:
        factor, name = unit(first.info, picks[0])
        label = f"{name}/√Hz at {first.freqs[column]:.2g} Hz"
        maps = {s: factor * np.sqrt(one.get_data("all")[:, column]) for s, one in spectra.items()}
        top = max(values[picks].max() for values in maps.values())
        for one, (stream, values) in zip(panels, maps.items(), strict=False):
            image = topomap(values, first.info, one, kind, vlim=(0, top), cmap="Reds")
            one.set_title(stream)
        figure.colorbar(image, ax=panels[: len(maps)], label=label, shrink=0.7)
        if len(maps) == 2:
            change = np.subtract(*maps.values())
            top = np.abs(change[picks]).max()
            image = topomap(change, first.info, panels[2], kind, vlim=(-top, top), cmap="RdBu_r")
            panels[2].set_title(" less ".join(maps))
            figure.colorbar(image, ax=panels[2], label=label, shrink=0.7)
    return figure
