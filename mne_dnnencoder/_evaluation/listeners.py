"""Responses of single listeners, which can be compared with each other."""

from collections.abc import Mapping
from typing import Any

import mne
import numpy as np
from sklearn.base import clone

from .._encoding.base import BaseEncoder, reach_of
from .._encoding.lagged import LaggedEncoder
from .._encoding.listener_moments import ListenerFitter, listener_fitter
from .._encoding.preparation import N_STRETCHES, study_for
from .._encoding.shared_readout import share_readout
from .._estimator import estimator_state, restore_estimator, settings_key
from .._jobs import Result, run_jobs
from .._messages import Verbose, check_choice, logger
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition, tuning_partition
from .._numerics.covariance import sum_moments
from .._numerics.threads import limited_threads, thread_map
from .._storage import PathLike
from .._trials.alignment import naming
from .._trials.fingerprint import fingerprint
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Seed, Streams
from .fitting import check_encoder, fit_all, has_own_readout, root_seed, seeded
from .loop import PlainFitter


def fit_listeners(
    encoder: BaseEncoder,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    by: str | list[str] | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> dict[Any, BaseEncoder]:
    """Give each listener a model, for comparing groups, conditions or streams.

    A model that is tuned to each listener shrinks noisier EEG more, so a noisier group
    would seem to respond less. Here all listeners and streams share one front end and one
    light penalty, and a response's expected size depends neither on the noise, nor on the
    amount of data, nor on how loud a talker was. Pass all groups in one call.

    Parameters
    ----------
    encoder : encoder
        Is not changed. Your own encoders, and networks trained by Nadam, have no readout
        to share: they are fitted to each listener alone, without those guarantees.
    trials : Trials | Raw | Epochs | list
        The data.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    by : str | list of str | None
        Columns of the metadata, such as "condition", for a model of each of their values.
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
    models : dict
        The fitted encoder of each subject, or with ``by`` of each (subject, value, ...).
        A stream that a listener never heard is not among that model's ``streams_``. The
        models are made for comparing; ``fit`` on one listener's data predicts better.

    See Also
    --------
    compare_streams : Test these responses for an effect of attention.
    click_response : Each model's response as an Evoked.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=8, kind="feature", rng=0)
    >>> models = dnn.fit_listeners(dnn.EncoderTRF(), trials)
    >>> evokeds = [dnn.click_response(model)["attended"] for model in models.values()]
    >>> mne.grand_average(evokeds).nave
    4
    """
    encoder, trials = check_encoder(encoder), as_trials(trials, stimulus)
    seed = root_seed(encoder, rng, cache is not None)
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        return listener_models(encoder, trials, seed, n_jobs, cache, by)


def listener_models(
    encoder: Any,
    trials: Trials,
    seed: int,
    n_jobs: int | None,
    folder: PathLike | None,
    by: str | list[str] | None = None,
) -> dict[Any, BaseEncoder]:
    """Fit each listener, or each of their conditions."""
    parts = _divide(trials, by)
    if not has_own_readout(encoder):
        reach = reach_of(encoder, trials.sfreq)
        # Nothing is held out here, so there is no need to look for repeats.
        fits = [
            (
                seeded(encoder, seed, number),
                PlainFitter(tuning_partition(own, 1, ()), reach),
                Fold(1),
            )
            for number, own in enumerate(parts.values())
        ]
        return dict(zip(parts, fit_all(fits, "Listeners", n_jobs, folder), strict=True))
    encoder = seeded(encoder, seed)
    whole = tuning_partition(trials, N_STRETCHES, encoder.hold_out)
    study = study_for(encoder.copy_with_margin(), whole)
    origin = None if folder is None else (settings_key(encoder), study.fingerprint())
    fitter = listener_fitter(share_readout(encoder, study, whole.folds[0]), study)
    del study
    states = run_jobs(
        _fit_listener,
        [(fitter, own) for own in parts.values()],
        "Listeners",
        n_jobs=n_jobs,
        cache=folder,
        key=lambda _, own: (origin, fingerprint(own)),
        threads=True,
    )
    models = {
        key: restore_estimator(state, (), folder, template=clone(encoder))
        for key, state in zip(parts, states, strict=True)
    }
    for key, model in models.items():
        if unheard := " or ".join(model.unheard_):
            logger.info("%s never heard %s, and has no response to it", key, unheard)
    return models


def _fit_listener(fitter: ListenerFitter, trials: Trials) -> Result:
    with naming(f"sub-{trials.subjects[0]}"):
        return estimator_state(fitter.fit(trials), strict=False)


def jackknife_models(encoder: LaggedEncoder, partition: Partition) -> list[LaggedEncoder]:
    """Pass the training data of each fold through one readout, as `fit_listeners` does."""
    study = study_for(encoder.copy_with_margin(), partition)
    shared = share_readout(encoder, study, Fold(partition.folds[0].n_labels))
    moments = shared.moments(study)

    def replicate(fold: Fold) -> LaggedEncoder:
        kept = sum_moments(m for tag, m in moments.items() if fold.trains_on(tag))
        return shared.fit(kept, study.info, study.volts)

    return list(thread_map(replicate, partition.folds))


def _divide(trials: Trials, by: str | list[str] | None) -> Mapping[Any, Trials]:
    table = trials.to_data_frame()
    columns = [by] if isinstance(by, str) else list(by or [])
    for column in columns:
        check_choice("by", column, list(table.columns))
        if table[column].isna().any():
            label = trials.records[int(np.argmax(table[column].isna()))].label
            raise ValueError(f"{label} has no {column!r}. Fill it in, or leave that trial out.")
    groups = table.groupby(["subject", *columns] if columns else "subject", sort=False)
    return {key: trials[rows.index.to_numpy()] for key, rows in groups}
