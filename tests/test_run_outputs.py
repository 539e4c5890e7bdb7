"""What a run and a report write: no personal data, no overwritten file, and always a report."""

import base64
import errno
import re
import zipfile
from contextlib import closing
from unittest import mock

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib import font_manager
from scipy import stats
from story import story_trials
from studies import small_study

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main
from mne_dnnencoder._pipeline.derivative import Derivative
from mne_dnnencoder._pipeline.settings import Settings
from mne_dnnencoder._report.section import Section
from mne_dnnencoder._stats.groups.design import make_design
from mne_dnnencoder._trials.metadata import find_identifying_columns

PARTICIPANTS = pd.DataFrame(
    {
        "name": ["Jane Doe", "Jo Roe", "Al Poe", "Bo Moe"],
        "birthday": ["1961-02-03", "1975-04-05", "1980-06-07", "1990-08-09"],
        "remark": ["lives at Elm Road", "sister of Doe", "the postman", "the mayor"],
        "diagnosis": ["tinnitus", "tinnitus", "vertigo", "vertigo"],
        "group": ["normal-hearing", "patient"] * 2,
    }
)
IDENTIFYING_VALUES = PARTICIPANTS[["name", "birthday", "remark"]].to_numpy().ravel().tolist()


@pytest.fixture
def trials():
    return small_study(n_listeners=4, n_trials=2, duration=15, sfreq=32, snr=-5)[0]


def read_content(path):
    """Return a file's bytes, uncompressed if it is an archive."""
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.slow
def test_run_writes_no_identifying_column_and_uses_the_peak_channels(trials, tmp_path):
    root, output_directory = dnn.write_bids(trials, tmp_path / "bids"), tmp_path / "out"
    labels = pd.Index([f"sub-{subject}" for subject in trials.subjects], name="participant_id")
    PARTICIPANTS.set_axis(labels).to_csv(root / "participants.tsv", sep="\t")
    options = "--between group --tracking --no-ladder --nulls 0 --folds 2 --tmax 0.3 --quiet"
    options += f" --ocular none --peak-channels {trials.ch_names[-1]}"
    assert main(["run", str(root), str(output_directory), *options.split()]) == 0
    for path in filter(lambda path: path.is_file(), output_directory.rglob("*")):
        content = read_content(path)
        assert not [value for value in IDENTIFYING_VALUES if value.encode() in content], path
        assert b"tinnitus" not in content or path.suffix == ".tsv", path
    assert b"tinnitus" in read_content(output_directory / "desc-groups_table.tsv")
    page = (output_directory / "report.html").read_text()
    assert "patient" in page and re.search(f"measured on [^.]*{trials.ch_names[-1]}", page)


def test_make_report_and_save_omit_unused_metadata(trials, tmp_path):
    trials.metadata = PARTICIPANTS.loc[np.repeat(range(4), 2)].reset_index(drop=True)
    cv = dnn.cross_validate_encoder(dnn.EncoderTRF(tmax=0.2), trials, n_folds=2)
    assert "diagnosis" in cv.scores and "name" in trials.to_data_frame()
    cv.save(tmp_path / "cv.npz")
    table = dnn.evaluate_tracking(dnn.EncoderTRF(tmax=0.2), trials, n_folds=2, rng=0)
    pages = [" ".join(dnn.make_report(result).html) for result in (trials, table)]
    for content in (read_content(tmp_path / "cv.npz"), *map(str.encode, pages)):
        assert not [value for value in PARTICIPANTS.to_numpy().flat if value.encode() in content]
    with pytest.raises(ValueError, match="'birthday' identifies listeners"):
        make_design(trials, None, None, "birthday")


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        *[
            (name, [1, 2], True)
            for name in ("Last Name", "first_name", "DOB", "date_of_birth", "Prénom", "姓名", "MRN")
        ],
        ("visit", [pd.Timestamp("2024-05-06"), None], True),
        ("x", ["03.02.1961", "n/a"], True),
        ("x", ["jane@example.org", None], True),
        *[
            (name, ["a", "b"], False)
            for name in ("age", "sex", "phone", "condition_name", "filename", "birth_order")
        ],
    ],
)
def test_find_identifying_columns_judges_names_and_values(name, values, expected):
    eeg = np.random.default_rng(0).random((2, 2, 64))
    options = {"sfreq": 32, "unit": "uV", "metadata": pd.DataFrame({name: values})}
    trials = dnn.Trials.from_arrays(10 * eeg, eeg[:, 0], subject=["a", "b"], **options)
    assert (name in find_identifying_columns(trials)) == expected


@pytest.mark.parametrize("spelling", ["Control", "control ", " CONTROL", "control\xa0"])
def test_make_design_refuses_two_spellings_of_a_level(trials, spelling):
    trials.metadata["group"] = np.repeat(["control", spelling], 4)
    trials.metadata["block"] = ["control", spelling] * 4
    for factors in (("group", None), (None, "block")):
        with pytest.raises(ValueError, match="differ only in letter case, spaces"):
            make_design(trials, *factors, None)


def test_derivative_writes_tables_of_one_name_to_separate_files(tmp_path):
    names = ["tracking", "tracking", "Tracking"]
    tables = [{name: pd.DataFrame({"index": [index]})} for index, name in enumerate(names)]
    with closing(Derivative(tmp_path, overwrite=False)) as output:
        output.begin()
        output.write(Settings.of(), [Section("Data", tables=table) for table in tables])
    for index, name in enumerate(["tracking", "tracking2", "Tracking3"]):
        assert pd.read_csv(tmp_path / f"desc-{name}_table.tsv")["index"].tolist() == [index]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_derivative_is_exclusive_without_native_locks(code, tmp_path):
    pytest.importorskip("fcntl")
    first, second = Derivative(tmp_path, False), Derivative(tmp_path, False)
    with mock.patch("fcntl.flock", side_effect=OSError(code, "No locks available")):
        first.begin()
        with pytest.raises(FileExistsError, match="Another run"):
            second.begin()
        first.close()
        second.begin()
        second.close()


def test_run_names_the_file_on_a_full_disk(trials, tmp_path, capsys):
    root, output_directory = dnn.write_bids(trials, tmp_path / "bids"), tmp_path / "out"
    error = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch("pathlib.Path.write_text", side_effect=error):
        assert main(["run", str(root), str(output_directory), "--only", "decoder", "--quiet"]) == 1
    assert str(output_directory) in capsys.readouterr().err


def analyze_named_groups(trials, names):
    trials.metadata["group"] = np.repeat(names, 4)
    trials.metadata["block"] = ["_x", "$y^$"] * 4
    options = {"between": "group", "within": "block", "n_folds": None, "decoder": None}
    with pytest.warns(RuntimeWarning, match="no test can reach"):
        return dnn.analyze_groups(dnn.EncoderTRF(tmax=0.3), trials, **options)


def test_plots_show_names_with_underscores_and_dollar_signs(trials):
    study = analyze_named_groups(trials, ["_a", "$\\b$"])
    for figure in (dnn.viz.plot_groups(study), dnn.viz.plot_peaks(study)):
        figure.canvas.draw()
        (legend,) = figure.legends or [figure.axes[0].get_legend()]
        labels = " ".join(text.get_text() for text in legend.get_texts())
        assert "_a" in labels and "$\\b$" in labels and "_child" not in labels


def write_font(path, characters):
    """Write a TrueType font in which each of ``characters`` is a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    builder, names = FontBuilder(1000), [".notdef", "triangle"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangle", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


@pytest.fixture
def default_fonts(monkeypatch):
    fonts = [font for font in font_manager.fontManager.ttflist if font.name == "DejaVu Sans"]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)


def test_plots_use_an_installed_font_for_chinese_labels(trials, default_fonts, tmp_path):
    write_font(tmp_path / "triangle.ttf", "对照患者")
    font_manager.fontManager.addfont(tmp_path / "triangle.ttf")
    study = analyze_named_groups(trials, ["对照", "患者"])
    for figure in (dnn.viz.plot_groups(study), dnn.viz.plot_peaks(study)):
        figure.savefig(tmp_path / "figure.png")  # a missing glyph raises a warning


def test_make_report_keeps_text_as_text_without_a_font(trials, default_fonts):
    click = dnn.click_response(dnn.EncoderTRF(tmax=0.2).fit(trials))["attended"]
    page = " ".join(dnn.make_report({"对照": click}).html)
    images = re.findall(r'data:image/svg\+xml;base64,([^"]*)', page)
    assert any("对照" in base64.b64decode(image).decode() for image in images)


def test_active_projectors_change_no_plotted_or_saved_value(trials, tmp_path):
    click = dnn.click_response(dnn.EncoderTRF(tmax=0.2).fit(trials))["attended"]
    expected = click.data.copy()
    projected = click.copy().add_proj(mne.compute_proj_evoked(click, n_eeg=1)).apply_proj()
    projected.data = expected.copy()
    for plot in (dnn.viz.plot_click, dnn.viz.plot_click_layout):
        figures = [plot({"attended": evoked}) for evoked in (click, projected)]
        for lines in zip(*(figure.findobj(plt.Line2D) for figure in figures), strict=True):
            np.testing.assert_allclose(*(line.get_ydata() for line in lines))
    with closing(Derivative(tmp_path, overwrite=False)) as output:
        output.begin()
        output.write(Settings.of(), [Section("Data", files={"desc-a_ave.fif": [projected]})])
    (saved,) = mne.read_evokeds(tmp_path / "desc-a_ave.fif")
    np.testing.assert_allclose(saved.data, expected, rtol=1e-5)
    assert saved.info["projs"][-1]["active"]


@pytest.mark.slow
@settings(max_examples=4)
@given(
    sfreq=st.sampled_from([50, 64, 100, 128, 250]) | st.floats(30, 140),
    tmin=st.sampled_from([0, -0.1, -0.25, 0.05]),
    tmax=st.floats(0.15, 0.8),
)
@example(sfreq=250, tmin=-0.1, tmax=0.6)
@example(sfreq=50, tmin=0, tmax=0.596)
@example(sfreq=64, tmin=-0.2, tmax=0.31)
@example(sfreq=100, tmin=0.05, tmax=0.4)
@example(sfreq=128, tmin=-0.05, tmax=0.25)
@example(sfreq=62.5, tmin=-0.1, tmax=0.45)
@example(sfreq=127, tmin=0, tmax=0.5)
def test_make_report_draws_every_figure_at_any_rate_and_lags(sfreq, tmin, tmax):
    trials, _ = small_study(n_listeners=1, n_trials=2, n_channels=3, sfreq=sfreq, snr=-5)
    encoder = dnn.EncoderDNN(tmin=tmin, tmax=tmax, rng=0)
    cv = dnn.cross_validate_encoder(encoder, trials, n_folds=2)
    report = dnn.make_report(cv, dnn.response_spectrum(cv), dnn.sweep_response(cv))
    page = " ".join(report.html)
    assert "Text for a paper" in page and page.count("data:image/png") >= 4


@pytest.mark.slow
@pytest.mark.parametrize("study", ["story", "sparrkulee"])
def test_default_run_on_real_eeg_reports_no_ocular_response(study, real_data, tmp_path):
    root, output_directory = real_data / study, tmp_path / "out"
    if study == "story":
        root = dnn.write_bids(story_trials(real_data), tmp_path / "bids")
    assert main(["run", str(root), str(output_directory)]) == 0
    page = (output_directory / "report.html").read_text()
    (click,) = mne.read_evokeds(output_directory / "desc-ridgeClick_ave.fif")
    assert not click.get_peak()[0].startswith(("Fp", "AF"))
    if study == "story":
        assert click.info["sfreq"] == 50 and "Recordings of 9 listeners" in page
        r = pd.read_csv(output_directory / "desc-scores_table.tsv", sep="\t")
        r = r.pivot_table("r", "subject", "model")
        assert stats.ttest_rel(r["network"], r["control"], alternative="greater").pvalue < 0.05
