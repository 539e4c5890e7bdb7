"""Anyone's encoder gets our folds, and our own shortcut changes nothing."""

import os
import subprocess
import sys

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from studies import make_raw, small_study

import mne_dnnencoder as dnn


class LaggedRidge(dnn.BaseEncoder):
    def __init__(self, alpha=1.0, tmax=0.4):
        self.alpha, self.tmax = alpha, tmax

    def designs(self, trials):
        for features in trials.get_features():
            x = np.vstack(list(features.values()))
            yield np.vstack([np.roll(x, n, 1) for n in range(round(self.tmax * trials.sfreq))]).T

    def fit(self, trials):
        x, y = np.vstack(list(self.designs(trials))), np.hstack(trials.get_data()).T
        seen = np.isfinite(y).all(1)
        self.ridge_, self.info_ = Ridge(self.alpha).fit(x[seen], y[seen]), trials.info
        return self

    def predict(self, trials):
        return [mne.io.RawArray(self.ridge_.predict(x).T, self.info_) for x in self.designs(trials)]


class Peeking(dnn.BaseEncoder):
    def fit(self, trials):
        return self

    def predict(self, trials):
        return [mne.io.RawArray(x, trials.info) for x in trials.get_data()]


class Memorising(dnn.BaseEncoder):
    """Gives back the EEG that it saw with the same sound, in whichever listener."""

    def fit(self, trials):
        self.seen_ = {}
        for eeg, heard in zip(trials.get_data(), trials.get_features(), strict=True):
            self.seen_.setdefault(heard["a"].tobytes(), np.nan_to_num(eeg))
        return self

    def predict(self, trials):
        keys = [heard["a"].tobytes() for heard in trials.get_features()]
        noise = 1e-9 * np.random.default_rng(0).normal(size=(4, 640))
        return [mne.io.RawArray(self.seen_.get(key, 0) + noise, trials.info) for key in keys]


@pytest.fixture(scope="module")
def trials():
    return small_study(snr=-10, n_trials=3, nonlinearity=0.5)[0]


def test_a_cache_notices_that_an_encoders_code_changed(trials, tmp_path):
    class Edited(LaggedRidge):
        def fit(self, trials):
            return super().fit(trials)

    def score():
        cv = dnn.cross_validate_encoder(Edited(), trials, n_folds=2, cache=tmp_path)
        return cv.scores.query("model == 'Edited'")["r"].mean()

    def upside_down(self, trials):
        LaggedRidge.fit(self, trials).ridge_.coef_ *= -1
        return self

    before = score()
    Edited.fit = upside_down
    assert before > 0.05 and score() == pytest.approx(-before)


def test_a_users_encoder_gets_folds_baseline_control_and_figures(trials, tmp_path):
    cv = dnn.cross_validate_encoder(LaggedRidge(), trials, n_folds=3, control=True, cache=tmp_path)
    r = cv.scores.groupby("model", sort=False)["r"].mean()
    assert list(r.index) == ["LaggedRidge", "ridge", "control"]
    assert r["LaggedRidge"] == pytest.approx(r["ridge"], rel=0.05)
    assert abs(r["control"]) < 0.03 < 0.15 < r["ridge"]
    clicks, floor = dnn.click_response(cv), dnn.click_response(cv.control)
    ours = dnn.click_response(cv.ridge)["attended"].data
    assert np.corrcoef(clicks["attended"].data.ravel(), ours.ravel())[0, 1] > 0.97
    assert dnn.viz.plot_click(clicks, dnn.compare_streams(cv), control=floor).axes[0].lines
    assert "LaggedRidge" in [
        t.get_text() for t in dnn.viz.plot_scores(cv).axes[0].get_xticklabels()
    ]
    cv.save(tmp_path / "cv.npz")
    back = dnn.read_cross_validation(tmp_path / "cv.npz")
    assert_allclose(back.predict(trials)[0].get_data(), cv.predict()[0].get_data())
    again = dnn.cross_validate_encoder(LaggedRidge(), trials, n_folds=3, cache=tmp_path)
    assert again.scores.equals(cv.scores[: len(again.scores)])
    other = dnn.cross_validate_encoder(LaggedRidge(1e4), trials, n_folds=3, cache=tmp_path)
    assert other.scores["r"].mean() < again.scores["r"].mean()


def test_an_encoder_cannot_see_what_it_is_scored_on(trials):
    with pytest.raises(ValueError, match="holds NaN"):
        dnn.cross_validate_encoder(Peeking(), trials)


@pytest.mark.parametrize("split", ["time", "trial", "listener"])
def test_repeated_stimulus_cannot_be_memorised(split):
    rng = np.random.default_rng(0)
    sounds, eegs = rng.random((3, 640)), 1e-5 * rng.normal(size=(3, 4, 640))
    raws = [make_raw(eeg) for eeg in [*eegs, *eegs]]
    trials = dnn.Trials(raws, [{"a": x} for x in [*sounds, *sounds]], subject=list("AAABBB"))
    assert Memorising().fit(trials[:3]).score(trials[3:]) > 0.99
    scores = dnn.cross_validate_encoder(Memorising(), trials, split=split).scores
    assert abs(scores.query("model == 'Memorising'")["r"].mean()) < 0.1


@pytest.mark.parametrize(
    ("kind", "options", "tolerance"),
    [
        (dnn.EncoderTRF, {}, 1e-6),
        (dnn.EncoderDNN, {"rng": 0}, 0.01),  # its numerical basis then comes from less data
        (dnn.EncoderDNN, {"architecture": "adaptive"}, 0.01),
        (dnn.EncoderTRF, {"feature": ["envelope", "onset"]}, 1e-4),
        (dnn.EncoderDNN, {"rng": 0, "solver": "nadam", "max_epochs": 2}, 1e-4),
    ],
)
def test_the_fast_hook_equals_the_plain_loop(trials, kind, options, tolerance):
    calls = []

    class Plain(kind):
        def fit(self, trials):
            calls.append(len(trials))
            return super().fit(trials)

    fast, plain = (
        dnn.cross_validate_encoder(k(**options), trials, n_folds=4) for k in (kind, Plain)
    )
    assert len(calls) == 4
    own = plain.scores.query("model == 'Plain'")
    assert_allclose(own["r"], fast.scores["r"][: len(own)], atol=tolerance)


def test_a_fit_that_raises_is_not_bypassed(trials):
    class Broken(dnn.EncoderTRF):
        def fit(self, trials):
            raise ZeroDivisionError

    for call in (dnn.cross_validate_encoder, dnn.fit_listeners):
        with pytest.raises(ZeroDivisionError):
            call(Broken(), trials)


def test_leaving_listeners_out():
    trials, _ = small_study(n_listeners=3, n_trials=2, snr=-5)
    data = trials.get_data()
    raws = [mne.io.RawArray(x * (-1 if i > 3 else 1), trials.info) for i, x in enumerate(data)]
    trials = dnn.Trials(raws, trials.stimuli, subject=list("aabbcc"))
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials, split="listener", n_folds=2)
    assert len(cv.fold_models) == 6
    assert cv.scores.query("subject == 'c'")["r"].mean() < -0.2  # the others' sign


@given(
    st.sampled_from(["time", "trial", "listener"]), st.integers(2, 3), st.sampled_from([0, 0.5, 2])
)
def test_a_split_tests_all_once_and_masks_it_with_its_margin(by, n_folds, margin):
    sounds = np.random.default_rng(0).random((3, 1280))
    moments = 1280.0 * np.arange(3)[:, None] + np.arange(1280)  # the EEG says what was heard
    order, volts = [0, 1, 2, 2, 0, 1], 2.0**-20
    trials = dnn.Trials(
        [make_raw(np.tile(volts * moments[n], (4, 1))) for n in order],
        [{"a": sounds[n]} for n in order],
        subject=list("AAABBB"),
    )
    n_tested = 0
    for train, test in dnn.StimulusSplit(by, n_folds=n_folds, margin=margin).split(trials):
        seen, held = (np.hstack(own.get_data())[0] / volts for own in (train, test))
        seen, held = np.unique(seen[np.isfinite(seen)]), held[np.isfinite(held)]
        same_trial = seen[:, None] // 1280 == np.unique(held) // 1280
        assert not (same_trial & (abs(seen[:, None] - np.unique(held)) <= 64 * margin)).any()
        assert len(seen) > 1200
        assert by != "listener" or not set(train.subjects) & set(test.subjects)
        n_tested += len(held)
    assert n_tested == 6 * 1280


def test_repeated_one_hot_features_are_held_out():
    rng = np.random.default_rng(0)
    classes = np.eye(4)[:, np.repeat(rng.integers(4, size=128), 6)]
    trials = dnn.Trials([make_raw(1e-5 * rng.normal(size=(4, 768)))] * 6, {"a": classes})
    with pytest.raises(ValueError, match="nothing left to train on"):
        next(dnn.StimulusSplit("trial").split(trials))
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials)
    assert abs(cv.scores["r"].mean()) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting", ["set_floatx('float64')", "set_dtype_policy('mixed_float16')", "torch"]
)
def test_keras_settings_of_the_user(setting):
    script = (
        "import mne_dnnencoder as dnn\n"
        "t, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=4, duration=20, sfreq=32,"
        " snr=0, kind='feature', rng=0)\n"
        "assert dnn.EncoderDNN(rng=0).fit(t).score(t) > 0.5\n"
        "dnn.EncoderDNN.paper(max_epochs=1).fit(t)\n"
    )
    if setting == "torch":
        env = os.environ | {"KERAS_BACKEND": "torch"}
        done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True)
        assert b"Set KERAS_BACKEND=tensorflow" in done.stderr.splitlines()[-1]
    else:
        kept = "assert keras.config.dtype_policy().name != 'float32'"
        script = f"import keras; keras.config.{setting}\n{script}{kept}"
        subprocess.run([sys.executable, "-c", script], check=True)
