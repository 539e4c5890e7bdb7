import gzip
import json
import shutil
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy.io import savemat
from studies import noise_raw, validate_bids

import mne_dnnencoder as dnn

HEADER = "onset\tduration\ttrial_type\tstim_file"
CLEAN = (
    f"{HEADER}\n2.5\t10.25\tattended\tsub/a.wav\n2.5\t10.25\tunattended\tb.wav\n"
    "20\t8\tattended\tb.wav\n20\t8\tunattended\tsub/a.wav\n22.5\t1\tBAD_blink\tn/a\n"
)
PEOPLE = "participant_id\tside\tage\nsub-01\tright\t30.5\n"
TIMES = np.arange(1200) / 100
LEVELS = {
    "a": 0.3 + 0.2 * np.sin(2 * np.pi * TIMES),
    "b": 0.3 + 0.2 * np.cos(2 * np.pi * 1.7 * TIMES),
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("template")
    path = mne_bids.BIDSPath("01", task="listen", root=root)
    mne_bids.write_raw_bids(
        noise_raw(40, 100), path, format="BrainVision", allow_preload=True, verbose="error"
    )
    (root / "stimuli" / "sub").mkdir(parents=True)
    times = np.arange(96_000) / 8000
    a, b = (np.interp(times, TIMES, LEVELS[k]) * np.sin(2000 * np.pi * times) for k in "ab")
    for name, sound in {"sub/a": a, "b": b, "both": np.c_[a, b]}.items():
        soundfile.write(root / "stimuli" / f"{name}.wav", sound, 8000)
    np.save(root / "stimuli" / "a.npy", LEVELS["a"][::2, None])
    savemat(root / "stimuli" / "b.mat", {"env": LEVELS["b"][::2], "other": TIMES})
    return root


@pytest.fixture
def read(template, tmp_path):
    root = shutil.copytree(template, tmp_path / "bids")

    def read(events=CLEAN, people=PEOPLE, **options):
        (root / "sub-01/eeg/sub-01_task-listen_events.tsv").write_bytes(events.encode())
        (root / "participants.tsv").write_bytes(people.encode())
        return dnn.read_trials(root, **options)

    read.root = root
    return read


def assert_heard(trials, index, shifts=(0, 0), **talkers):
    features = trials.get_features()[index]
    for (stream, talker), shift in zip(talkers.items(), shifts, strict=True):
        found = features[stream][0][250:750]
        assert_allclose(found, LEVELS[talker][250 - shift : 750 - shift], atol=2e-3)


def test_the_default_layout(read):
    trials = read()
    table = trials.to_data_frame()
    assert table[["onset", "duration"]].to_numpy().tolist() == [[2.5, 10.25], [20, 8]]
    assert table.loc[0, ["subject", "attended", "side", "age"]].tolist() == [
        "01",
        "a.wav",
        "right",
        30.5,
    ]
    assert_heard(trials, 0, attended="a", unattended="b")
    assert_heard(trials, 1, attended="b", unattended="a")
    first, second = trials.get_data()
    assert_allclose(first, noise_raw(40, 100).get_data()[:, 250:1275], atol=1e-11)
    assert np.flatnonzero(np.isnan(second[0])).tolist() == list(range(250, 350))


SAVED = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\t\t\n\n"),
    "spaces": lambda text: text.replace("\t", " \t "),
    "title": lambda text: "Study 3, second try\n\n" + text,
    "semicolons": lambda text: text.replace("\t", ";"),
    "commas": lambda text: text.replace("\t", ","),
    "decimal commas": lambda text: text.replace(".5", ",5").replace(".25", ",25"),
    "backslashes": lambda text: text.replace("sub/", "stimuli\\sub\\"),
    "quotes": lambda text: '"' + text.strip().replace("\t", '"\t"').replace("\n", '"\n"') + '"',
    "case": lambda text: text.upper().replace("RIGHT", "right").replace("N/A", "n/a"),
    "words": lambda text: text.replace("trial_type", "Trial Type").replace("t_id", "t Id"),
    "bare ids": lambda text: text.replace("sub-01", "1"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_tables_as_people_save_them(read, save):
    clean, saved = read(), read(save(CLEAN), save(PEOPLE))
    pd.testing.assert_frame_equal(saved.to_data_frame(), clean.to_data_frame())
    assert_allclose(saved.get_data()[1], clean.get_data()[1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n20\t", "\n1,020\t", "line 4: onset is '1,020', whose comma"),
        ("\n20\t", "\n20 s\t", "line 4: onset is '20 s', which is no number"),
        ("\n20\t", "\nn/a\t", "line 4: the onset is missing"),
        ("\tunattended\tb", "\tunatended\tb", "Did you mean 'unattended'"),
        ("\tb.wav\n20", "\tb.wav\textra\n20", "line 3: the cells do not fit"),
        ("sub/a.wav", "../../a.wav", "outside the data set"),
        ("sub/a.wav", "/a.wav", "outside the data set"),
        ("sub/a.wav", "C:\\a.wav", "outside the data set"),
        ("sub/a.wav", "c.wav", "'stimuli/c.wav' is missing"),
        ("sub/a.wav", "both.wav", "2 audio channels that differ"),
        ("sub/a.wav", "a.npy", "stim_sfreq"),
        ("10.25", "13", "sub-01, trial 0: 'a.wav' lasts 12.00 s but the event lasts 13.00 s"),
        ("\n20\t", "\n35\t", "the data end after 5.00 s"),
        ("\n20\t", "\n9\t", "the next event comes after 6.50 s"),
        ("attended", "story", r"(?s)trial_type: 'story', 'unstory'.*labels="),
    ],
)
def test_errors_name_the_cause(read, old, new, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(CLEAN.replace(old, new))


def test_crop_and_annex_links(read):
    store = read.root / ".git" / "annex" / "key.wav"
    store.parent.mkdir(parents=True)
    (read.root / "stimuli" / "b.wav").rename(store)
    (read.root / "stimuli" / "b.wav").symlink_to("../.git/annex/key.wav")
    trials = read(CLEAN.replace("10.25", "13").replace("\n20\t", "\n50\t"), on_mismatch="crop")
    assert trials.to_data_frame()["duration"].tolist() == [12]
    assert trials.history["left_out"][0]["reason"] == "it lies outside the data"
    assert_heard(trials, 0, attended="a", unattended="b")


@pytest.mark.parametrize(
    ("events", "options"),
    [
        (
            "t\trole\twav\n2\ttarget\tb.wav\n2\tmasker\tsub/a.wav",
            {
                "columns": {"onset": "t", "trial_type": "role", "stim_file": "wav"},
                "labels": {"attended": "target", "unattended": ["masker", "noise"]},
            },
        ),
        (
            "onset\tduration\tx\ty\tvalue\n2\t10\tb.wav\tsub/a.wav\t1\n1\t10\tb.wav\tb.wav\t4",
            {"file_columns": {"attended": "x", "unattended": "y"}, "rows": {"value": 1}},
        ),
        (
            "onset\tduration\tstim_file\tear\n2\t10\tboth.wav\tR",
            {"audio_channels": {"left": 0, "right": 1}, "attended": "ear"},
        ),
        (
            f"{HEADER}\n2\t10\tleft\tsub/a.wav\n2\t10\tright\tb.wav",
            {"labels": {"left": "left", "right": "right"}, "attended": "side"},
        ),
        (
            f"{HEADER}\n2\t10\tattended\tb.mat\n2\t10\tunattended\ta.npy",
            {"stim_sfreq": 50, "variable": "env"},
        ),
        ("onset\tduration\n2\t10", {"signals": {"attended": "two", "unattended": "one"}}),
    ],
)
def test_other_layouts(read, events, options):
    stem = read.root / "sub-01/eeg/sub-01_task-listen_stim"
    with gzip.open(f"{stem}.tsv.gz", "wt") as file:
        np.savetxt(file, np.pad(np.c_[LEVELS["a"], LEVELS["b"]], [(50, 0), (0, 0)]), delimiter="\t")
    sidecar = {"SamplingFrequency": 100, "StartTime": 1.5, "Columns": ["one", "two"]}
    Path(f"{stem}.json").write_text(json.dumps(sidecar))
    trials = read(events, **options)
    assert (len(trials), trials.streams) == (1, ["attended", "unattended"])
    assert_heard(trials, 0, attended="b", unattended="a")


def test_time_zero(read):
    late = read(f"{HEADER}\n2\t10\tattended\tb.wav\n4\t8\tunattended\tsub/a.wav", delay=0.03)
    assert_heard(late, 0, (0, 200), attended="b", unattended="a")
    assert late.records[0].onset == pytest.approx(2.03)
    assert late.get_features()[0]["unattended"][0, :150].max() < 1e-3
    columns = {
        "file_columns": {"attended": "x", "unattended": "y"},
        "onset_columns": {"unattended": "t"},
    }
    own = read("onset\tduration\tx\ty\tt\n2\t10\tb.wav\tsub/a.wav\t3.5", **columns)
    assert_heard(own, 0, (0, 150), attended="b", unattended="a")
    early = read(f"{HEADER}\n-1\t11\tattended\tb.wav\n-1\t11\tunattended\tsub/a.wav")
    assert_heard(early, 0, (-100, -100), attended="b", unattended="a")


def test_single_talker_trials_and_a_running_masker(read):
    rows = "1\t4\tattended\tb.wav\n6\t4\tattended\tb.wav\n0\t11\tunattended\tsub/a.wav"
    rows += "\n20\t5\tattended\tb.wav"
    features = read(f"{HEADER}\n{rows}").get_features()
    assert_allclose(features[1]["unattended"][0, 50:300], LEVELS["a"][650:900], atol=2e-3)
    assert not features[2]["unattended"].any()


def test_cleaned_raw_may_be_cropped_and_resampled(read):
    def load_raw(path):
        return mne_bids.read_raw_bids(path, verbose="error").load_data().crop(15).resample(200)

    trials = read(load_raw=load_raw)
    assert len(trials) == 1
    expected = noise_raw(40, 100).get_data()[:, 2000:2200]
    assert_allclose(trials.get_data()[0][:, :400:2], expected, atol=2e-6)


def test_sessions_runs_and_tasks(read):
    read()
    (read.root / "participants.tsv").unlink()
    for entities in ({"task": "listen", "run": 2, "session": "b"}, {"task": "rest"}):
        path = mne_bids.BIDSPath("02", root=read.root, **entities)
        path = mne_bids.write_raw_bids(
            noise_raw(40, 100), path, format="BrainVision", allow_preload=True, verbose="error"
        )
        if "run" in entities:
            path.update(suffix="events", extension=".tsv").fpath.write_text(CLEAN)
    whole = dnn.read_trials(read.root)
    assert whole.subjects == ["01", "02"]
    assert "task-rest" in whole.history["left_out"][0]["file"]
    assert (
        len(dnn.read_trials(read.root, subjects="sub-02", sessions="b", runs=[2], tasks="listen"))
        == 2
    )
    with pytest.raises(ValueError, match="no subject '3'"):
        dnn.read_trials(read.root, subjects=["3"])


@pytest.mark.parametrize("kind", ["audio", "feature"])
def test_simulated_bids_is_valid_and_reads_back(tmp_path, kind):
    options = {
        "n_listeners": 2,
        "n_trials": 2,
        "duration": 5,
        "n_channels": 8,
        "kind": kind,
        "rng": 0,
        "blinks": 0,
        "n_bad_channels": 0,
    }
    root = dnn.datasets.simulate_bids(tmp_path / "bids", **options)
    validate_bids(root)
    written, back = dnn.datasets.simulate_trials(**options)[0], dnn.read_trials(root)
    assert back.history["simulated"]
    assert_allclose(back.get_data(), written.get_data(), atol=1e-11)
    assert_allclose(
        back.get_features()[3]["attended"], written.get_features()[3]["attended"], atol=1e-6
    )
    assert back.metadata["attended_talker"].tolist() == list("ABBA")
    assert_allclose(back.info["chs"][0]["loc"][:3], written.info["chs"][0]["loc"][:3], atol=1e-6)
    with pytest.raises(FileExistsError):
        dnn.datasets.simulate_bids(root)


def test_writer_keeps_timing_marks_and_text(template, tmp_path):
    raw = mne.concatenate_raws([noise_raw(4, 100), noise_raw(5, 100)])
    raw.annotations.append(1, 0.5, "BAD_x")
    raw.info["bads"] = raw.ch_names[:1]
    both = template / "stimuli" / "both.wav"
    streams = {
        "attended": dnn.Stimulus(both, channel=1, start=2.0),
        "unattended": dnn.Stimulus(both, channel=0, start=0, delay=1.25),
    }
    trials = dnn.Trials(
        [raw, raw], streams, metadata=pd.DataFrame({"note": ["=1+1\tx", "fine"], "group": "older"})
    )
    validate_bids(root := dnn.write_bids(trials, tmp_path / "out"))
    back = dnn.read_trials(root)
    assert_allclose(back.get_data(), trials.get_data(), atol=1e-11)
    assert (back.records[1].joins, back.info["bads"]) == ((400,), raw.info["bads"])
    assert back.metadata["note"].tolist() == ["=1+1 x", "fine"]
    assert "\t'=1+1 x" in next(root.rglob("*_events.tsv")).read_text()
    assert len(back["group == 'older'"]) == 2
    assert_heard(back, 1, (-200, 125), attended="b", unattended="a")
    with pytest.raises(ValueError, match="letters and digits"):
        dnn.write_bids(dnn.Trials(raw, streams, subject="../x"), tmp_path / "other")
