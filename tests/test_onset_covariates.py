"""Valued event predictors are tested beyond their own onsets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from studies import make_raw

import mne_dnnencoder as dnn

SFREQ, N_TIMES, N_EVENTS = 32.0, 1920, 140
SOURCE_TYPES = ["scalar", "main array"] + [
    pytest.param(source_type, marks=pytest.mark.slow)
    for source_type in ("vector", "step", "classes", "valued classes", "array")
]


def render_events(onsets, heights=None):
    return np.bincount(np.round(onsets * SFREQ).astype(int), heights, N_TIMES).astype(float)


def make_source(source_type, onsets, values, rng):
    """Return a predictor that encodes ``values``, and the signal of its centred values."""
    labels, classes = np.where(values > 7, "a", "b"), ["a", "b"]
    centred = render_events(onsets, (values - 8) / 4)
    match source_type:
        case "scalar":
            return dnn.StimulusEvents(onsets, values=values), centred
        case "vector":
            vectors = np.outer(values, np.arange(1, 7)) + rng.normal(size=(N_EVENTS, 6))
            return dnn.StimulusEvents(onsets, values=vectors), centred
        case "step":
            events = dnn.StimulusEvents(onsets, 4 / SFREQ, values=values, shape="step")
            return events, signal.lfilter(np.ones(4), 3, centred)
        case "classes":
            events = dnn.StimulusEvents(onsets, labels=labels, classes=classes)
            return events, render_events(onsets, np.where(labels == "a", 1.0, -1.0))
        case "valued classes":
            labels = rng.choice(classes, N_EVENTS)
            return dnn.StimulusEvents(
                onsets, labels=labels, values=values, classes=classes
            ), centred
    return render_events(onsets, values), centred


def simulate_study(source_type, value_gain, seed=0):
    """Return trials whose EEG follows the onsets, and the values by ``value_gain``."""
    rng, raws, streams = np.random.default_rng(seed), [], []
    for _ in range(3):
        onsets = np.cumsum(rng.integers(6, 19, N_EVENTS)) / SFREQ
        source, centred = make_source(source_type, onsets, rng.gamma(4, 2, N_EVENTS), rng)
        drive = render_events(onsets) + value_gain * centred
        if source_type == "valued classes":
            drive += render_events(onsets, np.equal(source.labels, "a") * 1.0)
        response = signal.lfilter(np.hanning(7), 1, drive)
        raws.append(make_raw(1e-6 * (response + 2 * rng.normal(size=(4, N_TIMES))), SFREQ))
        sources = {"values": source, "words": dnn.StimulusEvents(onsets)}
        if source_type != "main array":
            sources["envelope"] = rng.lognormal(size=N_TIMES)
        streams.append({"attended": sources})
    return dnn.Trials(raws, streams)


def compute_table(trials, feature, **options):
    encoder = dnn.EncoderTRF(feature=feature, **{"tmax": 0.25} | options)
    return dnn.unique_variance(encoder, trials, n_folds=3, rng=0).set_index("feature")


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_unique_variance_finds_values_only_beyond_onsets(source_type):
    feature = dnn.Reduced("values", 2) if source_type == "vector" else "values"
    features = feature if source_type == "main array" else ["envelope", feature]
    effect, *nulls = (
        compute_table(simulate_study(source_type, gain, seed), features).loc["values"]
        for seed, gain in enumerate((1, 0, 0))
    )
    assert all(null["r"] > 0.1 and abs(null["delta_r"]) < 0.004 for null in nulls)
    assert stats.combine_pvalues([null["p"] for null in nulls]).pvalue > 0.01
    assert effect["delta_r"] > 0.02 and effect["p"] < 0.01 and effect["beyond_onsets"]


def test_unique_variance_equals_that_with_listed_onsets():
    trials = simulate_study("scalar", -0.2)
    implicit = compute_table(trials, ["values", "envelope"])
    explicit = compute_table(trials, ["values", "envelope", "words"])
    assert implicit.index.tolist() == ["values", "envelope"] and implicit["r"].nunique() == 1
    columns = ["delta_r", "p"]
    assert_allclose(*(t.loc["values", columns].tolist() for t in (implicit, explicit)), atol=1e-6)
    assert explicit["beyond_onsets"].tolist() == [True, False, False]
    assert explicit.loc["words", "p"] < 0.01


def test_unique_variance_controls_onsets_at_the_lags_of_the_values():
    tmax = {"words": 0.04, "values": 0.25}
    table = compute_table(simulate_study("scalar", 0), ["words", "values"], tmax=tmax)
    assert abs(table.loc["values", "delta_r"]) < 0.004 and table.loc["values", "p"] > 0.01


def test_unique_variance_treats_scaled_onset_counts_as_onsets():
    rng, raws, streams = np.random.default_rng(0), [], []
    for _ in range(3):
        counts = render_events(rng.uniform(0, 59, N_EVENTS))
        assert counts.max() > 1
        response = signal.lfilter(np.hanning(7), 1, counts)
        raws.append(make_raw(1e-6 * (response + 2 * rng.normal(size=(4, N_TIMES))), SFREQ))
        streams.append({"attended": {"words": (counts - counts.mean()) / counts.std()}})
    row = compute_table(dnn.Trials(raws, streams), "words").loc["words"]
    assert row["delta_r"] == row["r"] > 0.1 and not row["beyond_onsets"]
