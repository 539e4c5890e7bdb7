"""Make Trials of a directory with a file for each listener, with one file in memory at a time."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import mne
import numpy as np
import pandas as pd

from ..._messages import check_choice, logger, progress
from ..._trials.alignment import Cut, cut_recording, left_out_channels, naming
from ..._trials.arrays import make_raw
from ..._trials.channels import Picks
from ..._trials.montage import Montage, load_montage
from ..._trials.scale import Unit, get_unit_factor
from ..._trials.scratch import Kept, Scratch
from ..._trials.trial import InstanceReader, Trial
from ..._trials.trials import Trials, from_records
from ..delay import count_delay_samples, describe_delay
from .channels import describe_unpicked_channel, expand_picks, make_info
from .files import MatlabFile, Subjects, read_participants, select_files
from .listener import Channel, ListenerData
from .stored_raw import StoredRaw
from .timing import (
    MISMATCH_TOLERANCE_SECONDS,
    check_durations,
    delay_streams,
    iterate_sources,
    resolve_padding,
)

_MIN_TRIAL_SAMPLES = 2


@dataclass(frozen=True)
class StudyOptions:
    """The options of `read_trials` that apply to every MATLAB layout."""

    subjects: Subjects = None
    processing: str | None = None
    attended: str | None = None
    delay: float = 0.0
    picks: Picks = None
    on_mismatch: str = "raise"
    unit: Unit = None
    montage: Montage = None


@dataclass(frozen=True)
class _StoredTrial:
    index: int  # in the file
    array: Kept
    duration: float  # seconds from the listener's ``start_sample`` on
    bads: tuple[str, ...]
    annotations: mne.Annotations
    streams: dict[str, Any]
    metadata: dict[str, Any]


@dataclass
class _StoredListener:
    file: MatlabFile
    channels: list[Channel]
    sfreq: float
    unit: Unit
    n_padding_samples: int
    start_sample: int  # of each trial in its array, after the padding and the delay
    stored_trials: list[_StoredTrial]
    trials: list[Trial] = field(default_factory=list)  # aligned, in the same order


def read_study(
    files: Sequence[MatlabFile], read_file: Callable[[Path], ListenerData], options: StudyOptions
) -> Trials:
    """Read the listeners one by one. Their samples are kept in the temporary directory."""
    check_choice("on_mismatch", options.on_mismatch, ("raise", "crop"))
    if options.unit is not None:
        get_unit_factor(options.unit)
    if options.montage is not None:
        options = replace(options, montage=load_montage(options.montage))
    return _StudyReader(read_file, options).read(files)


class _StudyReader:
    """Collects the trials of a study, with all that was left out or assumed."""

    def __init__(self, read_file: Callable[[Path], ListenerData], options: StudyOptions) -> None:
        self.read_file, self.options = read_file, options
        self.left_out: list[dict[str, Any]] = []
        self.assumptions: list[str] = []
        self.stimulus_paths: set[Path | None] = set()

    def read(self, files: Sequence[MatlabFile]) -> Trials:
        """Read the requested ones of a directory's ``files``."""
        directory = files[0].path.parent
        selected, other_versions = select_files(
            files, self.options.subjects, self.options.processing
        )
        for file in other_versions:
            reason = f"it is another version; pass processing={file.processing!r} to read it"
            self._record_left_out(file, "the file", reason)
        participants = read_participants(directory, {file.number for file in files})
        listeners = []
        for file in progress(selected, "Reading"):
            with naming(file.path.name):
                if listener := self._read_listener(file, participants.get(file.number, {})):
                    listeners.append(listener)
        if not listeners:
            reasons = [f"{row['file']}, {row['what']}: {row['reason']}" for row in self.left_out]
            raise ValueError(f"{directory} holds no usable trial. {'. '.join(reasons[:3])}.")
        self._add_missing_channels(listeners)
        for path in sorted(directory.glob("[!.]*.mat", case_sensitive=False)):
            if path not in self.stimulus_paths | {file.path for file in files}:
                reason = "it is not the recording or the stimulus file of a listener who was read"
                self._record_left_out(MatlabFile(path, "", ""), "the file", reason, is_routine=True)
        assumptions = list(dict.fromkeys(self.assumptions))
        for sentence in assumptions:
            logger.info(sentence)
        rows = [trial.metadata for listener in listeners for trial in listener.stored_trials]
        return from_records(
            [trial for listener in listeners for trial in listener.trials],
            pd.DataFrame(rows).infer_objects(),
            {"left_out": self.left_out, "assumptions": assumptions},
        )

    def _record_left_out(
        self, file: MatlabFile, what: str, reason: str, is_routine: bool = False
    ) -> None:
        log = logger.debug if is_routine else logger.warning
        log("Left out %s of %s: %s", what, file.path.name, reason)
        self.left_out.append(
            {
                "subject": file.subject or None,
                "file": file.path.name,
                "what": what,
                "reason": reason,
            }
        )

    def _read_listener(
        self, file: MatlabFile, participant: dict[str, Any]
    ) -> _StoredListener | None:
        """Store and align one file's trials. Return None if it has none."""
        if file.path.is_file() and not file.path.stat().st_size:
            self._record_left_out(file, "the file", "it is empty (0 bytes)")
            return None
        data = self._name_channels(self.read_file(file.path))
        self.stimulus_paths.add(data.stimulus_path)
        self.assumptions += data.assumptions
        for what, reason in data.unused:
            self._record_left_out(file, what, reason, is_routine=True)
        n_padding_samples, delay = resolve_padding(data, bool(file.processing), self.options.delay)
        start_sample = max(n_padding_samples + count_delay_samples(delay, data.sfreq), 0)
        stored_trials = self._store_trials(
            file, data, participant, n_padding_samples, start_sample, delay
        )
        if not stored_trials:
            self._record_left_out(file, "the file", "it has no usable trial")
            return None
        unit = _select_unit(data, self.options.unit)
        listener = _StoredListener(
            file, data.channels, data.sfreq, unit, n_padding_samples, start_sample, stored_trials
        )
        listener.trials = _align_trials(listener, data.channels, self.options)
        self._record_alignment(listener, data)
        if delay:
            self._record_delay(listener, delay)
        return listener

    def _name_channels(self, data: ListenerData) -> ListenerData:
        """Name unlabelled EEG channels in the order of a ``montage`` with as many electrodes."""
        if data.has_channel_names or self.options.montage is None:
            return data
        names = load_montage(self.options.montage).ch_names
        scalp = [channel for channel in data.channels if not channel.origin]
        if len(names) != len(scalp) or {channel.name for channel in scalp} & set(names):
            return data
        self.assumptions.append("Unlabelled channels were named in the order of the montage.")
        renamed = [replace(channel, name=name) for channel, name in zip(scalp, names, strict=True)]
        return replace(data, channels=renamed + data.channels[len(scalp) :])

    def _store_trials(
        self,
        file: MatlabFile,
        data: ListenerData,
        participant: dict[str, Any],
        n_padding_samples: int,
        start_sample: int,
        delay: float,
    ) -> list[_StoredTrial]:
        """Check each trial, and move its samples to the temporary directory."""
        scratch = Scratch(
            sum(4 * trial.signals.size for trial in data.trials), tempfile.gettempdir()
        )
        info = make_info(data.channels, data.sfreq, self.options.picks) if data.channels else None
        padding = n_padding_samples / data.sfreq
        trial_delay = (start_sample - n_padding_samples) / data.sfreq
        stored_trials = []
        for index, trial in enumerate(data.trials):
            n_times = trial.signals.shape[1] - start_sample
            if not trial.signals.size:
                self._record_left_out(file, f"trial {index}", "it has no EEG")
            elif n_times < _MIN_TRIAL_SAMPLES:
                reason = f"it has fewer than {_MIN_TRIAL_SAMPLES} samples from the stimulus onset"
                self._record_left_out(file, f"trial {index}", reason)
            elif not any(iterate_sources(trial.streams)):
                self._record_left_out(file, f"trial {index}", "its stimulus is empty")
            else:
                metadata, duration = participant | trial.metadata, n_times / data.sfreq
                with naming(_format_label(file, index)):
                    streams = _assign_roles(trial.streams, metadata, self.options.attended)
                    if self.options.on_mismatch != "crop":
                        check_durations(duration + trial_delay, streams, padding, delay)
                    streams = delay_streams(streams, round(delay - trial_delay, 12))
                    raw = make_raw(trial.signals, info, 1.0)
                array = Kept(scratch, raw.get_data().astype(np.float32, order="C"))
                bads = tuple(raw.info["bads"])
                stored_trials.append(
                    _StoredTrial(index, array, duration, bads, raw.annotations, streams, metadata)
                )
        return stored_trials

    def _record_alignment(self, listener: _StoredListener, data: ListenerData) -> None:
        """List the channels and samples that are not modelled, and state the unit and padding."""
        file, first_trial = listener.file, listener.trials[0]
        self.left_out += left_out_channels(listener.trials, file.path.name)
        accounted = {*first_trial.recording.info["ch_names"], *dict(first_trial.recording.left_out)}
        for channel in listener.channels:
            if channel.name not in accounted:
                reason = describe_unpicked_channel(channel)
                self._record_left_out(file, f"the channel {channel.name}", reason, is_routine=True)
        padding = listener.n_padding_samples / listener.sfreq
        for stored, trial in zip(listener.stored_trials, listener.trials, strict=True):
            excess = stored.duration - trial.n_times / trial.sfreq
            if excess > MISMATCH_TOLERANCE_SECONDS + padding:
                what = f"the last {excess:.1f} s of trial {stored.index}"
                self._record_left_out(file, what, "the sound has ended")
        if padding:
            self.assumptions.append(
                f"The first {padding:g} s of each trial precede the sound (paddingStartSample), "
                "and were skipped."
            )
        elif data.n_padding_samples:
            self.assumptions.append("The initial padding was taken as already removed.")
        is_unscaled = cast(InstanceReader, first_trial.read).unit_factor == 1
        if is_unscaled and listener.unit and get_unit_factor(listener.unit) != 1:
            self.assumptions.append(
                f"The signals were taken as SI units, since their scale rules out {listener.unit}."
            )
        elif self.options.unit is None and data.unit is None:
            name = "tesla" if is_unscaled else "microvolts"
            self.assumptions.append(
                f"The files store no unit, so their signals were taken as {name}."
            )

    def _record_delay(self, listener: _StoredListener, delay: float) -> None:
        """State the ``delay``, and list the sound that it moves out of the stored trials."""
        self.assumptions.append(describe_delay(delay))
        for stored in listener.stored_trials:
            sources = list(iterate_sources(stored.streams))
            if delay > 0:
                overrun = max(source.end for source in sources) - stored.duration
            else:
                overrun = -min(source.delay for source in sources)
            if (seconds := min(overrun, abs(delay))) >= 1 / listener.sfreq:
                side = "last" if delay > 0 else "first"
                what = f"the {side} {seconds:.3g} s of the sound of trial {stored.index}"
                reason = f"a delay of {delay:g} s moves it outside the stored data"
                self._record_left_out(listener.file, what, reason)

    def _add_missing_channels(self, listeners: Sequence[_StoredListener]) -> None:
        """Add the EEG channels that a listener lacks as bad, for `preprocess` to interpolate."""
        largest = max(listeners, key=lambda listener: listener.trials[0].recording.info["nchan"])
        names = set(largest.trials[0].recording.info["ch_names"])
        for listener in listeners:
            present = set(listener.trials[0].recording.info["ch_names"])
            missing = [ch for ch in largest.channels if ch.name in names - present]
            if present < names and all(channel.channel_type == "eeg" for channel in missing):
                channels = {channel.name: channel for channel in (*missing, *listener.channels)}
                order = dict.fromkeys([*(channel.name for channel in largest.channels), *channels])
                filled = [channels[name] for name in order if name in channels]
                with naming(listener.file.path.name):
                    listener.trials = _align_trials(listener, filled, self.options)


def _format_label(file: MatlabFile, index: int) -> str:
    return f"sub-{file.subject}, trial {index}"


def _select_unit(data: ListenerData, unit: Unit) -> Unit:
    """Return the user's ``unit``, or else the file's, or else microvolts (SI units for MEG)."""
    if unit is not None:
        return unit
    hint = (
        'Pass unit= (--unit on the command line): a symbol such as "uV", or the factor from the '
        "stored values to volts or tesla, such as unit=3.125e-8 for BioSemi's 24-bit counts."
    )
    if data.unit is not None:
        try:
            get_unit_factor(data.unit)
        except ValueError:
            raise ValueError(f"dataUnit={data.unit!r} is not a physical unit. {hint}") from None
        return data.unit
    if data.is_integer:
        raise ValueError(f"The samples are integer counts, and the file states no unit. {hint}")
    return None if any(ch.channel_type in ("mag", "grad") for ch in data.channels) else "uV"


def _assign_roles(
    streams: dict[str, Any], metadata: dict[str, Any], column: str | None
) -> dict[str, Any]:
    """Rename talkers "attended" and "unattended", by the metadata ``column`` that names one."""
    if column is None:
        return streams
    check_choice("attended", column, list(metadata))
    check_choice(column, talker := str(metadata[column]), list(streams))
    metadata["attended_talker"] = talker
    others = [streams[name] for name in streams if name != talker]
    roles = (f"unattended{f'_{n + 1}' * bool(n)}" for n in range(len(others)))
    return {"attended": streams[talker], **dict(zip(roles, others, strict=True))}


def _align_trials(
    listener: _StoredListener, channels: Sequence[Channel], options: StudyOptions
) -> list[Trial]:
    """Cut the stored trials from one Raw for each set of bad channels.

    The Raw has all ``channels``, so that `preprocess` can read the EOG. Those that the listener's
    file lacks are bad.
    """
    sfreq, offset = listener.sfreq, listener.start_sample
    stored_names = [channel.name for channel in listener.channels]
    missing_names = [channel.name for channel in channels if channel.name not in stored_names]
    groups = defaultdict(list)
    for stored in listener.stored_trials:
        groups[stored.bads].append(stored)
    trials = {}
    for bads, group in groups.items():
        info = make_info(channels, sfreq, options.picks)
        info["bads"] = [*missing_names, *bads]
        raw = StoredRaw(info, [stored.array for stored in group], stored_names)
        cuts = []
        for stored, start in zip(group, raw.trial_starts.tolist(), strict=True):
            marks = stored.annotations
            raw.annotations.append(marks.onset + start / sfreq, marks.duration, marks.description)
            label = _format_label(listener.file, stored.index)
            cuts.append(
                Cut(listener.file.subject, label, stored.streams, start + offset, stored.duration)
            )
        picks = expand_picks(info, options.picks)
        # `check_durations` has already applied on_mismatch, with these layouts' tolerance.
        aligned = cut_recording(raw, cuts, picks, True, unit=listener.unit, montage=options.montage)
        for stored, trial in zip(group, aligned, strict=True):
            trials[stored.index] = replace(trial, onset=offset / sfreq)
    return [trials[stored.index] for stored in listener.stored_trials]
