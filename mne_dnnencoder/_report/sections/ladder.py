"""A comparison of encoders, and the noise ceiling."""

from itertools import pairwise

import pandas as pd

from ... import viz
from ..._evaluation.results import CrossValidation
from ..._stats.comparison import EncoderComparison
from ..._stats.mean_score import MeanEstimate, estimate_mean, tabulate_folds
from ..encoder_text import describe_encoder
from ..findings import Hypothesis
from ..score_text import HELD_OUT_R, describe_inference, format_estimate, format_missing_gain
from ..section import Context, Section, is_table
from ..words import listed, name_model
from .adaptation import add_adaptive_network

_NAME = "Ladder of encoders"
_CEILING_METHOD = {
    "repeats": "each listener's trials with the same sound",
    "listeners": "listeners who heard the same sound",
}


def list_hypotheses(result: object, context: Context) -> list[Hypothesis]:
    """Return each encoder's gain over the first, and its tracking if nothing else tests that."""
    if not isinstance(result, EncoderComparison):
        return []
    baseline, *others = names = list(result.results)
    hypotheses = [
        Hypothesis(
            ("gain", name),
            "model comparison",
            f"Held-out r of {name} above that of {baseline}",
            _estimate_difference(result, name, baseline).p_positive,
            is_primary=name == names[-1],
        )
        for name in others
    ]
    if not any(cv is other for cv in result.results.values() for other in context.results):
        hypotheses += [
            Hypothesis(
                ("tracking", name),
                "tracking",
                f"Held-out r of {name} above 0",
                _estimate_score(result, name).p_positive,
            )
            for name in names
        ]
    return hypotheses


def describe(result: object, context: Context) -> Section | None:
    """Describe a comparison of encoders, or a noise ceiling."""
    section = Section(_NAME)
    if isinstance(result, EncoderComparison):
        _add_ladder(section, result, context)
    elif isinstance(result, pd.DataFrame) and is_table(result, "subject", "channel", "r", "source"):
        _add_ceiling(section, result)
    else:
        return None
    return section


def _estimate_score(ladder: EncoderComparison, name: str) -> MeanEstimate:
    return estimate_mean(tabulate_folds(ladder.scores, name))


def _estimate_difference(ladder: EncoderComparison, first: str, second: str) -> MeanEstimate:
    scores = ladder.scores
    return estimate_mean(tabulate_folds(scores, first) - tabulate_folds(scores, second))


def _add_ladder(section: Section, ladder: EncoderComparison, context: Context) -> None:
    names = list(ladder.results)
    ratios = _add_findings(section, ladder, context)
    if len(names) > 1:
        section.methods.append(
            f"The encoders {listed(names)} were compared on the same folds, and each was tested "
            f"against {names[0]}."
        )
    section.methods += [HELD_OUT_R, describe_inference(_estimate_score(ladder, names[0]))]
    for cv in ladder.results.values():
        section.methods += describe_encoder(cv.estimator, cv.models[0], context.trials)
    caption = "Each listener's held-out r on the same folds, and the means' 95 % intervals."
    if ladder.ceiling is not None and ladder.ceiling["r"].notna().any():
        caption += " The ceiling is a noisy estimate, so a good encoder may lie above it."
    section.figure("Ladder", caption, viz.plot_ladder, ladder)
    summary = ladder.summary.rename_axis("model").reset_index()
    section.tables |= {"ladder": summary, "ladderscores": ladder.scores}
    caption = f"The mean r over listeners, and for a significant gain its ratio to {names[0]}'s."
    section.table("Mean scores", summary.assign(ratio=summary["model"].map(ratios)), caption)
    _add_paired_tests(section, ladder)
    if ladder.ceiling is not None:
        _add_ceiling(section, ladder.ceiling)
    for name, cv in ladder.results.items():
        if hasattr(cv.models[0], "adaptation_"):
            is_tested = context.first(CrossValidation) is None or any(
                cv is other for other in context.results
            )
            add_adaptive_network(section, name, cv, context, is_tested)
            break


def _add_findings(
    section: Section, ladder: EncoderComparison, context: Context
) -> dict[str, float]:
    """State the tracking and the gains, and return the ratios that the tests support."""
    (baseline, *others), verdicts = ladder.results, context.get_verdicts(ladder)
    if ("tracking", baseline) in verdicts:
        name = min(ladder.results, key=lambda name: verdicts["tracking", name].p)
        verdict, score = verdicts["tracking", name], format_estimate(_estimate_score(ladder, name))
        section.findings.append(
            f"The EEG followed the speech: {name_model(name)} predicted it at a held-out "
            f"r = {score}, significantly above 0 ({verdict.p_text})."
            if verdict.is_significant
            else f"No encoder's held-out r was significantly above 0 ({verdict.p_text})."
        )
    baseline_score, ratios = _estimate_score(ladder, baseline), {}
    for name in (name for name in others if verdicts["gain", name].is_significant):
        mean_r, ratio = _estimate_score(ladder, name).mean, ""
        # A ratio is unbounded if the interval of its denominator includes 0.
        if baseline_score.mean > baseline_score.half_width:
            ratios[name] = mean_r / baseline_score.mean
            ratio = f", or {ratios[name]:.2f} times that of {baseline}"
        gain = format_estimate(_estimate_difference(ladder, name, baseline))
        section.findings.append(
            f"The held-out r of {name_model(name)} was {mean_r:.3f}{ratio}. Its gain over "
            f"{baseline} was {gain}, which is significant ({verdicts['gain', name].p_text})."
        )
    for name in (name for name in others if not verdicts["gain", name].is_significant):
        difference = _estimate_difference(ladder, name, baseline)
        section.findings.append(format_missing_gain(name, baseline, difference))
    return ratios


def _add_paired_tests(section: Section, ladder: EncoderComparison) -> None:
    names, rows = list(ladder.results), []
    pairs = [*((names[0], name) for name in names[1:]), *pairwise(names)]
    for second, first in dict.fromkeys(pairs):
        estimate = _estimate_difference(ladder, first, second)
        low, high = estimate.mean - estimate.half_width, estimate.mean + estimate.half_width
        rows.append((first, second, estimate.mean, low, high, estimate.p_two_sided))
    table = pd.DataFrame(rows, columns=["model", "against", "difference", "low", "high", "p"])
    caption = "Differences in r with their 95 % intervals. p is two-sided and uncorrected."
    section.table("Paired tests", table, caption, "laddertests")


def _add_ceiling(section: Section, ceiling: pd.DataFrame) -> None:
    means, source = ceiling.groupby("subject")["r"].mean(), ceiling["source"].iloc[0]
    section.tables["ceiling"] = ceiling
    if not means.count():
        section.findings.append("The noise ceiling was not estimable from these data.")
        return
    estimate = f"{means.mean():.3f}"
    method = f"The noise ceiling was estimated from the agreement of {_CEILING_METHOD[source]}"
    if "group_r_low" in ceiling:
        low, high = ceiling[["group_r_low", "group_r_high"]].iloc[0]
        estimate += f" (95 % CI {low:.3f} to {high:.3f})"
        method += ", and its interval by a jackknife over stimulus time"
    section.findings.append(f"The noise ceiling was estimated at r = {estimate}.")
    section.methods.append(f"{method}.")
    caption = "The r that a perfect encoder would reach, on average over channels."
    rows = means.round(3).astype(object).where(means.notna(), "not estimable").reset_index()
    section.table("Noise ceiling", rows, caption)
