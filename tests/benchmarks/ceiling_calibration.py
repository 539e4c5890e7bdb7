"""Coverage of the noise ceiling's interval, with real EEG as the noise.

The noise is the DTU recordings, each trial shifted circularly by another offset so that no response
repeats. The planted response follows the story's envelope, with a known share of the variance.

Run: python tests/benchmarks/ceiling_calibration.py [--studies 100]
"""

import argparse
import os
import sys
from pathlib import Path

import mne
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from repeated_responses import load_noise_and_envelope, simulate_repeats

import mne_dnnencoder as dnn

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    n_studies = parser.parse_args().studies
    mne.set_log_level("ERROR")
    noise, envelope = load_noise_and_envelope(Path(os.environ["MNE_DNNENCODER_TEST_DATA"]))
    for n_listeners, n_repeats in ((2, 1), (8, 1), (1, 10)):
        for peak_r in (0, 0.05, 0.15, 0.3):
            rows = []
            for seed in range(n_studies):
                trials, expected = simulate_repeats(
                    noise, envelope, n_listeners, n_repeats, peak_r, seed
                )
                table = dnn.noise_ceiling(trials)
                rows.append(table[["r", "group_r_low", "group_r_high"]].mean())
            r, low, high = np.transpose(rows)
            print(
                f"{n_listeners} listeners x {n_repeats} trials, ceiling {expected:.3f}: "
                f"estimable in {np.isfinite(r).sum()} of {n_studies}, interval above it in "
                f"{np.sum(low > expected)} and below it in {np.sum(high < expected)}",
                flush=True,
            )
