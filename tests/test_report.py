import html
import re
from pathlib import Path

import mne
import numpy as np
import pytest
from scipy import stats

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main

SMALL = {"n_listeners": 3, "n_trials": 3, "duration": 20, "n_channels": 6, "sfreq": 64, "rng": 0}


def text_of(report):
    page = " ".join(report.html) if isinstance(report, mne.Report) else report
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


@pytest.fixture(scope="module")
def trials():
    return dnn.preprocess(dnn.datasets.simulate_trials(snr=-5, **SMALL)[0])


def test_a_report_of_results_from_python(trials, tmp_path):
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(tmax=0.3), trials, n_folds=3, control=True)
    report = dnn.make_report(cv, figures=tmp_path)
    text = text_of(report)
    assert "Each sensor's click" in text
    r = cv.scores.groupby("model")["r"].mean()["ridge"]
    assert text.index(f"r = {r:.3f} (95 % CI") < text.index("Held-out scores")
    for words in (
        "zero-phase FIR",
        "robust SD",
        "all listeners together",
        "0 to 297 ms",
        "Crosse MJ",
    ):
        assert words in text
    assert "Novak" not in text and "Simulated recordings of 3 listeners" in text
    assert len(list(tmp_path.glob("*.pdf"))) == 4
    with pytest.raises(FileExistsError, match="new folder"):
        dnn.make_report(cv, figures=tmp_path)
    with pytest.raises(TypeError, match="cannot be made of this ndarray"):
        dnn.make_report(np.ones(3))


@pytest.mark.slow
def test_names_stay_text(tmp_path):
    trials, _ = dnn.datasets.simulate_trials(kind="feature", **SMALL | {"n_listeners": 6})
    trials.metadata["<u>g"] = np.repeat(["<i>$\\x$", "../b"], 9)
    study = dnn.analyze_groups(dnn.EncoderTRF(), trials, between="<u>g", n_folds=None, decoder=None)
    report = dnn.make_report(study, title="<s>mine", figures=tmp_path / "figures")
    page = Path(report.save(tmp_path / "report.html", open_browser=False)).read_text()
    for markup in ("<u>g", "<i>$", "<s>mine"):
        assert markup not in page and html.escape(markup) in page
    assert (tmp_path / "figures" / "effect-of-u-g.pdf").exists()


def test_intervals_are_those_of_students_t(trials):
    clicks = [dnn.click_response(m) for m in dnn.fit_listeners(dnn.EncoderTRF(), trials).values()]
    (panel,) = dnn.viz.plot_click({"attended": [own["attended"] for own in clicks]}).axes
    values = [1e6 * own["attended"].get_data("Cz")[0, 0] for own in clicks]
    corners = panel.collections[0].get_paths()[0].vertices
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(np.unique(corners[corners[:, 0] == 0, 1]), expected)


@pytest.mark.slow
def test_every_result_has_a_report(trials):
    models = dnn.fit_listeners(dnn.EncoderTRF(), trials)
    model, decoder = dnn.EncoderTRF().fit(trials), dnn.AttentionDecoder().fit(trials)
    noises = {"noises": ["white", "speech-shaped"], "snrs": [20, 30]}
    text = text_of(
        dnn.make_report(
            [models, dnn.compare_streams(models), model, dnn.click_response(model)],
            dnn.response_spectrum(model, trials),
            dnn.polynomial_kernels(model),
            dnn.check_alignment(trials),
            decoder,
            dnn.evaluate_attention(decoder, trials, windows=[2, 10], **noises),
        )
    )
    for words in ("Haufe S", "Geirnaert S", "can be the reverse", "Bonferroni"):
        assert words in text
    assert not re.search(r"\b(inf|nan)\b|\d\.\d{7}", text, re.IGNORECASE)


@pytest.mark.slow
def test_a_run_has_the_same_methods(tmp_path):
    root, out = (
        dnn.datasets.simulate_bids(tmp_path / "bids", kind="feature", **SMALL),
        tmp_path / "o",
    )
    options = ["--only", "encoder", "--nulls", "0", "--no-ladder", "--quiet"]
    assert main(["run", str(root), str(out), *options]) == 0
    cv = dnn.read_cross_validation(out / "cross_validation.npz")
    own = text_of(dnn.make_report(dnn.preprocess(dnn.read_trials(root)), cv))
    methods = own[own.index("Text for a paper") + 16 : own.rindex("References")]
    sentences = re.split(r"(?<=\.)\s+(?=[A-Z])", methods.strip())
    page = text_of((out / "report.html").read_text())
    assert len(sentences) > 12 and all(sentence in page for sentence in sentences[:-1])
    assert all(words in methods for words in ("rank", "toward a linear model", "smooths over lags"))
