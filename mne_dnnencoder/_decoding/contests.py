"""Which talkers compete in each decision window, and which of them is attended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._messages import suggest
from .._numerics.signals import true_runs
from .._stimuli.extraction import extract
from .._stimuli.stimulus import Stimulus
from .._trials.filtering import at_rate
from .._trials.trial import Trial, unmasked
from .._trials.trials import Trials
from .decisions import in_samples, window_spans, window_sums, winners

_RATE = 64.0
_LONGEST_PAUSE = 2.0  # seconds; a talker who is still for longer has stopped
_STILL = 0.02  # of a talker's usual change from sample to sample


@dataclass(frozen=True)
class Contest:
    """One trial's windows of one length. Streams are in the order of ``trials.streams``."""

    window: float | None
    step: float | None
    spans: np.ndarray  # (n_windows, 2), in seconds
    sfreq: float
    used: np.ndarray  # the samples on which the windows are decided
    masked: np.ndarray  # spans in seconds where a candidate is silent
    candidates: np.ndarray  # (n_streams, n_windows)
    attended: np.ndarray  # (n_windows,), the index of a stream
    levels: np.ndarray  # (n_streams,), the SD of each envelope

    @property
    def counts(self) -> np.ndarray:
        """Mark the windows in which the attended talker has a rival."""
        return self.of_attended(self.candidates) & (self.candidates.sum(0) > 1)

    def of_attended(self, values: np.ndarray) -> np.ndarray:
        """Take the attended talker from (..., n_streams, n_windows)."""
        return values[..., self.attended, np.arange(len(self.attended))]

    def among_candidates(self, scores: np.ndarray) -> np.ndarray:
        """Put NaN for the talkers who are not heard in a window."""
        return np.where(self.candidates, scores, np.nan)

    def credit(self, scores: np.ndarray) -> np.ndarray:
        """Give 1 for a right decision, a share for a tie, and NaN for no decision."""
        won = winners(self.among_candidates(scores))
        decided = self.counts & won.any(-2)
        return self.of_attended(won) / np.where(decided, won.sum(-2), np.nan)

    def samples(self, within: np.ndarray | bool = True) -> np.ndarray:
        """Count each window's samples that are used."""
        return window_sums(self.used & within, in_samples(self.spans, self.sfreq, len(self.used)))


def contests(
    trials: Trials, target: str | None, windows: Sequence[float | None], step: float | None = None
) -> list[list[Contest]]:
    """Lay out each trial's windows of each length. Without a target, the first stream stands in.

    A talker is a candidate where heard for half of a window or more. A window is decided
    on the moments when all its candidates are heard, since a talker who is heard for
    longer would win without any attention.
    """
    sfreq, names = min(_RATE, trials.sfreq), trials.streams
    known: dict[object, tuple[np.ndarray, float]] = {}
    found = []
    for record in trials.records:
        slow = at_rate(record, sfreq)
        keys = [(record.streams[name].key, slow.n_times) for name in names]
        for key, name in zip(keys, names, strict=True):
            if key not in known:
                known[key] = _presence(record.streams[name], sfreq, slow.n_times)
        present, levels = map(np.array, zip(*(known[key] for key in keys), strict=True))
        attended = np.zeros(slow.n_times, int)
        if target is not None:
            attended = attended_stream(record, names, target, slow.n_times, sfreq)
        shown, good = unmasked(record.masked, slow.n_times, sfreq), slow.good()
        own = []
        for window in windows:
            spans = window_spans(record.n_times / record.sfreq, window, step)
            bounds = in_samples(spans, sfreq, slow.n_times)
            half = (shown.sum() if window is None else np.diff(bounds)[:, 0]) / 2
            candidates = window_sums(present & shown, bounds) >= half
            silent = np.zeros(slow.n_times, bool)
            for row in np.flatnonzero(~present.all(1)):
                for start, stop in bounds[candidates[row]]:
                    silent[start:stop] |= ~present[row, start:stop]
            used = good & shown & ~silent
            candidates &= window_sums(used, bounds) >= np.maximum(half, 1)
            longest = window_sums(attended == np.arange(len(names))[:, None], bounds).argmax(0)
            masked = true_runs(silent) / sfreq
            own.append(
                Contest(window, step, spans, sfreq, used, masked, candidates, longest, levels)
            )
        found.append(own)
    return found


def check_target(trials: Trials, target: str) -> None:
    """Refuse trials that do not say who is attended."""
    if target not in trials.streams and not all(record.attention for record in trials.records):
        raise ValueError(
            f"target={target!r} is no stream, so it is not known who is attended. Name the "
            "attended stream with target=, or give Trials its attention=. "
            f"{suggest(target, trials.streams)}"
        )


def attended_stream(
    record: Trial, names: Sequence[str], target: str, n_times: int, sfreq: float
) -> np.ndarray:
    """Give the index among ``names`` of the attended stream at each sample."""
    index = np.empty(n_times, int)
    for seconds, name in record.attention or [(0.0, target)]:
        index[round(seconds * sfreq) :] = names.index(name)
    return index


def detect_activity(envelope: np.ndarray, sfreq: float) -> np.ndarray:
    """Return a mask of the samples of (n_bands, n_times) outside silences of 2 s or more."""
    change = np.abs(np.diff(envelope, prepend=envelope[:, :1])).max(0)
    is_active = np.full(len(change), np.ptp(envelope, axis=1).max() > 1e-6 * np.abs(envelope).max())
    silences = true_runs(change <= _STILL * np.sqrt(np.mean(change**2)))
    for start, stop in silences[np.diff(silences)[:, 0] >= _LONGEST_PAUSE * sfreq]:
        is_active[start:stop] = False
    return is_active


def _presence(stimulus: Stimulus, sfreq: float, n_times: int) -> tuple[np.ndarray, float]:
    """Mark when a talker is heard, and give the SD of the envelope meanwhile."""
    envelope = extract(stimulus, "envelope", sfreq, n_times)
    times = np.arange(n_times) / sfreq
    present = (times >= stimulus.delay - 0.1) & (times < stimulus.end + 0.1)
    present &= detect_activity(envelope, sfreq)
    return present, float(np.sqrt(envelope[:, present].var(1).sum())) if present.any() else 0.0
