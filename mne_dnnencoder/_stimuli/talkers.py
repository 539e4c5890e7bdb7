"""A talker with several named sources, which share one clock and one identity.

The talker is one `Stimulus`: its main source, which places it in the trial and by which
repeats are found. It carries the others, timed against the main source's first sample.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .events import StimulusEvents, draw, find_events, nearest_samples
from .sources import array_source
from .stimulus import Stimulus, as_stimulus

Part = Stimulus | StimulusEvents

_EVENT_RATE = 128.0
_AFTER_EVENTS = 1.0  # seconds for which a talker without audio outlasts their last event
_LONGEST_EVENTS = 86_400
_END_TOLERANCE = 0.5  # seconds by which an onset may follow the end of its audio
# Speech has several events a second, so in milliseconds they seem this many seconds apart.
_MIN_MILLISECOND_INTERVAL = 20


def as_talker(value: Any, sfreq: float) -> Stimulus:
    """Open what a user gave for a stream: one source, or a dict of them."""
    if not isinstance(value, Mapping | StimulusEvents):
        return as_stimulus(value, sfreq)
    parts = {
        name: one if isinstance(one, StimulusEvents) else as_stimulus(one, sfreq)
        for name, one in given_sources(value).items()
    }
    return bundle(parts, [name for name, one in parts.items() if is_placed(one)])


def given_sources(value: Mapping[str, Any] | StimulusEvents) -> dict[str, Any]:
    """Check the names of a talker's sources. Bare events are named "events"."""
    sources = {"events": value} if isinstance(value, StimulusEvents) else dict(value)
    if not sources or not all(isinstance(name, str) and name for name in sources):
        raise TypeError(
            "A talker's sources need names, as in {'audio': 'story.wav', 'words': words}. "
            f"Got the keys {list(sources)}."
        )
    return sources


def is_placed(value: Any) -> bool:
    """Tell whether a user has said when a source was played."""
    return isinstance(value, Stimulus) and (value.start is not None or value.delay != 0)


def main_name(parts: Mapping[str, Part]) -> str | None:
    """Choose the main source: the audio, or else the array that is most like an envelope."""
    ranks = {
        name: (
            not one.is_audio,
            name not in ("audio", "envelope"),
            not one.is_audio and bool(np.isfinite(one.samples.impulse_rests).all()),
            one.n_bands,
            name,
        )
        for name, one in parts.items()
        if isinstance(one, Stimulus)
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def bundle(parts: Mapping[str, Part], placed: Collection[str]) -> Stimulus:
    """Make one talker of opened sources. Those not ``placed`` start with the main one."""
    name = main_name(parts)
    main = _stand_in(parts) if name is None else parts[name]
    assert isinstance(main, Stimulus)
    others: dict[str, Part] = dict(main.sources or {})
    material = main.name
    for other, one in parts.items():
        if isinstance(one, StimulusEvents):
            others[other] = one
        elif other != name:
            delay = (main.start or 0.0) + (one.delay - main.delay) / (1 + main.drift)
            others[other] = replace(one, delay=delay if other in placed else 0.0)
            material = material or one.name
    return replace(main, sources=others, source_name=name or "", name=material)


def _stand_in(parts: Mapping[str, Any]) -> Stimulus:
    """Give a talker of events alone a signal, by which repeats are found."""
    events = max((parts[name] for name in sorted(parts)), key=len)
    end = max((one.onsets + one.durations).max(initial=0) for one in parts.values())
    if end > _LONGEST_EVENTS:
        raise ValueError(f"The events run until {end:g} s. Give their times in seconds.")
    starts = nearest_samples(events.onsets, _EVENT_RATE)
    n_times = round((end + _AFTER_EVENTS) * _EVENT_RATE)
    impulses = draw(starts, starts + 1, np.ones((len(events), 1)), n_times)
    return Stimulus(array_source(impulses, "the events"), sfreq=_EVENT_RATE, kind="feature")


def source_names(talker: Stimulus) -> list[str]:
    """Name a talker's sources."""
    return [*filter(None, [talker.source_name]), *(talker.sources or ())]


def source_of(talker: Stimulus, name: str) -> Part:
    """Give a named source. Audio and arrays are placed in the trial as the talker is."""
    if name == talker.source_name:
        return main_source(talker)
    part = (talker.sources or {})[name]
    if isinstance(part, StimulusEvents):
        return part
    wait = part.delay - (talker.start or 0.0)
    wait, skipped = max(wait, 0), max(-wait, 0)
    limits = [(part.duration, skipped), (talker.duration, wait)]
    return replace(
        part,
        start=part.start if not skipped else (part.start or 0.0) + skipped,
        delay=talker.delay + wait * (1 + talker.drift),
        duration=min((max(a - b, 0) for a, b in limits if a is not None), default=None),
        drift=talker.drift,
    )


def main_source(talker: Stimulus) -> Stimulus:
    """Give a talker without their other sources."""
    return talker if talker.sources is None else replace(talker, sources=None, source_name=None)


def event_samples(
    events: StimulusEvents, talker: Stimulus, sfreq: float, indices: Any = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the samples of the trial at which events start and stop; equal if not played."""
    start = talker.start or 0.0
    played = talker.available if talker.duration is None else talker.duration
    onsets = events.onsets[indices] - start
    ends = onsets + events.durations[indices] * (events.shape == "step")
    is_played = (onsets < played) & ((onsets >= 0) | (ends > 0))
    first, last = (
        nearest_samples(talker.delay + times.clip(0, played) * (1 + talker.drift), sfreq)
        for times in (onsets, ends)
    )
    return first, np.where(is_played, np.maximum(last, first + 1), first)


def locate_events(
    events: StimulusEvents, talker: Stimulus, sfreq: float, n_times: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices, start samples and stop samples of the events within a trial.

    The cost is proportional to their count, whatever the length of the recording.
    """
    start, stop = (
        (talker.start or 0.0) + (sample / sfreq - talker.delay) / (1 + talker.drift)
        for sample in (-1, n_times + 1)
    )
    indices = find_events(events, start, stop)
    starts, stops = event_samples(events, talker, sfreq, indices)
    is_inside = (stops > starts.clip(0)) & (starts < n_times)
    return indices[is_inside], starts[is_inside], stops[is_inside]


def check_events_fit(talker: Stimulus) -> None:
    """Raise for events after the end of their audio: they are another file's, or not seconds."""
    check_events_end(talker, talker.samples.n_samples / talker.rate, talker.samples.label)


def check_events_end(talker: Stimulus, end: float, what: str, crop: bool = False) -> None:
    """Raise for events after ``end``; with ``crop``, only if they look like milliseconds."""
    for name, events in (talker.sources or {}).items():
        if not isinstance(events, StimulusEvents):
            continue
        if (last := events.onsets.max(initial=0)) <= end + _END_TOLERANCE:
            continue
        problem = f"the events {name!r} run until {last:.2f} s, but {what} lasts {end:.2f} s."
        intervals = np.diff(np.unique(events.onsets)) if last > 10 * end else ()
        if len(intervals) and np.median(intervals) >= _MIN_MILLISECOND_INTERVAL:
            raise ValueError(
                f"{problem} They seem to be in milliseconds or samples. Convert them to seconds, "
                'or pass time_unit="ms" to read_stimulus_events.'
            )
        if not crop:
            raise ValueError(
                f"{problem} Check that they belong together and that the times are seconds from "
                "the start of the audio (see offset= of read_stimulus_events), or pass "
                'on_mismatch="crop" to Trials.'
            )
