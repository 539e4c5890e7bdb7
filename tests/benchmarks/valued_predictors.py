"""How often unique_variance finds an effect of random values, with real EEG as the noise.

The noise is four DTU trials of one listener (200 s). The stimulus is the story's envelope, with an
event at each steep rise. The planted response follows the envelope and the onsets, and with
--effect also the values.

Run: python tests/benchmarks/valued_predictors.py [--studies 100] [--effect] [--planted-r 0.1]
"""

import argparse
import os
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from scipy import signal, stats

sys.path.insert(0, str(Path(__file__).parents[1]))
from repeated_responses import N_TIMES, load_noise_and_envelope
from studies import make_raw

import mne_dnnencoder as dnn

SFREQ, N_TRIALS = 64, 4
EVENT_OPTIONS = {
    "impulses": {},
    "steps": {"durations": 0.125, "shape": "step"},
    "classes": {"classes": ["a", "b"]},
}


def simulate_study(noise, story, event_options, arguments, seed):
    rng, raws, streams = np.random.default_rng(seed), [], []
    envelopes = np.roll(story, rng.integers(len(story)))[: N_TRIALS * N_TIMES].reshape(N_TRIALS, -1)
    recordings = noise[seed % len(noise), rng.permutation(noise.shape[1])[:N_TRIALS]]
    for envelope, eeg in zip(envelopes, recordings, strict=True):
        samples, _ = signal.find_peaks(np.gradient(envelope), distance=SFREQ // 4)
        values = rng.gamma(4, 2, len(samples))
        drives = [envelope, np.bincount(samples, minlength=N_TIMES)]
        drives += [np.bincount(samples, values - 8, N_TIMES)] * arguments.effect
        responses = signal.lfilter(np.diff(np.hanning(12)), 1, drives)
        raws.append(
            make_raw(1e-5 * (eeg + arguments.planted_r * stats.zscore(responses, 1).sum(0)))
        )
        labels = rng.choice(["a", "b"], len(samples))
        events = dnn.StimulusEvents(samples / SFREQ, labels=labels, values=values, **event_options)
        streams.append({"attended": {"envelope": envelope, "values": events}})
    return dnn.Trials(raws, streams)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--effect", action="store_true", help="plant a response to the values")
    parser.add_argument("--planted-r", type=float, default=0.1, help="of each planted response")
    arguments = parser.parse_args()
    mne.set_log_level("ERROR")
    data_directory = Path(os.environ["MNE_DNNENCODER_TEST_DATA"])
    noise, _ = load_noise_and_envelope(data_directory)
    with np.load(data_directory / "story" / "envelopes.npz") as parts:
        story = signal.resample_poly(np.hstack([*parts.values()]).astype(float), 32, 25)
    encoder = dnn.EncoderTRF(feature=["envelope", "values"], tmax=0.25)
    for name, event_options in EVENT_OPTIONS.items():
        tables = []
        for seed in range(arguments.studies):
            trials = simulate_study(noise, story, event_options, arguments, seed)
            tables.append(dnn.unique_variance(encoder, trials, n_folds=2, rng=seed))
        rows = pd.concat(tables).query("feature == 'values'")
        print(
            f"{name}: p < 0.05 in {(rows['p'] < 0.05).sum()} of {len(rows)}, mean delta_r "
            f"{rows['delta_r'].mean():.4f}, mean r {rows['r'].mean():.3f}",
            flush=True,
        )
