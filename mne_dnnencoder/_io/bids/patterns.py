"""File names from patterns such as "audio{run}.wav", for tables that name no files."""

from collections.abc import Mapping
from string import Formatter
from typing import Any

import mne_bids

from ..._messages import suggest

_ENTITIES = {"subject": "sub", "session": "ses", "task": "task", "acquisition": "acq", "run": "run"}


def list_fields(pattern: str) -> list[str]:
    """Return the lower-case names of the fields in ``pattern``."""
    return [name.lower() for _, name, _, _ in Formatter().parse(pattern) if name is not None]


def get_recording_fields(path: mne_bids.BIDSPath, participant: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entities of the file name, and the listener's row of participants.tsv."""
    fields = dict(participant)
    for name, key in _ENTITIES.items():
        fields[name] = fields[key] = getattr(path, name)
    return fields


def format_pattern(option: str, pattern: str, fields: Mapping[str, Any]) -> str:
    """Substitute ``fields``. A format such as ``{run:02d}`` converts the label to an integer."""
    present = {name: value for name, value in fields.items() if value not in (None, "")}
    text = ""
    for literal, name, specification, _ in Formatter().parse(pattern):
        text += literal
        if name is None:
            continue
        if name.lower() not in present:
            raise ValueError(
                f"{option}={pattern!r} has the field {name!r}, for which there is no value in the "
                "file name, events.tsv or participants.tsv. Correct it, or select recordings "
                f"with tasks=. {suggest(name, present)}"
            )
        value = str(present[name.lower()])
        try:
            is_integer = (specification or "").endswith("d")
            text += format(int(value) if is_integer else value, specification or "")
        except ValueError as error:
            raise ValueError(
                f"{option}={pattern!r}: {name}={value!r} does not fit the format "
                f"{specification!r}. Correct the pattern."
            ) from error
    return text
