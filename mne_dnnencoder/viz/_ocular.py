"""The figure of the ocular components that `preprocess` removed."""

import matplotlib.pyplot as plt
import mne
import numpy as np
from matplotlib.figure import Figure

from .._trials.channels import has_position
from .._trials.trials import Trials
from ._style import COLORS, SomeAxes, by_type, can_map, new_axes, styled, topomap, unit

_N_COLUMNS = 8


@styled
def plot_ocular(trials: Trials, *, axes: SomeAxes = None, show: bool = True) -> Figure:
    """Plot the topography of each ocular component that was removed.

    Each title has the component's RMS at its largest channel. Without sensor positions, the
    values are plotted against the channel index.

    Parameters
    ----------
    trials : Trials
        From :func:`~mne_dnnencoder.preprocess`.
    axes : list of Axes | None
        One for each component of each listener.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.preprocess : Removes the components.
    """
    if not (components := _list_components(trials)):
        raise ValueError(
            'No ocular component was removed from these trials; see trials.history["ocular"]. '
            'Pass the result of preprocess with ocular="auto".'
        )
    if axes is None:
        n_columns = min(len(components), _N_COLUMNS)
        n_rows = -(-len(components) // n_columns)
        size = (max(1.3 * n_columns, 2.6), 1.6 * n_rows)
        grid = np.ravel(plt.subplots(n_rows, n_columns, figsize=size, layout="constrained")[1])
        for unused in grid[len(components) :]:
            unused.remove()
        axes = grid[: len(components)]
    figure, panels = new_axes(axes, len(components))
    for panel, (subject, pattern, info) in zip(np.ravel(panels), components, strict=True):
        factor, unit_name = unit(info)
        peak = np.abs(pattern).argmax()
        values = factor * pattern * np.sign(pattern[peak])  # the sign of a component is arbitrary
        located = np.flatnonzero(has_position(info))
        if len(located) and can_map(located_info := mne.pick_info(info, located)):
            topomap(values[located], located_info, panel, contours=0, sensors=False, res=32)
        else:
            panel.plot(values, color=COLORS[0], linewidth=0.8)
            panel.set(xlabel="Channel", yticks=[0])
        title = f"sub-{subject}\n{info['ch_names'][peak]}: {values[peak]:.3g} {unit_name}"
        panel.set_title(title, fontsize="small")
    return figure


def _list_components(trials: Trials) -> list[tuple[str, np.ndarray, mne.Info]]:
    """Return the listener, pattern and Info of each component, on one channel type."""
    components = []
    recordings = {
        (trial.subject, trial.recording.ocular): trial.recording for trial in trials.records
    }
    for (subject, operator), recording in recordings.items():
        if operator is None:
            continue
        rows = [operator.ch_names.index(name) for name in recording.info["ch_names"]]
        for pattern in operator.patterns[rows].T:
            types = by_type(recording.info)
            # Planar gradiometers come last: their pairs have no signed topography.
            for channel_type in sorted(types, key=lambda name: name == "grad"):
                if pattern[picks := types[channel_type]].any():
                    components.append(
                        (subject, pattern[picks], mne.pick_info(recording.info, picks))
                    )
                    break
    return components
