"""Anyone's model is saved without pickle, holds nothing personal, and keeps its fit."""

import datetime
import json
import sys

import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor
from studies import envelopes, noise_raw
from test_formats import SAVED_MODELS, write_saved_model

import mne_dnnencoder as dnn
from mne_dnnencoder._estimator import Estimator

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [1, 2, 3.0]


class Own(Estimator):
    """A user's model, with no ``info_`` or ``lags_``."""

    _file_kind = "decoder"

    def __init__(self, inner=None, gain=1.0):
        self.inner, self.gain = inner, gain

    def fit(self, x, y=None):
        self.model = None if self.inner is None else clone(self.inner).fit(x, y)
        return self

    def predict(self, x):
        return self.gain * self.model.predict(x)


def saved_and_read(model, folder, read=dnn.read_decoder):
    model.save(folder / "model.npz", overwrite=True)
    return read(folder / "model.npz")


def edit_header(file, change):
    with np.load(file) as archive:
        entries = dict(archive)
    header = json.loads(entries["header"].tobytes())
    change(header["content"])
    np.savez(file, **entries | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.fixture(scope="module")
def trials():
    raw = noise_raw(60).set_meas_date(datetime.datetime(2021, 3, 4, tzinfo=datetime.UTC))
    raw.info["subject_info"] = {"last_name": "Private", "birthday": datetime.date(1961, 2, 3)}
    raw.info["experimenter"] = raw.info["description"] = "Private"
    return dnn.Trials(raw, dict(zip(("attended", "unattended"), envelopes(60), strict=True)))


@pytest.mark.parametrize(
    "inner",
    [
        make_pipeline(StandardScaler(), FunctionTransformer(np.tanh), PCA(2), RidgeCV()),
        GridSearchCV(SVR(), {"C": [1, 10]}, cv=2),
        CCA(1),
        Own(RidgeCV(), gain=2),
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_own_models_around_other_estimators(inner, tmp_path):
    with pytest.raises(NotFittedError):
        Own(inner).save(tmp_path / "model.npz")
    model = Own(inner).fit(X, Y)
    back = saved_and_read(model, tmp_path)
    assert_array_equal(back.predict(X), model.predict(X))
    assert_array_equal(clone(back).fit(X, Y).predict(X), model.predict(X))
    assert repr(back).endswith("| fitted>")


def test_learned_values_come_back_as_they_were(tmp_path):
    model = Own().fit(X)
    model.plain_ = {1: (2, [3, None]), "__array__": {"a"}, (1, "b"): slice(1, 4), "c": 1j}
    model.table_ = pd.DataFrame({"name": ["a", "b"], "r": [0.5, np.nan]}, [3, 4])
    model.rng_, model.sparse_ = np.random.default_rng(1), sparse.csr_array(np.eye(3))
    back = saved_and_read(model, tmp_path)
    assert back.plain_ == model.plain_ and back.rng_.random() == model.rng_.random()
    pd.testing.assert_frame_equal(back.table_, model.table_)
    assert_array_equal(back.sparse_.toarray(), np.eye(3))


def test_what_needs_pickle_is_named(tmp_path):
    with pytest.raises(TypeError, match=r"Own\.model: a sklearn.*Tree cannot be saved"):
        Own(DecisionTreeRegressor()).fit(X, Y).save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"module": "labs_models"}, "module 'labs_models'. Import or define"),
        ({"learned": {"x": {"__object__": ["labs_models", "Own", {}]}}}, "not known here"),
        ({"learned": {"x": {"__object__": ["fractions", "Fraction", {}]}}}, "not known here"),
        ({"parameters": {"colour": 1}}, r"parameter\(s\) \['colour'\]"),
        ({"learned": {"x": {"__later__": 1}}}, "does not describe a whole model"),
    ],
)
def test_unknown_names_are_refused_and_not_imported(changes, message, tmp_path, monkeypatch):
    (tmp_path / "labs_models.py").write_text("class Own: pass")
    monkeypatch.syspath_prepend(tmp_path)
    Own().fit(X).save(file := tmp_path / "model.npz")
    edit_header(file, lambda content: content.update(changes))
    with pytest.raises(ValueError, match=message):
        dnn.read_decoder(file)
    assert "labs_models" not in sys.modules


def test_a_damaged_byte_is_harmless_or_named(tmp_path):
    model = Own(RidgeCV()).fit(X, Y)
    model.save(file := tmp_path / "model.npz")
    whole, refused = file.read_bytes(), 0
    for place in range(0, len(whole), 5):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert_array_equal(dnn.read_decoder(file).predict(X), model.predict(X))
        except ValueError as error:
            assert "cut off, damaged" in str(error)
            refused += 1
    assert refused > len(whole) / 10


def test_a_built_in_feature_with_parameters(tmp_path):
    audio = np.random.default_rng(0).normal(size=160_000)
    heard = {"talker": dnn.Stimulus(audio, sfreq=8000, kind="audio")}
    model = dnn.EncoderTRF(feature=dnn.Spectrogram(2), tmax=0.1).fit(noise_raw(), heard)
    back = saved_and_read(model, tmp_path, dnn.read_encoder)
    assert back.feature == dnn.Spectrogram(2)
    assert_array_equal(back.predict(heard).get_data(), model.predict(heard).get_data())


def test_set_params_waits_for_the_next_fit(trials, tmp_path):
    decoder = dnn.AttentionDecoder(alpha=1.0).fit(trials)
    before = decoder.reconstruct(trials)
    assert decoder.set_params(h_freq=4).h_freq == clone(decoder).h_freq == 4
    assert_array_equal(decoder.reconstruct(trials), before)
    assert_array_equal(saved_and_read(decoder, tmp_path).reconstruct(trials), before)
    with pytest.raises(ValueError, match="h_freq"):
        decoder.set_params(h_freq=400).fit(trials)
    assert_array_equal(decoder.reconstruct(trials), before)
    fresh = dnn.AttentionDecoder(alpha=1.0, h_freq=4).fit(trials)
    decoder.set_params(h_freq=4).fit(trials)
    assert_array_equal(decoder.reconstruct(trials), fresh.reconstruct(trials))
    own = Own(RidgeCV()).fit(X, Y)
    own.gain = 3
    assert_allclose(own.predict(X), Y, atol=0.1)
    assert_allclose(own.fit(X, Y).predict(X), 3 * Y, atol=0.3)


def test_nothing_personal_is_kept(trials, tmp_path):
    encoder = dnn.EncoderTRF(tmax=0.1).fit(trials)
    encoder.save(tmp_path / "encoder.npz")
    dnn.click_response(encoder)["attended"].save(tmp_path / "click-ave.fif")
    own = Own().fit(X)
    own.info_ = trials.records[0].recording.inst.info
    own.save(tmp_path / "own.npz")
    for file in tmp_path.iterdir():
        assert b"Private" not in file.read_bytes() and b"2021-03-04" not in file.read_bytes()
    (click,) = mne.read_evokeds(tmp_path / "click-ave.fif")
    for info in (encoder.info_, click.info, dnn.AttentionDecoder().fit(trials).patterns_.info):
        assert info["subject_info"] is info["meas_date"] is info["experimenter"] is None
        assert info.get_montage().ch_names == trials.ch_names


def test_personal_fields_of_old_files_are_dropped_on_reading(tmp_path):
    file = write_saved_model(SAVED_MODELS[1]["decoder"], tmp_path)
    edit_header(file, lambda c: c["learned"]["info_"]["__info__"].update(experimenter="Private"))
    assert dnn.read_decoder(file).info_["experimenter"] is None
