"""Decoders follow their data's band, cleaning and bad channels, and know their training EEG."""

import mne
import numpy as np
import pytest
from decoding_data import story_with_rival
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal

import mne_dnnencoder as dnn
from mne_dnnencoder._decoding.live.causal import MinimumPhase
from mne_dnnencoder._evaluation.tracking import _overlaps_training
from mne_dnnencoder._report.section import Context
from mne_dnnencoder._report.sections.decoding import describe


def simulate_trials(**options):
    defaults = {"n_listeners": 1, "n_trials": 4, "duration": 30, "n_channels": 8, "sfreq": 128}
    return dnn.datasets.simulate_trials(**defaults | {"kind": "feature", "rng": 0} | options)[0]


def rebuild_trials(trials, transform=lambda raw: raw, **options):
    """Return trials without history, after applying ``transform`` to a Raw of each."""
    raws = [transform(mne.io.RawArray(data, trials.info.copy())) for data in trials.get_data()]
    options = {"subject": [trial.subject for trial in trials.records]} | options
    return dnn.Trials(raws, trials.stimuli, **options)


def filter_trials(trials, l_freq, h_freq):
    options = {"artefacts": None, "kurtosis": None, "line_freq": None, "ocular": None}
    return dnn.preprocess(trials, l_freq=l_freq, h_freq=h_freq, **options)


def replay_trial(decoder, trial, **options):
    """Return the probability of the attended talker after each second."""
    live, sfreq = decoder.stream(trial.info, trial.streams, **options), round(trial.sfreq)
    eeg, talkers = trial.get_data()[0], trial.get_features()[0]
    spans = [slice(start, start + sfreq) for start in range(0, eeg.shape[1], sfreq)]
    results = [live.push(eeg[:, s], {k: x[:, s] for k, x in talkers.items()}) for s in spans]
    return np.array([result["attended"] for result in results])


@pytest.fixture(scope="module")
def trials():
    return simulate_trials(snr=-8)


@pytest.mark.parametrize(
    ("data_band", "options", "expected"),
    [
        ((1, None), {}, (1, 9, 64)),
        ((None, None), {}, (1, 9, 64)),
        ((4, 8), {}, (4, 8, 64)),
        ((2, 30), {}, (2, 9, 64)),
        ((8, 12), {}, (8, 12, 64)),
        ((13, 25), {}, (13, 25, 64)),
        ((13, None), {}, (13, None, 65)),
        ((30, 40), {}, (30, 40, 100)),
        ((0.5, 1.5), {}, (0.5, 1.5, 64)),
        ((1, None), {"l_freq": 5}, (5, 9, 64)),
        ((13, 25), {"l_freq": 1, "h_freq": 20}, (13, 20, 64)),
        ((13, 25), {"l_freq": None, "h_freq": None}, (None, None, 64)),
    ],
)
def test_band_follows_the_data(trials, data_band, options, expected):
    band = dnn.AttentionDecoder(**options).plan(filter_trials(trials[0], *data_band)).band
    assert (band.l_freq, band.h_freq, band.sfreq) == expected


@given(
    st.floats(0.1, 30), st.floats(1.2, 20), st.sampled_from([dnn.AttentionDecoder, dnn.CCADecoder])
)
def test_default_band_is_never_a_stop_band(trials, l_freq, ratio, decoder_class):
    h_freq = min(l_freq * ratio, 50)
    band = decoder_class().plan(filter_trials(trials[0], l_freq, h_freq)).band
    assert band.l_freq >= l_freq or l_freq <= 1
    assert max(band.l_freq, l_freq) < band.h_freq <= h_freq < np.inf
    assert band.h_freq < band.sfreq / 2


@pytest.mark.parametrize("decoder_class", [dnn.AttentionDecoder, dnn.CCADecoder])
def test_beta_band_is_decoded_without_leakage(trials, decoder_class, tmp_path):
    rng = np.random.default_rng(0)

    def replace_beta_with_noise(raw):
        raw.filter(None, 6)  # a large response remains, but none above 8 Hz
        return mne.io.RawArray(raw.get_data() + 1e-7 * rng.normal(size=(8, 3840)), trials.info)

    beta = filter_trials(rebuild_trials(trials, replace_beta_with_noise), 13, 25)
    table = dnn.evaluate_attention(decoder_class(), beta, windows=[5])
    assert abs(table["r_attended"].mean()) < 0.04
    decoder_class().fit(beta).save(tmp_path / "decoder.npz")
    decoder = dnn.read_decoder(tmp_path / "decoder.npz")
    assert (decoder.patterns_.info["highpass"], decoder.patterns_.info["lowpass"]) == (13, 25)
    assert "decoded band was 13 to 25 Hz" in " ".join(describe(decoder, Context([])).methods)


def test_contradicting_bands_raise(trials):
    delta, beta = filter_trials(trials[:2], 1, 4), filter_trials(trials[2:], 13, 25)
    with pytest.raises(ValueError, match=r"trial 2 is filtered to 13 to 25 Hz.*l_freq=1, h_freq=9"):
        dnn.AttentionDecoder(l_freq=1, h_freq=9).fit(beta)
    with pytest.raises(ValueError, match=r"trial 0 .* 1 to 4 Hz and .*trial 2 to 13 to 25 Hz"):
        dnn.evaluate_attention("unsupervised", [delta, beta])
    decoder = dnn.CCADecoder().fit(delta)
    with pytest.raises(ValueError, match="excludes the decoder's band"):
        decoder.score(beta)
    with pytest.raises(ValueError, match="excludes the decoder's band"):
        decoder.stream(beta.info, beta.streams)


def test_listeners_of_different_bands_are_decoded_in_the_common_band():
    trials = simulate_trials(n_listeners=2, duration=15)
    mixed = [filter_trials(trials[:4], 1, None), filter_trials(trials[4:], 4, 8)]
    actual = dnn.evaluate_attention(dnn.AttentionDecoder(), mixed)
    expected = dnn.evaluate_attention(dnn.AttentionDecoder(l_freq=4, h_freq=8), mixed[1])
    assert_allclose(actual["r_attended"][4:], expected["r_attended"], atol=1e-6)


def test_raw_eeg_gets_the_filters_of_the_training_data(trials):
    theta = filter_trials(trials, 4, 8)
    decoder = dnn.AttentionDecoder().fit(theta[:3])
    assert_allclose(decoder.reconstruct(trials[3]), decoder.reconstruct(theta[3]), atol=0.01)
    band = decoder.linear_model().band
    causal = MinimumPhase(band, band.get_missing_cutoffs(trials.info))
    response = np.hstack([causal.step(x)[0] for x in np.hsplit(np.eye(1, 1600, 16), 100)])
    freqs = np.arange(0.5, 20, 0.25)
    gain = np.abs(signal.freqz(mne.filter.create_filter(None, 64, 4, 8), worN=freqs, fs=64)[1])
    assert_allclose(np.abs(signal.freqz(response, worN=freqs, fs=64)[1]), gain**2, atol=0.02)


@pytest.fixture(scope="module")
def blink_trials():
    """Return raw trials referenced to Fp1, with 150 µV blinks, and their preprocessed copy."""
    trials, rng = simulate_trials(n_listeners=2, n_channels=16, snr=-14), np.random.default_rng(0)
    positions = np.array([channel["loc"][:3] for channel in trials.info["chs"]])
    field = np.exp(-np.linalg.norm(positions - [0, 0.12, 0.02], axis=1) / 0.045)

    def add_blinks(raw):
        onsets = rng.random(raw.n_times) < 0.35 / 128
        blinks = np.convolve(onsets, np.hanning(38), "same")
        data = raw.get_data() + 150e-6 * np.outer(field / field.max(), blinks)
        data[-1] = 3e-4 * rng.normal(size=raw.n_times)  # a detached electrode
        return mne.io.RawArray(data - data[field.argmax()] / 2 + 0.01, raw.info)

    raw_trials = rebuild_trials(trials, add_blinks)
    cleaned = dnn.preprocess(raw_trials)
    assert all(trial.recording.ocular is not None for trial in cleaned.records)
    return raw_trials, cleaned


@pytest.mark.parametrize(
    "decoder",
    [dnn.AttentionDecoder(), dnn.CCADecoder(), dnn.UnsupervisedDecoder(segment=10)],
    ids=lambda decoder: type(decoder).__name__,
)
def test_raw_eeg_decodes_as_the_cleaned_does(blink_trials, decoder, tmp_path):
    raw_trials, cleaned = blink_trials
    decoder.fit(cleaned[[0, 1, 2, 4, 5, 6]]).save(tmp_path / "decoder.npz")
    decoder = dnn.read_decoder(tmp_path / "decoder.npz")
    expected = decoder.decision_function(cleaned[7], window=5)
    assert_allclose(decoder.decision_function(raw_trials[7], window=5), expected, atol=2e-3)
    expected = replay_trial(decoder, cleaned[7], subject="02")
    assert_allclose(replay_trial(decoder, raw_trials[7], subject="02"), expected, atol=0.1)
    assert expected[10:].mean() > 0.7


def test_new_listener_is_cleaned_by_calibration_trials(blink_trials):
    raw_trials, cleaned = blink_trials
    decoder = dnn.AttentionDecoder().fit(cleaned[:3])
    expected = dnn.track_attention(decoder, cleaned[7]).probabilities["p_attended"]
    actual = replay_trial(decoder, raw_trials[7], calibration=cleaned[4:7])
    assert_allclose(actual, expected[2::4], atol=0.1)
    for calibration in (raw_trials[4:7], cleaned):
        with pytest.raises(ValueError, match="result of preprocess for one listener"):
            decoder.stream(cleaned.info, cleaned.streams, calibration=calibration)


def test_picked_channels_are_cleaned_from_the_whole_cap(blink_trials):
    _, cleaned = blink_trials
    picked = cleaned.pick(cleaned.ch_names[:4])
    decoder = dnn.AttentionDecoder().fit(picked[:3])
    expected = decoder.reconstruct(picked[3])
    assert_allclose(decoder.reconstruct(rebuild_trials(cleaned[3])), expected, atol=1e-3)
    assert_allclose(decoder.reconstruct(rebuild_trials(picked[3])), expected, atol=1e-3)


def test_pooled_decoder_keeps_each_listeners_good_channels():
    trials = simulate_trials(n_listeners=4, n_trials=3, duration=20, sfreq=64, snr=-5)
    bads = iter(np.repeat(np.reshape(trials.ch_names, (4, 2)), 3, 0).tolist())

    def break_channels(raw):
        raw.info["bads"] = next(bads)
        return raw.apply_function(lambda x: np.nan * x, raw.info["bads"])

    broken = rebuild_trials(trials, break_channels)  # every channel is bad in one listener
    for decoder_class in (dnn.AttentionDecoder, dnn.CCADecoder):
        actual, expected = (decoder_class().fit(data).patterns_ for data in (broken, trials))
        assert actual.ch_names == trials.ch_names and not actual.info["bads"]
        assert np.corrcoef(actual.data.ravel(), expected.data.ravel())[0, 1] > 0.85
    table = dnn.evaluate_attention(dnn.AttentionDecoder(), broken, split="listener")
    assert table["correct"].mean() > 0.9


@pytest.mark.parametrize("decoder_class", [dnn.AttentionDecoder, dnn.CCADecoder])
def test_patterns_keep_active_projectors(trials, decoder_class, tmp_path):
    projected = rebuild_trials(trials, lambda raw: raw.set_eeg_reference(projection=True))
    decoder_class().fit(projected).save(tmp_path / "decoder.npz")
    patterns = dnn.read_decoder(tmp_path / "decoder.npz").patterns_
    assert [projector["active"] for projector in patterns.info["projs"]] == [True]
    assert patterns.nave == 1


@pytest.mark.parametrize("decoder_class", [dnn.AttentionDecoder, dnn.CCADecoder])
@pytest.mark.parametrize("is_trained_on_raw", [False, True])
@pytest.mark.slow
def test_training_eeg_is_recognised(decoder_class, is_trained_on_raw, tmp_path):
    study = simulate_trials(n_listeners=2, n_channels=16, duration=20, snr=-5, blinks=20)
    raw_trials = study[:3]
    cleaned = dnn.preprocess(raw_trials, sfreq=100)
    decoder_class().fit(raw_trials if is_trained_on_raw else cleaned).save(tmp_path / "decoder.npz")
    decoder = dnn.read_decoder(tmp_path / "decoder.npz")
    features = {name: x[:, 777:1800] for name, x in raw_trials.get_features()[1].items()}
    cropped = mne.io.RawArray(raw_trials.get_data()[1][:, 777:1800], raw_trials.info)
    for variant in (
        cleaned if is_trained_on_raw else raw_trials,
        dnn.concatenate_trials([study[3], dnn.Trials(cropped, features)]),
        rebuild_trials(raw_trials, lambda raw: raw.set_eeg_reference(["Cz"]), subject="renamed"),
        dnn.preprocess(raw_trials, l_freq=2, h_freq=6, sfreq=80, ocular=None),
    ):
        assert _overlaps_training(decoder, variant)
    assert not _overlaps_training(decoder, study[3:])  # a new trial, and a new listener


@pytest.mark.slow
def test_real_raw_eeg_is_cleaned_and_recognised(real_data):
    story = story_with_rival(real_data)
    raw_trials, other_listeners = story["subject == '00'"], story["subject != '00'"]
    cleaned = dnn.preprocess(raw_trials)
    assert cleaned.records[0].recording.ocular is not None
    decoder = dnn.CCADecoder().fit(cleaned)
    expected = decoder.decision_function(cleaned[0], window=10)
    assert_allclose(decoder.decision_function(raw_trials[0], window=10), expected, atol=1e-4)
    for model, variant in ((decoder, raw_trials), (dnn.CCADecoder().fit(raw_trials), cleaned)):
        assert _overlaps_training(model, variant)
        assert not _overlaps_training(model, other_listeners)


@pytest.mark.slow
def test_tracking_noise_at_another_rate_is_at_chance():
    raw_trials = simulate_trials(n_channels=32, duration=20, snr=-80)
    decoder = dnn.AttentionDecoder(alpha=1e-2).fit(
        dnn.preprocess(raw_trials, sfreq=64, ocular=None)
    )
    expected = dnn.track_attention(dnn.AttentionDecoder(alpha=1e-2), raw_trials).accuracy
    assert dnn.track_attention(decoder, raw_trials).accuracy == expected < 0.7
