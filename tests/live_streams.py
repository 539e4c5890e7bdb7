"""Simulated acquisition with timestamps and transmission faults, for tests and benchmarks."""

import numpy as np
from scipy import signal

import mne_dnnencoder as dnn

TALKERS = ["anna", "ben"]
CHUNK_SECONDS = 0.125
FAULTS = {
    "100 ppm drift": {"drift": 1e-4},
    "2 % of EEG chunks lost": {"eeg_loss": 0.02},
    "2 % of talker chunks lost": {"audio_loss": 0.02},
    "1 % NaN samples": {"nan_fraction": 0.01},
    "5 ms timestamp jitter": {"jitter": 0.005},
}
FAULTS["all together"] = {key: value for fault in FAULTS.values() for key, value in fault.items()}


def simulate_session(n_minutes, snr, switch_interval=60, seed=0):
    """Return training trials, and the EEG, envelopes and labels of a later session."""
    trials, _ = dnn.datasets.simulate_trials(
        n_listeners=1,
        n_trials=6 + n_minutes,
        n_channels=8,
        sfreq=64,
        snr=snr,
        kind="feature",
        rng=seed,
    )
    eeg = np.hstack(trials[6:].get_data())
    envelopes = np.hstack([np.vstack(list(f.values())) for f in trials[6:].get_features()])
    is_anna = np.arange(eeg.shape[1]) // (64 * switch_interval) % 2 == 0
    return trials[:6], eeg, np.where(is_anna, envelopes, envelopes[::-1]), is_anna


def replay_session(
    live,
    eeg,
    envelopes,
    *,
    timestamps=True,
    drift=0.0,
    eeg_loss=0.0,
    audio_loss=0.0,
    nan_fraction=0.0,
    jitter=0.0,
):
    """Push a session at 64 Hz in chunks, and return anna's probability after each."""
    rng, n_times = np.random.default_rng(0), eeg.shape[1]
    if drift:  # the amplifier takes more samples than its nominal rate implies
        eeg = signal.resample(eeg, round(n_times * (1 + drift)), axis=1)
    eeg = np.where(rng.random(eeg.shape[1]) < nan_fraction, np.nan, eeg)
    eeg_times = np.arange(eeg.shape[1]) * (n_times / eeg.shape[1]) / 64
    audio_times, probabilities = np.arange(n_times) / 64, []
    for start in np.arange(0, n_times / 64, CHUNK_SECONDS):
        span = [start, start + CHUNK_SECONDS]
        eeg_slice = slice(0) if rng.random() < eeg_loss else slice(*eeg_times.searchsorted(span))
        audio_slice = (
            slice(0) if rng.random() < audio_loss else slice(*audio_times.searchsorted(span))
        )
        times = {
            "eeg_times": 1e5 + eeg_times[eeg_slice] + jitter * rng.normal(),
            "audio_times": 1e5 + audio_times[audio_slice] + jitter * rng.normal(),
        }
        talkers = dict(zip(TALKERS, envelopes[:, audio_slice], strict=True))
        result = live.push(eeg[:, eeg_slice], talkers, **times if timestamps else {})
        probabilities.append(result["anna"])
    return np.array(probabilities)


def compute_accuracy(probabilities, is_anna):
    """Return the fraction of chunks after which the attended talker is the more probable."""
    return np.mean((probabilities > 0.5) == is_anna[:: round(64 * CHUNK_SECONDS)])
