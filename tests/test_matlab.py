import hashlib
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pymatreader
import pytest
from matlab_files import save, write_av_gc, write_cnd, write_dtu, write_kul
from story import story_trials

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main

WRITERS = {"cnd": write_cnd, "kul": write_kul, "dtu": write_dtu, "av-gc": write_av_gc}
SMALL = {"n_listeners": 2, "n_trials": 3, "duration": 16, "n_channels": 6, "sfreq": 64, "rng": 0}


@pytest.fixture(scope="module")
def simulated():
    return dnn.datasets.simulate_trials(snr=5, **SMALL)


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize("layout", WRITERS)
def test_the_response_and_the_attended_talker_come_back(simulated, tmp_path, layout, version):
    original, truth = simulated
    WRITERS[layout](original, tmp_path / "data", version)
    trials = dnn.read_trials(tmp_path)
    assert trials.ch_names == original.ch_names and len(trials.subjects) == 2
    np.testing.assert_allclose(trials[0].get_data()[0], original[0].get_data()[0], rtol=1e-6)
    clicks = dnn.click_response(dnn.EncoderTRF().fit(trials))
    for stream, click in clicks.items():
        planted = truth.kernels[stream].get_data(click.ch_names)
        assert np.corrcoef(click.data.ravel(), planted.ravel())[0, 1] > 0.9
    assert np.linalg.norm(clicks["attended"].data) > 1.3 * np.linalg.norm(clicks["unattended"].data)
    here, there = (np.array([ch["loc"][:3] for ch in t.info["chs"]]) for t in (trials, original))
    assert np.abs(here - there).max() < (0.03 if layout == "cnd" else 0.05)  # BioSemi's is a sphere
    if layout == "av-gc":
        assert trials.info["bads"] == original.ch_names[-1:]
        assert not dnn.preprocess(trials).info["bads"]
    if layout in ("kul", "dtu"):
        assert pd.factorize(trials.metadata["attended_talker"][:3])[0].tolist() == [0, 1, 0]
    folder = WRITERS[layout](original[0], tmp_path / "one", version)
    single = dnn.read_trials(folder, subjects=1)
    assert len(single) == 1 + (layout == "kul") and single.streams == original.streams
    assert single.ch_names == original.ch_names


def test_kuls_repeats_are_held_out(simulated, tmp_path):
    trials = dnn.read_trials(write_kul(simulated[0][:3], tmp_path, "5"))
    assert trials.metadata["repetition"].tolist() == [0, 0, 0, 1]
    for train, test in dnn.StimulusSplit(by="trial").split(trials):
        if test.metadata["repetition"].any():
            (first,) = train["part == 1"].get_data()
            assert np.isnan(first[:, : 8 * 64]).all() and np.isfinite(first[:, 10 * 64 :]).all()
            return
    pytest.fail("The repeat was never tested.")


def test_cnd_with_talkers_groups_and_gaps(simulated, tmp_path):
    original = simulated[0]
    folder = write_cnd(original, tmp_path, "7.3", names=("Env A", "Env B"))
    (folder / "participants.tsv").write_text("participant_id\tGroup\nS02\told\nSub1\tyoung\n")
    with pytest.raises(ValueError, match=r"labels={'attended': 'Env A'"):
        dnn.read_trials(folder)
    with pytest.raises(ValueError, match=r"takes no \['runs'\]"):
        dnn.read_trials(folder, runs=1)
    eeg = [1e6 * x.T for x in original[:3].get_data()]
    eeg[0][64:128], eeg[1] = np.nan, np.zeros((0, 0))
    chanlocs = [{"labels": name} for name in original.ch_names]
    save(folder / "dataSub1.mat", "7.3", eeg={"data": eeg, "fs": 64, "chanlocs": chanlocs})
    labels = {"left": "Env A", "right": "Env B"}
    trials = dnn.read_trials(folder, labels=labels, attended="condition")
    assert trials.metadata["group"].tolist() == ["young"] * 2 + ["old"] * 3
    assert trials.records[0].bad_spans.tolist() == [[64, 128]]
    assert "trial 1" in [row["what"] for row in trials.history["left_out"]]
    expected = original[4].get_features()[0]["unattended"]
    np.testing.assert_allclose(trials[3].get_features()[0]["attended"], expected, atol=1e-6)
    both = dnn.read_trials(folder, subjects=2, labels={"attended": ["Env A", "Env B"]})
    np.testing.assert_allclose(both[1].get_features("Env B")[0]["attended"], expected, atol=1e-6)
    save(folder / "dataSub1.mat", "5", eeg={"data": eeg, "fs": 128})
    with pytest.raises(ValueError, match=r"dataSub1.mat: sub-1, trial 0.*crop"):
        dnn.read_trials(folder, labels=labels)


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dataSub1.mat", {"eeg": {"data": np.ones((9, 2))}}, "'eeg.fs' is missing"),
        ("dataSub1.mat", {"eeg": {"data": np.ones((9, 2)), "fs": 64}}, "Neither dataStim.mat"),
        ("S1.mat", {"data": 1}, "'trials' is missing"),
        ("S1_data_preproc.mat", {"data": {"eeg": np.ones((9, 2))}}, "'data.wavA' is missing"),
        ("2024-AV-GC-AAD-sub01_preprocessed.mat", {"data": 1}, "'stimulus' is missing"),
    ],
)
def test_another_layout_is_named(tmp_path, version, name, content, message):
    save(tmp_path / name, version, **content)
    with pytest.raises((ValueError, FileNotFoundError), match=f"{name}: .*{message}"):
        dnn.read_trials(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:140])
    with pytest.raises(ValueError, match="download it again"):
        dnn.read_trials(tmp_path)


def test_one_listener_is_in_memory_at_a_time(tmp_path):
    eeg = np.random.default_rng(0).normal(size=(10_000, 32))
    save(tmp_path / "dataStim.mat", "5", stim={"data": [eeg[:, :1]] * 2, "names": "Env", "fs": 64})
    for number in range(1, 13):
        save(tmp_path / f"dataSub{number}.mat", "5", eeg={"data": [eeg] * 2, "fs": 64})
    dnn.read_trials(tmp_path, subjects=1)  # imports do not count
    tracemalloc.start()
    trials = dnn.read_trials(tmp_path)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert trials.subjects[-2:] == ["11", "12"] and kept < 2 * eeg.nbytes and peak < 8 * eeg.nbytes


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_unpacked(simulated, tmp_path, kind):
    write_dtu(simulated[0], tmp_path / "source" / "DATA_preproc", "5")
    (tmp_path / "dtu").mkdir()
    archive = (
        tmp_path / "dtu" / shutil.make_archive(tmp_path / "dtu" / "all", kind, tmp_path / "source")
    )
    digest = f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}"
    remote = dnn.datasets.RemoteFile(archive.stat().st_size, digest, "")
    dataset = replace(dnn.datasets.get_dataset("dtu"), registry={archive.name: remote})
    root = dnn.datasets.fetch(dataset, subjects="1", path=tmp_path)
    assert "Fuglsang" in dnn.read_trials(root).history["source"]["citation"]
    first, second = sorted(root.glob("*/*.mat"))
    first.write_text("mine")
    second.unlink()
    dnn.datasets.fetch(dataset, path=tmp_path)
    archive.unlink()
    dnn.datasets.fetch(dataset, path=tmp_path)
    assert first.read_text() == "mine" and second.exists()


def test_a_plugin_need_not_be_bids(simulated, tmp_path):
    class Own:
        name, license, citation, registry = "own", "CC0", "Our lab", None

        def recognises(self, root):
            return (root / "own.txt").exists()

        def read(self, root, subjects="01"):
            return simulated[0][f"subject == '{subjects}'"]

    dnn.register_plugin("datasets", "own", Own())
    (tmp_path / "own.txt").touch()
    trials = dnn.read_trials(tmp_path, subjects="02")
    assert trials.subjects == ["02"] and trials.history["source"]["citation"] == "Our lab"


def test_the_real_stimulus_file(real_data, tmp_path):
    envelopes = pymatreader.read_mat(shutil.copy(real_data / "cnd" / "dataStim.mat", tmp_path))
    eeg = [np.outer(np.roll(x, 13), [1, -1]) / x.std() for x in envelopes["stim"]["data"]]
    save(tmp_path / "dataSub1.mat", "5", eeg={"data": eeg, "fs": 128})
    trials = dnn.read_trials(tmp_path)
    click = dnn.click_response(dnn.EncoderTRF(tmax=0.2).fit(trials[:20]))["attended"]
    assert len(trials) == 151 and click.get_peak()[1] == pytest.approx(13 / 128)


@pytest.mark.slow
def test_a_real_story_from_cnd_to_a_report(real_data, tmp_path):
    root, out = write_cnd(story_trials(real_data), tmp_path / "dataCND", "7.3"), tmp_path / "out"
    assert main(["run", str(root), str(out), "--quiet"]) == 0
    page = (out / "report.html").read_text()
    assert "Recordings of 9 listeners" in page and "taken as microvolts" in page
    assert "did not clearly beat the control" not in page
