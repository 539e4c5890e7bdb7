"""Comparing encoders with each other, and with the noise ceiling."""

import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from studies import dtu_trials, envelopes, make_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main

SOUNDS = envelopes(120)


def hearings(noise, n_repeats, shared=1.0, own=0.0):
    """Give trials with a response that listeners share, one of their own, and noise."""
    rng, raws, subjects = np.random.default_rng(0), [], []
    common = shared * rng.normal(size=(2, 7680))
    for number, sd in enumerate(noise):
        response = common + own * rng.normal(size=common.shape)
        for _ in range(n_repeats):
            raws.append(
                make_raw(1e-6 * (number + 1) * (response + sd * rng.normal(size=(2, 7680))))
            )
            subjects.append(f"{number:02d}")
    return dnn.Trials(raws, {"a": SOUNDS[0]}, subject=subjects)


def by_listener(ceiling):
    return ceiling.groupby("subject")["r"].mean()


def test_the_ceilings_are_the_planted_shares_of_variance():
    noise = np.array([1, 1.5, 2, 2, 3, 1.5])
    trials, total = hearings(noise, 3, own=1), 2 + noise**2
    assert_allclose(by_listener(dnn.noise_ceiling(trials)), np.sqrt(2 / total), atol=0.02)
    shared = dnn.noise_ceiling(trials, source="listeners")
    assert_allclose(by_listener(shared), np.sqrt(1 / total), atol=0.04)


def test_noise_has_no_ceiling_and_bad_data_do_not_count():
    assert dnn.noise_ceiling(hearings([1] * 8, 1, shared=0))["r"].isna().all()
    trials = hearings([1] * 3, 1)
    raws = [make_raw(data) for data in trials.get_data()]
    raws[0].apply_function(lambda x: x + 1e-3 * (np.arange(len(x)) < 640))
    raws[0].set_annotations(mne.Annotations(0, 10, "BAD_movement"))
    found = dnn.noise_ceiling(dnn.Trials(raws, {"a": SOUNDS[0]}, subject=list("abc")))
    assert_allclose(found["r"], np.sqrt(0.5), atol=0.02)


def test_a_ceiling_needs_the_same_sound_in_the_same_roles():
    raws = [make_raw(data) for data in hearings([1, 1], 1).get_data()]
    streams = [dict(zip(names, SOUNDS, strict=True)) for names in ("ab", "ba")]
    with pytest.raises(ValueError, match="heard twice"):
        dnn.noise_ceiling(dnn.Trials(raws, streams, subject=["1", "2"]))
    with pytest.raises(ValueError, match="by one listener"):
        dnn.noise_ceiling(hearings([1, 1], 1), source="repeats")


def test_the_real_ceiling_agrees_with_split_halves(real_data):
    trials = dtu_trials(real_data, listeners=[1], high_pass="Butterworth")
    data = np.array(trials.get_data())[..., 38:]
    halves = np.corrcoef(data[::2].mean(0), data[1::2].mean(0)).diagonal(64)
    single = halves / (5 - 4 * halves)  # Spearman and Brown
    r = dnn.noise_ceiling(trials)["r"]
    assert np.mean(r * r.abs()) == pytest.approx(single.mean(), rel=0.25)


class Echo(dnn.BaseEncoder):
    def fit(self, trials):
        self.info_ = trials.info
        return self

    def predict(self, trials):
        late = [np.roll(own["attended"], 5) for own in trials.get_features()]
        return [mne.io.RawArray(1e-6 * x.repeat(4, 0), self.info_) for x in late]


@pytest.fixture(scope="module")
def trials():
    options = {"n_listeners": 7, "n_trials": 2, "n_channels": 4, "sfreq": 32, "snr": -10}
    return dnn.datasets.simulate_trials(kind="feature", attend="first", rng=0, **options)[0]


@pytest.fixture(scope="module")
def ladder(trials):
    encoders = {"short": dnn.EncoderTRF(tmax=0.07), "long": dnn.EncoderTRF(), "own": Echo()}
    return dnn.compare_encoders(encoders, trials, n_folds=3)


def test_scores_are_those_of_each_encoder_alone(ladder, trials):
    alone = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials, n_folds=3)
    assert_allclose(ladder.scores.query("model == 'long'")["r"], alone.scores["r"], atol=1e-6)
    r = ladder.summary["r"]
    assert r["short"] < r["long"] < r["ceiling"] < 1.15 * r["long"]
    assert ladder.summary["ratio"]["long"] == pytest.approx(r["long"] / r["short"])
    click = dnn.click_response(ladder.results["own"])["attended"]
    assert np.abs(click.data[0]).argmax() == 5


def test_by_listener_the_paired_test_is_scipys(ladder, trials):
    first, second = ladder.by_listener["long"], ladder.by_listener["own"]
    test = ladder.test("long", "own")
    assert test.p_listeners == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert test.p < 0.01 and test.n_listeners == 7
    encoders = {"a": dnn.EncoderTRF(tmax=0.07), "b": dnn.EncoderTRF()}
    split = dnn.StimulusSplit("listener", n_folds=2)
    apart = dnn.compare_encoders(encoders, trials, split=split)
    expected = stats.ttest_rel(*apart.by_listener.T.to_numpy())
    assert apart.test("a", "b").p == pytest.approx(expected.pvalue)
    assert_allclose(apart.test("a", "b").interval, expected.confidence_interval())


def test_luck_that_listeners_share_is_no_difference():
    rng, found = np.random.default_rng(0), []
    index = pd.MultiIndex.from_product(
        [range(12), range(5), ["a", "b"]], names=["subject", "fold", "model"]
    )
    for _ in range(100):
        r = rng.normal(size=(12, 5, 2)) + rng.normal(size=(12, 1, 2)) + 2 * rng.normal(size=(5, 2))
        scores = pd.DataFrame({"r": r.ravel()}, index).reset_index()
        found.append(dnn.EncoderComparison(scores, dict.fromkeys("ab"), None).test("a", "b"))
    fired = (pd.DataFrame(found)[["p", "p_listeners"]] < 0.05).mean()
    assert 0 < fired["p"] < 0.11 and fired["p_listeners"] > 0.3


@pytest.mark.slow
def test_the_run_shows_the_ladder_and_tests_memory(tmp_path):
    options = {"n_listeners": 4, "n_trials": 2, "n_channels": 4, "sfreq": 32, "snr": -12}
    trials, _ = dnn.datasets.simulate_trials(
        kind="feature", attend="first", adaptation=0.3, early_response=1, rng=0, **options
    )
    root, out = dnn.write_bids(trials, tmp_path / "bids"), tmp_path / "out"
    flags = "--architecture adaptive --only encoder --folds 3 --nulls 1 --quiet"
    assert main(["run", str(root), str(out), *flags.split()]) == 0
    ladder, shares, memory = (
        pd.read_csv(out / f"desc-{name}_table.tsv", sep="\t")
        for name in ("ladder", "variance", "memory")
    )
    r = ladder.set_index("model")["r"]
    assert list(r.index[1:4]) == ["ridge with onsets", "paper's network", "adaptive network"]
    assert r["ridge"] < r["ridge with onsets"] < r["adaptive network"] < 1.1 * r["ceiling"]
    temporal = shares.groupby("model")["temporal"].mean()
    assert temporal["adaptive network"] > 0.05 > temporal["paper's network"]
    assert memory["gain"][0] > 0
    page = (out / "report.html").read_text()
    assert "surrogates of a static system" in page and "do not add up" in page


def test_a_report_takes_the_probes(ladder, trials):
    model = ladder.results["long"]
    probes = [dnn.paired_click_response, dnn.recovery_curve, dnn.decompose_variance]
    results = [ladder, dnn.dynamic_response(model, trials[0], step=1), *(f(model) for f in probes)]
    page = "".join(dnn.make_report(*results).html)
    assert f"{ladder.summary['ratio']['long']:.2f} times that of short" in page
    assert "100 % was linear" in page and "Dynamic response, attended" in page


def test_the_figure_shows_the_means_and_the_ceiling(ladder):
    lines = {line.get_label(): line for line in dnn.viz.plot_ladder(ladder).axes[0].lines}
    assert_allclose(lines["mean"].get_ydata(), ladder.summary["r"][:3])
    assert_allclose(lines["ceiling, from listeners"].get_ydata(), ladder.summary["r"]["ceiling"])


def test_mistakes_are_named(ladder, trials):
    with pytest.raises(ValueError, match="Did you mean 'long'"):
        ladder.test("lang", "short")
    with pytest.raises(TypeError, match="dict of encoders"):
        dnn.compare_encoders([dnn.EncoderTRF()], trials)
    with pytest.raises(ValueError, match="differ in hold_out"):
        dnn.compare_encoders({"a": Echo(), "b": dnn.EncoderTRF(hold_out="attended")}, trials)
    alone = dnn.compare_encoders({"a": Echo(), "b": dnn.EncoderTRF()}, trials[:2], n_folds=2)
    assert alone.ceiling is None
    with pytest.raises(ValueError, match="two or more listeners"):
        alone.test("a", "b")
