"""Timestamps, gaps and drift in the live decoder. LSL is mocked, never started."""

import re
import sys
import textwrap
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live_streams import FAULTS, TALKERS, compute_accuracy, replay_session, simulate_session
from numpy.testing import assert_allclose

import mne_dnnencoder as dnn
from mne_dnnencoder._decoding.live.causal import Inlet
from mne_dnnencoder._decoding.live.timestamps import TimestampResampler


@pytest.fixture(scope="module")
def session():
    training, eeg, envelopes, _ = simulate_session(1, snr=0)
    return dnn.AttentionDecoder().fit(training), training.info, eeg, envelopes


def push_span(live, session, eeg_span, audio_span, clock=None):
    """Push spans in seconds, with timestamps if ``clock`` gives the time of the first sample."""
    eeg_slice, audio_slice = (slice(64 * a, 64 * b) for a, b in (eeg_span, audio_span))
    options = {}
    if clock is not None:
        options = {"eeg_times": clock + eeg_span[0], "audio_times": clock + audio_span[0]}
    talkers = dict(zip(TALKERS, session[3][:, audio_slice], strict=True))
    return live.push(session[2][:, eeg_slice], talkers, **options)["anna"]


@given(
    rate=st.sampled_from([64.0, 500.0, 2048.0]),
    drift=st.floats(-5e-4, 5e-4),
    jitter=st.sampled_from([(0, 0), (0.004, 0), (0, 0.004)]),
    chunk_seconds=st.floats(0.03, 1),
    gap=st.tuples(st.floats(3, 8), st.floats(0.06, 2)),
)
def test_resampler_recovers_the_true_times(rate, drift, jitter, chunk_seconds, gap):
    rng, inlet = np.random.default_rng(0), Inlet(1, rate, 64)
    resampler, times = TimestampResampler(inlet), np.arange(0, 15, 1 / rate / (1 + drift))
    times = times[(times < gap[0]) | (times > sum(gap))]
    for chunk in np.array_split(times, round(15 / chunk_seconds)):
        noise = jitter[0] * rng.normal() + jitter[1] * rng.normal(size=len(chunk))
        resampler.append(chunk[None], chunk + noise)  # each sample's value is its true time
    # Right after the gap only one timestamp is known; later the jitter has averaged out.
    for step, n_sds in ((round(4 * sum(gap)) + 2, 4), (57, 1.5)):
        block = inlet.block(step)[0]
        expected = (np.arange(len(block)) + round((step / 4 - 1 / 8) * rate)) / rate
        assert np.nanmedian(np.abs(block - expected)) < max(n_sds * max(jitter), 0.0015)


def test_exact_timestamps_change_nothing(session):
    decoder, info, eeg, envelopes = session
    data = eeg[:, :640], envelopes[:, :640]
    expected = replay_session(decoder.stream(info, TALKERS), *data, timestamps=False)
    assert_allclose(replay_session(decoder.stream(info, TALKERS), *data), expected, atol=1e-9)


@pytest.mark.parametrize("eeg_start, audio_start", [(3, 0), (0, 3)])
def test_inputs_may_start_at_different_times(session, eeg_start, audio_start):
    live = session[0].stream(session[1], TALKERS)
    assert push_span(live, session, (eeg_start, 30), (audio_start, 30), 500.0) > 0.9


def test_repeated_samples_are_dropped(session):
    live, reference = (session[0].stream(session[1], TALKERS) for _ in range(2))
    for start in range(0, 10, 2):
        actual = push_span(live, session, (start, start + 5), (start, start + 5), 0.0)
    assert actual == pytest.approx(push_span(reference, session, (0, 13), (0, 13)))


@pytest.mark.parametrize("clock", [None, 0.0])
@pytest.mark.parametrize("window", [None, 10])
def test_probabilities_decay_while_eeg_is_late(session, clock, window):
    live, reference = (session[0].stream(session[1], TALKERS, window=window) for _ in range(2))
    assert push_span(live, session, (0, 20), (0, 20), clock) > 0.9
    push_span(reference, session, (0, 20), (0, 20))
    talkers = dict(zip(TALKERS, session[3][:, 64 * 21 :], strict=True))
    actual = push_span(live, session, (20, 20), (20, 60), clock)
    assert actual == pytest.approx(reference.push(None, talkers)["anna"], abs=0.01)
    assert abs(actual - 0.5) < 0.15
    expected = push_span(
        session[0].stream(session[1], TALKERS, window=window), session, *[(0, 60)] * 2
    )
    assert push_span(live, session, (20, 60), (60, 60), clock) == pytest.approx(expected)


@pytest.mark.slow
def test_memory_is_bounded_without_eeg_and_over_a_pause(session):
    live = session[0].stream(session[1], TALKERS, audio_sfreq=1000)
    audio, sizes = np.ones(60_000), []
    tracemalloc.start()
    for start in (*range(0, 240, 60), 1e8):
        live.push(None, {"anna": audio * np.nan}, audio_times=start)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes) < 4 * audio.nbytes


def test_bad_channel_equals_a_lost_one(session):
    decoder, info, eeg, envelopes = session
    noisy, lost, marked = eeg[:, :1280].copy(), eeg[:, :1280].copy(), info.copy()
    noisy[0] *= 100
    lost[0] = np.nan
    marked["bads"] = info["ch_names"][:1]
    expected = replay_session(decoder.stream(info, TALKERS), lost, envelopes[:, :1280])
    actual = replay_session(decoder.stream(marked, TALKERS), noisy, envelopes[:, :1280])
    assert_allclose(actual, expected, atol=1e-6)


def test_isolated_nan_samples_are_bridged(session):
    decoder, info, eeg, envelopes = session
    data = eeg[:, :1280], envelopes[:, :1280]
    expected = replay_session(decoder.stream(info, TALKERS), *data)
    actual = replay_session(decoder.stream(info, TALKERS), *data, nan_fraction=0.02)
    assert_allclose(actual, expected, atol=0.05)
    assert actual[-1] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eeg_times": 10.0}, "audio_times of 'anna' is missing"),
        ({}, "eeg_times is missing"),
        ({"eeg_times": np.arange(3), "audio_times": 10}, "must be 64 finite times"),
        ({"eeg_times": np.nan, "audio_times": 10}, "64 not finite"),
        ({"eeg_times": 1000, "audio_times": 10}, "on one clock"),
        ({"eeg_times": 0, "audio_times": 0}, "before the previous chunk"),
        ({"eeg_times": np.arange(64) / 0.064, "audio_times": 10}, "Pass seconds"),
        ({"eeg_times": np.full(64, 11.0), "audio_times": 10}, "as a single number"),
    ],
)
def test_invalid_timestamps_raise_and_change_no_state(session, options, message):
    live = session[0].stream(session[1], TALKERS)
    push_span(live, session, (0, 10), (0, 10), 0.0)
    before = repr(live)
    with pytest.raises(ValueError, match=message):
        live.push(session[2][:, :64], dict.fromkeys(TALKERS, np.ones(64)), **options)
    assert repr(live) == before


def test_timestamps_cannot_start_later(session):
    live = session[0].stream(session[1], TALKERS)
    push_span(live, session, (0, 1), (0, 1))
    with pytest.raises(ValueError, match="with every chunk, from the first"):
        push_span(live, session, (1, 2), (1, 2), 0.0)


@pytest.mark.slow
def test_accuracy_stays_within_3_points_under_faults():
    training, eeg, envelopes, is_anna = simulate_session(8, snr=-15)
    decoder = dnn.CCADecoder().fit(training)

    def measure_accuracy(**options):
        live = decoder.stream(training.info, TALKERS)
        return compute_accuracy(replay_session(live, eeg, envelopes, **options), is_anna)

    # In 8 minutes, 750 ppm accumulate the offset that 100 ppm do in an hour.
    faults, expected = FAULTS["all together"] | {"drift": 7.5e-4}, measure_accuracy()
    assert expected > 0.8
    assert measure_accuracy(**faults) > expected - 0.03
    assert measure_accuracy(drift=7.5e-4, timestamps=False) < expected - 0.15


class MockStreamLSL:
    """The ring buffer of ``mne_lsl.stream.StreamLSL`` with manual acquisition."""

    def __init__(self, source, clock, bufsize):
        (self.info, self._data, self._times), self._clock = source, clock
        self._n_buffer = round(bufsize * self.info["sfreq"])
        self._n_acquired = self.n_new_samples = 0

    def connect(self, acquisition_delay=0.001, *, processing_flags=None):
        assert acquisition_delay is None and "clocksync" in processing_flags
        return self

    def acquire(self):
        n_available = int(self._times.searchsorted(self._clock.now))
        self.n_new_samples += min(n_available - self._n_acquired, self._n_buffer)
        self._n_acquired = n_available

    def get_data(self, winsize=None, picks=None, exclude="bads"):
        assert (winsize, picks, exclude) == (None, None, ())
        self.n_new_samples, stop = 0, self._n_acquired
        start = max(stop - self._n_buffer, 0)
        padding = (self._n_buffer - stop + start, 0)
        data = np.pad(self._data[:, start:stop], [(0, 0), padding])
        return data, np.pad(self._times[start:stop], padding)


@pytest.mark.slow
def test_documented_lsl_loop_follows_the_talker(monkeypatch):
    trials, _ = dnn.datasets.simulate_trials(
        n_listeners=1, n_trials=4, duration=20, n_channels=8, sfreq=100, snr=0, rng=0
    )
    audio = np.vstack([talker.read(0, 320_000) for talker in trials.stimuli[3].values()])
    is_received = np.arange(2000) >= 70  # the amplifier starts late, and loses 0.4 s
    is_received[500:540] = False
    sources = {
        "amplifier": (
            trials.info,
            trials[3].get_data()[0][:, is_received],
            1e4 + np.flatnonzero(is_received) / 100,
        ),
        "microphones": (mne.create_info(2, 16_000), audio, 1e4 + np.arange(320_000) / 16_000),
    }
    clock, outputs = SimpleNamespace(now=1e4), []

    def advance_clock(seconds):
        clock.now += seconds
        if clock.now > 1e4 + 20:
            raise KeyboardInterrupt

    def create_stream(bufsize, *, name):
        return MockStreamLSL(sources[name], clock, bufsize)

    page = (Path(__file__).parents[1] / "doc" / "decoding.rst").read_text()
    code = textwrap.dedent(re.search(r"code-block:: py\n\n((?:   .*\n|\n)+)", page)[1])
    monkeypatch.setitem(sys.modules, "mne_lsl.stream", SimpleNamespace(StreamLSL=create_stream))
    monkeypatch.setattr("time.sleep", advance_clock)
    decoder = dnn.CCADecoder().fit(trials[:3])
    with pytest.raises(KeyboardInterrupt):
        exec(code, {"decoder": decoder, "print": outputs.append})
    without_faults = dnn.track_attention(decoder, trials[3]).probabilities
    expected = without_faults.query("time > 12.5")["p_attended"].mean()
    assert expected > 0.8
    actual = np.mean([output["anna"] for output in outputs[-150:]])
    assert actual == pytest.approx(expected, abs=0.03)
