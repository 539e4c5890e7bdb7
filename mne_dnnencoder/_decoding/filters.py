"""A fitted linear decoder: filters on the EEG and on the speech, whose outputs correlate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import mne
import numpy as np

from .._messages import require
from .._numerics.covariance import apply_kernel
from .._numerics.signals import window
from .._trials.trial import Trial
from .._trials.trials import Trials
from .cleaning import SpatialCleaning
from .decisions import in_samples, window_correlations
from .pass_band import check_band_overlap
from .signals import EEG, Band, prepare_eeg

_MIN_FFT_SAMPLES = 512  # from this length, the FFT applies a speech filter faster


@dataclass(frozen=True)
class Filters:
    """One listener's filters. Least squares has a component for each band, and no ``speech``."""

    kernel: np.ndarray  # (n_lags, n_channels, n_components), the latest lag first
    lags: np.ndarray  # of the EEG after the component's time
    speech: np.ndarray | None  # (n_speech_lags, n_features, n_components)
    speech_lags: np.ndarray  # of the speech before the component's time
    weights: np.ndarray  # (n_components,)
    r: float  # about what the attended talker will score on new data
    alpha: float
    # Shaped like `speech`: the EEG components' response to any talker, attended or not.
    # None for least squares, and in files of formats 1 and 2.
    common: np.ndarray | None = None
    n_canonical: int | None = None  # the `n_components` that CCA was fitted with, for updating

    @property
    def layout(self) -> tuple[np.ndarray, np.ndarray]:
        """The lags of both filters."""
        return self.lags, self.speech_lags

    def of_eeg(self, data: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Give the EEG's components over a span, shape (n_components, n_times)."""
        reached = window(data, start + self.lags[0], stop + self.lags[-1])
        return _valid(reached, self.kernel)

    def of_speech(self, references: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Give a talker's components over a span, shape (n_components, n_times)."""
        reached = window(references, start - self.speech_lags[-1], stop - self.speech_lags[0])
        if self.speech is None:
            return reached
        if reached.ndim > 2 or stop - start < _MIN_FFT_SAMPLES:
            return _valid(reached, self.speech)
        n_lags = len(self.speech)
        return apply_kernel(reached.astype(float), self.speech, np.arange(n_lags))[:, n_lags - 1 :]

    def predict_common_response(self, talkers: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Return the EEG components without attention, shape (..., n_components, n_times).

        ``talkers`` has shape (..., n_talkers, n_features, n_times). Only their sum is used.
        """
        return replace(self, speech=self.common).of_speech(talkers.sum(-3), start, stop)

    def scores(
        self,
        eeg: EEG,
        conditions: Sequence[Sequence[np.ndarray]],
        questions: Sequence[tuple[np.ndarray, np.ndarray | bool]],
    ) -> list[np.ndarray]:
        """Return (n_conditions, n_talkers, n_windows) for each pair of windows in seconds and mask.

        Each of ``conditions`` holds the references of all competing talkers.
        """
        usable = eeg.usable(self.lags)
        masks = [usable & mask for _, mask in questions]
        indices = np.flatnonzero(np.any(masks, 0))
        start, stop = (indices[0], indices[-1] + 1) if len(indices) else (0, 1)
        components = self.of_eeg(eeg.data(), start, stop)
        talkers = np.array([[self.of_speech(x, start, stop) for x in xs] for xs in conditions])
        common = None
        if self.common is not None and self.common.any():
            predictions = (
                self.predict_common_response(np.array(x), start, stop) for x in conditions
            )
            common = np.array(list(predictions))[:, None]
        return [
            window_correlations(
                np.where(mask[start:stop], components, np.nan),
                talkers,
                (in_samples(spans, eeg.sfreq, len(mask)) - start).clip(0, stop - start),
                self.weights,
                common,
            )
            for (spans, _), mask in zip(questions, masks, strict=True)
        ]


@dataclass(frozen=True)
class LinearModel:
    """All that a linear decoder needs to decide, offline or live."""

    band: Band
    info: mne.Info
    filters: Mapping[str | None, Filters]  # by listener; None is for anyone else
    scale: float | np.ndarray = 1.0  # the training EEG's typical level
    covariance: np.ndarray | None = None  # its mean, if each trial is whitened
    cleanings: Mapping[str | None, SpatialCleaning] = field(default_factory=dict)  # as `filters`
    has_bad_channels: bool = False  # True if bad channels were set to zero in training

    @property
    def n_features(self) -> int:
        """The rows of a talker's reference."""
        filters = self.filters[None]
        return filters.kernel.shape[2] if filters.speech is None else filters.speech.shape[1]

    def filters_for(self, subject: str | None) -> Filters:
        """Give a listener's own filters if there are any, else the common ones."""
        return self.filters[subject if subject in self.filters else None]

    def get_cleaning(self, subject: str | None) -> SpatialCleaning:
        """Return a training subject's cleaning, or the pooled one for any other subject."""
        return self.cleanings.get(subject) or self.cleanings.get(None) or SpatialCleaning()

    def check_recording(
        self,
        info: mne.Info,
        cleaning: SpatialCleaning,
        label: str = "The EEG",
        *,
        is_live: bool = False,
    ) -> None:
        """Raise ValueError if the EEG lacks the decoder's channels, band or rate."""
        names = self.info["ch_names"]
        require(names, info["ch_names"], "channels")
        check_band_overlap(info, self.band.l_freq, self.band.h_freq, label)
        # Whitening gives the remaining channels the part of those that are missing. A live
        # stream treats a bad channel as lost.
        accepts_bads = is_live or self.has_bad_channels or self.covariance is not None
        bads = [
            name for name in info["bads"] if name in names and name not in cleaning.interpolation
        ]
        if bads and not accepts_bads:
            raise ValueError(
                f"The decoder needs {bads}, which are marked bad here. Interpolate them, "
                "or fit the decoder without them."
            )
        if info["sfreq"] < self.band.sfreq:
            raise ValueError(
                f"The decoder works at {self.band.sfreq:g} Hz, above these data's "
                f"{info['sfreq']:g} Hz. Fit it with a lower sfreq."
            )

    def check_lengths(self, trials: Trials) -> None:
        """Refuse chunks that are mostly the edges of the filter and the lags."""
        lags = self.filters[None].lags
        cycle = 1 / self.band.l_freq if self.band.l_freq else 0
        shortest = max(min(cycle, 2), 4 * np.abs(lags).max() / self.band.sfreq)
        for record in trials.records:
            if (seconds := record.n_times / record.sfreq) < shortest - 1e-9:
                raise ValueError(
                    f"{record.label} lasts {seconds:.2f} s, but the decoder's filter and lags "
                    f"need {shortest:.2f} s or more. Pass whole trials, or decode chunks as "
                    "they arrive with decoder.stream(info, talkers)."
                )

    def check_features(self, n_features: int) -> None:
        """Refuse references with another number of bands than in training."""
        if n_features != self.n_features:
            raise ValueError(
                f"The talkers give {n_features} feature(s), but the decoder was fitted on "
                f"{self.n_features}. Give them as in training."
            )

    def prepare(self, trials: Trials) -> list[EEG]:
        """Bring trials into the form that the filters were fitted on."""
        self.check_lengths(trials)
        return self.prepare_records(trials.records)

    def prepare_records(self, trials: Sequence[Trial]) -> list[EEG]:
        """Clean, filter and scale trials of any length."""
        cleanings = [self.get_cleaning(trial.subject).adapt_to(trial) for trial in trials]
        for trial, cleaning in zip(trials, cleanings, strict=True):
            self.check_recording(trial.recording.info, cleaning, trial.label)
        return prepare_eeg(
            trials,
            self.info,
            self.band,
            whiten=self.covariance is not None,
            by_type=np.ndim(self.scale) > 0,
            cleanings=cleanings,
        )


def _valid(data: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Convolve (..., n_inputs, n_times), keeping the samples whose lags lie within the data."""
    n_lags, n_times = len(kernel), data.shape[-1] - len(kernel) + 1
    products = kernel.transpose(0, 2, 1).reshape(-1, kernel.shape[1]) @ data
    products = products.reshape(*data.shape[:-2], n_lags, kernel.shape[2], -1)
    total = products[..., -1, :, :n_times].copy()
    for shift in range(1, n_lags):
        total += products[..., -1 - shift, :, shift : shift + n_times]
    return total
