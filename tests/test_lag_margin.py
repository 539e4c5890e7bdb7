"""The margin of lags that removes the edge artefact, and frequency axes at any rate."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.linear_model import Ridge
from story import story_trials
from studies import make_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._numerics.frequencies import compute_rfft_freqs

SFREQ = 64


def make_speech(n_times, seed=0):
    return signal.lfilter([1], [1, -0.85], np.random.default_rng(seed).normal(size=n_times))


def plant_responses(speech, amplitudes, noise=1.0):
    """Return 4 channels of EEG with a response at each lag (in samples) of ``amplitudes``."""
    response = sum(amplitude * np.roll(speech, lag) for lag, amplitude in amplitudes.items())
    noise = noise * np.random.default_rng(1).normal(size=(4, len(speech)))
    return make_raw(1e-6 * (response + noise))


def fit_pooled(encoder, trials):
    return encoder.fit(trials)


@pytest.mark.parametrize("first_lag", [0, -6])
@pytest.mark.parametrize(
    ("fit", "encoder"),
    [
        (fit_pooled, dnn.EncoderTRF()),
        (dnn.fit_listeners, dnn.EncoderTRF()),
        pytest.param(fit_pooled, dnn.EncoderDNN(rng=0), marks=pytest.mark.slow),
    ],
)
def test_click_response_has_no_edge_artefact(fit, encoder, first_lag):
    speech = make_speech(120 * SFREQ)
    amplitudes = {first_lag - 3: 1.5, 8: 1.0, 19: 1.5}  # only lag 8 is inside the window
    trials = dnn.Trials(plant_responses(speech, amplitudes), {"attended": speech})
    ratios = {}
    corrected = 0.05 if fit is fit_pooled and first_lag == 0 else "auto"
    for margin in (0, corrected):
        encoder.set_params(tmin=first_lag / SFREQ, tmax=16 / SFREQ, margin=margin)
        click = dnn.click_response(fit(encoder, trials))["attended"]
        assert_allclose(click.times * SFREQ, np.arange(first_lag, 17), atol=1e-9)
        curve = click.data.mean(0)
        ratios[margin] = np.abs(curve[[0, -1]]) / curve[8 - first_lag]
    assert ratios[0].min() > 0.6
    assert ratios[corrected].max() < 0.15


def test_cropping_keeps_predictions_from_band_limited_speech():
    speech = signal.sosfiltfilt(signal.butter(8, 8, fs=SFREQ, output="sos"), make_speech(7680))
    raw = plant_responses(speech, {8: 1.0, 24: 0.5}, noise=0.1)  # lag 24 is beyond the margin
    r = [
        dnn.EncoderTRF(tmax=0.25, margin=margin).fit(raw, {"a": speech}).score(raw, {"a": speech})
        for margin in (0, 0.05)
    ]
    assert r[1] > 0.9 * r[0]


def test_margin_equals_cropping_a_wider_ridge_regression():
    speech = make_speech(30 * SFREQ)
    raw = plant_responses(speech, {-2: 1.0, 3: 1.0})
    encoder = dnn.EncoderTRF(tmax=8 / SFREQ, alpha=0.5, margin=3 / SFREQ)
    design = np.column_stack([np.roll(speech, lag) for lag in range(-3, 12)])[11:-3]
    peer = Ridge(0.5 * len(design) * design.var(0).mean()).fit(design, raw.get_data().T[11:-3])
    assert_allclose(encoder.fit(raw, {"a": speech}).coef_[:, 0], peer.coef_[:, 3:-3], atol=1e-11)


def test_margin_is_cropped_for_each_predictor():
    first, second = make_speech(120 * SFREQ), make_speech(120 * SFREQ, 2)
    eeg = plant_responses(first, {4: 1.0}).get_data() + 1e-6 * np.roll(second, 11)
    encoder = dnn.EncoderTRF(
        feature=["first", "second"], tmax={"first": 0.3, "second": 0.125}, margin=0.05
    )
    coefficients = encoder.fit(make_raw(eeg), {"a": {"first": first, "second": second}}).coef_
    expected = np.zeros_like(coefficients)
    expected[:, 0, 4] = 1e-6
    assert_allclose(coefficients, expected, atol=1e-7)
    assert not coefficients[:, 1, 9:].any()


def test_margin_never_reaches_the_tested_stimulus():
    speech = make_speech(60 * SFREQ)
    raw, encoder = plant_responses(speech, {5: 1.0}), dnn.EncoderTRF(tmax=0.2, margin=0.5)
    cv = dnn.cross_validate_encoder(encoder, raw, {"a": speech}, n_folds=3)
    start, stop, fold = cv.test_spans[0][1]
    speech[start:stop] = speech[start:stop][::-1].copy()
    changed = dnn.cross_validate_encoder(encoder, raw, {"a": speech}, n_folds=3)
    assert_allclose(changed.models[fold].coef_, cv.models[fold].coef_, atol=1e-12)


def test_margin_is_absent_from_the_papers_protocol_and_fixed_penalties():
    for encoder in (dnn.EncoderDNN.paper(tmin=-0.1), dnn.EncoderTRF(tmin=-0.1, alpha=1)):
        assert encoder.margin_seconds == 0
    for encoder, message in [
        (dnn.EncoderDNN.paper(margin=0.05), 'needs solver="lbfgs"'),
        (dnn.EncoderTRF(margin=50), "between 0 and 1 s, got 50"),
        (dnn.EncoderTRF(margin="none"), "between 0 and 1 s, got 'none'"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.check_parameters()


def test_listener_responses_to_the_story_peak_inside_the_window(real_data):
    models = dnn.fit_listeners(dnn.EncoderTRF(tmin=-0.1), story_trials(real_data))
    click = dnn.click_response(models)["attended"]
    field_power = click.data.std(0)
    assert click.times[field_power.argmax()] == pytest.approx(0.14, abs=0.021)
    assert field_power[[0, -1]].max() < 0.65 * field_power.max()


@given(st.integers(4, 4000), st.sampled_from([50, 100, 250, 500, 600.615, 1017.25, 24414.0625]))
def test_rfft_freqs_end_at_nyquist(n_fft, sfreq):
    freqs = compute_rfft_freqs(n_fft, sfreq)
    assert_allclose(freqs, np.fft.rfftfreq(n_fft, 1 / sfreq), rtol=1e-14)
    assert freqs[-1] <= sfreq / 2


@pytest.mark.parametrize(("sfreq", "tmin", "tmax"), [(50, 0, 0.596), (250, -0.1, 0.6)])
def test_spectra_reach_nyquist_exactly(sfreq, tmin, tmax):
    speech = make_speech(20 * sfreq)
    raw = mne.io.RawArray(1e-6 * speech[None], mne.create_info(1, sfreq, "eeg"))
    encoder = dnn.EncoderTRF(tmin=tmin, tmax=tmax, alpha=1).fit(raw, {"a": speech})
    spectra = [dnn.polynomial_kernels(encoder).spectrum("a", 1)] + [
        dnn.response_spectrum(encoder, raw, {"a": speech}, window=n_fft / sfreq)["a"]
        for n_fft in (22, 62, 124, 176)
    ]
    assert_array_equal([spectrum.freqs[-1] for spectrum in spectra], sfreq / 2)
