import subprocess
import sys

import mne
import numpy as np
import pytest
from mtrf.model import TRF
from numpy.testing import assert_allclose
from scipy import signal, stats
from sklearn.base import clone
from studies import dtu_trials, envelopes, make_raw, noise_raw, real_talkers

import mne_dnnencoder as dnn

PLAIN = {"l_freq": None, "h_freq": None, "standardize": False}


@pytest.fixture(scope="module")
def study():
    return dnn.datasets.simulate_trials(
        n_listeners=3, n_trials=6, duration=30, n_channels=12, sfreq=128, snr=-13, rng=0
    )[0]


def random_trials(lengths, seed=0):
    rng = np.random.default_rng(seed)
    eegs = [rng.normal(0.3, size=(5, n)) for n in lengths]
    references = [np.roll(eeg[0], -4) + rng.normal(1, size=eeg.shape[1]) for eeg in eegs]
    streams = [{"attended": x, "unattended": rng.normal(size=len(x))} for x in references]
    return [make_raw(1e-5 * eeg) for eeg in eegs], streams


def lagged(eeg, lags):
    padded = np.pad(eeg, [(0, 0), (50, 50)])
    return np.hstack([np.roll(padded, -lag, 1)[:, 50:-50].T for lag in lags])


def explicit_fit(design, target, alpha):
    centred = design - design.mean(0)
    gram = centred.T @ centred
    weights = np.linalg.solve(
        gram + alpha * gram.diagonal().mean() * np.eye(len(gram)), centred.T @ target
    )
    return weights, target.mean() - design.mean(0) @ weights


def test_agrees_with_mtrfpy():
    raws, streams = random_trials([700, 900, 800, 600])
    decoder = dnn.AttentionDecoder(alpha=0.3, **PLAIN).fit(raws[:3], streams[:3])
    design = np.vstack([lagged(raw.get_data(), range(17)) for raw in raws[:3]])
    # mTRFpy averages the trials' covariances, and multiplies lambda by the rate.
    penalty = 0.3 * design.var(0).mean() * len(design) / 3 / 64
    peer = TRF(direction=-1)
    eegs = [raw.get_data().T for raw in raws]
    peer.train([s["attended"][:, None] for s in streams[:3]], eegs[:3], 64, 0, 0.25, penalty)
    expected = peer.predict(response=eegs[3:])[0][:, 0]
    assert_allclose(decoder.reconstruct(raws[3]), expected, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize("alpha", [1e-3, "auto"])
def test_iterating_decodes_as_factoring_does(alpha, monkeypatch):
    options = {"n_listeners": 1, "duration": 30, "n_channels": 40, "sfreq": 64, "kind": "feature"}
    trials = dnn.preprocess(dnn.datasets.simulate_trials(snr=-20, rng=0, **options)[0])
    decoder, results = dnn.AttentionDecoder(alpha=alpha), []
    for most in (0, np.inf):
        monkeypatch.setattr("mne_dnnencoder._numerics.lagged_ridge._MOST_FACTORED", most)
        table = dnn.evaluate_attention(decoder, trials, windows=[5])
        results.append((table["r_attended"], clone(decoder).fit(trials).coef_))
    for iterated, factored in zip(*results, strict=True):
        assert not np.array_equal(iterated, factored)
        assert_allclose(iterated, factored, atol=1e-6 * np.abs(factored).max())


@pytest.mark.parametrize("method", ["pooled", "averaged"])
def test_leave_one_out_agrees_with_a_lag_matrix(method):
    raws, streams = random_trials([700, 900, 800, 640, 1000, 750, 690])
    raws[1].annotations.append(3, 1.5, "BAD_move")
    raws[1]._data[:, 192:288] = np.nan
    lags = range(-3, 17)
    designs = [lagged(raw.get_data(), lags) for raw in raws]
    masks = [np.isfinite(design).all(1) for design in designs]
    rows = [(d[m], s["attended"][m]) for d, s, m in zip(designs, streams, masks, strict=True)]
    decoder = dnn.AttentionDecoder(tmin=-3 / 64, alpha=0.1, method=method, **PLAIN)
    table = dnn.evaluate_attention(decoder, raws, streams)
    for held, (design, target) in enumerate(rows):
        others = rows[:held] + rows[held + 1 :]
        if method == "pooled":
            weights = explicit_fit(*map(np.concatenate, zip(*others, strict=True)), 0.1)[0]
        else:
            each = [explicit_fit(*one, 0.1)[0] for one in others]
            weights = np.average(each, 0, [len(y) for _, y in others])
        assert table["r_attended"][held] == pytest.approx(
            np.corrcoef(design @ weights, target)[0, 1], abs=1e-9
        )
    if method == "pooled":
        weights, intercept = explicit_fit(*map(np.concatenate, zip(*rows, strict=True)), 0.1)
        found = decoder.fit(raws, streams).reconstruct(raws[1])
        assert_allclose(found, designs[1] @ weights + intercept, atol=1e-9)


@pytest.mark.parametrize(
    ("window", "correct", "count"),
    [(1, 5430, 9741), (5, 1236, 1938), (10, 657, 969), (30, 263, 323), (60, 131, 153)],
)
def test_decisions_on_real_reconstructions(real_data, window, correct, count):
    with np.load(real_data / "reconstructions" / "two-talkers.npz") as data:
        talkers = {name: data[name] for name in ("unattended", "attended")}
        tables = [
            dnn.decide_attention(row, talkers, 125, window=window)
            for row in data["reconstructions"]
        ]
    decisions = np.concatenate([table["attended"] for table in tables])
    assert ((decisions == "attended").sum(), len(decisions)) == (correct, count)


def test_mesd():
    curve = [1, 5, 10, 20, 30, 60], [0.53, 0.61, 0.69, 0.76, 0.84, 0.90]
    assert dnn.mesd(*curve).seconds == pytest.approx(49.52860783, abs=1e-8)
    assert dnn.mesd(*curve, min_states=10).seconds == pytest.approx(74.88432823, abs=1e-8)
    assert dnn.mesd([2, 4], [1, 1]).seconds == pytest.approx(6)  # three sure steps
    assert np.isfinite(dnn.mesd([1, 10], [0.45, 0.8]).seconds)
    with pytest.raises(ValueError, match="between 0 and 1"):
        dnn.mesd([1, 2], [60, 80])


@pytest.mark.slow
def test_every_real_listener_is_reconstructed(real_data):
    table = dnn.evaluate_attention(dnn.AttentionDecoder(), dtu_trials(real_data, rival=True))
    assert set(table.attrs["split"].values()) == {"stimulus time"}
    assert (table.groupby("subject")["r_attended"].mean() > 0.05).all()


def test_repeated_stimulus_does_not_leak():
    # EEG that repeats with the stimulus but does not follow it can only be memorised.
    a, b = envelopes(12)
    shared = noise_raw(12, n_channels=32).get_data()
    raws = [
        make_raw(shared + 0.1 * noise_raw(12, n_channels=32, seed=s).get_data())
        for s in range(1, 7)
    ]
    trials = dnn.Trials(raws, {"attended": a, "unattended": b}, subject=list("AAABBB"))
    r = {
        split: dnn.evaluate_attention(dnn.AttentionDecoder(alpha=0.01), trials, split=split)[
            "r_attended"
        ].mean()
        for split in ("paper", "trial", "listener")
    }
    assert r["paper"] > 0.8
    assert max(r["trial"], r["listener"]) < 0.2


def test_alpha_is_chosen_without_the_test_trial():
    raws, streams = random_trials([600] * 8)
    first = dnn.evaluate_attention(dnn.AttentionDecoder(), raws, streams).attrs["alphas"]["01"]
    raws[0] = make_raw(raws[0].get_data() * [[1e3], [1], [1], [1e-3], [1]])
    second = dnn.evaluate_attention(dnn.AttentionDecoder(), raws, streams).attrs["alphas"]["01"]
    assert first[0] == second[0]
    assert first != second


@pytest.mark.slow
def test_accuracy_falls_with_snr_at_any_audio_rate(real_data):
    trials, _ = dnn.datasets.simulate_trials(
        n_trials=8,
        duration=20,
        n_channels=16,
        sfreq=64,
        snr=-20,
        talkers=real_talkers(real_data),
        rng=0,
    )
    faster = [
        {
            n: dnn.Stimulus(
                signal.resample_poly(s.read(0, 320_000)[0], 3, 1), sfreq=48_000, kind="audio"
            )
            for n, s in own.items()
        }
        for own in trials.stimuli[:16]
    ]
    copies = dnn.Trials(
        [make_raw(x) for x in trials.get_data()],
        faster * 2,
        subject=list(trials.to_data_frame()["subject"]),
    )
    options = {
        "windows": [5],
        "noises": ["white", "speech-shaped"],
        "snrs": [30, -10, -30],
        "rng": 0,
    }
    table, other = (
        dnn.evaluate_attention(dnn.AttentionDecoder(), t, **options) for t in (trials, copies)
    )
    accuracy = table.groupby(["reference", "snr"])["correct"].mean()
    clean = accuracy["clean", np.inf]
    assert 0.8 < clean < 0.97
    for noise in options["noises"]:
        assert accuracy[noise, 30] == pytest.approx(clean, abs=0.02)
        assert accuracy[noise, 30] > accuracy[noise, -10] - 0.02 > accuracy[noise, -30] - 0.04
        assert accuracy[noise, -30] < 0.62
    assert_allclose(other["r_attended"], table["r_attended"], atol=0.02)
    assert dnn.snr_threshold(table, 0.7)["snr"].between(-30, 30).all()


def test_unrelated_eeg_decodes_at_chance(study):
    raws = [noise_raw(30, 128, 12, seed) for seed in range(len(study))]
    table = dnn.evaluate_attention(dnn.AttentionDecoder(), raws, study.stimuli, windows=[2])
    assert stats.binomtest(int(table["correct"].sum()), len(table)).pvalue > 0.01


def test_the_envelopes_shortcut_changes_nothing(study):
    def slow(audio, audio_sfreq, sfreq):
        return dnn._stimuli.features.envelope(audio, audio_sfreq, sfreq)

    options = {"windows": [10], "noises": ["babble"], "snrs": [-5, 5], "rng": 1}
    tables = [
        dnn.evaluate_attention(dnn.AttentionDecoder(feature=f), study[:4], **options)
        for f in ("envelope", slow)
    ]
    assert_allclose(tables[0]["r_attended"], tables[1]["r_attended"], atol=1e-4)


def test_corrupting_training_references(study):
    options = {"noises": ["cross-talk"], "snrs": [-30], "rng": 0}
    r = {
        corrupt: dnn.evaluate_attention(
            dnn.AttentionDecoder(), study[:6], corrupt=corrupt, **options
        )
        .groupby("reference")[["r_attended", "r_unattended"]]
        .mean()
        for corrupt in ("test", "train", "both")
    }
    clean = r["test"].loc["clean"]
    assert_allclose(r["test"].loc["cross-talk"], clean[::-1], atol=0.02)  # the talkers swap
    assert r["train"].loc["cross-talk", "r_attended"] < clean.iloc[0] - 0.05
    assert_allclose(r["both"].loc["cross-talk"], r["train"].loc["cross-talk"][::-1], atol=0.02)
    noisy = dnn.AttentionDecoder(train_noise="cross-talk", train_snr=-30, rng=0)
    assert dnn.evaluate_attention(noisy, study[:6])["r_attended"].mean() == pytest.approx(
        r["train"].loc["cross-talk", "r_attended"], abs=1e-3
    )


def test_own_references_in_any_order_delay_and_gain(study):
    trials, outputs = study[:6], []
    for number, streams in enumerate(trials.stimuli):
        pair = [
            dnn.Stimulus(gain * s.read(-delay, 480_000 - delay), sfreq=16_000, kind="audio")
            for s, gain, delay in zip(streams.values(), (0.1, 7), (2000, 500), strict=True)
        ]
        outputs.append(pair[:: (-1) ** number])
    table = dnn.evaluate_attention(dnn.AttentionDecoder(), trials, references={"mine": outputs})
    clean, mine = (table[table["reference"] == name] for name in ("clean", "mine"))
    assert_allclose(mine["r_attended"], clean["r_attended"], atol=0.01)
    assert [row["delay"] for row in table.attrs["alignment"][:2]] == [0.125, 0.03125]


def test_new_recordings_saving_and_patterns(study, tmp_path):
    decoder = dnn.AttentionDecoder().fit(study[:5])
    raw = mne.io.RawArray(study[5].get_data()[0], study.info).reorder_channels(study.ch_names[::-1])
    heard = study[5].stimuli[0]
    talkers = {
        "ben": heard["unattended"],
        "anna": heard["attended"],
        "cy": study.stimuli[0]["attended"],
    }
    table = decoder.predict(raw, talkers, window=10)
    assert list(table["attended"]) == ["anna"] * 3
    assert list(table["start"]) == [0, 10, 20]
    assert decoder.score(study[5]) == 1
    assert decoder.patterns_.get_peak()[0] in ("Fz", "Cz")
    assert 1e-7 < np.abs(decoder.patterns_.data).max() < 1e-4
    decoder.patterns_.plot_joint(show=False)
    decoder.filters_.plot_topomap(show=False)
    decoder.save(tmp_path / "decoder.npz")
    assert_allclose(
        dnn.read_decoder(tmp_path / "decoder.npz").reconstruct(raw), decoder.reconstruct(raw)
    )
    amplified = [mne.io.RawArray(30 * x, study.info) for x in study[:5].get_data()]
    rescaled = clone(decoder).fit(amplified, study[:5].stimuli)
    assert_allclose(rescaled.reconstruct(raw), decoder.reconstruct(raw), atol=1e-3)
    with pytest.raises(ValueError, match="Use read_decoder"):
        dnn.read_encoder(tmp_path / "decoder.npz")


def test_best_rival_single_recording_and_summaries(study):
    raw = mne.io.RawArray(np.hstack(study[:6].get_data()), study.info)
    features = study[:6].get_features()
    a, b = (np.hstack([f[name] for f in features]) for name in study.streams)
    decoder = dnn.AttentionDecoder(hold_out="attended")
    two = dnn.evaluate_attention(decoder, raw, {"attended": a, "b": b}, windows=[5, 60])
    three = dnn.evaluate_attention(
        decoder, raw, {"attended": a, "b": b, "c": (a + b) / 2}, windows=[5, 60]
    )
    assert (three["r_unattended"] >= two["r_unattended"]).all()
    assert (three["r_unattended"] > two["r_unattended"]).any()
    row = dnn.summarize_attention(two).iloc[0]
    interval = stats.binomtest(round(36 * row["accuracy"]), 36).proportion_ci()
    assert (row["n_decisions"], row["chance_threshold"]) == (36, 23 / 36)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(interval)
    assert dnn.summarize_attention(three)["chance_threshold"][0] == 17 / 36


@pytest.mark.parametrize("options", [{"split": "listener"}, {"n_jobs": 2}])
def test_listeners_and_workers(study, options):
    table = dnn.evaluate_attention(dnn.AttentionDecoder(), study, windows=[10], **options)
    assert len(table) == 54
    assert table["correct"].mean() > 0.9


@pytest.mark.parametrize("feature", ["gammatone", "onset", dnn.Spectrogram(3)])
def test_other_features(study, feature):
    assert dnn.AttentionDecoder(feature=feature).fit(study[:4]).score(study[4:6]) == 1


def test_single_lags_find_a_planted_one():
    table = dnn.accuracy_by_lag(dnn.AttentionDecoder(**PLAIN), *random_trials([640] * 4), window=2)
    assert table.loc[table["r_attended"].idxmax(), "lag"] == 4 / 64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noises": ["white"], "snrs": [0]}, "ready-made feature"),
        ({"noises": ["wite"], "snrs": [0]}, "Did you mean 'white'"),
        ({"snrs": [0]}, "together"),
        ({"windows": [60]}, "longest trial"),
        ({"references": {"mine": [[]]}}, "each of the 2 trials"),
        ({"split": "listener"}, "two or more listeners"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        dnn.evaluate_attention(dnn.AttentionDecoder(), *random_trials([640] * 2), **options)


@pytest.mark.slow
def test_decoding_never_loads_tensorflow():
    script = (
        "import sys, mne_dnnencoder as dnn\n"
        "[getattr(dnn, name) for name in dnn.__all__]\n"
        "trials, _ = dnn.datasets.simulate_trials(n_listeners=1, duration=5, n_channels=4)\n"
        "dnn.evaluate_attention(dnn.AttentionDecoder(), trials)\n"
        "dnn.EncoderTRF().fit(trials)\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
