"""Measure how often the lag scan stops a run, with real EEG as the noise.

Usage: python tests/benchmarks/lag_scan_calibration.py [N_REPEATS]
"""

import os
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from scipy import io, ndimage

import mne_dnnencoder as dnn
from mne_dnnencoder._stats.lag_scan import MISALIGNED, scan_lags

sys.path.insert(0, str(Path(__file__).parents[1]))
from story import story_trials
from studies import dtu_trials

OFFSETS = (-5, -2, -1, -0.5, 0.5, 1, 2, 5)


def load_studies(directory):
    """Return the four real studies by name, with their blinks."""
    content = io.loadmat(directory / "mtrf" / "speech_data.mat")
    eeg, spectrogram = content["resp"].T * content["factor"].item(), content["stim"].T
    montage = mne.channels.make_standard_montage("biosemi128")
    options = {"sfreq": 128, "unit": "uV", "ch_names": montage.ch_names, "montage": montage}
    studies = {
        "story": story_trials(directory),
        "dtu": dtu_trials(directory),
        "mtrf": dnn.Trials.from_arrays([eeg], {"attended": [spectrogram]}, **options),
        "sparrkulee": dnn.read_trials(directory / "sparrkulee"),
    }
    return {name: dnn.preprocess(trials, sfreq=64, ocular=None) for name, trials in studies.items()}


def add_blinks(eeg, envelope, info, latency, rng):
    """Add blinks of 150 microvolts that follow the deepest pauses of speech by ``latency``."""
    sfreq = info["sfreq"]
    level = ndimage.uniform_filter1d(envelope, round(0.4 * sfreq))
    pauses = np.flatnonzero(level == ndimage.minimum_filter1d(level, round(3 * sfreq)))
    pauses = pauses[np.diff(pauses, prepend=-sfreq) >= sfreq]
    samples = pauses + np.round(sfreq * rng.normal(latency, 0.1, len(pauses))).astype(int)
    impulses = np.bincount(samples % len(envelope), minlength=len(envelope))
    blinks = np.convolve(impulses, np.hanning(round(0.35 * sfreq)), "same")
    anterior = np.nan_to_num([channel["loc"][1] for channel in info["chs"]])
    pattern = np.exp((anterior - anterior.max()) / 0.03)
    return eeg + 150e-6 * np.outer(pattern, blinks)


def simulate_cases(trials, other_speech, n_repeats, rng):
    """Yield each case's name, true offset, EEG arrays and envelopes."""
    eeg, sfreq = [np.nan_to_num(data) for data in trials.get_data()], trials.sfreq
    envelopes = [features["attended"].mean(0) for features in trials.get_features()]
    yield "aligned", 0, eeg, envelopes
    for offset in OFFSETS:
        shifted = [np.roll(envelope, -round(offset * sfreq)) for envelope in envelopes]
        yield "all listeners shifted", offset, eeg, shifted
    for subject in trials.subjects if len(trials.subjects) > 2 else ():
        offset = rng.choice(OFFSETS)
        shifts = [-round(offset * sfreq) * (trial.subject == subject) for trial in trials.records]
        yield "one listener shifted", offset, eeg, [*map(np.roll, envelopes, shifts, strict=True)]
    for repeat in range(n_repeats):
        speech = np.roll(other_speech, rng.integers(len(other_speech)))
        mismatched = [speech[: len(envelope)] for envelope in envelopes]
        yield "mismatched speech", 0, eeg, mismatched
        if repeat % 4:
            continue
        period = speech[: round(rng.uniform(0.5, 6) * sfreq)]
        yield "periodic speech", 0, eeg, [np.resize(period, len(x)) for x in envelopes]
        latency = rng.uniform(-0.3, 1.0)
        for name, speeches in (("aligned", envelopes), ("mismatched", mismatched)):
            pairs = zip(eeg, speeches, strict=True)
            blinking = [add_blinks(*pair, trials.info, latency, rng) for pair in pairs]
            yield f"{name}, blinks in pauses", 0, blinking, speeches


def measure_rates(studies, other_speech, n_repeats):
    """Tabulate the number of stopped runs, and the largest error of an estimated offset."""
    rng, rows = np.random.default_rng(0), []
    for name, trials in studies.items():
        subjects = [trial.subject for trial in trials.records]
        for case, offset, eeg, envelopes in simulate_cases(trials, other_speech, n_repeats, rng):
            raws = [mne.io.RawArray(data, trials.info) for data in eeg]
            streams = [{"attended": envelope} for envelope in envelopes]
            scan = scan_lags(dnn.Trials(raws, streams, subject=subjects))
            is_stopped = (scan.table["verdict"] == MISALIGNED).any()
            error = (scan.table["offset"] - offset).abs().max()
            rows.append((case, name, is_stopped, error, scan.curves.max().max()))
    table = pd.DataFrame(rows, columns=["case", "study", "stopped", "error", "z"])
    return table.groupby(["case", "study"]).agg(
        runs=("stopped", "size"),
        stopped=("stopped", "sum"),
        max_error=("error", "max"),
        max_z=("z", "max"),
    )


if __name__ == "__main__":
    mne.set_log_level("error")
    directory = Path(os.environ["MNE_DNNENCODER_TEST_DATA"])
    with np.load(directory / "story" / "envelopes.npz") as parts:
        reversed_speech = np.concatenate([parts[name] for name in parts]).astype(float)[::-1]
    n_repeats = int(sys.argv[1]) if sys.argv[1:] else 48
    print(measure_rates(load_studies(directory), reversed_speech, n_repeats).round(2).to_string())
