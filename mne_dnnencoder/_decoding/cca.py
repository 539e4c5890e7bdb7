"""The attention decoder by canonical correlation analysis."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import mne
import numpy as np

from .._messages import Verbose, check_count
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition, inherited_partition
from .._model_selection.stimulus_time import HoldOut
from .._numerics.adaptation import RISE_SECONDS
from .._numerics.covariance import check_regressors
from .._stimuli.predictors import Features
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Streams
from .base import reach
from .canonical import Layout
from .cca_folds import CanonicalFolds, pooled
from .cells import Cells
from .contests import check_target
from .filters import LinearModel
from .linear import LinearDecoder, Plan, check_varies, compute_good_fractions, resolve_inputs
from .pass_band import Cutoff, PassBand
from .references import References, by_role, clean_references
from .signals import EEG, Band, or_one, whitener

_EEG_SPAN = 0.125


class CCADecoder(LinearDecoder):
    """Decode attention by canonical correlation analysis (CCA).

    The brain follows the onsets of speech and adapts to its level, so this decoder adds
    such features to the envelope. It filters both them and the EEG to find a few components
    that correlate, and weights each by how well it separates attended from unattended speech.
    With little data, the weight moves to least-squares reconstructions of the envelope.

    Talkers are compared on the EEG that remains after the response to any talker, attended or
    not, is subtracted. A voice that is easier to reconstruct therefore has no advantage.

    Parameters
    ----------
    feature : str | Feature | list | dict
        A feature plugin or a source of the talkers, or several, which are made to adapt.
        Ready-made envelopes are best left unfiltered.
    tmin, tmax : float
        The first and last lag in seconds. A positive lag is EEG after sound. The EEG's
        filter spans 0.125 s of them, and the speech's the rest.
    sfreq : float | None
        The rate in Hz at which the decoder works. Slower data keep their rate.
    l_freq, h_freq : "auto" | float | None
        The band in Hz to which EEG and features are filtered, within the band that all trials
        have. "auto" is 0.5 to 9 Hz. If the trials' filters leave less than an octave of that,
        it is the trials' band, and ``sfreq`` is raised if that band needs it.
    n_components : int
        How many canonical components to fit. Up to four least-squares components and two
        for the difference between the talkers are added.
    alpha : float
        The ridge penalty, relative to each channel's variance.
    borrow : float
        With several listeners, each gets their own filters, for which all other listeners'
        data together count as this many seconds. With 0, each listener stands alone, and
        their accuracies are independent. Unknown listeners get everyone's filters.
    target : str
        The attended stream, unless the trials say who is attended when.
    hold_out : str | list of str | None
        Talkers whose audio is kept out of training whenever it occurs in the test data.
        By default all. Pass "attended" if the masker is looped.
    verbose : bool | str | int | None
        MNE's log level.

    Attributes
    ----------
    patterns_ : Evoked
        The EEG in volts that goes with one SD of the attended speech, in the blend of
        features that it follows most.
    weights_ : array, shape (n_used_components,)
        The nonzero weights of the pooled model's components, which sum to 1.
    l_freq_, h_freq_ : float | None
        The cutoffs of the decoder's filter.
    info_ : Info
        The channels, the decoder's rate, and the band that was decoded.
    lags_ : array of int
        The lags in samples.

    See Also
    --------
    AttentionDecoder : The standard least-squares decoder.
    UnsupervisedDecoder : Train either without labels.
    evaluate_attention : Cross-validate a decoder.

    Notes
    -----
    If it is fitted on several listeners, each trial is first whitened across its channels,
    which needs no labels and makes listeners alike. Bad channels may then differ between
    recordings.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=8, kind="feature", rng=0)
    >>> dnn.CCADecoder().fit(trials[:5]).score(trials[5], window=30)
    1.0
    """

    default_l_freq = 0.5

    def __init__(
        self,
        *,
        feature: Features = "envelope",
        tmin: float = -0.15,
        tmax: float = 0.45,
        sfreq: float | None = 64.0,
        l_freq: Cutoff = "auto",
        h_freq: Cutoff = "auto",
        n_components: int = 4,
        alpha: float = 0.05,
        borrow: float = 300.0,
        target: str = "attended",
        hold_out: HoldOut = None,
        verbose: Verbose = None,
    ) -> None:
        self.feature = feature
        self.tmin = tmin
        self.tmax = tmax
        self.sfreq = sfreq
        self.l_freq = l_freq
        self.h_freq = h_freq
        self.n_components = n_components
        self.alpha = alpha
        self.borrow = borrow
        self.target = target
        self.hold_out = hold_out
        self.verbose = verbose

    @property
    def margin(self) -> float:  # type: ignore[override]
        """Seconds of speech that a sample depends on: the lags, and the features' memory."""
        return max(abs(self.tmin), abs(self.tmax)) + 3 * max(RISE_SECONDS)

    @property
    def borrows(self) -> bool:  # type: ignore[override]
        """Whether the other listeners' data are used."""
        return self.borrow > 0

    def fit(self, trials: Data, stimulus: Streams | None = None) -> Self:
        """Fit filters for each listener, and for anyone else.

        Parameters
        ----------
        trials : Trials | Raw | Epochs | list
            The data, at any rate and unfiltered if need be. One talker is enough.
        stimulus : dict | list of dict | None
            The streams, where ``trials`` is not Trials.

        Returns
        -------
        self : CCADecoder
            The fitted decoder.
        """
        trials = as_trials(trials, stimulus)
        self.check(trials)
        plan, partition = self.plan(trials), inherited_partition(trials)
        fold = partition.folds[0] if partition else Fold(1)
        with mne.use_log_level(self.verbose):
            folds = self._folds(plan, trials, plan.prepare(trials), partition, [None])
            (model,) = folds.fit(self, fold)
        self._store_training_state(plan, trials, folds.eeg)
        self.listener_filters_ = dict(model.filters)
        self.scale_, self.covariance_ = model.scale, model.covariance
        self.weights_ = model.filters[None].weights / model.filters[None].weights.sum()
        sums = pooled(folds.training(fold).values())
        n_features = sums.cross.shape[-1]
        covariance = sums.speech[0, :n_features, :n_features] / sums.count
        scale = np.sqrt(or_one(covariance.diagonal()))
        cross = sums.cross[0, 0, ::-1] / sums.count / scale
        blend = np.linalg.svd(cross.reshape(-1, n_features), full_matrices=False)[2][0]
        variance = (blend / scale) @ covariance @ (blend / scale)
        pattern = (cross @ blend).T * np.sign(blend.sum()) / np.sqrt(variance)
        if model.covariance is not None:
            pattern = np.linalg.lstsq(whitener(model.covariance, np.inf), pattern)[0]
        pattern /= compute_good_fractions(trials, plan.info)[:, None]
        self.pattern_data_ = pattern * np.reshape(model.scale, (-1, 1))
        return self

    @property
    def patterns_(self) -> mne.Evoked:
        """The response to the attended talker as an Evoked."""
        tmin = self.lags_[0] / self.info_["sfreq"]
        return mne.EvokedArray(self.pattern_data_.copy(), self.info_, tmin, "pattern")

    def check(self, trials: Trials) -> None:
        """Refuse parameters that do not suit the trials, before any long work.

        Parameters
        ----------
        trials : Trials
            The data that the decoder is about to be fitted on.
        """
        check_target(trials, self.target)
        check_count("n_components", self.n_components)
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < np.inf):
            raise ValueError(f"alpha must be one positive number, got {self.alpha!r}.")
        if isinstance(self.borrow, bool) or not (
            isinstance(self.borrow, Real) and self.borrow >= 0
        ):
            raise ValueError(f"borrow must be 0 or more seconds, such as 300. Got {self.borrow!r}.")
        plan = self.plan(trials)
        check_regressors(plan.info["nchan"], len(plan.layout.eeg_lags))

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
        span = min(round(_EEG_SPAN * info["sfreq"]), len(lags) // 2)
        return Plan(
            self._make_band(pass_band),
            info,
            trials.streams,
            Layout(np.arange(span + 1), lags[: len(lags) - span]),
            whiten=len(trials.subjects) > 1,
        )

    def prepare_folds(
        self,
        partition: Partition,
        *,
        eeg: Sequence[EEG],
        references: Sequence[Sequence[References] | None],
    ) -> CanonicalFolds | None:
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
            Fits any fold on every set. None if folds train on one of two listeners, whose
            EEG is then not whitened.
        """
        trials = partition.trials
        if partition.folds[0].listener is not None and len(trials.subjects) == 2:
            return None
        return self._folds(self.plan(trials), trials, eeg, partition, references)

    def linear_model(self) -> LinearModel:
        """Give the fitted filters, from which all decisions are made.

        Returns
        -------
        model : object
            The band, the channels, and the filters on EEG and speech for each listener.
        """
        if (fitted := self._fitted()) is not self:
            return fitted.linear_model()
        filters = self.listener_filters_
        band = self._make_band(self._get_fitted_band(), filters[None].common is not None)
        return LinearModel(
            band, self.info_, filters, self.scale_, self.covariance_, self.cleanings_
        )

    def _make_band(self, pass_band: PassBand, shared_scale: bool = True) -> Band:
        # At so low a high-pass, an odd reflection leaves a slow wave at each edge.
        return Band(
            self.feature,
            **pass_band._asdict(),
            adapting=True,
            reflect_type="even",
            shared_scale=shared_scale,
        )

    def _folds(
        self,
        plan: Plan,
        trials: Trials,
        eeg: Sequence[EEG],
        partition: Partition | None,
        references: Sequence[Sequence[References] | None],
    ) -> CanonicalFolds:
        roles = [
            [
                by_role(record, own, self.target, plan.band.sfreq)
                for record, own in zip(
                    trials.records,
                    given or clean_references(trials.records, plan.streams, plan.band),
                    strict=True,
                )
            ]
            for given in references
        ]
        check_varies([attended for attended, _ in roles[0]], self.target)
        layout = plan.layout
        check_regressors(len(roles[0][0][0]), len(layout.speech_lags))
        cells = Cells(eeg, layout.reached, partition, reach(self))
        options: dict[str, Any] = {
            "alpha": self.alpha,
            "n_components": self.n_components,
            "borrow": self.borrow,
        }
        return CanonicalFolds(plan, eeg, roles, cells, **options)
