"""Place the stimuli in trials that a file stores already cut."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._stimuli.stimulus import Stimulus
from .listener import ListenerData

# Such sets keep EEG from after the sound, or the reverse, and their own loaders crop it.
MISMATCH_TOLERANCE_SECONDS = 2.0
_MISMATCH_TOLERANCE_FRACTION = 0.1
# A delay this close to the padding, as a fraction of it, already includes the padding.
_PADDING_TOLERANCE = 0.1


def iterate_sources(streams: Mapping[str, Any]) -> Iterator[Stimulus]:
    """Yield the sources of all talkers, except the placeholders of absent ones."""
    for value in streams.values():
        if isinstance(value, Mapping):
            yield from iterate_sources(value)
        elif value.duration != 0:
            yield value


def delay_streams(streams: Mapping[str, Any], delay: float) -> dict[str, Any]:
    """Add ``delay`` seconds to every source."""
    return {
        name: delay_streams(value, delay)
        if isinstance(value, Mapping)
        else replace(value, delay=value.delay + delay)
        for name, value in streams.items()
    }


def check_durations(
    duration: float, streams: Mapping[str, Any], padding: float, delay: float
) -> None:
    """Raise if a source is much shorter or longer than the ``duration`` of the EEG in seconds.

    A trial that starts with ``padding`` seconds may end with as many. It may have been cut
    with or without regard to the ``delay`` of the sound.
    """
    tolerance = max(MISMATCH_TOLERANCE_SECONDS, _MISMATCH_TOLERANCE_FRACTION * duration)
    for source in iterate_sources(streams):
        min_excess, max_excess = sorted((source.end - duration, source.end + delay - duration))
        if max_excess < -tolerance - padding or (min_excess > tolerance and source.start is None):
            raise ValueError(
                f"{source.samples.label} lasts {source.end:.2f} s but the recording lasts "
                f'{duration:.2f} s. Check the sampling rates, or pass on_mismatch="crop" if '
                "both start together."
            )


def resolve_padding(listener: ListenerData, is_processed: bool, delay: float) -> tuple[int, float]:
    """Return the number of samples to skip in each trial, and the delay of the sound after them.

    The CNSP preprocessing scripts remove the initial padding but keep ``paddingStartSample``.
    The field is therefore compared with the time by which the EEG outlasts its stimulus. In a file
    named as processed, one padding's worth may be the final padding. A ``delay`` overrides this.
    """
    n_samples = listener.n_padding_samples
    padding = n_samples / listener.sfreq
    excesses = [
        trial.signals.shape[1] / listener.sfreq - max(ends)
        for trial in listener.trials
        if trial.signals.size and (ends := [s.end for s in iterate_sources(trial.streams)])
    ]
    if not n_samples or not excesses:
        return 0, delay
    if abs(delay - padding) <= _PADDING_TOLERANCE * padding:
        return n_samples, delay - padding
    if delay <= -padding / 2:
        return 0, delay + padding
    excess = float(np.median(excesses))
    if excess >= (1.5 if is_processed else 0.5) * padding:
        return n_samples, delay
    if is_processed and excess < padding / 2:
        return 0, delay
    raise ValueError(
        f"paddingStartSample is {n_samples} ({padding:g} s) and the trials outlast their stimuli "
        f"by {excess:.2f} s, so the padding may already have been removed. Pass "
        f"delay={padding:g} if the trials still start with it, or delay={-padding:g} if not."
    )
