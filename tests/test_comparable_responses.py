"""Noise, amount of data and level pass for no difference between listeners or streams."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from studies import small_study, with_eeg

import mne_dnnencoder as dnn
from mne_dnnencoder._stats.inference import channel_adjacency

ALIKE = {"listener_variation": 0, "attention_sd": 0}
ENCODERS = [dnn.EncoderTRF(), dnn.EncoderDNN(rng=0)]


def size(models, truth, stream="attended"):
    """Regress the mean click response on the planted one."""
    found = dnn.click_response(models, levels=(0.01, 0.04))[stream].data
    planted = truth.click_response(stream, 0.01, 0.04).data
    return np.vdot(found, planted) / np.vdot(planted, planted)


@pytest.mark.parametrize(
    "encoder", [ENCODERS[0], pytest.param(ENCODERS[1], marks=pytest.mark.slow)], ids=repr
)
@pytest.mark.parametrize("together", [True, False])
def test_a_noisier_group_with_less_data_responds_as_much(encoder, together):
    sizes = []
    for seed in range(3):  # the second group's size has a standard error of about 0.07
        design = {"n_trials": [6] * 8 + [3] * 8, "groups": ["a", "b"], "noise_level": {"b": 6}}
        trials, truth = small_study(n_listeners=16, snr=-16, rng=seed, **design | ALIKE)
        groups = [trials[f"group == '{name}'"] for name in "ab"]
        models = {}
        for part in [trials] if together else groups:
            models |= dnn.fit_listeners(encoder, part)
        sizes.append([size([models[name] for name in own.subjects], truth) for own in groups])
    clear, noisy = np.mean(sizes, 0)
    assert clear == pytest.approx(1, abs=0.1)
    assert noisy == pytest.approx(clear, abs=0.1)


def test_without_noise_other_stimuli_give_the_same_response():
    trials, _ = small_study(n_trials=[6, 2], masker_delay=10, attention_effect=0, snr=50, **ALIKE)
    clicks = [
        click.data
        for model in dnn.fit_listeners(dnn.EncoderTRF(alpha=0.1), trials).values()
        for click in dnn.click_response(model, levels=(0, 1)).values()
    ]
    assert_allclose(clicks, [clicks[0]] * 4, atol=0.02 * np.abs(clicks[0]).max())


@pytest.mark.parametrize(
    "encoder", [ENCODERS[0], pytest.param(ENCODERS[1], marks=pytest.mark.slow)], ids=repr
)
def test_a_compressive_brain_is_no_steeper_for_a_quiet_masker(encoder):
    design = {"masker_level": -6, "nonlinearity": 0.3, "attention_effect": 0, "snr": 0}
    ratios = np.zeros((10, 3))
    for seed in range(10):  # the network's kernel ratio has an SD of 0.05 between studies
        trials, _ = small_study(rng=seed, **design | ALIKE)
        models = dnn.fit_listeners(encoder, trials)
        for column, response in enumerate(("click", "kernel", "spectrum")):
            heard, ignored = dnn.compare_streams(models, trials, response=response).samples.mean(0)
            ratios[seed, column] = np.vdot(ignored, heard) / np.vdot(heard, heard)
    assert_allclose(ratios.mean(0), 1, atol=0.05)


def test_spectra_of_pure_noise_do_not_differ_for_a_quiet_masker():
    least = []
    for seed in range(4):
        trials, _ = small_study(n_listeners=8, n_trials=2, masker_level=-6, snr=-100, rng=seed)
        models = dnn.fit_listeners(dnn.EncoderTRF(), trials)
        least.append(dnn.compare_streams(models, trials, response="spectrum").p_values.min())
    assert np.median(least) > 0.1


def test_conditions_get_models_of_their_own():
    trials, truth = small_study(conditions=["x", "y"], response_gain={"y": 2}, snr=-5, **ALIKE)
    models = dnn.fit_listeners(dnn.EncoderTRF(), trials, by="condition")
    assert set(models) == {(subject, name) for subject in ("01", "02") for name in "xy"}
    assert size(models["01", "y"], truth) / size(models["01", "x"], truth) == pytest.approx(2, 0.1)
    assert len(dnn.compare_streams(models).samples) == 2  # listeners, not their conditions
    with pytest.raises(ValueError, match="Did you mean 'condition'"):
        dnn.fit_listeners(dnn.EncoderTRF(), trials, by="conditon")


@pytest.mark.parametrize("encoder", ENCODERS, ids=repr)
def test_a_talker_who_was_never_heard_has_no_response(encoder, tmp_path):
    trials, _ = small_study(n_listeners=3, snr=-10)
    stimuli = trials.stimuli
    for streams in stimuli[4:8]:
        streams["unattended"] = np.zeros(1920)
    trials = with_eeg(trials, trials.get_data(), stimuli=stimuli)
    models = dnn.fit_listeners(encoder, trials)
    models["02"].save(tmp_path / "model.npz")
    assert list(dnn.click_response(dnn.read_encoder(tmp_path / "model.npz"))) == ["attended"]
    assert list(dnn.response_spectrum(models["02"], trials)) == ["attended"]
    assert dnn.polynomial_kernels(models["02"]).streams == ["attended"]
    others = dnn.click_response([models["01"], models["03"]])["unattended"]
    assert_allclose(dnn.click_response(models)["unattended"].data, others.data)
    assert len(dnn.compare_streams(models, trials).samples) == 2
    cv = dnn.cross_validate_encoder(encoder, trials, n_folds=2)
    assert len(dnn.compare_streams(cv).samples) == 2


@pytest.mark.parametrize("encoder", ENCODERS, ids=repr)
def test_the_control_shows_the_noise_floor(encoder):
    """A model's noise is half the difference between its fits to signal plus and less noise."""
    trials, _ = small_study(n_listeners=4, snr=-15, **ALIKE)
    clean = small_study(n_listeners=4, snr=85, **ALIKE)[0].get_data()
    flipped = [2e-5 * pure - x for pure, x in zip(clean, trials.get_data(), strict=True)]
    cv = dnn.cross_validate_encoder(encoder, trials, n_folds=3, control=True)
    twin = dnn.cross_validate_encoder(encoder, with_eeg(trials, flipped), n_folds=3)
    real, mirrored, floor = (dnn.click_response(m)["attended"].data for m in (cv, twin, cv.control))
    assert 0.5 < floor.std() / ((real - mirrored) / 2).std() < 1.5


def test_ridge_trains_on_all_that_is_not_tested():
    trials, _ = small_study(n_listeners=1, n_trials=5)
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(alpha=1), trials)
    alone = dnn.EncoderTRF(alpha=1).fit(trials[1:])
    assert_allclose(cv.models[0].coef_, alone.coef_, atol=1e-3 * np.abs(alone.coef_).max())


@pytest.mark.slow
def test_artefacts_are_no_nonlinearity():
    tests = [
        dnn.assess_nonlinearity(
            dnn.EncoderDNN(rng=0, tmax=0.4),
            small_study(n_listeners=4, n_trials=6, artefacts={"movement": 1e-3}, rng=seed)[0],
            n_nulls=4,
            n_folds=2,
        )
        for seed in range(2)
    ]
    for test in tests:  # ridge was spoilt by them, so the network seemed to gain
        assert test.r_ridge > 0.9 * test.r_network
        assert test.gain < test.null_gain.mean() + 0.01


def test_meg_beside_eeg():
    trials, _ = small_study()
    info = mne.create_info(trials.ch_names, 64, ["eeg"] * 5 + ["mag"] * 3)
    factors = np.repeat([1, 2e-8], [5, 3])[:, None]
    mixed = with_eeg(trials, [factors * x for x in trials.get_data()], info)
    found, expected = (dnn.EncoderTRF().fit(own).coef_ for own in (mixed, trials))
    assert_allclose(found / factors[..., None], expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("factor", [6e-3, 2e2])
@pytest.mark.parametrize("n_listeners", [2, 3])
def test_one_listener_in_another_unit_is_named(factor, n_listeners):
    trials, _ = small_study(n_listeners=n_listeners, n_trials=1)
    data = trials.get_data()
    data[1] *= factor
    for call in (dnn.EncoderTRF().fit, lambda t: dnn.fit_listeners(dnn.EncoderTRF(), t)):
        with pytest.raises(ValueError, match=r"^sub-02 has .* not in one unit"):
            call(with_eeg(trials, data))


def test_drifting_eeg_is_sent_to_preprocess():
    trials, _ = small_study(artefacts={"drift": 1e-3})
    with pytest.raises(ValueError, match=r"sub-01: .* drift .* preprocess"):
        dnn.EncoderTRF().fit(trials)
    clean = dnn.preprocess(small_study()[0])
    model = dnn.EncoderTRF().fit(dnn.preprocess(trials))
    assert model.score(clean) == pytest.approx(dnn.EncoderTRF().fit(clean).score(clean), rel=0.05)


def test_a_listener_who_is_all_bad_is_named():
    trials, _ = small_study(n_trials=1)
    raws = [mne.io.RawArray(x, trials.info) for x in trials.get_data()]
    raws[1].annotations.append(0, 30, "BAD_asleep")
    with pytest.raises(ValueError, match="All of sub-02 lies in BAD"):
        dnn.EncoderTRF().fit(dnn.Trials(raws, trials.stimuli, subject=["01", "02"]))


def test_held_out_results_refuse_other_eeg(tmp_path):
    trials, _ = small_study()
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials, n_folds=2)
    cv.save(tmp_path / "cv.npz")
    rounded = with_eeg(trials, [x.astype(np.float32) for x in trials.get_data()])
    other = with_eeg(trials, [x[:, ::-1] for x in trials.get_data()])
    for result in (cv, dnn.read_cross_validation(tmp_path / "cv.npz")):
        assert len(result.predict(rounded)) == 8
        for call in (result.predict, lambda t, result=result: dnn.response_spectrum(result, t)):
            with pytest.raises(ValueError, match="not the trials"):
                call(other)


def test_a_spectrum_is_saved(tmp_path):
    trials, _ = small_study(n_listeners=1)
    spectrum = dnn.response_spectrum(dnn.EncoderTRF().fit(trials), trials)["attended"]
    spectrum.save(tmp_path / "spectrum.h5")
    back = mne.time_frequency.read_spectrum(tmp_path / "spectrum.h5")
    assert_allclose(back.get_data(), spectrum.get_data())


def test_meg_neighbours_are_matched_by_name():
    template, names = mne.channels.read_ch_adjacency("neuromag306mag")
    chosen = np.random.default_rng(0).permutation(len(names))[:-3]  # others were bad
    info = mne.create_info([f"MEG {names[index][-4:]}" for index in chosen], 64, "mag")
    for channel in info["chs"]:
        channel["loc"][:3] = 0.1
    grads = mne.create_info(["MEG 0112", "MEG 0113"], 64, "grad")
    expected = template.toarray()[np.ix_(chosen, chosen)] > 0
    assert (channel_adjacency(info).toarray() == expected).all()
    both = mne.io.RawArray(np.zeros((2, 2)), grads).add_channels(
        [mne.io.RawArray(np.zeros((len(chosen), 2)), info)]
    )
    assert (channel_adjacency(both.info).toarray()[2:, 2:] == expected).all()


def test_a_difference_is_not_spread_to_channels_without_one():
    trials, truth = small_study(n_listeners=10, n_trials=2, snr=-100)
    kernel = 3e5 * truth.kernels["attended"].data
    weaker = kernel * np.repeat([0.3, 1], [2, 6])[:, None]
    data = [
        x
        + signal.fftconvolve(heard["attended"], kernel, axes=1)[:, :1920]
        + signal.fftconvolve(heard["unattended"], weaker, axes=1)[:, :1920]
        for x, heard in zip(trials.get_data(), trials.get_features(), strict=True)
    ]
    mask = dnn.compare_streams(dnn.fit_listeners(dnn.EncoderTRF(), with_eeg(trials, data))).mask
    assert mask[:2].any(1).all() and mask[2:].mean() < 0.02
