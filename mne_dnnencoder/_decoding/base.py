"""The class that any decoder of attention builds on."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._estimator import Estimator
from .._model_selection.stimulus_time import HoldOut
from .._plugins import get_plugin
from .._trials.trial import crop_trial
from .._trials.trials import Trials, as_trials, from_records
from .._trials.types import Data, Streams
from .anonymous import ask, blind_scores, checked_scores, one_for_each, shuffled_orders
from .contests import check_target, contests
from .decisions import check_windows, decision_table, window_spans

UNNAMED = "(unnamed)"  # the listener of a recording that does not come as Trials


class BaseDecoder(Estimator):
    """Build your own decoder of attention, and get our folds, noises and statistics.

    Write :meth:`fit` and :meth:`decision_function`. As in scikit-learn, ``__init__``
    only stores its parameters, and learned attributes end in an underscore. The
    attributes below may be set on your class, or be parameters.

    Attributes
    ----------
    target : str
        The attended stream, "attended" by default.
    hold_out : str | list of str | None
        Talkers whose audio is kept out of training whenever it occurs in the test data.
        By default all.
    margin : float
        Seconds of speech around a sample that the decoder depends on: its longest lag
        plus its memory. Training stays that far from what is tested. By default 1, or
        your ``tmin`` or ``tmax`` if that is longer.
    within_trials : bool
        Set it to False if one part of a trial must not train what another part tests,
        as for a decoder that could recognise a trial by its EEG alone.
    max_folds : int | None
        Set it to leave a listener's trials out in at most so many groups, if fits are slow.
        By default each trial is left out alone.
    borrows : bool
        Set it to True to be fitted on all listeners at once, bad channels included,
        even when each listener's own data may be used.

    See Also
    --------
    evaluate_attention : Cross-validate any decoder.
    check_plugin : Test a decoder against this protocol.

    Examples
    --------
    >>> class Loudest(dnn.BaseDecoder):
    ...     def fit(self, trials):
    ...         return self
    ...
    ...     def decision_function(self, trials, *, window):
    ...         size = round(window * trials.sfreq)
    ...         talkers = [np.vstack(list(own.values())) for own in trials.get_features()]
    ...         return [x.reshape(len(x), -1, size).mean(2) for x in talkers]
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=4, kind="feature")
    >>> len(dnn.evaluate_attention(Loudest(), trials, windows=[10]))
    36
    """

    _file_kind = "decoder"
    target: str = "attended"
    hold_out: HoldOut = None
    margin: float = 1.0
    within_trials: bool = True
    max_folds: int | None = None
    borrows: bool = False

    def fit(self, trials: Trials) -> Self:
        """Learn from trials in which the attended talker is known.

        Parameters
        ----------
        trials : Trials
            The training data. ``get_data`` gives NaN where EEG is BAD or held out.

        Returns
        -------
        self : BaseDecoder
            The fitted decoder.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit(trials).")

    def decision_function(self, trials: Trials, *, window: float) -> list[np.ndarray]:
        """Score each talker in each window. The highest score wins.

        Parameters
        ----------
        trials : Trials
            The test data, with talkers of any name and order. ``get_data`` gives NaN
            where EEG is BAD or not tested, which may be a part of a window. Score such
            a window on the rest.
        window : float
            The length in seconds of windows that follow each other from a trial's start.

        Returns
        -------
        scores : list of array, shape (n_streams, n_windows)
            For each trial, in the order of ``trials.streams``. NaN is no score.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define decision_function(trials, *, window)."
        )

    def slide(self, trials: Trials, *, window: float, step: float) -> list[np.ndarray]:
        """Score each talker in overlapping windows.

        Parameters
        ----------
        trials : Trials
            As for :meth:`decision_function`, which is called on later and later starts.
        window : float
            The length of a window in seconds, a multiple of ``step``.
        step : float
            Seconds from one window to the next.

        Returns
        -------
        scores : list of array, shape (n_streams, n_windows)
            For each trial, in the order of ``trials.streams``.
        """
        n_starts = round(window / step)
        if not math.isclose(n_starts * step, window):
            raise ValueError(f"A window of {window} s must be a multiple of the step, {step} s.")
        counts = [len(window_spans(r.n_times / r.sfreq, window, step)) for r in trials.records]
        scores = [np.full((len(trials.streams), count), np.nan) for count in counts]
        for first in range(min(n_starts, max(counts))):
            start = round(first * step * trials.sfreq)
            long = {i: r for i, r in enumerate(trials.records) if counts[i] > first}
            later = from_records([crop_trial(r, start, r.n_times) for r in long.values()])
            given = one_for_each(self, self.decision_function(later, window=window), len(long))
            for index, values in zip(long, given, strict=True):
                own = scores[index][:, first::n_starts]
                own[:] = checked_scores(self, values, own.shape)
        return scores

    def check(self, trials: Trials) -> None:
        """Refuse parameters that do not suit the trials, before any long work.

        Parameters
        ----------
        trials : Trials
            The data that the decoder is about to be fitted on.
        """
        check_target(trials, self.target)

    def predict(
        self,
        inst: Data,
        candidates: Streams | None = None,
        *,
        window: float | None = None,
        step: float | None = None,
    ) -> pd.DataFrame:
        """Tell who is attended, window by window.

        Parameters
        ----------
        inst : Raw | Epochs | Trials | list
            EEG with the decoder's channels. Built-in decoders clean it as in training.
        candidates : dict | list of dict | None
            Two or more talkers by any names, where ``inst`` is not Trials.
        window : float | None
            The length of a window in seconds; by default each whole trial.
        step : float | None
            Seconds from one window to the next; by default they do not overlap.

        Returns
        -------
        table : DataFrame
            Each window's ``trial``, ``start`` in seconds, the name of the ``attended``
            talker, and the score ``r_<name>`` of each talker who is heard in it.
            ``attended`` is missing in a tie, and where most of a window is BAD.
        """
        trials = self._to_decide(inst, candidates, window, step)
        laid_out = [own[0] for own in contests(trials, None, [window], step)]
        tables = [
            decision_table(contest.among_candidates(scores), trials.streams, contest.spans[:, 0])
            for contest, scores in zip(laid_out, ask(self, trials.records, laid_out), strict=True)
        ]
        table = pd.concat(tables, keys=range(len(tables)), names=["trial"])
        return table.reset_index("trial").reset_index(drop=True)

    def score(
        self, trials: Data, stimulus: Streams | None = None, *, window: float | None = None
    ) -> float:
        """Give the share of windows in which the attended talker wins.

        Parameters
        ----------
        trials : Trials | Raw | Epochs | list
            The data. :func:`evaluate_attention` sees to holding them out.
        stimulus : dict | list of dict | None
            The streams, where ``trials`` is not Trials.
        window : float | None
            The length of disjoint windows in seconds; by default each whole trial.

        Returns
        -------
        accuracy : float
            Between 0 and 1. A tie of two counts half. Windows without a rival are left out.
        """
        trials = self._to_decide(trials, stimulus, window, None)
        check_target(trials, self.target)
        laid_out = contests(trials, self.target, [window])
        firsts = [own[0] for own in laid_out]
        orders = shuffled_orders(firsts, len(trials.streams), np.random.default_rng(0))
        scores = blind_scores(self, trials.records, trials.streams, laid_out, orders)
        credit = np.hstack([c.credit(own[0]) for c, own in zip(firsts, scores, strict=True)])
        if np.isnan(credit).all():
            raise ValueError("No window has usable EEG and two talkers. Check the trials.")
        return float(np.nanmean(credit))

    def _to_decide(
        self, inst: Data, streams: Streams | None, window: float | None, step: float | None
    ) -> Trials:
        check_is_fitted(self)
        trials = as_trials(inst, streams)
        check_windows(trials, [window], step)
        if streams is None:
            return trials
        return from_records([replace(record, subject=UNNAMED) for record in trials.records])


def reach(decoder: BaseDecoder) -> tuple[float, float]:
    """Give how many seconds back and ahead a decoder's training samples have heard."""
    lags = (abs(getattr(decoder, name, None) or 0) for name in ("tmin", "tmax"))
    seconds = float(max(decoder.margin, *lags))
    return seconds, seconds


def get_decoder(decoder: BaseDecoder | type[BaseDecoder] | str) -> BaseDecoder:
    """Give the decoder that a plugin's name, a class or the user's own object stands for."""
    found = get_plugin("decoders", decoder)
    if isinstance(found, type) and issubclass(found, BaseDecoder):
        found = found()
    if not isinstance(found, BaseDecoder):
        raise TypeError(
            'Pass a decoder first, such as AttentionDecoder(), the name "cca", or your own '
            f"subclass of BaseDecoder. Got {type(found).__name__}."
        )
    return found
