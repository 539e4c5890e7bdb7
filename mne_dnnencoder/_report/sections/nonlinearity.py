"""Whether a model's nonlinearity is real."""

import numpy as np
import pandas as pd

from ... import viz
from ..._messages import counted
from ..._stats.multiplicity import extrapolate_rank_p
from ..._stats.nonlinearity import NonlinearityTest
from ..findings import ALPHA, Hypothesis, Verdict
from ..section import Context, Section

# For each null: the baseline, the share, what is tested, and the prefix of its table.
_WORDS = {
    "linear": ("ridge", "harmonic distortion", "nonlinearity", ""),
    "static": ("a static model", "temporal share of the variance", "memory", "static"),
}
_TOPICS = {"linear": "nonlinearity", "static": "adaptation"}
_CLAIMS = {"linear": "was nonlinear", "static": "depended on the preceding sound"}


def list_hypotheses(result: object, context: Context) -> list[Hypothesis]:
    """Return the test of the network's gain against the surrogates."""
    if not isinstance(result, NonlinearityTest):
        return []
    p = extrapolate_rank_p(result.p_gain, result.gain, result.null_gain, ALPHA)
    description = f"The network's gain against surrogates of a {result.null} system"
    return [Hypothesis("gain", _TOPICS[result.null], description, p, is_primary=True)]


def describe(result: object, context: Context) -> Section | None:
    """Describe a test of nonlinearity."""
    if not isinstance(result, NonlinearityTest):
        return None
    section, verdict = Section("Nonlinearity"), context.get_verdicts(result)["gain"]
    baseline, (_, share, subject, prefix) = _name_baseline(result), _WORDS[result.null]
    section.findings.append(_state_finding(result, verdict))
    section.methods.append(
        f"The network's gain over {baseline} was tested against "
        f"{counted(len(result.null_gain), 'surrogate')} of a {result.null} system, each the sum of "
        "that system's prediction and its circularly shifted residuals. The statistic of this "
        "test was the gain in correlation with the mean EEG to each stimulus."
    )
    if verdict.hypothesis.p < result.p_gain:
        section.methods.append(
            "Where the gain exceeded that of every surrogate, its p-value was taken from Student's "
            "t-distribution with the surrogates' mean and variance."
        )
    values = {k: v for k, v in vars(result).items() if not k.startswith("null") and v is not None}
    section.tables[subject] = pd.DataFrame([values])
    nulls = pd.DataFrame({"gain": result.null_gain, "share": result.null_share})
    section.tables[f"{prefix}nulls"] = nulls
    caption = (
        f"The gain and the {share} beside those of surrogates, on which the network can only "
        f"invent {subject}. The gain is scored against the mean EEG to each stimulus, so it is not "
        "on the scale of held-out r. The p-values are uncorrected."
    )
    section.figure(f"Test of {subject}", caption, viz.plot_nonlinearity, result)
    return section


def _name_baseline(test: NonlinearityTest) -> str:
    return _WORDS[test.null][0] if test.r_linear is None else "the same network with linear units"


def _state_finding(test: NonlinearityTest, verdict: Verdict) -> str:
    baseline, share, n_nulls = _name_baseline(test), _WORDS[test.null][1], len(test.null_gain)
    surrogates = f"{counted(n_nulls, 'surrogate')} of a {test.null} system ({verdict.p_text})"
    if verdict.is_significant:
        return (
            f"The response {_CLAIMS[test.null]}: the network gained significantly more over "
            f"{baseline} than on {surrogates}. Its {share} was {100 * test.share:.0f} %, against "
            f"a median of {100 * np.median(test.null_share):.0f} % on the surrogates."
        )
    min_nulls = round(1 / ALPHA) - 1
    return (
        f"These data cannot tell whether the response {_CLAIMS[test.null]}: the network's gain "
        f"over {baseline} was not significantly more than on {surrogates}."
    ) + f" Significance needs at least {min_nulls} surrogates." * (n_nulls < min_nulls)
