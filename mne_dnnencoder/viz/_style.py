"""What all figures share."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import matplotlib.pyplot as plt
import mne
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from mne.defaults import DEFAULTS
from scipy import stats

from .._messages import check_choice
from .._numerics.signals import true_runs
from .._numerics.threads import single_blas_thread
from .._trials.channels import has_position
from ._fonts import add_fallback_fonts

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINES = ("-", "--", "-.", ":")
STYLE: Any = {
    "text.parse_math": False,  # a $ in a channel or stream name is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "axes.titlesize": "medium",
}
_AUTOMATIC_LABEL = re.compile(r"|_(child|container)\d+|_no_?legend_")
_ON_SCALP = ("eeg", "csd", "mag", "grad")
type SomeAxes = Axes | Sequence[Axes] | np.ndarray | None


def styled[**Options](draw: Callable[Options, Figure]) -> Callable[Options, Figure]:
    """Draw in our style, and honour the ``show`` option."""

    @wraps(draw)
    def plot(*args: Options.args, **kwargs: Options.kwargs) -> Figure:
        with plt.rc_context(STYLE):
            figure = draw(*args, **kwargs)
            add_fallback_fonts(figure)
        if kwargs.get("show", True) and plt.get_backend().lower() != "agg":
            plt.show()
        return figure

    return plot


def new_axes(axes: Any, n_columns: int = 1, size: tuple[float, float] = (6.0, 3.8)) -> Any:
    """Give the figure and axes, made anew unless the user brought some."""
    if axes is None:
        return plt.subplots(1, n_columns, figsize=size, layout="constrained")
    listed = np.ravel(axes)
    if len(listed) != n_columns:
        raise ValueError(f"axes must hold {n_columns} axes, got {len(listed)}.")
    return listed[0].figure, listed if n_columns > 1 else listed[0]


def add_legend(axes: Axes, **options: Any) -> None:
    """Add a legend of all labelled artists. Matplotlib's own omits labels that start with "_"."""
    artists = [a for a in axes.get_children() if isinstance(a, Line2D | Patch | Collection)]
    handles: list[Any] = [*artists, *axes.containers]
    handles = [h for h in handles if not _AUTOMATIC_LABEL.fullmatch(h.get_label() or "")]
    axes.legend(handles, [handle.get_label() for handle in handles], **options)


def line(index: int) -> dict[str, Any]:
    """Give a series its colour and dash."""
    return {"color": COLORS[index % len(COLORS)], "linestyle": LINES[index % len(LINES)]}


def by_type(info: mne.Info, ch_type: str | None = None) -> dict[str, np.ndarray]:
    """Give the channels of each type, or of one, as types cannot share an axis."""
    types = info.get_channel_types()
    if ch_type is not None:
        check_choice("ch_type", ch_type, dict.fromkeys(types))
    return {
        kind: np.flatnonzero(np.array(types) == kind)
        for kind in dict.fromkeys([ch_type] if ch_type else types)
    }


def rows_by_type(
    axes: SomeAxes, kinds: dict[str, np.ndarray], n_columns: int, size: tuple[float, float]
) -> tuple[Figure, list[tuple[str, np.ndarray, np.ndarray]]]:
    """Give the figure, and each type with its channels and its row of axes.

    If the user's axes make one row, it goes to the first type.
    """
    n_rows = 1 if axes is not None and np.size(np.array(axes)) == n_columns else len(kinds)
    if axes is None:
        axes = plt.subplots(
            n_rows, n_columns, figsize=(size[0], size[1] * n_rows), layout="constrained"
        )[1]
    figure, axes = new_axes(axes, n_rows * n_columns)
    return figure, list(zip(kinds, kinds.values(), np.reshape(axes, (n_rows, -1)), strict=False))


def unit(info: mne.Info, channel: int = 0) -> tuple[float, str]:
    """Give the factor and name of a channel's usual unit in MNE."""
    kind = info.get_channel_types()[channel]
    return DEFAULTS["scalings"].get(kind, 1.0), DEFAULTS["units"].get(kind, "AU")


def can_map(info: mne.Info, ch_type: str | None = None) -> bool:
    """Tell whether a topography can be drawn of a type, by default the first."""
    kind, picks = next(iter(by_type(info, ch_type).items()))
    return bool(kind in _ON_SCALP and len(picks) >= 4 and has_position(info)[picks].all())


def mappable_types(info: mne.Info, ch_type: str | None) -> dict[str, np.ndarray]:
    """Give the channels of each type that has a topography; there must be one."""
    kinds = {k: picks for k, picks in by_type(info, ch_type).items() if can_map(info, k)}
    if not kinds:
        raise ValueError("A topography needs four or more sensors with positions. Set a montage.")
    return kinds


def channel_index(evoked: mne.Evoked, channel: str | None, ch_type: str | None = None) -> int:
    """Find a channel; by default Cz, as in the paper, or else the strongest of one type."""
    if channel is None:
        picks = next(iter(by_type(evoked.info, ch_type).values()))
        if "Cz" not in (np.take(evoked.ch_names, picks) if ch_type else evoked.ch_names):
            return int(picks[evoked.data[picks].std(1).argmax()])
    check_choice("channel", channel or "Cz", evoked.ch_names)
    return int(evoked.ch_names.index(channel or "Cz"))


def shown_channels(evoked: mne.Evoked) -> dict[str, str]:
    """Choose a channel of each type, by what to add to the title of its figure."""
    kinds = by_type(evoked.info)
    return {
        f", {kind}" * (len(kinds) > 1): evoked.ch_names[channel_index(evoked, None, kind)]
        for kind in kinds
    }


def half_interval(samples: np.ndarray, jackknife: bool = False) -> np.ndarray:
    """Give half the 95 % interval of the mean over the first axis; 0 for one sample.

    With ``jackknife`` the samples are folds, each of which left another part of the data out.
    """
    if (count := len(samples)) < 2:
        return np.zeros(np.shape(samples)[1:])
    error = np.std(samples, 0, ddof=1) / np.sqrt(count) * (count - 1 if jackknife else 1)
    return stats.t.ppf(0.975, count - 1) * error


def banded_curve(axes: Axes, x: Any, y: Any, half: Any, label: str, **look: Any) -> None:
    """Draw a curve within its interval."""
    axes.plot(x, y, label=label, **look)
    if np.any(half):
        axes.fill_between(x, y - half, y + half, color=look["color"], alpha=0.18, lw=0)


@single_blas_thread()  # the interpolation solves many tiny systems
def topomap(
    values: np.ndarray, info: mne.Info, axes: Any, ch_type: str | None = None, **options: Any
) -> Any:
    """Draw the values of one channel type, by default the first, and give the image."""
    picks = next(iter(mappable_types(info, ch_type).values()))
    return mne.viz.plot_topomap(
        np.nan_to_num(values[picks]), mne.pick_info(info, picks), axes=axes, show=False, **options
    )[0]


def mark_significant(axes: Any, x: np.ndarray, mask: np.ndarray, label: str) -> None:
    """Draw black bars along the bottom where a mask holds."""
    step = x[1] - x[0] if len(x) > 1 else 1
    bars = [(x[a] - step / 2, (b - a) * step) for a, b in true_runs(mask)]
    low, high = axes.get_ylim()
    axes.set_ylim(low - 0.06 * (high - low), high)
    axes.broken_barh(
        bars,
        (0.015, 0.025),
        color="black",
        transform=axes.get_xaxis_transform(),
        label=label if bars else f"{label}: none",
    )
