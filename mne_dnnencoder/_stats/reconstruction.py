"""Test whether each listener's EEG follows the speech at all."""

import math
from dataclasses import replace
from functools import partial

import mne
import numpy as np
import pandas as pd
from scipy import stats

from .._decoding.base import BaseDecoder, get_decoder
from .._decoding.contests import check_target, contests
from .._evaluation.attention import seeded
from .._evaluation.conditions import Condition, Version
from .._evaluation.decoder_splits import fix_pass_band, make_groups
from .._evaluation.window_scores import clean_conditions, held_out_scores, listener_means
from .._messages import Verbose, check_count
from .._numerics.threads import limited_threads
from .._stimuli.extraction import extract
from .._stimuli.stimulus import Stimulus
from .._storage import PathLike
from .._trials.metadata import with_metadata
from .._trials.trial import Trial
from .._trials.trials import as_trials
from .._trials.types import Data, Streams


def evaluate_reconstruction(
    decoder: BaseDecoder | str,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    n_nulls: int = 19,
    split: str = "trial",
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> pd.DataFrame:
    """Find how well each listener's EEG follows the attended speech. One talker is enough.

    The held-out correlation is tested against the whole cross-validation run again on
    speech that is rotated within each trial. Rotating only at test would not do, as folds
    that train on each other's data make the null wider.

    Parameters
    ----------
    decoder : BaseDecoder | str
        Any decoder, or a plugin's name. It is refitted for each fold, and not changed.
    trials : Trials | Raw | Epochs | list
        The data.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    n_nulls : int
        How many rotations give the null's mean and spread.
    split : "trial" | "listener" | "paper"
        As in :func:`evaluate_attention`.
    n_jobs : int | None
        How many cores are used, as in joblib.
    cache : path-like | None
        A folder that keeps each finished listener or fold, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    table : DataFrame
        For each ``subject``: the decoder's mean held-out score ``r``, the one-sided ``p`` of
        a t-test against the rotations, their ``null_mean`` and ``null_sd``, and the
        listener's metadata. ``p`` is not corrected for the number of listeners.

    See Also
    --------
    evaluate_attention : Decide between two or more talkers.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=2, n_channels=8, kind="feature", rng=0)
    >>> table = dnn.evaluate_reconstruction(dnn.AttentionDecoder(), trials)
    >>> (table["p"] < 0.001).tolist()
    [True, True]
    """
    check_count("n_nulls", n_nulls, 5)
    (decoder, seed), trials = seeded(get_decoder(decoder), 0), as_trials(trials, stimulus)
    decoder = fix_pass_band(decoder, trials)
    check_target(trials, decoder.target)
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        groups = make_groups(decoder, trials, split)
        conditions = clean_conditions(decoder, trials, groups)
        for share in np.linspace(0.1, 0.9, n_nulls):
            versions = _rotations(trials.records, conditions.clean, share)
            conditions.listed.append(Condition("rotated", np.nan, versions, versions))
        # Where attention switches, a whole trial has no one attended talker.
        window = 5.0 if any(len(record.attention) > 1 for record in trials.records) else None
        laid_out = contests(trials, decoder.target, [window])
        data = groups, conditions.listed, laid_out
        (held_out,) = held_out_scores([decoder], *data, seed=seed, n_jobs=n_jobs, cache=cache)
    means = listener_means(trials, held_out, laid_out)
    r, *nulls = np.array([means[subject] for subject in trials.subjects]).T
    mean, sd = np.mean(nulls, 0), np.std(nulls, 0, ddof=1)
    p = stats.t.sf((r - mean) / (sd * math.sqrt(1 + 1 / n_nulls)).clip(1e-12), n_nulls - 1)
    table = {"subject": trials.subjects, "r": r, "p": p, "null_mean": mean, "null_sd": sd}
    return with_metadata(pd.DataFrame(table), trials)


def _rotations(records: tuple[Trial, ...], clean: list[Version], share: float) -> list[Version]:
    """Rotate each trial's talkers by a share of its length."""
    return [
        replace(
            version,
            streams=partial(_rotated_streams, record, share),
            key=(version.key, share),
            references=version.references
            and {
                name: np.roll(values.astype(np.float32), round(share * values.shape[1]), 1)
                for name, values in version.references.items()
            },
        )
        for record, version in zip(records, clean, strict=True)
    ]


def _rotated_streams(record: Trial, share: float) -> dict[str, Stimulus]:
    rotated = {}
    for name, one in record.streams.items():
        n_samples = round(record.n_times / record.sfreq * one.played_rate)
        values = np.roll(one.read(0, n_samples), round(share * n_samples), 1)
        kind = "audio" if one.is_audio else "feature"
        rotated[name] = Stimulus(values, sfreq=one.rate, kind=kind, drift=one.drift)
        if one.sources is not None:
            shift, sources = round(share * record.n_times), {}
            for source in one.sources:
                drawn = np.roll(extract(one, source, record.sfreq, record.n_times), shift, 1)
                sources[source] = Stimulus(drawn, sfreq=record.sfreq, kind="feature")
            rotated[name] = replace(rotated[name], sources=sources, source_name=one.source_name)
    return rotated
