import tempfile
from pathlib import Path

import h5py
import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matlab_files import Structs, cell, save, write_av_gc, write_dtu
from scipy import io, sparse

import mne_dnnencoder as dnn
from mne_dnnencoder._io.matlab.mat_file import load_variables

SFREQ, N_TIMES, NAMES = 64, 640, ["Fz", "Cz", "Pz", "Oz"]
RNG = np.random.default_rng(0)
ENVELOPES = [RNG.random((N_TIMES, 1)) for _ in range(2)]
EEG = [10 * RNG.normal(size=(N_TIMES, len(NAMES))) for _ in range(2)]  # microvolts
EXTERNAL = [10 * RNG.normal(size=(N_TIMES, 2)) for _ in range(2)]
CHANLOCS = Structs({"labels": name} for name in NAMES)
EMPTY = np.zeros((0, 0))
both_versions = pytest.mark.parametrize("version", ["5", "7.3"])


def write_listener(directory, version="5", name="dataSub1.mat", variable="eeg", **fields):
    neural = {"data": EEG, "fs": SFREQ, "chanlocs": CHANLOCS} | fields
    save(directory / name, version, **{variable: neural})
    if not any(directory.glob("*dataStim*")):
        write_stimuli(directory, version)
    return directory


def write_stimuli(directory, version="5", name="dataStim.mat", names=("Envelope",), rows=None):
    data = np.vstack([cell(row) for row in rows or [ENVELOPES] * len(names)])
    save(directory / name, version, stim={"data": data, "names": list(names), "fs": SFREQ})


def assert_signals_equal(trials, expected=EEG, factor=1e-6):
    for actual, stored in zip(trials.get_data(), expected, strict=True):
        np.testing.assert_allclose(actual, factor * stored.T, rtol=1e-6)


def assert_envelopes_equal(trials, expected=ENVELOPES, stream="attended"):
    for features, stored in zip(trials.get_features(), expected, strict=True):
        np.testing.assert_allclose(features[stream], stored.T, atol=1e-6)


def get_left_out(trials):
    return [(row["file"], row["what"]) for row in trials.history["left_out"]]


def pad_trials(n_before, n_after):
    return [np.pad(data, [(n_before, n_after), (0, 0)], "reflect") for data in EEG]


@both_versions
@pytest.mark.parametrize(("n_before", "n_after"), [(64, 64), (16, 0), (192, 192)])
def test_read_trials_skips_padding(tmp_path, version, n_before, n_after):
    data = pad_trials(n_before, n_after)
    write_listener(tmp_path, version, data=data, paddingStartSample=n_before)
    for delay in (0.0, n_before / SFREQ):  # the delay that was needed for such files counts once
        trials = dnn.read_trials(tmp_path, delay=delay)
        assert_signals_equal(trials)
        assert_envelopes_equal(trials)
        assert not get_left_out(trials)


def test_read_trials_counts_padding_at_eeg_rate(tmp_path):
    data = [np.repeat(trial, 8, axis=0) for trial in pad_trials(64, 64)]
    trials = dnn.read_trials(write_listener(tmp_path, data=data, fs=512, paddingStartSample=512))
    assert_signals_equal(trials, [np.repeat(trial, 8, axis=0) for trial in EEG])


def test_read_trials_adds_delay_to_padding(tmp_path):
    write_listener(tmp_path, data=pad_trials(64, 64), paddingStartSample=64)
    trials = dnn.read_trials(tmp_path, delay=4 / SFREQ)
    np.testing.assert_allclose(trials.get_data()[0][:, :-4], 1e-6 * EEG[0][4:].T, rtol=1e-6)
    assert_envelopes_equal(trials)


def test_read_trials_detects_removed_padding(tmp_path):
    options = {"name": "pre_dataSub1.mat", "paddingStartSample": 64}
    for data in (EEG, pad_trials(64, 64)):
        assert_signals_equal(dnn.read_trials(write_listener(tmp_path, data=data, **options)))
    for data, delay in ((pad_trials(0, 64), -1), (pad_trials(64, 0), 1)):
        with pytest.raises(ValueError, match=r"paddingStartSample is 64.*delay=1.*delay=-1"):
            dnn.read_trials(write_listener(tmp_path, data=data, **options))
        assert_signals_equal(dnn.read_trials(tmp_path, delay=delay))


@pytest.mark.parametrize(
    ("fields", "scale", "unit"),
    [
        ({}, 1e-6, None),
        ({"dataUnit": "V"}, 1e-6, None),
        ({"dataUnit": "mV"}, 1e-3, None),
        ({"dataUnit": "µV"}, 1, None),
        ({"dataUnit": "nanovolts"}, 1e3, None),
        ({"dataUnit": "V"}, 1, "uV"),
        ({"dataUnit": "a.u."}, 0.1, 1e-5),
    ],
)
def test_read_trials_converts_unit(tmp_path, fields, scale, unit):
    write_listener(tmp_path, data=[scale * data for data in EEG], **fields)
    assert_signals_equal(dnn.read_trials(tmp_path, unit=unit))


def test_read_trials_requires_unit_of_integer_counts(tmp_path):
    counts = [(32 * data).astype("int32") for data in EEG]
    with pytest.raises(ValueError, match=r"dataSub1.mat: .*integer counts.*unit="):
        dnn.read_trials(write_listener(tmp_path, data=counts))
    assert_signals_equal(dnn.read_trials(tmp_path, unit=1e-6 / 32), counts, 1e-6 / 32)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dataUnit": "V"}, r'probably unit="uV"'),
        ({"dataUnit": "a.u."}, r"dataUnit='a.u.'.*unit="),
        ({"data": [2e7 * data for data in EEG]}, "plausible"),
        ({"dataType": "MEG"}, "mag channels"),
        ({"dataType": "fNIRS"}, "'fNIRS' data"),
        ({"paddingStartSample": -1}, "paddingStartSample must"),
        ({"chanlocs": Structs(CHANLOCS[:3])}, "3 labels.*4 columns"),
        ({"data": [EEG[0], EEG[1][:, :3]]}, r"same channels, got \[3, 4\]"),
        ({"data": [EEG[0], np.tile(EEG[1], (2, 1))]}, "trial 1.*10.00 s.*20.00 s.*crop"),
    ],
)
def test_read_trials_rejects_inconsistent_fields(tmp_path, fields, message):
    with pytest.raises(ValueError, match=f"dataSub1.mat: .*{message}"):
        dnn.read_trials(write_listener(tmp_path, **fields))


@pytest.mark.parametrize(
    ("fields", "channel_type", "factor"),
    [
        ({"dataType": "MEG", "dataUnit": "fT"}, "mag", 1e-15),
        ({"dataType": "MEG", "dataUnit": "fT/cm"}, "grad", 1e-13),
        ({"variable": "meg", "dataUnit": "fT"}, "mag", 1e-15),
        ({"dataType": "iEEG"}, "ecog", 1e-6),
        ({"dataType": "ECoG"}, "ecog", 1e-6),
        ({"dataType": "sEEG"}, "seeg", 1e-6),
        ({"variable": "neural"}, "eeg", 1e-6),
        ({"variable": "recording"}, "eeg", 1e-6),
    ],
)
def test_read_trials_sets_channel_type(tmp_path, fields, channel_type, factor):
    trials = dnn.read_trials(write_listener(tmp_path, **fields))
    assert trials.info.get_channel_types() == [channel_type] * 4
    assert_signals_equal(trials, factor=factor)


def test_read_trials_types_neuromag_sensors_by_name(tmp_path):
    chanlocs = ["MEG0111", "MEG0112", "MEG0113", "EOG061"]
    data = [1e-13 * trial for trial in EEG]
    trials = dnn.read_trials(write_listener(tmp_path, data=data, dataType="MEG", chanlocs=chanlocs))
    assert trials.info.get_channel_types() == ["mag", "grad", "grad"]
    assert get_left_out(trials) == [("dataSub1.mat", "the channel EOG061")]


@both_versions
@pytest.mark.parametrize(
    ("chanlocs", "expected"),
    [
        (Structs({"name": name, "locs1": 0.0} for name in NAMES), NAMES),
        ({"label": [*NAMES, "COMNT", "SCALE"], "pos": np.zeros((6, 2))}, NAMES),
        (NAMES, NAMES),
        (EMPTY, ["EEG 1", "EEG 2", "EEG 3", "EEG 4"]),
        (Structs({"X": n, "Y": 1, "Z": 1} for n in range(4)), ["EEG 1", "EEG 2", "EEG 3", "EEG 4"]),
    ],
)
def test_read_trials_accepts_chanlocs_without_labels(tmp_path, version, chanlocs, expected):
    trials = dnn.read_trials(write_listener(tmp_path, version, chanlocs=chanlocs))
    assert trials.ch_names == expected
    assert_signals_equal(trials)


def test_read_trials_applies_montage(tmp_path):
    montage = mne.channels.make_standard_montage("biosemi16")
    expected = mne.create_info(montage.ch_names, SFREQ, "eeg").set_montage(montage)
    for chanlocs in (EMPTY, montage.ch_names):
        write_listener(tmp_path, data=[np.tile(data, 4) for data in EEG], chanlocs=chanlocs)
        trials = dnn.read_trials(tmp_path, montage="biosemi16")
        assert trials.ch_names == montage.ch_names
        for actual, channel in zip(trials.info["chs"], expected["chs"], strict=True):
            np.testing.assert_allclose(actual["loc"][:3], channel["loc"][:3])


@pytest.mark.parametrize(
    ("name", "stimulus_name"),
    [
        ("pre_dataSub1.mat", "dataStim.mat"),
        ("pre_dataSub1.mat", "pre_dataStim.mat"),
        ("dataSub1_pre1_8Hz.mat", "dataStim_64Hz.mat"),
        ("dataSub1_pre1_8Hz.mat", "dataStim1.mat"),
        ("dataParticipant_1.mat", "dataStim_1.mat"),
        ("dataParticipant_P001.mat", "dataStim_P001.mat"),
    ],
)
def test_read_trials_finds_file_names(tmp_path, name, stimulus_name):
    write_stimuli(tmp_path, name=stimulus_name)
    write_stimuli(tmp_path, name="dataStim8.mat", rows=[ENVELOPES[::-1]])
    trials = dnn.read_trials(write_listener(tmp_path, name=name))
    assert [*map(int, trials.subjects)] == [1]
    assert_envelopes_equal(trials)
    assert get_left_out(trials) == [("dataStim8.mat", "the file")]


def test_read_trials_selects_one_version(tmp_path):
    write_listener(tmp_path, name="pre_dataSub1.mat", data=EEG[::-1])
    write_listener(tmp_path, name="dataSub1_ica.mat")
    with pytest.raises(ValueError, match=r"\['ica', 'pre'\].*processing="):
        dnn.read_trials(tmp_path)
    assert_signals_equal(dnn.read_trials(tmp_path, processing="pre"), EEG[::-1])
    trials = dnn.read_trials(write_listener(tmp_path))
    assert_signals_equal(trials)
    assert {file for file, _ in get_left_out(trials)} == {"pre_dataSub1.mat", "dataSub1_ica.mat"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Unattended envelope"], {"unattended": 0}),
        (["envIgnored", "pitch"], {"unattended": 0}),
        (["Non-attended envelope", "Attended envelope"], {"attended": 1, "unattended": 0}),
        (["Masker envelope", "Target envelope"], {"attended": 1, "unattended": 0}),
        (["pitch", "Envelope", "pitch"], {"attended": 1}),
    ],
)
def test_read_trials_assigns_features_by_name(tmp_path, names, expected):
    rows = [[np.roll(envelope, row) for envelope in ENVELOPES] for row in range(len(names))]
    write_stimuli(tmp_path, names=names, rows=rows)
    trials = dnn.read_trials(write_listener(tmp_path))
    assert list(trials.streams) == list(expected)
    for stream, row in expected.items():
        assert_envelopes_equal(trials, rows[row], stream)


def test_read_trials_distinguishes_duplicate_names(tmp_path):
    write_stimuli(tmp_path, names=["pitch", "pitch"], rows=[ENVELOPES[::-1], ENVELOPES])
    with pytest.raises(ValueError, match=r"pitch \(row 1\)"):
        dnn.read_trials(write_listener(tmp_path), labels={"attended": "pitch"})
    assert_envelopes_equal(dnn.read_trials(tmp_path, labels={"attended": "pitch (row 2)"}))


@both_versions
@pytest.mark.parametrize(("n_bands", "is_transposed"), [(768, False), (3, True), (1, True)])
def test_read_trials_orients_features_by_eeg_length(tmp_path, version, n_bands, is_transposed):
    features = list(np.random.default_rng(0).random((2, N_TIMES, n_bands)))
    write_stimuli(tmp_path, version, rows=[[f.T if is_transposed else f for f in features]])
    assert_envelopes_equal(dnn.read_trials(write_listener(tmp_path, version)), features)


def test_read_trials_accepts_channels_first(tmp_path):
    for chanlocs in (CHANLOCS, EMPTY):
        write_listener(tmp_path, data=[data.T for data in EEG], chanlocs=chanlocs)
        assert_signals_equal(dnn.read_trials(tmp_path))


def test_read_trials_matches_real_truncated_files(real_data):
    directory = real_data / "cnd" / "truncated"
    eeg, stim = (
        io.loadmat(directory / name, simplify_cells=True)[variable]
        for name, variable in (("dataSub1.mat", "eeg"), ("dataStim.mat", "stim"))
    )
    row = next(row for row, cells in enumerate(stim["data"]) if cells[0].shape == (11, 16))
    trials = dnn.read_trials(directory, labels={"attended": stim["names"][row]})
    assert_signals_equal(trials, eeg["data"])
    for stimuli, expected in zip(trials.stimuli, stim["data"][row], strict=True):
        np.testing.assert_array_equal(stimuli["attended"].read(0, 11), expected.T)
    mastoids = dnn.read_trials(directory, picks=["M1", "M2"])
    assert_signals_equal(mastoids, eeg["extChan"]["data"])


@both_versions
def test_read_trials_keeps_eog_and_mastoids(tmp_path, version):
    groups = [
        {"description": "Mastoids", "data": EXTERNAL},
        {"description": "Vertical EOG", "data": [data[:, :1] * 2 for data in EXTERNAL]},
    ]
    trials = dnn.read_trials(write_listener(tmp_path, version, extChan=groups))
    assert trials.ch_names == NAMES
    assert [what[12:] for _, what in get_left_out(trials)] == ["M1", "M2", "EOG1"]
    trial = trials.records[1]
    assert trial.recording.inst.get_channel_types("EOG1") == ["eog"]
    assert_signals_equal(dnn.read_trials(tmp_path, picks="eog"), groups[1]["data"])
    trials = dnn.read_trials(tmp_path, picks=["eeg", "M1", "M2"])
    assert trials.info.get_channel_types() == ["eeg"] * 6
    assert_signals_equal(trials, [np.hstack(pair) for pair in zip(EEG, EXTERNAL, strict=True)])
    original, referenced = (
        dnn.preprocess(trials, reference=reference, sfreq=SFREQ, h_freq=20).get_data()[0]
        for reference in (None, ["M1", "M2"])
    )
    np.testing.assert_allclose(referenced, original - original[4:].mean(0), atol=1e-11)


def test_read_trials_marks_nan_in_own_trial_only(tmp_path):
    data = [trial.copy() for trial in EEG]
    data[1][100:110], external = np.nan, [np.full((N_TIMES, 2), np.nan), EXTERNAL[1].copy()]
    external[1][300:400] = np.nan
    write_listener(tmp_path, data=data, extChan=[{"description": "Mastoids", "data": external}])
    trials = dnn.read_trials(tmp_path)
    assert [trial.bad_spans.tolist() for trial in trials.records] == [[], [[100, 110]]]
    assert not trials.info["bads"]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    version=st.sampled_from(["5", "7.3"]),
    listeners=st.lists(
        st.lists(st.sampled_from([0, 1, N_TIMES]), min_size=2, max_size=2), max_size=2
    ),
    other_features=st.lists(st.sampled_from(["pitch", "onsets"]), max_size=3),
    groups=st.lists(st.sampled_from(["Mastoids", "EOG", "Cheek", "short"]), max_size=3),
    other_files=st.sets(st.sampled_from(["notes.mat", "dataSub9.mat", "pre_dataSub1.mat"])),
    picks=st.sampled_from([None, "all", ["Cz", "Pz"]]),
)
def test_read_trials_uses_or_lists_every_input(
    version, listeners, other_features, groups, other_files, picks
):
    listeners = [[N_TIMES, N_TIMES], *listeners]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_stimuli(directory, version, names=["Envelope", *other_features])
        for number, lengths in enumerate(listeners, 1):
            external = [
                {
                    "description": text,
                    "data": [EXTERNAL[0][: n - (text == "short")] for n in lengths],
                }
                for text in groups
            ]
            data = [EEG[0][:length] for length in lengths]
            write_listener(directory, version, f"dataSub{number}.mat", data=data, extChan=external)
        for file in other_files:
            (directory / file).touch()
        trials = dnn.read_trials(directory, picks=picks, verbose="error")
    left_out = get_left_out(trials)
    assert len(set(left_out)) == len(left_out)
    assert {(file, "the file") for file in other_files} <= set(left_out)
    labels = [trial.label for trial in trials.records]
    for number, lengths in enumerate(listeners, 1):
        entries = [what for file, what in left_out if file == f"dataSub{number}.mat"]
        for index, length in enumerate(lengths):
            is_used = f"sub-{number}, trial {index}" in labels
            assert is_used == (length == N_TIMES) == (f"trial {index}" not in entries)
        if N_TIMES not in lengths:
            assert "the file" in entries
            continue
        n_features, n_channels, n_groups = (
            sum(what.startswith(prefix) for what in entries)
            for prefix in ("the feature", "the channel", "eeg.extChan")
        )
        assert n_features == len(other_features) and n_groups == groups.count("short")
        assert len(trials.ch_names) + n_channels + 2 * n_groups == len(NAMES) + 2 * len(groups)


@pytest.fixture(scope="module")
def simulated():
    options = {"n_listeners": 1, "n_trials": 2, "duration": 10, "n_channels": 6, "sfreq": SFREQ}
    return dnn.datasets.simulate_trials(kind="feature", rng=0, **options)[0]


def test_read_av_gc_separates_repetition_from_condition(simulated, tmp_path):
    trials = dnn.read_trials(write_av_gc(simulated, tmp_path, "5"))
    assert trials.metadata["condition"].tolist() == ["NoVisuals"] * 2
    assert trials.metadata["repetition"].tolist() == [1, 2]
    assert trials.records[0].recording.inst.get_channel_types()[-4:] == ["eog"] * 4


def test_read_dtu_ignores_directory_of_raw_recordings(simulated, tmp_path):
    write_dtu(simulated, tmp_path / "DATA_preproc", "5")
    save(tmp_path / "EEG" / "S1.mat", "5", data={"eeg": EEG[0]})
    assert not dnn.datasets.get_dataset("kul").recognises(tmp_path)
    trials = dnn.read_trials(tmp_path)
    assert_signals_equal(trials, [data.T for data in simulated.get_data()], 1)
    assert [what for _, what in get_left_out(trials)] == ["the channel EXG1", "the channel EXG2"]


def test_load_variables_agrees_on_files_written_by_matlab():
    directory = Path(io.matlab.__file__).parent / "tests" / "data"
    if not (path := directory / "testhdf5_7.4_GLNX86.mat").exists():
        pytest.skip("SciPy's test data are not installed")
    expected = np.arange(9)[None] * np.pi / 4
    np.testing.assert_allclose(load_variables(path)["testdouble"], expected)
    struct = load_variables(directory / "teststructarr_7.4_GLNX86.mat")["teststructarr"]
    assert struct.shape == (1, 2) and struct[0, 1] == {"one": "number 1", "two": "number 2"}


def test_load_variables_expands_sparse_features(tmp_path):
    expected = np.eye(5, 2, -1)
    matrix = sparse.csc_array(expected)
    io.savemat(tmp_path / "v5.mat", {"onsets": matrix})
    with h5py.File(tmp_path / "v73.mat", "w") as file:
        group = file.create_group("onsets")
        group.update(data=matrix.data, ir=matrix.indices, jc=matrix.indptr)
        group.attrs["MATLAB_sparse"] = 5
    for name in ("v5.mat", "v73.mat"):
        np.testing.assert_array_equal(load_variables(tmp_path / name)["onsets"], expected)
