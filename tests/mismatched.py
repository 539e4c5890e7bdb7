"""Real EEG paired with real speech that its listeners never heard."""

import mne
import numpy as np
from scipy import signal
from studies import HIGH_PASSES, make_raw

import mne_dnnencoder as dnn

N_TRIALS, TRIAL_SECONDS = 3, 45


def load_real_eeg(data_directory, name):
    """Return 8 channels of "dtu" or "story" as Raws, by listener and trial."""
    if name == "dtu":
        files = sorted((data_directory / "dtu").glob("listener-*.npy"))
        eeg = [np.load(file)[:, ::8, : 64 * TRIAL_SECONDS].astype(float) for file in files]
        return [[make_raw(1e-6 * x) for x in HIGH_PASSES["Butterworth"](data)] for data in eeg]
    ch_names = (data_directory / "story" / "channels.txt").read_text().split()[4::8]
    info = mne.create_info(ch_names, 50.0, "eeg").set_montage("easycap-M1")
    raws, n_times = [], 50 * TRIAL_SECONDS
    for file in sorted((data_directory / "story").glob("listener-*.npz")):
        with np.load(file) as parts:
            data = np.hstack([parts[part][4::8] for part in sorted(parts)]).astype(float)
        starts = range(0, data.shape[1] - n_times + 1, n_times)
        raws.append([mne.io.RawArray(1e-6 * data[:, a : a + n_times], info) for a in starts])
    return raws


def make_mismatched_trials(data_directory, raws, n_listeners, seed):
    """Pair random listeners of ``raws`` with two talkers, in two random groups."""
    rng, sfreq = np.random.default_rng(seed), round(raws[0][0].info["sfreq"])
    n_times, speech = sfreq * TRIAL_SECONDS, {}
    with np.load(data_directory / "reconstructions" / "two-talkers.npz") as talkers:
        streams = ["attended", "unattended"]
        for stream, talker in zip(streams, rng.permutation(streams), strict=True):
            envelope = signal.resample_poly(talkers[talker].astype(float), sfreq, 125)
            envelope = np.roll(envelope / envelope.std(), rng.integers(len(envelope)))
            speech[stream] = envelope[: N_TRIALS * n_times].reshape(N_TRIALS, n_times)
    listeners = rng.permutation(len(raws))[:n_listeners]
    trials = dnn.Trials(
        [
            raws[listener][index]
            for listener in listeners
            for index in np.sort(rng.permutation(len(raws[listener]))[:N_TRIALS])
        ],
        [{stream: x[index] for stream, x in speech.items()} for index in range(N_TRIALS)]
        * n_listeners,
        subject=np.repeat([f"{listener:02d}" for listener in listeners], N_TRIALS).tolist(),
    )
    trials.metadata["group"] = np.repeat(np.resize(["a", "b"], n_listeners), N_TRIALS)
    return trials
