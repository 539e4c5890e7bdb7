"""Whether each listener's EEG follows the speech at all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import mne
import numpy as np
import pandas as pd
from scipy import fft
from sklearn.base import clone

from .._encoding.lagged import LaggedEncoder
from .._encoding.pooling import RecordedStudy
from .._estimator import settings_key
from .._evaluation.cross_validation import make_splitter
from .._evaluation.fitting import root_seed, seeded
from .._evaluation.own_models import (
    check_own_encoder,
    fold_studies,
    held_out_sums,
    labelled_spans,
    mean_r,
    trial_groups,
    without_unheard,
)
from .._jobs import Result, run_jobs
from .._messages import Verbose, check_count
from .._model_selection.folds import Fold
from .._model_selection.split import StimulusSplit
from .._numerics.threads import limited_threads
from .._storage import PathLike
from .._trials.alignment import naming
from .._trials.fingerprint import fingerprint
from .._trials.metadata import with_metadata
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Seed, Streams

_N_PARTS, _STRETCHES_A_PART = 5, 4


def evaluate_tracking(
    encoder: LaggedEncoder,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    n_folds: int = 5,
    n_mismatches: int = 1999,
    pooled: bool = False,
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> pd.DataFrame:
    """Test for each listener whether the speech predicts their EEG better than other speech.

    Parameters
    ----------
    encoder : EncoderTRF | EncoderDNN
        It is cloned for each fit.
    trials : Trials | Raw | Epochs | list
        The data.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    n_folds : int
        Folds over stimulus time for ``r``, as in :class:`StimulusSplit`.
    n_mismatches : int
        How often the EEG is paired with the speech of other moments. The least p-value is
        one over this number plus one.
    pooled : bool
        Whether all listeners share one model, which finds tracking in less data if they
        respond alike.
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
        A row for each ``subject``, with their metadata: the held-out ``r``, averaged over
        folds and channels as in :func:`cross_validate_encoder`, ``p``, which is not corrected
        for the number of listeners, and ``n_mismatches``.

    See Also
    --------
    unique_variance : The same question for each talker and predictor.

    Notes
    -----
    In ordinary folds each part of the data both trains and tests, which makes chance
    correlations larger than mismatched speech would suggest. For ``p``, each fifth of the
    stimulus is therefore predicted by a model of the earlier fifths alone.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, sfreq=32, kind="feature", rng=0)
    >>> dnn.evaluate_tracking(dnn.EncoderTRF(), trials, rng=0)["p"].tolist()
    [0.0005]
    """
    encoder, trials = check_own_encoder(encoder), as_trials(trials, stimulus)
    check_count("n_mismatches", n_mismatches, 19)
    splitter, seed = (
        make_splitter("time", n_folds, encoder),
        root_seed(encoder, rng, cache is not None),
    )
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        jobs = [
            (seeded(encoder, seed), splitter, trials[own], n_mismatches, (seed, number))
            for number, own in enumerate(trial_groups(trials, pooled))
        ]
        found = run_jobs(
            _assess,
            jobs,
            "Mismatching stimuli",
            n_jobs=n_jobs,
            cache=cache,
            key=lambda model, split, own, *rest: (
                settings_key(model),
                split,
                fingerprint(own),
                rest,
            ),
        )
    table = pd.DataFrame([row for own in found for row in own["rows"]])
    return with_metadata(table.assign(n_mismatches=n_mismatches), trials)


def _assess(
    encoder: LaggedEncoder,
    splitter: StimulusSplit,
    trials: Trials,
    count: int,
    seed: tuple[int, int],
) -> Result:
    """Give the rows of the listeners who share one model."""
    sums: dict[str, dict[Fold, Any]] = {subject: defaultdict(float) for subject in trials.subjects}
    matches = {subject: np.zeros(1 + count) for subject in trials.subjects}
    rng = np.random.default_rng(seed)
    with naming(", ".join(f"sub-{subject}" for subject in trials.subjects[:3])):
        partition = without_unheard(splitter.partition(trials))
        for study, folds in fold_studies(encoder, partition):
            summary = encoder.summarize(study, shared=True)
            for fold in folds:
                model = clone(encoder).fit_study(study, summary, fold)
                for subject, span_sums in held_out_sums(study, [(model, fold)]):
                    sums[subject][fold] += span_sums
        n = _N_PARTS * _STRETCHES_A_PART
        firsts = range(_STRETCHES_A_PART, n, _STRETCHES_A_PART)
        later = [Fold(n, frozenset(range(first, n)), frozenset({first - 1})) for first in firsts]
        chain = replace(partition, labels=partition.time.equal_stretches(n), folds=later)
        for study, folds in fold_studies(encoder, chain):
            summary = encoder.summarize(study, shared=True)
            for fold in folds:
                model = clone(encoder).fit_study(study, summary, fold)
                labels = frozenset(sorted(fold.test)[:_STRETCHES_A_PART])
                for subject, own in _matches(model, study, labels, count, rng):
                    matches[subject] += own
    return {
        "rows": [
            {
                "subject": subject,
                "r": _average_folds(sums[subject].values()),
                "p": float(np.mean(products >= products[0])),
            }
            for subject, products in matches.items()
        ]
    }


def _average_folds(fold_sums: Iterable[np.ndarray]) -> float:
    """Return r averaged over folds and channels, as `cross_validate_encoder` defines it."""
    stacked = list(fold_sums)
    return mean_r(np.stack(stacked, 1)) if stacked else 0.0


def _matches(
    model: LaggedEncoder,
    study: RecordedStudy,
    labels: frozenset[int],
    count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[str, np.ndarray]]:
    """Give each listener's product of EEG and prediction: as heard, and then rotated in time."""
    products: dict[str, Any] = defaultdict(float)
    margin, power, n_samples = len(study.lags), 0.0, 0
    volts = np.where(study.volts > 0, study.volts, np.inf)[:, None]
    for index, inputs in enumerate(study.inputs):
        for span in labelled_spans(study.pieces[index], labels):
            if (length := span.stop - span.start) < 4 * margin:
                continue
            predicted = model.respond(inputs, span.start, span.stop) / volts
            predicted -= predicted.mean(1, keepdims=True)
            power, n_samples = power + np.square(predicted).sum(), n_samples + length
            spectrum = fft.rfft(predicted).conj()
            # Repeats of a stimulus get the same shifts, since their EEG is alike too.
            shifts = np.append(0, rng.integers(margin, length - margin, count))
            for record, (eeg, mask) in zip(
                study.members[index], study.recordings(index), strict=True
            ):
                both = (fft.rfft(eeg[:, span] * mask[span]) * spectrum).sum(0)
                products[record.subject] += fft.irfft(both, length)[shifts]
    for subject, own in products.items():
        yield subject, own / (np.sqrt(power / n_samples) or 1)
