import subprocess
import sys

import mne
import numpy as np
import pytest
import soundfile
from literal import LiteralNetwork
from mtrf.model import TRF
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from studies import HIGH_PASSES, dtu_score, dtu_trials, envelopes, make_raw, noise_raw, real_talkers
from threadpoolctl import threadpool_limits

import mne_dnnencoder as dnn
from mne_dnnencoder._encoding.paper.landmarks import Landmarks
from mne_dnnencoder._encoding.paper.nadam import Trainer


def simulate(**options):
    small = {
        "n_listeners": 2,
        "n_trials": 4,
        "n_channels": 8,
        "sfreq": 64,
        "kind": "feature",
        "rng": 0,
    }
    return dnn.datasets.simulate_trials(**small | options)


@pytest.fixture(scope="module")
def trials():
    return simulate(snr=-12, nonlinearity=0.5)[0]


@pytest.fixture(scope="module")
def network(trials):
    return dnn.EncoderDNN(rng=0).fit(trials)


def stacked(trials):
    return [np.vstack(list(features.values())) for features in trials.get_features()]


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("solver", ["lbfgs", "nadam"])
def test_the_papers_network_agrees_with_keras(solver):
    trials, _ = simulate(n_listeners=1, n_trials=2, duration=12, n_channels=84, sfreq=250, snr=-5)
    model = dnn.EncoderDNN(solver=solver, max_epochs=30, rng=0).fit(trials)
    literal = LiteralNetwork.like(model)
    assert model.n_parameters_ == literal.model.count_params() == 265_308
    z = (stacked(trials)[0].T - model.input_mean_) / model.input_sd_
    expected = (
        literal.forward(z.astype(np.float32)).numpy().T * model.output_gain_ * model.volts_[:, None]
    )
    assert relative(model.predict(trials)[0].get_data()[:, 149:], expected) < 1e-4


@pytest.mark.parametrize("with_landmarks", [True, False])
def test_nadam_gradients_agree_with_keras(trials, with_landmarks):
    inputs = stacked(trials)[0]
    z = (inputs - inputs.mean(1, keepdims=True)) / inputs.std(1, keepdims=True)
    eeg = trials.get_data()[0][:, 38:]
    block = z, (0.3 * eeg / eeg.std()).astype(np.float32), np.ones(eeg.shape[1])
    landmarks = Landmarks(z, z.min(1), z.max(1)) if with_landmarks else None
    trainer = Trainer(dnn.EncoderDNN()._keras_layers(2), (39, 8), landmarks, 0, 0.002)
    for _ in range(101):
        trainer.step(*block)
    other = trials.get_data()[4][:, 38:]
    block = z, (0.3 * other / other.std()).astype(np.float32), block[2]
    literal = LiteralNetwork(2, 8, 39)
    literal.set(*trainer.weights)
    *hidden, kernel, _ = literal.gradients(z.T.astype(np.float32), block[1].T)
    found = trainer.gradients(*block)
    tolerance = 0.05 if with_landmarks else 1e-3
    assert relative(found[0], np.concatenate([np.ravel(g) for g in hidden])) < tolerance
    assert (
        relative(found[1].reshape(20, 8, 39).transpose(0, 2, 1).reshape(20, -1), kernel) < tolerance
    )


@pytest.mark.slow
def test_fast_training_does_as_well_as_literal():
    trials, _ = simulate(n_listeners=1, n_trials=14, duration=30, snr=-10, nonlinearity=0.5)
    nadam, default = (dnn.EncoderDNN(solver=s, rng=0).fit(trials[:10]) for s in ("nadam", "auto"))
    blocks = [
        (
            ((x.T - nadam.input_mean_) / nadam.input_sd_).astype(np.float32),
            (eeg.T / nadam.volts_)[38:].astype(np.float32),
        )
        for x, eeg in zip(stacked(trials), trials.get_data(), strict=True)
    ]
    literal = LiteralNetwork(2, 8, 39).fit(blocks[:9], blocks[9:10])
    predicted = np.vstack([literal.forward(x) for x, _ in blocks[10:]])
    measured = np.vstack([y for _, y in blocks[10:]])
    r = np.corrcoef(predicted.T, measured.T).diagonal(8).mean()
    assert nadam.score(trials[10:]) == pytest.approx(r, rel=0.02)
    assert default.score(trials[10:]) > 0.99 * r
    assert len(nadam.history_) == nadam.best_epoch_ + 11
    assert nadam.history_["development"].idxmin() == nadam.best_epoch_


@pytest.mark.parametrize("encoder", [dnn.EncoderDNN(rng=0), dnn.EncoderTRF()], ids=repr)
@pytest.mark.parametrize("unequal", [False, True])
def test_click_response_is_the_planted_one(encoder, unequal):
    trials, truth = simulate(
        n_listeners=4,
        n_trials=8,
        sfreq=250,
        snr=-5,
        attend="first",
        talker_levels=(0, -6 * unequal),
        listener_variation=0,
    )
    if unequal:
        raws = [
            mne.io.RawArray(
                x + (i >= 24) * 4e-5 * np.random.default_rng(i).normal(size=x.shape), trials.info
            )
            for i, x in enumerate(trials.get_data())
        ]
        trials = dnn.Trials(raws, trials.stimuli, subject=list(trials.to_data_frame()["subject"]))
    model = clone(encoder).fit(trials)
    for stream, click in dnn.click_response(model).items():
        expected = truth.click_response(stream, *dnn.click_levels(model)[stream])
        assert np.corrcoef(click.data.ravel(), expected.data.ravel())[0, 1] > 0.9
        assert np.linalg.norm(click.data) == pytest.approx(np.linalg.norm(expected.data), rel=0.2)
    found, planted = (
        e["attended"].get_data("Cz")[0] for e in (dnn.click_response(model), truth.kernels)
    )
    for sign, span in ((1, slice(0, 25)), (-1, slice(15, 40)), (1, slice(30, 60))):
        assert abs((sign * found[span]).argmax() - (sign * planted[span]).argmax()) <= 1


@pytest.mark.parametrize(
    ("exponent", "snr", "least"), [(0.3, -18, 1.05), (1, -18, 0.97), (1, 20, 0.995)]
)
@pytest.mark.slow
def test_against_ridge_on_real_speech(real_data, exponent, snr, least):
    trials, _ = simulate(
        n_listeners=4,
        n_trials=3,
        duration=54,
        n_channels=16,
        snr=snr,
        nonlinearity=exponent,
        talkers=real_talkers(real_data),
    )
    r = (
        dnn.cross_validate_encoder(dnn.EncoderDNN(rng=0), trials)
        .scores.groupby("model")["r"]
        .mean()
    )
    assert r["network"] > least * r["ridge"]


@pytest.mark.parametrize("high_pass", HIGH_PASSES)
@pytest.mark.slow
def test_beats_ridge_on_real_eeg(real_data, high_pass):
    trials = dtu_trials(real_data, high_pass=high_pass)
    cv = dnn.cross_validate_encoder(dnn.EncoderDNN(rng=0), trials)
    assert dtu_score(cv, trials) > 1.1 * dtu_score(cv.ridge, trials)


def test_the_default_solver_minimises_log_cosh():
    """Artefacts locked to the stimulus drag least squares, but log-cosh little."""
    trials, truth = simulate(
        n_listeners=1, n_trials=8, snr=10, listener_variation=0, attention_sd=0
    )
    raws = []
    for index, (eeg, x) in enumerate(zip(trials.get_data(), stacked(trials), strict=True)):
        hit = np.random.default_rng(index).random(eeg.shape[1]) < 0.01
        raws.append(mne.io.RawArray(eeg + 0.1 * hit * np.roll(x[0] - x[0].mean(), 30), trials.info))
    errors = []
    for encoder in (dnn.EncoderDNN(rng=0), dnn.EncoderTRF()):
        model = encoder.fit(raws, trials.stimuli)
        expected = truth.click_response("attended", *dnn.click_levels(model)["attended"])
        errors.append(relative(dnn.click_response(model)["attended"].data, expected.data))
    assert errors[0] < 0.25 < 0.5 < errors[1]


def test_ridge_agrees_with_mtrfpy():
    x = np.array(envelopes(60))
    x[:, -50:] = x[:, :50] = 0
    x = x / x.std(1, keepdims=True)
    eeg = noise_raw(60).get_data() + 1e-5 * np.roll(x[0], 7)
    model = dnn.EncoderTRF(alpha=0, tmin=-0.125, tmax=0.25).fit(
        make_raw(eeg), {"a": x[0], "b": x[1]}
    )
    peer = TRF()
    peer.train([x.T[16:-8]], [eeg.T[16:-8]], 64, -0.125, 0.25, 0)
    assert relative(model.coef_, peer.weights.transpose(2, 0, 1) / 64) < 1e-6
    assert (
        relative(
            model.predict({"b": x[1], "a": x[0]}).get_data()[:, 20:-20]
            + eeg.mean(1, keepdims=True),
            peer.predict([x.T])[0].T[:, 20:-20],
        )
        < 1e-5
    )


@pytest.mark.parametrize(
    "encoder",
    [dnn.EncoderDNN(rng=0), dnn.EncoderDNN.paper(rng=0, max_epochs=3), dnn.EncoderTRF()],
    ids=repr,
)
def test_bad_spans_count_for_nothing(trials, encoder):
    results = []
    for filling in (0, 1e3):
        raws = [mne.io.RawArray(x, trials.info) for x in trials[:3].get_data()]
        for raw in raws:
            raw.annotations.append([7, 55], [4, 2], "BAD_x")
            raw._data[:, 448:704] = raw._data[:, 3520:3648] = filling
        own = dnn.Trials(raws, trials[:3].stimuli)
        results.append(clone(encoder).fit(own).score(own))
    assert results[0] == results[1]


def test_sixteen_bands():
    rng = np.random.default_rng(0)
    bands = np.array([e for seed in range(16) for e in envelopes(240, seed=seed)]).reshape(
        2, 16, -1
    )
    drive = np.exp(-((np.arange(16) - 5) ** 2) / 8) @ bands[0]
    eeg = np.outer([1, -1, 0.5, 2], np.convolve(drive, np.hanning(9))[: len(drive)])
    raw = make_raw(1e-4 * (eeg + 3 * eeg.std(1, keepdims=True) * rng.normal(size=eeg.shape)))
    cv = dnn.cross_validate_encoder(
        dnn.EncoderDNN(rng=0, tmax=0.25), raw, {"a": bands[0], "b": bands[1]}, n_folds=3
    )
    r = cv.scores.groupby("model")["r"].mean()
    assert r["network"] > 0.97 * r["ridge"] > 0.2
    clicks = dnn.click_response(cv)
    assert clicks["a"].data[3].argmax() == 4
    assert np.abs(clicks["b"].data).max() < 0.3 * clicks["a"].data.max()


@pytest.mark.slow
def test_seeds_and_saved_models(trials, network, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # rounding depends on the number of threads
    refitted = clone(network).fit(trials)
    with threadpool_limits(1):
        prediction = network.predict(trials[0])[0].get_data()
        assert_array_equal(refitted.predict(trials[0])[0].get_data(), prediction)
    assert (
        relative(dnn.EncoderDNN(rng=1).fit(trials).hidden_weights_, network.hidden_weights_) > 0.1
    )
    network.save(tmp_path / "model.npz")
    np.save(tmp_path / "inputs.npy", stacked(trials)[0])
    script = (
        "import numpy as np, mne_dnnencoder as dnn; a, b = np.load('inputs.npy');"
        "raw = dnn.read_encoder('model.npz').predict({'unattended': b, 'attended': a});"
        "np.save('outputs.npy', raw.get_data())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    )
    assert done.stderr == b""
    assert_array_equal(np.load(tmp_path / "outputs.npy"), prediction)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        network.save(tmp_path / "model.npz")
    whole = (tmp_path / "model.npz").read_bytes()
    np.savez(tmp_path / "other.npz", weights=[1])
    for content in (whole[:-200], b"", b"not a model", (tmp_path / "other.npz").read_bytes()):
        (tmp_path / "bad.npz").write_bytes(content)
        with pytest.raises(ValueError, match="cut off, damaged or from another program"):
            dnn.read_encoder(tmp_path / "bad.npz")


def test_cross_validation_round_trip(trials, tmp_path):
    cv = dnn.cross_validate_encoder(
        dnn.EncoderDNN(rng=0), trials, n_folds=2, n_repeats=2, control=True
    )
    assert len(cv.scores) == 3 * 2 * 2 * 8
    r = cv.scores.groupby("model")["r"].mean()
    assert abs(r["control"]) < 0.02 < 0.15 < r["ridge"]
    cv.save(tmp_path / "cv.npz")
    back = dnn.read_cross_validation(tmp_path / "cv.npz")
    assert back.scores.equals(cv.scores)
    predicted = np.hstack([raw.get_data()[:, 38:] for raw in back.predict(trials)[:2]])
    measured = np.hstack([(x - x.mean(1, keepdims=True))[:, 38:] for x in trials[:2].get_data()])
    own = cv.scores.query("model == 'network' and subject == '01' and fold == 0")
    assert_allclose(own["r"], np.corrcoef(predicted, measured).diagonal(8), atol=1e-5)
    assert_array_equal(
        dnn.click_response(back.control)["attended"].data,
        dnn.click_response(cv.control)["attended"].data,
    )
    with pytest.raises(ValueError, match="not the trials"):
        back.predict(trials[::-1])


def test_results_are_at_home_in_mne(trials, network, tmp_path):
    clicks = dnn.click_response(network)
    click = clicks["attended"]
    assert type(click) is mne.EvokedArray
    click.plot(show=False)
    click.plot_joint(show=False)
    click.plot_topomap(show=False)
    click.plot_topo(show=False)
    mne.viz.plot_compare_evokeds(clicks, picks="Cz", show=False)
    dnn.response_spectrum(network, trials)["attended"].plot_topomap({"5 Hz": 5}, show=False)
    own = [
        dnn.click_response(m)["attended"]
        for m in dnn.fit_listeners(dnn.EncoderTRF(), trials).values()
    ]
    assert np.corrcoef(mne.grand_average(own).data.ravel(), click.data.ravel())[0, 1] > 0.9
    click.save(tmp_path / "click-ave.fif")
    back = mne.read_evokeds(tmp_path / "click-ave.fif")[0]
    assert_allclose(back.data, click.data, rtol=1e-6)
    assert back.info["description"] == click.info["description"]


def test_from_brainvision_and_wav_files(tmp_path):
    study, _ = simulate(n_listeners=1, duration=15, kind="audio", snr=0)
    raw = mne.io.RawArray(np.hstack(study.get_data()), study.info)
    raw.set_annotations(mne.Annotations(15.0 * np.arange(4), 0, "Stimulus/S  1"))
    mne.export.export_raw(tmp_path / "eeg.vhdr", raw, verbose="error")
    for number, streams in enumerate(study.stimuli):
        for name, stimulus in streams.items():
            soundfile.write(
                tmp_path / f"{name}{number}.wav", stimulus.read(0, 240_000)[0], 16_000, "FLOAT"
            )

    raw = mne.io.read_raw_brainvision(tmp_path / "eeg.vhdr").set_montage("spherical_1005")
    events, _ = mne.events_from_annotations(raw)
    heard = [{s: tmp_path / f"{s}{i}.wav" for s in ("attended", "unattended")} for i in range(4)]
    trials = dnn.preprocess(dnn.Trials(raw, heard, events=events))
    assert dnn.EncoderDNN(rng=0).fit(trials[:3]).score(trials[3]) > 0.4


def test_scikit_learn_and_awkward_channels(trials):
    raws = [
        mne.io.RawArray(x * (np.arange(8) > 0)[:, None], trials.info) for x in trials[:4].get_data()
    ]
    search = GridSearchCV(dnn.EncoderTRF(alpha=1), {"tmax": [0.02, 0.4]}, cv=2).fit(
        raws, trials[:4].stimuli
    )
    assert search.best_params_ == {"tmax": 0.4}
    model = dnn.EncoderDNN(rng=0).fit(raws, trials[:4].stimuli)
    assert not dnn.click_response(model)["attended"].data[0].any()
    assert model.score(raws, trials[:4].stimuli) > 0.15
    with pytest.raises(ValueError, match='probably unit="uV"'):
        dnn.EncoderTRF().fit(make_raw(1e6 * trials.get_data()[0]), trials.stimuli[0])


def test_errors(trials, network):
    raw = mne.io.RawArray(trials.get_data()[0], trials.info)
    a, b = stacked(trials)[0]
    for call, message in [
        (
            lambda: network.score(raw.copy().drop_channels("Cz"), trials.stimuli[0]),
            r"needs the channels \['Cz'\]",
        ),
        (lambda: network.score(raw.copy().resample(128), trials.stimuli[0]), "works at 64 Hz"),
        (lambda: network.predict({"attended": a}), "needs the streams"),
        (
            lambda: network.predict({"attended": a, "unattended": b[:99]}),
            "lengths in seconds differ",
        ),
        (lambda: dnn.EncoderDNN(tmax=600).fit(trials), "Times are in seconds"),
        (lambda: dnn.EncoderDNN(learning_rate=0.1).fit(trials), 'only with solver="nadam"'),
        (lambda: dnn.EncoderDNN(feature="onset").fit(trials), "needs audio"),
        (lambda: dnn.EncoderTRF().fit(raw, {"a": a, "b": 0 * b}), "'b' is constant"),
        (lambda: dnn.EncoderDNN().predict(trials), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
