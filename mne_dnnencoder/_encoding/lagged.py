"""Our own encoders: a front end that turns inputs into features, under one linear readout."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import mne
import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._jobs import uses_workers
from .._messages import Verbose, require
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition
from .._numerics.covariance import lag_range
from .._numerics.signals import window
from .._numerics.threads import single_blas_thread
from .._stimuli.predictors import Lag, lag_limits, lag_span, named_features
from .._stimuli.stacking import Predictor, predictors_of, stack_features
from .._stimuli.stimulus import check_streams
from .._stimuli.talkers import as_talker
from .._trials.alignment import naming
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Streams
from .bands import Bands
from .base import BaseEncoder
from .inputs import InputStatistics, describe_inputs
from .preparation import StudyFitter, reduces, scales_by_block, study_for, training_partition
from .readout import Grid, Readout, intercept_of
from .study import Study, rows_of_copies
from .training_set import TrainingSet, training_set

_MOST_UNSMOOTHED = 1200  # regressors; with more, a bypassed network tries smooth priors only
_MARGIN_SECONDS, _MAX_MARGIN_SECONDS = 0.05, 1.0


class LaggedEncoder(BaseEncoder):
    """A model from the streams' features to EEG, which trains on a `Study`.

    A subclass gives the front end (`transform`), trains it with the readout (`_train`),
    and says how it stores and applies the readout's kernel.
    """

    tmin: Lag
    tmax: Lag
    margin: str | float = "auto"
    verbose: Verbose
    loss: ClassVar[str]  # "squared" or "log-cosh"
    predictors_: Sequence[Predictor] = ()  # empty in files of 0.1.0
    bypass_: bool = False  # whether the readout also reads the inputs themselves
    front_rows_: np.ndarray | None = None  # the inputs of the front end, if not all
    # What `fit_listeners` sets, and all other models leave as it is here:
    shared_scale_: np.ndarray | None = None  # the mean and SD by which all streams are scaled
    unheard_: Sequence[str] = ()
    readout_: Readout | None = None

    def fit(self, trials: Data, stimulus: Streams | None = None) -> Self:
        """Fit the model, pooling all listeners.

        Parameters
        ----------
        trials : Trials | Raw | Epochs | list
            The data, best after :func:`preprocess`.
        stimulus : dict | list of dict | None
            The streams, where ``trials`` is not Trials.

        Returns
        -------
        self : encoder
            The fitted model.
        """
        self.check_parameters()
        with mne.use_log_level(self.verbose):
            partition = training_partition(as_trials(trials, stimulus), self.hold_out)
            study = study_for(self, partition)
            return self.fit_study(study, self.summarize(study), partition.folds[0])

    def predict(  # type: ignore[override]
        self, stimulus: Streams | Trials | Sequence[Trials]
    ) -> mne.io.RawArray | list[mne.io.RawArray]:
        """Predict the EEG.

        Parameters
        ----------
        stimulus : dict | list of dict | Trials
            The streams by name. Bare arrays are at the model's rate. Before their
            start, streams are taken to rest at their training mean.

        Returns
        -------
        raw : Raw | list of Raw
            The prediction in volts; a list for a list or for Trials.
        """
        check_is_fitted(self)
        if isinstance(stimulus, list | tuple):
            found = [self.predict(one) for one in stimulus]
            return [raw for own in found for raw in (own if isinstance(own, list) else [own])]
        if not isinstance(stimulus, Trials):
            return self._predict_streams(stimulus)
        raws = []
        for record in stimulus.records:
            with naming(record.label):
                n_times = round(record.n_times * self.info_["sfreq"] / record.sfreq)
                raws.append(self._as_raw(model_inputs(self, record.streams, n_times)))
        return raws

    @property
    def streams_(self) -> list[str]:
        """The names of the streams that the model has a response to."""
        return [name for name in self.bands_ if name not in self.unheard_]

    @property
    def components_(self) -> dict[str, np.ndarray]:
        """For each reduced predictor, its components, shape (n_components, n_rows)."""
        return {p.name: p.components for p in self.predictors_ if p.components is not None}

    @property
    def memoryless(self) -> bool:
        """Whether each lag's contribution depends on one input sample alone."""
        return True

    @property
    def stops_early(self) -> bool:
        """Whether training keeps validation data aside, to decide when to stop."""
        return False

    @property
    def has_readout(self) -> bool:
        """Whether the output layer is a regularised linear readout, which other EEG can share."""
        return True

    @property
    def margin_seconds(self) -> float:
        """Seconds of lags that are fitted beyond ``tmin`` and ``tmax``, and then cropped."""
        if not isinstance(self.margin, str):
            return float(self.margin)
        # In a window from 0, the first lags also predict the response that filters spread before 0.
        has_baseline = lag_span(self.feature, tmin=self.tmin, tmax=self.tmax)[0] < 0
        return _MARGIN_SECONDS if self._tunes_readout and has_baseline else 0.0

    def check_parameters(self) -> None:
        """Refuse parameters that cannot work. It is called before any long work."""
        super().check_parameters()
        is_seconds = isinstance(self.margin, Real) and 0 <= self.margin <= _MAX_MARGIN_SECONDS
        if not (is_seconds or self.margin == "auto"):
            raise ValueError(
                f'margin must be "auto" or between 0 and {_MAX_MARGIN_SECONDS:g} s, '
                f"got {self.margin!r}."
            )

    def respond(self, inputs: np.ndarray, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Predict from features that are already stacked.

        Parameters
        ----------
        inputs : array, shape (n_inputs, n_times)
            The bands of each stream in the order of ``bands_``, in the feature's units.
        start, stop : int
            The samples to predict, by default all. The others are their context.

        Returns
        -------
        eeg : array, shape (n_channels, stop - start)
            In volts.
        """
        return self._predict_scaled(inputs, start, stop) * self.volts_[:, None]

    def lag_responses(self, points: np.ndarray) -> np.ndarray:
        """Give what one input sample adds to the EEG at each lag.

        Parameters
        ----------
        points : array, shape (n_inputs, n_points)
            Input values in the feature's units.

        Returns
        -------
        responses : array, shape (n_points, n_channels, n_lags)
            In volts, up to a constant for each channel and lag.
        """
        return self._lag_table(self._standardise(points)) * self.volts_[:, None]

    def transform(self, inputs: np.ndarray) -> np.ndarray:
        """Give what the front end makes of the inputs, which the readout then sums over lags.

        Parameters
        ----------
        inputs : array, shape (n_inputs, n_times)
            As for :meth:`respond`.

        Returns
        -------
        features : array, shape (n_features, n_times)
            Without units.
        """
        return self._standardise(inputs)

    # The methods from here on are for cross-validations and tests, not for users.

    def copy_with_margin(self) -> Self:
        """Return an unfitted copy with a margin at any ``tmin``, for responses to compare."""
        encoder = clone(self)
        if isinstance(self.margin, str) and self._tunes_readout:
            encoder.margin = _MARGIN_SECONDS
        return encoder

    def prepare_folds(
        self,
        partition: Partition,
        *,
        study: Study | None = None,
        also: Sequence[str] = (),
        n_jobs: int | None = 1,
    ) -> StudyFitter | None:
        """Do the work that all folds share: the fast hook of the evaluation loop.

        It pools the EEG ``also`` for other losses, so that a baseline can take the ``study``.
        """
        if partition.by not in ("time", "paper"):  # pooled EEG cannot be split otherwise
            return None
        if study is None and reduces(self, partition.trials):
            return None  # each fold has components of its own
        if study is None:
            recorded = study_for(self, partition, also=also)
            study = recorded.portable() if n_jobs != 1 and uses_workers(n_jobs) else recorded
        return StudyFitter(study, self.summarize(study, shared=True))

    def summarize(self, study: Study, shared: bool = False) -> Any:
        """Work out from a study what its fits need; more, if it is ``shared`` by several."""
        raise NotImplementedError

    @single_blas_thread()
    def fit_study(self, study: Study, summary: Any, fold: Fold) -> Self:
        """Fit the front end and the readout on one fold."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        training = fold.before_stopping() if self.stops_early else fold
        spans = study.spans() if scales_by_block(self) else study.spans(training.trains_on)
        self._describe(study.bands, describe_inputs(spans, study.bands))
        self.predictors_ = tuple(study.predictors)
        self.info_, self.lags_, self.volts_ = study.info.copy(), study.lags, study.volts
        self._train(study, summary, fold)
        return self

    def tuning_set(self, study: Study, summary: Any, fold: Fold) -> TrainingSet:
        """Give statistics of the fitted front end's features, exact enough to tune on."""
        return self._training_set(study, fold)

    @single_blas_thread()
    def with_other_eeg(self, study: Study, fold: Fold) -> Self:
        """Pass another study's EEG through this model's front end and penalties."""
        assert self.readout_ is not None
        data = self._training_set(study, fold, tune=False)
        kernel = self.readout_.solve(data.whole)
        intercept = intercept_of(kernel, data.total)
        model = self.with_kernel(study.info, study.volts, self.readout_, kernel, intercept)
        model.predictors_ = tuple(study.predictors)
        return model

    def with_kernel(
        self,
        info: mne.Info,
        volts: np.ndarray,
        readout: Readout,
        kernel: np.ndarray,
        intercept: np.ndarray,
    ) -> Self:
        """Copy the model, with another kernel of shape (n_lags, n_features, n_channels)."""
        model = copy.copy(self)
        model.info_, model.volts_, model.readout_ = info.copy(), volts, readout
        model._set_kernel(kernel, intercept)
        return model

    def for_streams(self, bands: Mapping[str, int], statistics: InputStatistics) -> Self:
        """Copy a model of one talker, so that its front end serves each of several."""
        model = copy.copy(self)
        model._describe(bands, statistics)
        model.predictors_ = tuple(p._replace(stream=s) for s in bands for p in self.predictors_)
        model.shared_scale_ = np.tile([self.input_mean_, self.input_sd_], len(bands))
        return model

    def _describe(self, bands: Mapping[str, int], statistics: InputStatistics) -> None:
        self.bands_ = dict(bands)
        self.input_mean_, self.input_sd_, self.input_percentiles_ = statistics

    def _bands(self, inputs: np.ndarray, choices: Mapping[str, np.ndarray] | None = None) -> Bands:
        """Give each predictor its lags and a penalty, which all streams share.

        ``inputs`` tells which input each feature comes from. Those of a front end (-1) form
        a last band, at the lags of the predictors that it sees.
        """
        limits = lag_limits(self.feature, self.tmin, self.tmax)
        sfreq, names = self.info_["sfreq"], list(limits)
        windows = [np.isin(self.lags_, lag_range(*own, sfreq)) for own in limits.values()]
        owners = [names.index(p.name) for p in self.predictors_ for _ in range(p.n_rows)]
        seen = owners if self.front_rows_ is None else np.take(owners, self.front_rows_)
        windows.append(np.logical_and.reduce(np.take(windows, seen, 0)))
        owner = np.append(owners, len(names))[inputs]
        options = [(choices or {}).get(name, np.zeros(0)) for name in names]
        options += [np.zeros(0)] * bool((inputs < 0).any())
        return Bands(owner, np.transpose(windows)[:, owner], tuple(options))

    def _front_inputs(self, z: np.ndarray) -> np.ndarray:
        """Give what the front end sees. Mixed with the sound, words could not be told from it."""
        return (
            z if self.front_rows_ is None else rows_of_copies(z, self.front_rows_, self._n_copies)
        )

    def _front_statistics(self) -> InputStatistics:
        whole = self.input_mean_, self.input_sd_, self.input_percentiles_
        rows = slice(None) if self.front_rows_ is None else self.front_rows_
        return InputStatistics(*(own[rows] for own in whole))

    def _standardise_front(self, inputs: np.ndarray) -> np.ndarray:
        mean, sd, _ = self._front_statistics()
        return (inputs - mean[:, None]) / sd[:, None]

    @property
    def _n_copies(self) -> int:
        return 1 if self.shared_scale_ is None else len(self.bands_)

    def _beside_inputs(self, features: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Follow the features of each copy of the front end by its inputs, if they bypass it."""
        if not self.bypass_:
            return features
        pairs = zip(*(np.split(own, self._n_copies) for own in (features, z)), strict=True)
        return np.vstack([part for pair in pairs for part in pair], dtype=features.dtype)

    def _with_bypass(self, grid: Grid, n_features: int) -> Grid:
        """Give the front end's features and each bypassing predictor a band of their own.

        A front end makes few features, so alone it would cap the rank of the response.
        """
        if not self.bypass_:
            return grid
        n_inputs = len(self.input_mean_)
        inputs = np.arange(n_inputs - n_features, n_inputs).clip(-1)
        taper = 1.0 if grid.taper is None else np.where(inputs < 0, grid.taper[:, None], 1)
        if n_features * len(self.lags_) > _MOST_UNSMOOTHED:
            grid = replace(grid, widths=grid.widths[len(grid.widths) // 2 :])
        return replace(grid, taper=None, bands=replace(self._bands(inputs), taper=taper))

    @property
    def _tunes_readout(self) -> bool:
        return self.has_readout

    @property
    def _has_several_predictors(self) -> bool:
        return len(named_features(self.feature)) > 1

    def _training_set(self, study: Study, fold: Fold, tune: bool = True) -> TrainingSet:
        return training_set(study.moments(self.loss, self.transform, fold.inner_tag), tune)

    def _train(self, study: Study, summary: Any, fold: Fold) -> None:
        raise NotImplementedError

    def _set_kernel(self, kernel: np.ndarray, intercept: np.ndarray) -> None:
        raise NotImplementedError

    def _forward(self, z: np.ndarray) -> np.ndarray:
        """Map standardised inputs to scaled EEG, whose last samples are of use."""
        raise NotImplementedError

    def _lag_table(self, z: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    @property
    def _scale(self) -> Any:
        """The mean and SD that standardise each input."""
        own = self.input_mean_, self.input_sd_
        return own if self.shared_scale_ is None else self.shared_scale_

    def _standardise(self, inputs: np.ndarray) -> np.ndarray:
        mean, sd = self._scale
        return (inputs - mean[:, None]) / sd[:, None]

    def _predict_scaled(
        self, inputs: np.ndarray, start: int = 0, stop: int | None = None
    ) -> np.ndarray:
        """Predict a span of samples, with the rest of ``inputs`` as its context."""
        stop = inputs.shape[1] if stop is None else stop
        first, last = start - self.lags_[-1], stop - self.lags_[0]
        begin = max(first, 0) if self.memoryless else 0
        z = self._standardise(inputs[:, begin : max(last, begin)])
        padded = window(z, min(first - begin, 0), last - begin)
        return self._forward(padded)[:, start - stop :]

    def _predict_streams(self, streams: Any) -> mne.io.RawArray:
        check_streams(streams)
        require(list(self.bands_), list(streams), "streams")
        sfreq = self.info_["sfreq"]
        opened = {name: as_talker(streams[name], sfreq) for name in self.bands_}
        ends = {name: stimulus.end for name, stimulus in opened.items()}
        bare = [ends[name] for name in ends if isinstance(streams[name], np.ndarray | list)]
        if bare and np.ptp(bare) * sfreq > 2.01:
            raise ValueError(
                f"The streams' lengths in seconds differ: {ends}. Crop them to one "
                "length, or place them with Stimulus(array, delay=...)."
            )
        return self._as_raw(model_inputs(self, opened, round(min(ends.values()) * sfreq)))

    def _as_raw(self, inputs: np.ndarray) -> mne.io.RawArray:
        return mne.io.RawArray(self.respond(inputs), self.info_.copy(), verbose="error")


def model_inputs(model: Any, streams: Mapping[str, Any], n_times: int) -> np.ndarray:
    """Stack the features of opened streams as a fitted model takes them."""
    require(list(model.bands_), list(streams), "streams")
    sfreq = model.info_["sfreq"]
    return stack_features(streams, predictors_of(model), model.feature, sfreq, n_times)
