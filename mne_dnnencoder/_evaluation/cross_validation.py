"""Cross-validate any encoder, beside ridge and a control."""

from dataclasses import replace
from typing import Any

import mne
import pandas as pd
from sklearn.base import clone

from .._encoding.base import BaseEncoder, reach_of, scored_lags
from .._encoding.channels import make_encoder_info
from .._encoding.dnn import EncoderDNN
from .._encoding.lagged import LaggedEncoder
from .._encoding.preparation import study_for
from .._encoding.trf import EncoderTRF
from .._messages import Verbose, check_choice, check_count
from .._model_selection.partition import Partition
from .._model_selection.split import StimulusSplit
from .._numerics.threads import limited_threads
from .._storage import PathLike
from .._trials.metadata import with_metadata
from .._trials.trials import as_trials
from .._trials.types import Data, Seed, Streams
from .control import draw_misalignment, misaligned
from .fitting import (
    ReadoutRefitter,
    check_encoder,
    fit_all,
    has_own_readout,
    ridge_like,
    root_seed,
    seeded,
)
from .held_out import score_models
from .loop import FoldFitter, fold_fitter
from .results import CrossValidation, stimulus_marks


def cross_validate_encoder(
    encoder: BaseEncoder,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    n_folds: int | None = None,
    n_repeats: int = 1,
    control: bool = False,
    split: str | StimulusSplit = "time",
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> CrossValidation:
    """Find out how well an encoder predicts EEG that it has not seen, beside ridge.

    No model trains on stimulus that it is stopped or scored on, from any listener or
    in any role. Ridge trains on all data that a fold does not test.

    Parameters
    ----------
    encoder : encoder
        One of ours, or of your own subclass of :class:`BaseEncoder`. It is cloned for
        each fit.
    trials : Trials | Raw | Epochs | list
        The data.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    n_folds : int | None
        As in :class:`StimulusSplit`: by default 5 for a split by time.
    n_repeats : int
        Initialisations in each fold. Their predictions and responses are averaged.
    control : bool
        Whether to repeat it all with the EEG of another time. Our encoders keep each
        fold's front end and penalties, so the control's response is the noise floor.
    split : "time" | "trial" | "listener" | "paper" | StimulusSplit
        What the folds leave out; see :class:`StimulusSplit`. "stretches" means "time".
    rng : int | Generator | None
        The seed; by default the encoder's.
    n_jobs : int | None
        How many cores to use, as in joblib.
    cache : path-like | None
        A folder that keeps each finished fit, so that a stopped run resumes. Fits are
        keyed by data, settings and code. With no seed given, the seed is then 0.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    cv : CrossValidation
        The models and their held-out scores.

    See Also
    --------
    StimulusSplit : The same folds, for a loop of your own.
    viz.plot_scores : Draw the result.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=8, kind="feature", rng=0)
    >>> cv = dnn.cross_validate_encoder(dnn.EncoderTRF(), trials, control=True)
    >>> r = cv.scores.groupby("model")["r"].mean()
    >>> bool(r["ridge"] > 0.1 > r["control"])
    True
    """
    encoder, trials = check_encoder(encoder), as_trials(trials, stimulus)
    check_count("n_repeats", n_repeats)
    splitter = make_splitter(split, n_folds, encoder)
    seed = root_seed(encoder, rng, cache is not None)
    main, fraction = model_name(encoder), draw_misalignment(seed)
    templates = {main: (encoder, n_repeats)}
    templates.setdefault("ridge", (ridge_like(encoder), 1))
    jobs: dict[str, Any] = {"n_jobs": n_jobs, "folder": cache}
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        partition = splitter.partition(trials)
        info, spans = make_encoder_info(trials), partition.test_spans(trials.sfreq)
        layout = spans, info["ch_names"], scored_lags(encoder, trials.sfreq)
        fitters = make_fitters([template for template, _ in templates.values()], partition, n_jobs)
        unfitted = [seeded_repeats(*own, seed, partition) for own in templates.values()]
        fitted = fit_folds(list(zip(unfitted, fitters, strict=True)), partition, **jobs)
        del fitters
        models = dict(zip(templates, fitted, strict=True))
        scores = score_models(models, trials, *layout)
        if control:
            shifted = replace(partition, trials=misaligned(trials, fraction))
            own: tuple[list[list[Any]], FoldFitter]
            if has_own_readout(encoder):
                own = models[main], ReadoutRefitter(study_for(encoder, shifted).pooled(), None)
            else:
                own = unfitted[0], make_fitters([encoder], shifted, n_jobs)[0]
            (models["control"],) = fit_folds([own], shifted, **jobs)
            floor = score_models({"control": models["control"]}, shifted.trials, *layout)
            scores = pd.concat([scores, floor], ignore_index=True)

    marks, scores = stimulus_marks(trials), with_metadata(scores, trials)

    def result(name: str) -> CrossValidation:
        return CrossValidation(
            estimator=clone(templates.get(name, templates[main])[0]),
            fold_models=models[name],
            scores=scores if name == main else scores[scores["model"] == name],
            info=info,
            test_spans=spans,
            marks=marks,
            settings={
                "split": splitter.by,
                "hold_out": splitter.hold_out,
                "seed": seed,
                "misalignment": fraction if name == "control" else None,
            },
            trials=trials,
        )

    whole = result(main)
    whole.ridge = None if main == "ridge" else result("ridge")
    whole.control = result("control") if control else None
    if whole.control and not isinstance(encoder, LaggedEncoder):
        whole.control.ridge = whole.ridge  # probes take their lags and levels from it
    return whole


def make_splitter(split: Any, n_folds: int | None, encoder: BaseEncoder) -> StimulusSplit:
    """Give the splitter that the options of a cross-validation stand for."""
    if not isinstance(split, StimulusSplit):
        check_choice("split", split, ("time", "stretches", "trial", "listener", "paper"))
        split = StimulusSplit("time" if split == "stretches" else split, n_folds=n_folds)
    elif n_folds is not None:
        raise ValueError("Give n_folds to the StimulusSplit, and leave it out here.")
    return replace(split, hold_out=encoder.hold_out) if split.hold_out is None else split


def model_name(encoder: BaseEncoder) -> str:
    """Name an encoder in tables: ours by what they are, and the user's by their class."""
    name = type(encoder).__name__
    if type(encoder) in (EncoderTRF, EncoderDNN):
        return "ridge" if type(encoder) is EncoderTRF else "network"
    return f"{name} (own)" if name in ("ridge", "control") else name


def make_fitters(encoders: list[Any], partition: Partition, n_jobs: int | None) -> list[FoldFitter]:
    """Prepare each encoder's folds. Those with a fast hook read the EEG once between them."""
    sfreq, first = partition.trials.sfreq, encoders[0]
    reaches = [reach_of(encoder, sfreq) for encoder in encoders]
    losses = [encoder.loss for encoder in encoders[1:]] if len(set(reaches)) == 1 else []
    fitters = [fold_fitter(first, partition, reaches[0], also=losses, n_jobs=n_jobs)]
    study = getattr(fitters[0], "study", None) if losses else None
    return fitters + [
        fold_fitter(encoder, partition, reach, study=study, n_jobs=n_jobs)
        for encoder, reach in zip(encoders[1:], reaches[1:], strict=True)
    ]


def seeded_repeats(
    encoder: BaseEncoder, count: int, seed: int, partition: Partition
) -> list[list[Any]]:
    """Clone an encoder for each fold and repeat, with a seed of its own."""
    numbers = range(len(partition.folds))
    return [[seeded(encoder, seed, fold, repeat) for repeat in range(count)] for fold in numbers]


def fit_folds(
    groups: list[tuple[list[list[Any]], FoldFitter]],
    partition: Partition,
    n_jobs: int | None,
    folder: PathLike | None,
) -> list[list[list[BaseEncoder]]]:
    """Fit each group's encoders, which come by fold and repeat, and keep that order."""
    fits = [
        (encoder, fitter, fold)
        for by_fold, fitter in groups
        for repeats, fold in zip(by_fold, partition.folds, strict=True)
        for encoder in repeats
    ]
    fitted = iter(fit_all(fits, "Fitting", n_jobs, folder))
    return [[[next(fitted) for _ in repeats] for repeats in by_fold] for by_fold, _ in groups]
