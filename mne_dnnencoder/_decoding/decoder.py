"""The least-squares attention decoder."""

from collections.abc import Sequence
from typing import Self

import mne
import numpy as np
import pandas as pd

from .._messages import Verbose, check_alpha, check_choice
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition, inherited_partition, tuning_partition
from .._model_selection.stimulus_time import HoldOut
from .._numerics.covariance import check_regressors
from .._plugins import get_plugin
from .._stimuli.noises import Noise
from .._stimuli.predictors import Features
from .._stimuli.stimulus import Stimulus
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Seed, Streams
from .base import UNNAMED, reach
from .canonical import Layout
from .cells import Cells
from .contests import check_target
from .filters import LinearModel
from .linear import (
    LinearDecoder,
    Plan,
    check_varies,
    compute_good_fractions,
    has_bad_channels,
    resolve_inputs,
    typical_scale,
)
from .pass_band import Cutoff, PassBand
from .references import (
    References,
    by_role,
    check_audio,
    clean_references,
    noisy_references,
    scenes_of,
)
from .regression import InnerFolds, Regression, RegressionFolds, backward_filters
from .signals import EEG, Band

_ALPHAS = 10.0 ** np.arange(-5, 3)
_N_STRETCHES = 5
_USUAL_R = 0.1  # for files that do not hold their decoder's own


class AttentionDecoder(LinearDecoder):
    """Reconstruct the attended speech from EEG, and tell who is attended.

    This is the field's standard decoder: ridge regression from lagged EEG to the speech
    envelope. The talker who correlates best with the reconstruction wins.

    Parameters
    ----------
    feature : str | Feature | list | dict
        A feature plugin or a source of the talkers, or several. Ready-made features are
        used as they are.
    tmin, tmax : float
        The first and last lag in seconds. A positive lag is EEG after sound.
    sfreq : float | None
        The rate in Hz at which the decoder works. Slower data keep their rate.
    l_freq, h_freq : "auto" | float | None
        The band in Hz to which EEG and references are filtered, within the band that all trials
        have. "auto" is 1 to 9 Hz. If the trials' filters leave less than an octave of that,
        it is the trials' band, and ``sfreq`` is raised if that band needs it.
    alpha : "auto" | float | sequence of float
        The ridge penalty, relative to the variance of the EEG. Among several, or for
        "auto", it is chosen by cross-validation within the training data.
    method : "pooled" | "averaged"
        Whether to pool the trials' covariances, or to average their decoders as
        O'Sullivan et al. did.
    standardize : bool
        Whether to bring each trial's EEG and reference to one level, and to penalise
        each channel in proportion to its variance.
    target : str
        The stream to reconstruct, unless the trials say who is attended when.
    train_noise : str | Noise | None
        A noise plugin that corrupts the training references.
    train_snr : float | None
        Its SNR in dB.
    hold_out : str | list of str | None
        Talkers whose audio is kept out of training whenever it occurs in the test data.
        By default all. Pass "attended" if the masker is looped.
    rng : int | Generator | None
        The seed of the noise.
    verbose : bool | str | int | None
        MNE's log level.

    Attributes
    ----------
    coef_ : array, shape (n_bands, n_channels, n_lags)
        The weights, per volt of filtered EEG at the training data's typical level.
    filters_ : Evoked
        The weights times the mean variance of the EEG, which puts them in volts. They
        also cancel noise, so they do not show where the response is. A list, by band,
        for a feature with several.
    patterns_ : Evoked
        Haufe's patterns: the EEG in volts that goes with one SD of the reconstruction.
    alpha_ : float
        The penalty that was used.
    l_freq_, h_freq_ : float | None
        The cutoffs of the decoder's filter.
    info_ : Info
        The channels, the decoder's rate, and the band that was decoded.
    lags_ : array of int
        The lags in samples.

    See Also
    --------
    CCADecoder : Adds onset features, and corrects for differences between voices.
    evaluate_attention : Cross-validate a decoder.

    References
    ----------
    O'Sullivan et al. (2014). Attentional selection in a cocktail party environment can be
    decoded from single-trial EEG. Cerebral Cortex.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=8, kind="feature", rng=0)
    >>> dnn.AttentionDecoder().fit(trials[:5]).score(trials[5], window=30)
    1.0
    """

    margin = 0.0
    default_l_freq = 1.0

    def __init__(
        self,
        *,
        feature: Features = "envelope",
        tmin: float = 0.0,
        tmax: float = 0.25,
        sfreq: float | None = 64.0,
        l_freq: Cutoff = "auto",
        h_freq: Cutoff = "auto",
        alpha: str | float | Sequence[float] = "auto",
        method: str = "pooled",
        standardize: bool = True,
        target: str = "attended",
        train_noise: str | Noise | None = None,
        train_snr: float | None = None,
        hold_out: HoldOut = None,
        rng: Seed = None,
        verbose: Verbose = None,
    ) -> None:
        self.feature = feature
        self.tmin = tmin
        self.tmax = tmax
        self.sfreq = sfreq
        self.l_freq = l_freq
        self.h_freq = h_freq
        self.alpha = alpha
        self.method = method
        self.standardize = standardize
        self.target = target
        self.train_noise = train_noise
        self.train_snr = train_snr
        self.hold_out = hold_out
        self.rng = rng
        self.verbose = verbose

    def fit(self, trials: Data, stimulus: Streams | None = None) -> Self:
        """Fit the decoder, pooling all trials and listeners.

        Parameters
        ----------
        trials : Trials | Raw | Epochs | list
            The data, at any rate and unfiltered if need be.
        stimulus : dict | list of dict | None
            The streams, where ``trials`` is not Trials.

        Returns
        -------
        self : AttentionDecoder
            The fitted decoder.
        """
        trials = as_trials(trials, stimulus)
        self.check(trials)
        plan = self.plan(trials)
        with mne.use_log_level(self.verbose):
            eeg = plan.prepare(trials)
            partition = inherited_partition(trials)
            cells = self._cells(plan, eeg, partition) if partition else None
            if cells is None:
                tunes = len(check_alpha(self.alpha, _ALPHAS)) > 1
                partition = tuning_partition(trials, _N_STRETCHES, self.hold_out) if tunes else None
                cells = Cells(eeg, plan.lags, partition, reach(self), by_trial=self._averaged)
            fold = partition.folds[0] if partition else Fold(1)
            regression = self._regression(plan, trials, eeg, cells, [None])
            solution = regression.solve(fold)
        self._store_training_state(plan, trials, eeg)
        self.alpha_ = float(solution.alphas[0])
        self.kernel_, self.intercept_ = solution.kernel, solution.intercept
        self.scale_, self.r_ = typical_scale(eeg), float(solution.r[0])
        good_fractions = compute_good_fractions(trials, plan.info)
        gram = regression.training(fold)
        patterns = gram @ self.kernel_ / gram.moments.weight
        patterns /= np.sqrt((self.kernel_ * patterns).sum((0, 1)).clip(1e-300))
        self.pattern_data_ = patterns[::-1].T * self._scales / good_fractions[:, None]
        self.variances_ = gram.variances()[0] / gram.moments.weight * self.scale_**2
        return self

    def reconstruct(self, inst: Data) -> np.ndarray | list[np.ndarray]:
        """Reconstruct the attended feature.

        Parameters
        ----------
        inst : Raw | Epochs | Trials | list
            EEG with the decoder's channels. Each recording or epoch is cleaned as in training
            and filtered by itself, so chunks of one recording go to :meth:`stream`.

        Returns
        -------
        reconstruction : array | list of array
            Shape (n_times,), or (n_bands, n_times) for several bands, at the decoder's
            rate, with NaN where lags reach a BAD span or cross a join. A list unless
            ``inst`` is one Raw.
        """
        model = self.linear_model()
        if isinstance(inst, Trials) or (isinstance(inst, list) and isinstance(inst[0], Trials)):
            trials = as_trials(inst)
        else:
            trials = Trials(inst, {"none": Stimulus(np.zeros(2), duration=0)}, subject=UNNAMED)
        found = []
        for trial in model.prepare(trials):
            values = model.filters[None].of_eeg(trial.data(), 0, trial.record.n_times)
            values = np.where(trial.usable(self.lags_), values + self.intercept_[:, None], np.nan)
            found.append(values[0] if len(values) == 1 else values)
        return found[0] if isinstance(inst, mne.io.BaseRaw) else found

    @property
    def coef_(self) -> np.ndarray:
        """The weights, shape (n_bands, n_channels, n_lags)."""
        return self.kernel_[::-1].T / self._scales

    @property
    def filters_(self) -> mne.Evoked | list[mne.Evoked]:
        """The weights as an Evoked."""
        types = pd.Series(self.info_.get_channel_types())
        variances = pd.Series(self.variances_).groupby(types).transform("mean").to_numpy()
        return self._evokeds(self.coef_ * variances[:, None], "filter")

    @property
    def patterns_(self) -> mne.Evoked | list[mne.Evoked]:
        """Haufe's patterns as an Evoked."""
        return self._evokeds(self.pattern_data_.copy(), "pattern")

    def check(self, trials: Trials) -> None:
        """Refuse parameters that do not suit the trials, before any long work.

        Parameters
        ----------
        trials : Trials
            The data that the decoder is about to be fitted on.
        """
        check_choice("method", self.method, ("pooled", "averaged"))
        check_target(trials, self.target)
        check_alpha(self.alpha, _ALPHAS)
        if (self.train_noise is None) != (self.train_snr is None):
            raise ValueError('Give train_noise and train_snr together, as in "white" and 0.')
        if self.train_noise is not None:
            get_plugin("noises", self.train_noise)
            check_audio(trials.records)
        info, lags, _ = resolve_inputs(self, trials)
        check_regressors(info["nchan"], len(lags))

    def plan(self, trials: Trials) -> Plan:
        """Work out the channels, rate and lags, as our cross-validations need them.

        Parameters
        ----------
        trials : Trials
            The training data.

        Returns
        -------
        plan : object
            What the parameters come to on these trials.
        """
        info, lags, pass_band = resolve_inputs(self, trials)
        streams = trials.streams if trials.records[0].attention else [self.target]
        return Plan(
            self._make_band(pass_band),
            info,
            streams,
            Layout(lags, np.zeros(1, int)),
            has_bad_channels=has_bad_channels(trials, info),
        )

    def prepare_folds(
        self,
        partition: Partition,
        *,
        eeg: Sequence[EEG],
        references: Sequence[Sequence[References] | None],
    ) -> RegressionFolds | None:
        """Do the work that all folds share, which makes our cross-validations fast.

        Parameters
        ----------
        partition : Partition
            The trials and their folds.
        eeg : list
            The trials' EEG, as the plan prepares it.
        references : list
            Sets of training references, each with an entry for every trial. None stands
            for the trials' own.

        Returns
        -------
        folds : object | None
            Fits any fold on every set. None if the folds are too few to choose ``alpha``.
        """
        plan = self.plan(partition.trials)
        if (cells := self._cells(plan, eeg, partition)) is None:
            return None
        regression = self._regression(plan, partition.trials, eeg, cells, references)
        regression.tune(partition.folds)
        return RegressionFolds(regression, plan, typical_scale(eeg))

    def linear_model(self) -> LinearModel:
        """Give the fitted filters, from which all decisions are made.

        Returns
        -------
        model : object
            The band, the channels, and the filter on the EEG.
        """
        if (fitted := self._fitted()) is not self:
            return fitted.linear_model()
        filters = backward_filters(
            self.kernel_, self.lags_, getattr(self, "r_", _USUAL_R), self.alpha_
        )
        return LinearModel(
            self._make_band(self._get_fitted_band()),
            self.info_,
            filters,
            self.scale_,
            cleanings=self.cleanings_,
            has_bad_channels=self.has_bad_channels_,
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "variances_")

    @property
    def _averaged(self) -> bool:
        return self.method == "averaged"

    @property
    def _scales(self) -> np.ndarray:
        return np.reshape(self.scale_, (-1, 1))

    def _evokeds(self, data: np.ndarray, comment: str) -> mne.Evoked | list[mne.Evoked]:
        tmin = self.lags_[0] / self.info_["sfreq"]
        evokeds = [mne.EvokedArray(one, self.info_, tmin, comment) for one in data]
        return evokeds[0] if len(evokeds) == 1 else evokeds

    def _make_band(self, pass_band: PassBand) -> Band:
        return Band(self.feature, **pass_band._asdict(), standardize=self.standardize)

    def _cells(self, plan: Plan, eeg: Sequence[EEG], partition: Partition) -> Cells | None:
        """Sort the samples by a partition's labels, unless alpha cannot be chosen on them."""
        cells = Cells(eeg, plan.lags, partition, reach(self), by_trial=self._averaged)
        if len(check_alpha(self.alpha, _ALPHAS)) == 1:
            return cells
        inner = InnerFolds(cells)
        tunable = all(map(inner.splits, {inner.without(fold) for fold in partition.folds}))
        return cells if tunable else None

    def _regression(
        self,
        plan: Plan,
        trials: Trials,
        eeg: Sequence[EEG],
        cells: Cells,
        references: Sequence[Sequence[References] | None],
    ) -> Regression:
        targets = [
            [
                by_role(record, own, self.target, plan.band.sfreq)[0]
                if record.attention
                else own[self.target]
                for record, own in zip(
                    trials.records, given or self._references(plan, trials), strict=True
                )
            ]
            for given in references
        ]
        check_varies(targets[0], self.target)
        types = np.array(plan.info.get_channel_types())
        return Regression(
            eeg,
            targets,
            cells,
            lags=plan.lags,
            alphas=check_alpha(self.alpha, _ALPHAS),
            averaged=self._averaged,
            pooled_channels=None if self.standardize else [types == one for one in set(types)],
        )

    def _references(self, plan: Plan, trials: Trials) -> list[References]:
        if self.train_noise is None:
            return clean_references(trials.records, plan.streams, plan.band)
        seed = int(np.random.default_rng(self.rng).integers(2**30))
        scenes, snrs = scenes_of(trials.records, [seed, 1]), np.array([self.train_snr], float)
        return noisy_references(
            trials.records, scenes, plan.streams, plan.band, [self.train_noise], snrs
        )[0]
