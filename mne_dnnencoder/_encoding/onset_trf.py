"""Ridge on the features and their onsets: the field's usual step beyond the plain TRF."""

import numpy as np
from scipy import signal

from .._messages import Verbose
from .._model_selection.folds import Fold
from .._model_selection.stimulus_time import HoldOut
from .._numerics.covariance import apply_kernel, check_regressors
from .._stimuli.features import Feature
from .lagged import LaggedEncoder
from .readout import ALPHAS, Grid, intercept_of, tune_readout
from .study import Study

_STEP_SECONDS = 0.016


class OnsetTRF(LaggedEncoder):
    """A TRF of each input and of its rectified difference, for audio and ready-made features."""

    loss = "squared"

    def __init__(
        self,
        *,
        feature: str | Feature = "envelope",
        tmin: float = 0.0,
        tmax: float = 0.596,
        hold_out: HoldOut = None,
        verbose: Verbose = None,
    ) -> None:
        self.feature = feature
        self.tmin = tmin
        self.tmax = tmax
        self.hold_out = hold_out
        self.verbose = verbose

    @property
    def memoryless(self) -> bool:
        """False, since an onset depends on earlier samples."""
        return False

    @property
    def memory(self) -> float:
        """Seconds that cover the samples which an onset compares."""
        return 4 * _STEP_SECONDS

    def transform(self, inputs: np.ndarray) -> np.ndarray:
        """Give the standardised inputs, followed by their onsets."""
        return self._with_onsets(self._standardise(inputs))

    def summarize(self, study: Study, shared: bool = False) -> None:
        """Refuse a study that is too large; folds share nothing else."""
        check_regressors(2 * sum(study.bands.values()), len(study.lags))

    def _with_onsets(self, z: np.ndarray) -> np.ndarray:
        return np.vstack([z, self._onsets(z) / self.onset_sd_[:, None]])

    def _onsets(self, z: np.ndarray) -> np.ndarray:
        """Compare successive means, so that at high rates single periods are no onsets."""
        size = max(round(_STEP_SECONDS * self.info_["sfreq"]), 1)
        return signal.lfilter(np.repeat([1.0, -1.0], size), 1, z).clip(0)

    def _train(self, study: Study, summary: None, fold: Fold) -> None:
        onsets = [self._onsets(self._standardise(x)) for x, _ in study.spans(fold.trains_on)]
        sd = np.hstack(onsets).std(1)
        self.onset_sd_ = np.where(sd > 0, sd, 1)
        data = self._training_set(study, fold)
        self.readout_ = tune_readout(data, Grid(ALPHAS), study.n_margin)
        kernel = self.readout_.solve(data.whole)
        self._set_kernel(kernel, intercept_of(kernel, data.total))

    def _set_kernel(self, kernel: np.ndarray, intercept: np.ndarray) -> None:
        self.kernel_, self.intercept_ = kernel, intercept

    def _forward(self, z: np.ndarray) -> np.ndarray:
        summed = apply_kernel(self._with_onsets(z), self.kernel_, np.arange(len(self.lags_)))
        return summed + self.intercept_[:, None]
