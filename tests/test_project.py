"""The layout of the package, and the code in its documents."""

import ast
import doctest
import inspect
import re
import textwrap
from functools import partial
from importlib.util import resolve_name
from pathlib import Path

import mne
import numpy as np
import pytest
import soundfile

import mne_dnnencoder as dnn

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"_pipeline"},
    {"_report"},
    {"viz"},
    {"_stats"},
    {"_identification"},
    {"_evaluation"},
    {"_encoding", "_decoding"},
    {"datasets"},
    {"_io"},
    {"_model_selection"},
    {"_trials"},
    {"_stimuli"},
    {"_jobs", "_estimator"},
    {"_numerics"},
    {"_storage", "_locking"},
    {"_plugins"},
    {"_messages"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports(file):
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def test_imports_point_down_and_nothing_private_is_used():
    files = set((ROOT / "mne_dnnencoder").rglob("*.py")) - {ROOT / "mne_dnnencoder" / "__init__.py"}
    assert len(files) > 50
    for file in files:
        own = file.relative_to(ROOT).parts[1].removesuffix(".py")
        for top, *rest in imports(file):
            assert top != "pickle", file
            if top == "mne_dnnencoder":
                assert rest[0] == own or DEPTH[rest[0]] > DEPTH[own], (file, rest)
            if top in ("mne", "mne_bids"):
                assert not any(part.startswith("_") for part in rest), file
            if top in ("tensorflow", "keras"):
                assert own == "_encoding", file


def test_the_api_page_lists_every_public_name():
    listed = set((ROOT / "doc" / "api.rst").read_text().split())
    assert set(dnn.__all__) - {"datasets", "viz"} <= listed
    assert {
        f"{m}.{name}" for m in ("datasets", "viz") for name in getattr(dnn, m).__all__
    } <= listed


def public_objects():
    for module in (dnn, dnn.datasets, dnn.viz):
        yield from (getattr(module, name) for name in module.__all__)


def test_no_object_reaches_into_anothers_private_attributes():
    for file in (ROOT / "mne_dnnencoder").rglob("*.py"):
        tree = ast.parse(file.read_text())
        own = {n.name for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                # A class may call its own methods on a copy; "_replace" is a named tuple's.
                allowed = node.attr in own or node.attr in ("_replace", "_asdict", "_fields")
                assert allowed or ast.unparse(node.value) in ("self", "cls", "super()"), (
                    file,
                    node.attr,
                )


@pytest.mark.slow
@pytest.mark.parametrize(
    "named",
    [one for one in public_objects() if ">>>" in (one.__doc__ or "")],
    ids=lambda o: o.__name__,
)
def test_the_docstrings_examples(named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"dnn": dnn, "np": np, "mne": mne}
    test = doctest.DocTestParser().get_doctest(
        inspect.getdoc(named), names, named.__name__, None, 0
    )
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0


def python_blocks(file):
    text = file.read_text()
    if file.suffix == ".md":
        return re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return [
        textwrap.dedent(b) for b in re.findall(r"code-block:: python\n\n((?:   .*\n|\n)+)", text)
    ]


PAGES = [
    file
    for file in (ROOT / "README.md", *sorted((ROOT / "doc").glob("*.rst")))
    if python_blocks(file)
]


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """Make the files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    options = {
        "n_listeners": 1,
        "n_trials": 4,
        "duration": 60,
        "n_channels": 8,
        "sfreq": 32,
        "snr": -5,
        "rng": 0,
    }
    trials, _ = dnn.datasets.simulate_trials(**options)
    dnn.write_bids(trials, "my_study")
    sound = [sum(features.values())[0] for features in trials.get_features()]
    raw = mne.io.RawArray(np.hstack(trials.get_data()), trials.info)
    raw.add_channels(
        [mne.io.RawArray(np.hstack(sound)[None], mne.create_info(["Audio"], 32.0, "eeg"))],
        force_update_info=True,
    )
    raw.set_annotations(mne.Annotations(60.0 * np.arange(4), 0, "Stimulus/S  1"))
    mne.export.export_raw("listener.vhdr", raw, verbose="error")
    for number, streams in enumerate(trials.stimuli):
        for name, stimulus in zip(("target", "masker"), streams.values(), strict=True):
            soundfile.write(f"{name}{number}.wav", stimulus.read(0, 960_000)[0], 16_000, "FLOAT")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.slow
def test_the_documents_code_runs(page, users_files, monkeypatch):
    # The paper's many fits need not converge to show that the code runs.
    monkeypatch.setattr(dnn.EncoderDNN, "paper", partial(dnn.EncoderDNN.paper, max_epochs=2))
    namespace = {}
    for block in python_blocks(page):
        exec(block, namespace)
    assert namespace["dnn"] is dnn
