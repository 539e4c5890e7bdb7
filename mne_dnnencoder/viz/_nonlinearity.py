"""Figures of a model's nonlinearity."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy import fft, signal

from .._evaluation.results import CrossValidation
from .._identification.click import click_response
from .._identification.kernels import Kernels, compute_harmonic_ratios, input_output_curve
from .._identification.protocol import Probed, as_ensemble
from .._numerics.frequencies import compute_rfft_freqs
from .._stats.nonlinearity import NonlinearityTest
from ._style import (
    COLORS,
    SomeAxes,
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
def plot_kernels(
    kernels: Kernels, *, harmonics: bool = False, channel: str | None = None, show: bool = True
) -> Figure:
    """Plot each order's response, its spectrum, and the sweep's spectrogram.

    Parameters
    ----------
    kernels : Kernels
        From :func:`~mne_dnnencoder.sweep_response`, or without the spectrogram from
        :func:`~mne_dnnencoder.polynomial_kernels`.
    harmonics : bool
        Whether to plot the harmonic responses, which are orthogonal. Otherwise the
        Hammerstein kernels are plotted, as in the paper's Figure 7.
    channel : str | None
        By default Cz, or else the strongest.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.sweep_response : Gives the kernels.
    """
    lead = kernels.streams[0]
    first = kernels[lead, 1]
    row = channel_index(first, channel)
    factor, name = unit(first.info, row)
    swept = kernels.delays is not None
    figure = plt.figure(figsize=(max(2.3 * len(kernels.orders), 9), 6), layout="constrained")
    above, below = figure.subfigures(2, squeeze=False)[:, 0]
    title, label = ("Harmonic responses", "harmonic") if harmonics else ("Kernels", "order")
    above.suptitle(
        f"{title} at {first.ch_names[row]}, for an amplitude of {kernels.amplitude:.2f} "
        f"{kernels.unit}"
        + ". With memory, they only tell how a sinusoid is distorted"
        * (not kernels.memoryless),
        size="medium",
    )
    panels = np.ravel(above.subplots(1, len(kernels.orders), sharey=True))
    spectra, *spectrogram = np.ravel(below.subplots(1, 1 + swept))
    shares = compute_harmonic_ratios(kernels) if harmonics else kernels.shares
    evokeds, *folds = (k.harmonics if harmonics else k for k in (kernels, *kernels.folds))
    n_fft = 4 * len(first.times)
    freqs = compute_rfft_freqs(n_fft, first.info["sfreq"])
    for order, axes in zip(kernels.orders, panels, strict=True):
        scale = factor if harmonics else factor * kernels.amplitude**order
        for index, stream in enumerate(kernels.streams):
            by_fold = np.array([fold[stream, order].data[row] for fold in folds])
            half = scale * half_interval(by_fold, jackknife=True)
            curve = scale * evokeds[stream, order].data[row]
            banded_curve(axes, 1e3 * first.times, curve, half, stream, **line(index))
        share = f" ({100 * shares[lead][order]:.0f} %, {lead})" if order > 1 else ""
        axes.set(title=f"{label.capitalize()} {order}{share}", xlabel="Lag (ms)")
        power = np.abs(fft.rfft(scale * evokeds[lead, order].data[row], n_fft)) ** 2
        level = 10 * np.log10(power + 1e-30)
        spectra.plot(freqs, level, label=f"{label} {order}", **line(order - 1))
    panels[0].set_ylabel(f"Amplitude ({name})")
    add_legend(panels[-1], fontsize="small")
    top = max(np.max(curve.get_ydata()) for curve in spectra.lines)
    spectra.set(
        title=f"Spectra of the {title.lower()}, {lead}",
        xlabel="Frequency (Hz)",
        ylabel=f"Gain (dB re 1 {name})",
        ylim=(top - 70, top + 5),
    )
    add_legend(spectra, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    if swept:
        _spectrogram(kernels, lead, row, spectrogram[0])
    return figure


def _spectrogram(kernels: Kernels, stream: str, row: int, axes: Any) -> None:
    evoked = kernels.deconvolved(stream)
    size = max(len(evoked.times) // 60, 32)
    freqs, times, power = signal.spectrogram(
        evoked.data[row], evoked.info["sfreq"], "hann", size, 3 * size // 4
    )
    level = 10 * np.log10(power / (power.max() or 1) + 1e-30)
    image = axes.pcolormesh(
        times + evoked.tmin, freqs, level, vmin=-70, cmap="magma", rasterized=True
    )
    for order, delay in zip(kernels.orders, np.asarray(kernels.delays), strict=True):
        axes.text(-delay, 0.97 * freqs[-1], str(order), color="white", ha="center", va="top")
    axes.set(title=f"Deconvolved sweep, {stream}", xlabel="Time (s)", ylabel="Frequency (Hz)")
    axes.figure.colorbar(image, ax=axes, label="Power (dB re peak)")


@styled
def plot_input_output(
    model: Probed,
    *,
    channel: str | None = None,
    lag: float | None = None,
    axes: SomeAxes = None,
    show: bool = True,
) -> Figure:
    """Plot the learned input-output curve over the distribution of training inputs.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted memoryless encoder, or several that are averaged. A cross-validation adds 95 %
        intervals from a jackknife over its folds.
    channel : str | None
        By default Cz, or else the strongest.
    lag : float | None
        In seconds. By default that of the largest click response.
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
    mne_dnnencoder.input_output_curve : Gives the curve as a table.
    """
    click = next(iter(click_response(model).values()))
    row = channel_index(click, channel)
    lag = float(click.times[np.abs(click.data[row]).argmax()]) if lag is None else lag
    models = [model]
    if isinstance(model, CrossValidation):
        models += as_ensemble(model).by_fold(len(model.fold_models))
    curves, *folds = (
        input_output_curve(one, channel=click.ch_names[row], lag=lag).query("percentile < 100")
        for one in models
    )
    figure, panel = new_axes(axes)
    behind = panel.twinx()
    factor, name = unit(click.info, row)
    edges = np.linspace(curves["input"].min(), curves["input"].max(), 21)
    for index, (stream, curve) in enumerate(curves.groupby("stream", sort=False)):
        by_fold = np.array([fold["response"][curve.index] for fold in folds])
        half, response = factor * half_interval(by_fold, jackknife=True), factor * curve["response"]
        banded_curve(panel, curve["input"], response, half, stream, **line(index))
        shares = np.diff(np.interp(edges, curve["input"], curve["percentile"]))
        behind.stairs(shares, edges, linewidth=0.6, alpha=0.6, **line(index))
    behind.set_ylabel("Training samples (%, steps)")
    behind.set_ylim(0, 3 * behind.get_ylim()[1])
    behind.spines["right"].set_visible(True)
    panel.set(
        title=f"{click.ch_names[row]} at {1e3 * lag:.0f} ms",
        xlabel="Input (units of the feature)",
        ylabel=f"Response to one sample ({name})",
    )
    add_legend(panel)
    return figure


@styled
def plot_nonlinearity(
    test: NonlinearityTest, *, axes: SomeAxes = None, show: bool = True
) -> Figure:
    """Plot the network's gain and harmonic distortion against their null distributions.

    Parameters
    ----------
    test : NonlinearityTest
        From :func:`~mne_dnnencoder.assess_nonlinearity`.
    axes : list of Axes | None
        Two axes.
    show : bool
        Whether to show the figure.

    Returns
    -------
    figure : Figure
        The figure.

    See Also
    --------
    mne_dnnencoder.assess_nonlinearity : Runs the test.
    """
    figure, pair = new_axes(axes, 2, (8.5, 3.3))
    rival = "ridge" if test.r_linear is None else "linear network"
    share = "Harmonic distortion (%)"
    if test.null == "static":
        rival, share = "static model", "Temporal share (% of variance)"
    panels = (
        (test.null_gain, test.gain, test.p_gain, f"Held-out r, network less {rival}"),
        (100 * test.null_share, 100 * test.share, test.p_share, share),
    )
    for one, (null, observed, p_value, label) in zip(pair, panels, strict=True):
        edges = np.histogram_bin_edges(np.append(null, observed), 30)
        one.hist(null, edges, color="0.7", label=f"{test.null} surrogates")
        one.axvline(observed, color=COLORS[1], linewidth=2, label="data")
        one.set(xlabel=label, ylabel="Surrogates", title=f"p = {p_value:.2g}")
        one.yaxis.get_major_locator().set_params(integer=True)
        one.locator_params("x", nbins=5)
    pair[0].margins(y=0.35)
    add_legend(pair[0], loc="upper center", frameon=True, framealpha=1, edgecolor="none")
    return figure
