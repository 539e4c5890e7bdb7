from dataclasses import replace

import mne
import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from studies import envelopes, make_raw, noise_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._model_selection.masks import usable
from mne_dnnencoder._trials.trials import from_records

RAMP = np.arange(1280.0)


def counting_raw(first_samp=0):
    """Every sample holds its own number, so a misalignment shows."""
    return make_raw(np.tile(RAMP, (4, 1)), first_samp=first_samp)


def assert_in_step(trials, stream="talker"):
    for eeg, features in zip(trials.get_data(), trials.get_features(), strict=True):
        assert_allclose(features[stream][0], eeg[0])


@given(st.integers(0, 5000), st.integers(0, 300), st.booleans())
def test_events_in_a_cropped_raw(first_samp, cropped, dated):
    raw = counting_raw(first_samp).set_meas_date(0 if dated else None)
    raw.set_annotations(mne.Annotations(410 / 64, 10 / 64, "bad_x")).crop(cropped / 64)
    events = np.array([[first_samp + 400, 0, 1], [first_samp + 900, 0, 1]])
    trials = dnn.Trials(raw, [{"talker": RAMP[400:600]}, {"talker": RAMP[900:1250]}], events=events)
    first = trials.get_data()[0][0]
    assert_array_equal(np.flatnonzero(np.isnan(first)), range(10, 20))
    assert (first[0], len(first)) == (400, 200)
    assert_in_step(trials[1])


@pytest.mark.parametrize("tmin", [-0.5, 0, 0.25])
@pytest.mark.parametrize("preload", [True, False])
def test_epochs_start_with_the_sound(tmin, preload):
    epochs = mne.Epochs(
        counting_raw(),
        np.array([[100, 0, 1], [700, 0, 1]]),
        tmin=tmin,
        tmax=4,
        baseline=None,
        preload=preload,
    )
    from_zero = [{"talker": dnn.Stimulus(RAMP[i : i + 300], start=0)} for i in (100, 700)]
    assert_in_step(dnn.Trials(epochs, from_zero))
    along = [{"talker": epoch[0]} for epoch in epochs.copy().get_data()]
    assert_in_step(dnn.Trials(epochs, along))


def test_channels_and_whole_arrays_are_cut_along():
    raw, events = counting_raw(), np.array([[64, 0, 1], [640, 0, 1]])
    trials = dnn.Trials(raw, {"talker": raw.ch_names[3], "other": RAMP}, events=events, duration=5)
    assert trials.ch_names == raw.ch_names[:3]
    assert_in_step(trials)
    assert_in_step(trials, "other")


def test_start_delay_drift_and_other_rates():
    def wave(times):
        return np.sin(2 * np.pi * 2 * times)

    stimulus = dnn.Stimulus(
        wave(np.arange(9000) / 100), sfreq=100, start=60.013, delay=0.003, drift=1e-3
    )
    found = dnn.Trials(noise_raw(), {"talker": stimulus}).get_features()[0]["talker"][0]
    assert_allclose(found[64:-64], wave(60.013 + (RAMP / 64 - 0.003) / 1.001)[64:-64], atol=2e-3)


def test_integer_stereo_audio(tmp_path):
    tone = (8000 * np.sin(np.arange(160_000))).astype(np.int16)
    soundfile.write(tmp_path / "both.wav", np.c_[tone, tone // 2], 8000)
    soundfile.write(tmp_path / "twice.wav", np.c_[tone, tone], 8000)
    streams = {
        "right": dnn.Stimulus(tmp_path / "both.wav", channel=1),
        "mono": tmp_path / "twice.wav",
        "array": dnn.Stimulus(tone, sfreq=8000, kind="audio"),
    }
    features = dnn.Trials(noise_raw(), streams).get_features()[0]
    assert [features[name][0, 500] for name in streams] == pytest.approx(
        [4000 / 32768, 8000 / 32768, 8000], rel=1e-3
    )


def test_lengths_off_by_a_sample_and_cropping():
    assert (
        dnn.Trials(counting_raw(), {"talker": RAMP[:-1]}).get_features()[0]["talker"][0, -1] == 1278
    )
    assert_in_step(dnn.Trials(counting_raw(), {"talker": RAMP[:900]}, on_mismatch="crop"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (
            RAMP[:900],
            r"sub-01, trial 0: the array lasts 14.06 s but the recording lasts 20.00 s.*crop",
        ),
        (np.tile(RAMP, 2), "lasts 40.00 s"),
        (np.where(RAMP == 7, np.nan, 1), "NaN or infinity, first at sample 7"),
        (np.ones((1280, 3)), "Transpose"),
        ("nowhere.wav", "neither a file nor a channel"),
        (__file__, "cannot be read as audio"),
    ],
)
def test_bad_stimuli(value, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        dnn.Trials(counting_raw(), {"talker": value})


def test_bad_recordings():
    raw = counting_raw()
    raw._data[1, 128] = np.nan
    with pytest.raises(ValueError, match=r"holds NaN or infinity, first 2.00 s"):
        dnn.Trials(raw, {"talker": RAMP})
    with pytest.raises(ValueError, match="differ in the channels"):
        dnn.Trials([counting_raw(), counting_raw().pick([0, 1])], {"talker": RAMP})
    with pytest.raises(TypeError, match="must name its streams"):
        dnn.Trials(counting_raw(), RAMP)
    with pytest.raises(ValueError, match="3 entries for 2 trial"):
        dnn.Trials([counting_raw()] * 2, [{"talker": RAMP}] * 3)
    trials = dnn.Trials(raw := counting_raw(), {"talker": RAMP})
    raw.crop(1)
    with pytest.raises(RuntimeError, match="cropped"):
        trials.get_data()


def test_lags_never_cross_a_join():
    raw = mne.concatenate_raws([noise_raw(5), noise_raw(15)])
    (record,) = dnn.Trials(raw, {"talker": RAMP}).records
    masked = np.flatnonzero(~usable(record, np.arange(-2, 4)))
    assert_array_equal(masked, [0, 1, 2, 318, 319, 320, 321, 322, 1278, 1279])


def test_projectors_channel_order_and_selection():
    raw = noise_raw().set_eeg_reference(projection=True)
    other = raw.copy().reorder_channels(raw.ch_names[::-1])
    metadata = pd.DataFrame({"group": ["older", "younger"]})
    trials = dnn.Trials([raw, other], {"talker": RAMP}, subject=["a", "b"], metadata=metadata)
    assert_allclose(trials.get_data(), [raw.copy().apply_proj().get_data()] * 2, atol=1e-18)
    assert not raw.info["projs"][0]["active"]
    assert trials["group == 'younger'"].subjects == trials[-1].subjects == ["b"]
    joined = dnn.concatenate_trials([trials[1], trials])
    assert joined.metadata["group"].tolist() == ["younger", "older", "younger"]
    with pytest.raises(KeyError, match="not a query"):
        trials["older"]


@pytest.mark.parametrize(
    "types", [["mag", "grad", "grad", "stim"], ["seeg", "ecog", "seeg", "misc"]]
)
def test_meg_and_intracranial_channels(types):
    rng = np.random.default_rng(0)
    envelope = rng.random(1280)
    scales = {"mag": 1e-13, "grad": 1e-11, "seeg": 1e-4, "ecog": 1e-4}
    data = np.roll(envelope, 5) + 0.3 * rng.normal(size=(4, 1280))
    data *= [[scales.get(name, 1)] for name in types]
    raw = mne.io.RawArray(data, mne.create_info(4, 64.0, types))
    trials = dnn.preprocess(raw, {"talker": envelope})
    click = dnn.click_response(dnn.EncoderTRF().fit(trials))["talker"]
    assert click.get_channel_types() == types[:3]
    assert list(click.data.argmax(1)) == [5] * 3
    assert dnn.Trials(raw, {"talker": envelope}, picks=types[0]).ch_names[0] == "0"


def test_talkers_who_are_not_heard():
    late = np.r_[np.zeros(1279), 1]
    streams = {
        "ramp": RAMP,
        "late": late,
        "zeros": np.zeros(1280),
        "constant": np.outer([1, 2], np.ones(1280)),
        "unplayed": dnn.Stimulus(RAMP, duration=0),
        "afterwards": dnn.Stimulus(RAMP, start=0, delay=20),
    }
    (record,) = dnn.Trials(counting_raw(), streams).records
    assert record.heard == ("ramp", "late")
    silent = [name for name, stimulus in record.streams.items() if stimulus.is_silent]
    assert silent == ["zeros", "constant", "unplayed"]


def test_streams_from_npz_files(tmp_path):
    for number in range(6):
        np.savez(tmp_path / f"{number}.npz", a=RAMP[:200] + number, b=RAMP[:200] - number)
    files = [np.load(tmp_path / f"{number}.npz") for number in range(6)]
    events = np.c_[200 * np.arange(6), np.zeros((6, 2), int)]
    features = dnn.Trials(counting_raw(), files, events=events).get_features()
    for file in files:
        file.close()
    assert [(own["a"][0, 0], own["b"][0, 0]) for own in features] == [(n, -n) for n in range(6)]


@pytest.mark.parametrize("name", ["StimTrak", "AUDIO_L", "Erg1", "Aux 2"])
def test_a_sound_channel_typed_as_eeg_is_left_out(name):
    eeg = noise_raw().get_data()
    info = mne.create_info(["Cz", "Fz", "M1", "AFz", name], 64.0, "eeg")
    raw = mne.io.RawArray(np.vstack([eeg, RAMP]), info).set_eeg_reference(projection=True)
    for picks in (None, "eeg"):
        trials = dnn.Trials(raw, {"talker": RAMP}, picks=picks)
        assert [entry["what"] for entry in trials.history["left_out"]] == [f"the channel {name}"]
        assert_allclose(trials.get_data()[0], eeg - eeg.mean(0), atol=1e-12)
    assert dnn.Trials(raw, {"talker": RAMP}, picks=["Cz", name]).ch_names == ["Cz", name]


def test_the_timing_check_finds_a_sound_channel_that_is_left_out():
    (envelope, _), eeg = envelopes(20), noise_raw().get_data()
    info = mne.create_info(["Cz", "Fz", "M1", "AFz", "StimTrak"], 64.0, "eeg")
    raw = mne.io.RawArray(np.vstack([eeg, np.roll(envelope, 4)]), info)
    trials = dnn.Trials(raw, {"talker": envelope})
    corrected = dnn.check_alignment(trials, audio_channel="StimTrak").correct(trials)
    assert "StimTrak" not in corrected.ch_names
    assert corrected.stimuli[0]["talker"].delay == pytest.approx(4 / 64, abs=0.005)


def test_reference_sensors_are_no_data():
    raw = mne.io.RawArray(
        noise_raw().get_data(), mne.create_info(4, 64.0, ["mag", "mag", "ref_meg", "eeg"])
    )
    assert dnn.Trials(raw, {"talker": RAMP}).ch_names == ["0", "1", "3"]
    assert dnn.Trials(raw, {"talker": RAMP}, picks="meg").ch_names == ["0", "1"]


def test_nan_in_a_bad_channel_stays_there_under_a_projector():
    data = noise_raw().get_data()
    data[1, 100] = np.nan
    raw = make_raw(data)
    raw.info["bads"] = raw.ch_names[1:2]
    (found,) = dnn.Trials(raw.set_eeg_reference(projection=True), {"talker": RAMP}).get_data()
    good = data[[0, 2, 3]]
    assert_allclose(found[[0, 2, 3]], good - good.mean(0), atol=1e-18)


@pytest.mark.parametrize("shift", [0, -0.5, 0.25])
def test_bad_spans_stay_on_their_samples_when_epochs_are_shifted(shift):
    raw = counting_raw().set_annotations(mne.Annotations([200 / 64, 350 / 64], 4 / 64, "BAD"))
    options = {"baseline": None, "preload": True, "reject_by_annotation": False}
    epochs = mne.Epochs(raw, np.array([[100, 0, 1]]), tmin=-1, tmax=4, **options).shift_time(shift)
    (found,) = dnn.Trials(epochs, {"talker": epochs.get_data()[0, 0]}).get_data()
    masked = found[0, 0] + np.flatnonzero(np.isnan(found[0]))
    assert_array_equal(masked, [*range(200, 204), *range(350, 354)])
    assert epochs.tmin == shift - 1


def test_an_edge_that_lasts_is_skipped_as_mne_filters_skip_it():
    raw = noise_raw().set_annotations(mne.Annotations([8, 15], 2, ["EDGE", "boundary"]))
    untouched = raw.copy().filter(None, 10).get_data()[0] == raw.get_data()[0]
    trials = dnn.Trials(raw, {"talker": RAMP})
    assert untouched[512:640].all()
    assert_array_equal(np.flatnonzero(np.isnan(trials.get_data()[0][0])), range(512, 640))
    assert trials.records[0].joins == (512, 640, 960)


@pytest.mark.parametrize("sfreq", [512, 100, 32])
def test_impulses_keep_their_size_at_another_rate(sfreq):
    onsets = np.cumsum(np.random.default_rng(0).uniform(0.2, 0.6, 140))
    impulses, eeg = np.zeros(60 * sfreq), np.zeros(60 * 64)
    impulses[samples := np.round(onsets * sfreq).astype(int)] = 1
    eeg[np.floor(samples / sfreq * 64 + 0.5).astype(int) + 6] = 2e-6
    raw = make_raw(eeg + 0.001 * noise_raw(60).get_data())
    model = dnn.EncoderTRF(tmax=0.15).fit(raw, {"words": dnn.Stimulus(impulses, sfreq=sfreq)})
    assert_allclose(dnn.click_response(model)["words"].data[:, 6], 2e-6, rtol=0.02)


def test_waveforms_are_not_taken_for_features():
    level = 1 + 0.5 * np.sin(np.arange(160_000) / 1000)
    wave, raw = level * np.sin(np.arange(160_000)), noise_raw()
    streams = {"wave": dnn.Stimulus(wave, sfreq=8000), "level": dnn.Stimulus(level, sfreq=8000)}
    trials = dnn.Trials(raw, streams)
    assert [stimulus.is_audio for stimulus in trials.stimuli[0].values()] == [True, False]
    assert_allclose(*(f[0, 20:-20] for f in trials.get_features()[0].values()), atol=0.01)
    with pytest.raises(ValueError, match="looks like a waveform"):
        dnn.Trials(raw, {"wave": wave}, events=np.array([[0, 0, 1]]), duration=20)


def mp3_without_header(folder, sound, bitrate_mode):
    soundfile.write(
        folder / "a.mp3", sound, 44100, compression_level=0.5, bitrate_mode=bitrate_mode
    )
    content = (folder / "a.mp3").read_bytes()
    tag = b"ID3\x03\0\0\0\0\x40\0" + bytes(8192)
    (folder / "a.mp3").write_bytes(tag + content[content.index(b"\xff\xfb", 4) :])
    return folder / "a.mp3"


def test_mp3_without_a_xing_header(tmp_path):
    tone = 0.5 * np.sin(np.arange(5 * 44100) / 10)
    file, events = mp3_without_header(tmp_path, tone, "CONSTANT"), np.array([[0, 0, 1]])
    (features,) = dnn.Trials(noise_raw(), {"talker": file}, events=events).get_features()
    assert features["talker"].shape[1] / 64 == pytest.approx(5, abs=0.06)
    assert_allclose(features["talker"][0, 30:-30], 0.5, atol=0.03)
    loud_then_silent = np.r_[np.random.default_rng(0).uniform(-0.5, 0.5, 44100), np.zeros(900_000)]
    with pytest.raises(ValueError, match="no Xing header"):
        dnn.Stimulus(mp3_without_header(tmp_path, loud_then_silent, "VARIABLE")).samples  # noqa: B018


def test_mixed_rates_wait_for_preprocessing():
    talker = {"talker": dnn.Stimulus(RAMP, sfreq=64)}
    trials = dnn.Trials([noise_raw(20, 500), noise_raw(20, 512)], talker, subject=["a", "b"])
    assert trials.sfreqs == (500, 512) and trials.to_data_frame()["duration"].tolist() == [20, 20]
    with pytest.raises(ValueError, match=r"sub-b, trial 0 is sampled at 512 Hz.*preprocess"):
        dnn.EncoderTRF().fit(trials)
    assert [len(eeg[0]) for eeg in dnn.preprocess(trials, sfreq=64).get_data()] == [1280, 1280]


def test_cutting_at_switches_of_attention():
    raw = counting_raw().set_annotations(mne.Annotations(7.5, 1, "BAD"))
    talkers = {"anna": RAMP, "ben": -RAMP}
    trials = dnn.Trials([raw, raw], talkers, attention=[{8: "ben", 0: "anna", 4: "anna"}, "ben"])
    assert trials.attention == [{0: "anna", 8: "ben"}, {0: "ben"}]
    parts = trials.cut_at_switches()
    assert parts.metadata["attended_talker"].tolist() == ["anna", "ben", "ben"]
    eeg, features = parts.get_data()[1][0], parts.get_features()[1]
    assert_array_equal(eeg, np.where(RAMP < 544, np.nan, RAMP)[512:])
    assert_allclose([-features["attended"][0], features["unattended"][0]], [RAMP[512:]] * 2)
    for attention, message in (("ana", "Did you mean"), ({1: "ben"}, "start at 0")):
        with pytest.raises(ValueError, match=message):
            dnn.Trials(raw, talkers, attention=attention)
    with pytest.raises(ValueError, match="name the streams by talker"):
        dnn.Trials(raw, {"attended": RAMP}, attention="attended")


def test_picking_selecting_and_joining_keep_a_mask():
    raw = noise_raw()
    other = raw.copy().reorder_channels(raw.ch_names[::-1])
    other.info["bads"] = raw.ch_names[2:3]
    trials = dnn.Trials([raw, other], {"talker": RAMP})
    trials = from_records([replace(r, masked=np.array([[0.0, 1.0]])) for r in trials.records])
    changed = dnn.concatenate_trials([trials[1], trials[0]]).pick(raw.ch_names[1:3])
    expected = np.where(RAMP < 64, np.nan, raw.get_data(changed.ch_names))
    assert_array_equal(changed.get_data(), [expected] * 2)
    assert [r.recording.info["bads"] for r in changed.records] == [raw.ch_names[2:3], []]
    assert len(trials.ch_names) == 4
