"""Convert events from the clock of a recording to that of their audio."""

import copy
from functools import cached_property
from typing import Any

import mne
import numpy as np

from .._stimuli.events import StimulusEvents, find_events, select_events
from .._stimuli.stimulus import Stimulus

_MATCH_TOLERANCE = 1e-3  # seconds; FIF files store onsets as float32
_MIN_MATCH_FRACTION = 0.9
_MIN_MATCH_COUNT = 5  # of events that were not read from a Raw; fewer may coincide by chance


class EventClock:
    """The clock of a Raw or Epochs, on which ``annotations.onset`` is measured."""

    def __init__(self, inst: Any) -> None:
        self.inst, self.is_raw = inst, isinstance(inst, mne.io.BaseRaw)
        self.sfreq = inst.info["sfreq"]
        annotations = inst.annotations or mne.Annotations([], [], [])
        self.onsets, self.labels = np.sort(annotations.onset), set(annotations.description)
        self._is_source: dict[StimulusEvents, bool] = {}

    @cached_property
    def _epoch_times(self) -> list[float]:
        """The time 0 of each epoch. ``events`` count at a rate that Epochs do not publish."""
        annotated = copy.copy(self.inst).set_annotations(mne.Annotations(0, 1e9, "recording"))
        return [-entries[0][0] for entries in annotated.get_annotations_per_epoch()]

    def get_sample_time(self, sample: int, epoch: int | None) -> float:
        """Return the time of a sample of the Raw, or of one epoch."""
        first = self.inst.first_time if epoch is None else self._epoch_times[epoch] + self.inst.tmin
        return float(first + sample / self.sfreq)

    def convert_events(
        self,
        events: StimulusEvents,
        talker: Stimulus,
        span: tuple[int, int],
        epoch: int | None,
        is_whole_raw: bool,
    ) -> StimulusEvents:
        """Return the events of a trial on the clock of the talker's main source.

        ``span`` holds the trial's first sample and its end. Events that are on that clock
        already are returned as they are.
        """
        if events.origin.clock is None and len(self.onsets) < _MIN_MATCH_COUNT:
            return events
        trial_start = self.get_sample_time(span[0], epoch)
        source_start, rate = talker.start or 0.0, 1 + talker.drift
        source_zero = trial_start + talker.delay - source_start * rate
        start = trial_start + max(talker.delay, 0)
        stop = trial_start + min(talker.end, (span[1] - span[0]) / self.sfreq)
        if events.origin.clock is None:
            shift = self._infer_shift(events, source_zero, start, stop)
        elif self._is_source_of(events):
            shift = events.origin.clock.first_time
        elif self._are_annotated(_find_times(events, source_zero, start, stop)) or (
            is_whole_raw
            and self.labels.isdisjoint(events.labels)
            and events.origin.clock.meas_date != self.inst.info["meas_date"]
        ):
            shift = None  # another listener's Raw, which was cropped to start with the audio
        else:
            raise ValueError(
                "the events were read from a Raw whose annotations this recording does not have, "
                "so their times in it are unknown. Read them from this Raw, or pass "
                "read_stimulus_events the offset= at which the audio starts in that one."
            )
        if shift is None:
            return events
        # An event belongs to the trial that holds its nearest sample.
        margin = 0.5 / self.sfreq
        indices = find_events(events, start - shift - margin, stop - shift - margin - 1e-9)
        onsets = events.onsets[indices] + shift
        onsets = np.where(onsets < start - margin, onsets, np.maximum(onsets, start))
        onsets = ((onsets - source_zero) / rate).round(9)
        onsets[np.abs(onsets - source_start) < 1e-8] = source_start
        return select_events(events, indices, onsets, events.durations[indices] / rate)

    def _is_source_of(self, events: StimulusEvents) -> bool:
        """Return True if ``events`` were read from this recording, or a copy or part of it."""
        if events not in self._is_source:
            clock = events.origin.clock
            assert clock is not None
            times = events.onsets + clock.first_time
            if self.labels.isdisjoint(events.labels):  # the annotations were replaced since
                is_dated = clock.meas_date is not None or not self.is_raw
                is_source = clock.meas_date == self.inst.info["meas_date"] and (
                    is_dated or clock.first_time == self.inst.first_time
                )
            else:
                first, last = self.onsets[[0, -1]] + [-_MATCH_TOLERANCE, _MATCH_TOLERANCE]
                is_source = self._are_annotated(times[(times >= first) & (times <= last)])
            self._is_source[events] = is_source
        return self._is_source[events]

    def _infer_shift(
        self, events: StimulusEvents, source_zero: float, start: float, stop: float
    ) -> float | None:
        """Return what to add to onsets that were copied from the annotations, or None."""
        period = np.median(np.diff(self.onsets))
        times = _find_times(events, source_zero, start, stop)
        best_shift, max_count = None, len(times) * self._are_annotated(times)
        for shift in (0.0, self.inst.first_time if self.is_raw else 0.0):
            times = _find_times(events, shift, start, stop)
            if len(times) < max(max_count + 1, _MIN_MATCH_COUNT) or not self._are_annotated(times):
                continue
            # Any regular events coincide with periodic triggers; only their labels are evidence.
            is_periodic = self._are_annotated(times[times + period <= self.onsets[-1]] + period)
            if not is_periodic or self.labels.issuperset(events.labels):
                best_shift, max_count = shift, len(times)
        return best_shift

    def _are_annotated(self, times: np.ndarray) -> bool:
        """Return True if nearly all ``times`` are onsets of the recording's annotations."""
        n_before = self.onsets.searchsorted(times - _MATCH_TOLERANCE)
        is_match = self.onsets.searchsorted(times + _MATCH_TOLERANCE) > n_before
        return bool(len(times) and is_match.mean() >= _MIN_MATCH_FRACTION)


def _find_times(events: StimulusEvents, shift: float, start: float, stop: float) -> np.ndarray:
    """Return the onsets plus ``shift`` of the events that then lie in a span."""
    return events.onsets[find_events(events, start - shift, stop - shift)] + shift
