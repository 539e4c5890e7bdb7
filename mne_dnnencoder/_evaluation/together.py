"""Cross-validate several encoders on the same folds and samples."""

from collections.abc import Mapping

import numpy as np
from sklearn.base import clone

from .._encoding.base import BaseEncoder, scored_lags
from .._encoding.channels import make_encoder_info
from .._encoding.lagged import LaggedEncoder
from .._model_selection.split import StimulusSplit
from .._storage import PathLike
from .._trials.trials import Trials
from .._trials.types import Seed
from .cross_validation import fit_folds, make_fitters, seeded_repeats
from .fitting import ridge_like, root_seed
from .held_out import score_models
from .results import CrossValidation, stimulus_marks


def cross_validate_together(
    encoders: Mapping[str, BaseEncoder],
    trials: Trials,
    splitter: StimulusSplit,
    *,
    n_repeats: int,
    rng: Seed,
    n_jobs: int | None,
    cache: PathLike | None,
) -> dict[str, CrossValidation]:
    """Give each encoder's result, with its scores under its name."""
    partition = splitter.partition(trials)
    info, spans = make_encoder_info(trials), partition.test_spans(trials.sfreq)
    ends = np.concatenate([scored_lags(one, trials.sfreq) for one in encoders.values()])
    seeds = {name: root_seed(one, rng, cache is not None) for name, one in encoders.items()}

    def fit(encoder: BaseEncoder, seed: int) -> list[list[BaseEncoder]]:
        count = n_repeats if "rng" in encoder.get_params(deep=False) else 1
        (fitter,) = make_fitters([encoder], partition, n_jobs)
        group = seeded_repeats(encoder, count, seed, partition), fitter
        return fit_folds([group], partition, n_jobs, cache)[0]

    models = {name: fit(encoder, seeds[name]) for name, encoder in encoders.items()}
    # Probes take the lags and levels of a user's encoder from its baseline.
    own = [name for name, encoder in encoders.items() if not isinstance(encoder, LaggedEncoder)]
    baselines = {name: fit(ridge_like(encoders[name]), 0) for name in own}
    lags = np.arange(ends.min(), ends.max() + 1)
    scores = score_models(models, trials, spans, info["ch_names"], lags)
    marks = stimulus_marks(trials)

    def result(name: str, fold_models: list[list[BaseEncoder]], scored: bool) -> CrossValidation:
        settings = {"split": splitter.by, "hold_out": splitter.hold_out, "seed": seeds[name]}
        return CrossValidation(
            estimator=clone(encoders[name]) if scored else ridge_like(encoders[name]),
            fold_models=fold_models,
            scores=scores[(scores["model"] == name) & scored].reset_index(drop=True),
            info=info,
            test_spans=spans,
            marks=marks,
            settings=settings | {"misalignment": None},
            trials=trials,
        )

    results = {name: result(name, fold_models, True) for name, fold_models in models.items()}
    for name, fold_models in baselines.items():
        results[name].ridge = result(name, fold_models, False)
    return results
