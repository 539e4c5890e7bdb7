"""Real EEG as two-talker studies, for the decoders' tests and benchmarks."""

from functools import cache

import mne
import numpy as np
import soundfile
from scipy import signal
from story import story_trials

import mne_dnnencoder as dnn


def with_shifted_rival(trials, share=0.5):
    """Let the talker's own envelope, rotated by a share of the trial, stand in for a rival."""
    raws = [mne.io.RawArray(data, trials.info) for data in trials.get_data()]
    streams = [
        {"attended": heard, "unattended": np.roll(heard, round(share * heard.shape[1]), 1)}
        for heard in (own["attended"] for own in trials.get_features())
    ]
    return dnn.Trials(raws, streams, subject=list(trials.to_data_frame()["subject"]))


def story_with_rival(folder, share=0.5):
    return with_shifted_rival(story_trials(folder), share)


def reconstruction_trials(folder, listeners=slice(None), switch=None, shift=0):
    """Real reconstructions as one channel each, with the two real talkers.

    With ``switch``, talkers A and B swap their envelopes every so many seconds, so that
    attention switches between them. ``shift`` rotates the EEG by so many seconds.
    """
    with np.load(folder / "reconstructions" / "two-talkers.npz") as data:
        heard = [data[name].astype(float) for name in ("attended", "unattended")]
        rows = np.roll(data["reconstructions"][listeners].astype(float), 125 * shift, 1)
    info = mne.create_info(["reconstruction"], 125.0, "eeg")
    raws = [mne.io.RawArray(1e-4 * row[None], info) for row in rows]
    subjects = [f"{number:02d}" for number in range(len(raws))]
    if switch is None:
        return dnn.Trials(raws, {"attended": heard[0], "unattended": heard[1]}, subject=subjects)
    turns = np.arange(rows.shape[1]) // (125 * switch)
    talkers = {"A": np.where(turns % 2, *heard[::-1]), "B": np.where(turns % 2, *heard)}
    attention = {switch * turn: "AB"[turn % 2] for turn in range(turns[-1] + 1)}
    return dnn.Trials(raws, talkers, subject=subjects, attention=attention)


@cache
def load_voices(directory, corpus):
    """Return two real talkers' envelopes at 64 Hz, shape (2, n_times).

    ``corpus`` is "audiobooks" (575 s, a man and a woman) or two LibriSpeech readers, such as
    ("1998", "2033"), of about 85 s each.
    """
    if corpus == "audiobooks":
        with np.load(directory / "reconstructions" / "two-talkers.npz") as data:
            envelopes = [data[name].astype(float) for name in ("attended", "unattended")]
        return signal.resample_poly(envelopes, 64, 125, axis=1)
    envelopes = []
    for reader in corpus:
        paths = sorted((directory / "speech").rglob(f"{reader}*.flac"))
        audio = np.concatenate([soundfile.read(path)[0] for path in paths])
        envelopes.append(signal.resample_poly(np.abs(audio), 64, 16_000).clip(0))
    return np.array([envelope[: min(map(len, envelopes))] for envelope in envelopes])


@cache
def load_noise(directory):
    """Return real EEG to unrelated speech at unit SD, shape (8, 64 channels, 32000 samples)."""
    eeg = np.array([np.load(directory / "dtu" / f"listener-{n}.npy") for n in range(1, 9)], float)
    eeg = signal.sosfiltfilt(signal.butter(4, 1, "high", fs=64, output="sos"), eeg)
    eeg /= np.median(eeg.std(-1), (1, 2))[:, None, None, None]
    return np.concatenate(list(eeg.swapaxes(0, 1)), -1)


def plant_responses(
    noise, voices, *, amplitude, attention=0.0, early=0.0, exponent=1.0, duration=50, picks=None
):
    """Add fronto-central responses to two voices to real EEG. The first voice is always attended.

    ``noise`` has shape (n_listeners, 64, n_times), and the voices have equal SD in each trial.
    ``amplitude`` is the RMS of the attended talker's late response (100 and 180 ms) over that of
    the noise. The other talker's is smaller by the fraction ``attention``. ``early`` is the
    relative RMS of a response to both talkers' onsets, at 40 and 80 ms.
    """
    n_samples = 64 * duration
    n_trials = min(noise.shape[-1], voices.shape[-1]) // n_samples
    voices = voices[:, : n_trials * n_samples].reshape(2, n_trials, n_samples)
    voices = voices / voices.std(-1, keepdims=True)
    drives = voices if exponent == 1 else voices.clip(0) ** exponent
    onsets = np.diff(drives, prepend=drives[..., :1]).clip(0)
    montage = mne.channels.make_standard_montage("biosemi64").get_positions()["ch_pos"]
    positions, times = np.array(list(montage.values())), np.arange(26) / 64

    def compute_response(drive, peaks):
        response = 0
        for gain, latency, width, channel in peaks:
            field = np.exp(-np.square((positions - montage[channel]) / 0.09).sum(1))
            kernel = gain * np.exp(-0.5 * ((times - latency) / width) ** 2)
            course = signal.lfilter(kernel, 1, drive - drive.mean(-1, keepdims=True))
            response = response + (field - field.mean())[:, None] * course[..., None, :]
        return amplitude * response / response.std(axis=(1, 2, 3)).mean()

    late = compute_response(drives, [(-1, 0.1, 0.02, "FCz"), (1, 0.18, 0.03, "Cz")])
    shared = compute_response(onsets, [(1, 0.04, 0.012, "Fz"), (-1, 0.08, 0.015, "FCz")])
    response = late[0] + (1 - attention) * late[1] + early * shared.sum(0)
    picks = slice(None) if picks is None else picks
    info = mne.create_info(list(np.array(list(montage))[picks]), 64.0, "eeg")
    raws = [
        mne.io.RawArray(1e-5 * (eeg[picks, n * n_samples :][:, :n_samples] + trial[picks]), info)
        for eeg in noise
        for n, trial in enumerate(response)
    ]
    streams = [{"attended": voices[0, n], "unattended": voices[1, n]} for n in range(n_trials)]
    subjects = [f"{index // n_trials:02d}" for index in range(len(raws))]
    return dnn.Trials(raws, streams * len(noise), subject=subjects)
