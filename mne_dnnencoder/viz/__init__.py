"""Figures from finished results."""

from ._adaptation import (
    plot_click_series,
    plot_dynamic_response,
    plot_ladder,
    plot_recovery,
    plot_variance,
)
from ._alignment import plot_alignment
from ._clicks import plot_click, plot_click_layout
from ._decoding import (
    plot_accuracy_by_lag,
    plot_accuracy_by_snr,
    plot_accuracy_by_window,
    plot_patterns,
    plot_tracking,
)
from ._groups import plot_effect, plot_groups, plot_peaks
from ._nonlinearity import plot_input_output, plot_kernels, plot_nonlinearity
from ._ocular import plot_ocular
from ._predictors import plot_strf, plot_unique_variance
from ._responses import plot_scores, plot_spectra, plot_spectrum_topomaps

__all__ = [
    "plot_accuracy_by_lag",
    "plot_accuracy_by_snr",
    "plot_accuracy_by_window",
    "plot_alignment",
    "plot_click",
    "plot_click_layout",
    "plot_click_series",
    "plot_dynamic_response",
    "plot_effect",
    "plot_groups",
    "plot_input_output",
    "plot_kernels",
    "plot_ladder",
    "plot_nonlinearity",
    "plot_ocular",
    "plot_patterns",
    "plot_peaks",
    "plot_recovery",
    "plot_scores",
    "plot_spectra",
    "plot_spectrum_topomaps",
    "plot_strf",
    "plot_tracking",
    "plot_unique_variance",
    "plot_variance",
]
