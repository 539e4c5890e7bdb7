"""Fit many clones of an encoder: in parallel, and resuming where a run stopped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone

from .._encoding.base import BaseEncoder, declared_lags
from .._encoding.lagged import LaggedEncoder
from .._encoding.preparation import StudyFitter
from .._encoding.trf import EncoderTRF
from .._estimator import estimator_state, restore_estimator
from .._jobs import Result
from .._model_selection.folds import Fold
from .._storage import PathLike
from .._trials.types import Seed
from .loop import FoldFitter, Run, has_hook, run_folds

type Fit = tuple[Any, FoldFitter, Fold]


def check_encoder(encoder: Any) -> BaseEncoder:
    """Give an unfitted copy of a soundly configured encoder, and refuse anything else."""
    if not isinstance(encoder, BaseEncoder):
        raise TypeError(
            "Pass an encoder first: EncoderDNN(), EncoderTRF(), or an object of your own "
            f"subclass of BaseEncoder. Got {encoder!r}."
        )
    encoder = clone(encoder)
    encoder.check_parameters()
    return encoder


def has_own_readout(encoder: BaseEncoder) -> bool:
    """Tell whether an encoder is fitted by our code, under a readout that can be shared."""
    ours = isinstance(encoder, LaggedEncoder) and has_hook(encoder, "fit_study", "fit")
    return ours and encoder.has_readout  # type: ignore[attr-defined]


def root_seed(estimator: Any, rng: Seed, resuming: bool) -> int:
    """Draw the seed from which all others follow; a resumed run must repeat it."""
    for seed in (rng, getattr(estimator, "rng", None), 0 if resuming else None):
        if seed is not None:
            break
    return int(np.random.default_rng(seed).integers(2**30))


def seeded(encoder: Any, *seeds: int) -> Any:
    """Clone an encoder, with a seed of its own if it takes one."""
    copy = clone(encoder)
    if "rng" in copy.get_params(deep=False):
        copy.set_params(rng=int(np.random.default_rng(seeds).integers(2**30)))
    return copy


def ridge_like(encoder: BaseEncoder) -> EncoderTRF:
    """Make the ridge baseline with the same features, lags and hold-out."""
    lags: dict[str, Any] = declared_lags(encoder)
    ridge = EncoderTRF(feature=encoder.feature, hold_out=encoder.hold_out, **lags)
    if isinstance(encoder, LaggedEncoder) and encoder.margin_seconds != ridge.margin_seconds:
        ridge.set_params(margin=encoder.margin_seconds)
    return ridge


@dataclass(frozen=True, eq=False)
class ReadoutRefitter(StudyFitter):
    """Passes a study through the front end and penalties of models that are fitted already."""

    def fit(self, encoder: LaggedEncoder, fold: Fold) -> LaggedEncoder:
        """Give the model's copy for this study."""
        return encoder.with_other_eeg(self.study, fold)

    def key(self, encoder: LaggedEncoder) -> object:
        """Give the study, and all that the model has learned."""
        return super().key(encoder), joblib.hash(_learned(encoder, None))


def fit_all(
    fits: Sequence[Fit], description: str, n_jobs: int | None, folder: PathLike | None
) -> list[Any]:
    """Fit each encoder on its fold."""
    runs = [Run(*fit, _learned) for fit in fits]
    light = all(getattr(fitter, "is_light", False) for _, fitter, _ in fits)
    states = run_folds(runs, description, n_jobs=n_jobs, cache=folder, threads=light)
    return [
        restore_estimator(state, (), folder, template=clone(encoder))
        for state, (encoder, _, _) in zip(states, fits, strict=True)
    ]


def _learned(model: BaseEncoder, fold: Fold | None) -> Result:
    """Keep what a model has learned; encoders are scored later, as means over repeats."""
    return estimator_state(model, strict=False)
