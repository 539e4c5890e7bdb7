"""Blinks planted in the pauses of speech, for tests and benchmarks."""

import mne
import numpy as np
from scipy import ndimage, signal

import mne_dnnencoder as dnn


def make_blink_course(envelope, sfreq, blinks_per_minute, rng):
    """Return unit blinks of 0.3 s, centred on a random subset of the deepest pauses."""
    smoothed = ndimage.gaussian_filter1d(envelope, 0.08 * sfreq)
    pauses, _ = signal.find_peaks(-smoothed, distance=0.7 * sfreq)
    n_blinks = round(blinks_per_minute * len(envelope) / sfreq / 60)
    deepest = pauses[np.argsort(smoothed[pauses])][: round(1.5 * n_blinks)]
    impulses = np.zeros(len(envelope))
    onsets = rng.permutation(deepest)[:n_blinks]
    impulses[onsets] = rng.uniform(0.8, 1.2, len(onsets))
    return np.convolve(impulses, np.hanning(round(0.3 * sfreq) | 1), "same")


def make_blink_topography(info):
    """Return the field of two corneo-retinal dipoles in a homogeneous medium, with peak 1."""
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    centre = np.linalg.lstsq(np.c_[2 * positions, np.ones(len(positions))], (positions**2).sum(1))
    directions = positions - centre[0][:3]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    field = 0
    for side in (-0.33, 0.33):
        offsets = directions - [side, 0.8, -0.45]
        field = field + offsets @ [0, 0.4, 0.9] / np.linalg.norm(offsets, axis=1) ** 3
    return field / field.max()


def add_blinks(trials, blinks_per_minute=20, amplitude=150e-6, seed=0):
    """Add blinks in the attended talker's pauses; the rate may be a dict by listener."""
    rng, topography = np.random.default_rng(seed), make_blink_topography(trials.info)
    subjects, raws = list(trials.to_data_frame()["subject"]), []
    for data, features, subject in zip(
        trials.get_data(), trials.get_features(), subjects, strict=True
    ):
        rate = (
            blinks_per_minute[subject] if isinstance(blinks_per_minute, dict) else blinks_per_minute
        )
        course = make_blink_course(features["attended"][0], trials.sfreq, rate, rng)
        raws.append(mne.io.RawArray(data + amplitude * np.outer(topography, course), trials.info))
    return dnn.Trials(raws, trials.stimuli, subject=subjects, metadata=trials.metadata)


def get_response(trials):
    return dnn.click_response(dnn.EncoderTRF().fit(trials))["attended"].data


def correlate_responses(trials, expected_trials):
    return np.corrcoef(get_response(trials).ravel(), get_response(expected_trials).ravel())[0, 1]
