"""A repeated response of known size in real EEG, for tests and benchmarks of the noise ceiling."""

import mne
import numpy as np
from scipy import signal, stats
from studies import HIGH_PASSES

import mne_dnnencoder as dnn

N_TIMES = 3200


def load_noise_and_envelope(data_directory):
    """Return z-scored DTU EEG, shape (8, 10, 8, N_TIMES), and the story's envelope at 64 Hz."""
    paths = sorted((data_directory / "dtu").glob("listener-*.npy"))
    eeg = np.array([np.load(path)[:, ::8] for path in paths], float)
    with np.load(data_directory / "story" / "envelopes.npz") as parts:
        envelope = signal.resample_poly(parts["part-1"].astype(float), 32, 25)[:N_TIMES]
    return stats.zscore(HIGH_PASSES["Butterworth"](eeg), axis=-1), envelope


def simulate_repeats(noise, envelope, n_listeners, n_repeats, peak_r, seed):
    """Return trials whose true ceiling rises over channels to ``peak_r``, and its mean."""
    rng = np.random.default_rng(seed)
    response = signal.lfilter(np.diff(np.hanning(12)), 1, envelope - envelope.mean())
    r = peak_r * np.linspace(0.2, 1, noise.shape[2])[:, None]
    info = mne.create_info(len(r), 64.0, "eeg")
    # Offsets that differ by over 1.5 s misalign the responses that the recordings contain.
    offsets = iter(rng.permutation(32) * 100)
    raws, subjects = [], []
    for listener in rng.permutation(len(noise))[:n_listeners]:
        for eeg in noise[listener, rng.permutation(noise.shape[1])[:n_repeats]]:
            shifted = np.roll(eeg, next(offsets), axis=-1)
            data = r * stats.zscore(response) + np.sqrt(1 - r**2) * shifted
            raws.append(mne.io.RawArray(1e-5 * data, info))
            subjects.append(str(listener))
    return dnn.Trials(raws, {"attended": envelope}, subject=subjects), r.mean()
