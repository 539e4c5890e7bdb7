"""The shares of variance and the probes of adaptation, as far as the tests support them."""

from collections.abc import Mapping
from typing import Any

import mne
import pandas as pd

from ... import viz
from ..._evaluation.results import CrossValidation
from ..._identification.context import click_response_by_level, recovery_curve
from ..._identification.variance import SHARES
from ..._stats.comparison import EncoderComparison
from ...viz._style import shown_channels
from ..section import Context, Section, is_dict_of, is_table

_MIN_SHARE = 0.005  # a smaller share is printed as 0 %
_HINTS = {
    "nonlinearity": "Add the result of assess_nonlinearity, or run with --nulls 19.",
    "adaptation": "Add the result of assess_nonlinearity with the static null, or run with "
    "--architecture adaptive.",
}


def describe(result: Any, context: Context) -> Section | None:
    """Describe shares of variance, or a probe of memory."""
    if is_table(result, *SHARES):
        return _describe_shares(result, context)
    section = Section("Adaptation")
    if is_table(result, "stream", "interval", "recovery"):
        _add_recovery(section, result, context, is_tested=True)
    elif is_dict_of(result, dict) and all(is_dict_of(x, mne.Evoked) for x in result.values()):
        if _check_support(section, context, "nonlinearity", "no clicks in context are drawn"):
            _add_click_series(section, result, "Clicks in context")
    elif is_dict_of(result, mne.BaseEpochs):
        caption = "What a slightly louder sample would add at each lag, moment by moment."
        caption += " This describes the model; no test shows that the EEG varies so." * (
            not _is_supported(context, "nonlinearity")
        )
        for stream in result:
            title = f"Dynamic response, {stream}"
            section.figure(title, caption, viz.plot_dynamic_response, result, stream=stream)
    else:
        return None
    return section


def add_adaptive_network(
    section: Section, name: str, cv: CrossValidation, context: Context, is_tested: bool
) -> None:
    """Save an adaptive network's parameters and recovery, and show them if adaptation is shown.

    ``is_tested`` is False if the report's surrogate tests concern another encoder.
    """
    models: list[Any] = cv.models
    parameters = pd.concat([model.adaptation_ for model in models])
    table = parameters.groupby("unit", sort=False).median().reset_index()
    section.tables["adaptation"] = table
    if _add_recovery(section, recovery_curve(cv), context, is_tested):
        caption = (
            f"The {name}'s parameters, with times in seconds: medians over folds. A unit that the "
            "EEG has no use for keeps its starting values."
        )
        section.table("Learned adaptation", table, caption)
        _add_click_series(section, click_response_by_level(cv), "Clicks by background level")


def _is_supported(context: Context, topic: str) -> bool:
    """Return True if a test shows ``topic``. Adaptation is a nonlinearity too."""
    return any(verdict.is_significant for verdict in context.find_verdicts(topic, "adaptation"))


def _check_support(
    section: Section, context: Context, topic: str, consequence: str, is_tested: bool = True
) -> bool:
    """Return True if a test shows ``topic``; otherwise add a sentence with ``consequence``."""
    if is_tested and _is_supported(context, topic):
        return True
    if is_tested and context.find_verdicts(topic):
        section.findings.append(f"The data do not show {topic}, so {consequence}.")
    else:
        section.findings.append(
            f"Without a test of {topic} the data cannot tell whether there is any, so "
            f"{consequence}. {_HINTS[topic]}"
        )
    return False


def _add_recovery(section: Section, curve: pd.DataFrame, context: Context, is_tested: bool) -> bool:
    """Save a recovery curve, and draw it if adaptation is shown. Return whether it is drawn."""
    section.tables["recovery"] = curve
    if not _check_support(section, context, "adaptation", "no recovery curve is drawn", is_tested):
        return False
    caption = "The response to a second click, relative to that to a single one."
    caption += " Bands are 95 % intervals." * ("fold" in curve)
    section.figure("Recovery from a click", caption, viz.plot_recovery, curve)
    return True


def _add_click_series(
    section: Section, series: Mapping[str, Mapping[Any, Any]], title: str
) -> None:
    caption = "The same click after different sound. A linear model responds alike to all."
    caption += " These are means without intervals; go by the tests for whether they differ."
    first = next(iter(next(iter(series.values())).values()))
    for suffix, channel in shown_channels(first).items():
        section.figure(f"{title}{suffix}", caption, viz.plot_click_series, series, channel=channel)


def _select_tested_model(shares: pd.DataFrame, context: Context) -> pd.DataFrame:
    """Return the rows of the encoder that the surrogate tests concern: the cross-validated one."""
    cv = context.first(CrossValidation)
    names = [
        name
        for ladder in context.all(EncoderComparison)
        for name, result in ladder.results.items()
        if result is cv
    ]
    if "model" in shares and (is_tested := shares["model"].isin(names)).any():
        return shares[is_tested]
    return shares


def _describe_shares(all_shares: pd.DataFrame, context: Context) -> Section:
    section = Section("Nonlinearity", tables={"variance": all_shares})
    shares = _select_tested_model(all_shares, context)
    # The shares of a linear model claim no nonlinearity, so they need only tracking.
    is_linear = (1 - shares["linear"]).max() < _MIN_SHARE and context.shows_tracking
    consequence = "no shares of variance are stated"
    if not (is_linear or _check_support(section, context, "nonlinearity", consequence)):
        return section
    has_memory = shares["temporal"].max() >= _MIN_SHARE
    consequence = "the nonlinear share is not split into a static and a temporal part"
    is_split = has_memory and _check_support(section, context, "adaptation", consequence)
    keys = [key for key in ("model", "stream") if key in shares]
    for names, rows in shares.groupby(keys, sort=False) if keys else [(("model",), shares)]:
        linear, static, temporal = 100 * rows[list(SHARES)].mean()
        remainder = f" and {static + temporal:.0f} % nonlinear"
        if is_split:
            remainder = f", {static:.0f} % a static curve, and {temporal:.0f} % needed memory"
        section.findings.append(
            f"Of the variance that the {', '.join(names)} predicted for this speech, {linear:.0f} "
            f"% was linear{remainder}."
        )
    section.methods.append(
        "The prediction for the study's speech was split into the variance that a linear filter "
        "reproduces, what filters of static curves of the inputs add, and the temporal rest."
    )
    if is_split or not has_memory:
        caption = "Shares of the predicted variance; dots are folds. A TRF is 100 % linear."
        section.figure("Shares of variance", caption, viz.plot_variance, shares)
    return section
