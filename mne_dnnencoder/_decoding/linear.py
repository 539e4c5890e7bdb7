"""What our own decoders share: they filter EEG and speech, and correlate the two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._numerics.covariance import lag_range
from .._stimuli.predictors import named_features
from .._trials.channels import clean_info, subset_info
from .._trials.trials import Trials, good_info
from .base import BaseDecoder
from .canonical import Layout
from .cleaning import SpatialCleaning, collect_cleanings
from .decisions import check_window, window_spans
from .filters import LinearModel
from .live.decoder import LiveDecoder
from .pass_band import PassBand, get_data_band, resolve_pass_band
from .references import clean_references
from .signals import EEG, Band, prepare_eeg
from .training_overlap import Fingerprint, compute_eeg_fingerprints, compute_trial_digests


@dataclass(frozen=True)
class Plan:
    """What a decoder's parameters come to on some trials."""

    band: Band
    info: mne.Info
    streams: list[str]  # that training needs
    layout: Layout
    whiten: bool = False
    has_bad_channels: bool = False  # True if some trials have bad channels among those of `info`

    @property
    def lags(self) -> np.ndarray:
        """All lags of the EEG after the sound."""
        return self.layout.lags

    def prepare(self, trials: Trials) -> list[EEG]:
        """Filter the trials' EEG."""
        return prepare_eeg(trials.records, self.info, self.band, whiten=self.whiten)


class LinearDecoder(BaseDecoder):
    """A decoder that is a `LinearModel` once it is fitted."""

    # Files of formats 1 and 2 have no fingerprints, and those of format 1 no digests.
    eeg_fingerprints_: Sequence[Fingerprint] = ()
    trained_on_: Sequence[str] = ()

    def linear_model(self) -> LinearModel:
        """Give the fitted filters, from which all decisions are made.

        Returns
        -------
        model : object
            The band, the channels, and the filters on EEG and speech for each listener.
        """
        raise NotImplementedError

    def decision_function(self, trials: Trials, *, window: float | None = None) -> list[np.ndarray]:
        """Correlate each talker with the EEG, window by window.

        Parameters
        ----------
        trials : Trials
            EEG with the decoder's channels, and talkers of any name.
        window : float | None
            The length of disjoint windows in seconds; by default each whole trial.

        Returns
        -------
        scores : list of array, shape (n_streams, n_windows)
            For each trial, in the order of ``trials.streams``. NaN where a window has no
            usable EEG, or the talker is silent throughout the trial.
        """
        return self._correlations(trials, window, None)

    def slide(self, trials: Trials, *, window: float, step: float) -> list[np.ndarray]:
        """Correlate each talker with the EEG in overlapping windows.

        Parameters
        ----------
        trials : Trials
            EEG with the decoder's channels, and talkers of any name.
        window : float
            The length of a window in seconds.
        step : float
            Seconds from one window to the next.

        Returns
        -------
        scores : list of array, shape (n_streams, n_windows)
            For each trial, in the order of ``trials.streams``.
        """
        if type(self).decision_function is not LinearDecoder.decision_function:
            return super().slide(trials, window=window, step=step)
        return self._correlations(trials, window, step)

    def stream(
        self,
        info: mne.Info,
        talkers: Sequence[str],
        *,
        audio_sfreq: float | None = None,
        switch_interval: float = 60.0,
        window: float | None = None,
        adapt: bool | None = None,
        subject: str | None = None,
        calibration: Trials | None = None,
    ) -> LiveDecoder:
        """Decode live, from chunks of EEG and speech as they arrive.

        Parameters
        ----------
        info : Info
            The channels and rate of the EEG that will be pushed, which may be raw. It gets
            the interpolation, reference, ocular cleaning and filters of the training trials.
        talkers : list of str
            Names for two or more talkers.
        audio_sfreq : float | None
            The rate in Hz if you push waveforms. By default you push the decoder's
            feature, such as envelopes, at the EEG's rate.
        switch_interval : float
            The seconds that attention is expected to stay with one talker. Shorter ones
            follow a switch sooner, and raise more false alarms.
        window : float | None
            Decide by the last so many seconds instead of the hidden Markov model. The
            winner then has probability 1.
        adapt : bool | None
            Whether to go on learning from what is pushed. By default only an
            :class:`UnsupervisedDecoder` does. The fitted decoder is never changed.
        subject : str | None
            A listener from training, whose ocular cleaning and filters are used. By default
            the mean cleaning of all training listeners, and their pooled filters.
        calibration : Trials | None
            Preprocessed trials of the present listener, whose ocular cleaning is used instead.
            They need no labels, and suit a new listener or a new placement of the cap.

        Returns
        -------
        live : LiveDecoder
            Call its ``push`` with each chunk.

        See Also
        --------
        track_attention : Replay recorded trials in this way, and score the switches.
        """
        model = self.linear_model()
        subjects = [name for name in {**model.filters, **model.cleanings} if name is not None]
        if subject is not None and len(subjects) > 1 and subject not in subjects:
            raise ValueError(
                f"subject={subject!r} was not among the training listeners, {subjects}. Leave "
                "it out, and pass that listener's preprocessed trials as calibration."
            )
        if calibration is not None:
            model = replace(model, cleanings={None: _get_calibration_cleaning(model, calibration)})
        options: dict[str, Any] = {"audio_sfreq": audio_sfreq, "switch_interval": switch_interval}
        return LiveDecoder(
            model, info, talkers, window=window, adapt=bool(adapt), subject=subject, **options
        )

    def _store_training_state(self, plan: Plan, trials: Trials, eeg: Sequence[EEG]) -> None:
        """Store what is needed to process new EEG like ``trials``, and to recognise them."""
        self.info_, self.lags_, self.has_bad_channels_ = plan.info, plan.lags, plan.has_bad_channels
        self.l_freq_, self.h_freq_ = plan.band.l_freq, plan.band.h_freq
        self.data_cutoffs_ = plan.band.data_cutoffs
        self.cleanings_ = collect_cleanings(trials.records)
        self.trained_on_ = compute_trial_digests(trials)
        self.eeg_fingerprints_ = compute_eeg_fingerprints(eeg)

    def _get_fitted_band(self) -> PassBand:
        return PassBand(self.info_["sfreq"], self.l_freq_, self.h_freq_, self.data_cutoffs_)

    def _correlations(
        self, trials: Trials, window: float | None, step: float | None
    ) -> list[np.ndarray]:
        model = self.linear_model()
        check_window(window, step, model.band.sfreq)
        eeg = model.prepare(trials)
        references = clean_references(trials.records, trials.streams, model.band)
        model.check_features(len(references[0][trials.streams[0]]))
        return [
            model.filters_for(record.subject).scores(
                trial,
                [list(own.values())],
                [(window_spans(record.n_times / record.sfreq, window, step), True)],
            )[0][0]
            for record, trial, own in zip(trials.records, eeg, references, strict=True)
        ]

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.as_fitted()


def _get_calibration_cleaning(model: LinearModel, calibration: Trials) -> SpatialCleaning:
    """Return the cleaning of one listener's preprocessed trials."""
    if not isinstance(calibration, Trials):
        raise TypeError(f"calibration must be Trials, got {type(calibration).__name__}.")
    if len(calibration.subjects) > 1 or not calibration.records[-1].history:
        raise ValueError(
            "calibration must be the result of preprocess for one listener, got "
            f"{calibration!r}. Pass preprocess(trials) of the present listener."
        )
    cleaning = collect_cleanings(calibration.records)[None]
    expected = set(model.get_cleaning(None).reference)
    if expected and 2 * len(expected & set(cleaning.reference)) <= len(expected):
        raise ValueError(
            "calibration has another EEG reference than the training trials, whose reference "
            f"is the mean of {sorted(expected)}. Preprocess it with the same reference."
        )
    return cleaning


def get_pass_band(decoder: Any, trials: Trials) -> PassBand:
    """Resolve a decoder's ``l_freq``, ``h_freq`` and ``sfreq`` on ``trials``."""
    return resolve_pass_band(
        trials.records, decoder.l_freq, decoder.h_freq, decoder.sfreq, decoder.default_l_freq
    )


def resolve_inputs(decoder: Any, trials: Trials) -> tuple[mne.Info, np.ndarray, PassBand]:
    """Validate a decoder's feature, band and lags; return its channels, lags and band.

    With several listeners, a channel is dropped only if it is bad in every recording.
    """
    named_features(decoder.feature)
    infos = [trial.recording.info for trial in trials.records]
    always_bad = set.intersection(*(set(info["bads"]) for info in infos))
    names = [name for name in trials.ch_names if name not in always_bad]
    is_pooled = len(trials.subjects) > 1 and names
    info = subset_info(trials.info, names) if is_pooled else good_info(trials)
    band = get_pass_band(decoder, trials)
    highpasses, lowpasses = zip(*map(get_data_band, infos), strict=True)
    info = clean_info(
        info,
        bads=[],
        sfreq=band.sfreq,
        highpass=float(max(band.l_freq or 0, *highpasses)),
        lowpass=float(min(band.h_freq or band.sfreq / 2, *lowpasses)),
    )
    return info, lag_range(decoder.tmin, decoder.tmax, band.sfreq), band


def compute_good_fractions(trials: Trials, info: mne.Info) -> np.ndarray:
    """Return the fraction of samples in which each channel of ``info`` is not marked bad."""
    is_good = [
        [name not in trial.recording.info["bads"] for name in info["ch_names"]]
        for trial in trials.records
    ]
    return np.average(is_good, 0, [trial.n_times for trial in trials.records])


def has_bad_channels(trials: Trials, info: mne.Info) -> bool:
    """Return True if any trial marks a channel of ``info`` as bad."""
    return not set(info["ch_names"]).isdisjoint(trials.info["bads"])


def typical_scale(eeg: Sequence[EEG]) -> float | np.ndarray:
    """Give the median level of trials."""
    scale = np.median([trial.scale for trial in eeg], 0)
    return scale if scale.ndim else float(scale)


def check_varies(targets: Sequence[np.ndarray], target: str) -> None:
    """Refuse to train on nothing but silence."""
    if not any(one.any() for one in targets):
        raise ValueError(f"The stream {target!r} is constant. Check its audio.")
