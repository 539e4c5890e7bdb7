"""The noise ceiling's interval, and NaN where it is not estimable."""

import mne
import numpy as np
import pytest
from repeated_responses import load_noise_and_envelope, simulate_repeats
from scipy import stats
from studies import envelopes, make_raw

import mne_dnnencoder as dnn

COLUMNS = ["r", "group_r_low", "group_r_high"]


def make_pair(r, seconds=120, seed=0):
    """Return two listeners of white noise, whose common part has a correlation of ``r``."""
    rng = np.random.default_rng(seed)
    common, *noises = rng.normal(size=(3, 1, seconds * 64))
    raws = [make_raw(1e-6 * (r * common + np.sqrt(1 - r**2) * noise)) for noise in noises]
    return dnn.Trials(raws, {"a": envelopes(seconds)[0]}, subject=["1", "2"])


def test_noise_ceiling_interval_of_two_listeners_matches_fisher_interval():
    width_ratios = []
    for seed in range(8):
        trials = make_pair(0.35, seed=seed)
        r, low, high = dnn.noise_ceiling(trials)[COLUMNS].mean()
        result = stats.pearsonr(*(data[0, 38:] for data in trials.get_data()))
        assert r == pytest.approx(np.sqrt(result.statistic), rel=0.01) and low < r < high
        width_ratios.append((high - low) / np.ptp(np.sqrt(result.confidence_interval())))
    # Student's quantile for 20 blocks is 1.07 times the normal one.
    assert np.mean(width_ratios) == pytest.approx(1.07, abs=0.15)


def test_noise_ceiling_is_nan_without_a_common_response():
    table = dnn.noise_ceiling(make_pair(0))
    assert table[COLUMNS].isna().all(axis=None) and table["subject"].tolist() == ["1", "2"]
    assert "not estimable from these data" in "".join(dnn.make_report(table).html)


def test_noise_ceiling_is_nan_for_too_few_blocks():
    raws = [make_raw(data) for data in make_pair(0.9).get_data()]
    raws[0].set_annotations(mne.Annotations(5, 115, "BAD_movement"))
    trials = dnn.Trials(raws, {"a": envelopes(120)[0]}, subject=["1", "2"])
    assert dnn.noise_ceiling(trials)[COLUMNS].isna().all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize(("n_listeners", "n_repeats"), [(2, 1), (1, 10)])
def test_noise_ceiling_interval_is_calibrated_on_real_noise(real_data, n_listeners, n_repeats):
    noise, envelope = load_noise_and_envelope(real_data)
    for peak_r in (0, 0.4):
        studies = [
            simulate_repeats(noise, envelope, n_listeners, n_repeats, peak_r, seed)
            for seed in range(40)
        ]
        expected = studies[0][1]
        r, low, high = np.transpose([dnn.noise_ceiling(t)[COLUMNS].mean() for t, _ in studies])
        if peak_r:
            assert np.sum((low < expected) & (expected < high)) >= 36
        else:
            assert np.isfinite(r).sum() <= 4
