"""The report states only what its jointly corrected tests support."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mismatched import load_real_eeg, make_mismatched_trials
from numpy.testing import assert_allclose
from scipy import stats
from story import story_trials
from studies import small_study

import mne_dnnencoder as dnn
from mne_dnnencoder._report.findings import Hypothesis, correct_hypotheses
from mne_dnnencoder._report.findings_section import describe_tests
from mne_dnnencoder._report.references import REFERENCES
from mne_dnnencoder._report.sections import describe_all
from mne_dnnencoder._stats.mean_score import estimate_mean
from mne_dnnencoder._stats.multiplicity import adjust_holm, combine_simes, extrapolate_rank_p

SHARES = pd.DataFrame({"linear": [0.7], "static": [0.2], "temporal": [0.1]})
RECOVERY = pd.DataFrame({"stream": "attended", "interval": [0.05, 0.1], "recovery": [0.65, 0.8]})


def describe_report(*results):
    """Return a report's findings and methods as text, and the titles of its items."""
    sections = describe_all(results)
    sections.append(describe_tests(sections))
    return (
        " ".join(text for section in sections for text in section.findings),
        " ".join(text for section in sections for text in section.methods),
        [item.title for section in sections for item in section.items],
    )


def make_surrogate_test(null, gain, n_nulls=19):
    gains = 0.001 * stats.norm.ppf(np.linspace(0.05, 0.95, n_nulls))
    p = (1 + np.sum(gains >= gain)) / (1 + n_nulls)
    return dnn.NonlinearityTest(0.2, 0.2 - gain, gain, 0.4, gains, 0.1 + gains, p, p, null)


@pytest.fixture(scope="module")
def simulated():
    return small_study(n_listeners=1, n_channels=16, snr=-8)


@pytest.fixture(scope="module")
def cv(simulated):
    return dnn.cross_validate_encoder(dnn.EncoderTRF(tmax=0.4), simulated[0], control=True, rng=0)


def test_adjust_holm_matches_hand_computed_values():
    assert_allclose(adjust_holm([0.01, 0.04, 0.03], [*"aaa"], [1, 1, 1]), [0.03, 0.06, 0.06])
    # Parts of the level: 0.4, 0.1 and 0.5; then 0.5 and 0.5; then 1.
    assert_allclose(adjust_holm([0.004, 0.03, 0.02], [*"aab"], [4, 1, 1]), [0.01, 0.04, 0.04])
    assert combine_simes([0.03, 0.02, 0.9]) == pytest.approx(0.045)


@pytest.mark.parametrize("tracking_p", [None, 1e-6])
def test_correct_hypotheses_controls_the_family_wise_error(tracking_p):
    topics = ["tracking", "attention", "attention", "nonlinearity", "groups", "groups"]
    n_errors = 0
    for p in np.random.default_rng(0).uniform(size=(2000, len(topics))):
        p[0] = tracking_p or p[0]
        hypotheses = [
            Hypothesis(index, topic, "", p[index], index % 2 == 1, implies_tracking=index == 1)
            for index, topic in enumerate(topics)
        ]
        n_errors += any(
            v.is_significant for v in correct_hypotheses(hypotheses)[bool(tracking_p) :]
        )
    assert n_errors <= stats.binom.ppf(0.99, 2000, 0.05)


def test_extrapolate_rank_p_refines_only_a_significant_minimum():
    null = np.random.default_rng(0).normal(size=19)
    expected = stats.ttest_ind([5.0], null, alternative="greater").pvalue
    assert extrapolate_rank_p(0.05, 5.0, null, 0.05) == pytest.approx(expected)
    assert extrapolate_rank_p(0.1, 5.0, null, 0.05) == 0.1
    assert extrapolate_rank_p(0.1, 5.0, null[:9], 0.05) == 0.1


@pytest.mark.parametrize("n_listeners", [1, 2])
def test_estimate_mean_takes_few_listeners_interval_from_the_folds(n_listeners):
    rng = np.random.default_rng(0)
    r = rng.normal(0.05, 0.01, (n_listeners, 5)) + 0.1 * np.arange(n_listeners)[:, None]
    expected = stats.t.isf(0.025, 4) * np.sqrt((1 / 5 + 1 / 4) * r.mean(0).var(ddof=1))
    estimate = estimate_mean(pd.DataFrame(r))
    assert (estimate.mean, estimate.half_width) == pytest.approx((r.mean(), expected))


def test_estimate_mean_is_the_crossed_test_of_compare_encoders():
    r = np.random.default_rng(0).normal(size=(7, 5, 2))
    index = pd.MultiIndex.from_product([range(7), range(5), ["a", "b"]])
    scores = pd.DataFrame({"r": r.ravel()}, index.set_names(["subject", "fold", "model"]))
    expected = dnn.EncoderComparison(scores.reset_index(), dict.fromkeys("ab"), None).test("a", "b")
    assert estimate_mean(pd.DataFrame(r[..., 0] - r[..., 1])).p_two_sided == pytest.approx(
        expected.p
    )


@pytest.mark.parametrize(
    ("linear_gain", "static_gain", "expected"),
    [
        (0.0, 0.0, None),
        (0.02, 0.0, "70 % was linear and 30 % nonlinear."),
        (0.02, 0.02, "70 % was linear, 20 % a static curve, and 10 % needed memory."),
    ],
)
def test_report_states_shares_and_recovery_only_beyond_their_null(
    cv, linear_gain, static_gain, expected
):
    tests = make_surrogate_test("linear", linear_gain), make_surrogate_test("static", static_gain)
    findings, _, titles = describe_report(cv, SHARES, RECOVERY, *tests)
    assert expected in findings if expected else "% was linear" not in findings
    assert ("cannot tell" in findings) == (static_gain == 0)
    assert (
        ("Recovery from a click" in titles) == ("Shares of variance" in titles) == (static_gain > 0)
    )


def test_report_draws_no_recovery_without_a_test_or_without_tracking(cv):
    findings, _, titles = describe_report(cv, SHARES, RECOVERY)
    assert "Without a test of adaptation" in findings and "Recovery from a click" not in titles
    noise = np.random.default_rng(0).normal(-0.001, 0.01, len(cv.scores))
    untracked = replace(cv, scores=cv.scores.assign(r=noise))
    findings, _, titles = describe_report(untracked, RECOVERY, make_surrogate_test("static", 0.02))
    assert "cannot tell whether the EEG follows the speech" in findings
    assert "The response depended" not in findings and "Recovery from a click" not in titles


def test_report_gives_one_listener_intervals_and_latencies(cv, simulated):
    findings, methods, _ = describe_report(cv)
    assert re.search(r"The EEG followed the speech.* r = 0\.\d+ \(95 % CI 0\.", findings)
    latency = float(re.search(r"N1 at (\d+) ms \(95 % CI", findings)[1])
    truth = simulated[1].kernels["attended"].copy().pick("Fz")
    assert latency == pytest.approx(
        1e3 * truth.get_peak(tmin=0.06, tmax=0.2, mode="neg")[1], abs=12
    )
    assert "listeners together" not in methods and "Nadeau and Bengio" in methods


def test_report_calls_a_nan_ceiling_not_estimable():
    ceiling = pd.DataFrame(
        {"subject": [*"ab"], "channel": "Cz", "r": np.nan, "source": "listeners"}
    )
    assert describe_report(ceiling)[0] == "The noise ceiling was not estimable from these data."


@pytest.mark.parametrize("pooled", [False, True])
def test_evaluate_tracking_has_the_held_out_r_of_cross_validation(real_data, pooled):
    trials = make_mismatched_trials(real_data, load_real_eeg(real_data, "story"), 1 + pooled, 0)
    scores = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials).scores
    table = dnn.evaluate_tracking(dnn.EncoderTRF(), trials, pooled=pooled, n_mismatches=19, rng=0)
    expected = scores.groupby("subject")["r"].mean()[table["subject"]]
    assert_allclose(table["r"], expected, atol=1e-4)


def test_methods_describe_what_ran_without_python():
    trials, _ = small_study(n_listeners=3, n_trials=2, duration=20, n_channels=4, sfreq=32)
    network = dnn.EncoderDNN(tmax=0.3, rng=0).fit(trials)
    comparison = dnn.compare_streams(dnn.fit_listeners(dnn.EncoderTRF(), trials), trials)
    with pytest.warns(RuntimeWarning, match="no test can reach"):
        study = dnn.analyze_groups(dnn.EncoderTRF(), trials, n_folds=None)
    methods = describe_report(network, dnn.CCADecoder().fit(trials), comparison, study)[1]
    assert "L-BFGS" in methods and "in two stages: at 80 % of the level" in methods
    assert not re.search(r"\w=|\w\(|None|True|False|[\[{<]\w|learning.rate|bootstrap", methods)
    citations = re.findall(r"([A-Z][\w']+)(?: et al\.)?,? \(?(?:19|20)\d\d\)", methods)
    assert all(any(name in key for key in REFERENCES) for name in citations)


@pytest.mark.slow
def test_report_finds_tracking_on_the_matched_story(real_data):
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(), story_trials(real_data), control=True, rng=0)
    assert "The EEG followed the speech" in describe_report(cv)[0]


@pytest.mark.slow
def test_report_finds_no_tracking_on_mismatched_eeg(real_data):
    raws, n_findings = load_real_eeg(real_data, "dtu"), 0
    for seed in range(12):
        trials = make_mismatched_trials(real_data, raws, (1, 2, 8)[seed % 3], seed)
        cv = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials, control=True, rng=seed)
        n_findings += "The EEG followed the speech" in describe_report(cv)[0]
    assert n_findings <= stats.binom.ppf(0.95, 12, 0.05)
