"""Check and list which events the trials use."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._messages import counted
from .._stimuli.events import StimulusEvents, describe_empty_class, get_class_membership
from .._stimuli.stimulus import Stimulus
from .._stimuli.talkers import locate_events
from .trial import Trial


def _iterate_events(
    trials: Sequence[Trial],
) -> Iterator[tuple[Trial, Stimulus, str, StimulusEvents]]:
    """Yield the trial, the talker, the name and the events of every source of events."""
    for trial in trials:
        for talker in trial.streams.values():
            for name, source in (talker.sources or {}).items():
                if isinstance(source, StimulusEvents):
                    yield trial, talker, name, source


def list_left_out_events(trials: Sequence[Trial], file: str | None) -> list[dict[str, Any]]:
    """List the input rows that are no events, and the events that are in no trial or class."""
    usage: dict[tuple[str, StimulusEvents], tuple[str, np.ndarray]] = {}
    for trial, talker, name, events in _iterate_events(trials):
        parent, parent_indices = events.parent or (events, None)
        if (trial.subject, parent) not in usage:
            usage[trial.subject, parent] = name, np.zeros(len(parent), bool)
        indices, _, _ = locate_events(events, talker, trial.sfreq, trial.n_times)
        is_used = usage[trial.subject, parent][1]
        is_used[indices if parent_indices is None else parent_indices[indices]] = True
    entries: list[tuple[str | None, str | None, str, str]] = []
    for (subject, events), (name, is_used) in usage.items():
        origin = events.origin
        of_tier = f" of {origin.tier!r}" if origin.tier else ""
        of_source = of_tier if origin.file else f" of {name!r}"
        entries += [
            (None, origin.file or file, counted(n_rows, "row") + of_source, reason)
            for n_rows, reason in origin.left_out
        ]
        if events.classes and (n_events := int((~get_class_membership(events).any(1)).sum())):
            what = counted(n_events, "event") + of_source
            entries.append((None, origin.file or file, what, "the label is in none of the classes"))
        if n_events := int((~is_used).sum()):
            what = counted(n_events, "event") + of_source
            entries.append((subject, origin.file or file, what, "outside the trials"))
    keys = ("subject", "file", "what", "reason")
    return [dict(zip(keys, entry, strict=True)) for entry in dict.fromkeys(entries)]


def check_classes_occur(trials: Sequence[Trial]) -> None:
    """Raise for a class of events that is empty in all ``trials``; one story may lack it."""
    by_source: dict[str, dict[StimulusEvents, None]] = {}
    for _, _, name, events in _iterate_events(trials):
        if events.classes and not events.allow_empty_classes:
            by_source.setdefault(name, {})[events.parent[0] if events.parent else events] = None
    for name, event_sets in by_source.items():
        classes: dict[str, list[str]] = {}
        used_names = set()
        for events in event_sets:
            classes |= events.classes or {}
            is_used = get_class_membership(events).any(0)
            used_names.update(np.compress(is_used, [*(events.classes or {})]).tolist())
        for class_name in (key for key in classes if key not in used_names):
            labels = {label for events in event_sets for label in events.labels}
            message = describe_empty_class(class_name, classes[class_name], labels)
            raise ValueError(f"The source {name!r}: {message}")
