"""A cache key follows the code of the user's modules that a plugin imports."""

import importlib
import shutil
import sys

import pytest

from mne_dnnencoder._plugins import plugin_key

CODE = "from . import constants\ndef compress(x): return x ** constants.EXPONENTS[0] + {offset}\n"
PLUGINS = [
    "import lab.maths\ndef feature(x): return lab.maths.compress(x)",
    "from lab.maths import compress\ndef feature(x): return compress(x)",
    "from lab import maths\ndef feature(x): return getattr(maths, 'com' + 'press')(x)",
    "def feature(x):\n from lab import maths\n return maths.compress(x)",
    "def feature(x):\n import lab.maths\n return lab.maths.compress(x)",
    "from lab import maths\nclass Feature:\n def __call__(self, x): return maths.compress(x)\n"
    "feature = Feature()",
]


@pytest.mark.parametrize("source", PLUGINS)
def test_plugin_key_changes_with_an_imported_module(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def compute_key(exponent, offset):
        (tmp_path / "lab").mkdir()
        (tmp_path / "lab" / "constants.py").write_text(f"EXPONENTS = [{exponent}]")
        (tmp_path / "lab" / "maths.py").write_text(CODE.format(offset=offset))
        (tmp_path / "lab" / "analysis.py").write_text(source)
        importlib.invalidate_caches()
        feature = importlib.import_module("lab.analysis").feature
        key = plugin_key(feature)
        assert feature(2) == 2**exponent + offset and plugin_key(feature) == key
        for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
            del sys.modules[name]
        shutil.rmtree(tmp_path / "lab")
        return key

    assert compute_key(1, 0) == compute_key(1, 0)
    assert len({compute_key(1, 0), compute_key(4, 0), compute_key(1, 1)}) == 3
