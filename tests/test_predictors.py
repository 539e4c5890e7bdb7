"""Several predictors for each talker: banded ridge, responses, and what each explains."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from spoken_words import PREDICTORS, distinct_bands, drawn, kernel, listen, talker
from studies import make_raw, noise_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._encoding import training_set
from mne_dnnencoder._pipeline import predictors as step
from mne_dnnencoder._pipeline.settings import Settings


@pytest.fixture(scope="module")
def trials():
    return listen(n_trials=8, n_bands=4)


def similarity(evoked, name):
    return np.corrcoef(evoked.data.mean(0), kernel(name, evoked.info["sfreq"]))[0, 1]


def test_weights_agree_with_an_explicit_lag_matrix():
    trials = listen(n_trials=1, seconds=60, n_bands=3, streams=("attended", "unattended"))
    alpha = {"envelope": 0.01, "words": 3.0, "surprisal": 0.2, "spectrogram": 500.0}
    lags = {"tmin": {"words": -0.125}, "tmax": {"surprisal": 0.75, "spectrogram": 0.25}}
    model = dnn.EncoderTRF(feature=PREDICTORS, alpha=alpha, **lags).fit(trials)
    x, y = np.vstack([*trials.get_features(PREDICTORS)[0].values()]), trials.get_data()[0]
    names, used = (PREDICTORS + ["spectrogram"] * 2) * 2, np.arange(24, 1920 - 4)
    limits = {"envelope": (0, 19), "words": (-4, 19), "surprisal": (0, 24), "spectrogram": (0, 8)}
    columns = [
        (k, lag) for k, n in enumerate(names) for lag in range(limits[n][0], limits[n][1] + 1)
    ]
    sd = x[:, used].std(1)
    matrix = np.array([x[k, used - lag] / sd[k] for k, lag in columns])
    matrix -= matrix.mean(1, keepdims=True)
    gram = matrix @ matrix.T
    penalties = np.diag([alpha[names[k]] for k, _ in columns]) * gram.diagonal().mean()
    expected = np.zeros_like(model.coef_)
    for (k, lag), weights in zip(
        columns, np.linalg.solve(gram + penalties, matrix @ y[:, used].T), strict=True
    ):
        expected[:, k, lag + 4] = weights / sd[k]
    assert_allclose(model.coef_, expected, atol=1e-6 * np.abs(expected).max())
    assert model.alpha_ == alpha


def test_planted_responses_are_recovered_and_a_useless_predictor_is_cheap(trials, tmp_path):
    model = dnn.EncoderTRF(feature=PREDICTORS).fit(trials[:6])
    for name in PREDICTORS[:3]:
        assert similarity(dnn.click_response(model, feature=name)["attended"], name) > 0.9
    lean = dnn.EncoderTRF(feature=PREDICTORS[:3]).fit(trials[:6])
    assert model.score(trials[6:]) > 0.97 * lean.score(trials[6:])
    assert model.alpha_["spectrogram"] > 10 * model.alpha_["envelope"]
    assert_allclose(
        dnn.click_response(model, feature="words")["attended"].data, model.coef_[:, 1], atol=1e-15
    )
    assert list(dnn.band_responses(model, feature="spectrogram")["attended"]) == [0, 1, 2, 3]
    model.save(tmp_path / "model.npz")
    assert dnn.read_encoder(tmp_path / "model.npz").score(trials[7]) == model.score(trials[7])
    with pytest.raises(ValueError, match="Did you mean 'words'"):
        dnn.click_response(model, feature="word")


def test_rebuilding_the_folds_changes_nothing(trials, monkeypatch):
    kept = dnn.EncoderTRF(feature=PREDICTORS).fit(trials[:2])
    monkeypatch.setattr(training_set, "_MOST_KEPT", 0)
    assert_array_equal(dnn.EncoderTRF(feature=PREDICTORS).fit(trials[:2]).coef_, kept.coef_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature": ["envelope", "word"]}, "Did you mean 'words'"),
        ({"feature": ["words", "words"]}, "one name"),
        ({"feature": ["words", "gammatone"]}, "needs audio"),
        ({"feature": PREDICTORS, "tmax": {"word": 0.8}}, "key of tmax"),
        ({"feature": PREDICTORS, "alpha": {"word": 1}}, "key of alpha"),
    ],
)
def test_wrong_names_are_refused(trials, options, message):
    with pytest.raises(ValueError, match=message):
        dnn.EncoderTRF(**options).fit(trials[:1])


def test_plugins_with_parameters_and_events_of_one_talker_alone(tmp_path):
    rng = np.random.default_rng(0)
    sounds = [dnn.Stimulus(rng.normal(size=160_000), sfreq=8000) for _ in range(2)]
    streams = {"a": {"audio": sounds[0], "words": talker(rng, 20, 64)["words"]}, "b": sounds[1]}
    feature = {"bands": dnn.Spectrogram(2, fmax=3000), "onsets": "words"}
    model = dnn.EncoderTRF(feature=feature, tmax=0.1).fit(noise_raw(), streams)
    assert model.bands_ == {"a": 3, "b": 2}
    assert list(dnn.click_response(model, feature="onsets")) == ["a"]
    assert_allclose(list(dnn.band_responses(model)["b"]), [100, 3000])
    model.save(tmp_path / "model.npz")
    read = dnn.read_encoder(tmp_path / "model.npz")
    assert_array_equal(read.predict(streams).get_data(), model.predict(streams).get_data())


def test_all_sources_are_held_out_with_their_talker():
    """The same story twice, with the same noise: a leak would predict it."""
    sources, raw = talker(np.random.default_rng(0), 60, 64), noise_raw(60)
    words = {name: sources[name] for name in ("words", "surprisal")}
    for own in (sources, words):
        twice = dnn.Trials([raw, raw], {"attended": own})
        for train, test in dnn.StimulusSplit(n_folds=2).split(twice):
            shown = [np.isfinite(part.get_data()).any((0, 1)) for part in (train, test)]
            assert shown[0].any() and not (shown[0] & shown[1]).any()


@pytest.mark.parametrize("as_array", [False, True])
def test_embeddings_are_reduced_within_the_training_folds(as_array, tmp_path):
    rng = np.random.default_rng(0)
    sources = talker(rng, 120, 32)
    onsets, direction = sources["words"].onsets, rng.normal(size=300)
    vectors = sources["surprisal"].values * direction + rng.normal(size=(len(onsets), 300))
    vectors[onsets > 100, 0] += 1000 * rng.normal(size=(onsets > 100).sum())
    embedding = dnn.StimulusEvents(onsets, values=vectors)
    if as_array:
        embedding = np.zeros((300, 3840))
        embedding[:, np.round(onsets * 32).astype(int)] = vectors.T
    eeg = np.convolve(drawn(sources, "surprisal", 32), kernel("surprisal", 32))[:3840]
    raw = make_raw(1e-6 * (eeg + rng.normal(size=(2, 3840))), 32.0)
    trials = dnn.Trials(raw, {"attended": {"envelope": sources["envelope"], "gpt": embedding}})
    encoder = dnn.EncoderTRF(feature=["envelope", dnn.Reduced("gpt", 2)])
    cv = dnn.cross_validate_encoder(encoder, trials, control=True)
    loadings = [abs(model.components_["gpt"][0, 0]) for model in cv.models]
    assert min(loadings[:4]) > 0.99 and loadings[4] < 0.2  # the last fold never saw that row vary
    assert (cv.scores.query("model == 'ridge' and fold < 4")["r"] > 0.8).all()
    (last,) = cv.predict()
    assert_allclose(last.get_data()[:, -99:], cv.models[4].predict(trials)[0].get_data()[:, -99:])
    cv.models[0].save(tmp_path / "model.npz")
    assert dnn.read_encoder(tmp_path / "model.npz").score(trials) == cv.models[0].score(trials)
    assert dnn.EncoderTRF(feature="gpt", alpha=1, tmax=0.1).fit(trials).bands_ == {"attended": 32}


def test_listeners_keep_the_size_of_responses_in_unlike_units():
    trials = listen(n_listeners=2, noise=0.3, streams=("attended", "unattended"), n_bands=2)
    encoder = dnn.EncoderTRF(feature=PREDICTORS, tmax={"spectrogram": 0.3})
    models = dnn.fit_listeners(encoder, trials)
    unshrunk = dnn.EncoderTRF(feature=PREDICTORS[:3], alpha=1e-6).fit(trials)
    for name in PREDICTORS[:3]:
        levels = dnn.click_levels(unshrunk, feature=name)
        found, true = (
            dnn.click_response(m, feature=name, levels=levels)["attended"].data
            for m in (models, unshrunk)
        )
        assert 0.8 < np.vdot(found, true) / np.vdot(true, true) < 1.1
    assert not models["01"].coef_[:, 3:5, 11:].any()
    cv = dnn.cross_validate_encoder(encoder, trials, control=True, n_folds=2)
    r = cv.scores.groupby("model")["r"].mean()
    assert r["ridge"] > 0.9 and abs(r["control"]) < 0.1


@pytest.mark.parametrize("pooled", [False, True])
def test_unique_variance_finds_what_was_planted(pooled):
    trials = listen(n_listeners=2, gains=(1, 0, 1), n_bands=2)
    encoder = dnn.EncoderTRF(feature=["envelope", "surprisal", "spectrogram"])
    table = dnn.unique_variance(encoder, trials, pooled=pooled, n_folds=3, rng=0).set_index(
        "feature"
    )
    planted, useless = table.loc[["envelope", "surprisal"]], table.loc["spectrogram"]
    assert (planted[["p", "group_p"]] < 0.05).all(axis=None) and (useless["group_p"] > 0.05).all()
    assert (useless["delta_r"].abs() < 0.003).all()
    own = trials if pooled else trials[:4]
    r = []
    # The onsets of surprisal are in both models of delta_r.
    reduced = ["envelope", "spectrogram", "words"]
    for feature in (encoder.feature, [*encoder.feature, "words"], reduced):
        cv = dnn.cross_validate_encoder(dnn.EncoderTRF(feature=feature), own, n_folds=3)
        predicted = np.hstack([raw.get_data()[:, 19:] for raw in cv.predict()[:4]])
        eeg = np.hstack([(x - x.mean(1, keepdims=True))[:, 19:] for x in own[:4].get_data()])
        r.append(np.corrcoef(predicted, eeg).diagonal(4).mean())
    assert_allclose(
        table.loc["surprisal", ["r", "delta_r"]].iloc[0], [r[0], r[1] - r[2]], atol=1e-5
    )


def test_a_copy_of_another_predictor_adds_nothing(trials):
    encoder = dnn.EncoderTRF(feature={"envelope": "envelope", "copy": "envelope"})
    table = dnn.unique_variance(encoder, trials[:3], n_folds=2, rng=0)
    assert (table["p"] == 1).all() and (table["delta_r"].abs() < 0.01 * table["r"]).all()


def test_tracking_is_found_in_the_listener_who_has_it():
    following, deaf = listen(noise=4), listen(gains=(0, 0, 0))
    subjects = ["01"] * 4 + ["02"] * 4
    raws = [make_raw(x, 32.0) for x in following.get_data() + deaf.get_data()]
    trials = dnn.Trials(raws, following.stimuli * 2, subject=subjects)
    for pooled in (False, True):
        table = dnn.evaluate_tracking(dnn.EncoderTRF(), trials, pooled=pooled, rng=0)
        assert table["p"][0] < 0.001 < table["p"][1] and table["r"][0] > 0.1


@pytest.mark.slow
def test_the_network_keeps_up_with_ridge_on_distinct_bands():
    trials = distinct_bands()
    network, ridge = (
        m.fit(trials[:4]).score(trials[4]) for m in (dnn.EncoderDNN(rng=0), dnn.EncoderTRF())
    )
    assert network > 0.99 * ridge > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["dense", "adaptive"])
def test_networks_take_several_predictors(architecture, tmp_path):
    trials = listen(n_listeners=2, streams=("attended", "unattended"), noise=1)
    options = {"feature": PREDICTORS[:3], "tmax": {"envelope": 0.35}}
    encoder = dnn.EncoderDNN(architecture=architecture, max_epochs=2, rng=0, **options)
    models = dnn.fit_listeners(encoder, trials)
    encoder.fit(trials[[0, 1, 2, 4, 5, 6]])
    for model in (encoder, models):
        for name in ("words", "surprisal"):
            assert similarity(dnn.click_response(model, feature=name)["attended"], name) > 0.9
    ridge = dnn.EncoderTRF(**options).fit(trials[[0, 1, 2, 4, 5, 6]])
    assert encoder.score(trials[3]) > 0.98 * ridge.score(trials[3])
    encoder.save(tmp_path / "model.npz")
    assert dnn.read_encoder(tmp_path / "model.npz").score(trials[3]) == encoder.score(trials[3])
    if architecture == "dense":
        click = dnn.click_response(encoder)["attended"].data
        assert np.abs(click[:, 12:]).max() < 1e-4 * np.abs(click).max()


def test_onsets_of_a_ready_made_envelope_are_those_of_its_audio():
    rng = np.random.default_rng(0)
    sound = np.repeat(talker(rng, 20, 64)["envelope"], 125) * rng.normal(size=160_000)
    heard = dnn.Trials(noise_raw(), {"a": dnn.Stimulus(sound, sfreq=8000)})
    given = dnn.Trials(noise_raw(), heard.get_features())
    found, true = (own.get_features(["onset"])[0]["a"][0, 9:-9] for own in (given, heard))
    assert_allclose(found, true, atol=0.01 * true.max())


@pytest.mark.slow
def test_unique_variance_of_a_network():
    encoder = dnn.EncoderDNN(feature=["envelope", "surprisal"], max_epochs=1, rng=0)
    table = dnn.unique_variance(encoder, listen(gains=(1, 0, 1)), n_folds=2)
    assert (table["delta_r"] > 0.01).all() and (table["p"] < 0.01).all()


def test_figures_and_report(trials):
    sound = dnn.Stimulus(np.random.default_rng(0).normal(size=160_000), sfreq=8000)
    model = dnn.EncoderTRF(feature=dnn.Spectrogram(2, fmax=3000)).fit(noise_raw(), {"a": sound})
    panel = dnn.viz.plot_strf(model, channel=model.info_["ch_names"][0], show=False).axes[0]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["100", "3000"]
    steps = np.diff(dnn.click_levels(model)["a"], axis=0).T
    assert_allclose(panel.images[0].get_array(), 1e6 * model.coef_[0] * steps, atol=1e-9)
    encoder = dnn.EncoderTRF(feature=["envelope", "surprisal", "spectrogram"]).fit(trials[:2])
    tables = [
        test(encoder, trials[:2], n_folds=2)
        for test in (dnn.unique_variance, dnn.evaluate_tracking)
    ]
    page = "".join(dnn.make_report(encoder, *tables).html)
    for text in (
        "Unique contributions",
        "Response to spectrogram",
        "EEG significantly better than mismatched speech",
        "Hemerik J",
    ):
        assert text in page


def test_a_listener_who_heard_one_talker_has_no_rows_of_the_other():
    both = listen(n_listeners=2, n_trials=2, streams=("attended", "unattended"), n_bands=1)
    alone = [own | {"unattended": np.zeros(1440)} for own in both[2:].get_features()]
    raws = [make_raw(x, 32.0) for x in both.get_data()]
    trials = dnn.Trials(raws, both[:2].get_features() + alone, subject=[*"aabb"])
    table = dnn.unique_variance(dnn.EncoderTRF(), trials, n_folds=2, rng=0)
    assert (table["subject"] + table["stream"]).tolist() == [
        "aattended",
        "aunattended",
        "battended",
    ]
    assert table["delta_r"][2] == table["r"][2] > 0.1
    assert (dnn.evaluate_tracking(dnn.EncoderTRF(), trials, n_folds=2)["p"] < 0.01).all()


def test_a_run_tests_the_words_beside_its_stimuli(tmp_path):
    given = listen(n_trials=2, seconds=30, sfreq=128.0, n_bands=1)
    trials = dnn.read_trials(dnn.write_bids(given, tmp_path / "study"))
    settings = Settings.of(feature=["envelope", "surprisal"], folds=2)
    step.check(settings, trials)
    tracking, unique = step.analyse(settings, trials, 1, tmp_path)
    assert tracking["p"].item() < 0.01 and unique["feature"].tolist() == settings.feature
    with pytest.raises(ValueError, match="Did you mean 'words'"):
        step.check(Settings.of(feature=["envelope", "word"]), trials)
