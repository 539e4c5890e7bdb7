import gc
from dataclasses import replace

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, stats
from story import story_trials
from studies import dtu_trials, make_raw, noise_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._numerics.artefacts import scan
from mne_dnnencoder._trials.trials import from_records

TALKER = {"talker": dnn.Stimulus(np.arange(2000.0), sfreq=100)}


def spoilt_raw():
    raw = noise_raw(20, 500.0, 32)
    raw._data[5, ::400] += 1e-3
    raw._data[9] = 3e-3
    raw._data += 1e-2 * np.arange(32)[:, None] * (np.arange(32) != 9)[:, None]
    return raw


def test_the_papers_chain_agrees_with_the_chain_in_mne():
    raw = spoilt_raw()
    before = raw.get_data()
    trials = dnn.preprocess(raw, TALKER, method="paper")
    assert_allclose(raw.get_data(), before)
    rejected = {entry["channel"]: entry["reason"] for entry in trials.history["rejected"]}
    kurtosis = stats.kurtosis(np.delete(before, 9, 0), axis=1)
    kept = np.sort(kurtosis)[2:28]  # EEGLAB's positions 3 to 28 of 31
    z = (kurtosis[5] - kept.mean()) / kept.std(ddof=1)
    assert rejected == {raw.ch_names[9]: "flat", raw.ch_names[5]: f"kurtosis (z = {z:.1f})"}
    raw.info["bads"] = list(rejected)
    raw.apply_function(lambda x: x - x.mean()).interpolate_bads().set_eeg_reference().filter(
        1, None
    )
    expected = signal.resample_poly(
        raw.get_data(), 1, 2, axis=1, window=signal.firwin(65, 0.5, window=("kaiser", 8))
    )
    assert_allclose(trials.get_data()[0][:, 20:-20], expected[:, 20:-20], atol=1e-9)
    assert (trials.sfreq, trials.info["highpass"], trials.info["bads"]) == (250, 1, [])


def test_artefacts_and_jumps_stay_where_they_are():
    raw = mne.concatenate_raws(
        [noise_raw(10, 500.0), make_raw(noise_raw(10, 500.0).get_data() + 0.1, 500.0)]
    )
    raw._data[:, 1000:1500] = np.nan
    raw.annotations.append(2, 1, "BAD_pop")
    (data,) = dnn.preprocess(raw, TALKER, reference=None).get_data()
    assert np.flatnonzero(np.isnan(data[0])).tolist() == list(range(500, 750))
    assert np.nanmax(np.abs(data)) < 6e-5


def test_without_positions_channels_stay_bad():
    with pytest.warns(RuntimeWarning, match="without electrode positions") as caught:
        trials = dnn.preprocess(spoilt_raw().set_montage(None), TALKER)
    assert caught[0].filename == __file__
    assert len(trials.info["bads"]) == 2
    assert dnn.EncoderTRF().fit(trials).info_["nchan"] == 30


def test_never_upsamples_and_streams_from_disk(tmp_path):
    trials = dnn.preprocess(noise_raw(), TALKER, scratch=tmp_path)
    assert trials.sfreq == 64
    assert_allclose(trials.get_data(), dnn.preprocess(noise_raw(), TALKER).get_data())
    assert len(list(tmp_path.rglob("*.npy"))) == 1
    del trials
    gc.collect()
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="half the sampling rate"):
        dnn.preprocess(noise_raw(), TALKER, h_freq=40)


FINDINGS = ("mains", "artefacts", "rejected", "online_reference")


def simulate(**options):
    small = {"n_listeners": 2, "n_trials": 2, "duration": 20, "n_channels": 16, "rng": 0}
    return dnn.datasets.simulate_trials(kind="feature", **small | options)


def findings(trials):
    return {key: trials.history[key] for key in FINDINGS if trials.history[key]}


def error(trials, clean):
    """The RMS difference outside BAD spans, relative to the clean data."""
    got, expected = np.array(trials.get_data()), np.array(clean.get_data())
    return np.nanstd(got - expected) / np.nanstd(expected)


@pytest.mark.parametrize(
    "options",
    [
        {"n_listeners": 20, "n_trials": 1, "n_channels": 32, "sfreq": 64, "rng": 1},
        {"sfreq": 500, "duration": 2, "n_trials": 8},
        {"n_channels": 8, "n_trials": 6, "snr": 0},
        {"n_channels": 64},
    ],
)
def test_clean_eeg_is_left_alone(options):
    trials, _ = simulate(**options)
    done = dnn.preprocess(trials)
    assert not findings(done)
    assert error(done, dnn.preprocess(trials, method="paper", kurtosis=None)) == 0


@pytest.mark.parametrize("n_channels", [4, 8, 32])
def test_large_blinks_are_no_artefacts(n_channels):
    trials, _ = simulate(n_listeners=1, n_trials=1, n_channels=n_channels)
    (data,) = trials.get_data()
    field = np.exp([30 * channel["loc"][1] for channel in trials.info["chs"]])
    for start in range(100, 2400, 333):
        data[:, start : start + 45] += 350e-6 * np.outer(field / field.max(), np.hanning(45))
    raw = mne.io.RawArray(data - data.mean(0), trials.info)
    assert not dnn.preprocess(raw, TALKER).history["artefacts"]


@pytest.mark.slow
@pytest.mark.parametrize("read", [dtu_trials, story_trials])
def test_real_eeg_is_left_alone(real_data, read):
    done = dnn.preprocess(read(real_data))
    # In each set, one electrode of one trial has bursts that no neighbour shares.
    assert list(findings(done)) == ["rejected"] and len(done.history["rejected"]) == 1


@pytest.mark.parametrize(
    ("line_freq", "sfreq", "new_sfreq"), [(50, 250, 250), (60, 512, 128), (50, 128, 64)]
)
def test_mains_is_removed(line_freq, sfreq, new_sfreq):
    noisy, _ = simulate(sfreq=sfreq, artefacts={"mains": 100e-6, "line_freq": line_freq})
    done = dnn.preprocess(noisy, sfreq=new_sfreq)
    assert list(findings(done)) == ["mains"]
    assert {row["freqs"][0] for row in done.history["mains"]} == {line_freq}
    clean = simulate(sfreq=sfreq)[0]
    assert error(done, dnn.preprocess(clean, sfreq=new_sfreq, line_freq=line_freq)) < 0.04
    # The EEG within 1.5 Hz of a line goes with it.
    assert error(done, dnn.preprocess(clean, sfreq=new_sfreq)) < 0.15


def test_drift_hides_no_bad_channel():
    trials, truth = simulate(
        duration=60, n_channels=32, n_bad_channels=2, artefacts={"drift": 3e-3}
    )
    done = dnn.preprocess(trials)
    assert list(findings(done)) == ["rejected"]
    for subject, spoilt in truth.bad_channels.items():
        found = [row["channel"] for row in done.history["rejected"] if row["subject"] == subject]
        assert sorted(found) == sorted(2 * spoilt)
    assert (
        error(done, dnn.preprocess(simulate(duration=60, n_channels=32, n_bad_channels=2)[0]))
        < 1e-3
    )


@pytest.mark.parametrize("others", [{}, {"drift": 1e-3, "mains": 100e-6}])
@pytest.mark.parametrize("volts", [3e-4, 1e-3, 0.1])
def test_movement_becomes_a_bad_span_and_does_not_ring(volts, others):
    trials, truth = simulate(artefacts={"movement": volts} | others)
    done = dnn.preprocess(trials)
    spans = [(row["onset"], row["onset"] + row["duration"]) for row in done.history["artefacts"]]
    margins = (np.array(spans) - np.vstack(truth.movements)) * [-1, 1]
    assert margins.min() >= 0 and margins.max() < 0.7
    assert not done.history["rejected"]
    assert error(done, dnn.preprocess(simulate()[0])) < 0.25
    assert np.nanmax(np.abs(done.get_data())) < 100e-6


@pytest.mark.parametrize("n_channels", [2, 4])
def test_a_pop_on_a_channel_that_is_kept_becomes_a_bad_span(n_channels):
    raw = noise_raw(n_channels=n_channels)
    raw._data[1, 640:] += 5e-3 * np.exp(-np.arange(640) / 10)
    done = dnn.preprocess(raw, TALKER)
    assert np.isnan(done.get_data()[0][0, 640:670]).all()
    assert np.nanmax(np.abs(done.get_data())) < 60e-6 and not done.history["rejected"]


@pytest.mark.parametrize("start", [640, 643, 647])
def test_a_lasting_step_does_not_ring(start):
    raw = noise_raw(n_channels=8)
    raw._data[:, start:] += 1e-3 * np.linspace(-2, 2, 8)[:, None]
    (data,) = dnn.preprocess(raw, TALKER).get_data()
    assert np.nanmax(np.abs(data)) < 60e-6 and np.isnan(data[0]).sum() < 64


def find_artefacts(data, sfreq):
    widespread, lone, _ = scan(data, sfreq)
    return np.any([widespread, *lone.values()], 0)


@given(st.integers(0, 1200), st.floats(-1, 1), st.sampled_from([1e-13, 1, 1e6]))
def test_the_detector_ignores_unit_offset_and_drift(start, offset, unit):
    data = np.random.default_rng(start).normal(size=(6, 1280))
    data += 1e4 * offset + np.arange(1280) * offset / 10
    assert not find_artefacts(unit * data, 64).any()
    data[:, start : start + 40] += 60
    mask = find_artefacts(unit * data, 64)
    assert mask[start : start + 40].all() and mask.sum() < 100


def test_a_noisy_channel_is_rejected_beside_a_spiky_one():
    raw = spoilt_raw()
    raw._data[3] *= 100
    done = dnn.preprocess(raw, TALKER)
    reasons = {row["channel"]: row["reason"].split()[0] for row in done.history["rejected"]}
    assert reasons == dict(
        zip(np.take(raw.ch_names, [3, 5, 9]), ["noise", "kurtosis", "flat"], strict=True)
    )


@pytest.mark.parametrize("positions", [True, False])
@pytest.mark.parametrize("name", ["Cz", "P9", "Fz"])
def test_an_online_reference_is_kept(real_data, name, positions):
    raw = make_raw(dtu_trials(real_data, [2]).get_data()[0])
    talker = {"talker": np.arange(3200.0)}
    dead = raw.copy().apply_function(lambda x: 0 * x, name)
    assert [row["channel"] for row in dnn.preprocess(dead, talker).history["rejected"]] == [name]
    online = make_raw(raw.get_data() - raw.get_data(name))
    done = dnn.preprocess(online if positions else online.set_montage(None), talker, l_freq=None)
    assert done.history["online_reference"][0]["channel"] == name
    assert_allclose(done.get_data()[0], online.set_eeg_reference().get_data(), atol=1e-10)


def test_a_dead_channel_is_told_from_the_online_reference():
    trials, _ = simulate(n_listeners=1, n_trials=1, n_channels=32, artefacts={"reference": "Cz"})
    raw = mne.io.RawArray(trials.get_data()[0], trials.info)
    history = dnn.preprocess(raw.apply_function(lambda x: 0 * x, [0]), TALKER).history
    assert [row["channel"] for row in history["online_reference"] + history["rejected"]] == [
        *("Cz", raw.ch_names[0])
    ]


@pytest.mark.parametrize(("row", "reason"), [(5, "kurtosis"), (9, "flat"), (0, "marked bad")])
def test_a_rejected_channel_is_no_reference(row, reason):
    raw = spoilt_raw()
    raw.info["bads"] = raw.ch_names[:1]
    with pytest.raises(ValueError, match=f"{raw.ch_names[row]!r} was rejected .{reason}"):
        dnn.preprocess(raw, TALKER, reference=[raw.ch_names[row]])


def test_each_channel_type_is_judged_by_itself():
    data = noise_raw(n_channels=32).get_data()
    data[20:] *= 2e-8
    data[25, ::100] += 2e-11
    data[20:, 300:330] += 2e-11
    info = mne.create_info(32, 64.0, ["eeg"] * 20 + ["mag"] * 12)
    done = dnn.preprocess(mne.io.RawArray(data, info), TALKER, interpolate=False)
    assert done.info["bads"] == ["25"]
    assert [round(row["onset"], 0) for row in done.history["artefacts"]] == [4]


@pytest.mark.parametrize("n_coils", [0, 5])
def test_meg_is_interpolated_without_a_head_shape(n_coils):
    info = mne.channels.read_meg_canonical_info("neuromag")
    info = mne.pick_info(info, mne.pick_types(info, meg="mag"))
    places = np.array([channel["loc"] for channel in info["chs"]])
    offsets = places[:, :3] - [0.02, 0, 0.04]
    field = np.sum(np.cross([0, 1, 0], offsets) * places[:, :3], 1)
    field /= np.linalg.norm(offsets, axis=1) ** 3
    data = 1e-14 * np.outer(field, np.sin(np.arange(1000) / 20))
    raw = mne.io.RawArray(data, info)
    if n_coils:
        fiducials = {"nasion": [0, 0.1, 0], "lpa": [-0.08, 0, 0], "rpa": [0.08, 0, 0]}
        raw.set_montage(mne.channels.make_dig_montage(**fiducials, hpi=places[:n_coils, :3]))
    row = np.abs(field).argmax()
    raw.info["bads"] = [raw.ch_names[row]]
    done = dnn.preprocess(raw, {"talker": np.arange(1000.0)}, l_freq=None, sfreq=None)
    assert not done.info["bads"]
    assert_allclose(done.get_data()[0][row], data[row], atol=0.2 * data.max())


def test_mixed_rates_come_out_at_one():
    def listener(sfreq):
        wave = 1e-5 * np.sin(2 * np.pi * 7 * np.arange(20 * sfreq) / sfreq)
        return dnn.Trials(make_raw(np.outer([1, -1], wave), sfreq), TALKER, subject=str(sfreq))

    for asked, rate in ((250, 250), (None, 500)):
        done = dnn.preprocess([listener(512), listener(500)], sfreq=asked)
        assert (done.sfreq, done.subjects) == (rate, ["512", "500"])
        assert_allclose(*np.array(done.get_data())[..., 20:-20], atol=1e-7)


def test_a_listener_without_good_samples_is_left_out_by_name():
    blank = noise_raw().set_annotations(mne.Annotations(0, 20, "BAD_all"))
    with pytest.warns(RuntimeWarning, match="Left out sub-b"):
        done = dnn.preprocess(dnn.Trials([noise_raw(), blank], TALKER, subject=["a", "b"]))
    assert done.subjects == ["a"] and done.history["left_out"][0]["subject"] == "b"
    with pytest.raises(ValueError, match="sub-01: every sample"):
        dnn.preprocess(blank, TALKER)


def test_what_a_split_masked_stays_masked():
    (record,) = dnn.Trials(noise_raw(sfreq=500.0), TALKER).records
    done = dnn.preprocess(from_records([replace(record, masked=np.array([[2.0, 4.0]]))]))
    assert np.flatnonzero(np.isnan(done.get_data()[0][0])).tolist() == list(range(500, 1000))
