"""A model's harmonic responses and Hammerstein kernels, as tables and figures only."""

import numpy as np
import pandas as pd

from ... import viz
from ..._evaluation.results import CrossValidation
from ..._identification.kernels import MEMORY_NOTE, Kernels, compute_harmonic_ratios
from ...viz._style import shown_channels
from ..section import Context, Section

_BANDS = " Bands are 95 % intervals from a jackknife over folds."
_TEST_NOTE = (
    " A network shows distortion even if the brain is linear, so this is no evidence of "
    "nonlinearity without the test against linear surrogates."
)


def describe(result: object, context: Context) -> Section | None:
    """Describe kernels."""
    if isinstance(result, Kernels):
        return _describe_kernels(result, context.first(CrossValidation))
    return None


def _describe_kernels(kernels: Kernels, cv: CrossValidation | None) -> Section:
    section = Section("Nonlinearity")
    method = (
        "computed in closed form for a sinusoid"
        if kernels.delays is None
        else "measured with an exponential sweep (Novak et al., 2010)"
    )
    section.methods.append(
        f"The model's harmonic responses of orders 1 to {len(kernels.orders)} were {method} of "
        f"amplitude {kernels.amplitude:.2f} {kernels.unit}. Harmonic distortion was the RMS of "
        "the second and higher harmonics, over all channels and lags, divided by that of the "
        "first. Hammerstein kernels were derived from the harmonic responses."
    )
    channels = shown_channels(kernels[kernels.streams[0], 1])
    _add_harmonics(section, kernels, channels)
    if cv is not None and getattr(cv.models[0], "memoryless", False):
        caption = "What one sample of each stream adds to the EEG, over the levels that occurred."
        caption += _BANDS + _TEST_NOTE
        for suffix, channel in channels.items():
            title = f"Input-output curve{suffix}"
            section.figure(title, caption, viz.plot_input_output, cv, channel=channel)
    _add_hammerstein_kernels(section, kernels, channels)
    return section


def _add_harmonics(section: Section, kernels: Kernels, channels: dict[str, str]) -> None:
    """Add the table of harmonic distortion, and a figure for each of ``channels``."""
    section.files["desc-harmonics_ave.fif"] = kernels.harmonics.values()
    table = kernels.harmonic_distortion.to_frame()
    caption = "The RMS of harmonics 2 and up, together and singly, relative to the first."
    if kernels.folds:
        by_fold = pd.DataFrame([fold.harmonic_distortion for fold in kernels.folds])
        table = table.assign(fold_min=by_fold.min(), fold_max=by_fold.max())
        caption += " The range over folds is not a confidence interval."
    table = table.join(compute_harmonic_ratios(kernels).iloc[1:].T.add_prefix("harmonic_"))
    table = table.rename_axis(index="stream", columns=None).reset_index()
    section.table("Harmonic distortion", table, caption + _TEST_NOTE, "harmonics")
    caption = "In brackets is each harmonic's RMS over all channels, relative to the first."
    caption += _BANDS * bool(kernels.folds) + _TEST_NOTE
    caption += f" {MEMORY_NOTE}" * (not kernels.memoryless)
    for suffix, channel in channels.items():
        title = f"Harmonic responses{suffix}"
        section.figure(title, caption, viz.plot_kernels, kernels, harmonics=True, channel=channel)


def _add_hammerstein_kernels(section: Section, kernels: Kernels, channels: dict[str, str]) -> None:
    """Add the figure and the ratios of de Taillez et al. (2019)."""
    section.files["desc-kernels_ave.fif"] = kernels.values()
    caption = (
        "The same model in powers of its input, for comparison with de Taillez et al. (2019). "
        "Powers are nearly collinear, so these values vary with the seed and the number of orders."
    )
    figure_caption = caption + _BANDS * bool(kernels.folds) + _TEST_NOTE
    for suffix, channel in channels.items():
        title = f"Kernels{suffix}"
        section.figure(title, figure_caption, viz.plot_kernels, kernels, channel=channel)
    with np.errstate(divide="ignore"):
        decibels = -10 * np.log10(kernels.power_ratio)
    shares = kernels.shares.T.add_prefix("order_").assign(
        rms_ratio=kernels.rms_ratio,
        power_ratio=kernels.power_ratio,
        linear_over_nonlinear_db=decibels,
    )
    shares = shares.rename_axis(index="stream", columns=None).reset_index()
    section.table("Shares by order", shares, caption + _TEST_NOTE, "shares")
    if (by_fold := kernels.fold_shares) is not None:
        long = by_fold.rename_axis(columns="stream").stack().rename("share").reset_index()
        spread = long.query("order > 1").groupby(["stream", "order"], sort=False)["share"]
        caption = "Each fold's own shares. A wide range means that the order is not determined."
        section.table("Their spread", spread.agg(["min", "median", "max"]).reset_index(), caption)
        section.tables["foldshares"] = long
