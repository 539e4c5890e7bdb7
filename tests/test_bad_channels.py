"""Encoders and their statistics where bad channels differ and cannot be interpolated."""

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import mne_dnnencoder as dnn
from mne_dnnencoder.viz._clicks import plot_comparison

SFREQ, N_TIMES = 32, 32 * 180
CH_NAMES = ["Fz", "FCz", "Cz", "Pz", "Oz"]
KERNEL = 1e-6 * np.outer([1, 2, 1.5, -1, -0.5], [0, 0.3, -0.5, -1, -0.3, 0.6, 1, 0.5, 0.1, 0])
TMAX = 9 / SFREQ


def make_trials(bads, subjects, *, levels=None, noise=1.0, n_streams=1, filling=1e-3, **options):
    """Plant KERNEL. With ``levels``, each recording has a stimulus of its own at that level."""
    rng, raws, streams = np.random.default_rng(0), [], []
    shared = rng.normal(size=(n_streams, N_TIMES))
    for index, names in enumerate(bads):
        speech = shared if levels is None else levels[index] * rng.normal(size=shared.shape)
        speech = signal.lfilter([1], [1, -0.5], speech)
        eeg = signal.convolve(KERNEL, speech[:1])[:, :N_TIMES]
        eeg += 1e-6 * noise * rng.normal(size=eeg.shape)
        eeg[np.isin(CH_NAMES, names)] = filling * speech[0]
        raws.append(mne.io.RawArray(eeg, mne.create_info(CH_NAMES, SFREQ, "eeg")))
        raws[-1].info["bads"] = list(names)
        streams.append(dict(zip(["attended", "unattended"], speech, strict=False)))
    return dnn.Trials(raws, streams, subject=list(subjects), **options)


def compute_gains(model):
    """Return each channel's response relative to the planted one."""
    click = dnn.click_response(model, levels=(0, 1))["attended"]
    assert click.ch_names == CH_NAMES
    return np.vecdot(click.data, KERNEL) / np.vecdot(KERNEL, KERNEL)


@settings(max_examples=8)
@given(st.lists(st.sets(st.sampled_from(CH_NAMES), max_size=2), min_size=3, max_size=4))
def test_pooled_ridge_is_exact_for_a_shared_stimulus(bads):
    bads = [sorted(names - set.intersection(*bads)) for names in bads]
    trials = make_trials(bads, "aabc"[: len(bads)], noise=0)
    assert_allclose(dnn.EncoderTRF(tmax=TMAX, alpha=0).fit(trials).coef_[:, 0], KERNEL, atol=1e-9)


@pytest.mark.parametrize("subjects", ["abc", "aaa"])
@pytest.mark.parametrize(
    "encoder",
    [
        dnn.EncoderTRF(tmax=TMAX),
        pytest.param(dnn.EncoderDNN(tmax=TMAX, rng=0), marks=pytest.mark.slow),
    ],
)
def test_encoder_is_unbiased_for_stimuli_of_different_levels(encoder, subjects):
    bads = [["Fz", "Cz"], ["FCz"], ["Cz", "Pz"]]
    trials = make_trials(bads, subjects, levels=[1.5, 1, 0.75], noise=5)
    assert_allclose(compute_gains(encoder.fit(trials)), 1, atol=0.13)
    assert_allclose(compute_gains(dnn.fit_listeners(encoder, trials)), 1, atol=0.13)


@pytest.mark.slow
def test_nadam_ignores_bad_channels():
    trials = make_trials([["Fz", "Cz"], ["FCz"], ["Cz", "Pz"]], "abc", noise=3)
    encoder = dnn.EncoderDNN(tmax=TMAX, solver="nadam", learning_rate=0.01, max_epochs=50, rng=0)
    assert_allclose(compute_gains(encoder.fit(trials)), 1, atol=0.2)


def test_encoder_drops_only_channels_that_are_bad_everywhere():
    encoder = dnn.EncoderTRF(tmax=TMAX, alpha=1)
    results = [
        encoder.fit(make_trials([["Oz", "Fz"], ["Oz"]], "ab", filling=filling)).coef_
        for filling in (1e-3, np.nan)
    ]
    assert_array_equal(*results)
    assert (encoder.info_["ch_names"], encoder.info_["bads"]) == (CH_NAMES[:4], [])


@pytest.mark.parametrize("split", ["time", "listener"])
def test_cross_validation_scores_only_good_channels(split):
    trials = make_trials([["Fz", "Oz"], ["FCz", "Oz"], [], ["Cz", "Oz"]], "abbc")
    encoder = dnn.EncoderTRF(tmax=TMAX)
    cv = dnn.cross_validate_encoder(encoder, trials, split=split, n_folds=2)
    r = cv.scores.groupby(["subject", "channel"])["r"].mean()
    unscored = {("a", "Fz"), ("a", "Oz"), ("c", "Cz"), ("c", "Oz")}
    assert set(r.index[r.isna()]) == unscored | ({("b", "Oz")} if split == "listener" else set())
    # The recording in which FCz is bad must not dilute that channel's r.
    assert r["b", "FCz"] == pytest.approx(r["a", "FCz"], abs=0.02)


def test_compare_streams_tests_each_channel_on_its_listeners():
    bads = [["Fz"], ["Fz", "Cz"], [], [], ["Pz"]]
    trials = make_trials(bads, "abcde", n_streams=2)
    comparison = dnn.compare_streams(dnn.fit_listeners(dnn.EncoderTRF(tmax=TMAX), trials))
    assert comparison.info["ch_names"] == CH_NAMES
    is_bad = np.isnan(comparison.samples).all((1, 3))
    assert_array_equal(is_bad, [np.isin(CH_NAMES, names) for names in bads])
    differences = comparison.samples[:, 0] - comparison.samples[:, 1]
    expected = stats.ttest_1samp(differences, 0, nan_policy="omit").statistic
    assert_allclose(comparison.t_values, expected, rtol=1e-6)
    assert_allclose(comparison.difference.data, KERNEL * 2.3, atol=0.2 * KERNEL.max() * 2.3)


def test_analyze_groups_tests_each_channel_on_its_listeners():
    bads = [["FCz", "Oz"], ["FCz", "Oz"], ["Oz"], [], ["Fz"], [], ["Pz"], []]
    trials = make_trials(bads, "abcdefgh", metadata={"group": list("xxxxyyyy")})
    study = dnn.analyze_groups(dnn.EncoderTRF(tmax=TMAX), trials, between="group", n_folds=None)
    assert study.info["ch_names"] == CH_NAMES
    result, responses = study.test("group", test="max-t"), study.responses[:, 0, 0, :4]
    expected = stats.ttest_ind(responses[4:], responses[:4], equal_var=False, nan_policy="omit")
    assert_allclose(result.statistic[:4], expected.statistic, rtol=1e-6)
    assert (result.p_values[4] == 1).all()  # one listener of group x has Oz
    amplitudes = study.peaks.query("peak == 'N1'")["amplitude"]
    assert_allclose(amplitudes, [amplitudes.mean()] * 8, rtol=0.08)


@pytest.mark.slow
def test_report_includes_listeners_with_bad_channels():
    bads = [["FCz"], ["Cz"], ["Oz"], ["Fz"], ["Fz"], ["Cz"]]
    trials = make_trials(bads, "abcdef", n_streams=2, metadata={"group": list("xxxyyy")})
    study = dnn.analyze_groups(
        dnn.EncoderTRF(tmax=TMAX), trials, between="group", n_folds=None, decoder=None
    )
    assert study.can_test(study.responses)
    evokeds = [evoked for cell in study.evokeds["attended"].values() for evoked in cell]
    assert [sorted({*CH_NAMES} - {*evoked.ch_names}) for evoked in evokeds] == bads
    comparison = dnn.compare_streams(study.models)
    for figure in (
        dnn.viz.plot_groups(study, show=False),
        plot_comparison(comparison, channel="Cz", show=False),
    ):
        assert all(np.isfinite(line.get_ydata()).all() for line in figure.axes[0].lines)
    dnn.make_report(study)
