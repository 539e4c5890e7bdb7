"""Put the chunks of EEG and talkers on one time axis, with or without timestamps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .causal import Inlet
from .timestamps import TimestampResampler

_MAX_LAG = 120.0  # seconds by which one input may lag behind another; this bounds the buffers
_MAX_REWIND = 5.0  # seconds by which a repeated or delayed chunk may end before its predecessor
_MIN_SAMPLES_TO_CHECK_RATE = 16
_MIN_SAMPLES_TO_CHECK_SPAN = 4


class Synchronizer:
    """Feeds the inlets, of which the first is the EEG's. A rejected call changes no state."""

    def __init__(self, inlets: Sequence[Inlet], labels: Sequence[str]) -> None:
        """Take the inlets, and a name for the timestamps of each in error messages."""
        self._inlets, self._labels = inlets, labels
        self._resamplers = [TimestampResampler(inlet) for inlet in inlets]
        self._origin: float | None = None  # the timestamp of the inlets' first sample

    @property
    def lag(self) -> float:
        """The seconds by which the slowest input lags behind the fastest."""
        ends = self._get_end_times()
        return max(ends) - min(ends)

    def append(
        self, chunks: Sequence[np.ndarray | None], timestamps: Sequence[ArrayLike | None]
    ) -> None:
        """Append a chunk to each inlet. None is lost or silent; an empty chunk is late."""
        received = {i: chunk for i, chunk in enumerate(chunks) if chunk is not None and chunk.size}
        if self._origin is None and all(timestamps[index] is None for index in received):
            ends = self._get_end_times()
            self._check_lag(
                [ends[i] + chunk.shape[1] / self._inlets[i].rate for i, chunk in received.items()],
                "Check audio_sfreq and info['sfreq'], and pass eeg_times and audio_times if "
                "samples can be lost.",
            )
            for index, chunk in received.items():
                self._inlets[index].append(chunk)
        elif received:
            self._append_timestamped(received, timestamps)
        # With timestamps, EEG that is None may still arrive, so it is not skipped.
        first = 0 if self._origin is None else 1
        ends = self._get_end_times()
        present = [ends[i] for i in range(first, len(ends)) if chunks[i] is not None]
        for index, inlet in enumerate(self._inlets):
            if index >= first and chunks[index] is None and present:
                inlet.skip_to(round(min(present) * inlet.rate))
        ends = self._get_end_times()
        for inlet, end in zip(self._inlets, ends, strict=True):
            if max(ends) - end > _MAX_LAG:
                delay = 0 if self._origin is None else _MAX_LAG
                inlet.skip_to(round((max(ends) - delay) * inlet.rate))

    def _get_end_times(self) -> list[float]:
        return [inlet.n_pushed / inlet.rate for inlet in self._inlets]

    def _append_timestamped(
        self, chunks: dict[int, np.ndarray], timestamps: Sequence[ArrayLike | None]
    ) -> None:
        ends = self._get_end_times()
        if self._origin is None and max(ends):
            raise ValueError(
                f"eeg_times or audio_times were passed after {max(ends):.1f} s without them. "
                "Pass timestamps with every chunk, from the first."
            )
        times = {i: self._check_times(i, timestamps[i], c.shape[1]) for i, c in chunks.items()}
        self._check_lag(
            [values[-1] for values in times.values()],
            "eeg_times and audio_times must be seconds on one clock.",
        )
        first = min(values[0] for values in times.values())
        # After a longer pause the probabilities are equal, so the rest of it is not computed.
        origin = first if self._origin is None else max(self._origin, first - max(ends) - _MAX_LAG)
        for index, values in times.items():
            rewind = ends[index] - (values[-1] - origin)
            if ends[index] and rewind > _MAX_REWIND:
                raise ValueError(
                    f"{self._labels[index]} ends {rewind:.1f} s before the previous chunk. "
                    "Timestamps must be seconds on one clock; after a reset, make a new stream."
                )
        self._origin = origin
        for index, chunk in chunks.items():
            self._resamplers[index].append(chunk, times[index] - origin)

    def _check_times(self, index: int, timestamps: ArrayLike | None, n_samples: int) -> np.ndarray:
        """Validate the timestamps of one chunk, and return one for each sample."""
        label, rate = self._labels[index], self._inlets[index].rate
        if timestamps is None:
            raise ValueError(
                f"{label} is missing for a chunk of {n_samples} samples. Pass both eeg_times "
                "and audio_times with every chunk, or neither."
            )
        times = np.asarray(timestamps, float)
        if not times.ndim:
            times = times + np.arange(n_samples) / rate
        if times.shape != (n_samples,) or not np.isfinite(times).all():
            raise ValueError(
                f"{label} must be {n_samples} finite times, one for each sample, got shape "
                f"{times.shape} with {np.count_nonzero(~np.isfinite(times))} not finite."
            )
        steps = np.diff(times)
        if n_samples >= _MIN_SAMPLES_TO_CHECK_RATE and steps.min() * rate > 1.5:
            raise ValueError(
                f"{label} advances by {np.median(steps):g} per sample, but {1 / rate:g} s was "
                f"expected at {rate:g} Hz. Pass seconds, and check audio_sfreq and info['sfreq']."
            )
        if n_samples >= _MIN_SAMPLES_TO_CHECK_SPAN and np.ptp(times) * rate < 0.1 * (n_samples - 1):
            raise ValueError(
                f"{label} spans {np.ptp(times):g} s, but {n_samples} samples at {rate:g} Hz span "
                f"{(n_samples - 1) / rate:g} s. If you have one timestamp for a chunk, pass the "
                "time of its first sample as a single number."
            )
        if steps.max(initial=0) > _MAX_LAG:
            raise ValueError(
                f"{label} jumps by {steps.max():g} s within a chunk, but at most {_MAX_LAG:g} s "
                "are allowed. Pass seconds, and push the parts before and after a pause separately."
            )
        return times

    def _check_lag(self, ends: Sequence[float], hint: str) -> None:
        if ends and max(ends) - min(ends) > _MAX_LAG:
            raise ValueError(
                f"With this chunk, one input would end at {max(ends):.1f} s and another at "
                f"{min(ends):.1f} s, more than {_MAX_LAG:g} s apart. {hint}"
            )
