"""What each predictor explains, and whose EEG follows the speech."""

from typing import Any

import pandas as pd

from ... import viz
from ..._encoding.lagged import LaggedEncoder
from ..._evaluation.results import CrossValidation
from ..._identification.click import band_responses, click_response
from ..._stats.multiplicity import combine_simes
from ..._stimuli.stacking import predictors_of
from ..findings import Hypothesis
from ..score_text import HELD_OUT_R, SIMES_METHOD, format_listener_count, format_listener_mean
from ..section import Context, Section, is_table
from ..words import listed

_UNIQUE_COLUMNS = ("subject", "stream", "feature", "delta_r", "p", "group_p")
_TRACKING_COLUMNS = ("subject", "r", "p", "n_mismatches")


def list_hypotheses(result: Any, context: Context) -> list[Hypothesis]:
    """Return the test of each predictor, or that of tracking in any listener."""
    if is_table(result, *_UNIQUE_COLUMNS):
        p_values = result.groupby(["stream", "feature"], sort=False)["group_p"].first()
        return [
            Hypothesis(key, "predictors", f"Unique response to {key[1]} of the {key[0]} talker", p)
            for key, p in p_values.items()
        ]
    if is_table(result, *_TRACKING_COLUMNS):
        description = "Prediction above that of mismatched speech in any listener"
        return [Hypothesis("tracking", "tracking", description, combine_simes(result["p"]))]
    return []


def describe(result: Any, context: Context) -> Section | None:
    """Describe a table of unique contributions, or of tracking."""
    if is_table(result, *_UNIQUE_COLUMNS):
        return _unique(result, context)
    return _describe_tracking(result, context) if is_table(result, *_TRACKING_COLUMNS) else None


def _unique(table: pd.DataFrame, context: Context) -> Section:
    section, rows = Section("Predictors"), []
    for (stream, name), own in table.groupby(["stream", "feature"], sort=False):
        count, p = int((own["p"] < 0.05).sum()), own["group_p"].iloc[0]
        rows.append([stream, name, own["delta_r"].mean(), p, count, len(own)])
        verdict = context.get_verdicts(table)[stream, name]
        predictor = f"the predictor “{name}” of the {stream} talker beyond the other predictors"
        section.findings.append(
            f"The EEG followed {predictor} ({verdict.p_text}), which changed held-out r by "
            f"{format_listener_mean(own['delta_r'], 4)}.{format_listener_count(own['p'])}"
            if verdict.is_significant
            else f"These data cannot tell whether the EEG followed {predictor} ({verdict.p_text})."
        )
    section.methods.append(
        "A predictor's unique contribution was the loss in held-out correlation when it was left "
        "out and the penalty of each other predictor was tuned again. The response to the part "
        "of it that the others do not hold was tested by flipping the signs of stretches of "
        "stimulus (Hemerik et al., 2020)."
    )
    if "beyond_onsets" in table and table["beyond_onsets"].any():
        names = listed(table.loc[table["beyond_onsets"], "feature"].unique())
        section.methods.append(
            f"For {names}, both models also had the same events at unit height as a covariate."
        )
    if table["subject"].nunique() > 1:
        section.methods.append(
            "For the group, both that test and a t-test over listeners had to be significant."
        )
    caption = "Each dot is a listener, filled where p < 0.05. Bars are 95 % intervals of the mean."
    section.figure("Unique contributions", caption, viz.plot_unique_variance, table)
    columns = ["stream", "feature", "delta_r", "p", "significant_listeners", "listeners"]
    section.table("Predictors in the group", pd.DataFrame(rows, columns=columns))
    section.tables["unique"] = table
    if model := context.first(LaggedEncoder) or context.first(CrossValidation):
        add_responses(section, model)
    return section


def add_responses(section: Section, model: LaggedEncoder | CrossValidation) -> None:
    """Show and save the response to each predictor."""
    first = model.models[0] if isinstance(model, CrossValidation) else model
    saved = []
    for name, own in {one.name: one for one in predictors_of(first)}.items():
        step = (
            "one event of value 1" if own.is_events else "a step from its 16th to 84th percentile"
        )
        if own.n_rows > 1:
            caption = f"Each row's response to {step}."
            section.figure(f"Response to {name}", caption, viz.plot_strf, model, feature=name)
            evokeds = [
                e for by in band_responses(model, feature=name).values() for e in by.values()
            ]
        else:
            clicks = click_response(model, feature=name)
            section.figure(f"Response to {name}", f"To {step}.", viz.plot_click, clicks)
            evokeds = [evoked.copy() for evoked in clicks.values()]
        for evoked in evokeds:
            evoked.comment = f"{name}, {evoked.comment}"
        saved += evokeds
    section.files["desc-predictors_ave.fif"] = saved


def _describe_tracking(table: pd.DataFrame, context: Context) -> Section:
    section, verdict = Section("Tracking"), context.get_verdicts(table)["tracking"]
    section.findings.append(
        f"The speech predicted the EEG {'' if verdict.is_significant else 'not '}significantly "
        f"better than mismatched speech ({verdict.p_text})."
        + format_listener_count(table["p"])
        * verdict.is_significant
    )
    section.methods += [
        HELD_OUT_R,
        "To test tracking within a listener, each fifth of the stimulus was predicted by a model "
        f"of the earlier fifths, and compared with {table['n_mismatches'].iloc[0]} pairings of "
        "the EEG with the speech of other moments.",
        *[SIMES_METHOD] * (len(table) > 1),
    ]
    caption = (
        "Held-out r, and the uncorrected p. Unless listeners were pooled, r is that of a model of "
        "the listener's own data, which is usually lower than that of a pooled model."
    )
    section.table("Tracking by listener", table, caption, "tracking")
    return section
