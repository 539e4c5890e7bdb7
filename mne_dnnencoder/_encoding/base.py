"""The class from which every encoder derives, ours or the user's."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import mne
import numpy as np

from .._estimator import Estimator
from .._model_selection.partition import Reach
from .._model_selection.stimulus_time import HoldOut
from .._numerics.correlation import correlation
from .._numerics.covariance import lag_range
from .._stimuli.predictors import Features, Lag, lag_limits, lag_span
from .._trials.trials import Trials, as_trials, from_records
from .._trials.types import Data, Streams
from .scoring import check_predictions, masked_sums, predicted_data, scored_eeg

_UNKNOWN_REACH = (1.0, 1.0)


class BaseEncoder(Estimator):
    """Give your own model of the EEG our folds, baseline, control and figures.

    Write ``fit`` and ``predict``. As in scikit-learn, ``__init__`` only stores its
    parameters, and what is learned ends in an underscore. If your model has parameters or
    attributes with the names below, our cross-validation follows them.

    Attributes
    ----------
    tmin, tmax : float
        The first and last lag in seconds. Stimulus within that reach of the test data is
        kept out of training. Without them, one second is kept out on either side.
    memory : float
        For how many further seconds back the model remembers the stimulus.
    feature : str | Feature | list | dict
        What the ridge baseline beside your model gets to see.
    hold_out : str | list of str | None
        As in :class:`StimulusSplit`.

    See Also
    --------
    cross_validate_encoder : Fit and score any encoder, with ridge beside it.
    BaseDecoder : The same for decoders.

    Examples
    --------
    >>> class Echo(dnn.BaseEncoder):
    ...     def fit(self, trials):
    ...         self.info_ = trials.info
    ...         return self
    ...
    ...     def predict(self, trials):
    ...         late = [np.roll(own["attended"], 22) for own in trials.get_features()]
    ...         return [mne.io.RawArray(x.repeat(4, 0), self.info_) for x in late]
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=4, kind="feature", rng=0)
    >>> sorted(set(dnn.cross_validate_encoder(Echo(), trials).scores["model"]))
    ['Echo', 'ridge']
    """

    _file_kind = "encoder"
    feature: Features = "envelope"
    hold_out: HoldOut = None

    def fit(self, trials: Trials) -> Self:
        """Learn from the trials.

        Parameters
        ----------
        trials : Trials
            The training data. Skip the samples where ``trials.get_data()`` is NaN, which
            are BAD or masked by the split.

        Returns
        -------
        self : encoder
            The fitted model.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit(trials).")

    def predict(self, trials: Trials) -> list[mne.io.RawArray]:
        """Predict the EEG from ``trials.get_features()``.

        Parameters
        ----------
        trials : Trials
            The stimuli. When a model is scored, all their EEG is masked.

        Returns
        -------
        raws : list of Raw
            For each trial, the prediction of all its samples, in volts.
        """
        raise NotImplementedError(f"{type(self).__name__} must define predict(trials).")

    def score(self, trials: Data, stimulus: Streams | None = None) -> float:
        """Tell how well the model predicts the EEG, outside BAD spans.

        Parameters
        ----------
        trials : Trials | Raw | Epochs | list
            Data at the model's rate. The score is held out only if their stimulus
            was not trained on; :func:`cross_validate_encoder` sees to that.
        stimulus : dict | list of dict | None
            The streams, where ``trials`` is not Trials.

        Returns
        -------
        r : float
            Pearson's r over each listener's samples, averaged over listeners and
            channels. Bad and flat channels are left out.
        """
        trials = as_trials(trials, stimulus)
        lags, names = scored_lags(self, trials.sfreq), trials.ch_names
        sums: dict[str, Any] = defaultdict(float)
        for index, record in enumerate(trials.records):
            (raw,) = blind_predictions(self, trials[index])
            eeg, mask = scored_eeg(record, names, lags)
            sums[record.subject] += masked_sums(predicted_data(raw, names, mask), eeg, mask)
        scores = np.array([correlation(own) for own in sums.values()])
        if np.isnan(scores).all():
            raise ValueError(
                "Nothing can be scored: the data are flat, BAD or shorter than the lags."
            )
        return float(np.nanmean(scores))

    def check_parameters(self) -> None:
        """Refuse parameters that cannot work. It is called before any long work."""
        lag_limits(self.feature, **declared_lags(self))


def declared_lags(encoder: BaseEncoder) -> dict[str, Lag]:
    """Give the ``tmin`` and ``tmax`` that an encoder has."""
    return {name: getattr(encoder, name) for name in ("tmin", "tmax") if hasattr(encoder, name)}


def scored_lags(encoder: BaseEncoder, sfreq: float) -> np.ndarray:
    """Give the lags that must stay within a trial for a sample to be scored."""
    return lag_range(*lag_span(encoder.feature, **declared_lags(encoder)), sfreq)


def reach_of(encoder: BaseEncoder, sfreq: float) -> Reach:
    """Return how many seconds back and ahead a training sample depends on the stimulus."""
    lags = scored_lags(encoder, sfreq)
    declared = "tmax" in declared_lags(encoder)
    back, ahead = (lags[-1] / sfreq, -lags[0] / sfreq) if declared else _UNKNOWN_REACH
    margin = count_margin_lags(encoder, sfreq) / sfreq
    return float(back + margin + getattr(encoder, "memory", 0.0)), float(ahead + margin)


def count_margin_lags(encoder: BaseEncoder, sfreq: float) -> int:
    """Return the number of lags that are fitted beyond each end of the lag window."""
    return int(np.ceil(getattr(encoder, "margin_seconds", 0.0) * sfreq - 1e-9))


def blind_predictions(model: BaseEncoder, trials: Trials) -> list[mne.io.BaseRaw]:
    """Call a model's ``predict`` on trials whose EEG it cannot see."""
    everything = np.array([[0, np.inf]])
    records = [replace(record, masked=everything, placement=None) for record in trials.records]
    raws = model.predict(from_records(records, trials.metadata, trials.history))
    return check_predictions(raws, trials, model)
