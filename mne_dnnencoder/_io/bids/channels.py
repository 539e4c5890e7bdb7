"""The units that channels.tsv states, and the channels that no model receives."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from ..._trials.scale import get_unit_factor, is_plausible_scale, measure_scale
from ..._trials.trial import Trial
from .recordings import BIDSRecording
from .tables import Table

_INTRACRANIAL_TYPES = ("ecog", "seeg", "dbs")
_BRAIN_TYPES = ("eeg", *_INTRACRANIAL_TYPES, "mag", "grad")
_PHYSIOLOGICAL_UNITS = ("%", "bpm", "mmhg", "degc", "°c", "oc")
_EEGLAB_FACTOR = 1e-6  # the format stores no unit, and MNE assumes microvolts
_EXCERPT_SECONDS = 3.0


def apply_stated_units(recording: BIDSRecording) -> float | None:
    """Return the factor to SI units that channels.tsv implies, or None if there is none.

    A unit in the data file's header takes precedence unless its scale is implausible. Channels
    typed as brain data with a unit such as "bpm" are retyped as "misc".
    """
    raw, file = recording.raw, recording.files.sidecar("channels.tsv")
    if file is None or "units" not in (table := Table(file, "name", errors="replace")):
        return None
    types = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    factors = {}
    for name, unit in zip(table.text("name"), table.text("units"), strict=True):
        if types.get(name) not in _BRAIN_TYPES:
            continue
        if unit.lower() in _PHYSIOLOGICAL_UNITS:
            raw.set_channel_types({name: "misc"}, on_unit_change="ignore", verbose="error")
        elif name not in raw.info["bads"]:
            with suppress(ValueError):
                factors[name] = get_unit_factor(unit)
    if not factors:
        return None
    factor = Counter(factors.values()).most_common(1)[0][0]
    is_eeglab = recording.path.extension == ".set"
    candidates = (factor / _EEGLAB_FACTOR, 1.0) if is_eeglab else (1.0, factor)
    if candidates[0] == candidates[1]:
        return None
    names = [name for name in factors if factors[name] == factor]
    sfreq, start = raw.info["sfreq"], raw.n_times // 2
    data = raw.get_data(names, start, start + round(_EXCERPT_SECONDS * sfreq), verbose="error")
    scales = measure_scale(data, sfreq, [types[name] for name in names])
    for candidate in candidates:
        if all(is_plausible_scale(name, sd * candidate) for name, sd in scales.items()):
            return candidate
    return None


def leave_out_unpicked_channels(
    recording: BIDSRecording, trial: Trial, stimulus_channels: Collection[str]
) -> None:
    """List, by type, the channels that the default ``picks`` excluded from ``trial``."""
    raw = trial.recording.inst
    accounted = {*trial.recording.info["ch_names"], *stimulus_channels}
    accounted |= {name for name, _ in trial.recording.left_out}
    names_by_type = defaultdict(list)
    for name, channel_type in zip(raw.ch_names, raw.get_channel_types(), strict=True):
        if name not in accounted:
            names_by_type[channel_type].append(name)
    for channel_type, names in names_by_type.items():
        what = f"the channel{'s' * (len(names) > 1)} {', '.join(names)}"
        reason = f"the type {channel_type} is not modelled, unless picks includes it"
        recording.leave_out(what, reason, is_routine=True)


def check_same_implant(trials: Sequence[Trial]) -> None:
    """Raise if the first and the last trial are of listeners with different implants."""
    if trials and trials[0].subject != trials[-1].subject:
        first, trial = trials[0], trials[-1]
        names, first_names = (t.recording.info["ch_names"] for t in (trial, first))
        types = trial.recording.info.get_channel_types()
        if {*_INTRACRANIAL_TYPES} & {*types} and set(names) != set(first_names):
            raise ValueError(
                f"sub-{first.subject} and sub-{trial.subject} have different intracranial "
                f"electrodes ({len(first_names)} and {len(names)} channels), which cannot be "
                f"pooled. Read one listener at a time, as in subjects={first.subject!r} "
                f"(--subjects {first.subject} on the command line)."
            )
