"""The stimulus files of the CND layout: features by trial, and the talkers that they describe."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._messages import check_choice
from ..._stimuli.sources import array_source
from ..._stimuli.stimulus import Stimulus
from .fields import Field
from .listener import make_silence

_UNATTENDED = re.compile(r"(un|non|not)[ _-]?att|ignor|distract|masker", re.IGNORECASE)
_ATTENDED = re.compile(r"att(?!ack|er|en[^dt])|target", re.IGNORECASE)


class StimulusFile:
    """A ``stim`` struct. ``labels`` maps each talker to a feature's name, or to a list of names."""

    def __init__(self, path: Path, stim: Field, labels: Mapping[str, Any] | None) -> None:
        self.path, self.sfreq = path, stim["fs"].get_sfreq()
        names, data = stim["names"].get_texts(), stim["data"]
        names = [
            f"{name} (row {row})" if names.count(name) > 1 else name
            for row, name in enumerate(names, 1)
        ]
        cells = data.get_cell_array()
        if cells.shape[0] != len(names) and cells.shape[1] == len(names):
            cells = cells.T
        if cells.ndim != 2 or len(cells) != len(names):
            raise ValueError(
                f"{data.path} must have a row for each of the {len(names)} names in "
                f"{stim.path}.names, got a cell array of shape {cells.shape}."
            )
        self.n_trials = cells.shape[1]
        self.talkers = _select_features(labels, names)
        used_names = {name for features in self.talkers.values() for name in features}
        self.unused = [
            (f"the feature {name!r}", "labels does not name it")
            for name in names
            if name not in used_names
        ]
        self.metadata = _get_metadata(stim, self.n_trials)
        self._matrices = {
            name: [Field(cell, data.path).get_matrix() for cell in row]
            for name, row in zip(names, cells, strict=True)
            if name in used_names
        }
        self._stimuli: dict[tuple[str, int, bool], Stimulus] = {}  # shared by all listeners

    def get_streams(self, durations: Sequence[float]) -> list[dict[str, Any]]:
        """Return each trial's talkers, for recordings of these ``durations`` in seconds."""
        lengths = np.array(durations) * self.sfreq
        is_bands_first = {
            name: _is_bands_first(matrices, lengths) for name, matrices in self._matrices.items()
        }

        def get_talker(names: list[str], index: int) -> Any:
            sources = {
                name: self._get_stimulus(name, index, is_bands_first[name]) for name in names
            }
            return sources if len(names) > 1 else sources[names[0]]

        return [
            {talker: get_talker(names, index) for talker, names in self.talkers.items()}
            if duration
            else {}
            for index, duration in enumerate(durations)
        ]

    def _get_stimulus(self, name: str, index: int, is_bands_first: bool) -> Stimulus:
        key = (name, index, is_bands_first)
        if key not in self._stimuli:
            matrix = self._matrices[name][index]
            if matrix.size <= 1:  # the talker is absent from this trial
                stimulus = make_silence(self.sfreq)
            else:
                values = matrix if is_bands_first else matrix.T
                label = f"the feature {name!r} of trial {index}"
                stimulus = Stimulus(
                    array_source(values, label, is_time_last=True), sfreq=self.sfreq
                )
            self._stimuli[key] = stimulus
        return self._stimuli[key]


def _is_bands_first(matrices: Sequence[np.ndarray], expected_lengths: np.ndarray) -> bool:
    """Return True if the columns match the recordings' lengths and the rows do not.

    CND stores time first, also where there are more bands than samples.
    """
    log_ratios = [
        np.abs(np.log2(np.divide(matrix.shape, length)))
        for matrix, length in zip(matrices, expected_lengths, strict=True)
        if matrix.size and length
    ]
    if not log_ratios:
        return False
    row_error, column_error = np.median(log_ratios, axis=0)
    return bool(row_error > column_error + 1)


def _select_features(labels: Mapping[str, Any] | None, names: list[str]) -> dict[str, list[str]]:
    """Return each talker's features. Only their names can say whose they are."""
    if labels is not None:
        talkers = {talker: [*map(str, np.ravel(value))] for talker, value in labels.items()}
        for name in (name for features in talkers.values() for name in features):
            check_choice("labels", name, names)
        return talkers
    envelopes = [name for name in names if "env" in name.lower()] or names
    unattended = [name for name in envelopes if _UNATTENDED.search(name)]
    attended = [name for name in envelopes if _ATTENDED.search(name) and name not in unattended]
    if len(envelopes) == 1:
        return {"unattended" if unattended else "attended": envelopes}
    if len(attended) == len(unattended) == 1:
        return {"attended": attended, "unattended": unattended}
    first, second = sorted(envelopes, key=lambda name: name in unattended)[:2]
    raise ValueError(
        f"It has the features {names}, and does not say whose they are. Name each talker's, as in "
        f"labels={{'attended': {first!r}, 'unattended': {second!r}}}, or on the "
        f'command line --labels "attended={first}".'
    )


def _get_metadata(stim: Field, n_trials: int) -> dict[str, list[Any]]:
    """Return the metadata columns that have a value for each trial."""
    condition_names = dict(enumerate(stim.get("condNames").get_scalars(), 1))
    columns = {
        "stimulus_index": stim.get("stimIdxs").get_scalars(),
        "condition": [condition_names.get(i) or i for i in stim.get("condIdxs").get_scalars()],
    }
    return {
        name: values
        for name, values in columns.items()
        if len(values) == n_trials and any(value is not None for value in values)
    }
