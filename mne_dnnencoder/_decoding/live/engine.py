"""The steps from chunks of EEG and speech to probabilities."""

from collections.abc import Iterator, Sequence
from itertools import compress

import mne
import numpy as np
from scipy import ndimage

from ..._numerics.adaptation import N_FEATURES
from ..._plugins import get_plugin
from ..._stimuli.extraction import apply_feature
from ..._trials.channels import pending_projector
from ..cleaning import SpatialCleaning, get_channel_types
from ..filters import Filters, LinearModel
from ..signals import or_one, whitener
from ..updating import Updating
from .causal import Inlet, MinimumPhase, RunningMean, Talkers, step_size
from .tracker import make_tracker

_POWER_SECONDS = 5.0
_LARGEST_RISE = 9.0  # of power in a step; an artefact must not deafen what follows
_LOUD_STEP = 2.0  # no step counts with more than this many times the usual power
_COVARIANCE_SECONDS = 120.0
_WHITEN_EVERY = 8  # steps
_UPDATE_SECONDS = 30.0


def _get_weight_scale(filters: Filters) -> float:
    """Return the divisor of the weights for which the tracker's strength is at most 1.

    Filters with a common response have correlated components, whose joint r can exceed 1.
    """
    return float(np.linalg.norm(filters.weights, 2 if filters.common is None else np.inf))


class Engine:
    """Runs a fitted model on whatever steps its inlets can fill."""

    def __init__(
        self,
        model: LinearModel,
        filters: Filters,
        info: mne.Info,
        rates: Sequence[tuple[float, bool]],
        *,
        cleaning: SpatialCleaning,
        switch_interval: float,
        window: float | None,
        adapt: bool,
    ) -> None:
        """Expect EEG like ``info``, and each talker at a rate, as audio or as a feature."""
        model.check_recording(info, cleaning, is_live=True)
        band, names = model.band, model.info["ch_names"]
        self.model, self.n_steps, self._size = model, 0, step_size(band.sfreq)
        self.step_seconds = self._size / band.sfreq
        self._projector: np.ndarray | None
        self._cleaning, self._inputs = cleaning, cleaning.list_inputs(info, names)
        self._types = get_channel_types(info, self._inputs)
        self._is_bad = np.isin(self._inputs, info["bads"])
        self._spatial_filter: tuple[np.ndarray, np.ndarray] | None = None  # mask and matrix
        picks, self._projector = pending_projector(info, self._inputs) or (self._inputs, None)
        self.picks = [info["ch_names"].index(name) for name in picks]
        is_good = [name not in info["bads"] or name in cleaning.interpolation for name in names]
        self._gains = np.c_[is_good] / np.reshape(model.scale, (-1, 1))
        self._n_bands = model.n_features // (N_FEATURES if band.adapting else 1)
        self._is_audio = [is_audio for _, is_audio in rates]
        self._plugins = [
            get_plugin("features", one) for one in band.predictors if any(self._is_audio)
        ]
        self.eeg = Inlet(len(picks), info["sfreq"], band.sfreq)
        self.talkers = [Inlet(1 if a else self._n_bands, rate, band.sfreq) for rate, a in rates]
        self._features = Talkers(band, len(rates), self._n_bands)
        l_freq, h_freq = band.get_missing_cutoffs(info)
        self._filter = MinimumPhase(band, (band.reference_l_freq or l_freq, h_freq))
        # A first guess, from how few independent values a band-limited signal has.
        noise = band.sfreq / abs((band.h_freq or band.sfreq / 2) - (band.l_freq or 0))
        r = filters.r * _get_weight_scale(filters) / float(np.linalg.norm(filters.weights))
        self.tracker = make_tracker(
            len(rates), r, noise, self.step_seconds, switch_interval, window
        )
        self._ahead = max(filters.lags[-1], -filters.speech_lags[0], 0)
        self._back = max(-filters.lags[0], filters.speech_lags[-1], 0)
        n_rows = len(names) + len(rates) * model.n_features
        self._recent = np.zeros((n_rows, self._back + self._size + self._ahead))
        self._sound_steps = 0  # since the last dropout
        self._covariance = RunningMean(_COVARIANCE_SECONDS / self.step_seconds)
        self._eeg_power = RunningMean(_COVARIANCE_SECONDS / self.step_seconds)
        self._whitener: np.ndarray | None = None
        self._adapts = adapt
        self.start_from(filters)

    def start_from(self, filters: Filters) -> None:
        """Go on with other fitted filters of the same lags."""
        self._lesson: list[tuple[np.ndarray, ...]] = []
        self._updating = Updating(filters, self.model.band.sfreq, filters) if self._adapts else None
        self._use(filters)

    def _use(self, filters: Filters) -> None:
        self.filters = filters
        self._weights = filters.weights[:, None] / _get_weight_scale(filters)
        self._power = RunningMean(_POWER_SECONDS / self.step_seconds)

    def steps(self, attended: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Give the probabilities after each step that is whole; a label helps only to adapt."""
        inlets = [self.eeg, *self.talkers]
        while all(inlet.n_pushed >= inlet.due(self.n_steps) for inlet in inlets):
            yield self._step(attended)

    def _step(self, attended: np.ndarray | None) -> np.ndarray:
        eeg = self._eeg_step()
        features, speaks = self._features.step(self._talker_step())
        self.n_steps += 1
        is_lost, n_channels = np.isnan(eeg[:, 0]), len(self._gains)
        self._sound_steps = 0 if is_lost[:n_channels].mean() > 0.5 else self._sound_steps + 1
        filtered = self._filter.step(np.vstack([eeg, *features]))
        # Cleaning follows the high-pass, so that electrode offsets cause no step when the
        # set of lost channels changes.
        cleaned = self._get_spatial_filter(is_lost) @ filtered[: len(eeg)]
        filtered = np.vstack([cleaned, filtered[len(eeg) :]])
        self._recent = np.hstack([self._recent[:, self._size :], filtered])
        eeg = self._recent[:n_channels]
        talkers = self._recent[len(eeg) :].reshape(*features.shape[:2], -1)
        usable = self._sound_steps * self._size >= self._size + self._ahead
        if self.model.covariance is not None:
            eeg = self._whitened(eeg, self.model.covariance, usable)
        elif self.model.band.shared_scale:  # the common response is relative to the EEG's level
            eeg = self._standardize(eeg, usable)
        evidence = self._evidence(eeg, talkers, speaks) if usable else np.zeros((2, len(talkers)))
        probabilities = self.tracker.update(*evidence)
        if self._updating is not None:
            labels = probabilities if attended is None else attended
            self._learn(self._updating, eeg, talkers, labels, usable)
        return probabilities

    def _eeg_step(self) -> np.ndarray:
        block = self.eeg.block(self.n_steps)
        # Amplifiers fill a dropout with zeros, or with their last sample.
        frozen = ~np.diff(block).any(0)
        if ndimage.minimum_filter1d(frozen, 3, mode="constant").any():
            block[:] = np.nan
        eeg = self.eeg.resampled(self.n_steps, self.eeg.bridge_gaps(self.n_steps, block))
        if self._projector is not None:
            lost = np.isnan(eeg[:, 0])
            eeg = self._projector @ np.nan_to_num(eeg)
            eeg[self._projector[:, lost].any(1)] = np.nan
        return eeg

    def _get_spatial_filter(self, is_lost: np.ndarray) -> np.ndarray:
        """Return the cleaning and scaling without lost channels, shape (n_channels, n_inputs)."""
        is_bad = self._is_bad if is_lost.all() else self._is_bad | is_lost
        if self._spatial_filter is None or (self._spatial_filter[0] != is_bad).any():
            bads = set(compress(self._inputs, is_bad))
            matrix = self._cleaning.get_matrix(self._inputs, self._types, bads)
            self._spatial_filter = is_bad, self._gains * matrix[: len(self._gains)]
        return self._spatial_filter[1]

    def _talker_step(self) -> np.ndarray:
        values = np.full((len(self.talkers), self._n_bands, self._size), np.nan)
        for row, inlet, is_audio in zip(values, self.talkers, self._is_audio, strict=True):
            block = inlet.bridge_gaps(self.n_steps, inlet.block(self.n_steps))
            if not is_audio:
                row[:] = inlet.resampled(self.n_steps, block)
            elif not np.isnan(block.sum()):
                audio = block[0].astype(np.float32)
                rates = inlet.rate, self.model.band.sfreq
                features = (apply_feature(plugin, audio, *rates) for plugin in self._plugins)
                row[:] = np.vstack([inlet.without_context(one) for one in features])
        return values

    def _standardize(self, eeg: np.ndarray, usable: bool) -> np.ndarray:
        """Divide by the running SD of the median channel, as `prepare_eeg` does for a trial."""
        if usable:
            power, mean_power = np.mean(eeg[:, -self._size :] ** 2, 1), self._eeg_power.value
            limit = _LARGEST_RISE * np.where(mean_power > 0, mean_power, power)
            self._eeg_power.update(np.minimum(power, limit), power > 0)
        powers = self._eeg_power.value[self._eeg_power.value > 0]
        return eeg / np.sqrt(np.sort(powers)[len(powers) // 2]) if powers.size else eeg

    def _whitened(self, eeg: np.ndarray, usual: np.ndarray, usable: bool) -> np.ndarray:
        """Whiten by the running covariance, which starts from that in training."""
        if usable and (power := np.mean(eeg[:, -self._size :] ** 2)) > 0:
            limit = min(power, _LARGEST_RISE * (self._eeg_power.value or power))
            self._eeg_power.update(limit)
            if not self._covariance.weight:
                start = usual * power / usual.diagonal().mean()
                self._covariance = RunningMean(_COVARIANCE_SECONDS / self.step_seconds, start, 4)
            latest = eeg[:, -self._size :]
            self._covariance.update(latest @ latest.T * (limit / power / self._size))
        if self._covariance.weight and (self._whitener is None or not self.n_steps % _WHITEN_EVERY):
            live = self._gains > 0
            seconds = float(self._covariance.weight) * self.step_seconds
            self._whitener = whitener(self._covariance.value * live * live.T, seconds)
        return eeg if self._whitener is None else self._whitener @ eeg

    def _evidence(self, eeg: np.ndarray, talkers: np.ndarray, speaks: np.ndarray) -> np.ndarray:
        """Sum each talker's product with the EEG, and its square, at unit running power."""
        span = self._back, self._back + self._size
        signals = np.vstack(
            [self.filters.of_eeg(eeg, *span)[None], self.filters.of_speech(talkers, *span)]
        )
        power = np.mean(signals**2, 2)
        usual = np.where(self._power.value > 0, self._power.value, power)
        usual = self._power.update(
            np.minimum(power, _LARGEST_RISE * usual), np.append(True, speaks)[:, None]
        )
        scales = np.sqrt(or_one(np.maximum(usual, power / _LOUD_STEP)))[..., None]
        signals = signals / scales
        expected = self._weights * signals[1:] * (usual[1:] > 0)[..., None]
        products, energies = (expected * signals[0]).sum((1, 2)), np.square(expected).sum((1, 2))
        if self.filters.common is not None and energies.any():
            # As in `window_correlations`. The prediction is limited to the EEG's power, since
            # a talker's running level is unreliable in the first steps.
            common = self.filters.predict_common_response(talkers, *span) / scales[0]
            common /= np.sqrt(np.mean(common**2, 1, keepdims=True).clip(1))
            bias = (expected * common).sum((1, 2))
            # Trackers expect products in proportion to energies, so the total is divided so.
            products += bias.sum() * energies / energies.sum() - bias
        return np.array([products, energies])

    def _learn(
        self,
        updating: Updating,
        eeg: np.ndarray,
        talkers: np.ndarray,
        labels: np.ndarray,
        usable: bool,
    ) -> None:
        size = self._size
        attention = np.repeat(labels[:, None], size, 1)
        self._lesson.append(
            (eeg[:, -size:], talkers[..., -size:], attention, np.full(size, usable))
        )
        if len(self._lesson) * self.step_seconds >= _UPDATE_SECONDS:
            parts = (np.concatenate(part, -1) for part in zip(*self._lesson, strict=True))
            self._updating, self._lesson = updating.after(*parts), []
            self._use(self._updating.filters)
