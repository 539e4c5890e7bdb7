"""SparrKULee's compressed files, and alignment by trigger pulses."""

import pickle

import numpy as np
import pytest
from bids_studies import AUDIO_RATE, write_archive, write_edf, write_rows
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal

import mne_dnnencoder as dnn
from mne_dnnencoder._io.bids.triggers import align_pulses

PLAYED = np.r_[np.arange(900.0), 899.4]


@given(
    drift=st.floats(-6e-4, 6e-4),
    n_missing_first=st.integers(0, 6),
    missing=st.sets(st.integers(10, 897), max_size=40),
    spurious=st.lists(st.floats(0, 930), max_size=10),
)
def test_align_pulses_tolerates_missing_and_spurious(drift, n_missing_first, missing, spurious):
    recorded = np.delete(9.2 + PLAYED * (1 + drift), [*range(n_missing_first), *missing])
    first_pulse = recorded[0]  # what events.tsv would state
    spurious = [time for time in spurious if not 9 < time < 17] + [0.0]
    recorded = np.unique(np.round(1024 * np.r_[recorded, spurious])) / 1024
    alignment = align_pulses(PLAYED, recorded, first_pulse, 1024)
    assert alignment.onset == pytest.approx(9.2, abs=1e-3)
    assert alignment.drift == pytest.approx(drift, abs=2e-6)
    assert (alignment.start, alignment.stop) == (0, np.inf)


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (9.2 + PLAYED[:300], (9.2, 0, 0, 299)),  # playback was aborted
        (9.2 + PLAYED - 0.25 * (PLAYED > 600), (9.2, 0, 0, 600)),  # samples were lost
        (9.2 + PLAYED - 0.25 * (PLAYED > 3.5), (8.95, 0, 4, np.inf)),
        (40.2 + PLAYED, (40.2, 0, 0, np.inf)),  # events.tsv is wrong by whole periods
    ],
)
def test_align_pulses_keeps_supported_span(recorded, expected):
    assert_allclose(align_pulses(PLAYED, recorded, 9.2, 1024), expected, atol=1e-6)


def test_align_pulses_rejects_other_trains():
    assert align_pulses(PLAYED, 9.2 + 0.73 * np.arange(1200), 9.2, 1024) is None


def test_read_trials_handles_sessions_rest_and_bad_pulses(tmp_path):
    rng, pulse_times = np.random.default_rng(0), np.r_[np.arange(20), 19.4]
    pulses = np.zeros(int(19.5 * AUDIO_RATE))
    pulses[(pulse_times * AUDIO_RATE).astype(int)] = 1
    write_archive(tmp_path / "stimuli/eeg/t_story.npz.gz", pulses)
    write_archive(tmp_path / "stimuli/eeg/story.npz.gz", audio := rng.uniform(-1, 1, len(pulses)))
    eeg = 20 * rng.normal(size=(4, 256 * 25))
    recordings = {
        "ses-a_task-listeningActive": 2 + pulse_times,
        "ses-b_task-listeningActive": 3 + pulse_times[1:],
        "ses-c_task-listeningActive": 2 + 0.37 * np.arange(6),
        "ses-c_task-restingState": np.empty(0),
    }
    for entities, times in recordings.items():
        status = np.full(eeg.shape[1], 252)
        status[:100] += 2**16
        status[np.round(256 * times).astype(int)] += 1
        stem = tmp_path / f"sub-01/{entities[:5]}/eeg/sub-01_{entities}"
        names = ["Fz", "Cz", "Pz", "EXG1", "Status"]
        write_edf(stem.with_name(f"{stem.name}_eeg.bdf.gz"), np.r_[eeg, [status]], names, 256)
        row = {"onset": [*times, 0][0], "duration": 19.51, "stim_file": "eeg/story.npz.gz"}
        row["trigger_file"] = "eeg/t_story.npz.gz"
        write_rows(stem.with_name(f"{stem.name}_events.tsv"), [row])
    trials = pickle.loads(pickle.dumps(dnn.read_trials(tmp_path)))
    assert [trial.onset for trial in trials.records] == [2, 3]
    assert trials.ch_names == ["Fz", "Cz", "Pz"] and trials.info.get_montage()
    assert_allclose(trials.get_data()[1][:, :4900], 1e-6 * eeg[:3, 768:5668], atol=1e-9)
    assert_allclose(trials.stimuli[0]["attended"].samples.read(5, 50)[0], audio[5:50], atol=1e-7)
    assert_allclose(trials.records[0].recording.inst.get_data("EXG1")[0], 1e-6 * eeg[3], atol=1e-9)
    (sentence,) = trials.history["assumptions"]
    assert "trigger pulses" in sentence and "clock drift" in sentence
    listed = str(trials.history["left_out"])
    assert all(text in listed for text in ("EXG1", "restingState", "pulses do not match"))
    copy = dnn.read_trials(dnn.write_bids(trials, tmp_path / "copy"))
    assert_allclose(copy.get_features()[0]["attended"], trials.get_features()[0]["attended"], 1e-3)


@pytest.mark.slow
def test_read_trials_matches_authors_derivatives(real_data):
    root = real_data / "sparrkulee"
    trials = dnn.read_trials(root)
    assert_allclose([trial.onset for trial in trials.records], [8.9150, 5.7754], atol=1e-3)
    drifts = [streams["attended"].drift for streams in trials.stimuli]
    assert_allclose(119.4 * np.array(drifts), -4.5e-3, atol=1e-3)
    assert len(trials.ch_names) == 64
    band = signal.butter(4, (8, 25), "bandpass", fs=1024, output="sos")
    for data, path in zip(trials.get_data(), sorted(root.rglob("*_eeg.npy")), strict=True):
        expected = signal.resample_poly(np.load(path), 16, 1, axis=1)[:, : data.shape[1]]
        actual, expected = (signal.sosfiltfilt(band, x - x.mean(0)) for x in (data, expected))
        # The authors resample the EEG to the sound's clock, so the lag grows to the drift.
        for start, lag in ((1, 0.0), (108, -4.0)):
            window = slice(1024 * start, 1024 * (start + 10))
            correlations = [
                np.corrcoef(np.roll(actual, -n, 1)[:, window].flat, expected[:, window].flat)[0, 1]
                for n in range(-10, 11)
            ]
            assert np.argmax(correlations) - 10 == pytest.approx(lag, abs=1)
            assert max(correlations) > 0.8
