"""Find how few channels a decoder needs, without choosing them on its test data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import mne
import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.base import clone

from .._decoding.base import BaseDecoder, get_decoder
from .._decoding.contests import check_target, contests
from .._decoding.decisions import check_windows
from .._decoding.decoder import AttentionDecoder
from .._messages import Verbose, check_count
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition, Reach
from .._numerics.ridge import mean_variance
from .._numerics.threads import limited_threads, thread_map
from .._storage import PathLike
from .._trials.metadata import with_metadata
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Streams
from .attention import seeded
from .conditions import Conditions
from .decoder_splits import fix_pass_band, make_groups
from .window_scores import held_out_scores, listener_means

_ALPHA = 0.1
_SHARED = ("feature", "sfreq", "l_freq", "h_freq")

type Rankings = Mapping[tuple[str, Fold | None], list[str]]  # by a group's first listener and fold


def select_channels(
    decoder: BaseDecoder | str,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    n_channels: Iterable[int] | int,
    window: float | None = None,
    split: str = "trial",
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> pd.DataFrame:
    """Find the best few channels, and how well the decoder does on so few.

    The channel that a least-squares reconstruction misses least is dropped, again and
    again. Each fold does that on its own training data, so the accuracy is that of new data.

    Parameters
    ----------
    decoder : BaseDecoder | str
        Any decoder, or a plugin's name. It is refitted for each fold, and not changed.
    trials : Trials | Raw | Epochs | list
        The data. One talker is enough for ``r_attended``. The channels keep their
        reference, so for a device with few electrodes avoid the average of all.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    n_channels : int | list of int
        The numbers of channels to try.
    window : float | None
        The decision window in seconds; by default each whole trial.
    split : "trial" | "listener" | "paper"
        As in :func:`evaluate_attention`. "listener" finds one set for everyone. Otherwise
        each listener gets their own, and borrows no data. Trials are left out in up to ten groups.
    n_jobs : int | None
        How many cores are used, as in joblib.
    cache : path-like | None
        A folder that keeps each finished listener or fold, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    table : DataFrame
        By ``subject`` and ``n_channels``: the held-out ``accuracy`` and ``r_attended``, the
        ``channels`` to use, chosen on all the data and best first, and the listener's metadata.

    See Also
    --------
    Trials.pick : Keep those channels.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=8, kind="feature", rng=0)
    >>> table = dnn.select_channels(dnn.AttentionDecoder(), trials, n_channels=[2, 4])
    >>> trials.pick(table["channels"][0]).info["nchan"]
    2
    """
    (decoder, seed), trials = seeded(get_decoder(decoder), 0), as_trials(trials, stimulus)
    decoder = fix_pass_band(decoder, trials)
    check_target(trials, decoder.target)
    check_windows(trials, [window], rivals=False)
    counts: list[Any] = list(dict.fromkeys(n_channels if np.iterable(n_channels) else [n_channels]))
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        groups = make_groups(decoder, trials, split, lend=False, few_folds=True)
        for own in (group.partition.trials for group in groups):
            decoder.check(own)
            for count in counts or [None]:
                check_count("n_channels", count)
                if count > len(own.ch_names):
                    raise ValueError(
                        f"n_channels={count}, but sub-{own.subjects[0]} has only "
                        f"{len(own.ch_names)} good channels."
                    )
        rankings = {
            k: v for group in groups for k, v in _rankings(decoder, group.partition).items()
        }
        owners = {
            who: g.partition.trials.subjects[0]
            for g in groups
            for who in g.partition.trials.subjects
        }
        laid_out = contests(trials, decoder.target, [window])
        data = groups, Conditions(trials, None, trials.streams).listed, laid_out
        rows = []
        for count in counts:
            options: dict[str, Any] = {"seed": seed, "n_jobs": n_jobs, "cache": cache}
            plain = _Picking(rankings, count)
            (held_out,) = held_out_scores([decoder], *data, plain=plain, **options)
            credits = pd.concat(
                pd.Series(credit, [trials.records[index].subject] * len(credit))
                for index, own in held_out.scores.items()
                for credit in [laid_out[index][0].credit(own[0][0])]
            )
            accuracies = credits.groupby(level=0).mean()
            rows += [
                (who, count, accuracies.get(who, np.nan), r[0], rankings[owners[who], None][:count])
                for who, r in listener_means(trials, held_out, laid_out).items()
            ]
    rows.sort(key=lambda row: trials.subjects.index(row[0]))
    columns = ["subject", "n_channels", "accuracy", "r_attended", "channels"]
    return with_metadata(pd.DataFrame(rows, columns=columns), trials)


def _rankings(decoder: BaseDecoder, partition: Partition) -> Rankings:
    """Rank the channels on each fold's training data, and on all the data."""
    trials, settings = partition.trials, decoder.get_params(deep=False)
    shared = {name: settings[name] for name in _SHARED if name in settings}
    if isinstance(decoder, AttentionDecoder):
        shared |= {"tmin": decoder.tmin, "tmax": decoder.tmax}
    ranker = AttentionDecoder(alpha=_ALPHA, target=decoder.target, **shared)
    ranker.check(trials)
    folds = ranker.prepare_folds(
        partition, eeg=ranker.plan(trials).prepare(trials), references=[None]
    )
    assert folds is not None  # one penalty needs no tuning
    # The elimination costs the cube of the lags, and the pass band needs only some of them.
    step = max(int(folds.plan.band.sfreq / 2 / (folds.plan.band.h_freq or np.inf)), 1)

    def rank(fold: Fold | None) -> list[str]:
        gram = folds.regression.training(fold or Fold(1))
        rows = np.arange(gram.moments.x_sum.size).reshape(-1, len(trials.ch_names))[::step].ravel()
        matrix, cross = gram.matrix()[np.ix_(rows, rows)], gram.moments.centred_cross()[rows]
        order = _by_utility(matrix, cross, len(trials.ch_names))
        return [trials.ch_names[index] for index in order]

    listed = [*partition.folds, None]
    keys = ((trials.subjects[0], fold) for fold in listed)
    return dict(zip(keys, thread_map(rank, listed), strict=True))


def _by_utility(gram: np.ndarray, cross: np.ndarray, n_channels: int) -> list[int]:
    """Order channels by backward elimination, the last to go first. Regressors are lag first."""
    variances = np.where(gram.diagonal() > 0, gram.diagonal(), mean_variance(gram))
    scale = 1 / np.sqrt(variances)
    inverse = linalg.inv(gram * scale * scale[:, None] + _ALPHA * np.eye(len(gram)))
    weights = inverse @ (cross * scale[:, None])
    left, dropped = list(range(n_channels)), []
    while left:
        rows = np.arange(len(inverse)).reshape(-1, len(left)).T
        # Dropping a channel and refitting raises the squared error by w' inv(block) w.
        steps = np.linalg.solve(inverse[rows[:, :, None], rows[:, None]], weights[rows])
        worst = int((steps * weights[rows]).sum((1, 2)).argmin())
        gone, kept = rows[worst], np.delete(rows, worst, 0).T.ravel()
        coupling = inverse[np.ix_(kept, gone)]
        weights = weights[kept] - coupling @ steps[worst]
        update = coupling @ np.linalg.solve(inverse[np.ix_(gone, gone)], coupling.T)
        inverse = inverse[np.ix_(kept, kept)] - update
        dropped.append(left.pop(worst))
    return dropped[::-1]


@dataclass(frozen=True)
class _Picking:
    """Makes the fitter of each group."""

    rankings: Rankings = field(repr=False)  # they follow from the data
    count: int

    def __call__(self, partition: Partition, reach: Reach) -> _PickingFitter:
        return _PickingFitter(self.rankings, self.count, partition, reach)


@dataclass(frozen=True, eq=False)
class _PickingFitter:
    """Fits on the channels that a fold's training data rank highest."""

    rankings: Rankings
    count: int
    partition: Partition
    reach: Reach

    def fit(self, estimator: BaseDecoder, fold: Fold) -> _OnChannels:
        best = self.rankings[self.partition.trials.subjects[0], fold][: self.count]
        model = clone(estimator)
        model.fit(self.partition.train(fold, self.reach).pick(best))
        return _OnChannels(model, best)


@dataclass(frozen=True)
class _OnChannels:
    decoder: BaseDecoder
    channels: list[str]

    def decision_function(self, trials: Trials, *, window: float) -> list[np.ndarray]:
        return self.decoder.decision_function(trials.pick(self.channels), window=window)
