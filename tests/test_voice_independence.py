"""A decoder's accuracy comes from attention, not from the talkers' voices or levels."""

import mne
import numpy as np
import pytest
from decoding_data import load_noise, load_voices, plant_responses
from numpy.testing import assert_allclose
from scipy import signal

import mne_dnnencoder as dnn
from mne_dnnencoder._decoding.decisions import window_correlations
from mne_dnnencoder._decoding.signals import Band


def simulate_listener(**options):
    defaults = {"n_listeners": 1, "n_channels": 4, "sfreq": 64, "kind": "feature", "rng": 0}
    return dnn.datasets.simulate_trials(**defaults | options)[0]


def summarize_decoder(decoder, trials, window):
    table = dnn.evaluate_attention(decoder, trials, windows=[window])
    return dnn.summarize_attention(table).iloc[0]


def simulate_unequal_voices(seed, order=(0, 1)):
    """Return trials of a slow and a fast envelope of equal SD, with one response to their sum."""
    rng = np.random.default_rng(seed)
    filters = (signal.butter(2, cutoff, fs=64, output="sos") for cutoff in (2, 8))
    voices = np.array([signal.sosfilt(sos, rng.normal(size=(8, 3200))) ** 2 for sos in filters])
    voices /= voices.std(-1, keepdims=True)
    response = signal.lfilter(np.hanning(14), 1, voices.sum(0) - voices.sum(0).mean())
    eeg = response[:, None] / response.std() + 2 * rng.normal(size=(8, 2, 3200))
    raws = [mne.io.RawArray(1e-5 * x, mne.create_info(2, 64.0, "eeg")) for x in eeg]
    streams = [{"attended": a, "unattended": b} for a, b in zip(*voices[list(order)], strict=True)]
    return dnn.Trials(raws, streams)


def test_window_correlations_differ_by_the_residual_only():
    rng = np.random.default_rng(0)
    talkers, residual = rng.normal(size=(2, 1, 200)), rng.normal(size=(1, 200))
    common = 3 * talkers[0] + talkers[1] + 5
    eeg = common + residual
    actual = window_correlations(eeg, talkers, np.array([[0, 200]]), common=common)[:, 0]
    partial = [np.corrcoef(residual, x)[0, 1] * residual.std() / eeg.std() for x in talkers]
    assert_allclose(np.diff(actual), np.diff(partial))
    assert_allclose(actual.mean(), np.mean([np.corrcoef(eeg, x)[0, 1] for x in talkers]))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_cca_scores_unequal_voices_equally_without_attention(order):
    differences = np.zeros((6, 2))
    for seed, row in enumerate(differences):
        trials = simulate_unequal_voices(seed, order)
        for index, decoder in enumerate([dnn.AttentionDecoder(alpha=0.1), dnn.CCADecoder()]):
            scores = np.hstack(decoder.fit(trials[:4]).decision_function(trials[4:], window=10))
            row[index] = np.mean(scores[0] - scores[1])
    least_squares, cca = np.abs(differences.mean(0))
    assert least_squares > 0.15  # the voices differ enough to bias a plain correlation
    assert cca < 0.03  # the standard error is 0.012


@pytest.mark.parametrize("gain", [1, 100])
def test_stream_does_not_prefer_a_voice_without_attention(gain):
    trials = simulate_unequal_voices(1)
    raws = [mne.io.RawArray(gain * x, trials.info) for x in trials[6:].get_data()]
    decoder = dnn.CCADecoder().fit(trials[:6])
    tracking = dnn.track_attention(decoder, dnn.Trials(raws, trials.stimuli[6:]), window=2)
    assert tracking.accuracy == pytest.approx(0.5, abs=0.12)


def test_band_keeps_the_gain_of_a_talker_who_starts_late():
    envelope = simulate_listener(n_trials=1).get_features()[0]["attended"]
    band = Band("envelope", 64.0, 0.5, 9.0, adapting=True, shared_scale=True)
    late = band.filter(np.pad(7 * envelope, [(0, 0), (3840, 0)]))[:, 3840:]
    assert_allclose(late.std(1), band.filter(envelope).std(1), rtol=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_cca_stays_below_the_threshold_with_real_voices(real_data, seed):
    voices = load_voices(real_data, "audiobooks")[:: -1 if seed % 2 else 1, : 64 * 200]
    options = {"exponent": 0.5, "early": 1} if seed // 2 else {}
    noise, picks = load_noise(real_data)[:4], slice(seed, 64, 8)
    trials = plant_responses(noise, voices, amplitude=0.1, picks=picks, **options)
    summary = summarize_decoder("cca", trials, 5)
    assert summary["r_attended"] > 0.15
    assert summary["accuracy"] <= summary["chance_threshold"]
    assert summary["ci_low"] < 0.5 < summary["ci_high"]


@pytest.mark.slow
@pytest.mark.parametrize("early", [0, 3])
def test_cca_matches_least_squares_on_five_minutes(real_data, early):
    noise, voices = load_noise(real_data), load_voices(real_data, "audiobooks")
    options = {"amplitude": 0.025, "attention": 0.6, "early": early, "picks": slice(1, 64, 3)}
    differences = []
    for listener in range(8):
        trials = plant_responses(noise[[listener]], voices[:: -1 if listener % 2 else 1], **options)
        cca, least_squares = (
            decoder.fit(trials[:6]).score(trials[6:], window=2)
            for decoder in (dnn.CCADecoder(), dnn.AttentionDecoder())
        )
        differences.append(cca - least_squares)
    assert np.mean(differences) >= 0


def test_chance_rises_if_cca_learns_to_choose_the_quieter_talker():
    options = {"n_trials": 8, "masker_level": 6, "attention_sd": 0, "snr": -10}
    null = summarize_decoder("cca", simulate_listener(attention_effect=0, **options), 5)
    assert 0.7 < null["accuracy"] <= null["chance_threshold"]
    effect = summarize_decoder("cca", simulate_listener(**options), 5)
    assert effect["accuracy"] > effect["chance_threshold"]


@pytest.mark.parametrize("name", ["least-squares", "cca"])
def test_unsupervised_decoder_needs_level_exponent_for_a_louder_masker(name):
    trials = simulate_listener(
        n_trials=8, duration=30, snr=-3, masker_level=6, attention_effect=0.35
    )
    with pytest.raises(ValueError, match=r"not identifiable.* dB.*level_exponent=1"):
        dnn.UnsupervisedDecoder(name).fit(trials)
    decoder = dnn.UnsupervisedDecoder(name, level_exponent=1).fit(trials)
    assert decoder.attention_ == [{0.0: "attended"}] * 8


@pytest.mark.parametrize(
    "options",
    [{"masker_level": -6}, {"masker_level": 6, "attention_effect": 0.9}, {"talker_levels": (3, 0)}],
    ids=str,
)
def test_unsupervised_decoder_labels_unequal_levels_if_identifiable(options):
    trials = simulate_listener(
        n_trials=8, duration=30, snr=-8, **{"attention_effect": 0.7} | options
    )
    assert dnn.UnsupervisedDecoder().fit(trials).attention_ == [{0.0: "attended"}] * 8


def test_unsupervised_decoder_rejects_an_invalid_level_exponent():
    with pytest.raises(ValueError, match="level_exponent must be"):
        dnn.UnsupervisedDecoder(level_exponent=2).fit(simulate_listener(duration=5))


def test_band_applies_the_high_pass_of_the_training_eeg_to_references():
    tone = 2 + np.sin(2 * np.pi * 0.7 * np.arange(3840) / 64)[None]
    options = {"adapting": True, "shared_scale": True, "reflect_type": "even"}
    wide, narrow = (
        Band("envelope", 64.0, 0.5, 9.0, data_cutoffs=(l_freq, None), **options).filter(tone)[0]
        for l_freq in (None, 4.0)
    )
    assert wide.std() == pytest.approx(1, abs=0.05)
    assert narrow.std() < 0.05
