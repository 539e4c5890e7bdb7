"""The word and phoneme files of forced aligners, Praat and language models."""

import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mne_dnnencoder as dnn

CHRONOLOGICAL = """"Praat chronological TextGrid text file"
0 2   ! Time domain.
2   ! Number of tiers.
"IntervalTier" "words" 0 2
"TextTier" "tones" 0 2

! words:
1 0 0.5
  ""

! words:
1 0.5 1.25
  "wow!"

! tones:
2 0.75 "H*"

! words:
1 1.25 2
  "2"
"""


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="story.tsv", file_encoding="utf-8", **options):
        (tmp_path / name).write_text(text, file_encoding)
        return dnn.read_stimulus_events(tmp_path / name, **options)

    return read_text


def format_textgrid(tiers):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', '0 99 ! of "tier" 1']
    lines += ["<exists>", str(len(tiers))]
    for name, labels in tiers.items():
        lines.append(f'"IntervalTier" "{name}" 0 99 {len(labels)}')
        lines += [f'{index} {index + 1} "{label}"' for index, label in enumerate(labels)]
    return "\n".join(lines)


def make_trials(events, seconds=30):
    data = 1e-5 * np.random.default_rng(0).normal(size=(1, 64 * seconds))
    raw = mne.io.RawArray(data, mne.create_info(1, 64, "eeg"), verbose="error")
    return dnn.Trials(raw, {"attended": {"words": events}}, on_mismatch="crop")


def count_left_out(trials):
    return sum(int(entry["what"].split()[0]) for entry in trials.history["left_out"])


@pytest.mark.parametrize(
    ("text", "labels", "options"),
    [
        ("start\tend\ttext\n100\t500\tonce\n500\t800\tupon\n", ["once", "upon"], {}),
        ("begin,end,word\n100,500,once\n500,800,upon\n", ["once", "upon"], {"time_unit": "ms"}),
        ("start,start,0.1,0.5\nZed,,,\nQux,<unk>,0.5,0.8\n", ["start", "Qux"], {}),
        ("0.1\t0.5\tonce\n0.5\t0.8\tupon\n", ["once", "upon"], {}),
        ('start\tend\ttext\n.1\t.5\t"Oh,\n.5\t.8\tno!"\n', ['"Oh,', 'no!"'], {}),
        ('word\tstart\tend\n"Oh,"he\t.1\t.5\n"no\t.5\t.8\n', ['"Oh,"he', '"no'], {}),
        ('start,end,word,note\n.1,.5,"a,b","two\nlines"\n.5,.8,"""c",\n', ["a,b", '"c'], {}),
        ("start,end,word\n.1,.5,onset\n.5,.8,start\n", ["onset", "start"], {}),
        ("start,end,ortho\n0,.1,SIL\n.1,.5,once\n.5,.8,upon\n", ["once", "upon"], {}),
        ("start,end,word,sentence\n0,.1,,1\n.1,.5,once,1\n.5,.8,upon,1\n", ["once", "upon"], {}),
        (
            "tmin\ttier\ttext\ttmax\n0\tw\t?\t0.1\n0.1\tw\tfür\t0.5\n0.5\tw\tsie\t0.8\n",
            ["für", "sie"],
            {"file_encoding": "utf-16"},
        ),
        ("start,end,word\n5.1,5.5,once\n5.5,5.8,upon\n", ["once", "upon"], {"offset": 5.0}),
    ],
)
def test_table_formats_give_the_same_times(read_text, text, labels, options):
    events = read_text(text, **options)
    assert events.labels == labels
    assert_allclose([events.onsets, events.durations], [[0.1, 0.5], [0.4, 0.3]])


def test_whole_seconds_under_whisper_header_stay_seconds(read_text):
    assert_array_equal(read_text("start\tend\ttext\n0\t4\ta\n4\t9\tb\n").onsets, [0, 4])


def test_chronological_textgrid_is_read_by_tier(read_text):
    words = read_text(CHRONOLOGICAL, "a.TextGrid", tier="words")
    assert words.labels == ["wow!", "2"]
    assert_allclose([words.onsets, words.durations], [[0.5, 1.25], [0.75, 0.75]])
    assert read_text(CHRONOLOGICAL, "a.TextGrid", tier="tones").onsets.tolist() == [0.75]
    lines = CHRONOLOGICAL.splitlines()
    for n_lines in range(len(lines)):
        with pytest.raises(ValueError, match=r"cut off|no TextGrid"):
            read_text("\n".join(lines[:n_lines]), "a.TextGrid", tier="words")


def test_pauses_and_noises_are_excluded_and_listed(read_text):
    speech = ["once", "<unk>", "[a]", "{", "spa"]
    pauses = ["", "SIL", "Sp", "<SIL>", "spn", "{BR}", "{ns}", "?", "<p:>", "[laughter]", "sil_S"]
    text = format_textgrid({"words": speech + pauses})
    events = read_text(text, "a.TextGrid")
    assert events.labels == speech
    assert count_left_out(make_trials(events)) == len(pauses)
    assert read_text(text, "a.TextGrid", exclude=["sil", "ONCE"]).labels == speech[1:] + pauses[2:]
    assert read_text(text, "a.TextGrid", classes=["?"]).heights.sum() == 1
    assert read_text(format_textgrid({"MAU": ["?", "a", "<p:>"]}), "a.TextGrid").labels == [*"?a"]


def test_classes_ignore_stress_and_word_position():
    labels = ["T", "AH0", "S_B", "AE1", "AH1_E", "\u02c8a", "s"]
    classes = {"vowel": ["AH", "AE", "a"], "stressed": ["AH1", "AE1"], "consonant": ["T", "S"]}
    events = dnn.StimulusEvents(range(7), labels=labels, classes=classes)
    expected = [[0, 1, 0, 1, 1, 1, 0], [0, 0, 0, 1, 1, 0, 0], [1, 0, 1, 0, 0, 0, 0]]
    assert_array_equal(events.heights.T, expected)
    with pytest.raises(ValueError, match=r"class 'ah' .* Available: 'AH0'"):
        dnn.StimulusEvents([0, 1], labels=labels[:2], classes=["T", "ah"])


def test_unknown_label_column_is_named_in_the_error(read_text):
    with pytest.raises(ValueError, match=r'columns={"label".* \'start\', \'ortho\', \'pos\''):
        read_text("start,ortho,pos\n1,cat,noun\n", classes=["cat"])


def test_speaker_selects_rows_and_tiers(read_text):
    rows = ["0,1,once,words,anna", "0,1,W,phones,anna", "1,2,hi,words,Ben"]
    table = "\n".join(["Begin,End,Label,Type,Speaker", *rows])
    grid = format_textgrid(
        {"anna - words": ["once"], "anna - phones": ["W"], "Ben - words": ["", "hi"]}
    )
    for text, name in ((table, "a.csv"), (grid, "a.TextGrid")):
        assert read_text(text, name, tier="words", speaker="anna").labels == ["once"]
        assert read_text(text, name, tier="words", speaker="ben").onsets.tolist() == [1]
        assert read_text(text, name, tier="words", speaker=["ben", "anna"]).labels == ["once", "hi"]
        assert read_text(text, name, tier="phones").labels == ["W"]
        with pytest.raises(ValueError, match=f"{name} .*speaker="):
            read_text(text, name, tier="words")
        with pytest.raises(ValueError, match=r"speaker='ana'. Did you mean 'anna'"):
            read_text(text, name, tier="words", speaker="ana")


@pytest.mark.parametrize("column", ["Segment", "excerpt"])
def test_restarting_onsets_need_a_selection(read_text, column):
    text = f"Word,{column},onset\na,1,0.5\nb,1,9\nc,2,0.3\nd,2,8\ne,3,0.7\nf,3,9.5\n"
    with pytest.raises(ValueError, match=f"restart .* rows={{'{column.lower()}': '1'}}"):
        read_text(text)
    assert read_text(text, rows={column: 2}).labels == ["c", "d"]
    assert len(read_text(text, rows={column: [1, 2, 3]})) == 6
    with pytest.raises(ValueError, match=r"no row for rows=.*Available: '1', '2', '3'"):
        read_text(text, rows={column: 4})


def test_only_restarts_are_rejected_among_unsorted_tables(read_text):
    onsets = np.arange(1.0, 41)
    with pytest.raises(ValueError, match="line 42: the onsets restart, from 40 to 1 s"):
        read_text(pd.DataFrame({"onset": [*onsets, *onsets]}).to_csv(index=False))
    table = pd.DataFrame({"onset": onsets, "segment": onsets // 10})
    for seed in range(10):
        assert len(read_text(table.sample(frac=1, random_state=seed).to_csv(index=False))) == 40


def test_token_rows_are_merged_and_their_values_combined(read_text):
    text = "word,start,end,surprisal,frequency,rank\n"
    text += "rain.,1,1.4,3,7,1\nrain.,1,1.4,2,7,9\nso,2,3,4,8,2"
    events = read_text(text, values=["surprisal", "frequency"])
    assert (events.labels, events.values.tolist()) == (["rain.", "so"], [[5, 7], [4, 8]])
    with pytest.raises(ValueError, match=r"differ in 'rank'. Pass combine="):
        read_text(text, values="rank")
    for combine, expected in {"sum": 10, "mean": 5, "product": 9, "first": 1}.items():
        assert read_text(text, values="rank", combine=combine).values.tolist() == [expected, 2]


PRONUNCIATIONS = {
    "no": "N OW",
    "mama": "M AH M AH",
    "people": "P IY P AH L",
    "a": "AH",
    "<SIL>": "sil",
}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*PRONUNCIATIONS]), max_size=12))
def test_phone_rows_give_each_word_once_and_every_row_is_counted(tmp_path_factory, words):
    words = ["mama", "no", *words]
    rows = [(word, phone) for word in words for phone in PRONUNCIATIONS[word].split()]
    table = pd.DataFrame(rows, columns=["word", "phone"])
    path = tmp_path_factory.mktemp("words") / "story.tsv"
    table.assign(onset=table.index / 8, duration=1 / 8).to_csv(path, sep="\t", index=False)
    events = dnn.read_stimulus_events(path)
    durations = np.array([len(PRONUNCIATIONS[word].split()) / 8 for word in words])
    is_word = np.array(words) != "<SIL>"
    assert events.labels == [word for word in words if word != "<SIL>"]
    expected = [(durations.cumsum() - durations)[is_word], durations[is_word]]
    assert_allclose([events.onsets, events.durations], expected)
    trials = make_trials(events, seconds=2)
    assert trials.get_features("words")[0]["attended"].sum() + count_left_out(trials) == len(rows)
    assert len(dnn.read_stimulus_events(path, tier="phone")) == len(rows) - (~is_word).sum()


def test_word_and_phone_times_come_from_their_columns(read_text):
    text = "word,word_onset,word_offset,phone,phone_onset,phone_offset\ngo,1,3,G,1,2\ngo,1,3,OW,2,3"
    words, phones = read_text(text), read_text(text, tier="phone")
    assert_array_equal([words.onsets, words.durations], [[1], [2]])
    assert_array_equal([phones.onsets, phones.durations], [[1, 2], [1, 1]])


def test_annotation_extras_are_columns():
    extras = [{"kind": "word", "surprisal": 7.5}, {"kind": "phoneme"}]
    annotations = mne.Annotations([1, 2], 0.1, ["cat", "k"], extras=extras)
    events = dnn.read_stimulus_events(annotations, rows={"kind": "word"}, values="surprisal")
    assert (events.labels, events.values.tolist()) == (["cat"], [7.5])


def test_real_token_table_gives_the_words_of_the_word_table(real_data):
    directory = real_data / "bids/ds005574/skeleton/stimuli"
    words = dnn.read_stimulus_events(directory / "spectral/transcript.tsv")
    tokens = dnn.read_stimulus_events(directory / "gpt2-xl/transcript.tsv", values="true_prob")
    assert len(words) == 5136
    assert (tokens.labels, tokens.onsets.tolist()) == (words.labels, words.onsets.tolist())
    table = pd.read_csv(directory / "gpt2-xl/transcript.tsv", sep="\t")
    assert_allclose(tokens.values, table.groupby("word_idx")["true_prob"].prod())
    assert tokens.origin.left_out == ((5491 - 5136, "merged with another row of the same word"),)
