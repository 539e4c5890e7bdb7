"""Scale, unconnected channels, long artefacts, projectors, head position and history."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from meg import HEAD_CENTRE, compute_field, make_meg_info, make_sensor_noise
from numpy.testing import assert_allclose
from scipy import signal
from studies import envelopes, noise_raw, small_study, with_eeg

import mne_dnnencoder as dnn

ENVELOPE = {"attended": np.random.default_rng(0).random(1280)}


@given(
    case=st.sampled_from(
        [
            ("eeg", 2e-5, "µV", 1e-6),
            ("eeg", 2e-5, "Microvolts", 1e-6),
            ("eeg", 2e-5, "mV", 1e-3),
            ("eeg", 2e-5, 3.125e-8, 3.125e-8),
            ("ecog", 1e-4, "uv", 1e-6),
            ("mag", 3e-13, "fT", 1e-15),
            ("grad", 5e-12, "fT/cm", 1e-13),
        ]
    ),
    offset=st.floats(-1e3, 1e3),
)
def test_unit_converts_to_si_units(case, offset):
    channel_type, sd, unit, factor = case
    expected = sd * (offset + np.random.default_rng(0).normal(size=(3, 1280)))
    info = mne.create_info(3, 64.0, channel_type)
    stored = mne.io.RawArray(expected / factor, info)
    assert_allclose(dnn.Trials(stored, ENVELOPE, unit=unit).get_data()[0], expected, rtol=1e-9)
    with pytest.raises(ValueError, match="plausible range"):
        dnn.preprocess(stored, ENVELOPE)


def test_unit_is_not_applied_twice():
    raw = noise_raw()
    assert_allclose(dnn.Trials(raw, ENVELOPE, unit="uV").get_data()[0], raw.get_data())


def test_montage_sets_positions_without_changing_the_input():
    raw = noise_raw(n_channels=8)
    expected = [channel["loc"][:3] for channel in raw.info["chs"]]
    raw = raw.copy().set_montage(None).rename_channels(str.upper)
    trials = dnn.Trials(raw, ENVELOPE, montage="BioSemi64")
    assert_allclose([channel["loc"][:3] for channel in trials.info["chs"]], expected)
    assert raw.get_montage() is None
    with pytest.raises(ValueError, match="positions for 2 of the 8"):
        dnn.Trials(raw, ENVELOPE, montage="biosemi256")


def test_preprocess_excludes_unconnected_inputs():
    raw = noise_raw(n_channels=16)
    external = 3e-7 * np.random.default_rng(1).normal(size=(6, raw.n_times)) - 0.25
    names = [f"EXG{number}" for number in range(3, 9)]
    both = mne.io.RawArray(
        np.vstack([raw.get_data(), external]), mne.create_info(raw.ch_names + names, 64.0, "eeg")
    )
    actual = dnn.preprocess(dnn.Trials(both, ENVELOPE, montage="biosemi64"))
    assert [row["what"] for row in actual.history["left_out"]] == [
        f"the channel {n}" for n in names
    ]
    expected = dnn.preprocess(raw, ENVELOPE).get_data()[0]
    assert_allclose(actual.get_data()[0][:16], expected, atol=1e-10)
    assert dnn.EncoderTRF().fit(actual).info_["ch_names"] == raw.ch_names


@pytest.mark.parametrize(("n_trials", "seconds"), [(4, 20), (4, 30), (2, 25)])
def test_preprocess_marks_an_artefact_that_fills_most_of_a_trial(n_trials, seconds):
    trials, _ = small_study(n_listeners=1, n_trials=n_trials)
    data = np.array(trials.get_data())
    noise = np.random.default_rng(0).normal(size=(8, 64 * seconds))
    data[1, :, : 64 * seconds] += signal.lfilter([3e-4], [1, -0.9], noise)
    cleaned = dnn.preprocess(with_eeg(trials, data))
    marked_seconds = [np.isnan(trial[0]).sum() / 64 for trial in cleaned.get_data()]
    assert_allclose(marked_seconds, [0, seconds, 0, 0][:n_trials], atol=1)


def test_each_trial_keeps_its_history(tmp_path):
    trials, _ = small_study(n_listeners=1, n_trials=2, artefacts={"movement": 1e-3})
    joined = dnn.concatenate_trials(
        [dnn.preprocess(trials[0], h_freq=4), dnn.preprocess(trials[1], l_freq=4, h_freq=8)]
    )
    assert [trial.history["preprocess"]["h_freq"] for trial in joined] == [4, 8]
    assert joined.history["preprocess"]["h_freq"] == (4, 8)
    assert (joined.info["highpass"], joined.info["lowpass"], joined[1].info["highpass"]) == (
        1,
        8,
        4,
    )
    assert len(joined.history["artefacts"]) == 2 * len(joined[1].history["artefacts"]) == 2
    dnn.make_report(joined).save(tmp_path / "report.html", open_browser=False)
    page = (tmp_path / "report.html").read_text()
    assert "high-pass filtered at 1 Hz, low-pass filtered at 4 Hz" in page
    assert "high-pass filtered at 4 Hz, low-pass filtered at 8 Hz" in page


POSITION, ORIENTATION = [0.05, 0.0, 0.055], [0, 1, 0]


def make_response(envelope):
    response = np.roll(envelope - envelope.mean(), 6)
    return 1e-7 * response / response.std()  # ampere-metres


def test_preprocess_maps_runs_to_one_head_position():
    rng, envelope = np.random.default_rng(0), envelopes(20)[0]
    infos = [make_meg_info(height=height) for height in (0.04, 0.041, 0.06)]
    fields = [compute_field(info, POSITION, ORIENTATION) for info in infos]
    raws = [
        mne.io.RawArray(
            np.outer(field, make_response(envelope)) + 0.1 * make_sensor_noise(info, 1280, rng),
            info,
        )
        for field, info in zip(fields, infos, strict=True)
    ]
    trials = dnn.Trials(raws, {"attended": envelope})
    with pytest.raises(ValueError, match=r"dev_head_t.* 20 mm"):
        dnn.EncoderTRF().fit(trials)
    mapped = dnn.preprocess(trials, l_freq=None, ocular=None, kurtosis=None)
    assert mapped.info["dev_head_t"]["trans"][2, 3] == 0.041
    assert_allclose([row["displacement"] for row in mapped.history["head_position"]], [0.019])
    actual = np.linalg.lstsq(make_response(envelope)[:, None], mapped.get_data()[2].T)[0][0]
    assert np.linalg.norm(fields[2] - fields[1]) > 0.3 * np.linalg.norm(fields[1])
    assert np.linalg.norm(actual - fields[1]) < 0.05 * np.linalg.norm(fields[1])


@pytest.mark.parametrize("is_applied", [True, False])
def test_projectors_reach_the_dipole_fit(is_applied):
    rng, envelope, info = np.random.default_rng(0), envelopes(40)[0], make_meg_info()
    artefact = compute_field(info, [0.02, 0.0, 0.045], ORIENTATION)
    noise = np.outer(artefact, 1e-6 * rng.normal(size=2560)) + make_sensor_noise(info, 2560, rng)
    field = compute_field(info, POSITION, ORIENTATION)
    raw = mne.io.RawArray(np.outer(field, make_response(envelope)) + noise, info)
    raw.add_proj(mne.compute_proj_raw(mne.io.RawArray(noise, info), n_mag=1, n_grad=0))
    trials = dnn.preprocess(raw.apply_proj() if is_applied else raw, {"attended": envelope})
    evoked = dnn.click_response(dnn.EncoderTRF(tmax=0.2).fit(trials))["attended"]
    assert [projector["active"] for projector in evoked.info["projs"]] == [True]
    sphere = mne.make_sphere_model(HEAD_CENTRE, None)
    dipole, _ = mne.fit_dipole(evoked.crop(0.094, 0.094), mne.make_ad_hoc_cov(info), sphere)
    assert np.linalg.norm(dipole.pos[0] - POSITION) < 0.003
