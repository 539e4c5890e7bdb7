"""A comparison of groups and conditions."""

from collections.abc import Hashable, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from ... import viz
from ..._evaluation.fitting import has_own_readout
from ..._messages import counted
from ..._stats.groups.design import Design, cell_name
from ..._stats.groups.result import N_PERMUTATIONS, SMOOTHING, GroupAnalysis, GroupTest
from ...viz._groups import plot_group_scores
from ...viz._style import half_interval, unit
from ..decoder_text import describe_decoder
from ..encoder_text import SHARED_READOUT, describe_encoder
from ..findings import Hypothesis, Verdict
from ..section import Context, Section
from ..words import format_decimal, listed, number, spans_text

_NAME = "Groups and conditions"
_DOTS = "Dots are listeners, and bars are 95 % intervals of the mean."
_NOUNS = {"r": "held-out r", "accuracy": "decoding accuracy"}

type Verdicts = Mapping[Hashable, Verdict]


def list_hypotheses(result: object, context: Context) -> list[Hypothesis]:
    """Return the effects on the responses, and on the first stream's peaks and the scores."""
    if not isinstance(result, GroupTest | GroupAnalysis):
        return []
    hypotheses = [
        Hypothesis(
            test.effect,
            "groups",
            f"The {_effect_text(test.effect)} on the responses",
            float(test.p_values.min()),
            is_primary=test.stream is not None,
        )
        for test in ([result] if isinstance(result, GroupTest) else _run_response_tests(result))
    ]
    if isinstance(result, GroupAnalysis):
        effects = result.effects.fillna({"stream": ""})
        effects = effects[effects["stream"].isin(["", result.streams[0]])]
        for key, p in effects.groupby(["measure", "effect"], sort=False)["p"].min().items():
            description = f"The {_effect_text(key[1])} on {_name_measure(key[0])}"
            hypotheses.append(Hypothesis(key, "groups", description, p))
    return hypotheses


def describe(result: object, context: Context) -> Section | None:
    """Describe a group analysis with all its tests, or one further test."""
    section, verdicts = Section(_NAME), context.get_verdicts(result)
    if isinstance(result, GroupTest):
        _test(section, result, verdicts[result.effect])
        return section
    if not isinstance(result, GroupAnalysis):
        return None
    _methods(section, result, verdicts)
    for stream in result.streams:
        caption = "The mean click response of each cell, with its 95 % interval over listeners."
        section.figure(f"Responses, {stream}", caption, viz.plot_groups, result, stream=stream)
    _responses(section, result, verdicts)
    for stream in result.streams if result.gauges else ():
        section.figure(f"Peaks, {stream}", _DOTS, viz.plot_peaks, result, stream=stream)
    if set(_NOUNS) & set(result.settings["scores"]):
        section.figure("Scores of each listener", _DOTS, plot_group_scores, result)
    _measures(section, result, verdicts)
    _cautions(section, result, verdicts)
    section.tables |= {
        "groups": result.to_data_frame(),
        "peaks": result.peaks,
        "listenerscores": result.scores,
        "effects": result.effects,
    }
    section.table("Missing cells", result.missing, "Left out of the tests.", "missing")
    for evoked in (e for cells in result.evokeds.values() for own in cells.values() for e in own):
        who = quote(evoked.comment.partition("/")[0], safe="")
        section.files.setdefault(f"{who}/{who}_desc-groupClick_ave.fif", []).append(evoked)
    return section


def _run_response_tests(study: GroupAnalysis) -> list[GroupTest]:
    """Test every effect on the first stream, and those of the stream that ask most."""
    design, tests = study.design, []
    if study.can_test(study.responses[:, :, 0]):
        tests += [study.test(name) for name in design.effects()]
    if len(study.streams) > 1 and study.can_test(study.responses):
        tests += [study.test(f"{name}:stream") for name in (*design.factors, *design.covariates)]
    return tests


def _responses(section: Section, study: GroupAnalysis, verdicts: Verdicts) -> None:
    rows = [_test(section, test, verdicts[test.effect]) for test in _run_response_tests(study)]
    columns = ["effect", "stream", "listeners", "least p", "significant at"]
    caption = "At any channel; p is corrected over channels and lags, but not over effects."
    section.table("Tests of the responses", pd.DataFrame(rows, columns=columns), caption, "tests")


def _test(section: Section, test: GroupTest, verdict: Verdict) -> tuple[object, ...]:
    where, least = spans_text(1e3 * test.times, test.mask.sum(0) > 0, "ms"), test.p_values.min()
    whose = f"The responses to the {test.stream} stream" if test.stream else "The responses"
    effect = _effect_text(test.effect)
    if verdict.is_significant:
        location = f", around {where}" * bool(test.mask.any())
        section.findings.append(f"{whose} showed an {effect}{location} ({verdict.p_text}).")
    else:
        section.findings.append(f"{whose} showed no significant {effect} ({verdict.p_text}).")
    if test.stream or test.mask.any():
        caption = f"The statistic of the {test.test} test over {len(test.subjects)} listeners."
        caption += " A cluster shows that there is an effect, but not where it ends." * (
            test.test == "cluster" and bool(test.mask.any())
        )
        caption += " The effect is not significant after correction for the other tests." * (
            bool(test.mask.any()) and not verdict.is_significant
        )
        section.figure(effect[0].upper() + effect[1:], caption, viz.plot_effect, test)
    return test.effect, test.stream or "all", len(test.subjects), least, where


def _effect_text(effect: str) -> str:
    return f"interaction of {listed(effect.split(':'))}" if ":" in effect else f"effect of {effect}"


def _name_measure(measure: str) -> str:
    return _NOUNS.get(measure, f"peak {measure}")


def _units(study: GroupAnalysis) -> dict[str, tuple[float, str]]:
    amplitude = unit(study.info, study.info["ch_names"].index(study.channels[0]))
    plain = {"r": (1, ""), "accuracy": (100, "%"), "seconds": (1, "s")}
    return {"latency": (1e3, "ms"), "amplitude": amplitude, **plain}


def _measures(section: Section, study: GroupAnalysis, verdicts: Verdicts) -> None:
    """Tabulate the cells' means and the effects on them, and say which are significant."""
    units, design, rows = _units(study), study.design, []
    keys = ["measure", "stream", "peak", *design.factors]
    long = study.to_data_frame().dropna(subset="value").fillna({"stream": "", "peak": ""})
    means: dict[tuple[str, ...], dict[tuple[Any, ...], float]] = {}
    for key, own in long.groupby(keys, sort=False):
        factor, name = units[key[0]]
        values = factor * own["value"].to_numpy(float)
        mean, half = values.mean(), float(half_interval(values))
        rows.append((*key, len(values), mean, mean - half, mean + half, name))
        means.setdefault(key[:3], {})[key[3:]] = mean
    table = pd.DataFrame(rows, columns=[*keys, "n", "mean", "ci_low", "ci_high", "unit"])
    section.table("Means of the cells", table, "With 95 % intervals over listeners.", "cellmeans")
    effects = study.effects.fillna({"stream": "", "peak": ""})
    effects["estimate"] *= [units[name][0] for name in effects["measure"]]
    effects.insert(5, "unit", [units[name][1] for name in effects["measure"]])
    caption = (
        "The estimate is the second level less the first, or the change with each unit of a "
        f"covariate. {_levels_text(design)} p is corrected only over the peaks of a stream."
    )
    section.table("Effects on peaks and scores", effects, caption)
    tested = effects[effects["stream"].isin(["", study.streams[0]])]
    null_measures = dict.fromkeys(tested["measure"])
    for (measure, effect), by_peak in tested.groupby(["measure", "effect"], sort=False):
        if not (verdict := verdicts[measure, effect]).is_significant:
            continue
        null_measures.pop(measure, None)
        by_size = by_peak.sort_values("statistic", key=abs, ascending=False)
        best = min(by_size.itertuples(), key=lambda row: row.p)
        noun = _NOUNS.get(measure, f"the {measure} of {best.peak} ({best.stream} stream)")
        detail = _detail(best, design, means[measure, best.stream, best.peak])
        section.findings.append(
            f"There was an {_effect_text(effect)} on {noun}{detail} ({verdict.p_text})."
        )
    if null_measures:
        nouns = listed(map(_name_measure, null_measures), "or")
        section.findings.append(f"No effect was significant for {nouns}.")


def _detail(row: Any, design: Design, means: dict[tuple[Any, ...], float]) -> str:
    """Say what a significant effect looks like, by its cells' means or by its slope."""
    parts = row.effect.split(":")
    if parts[0] in design.covariates:
        slope = f"{number(row.estimate)} {row.unit}".strip()
        return f": {slope} for each unit" if np.isfinite(row.estimate) else ""
    cells: dict[str, list[float]] = {}
    for levels, mean in means.items():
        own = [levels[design.factors.index(part)] for part in parts]
        cells.setdefault(cell_name(own), []).append(mean)
    values = (
        f"{number(sum(own) / len(own))} {row.unit}".strip() + f" for {k}"
        for k, own in cells.items()
    )
    return f": {listed(values)}"


def _levels_text(design: Design) -> str:
    factors = (design.between | design.within).items()
    return " ".join(f"The levels of {name} were {listed(levels)}." for name, levels in factors)


def _cautions(section: Section, study: GroupAnalysis, verdicts: Verdicts) -> None:
    if absent := study.missing["subject"].unique().tolist():
        named = listed(f"sub-{subject}" for subject in absent)
        section.cautions.append(f"The tests leave out {named}, for lack of a condition.")
    if not study.can_test(study.responses[:, :, 0]):
        section.cautions.append("Too few listeners have every condition, so nothing was tested.")
    if not study.gauges:
        section.cautions.append("The mean response has none of the usual peaks.")
    score_keys = [(measure, effect) for measure in _NOUNS for effect in study.design.effects()]
    if any(verdicts[key].is_significant for key in score_keys if key in verdicts):
        section.cautions.append(
            "Held-out r and accuracy fall with noisier or shorter EEG, so an effect on them need "
            "not be one on the brain's response. The responses and peaks do not have that bias."
        )


def _methods(section: Section, study: GroupAnalysis, verdicts: Verdicts) -> None:
    design, settings = study.design, study.settings
    sizes = zip(design.groups, np.bincount(design.membership).tolist(), strict=True)
    roles = [
        f"{listed(names)} {role}"
        for names, role in (
            (design.between, "between listeners"),
            (design.within, "within listeners"),
            (
                design.covariates,
                "as centred covariates" if design.covariates[1:] else "as a centred covariate",
            ),
        )
        if names
    ]
    section.methods += [f"The design had {listed(roles)}. {_levels_text(design)}".strip()] * bool(
        roles
    )
    if design.between:
        groups = listed(f"{counted(size, 'listener')} ({cell_name(own)})" for own, size in sizes)
        section.methods.append(f"The groups had {groups}.")
    model = next(iter(study.models.values()))
    section.methods += describe_encoder(study.estimator, model, study.trials)
    if readout := has_own_readout(study.estimator) and getattr(model, "readout_", None):
        section.methods += [
            SHARED_READOUT,
            f"That operator's prior had an SD of {1e3 * readout.width / study.info['sfreq']:.0f} "
            f"ms over lags, and a penalty of {format_decimal(readout.alpha)} times the "
            "regressors' variance.",
        ]
    else:
        section.methods.append("The model was fitted to each listener and condition alone.")
    section.methods.append(
        "Each listener's response in each condition was that to the same click of the predictor "
        f"“{settings['feature']}”: from the 16th to the 84th percentile of the quietest stream, or "
        "one event. No baseline was subtracted."
    )
    if verdicts:
        section.methods.append(
            "Effects were tested by a Welch-type statistic, in which each listener adds their own "
            "squared residual to the error, with groups weighted equally. Its null distribution "
            "came from flipping the signs of the listeners' residuals (a wild bootstrap)."
        )
    if _run_response_tests(study):
        section.methods.append(
            f"Responses were smoothed over lags by a Gaussian (SD {1e3 * SMOOTHING:g} ms) and "
            "corrected over channels and lags by the mass of clusters (Maris and "
            f"Oostenveld, 2007; formed at about p < 0.05, at most {N_PERMUTATIONS} flips)."
        )
    if study.effects["peak"].notna().any():
        section.methods.append(
            "Effects on peaks were corrected by the largest statistic among a stream's peaks."
        )
    if study.gauges:
        windows = listed(
            f"{name} ({1e3 * own.window.tmin:.0f} to {1e3 * own.window.tmax:.0f} ms, SD "
            f"{1e3 * own.smoothing:.0f} ms)"
            for name, own in study.gauges.items()
        )
        section.methods.append(
            f"Peaks were measured on the mean of {listed(study.channels)}, within a window and "
            f"through a Gaussian filter whose effect on the grand mean was undone: {windows}. Each "
            "was located on the mean response of its cell. A listener's latency was one Newton "
            "step from there, and their amplitude the mean of their values at that peak and at "
            "the peak of the other listeners."
        )
    if settings["n_folds"]:
        section.methods.append(
            f"Held-out r came from models of one listener and condition, in {settings['n_folds']} "
            f"folds over stimulus time, averaged over folds and channels."
        )
    if settings["decoder"] is not None:
        section.methods.append(
            f"Attention was decoded for each listener and condition in windows of "
            f"{settings['window']:g} s, with the tested speech held out."
        )
        section.methods += describe_decoder(settings["decoder"], study.trials)
