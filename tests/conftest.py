import os
from pathlib import Path

import matplotlib
import mne
import pytest
from hypothesis import settings

matplotlib.use("agg")
mne.set_log_level("WARNING")
settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("MNE_DNNENCODER_TEST_DATA")
    if not folder:
        pytest.skip("MNE_DNNENCODER_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(autouse=True)
def forget_registered_plugins(monkeypatch):
    from mne_dnnencoder import _plugins

    monkeypatch.setattr(_plugins, "_registered", {group: {} for group in _plugins.GROUPS})
