"""The long-term spectrum of the response to each stream alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import mne
import numpy as np
from mne.time_frequency import SpectrumArray
from scipy import signal

from .._encoding.lagged import model_inputs
from .._evaluation.results import CrossValidation
from .._messages import check_choice, progress
from .._model_selection.stimulus_time import presentation_key
from .._numerics.frequencies import compute_rfft_freqs
from .._numerics.threads import thread_map
from .._trials.trial import Trial
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Streams
from .protocol import Ensemble, Probed, as_ensemble

WINDOW_SECONDS = 0.8
_CHUNK_WINDOWS = 150

type Excerpt = tuple[Trial, float, float]  # a trial, and a start and stop in seconds


def response_spectrum(
    model: Probed,
    trials: Data | None = None,
    stimulus: Streams | None = None,
    *,
    window: float = WINDOW_SECONDS,
    average: str = "power",
) -> dict[str, SpectrumArray]:
    """Show at which frequencies the EEG follows each talker.

    Each stream's speech is fed to the model alone, with the others at their mean. The
    spectrum of the response is Welch's, over half-overlapping Hann windows.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted encoder, or several. Each fold of a cross-validation hears only its
        own test stimulus.
    trials : Trials | Raw | Epochs | list | None
        The data whose stimuli are fed. A cross-validation knows its own, unless it
        was read from a file.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    window : float
        The window's length in seconds.
    average : "power" | "amplitude"
        What is averaged over windows and models. "power" gives the density of MNE's
        ``compute_psd``. "amplitude" follows the paper, and its square is about a fifth less.

    Returns
    -------
    spectra : dict of Spectrum
        By stream, in V²/Hz.

    See Also
    --------
    viz.plot_spectra : Draw the result.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=8, kind="feature", rng=0)
    >>> spectra = dnn.response_spectrum(dnn.EncoderTRF().fit(trials), trials)
    >>> bool(spectra["attended"].get_data().sum() > spectra["unattended"].get_data().sum())
    True
    """
    check_choice("average", average, ("power", "amplitude"))
    ensemble, exponent = as_ensemble(model), 2 if average == "power" else 1
    given = None if trials is None else as_trials(trials, stimulus)
    if isinstance(model, CrossValidation):
        each = fold_excerpts(model, ensemble, given)
    else:
        excerpts = whole_trials(as_trials(given))
        each = [(replace(ensemble, members=[member]), excerpts) for member in ensemble.members]
    found = [mean_spectra(one, own, window, exponent) for one, own in progress(each, "Spectra")]
    freqs, spectra = window_freqs(ensemble.info, window), {}
    for stream in ensemble.streams:
        if not (heard := [one[stream] for one in found if stream in one]):
            raise ValueError(f"These trials never play the stream {stream!r}. Pass others.")
        info = ensemble.described(stream=stream, average=average)
        counts = sum(
            part.of(stream).member_counts > 0
            for (part, _), part_spectra in zip(each, found, strict=True)
            if stream in part_spectra
        )
        power = (np.sum(heard, 0) / np.maximum(counts, 1)[:, None]) ** (2 / exponent)
        spectra[stream] = SpectrumArray(power, info, freqs, verbose="error")
    return spectra


def window_freqs(info: mne.Info, window: float) -> np.ndarray:
    """Give the frequencies of a window's spectrum."""
    return compute_rfft_freqs(round(window * info["sfreq"]), info["sfreq"])


def whole_trials(trials: Trials) -> list[Excerpt]:
    """Give all of each trial."""
    return [(record, 0.0, record.n_times / trials.sfreq) for record in trials.records]


def fold_excerpts(
    cv: CrossValidation, ensemble: Ensemble, trials: Trials | None
) -> list[tuple[Ensemble, list[Excerpt]]]:
    """Give each fold's models with the stimulus that they were tested on."""
    trials = cv.own_trials(trials)
    excerpts: list[list[Excerpt]] = [[] for _ in cv.fold_models]
    for record, spans in zip(trials.records, cv.test_spans, strict=True):
        for start, stop, fold in spans:
            excerpts[fold].append((record, start / trials.sfreq, stop / trials.sfreq))
    return list(zip(ensemble.by_fold(len(excerpts)), excerpts, strict=True))


def mean_spectra(
    ensemble: Ensemble, excerpts: list[Excerpt], window: float, exponent: int
) -> dict[str, np.ndarray]:
    """Average a power of the amplitude density, (n_channels, n_freqs), where a stream is heard."""
    found = {}
    for stream in ensemble.streams:

        def summed(heard: np.ndarray, stream: str = stream) -> tuple[np.ndarray, int]:
            response = response_alone(ensemble, stream, heard)
            amplitudes = np.abs(short_time_spectra(response, ensemble.info, window)).astype(float)
            total = np.vecdot(amplitudes, amplitudes) if exponent == 2 else amplitudes.sum(-1)
            return total, amplitudes.shape[-1]

        if own := [excerpt for excerpt in excerpts if stream in excerpt[0].heard]:
            chunks = speech_chunks(ensemble, own, window, _CHUNK_WINDOWS)
            sums, counts = zip(*thread_map(summed, chunks), strict=True)
            found[stream] = np.sum(sums, 0) / sum(counts)
    return found


def speech_chunks(
    ensemble: Ensemble, excerpts: Iterable[Excerpt], window: float, n_windows: int
) -> Iterator[np.ndarray]:
    """Give the inputs of distinct excerpts, some windows at a time, with the lags' context."""
    sfreq, (back, ahead) = ensemble.info["sfreq"], _context(ensemble)
    if (size := round(window * sfreq)) < 4:
        raise ValueError(f"window={window} s holds fewer than four samples.")
    hop, any_fits = size // 2, False
    for record, begin, end in {(presentation_key(e[0]), *e[1:]): e for e in excerpts}.values():
        n_times = round(record.n_times * sfreq / record.sfreq)
        inputs = model_inputs(ensemble.members[0], record.streams, n_times)
        first, last = max(round(begin * sfreq), back), min(round(end * sfreq), n_times - ahead)
        for start in range(first, last - size + 1, n_windows * hop):
            any_fits = True
            yield inputs[:, start - back : min(start + (n_windows - 1) * hop + size, last) + ahead]
    if not any_fits:
        raise ValueError(
            f"No stimulus lasts the {window} s window beyond the lags. Shorten window."
        )


def response_alone(ensemble: Ensemble, stream: str, heard: np.ndarray) -> np.ndarray:
    """Give the response to one stream of a chunk from `speech_chunks`, less its context."""
    back, ahead = _context(ensemble)
    alone = np.tile(ensemble.mean[:, None], heard.shape[1])
    alone[ensemble.rows[stream]] = heard[ensemble.rows[ensemble.speech.get(stream, stream)]]
    return ensemble.of(stream).respond(alone)[:, back : heard.shape[1] - ahead]


def short_time_spectra(response: np.ndarray, info: mne.Info, window: float) -> np.ndarray:
    """Give one-sided complex amplitude densities, shape (n_channels, n_freqs, n_windows)."""
    size = round(window * info["sfreq"])
    options: dict[str, Any] = {"nperseg": size, "noverlap": size - size // 2, "mode": "complex"}
    _, _, spectra = signal.spectrogram(
        response.astype(np.float32), info["sfreq"], "hann", **options
    )
    spectra[:, 1 : (size + 1) // 2] *= np.float32(np.sqrt(2))  # the negative frequencies
    return spectra


def _context(ensemble: Ensemble) -> tuple[int, int]:
    return max(ensemble.lags[-1], 0), max(-ensemble.lags[0], 0)
