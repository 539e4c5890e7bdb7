"""Words and phonemes: their files, their place in a trial, and BIDS."""

import mne
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from studies import noise_raw

import mne_dnnencoder as dnn

INTERVALS = [
    (-0.25, 1e-05, "so"),
    (1e-05, 0.5, ""),
    (0.5, 0.9, "the"),
    (0.9, 1.2, 'sa"ið 2'),
    (1.2, 1.5, "sp"),
    (1.5, 2.0, "the"),
]
POINTS = [(0.6, "H*"), (1.7, 'L"')]


def textgrid(long):
    def line(key, value):
        text = '"' + value.replace('"', '""') + '"' if isinstance(value, str) else repr(value)
        return f"    {key} = {text} " if long else text

    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += [line("xmin", -0.25), line("xmax", 2), "tiers? " * long + "<exists>", line("size", 2)]
    lines += ["item []:"] * long
    for kind, name, keys, entries in (
        ("IntervalTier", "words", ("xmin", "xmax", "text"), INTERVALS),
        ("TextTier", "tones", ("number", "mark"), POINTS),
    ):
        lines += ["item [1]:"] * long + [line("class", kind), line("name", name)]
        lines += [line("xmin", -0.25), line("xmax", 2), line("intervals: size", len(entries))]
        for entry in entries:
            lines += ["intervals [1]:"] * long + list(map(line, keys, entry, strict=False))
    return "\n".join(lines)


@pytest.mark.parametrize("long", [True, False])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_textgrids_read_alike(tmp_path, long, encoding):
    file, mark = tmp_path / "a.TextGrid", "\ufeff" * ("16" in encoding)
    file.write_text(mark + textgrid(long), encoding, newline="\r\n" if mark else "\n")
    words = dnn.read_stimulus_events(file, tier="words")
    assert words.labels == ["so", "the", 'sa"ið 2', "the"]
    assert_allclose(words.onsets, [-0.25, 0.5, 0.9, 1.5])
    assert_allclose(words.durations, [0.25001, 0.4, 0.3, 0.5])
    tones = dnn.read_stimulus_events(file, tier="tones")
    assert list(zip(tones.onsets, tones.labels, strict=True)) == POINTS
    for tier in ("word", None):
        with pytest.raises(ValueError, match="Available: 'words', 'tones'"):
            dnn.read_stimulus_events(file, tier=tier)


@pytest.mark.parametrize("long", [True, False])
def test_a_cut_off_textgrid_is_refused(tmp_path, long):
    lines = textgrid(long).split("\n")
    for count in range(len(lines)):
        (tmp_path / "a.TextGrid").write_text("\n".join(lines[:count]), "utf-8")
        with pytest.raises(ValueError, match=r"cut off|no TextGrid"):
            dnn.read_stimulus_events(tmp_path / "a.TextGrid", tier="words")


@pytest.mark.parametrize(
    "text",
    [
        "onset\tduration\tword\tsurprisal\n0.5\t0.25\tNA\t7.5\n1.25\t0.5\tnull\t2\n",
        "\ufeffStory 1\n\nWord;Start;End;Surprisal\r\n"
        "NA;0,5;0,75;7,5\r\n;0,75;1,25;\r\nnull;1,25;1,75;2\r\n;;;\r\n",
        '"onset (ms)","offset (ms)","label","surprisal"\n'
        '500,750,"NA",7.5\n750,800,sil,\n1250,1750,"null",2',
        "tmin\ttier\ttext\ttmax\tsurprisal\n0.5\tw\tNA\t0.75\t7.5\n1.25\tw\tnull\t1.75\t2\n",
    ],
)
def test_tables_read_alike(tmp_path, text):
    (file := tmp_path / "words.csv").write_bytes(text.encode())
    words = dnn.read_stimulus_events(file, values="surprisal")
    assert words.labels == ["NA", "null"]
    assert_allclose(
        [words.onsets, words.durations, words.values], [[0.5, 1.25], [0.25, 0.5], [7.5, 2]]
    )
    with pytest.raises(ValueError, match="Did you mean 'surprisal'"):
        dnn.read_stimulus_events(file, values="surprise")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,250\ta\t1", "decimals or thousands"),
        ("0:01.5\ta\t1", "line 2: onset is '0:01.5'"),
        ("1\ta\t1\n2\tb\tn/a", "line 3: value is missing"),
        ("1\tHello\tyou\t1", "stray separator or quote"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, rows, message):
    (file := tmp_path / "words.tsv").write_text(f"onset\tword\tvalue\n{rows}\n")
    with pytest.raises(ValueError, match=message):
        dnn.read_stimulus_events(file, values="value")


def test_annotations_count_from_the_first_sample():
    raw = noise_raw(first_samp=640)
    raw.set_annotations(mne.Annotations([1, 2, 3], 0.5, ["bad", "BAD_blink", "edge"]))
    events = dnn.read_stimulus_events(raw)
    assert (events.labels, events.onsets.tolist()) == (["bad", "edge"], [1, 3])


@pytest.mark.parametrize("sfreq", [50.0, 128.0])
def test_events_and_arrays_follow_their_audio(sfreq):
    """The talker is played from its 10th second, 2 s into the trial."""
    options = {"onsets": [9.5, 11, 15, 29.5], "durations": 1.0, "labels": [*"abac"]}
    marks = np.zeros(30 * 200)
    marks[[11 * 200, 15 * 200]] = 3
    sound = np.random.default_rng(0).normal(size=30 * 8000)
    sources = {
        "marks": dnn.Stimulus(marks, sfreq=200),
        "placed": dnn.Stimulus(marks, sfreq=200, start=10, delay=2),
        "audio": dnn.Stimulus(sound, sfreq=8000, start=10, delay=2),
        "values": dnn.StimulusEvents(**options, values=[1, 3, 3, 4]),
        "steps": dnn.StimulusEvents(**options, shape="step", classes=["b", "a"]),
    }
    trials = dnn.Trials(noise_raw(20, sfreq), {"anna": sources})
    rows = trials.get_features(["values", "marks", "placed", "steps"])[0]["anna"]
    times = np.arange(rows.shape[1]) / sfreq
    assert_array_equal(rows[:3], [3.0 * np.isin(times, [3, 7])] * 3)
    assert_array_equal(rows[3], (times >= 3) & (times < 4))
    assert_array_equal(rows[4], ((times >= 2) & (times < 2.5)) | ((times >= 7) & (times < 8)))
    alone = dnn.Trials(noise_raw(20, sfreq), {"anna": sources["audio"]})
    assert_array_equal(trials.get_features()[0]["anna"], alone.get_features()[0]["anna"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (dnn.StimulusEvents([500, 1250]), "run until 1250.00 s"),
        (np.ones(640), "the source 'other' lasts 10.00 s"),
        (np.ones((1280, 3)), "Transpose"),
    ],
)
def test_sources_that_do_not_fit_are_refused(source, message):
    with pytest.raises(ValueError, match=message):
        dnn.Trials(noise_raw(), {"anna": {"envelope": np.arange(1280.0), "other": source}})


def test_bids_keeps_sources_and_finds_those_beside_the_audio(tmp_path):
    rng = np.random.default_rng(0)
    soundfile.write(tmp_path / "a.wav", rng.uniform(-1, 1, 8000 * 20), 8000)
    phones = dnn.StimulusEvents(
        [1, 2.01], 0.1, labels=["@", "NA"], shape="step", classes=["NA", "@"]
    )
    sources = {
        "audio": tmp_path / "a.wav",
        "../phones": phones,
        "vectors": dnn.StimulusEvents([1, 7], values=rng.normal(size=(2, 5))),
        "surprisal": dnn.StimulusEvents([1, 7], values=rng.normal(size=2)),
        "pitch": dnn.Stimulus(rng.normal(size=(2, 2000)), sfreq=100),
    }
    trials = dnn.Trials(noise_raw(), {"attended": sources, "unattended": rng.random(1280)})
    read = dnn.read_trials(dnn.write_bids(trials, tmp_path / "kept"))
    assert read.stimuli[0]["attended"].sources["../phones"].labels == ["@", "NA"]
    given, back = (dnn.Trials(noise_raw(), {"a": t.stimuli[0]["attended"]}) for t in (trials, read))
    assert_allclose(back.get_features([*sources])[0]["a"], given.get_features([*sources])[0]["a"])

    plain = dnn.write_bids(
        dnn.Trials(noise_raw(), {"attended": tmp_path / "a.wav"}), tmp_path / "b"
    )
    (plain / "stimuli/stimulus-001.TextGrid").write_text(textgrid(True), "utf-16")
    (plain / "stimuli/stimulus-001_nouns.tsv").write_text("onset\tword\tsurprisal\n3\tcat\t7.5\n")
    (plain / "stimuli/stimulus-001_notes.tsv").write_text("no table of events")
    (plain / "stimuli/stimulus-001_other.tsv").write_text("onset\n3000\n")
    found = dnn.read_trials(plain)
    rows = found.get_features(["words", "tones", "nouns", "surprisal"])[0]["attended"]
    assert (rows.sum(1).tolist(), rows[3].argmax()) == ([3, 2, 1, 7.5], 192)
    assert [entry["what"] for entry in found.history["left_out"]] == [
        "events in stimulus-001_notes.tsv",
        "'other' in stimulus-001_other.tsv",
        "1 row of 'words'",  # the empty interval
        "1 row of 'words'",  # the pause
        "1 event of 'words'",  # it starts before the audio
    ]
