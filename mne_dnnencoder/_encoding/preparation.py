"""From trials and their folds to the study that our own encoders are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from .._estimator import settings_key
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition, inherited_partition, tuning_partition
from .._model_selection.stimulus_time import HoldOut
from .._stimuli.stacking import Predictor
from .._trials.trials import Trials
from .base import BaseEncoder, count_margin_lags, reach_of, scored_lags
from .layout import component_counts, find_predictors
from .pooling import RecordedStudy, build_study
from .study import Study

N_STRETCHES = 10
_MOST_LIGHT = 1000  # regressors


@dataclass(frozen=True, eq=False)
class StudyFitter:
    """Fits the folds of a study from what they share."""

    study: Study
    summary: Any

    def fit(self, encoder: Any, fold: Fold) -> Any:
        """Give a fitted copy of the encoder."""
        return clone(encoder).fit_study(self.study, self.summary, fold)

    def key(self, encoder: Any) -> object:
        """Give all that a fit depends on besides its fold."""
        return settings_key(encoder), self._fingerprint

    @property
    def is_light(self) -> bool:
        """Whether fits are small and need no pass over the data, so that threads can share them."""
        n_regressors = len(self.study.lags) * len(self.study.inputs[0])
        return self.summary is not None and n_regressors <= _MOST_LIGHT

    @cached_property
    def _fingerprint(self) -> str:
        return self.study.fingerprint()


def scales_by_block(encoder: BaseEncoder) -> bool:
    """Tell whether an encoder scales its data as the paper does."""
    return getattr(encoder, "scaling", None) == "block"


def training_partition(trials: Trials, hold_out: HoldOut) -> Partition:
    """Give the one fold of a fit: that of the split that made the trials, or else our own."""
    partition = inherited_partition(trials)
    if partition is not None and (fold := partition.folds[0]).validation:
        present = {
            n for entry in set(partition.entries) for n in np.unique(partition.labels[entry])
        }
        if present >= set(range(fold.n_labels)) - fold.test:
            return partition
    return tuning_partition(trials, N_STRETCHES, hold_out)


def study_for(
    encoder: Any,
    partition: Partition,
    *,
    also: Sequence[str] = (),
    like: Any = None,
    predictors: Sequence[Predictor] | None = None,
) -> RecordedStudy:
    """Build the study that an encoder trains on, and refuse folds that leave it too little.

    If it is only for the readout of a fitted model, it has the inputs of ``like``.
    """
    sfreq = partition.trials.sfreq
    study = build_study(
        partition,
        feature=encoder.feature,
        lags=scored_lags(encoder, sfreq),
        n_margin=count_margin_lags(encoder, sfreq),
        reach=reach_of(encoder, sfreq),
        losses=[encoder.loss, *also],
        by_block=scales_by_block(encoder),
        predictors=like.predictors_ if like else predictors,
    )
    for fold in partition.folds:
        study.check(fold, like is None and encoder.stops_early)
    return study


def reduces(encoder: BaseEncoder, trials: Trials) -> bool:
    """Tell whether an encoder's inputs depend on what it is trained on."""
    return bool(component_counts(find_predictors(trials, encoder.feature), encoder.feature))
