"""Any decoder gets the same folds, and nothing that gives the answer away."""

from dataclasses import replace

import mne
import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose
from spoken_words import listen
from studies import make_raw

import mne_dnnencoder as dnn


def simulate(**options):
    small = {"n_listeners": 1, "duration": 20, "n_channels": 4, "sfreq": 64, "kind": "feature"}
    return dnn.datasets.simulate_trials(**small | {"rng": 0} | options)[0]


class PlainLeastSquares(dnn.AttentionDecoder):
    def fit(self, trials):
        return super().fit(trials)


class PlainCCA(dnn.CCADecoder):
    def fit(self, trials):
        return super().fit(trials)


def spoilt(trials):
    raws = [make_raw(x) for x in trials.get_data()]
    raws[1].annotations.append(3, 4, "BAD_move")
    heard = trials.stimuli
    heard[0]["unattended"] = dnn.Stimulus(heard[0]["unattended"].source, sfreq=64, delay=6.5)
    subjects = list(trials.to_data_frame()["subject"])
    return dnn.Trials(raws, heard, subject=subjects, on_mismatch="crop")


@pytest.mark.parametrize("plain", [PlainLeastSquares, PlainCCA])
@pytest.mark.parametrize(
    ("study", "options"),
    [
        ({"n_trials": 7}, {"step": 1, "windows": [3]}),
        ({"n_trials": 2}, {}),
        ({"n_trials": 4, "n_listeners": 2}, {}),
        ({"n_trials": 2, "n_listeners": 3}, {"split": "listener"}),
        (
            {"n_trials": 4, "kind": "audio", "duration": 8},
            {"noises": ["white"], "snrs": [-15], "corrupt": "both", "rng": 0},
        ),
    ],
    ids=["sliding", "time", "two listeners", "listener", "noise"],
)
def test_the_shortcut_equals_the_plain_loop(plain, study, options):
    trials = simulate(**study) if "kind" in study else spoilt(simulate(**study))
    fast, slow = (
        dnn.evaluate_attention(kind(), trials, **{"windows": [3, None]} | options)
        for kind in (plain.__base__, plain)
    )
    assert len(fast) >= 10
    pd.testing.assert_frame_equal(fast, slow, atol=1e-3)


@pytest.mark.parametrize("plain", [PlainLeastSquares, PlainCCA])
def test_several_predictors(plain):
    trials = listen(streams=("attended", "unattended"), seconds=15, n_bands=1, noise=0.5)
    late = [
        {name: replace(one, delay=-0.625) for name, one in own.items()} for own in trials.stimuli
    ]
    raws = [make_raw(x[:, 20:], 32) for x in trials.get_data()]
    trials, feature = dnn.Trials(raws, late, on_mismatch="crop"), ["envelope", "words"]
    fast, slow = (
        dnn.evaluate_attention(kind(feature=feature), trials, windows=[4])
        for kind in (plain.__base__, plain)
    )
    pd.testing.assert_frame_equal(fast, slow, atol=1e-3)
    assert fast["correct"].mean() > 0.8
    assert dnn.track_attention(plain(feature=feature).fit(trials[:3]), trials[3]).accuracy > 0.6
    assert dnn.evaluate_reconstruction(plain(feature=feature), trials, n_nulls=5)["p"][0] < 0.05


def test_several_plugins_get_noise():
    trials = simulate(kind="audio", n_trials=4, duration=8)
    decoder = dnn.AttentionDecoder(feature=["envelope", "onset"], alpha=0.1)
    table = dnn.evaluate_attention(decoder, trials, noises=["white"], snrs=[60])
    assert_allclose(table["r_attended"][1::2], table["r_attended"][::2], atol=1e-3)


def test_an_overridden_fit_is_called():
    class Broken(dnn.AttentionDecoder):
        def fit(self, trials):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        dnn.evaluate_attention(Broken(), simulate())


@pytest.mark.parametrize(("max_folds", "sizes"), [(None, [5] * 6), (3, [4] * 3), (9, [5] * 6)])
def test_trials_are_left_out_in_at_most_max_folds(max_folds, sizes):
    seen = []

    class Counting(dnn.UnsupervisedDecoder):
        def fit(self, trials):
            seen.append(len(trials))
            return super().fit(trials)

    table = dnn.evaluate_attention(Counting(max_folds=max_folds), simulate(n_trials=6))
    assert seen == sizes and table["trial"].tolist() == list(range(6))


class Picker(dnn.BaseDecoder):
    """Gives each talker the score of a rule that ignores the signals."""

    def __init__(self, rule=None):
        self.rule = rule

    def fit(self, trials):
        return self

    def decision_function(self, trials, *, window):
        scores = [[[self.rule(one, name)] for name in trials.streams] for one in trials]
        return [np.tile(own, round(2 / window)) for own in scores]


RULES = {
    "name": lambda trial, name: name == "attended",
    "position": lambda trial, name: name == trial.streams[0],
    "metadata": lambda trial, name: name in trial.metadata.to_numpy(),
    "table": lambda trial, name: "target" in trial.to_data_frame()[name][0],
    "file": lambda trial, name: "target" in str(trial.stimuli[0][name].samples.path),
    "repr": lambda trial, name: "target" in repr([(s := trial.stimuli[0][name]), s.key, s.source]),
    "channel": lambda trial, name: trial.stimuli[0][name].channel == 0,
    "start": lambda trial, name: trial.stimuli[0][name].start is None,
    "length": lambda trial, name: -trial.stimuli[0][name].samples.n_samples,
    "attention": lambda trial, name: name in trial.attention[0].values(),
}


@pytest.fixture(scope="module")
def telling(tmp_path_factory):
    """Trials in which everything but the signals says who is attended."""
    folder, rng, streams = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0), []
    for number in range(8):
        files = folder / f"target{number}.wav", folder / f"masker{number}.wav"
        for file, size in zip(files, (16_000, 32_000), strict=True):
            soundfile.write(file, rng.uniform(-0.5, 0.5, (size, 2)), 8000)
        target = dnn.Stimulus(files[0], channel=0, name=f"target {number}")
        streams.append((target, dnn.Stimulus(files[1], channel=1, start=1)))
    raws = [make_raw(1e-5 * rng.normal(size=(2, 128))) for _ in streams]
    return [
        dnn.Trials(
            raws,
            [dict(zip(names, pair, strict=True)) for pair in streams],
            metadata=pd.DataFrame({"who": [names[0]] * 8}),
            attention=attention,
        )
        for names, attention in ((["attended", "unattended"], None), (["anna", "ben"], "anna"))
    ]


@pytest.mark.parametrize("rule", RULES)
def test_picking_by_anything_but_the_signals_is_chance(telling, rule):
    picker, trials = Picker(RULES[rule]), telling[rule == "attention"]
    assert (np.array(picker.decision_function(trials, window=1)).argmax(1) == 0).all()
    assert dnn.evaluate_attention(picker, trials, windows=[1])["correct"].mean() == 0.5
    assert picker.fit(trials).score(trials) == 0.5


class Whole(dnn.AttentionDecoder):
    within_trials = False

    def decision_function(self, trials, *, window):
        assert np.isfinite(trials.get_data()).all()
        return super().decision_function(trials, window=window)


@pytest.mark.parametrize("split", ["trial", "listener"])
def test_a_decoder_can_keep_trials_whole(split):
    table = dnn.evaluate_attention(Whole(), simulate(n_trials=3, n_listeners=2), split=split)
    assert table["split"].str.endswith("trial").all() and len(table) == 6
    with pytest.raises(ValueError, match="one trial, but Whole leaves out whole trials"):
        dnn.evaluate_attention(Whole(), simulate(n_trials=1))


def test_sliding_windows():
    trials = simulate()
    exact, own = (kind().fit(trials[:4]) for kind in (dnn.AttentionDecoder, Whole))
    sliding = exact.predict(trials[5], window=10, step=2.5)
    assert list(sliding["start"]) == [0, 2.5, 5, 7.5, 10]
    assert_allclose(sliding["r_attended"][::4], exact.predict(trials[5], window=10)["r_attended"])
    cropped = own.predict(trials[5], window=10, step=2.5)
    assert_allclose(cropped["r_attended"], sliding["r_attended"], atol=0.02)
    disjoint, overlapping = (
        dnn.summarize_attention(dnn.evaluate_attention(exact, trials, windows=[5], step=step))
        for step in (None, 0.25)
    )
    assert overlapping["n_decisions"][0] == 6 * 61
    assert overlapping["chance_threshold"][0] > disjoint["chance_threshold"][0] - 0.05


def test_the_control_is_at_chance_and_own_decoders_are_tracked():
    trials = simulate(snr=-8, n_trials=8)
    table = dnn.evaluate_attention("least-squares", trials, windows=[2], control=True, rng=0)
    clean, control = dnn.summarize_attention(table).itertuples()
    assert control.accuracy < control.chance_threshold < clean.accuracy
    assert dnn.track_attention(Whole(alpha=0.1), trials).accuracy > 0.8


def test_a_split_holds_for_the_users_own_loop():
    trials = simulate(snr=-5, n_trials=2)
    for train, test in dnn.StimulusSplit(n_folds=2).split(trials):
        assert dnn.AttentionDecoder().fit(train).score(test) == 1
    with pytest.raises(TypeError, match="subclass of BaseDecoder"):
        dnn.evaluate_attention(mne.decoding.Scaler(), trials)
