"""BIDS sets without events or file names, with trigger rows, or with words as rows."""

import re
import tempfile
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from bids_studies import write_edf, write_recording, write_rows, write_sound
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from studies import noise_raw

import mne_dnnencoder as dnn
from mne_dnnencoder._io.bids.tables import Table, write_table
from mne_dnnencoder._pipeline.arguments import make_parser

STEM = "sub-01_task-a"


def make_row(onset, duration=None, trial_type="attended", stim_file="a.wav", **cells):
    return dict(onset=onset, duration=duration, trial_type=trial_type, stim_file=stim_file, **cells)


def read_rows(root, events, **options):
    write_recording(root, STEM, events, seconds=60)
    return dnn.read_trials(root, **options)


def get_spans(trials):
    return trials.to_data_frame()[["onset", "duration"]].to_numpy().tolist()


@pytest.fixture
def root(tmp_path):
    write_sound(tmp_path, "a.wav", 20)
    write_sound(tmp_path, "b.wav", 20)
    return tmp_path


def test_stim_files_without_events(tmp_path):
    for run in (1, 2):
        data = write_recording(tmp_path, f"{STEM}_run-0{run}")
        for name in (f"x0{run}.wav", f"y{run}.wav"):
            write_sound(tmp_path, name, 10 * run)
    write_recording(tmp_path, "sub-01_task-rest")
    with pytest.raises(FileNotFoundError, match="stim_files="):
        dnn.read_trials(tmp_path)
    patterns = {"attended": "x{run}.wav", "unattended": "y{run:d}.wav"}
    words = [f"{talker}={pattern}" for talker, pattern in patterns.items()]
    arguments = make_parser().parse_args(["check", "root", "--stim-files", *words])
    assert arguments.stim_files == patterns
    trials = dnn.read_trials(tmp_path, stim_files=patterns)
    assert get_spans(trials) == [[0, 10], [0, 20]]
    assert [stream.label for stream in trials.stimuli[1].values()] == ["x02.wav", "y2.wav"]
    assert_allclose(trials.get_data()[1], data[:, :1280], rtol=1e-6)
    assert list(trials.metadata) == ["task", "run"]
    assert "task-rest" in trials.history["left_out"][0]["file"]
    with pytest.raises(ValueError, match="field 'story'"):
        dnn.read_trials(tmp_path, stim_files="{story}.wav")
    write_recording(tmp_path, "sub-01_task-b_run-01")
    with pytest.raises(ValueError, match="tasks="):
        dnn.read_trials(tmp_path, stim_files=patterns)


@pytest.mark.parametrize(
    "options",
    [
        {"stim_files": "{story}.wav"},
        {"stim_files": "a.wav", "rows": {"trial_type": "start"}},
        {"stim_files": "a.wav", "labels": {"attended": "start"}},
        {"stim_files": {"l": "b.wav", "r": "a.wav"}, "rows": {"story": "a"}, "attended": "side"},
    ],
)
def test_stim_files_with_events(root, options):
    rows = [{"onset": 5, "duration": 0.002, "trial_type": "start", "story": "a", "side": "r"}]
    rows.append({"onset": 30, "duration": 0, "trial_type": "response"})
    trials = read_rows(root, rows, **options)
    assert get_spans(trials) == [[5, 20]] and trials.stimuli[0]["attended"].label == "a.wav"
    assert "'response' (line 3)" in trials.history["left_out"][0]["what"]
    with pytest.raises(ValueError, match="rows="):
        dnn.read_trials(root, stim_files="a.wav")


@pytest.mark.parametrize(("period", "duration"), [(1, 1), (1, 0), (0.5, None), (2, 0.1)])
def test_periodic_rows_become_one_trial_per_playback(root, period, duration):
    times = np.delete(np.arange(0, 20, period), [3, 6]) * 1.0005
    onsets = sorted([*(2 + times), 2 + 4.4 * period, *(30 + times)])
    trials = read_rows(root, [make_row(round(onset, 4), duration) for onset in onsets])
    assert_allclose(get_spans(trials), [[2, 20.01], [30, 20.01]], atol=1 / 64)
    assert_allclose([streams["attended"].drift for streams in trials.stimuli], 5e-4, atol=1e-5)
    assert len(trials.history["left_out"]) == 1


def test_periodic_rows_separate_back_to_back_playbacks(root):
    trials = read_rows(root, [make_row(2 + second, 1) for second in range(40)])
    assert get_spans(trials) == [[2, 20], [22, 20]]


def test_periodic_rows_need_stim_start_after_interruption(root):
    rows = [make_row(onset, 1) for onset in [*range(8), *(np.arange(12) + 10.5)]]
    with pytest.raises(ValueError, match=r"line 10.*stim_start"):
        read_rows(root, rows)
    rows[8]["stim_start"] = 8
    trials = read_rows(root, rows)
    assert get_spans(trials) == [[0, 8], [10.5, 12]] and trials.stimuli[1]["attended"].start == 8


def test_long_contiguous_rows_need_stim_start(tmp_path):
    write_sound(tmp_path, "a.wav", 50)
    with pytest.raises(ValueError, match=r"continues or restarts.*stim_start"):
        read_rows(tmp_path, [make_row(15 * index, 15) for index in range(3)])
    assert len(read_rows(tmp_path, [make_row(15 * i, 15, stim_start=0) for i in range(3)])) == 3


def test_repeated_excerpts_stay_separate(root):
    trials = read_rows(root, [make_row(5 * index, 3) for index in range(4)])
    assert len(trials) == 4
    assert len(dnn.read_trials(dnn.write_bids(trials, root / "joined"))) == 4


@pytest.mark.parametrize("is_literal", [False, True])
def test_word_rows_become_sources(root, is_literal):
    rows = [make_row(5, 0, "sound", "stimuli/a.wav"), make_row(30, 0, "sound", "b.wav")]
    rows += [
        make_row(onset, 0.25, "word", None, word=word, surprisal=onset)
        for onset, word in ((6, "it's"), (7.5, "BAD"), (8, "sp"), (27, "between"), (31, "end"))
    ]
    rows.append(make_row(6.25, 0.1, "phoneme", None, phoneme="t_E"))
    if is_literal:
        keys = {"trial_type": "kind", "stim_file": "sound"}
        rows = [
            {key: row.pop(key) for key in ("onset", "duration")}
            | {"trial_type": str({keys.get(key, key): value for key, value in row.items()})}
            for row in rows
        ]
    trials = read_rows(root, rows)
    first, second = (streams["attended"].sources for streams in trials.stimuli)
    assert (first["words"].labels, second["words"].labels) == (["it's", "BAD"], ["end"])
    assert first["phonemes"].onsets.tolist() == [1.25]
    surprisal = trials[0].get_features("surprisal")[0]["attended"][0]
    assert {int(i): surprisal[i] for i in np.flatnonzero(surprisal)} == {64: 6, 160: 7.5}
    assert not np.isnan(trials.get_data()[0]).any()
    assert sorted(entry["what"][-8:] for entry in trials.history["left_out"]) == [
        "(line 6)",
        "(line 7)",
    ]


def test_word_rows_go_to_their_speaker(root):
    rows = [make_row(5, speaker="ann"), make_row(5, None, "unattended", "b.wav", speaker="bo")]
    for onset, speaker in ((6, "ann"), (7, "bo"), (8, None), (9, "attended")):
        rows.append(make_row(onset, 0.2, "word", None, speaker=speaker))
    trials = read_rows(root, rows)
    onsets = [stream.sources["words"].onsets.tolist() for stream in trials.stimuli[0].values()]
    assert onsets == [[1, 4], [2]] and "(line 6)" in trials.history["left_out"][0]["what"]


def test_word_rows_need_no_audio(tmp_path):
    rows = [{"onset": t, "duration": 0.2, "unit": "word", "token": f"w{t}"} for t in (5, 6, 9)]
    trials = read_rows(tmp_path, rows, columns={"trial_type": "unit", "label": "token"})
    impulses = trials.get_features("words")[0]["attended"][0]
    assert_allclose(trials.records[0].onset + np.flatnonzero(impulses) / 64, [5, 6, 9])
    assert trials.stimuli[0]["attended"].sources["words"].labels == ["w5", "w6", "w9"]


def test_event_files_are_found_by_name_or_pattern(root):
    write_sound(root, "other/b.wav", 20)
    for name, onset in {"aligned/a": 1, "other/b": 2, "v2/text-a": 3, "v2/text-b": 4}.items():
        write_rows(root / f"stimuli/{name}.tsv", [{"start": onset, "word": "x"}])
    rows = [make_row(0), make_row(30, stim_file="b.wav")]
    trials = read_rows(root, rows)
    assert trials.stimuli[0]["attended"].sources["words"].onsets == [1]
    assert trials.stimuli[1]["attended"].sources is None
    assert "event_files=" in trials.history["left_out"][0]["reason"]
    trials = read_rows(root, rows, event_files="v2/text-{stem}.tsv")
    assert [streams["attended"].sources["words"].onsets for streams in trials.stimuli] == [3, 4]
    with pytest.raises(ValueError, match=r"both a.wav and b.wav"):
        read_rows(root, rows, event_files="v2/text-a.tsv")


def test_stereo_word_table_is_split_by_speaker(tmp_path):
    write_sound(tmp_path, "mix.wav", 10, n_channels=2)
    speakers = ["Left", "Left", "Right"]
    write_rows(tmp_path / "stimuli/mix.tsv", {"start": [1, 2, 3], "speaker": speakers})
    rows = [make_row(0, stim_file="mix.wav", side="right")]
    trials = read_rows(tmp_path, rows, audio_channels={"left": 0, "right": 1}, attended="side")
    onsets = [stream.sources["words"].onsets.tolist() for stream in trials.stimuli[0].values()]
    assert onsets == [[3], [1, 2]]
    trials = read_rows(tmp_path, rows, audio_channels={"attended": 0, "unattended": 1})
    assert trials.stimuli[0]["attended"].sources is None
    assert "none of its speakers" in trials.history["left_out"][0]["reason"]


def test_wide_word_table_is_parsed_on_demand(root):
    table = pd.DataFrame(np.arange(200.0).reshape(2, 100)).add_prefix("d").assign(start=[1, 2])
    write_rows(root / "stimuli/a.tsv", table)
    trials = read_rows(root, [make_row(0)])
    assert trials.get_features("d7")[0]["attended"][0, [64, 128]].tolist() == [7, 107]
    sources = trials.stimuli[0]["attended"].sources
    assert [name for name in sources if "values" in vars(sources[name])] == ["words", "d7"]


@pytest.mark.parametrize(("duration", "is_covered"), [(20, False), (30, False), (None, True)])
def test_attention_row_ends_with_its_duration(root, duration, is_covered):
    rows = [make_row(t, 20, name, f"{name}.wav") for t in (0, 20) for name in "ab"]
    rows.append(make_row(0, duration, "attention", None, attended_stream="b"))
    if is_covered:
        assert read_rows(root, rows).attention == [{0: "b"}, {0: "b"}]
    else:
        with pytest.raises(ValueError, match=f"trial 1.*no attention row.* {duration} s"):
            read_rows(root, rows)


@pytest.mark.parametrize(
    ("header_unit", "stated_unit", "factor"),
    [("", "uV", 1e-6), ("uV", "V", 1e-6), ("uV", "mV", 1e-6), ("", "nV", 1e-9)],
)
def test_channels_tsv_gives_units_and_types(root, header_unit, stated_unit, factor):
    data, names = 50 * np.random.default_rng(0).normal(size=(4, 64 * 20)), [*"ABCD"]
    write_edf(root / f"sub-01/eeg/{STEM}_eeg.edf", data, names, 64, header_unit)
    channels = {"name": names, "type": ["EEG"] * 3 + ["VEOG"], "units": stated_unit}
    channels["units"] = [stated_unit, stated_unit, "bpm", stated_unit]
    write_rows(root / f"sub-01/eeg/{STEM}_channels.tsv", channels)
    trials = dnn.read_trials(root, stim_files="a.wav")
    assert_allclose(trials.get_data()[0] / factor, data[:2], atol=0.06)
    assert [entry["what"] for entry in trials.history["left_out"]] == [
        "the channel C",
        "the channel D",
    ]


def test_unit_option_scales_unlabelled_data(root):
    data = write_recording(root, STEM, [make_row(0)], scale=20)
    with pytest.raises(ValueError, match='unit="uV"'):
        dnn.read_trials(root)
    assert_allclose(dnn.read_trials(root, unit="uV").get_data()[0], 1e-6 * data[:, :1280], 1e-6)


def test_participant_words_differing_in_case_are_one_value(root):
    groups, genotypes = ["control", "Control", "control"], ["Aa", "aa", "AA"]
    for subject in "123":
        write_recording(root, f"sub-{subject}_task-a", [make_row(0)])
    write_rows(root / "participants.tsv", dict(participant_id=[*"123"], a=groups, b=genotypes))
    metadata = dnn.read_trials(root).metadata
    assert (list(metadata["a"]), list(metadata["b"])) == (["control"] * 3, genotypes)


def test_read_trials_works_without_symbolic_links(root, monkeypatch):
    def deny_link(*arguments):
        raise OSError(1314, "A required privilege is not held by the client")

    write_sound(root / "study [2]", "a.wav", 20)
    data = write_recording(root / "study [2]", STEM, [make_row(0)])
    monkeypatch.setattr(Path, "symlink_to", deny_link)
    assert_allclose(dnn.read_trials(root / "study [2]").get_data()[0], data[:, :1280], 1e-6)


@settings(max_examples=40)
@given(st.text("'=@+-3 dB(", min_size=1, max_size=6).filter(lambda text: text == text.strip()))
def test_table_round_trip_keeps_text(text):
    with tempfile.TemporaryDirectory() as directory:
        write_table(pd.DataFrame({"onset": [0], "note": [text]}), path := Path(directory, "a.tsv"))
        assert list(Table(path, "onset").text("note")) == [text]


def test_write_bids_omits_identifying_columns(tmp_path):
    metadata = pd.DataFrame({"name": ["Jane Doe"], "birthday": "1961-02-03", "snr": "-3 dB"})
    raw = noise_raw(5).set_eeg_reference(projection=True).apply_proj()
    trials = dnn.Trials(raw, {"attended": np.arange(320.0)}, metadata=metadata)
    with pytest.warns(RuntimeWarning, match=r"\['name'\].*keep_columns"):
        root = dnn.write_bids(trials, tmp_path / "bids", keep_columns="birthday")
    assert not any(b"Jane" in path.read_bytes() for path in root.rglob("*.*"))
    assert "\t-3 dB" in (root / "participants.tsv").read_text()
    loaded = dnn.read_trials(root)
    assert loaded.metadata.loc[0, ["birthday", "snr"]].tolist() == ["1961-02-03", "-3 dB"]
    assert_allclose(loaded.get_data()[0], raw.get_data(), atol=1e-11)


def test_write_bids_keeps_meg_projectors(tmp_path):
    data = 1e-13 * np.random.default_rng(0).normal(size=(4, 320))
    raw = mne.io.RawArray(data, mne.create_info(4, 64.0, "mag"))
    raw.add_proj(mne.compute_proj_raw(raw, n_mag=1))
    trials = dnn.Trials(raw, {"attended": np.arange(320.0)})
    loaded = dnn.read_trials(dnn.write_bids(trials, tmp_path / "bids"))
    assert [projector["active"] for projector in loaded.info["projs"]] == [True]
    assert_allclose(loaded.get_data()[0], raw.apply_proj().get_data(), atol=1e-19)


ROW_TYPES = ("attended", "unattended", "word", "chirp", "response", "BAD_x")


@settings(max_examples=15)
@given(
    slots=st.lists(st.sets(st.sampled_from(ROW_TYPES)), min_size=1, max_size=4),
    types=st.lists(st.sampled_from(["eeg", "eog", "misc", "stim", "ecg"]), max_size=4),
    has_events=st.booleans(),
)
def test_every_input_is_used_or_listed(slots, types, has_events):
    rows = [make_row(0, 2, id=2)]
    for index, labels in enumerate(slots, 1):
        for label in sorted(labels):
            has_sound = label in ("attended", "unattended", "chirp")
            line = len(rows) + 2
            file = f"{line}.wav" if has_sound else None
            onset, duration = (5 * index, 2) if has_sound else (5 * index + 1, 0.5)
            rows.append(make_row(onset, duration, label, file, word=f"w{line}"))
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for name in filter(None, (row["stim_file"] for row in rows)):
            write_sound(root, name, 2)
        write_recording(root, STEM, rows, types=["eeg", *types])
        write_recording(root, "sub-02_task-b", rows[:1] if has_events else None, 5, ["eeg", *types])
        trials = dnn.read_trials(root)
    entries = trials.history["left_out"]
    assert ("02" in trials.subjects) != any(entry["what"] == "the recording" for entry in entries)
    text = " ".join(entry["what"] for entry in entries if entry["subject"] == "01")
    channels = [*trials.ch_names, *re.findall(r"C\d", text)]
    assert sorted(channels) == [f"C{index}" for index in range(len(types) + 1)]
    lines = [line for line, row in enumerate(rows, 2) if row["trial_type"] == "BAD_x"] + [2]
    for ranges in re.findall(r"\(line ([^)]*)\)", text):
        for first, last in re.findall(r"(\d+)-?(\d*)", ranges):
            lines += range(int(first), int(last or first) + 1)
    for stream in (stream for streams in trials.stimuli for stream in streams.values()):
        if stream.label not in ("a.wav", "silence"):
            lines.append(int(stream.label.removesuffix(".wav")))
            lines += [int(w[1:]) for s in (stream.sources or {}).values() for w in s.labels]
    assert sorted(lines) == list(range(2, len(rows) + 2))
