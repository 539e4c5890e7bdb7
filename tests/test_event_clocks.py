"""Events on the clock of a recording, and the check and listing of events in Trials."""

from datetime import UTC, datetime

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mne_dnnencoder as dnn
from mne_dnnencoder._stimuli import talkers
from mne_dnnencoder._trials.event_usage import check_classes_occur

SFREQ = 64
DATE = datetime(2020, 1, 1, tzinfo=UTC)


def make_raw(word_samples, seconds=70, first_samp=0, meas_date=None):
    """Return a Raw with a word annotation at each sample, and 1 µV six samples later."""
    data = 0.2e-6 * np.random.default_rng(0).normal(size=(2, seconds * SFREQ))
    data[:, np.asarray(word_samples, int) + 6] += 1e-6
    raw = mne.io.RawArray(data, mne.create_info(2, SFREQ, "eeg"), first_samp, verbose="error")
    raw.set_meas_date(meas_date)
    return raw.set_annotations(mne.Annotations(np.divide(word_samples, SFREQ), 0.05, "word"))


def draw_samples(start, stop, n_words, seed=0):
    samples = np.arange(start * SFREQ, stop * SFREQ - 8)
    return np.sort(np.random.default_rng(seed).choice(samples, n_words, replace=False))


def make_envelope(seconds, **options):
    return dnn.Stimulus(np.random.default_rng(1).random(seconds * SFREQ), sfreq=SFREQ, **options)


def make_events(raw, *seconds):
    return np.array([[raw.first_samp + round(time * raw.info["sfreq"]), 0, 1] for time in seconds])


def get_word_samples(trials):
    features = trials.get_features("words")
    return [np.flatnonzero(streams["attended"][0]).tolist() for streams in features]


def list_left_out(trials):
    return [(entry["what"], entry["reason"]) for entry in trials.history["left_out"]]


def test_raw_annotations_give_the_planted_response():
    raw = make_raw(draw_samples(5, 64, 170))
    talker = {"audio": make_envelope(60), "words": dnn.read_stimulus_events(raw)}
    trials = dnn.Trials(raw, {"attended": talker}, events=make_events(raw, 5))
    evoked = dnn.click_response(dnn.EncoderTRF(feature="words").fit(trials))["attended"]
    assert evoked.times[evoked.data[0].argmax()] == pytest.approx(0.094, abs=1e-3)
    assert_allclose(evoked.data.max(1), 1e-6, rtol=0.05)


@pytest.mark.parametrize("meas_date", [None, DATE])
@pytest.mark.parametrize("source", ["raw", "annotations", "onsets", "before_crop"])
@pytest.mark.parametrize("has_audio", [True, False])
def test_recording_clock_survives_first_samp_and_crop(meas_date, source, has_audio):
    samples = draw_samples(3, 68, 150)
    full_raw = make_raw(samples, first_samp=1000, meas_date=meas_date)
    raw = full_raw.copy().crop(2)
    words = {
        "raw": dnn.read_stimulus_events(raw),
        "annotations": dnn.read_stimulus_events(raw.annotations),
        "onsets": dnn.StimulusEvents(dnn.read_stimulus_events(raw).onsets),
        "before_crop": dnn.read_stimulus_events(full_raw),
    }[source]
    talker = {"words": words} | ({"audio": make_envelope(20)} if has_audio else {})
    trials = dnn.Trials(raw, {"attended": talker}, events=make_events(raw, 3, 40), duration=20)
    expected = [
        [sample for sample in samples - start * SFREQ if 0 <= sample < 20 * SFREQ]
        for start in (5, 42)
    ]
    assert get_word_samples(trials) == expected
    [(what, reason)] = list_left_out(trials)
    assert (int(what.split()[0]), reason) == (150 - sum(map(len, expected)), "outside the trials")


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("tmin", [-1, 0, 2])
def test_recording_clock_applies_to_resampled_epochs(tmin, preload):
    samples = draw_samples(3, 68, 150)
    raw = make_raw(samples, first_samp=640)
    talker = {"audio": make_envelope(20), "words": dnn.read_stimulus_events(raw)}
    raw.resample(4 * SFREQ, verbose="error")
    options = {"baseline": None, "decim": 4, "preload": preload, "verbose": "error"}
    epochs = mne.Epochs(raw, make_events(raw, 5, 42), None, tmin, 20 - 1 / SFREQ, **options)
    expected = [
        (samples[(samples >= first * SFREQ) & (samples < (start + 20) * SFREQ)] - first * SFREQ)
        for start in (5, 42)
        for first in [start + max(tmin, 0)]
    ]
    trials = dnn.Trials(epochs, {"attended": talker})
    assert get_word_samples(trials) == [array.tolist() for array in expected]
    assert len(epochs.annotations) == 150


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    first_samp=st.integers(0, 10**6),
    trial_start=st.integers(0, 10 * SFREQ),
    start=st.floats(0, 5),
    delay=st.floats(0, 2),
    drift=st.floats(-1e-3, 1e-3),
)
def test_annotations_keep_their_samples_for_any_audio_timing(
    first_samp, trial_start, start, delay, drift
):
    samples = draw_samples(0, 30, 100)
    raw = make_raw(samples, 30, first_samp)
    audio = make_envelope(30, start=start, delay=delay, drift=drift)
    trials = dnn.Trials(
        raw,
        {"attended": {"audio": audio, "words": dnn.read_stimulus_events(raw)}},
        events=make_events(raw, trial_start / SFREQ),
        duration=15,
    )
    relative = samples - trial_start
    expected = relative[(relative >= delay * SFREQ - 0.5) & (relative < 15 * SFREQ)]
    assert get_word_samples(trials) == [expected.tolist()]
    assert list_left_out(trials) == [(f"{100 - len(expected)} events", "outside the trials")]


def test_offset_moves_events_to_the_audio_clock():
    samples = draw_samples(5, 25, 50)
    source_raw, raw = make_raw(samples), make_raw(samples + 3 * SFREQ)

    def make_trials(**options):
        words = dnn.read_stimulus_events(source_raw, **options)
        talker = {"audio": make_envelope(20), "words": words}
        return dnn.Trials(raw, {"attended": talker}, events=make_events(raw, 8))

    assert get_word_samples(make_trials(offset=5.0)) == [(samples - 5 * SFREQ).tolist()]
    with pytest.raises(ValueError, match=r"trial 0: the events were read from a Raw.*offset="):
        make_trials()


def test_annotations_of_a_raw_cropped_to_the_audio_serve_other_listeners():
    samples = draw_samples(0, 20, 50)
    words = dnn.read_stimulus_events(make_raw(samples, 20, 320, DATE))
    talker = {"audio": make_envelope(20), "words": words}
    for raw in (make_raw([], 20, 900), make_raw(samples, 20, 900, DATE)):
        assert get_word_samples(dnn.Trials(raw, {"attended": talker})) == [samples.tolist()]


@pytest.mark.parametrize("audio_start", [5, 5.25])
def test_periodic_triggers_do_not_move_events_of_the_audio(audio_start):
    raw = make_raw(np.arange(0, 60) * SFREQ)
    talker = {"audio": make_envelope(20), "words": dnn.StimulusEvents(np.arange(1, 19))}
    trials = dnn.Trials(raw, {"attended": talker}, events=make_events(raw, audio_start))
    assert get_word_samples(trials) == [(np.arange(1, 19) * SFREQ).tolist()]


def test_periodic_words_are_on_the_clock_that_matches_most_annotations():
    samples = np.arange(0, 20 * SFREQ, 32)
    raw = make_raw(samples + 5 * SFREQ)
    for annotations in (raw.annotations, mne.Annotations(samples / SFREQ, 0.05, "word")):
        talker = {"audio": make_envelope(20), "words": dnn.read_stimulus_events(annotations)}
        trials = dnn.Trials(raw, {"attended": talker}, events=make_events(raw, 5))
        assert get_word_samples(trials) == [samples.tolist()]


@pytest.mark.parametrize("on_mismatch", ["raise", "crop"])
@pytest.mark.parametrize("sources", [{}, {"envelope": np.arange(60.0 * SFREQ)}])
def test_trials_reject_events_in_milliseconds(on_mismatch, sources):
    talker = sources | {"words": dnn.StimulusEvents(np.arange(0, 59_000, 400))}
    eeg = make_raw([], 60).get_data()
    with pytest.raises(ValueError, match=r"'words' run until 58800.00 s.*milliseconds"):
        dnn.Trials.from_arrays(eeg, {"attended": talker}, sfreq=SFREQ, on_mismatch=on_mismatch)


def test_trials_list_cropped_events_without_audio():
    streams = {"attended": {"words": dnn.StimulusEvents(np.arange(30.0))}}
    with pytest.raises(ValueError, match=r"run until 29.00 s, but the trial lasts 20.00 s"):
        dnn.Trials(make_raw([], 20), streams)
    for options in ({"on_mismatch": "crop"}, {"duration": 20}):
        trials = dnn.Trials(make_raw([], 20), streams, **options)
        assert list_left_out(trials) == [("10 events of 'words'", "outside the trials")]


def test_class_must_occur_in_some_trial():
    def make_trials(*stories, **options):
        talkers = [
            dnn.StimulusEvents([1, 2], labels=labels, classes=["P", "T", "ZH"], **options)
            for labels in stories
        ]
        streams = [{"attended": {"phones": talker}} for talker in talkers]
        trials = dnn.Trials([make_raw([], 5)] * len(stories), streams)
        check_classes_occur(trials.records)
        return trials

    trials = make_trials(["P", "T"], ["ZH", "K"])
    assert list_left_out(trials) == [("1 event of 'phones'", "the label is in none of the classes")]
    make_trials(["P", "T"], allow_empty_classes=True)
    with pytest.raises(ValueError, match=r"'phones': The class 'ZH' .* Available: 'K', 'P', 'T'"):
        make_trials(["P", "T"], ["T", "K"])


def test_parts_of_a_recording_process_only_their_events(monkeypatch):
    samples = draw_samples(0, 60, 600)
    words = dnn.StimulusEvents(np.random.default_rng(0).permutation(samples) / SFREQ)
    streams = {name: {"audio": make_envelope(60), "words": words} for name in "ab"}
    attention = {float(second): "ab"[second // 2 % 2] for second in range(0, 60, 2)}
    trials = dnn.Trials(make_raw([], 60), streams, attention=attention).cut_at_switches()
    event_counts, nearest_samples = [], talkers.nearest_samples

    def count_events(seconds, sfreq):
        event_counts.append(len(seconds))
        return nearest_samples(seconds, sfreq)

    monkeypatch.setattr(talkers, "nearest_samples", count_events)
    impulses = np.concatenate([part["attended"][0] for part in trials.get_features("words")])
    assert_array_equal(np.flatnonzero(impulses), samples)
    assert sum(event_counts) < 1.1 * 4 * len(samples)  # starts and stops, of two talkers
