"""Live accuracy over a simulated hour with clock drift, lost chunks, NaN samples and jitter.

Run: python tests/benchmarks/live_faults.py [--help]
"""

import argparse
import sys
from pathlib import Path

import mne

import mne_dnnencoder as dnn

sys.path.insert(0, str(Path(__file__).parents[1]))
from live_streams import FAULTS, TALKERS, compute_accuracy, replay_session, simulate_session

MAX_LOSS = 3.0  # percentage points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--snr", type=float, default=-18)
    parser.add_argument("--each", action="store_true", help="also apply each fault alone")
    arguments = parser.parse_args()
    mne.set_log_level("WARNING")
    training, eeg, envelopes, is_anna = simulate_session(arguments.minutes, arguments.snr)
    faults = FAULTS if arguments.each else {"all together": FAULTS["all together"]}
    cases = {"no fault": {}} | faults
    cases["100 ppm drift, no timestamps"] = {"drift": 1e-4, "timestamps": False}
    losses = []
    for decoder in (dnn.AttentionDecoder(), dnn.CCADecoder()):
        decoder.fit(training)
        accuracies = {}
        for name, options in cases.items():
            live = decoder.stream(training.info, TALKERS)
            probabilities = replay_session(live, eeg, envelopes, **options)
            accuracies[name] = 100 * compute_accuracy(probabilities, is_anna)
            print(f"{type(decoder).__name__}, {name}: {accuracies[name]:.1f} %", flush=True)
        losses += [accuracies["no fault"] - accuracies[name] for name in faults]
    if max(losses) > MAX_LOSS:
        sys.exit(f"Accuracy fell by {max(losses):.1f} points; the limit is {MAX_LOSS:g}.")


if __name__ == "__main__":
    main()
