"""Harmonic responses and their distortion, against closed forms."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special
from story import story_trials
from studies import small_study

import mne_dnnencoder as dnn
from mne_dnnencoder._report.section import Context
from mne_dnnencoder._report.sections.kernels import describe
from mne_dnnencoder._stats.nonlinearity import _compute_pooled_distortion

FILTERS = np.random.default_rng(0).normal(size=(3, 2, 4))  # (order, channel, lag)


def sweep_function(function, ch_types=("eeg", "eeg"), **options):
    info = mne.create_info(len(ch_types), 32.0, list(ch_types))
    return dnn.sweep_response(function, info=info, streams=["a"], tmax=3 / 32, **options)


def apply_filters(filters, x):
    return np.array([signal.lfilter(taps, 1, x[0]) for taps in filters])


@pytest.mark.parametrize(("amplitude", "n_orders"), [(1.0, 3), (0.6, 5)])
def test_harmonics_equal_the_trigonometric_expansion_of_a_cubic(amplitude, n_orders):
    kernels = sweep_function(
        lambda x: sum(apply_filters(taps, x**k) for k, taps in enumerate(FILTERS, 1)),
        amplitude=amplitude,
        n_orders=n_orders,
    )
    # cos(t)**2 = (1 + cos(2 t)) / 2 and cos(t)**3 = (3 cos(t) + cos(3 t)) / 4
    linear, square, cube = (taps * amplitude**k for k, taps in enumerate(FILTERS, 1))
    expected = np.array([linear + 0.75 * cube, square / 2, cube / 4])
    assert_allclose([kernels.harmonics["a", k].data for k in (1, 2, 3)], expected, atol=1e-6)
    distortion = np.linalg.norm(expected[1:]) / np.linalg.norm(expected[0])
    assert kernels.harmonic_distortion["a"] == pytest.approx(distortion)
    assert f"harmonic distortion: a {distortion:.1%}" in repr(kernels)
    axes = dnn.viz.plot_kernels(kernels, harmonics=True, channel="1").axes[2]
    assert_allclose(axes.lines[0].get_ydata(), 1e6 * expected[2, 1], rtol=1e-5)
    with pytest.raises(KeyError, match=r"streams are \['a'\]"):
        kernels.harmonics["b", 1]


@pytest.mark.parametrize("n_orders", [4, 7])
def test_harmonic_distortion_of_an_exponential_equals_the_bessel_series(n_orders):
    kernels = sweep_function(lambda x: apply_filters(FILTERS[0], np.exp(x)), n_orders=n_orders)
    coefficients = special.iv(np.arange(1, n_orders + 1), 1.0)
    expected = np.linalg.norm(coefficients[1:]) / coefficients[0]
    assert kernels.harmonic_distortion["a"] == pytest.approx(expected, rel=1e-3)


def test_harmonic_distortion_weights_channel_types_equally():
    def respond(x):
        return np.vstack([1e-6 * x, 1e-13 * (x + 2 * x**2)])

    # The EEG has all its power in harmonic 1, and the MEG half in harmonic 2.
    kernels = sweep_function(respond, ("eeg", "mag"), n_orders=2)
    assert kernels.harmonic_distortion["a"] == pytest.approx(np.sqrt(0.5 / 1.5))


@pytest.fixture(scope="module")
def cv():
    trials, _ = small_study(n_channels=3, sfreq=32, snr=-5, nonlinearity=0.3)
    return dnn.cross_validate_encoder(dnn.EncoderDNN(tmax=0.25, rng=0), trials, n_folds=2)


def test_harmonic_distortion_of_a_network_equals_that_of_a_sinusoid(cv):
    model = cv.models[0]
    kernels = dnn.polynomial_kernels(model)
    sinusoid = kernels.amplitude * np.cos(2 * np.pi * np.arange(256) / 256)
    power = []
    for direction in np.diag(model.input_sd_):
        responses = model.lag_responses(model.input_mean_[:, None] + np.outer(direction, sinusoid))
        power.append(np.square(np.abs(np.fft.rfft(responses, axis=0)[1:6])).sum((1, 2)))
    power = np.array(power)
    expected = np.sqrt(power[:, 1:].sum(1) / power[:, 0])
    assert_allclose(kernels.harmonic_distortion, expected, rtol=1e-3)
    assert_allclose(dnn.sweep_response(model).harmonic_distortion, expected, rtol=1e-2)
    pooled = np.sqrt(power[:, 1:].sum() / power[:, 0].sum())
    assert _compute_pooled_distortion([model]) == pytest.approx(pooled, rel=1e-3)


def test_kernels_section_leads_with_harmonics_and_has_no_findings(cv):
    kernels = dnn.polynomial_kernels(cv)
    section = describe(kernels, Context([cv, kernels]))
    table, figure = section.items[:2]
    assert (table.title, figure.title) == ("Harmonic distortion", "Harmonic responses")
    assert "no evidence" in table.caption and "no evidence" in figure.caption
    assert not section.findings and "rms_ratio" in section.tables["shares"]
    assert_allclose(table.rows["harmonic_distortion"], kernels.harmonic_distortion)
    ratios = table.rows.filter(regex=r"harmonic_\d")
    assert_allclose(np.linalg.norm(ratios, axis=1), kernels.harmonic_distortion)


@pytest.mark.slow
def test_harmonic_distortion_is_stable_over_seeds_on_real_eeg(real_data):
    trials = dnn.preprocess(story_trials(real_data))
    distortions = [
        dnn.sweep_response(dnn.EncoderDNN(rng=seed).fit(trials)).harmonic_distortion["attended"]
        for seed in range(5)
    ]
    assert np.ptp(distortions) < 0.1
