"""EEG and references in the decoder's band and at its rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import mne
import numpy as np

from .._messages import progress
from .._model_selection.masks import usable
from .._numerics.adaptation import N_FEATURES, adapting_features
from .._numerics.signals import band_pass
from .._numerics.threads import thread_map
from .._stimuli.extraction import extract
from .._stimuli.predictors import named_features, unreduced
from .._stimuli.stimulus import Stimulus
from .._trials.filtering import at_rate, filter_eeg
from .._trials.scratch import Kept, Scratch
from .._trials.trial import Trial
from .cleaning import SpatialCleaning
from .contests import detect_activity
from .pass_band import Cutoffs, get_data_band

# An envelope's silence lies at about this many times its mean negative part. That is zero
# for one in the audio's units, and right for one that was z-scored.
FLOOR_FACTOR = 3.0
_LEAST_SHRINKAGE = 0.03
_VALUES_A_SECOND = 36  # shrinkage grows with the channels over twice the independent samples


@dataclass(frozen=True)
class Band:
    """How a decoder filters, resamples and scales what it is given."""

    feature: Any
    sfreq: float
    l_freq: float | None
    h_freq: float | None
    standardize: bool = True
    adapting: bool = False
    reflect_type: Literal["odd", "even"] = "odd"
    data_cutoffs: Cutoffs = (None, None)  # filters that the training EEG had before this one
    # If True, adapting features are computed from the envelope at unit SD and are not rescaled,
    # so that one response model holds for all voices. False in files of formats 1 and 2.
    shared_scale: bool = False

    def get_missing_cutoffs(self, info: mne.Info) -> Cutoffs:
        """Return those of ``data_cutoffs`` that a recording has not been filtered with."""
        (l_freq, h_freq), (highpass, lowpass) = self.data_cutoffs, get_data_band(info)
        return (
            l_freq if l_freq and l_freq > highpass + 1e-3 else None,
            h_freq if h_freq and h_freq < lowpass - 1e-3 else None,
        )

    @property
    def reference_l_freq(self) -> float | None:
        """The training EEG's high-pass if it is above ``l_freq``; references then get it too.

        Frequencies that the EEG lacks would only add noise to least-squares components.
        """
        l_freq = self.data_cutoffs[0]
        return l_freq if self.shared_scale and l_freq and l_freq > (self.l_freq or 0) else None

    @property
    def predictors(self) -> list[Any]:
        """The plugins, or names of plugins or sources, whose rows are stacked."""
        return [unreduced(one) for one in named_features(self.feature).values()]

    def filter(self, values: np.ndarray) -> np.ndarray:
        """Turn features (..., n_bands, n_times) into references; constant ones become zero."""
        values = values * (np.ptp(values, axis=-1, keepdims=True) > 0)
        if self.adapting:
            values = _adapted(values, self.sfreq, self.shared_scale)
        values = band_pass(values, self.sfreq, self.l_freq, self.h_freq, self.reflect_type)
        if self.reference_l_freq:
            values = band_pass(values, self.sfreq, self.reference_l_freq, None, self.reflect_type)
        if not self.standardize:
            return values
        values = values - values.mean(-1, keepdims=True)
        return values if self.shared_scale else values / or_one(values.std(-1, keepdims=True))

    def reference(self, stimulus: Stimulus, n_times: int) -> np.ndarray:
        """Give a clean reference, shape (n_features, n_times)."""
        return self.filter(extract(stimulus, self.feature, self.sfreq, n_times))


@dataclass(frozen=True)
class EEG:
    """One trial as the decoder sees it."""

    record: Trial  # its samples are counted at `sfreq`
    sfreq: float
    data: Kept  # (n_channels, n_times), divided by scale
    scale: float | np.ndarray  # for each channel, if they are of several types
    covariance: np.ndarray | None  # before whitening, if the data were whitened

    def usable(self, lags: np.ndarray) -> np.ndarray:
        """Mark the samples that are not masked, and whose lags reach no BAD span or join."""
        return usable(self.record, lags, backward=True, sfreq=self.sfreq)


def backward_lags(lags: np.ndarray) -> np.ndarray:
    """Turn lags of EEG after sound into those of a regression on the EEG."""
    return -lags[::-1]


def prepare_eeg(
    records: Sequence[Trial],
    info: mne.Info,
    band: Band,
    *,
    whiten: bool,
    by_type: bool = True,
    cleanings: Sequence[SpatialCleaning] | None = None,
) -> list[EEG]:
    """Clean, filter, resample and scale each whole trial. Its bad channels become zero."""
    names, types = info["ch_names"], np.array(info.get_channel_types())
    groups = [types == one for one in set(types)] if by_type else [np.ones(len(names), bool)]
    resampled = [at_rate(record, band.sfreq) for record in records]
    scratch = Scratch(8 * len(names) * sum(record.n_times for record in resampled))

    def prepare(index: int) -> EEG:
        record, good = records[index], resampled[index].good()
        cleaning = cleanings[index] if cleanings else SpatialCleaning()
        data, scale, covariance = cleaning.load_cleaned(record, names), np.ones(len(names)), None
        if any(cutoffs := band.get_missing_cutoffs(record.recording.info)):
            data = filter_eeg(data, record, *cutoffs, record.sfreq)
        if band.l_freq or band.h_freq or band.sfreq != record.sfreq:
            data = filter_eeg(data, record, band.l_freq, band.h_freq, band.sfreq, band.reflect_type)
        if band.standardize and good.any():
            used = data if good.all() else data[:, good]
            sds = used.std(1)
            # One factor for a type's channels keeps what they share, which filters cancel.
            for group in groups:
                if (varying := sds[group & (sds > 0)]).size:
                    scale[group] = np.median(varying)
            data = (data - used.mean(1, keepdims=True)) / scale[:, None].astype(data.dtype)
        if whiten and good.any():
            used = data[:, good].astype(float)
            covariance = used @ used.T / used.shape[1]
            data = whitener(covariance, used.shape[1] / band.sfreq).astype(data.dtype) @ data
        kept = Kept(scratch, data)
        own_scale = scale if len(groups) > 1 else float(scale[0])
        return EEG(resampled[index], band.sfreq, kept, own_scale, covariance)

    return list(progress(thread_map(prepare, range(len(records))), "Filtering", len(records)))


def whitener(covariance: np.ndarray, seconds: float) -> np.ndarray:
    """Give the matrix that makes channels uncorrelated and moves them least.

    Listeners differ mostly in their background EEG, so whitened ones can share a filter.
    """
    values, vectors = np.linalg.eigh(covariance)
    shrinkage = max(_LEAST_SHRINKAGE, len(values) / (_VALUES_A_SECOND * seconds))
    scaled = vectors / np.sqrt(values.clip(0) + shrinkage * (values.mean() or 1))
    live = covariance.diagonal() > 0
    return (scaled @ vectors.T) * live * live[:, None]


def or_one(values: np.ndarray) -> np.ndarray:
    """Put 1 for what is not positive, to divide by."""
    return np.where(values > 0, values, 1)


def _adapted(values: np.ndarray, sfreq: float, unit_sd: bool) -> np.ndarray:
    """Give the adapting features, shape (..., N_FEATURES * n_bands, n_times)."""
    rows = values.reshape(-1, values.shape[-1])
    rows = rows - FLOOR_FACTOR * rows.clip(max=0).mean(1, keepdims=True)
    levels = np.array([_compute_active_sd(row, sfreq) for row in rows]) if unit_sd else rows.mean(1)
    features = adapting_features(rows, sfreq, or_one(levels))[0]
    features = np.moveaxis(features.reshape(N_FEATURES, *values.shape), 0, -3)
    return features.reshape(*values.shape[:-2], -1, values.shape[-1])


def _compute_active_sd(envelope: np.ndarray, sfreq: float) -> float:
    """Return the SD outside long silences, so that a late onset does not change a talker's gain."""
    is_active = detect_activity(envelope[None], sfreq)
    return float(envelope[is_active].std() if is_active.any() else envelope.std())
