"""What each predictor explains beyond the others."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import mne
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone

from .._encoding.lagged import LaggedEncoder
from .._encoding.pooling import RecordedStudy
from .._encoding.preparation import study_for
from .._estimator import settings_key
from .._evaluation.cross_validation import make_splitter
from .._evaluation.fitting import root_seed, seeded
from .._evaluation.own_models import (
    check_own_encoder,
    fold_studies,
    held_out_sums,
    mean_r,
    trial_groups,
    without_unheard,
)
from .._jobs import Result, run_jobs
from .._messages import Verbose
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition, tuning_partition
from .._model_selection.split import StimulusSplit
from .._numerics.threads import limited_threads, single_blas_thread
from .._stimuli.predictors import named_features
from .._stimuli.stacking import predictor_rows
from .._storage import PathLike
from .._trials.alignment import naming
from .._trials.fingerprint import digest
from .._trials.metadata import with_metadata
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Seed, Streams
from .added import flipped_scores, stretch_products
from .onset_covariates import OnsetControl, add_onset_covariates

_N_FLIPS = 1999
_MOST_STRETCHES, _FEWEST_STRETCHES, _STRETCH_SECONDS = 40, 10, 3.0

type Key = tuple[str, str]  # a stream and one of its predictors


def unique_variance(
    encoder: LaggedEncoder,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    n_folds: int = 5,
    pooled: bool = False,
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> pd.DataFrame:
    """Find out what each predictor explains that the others do not, such as words beyond sound.

    Each predictor of each talker is left out in turn, and the rest is tuned and fitted
    again. Its unique contribution is the held-out correlation that is lost.

    Events that differ in their values or classes, such as surprisal or phonemes, are tested
    beyond their own timing: both models get the same events at unit height as a covariate.

    Parameters
    ----------
    encoder : EncoderTRF | EncoderDNN
        With the predictors as its ``feature``. It is cloned for each fit.
    trials : Trials | Raw | Epochs | list
        The data.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    n_folds : int
        Folds over stimulus time, as in :class:`StimulusSplit`.
    pooled : bool
        Whether ``r`` and ``delta_r`` are those of one model of all listeners, which is
        quicker and steadier on little data, but blind to what is a listener's own.
    rng : int | Generator | None
        The seed; by default the encoder's.
    n_jobs : int | None
        How many cores to use, as in joblib.
    cache : path-like | None
        A folder that keeps each finished listener, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    table : DataFrame
        A row for each ``subject``, ``stream`` and ``feature``, with the listener's metadata.
        ``r`` is the full model's held-out correlation, averaged over channels, ``delta_r``
        the loss without this predictor, and ``p`` tests whether the listener responds to
        it. ``group_delta_r`` and ``group_p`` say the same of all listeners. No p-value is
        corrected for the number of rows. ``beyond_onsets`` is True where ``delta_r`` and
        the p-values exclude the response to the predictor's own onsets.

    See Also
    --------
    evaluate_tracking : Whether a listener's EEG follows the speech at all.
    viz.plot_unique_variance : Draw the table.

    Notes
    -----
    The p-values do not come from ``delta_r``, whose folds share their training data and
    which a redundant predictor can raise. They test whether the EEG follows the part of a
    predictor that the others do not hold, by flipping the signs of stretches of stimulus
    [1]_. ``group_p`` is the larger of that test on all listeners at once and a t-test over
    listeners, so a finding holds for other speech and for other listeners.

    References
    ----------
    .. [1] Hemerik J, Goeman JJ, Finos L (2020). Robust testing in generalized linear models
       by sign flipping score contributions. Journal of the Royal Statistical Society B
       82:841-864.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, sfreq=32, kind="feature", rng=0)
    >>> table = dnn.unique_variance(dnn.EncoderTRF(), trials, rng=0)
    >>> bool(table.set_index("stream").loc["attended", "p"] < 0.01)
    True
    """
    encoder, trials = check_own_encoder(encoder), as_trials(trials, stimulus)
    splitter, seed = (
        make_splitter("time", n_folds, encoder),
        root_seed(encoder, rng, cache is not None),
    )
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        control, extended_trials = add_onset_covariates(seeded(encoder, seed), trials)
        stretches = _stretches(extended_trials, encoder)
        flips = np.random.default_rng(seed).choice([-1.0, 1.0], (1 + _N_FLIPS, _MOST_STRETCHES))
        flips[0] = 1
        jobs = [
            (seeded(encoder, seed), control, splitter, _part(stretches, own), flips)
            for own in trial_groups(trials, pooled)
        ]
        found = run_jobs(
            _assess,
            jobs,
            "Leaving out predictors",
            n_jobs=n_jobs,
            cache=cache,
            key=_make_cache_key,
        )
    table = pd.DataFrame([row for own in found for row in own["rows"]])
    for _, own in table.groupby(["stream", "feature"]):
        table.loc[own.index, "group_delta_r"] = own["delta_r"].mean()
        table.loc[own.index, "group_p"] = _group_p(np.stack(own["scores"]))
    table["beyond_onsets"] = table["feature"].isin(control.valued_features)
    return with_metadata(table.drop(columns="scores"), trials)


def _make_cache_key(
    encoder: LaggedEncoder,
    control: OnsetControl,
    splitter: StimulusSplit,
    stretches: Partition,
    flips: np.ndarray,
) -> object:
    """Return all that the result of `_assess` depends on."""
    settings = settings_key(encoder), settings_key(control.encoder), control.valued_features
    return settings, splitter, stretches.fingerprint, digest(flips)


def _stretches(trials: Trials, encoder: LaggedEncoder) -> Partition:
    """Cut stimulus time into the units of the test, which all listeners share."""
    whole = tuning_partition(trials, 1, encoder.hold_out)
    count = int(np.clip(whole.time.seconds // _STRETCH_SECONDS, _FEWEST_STRETCHES, _MOST_STRETCHES))
    return replace(whole, labels=whole.time.equal_stretches(count), folds=[Fold(count)])


def _part(partition: Partition, indices: Sequence[int]) -> Partition:
    used, entries = np.unique([partition.entries[index] for index in indices], return_inverse=True)
    return replace(
        partition,
        trials=partition.trials[indices],
        labels=[partition.labels[entry] for entry in used],
        presentations=[partition.presentations[entry] for entry in used],
        entries=entries.tolist(),
    )


@single_blas_thread()
def _assess(
    encoder: LaggedEncoder,
    control: OnsetControl,
    splitter: StimulusSplit,
    stretches: Partition,
    flips: np.ndarray,
) -> Result:
    """Return the rows of the listeners who share one model."""
    trials, names = stretches.trials, list(named_features(encoder.feature))
    has_covariates = len(named_features(control.encoder.feature)) > len(names)
    controlled_names = control.valued_features if has_covariates else ()
    with naming(", ".join(f"sub-{subject}" for subject in trials.subjects[:3])):
        partition = without_unheard(splitter.partition(trials))
        # Covariates stay out of the other tests: they may nearly duplicate a listed predictor.
        other_names = [name for name in names if name not in controlled_names]
        r, rows = _test_predictors(encoder, other_names, partition, stretches, flips)
        if controlled_names:
            _, controlled_rows = _test_predictors(
                control.encoder, controlled_names, partition, stretches, flips
            )
            rows += [row | {"r": r[row["subject"]]} for row in controlled_rows]
    orders = {"subject": trials.subjects, "stream": trials.streams, "feature": names}
    rows.sort(key=lambda row: [order.index(row[column]) for column, order in orders.items()])
    return {"rows": rows}


def _test_predictors(
    encoder: LaggedEncoder,
    names: Collection[str],
    partition: Partition,
    stretches: Partition,
    flips: np.ndarray,
) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """Return each listener's held-out r, and the table rows of the predictors in ``names``."""
    r, reduced_models = _leave_out(encoder, names, partition)
    full_model = reduced_models.pop(None)
    rows = []
    for indices in trial_groups(stretches.trials, False) if names else ():
        subject_stretches = _part(stretches, indices)
        (subject,), (fold,) = subject_stretches.trials.subjects, subject_stretches.folds
        streams = {name for trial in subject_stretches.trials.records for name in trial.heard}
        study = study_for(encoder, subject_stretches, like=full_model)
        for key in (key for key in reduced_models if key and key[0] in streams):
            products = stretch_products(study, fold, full_model, reduced_models[key], key)
            scores, full_r = flipped_scores(products, flips), r[None][subject]
            row = {"subject": subject, "stream": key[0], "feature": key[1], "r": full_r}
            delta_r = full_r - r[key].get(subject, 0.0)
            rows.append(row | {"delta_r": delta_r, "p": _p(scores), "scores": scores})
    return r[None], rows


def _leave_out(
    encoder: LaggedEncoder, names: Collection[str], partition: Partition
) -> tuple[dict[Key | None, dict[str, float]], dict[Key | None, Any]]:
    """Return each listener's held-out r and one model: in full, and without each of ``names``."""
    sums: dict[Key | None, dict[str, Any]] = defaultdict(lambda: defaultdict(float))
    models: dict[Key | None, Any] = {}

    def score(key: Key | None, study: RecordedStudy, folds: Sequence[Fold]) -> None:
        summary = encoder.summarize(study, shared=True)
        fitted = [(clone(encoder).fit_study(study, summary, f), f) for f in folds]
        for subject, own in held_out_sums(study, fitted):
            sums[key][subject] += own
        models[key] = fitted[-1][0]

    for study, folds in fold_studies(encoder, partition):
        score(None, study, folds)
        for key, rows in predictor_rows(study.predictors).items():
            if key[1] not in names:
                continue
            models[key] = None
            if len(study.predictors) > 1:
                score(key, study.without(rows), folds)
    return {key: {who: mean_r(own) for who, own in sums[key].items()} for key in models}, models


def _p(scores: np.ndarray) -> float:
    """Rank the first score among all."""
    return float(np.mean(scores >= scores[0] - 1e-9))


def _group_p(scores: np.ndarray) -> float:
    """Test listeners' scores, shape (n_listeners, n_flips), over speech and over listeners."""
    over_speech, count = _p(scores.mean(0)), len(scores)
    if count == 1:
        return over_speech
    # Ranks keep one very strong listener from inflating the spread.
    z = stats.norm.isf([_p(own) - 0.5 / len(own) for own in scores])
    t = z.mean() * np.sqrt(count) / max(z.std(ddof=1), 1e-9)
    return max(over_speech, float(stats.t.sf(t, count - 1)))
