"""An encoder's held-out scores, and its responses to clicks."""

from collections.abc import Mapping
from typing import Any

import mne

from ... import viz
from ..._encoding.base import BaseEncoder
from ..._evaluation.cross_validation import model_name
from ..._evaluation.results import CrossValidation
from ..._identification.click import click_response
from ..._identification.protocol import as_ensemble
from ..._messages import counted
from ..._stats.comparison import EncoderComparison
from ..._stats.groups.fold_peaks import measure_fold_peaks
from ..._stats.mean_score import MeanEstimate, estimate_mean, tabulate_folds
from ..._stats.streams import StreamComparison
from ...viz._clicks import plot_topographies
from ...viz._style import by_type, can_map, shown_channels
from ..encoder_text import describe_encoder
from ..findings import Hypothesis
from ..score_text import HELD_OUT_R, describe_inference, format_estimate, format_missing_gain
from ..section import Context, Section, is_dict_of
from ..words import listed, name_model

_LEFT_OUT = {"trial": "trials", "listener": "listeners"}


def list_hypotheses(result: object, context: Context) -> list[Hypothesis]:
    """Return a cross-validation's test of tracking, and that of its gain over ridge."""
    if not isinstance(result, CrossValidation):
        return []
    main, *others = result.scores["model"].unique()
    control = "control" if "control" in others else None
    description = f"Held-out r of {name_model(main)} above {'the control' if control else 0}"
    p = _estimate_score(result, main, control).p_positive
    hypotheses = [Hypothesis("tracking", "tracking", description, p)]
    ladders = context.all(EncoderComparison)
    if "ridge" in others and not any(cv is result for x in ladders for cv in x.results.values()):
        description = f"Held-out r of {name_model(main)} above that of ridge"
        p = _estimate_score(result, main, "ridge").p_positive
        hypotheses.append(Hypothesis("gain", "model comparison", description, p, is_primary=True))
    return hypotheses


def describe(result: Any, context: Context) -> Section | None:
    """Describe a cross-validation, a fitted encoder, listeners' encoders, or clicks."""
    section = Section("Encoder")
    if isinstance(result, CrossValidation):
        section.methods += describe_encoder(result.estimator, result.models[0], context.trials)
        if result.ridge is not None:
            ridge = result.ridge
            section.methods += describe_encoder(ridge.estimator, ridge.models[0], context.trials)
        _add_findings(section, result, context)
        _add_scores(section, result)
        _cross_validated_clicks(section, result)
        if context.get_verdicts(result)["tracking"].is_significant:
            _add_peaks(section, result)
    elif isinstance(result, BaseEncoder):
        section.files["encoder.npz"] = result
        if context.first(CrossValidation) is None:
            section.methods += describe_encoder(result, result, context.trials)
            if hasattr(result, "respond"):
                _one_models_clicks(section, click_response(result))
    elif is_dict_of(result, BaseEncoder):
        _listeners(section, result, context)
    elif is_dict_of(result, mne.Evoked):
        _one_models_clicks(section, result)
    else:
        return None
    return section


def _estimate_score(cv: CrossValidation, model: str, baseline: str | None = None) -> MeanEstimate:
    """Estimate the mean held-out r of ``model``, less that of ``baseline`` if it is given."""
    table = tabulate_folds(cv.scores, model)
    return estimate_mean(table - tabulate_folds(cv.scores, baseline) if baseline else table)


def _add_findings(section: Section, cv: CrossValidation, context: Context) -> None:
    (main, *others), verdicts = cv.scores["model"].unique(), context.get_verdicts(cv)
    tracking, score = verdicts["tracking"], format_estimate(_estimate_score(cv, main))
    null, null_score = "0", ""
    if "control" in others:
        null = "the control with misaligned speech"
        null_score = f"r = {_estimate_score(cv, 'control').mean:z.3f}; "
    comparison = f"significantly above {null} ({null_score}{tracking.p_text})"
    if tracking.is_significant:
        section.findings.append(
            f"The EEG followed the speech: {name_model(main)} predicted it at a held-out "
            f"r = {score}, {comparison}."
        )
    else:
        section.findings.append(
            f"The held-out r of {name_model(main)} was {score}, not {comparison}."
        )
        section.cautions.append(
            f"The {main} model did not clearly beat {'the control' if null_score else 'chance'}, "
            "so its responses may be noise. Check the timing with check_alignment."
        )
    if "ridge" in others:
        sentence = f"Ridge's held-out r was {format_estimate(_estimate_score(cv, 'ridge'))}."
        if (gain := verdicts.get("gain")) and gain.is_significant:
            difference = format_estimate(_estimate_score(cv, main, "ridge"))
            sentence += (
                f" The gain of {name_model(main)} over ridge was {difference}, which is "
                f"significant ({gain.p_text})."
            )
        elif gain:
            sentence += f" {format_missing_gain(main, 'ridge', _estimate_score(cv, main, 'ridge'))}"
        section.findings.append(sentence)


def _describe_cross_validation(cv: CrossValidation) -> list[str]:
    main, *others = cv.scores["model"].unique()
    hold_out, split = cv.settings.get("hold_out"), cv.settings["split"]
    talkers = (
        f"the {listed([hold_out] if isinstance(hold_out, str) else hold_out)} " if hold_out else ""
    )
    folds = f"{len(cv.fold_models)} folds over {_LEFT_OUT.get(split, 'stimulus time')}"
    if "rng" in cv.estimator.get_params(deep=False):
        folds += f", with {counted(len(cv.fold_models[0]), 'initialisation')} in each"
    is_pooled = cv.scores["subject"].nunique() > 1
    sentences = [
        f"One model was fitted to all listeners together, and cross-validated in {folds}."
        if is_pooled
        else f"The model was cross-validated in {folds}.",
        f"Held-out stretches of {talkers}speech were left out of all training data.",
        HELD_OUT_R,
        describe_inference(_estimate_score(cv, main)),
    ]
    if "control" in others:
        sentences.append(
            "Speech tracking was tested against a control model, for which each trial's "
            "recording was circularly shifted by about half its length."
        )
    else:
        sentences.append("Speech tracking was tested against a held-out r of 0.")
    return sentences


def _add_peaks(section: Section, cv: CrossValidation) -> None:
    """State the peak latencies of the first stream, if the folds allow a jackknife."""
    if cv.settings["split"] not in ("time", "stretches"):
        return
    clicks = [click_response(fold) for fold in as_ensemble(cv).by_fold(len(cv.fold_models))]
    stream = min(clicks[0], key=lambda name: name != "attended")
    evokeds = [click[stream] for click in clicks if stream in click]
    if len(evokeds) < len(clicks) or len({tuple(evoked.ch_names) for evoked in evokeds}) > 1:
        return
    peaks, channels = measure_fold_peaks(evokeds)
    if peaks.empty:
        return
    latencies = listed(
        f"{name} at {1e3 * latency:.0f} ms (95 % CI {1e3 * low:.0f} to {1e3 * high:.0f})"
        for name, latency, low, high in peaks.itertuples(index=False)
    )
    section.findings.append(f"The click response to the {stream} stream had {latencies}.")
    section.methods.append(
        f"Peak latencies were measured on the smoothed mean of {listed(channels)}, with intervals "
        "from a jackknife over folds, and reported if the interval of the amplitude excluded 0."
    )
    section.tables["latencies"] = peaks


def _add_scores(section: Section, cv: CrossValidation) -> None:
    means = cv.scores.pivot_table("r", "subject", "model", sort=False).rename_axis(columns=None)
    section.methods += _describe_cross_validation(cv)
    caption = "Held-out r by listener, with the mean and its 95 % interval."
    caption += " The control heard the speech of another time." * (cv.control is not None)
    section.figure("Held-out scores", caption, viz.plot_scores, cv)
    means.loc["mean "] = means.mean()
    caption = "Held-out r, over folds and channels."
    section.table("Scores by listener", means.reset_index(), caption, "meanscores")
    section.tables["scores"] = cv.scores
    section.files["cross_validation.npz"] = cv


def _cross_validated_clicks(section: Section, cv: CrossValidation) -> None:
    as_paper, name = cv.settings["split"] == "paper", model_name(cv.estimator)
    levels = "paper" if as_paper else "quantiles"
    models = {name: cv, "ridge": cv.ridge or cv, "control": cv.control}
    clicks = {key: click_response(own, levels=levels) for key, own in models.items() if own}
    section.files |= {f"desc-{key}Click_ave.fif": own.values() for key, own in clicks.items()}
    ends = "one SD below and above the mean" if as_paper else "the 16th and 84th percentile"
    section.methods.append(
        f"Click responses were taken between {ends} of each input, and averaged over folds."
    )
    caption = (
        "The response of the {} model to a step of one sample. Bands are 95 % intervals from a "
        "jackknife over folds, which widen where folds chose other penalties."
    )
    for suffix, channel in shown_channels(next(iter(clicks[name].values()))).items():
        options = {"channel": channel, "levels": levels}
        title = f"Click response{suffix}"
        section.figure(title, caption.format(name), viz.plot_click, cv, **options)
        if cv.ridge is not None:
            title = f"Click response of ridge{suffix}"
            section.figure(title, caption.format("ridge"), viz.plot_click, cv.ridge, **options)
    _over_the_scalp(section, clicks[name])


def _one_models_clicks(section: Section, clicks: Mapping[str, Any]) -> None:
    caption = "The response to a step of one sample. Cross-validate the model for intervals."
    for suffix, channel in shown_channels(next(iter(clicks.values()))).items():
        section.figure(f"Click response{suffix}", caption, viz.plot_click, clicks, channel=channel)
    _over_the_scalp(section, clicks)


def _over_the_scalp(section: Section, clicks: Mapping[str, mne.Evoked]) -> None:
    info = next(iter(clicks.values())).info
    if mappable := [kind for kind in by_type(info) if can_map(info, kind)]:
        caption = "Each sensor's click responses near its place, seen from above."
        section.figure("Click responses over the scalp", caption, viz.plot_click_layout, clicks)
    for kind in mappable:
        caption = "Every channel's click response, and its topography at the largest peaks."
        title = "Topographies" + f", {kind}" * (len(mappable) > 1)
        section.figure(title, caption, plot_topographies, clicks, ch_type=kind)


def _listeners(section: Section, models: Mapping[Any, Any], context: Context) -> None:
    first = next(iter(models.values()))
    clicks = {key: click_response(model) for key, model in models.items()}
    for key, own in clicks.items():
        name = f"sub-{key}/sub-{key}_desc-{model_name(first)}Click_ave.fif"
        section.files[name] = own.values()
    if context.first(CrossValidation) is None:
        section.methods += describe_encoder(first, first, context.trials)
    if context.first(StreamComparison) is None:  # which shows the same responses
        streams = dict.fromkeys(stream for own in clicks.values() for stream in own)
        by_stream = {s: [own[s] for own in clicks.values() if s in own] for s in streams}
        caption = "The mean of the listeners' responses, with its 95 % interval."
        for suffix, channel in shown_channels(
            mne.grand_average(by_stream[next(iter(streams))])
        ).items():
            title = f"Listeners' click responses{suffix}"
            section.figure(title, caption, viz.plot_click, by_stream, channel=channel)
