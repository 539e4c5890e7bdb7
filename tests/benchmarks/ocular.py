"""The effect of ocular removal on real EEG, and how often tests fire despite planted blinks.

For the tests, the noise is real EEG (DTU, recorded during other speech), the stimulus is the
story's envelope, and the planted response is linear and equal for all listeners.

Run: python tests/benchmarks/ocular.py real|groups|nonlinearity [--studies 40] [--rates 5 25]
"""

import argparse
import os
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from scipy import signal

sys.path.insert(0, str(Path(__file__).parents[1]))
from blinks import add_blinks
from story import story_trials
from studies import make_raw

import mne_dnnencoder as dnn

SFREQ, TRIAL_SAMPLES = 64, 3200
PLANTED_R = 0.03


def simulate_study(data_directory, n_listeners, n_trials, rng):
    """Return trials of 16 channels; each listener gets other trials of the DTU recordings."""
    with np.load(data_directory / "story" / "envelopes.npz") as parts:
        story = signal.resample_poly(np.hstack([*parts.values()]).astype(float), 32, 25)
    story = np.roll(story, rng.integers(len(story)))
    envelopes = story[: n_trials * TRIAL_SAMPLES].reshape(n_trials, -1)
    recordings = [
        np.load(path)[rng.permutation(10), ::4].astype(float) * 1e-6
        for path in sorted((data_directory / "dtu").glob("listener-*.npy"))
    ]
    blocks = [trials[start : start + n_trials] for trials in recordings for start in (0, n_trials)]
    times = np.arange(26) / SFREQ
    kernel = np.exp(-(((times - 0.17) / 0.035) ** 2)) - np.exp(-(((times - 0.09) / 0.025) ** 2))
    response = signal.lfilter(kernel, 1, envelopes - envelopes.mean())
    positions = np.array([channel["loc"][:3] for channel in make_raw(blocks[0][0]).info["chs"]])
    topography = positions @ [0, 0.4, 0.9]
    topography = (topography - topography.mean()) / topography.std()
    response *= PLANTED_R * np.median(np.std(blocks, axis=-1)) / response.std()
    raws = []
    for index in rng.permutation(len(blocks))[:n_listeners]:
        for noise, course in zip(blocks[index], response, strict=True):
            # A random shift keeps the responses to DTU's own speech from adding up.
            shifted = np.roll(noise, rng.integers(TRIAL_SAMPLES), axis=1)
            raws.append(make_raw(shifted + np.outer(topography, course)))
    listeners = np.repeat(np.arange(n_listeners), n_trials)
    return dnn.Trials(
        raws,
        [{"attended": envelope} for envelope in envelopes] * n_listeners,
        subject=[f"{listener:02d}" for listener in listeners],
        metadata=pd.DataFrame({"group": np.where(listeners % 2, "b", "a")}),
    )


def compare_real_recordings(data_directory):
    encoders = {
        "ridge": dnn.EncoderTRF(),
        "network": dnn.EncoderDNN(rng=0),
        "adaptive": dnn.EncoderDNN(architecture="adaptive", rng=0),
    }
    for name, trials in {
        "story": story_trials(data_directory),
        "sparrkulee": dnn.read_trials(data_directory / "sparrkulee"),
    }.items():
        for ocular in (None, "auto"):
            comparison = dnn.compare_encoders(
                encoders, dnn.preprocess(trials, ocular=ocular), n_folds=5
            )
            evoked = dnn.click_response(comparison.results["ridge"])["attended"]
            eyes, centre = (
                np.abs(evoked.get_data(picks)).max() for picks in (["Fp1", "Fp2"], "FCz")
            )
            print(f"{name}, {ocular=}: r {comparison.summary['r'].round(4).to_dict()}")
            print(f"  largest channel {evoked.get_peak()[0]}, Fp over FCz {eyes / centre:.2f}")


def compute_p_values(arguments, seed):
    data_directory = Path(os.environ["MNE_DNNENCODER_TEST_DATA"])
    n_listeners = 12 if arguments.test == "groups" else 4
    trials = simulate_study(data_directory, n_listeners, 3, np.random.default_rng(seed))
    rates = {subject: arguments.rates[int(subject) % 2] for subject in trials.subjects}
    ocular = None if arguments.keep else "auto"
    trials = dnn.preprocess(add_blinks(trials, rates, seed=seed), ocular=ocular)
    if arguments.test == "nonlinearity":
        result = dnn.assess_nonlinearity(dnn.EncoderDNN(rng=seed), trials, n_nulls=19, rng=seed)
        return {"gain": result.p_gain, "share": result.p_share}
    study = dnn.analyze_groups(
        dnn.EncoderTRF(), trials, between="group", n_folds=None, decoder=None
    )
    return {
        test: np.min(study.test("group", test=test, n_permutations=300).p_values, initial=1)
        for test in ("cluster", "max-t")
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["real", "groups", "nonlinearity"])
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--rates", type=float, nargs=2, default=[5, 25], help="blinks a minute")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", action="store_true", help="leave the blinks in")
    arguments = parser.parse_args()
    mne.set_log_level("ERROR")
    if arguments.test == "real":
        compare_real_recordings(Path(os.environ["MNE_DNNENCODER_TEST_DATA"]))
        sys.exit()
    p_values = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.studies):
        p_values.append(compute_p_values(arguments, seed))
        counts = (pd.DataFrame(p_values) <= 0.05).sum().to_dict()
        print(f"p <= 0.05 in {counts} of {len(p_values)} studies", flush=True)
