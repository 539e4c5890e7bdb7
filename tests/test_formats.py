"""Files of every format version still open. ``saved`` holds their entries as text."""

import errno
import json
from pathlib import Path

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mne_dnnencoder as dnn
from mne_dnnencoder._storage import FORMAT_VERSION, replacing

READERS = {
    "encoder": dnn.read_encoder,
    "decoder": dnn.read_decoder,
    "cross-validation": dnn.read_cross_validation,
}
SAVED_MODELS = {
    int(path.stem.removeprefix("version-")): json.loads(path.read_text())
    for path in sorted(Path(__file__).with_name("saved").glob("version-*.json"))
}


def compute_outputs(model):
    if not isinstance(model, dnn.BaseDecoder):
        return 1e6 * dnn.click_response(model)["attended"].data
    signals = np.sin(np.outer([1.0, 0.7], range(200)))
    raw = mne.io.RawArray(1e-5 * signals, model.info_)
    if isinstance(model, dnn.AttentionDecoder):
        return np.append(model.reconstruct(raw)[:5], 1e5 * model.patterns_.data)
    talkers = {"anna": 1 + np.roll(signals[0], 2), "ben": signals[1] ** 2}
    scores = model.decision_function(dnn.Trials(raw, talkers), window=3)[0]
    live = model.stream(raw.info, list(talkers))
    return np.append(scores, live.push(raw.get_data(), talkers)["anna"])


def write_saved_model(saved, directory, **changes):
    header = np.frombuffer(json.dumps(saved["header"] | changes).encode(), np.uint8)
    arrays = {name: np.array(values, dtype) for name, (dtype, values) in saved["arrays"].items()}
    np.savez(directory / "saved.npz", header=header, **arrays)
    return directory / "saved.npz"


@pytest.mark.parametrize(
    ("version", "name"),
    [
        # The neural encoder loads TensorFlow.
        pytest.param(version, name, marks=[pytest.mark.slow] * (name == "encoder"))
        for version, models in SAVED_MODELS.items()
        for name in models
    ],
)
def test_old_files_give_the_same_results(version, name, tmp_path):
    saved = SAVED_MODELS[version][name]
    model = READERS[saved["header"]["kind"]](write_saved_model(saved, tmp_path))
    assert_allclose(compute_outputs(model), saved["expected"], rtol=1e-3, atol=1e-5)


def test_old_encoders_were_fitted_without_a_lag_margin(tmp_path):
    assert dnn.read_encoder(write_saved_model(SAVED_MODELS[2]["trf"], tmp_path)).margin == 0


def test_every_format_version_has_saved_models():
    assert list(SAVED_MODELS) == list(range(1, FORMAT_VERSION + 1))


def test_later_formats_are_refused(tmp_path):
    saved = SAVED_MODELS[1]["encoder"]
    path = write_saved_model(saved, tmp_path, format_version=FORMAT_VERSION + 1)
    with pytest.raises(ValueError, match="Upgrade"):
        dnn.read_encoder(path)


@pytest.mark.parametrize("has_errno", [True, False])
def test_replacing_names_the_path_if_the_disk_is_full(has_errno, tmp_path):
    path = tmp_path / "decoder.npz"
    path.write_text("previous")
    # NumPy's tofile reports a short write without an errno.
    arguments = (errno.ENOSPC, "No space left") if has_errno else ("8 requested and 0 written",)
    with pytest.raises(OSError, match=arguments[-1]) as raised, replacing(path) as temporary:
        temporary.write_text("partial")
        raise OSError(*arguments)
    assert str(path) in str(raised.value)
    assert raised.value.errno == (errno.ENOSPC if has_errno else None)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]
