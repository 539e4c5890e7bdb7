"""The content of one listener's file, in the same form for every layout."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..._stimuli.stimulus import Stimulus


@dataclass(frozen=True)
class Channel:
    """A channel of a listener's file."""

    name: str
    channel_type: str = "eeg"  # as in MNE
    position: np.ndarray | None = None  # in MNE's head frame
    is_reference: bool = False  # such as a mastoid; analysed only if ``picks`` names it
    origin: str = ""  # the field that holds an external channel


@dataclass(frozen=True)
class TrialData:
    """One trial of a listener's file."""

    signals: np.ndarray  # (n_channels, n_times) in the stored unit; empty if not recorded
    streams: dict[str, Any]
    metadata: dict[str, Any]


@dataclass(frozen=True)
class ListenerData:
    """What a layout's reader finds in one file."""

    sfreq: float
    channels: list[Channel]
    trials: list[TrialData]
    unit: str | None = None  # as the file states it
    is_integer: bool = False  # whether the samples are stored as integers
    has_channel_names: bool = True  # False if the reader numbered the channels
    n_padding_samples: int = 0  # before the stimulus, in each trial
    stimulus_path: Path | None = None
    unused: list[tuple[str, str]] = field(default_factory=list)  # what was not read, and why
    assumptions: list[str] = field(default_factory=list)  # sentences for the report


def make_silence(sfreq: float) -> Stimulus:
    """Return the placeholder for a talker who is absent from a trial."""
    return Stimulus(np.zeros(2), sfreq=sfreq, duration=0, name="silence")
