"""Frequency axes of discrete Fourier transforms."""

import numpy as np


def compute_rfft_freqs(n_fft: int, sfreq: float) -> np.ndarray:
    """Return the frequencies of a real FFT in Hz, none of which exceeds ``sfreq / 2``.

    ``rfftfreq`` divides by ``1 / sfreq``, which can round the last bin above the Nyquist
    frequency, and MNE's ``SpectrumArray`` rejects that. Here that bin is exactly ``0.5 * sfreq``.
    """
    return np.arange(n_fft // 2 + 1) / n_fft * sfreq
