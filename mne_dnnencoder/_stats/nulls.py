"""Refit an encoder and ridge on a study, or on surrogates whose system is linear or static."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from .._encoding.dnn import EncoderDNN
from .._encoding.fixed_curves import FixedCurves
from .._encoding.inputs import describe_inputs
from .._encoding.lagged import LaggedEncoder
from .._encoding.preparation import StudyFitter
from .._encoding.readout import smooth_grid, tune_readout, whitener
from .._encoding.scoring import masked_sums
from .._encoding.study import Study
from .._encoding.training_set import training_set
from .._evaluation.fitting import seeded
from .._evaluation.own_models import labelled_spans, mean_r
from .._model_selection.folds import Fold
from .._numerics.covariance import apply_kernel
from .._numerics.threads import thread_map


@dataclass(frozen=True)
class LinearSystem:
    """A linear map from inputs to scaled EEG."""

    mean: np.ndarray
    kernel: np.ndarray
    lags: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return apply_kernel((inputs - self.mean).astype(np.float32), self.kernel, self.lags)


@dataclass(frozen=True)
class FittedSystem:
    """A fitted model as a map from inputs to scaled EEG."""

    model: LaggedEncoder

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        volts = self.model.volts_[:, None]
        return (self.model.respond(inputs) / np.where(volts, volts, 1)).astype(np.float32)


def best_system_without_memory(
    encoder: EncoderDNN, study: Study, n_labels: int, static: bool
) -> FittedSystem:
    """Fit all the data as a network with memory does, but with straight or static units.

    That network also gains by its prior over lags. A system estimated without it would have
    noise at late lags, so that surrogates would gain less than the data for no other reason.
    """
    shared = {name: getattr(encoder, name) for name in ("feature", "tmin", "tmax", "scaling")}
    model = EncoderDNN(architecture=cast(Any, FixedCurves(static)), rng=0, **shared)
    return FittedSystem(model.fit_study(study, model.summarize(study), Fold(n_labels)))


def best_linear_system(study: Study, loss: str, n_labels: int) -> LinearSystem:
    """Fit all the data with the network's own prior over lags and channels.

    The network beats ridge a little by that prior alone. Ridge's noisier estimate would
    hide this from the null, and the test would take it for nonlinearity.
    """
    mean, sd, _ = describe_inputs(study.spans(), study.bands)
    mean, sd = mean[:, None], sd[:, None]
    data = training_set(study.moments(loss, lambda x: (x - mean) / sd, Fold(n_labels).inner_tag))
    targets = (study.target(loss, index) for index in range(len(study.inputs)))
    covariance = np.sum([y * w @ y.T for y, w in zip(targets, study.weights, strict=True)], 0)
    grid = smooth_grid(study.sfreq, whitener(covariance.astype(float)))
    readout = tune_readout(data, grid, study.n_margin)
    return LinearSystem(mean, readout.solve(data.whole) / sd, study.lags)


def refit(
    encoder: LaggedEncoder, study: Study, folds: Sequence[Fold], seed: int, summary: Any = None
) -> tuple[list[LaggedEncoder], float]:
    """Return each fold's model, and their held-out r with the mean EEG of each presentation.

    ``summary`` is the result of ``encoder.summarize``, if it is already known.
    """
    fitter = StudyFitter(
        study, encoder.summarize(study, shared=True) if summary is None else summary
    )
    each: Any = thread_map if fitter.is_light else map
    models = list(each(lambda n: fitter.fit(seeded(encoder, seed, n), folds[n]), range(len(folds))))
    return models, pooled_score(models, study, folds)


def pooled_score(models: Sequence[LaggedEncoder], study: Study, folds: Sequence[Fold]) -> float:
    """Correlate each fold's predictions with the mean EEG of the stimulus that it tests."""

    def score(index: int) -> np.ndarray:
        sums, usable = np.zeros((6, len(study.volts))), study.weights[index] > 0
        target = study.target(models[0].loss, index)
        for model, fold in zip(models, folds, strict=True):
            for span in labelled_spans(study.pieces[index], fold.test):
                prediction = model.respond(study.inputs[index], span.start, span.stop)
                sums += masked_sums(prediction, target[:, span], usable[span])
        return sums

    return mean_r(np.sum(list(thread_map(score, range(len(study.inputs)))), 0))
