"""The spectra of the responses to each talker, and tests between talkers."""

from collections.abc import Mapping
from typing import Any

import mne
import numpy as np
import pandas as pd
from mne.time_frequency import Spectrum

from ... import viz
from ..._encoding.base import BaseEncoder
from ..._evaluation.fitting import has_own_readout
from ..._evaluation.results import CrossValidation
from ..._stats.common_response import SMOOTHING_SECONDS
from ..._stats.streams import FILTERED_ALPHA_FRACTION, StreamComparison
from ...viz._clicks import plot_comparison
from ...viz._style import by_type, can_map, shown_channels
from ..encoder_text import SHARED_READOUT
from ..findings import Hypothesis
from ..section import Context, Section, is_dict_of
from ..words import spans_text

_TESTS = {
    "max-t": "a sign-flip permutation test of the maximum t over listeners",
    "cluster": "a sign-flip cluster test over listeners (Maris and Oostenveld, 2007)",
    "bonferroni": "t-tests over listeners with Bonferroni's correction",
    "jackknife": "a jackknife over folds with Bonferroni's correction",
    "paper": "the published t-test over folds, which is not valid for inference",
}
_RESPONSES = {"click": "click responses", "spectrum": "spectra", "kernel": "kernels"}
_TWO_STAGES = (
    "Differences between the streams' {} were tested in two stages: at {:g} % of the level after "
    "smoothing over lags (Gaussian, SD {:g} ms) and a spatial Wiener filter for the response "
    "common to both streams, and at the remaining {:g} % without either. A channel and lag also "
    "had to be significant in an uncorrected t-test of the unfiltered difference."
)


def list_hypotheses(result: object, context: Context) -> list[Hypothesis]:
    """Return the comparisons of streams, except the control's and the paper's invalid test."""
    return [
        Hypothesis(
            name,
            "attention",
            f"{_name_responses(test)} differ",
            float(test.p_values.min()),
            is_primary=test.response == "click",
        )
        for name, test in _get_comparisons(result).items()
        if "control" not in name and test.test != "paper"
    ]


def describe(result: Any, context: Context) -> Section | None:
    """Describe spectra, a comparison of streams, or a dict of named comparisons."""
    if _get_comparisons(result):
        return _describe_comparisons(result, context)
    return _spectra(result, context) if is_dict_of(result, Spectrum) else None


def _get_comparisons(result: Any) -> Mapping[str, StreamComparison]:
    if isinstance(result, StreamComparison):
        return {result.response: result}
    return result if is_dict_of(result, StreamComparison) else {}


def _name_responses(test: StreamComparison) -> str:
    return f"The {_RESPONSES[test.response]} of the {' and the '.join(test.streams)} stream"


def _describe_method(test: StreamComparison, context: Context) -> list[str]:
    encoders = [cv.estimator for cv in context.all(CrossValidation)]
    encoders += context.all(BaseEncoder)  # type: ignore[type-abstract]
    is_shared = test.test != "paper" and all(map(has_own_readout, encoders))
    sentences = [SHARED_READOUT] * is_shared
    sentences.append(
        f"{_name_responses(test)} were compared by {_TESTS[test.test]}, at p ≤ {test.alpha:g}."
    )
    if test.response == "spectrum" and test.test != "paper":
        sentences.append(
            "For that test, each spectrum was projected onto the phase of the response common to "
            "both streams."
        )
    elif test.test in ("max-t", "bonferroni"):
        percent, noun = 100 * FILTERED_ALPHA_FRACTION, _RESPONSES[test.response]
        sentences.append(_TWO_STAGES.format(noun, percent, 1e3 * SMOOTHING_SECONDS, 100 - percent))
    return sentences


def _spectra(spectra: Mapping[str, Spectrum], context: Context) -> Section:
    section, info = Section("Encoder"), next(iter(spectra.values())).info
    section.methods.append(
        "Spectra are those of the model's response to each stream's speech alone, in windows of "
        f"{1 / np.diff(next(iter(spectra.values())).freqs[:2]).item():.2g} s."
    )
    section.tables["spectra"] = pd.concat(
        spectrum.to_data_frame().assign(stream=name) for name, spectrum in spectra.items()
    )
    test = next((c for c in context.all(StreamComparison) if c.response == "spectrum"), None)
    caption = "The response to each stream's speech, averaged over channels."
    caption += " Bars mark where any channel differs." * (test is not None)
    section.figure("Spectra", caption, viz.plot_spectra, spectra, test)
    if any(can_map(info, kind) for kind in by_type(info)):
        caption = "The amplitude of those responses over the scalp."
        section.figure("Topographies at 5 Hz", caption, viz.plot_spectrum_topomaps, spectra)
    return section


def _describe_comparisons(result: object, context: Context) -> Section:
    section, rows = Section("Attention"), []
    for name, test in _get_comparisons(result).items():
        factor, unit = (1, "Hz") if test.response == "spectrum" else (1e3, "ms")
        where, least = spans_text(factor * test.axis, test.anywhere, unit), test.p_values.min()
        rows.append((name, test.test, test.unit, least, where))
        if "control" in name:
            if test.mask.any():
                section.cautions.append(
                    f"The streams also differed in the control ({where}), where no response is "
                    "expected. Read the other differences with care."
                )
            continue
        what, verdict = _name_responses(test), context.get_verdicts(result).get(name)
        if verdict is None:
            sentence = "were compared only by the published test, which supports no finding"
        elif verdict.is_significant:
            location = f" at {where}" * bool(test.mask.any())
            sentence = f"differed{location} ({verdict.p_text})"
        else:
            sentence = f"did not differ significantly ({verdict.p_text})"
        section.findings.append(f"{what} {sentence}.")
        section.methods += _describe_method(test, context)
        if test.response == "click":
            mean = mne.EvokedArray(np.nanmean(test.samples[:, 0], 0), test.info, verbose="error")
            caption = f"The responses that were tested, with 95 % intervals over {test.unit}."
            for suffix, channel in shown_channels(mean).items():
                title = f"Click responses compared{suffix}"
                section.figure(title, caption, plot_comparison, test, channel=channel)
    table = pd.DataFrame(
        rows, columns=["response", "test", "unit of inference", "least p", "differs at"]
    )
    caption = "At any channel; p is corrected within each test, but not for the other tests."
    section.table("Differences between streams", table, caption, "comparisons")
    return section
