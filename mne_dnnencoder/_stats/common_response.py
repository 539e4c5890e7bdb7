"""Sharpen a comparison of two streams by the response that they have in common.

That response is a mix of the two whose noise is unrelated to their difference's, so using
it gives a test nothing to find where there is no difference.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy import linalg, ndimage

from .._identification.protocol import Ensemble
from .._identification.spectrum import (
    WINDOW_SECONDS,
    response_alone,
    short_time_spectra,
    speech_chunks,
    whole_trials,
)
from .._numerics.threads import thread_map
from .._trials.trials import Trials

_MOST_WINDOWS = 600  # four minutes; more speech tells nothing new about a model
_SAMPLES_IN_MEMORY = 2e7  # of all units' windows and channels
_NOISE_SHRINKAGE = 0.05
_LEAST_GAIN = 0.01
SMOOTHING_SECONDS = 0.016


def in_phase_amplitudes(
    units: Sequence[Ensemble], pair: tuple[str, str], trials: Trials
) -> np.ndarray:
    """Give amplitude densities, shape (n_units, 2, n_channels, n_freqs), for equal probes.

    An amplitude spectrum grows with the noise in a response, and a quieter talker's
    response is estimated with more noise. So each spectrum is projected on the phase of the
    common response. That is linear in a listener's response, and noise averages out.
    """
    first = units[0]
    speaker = first.speech.get(pair[0], pair[0])
    each = len(units) * first.info["nchan"] * WINDOW_SECONDS * first.info["sfreq"]
    size = int(np.clip(_SAMPLES_IN_MEMORY // each, 4, _MOST_WINDOWS // 4))
    excerpts = [one for one in whole_trials(trials) if speaker in one[0].heard]
    chunks = speech_chunks(first, excerpts, WINDOW_SECONDS, size)

    def project(heard: np.ndarray) -> tuple[np.ndarray, int]:
        spectra = np.array(
            [
                [
                    short_time_spectra(response_alone(u, s, heard), u.info, WINDOW_SECONDS)
                    for s in pair
                ]
                for u in units
            ]
        )
        template = _common_response(spectra[:, 0], spectra[:, 1])
        phase = template / np.maximum(np.abs(template), 1e-37)
        return np.vecdot(phase, spectra).real.astype(float), spectra.shape[-1]

    sums, counts = zip(*thread_map(project, islice(chunks, _MOST_WINDOWS // size)), strict=True)
    return np.sum(sums, 0) / sum(counts)


def denoised_differences(samples: np.ndarray, sfreq: float) -> np.ndarray:
    """Subtract the streams of (n_units, 2, n_channels, n_lags), smoothed over lags and channels.

    The spatial filter is Wiener's for the common response. Its noise covariance is that of
    the differences about zero, which flipping their signs leaves as it is.
    """
    samples = ndimage.gaussian_filter1d(samples, SMOOTHING_SECONDS * sfreq)
    sizes = np.sqrt(np.mean(samples**2, (0, 1, 3)))[:, None]
    sizes[sizes == 0] = 1
    a, b = (samples / sizes).swapaxes(0, 1)
    common = _common_response(a[:, :, None], b[:, :, None])[:, 0]
    noise = np.tensordot(a - b, a - b, ((0, 2), (0, 2))) / (4 * len(a))
    noise += _NOISE_SHRINKAGE * (noise.diagonal().mean() or 1) * np.eye(len(noise))
    ratios, unmixing = linalg.eigh(common @ common.T, noise)
    snr = (ratios - 1 / len(a)).clip(0)  # the mean of n units holds 1 / n of the noise
    gains = np.maximum(snr / (snr + 1), _LEAST_GAIN)
    return (noise @ unmixing * gains) @ unmixing.T @ (a - b) * sizes


def _common_response(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Mix the mean responses so that the mix's noise is unrelated to their difference's."""
    means = a.mean(0), b.mean(0)
    size = np.abs(a).max((0, 3), keepdims=True) + np.abs(b).max((0, 3), keepdims=True) + 1e-37
    a, b = (a - means[0]) / size, (b - means[1]) / size
    of_a, of_b, shared = (np.vecdot(x, y).real.sum(0) for x, y in ((a, a), (b, b), (a, b)))
    total = np.maximum(of_a + of_b, 1e-30)
    apart = np.sum((of_a + of_b - 2 * shared) / total)
    weight = np.clip(np.sum((of_b - shared) / total) / max(apart, 1e-30), 0, 1)
    return (weight * means[0] + (1 - weight) * means[1]).astype(a.dtype)
