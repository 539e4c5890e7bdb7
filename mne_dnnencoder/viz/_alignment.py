"""The figure of an alignment check."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._stats.lag_scan import MIN_Z, POSSIBLE_LAGS
from .._stats.timing import AlignmentCheck
from ._style import SomeAxes, add_legend, by_type, line, new_axes, styled, unit

_MAX_LEGEND_ENTRIES = 14


@styled
def plot_alignment(check: AlignmentCheck, *, axes: SomeAxes = None, show: bool = True) -> Figure:
    """Plot the delay of recorded sound or else response latencies, and the scan of lags.

    Parameters
    ----------
    check : AlignmentCheck
        From :func:`~mne_dnnencoder.check_alignment`.
    axes : Axes | list of Axes | None
        One for any recorded sound, then one for each channel type of any responses,
        and optionally one for the scan of lags.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.check_alignment : Runs the check.
    """
    kinds = dict.fromkeys(kind for one in check.responses.values() for kind in by_type(one.info))
    count = ("offset" in check.table) + len(kinds)
    n_panels = count + (axes is None or np.size(np.array(axes)) != count)
    figure, made = new_axes(axes, n_panels, (6.5 * n_panels, 4.0))
    panels = np.ravel(made)
    by_kind = dict(zip(kinds, panels[count - len(kinds) : count], strict=True))
    for panel in panels[count:]:
        plot_lag_curves(check.lag_curves, axes=panel, show=False)
    if "offset" in check.table:
        for index, (subject, rows) in enumerate(
            check.table.dropna(subset="offset").groupby("subject")
        ):
            points, color = (
                check.delays[check.delays["trial"].isin(rows.index)],
                line(index)["color"],
            )
            panels[0].plot(
                points["time"],
                1e3 * points["delay"],
                ".",
                color=color,
                ms=3,
                label=f"sub-{subject}",
            )
            ends = np.outer([0, 1], rows["duration"])
            fitted = rows["offset"].to_numpy() + rows["drift"].to_numpy() * ends
            panels[0].plot(ends, 1e3 * fitted, color=color, linewidth=0.6)
        panels[0].set(xlabel="Time in the trial (s)", ylabel="Delay of the recorded sound (ms)")
    for index, (subject, evoked) in enumerate(check.responses.items()):
        for kind, picks in by_type(evoked.info).items():
            factor, name = unit(evoked.info, picks[0])
            strength = factor * np.sqrt(np.mean(evoked.data[picks] ** 2, 0))
            by_kind[kind].plot(1e3 * evoked.times, strength, label=f"sub-{subject}", **line(index))
            by_kind[kind].set_ylabel(f"Linear response, RMS ({name})")
    for panel in by_kind.values():
        panel.axvline(0, color="black", linewidth=0.6)
        panel.set_xlabel("Lag of the EEG after the sound (ms)")
    for panel in panels[:count]:
        _add_side_legend(panel)
    return figure


@styled
def plot_lag_curves(curves: pd.DataFrame, *, axes: SomeAxes = None, show: bool = True) -> Figure:
    """Plot each listener's z score against the lag, from `AlignmentCheck.lag_curves`."""
    figure, panel = new_axes(axes, size=(7.0, 4.0))
    for index, (label, curve) in enumerate(curves.items()):
        style = {"color": "black"} if label == "all" else line(index) | {"linewidth": 0.8}
        panel.plot(curve, label=label, **style)
    panel.axvspan(*POSSIBLE_LAGS, color="0.88", zorder=0, label="possible lags")
    panel.axhline(MIN_Z, color="0.5", linestyle=":", label="threshold")
    panel.set(xlabel="Lag of the EEG after the sound (s)", ylabel="Cross-correlation power (z)")
    _add_side_legend(panel)
    return figure


def _add_side_legend(panel: Axes) -> None:
    if 0 < len(panel.get_legend_handles_labels()[0]) <= _MAX_LEGEND_ENTRIES:
        add_legend(panel, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
