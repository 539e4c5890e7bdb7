import numpy as np
import pytest

import mne_dnnencoder as dnn

EEG = np.random.default_rng(0).normal(scale=1e-5, size=(3, 2, 200))
SPEECH = np.random.default_rng(1).random((3, 200))


@pytest.mark.parametrize(
    "stimuli", [SPEECH, list(SPEECH), {"attended": SPEECH}, [{"attended": x} for x in SPEECH]]
)
def test_every_way_to_give_arrays(stimuli):
    options = {"sfreq": 64, "unit": "uV", "ch_names": ["cz", "Fz"], "montage": "biosemi64"}
    trials = dnn.Trials.from_arrays(1e6 * EEG, stimuli, subject=list("aab"), **options)
    np.testing.assert_allclose(trials.get_data(), EEG)
    np.testing.assert_allclose([x["attended"][0] for x in trials.get_features()], SPEECH, 1e-6)
    assert trials.subjects == ["a", "b"] and trials.info["chs"][0]["loc"][2] > 0.09


def test_one_trial_unequal_trials_and_gaps():
    assert (
        len(dnn.Trials.from_arrays(EEG[0], {"a": SPEECH}, sfreq=64)[0].get_features()[0]["a"]) == 3
    )
    assert len(dnn.Trials.from_arrays(EEG, SPEECH[0], sfreq=64)) == 3
    eeg = [EEG[0].copy(), EEG[1, :, :150]]
    eeg[0][:, 10:20] = np.nan
    trials = dnn.Trials.from_arrays(eeg, [SPEECH[0], SPEECH[1, :150]], sfreq=64)
    assert [np.isnan(x).all(0).sum() for x in trials.get_data()] == [10, 0]


@pytest.mark.parametrize(
    ("eeg", "options", "message"),
    [
        (EEG.transpose(0, 2, 1), {}, "Transpose"),
        (EEG[:2], {}, "3 entries for 2 trials"),
        (EEG, {"unit": "uA"}, "Available"),
        (1e6 * EEG, {}, 'unit="uV"'),
        (EEG, {"ch_names": ["Cz"]}, "one name for each channel"),
        (EEG[..., :100], {}, "crop"),
    ],
)
def test_bad_arrays(eeg, options, message):
    with pytest.raises(ValueError, match=message):
        dnn.Trials.from_arrays(eeg, SPEECH, sfreq=64, **options)


def make_arrays(n_trials=1):
    rng = np.random.default_rng(2)
    return rng.normal(scale=1e-5, size=(n_trials, 4, 3840)), rng.random((n_trials, 3840))


@pytest.mark.parametrize("missing", [np.s_[40:], np.s_[::100], np.s_[:]])
def test_from_arrays_marks_a_failing_channel_bad(missing):
    eeg, envelopes = make_arrays()
    eeg[0, 2, missing] = np.nan
    eeg[0, :, 1000:1064] = np.nan
    trials = dnn.Trials.from_arrays(eeg, envelopes, sfreq=64)
    assert trials.info["bads"] == ["EEG 3"]
    assert np.flatnonzero(np.isnan(trials.get_data()[0][0])).tolist() == list(range(1000, 1064))


@pytest.mark.parametrize("container", [list, np.ma.stack])
def test_from_arrays_reads_masks_as_bad_spans(container):
    eeg, envelopes = make_arrays(2)
    masked = [np.ma.array(trial) for trial in eeg]
    masked[1][1, 64:128] = np.ma.masked
    trials = dnn.Trials.from_arrays(container(masked), envelopes, sfreq=64)
    assert [np.isnan(data).all(0).sum() for data in trials.get_data()] == [0, 64]
    assert trials.info["bads"] == []


def test_from_arrays_reads_listeners_from_metadata():
    eeg, envelopes = make_arrays(3)
    metadata = {"Subject": [7, 7, 12]}
    trials = dnn.Trials.from_arrays(eeg, envelopes, sfreq=64, metadata=metadata)
    assert list(trials.to_data_frame()["subject"]) == ["7", "7", "12"]
    with pytest.raises(ValueError, match="missing for trial 1"):
        dnn.Trials.from_arrays(eeg, envelopes, sfreq=64, metadata={"subject": ["a", None, "b"]})
