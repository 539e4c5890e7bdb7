"""The scan of lags that precedes a run, and the measurement of clock drift."""

import re
import shlex

import mne
import numpy as np
import pandas as pd
import pytest
from benchmarks.lag_scan_calibration import add_blinks
from hypothesis import given, settings
from hypothesis import strategies as st
from story import story_trials
from studies import dtu_trials, small_study, with_eeg

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main
from mne_dnnencoder._pipeline.timing import delay_listeners
from mne_dnnencoder._stats.lag_scan import scan_lags


def plant_offsets(trials, offsets):
    """Delay the EEG of each listener in ``offsets``, as if the sound came that much later."""
    shifts = [round(offsets.get(trial.subject, 0) * trials.sfreq) for trial in trials.records]
    return with_eeg(trials, map(np.roll, trials.get_data(), shifts, [1] * len(shifts), strict=True))


def get_envelopes(trials):
    return [features["attended"][0] for features in trials.get_features()]


@settings(max_examples=8)
@given(
    sfreq=st.sampled_from([25, 32, 50, 64, 100, 127.3, 250]),
    offset=st.floats(0.5, 5),
    sign=st.sampled_from([-1, 1]),
    duration=st.sampled_from([12, 40]),
)
def test_scan_lags_finds_a_planted_offset_at_any_rate(sfreq, offset, sign, duration):
    trials, _ = small_study(n_listeners=1, sfreq=sfreq, snr=-5, duration=duration)
    aligned = scan_lags(trials).table.iloc[0]
    shifted = scan_lags(plant_offsets(trials, {"01": sign * offset})).table.iloc[0]
    assert (aligned["verdict"], shifted["verdict"]) == ("possible lag", "impossible lag")
    assert shifted["lag"] - aligned["lag"] == pytest.approx(sign * offset, abs=0.05)


@pytest.mark.parametrize("period", [0.7, 1.0, 3.0, 7.0])
@pytest.mark.parametrize("gain", [0, 1])
def test_scan_lags_accepts_periodic_stimuli(period, gain):
    rng = np.random.default_rng(0)
    envelope = np.resize(rng.random(round(64 * period)) ** 4, 64 * 90)
    eeg = rng.normal(size=(8, len(envelope))) + gain * np.outer(range(8), np.roll(envelope, 7))
    trials = dnn.Trials.from_arrays([eeg], {"attended": [envelope]}, sfreq=64, unit="uV")
    assert scan_lags(trials).offsets == {}


@pytest.mark.parametrize("latency", [-0.3, 0.8])
def test_scan_lags_ignores_blinks_in_the_pauses_of_speech(latency):
    trials, _ = small_study(n_listeners=3, n_channels=16, duration=60, snr=-60, blinks=0)
    rng = np.random.default_rng(0)
    pairs = zip(trials.get_data(), get_envelopes(trials), strict=True)
    blinking = [add_blinks(*pair, trials.info, latency, rng) for pair in pairs]
    assert set(scan_lags(with_eeg(trials, blinking)).table["verdict"]) == {"no clear response"}


@pytest.mark.parametrize("duration", [0.5, 1.2, 3])
def test_scan_lags_has_no_verdict_on_very_short_trials(duration):
    eeg, envelopes = np.split(np.random.default_rng(0).random((4, 3, int(64 * duration))), [2], 1)
    trials = dnn.Trials.from_arrays(10 * eeg, {"attended": envelopes}, sfreq=64, unit="uV")
    assert scan_lags(trials).table["verdict"].tolist() == ["no clear response"]


@pytest.mark.slow
@pytest.mark.parametrize("load_trials", [story_trials, dtu_trials])
def test_scan_lags_flags_real_eeg_only_where_it_is_shifted(real_data, load_trials):
    trials = load_trials(real_data)
    assert set(scan_lags(trials).table["verdict"]) <= {"possible lag", "no clear response"}
    for offset in (-5, -0.5, 1):
        offsets = dict.fromkeys(trials.subjects, offset)
        assert scan_lags(plant_offsets(trials, offsets)).offsets == pytest.approx(offsets, abs=0.1)
    offsets = {trials.subjects[2]: 2.0, trials.subjects[6]: -1.0}
    assert scan_lags(plant_offsets(trials, offsets)).offsets == pytest.approx(offsets, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("offsets", [{"01": -1.0, "02": -1.0}, {"02": 2.0}])
def test_run_stops_and_names_the_option_that_corrects_the_offset(offsets, tmp_path, capsys):
    trials = plant_offsets(small_study(snr=-5)[0], offsets)
    root, output_directory = dnn.write_bids(trials, tmp_path / "bids"), tmp_path / "out"
    command = ["run", str(root), str(output_directory), "--only", "decoder", "--quiet"]
    assert main(command) == 1
    assert not list(output_directory.rglob("*.npz"))
    option = re.search(r"or pass (.*)\. The estimate", capsys.readouterr().err)[1]
    assert option.startswith("--delay" if len(offsets) == 2 else "--subject-delays 02=")
    assert float(option.rpartition("=")[2]) == pytest.approx(offsets["02"], abs=0.1)

    assert main([*command, "--on-misalignment", "warn"]) == 0
    assert option in (output_directory / "report.html").read_text()
    assert main([*command, "--overwrite", *shlex.split(option)]) == 0
    table = pd.read_csv(output_directory / "desc-lagscan_table.tsv", sep="\t")
    assert set(table["verdict"]) == {"possible lag"}


def test_check_alignment_reports_an_offset_of_several_seconds():
    trials = plant_offsets(small_study(snr=-5)[0], {"02": -3.0})
    check = dnn.check_alignment(trials)
    by_subject = check.table.groupby("subject").first()
    assert by_subject["verdict"].tolist() == ["plausible latency", "implausible latency"]
    assert by_subject["scan_offset"].tolist() == pytest.approx([np.nan, -3], abs=0.1, nan_ok=True)
    curve = dnn.viz.plot_alignment(check).axes[-1].lines[1]
    assert curve.get_xdata()[np.argmax(curve.get_ydata())] == pytest.approx(-2.87, abs=0.1)


@pytest.mark.parametrize(("drift", "duration"), [(5e-4, 400), (-3e-3, 200)])
def test_check_alignment_measures_and_corrects_large_drift(drift, duration):
    rng, sfreq, offset = np.random.default_rng(0), 250, 0.03
    knots, times = np.arange(0, duration + 1, 0.125), np.arange((duration + 4) * sfreq) / sfreq
    levels = rng.random(len(knots)) ** 2
    recorded = np.interp((times - 1 - offset) / (1 + drift), knots, levels, left=0, right=0)
    info = mne.create_info(["Cz", "Audio"], sfreq, ["eeg", "misc"])
    raw = mne.io.RawArray([1e-5 * rng.normal(size=len(times)), recorded], info)
    envelope = dnn.Stimulus(np.interp(times[: duration * sfreq], knots, levels), sfreq=sfreq)
    trials = dnn.Trials(raw, {"attended": envelope}, events=np.array([[sfreq, 0, 1]]))
    check = dnn.check_alignment(trials)
    assert check.table["offset"][0] == pytest.approx(offset, abs=1e-3)
    assert check.table["drift"][0] == pytest.approx(drift, rel=0.005)
    assert dnn.check_alignment(check.correct(trials)).table["verdict"][0] == "aligned"


def test_delay_listeners_lists_the_sound_that_leaves_the_trials():
    trials, _ = dnn.datasets.simulate_trials(
        n_listeners=2, n_trials=1, n_channels=2, kind="feature"
    )
    (entry,) = delay_listeners(trials, [("sub-02", 1.5)]).history["left_out"]
    assert (entry["subject"], entry["what"]) == (
        "02",
        "up to 1.5 s of sound at the end of each trial",
    )
