"""The one score of encoders: Pearson's r by channel, over the usable samples."""

from collections.abc import Sequence

import mne
import numpy as np

from .._messages import require
from .._model_selection.masks import usable
from .._numerics.correlation import correlation_sums
from .._numerics.signals import true_runs
from .._trials.trial import Trial
from .._trials.trials import Trials


def masked_sums(prediction: np.ndarray, eeg: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the `correlation_sums` of the marked samples, shape (6, n_channels).

    Channels whose ``eeg`` is zero throughout are bad in this trial, and contribute no samples.
    """
    parts = (correlation_sums(prediction[:, a:b], eeg[:, a:b]) for a, b in true_runs(mask))
    sums = sum(parts, np.zeros((6, len(eeg))))
    return sums * (sums[4] > 0)


def scored_eeg(
    record: Trial, ch_names: Sequence[str], lags: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give a trial's EEG, flat in its bad channels, and the samples that are scored."""
    eeg = np.concatenate([values for _, values in record.centred_rows(ch_names)])
    eeg[np.isin(ch_names, record.recording.info["bads"])] = 0
    return eeg, usable(record, lags)


def check_predictions(raws: object, trials: Trials, owner: object) -> list[mne.io.BaseRaw]:
    """Refuse what an encoder's ``predict`` gave unless it lines up with the trials."""
    name = f"{type(owner).__name__}.predict"
    if not (
        isinstance(raws, list | tuple)
        and len(raws) == len(trials)
        and all(isinstance(raw, mne.io.BaseRaw) for raw in raws)
    ):
        raise TypeError(
            f"{name} must return a list with a Raw for each of the {len(trials)} trials. "
            "Wrap each array in mne.io.RawArray(data, trials.info)."
        )
    for raw, record in zip(raws, trials.records, strict=True):
        require(raw.ch_names, trials.ch_names, "channels")
        if raw.info["sfreq"] != trials.sfreq:
            raise ValueError(
                f"The model works at {raw.info['sfreq']:g} Hz but the data are at "
                f"{trials.sfreq:g} Hz. Preprocess them as the training data were."
            )
        if raw.n_times != record.n_times:
            raise ValueError(
                f"{record.label}: {name} gave {raw.n_times} samples for {record.n_times}. "
                "Predict the whole trial."
            )
    return list(raws)


def predicted_data(raw: mne.io.BaseRaw, ch_names: Sequence[str], mask: np.ndarray) -> np.ndarray:
    """Give a prediction's channels by name, zero for those that it lacks."""
    data = raw.get_data()
    if raw.ch_names != list(ch_names):
        rows = {name: row for name, row in zip(raw.ch_names, data, strict=True)}
        data = np.array([rows.get(name, np.zeros(raw.n_times)) for name in ch_names])
    if not np.isfinite(data.sum(0)[mask]).all():
        raise ValueError(
            "The prediction holds NaN or infinity. In fit, leave out the samples where "
            "trials.get_data() is NaN: they are BAD, or masked by the split."
        )
    return data
