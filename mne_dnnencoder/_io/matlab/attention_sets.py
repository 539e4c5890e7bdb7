"""The files of three public sets of attention to one of two talkers: KUL, DTU and AV-GC."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..._stimuli.stimulus import Stimulus
from .channels import infer_auxiliary_type
from .fields import Field, get_recordings, read_fields
from .listener import Channel, ListenerData, TrialData, make_silence

KUL_FILES = r"S(?P<subject>\d+)\.mat"
DTU_FILES = r"S(?P<subject>\d+)_data_preproc\.mat"
AV_GC_FILES = r"2024-AV-GC-AAD-sub(?P<subject>\d+)_preprocessed\.mat"
_KUL_COLUMNS = ("condition", "experiment", "part", "repetition")
# The DTU authors' script removes the ocular electrodes, EXG3 to EXG8, before it saves.
_DTU_MASTOIDS = ("EXG1", "EXG2")
_N_AV_GC_EOG = 4


def read_kul(path: Path) -> ListenerData:
    """Read a listener of the KUL set, with the dry audio of both talkers."""
    structs = read_fields(path)["trials"].get_elements()
    signals = get_recordings([struct["RawData.EegData"] for struct in structs])
    trials = []
    for struct, array in zip(structs, signals, strict=True):
        ear, pair = struct["attended_ear"].get_text(), struct["stimuli"].get_texts()
        if ear.upper() not in ("L", "R") or len(pair) != 2:
            raise ValueError(
                f"Each trial needs an attended_ear of 'L' or 'R' and two stimuli, got {ear!r} "
                f"and {pair!r}."
            )
        attended, unattended = pair if ear.upper() == "L" else pair[::-1]
        streams = {
            "attended": _open_dry_audio(path, attended),
            "unattended": _open_dry_audio(path, unattended),
        }
        metadata = {
            name: struct.get(name).get_scalar()
            for name in _KUL_COLUMNS
            if name in struct.field_names
        }
        talker = "".join(re.findall(r"track\d+", attended))
        metadata |= {"attended_ear": ear, "attended_talker": talker}
        trials.append(TrialData(array, streams, metadata))
    rates = {struct["FileHeader.SampleRate"].get_sfreq() for struct in structs}
    if len(rates) != 1:
        raise ValueError(f"trials.FileHeader.SampleRate must be one rate in Hz, got {rates}.")
    # The header may still list the amplifier's further inputs.
    names = _get_header_labels(structs[0])[: max(map(len, signals))]
    return _make_listener(rates.pop(), [_make_channel(name) for name in names], trials)


def _open_dry_audio(path: Path, name: str) -> Stimulus:
    """Open a story's audio without the room. Repeats are later found by their content."""
    file = path.parent / "stimuli" / Path(name).name.replace("_hrtf", "_dry")
    if not file.is_file():
        raise FileNotFoundError(f"It needs stimuli/{file.name}. Unpack stimuli.zip beside it.")
    return Stimulus(file, start=0)


def read_dtu(path: Path) -> ListenerData:
    """Read a listener of the DTU set's preprocessed files."""
    data = read_fields(path)["data"]
    signals = get_recordings(data["eeg"].get_elements())
    envelopes = _get_envelopes(data["wavA"], data["wavB"], data["fsample.wavA"], len(signals))
    labels = data["dim.chan.eeg"]
    if (first_trial_labels := labels.get_elements()[0]).is_cell:
        labels = first_trial_labels
    events = data.get("event.eeg").get_elements()
    talkers = [value for event in events for value in event.get("value").get_scalars()]
    has_talkers = len(talkers) == len(signals) and None not in talkers  # their sex, not A or B
    trials = [
        TrialData(array, streams, {"attended_talker": talkers[index]} if has_talkers else {})
        for index, (array, streams) in enumerate(zip(signals, envelopes, strict=True))
    ]
    channels = [
        Channel(name, is_reference=True) if name.upper() in _DTU_MASTOIDS else _make_channel(name)
        for name in labels.get_texts()
    ]
    return _make_listener(data["fsample.eeg"].get_sfreq(), channels, trials)


def read_av_gc(path: Path) -> ListenerData:
    """Read a listener of the audiovisual, gaze-controlled set."""
    variables = read_fields(path)
    signals = get_recordings(variables["data"].get_elements())
    envelopes = _get_envelopes(
        variables["stimulus.attendedEnvelopes"],
        variables["stimulus.unattendedEnvelopes"],
        variables["fs"],
        len(signals),
    )
    trials = []
    conditions = variables["conditionID"].get_elements(len(signals))
    for array, streams, condition in zip(signals, envelopes, conditions, strict=True):
        name = condition.get_text().rstrip("0123456789")
        digits = condition.get_text().removeprefix(name)
        metadata = {"condition": name.rstrip(" _-"), "repetition": int(digits) if digits else None}
        trials.append(TrialData(array, streams, metadata))
    names = _get_header_labels(variables["metadata"].get_elements()[0])
    n_eeg = max(map(len, signals)) - _N_AV_GC_EOG
    if n_eeg == 63 and len(names) not in (n_eeg, n_eeg + _N_AV_GC_EOG):  # one listener lacks P9
        names = [name for name in names if name != "P9"]
    eog = [Channel(f"EOG{number + 1}", "eog") for number in range(_N_AV_GC_EOG)]
    channels = [*map(_make_channel, names[:n_eeg]), *eog]
    return _make_listener(variables["fs"].get_sfreq(), channels, trials)


def _get_header_labels(struct: Field) -> list[str]:
    """Return the channel names in a copy of a BioSemi file's header."""
    channels = struct["FileHeader.Channels"].get_elements()
    return [label for channel in channels for label in channel["Label"].get_texts()]


def _make_channel(name: str) -> Channel:
    is_external = name.upper().startswith("EXG")
    return Channel(name, infer_auxiliary_type(name) or ("misc" if is_external else "eeg"))


def _make_listener(
    sfreq: float, channels: list[Channel], trials: Sequence[TrialData]
) -> ListenerData:
    is_integer = any(trial.signals.size and trial.signals.dtype.kind in "iu" for trial in trials)
    return ListenerData(sfreq, channels, list(trials), is_integer=is_integer)


def _get_envelopes(
    attended: Field, unattended: Field, rate: Field, n_trials: int
) -> list[dict[str, Stimulus]]:
    """Return each trial's attended and unattended envelope. An empty one is an absent talker."""
    sfreq = rate.get_sfreq()

    def make_stimulus(values: np.ndarray) -> Stimulus:
        if values.size <= 1:
            return make_silence(sfreq)
        return Stimulus(values, sfreq=sfreq, kind="feature")

    arrays = [get_recordings(field.get_elements(n_trials)) for field in (attended, unattended)]
    return [
        dict(zip(("attended", "unattended"), map(make_stimulus, pair), strict=True))
        for pair in zip(*arrays, strict=True)
    ]
