"""The Continuous-event Neural Data (CND) layout: dataSub<N>.mat beside dataStim.mat."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._trials.alignment import naming
from .cnd_channels import get_data_type, get_labels, make_channels, read_external_channels
from .cnd_stimuli import StimulusFile
from .fields import Field, get_recordings, read_fields
from .files import match_files
from .listener import ListenerData, TrialData

_PREFIX, _NUMBER, _SUFFIX = (
    r"(?:(?P<prefix>.+)_)?",
    r"(?:[_-]?[a-z]?(?P<subject>\d+))",
    r"(?:[_-](?P<suffix>.+))?\.mat",
)
FILES = rf"{_PREFIX}data(?:Sub|Subject|Participant){_NUMBER}{_SUFFIX}"
_STIMULUS_FILES = rf"{_PREFIX}dataStim{_NUMBER}?{_SUFFIX}"


class CNDReader:
    """Reads listeners' files. ``labels`` maps each talker to one or more feature names."""

    def __init__(self, labels: Mapping[str, Any] | None = None) -> None:
        self.labels = labels
        self._stimuli: StimulusFile | None = None  # most sets have one file for all listeners

    def __call__(self, path: Path) -> ListenerData:
        """Read one listener."""
        neural, unused = _select_struct(read_fields(path), ("eeg", "neural"))
        data_type, labels = get_data_type(neural), get_labels(neural.get("chanlocs"))
        assumptions = (
            [] if data_type else ["The files state no known dataType, so EEG was assumed."]
        )
        data_type = data_type or "eeg"
        signals, sfreq = _get_signals(neural["data"], len(labels)), neural["fs"].get_sfreq()
        lengths = [array.shape[1] for array in signals]
        n_padding_samples = _get_padding(neural.get("paddingStartSample"))
        stimuli = self._read_stimuli(_find_stimulus_file(path))
        if len(signals) != stimuli.n_trials:
            raise ValueError(
                f"{neural.path}.data has {len(signals)} trials, but {stimuli.path.name} has "
                f"{stimuli.n_trials}. Leave the cells of unheard trials empty, or give this "
                "listener a dataStim<N>.mat."
            )
        with naming(stimuli.path.name):
            streams = stimuli.get_streams([max(n - n_padding_samples, 0) / sfreq for n in lengths])
        unused += stimuli.unused

        n_channels = max(map(len, signals), default=0)
        if len(labels) < n_channels and labels:
            raise ValueError(_describe_label_mismatch(neural, len(labels), n_channels))
        channels = make_channels(neural.get("chanlocs"), labels, n_channels, data_type)
        external, groups, unusable = read_external_channels(neural, lengths, channels, data_type)
        # Some converters leave the external channels' labels at the end of chanlocs.
        if n_channels and len(labels) not in (0, n_channels, n_channels + len(external)):
            raise ValueError(_describe_label_mismatch(neural, len(labels), n_channels))
        if not labels and not neural.get("chanlocs").is_empty:
            assumptions.append("chanlocs has no readable labels, so the channels were numbered.")

        columns = dict(stimuli.metadata)
        if not (order := neural.get("origTrialPosition")).is_empty:
            if len(positions := order.get_scalars()) == len(signals):
                columns["presentation"] = positions
            else:
                unused.append((order.path, f"it has {len(positions)} of {len(signals)} entries"))
        trials = [
            TrialData(
                np.vstack([array, *(group[index] for group in groups)])
                if groups and array.size
                else array,
                streams[index],
                {name: values[index] for name, values in columns.items()},
            )
            for index, array in enumerate(signals)
        ]
        return ListenerData(
            sfreq,
            channels + external,
            trials,
            unit=str(neural.get("dataUnit").get_scalar() or "") or None,
            is_integer=any(array.size and array.dtype.kind in "iu" for array in signals),
            has_channel_names=bool(labels),
            n_padding_samples=n_padding_samples,
            stimulus_path=stimuli.path,
            unused=unused + unusable,
            assumptions=assumptions,
        )

    def _read_stimuli(self, path: Path) -> StimulusFile:
        if self._stimuli is None or self._stimuli.path != path:
            with naming(path.name):
                stim, unused = _select_struct(read_fields(path), ("stim",))
                self._stimuli = StimulusFile(path, stim, self.labels)
            self._stimuli.unused += [(f"{what} of {path.name}", reason) for what, reason in unused]
        return self._stimuli


def _select_struct(
    variables: Field, standard_names: tuple[str, ...]
) -> tuple[Field, list[tuple[str, str]]]:
    """Return the variable with a standard name, or the only one with data, and list the others."""
    names = [name for name in variables.field_names if "data" in variables.get(name).field_names]
    candidates = [name for name in standard_names if name in names][:1] or names
    if len(candidates) > 1:
        raise ValueError(
            f"It has the CND structs {names}. Name the one to read {standard_names[0]!r}, or save "
            "it alone."
        )
    selected = candidates[0] if candidates else standard_names[0]
    reason = f"only the variable {selected!r} is read"
    return variables[selected], [(f"the variable {n!r}", reason) for n in names if n != selected]


def _get_signals(data: Field, n_labels: int) -> list[np.ndarray]:
    """Return each trial's signals, shape (n_channels, n_times)."""
    if sum(size > 1 for size in data.get_cell_array().shape) > 1:
        raise ValueError(
            f"{data.path} must be a 1 x n_trials cell array, got the shape {data.value.shape}."
        )
    signals = get_recordings(data.get_elements(), n_labels or None)
    n_channels = max((len(array) for array in signals if array.shape[1] > 1), default=0)
    # Tools that squeeze arrays turn a trial of one sample into a column.
    signals = [array.T if array.shape == (1, n_channels) else array for array in signals]
    if len(counts := {len(array) for array in signals if array.size}) > 1:
        raise ValueError(
            f"All trials of {data.path} must have the same channels, got {sorted(counts)} columns."
        )
    return signals


def _get_padding(field: Field) -> int:
    """Return ``paddingStartSample``: the stimulus starts at the sample after it."""
    values = [0] if field.is_empty else list(dict.fromkeys(field.get_scalars()))
    if len(values) > 1 or not isinstance(values[0], int | float) or not 0 <= values[0] < np.inf:
        raise ValueError(f"{field.path} must be one number of samples >= 0, got {values}.")
    return round(values[0])


def _describe_label_mismatch(neural: Field, n_labels: int, n_channels: int) -> str:
    return (
        f"{neural.path}.chanlocs has {n_labels} labels, but {neural.path}.data has {n_channels} "
        "columns. Store one label for each column."
    )


def _find_stimulus_file(path: Path) -> Path:
    """Return the listener's stimulus file, or else the shared one, preferring the same version."""
    listener = next(file for file in match_files(path.parent, FILES) if file.path == path)
    files = match_files(path.parent, _STIMULUS_FILES)
    for number in (listener.number, -1):
        for processing in (listener.processing, "", None):
            paths = [
                file.path
                for file in files
                if file.number == number and processing in (None, file.processing)
            ]
            if len(paths) > 1:
                raise ValueError(
                    f"Its stimulus file could be any of {[path.name for path in paths]}. Rename "
                    f"the right one dataStim{listener.number if number >= 0 else ''}.mat."
                )
            if paths:
                return paths[0]
    raise FileNotFoundError(
        f"Neither dataStim.mat nor dataStim{listener.number}.mat is in its directory."
    )
