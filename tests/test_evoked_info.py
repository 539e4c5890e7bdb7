"""The nave, projectors and compensation of responses, and the default peaks."""

import mne
import numpy as np
import pytest
from mne.io.constants import FIFF
from numpy.testing import assert_allclose
from story import story_trials
from studies import small_study

import mne_dnnencoder as dnn
from mne_dnnencoder._stats.groups.peak_channels import select_peak_channels
from mne_dnnencoder._stats.groups.peaks import find_default_windows


def test_nave_is_independent_of_the_folds():
    trials, _ = small_study(n_listeners=1, n_channels=4, sfreq=32)
    for n_folds in (2, 4):
        cv = dnn.cross_validate_encoder(dnn.EncoderTRF(tmax=0.2), trials, n_folds=n_folds)
        cv.trials.metadata["attended_talker"] = list("abab")
        evokeds = [
            dnn.click_response(cv)["attended"],
            dnn.click_response(cv.models)["attended"],
            dnn.band_responses(cv)["attended"][0],
            dnn.paired_click_response(cv, intervals=[0.1])["attended"][0.1],
            dnn.polynomial_kernels(cv)["attended", 1],
            dnn.compare_streams(cv, test="jackknife").difference,
        ]
        assert [evoked.nave for evoked in evokeds] == [1] * len(evokeds)


@pytest.fixture(scope="module")
def projected():
    """Two listeners with an average-reference projector, and an SSP projector each."""
    trials, _ = small_study(n_trials=1, sfreq=32, snr=0)
    raws = []
    for data in trials.get_data():
        raw = mne.io.RawArray(data, mne.create_info(trials.ch_names, 32, "eeg"))
        raw.add_proj(mne.compute_proj_raw(raw, n_eeg=1))
        raws.append(raw.set_eeg_reference(projection=True))
    return raws, dnn.Trials(raws, trials.stimuli, subject=["a", "b"])


def stack_projectors(info):
    assert all(projector["active"] for projector in info["projs"])
    return np.vstack([projector["data"]["data"] for projector in info["projs"]])


def test_listener_responses_carry_their_own_projectors(projected):
    raws, trials = projected
    models = dnn.fit_listeners(dnn.EncoderTRF(tmax=0.2), trials)
    for raw, model in zip(raws, models.values(), strict=True):
        click, vectors = dnn.click_response(model)["attended"], raw.copy().apply_proj().info
        assert_allclose(stack_projectors(click.info), stack_projectors(vectors))
        assert_allclose(stack_projectors(vectors) @ click.data, 0, atol=1e-5 * click.data.max())
    for pooled in (models, dnn.EncoderTRF(tmax=0.2).fit(trials)):
        (projector,) = dnn.click_response(pooled)["attended"].info["projs"]
        assert projector["desc"] == "Average EEG reference"


def test_projectors_survive_round_trips_without_changing_values(projected, tmp_path):
    trials = projected[1][0]
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(tmax=0.2), trials, n_folds=2)
    cv.save(tmp_path / "cv.npz")
    cv.models[0].save(tmp_path / "model.npz")
    for model, restored in [
        (cv, dnn.read_cross_validation(tmp_path / "cv.npz")),
        (cv.models[0], dnn.read_encoder(tmp_path / "model.npz")),
    ]:
        # On fewer channels, a projector that was applied again would change the values.
        click = dnn.click_response(restored)["attended"].pick(trials.ch_names[:5])
        click.save(tmp_path / "click-ave.fif", overwrite=True)
        (click,) = mne.read_evokeds(tmp_path / "click-ave.fif")
        assert_allclose(stack_projectors(click.info), stack_projectors(trials.info), atol=1e-7)
        assert_allclose(click.data, dnn.click_response(model)["attended"].data[:5], rtol=1e-5)
    epochs = dnn.dynamic_response(cv.models[0], trials, step=5, picks=trials.ch_names[:5])
    expected = cv.models[0].coef_[:5, 0]
    assert_allclose(epochs["attended"].average().data, expected, atol=1e-5 * expected.max())


def make_ctf_raw(seed):
    """Return noise on 2 reference sensors and 6 gradiometers, at compensation grade 3."""
    rng, references = np.random.default_rng(0), ["BG1", "BG2"]
    names = [f"MLC1{index}" for index in range(6)]
    info = mne.create_info(references + names, 32, ["ref_meg"] * 2 + ["mag"] * 6)
    for index, channel in enumerate(info["chs"]):
        position = [0.05 * np.cos(index), 0.05 * np.sin(index), 0.25 if index < 2 else 0.12]
        channel["loc"][:] = [*position, *np.eye(3).ravel()]
        is_reference = index < 2
        channel["coil_type"] = (
            FIFF.FIFFV_COIL_CTF_REF_MAG if is_reference else FIFF.FIFFV_COIL_CTF_GRAD | 3 << 16
        )
    matrix = {"nrow": 6, "ncol": 2, "row_names": names, "col_names": references}
    compensation = {
        "ctfkind": 1194541650,
        "kind": 3,
        "save_calibrated": False,
        "rowcals": np.ones(6),
        "colcals": np.ones(2),
        "data": matrix | {"data": 0.3 * rng.normal(size=(6, 2))},
    }
    info = mne.Info(info | {"comps": [compensation], "dev_head_t": mne.Transform("meg", "head")})
    return mne.io.RawArray(1e-13 * np.random.default_rng(seed).normal(size=(8, 960)), info)


def test_ctf_compensation_reaches_the_lead_field(tmp_path):
    raws, encoder = [make_ctf_raw(1), make_ctf_raw(2)], dnn.EncoderTRF(tmax=0.2)
    trials = dnn.Trials(raws, {"a": np.random.default_rng(3).random(960)}, subject=["a", "b"])
    sphere = mne.make_sphere_model((0.003, 0.002, 0.035), None)
    sources = mne.setup_volume_source_space(pos=40.0, sphere=(0, 0, 0.04, 0.06))

    def compute_lead_field(info):
        return mne.make_forward_solution(info, None, sources, sphere)["sol"]["data"]

    expected = compute_lead_field(raws[0].info)
    dnn.cross_validate_encoder(encoder, trials, n_folds=2).save(tmp_path / "cv.npz")
    for model in (
        dnn.read_cross_validation(tmp_path / "cv.npz"),
        dnn.fit_listeners(encoder, trials),
    ):
        click = dnn.click_response(model)["a"]
        assert click.info["bads"] == ["BG1", "BG2"]
        assert click.data.any(1).tolist() == [False] * 2 + [True] * 6
        assert_allclose(compute_lead_field(click.info), expected)


@pytest.mark.parametrize(
    ("montage", "fcz"),
    [("biosemi64", "FCz"), ("biosemi128", "C23"), ("GSN-HydroCel-129", "E6"), ("easycap-M10", "2")],
)
def test_peak_channels_surround_fcz_despite_blinks(montage, fcz):
    montage = mne.channels.make_standard_montage(montage)
    info = mne.create_info(montage.ch_names, 64, "eeg").set_montage(montage)
    positions = {channel["ch_name"]: channel["loc"][:3] for channel in info["chs"]}
    eye_distances = np.linalg.norm(np.array([*positions.values()]) - [0, 0.1, 0.02], axis=1)
    names = select_peak_channels(np.outer(eye_distances**-3, np.hanning(9)), info)
    assert fcz in names
    assert max(np.linalg.norm(positions[name] - positions[fcz]) for name in names) < 0.07


def test_peak_channels_without_a_fronto_central_region_avoid_the_eyes():
    info = mne.create_info(["Fp1", "L1", "L2", "R1"], 64, "eeg")
    assert select_peak_channels(np.outer([9, 1, 0.8, -0.3], np.hanning(9)), info) == ["L1", "L2"]


def test_default_windows_keep_n1_before_p2():
    times = np.arange(-10, 60) / 100
    peaks = {0.085: -0.3, 0.14: 1.0, 0.195: -0.5, 0.3: -0.6}
    curve = sum(size * np.exp(-(((times - t) / 0.018) ** 2)) for t, size in peaks.items())
    windows = find_default_windows(curve, times)
    centres = [np.mean(windows[name][:2]) for name in ("N1", "P2", "N2")]
    assert_allclose(centres, [0.085, 0.14, 0.3], atol=0.003)


@pytest.mark.parametrize("options", [pytest.param({}, marks=pytest.mark.slow), {"ocular": None}])
def test_default_peaks_of_the_story_are_n1_and_p2(real_data, options):
    trials = dnn.preprocess(story_trials(real_data), **options)
    study = dnn.analyze_groups(dnn.EncoderTRF(), trials, n_folds=None)
    assert not any(name.startswith(("Fp", "AF")) for name in study.channels)
    assert study.peaks["latency"].notna().all()
    latencies = study.peaks.groupby("peak")["latency"].mean()
    assert_allclose(latencies[["N1", "P2", "N2"]], [0.087, 0.146, 0.285], atol=0.008)


def test_group_evokeds_carry_each_listeners_projectors(projected):
    raws, trials = projected
    with pytest.warns(RuntimeWarning, match="no test can reach"):
        study = dnn.analyze_groups(dnn.EncoderTRF(tmax=0.2), trials, n_folds=None, decoder=None)
    (evokeds,) = study.evokeds["attended"].values()
    for raw, evoked in zip(raws, evokeds, strict=True):
        assert_allclose(
            stack_projectors(evoked.info), stack_projectors(raw.copy().apply_proj().info)
        )
