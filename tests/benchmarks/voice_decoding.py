"""Decoding of planted responses to two real voices, one always attended, in real EEG.

Run: python tests/benchmarks/voice_decoding.py null|short [--help]
"""

import argparse
import os
import sys
from itertools import permutations
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import mne
import numpy as np
import pandas as pd
from decoding_data import load_noise, load_voices, plant_responses

import mne_dnnencoder as dnn

DATA = Path(os.environ["MNE_DNNENCODER_TEST_DATA"])
READER_PAIRS = list(permutations(["1998", "2033", "2609", "3080"], 2))
DECODERS = {
    "least-squares": dnn.AttentionDecoder(),
    "cca": dnn.CCADecoder(),
    "unsupervised": dnn.UnsupervisedDecoder(segment=20),
    "unsupervised-cca": dnn.UnsupervisedDecoder("cca", segment=20),
}


def make_null_study(seed, amplitude):
    """Return four listeners with eight channels, who respond equally to both voices.

    Half of the studies have 200 s of two audiobooks, and the others two LibriSpeech readers.
    The response is linear in half of each, and otherwise compressed with an onset response.
    """
    rng = np.random.default_rng(seed)
    if seed % 2:
        voices, duration = load_voices(DATA, READER_PAIRS[seed // 4 % len(READER_PAIRS)]), 20
    else:
        voices = np.roll(load_voices(DATA, "audiobooks"), rng.integers(36_000), 1)
        voices, duration = rng.permutation(voices[:, : 200 * 64]), 50
    noise = load_noise(DATA)[rng.choice(8, 4, replace=False)]
    start = rng.integers(noise.shape[-1] - voices.shape[-1])
    options = {"exponent": 0.5, "early": 1} if seed // 2 % 2 else {}
    picks = rng.choice(64, 8, replace=False)
    return plant_responses(
        noise[..., start:], voices, amplitude=amplitude, duration=duration, picks=picks, **options
    )


def run_null_studies(options):
    """Count the studies that pass the chance threshold, and whose interval misses chance."""
    summaries = []
    for seed in range(options.first_seed, options.first_seed + options.count):
        trials = make_null_study(seed, options.amplitude)
        for name in options.decoders:
            table = dnn.evaluate_attention(DECODERS[name], trials, windows=[2, 10])
            summaries.append(dnn.summarize_attention(table.assign(decoder=name)))
    summary = pd.concat(summaries, ignore_index=True)
    summary["passed"] = summary["accuracy"] > summary["chance_threshold"]
    summary["missed"] = ~summary["chance"].between(summary["ci_low"], summary["ci_high"])
    statistics = {"r_attended": "mean", "accuracy": "mean", "passed": "sum", "missed": "sum"}
    print(summary.groupby(["decoder", "window"]).agg(statistics).round(3))


def run_short_studies():
    """Train each listener alone on five minutes, and test on 250 s in windows of 5 s."""
    noise, voices = load_noise(DATA), load_voices(DATA, "audiobooks")
    rows = []
    for early in (0, 2, 4):
        for listener in range(len(noise)):
            trials = plant_responses(
                noise[[listener]],
                voices[:: -1 if listener % 2 else 1],
                amplitude=0.03,
                attention=0.6,
                early=early,
                picks=slice(1, 64, 2),
            )
            for decoder in (dnn.AttentionDecoder(), dnn.CCADecoder()):
                accuracy = decoder.fit(trials[:6]).score(trials[6:], window=5)
                rows.append((early, type(decoder).__name__, accuracy))
    table = pd.DataFrame(rows, columns=["early", "decoder", "accuracy"])
    print(table.pivot_table("accuracy", "early", "decoder").round(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["null", "short"])
    parser.add_argument("--amplitude", type=float, default=0.1, help="response RMS over noise RMS")
    parser.add_argument("--decoders", nargs="+", choices=DECODERS, default=list(DECODERS))
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    mne.set_log_level("ERROR")
    if arguments.benchmark == "null":
        run_null_studies(arguments)
    else:
        run_short_studies()
