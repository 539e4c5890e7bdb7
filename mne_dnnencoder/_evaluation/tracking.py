"""Follow attention through recorded trials as a live decoder would, and score its switches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import joblib
import mne
import numpy as np
import pandas as pd

from .._decoding.base import BaseDecoder, get_decoder, reach
from .._decoding.contests import Contest, attended_stream, check_target, contests
from .._decoding.decisions import check_windows, winners, winners_names
from .._decoding.filters import LinearModel
from .._decoding.linear import LinearDecoder
from .._decoding.live.replay import follow_scores, replay
from .._decoding.live.tracker import make_tracker
from .._decoding.training_overlap import (
    compute_eeg_fingerprints,
    compute_trial_digests,
    has_shared_eeg,
)
from .._decoding.unsupervised import UnsupervisedDecoder
from .._estimator import settings_key
from .._jobs import Result, run_jobs
from .._messages import Verbose, counted, logger
from .._model_selection.partition import Partition
from .._numerics.threads import limited_threads, thread_map
from .._storage import PathLike
from .._trials.fingerprint import fingerprint
from .._trials.metadata import with_metadata
from .._trials.trial import Trial
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Streams
from .decoder_splits import fix_pass_band, make_groups
from .fitting import fit_all
from .loop import PlainFitter
from .window_scores import clean_conditions, held_out_scores, is_fast

_SCORED_SECONDS = 1.0  # the step for decoders that cannot stream

type Models = list[tuple[float, LinearModel]]  # each with the second at which it takes over
type Trace = tuple[np.ndarray, np.ndarray]  # times, and probabilities (n_talkers, n_steps)


@dataclass(frozen=True, repr=False)
class AttentionTrack:
    """How well a decoder followed attention over time; from :func:`track_attention`.

    Attributes
    ----------
    summary : DataFrame
        For each ``subject``: the share of time right (``accuracy``), ``n_switches``,
        ``n_missed``, the median ``delay`` in seconds, and the ``false_switches`` to a talker
        who is not attended, in all and ``false_per_minute``.
    switches : DataFrame
        Each true switch's ``subject``, ``trial``, ``time``, new ``talker``, and the ``delay``
        until the decoder first names that talker; NaN if not before the next switch.
    probabilities : DataFrame
        For each ``subject``, ``trial`` and ``time`` in seconds: who was ``attended``, who was
        ``decided`` on, ``p_<talker>`` for each, and whether that was ``correct`` (a half in
        a tie of two; NaN where the EEG is BAD or there is no rival).
    talkers : list of str
        The talkers' names.
    """

    summary: pd.DataFrame
    switches: pd.DataFrame
    probabilities: pd.DataFrame
    talkers: list[str]

    @property
    def accuracy(self) -> float:
        """The share of time right, as the mean over listeners."""
        return float(self.summary["accuracy"].mean())

    def __repr__(self) -> str:
        followed = self.switches["delay"].dropna()
        delay = f" after a median {followed.median():.1f} s" if len(followed) else ""
        return (
            f"<AttentionTrack | {counted(len(self.summary), 'listener')}, right "
            f"{100 * self.accuracy:.1f} % of the time, {len(followed)} of {len(self.switches)} "
            f"switches followed{delay}, {self.summary['false_switches'].sum()} false>"
        )


def track_attention(
    decoder: BaseDecoder | str,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    switch_interval: float = 60.0,
    window: float | None = None,
    split: str = "trial",
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> AttentionTrack:
    """Find how much of the time a live decoder would be right, and how soon after a switch.

    Each trial is replayed from its start through the decoder's ``stream``.

    Parameters
    ----------
    decoder : BaseDecoder | str
        One of our decoders is used as it is if it was fitted on other EEG. If ``trials``
        overlap its training data, at any rate and with any cleaning, it is cross-validated.
        So is any decoder of your own, whose scores of 1 s windows feed the same tracker.
    trials : Trials | Raw | Epochs | list
        The data, with two or more talkers. Give switches with ``Trials(..., attention=)``.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    switch_interval : float
        The seconds that the hidden Markov model expects attention to stay.
    window : float | None
        Decide by a sliding window of so many seconds instead.
    split : "trial" | "listener" | "paper"
        How to cross-validate, as in :func:`evaluate_attention`.
    n_jobs : int | None
        How many cores are used, as in joblib.
    cache : path-like | None
        A folder that keeps each finished listener, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    track : AttentionTrack
        A summary for each listener, each switch's delay, and the probabilities over time.

    See Also
    --------
    mne_dnnencoder.viz.plot_tracking : Draw a trial's probabilities.
    LiveDecoder : The same on chunks as they arrive.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(
    ...     n_listeners=1, n_channels=8, snr=-5, kind="feature", switch_interval=40, rng=0
    ... )
    >>> dnn.track_attention(dnn.CCADecoder().fit(trials[:5]), trials[5]).accuracy > 0.7
    True
    """
    decoder, trials = get_decoder(decoder), as_trials(trials, stimulus)
    check_windows(trials, [None])
    check_target(trials, decoder.target)
    options: dict[str, Any] = {"switch_interval": switch_interval, "window": window}
    make_tracker(
        2, 0, 1, 0.25 if isinstance(decoder, LinearDecoder) else _SCORED_SECONDS, **options
    )
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        seconds = contests(trials, decoder.target, [_SCORED_SECONDS])
        jobs: dict[str, Any] = {"n_jobs": n_jobs, "cache": cache}
        if _streams(decoder):
            options["adapt"] = isinstance(decoder, UnsupervisedDecoder)
            traces = _replayed(decoder, trials, stimulus is None, split, jobs, options)
        else:
            groups = make_groups(decoder, trials, split)
            data = groups, clean_conditions(decoder, trials, groups).listed, seconds
            scores = held_out_scores([decoder], *data, seed=0, **jobs)[0].scores
            traces = {
                index: follow_scores(own[0][0], _SCORED_SECONDS, **options)
                for index, own in scores.items()
            }
    tables = [
        _moments(record, trials.streams, decoder.target, seconds[index][0], *traces[index])
        for index, record in enumerate(trials.records)
    ]
    return _track(trials, tables)


def _streams(decoder: Any) -> bool:
    own = type(decoder).decision_function is LinearDecoder.decision_function
    return isinstance(decoder, LinearDecoder) and own


def _replayed(
    decoder: Any,
    trials: Trials,
    named: bool,
    split: str,
    jobs: dict[str, Any],
    options: dict[str, Any],
) -> dict[int, Trace]:
    """Replay each trial through a model that has not seen it."""
    origin = None
    if jobs["cache"] is not None:
        given = _weights(decoder.linear_model()) if decoder.__sklearn_is_fitted__() else None
        origin = fingerprint(trials), split, settings_key(decoder), given

    def key(own: Trials, models: Any, *settings: Any) -> object:
        return origin, own.subjects, settings

    members, listed = [], []
    for indices, own, models in _held_out_models(decoder, trials, split, jobs):
        for subject in own.subjects:
            rows = [row for row, record in enumerate(own.records) if record.subject == subject]
            members += [indices[row] for row in rows]
            who = subject if named or not decoder.__sklearn_is_fitted__() else None
            listed.append((own[rows], [models[row] for row in rows], who, options))
    results = run_jobs(_replay_listener, listed, "Replaying", key=key, **jobs)
    return dict(zip(members, (own for one in results for own in one["traces"]), strict=True))


def _replay_listener(
    trials: Trials, models: Sequence[Models], subject: str | None, options: dict[str, Any]
) -> Result:
    pairs = zip(trials.records, models, strict=True)
    return {"traces": [replay(r, trials.streams, own, subject, **options) for r, own in pairs]}


def _weights(model: LinearModel) -> object:
    """Hash all that a replay takes from a model."""
    band = settings_key(vars(model.band))
    filters = [(who, *map(np.asarray, vars(one).values())) for who, one in model.filters.items()]
    cleanings = [
        (subject, cleaning.reference, [vars(operator) for operator in cleaning.operators])
        for subject, cleaning in model.cleanings.items()
    ]
    scaling = model.scale, model.covariance
    return joblib.hash((repr(band), model.info["ch_names"], filters, scaling, cleanings))


def _held_out_models(
    decoder: Any, trials: Trials, split: str, jobs: dict[str, Any]
) -> Iterator[tuple[Sequence[int], Trials, list[Models]]]:
    """Give groups of trials with their indices, and the models that each trial is replayed by."""
    if decoder.__sklearn_is_fitted__():
        if not _overlaps_training(decoder, trials):
            yield range(len(trials)), trials, [[(0.0, decoder.linear_model())]] * len(trials)
            return
        logger.info("The decoder was fitted on these trials, so it is cross-validated")
    decoder = fix_pass_band(decoder, trials)
    for group in make_groups(decoder, trials, split):
        own, partition = group.partition.trials, group.partition
        decoder.check(own)
        models, spans = _fold_models(decoder, partition, jobs), partition.test_spans(own.sfreq)
        yield group.indices, own, [[(a / own.sfreq, models[n]) for a, _, n in s] for s in spans]


def _overlaps_training(decoder: LinearDecoder, trials: Trials) -> bool:
    """Return True if ``decoder`` was fitted on any part of ``trials``."""
    digests = set(decoder.trained_on_)
    for digest, trial in zip(compute_trial_digests(trials), trials.records, strict=True):
        # A digest does not cover the masks, by which a split holds out part of a trial.
        if digest in digests and not len(trial.masked):
            return True
    eeg = decoder.linear_model().prepare_records(trials.records)
    return has_shared_eeg(decoder.eeg_fingerprints_, compute_eeg_fingerprints(eeg))


def _fold_models(decoder: Any, partition: Partition, jobs: dict[str, Any]) -> list[LinearModel]:
    if is_fast(decoder):
        eeg = decoder.plan(partition.trials).prepare(partition.trials)
        if fitter := decoder.prepare_folds(partition, eeg=eeg, references=[None]):
            return list(thread_map(lambda fold: fitter.fit(decoder, fold)[0], partition.folds))
    plain = PlainFitter(partition, reach(decoder))
    fits = [(decoder, plain, fold) for fold in partition.folds]
    return [one.linear_model() for one in fit_all(fits, "Fitting", jobs["n_jobs"], jobs["cache"])]


def _moments(
    record: Trial,
    names: Sequence[str],
    target: str,
    contest: Contest,
    times: np.ndarray,
    probabilities: np.ndarray,
) -> pd.DataFrame:
    """Tabulate a trial's steps beside the truth."""
    n_times = len(contest.used)
    samples = (times * contest.sfreq).astype(int).clip(0, n_times - 1)
    attended = attended_stream(record, names, target, n_times, contest.sfreq)[samples]
    # A last part of a second goes with the second before it.
    counts = np.append(contest.counts, contest.counts[-1:].any())
    scored = (
        contest.used[samples]
        & counts[(times / _SCORED_SECONDS).astype(int).clip(0, len(counts) - 1)]
    )
    won, labels = winners(probabilities), np.array(names, object)
    return pd.DataFrame(
        {
            "subject": record.subject,
            "time": times,
            "attended": labels[attended],
            "decided": winners_names(probabilities, names),
            "correct": np.where(scored, won[attended, range(len(times))] / won.sum(0), np.nan),
        }
        | {f"p_{name}": row for name, row in zip(names, probabilities, strict=True)}
    )


def _track(trials: Trials, tables: Sequence[pd.DataFrame]) -> AttentionTrack:
    switches, totals = [], []
    for index, (record, table) in enumerate(zip(trials.records, tables, strict=True)):
        table.insert(1, "trial", index)
        for (time, talker), (end, _) in pairwise([*record.attention[1:], (np.inf, "")]):
            named = table["time"][table["time"].between(time, end) & (table["decided"] == talker)]
            switches.append((record.subject, index, time, talker, named.min() - time))
        decided = table["decided"].ffill()
        changed = (decided != decided.shift()) & decided.shift().notna()
        minutes = table["correct"].count() * table["time"].diff().median() / 60
        totals.append((record.subject, (changed & (table["correct"] == 0)).sum(), minutes))
    moments = pd.concat(tables, ignore_index=True)
    if moments["correct"].isna().all():
        raise ValueError("No moment has usable EEG and two talkers. Check the trials.")
    listed = pd.DataFrame(switches, columns=["subject", "trial", "time", "talker", "delay"])
    listed = listed.astype({"trial": int, "time": float, "delay": float})
    delays = listed.groupby("subject")["delay"]
    false = pd.DataFrame(totals, columns=["subject", "count", "minutes"]).groupby("subject").sum()
    summary = pd.DataFrame(
        {
            "accuracy": moments.groupby("subject")["correct"].mean(),
            "n_switches": delays.size().reindex(trials.subjects, fill_value=0),
            "n_missed": (delays.size() - delays.count()).reindex(trials.subjects, fill_value=0),
            "delay": delays.median(),
            "false_switches": false["count"],
            "false_per_minute": false["count"] / false["minutes"],
        },
        pd.Index(trials.subjects, name="subject"),
    )
    return AttentionTrack(
        with_metadata(summary.reset_index(), trials),
        with_metadata(listed, trials, "trial"),
        with_metadata(moments, trials, "trial"),
        trials.streams,
    )
