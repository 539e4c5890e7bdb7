import mne
import numpy as np
import pytest
from blinks import add_blinks, correlate_responses, get_response, make_blink_course
from hypothesis import given
from hypothesis import strategies as st
from meg import compute_field, make_meg_info, make_sensor_noise
from numpy.testing import assert_allclose, assert_array_equal
from story import story_trials
from studies import dtu_trials, envelopes, small_study, with_eeg

import mne_dnnencoder as dnn
from mne_dnnencoder._trials.ocular_operator import OcularOperator, chain_operators


@pytest.fixture(scope="module")
def blink_free():
    return small_study(n_listeners=2, n_trials=2, duration=60, n_channels=16, snr=-25)[0]


@pytest.fixture(scope="module")
def blinking(blink_free):
    return add_blinks(blink_free)


@pytest.fixture(scope="module")
def cleaned(blinking):
    return dnn.preprocess(blinking)


def count_components(trials):
    return [row["components"] for row in trials.history["ocular"]]


def compute_relative_error(actual, expected):
    return np.std(np.subtract(actual, expected)) / np.std(expected)


def test_preprocess_removes_blinks_from_the_response(blink_free, blinking, cleaned):
    expected = dnn.preprocess(blink_free)
    assert correlate_responses(dnn.preprocess(blinking, ocular=None), expected) < 0.7
    assert correlate_responses(cleaned, expected) > 0.9
    assert count_components(cleaned) == [1, 1] and count_components(cleaned[0]) == [1]
    assert all(0.1 < row["variance"] < 0.9 for row in cleaned.history["ocular"])


def test_preprocess_leaves_data_without_blinks_unchanged(blink_free):
    actual = dnn.preprocess(blink_free)
    assert count_components(actual) == [0, 0]
    assert_array_equal(actual.get_data(), dnn.preprocess(blink_free, ocular=None).get_data())
    with pytest.raises(ValueError, match="No ocular component"):
        dnn.viz.plot_ocular(actual)


def test_paper_chain_keeps_blinks(blinking):
    assert dnn.preprocess(blinking, method="paper", kurtosis=None).history["ocular"] == []
    with pytest.raises(ValueError, match="ocular='ica'"):
        dnn.preprocess(blinking, ocular="ica")


def test_ocular_operator_reproduces_the_cleaning_in_any_band(blinking, cleaned):
    options = {"l_freq": 4, "h_freq": 8}
    trial = dnn.preprocess(blinking, **options)[0]
    matrix = cleaned.records[0].recording.ocular.get_matrix(trial.ch_names)
    expected = matrix @ dnn.preprocess(blinking[0], ocular=None, **options).get_data()[0]
    assert_allclose(trial.get_data()[0], expected, atol=1e-10)
    assert_allclose(matrix @ np.ones(16), 1, atol=1e-6)  # independent of the EEG reference


def test_preprocess_twice_keeps_the_operator(cleaned):
    again = dnn.preprocess(cleaned[:2], h_freq=8)
    assert count_components(again) == [1, 0]
    actual, expected = (trials.records[0].recording.ocular for trials in (again, cleaned))
    assert_allclose(actual.patterns, expected.patterns, atol=1e-10)


@pytest.mark.parametrize("evidence", ["topography", "amplitude", "EOG"])
def test_preprocess_finds_blinks_without_positions(blink_free, blinking, evidence):
    names = blinking.ch_names if evidence == "topography" else [f"E{i}" for i in range(16)]
    # With EOG, the blinks are too small to be identified by their amplitude.
    data, expected = (trials[0].get_data()[0] for trials in (blinking, blink_free))
    scale, types = (0.1, ["eeg"] * 16 + ["eog"]) if evidence == "EOG" else (1, ["eeg"] * 16)
    eog = (data - expected).max(0, keepdims=True) + expected[:1]
    info = mne.create_info([*names, "VEOG"][: len(types)], 64.0, types)
    raw = mne.io.RawArray(scale * np.vstack([data, eog])[: len(types)], info)
    actual = dnn.preprocess(raw, blinking.stimuli[0])
    (row,) = actual.history["ocular"]
    assert (row["components"], row["evidence"]) == (1, evidence)
    expected = scale * dnn.preprocess(blink_free[0]).get_data()[0]
    assert compute_relative_error(actual.get_data()[0], expected) < 0.35
    assert len(dnn.viz.plot_ocular(actual).axes) == 1


def test_preprocess_cleans_channels_that_are_bad_in_other_recordings(blink_free, blinking):
    def mark_bad(trials):
        raws = [mne.io.RawArray(data, trials.info) for data in trials[:2].get_data()]
        raws[0].info["bads"] = [name for name in trials.ch_names if name[:2] in ("Fp", "AF")][:1]
        return dnn.preprocess(raws, trials.stimuli[:2], interpolate=False).get_data()[1]

    assert compute_relative_error(mark_bad(blinking), mark_bad(blink_free)) < 0.4


def test_preprocess_keeps_frontal_brain_activity_beside_blinks():
    trials, _ = small_study(n_listeners=3, n_trials=1, duration=60, n_channels=32)
    assert count_components(dnn.preprocess(add_blinks(trials))) == [1, 1, 1]


def test_preprocess_removes_blinks_that_reach_one_channel():
    names = ["Fp1", "F3", "F4", "Cz", "C3", "C4", "Pz", "T7", "T8", "Oz"]
    rng, envelope = np.random.default_rng(0), envelopes(60)[0]
    data = 1e-5 * rng.normal(size=(10, len(envelope)))
    data[:3] += np.outer([150e-6, 25e-6, 15e-6], make_blink_course(envelope, 64, 20, rng))
    trials = dnn.Trials.from_arrays(data, envelope, sfreq=64, ch_names=names, montage="biosemi64")
    assert count_components(dnn.preprocess(trials, kurtosis=None)) == [1]


@pytest.mark.parametrize(("meg", "step"), [(True, 1), ("grad", 1), ("mag", 3)])
def test_preprocess_removes_blinks_from_meg(meg, step):
    rng, info = np.random.default_rng(0), make_meg_info(meg=meg)
    info = mne.pick_info(info, range(0, info["nchan"], step))
    envelope = envelopes(60)[0]
    noise = make_sensor_noise(info, len(envelope), rng)
    field = sum(compute_field(info, [x, 0.075, 0.01], [0, 0.37, 0.93]) for x in (-0.03, 0.03))
    blinks = np.outer(field, make_blink_course(envelope, 64, 20, rng))
    blinks *= 25 / np.abs(blinks / noise.std(1, keepdims=True)).max()
    actual, expected = (
        dnn.preprocess(mne.io.RawArray(data, info), {"attended": envelope})
        for data in (noise + blinks, noise)
    )
    assert count_components(actual) == [1] and count_components(expected) == [0]
    scales = noise.std(1, keepdims=True)
    error = compute_relative_error(actual.get_data()[0] / scales, expected.get_data()[0] / scales)
    assert error < 0.05 + 1.2 / np.sqrt(info["nchan"])  # one dimension of the noise goes too
    assert len(dnn.viz.plot_ocular(actual).axes) == 1


def test_preprocess_reports_data_too_small_for_ica(blinking):
    (row,) = dnn.preprocess(blinking[0].pick(blinking.ch_names[:4])).history["ocular"]
    assert row["evidence"].startswith("not searched") and row["components"] == 0


def test_preprocess_keeps_a_skewed_response_of_the_brain(blink_free):
    """Sparse responses are as skewed as blinks, but not near the eyes."""
    rng = np.random.default_rng(0)
    topography = np.array([channel["loc"][2] for channel in blink_free.info["chs"]]) ** 4
    course = make_blink_course(envelopes(60)[0], 64, 20, rng)
    data = blink_free[0].get_data()[0] + 150e-6 * np.outer(topography / topography.max(), course)
    assert count_components(dnn.preprocess(with_eeg(blink_free[0], [data]))) == [0]


@given(seed=st.integers(0, 1000), n_channels=st.integers(5, 12))
def test_chain_operators_equals_the_matrix_product(seed, n_channels):
    rng, names = np.random.default_rng(seed), [f"E{index}" for index in range(n_channels)]

    def make_operator(patterns):
        filters = rng.normal(size=patterns.T.shape) + 3 * patterns.T
        return OcularOperator(names, patterns, np.linalg.solve(filters @ patterns, filters))

    earlier = make_operator(rng.normal(size=(n_channels, 2)))
    later = make_operator(earlier.get_matrix(names) @ rng.normal(size=(n_channels, 1)))
    actual = chain_operators(earlier, np.eye(n_channels), later, names).get_matrix(names)
    assert_allclose(actual, later.get_matrix(names) @ earlier.get_matrix(names), atol=1e-7)


def test_report_shows_the_removed_components(cleaned, tmp_path):
    dnn.make_report(cleaned).save(tmp_path / "report.html", open_browser=False)
    page = (tmp_path / "report.html").read_text()
    assert "were removed in 2 of 2 listeners (1 each" in page and "Ocular components" in page


@pytest.mark.slow
def test_preprocess_removes_real_blinks(real_data):
    trials = story_trials(real_data)
    actual, uncleaned = dnn.preprocess(trials), dnn.preprocess(trials, ocular=None)

    def compute_eye_ratio(response):
        peaks = dict(zip(trials.ch_names, np.abs(response).max(1), strict=True))
        return max(peaks["Fp1"], peaks["Fp2"]) / peaks["FCz"]

    assert compute_eye_ratio(get_response(uncleaned)) > 2
    assert compute_eye_ratio(get_response(actual)) < 1
    r_cleaned, r_uncleaned = (
        dnn.cross_validate_encoder(dnn.EncoderTRF(), data).scores["r"].mean()
        for data in (actual, uncleaned)
    )
    assert r_cleaned >= r_uncleaned
    assert correlate_responses(dnn.preprocess(add_blinks(trials)), actual) > 0.9


@pytest.mark.slow
def test_preprocess_finds_no_blinks_in_cleaned_real_eeg(real_data):
    assert count_components(dnn.preprocess(dtu_trials(real_data))) == [0] * 8
