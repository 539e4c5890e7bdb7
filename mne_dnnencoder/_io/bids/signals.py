"""Envelopes that run along the recording, in a _stim.tsv.gz or a recorded channel."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..._messages import check_choice
from ..._stimuli.sources import array_source
from ..._stimuli.stimulus import Stimulus
from .files import parse_name, read_json
from .recordings import BIDSRecording


def read_continuous_signals(
    recording: BIDSRecording, names: Mapping[str, str]
) -> dict[str, tuple[Stimulus, float]]:
    """Return each talker's column of a _stim.tsv.gz or channel, and its start time."""
    raw, files = recording.raw, recording.files
    available: dict[str, Any] = {}
    inherited = files.sidecars("stim.tsv.gz", ["recording"])
    nearest = {parse_name(file.name)[0].get("recording", ""): file for file in inherited}
    for label, file in nearest.items():
        header: dict[str, Any] = {}
        for sidecar in files.sidecars("stim.json", recording=label):
            header |= read_json(sidecar)
        if not {"SamplingFrequency", "StartTime", "Columns"} <= set(header):
            raise ValueError(
                f"{file.name} needs a _stim.json that gives SamplingFrequency, StartTime and "
                "Columns. Add it."
            )
        available |= {name: (file, header, index) for index, name in enumerate(header["Columns"])}
    signals = {}
    for talker, name in names.items():
        check_choice("A value of signals", name, [*available, *raw.ch_names])
        if name in available:
            file, header, index = available[name]
            values = pd.read_csv(file, sep="\t", header=None, usecols=[index]).to_numpy()
            rate, first_time = header["SamplingFrequency"], header["StartTime"]
        else:
            values, rate, first_time = raw.get_data([name]), raw.info["sfreq"], 0.0
        signals[talker] = (Stimulus(array_source(values, repr(name)), sfreq=rate), first_time)
    return signals
