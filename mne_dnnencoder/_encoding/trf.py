"""The linear baseline: a temporal response function by tuned ridge regression."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._messages import Verbose, check_alpha
from .._model_selection.folds import Fold, Tag
from .._model_selection.stimulus_time import HoldOut
from .._numerics.covariance import Moments, apply_kernel, check_regressors
from .._numerics.ridge import Products
from .._stimuli.predictors import Features, Lag, for_each, named_features
from .inputs import describe_inputs
from .lagged import LaggedEncoder
from .readout import Grid, intercept_of, tune_readout
from .study import Study
from .training_set import TrainingSet, mixed_training_set, sum_by_tag, training_parts, training_set

_ALPHAS = 10.0 ** np.arange(-6, 4.1, 0.5)

type Alpha = str | float | Sequence[float]


class _Summary(NamedTuple):
    """The lagged statistics of a study's inputs, taken about their ``centre``."""

    centre: np.ndarray
    moments: dict[Tag, Moments]


class EncoderTRF(LaggedEncoder):
    """Estimate the temporal response function: the EEG's linear response to speech.

    It is ridge regression from lagged features to each channel, and the baseline that
    every other encoder is held against.

    Parameters
    ----------
    feature : str | Feature | list | dict
        A feature plugin, or the name of a source of the talkers. A list gives several
        predictors, as in ``["envelope", "words"]``, and a dict also names them.
    tmin, tmax : float | dict
        The first and last lag in seconds. A positive lag is EEG after sound. A dict
        changes them for some predictors, as in ``tmax={"words": 0.8}``.
    alpha : "auto" | float | sequence of float | dict
        The penalty, relative to the variance of the standardised features. Among
        several, or for "auto", it is chosen by cross-validation over stimulus time
        within the training data. Each predictor has its own, which all talkers share
        (banded ridge [2]_); a dict sets it for some.
    margin : "auto" | float
        Seconds of further lags that are fitted before ``tmin`` and after ``tmax``, and then
        cropped. Without them the first and last lag show an edge artefact. "auto" is 0.05 if
        ``tmin`` is negative and in :func:`fit_listeners`. It is 0 otherwise, and if ``alpha`` is
        fixed, which gives the plain ridge solution.
    hold_out : str | list of str | None
        Talkers whose audio is kept out of training whenever it occurs in the test data.
        By default all. Pass "attended" if the masker is looped.
    verbose : bool | str | int | None
        MNE's log level.

    Attributes
    ----------
    coef_ : array, shape (n_channels, n_inputs, n_lags)
        The response function, in volts per unit of feature and sample.
    alpha_ : float | dict
        The penalty that was used; by predictor if there are several.
    predictors_ : tuple
        The ``stream``, ``name`` and ``n_rows`` of each predictor, in the order of the inputs.
    components_ : dict
        The principal components of predictors that were :class:`Reduced`.
    info_ : Info
        The predicted channels.
    lags_ : array of int
        The lags in samples.
    bands_ : dict
        The number of inputs that each stream has.

    See Also
    --------
    EncoderDNN : A model that can bend where this one cannot.
    click_response : The response as an Evoked.

    References
    ----------
    .. [1] Crosse MJ, Di Liberto GM, Bednar A, Lalor EC (2016). The multivariate temporal
       response function (mTRF) toolbox. Frontiers in Human Neuroscience 10:604.
    .. [2] Nunez-Elizalde AO, Huth AG, Gallant JL (2019). Voxelwise encoding models with
       non-spherical multivariate normal priors. NeuroImage 197:482-492.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=8, kind="feature", rng=0)
    >>> dnn.EncoderTRF(tmax=0.25).fit(trials).coef_.shape
    (8, 2, 33)
    """

    loss = "squared"

    def __init__(
        self,
        *,
        feature: Features = "envelope",
        tmin: Lag = 0.0,
        tmax: Lag = 0.596,
        alpha: Alpha | Mapping[str, Alpha] = "auto",
        margin: str | float = "auto",
        hold_out: HoldOut = None,
        verbose: Verbose = None,
    ) -> None:
        self.feature = feature
        self.tmin = tmin
        self.tmax = tmax
        self.alpha = alpha
        self.margin = margin
        self.hold_out = hold_out
        self.verbose = verbose

    @property
    def coef_(self) -> np.ndarray:
        """The response function, shape (n_channels, n_inputs, n_lags)."""
        return self.kernel_.T * self.volts_[:, None, None] / self._scale[1][:, None]

    def check_parameters(self) -> None:
        """Refuse parameters that cannot work. It is called before any long work."""
        super().check_parameters()
        self._choices(_ALPHAS)

    @property
    def _tunes_readout(self) -> bool:
        return any(len(alphas) != 1 for alphas in self._choices(_ALPHAS).values())

    def _choices(self, default: np.ndarray) -> dict[str, np.ndarray]:
        given = for_each("alpha", self.alpha, list(named_features(self.feature)), "auto")
        return {name: check_alpha(own, default) for name, own in given.items()}

    def summarize(self, study: Study, shared: bool = False) -> _Summary:
        """Collect the statistics of every stretch; a fold is a sum of them."""
        check_regressors(sum(study.bands.values()), len(study.lags))
        centre = describe_inputs(study.spans(), study.bands).mean[:, None]
        parts = study.moments(self.loss, lambda x: x - centre, lambda piece: piece.tag)
        return _Summary(centre[:, 0], sum_by_tag(parts))

    def _train(self, study: Study, summary: _Summary, fold: Fold) -> None:
        choices = self._choices(np.zeros(0) if self._has_several_predictors else _ALPHAS)
        if self._has_several_predictors:
            grid = Grid(np.zeros(0), bands=self._bands(np.arange(len(self.input_sd_)), choices))
        else:
            grid = Grid(next(iter(choices.values())))
        data = training_set(training_parts(summary.moments, fold), self._tunes_readout)
        sd = np.tile(self.input_sd_, len(study.padded_lags))[:, None]

        def standardised(products: Products) -> Products:
            gram, cross = products
            gram /= sd  # in place, as the products of all folds are large
            gram /= sd.T
            return gram, cross / sd

        data = data.map(standardised)
        self.readout_ = tune_readout(data, grid, study.n_margin)
        kernel = self.readout_.solve(data.whole)
        # The statistics are about the study's centre, but predictions about the fold's mean.
        shift = (self.input_mean_ - summary.centre) / self.input_sd_ @ kernel.sum(0)
        self._set_kernel(kernel, intercept_of(kernel / self.input_sd_[:, None], data.total) + shift)

    def tuning_set(self, study: Study, summary: _Summary, fold: Fold) -> TrainingSet:
        """Give the statistics of the standardised inputs."""
        return mixed_training_set(summary.moments, fold, np.diag(1 / self.input_sd_))

    def _set_kernel(self, kernel: np.ndarray, intercept: np.ndarray) -> None:
        assert self.readout_ is not None
        self.kernel_, self.intercept_ = kernel, intercept
        self.alpha_: float | dict[str, float] = self.readout_.alpha
        if (alphas := self.readout_.band_alphas) is not None:
            self.alpha_ = dict(zip(named_features(self.feature), alphas.tolist(), strict=True))

    def _forward(self, z: np.ndarray) -> np.ndarray:
        delays = np.arange(len(self.lags_))
        return apply_kernel(z, self.kernel_, delays) + self.intercept_[:, None]

    def _lag_table(self, z: np.ndarray) -> np.ndarray:
        return np.einsum("kp,lkc->pcl", z, self.kernel_)
