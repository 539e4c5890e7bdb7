"""Delays, incomplete word columns and dates: what the readers use, list, state and withhold."""

import numpy as np
import pandas as pd
import pytest
from bids_studies import write_recording, write_rows, write_sound
from hypothesis import given, settings
from hypothesis import strategies as st
from matlab_files import Structs, cell, save
from numpy.testing import assert_allclose

import mne_dnnencoder as dnn
from mne_dnnencoder._trials.metadata import find_identifying_columns, tabulate_trials

STEM, SFREQ = "sub-01_task-a", 64
SOUND = {"onset": 2, "duration": 10, "trial_type": "attended", "stim_file": "a.wav"}


@pytest.fixture
def root(tmp_path):
    write_sound(tmp_path, "a.wav", 10)
    return tmp_path


def get_left_out(trials):
    return [entry["what"] for entry in trials.history["left_out"]]


@pytest.mark.parametrize("has_audio", [True, False])
@pytest.mark.parametrize("value", [None, "NaN", "inf", "?"])
def test_read_trials_lists_incomplete_word_column(root, value, has_audio):
    words = pd.DataFrame({"onset": [3, 4, 5], "word": [*"xyz"], "surprisal": [value, 2, 3]})
    words["entropy"] = [4, 5, 6]
    rows = words.assign(trial_type="word").to_dict("records")
    write_recording(root, STEM, rows + [SOUND] * has_audio)
    from_rows = dnn.read_trials(root)
    write_recording(root, STEM, [SOUND])
    write_rows(root / "stimuli/a_words.tsv", words)
    for trials in (from_rows, dnn.read_trials(root)):
        assert trials.get_features("entropy")[0]["attended"].sum() == 15
        assert "surprisal" not in trials.stimuli[0]["attended"].sources
        (entry,) = trials.history["left_out"]
        assert entry["what"].startswith("'surprisal' in")
        assert "line 2: surprisal is" in entry["reason"]


def test_read_trials_keeps_word_values_of_every_sound(root):
    rows = [SOUND, SOUND | {"onset": 20}]
    for onset, surprisal in ((3, "1,5"), (None, "9"), (4, "2,25"), (21, "7")):
        rows.append({"onset": onset, "trial_type": "word", "word": "x", "surprisal": surprisal})
    write_recording(root, STEM, rows)
    trials = dnn.read_trials(root)
    assert [values["attended"].sum() for values in trials.get_features("surprisal")] == [3.75, 7]
    assert "no onset" in trials.history["left_out"][0]["reason"]


@pytest.mark.parametrize(
    ("delay", "start", "stop", "missing"),
    [
        (1.5, 3.5, 13.5, None),
        (-1.5, 0.5, 10.5, None),
        (0.003, 2, 12, None),
        (1.003, 3, 13, None),
        (-0.003, 2 - 1 / SFREQ, 12 - 1 / SFREQ, None),
        (3.5, 5.5, 14, "1.5"),
        (2.0625, 4.0625, 14, "0.062"),
        (-3, 0, 9, "1.0"),
    ],
)
def test_read_trials_shifts_bids_trial_by_delay(root, delay, start, stop, missing):
    attention = {"onset": 2, "duration": 10, "trial_type": "attention", "attended_stream": "a"}
    rows = [SOUND | {"trial_type": name} for name in "ab"] + [attention]
    data = write_recording(root, STEM, rows, seconds=14)
    trials = dnn.read_trials(root, delay=delay)
    assert_allclose(trials.get_data()[0], data[:, round(start * SFREQ) : round(stop * SFREQ)], 1e-6)
    assert start + trials.stimuli[0]["a"].delay == pytest.approx(2 + delay, abs=1e-9)
    assert trials.attention == [{0: "a"}]
    assert get_left_out(trials) == [f"{missing} s of the trial at 2 s"] * bool(missing)
    (sentence,) = trials.history["assumptions"]
    assert f"{abs(delay):g} s {'after' if delay > 0 else 'before'}" in sentence


def test_read_trials_crops_only_what_delay_displaces(root):
    write_recording(root, STEM, [SOUND, SOUND | {"onset": 30}])
    assert get_left_out(dnn.read_trials(root, delay=11)) == ["the trial at 30 s"]
    write_recording(root, STEM, [SOUND | {"onset": 32}])
    with pytest.raises(ValueError, match="the data end"):
        dnn.read_trials(root, delay=1)
    assert dnn.read_trials(root, delay=-2).records[0].n_times == 10 * SFREQ


@pytest.mark.parametrize(
    ("padding", "tail", "delay", "start", "stop", "missing"),
    [
        (0, 4, 3, 3, 13, None),
        (0, 0, 3, 3, 10, "last 3"),
        (0, 0, -1.5, 0, 8.5, "first 1.5"),
        (0, 0, 0.003, 0, 10, None),
        (1, 1, -0.25, 0.75, 10.75, None),
        (1, 1, 1.5, 2.5, 12, "last 0.5"),
    ],
)
def test_read_trials_shifts_cnd_trial_by_delay(
    tmp_path, padding, tail, delay, start, stop, missing
):
    rng = np.random.default_rng(0)
    data = 10 * rng.normal(size=((padding + 10 + tail) * SFREQ, 2))
    envelope = rng.random((10 * SFREQ, 1))
    chanlocs = Structs({"labels": name} for name in ("Fz", "Cz"))
    eeg = {"data": [data], "fs": SFREQ, "chanlocs": chanlocs, "paddingStartSample": padding * SFREQ}
    save(tmp_path / "dataSub1.mat", "5", eeg=eeg)
    stim = {"data": np.vstack([cell([envelope])]), "names": ["Envelope"], "fs": SFREQ}
    save(tmp_path / "dataStim.mat", "5", stim=stim)
    trials = dnn.read_trials(tmp_path, delay=delay)
    expected = 1e-6 * data[round(start * SFREQ) : round(stop * SFREQ)].T
    assert_allclose(trials.get_data()[0], expected, 1e-6)
    assert start + trials.stimuli[0]["attended"].delay == pytest.approx(padding + delay, abs=1e-9)
    assert get_left_out(trials) == [f"the {missing} s of the sound of trial 0"] * bool(missing)
    assert f"{abs(delay):g} s" in trials.history["assumptions"][-1]


def test_read_trials_states_fit_to_trigger_rows(root):
    write_recording(root, STEM, [SOUND])
    assert dnn.read_trials(root).history["assumptions"] == []
    onsets = [*range(2, 12), *range(20, 30)]
    write_recording(root, STEM, [SOUND | {"onset": onset, "duration": 1} for onset in onsets])
    (sentence,) = dnn.read_trials(root).history["assumptions"]
    assert "onset and linear clock drift were fitted" in sentence


def is_withheld(values):
    eeg = np.random.default_rng(0).random((len(values), 2, 64))
    options = {"sfreq": 32, "unit": "uV", "metadata": pd.DataFrame({"geb": values})}
    trials = dnn.Trials.from_arrays(10 * eeg, eeg[:, 0], subject=[*"abc"][: len(values)], **options)
    assert ("geb" in find_identifying_columns(trials)) != ("geb" in tabulate_trials(trials))
    return "geb" not in tabulate_trials(trials)


@settings(max_examples=30)
@given(
    date=st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2099").date()),
    pattern=st.sampled_from(["%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H%M"]),
    convert=st.sampled_from([int, float, str]),
    placeholder=st.sampled_from([None, 0]),
)
def test_tabulate_trials_withholds_compact_dates(date, pattern, convert, placeholder):
    assert is_withheld([convert(date.strftime(pattern)), placeholder])


@pytest.mark.parametrize("date", ["10 June 1974", "10Jul75", "June 3, 1974", "10.04.72", "4/1/72"])
def test_tabulate_trials_withholds_written_dates(date):
    assert is_withheld([date, date])


@pytest.mark.parametrize(
    "values", [[30, 41], [19731310, 19730532], [19730510, 19874411, 20555555], ["1.2.10", "mar"]]
)
def test_tabulate_trials_keeps_other_values(values):
    assert not is_withheld(values)
