"""Write ``saved/version-N.json`` for today's format: ``python tests/saved_files.py``.

Run it before a release that raises the format version, and never for a released one.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from test_formats import READERS, compute_outputs

import mne_dnnencoder as dnn
from mne_dnnencoder._storage import FORMAT_VERSION


def serialize_model(model):
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.npz"))
        with np.load(path) as archive:
            arrays = {name: (str(array.dtype), array.tolist()) for name, array in archive.items()}
        header = json.loads(bytes(arrays.pop("header")[1]))
        expected = compute_outputs(READERS[header["kind"]](path)).tolist()
    return {"header": header, "arrays": arrays, "expected": expected}


def write_fixture(path, saved_models):
    lines = [
        f'"{name}": {json.dumps(saved, separators=(",", ":"))}'
        for name, saved in saved_models.items()
    ]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    pooled, _ = dnn.datasets.simulate_trials(
        n_listeners=2, n_trials=4, duration=20, n_channels=2, sfreq=32, kind="feature", rng=0
    )
    trials, lags = pooled[:4], {"tmin": 0, "tmax": 0.07}
    models = {
        "cross-validation": dnn.cross_validate_encoder(dnn.EncoderTRF(**lags), trials, n_folds=2),
        "encoder": dnn.EncoderDNN(hidden_layers=(4,), rng=0, **lags).fit(trials),
        "decoder": dnn.AttentionDecoder(**lags).fit(trials),
        "trf": dnn.EncoderTRF(tmin=-0.07, tmax=0.07).fit(trials),
        "cca": dnn.CCADecoder(n_components=2, **lags).fit(pooled),
        "unsupervised": dnn.UnsupervisedDecoder(dnn.AttentionDecoder(**lags)).fit(trials),
    }
    path = Path(__file__).with_name("saved") / f"version-{FORMAT_VERSION}.json"
    write_fixture(path, {name: serialize_model(model) for name, model in models.items()})


if __name__ == "__main__":
    main()
