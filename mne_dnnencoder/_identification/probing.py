"""What the probes of a model with memory share."""

from collections.abc import Mapping

import mne
import numpy as np

from .._evaluation.results import CrossValidation
from .click import Level, resting_inputs
from .protocol import Ensemble

_UNKNOWN_MEMORY = 1.0  # seconds


def memory_samples(ensemble: Ensemble) -> int:
    """Give how many samples back any member remembers, beyond its lags."""
    seconds = [
        0 if member.memoryless else getattr(member, "memory", _UNKNOWN_MEMORY)
        for member in ensemble.members
    ]
    return round(max(seconds) * ensemble.info["sfreq"])


def fold_ensembles(model: object, ensemble: Ensemble) -> list[Ensemble]:
    """Give the ensemble of each fold of a cross-validation, or else the whole."""
    return ensemble.by_fold(len(model.fold_models) if isinstance(model, CrossValidation) else 1)


def channel_weights(info: mne.Info, signals: np.ndarray) -> np.ndarray:
    """Give factors that bring each type of channel to the same RMS, whatever its unit."""
    types, power = np.array(info.get_channel_types()), np.square(signals).mean(1)
    return np.array([1 / np.sqrt(power[types == kind].mean() or 1) for kind in types])


def respond_to_clicks(
    ensemble: Ensemble,
    levels: Mapping[str, tuple[Level, Level]],
    stream: str,
    length: int = 1,
    gap: int | None = None,
) -> np.ndarray:
    """Give what a click adds at each lag, if need be ``gap`` samples after another one."""
    margin = np.abs(ensemble.lags).max() + length + (gap or 0)
    moment = 2 * memory_samples(ensemble) + margin
    before = np.tile(resting_inputs(ensemble, levels)[:, None], moment + margin)
    rows, high = ensemble.rows[stream], np.reshape(levels[stream][1], (-1, 1))
    if gap is not None:
        before[rows, moment - gap : moment - gap + length] = high
    clicked = before.copy()
    clicked[rows, moment : moment + length] = high
    heard = ensemble.of(stream)
    return (heard.respond(clicked) - heard.respond(before))[:, moment + ensemble.lags]
