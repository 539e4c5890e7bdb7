"""Resample a timestamped signal onto a uniform grid, correcting gaps, drift and jitter."""

import math
import statistics
from collections import deque
from itertools import pairwise

import numpy as np

from .causal import Inlet

_SEGMENT_SECONDS = 0.25  # the clock offset is updated at least this often
_OFFSET_SECONDS = 2.0  # time constant of the offset; a drift of 100 ppm leaves 0.2 ms
_MIN_JUMP_SECONDS, _MAX_JUMP_SECONDS = 0.002, 0.05  # limits of the jump threshold
_JUMP_THRESHOLD = 6.0  # in median absolute errors, which is 4 SD of Gaussian jitter
_N_ERRORS = 64  # chunks over which the jitter is estimated
# From this rate on the nearest sample is taken. Linear interpolation would modulate the
# high frequencies of a waveform, and thus its envelope.
_MIN_NEAREST_RATE = 1000.0


class TimestampResampler:
    """Appends timestamped chunks to an inlet, whose sample k lies at time k / rate.

    The model is ``time = offset + n_received / rate``. Jitter averages out of the running
    offset, drift changes it slowly, and a gap or a repeated chunk makes it jump.
    """

    def __init__(self, inlet: Inlet) -> None:
        self._inlet, self._n_received = inlet, 0
        self._offset, self._offset_weight = math.nan, 0.0
        self._errors: deque[float] = deque(maxlen=_N_ERRORS)
        self._previous: tuple[float, np.ndarray] | None = None  # grid position, last sample

    def append(self, chunk: np.ndarray, times: np.ndarray) -> None:
        """Append ``chunk``, shape (n_rows, n_times), whose ``times`` count from the grid's zero."""
        rate = self._inlet.rate
        offsets = times - (self._n_received + np.arange(len(times))) / rate
        changes = np.abs(np.diff(offsets))
        sample_jitter = np.median(changes) if len(changes) > 2 else 0
        threshold = max(self._get_jump_threshold(), _JUMP_THRESHOLD * sample_jitter)
        starts = [0, *(np.flatnonzero(changes > threshold) + 1).tolist()]
        n_segment = math.ceil(_SEGMENT_SECONDS * rate)
        for start, stop in pairwise([*starts, len(times)]):
            for first in range(start, stop, n_segment):
                segment = slice(first, min(first + n_segment, stop))
                error = self._update_offset(offsets[segment])
                # Later segments repeat the first one's jitter, so they are no new measurement.
                if first == start and not math.isnan(error):
                    self._errors.append(min(error, self._get_jump_threshold()))
                self._append_segment(chunk[:, segment])

    def _get_jump_threshold(self) -> float:
        jitter = statistics.median(self._errors) if self._errors else 0
        return min(max(_JUMP_THRESHOLD * jitter, _MIN_JUMP_SECONDS), _MAX_JUMP_SECONDS)

    def _update_offset(self, offsets: np.ndarray) -> float:
        """Update the clock offset from one segment's, and return the absolute prediction error."""
        offset, duration = float(offsets.mean()), len(offsets) / self._inlet.rate
        error = abs(offset - self._offset)
        if not error <= self._get_jump_threshold():
            self._offset, self._offset_weight, self._previous = offset, 0.0, None
        self._offset_weight = min(self._offset_weight + duration, _OFFSET_SECONDS)
        self._offset += (offset - self._offset) * duration / self._offset_weight
        return error

    def _append_segment(self, segment: np.ndarray) -> None:
        inlet, n_samples = self._inlet, segment.shape[1]
        positions = np.round(self._n_received + self._offset * inlet.rate, 3) + np.arange(n_samples)
        self._n_received += n_samples
        if self._previous is not None and self._previous[0] < positions[0]:
            positions = np.append(self._previous[0], positions)
            segment = np.hstack([self._previous[1], segment])
        self._previous = positions[-1], segment[:, -1:].copy()
        inlet.skip_to(round(positions[0]))
        grid = np.arange(inlet.n_pushed, math.floor(positions[-1]) + 1)
        indices = np.interp(grid, positions, np.arange(len(positions)))
        if inlet.rate >= _MIN_NEAREST_RATE:
            inlet.append(segment[:, indices.round().astype(int)])
        else:
            before, after = (
                segment[:, indices.astype(int)],
                segment[:, np.ceil(indices).astype(int)],
            )
            inlet.append(before + indices % 1 * (after - before))
