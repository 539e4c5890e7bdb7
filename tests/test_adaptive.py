"""The adaptive network, and the training of any network with memory."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats
from story import story_trials
from studies import dtu_trials, envelopes, make_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._encoding.adaptive import N_WEIGHTS, Adaptive
from mne_dnnencoder._encoding.base import reach_of
from mne_dnnencoder._numerics.adaptation import silence

BANDS = {"attended": 1, "unattended": 1}


def adaptive(**options):
    return dnn.EncoderDNN(architecture=Adaptive(), rng=0, **options)


def simulate(**options):
    small = {"n_listeners": 1, "n_trials": 4, "n_channels": 4, "sfreq": 64, "snr": -8}
    return dnn.datasets.simulate_trials(kind="feature", rng=0, **small | options)


def planted(drive, streams):
    """Make four minutes of EEG that follow a drive."""
    kernel = np.sin(np.arange(14) / 14 * 2 * np.pi)
    response = signal.lfilter(kernel, 1, drive - drive.mean())
    noise = np.random.default_rng(0).normal(size=(4, len(drive)))
    eeg = 1e-5 * (0.4 * response / response.std() + noise)
    parts = [{name: np.split(x, 4, -1)[n] for name, x in streams.items()} for n in range(4)]
    return dnn.Trials([make_raw(part) for part in np.split(eeg, 4, 1)], parts)


def running_mean(x, seconds, sfreq=64):
    taps = np.exp(-np.arange(sfreq) / sfreq / seconds)
    return signal.lfilter(taps / taps.sum(), 1, x)


@pytest.fixture(scope="module")
def fitted():
    trials, _ = simulate(adaptation=0.3)
    return adaptive().fit(trials[:3]), trials


@pytest.fixture(scope="module")
def network():
    from mne_dnnencoder._encoding.causal_network import CausalNetwork

    return CausalNetwork(Adaptive(), 2, (), "", 64.0, BANDS)


@given(st.integers(0, 1000), st.integers(1, 200))
def test_the_units_follow_their_equation_and_the_table(network, seed, n_times):
    rng = np.random.default_rng(seed)
    weights = 0.3 * rng.normal(size=N_WEIGHTS).astype(np.float32)
    x = rng.gamma(1, size=(2, n_times))
    level, expected = x + 0.01, [x]
    for name, unit in Adaptive().describe(weights).iloc[1:].iterrows():
        value = level**unit.exponent
        if "onset" in name:
            value = (running_mean(value, 0.005) - running_mean(value, unit.onset_time)).clip(0)
        if name != "compressed":
            heard = running_mean(level + unit.masking * level[::-1], unit.depression_time)
            value = value / (1 + unit.depression * heard)
        expected.append(value)
    found = network.activations(weights, x).reshape(n_times, 2, 6).T
    assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_the_evidence_is_the_gaussian_marginal_likelihood():
    from mne_dnnencoder._encoding.backend import tf
    from mne_dnnencoder._encoding.evidence import Targets, negative_log_evidence

    rng, size, lags = np.random.default_rng(0), 201, np.arange(4)
    features, eeg = (stats.zscore(rng.normal(size=(n, size)), axis=1) for n in (2, 1))
    eeg += 0.5 * np.roll(features[0], 2)
    shapes = rng.normal(size=(4, 3))
    # With one frequency a bin, Whittle's likelihood is exact for circular signals.
    spectra = np.fft.rfft(eeg).T[..., None].astype(np.complex64)
    delays = np.exp(-2j * np.pi * np.outer(np.fft.rfftfreq(size), lags))
    targets = Targets(spectra, np.full((1, len(spectra)), 2 / size), delays)
    found = negative_log_evidence(
        tf.constant(features, tf.float32),
        tf.constant(shapes),
        tf.constant([0.2], "float64"),
        targets,
    )
    design = np.hstack([np.array([np.roll(x, n) for n in lags]).T @ shapes for x in features])
    with_features, without = (
        stats.multivariate_normal(cov=np.eye(size) + sd**2 * design @ design.T).logpdf(eeg[0])
        for sd in (0.2, 0)
    )
    assert_allclose(found, without - with_features, rtol=1e-4)


@given(st.integers(1, 299), st.floats(0, 10))
def test_the_future_never_changes_the_past(fitted, moment, factor):
    model, _ = fitted
    inputs = np.array(envelopes(5))[:, :300]
    changed = inputs.copy()
    changed[:, moment:] = factor * inputs[::-1, moment:]
    assert_array_equal(model.transform(changed)[:, :moment], model.transform(inputs)[:, :moment])
    before, after = model.respond(inputs), model.respond(changed)
    assert_allclose(after[:, :moment], before[:, :moment], rtol=0, atol=1e-12 * np.ptp(after))


def test_memory_is_finite_and_counts_toward_the_hold_out(fitted):
    model, _ = fitted
    assert reach_of(model, 64.0)[0] == 1 + 38 / 64
    assert reach_of(dnn.EncoderDNN(architecture=Adaptive(2.5)), 64.0)[0] == 2.5 + 38 / 64
    inputs = np.array(envelopes(10))
    changed = inputs + (np.arange(640) == 100)
    moved = np.flatnonzero(np.abs(model.transform(changed) - model.transform(inputs)).max(0))
    assert moved[0] == 100 and 140 < moved[-1] < 164


def test_long_input_gives_the_same_in_chunks(fitted, monkeypatch):
    from mne_dnnencoder._encoding import causal_network

    inputs = np.array(envelopes(30))
    whole = fitted[0].transform(inputs)
    monkeypatch.setattr(causal_network, "_CHUNK_VALUES", 1000)
    assert_allclose(fitted[0].transform(inputs), whole, atol=1e-4)


def test_it_beats_ridge_on_an_adapting_brain_and_is_saved(fitted, tmp_path):
    model, trials = fitted
    assert model.score(trials[3]) > 1.1 * dnn.EncoderTRF().fit(trials[:3]).score(trials[3])
    model.save(tmp_path / "model.npz")
    read = dnn.read_encoder(tmp_path / "model.npz")
    assert_array_equal(
        read.predict(trials[3])[0].get_data(), model.predict(trials[3])[0].get_data()
    )
    assert read.adaptation_.equals(model.adaptation_) and read.memory == 1


@pytest.mark.slow
def test_it_learns_a_time_constant_and_masking():
    a, b = (x / x.mean() for x in envelopes(240))
    found = []
    for seconds, masking in ((0.04, 0), (0.25, 1)):
        drive = a.clip(0) ** 0.6 / (1 + 4 * running_mean(a + masking * b, seconds))
        model = adaptive().fit(planted(drive, {"a": a, "b": b}))
        found.append(model.adaptation_.loc["depressed"])
        assert 0.6 < found[-1].depression_time / seconds < 1.6
    assert found[0].masking < 0.1 and found[1].masking > 0.6


@pytest.mark.parametrize("exponent", [1, 0.5])
def test_it_falls_back_to_a_brain_without_memory(exponent):
    (x, _) = envelopes(240)
    trials = planted(x.clip(0) ** exponent, {"a": x})
    right = planted(x.clip(0) ** exponent, {"a": x.clip(0) ** exponent})
    model = adaptive().fit(trials[:3])
    assert model.score(trials[3]) > 0.98 * dnn.EncoderTRF().fit(right[:3]).score(right[3])


@pytest.mark.parametrize("change", [lambda x: 3e4 * x, stats.zscore])
def test_the_envelopes_unit_and_offset_matter_little(change):
    (x, _) = envelopes(240)
    drive = (x.clip(0) ** 0.4 - running_mean(x.clip(0) ** 0.4, 0.1)).clip(0)
    plain, changed = planted(drive, {"a": x}), planted(drive, {"a": change(x)})
    scores = [adaptive().fit(own[:3]).score(own[3]) for own in (plain, changed)]
    assert scores[1] == pytest.approx(scores[0], rel=0.02) and scores[0] > 0.3


def test_silence_is_zero_unless_the_feature_is_signed():
    envelope = np.random.default_rng(0).gamma(1, size=5000)
    table = np.percentile([envelope - 0.1, stats.zscore(envelope)], range(101), axis=1).T
    assert_allclose(silence(table), [0, -1], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(5,), (2, 1)])
def test_it_finds_the_band_that_matters(counts):
    bands = np.array([x for seed in range(3) for x in envelopes(240, seed=seed)])
    bands = bands[: sum(counts)] + 0.7 * bands[5]
    drive = (bands[1] - running_mean(bands[1], 0.2)).clip(0)
    trials = planted(
        drive,
        dict(zip("ab", np.split(bands, counts[:1]), strict=False) if counts[1:] else {"a": bands}),
    )
    assert adaptive().fit(trials[:3]).score(trials[3]) > 0.9 * 0.4 / np.sqrt(1.16)


class Delay:
    """A plugin that sees the last ten samples."""

    memoryless = False

    def __init__(self, memory, padding="causal"):
        self.memory, self.padding = memory, padding

    def build(self, n_inputs, *, hidden_layers, activation, seed):
        import keras

        start = keras.initializers.GlorotUniform(seed)
        layer = keras.layers.Conv1D(
            12, 10, padding=self.padding, activation="relu", kernel_initializer=start
        )
        return keras.Sequential([keras.Input((None, n_inputs)), layer])


@pytest.mark.slow
def test_a_plugin_with_memory_is_regularised_and_learns():
    (x, _) = envelopes(240)
    encoder, ridge = dnn.EncoderDNN(architecture=Delay(0.2), rng=0), dnn.EncoderTRF()
    for drive, gain in ((x, 0.99), ((x - running_mean(x, 0.05)).clip(0), 1.03)):
        trials = planted(drive, {"a": x})
        scores = [model.fit(trials[:3]).score(trials[3]) for model in (encoder, ridge)]
        assert scores[0] > gain * scores[1] and encoder.solver_ == "lbfgs"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": Delay(0.05)}, "Give it a longer `memory`"),
        ({"architecture": Delay(0.2, "same")}, "not causal"),
        ({"architecture": Delay("long")}, "memory must lie from 0 to 10"),
        ({"architecture": Adaptive(), "solver": "nadam"}, "takes no solver"),
        ({"architecture": Adaptive(), "hidden_layers": (3,)}, "no effect"),
    ],
)
def test_what_cannot_work_is_refused(fitted, options, message):
    with pytest.raises(ValueError, match=message):
        dnn.EncoderDNN(**options).fit(fitted[1])


@pytest.mark.slow
def test_listeners_and_the_control_share_its_front_end():
    # Listeners' models are lightly regularised, so their mean needs several to be clear.
    trials, truth = simulate(n_listeners=8, n_trials=3, adaptation=0.3)
    models = dnn.fit_listeners(adaptive(), trials)
    assert models["01"].adaptation_.equals(models["02"].adaptation_)
    found = dnn.click_response(models)["attended"].data
    true = truth.click_response("attended", *dnn.click_levels(models)["attended"]).data
    assert np.corrcoef(found.ravel(), true.ravel())[0, 1] > 0.9
    cv = dnn.cross_validate_encoder(adaptive(), trials, n_folds=2, control=True)
    r = cv.scores.groupby("model")["r"].mean()
    assert r["network"] > 1.1 * r["ridge"] and abs(r["control"]) < 0.05


def test_noise_and_a_flat_channel_do_no_harm():
    (x, _) = envelopes(40)
    eeg = 1e-5 * np.random.default_rng(0).normal(size=(2, len(x))) * [[1], [0]]
    raw = mne.io.RawArray(eeg, mne.create_info(2, 64.0, "eeg"))
    predicted = adaptive().fit(raw, {"a": x}).predict({"a": x}).get_data()
    assert predicted[0].std() < 0.15e-5 and not predicted[1].any()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("dtu", 1.4), ("story", 1.25)])
def test_it_beats_ridge_on_real_eeg(real_data, name, least):
    dtu = name == "dtu"
    trials = dtu_trials(real_data, high_pass="Butterworth") if dtu else story_trials(real_data)
    r = dnn.cross_validate_encoder(adaptive(), trials).scores.groupby("model")["r"].mean()
    assert r["network"] > least * r["ridge"]
