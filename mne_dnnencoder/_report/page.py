"""The HTML report: one file that opens offline."""

import base64
import html
import io
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .._messages import logger
from .._storage import PathLike, replacing
from .._trials.trials import Trials
from ..viz._fonts import find_missing_characters
from .findings_section import describe_tests
from .references import REFERENCES
from .section import Context, Plot, Section, Table
from .sections import describe_all
from .words import number, p_text

_SCROLL = '<div style="max-height:28em;overflow:auto">'
_MAX_PIXELS = 1200
_P_COLUMN = re.compile(r"p|p_.*|.*[ _]p")


def make_report(
    *results: object, title: str | None = None, figures: PathLike | None = None
) -> mne.Report:
    """Turn results into a report with their findings, figures and a methods text for a paper.

    It is the report that the command line writes. The tests of all results are corrected
    together, and a finding is stated only if its test is significant. Shares of variance and
    recovery curves need a significant result of :func:`assess_nonlinearity` beside them.

    Parameters
    ----------
    *results : object
        Any results of this package as they came, or lists of them: a group analysis, a
        cross-validation, fitted models, comparisons, kernels, tables of decisions and so
        on. Add the :class:`Trials`, so that the methods describe the data, and beside a
        table the fitted model that it was made with.
    title : str | None
        The report's heading.
    figures : path-like | None
        A new or empty folder, in which each figure is also saved as a vector PDF.

    Returns
    -------
    report : mne.Report
        Add to it as you like, and write it with :meth:`mne.Report.save`.

    See Also
    --------
    analyze_groups : Compare groups and conditions.
    cross_validate_encoder : Score an encoder.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=8, kind="feature", rng=0)
    >>> cv = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials)
    >>> dnn.make_report(cv, figures="figures").save("report.html")  # doctest: +SKIP
    """
    flat = [one for r in results for one in (r if isinstance(r, list | tuple) else [r])]
    if not flat:
        raise TypeError("make_report needs at least one result.")
    folder = None if figures is None else Path(figures).expanduser()
    if folder is not None and (folder.is_file() or any(folder.glob("*.pdf"))):
        raise FileExistsError(f"{folder} holds figures already. Give a new folder.")
    sections = describe_all(flat)
    return build_report([*sections, describe_tests(sections)], Context(flat).trials, title, folder)


def build_report(
    sections: Sequence[Section],
    trials: Trials | None,
    title: str | None = None,
    figures: Path | None = None,
) -> mne.Report:
    """Lay sections out under their summary, and escape the text that MNE does not."""
    history = {} if trials is None else trials.history
    title = (title or "mne_dnnencoder") + " (simulated data)" * bool(history.get("simulated"))
    report = mne.Report(title=title, image_format="png", verbose="error")
    _add_list(report, "What was found", (text for own in sections for text in own.findings))
    _add_list(report, "Cautions", (text for own in sections for text in own.cautions))
    names = figure_names(sections)
    headings = sorted(dict.fromkeys(own.name for own in sections), key="Data".__eq__)
    for heading in headings:
        place = {"section": heading, "tags": (_slug(heading),)}
        for item in (item for own in sections if own.name == heading for item in own.items):
            if isinstance(item, Table):
                body = f"<p>{html.escape(item.caption)}</p>{_table(item.rows)}"
                report.add_html(body, item.title, **place)
                continue
            vector = None if figures is None else figures / names[id(item)]
            _add_figure(report, item, vector, **place)
    _add_methods(report, sections, history.get("source", {}).get("citation"))
    return report


def figure_names(sections: Sequence[Section]) -> dict[int, str]:
    """Give each figure a file name of its own, by the figure's ``id``."""
    names, seen = {}, Counter[str]()
    for item in (item for own in sections for item in own.items if not isinstance(item, Table)):
        seen[slug := _slug(item.title)] += 1
        names[id(item)] = f"{slug}{f'_{seen[slug]}' * (seen[slug] > 1)}.pdf"
    return names


def save_report(report: mne.Report, path: Path) -> None:
    """Write the file, whole or not at all."""
    with replacing(path) as temporary:
        report.save(temporary, open_browser=False, verbose="error")


def _add_figure(report: mne.Report, plot: Plot, pdf_path: Path | None, **placement: Any) -> None:
    """Draw a figure into the report, and save it as a PDF if ``pdf_path`` is not None."""
    figure = plot.draw()
    missing = find_missing_characters(figure)
    # Type 42 keeps the text of a PDF editable, and journals ask for it.
    with warnings.catch_warnings(), plt.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        if missing:
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            _add_svg(report, plot, figure, **placement)
        else:
            _add_png(report, plot, figure, **placement)
        if pdf_path is not None:
            figure.set_layout_engine("none")  # it is laid out already
            pdf_path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(pdf_path) as temporary:
                figure.savefig(temporary, format="pdf", dpi=300)
            if missing:
                logger.warning(
                    "%s shows boxes for %r, which no installed font has. Install one, such as "
                    "Noto Sans CJK, and delete the font list in %s.",
                    *(pdf_path, "".join(sorted(missing)), matplotlib.get_cachedir()),
                )
    plt.close(figure)


def _add_png(report: mne.Report, plot: Plot, figure: Figure, **placement: Any) -> None:
    # MNE's own rendering shears figures of some widths, whose pixels it miscounts.
    with tempfile.TemporaryDirectory() as directory:
        with replacing(path := Path(directory, "figure.png")) as temporary:
            figure.savefig(temporary, dpi=min(110, _MAX_PIXELS / figure.get_figwidth()))
        report.add_image(path, plot.title, caption=plot.caption, **placement)


def _add_svg(report: mne.Report, plot: Plot, figure: Figure, **placement: Any) -> None:
    """Embed a figure whose text stays text, so that the reader's browser supplies the fonts."""
    figure.savefig(buffer := io.BytesIO(), format="svg", dpi=110)
    source = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    image = (
        f'<img class="img-fluid d-block mx-auto" alt="{html.escape(plot.title)}" src="{source}">'
    )
    caption = f'<p class="figure-caption text-center">{html.escape(plot.caption)}</p>'
    report.add_html(image + caption, plot.title, **placement)


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower().replace("'", "")))[:80] or "figure"


def _add_list(report: mne.Report, title: str, texts: Iterable[str], where: str = "Summary") -> None:
    if body := "".join(f"<li>{html.escape(text)}</li>" for text in dict.fromkeys(texts)):
        report.add_html(f"<ul>{body}</ul>", title, section=where, tags=(where.lower(),))


def _add_methods(report: mne.Report, sections: Sequence[Section], citation: str | None) -> None:
    homes: dict[str, str] = {}  # each sentence is said once, under its first heading
    for section in sections:
        homes = dict.fromkeys(section.methods, section.name) | homes
    ordered = list(dict.fromkeys(text for section in sections for text in section.methods))
    paragraphs = [
        " ".join(text for text in ordered if homes[text] == name)
        for name in dict.fromkeys(homes[text] for text in ordered)
    ]
    if body := "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in paragraphs):
        report.add_html(body, "Text for a paper", section="Methods", tags=("methods",))
    cited = [entry for words, entry in REFERENCES.items() if words in " ".join(paragraphs)]
    cited += [citation] if citation else []
    _add_list(report, "References", sorted(cited, key=str.lower), "Methods")


def _table(rows: pd.DataFrame) -> str:
    cells = pd.DataFrame({name: _written(column) for name, column in rows.items()}, dtype=object)
    classes = "table table-sm table-striped"
    body = cells.rename(columns=lambda name: str(name).replace("_", " ")).to_html(
        index=False, classes=classes, border=0, justify="left"
    )
    return f"{_SCROLL}{body}</div>"


def _written(column: pd.Series) -> list[object]:
    """Round a column's numbers, to the same decimals if none is above 10."""
    sizes = [abs(value) for value in column if isinstance(value, float) and np.isfinite(value)]
    largest = max(sizes, default=0)
    decimals = 2 - int(np.floor(np.log10(largest))) if 1e-4 < largest < 10 else None

    def cell(value: object) -> object:
        if not isinstance(value, float):
            return "n/a" if value is None or value is pd.NA else value
        if _P_COLUMN.fullmatch(str(column.name)) and 0 <= value <= 1:
            return p_text(value).removeprefix("p ").removeprefix("= ")
        if decimals and np.isfinite(value) and any(size % 1 for size in sizes):
            return f"{value:z.{decimals}f}"
        return number(value)

    return [*map(cell, column)]
