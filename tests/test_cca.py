"""The decoders beyond least squares, and the analyses around them."""

import mne
import numpy as np
import pytest
from decoding_data import reconstruction_trials, story_with_rival
from numpy.testing import assert_allclose
from scipy import linalg
from studies import dtu_trials, make_raw, noise_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._decoding.canonical import Layout, Whitening, components, penalised_root


def simulate(**options):
    small = {"n_listeners": 1, "n_channels": 8, "sfreq": 64, "kind": "feature", "rng": 0}
    return dnn.datasets.simulate_trials(**small | options)[0]


def accuracy(decoder, trials, window=5, **options):
    table = dnn.evaluate_attention(decoder, trials, windows=[window], **options)
    return dnn.summarize_attention(table)["accuracy"][0]


def test_canonical_correlations_are_the_cosines_between_lag_matrices():
    rng = np.random.default_rng(0)
    speech = rng.normal(size=(2, 900))
    eeg = rng.normal(size=(3, 900)) + rng.normal(size=(3, 2)) @ np.roll(speech, 3, 1)
    eeg, speech = (np.pad(x, [(0, 0), (20, 20)]) for x in (eeg, speech))
    layout, mask = Layout(np.arange(3), np.arange(-1, 4)), np.ones(940, bool)
    grams = layout.eeg_moments(eeg, mask).gram(), layout.speech_moments(speech, mask).gram()
    whitening = Whitening(layout, *(penalised_root(gram, 0) for gram in grams), 0)
    left, values, right = components(whitening.apply(layout.cross(eeg, speech[None], mask))[0], 3)
    x = np.vstack([np.roll(eeg, -lag, 1) for lag in range(3)])
    y = np.vstack([np.roll(speech, lag, 1) for lag in range(-1, 4)])
    assert_allclose(values, np.cos(linalg.subspace_angles(x.T, y.T))[::-1][:3])
    filters = whitening.filters(left, right, values, 0)
    a, b = filters.of_eeg(eeg, 0, 940), filters.of_speech(speech, 0, 940)
    assert_allclose((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)), values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "options", "gain"),
    [
        (lambda folder: dtu_trials(folder, rival=True), {}, 0.04),
        (story_with_rival, {}, 0.025),
        (story_with_rival, {"split": "listener"}, 0.05),
        (reconstruction_trials, {"window": 10}, 0.05),
    ],
    ids=["dtu", "story", "story, other listeners", "reconstructions"],
)
def test_cca_beats_least_squares_on_real_eeg(real_data, load, options, gain):
    trials = load(real_data)
    cca, least_squares = (accuracy(name, trials, **options) for name in ("cca", "least-squares"))
    assert cca >= least_squares + gain


def test_shifted_real_eeg_gives_chance(real_data):
    trials = reconstruction_trials(real_data, slice(8), shift=200)
    assert accuracy("cca", trials, 10) == pytest.approx(0.5, abs=0.05)


def test_a_response_to_both_talkers_does_no_harm():
    trials = simulate(n_listeners=2, n_trials=8, snr=-20, early_response=3)
    assert accuracy("cca", trials) > accuracy("least-squares", trials) + 0.03


def test_borrowing_helps_those_with_little_data():
    trials = simulate(n_listeners=6, n_trials=4, duration=15, n_channels=16, snr=-22)
    assert accuracy(dnn.CCADecoder(), trials) > accuracy(dnn.CCADecoder(borrow=0), trials) + 0.03


def test_units_offsets_and_files_change_nothing(tmp_path):
    trials = simulate(n_listeners=2, n_trials=3, duration=30, snr=-5)
    model = dnn.CCADecoder().fit(trials["subject == '01' or index < 5"])
    raw, talkers = mne.io.RawArray(trials.get_data()[5], trials.info), trials.get_features()[5]
    expected = model.predict(raw, talkers, window=10)
    assert list(expected["attended"]) == ["attended"] * 3
    model.save(tmp_path / "cca.npz")
    other = mne.io.RawArray(30 * raw.get_data() + 0.015, raw.info).reorder_channels(
        raw.ch_names[::-1]
    )
    scaled = {name: 40 * values for name, values in talkers.items()}
    found = dnn.read_decoder(tmp_path / "cca.npz").predict(other, scaled, window=10)
    assert_allclose(found["r_attended"], expected["r_attended"], atol=1e-3)
    scored = {name: (values - values.mean()) / values.std() for name, values in talkers.items()}
    found = model.predict(raw, scored, window=10)
    assert_allclose(found["r_attended"], expected["r_attended"], atol=0.08)
    channel, latency = model.patterns_.get_peak()
    assert channel in ("Fz", "Cz") and 0.05 < latency < 0.25
    assert 1e-7 < np.abs(model.patterns_.data).max() < 1e-4


@pytest.mark.parametrize("options", [{"alpha": "auto"}, {"borrow": True}, {"n_components": 0}])
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dnn.CCADecoder(**options).fit(simulate(duration=5))


@pytest.mark.parametrize("name", ["least-squares", "cca"])
def test_switches_are_trained_and_scored_as_they_happen(name):
    trials = simulate(switch_interval=20, snr=-10)
    assert accuracy(name, trials) > 0.85


@pytest.mark.parametrize("kind", [dnn.AttentionDecoder, dnn.CCADecoder])
def test_without_labels_is_as_good_as_with(kind, tmp_path):
    trials = simulate(n_trials=50, snr=-27, listener_variation=0, attention_sd=0)
    train, test = trials[:20], trials[20:]
    supervised = kind().fit(train).score(test, window=30)
    model = dnn.UnsupervisedDecoder(kind()).fit(train)
    assert 0.75 < supervised < 0.99
    assert model.score(test, window=30) >= supervised - 0.04
    renamed = [
        dict(zip("xy", list(own.values())[:: 1 if n % 3 else -1], strict=True))
        for n, own in enumerate(train.stimuli)
    ]
    raws = [mne.io.RawArray(x, train.info) for x in train.get_data()]
    dnn.UnsupervisedDecoder(kind()).fit(raws, renamed).save(tmp_path / "model.npz")
    again = dnn.read_decoder(tmp_path / "model.npz")
    assert_allclose(again.decision_function(test[:2]), model.decision_function(test[:2]))


@pytest.mark.parametrize("name", ["least-squares", "cca"])
def test_adapting_without_labels_learns_a_moved_cap(name, tmp_path):
    trials = simulate(n_trials=24, snr=-15)
    moved = [
        mne.io.RawArray(
            x[[0, 1, 2, 3, 5, 4, 7, 6]] + 2 * x[[5]] * np.arange(8)[:, None] / 8, trials.info
        )
        for x in trials.get_data()
    ]
    later = dnn.Trials(moved, trials.stimuli)
    model = dnn.UnsupervisedDecoder(name).partial_fit(trials[:6])
    before = np.mean(model.decision_function(later[20:]), 0)[0, 0]
    model.partial_fit(later[6:20]).save(tmp_path / "model.npz")
    after = dnn.read_decoder(tmp_path / "model.npz").decision_function(later[20:])
    assert np.mean(after, 0)[0, 0] > before + 0.01


def test_unsupervised_decoders_are_evaluated_like_any():
    trials = simulate(n_trials=5, duration=15, n_channels=4, snr=-3, kind="audio")
    options = {"windows": [5], "noises": ["white"], "snrs": [10], "rng": 0}
    assert dnn.evaluate_attention("unsupervised", trials, **options)["correct"].mean() > 0.9
    with pytest.raises(ValueError, match="too few to label each other"):
        dnn.UnsupervisedDecoder().fit(trials[:2])


@pytest.mark.slow
def test_reconstruction_p_is_small_with_a_response_and_uniform_without():
    trials = simulate(n_listeners=40, n_trials=4, duration=15, n_channels=2, snr=-5)
    data = trials.get_data()
    raws = [make_raw(data[n]) if n < 4 else noise_raw(15, n_channels=2, seed=n) for n in range(160)]
    heard = [{"attended": own["attended"]} for own in trials.stimuli]
    study = dnn.Trials(raws, heard, subject=list(trials.to_data_frame()["subject"]))
    table = dnn.evaluate_reconstruction(dnn.AttentionDecoder(alpha=0.1), study)
    assert table["r"][0] > 0.2 and table["p"][0] < 1e-3
    assert (table["p"][1:] < 0.05).sum() <= 5
    assert 0.35 < table["p"][1:].mean() < 0.65
    assert dnn.evaluate_reconstruction("cca", study[:4])["p"][0] < 1e-3


def test_channels_are_chosen_on_training_data_only():
    trials = simulate(n_trials=4, duration=15, n_channels=2, snr=0)
    noise = [noise_raw(15, n_channels=32, seed=n).get_data() for n in range(4)]
    decoder = dnn.AttentionDecoder(alpha=0.1, tmax=0.2)
    null = dnn.select_channels(decoder, list(map(make_raw, noise)), trials.stimuli, n_channels=2)
    assert abs(null["r_attended"][0]) < 0.07
    for data, heard in zip(noise, trials.get_features(), strict=True):
        data[[5, 20]] += 3e-4 * np.roll(heard["attended"], 6)
    study = dnn.Trials(list(map(make_raw, noise)), trials.stimuli)
    table = dnn.select_channels(decoder, study, n_channels=[2, 32], window=5)
    assert set(table["channels"][0]) == {study.ch_names[5], study.ch_names[20]}
    assert table["r_attended"][0] > table["r_attended"][1]
    whole = dnn.evaluate_attention(decoder, study, windows=[5])
    assert table["accuracy"][1] == pytest.approx(whole["correct"].mean())
    with pytest.raises(ValueError, match="only 32 good channels"):
        dnn.select_channels(decoder, study, n_channels=[33])
