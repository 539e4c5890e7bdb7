"""One linear operator from anyone's EEG to their response, so that responses compare.

A penalty that is tuned for each listener shrinks noisier EEG more, and even a fixed one
shrinks differently under other speech. So each listener's response is first estimated
all but without bias, and then passes through the same regularised readout. All streams
share that readout and one front end, which are chosen on their sum: no label of a
listener, group or stream has a say in them.

A brain that compresses sound is steeper for a quiet talker. Curves of each stream's level
therefore stand beside the features as covariates, which makes every response that to the
quietest stream's range of levels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from threading import Lock

import mne
import numpy as np
from cachetools import LRUCache, cached
from sklearn.base import clone

from .._messages import check_alpha
from .._model_selection.folds import Fold, Tag
from .._numerics.covariance import Moments, check_regressors
from .._numerics.lapack import solve_factored
from .._numerics.ridge import mean_variance, ridge_root
from .._numerics.threads import single_blas_thread
from .._stimuli.stacking import stream_rows
from .._trials.fingerprint import digest
from .inputs import describe_inputs, draw_inputs
from .lagged import LaggedEncoder
from .readout import ALPHAS, Grid, Readout, intercept_of, lag_prior, project, scaled, tune_readout
from .study import Study
from .summary import InputBasis
from .training_set import TrainingSet, sum_by_tag

_SMOOTHNESS_SECONDS = 0.008
# The penalty may be tuned below this share of the largest eigenvalue, but never above. So
# ordinary EEG, however noisy, gets the same operator from every call, and loses little size.
_MOST_PENALTY = 0.005
_PENALTIES = 10.0 ** np.arange(-4, 0.1, 0.5)
_N_CURVES = 3
_REFERENCE_SAMPLES = 50_000


@dataclass(frozen=True, eq=False)
class Covariates:
    """Curves of a talker's level, less what the front end's features hold of them."""

    basis: InputBasis
    rows: slice  # of the basis
    overlap: np.ndarray  # (n_curves, n_features)

    def __call__(self, inputs: np.ndarray, features: np.ndarray) -> np.ndarray:
        return self.basis(inputs)[self.rows] - self.overlap @ features


@dataclass(frozen=True, eq=False)
class SharedReadout:
    """A front end and a readout, which any part of a study can be passed through."""

    model: LaggedEncoder  # whose front end serves all streams
    n_copies: int  # how many streams share the readout
    covariates: Covariates | None
    readout: Readout
    gram: np.ndarray  # the covariance of one talker's lagged features, over everyone

    def moments(self, study: Study) -> dict[Tag, Moments]:
        """Collect the statistics of a study with these streams and lags."""
        return sum_by_tag(study.moments(self.model.loss, self.regressors, lambda p: p.tag))

    @single_blas_thread()
    def fit(self, moments: Moments, info: mne.Info, volts: np.ndarray) -> LaggedEncoder:
        """Give the model of the `regressors`' statistics, with these channels and their scale."""
        cross = moments.centred_cross()
        # Far below the readout's penalty, so that it alone decides what is shrunk.
        jitter = max(0.01 * min(self.readout.alpha, 0.1), 1e-9)
        n_lags, n_features = len(moments.x_sum), len(self.gram) // len(moments.x_sum)
        shape = n_lags, self.n_copies, -1, cross.shape[1]
        weights = solve_factored(_root(moments, jitter), cross)
        unbiased = weights.reshape(shape)[:, :, :n_features]
        standard = self.gram + np.diag(jitter * self.gram.diagonal())
        kernel = np.concatenate(
            [
                self.readout.solve((self.gram, standard @ own.reshape(len(standard), -1)))
                for own in unbiased.swapaxes(0, 1)
            ],
            axis=1,
        )
        sums = moments.x_sum.reshape(shape[:3])[..., :n_features].reshape(n_lags, -1)
        intercept = intercept_of(kernel, replace(moments, x_sum=sums))
        return self.model.with_kernel(info, volts, self.readout, kernel, intercept)

    def regressors(self, inputs: np.ndarray) -> np.ndarray:
        """Give each stream's features, followed by its covariates."""
        features = self.model.transform(inputs).astype(float)
        if self.covariates is None:
            return features
        pairs = zip(np.split(inputs, self.n_copies), np.split(features, self.n_copies), strict=True)
        return np.vstack([part for x, own in pairs for part in (own, self.covariates(x, own))])


def _speech_key(moments: Moments, jitter: float) -> tuple[object, ...]:
    parts = moments.first_row, moments.edges, moments.steps, moments.x_sum
    return *map(digest, parts), moments.weight, jitter


# Listeners who heard the same speech share a factor.
@cached(LRUCache(2**26, lambda root: root.nbytes), _speech_key, Lock())
def _root(moments: Moments, jitter: float) -> np.ndarray:
    gram = moments.centred()[0]
    return ridge_root(gram, jitter * gram.diagonal().clip(1e-6 * mean_variance(gram)))


@single_blas_thread()
def share_readout(encoder: LaggedEncoder, study: Study, fold: Fold) -> SharedReadout:
    """Choose the front end and the readout on a whole study."""
    tied, statistics = study.tied(), describe_inputs(study.spans(), study.bands)
    summary = encoder.summarize(tied, shared=True)
    one = clone(encoder).fit_study(tied, summary, fold)
    data = one.tuning_set(tied, summary, fold)
    readout = tune_readout(data, _grid(one, data, study), study.n_margin)
    gram = data.whole[0] / data.total.weight
    if tied.n_copies == 1 and len(study.bands) > 1:
        return SharedReadout(one, 1, None, readout, gram)
    check_regressors(tied.n_copies * (len(data.total.x_sum.T) + _N_CURVES), len(study.lags))
    streams = zip(stream_rows(study.bands).values(), study.level_rows, strict=True)
    rows, _ = min(streams, key=lambda own: statistics.sd[own[1]].sum())
    covariates = _covariates(one, tied, [(x[rows], weights) for x, weights in study.spans()])
    model = one.for_streams(study.bands, statistics)
    return SharedReadout(model, tied.n_copies, covariates, readout, gram)


def _grid(encoder: LaggedEncoder, data: TrainingSet, study: Study) -> Grid:
    """Give the user's own penalties if there are any, and else light and smooth ones."""
    bands = encoder.readout_.bands if encoder.readout_ else None
    alpha = getattr(encoder, "alpha", "auto")
    if not isinstance(alpha, str):
        given = next(iter(alpha.values()), "auto") if isinstance(alpha, Mapping) else alpha
        return Grid(np.zeros(0), bands=bands) if bands else Grid(check_alpha(given, ALPHAS))
    # Predictors of unlike kinds are shrunk alike if their strongest directions are equal.
    scales = bands.pad(study.n_margin).equal_scales(data.whole[0]) if bands else None
    whole = data.whole if scales is None else scaled(data.whole, scales)
    width = _SMOOTHNESS_SECONDS * study.sfreq
    gram, _ = project(whole, lag_prior(len(data.total.x_sum), width))
    most = _MOST_PENALTY * np.linalg.eigvalsh(gram)[-1] / mean_variance(gram)
    return Grid(most * _PENALTIES, (width,), bands=bands, scales=scales)


def _covariates(
    model: LaggedEncoder, tied: Study, quietest: list[tuple[np.ndarray, np.ndarray]]
) -> Covariates:
    """Make curves over all streams' levels that are unrelated to the features in the quietest."""
    basis = InputBasis(draw_inputs(tied.spans(), 20_000), tied.bands, tied.level_rows)
    rows = slice(len(basis.mean), len(basis.mean) + _N_CURVES)
    heard = [x for x, weights in quietest if weights.any() and np.ptp(x, axis=1).any()]
    step = max(sum(x.shape[1] for x in heard) // _REFERENCE_SAMPLES, 1)
    sample = np.hstack(heard[::step])
    curves, features = (x.T - x.mean(1) for x in (basis(sample)[rows], model.transform(sample)))
    # A feature too slight for the readout to pass must not claim a curve.
    return Covariates(basis, rows, np.linalg.lstsq(features, curves, rcond=0.05)[0].T)
