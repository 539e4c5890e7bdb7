"""Words, phonemes and other events within a talker's speech."""

import copy
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import joblib
import numpy as np
from numpy.typing import ArrayLike

from .._messages import check_choice, counted, suggest
from .labels import Classes, match_classes, parse_classes
from .sources import MAX_BANDS


class RecordingClock(NamedTuple):
    """The Raw from whose first sample the onsets of events are measured."""

    first_time: float
    meas_date: datetime | None


class EventOrigin(NamedTuple):
    """Where events were read from, and which input rows did not become events."""

    file: str | None = None
    tier: str | None = None
    left_out: tuple[tuple[int, str], ...] = ()  # (row count, reason)
    clock: RecordingClock | None = None


class StimulusEvents:
    """Words, phonemes or other events in a talker's speech, as a predictor of the EEG.

    Give them to :class:`Trials` as a named source of a talker, and name them in a model's
    ``feature``. They are drawn at the model's rate, each at the nearest sample.

    Parameters
    ----------
    onsets : array, shape (n_events,)
        Seconds from the start of the talker's audio file or array.
    durations : array, shape (n_events,) | float | None
        In seconds. Only steps need them.
    labels : list of str | None
        Each event's text, such as the word.
    values : array, shape (n_events,) or (n_events, n_values) | None
        Each event's height, such as its surprisal or embedding. By default 1.
    shape : "impulse" | "step"
        Whether an event is one sample at its onset, or lasts for its duration.
    classes : list of str | dict | None
        For a row of each class, such as each phoneme: the labels, or a dict from each
        class to its labels, as in ``{"nasal": ["m", "n"]}``. "AH" also matches the labels
        "AH0" and "AH1_B", which add stress and word position. Other labels are in no row.
        Give the same classes for every story.
    allow_empty_classes : bool
        Whether a class may match no event. By default :class:`Trials` raises an error for a
        class that is empty in all its trials.

    Attributes
    ----------
    onsets, durations : array, shape (n_events,)
        In seconds, in the order given.
    labels : list of str
        Empty strings where none were given.
    values : array | None
        As given.

    See Also
    --------
    read_stimulus_events : Read them from a TextGrid, a table or Annotations.
    unique_variance : What they explain beyond the sound.

    Examples
    --------
    >>> dnn.StimulusEvents([0.2, 0.9, 1.4], values=[7.1, 2.0, 11.5])
    <StimulusEvents | 3 impulses from 0.20 to 1.40 s, 1 row>
    """

    origin = EventOrigin()
    # For the result of `select_events`: the full set, and the indices of these events in it.
    parent: tuple[StimulusEvents, np.ndarray] | None = None

    def __init__(
        self,
        onsets: ArrayLike,
        durations: ArrayLike | None = None,
        *,
        labels: Sequence[str] | None = None,
        values: ArrayLike | None = None,
        shape: str = "impulse",
        classes: Classes | None = None,
        allow_empty_classes: bool = False,
    ) -> None:
        check_choice("shape", shape, ("impulse", "step"))
        self.onsets = _validate_array("onsets", onsets, None, 1)
        n_events = len(self.onsets)
        if np.ndim(durations) == 0:  # type: ignore[arg-type]
            durations = np.full(n_events, 0.0 if durations is None else durations)
        self.durations = _validate_array("durations", durations, n_events, 1)
        self.labels = [""] * n_events if labels is None else [*map(str, labels)]
        self.values = None if values is None else _validate_array("values", values, n_events, 2)
        self.shape, self.classes = shape, parse_classes(classes)
        self.allow_empty_classes = allow_empty_classes
        if len(self.labels) != n_events:
            raise ValueError(f"There are {len(self.labels)} labels for {n_events} onsets.")
        if (self.durations < 0).any():
            raise ValueError(
                f"The event at {self.onsets[self.durations.argmin()]:g} s ends before it starts. "
                "Correct its duration."
            )
        if shape == "step" and n_events and not self.durations.any():
            raise ValueError('shape="step" needs durations. Give them, or use impulses.')
        if self.classes and self.values is not None and self.values.ndim > 1:
            raise ValueError("classes take one value for each event. Give the others apart.")
        if self.heights.shape[1] > MAX_BANDS:
            raise ValueError(f"Events may have at most {MAX_BANDS} values or classes each.")
        if self.classes and n_events and not allow_empty_classes:
            self._check_class_spelling(self.classes)

    def _check_class_spelling(self, classes: dict[str, list[str]]) -> None:
        """Raise for an empty class, unless it may be a rare one that other stories have."""
        if not any(self.labels):
            raise ValueError("classes needs a label for each event, got none. Pass labels=.")
        unmatched = {*np.compress(~self._membership.any(1), self.labels).tolist()}
        spellings = {"".join(filter(str.isalpha, label.casefold())) for label in unmatched} - {""}
        for name, is_used in zip(classes, self._membership.any(0), strict=True):
            is_misspelled = not spellings.isdisjoint(map(str.casefold, classes[name]))
            if not is_used and (is_misspelled or not self._membership.any()):
                raise ValueError(describe_empty_class(name, classes[name], unmatched))

    @cached_property
    def _membership(self) -> np.ndarray:
        return match_classes(self.labels, self.classes or {})

    @cached_property
    def _time_index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The order by onset, the sorted onsets, and the running maximum of the ends."""
        order = np.argsort(self.onsets, kind="stable")
        ends = self.onsets + self.durations * (self.shape == "step")
        return order, self.onsets[order], np.maximum.accumulate(ends[order])

    @cached_property
    def heights(self) -> np.ndarray:
        """What each event adds to each row, shape (n_events, n_rows)."""
        values = np.ones(len(self)) if self.values is None else self.values
        values = values[:, None] if values.ndim == 1 else values
        return values * self._membership if self.classes else values

    @cached_property
    def key(self) -> str:
        """A hash that is equal for events that give the same signal."""
        return str(joblib.hash((self.onsets, self.durations, self.heights, self.shape)))

    def __len__(self) -> int:
        return len(self.onsets)

    def __repr__(self) -> str:
        span = f" from {self.onsets.min():.2f} to {self.onsets.max():.2f} s" if len(self) else ""
        rows = counted(self.heights.shape[1], "row")
        return f"<StimulusEvents | {counted(len(self), self.shape)}{span}, {rows}>"


def get_class_membership(events: StimulusEvents) -> np.ndarray:
    """Return whether each event is in each class, shape (n_events, n_classes)."""
    return events._membership


def describe_empty_class(name: str, members: Sequence[str], labels: set[str]) -> str:
    """Format the error for a class that matches none of ``labels``."""
    return (
        f"The class {name!r} of classes= matches no event: no label is among {list(members)}. "
        "Correct or remove the class, or pass allow_empty_classes=True with the events. "
        f"{suggest(next(iter(members), name), sorted(labels))}"
    )


def find_events(events: StimulusEvents, start: float, stop: float) -> np.ndarray:
    """Return the ascending indices of the events that overlap a span, by binary search."""
    order, onsets, max_ends = events._time_index
    indices = np.sort(order[max_ends.searchsorted(start) : onsets.searchsorted(stop, "right")])
    ends = events.onsets[indices] + events.durations[indices] * (events.shape == "step")
    return indices[ends >= start]


def select_events(
    events: StimulusEvents, indices: np.ndarray, onsets: np.ndarray, durations: np.ndarray
) -> StimulusEvents:
    """Copy the events at ``indices``, with new times on the clock of their audio."""
    subset = copy.copy(events)
    for cached_name in ("_membership", "_time_index", "heights", "key"):
        vars(subset).pop(cached_name, None)
    subset.onsets, subset.durations = onsets, durations
    subset.labels = [events.labels[index] for index in indices]
    subset.values = None if events.values is None else events.values[indices]
    subset.origin = events.origin._replace(clock=None)
    subset.parent = events, indices
    return subset


def nearest_samples(seconds: np.ndarray, sfreq: float) -> np.ndarray:
    """Round times to samples, halves always upward."""
    return np.floor(seconds * sfreq + 0.5).astype(int)


def draw(starts: np.ndarray, stops: np.ndarray, heights: np.ndarray, n_times: int) -> np.ndarray:
    """Add each event's heights over its samples, shape (n_rows, n_times)."""
    rows = np.zeros((n_times, heights.shape[1]))
    for start, stop, height in zip(starts.clip(0), stops.clip(0), heights, strict=True):
        rows[start:stop] += height
    return np.ascontiguousarray(rows.T)


def _validate_array(name: str, values: object, n_events: int | None, max_ndim: int) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The events' {name} must be numbers ({error}).") from None
    if not 1 <= array.ndim <= max_ndim or n_events not in (None, len(array)):
        expected = "each event" if n_events is None else f"each of {n_events} onsets"
        raise ValueError(f"The events' {name} have shape {array.shape}. Give one for {expected}.")
    if len(nonfinite := np.argwhere(~np.isfinite(array))):
        raise ValueError(
            f"The events' {name} hold NaN or infinity, first at event {nonfinite[0, 0]}. Replace "
            "it, or leave that event out."
        )
    array.flags.writeable = False
    return array
