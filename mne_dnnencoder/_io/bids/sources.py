"""A talker's further sources, as `write_bids` stores and lists them under ``stimuli/``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._stimuli.events import StimulusEvents
from ..._stimuli.stimulus import Stimulus, as_stimulus
from ..._stimuli.talkers import Part
from .tables import Table, write_table

_PLACEMENT = ("sfreq", "kind", "channel", "start", "delay", "duration")


def write_events(events: StimulusEvents, path: Path) -> dict[str, Any]:
    """Write events as a table, and give what else `read_listed` needs to know."""
    table = pd.DataFrame(
        {"onset": events.onsets, "duration": events.durations, "label": events.labels}
    )
    entry: dict[str, Any] = {
        "File": f"{path.name}.tsv",
        "Shape": events.shape,
        "Classes": events.classes,
    }
    entry["AllowEmptyClasses"] = events.allow_empty_classes
    if events.values is not None and events.values.ndim == 1:
        table["value"] = events.values
    elif events.values is not None:
        np.save(path.with_suffix(".npy"), events.values)
        entry["Values"] = f"{path.name}.npy"
    write_table(table, path.with_suffix(".tsv"))
    return entry


def describe_signal(part: Stimulus, file: str) -> dict[str, Any]:
    """Return what `read_listed` needs to know of an array or sound that was written."""
    return {"File": file, "Stimulus": {name: getattr(part, name) for name in _PLACEMENT}}


def read_listed(entry: dict[str, Any], files: dict[str, Path]) -> Part:
    """Read a source that a sound's JSON file lists, from its resolved ``files``."""
    if "Stimulus" in entry:
        options = {name: entry["Stimulus"][name] for name in _PLACEMENT}
        return as_stimulus(Stimulus(files["File"], **options), options["sfreq"])
    table = Table(files["File"], "onset")
    values = table.numbers("value") if "value" in table else None
    return StimulusEvents(
        table.numbers("onset"),
        table.numbers("duration"),
        labels=list(table.written["label"]),
        values=np.load(files["Values"], allow_pickle=False) if "Values" in files else values,
        shape=entry["Shape"],
        classes=entry["Classes"],
        allow_empty_classes=entry.get("AllowEmptyClasses", True),
    )


def with_sources(sound: Stimulus, sources: dict[str, Part], name: str | None) -> Stimulus:
    """Attach further sources to a sound, if there are any."""
    if not sources and name is None:
        return sound
    return replace(sound, sources=sources, source_name="audio" if name is None else name)
