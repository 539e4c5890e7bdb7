"""The channels of a CND recording: ``dataType``, ``chanlocs`` and ``extChan``."""

import re
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np

from .channels import infer_auxiliary_type
from .fields import Field, get_recordings
from .listener import Channel

_HEAD_RADIUS = 0.095
# Patterns of ``dataType``, the more specific first.
_DATA_TYPES = {
    "grad": r"grad|planar",
    "mag": r"meg|(?<![a-z])mag",
    "seeg": r"(?<![a-z])s-?eeg|stereo",
    "dbs": r"(?<![a-z])dbs",
    "ecog": r"ecog|(?<![a-z])i-?eeg|intracranial",
    "eeg": r"eeg",
}
_UNSUPPORTED_TYPES = r"nirs|mri|pupil|gaze|eog|e[ck]g|emg"
_NEUROMAG_NAME = r"MEG ?\d{3}([123])"
_LAYOUT_LABELS = ("COMNT", "SCALE")  # FieldTrip's positions for a figure's comment and scale
_REFERENCE = r"mastoid|ear ?lobe|(?<![a-z])ref(erences?)?(?![a-z])"


def get_data_type(neural: Field) -> str | None:
    """Return the MNE channel type that ``dataType``, or else the variable's name, states."""
    data_type = str(neural.get("dataType").get_scalar() or "")
    for text in (data_type, neural.path):
        for channel_type, pattern in _DATA_TYPES.items():
            if re.search(pattern, text, re.IGNORECASE):
                is_gradient = "/" in str(neural.get("dataUnit").get_scalar())
                return "grad" if channel_type == "mag" and is_gradient else channel_type
        if re.search(_UNSUPPORTED_TYPES, text, re.IGNORECASE):
            raise ValueError(f"{neural.path} holds {text!r} data. Expected EEG, MEG or iEEG.")
    return None


def get_labels(chanlocs: Field) -> list[str]:
    """Return the names in EEGLAB's struct array, a FieldTrip layout or a cell array, if any."""
    labels = []
    for element in chanlocs.unwrap().get_elements():
        keys = [key for key in element.field_names if key.lower() in ("labels", "label", "name")]
        labels += (element.get(min(keys)) if keys else element).get_scalars()
    if not any(isinstance(label, str) and label for label in labels):
        return []
    return [str(label or "") for label in labels if label not in _LAYOUT_LABELS]


def make_channels(
    chanlocs: Field, labels: list[str], n_channels: int, data_type: str
) -> list[Channel]:
    """Describe the columns of ``data``. Channels without a label are numbered."""
    elements = chanlocs.unwrap().get_elements()
    if len(elements) != (len(labels) or n_channels):
        elements = [Field(None)] * n_channels
    prefix = {"eeg": "EEG", "mag": "MEG", "grad": "MEG"}.get(data_type, "iEEG")
    positions = _get_positions(elements[:n_channels])
    channels = []
    for index in range(n_channels):
        name = (labels and labels[index]) or f"{prefix} {index + 1}"
        stated_type = str(elements[index].get("type").get_scalar() or "").lower()
        channel_type = infer_auxiliary_type(f"{name} {stated_type}") or data_type
        if channel_type in ("mag", "grad"):
            if match := re.fullmatch(_NEUROMAG_NAME, name, re.IGNORECASE) if labels else None:
                channel_type = "mag" if match[1] == "1" else "grad"
            elif "ref" in stated_type:
                channel_type = "ref_meg"
            elif "planar" in stated_type:
                channel_type = "grad"
        channels.append(Channel(name, channel_type, positions.get(index)))
    return channels


def _get_positions(elements: Sequence[Field]) -> dict[int, np.ndarray]:
    """Convert EEGLAB's coordinates, whose x points to the nose and whose unit is free, to MNE's."""
    points = {}
    for index, element in enumerate(elements):
        coordinates = [element.get(axis).get_scalar() for axis in "YXZ"]
        if all(isinstance(value, int | float) for value in coordinates):
            point = np.array(coordinates, float) * [-1, 1, 1]
            if 0 < np.linalg.norm(point) < np.inf:
                points[index] = point
    radius = np.median([np.linalg.norm(point) for point in points.values()] or [1.0])
    return {index: point * _HEAD_RADIUS / radius for index, point in points.items()}


def read_external_channels(
    neural: Field, lengths: Sequence[int], channels: Sequence[Channel], data_type: str
) -> tuple[list[Channel], list[list[np.ndarray]], list[tuple[str, str]]]:
    """Return the channels of ``extChan``, their signals by group and trial, and unusable groups.

    ``lengths`` is the number of samples in each trial of ``data``, whose ``channels`` these follow.
    """
    external: list[Channel] = []
    signals, unused = [], []
    groups = [] if neural.get("extChan").is_empty else neural["extChan"].unwrap().get_elements()
    for number, group in enumerate(groups, 1):
        description = str(group.get("description").get_scalar() or "")
        origin = f"{group.path}{{{number}}}" + (f", {description!r}" if description else "")
        try:
            arrays = _get_group_signals(group, lengths)
        except ValueError as error:
            unused.append((origin, str(error).rstrip(".")))
            continue
        channel_type = infer_auxiliary_type(description) or "misc"
        is_reference = channel_type == "misc" and bool(re.search(_REFERENCE, description, re.I))
        prefix = "EXT" if channel_type == "misc" else channel_type.upper()
        if is_reference:
            prefix = "M" if "mastoid" in description.lower() else "REF"
            channel_type = "eeg" if data_type == "eeg" else "misc"
        for _ in range(max(map(len, arrays))):
            name = _make_unique_name(prefix, [channel.name for channel in (*channels, *external)])
            external.append(Channel(name, channel_type, None, is_reference, origin))
        signals.append(arrays)
    return external, signals, unused


def _get_group_signals(group: Field, lengths: Sequence[int]) -> list[np.ndarray]:
    """Return one group's signals for each trial. They are NaN where only the group is empty."""
    arrays = get_recordings(group["data"].get_elements(len(lengths)))
    pairs = [(array, length) for array, length in zip(arrays, lengths, strict=True) if length]
    if not (n_channels := max((len(array) for array, _ in pairs), default=0)):
        raise ValueError("It has no samples.")
    for array, length in pairs:
        if array.size and array.shape != (n_channels, length):
            raise ValueError(f"A trial has the shape {array.T.shape}, not {(length, n_channels)}.")
    return [
        array if array.size and length else np.full((n_channels, length), np.nan)
        for array, length in zip(arrays, lengths, strict=True)
    ]


def _make_unique_name(prefix: str, existing_names: Collection[str]) -> str:
    names = (f"{prefix}{number}" for number in count(1))
    return next(name for name in names if name.lower() not in map(str.lower, existing_names))
