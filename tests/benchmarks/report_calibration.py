"""Count the studies of mismatched real EEG whose report states any finding.

The target is at most 9 of 100. Studies alternate between the DTU and the audiobook recordings.
Run: python tests/benchmarks/report_calibration.py [--studies 100] [--listeners 8] [--network]
"""

import argparse
import os
import sys
import warnings
from collections import Counter
from pathlib import Path

import mne

sys.path.insert(0, str(Path(__file__).parents[1]))

from mismatched import load_real_eeg, make_mismatched_trials

import mne_dnnencoder as dnn
from mne_dnnencoder._report.findings import ALPHA
from mne_dnnencoder._report.sections import describe_all


def analyze_study(trials, seed, use_network):
    """Return results that test tracking, attention, a model's gain and groups."""
    encoder = dnn.EncoderDNN(rng=seed) if use_network else dnn.EncoderTRF()
    cv = dnn.cross_validate_encoder(encoder, trials, control=True, rng=seed)
    results = [
        cv,
        dnn.compare_streams(cv),
        dnn.evaluate_attention("least-squares", trials, windows=[5], rng=seed),
    ]
    if use_network:
        results.append(dnn.assess_nonlinearity(encoder, trials, n_nulls=19))
    if len(trials.subjects) >= 6:
        options = {"between": "group", "n_folds": None, "decoder": None, "rng": seed}
        results.append(dnn.analyze_groups(dnn.EncoderTRF(), trials, **options))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--listeners", type=int, default=8)
    parser.add_argument("--network", action="store_true", help="use EncoderDNN, not ridge")
    arguments = parser.parse_args()
    mne.set_log_level("ERROR")
    warnings.filterwarnings("ignore", "Attention seems confounded")
    data_directory = Path(os.environ["MNE_DNNENCODER_TEST_DATA"])
    recordings = [load_real_eeg(data_directory, name) for name in ("dtu", "story")]
    counts = Counter({"any finding": 0})
    for seed in range(arguments.studies):
        trials = make_mismatched_trials(
            data_directory, recordings[seed % 2], arguments.listeners, seed
        )
        sections = describe_all(analyze_study(trials, seed, arguments.network))
        verdicts = [verdict for section in sections for verdict in section.verdicts]
        uncorrected = {v.hypothesis.topic for v in verdicts if v.hypothesis.p <= ALPHA}
        counts["any finding"] += any(verdict.is_significant for verdict in verdicts)
        counts["any uncorrected test"] += bool(uncorrected)
        counts.update(f"uncorrected {topic}" for topic in uncorrected)
        if (seed + 1) % 10 == 0 or seed + 1 == arguments.studies:
            print(f"Of {seed + 1} studies: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
