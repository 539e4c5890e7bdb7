"""From a study's trials to each listener's responses, peaks and scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import mne
import numpy as np
import pandas as pd
from sklearn.base import clone

from ..._decoding.base import BaseDecoder, get_decoder
from ..._decoding.decoder import AttentionDecoder
from ..._encoding.base import BaseEncoder
from ..._encoding.channels import make_encoder_info, match_channels
from ..._estimator import settings_key
from ..._evaluation.attention import evaluate_attention
from ..._evaluation.cross_validation import cross_validate_encoder, model_name
from ..._evaluation.fitting import check_encoder, has_own_readout, ridge_like, root_seed
from ..._evaluation.listeners import fit_listeners
from ..._identification.click import click_levels, click_response
from ..._identification.predicting import PredictingModel
from ..._identification.protocol import as_ensemble
from ..._jobs import Result, run_jobs
from ..._messages import Verbose, check_choice, check_count, warn
from ..._stimuli.predictors import named_features
from ..._storage import PathLike
from ..._trials.fingerprint import fingerprint
from ..._trials.metadata import with_metadata
from ..._trials.trials import Trials, as_trials
from ..._trials.types import Seed
from ..inference import least_p
from .design import Design, Names, cell_name, make_design
from .peak_channels import average_finite, average_good_channels, select_peak_channels
from .peaks import Gauge, check_windows, find_default_windows
from .result import GroupAnalysis

type Cell = tuple[int, int]  # a listener's and a condition's index in the design


def analyze_groups(
    encoder: BaseEncoder,
    trials: Trials | Sequence[Trials],
    *,
    between: Names = None,
    within: Names = None,
    covariates: Names = None,
    feature: str | None = None,
    baseline: float = 0.1,
    channels: str | Sequence[str] | None = None,
    peaks: Mapping[str, tuple[float, float, str]] | None = None,
    n_folds: int | None = 5,
    decoder: BaseDecoder | str | None = "auto",
    window: float = 5.0,
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> GroupAnalysis:
    """Compare groups of listeners and conditions: responses, peaks, scores and their tests.

    Patients' EEG is often noisier and shorter, which the usual analysis turns into a smaller
    response. Here all responses pass through one linear operator (see :func:`fit_listeners`),
    peaks are measured so that noise does not bias them, and the tests allow each group its own
    variance.

    Parameters
    ----------
    encoder : encoder
        Is not changed. Your own encoders, and networks trained by Nadam, have no operator to
        share, so noise may change the size of their responses.
    trials : Trials | list of Trials
        All listeners, with the factors in their metadata.
    between : str | list of str | None
        Columns that divide the listeners into groups, which may differ in size. Levels are
        sorted, unless a column is categorical. A column of numbers that differ between most
        listeners is taken as a covariate.
    within : str | list of str | None
        Columns that divide each listener's trials into conditions. A listener who lacks one is
        named in a warning, stays in the tables, and is left out of the tests.
    covariates : str | list of str | None
        Columns with a number for each listener, such as hearing loss or age.
    feature : str | None
        The predictor whose response is compared; by default the encoder's first.
    baseline : float
        Seconds before the sound that the responses include, to show their noise floor.
    channels : str | list of str | None
        Peaks are measured on the mean of these. By default, on the channels from Fz to Cz, or
        without those on the strongest pole of everyone's mean response.
    peaks : dict | None
        Where to look for each peak, as in ``{"N1": (0.08, 0.16, "neg")}``, in seconds. By
        default within 50 ms of the P1, N1, P2 and N2 of everyone's mean response, except
        those that are clear in no cell.
    n_folds : int | None
        The folds over stimulus time for each listener's held-out r. None leaves r out, which
        saves most of the time.
    decoder : decoder | str | None
        Gives each listener's accuracy, if there are several talkers. "auto" is an
        :class:`AttentionDecoder` with the encoder's feature. None leaves it out.
    window : float
        The length of a decision in seconds.
    rng : int | Generator | None
        The seed; by default the encoder's.
    n_jobs : int | None
        How many cores to use, as in joblib.
    cache : path-like | None
        A folder that keeps each finished fit, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    study : GroupAnalysis
        The responses, tables and tests.

    See Also
    --------
    GroupAnalysis.test : Test an effect over channels and lags.
    make_report : Findings, figures and a methods text.
    viz.plot_groups : Draw the cells' responses.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(
    ...     n_listeners=8,
    ...     n_trials=2,
    ...     n_channels=8,
    ...     sfreq=64,
    ...     kind="feature",
    ...     groups=["control", "patient"],
    ...     latency_shift={"patient": 0.02},
    ...     rng=0,
    ... )
    >>> study = dnn.analyze_groups(dnn.EncoderTRF(), trials, between="group", n_folds=None)
    >>> n1 = study.peaks.query("stream == 'attended' and peak == 'N1'")
    >>> round(float(n1.groupby("group")["latency"].mean().diff()["patient"]), 2)
    0.02
    """
    encoder, trials = check_encoder(encoder), as_trials(trials).cut_at_switches()
    design = make_design(trials, between, within, covariates)
    windows = None if peaks is None else check_windows(peaks)
    channels = None if channels is None else _check_channels(channels, trials)
    if not (0 <= baseline <= 2 and window > 0):
        raise ValueError("baseline and window are seconds: at most 2, and more than 0.")
    if feature is not None:
        check_choice("feature", feature, named_features(encoder.feature))
    if n_folds is not None:
        check_count("n_folds", n_folds, 2)
    decoder = _choose_decoder(decoder, encoder, trials)
    cells = _divide(trials, design)
    missing = _name_missing(design, cells)
    seed = root_seed(encoder, rng, cache is not None)
    jobs: dict[str, Any] = {"rng": seed, "n_jobs": n_jobs, "cache": cache}
    with mne.use_log_level(verbose):
        probed = _with_baseline(encoder, baseline)
        models = _listener_models(probed, trials, design, baseline, jobs)
        streams, responses, times, info = _responses(models, design, feature)
        scores = _scores(encoder, decoder, cells, design, n_folds, window, jobs)
    mean = _grand_mean(responses[:, :, 0], design)
    channels = channels or select_peak_channels(np.nan_to_num(mean[:, times > 0]), info)
    rows = [info["ch_names"].index(name) for name in channels]
    mean_curve = average_finite(mean[rows], 0)
    windows = find_default_windows(mean_curve, times) if windows is None else windows
    gauges = {name: Gauge.of(window, mean_curve, times) for name, window in windows.items()}
    table = _peaks(average_good_channels(responses[..., rows, :]), times, gauges, design, streams)
    if peaks is None:  # a default peak that is clear in no cell is not a peak of these data
        table = table[table["peak"].isin(table.dropna(subset="latency")["peak"])]
        table = table.reset_index(drop=True)
        gauges = {name: gauge for name, gauge in gauges.items() if (table["peak"] == name).any()}
    keys = ["subject", *design.factors]
    return GroupAnalysis(
        design=design,
        responses=responses,
        streams=streams,
        times=times,
        info=info,
        channels=channels,
        gauges=gauges,
        peaks=with_metadata(table, trials, keys),
        scores=with_metadata(scores, trials, keys),
        missing=missing,
        estimator=probed,
        models={key: getattr(model, "encoder", model) for key, model in models.items()},
        trials=trials,
        settings={
            "scores": [name for name in scores if name not in keys],
            "feature": feature or next(iter(named_features(encoder.feature))),
            "n_folds": n_folds,
            "decoder": decoder,
            "window": window,
            "seed": seed,
        },
    )


def _check_channels(channels: str | Sequence[str], trials: Trials) -> list[str]:
    names, info = (
        [channels] if isinstance(channels, str) else list(channels),
        make_encoder_info(trials),
    )
    for name in names:
        check_choice("channels", name, info["ch_names"])
    if not names or len(set(info.get_channel_types(names))) > 1:
        raise ValueError(f"channels must be one or more of one type, got {names}.")
    return names


def _choose_decoder(decoder: Any, encoder: BaseEncoder, trials: Trials) -> Any:
    if isinstance(decoder, str) and decoder == "auto":
        target = "attended" if "attended" in trials.streams else trials.streams[0]
        decoder = AttentionDecoder(
            feature=encoder.feature, hold_out=encoder.hold_out, target=target
        )
    return None if decoder is None or len(trials.streams) < 2 else clone(get_decoder(decoder))


def _divide(trials: Trials, design: Design) -> dict[Cell, Trials]:
    """Give the trials of each listener's conditions."""
    places: dict[Cell, list[int]] = {}
    for index, levels in enumerate(trials.metadata[list(design.within)].to_numpy(object)):
        row = design.listeners.index.get_loc(trials.records[index].subject)
        places.setdefault((row, design.conditions.index(tuple(levels))), []).append(index)
    return {cell: trials[places[cell]] for cell in sorted(places)}


def _name_missing(design: Design, cells: Mapping[Cell, Trials]) -> pd.DataFrame:
    """List the cells without data, and warn of what limits the tests."""
    absent = [
        (subject, *levels)
        for row, subject in enumerate(design.listeners.index)
        for column, levels in enumerate(design.conditions)
        if (row, column) not in cells
    ]
    if absent:
        named = "; ".join(f"sub-{subject} has no {cell_name(own)!r}" for subject, *own in absent)
        warn(f"{named}. They stay in the tables and figures, but are left out of the tests.")
    if least_p(count := len(design.listeners) - len({own[0] for own in absent})) > 0.05:
        warn(f"With {count} complete listeners no test can reach p = 0.05. That takes six.")
    return pd.DataFrame(absent, columns=["subject", *design.within])


def _with_baseline(encoder: BaseEncoder, seconds: float) -> BaseEncoder:
    tmin = encoder.get_params(deep=False).get("tmin")
    if isinstance(tmin, Mapping):
        tmin = {name: min(tmin.get(name, 0), -seconds) for name in named_features(encoder.feature)}
    elif tmin is not None:
        tmin = min(tmin, -seconds)
    return encoder if tmin is None else clone(encoder).set_params(tmin=tmin)


def _listener_models(
    encoder: BaseEncoder, trials: Trials, design: Design, baseline: float, jobs: dict[str, Any]
) -> dict[Any, Any]:
    """Give a model that can be probed for each (subject, *condition)."""
    if not has_own_readout(encoder):
        warn(
            f"This {type(encoder).__name__} is fitted to each listener alone, so noisier or "
            "shorter EEG may give smaller responses. Confirm amplitudes with EncoderTRF()."
        )
    models: dict[Any, Any] = fit_listeners(encoder, trials, by=list(design.within), **jobs)
    if not hasattr(next(iter(models.values())), "respond"):
        ridge = _with_baseline(ridge_like(encoder), baseline).fit(trials)
        models = {key: PredictingModel(one, ridge, ridge.info_) for key, one in models.items()}
    return {key if design.within else (key,): model for key, model in models.items()}


def _responses(
    models: Mapping[Any, Any], design: Design, feature: str | None
) -> tuple[list[str], np.ndarray, np.ndarray, mne.Info]:
    """Give every model the same clicks: those of the quietest talker, where bands allow."""
    whole = as_ensemble(models).about(feature)
    streams = sorted(whole.streams, key=lambda name: name != "attended")
    levels = click_levels(whole) | {
        s: click_levels(whole.of(s).members, feature=feature)[s] for s in streams
    }
    if len({np.shape(low) for low, _ in levels.values()}) == 1:
        quietest = min((levels[s] for s in streams), key=lambda ends: np.sum(ends[1] - ends[0]))
        levels = dict.fromkeys(levels, quietest)
    shape = len(design.listeners), len(design.conditions), len(streams), whole.info["nchan"]
    responses = np.full((*shape, len(whole.lags)), np.nan)
    for (subject, *condition), model in models.items():
        cell = design.listeners.index.get_loc(subject), design.conditions.index(tuple(condition))
        for stream, click in click_response(model, feature=feature, levels=levels).items():
            rows, click_rows = match_channels(whole.info["ch_names"], click.ch_names)
            responses[cell][streams.index(stream), rows] = click.data[click_rows]
    return streams, responses, whole.lags / whole.info["sfreq"], whole.info


def _grand_mean(responses: np.ndarray, design: Design) -> np.ndarray:
    """Average the cells, so that a large group does not decide where all are measured."""
    cells = design.cells(average_finite(responses, -2))
    means = [average_finite(responses[rows, column], 0) for _, column, rows in cells]
    return average_finite(np.array(means), 0)


def _labels(design: Design, row: int, column: int) -> dict[str, Any]:
    levels = design.groups[design.membership[row]] + design.conditions[column]
    return {"subject": design.listeners.index[row]} | dict(zip(design.factors, levels, strict=True))


def _peaks(
    curves: np.ndarray,
    times: np.ndarray,
    gauges: Mapping[str, Gauge],
    design: Design,
    streams: list[str],
) -> pd.DataFrame:
    found = {}
    for index, stream in enumerate(streams):
        for _, column, rows in design.cells(curves[:, :, index]):
            values = {
                k: gauge.measure(curves[rows, column, index], times) for k, gauge in gauges.items()
            }
            for place, row in enumerate(rows):
                labels = _labels(design, row, column).values()
                found[row, column, index] = [
                    (*labels, stream, name, *own[:, place]) for name, own in values.items()
                ]
    columns = ["subject", *design.factors, "stream", "peak", "latency", "amplitude"]
    return pd.DataFrame([row for key in sorted(found) for row in found[key]], columns=columns)


def _scores(
    encoder: BaseEncoder,
    decoder: Any,
    cells: Mapping[Cell, Trials],
    design: Design,
    n_folds: int | None,
    window: float,
    jobs: dict[str, Any],
) -> pd.DataFrame:
    """Score each cell by models of its own, which keeps the listeners independent."""
    settings = encoder, decoder, n_folds, window, jobs["rng"]
    results = run_jobs(
        _score_cell,
        [(own, *settings) for own in cells.values()],
        "Scoring listeners",
        n_jobs=jobs["n_jobs"],
        cache=jobs["cache"],
        key=lambda own, *_: (fingerprint(own), settings_key(settings)),
    )
    rows = []
    failures: dict[str, tuple[str, list[str]]] = {}
    for (cell, own), result in zip(cells.items(), results, strict=True):
        row = _labels(design, *cell)
        row["seconds"] = sum(record.good().sum() for record in own.records) / own.sfreq
        who = cell_name([f"sub-{row['subject']}", *design.conditions[cell[1]]])
        for name, error in result["errors"].items():
            failures.setdefault(name, (error, []))[1].append(who)
        rows.append(row | result["scores"])
    for name, (first, everyone) in failures.items():
        warn(f"There is no {name} for {', '.join(everyone)}: {first}")
    return pd.DataFrame(rows)


def _score_cell(
    trials: Trials, encoder: Any, decoder: Any, n_folds: int | None, window: float, seed: int
) -> Result:
    options: dict[str, Any] = {"rng": seed, "verbose": "error"}

    def held_out_r() -> float:
        cv = cross_validate_encoder(encoder, trials, n_folds=n_folds, **options)
        return float(cv.scores.groupby("model")["r"].mean()[model_name(encoder)])

    def accuracy() -> float:
        if all(len(record.heard) < 2 for record in trials.records):
            return np.nan
        table = evaluate_attention(decoder, trials, windows=[window], **options)
        return float(table["correct"].mean())

    scorers = {"r": held_out_r} if n_folds else {}
    scorers |= {} if decoder is None else {"accuracy": accuracy}
    scores, errors = dict.fromkeys(scorers, np.nan), {}
    for name, scorer in scorers.items():
        try:
            scores[name] = scorer()
        except ValueError as error:  # one short cell must not cost the whole study
            errors[name] = str(error)
    return {"scores": scores, "errors": errors}
