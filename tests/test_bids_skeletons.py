"""Public sets' real sidecars, filled with simulated signals, are read by general options."""

import bids_studies
import mne
import numpy as np
import pytest

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main

OPTIONS = {
    "ds004408": ["--stim-files", "audio{run}.wav", "--montage", "biosemi128"],
    "ds005574": ["--stim-files", "podcast.wav", "--subjects", "01"],
    "ds006468": ["--labels", "attended=audiobook 1s"],
}


def fill_skeleton(real_data, root, name, **options):
    bids_studies.copy_skeleton(real_data / "bids" / name / "skeleton", root)
    return getattr(bids_studies, f"fill_{name}")(root, np.random.default_rng(0), **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_run_recovers_planted_response(real_data, tmp_path, capsys, name):
    weights = fill_skeleton(real_data, tmp_path / "bids", name)
    command = ["run", str(tmp_path / "bids"), str(tmp_path / "out"), "--quiet"]
    assert main(command) == 1
    assert OPTIONS[name][0] in capsys.readouterr().err
    shortcuts = ["--only", "encoder", "--nulls", "0", "--no-ladder", "--folds", "2"]
    assert main([*command, *OPTIONS[name], *shortcuts, "--sfreq", "100"]) == 0
    for path in (tmp_path / "out" / f"desc-{model}Click_ave.fif" for model in ("ridge", "network")):
        evoked = mne.read_evokeds(path)[0].pick("data", exclude="bads")
        expected = np.array([weights[channel] for channel in evoked.ch_names])
        peak_index = np.argmax(expected @ evoked.data)
        assert evoked.times[peak_index] == pytest.approx(bids_studies.PLANTED_LATENCY, abs=0.011)
        assert np.corrcoef(expected, evoked.data[:, peak_index])[0, 1] > 0.9


@pytest.mark.slow
def test_read_trials_finds_podcast_transcripts(real_data, tmp_path):
    fill_skeleton(real_data, root := tmp_path / "bids", "ds005574", seconds=20)
    with pytest.raises(ValueError, match=r"different intracranial electrodes.*--subjects 01"):
        dnn.read_trials(root, stim_files="podcast.wav")
    words = bids_studies.read_rows(root / "stimuli/spectral/transcript.tsv")
    for event_files in (None, "spectral/transcript.tsv"):
        trials = dnn.read_trials(
            root, subjects="01", stim_files="podcast.wav", event_files=event_files
        )
        sources = trials.stimuli[0]["attended"].sources
        np.testing.assert_allclose(sources["words"].onsets, words["start"])
        assert ("true_prob" in sources) == (event_files is None)


def test_read_trials_merges_real_trigger_rows(real_data, tmp_path):
    path = real_data / "bids/ds006468/skeleton/sub-03/meg/sub-03_task-audiobook1_run-01_events.tsv"
    rows = bids_studies.read_rows(path)
    bids_studies.write_recording(tmp_path, "sub-03_task-book", rows, seconds=657)
    bids_studies.write_sound(tmp_path, rows["stim_file"].iloc[-1], 560.4)
    trials = dnn.read_trials(tmp_path, labels={"attended": "audiobook 1s"})
    assert len(trials) == 1
    assert trials.records[0].onset == pytest.approx(86.787, abs=0.5 / 64)
    assert trials.stimuli[0]["attended"].drift == pytest.approx(4.85e-4, abs=2e-6)
    assert trials.stimuli[0]["attended"].duration == pytest.approx(560.4)
    assert [entry["what"] for entry in trials.history["left_out"]] == [
        "60 row(s) labelled 'up-chirp' (line 2-61)"
    ]
