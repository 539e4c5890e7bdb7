"""Cut a Raw or Epochs into trials that start with their stimuli."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import mne
import numpy as np

from .._messages import logger
from .._stimuli.events import StimulusEvents
from .._stimuli.sources import array_source
from .._stimuli.stimulus import Stimulus, as_stimulus, check_streams
from .._stimuli.talkers import (
    bundle,
    check_events_end,
    given_sources,
    is_placed,
    main_name,
    source_of,
)
from .channels import foreign_channels, get_compensation_channels, pending_projector, pick_info
from .event_clock import EventClock
from .event_usage import list_left_out_events
from .marks import Mark, epoch_marks, marks_within, raw_marks
from .montage import Montage, apply_montage
from .scale import Unit, check_scale, measure_scale, resolve_unit_factor
from .trial import InstanceReader, Recording, Trial

# Audio files and event tables round their lengths by about this much.
_SLACK_SECONDS = 0.05
# A bare array of so many times the trial's length is at another rate than the EEG.
_FAR_TOO_LONG = 8
_EXCERPT_SECONDS, _N_EXCERPTS = 2.0, 3  # per recording, for the check of scale
_CROP_HINT = 'or pass on_mismatch="crop"'
_NO_SIGNAL = array_source(np.zeros(2), "the events")  # the main source of events without audio


@dataclass(frozen=True)
class Cut:
    """What the user asked one trial to be."""

    subject: str
    label: str
    streams: Mapping[str, Any]
    start: int | None = None  # a Raw's sample, not counting first_samp; None is all
    duration: float | None = None
    next_start: int | None = None
    epoch: int | None = None


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Put a trial's name before errors about its input."""
    try:
        yield
    except (ValueError, TypeError, FileNotFoundError) as error:
        kind = next(k for k in (FileNotFoundError, TypeError, ValueError) if isinstance(error, k))
        raise kind(f"{label}: {error}") from error.__cause__


def cut_recording(
    inst: Any,
    cuts: Sequence[Cut],
    picks: Any,
    crop: bool,
    exclude: Sequence[str] = (),
    marks: Sequence[Mark] = (),
    ordinary: Collection[str] = (),
    *,
    unit: Unit = None,
    montage: Montage = None,
    defer_scale_check: bool = False,
) -> list[Trial]:
    """Check and align all trials of one recording.

    A Raw's annotations count together with ``marks``, unless their text is ``ordinary``.
    ``unit`` is that of the values in ``inst``, whose scale is checked, now or with
    ``defer_scale_check`` by `check_deferred_scales`. ``inst`` is not changed.
    """
    info = pick_info(inst.info, picks)
    carriers = set(exclude) | {
        name
        for cut in cuts
        if isinstance(cut.streams, Mapping)
        for value in cut.streams.values()
        for source in (value.values() if isinstance(value, Mapping) else [value])
        if (name := _channel_name(source, inst)) is not None and name in info["ch_names"]
    }
    foreign = {k: v for k, v in foreign_channels(info, picks).items() if k not in carriers}
    # A stimulus channel typed as EEG must not be predicted from itself.
    compensating = get_compensation_channels(info, foreign)
    if apart := (carriers | set(foreign)) - set(compensating):
        if not (names := [name for name in info["ch_names"] if name not in apart]):
            raise ValueError(
                f"No channel is left beside {sorted(apart)}, which hold the stimuli or are "
                "named like sound inputs. Name the brain channels in picks."
            )
        info = pick_info(info, names)
    info["bads"] += [name for name in compensating if name not in info["bads"]]
    with naming(cuts[0].label if cuts else "the recording"):
        apply_montage(info, montage)
    if isinstance(inst, mne.io.BaseRaw):
        own_marks = [[*raw_marks(inst, info["ch_names"], ordinary), *marks]]
    else:
        own_marks = epoch_marks(inst)
    aligner = _Aligner(Recording(info, inst, tuple(foreign.items())), crop, own_marks, apart)
    trials = []
    for cut in cuts:
        with naming(cut.label):
            trials.append(aligner.trial(cut))
        if inst.preload:
            trials[-1].load(info["ch_names"])
    if trials and defer_scale_check:
        aligner.recording.unchecked_scales.update(_sample_scale(trials))
    elif trials:
        with naming(trials[0].label):
            unit_factor = resolve_unit_factor(_sample_scale(trials), unit)
        for trial in trials:
            cast(InstanceReader, trial.read).unit_factor = unit_factor
    return trials


def check_deferred_scales(trials: Sequence[Trial]) -> None:
    """Raise if a user's Raw or Epochs is not in SI units, before a step that depends on them.

    Decoders do not depend on the scale, so they also accept z-scored data.
    """
    for trial in {trial.recording: trial for trial in reversed(trials)}.values():
        if scales := trial.recording.unchecked_scales:
            channel_types = set(trial.recording.info.get_channel_types())
            with naming(trial.label):
                check_scale({name: sd for name, sd in scales.items() if name in channel_types})


def _sample_scale(trials: Sequence[Trial]) -> dict[str, float]:
    """Measure the SD by channel type in a few excerpts of a recording, outside BAD spans."""
    info = trials[0].recording.info
    good_names = [name for name in info["ch_names"] if name not in info["bads"]]
    n_samples = round(_EXCERPT_SECONDS * info["sfreq"])
    starts = [
        (trial, start, min(start + n_samples, stop))
        for trial in trials
        for first, stop in trial.good_runs()
        for start in range(first, stop, n_samples)
    ]
    if not starts or not good_names:
        return {}
    excerpts = []
    for index in np.unique(np.linspace(0, len(starts) - 1, 2 * _N_EXCERPTS + 1).astype(int)[1::2]):
        trial, start, stop = starts[index]
        reader = cast(InstanceReader, trial.read)
        span = (reader.span[0] + start, reader.span[0] + stop)
        data = InstanceReader(trial.recording, None, span, reader.epoch).channels(good_names)
        excerpts.append(measure_scale(data, info["sfreq"], info.get_channel_types(good_names)))
    return {
        channel_type: float(
            np.median([sds[channel_type] for sds in excerpts if channel_type in sds])
        )
        for channel_type in dict.fromkeys(name for sds in excerpts for name in sds)
    }


def left_out_channels(trials: Sequence[Trial], file: str | None = None) -> list[dict[str, Any]]:
    """List the channels and events that `cut_recording` did not use, for the history."""
    channels = dict.fromkeys(
        (trial.subject, *entry) for trial in trials for entry in trial.recording.left_out
    )
    names: dict[tuple[str, str], list[str]] = {}
    for subject, name, reason in channels:
        names.setdefault((subject, reason), []).append(name)
    for (subject, reason), channel_names in names.items():
        logger.warning("Left out %s of sub-%s: %s", ", ".join(channel_names), subject, reason)
    return [
        {"subject": subject, "file": file, "what": f"the channel {name}", "reason": reason}
        for subject, name, reason in channels
    ] + list_left_out_events(trials, file)


def _channel_name(value: Any, inst: Any) -> str | None:
    source = value.source if isinstance(value, Stimulus) else value
    return source if isinstance(source, str) and source in inst.ch_names else None


class _Aligner:
    """Holds what all trials of a recording share while they are cut."""

    def __init__(
        self, recording: Recording, crop: bool, marks: list[list[Mark]], apart: Collection[str]
    ) -> None:
        self.recording, self.crop, self.inst = recording, crop, recording.inst
        self.sfreq = recording.info["sfreq"]
        self.is_raw = isinstance(self.inst, mne.io.BaseRaw)
        self.n_times = self.inst.n_times if self.is_raw else len(self.inst.times)
        self.projector = pending_projector(self.inst.info, recording.info["ch_names"], apart)
        # Each entry keeps its value alive, so that no other value gets its id.
        self.opened: dict[tuple[int, int | None], tuple[Any, Stimulus]] = {}
        self.marks = marks  # of a Raw, or of each epoch
        self.clock = EventClock(self.inst)

    def trial(self, cut: Cut) -> Trial:
        check_streams(cut.streams)
        # An epoch's sound starts at its time 0, which may lie before its first sample.
        zero = (cut.start or 0) if self.is_raw else -round(self.inst.tmin * self.sfreq)
        start = max(zero, 0)
        if start >= self.n_times:
            raise ValueError(
                f"the sound starts {zero / self.sfreq:.1f} s into data that last "
                f"{self.n_times / self.sfreq:.1f} s. Check the events: they count samples "
                "at this recording's rate, and include raw.first_samp. If they are "
                "right, the data file is cut off."
            )
        given = dict(cut.streams)  # a lazy mapping, such as an .npz file, is read once
        streams, own_lengths = {}, []
        for name, value in given.items():
            if isinstance(value, Mapping | StimulusEvents):
                streams[name], lasting = self._talker(given_sources(value), cut, zero)
            else:
                streams[name], along = self._place(value, cut, zero)
                lasting = [] if along else [streams[name]]
            own_lengths += lasting
        n_times = self._length(cut, zero, start, own_lengths)
        span = (start, start + n_times)
        for name, value in given.items():
            streams[name] = self._align_events(streams[name], cut, span)
            if not isinstance(value, Stimulus) and not streams[name].is_audio:
                _refuse_bare_waveform(name, streams[name], n_times, self.n_times)
        bad_spans, joins = marks_within(self.marks[cut.epoch or 0], span, self.sfreq)
        onset = (start if self.is_raw else start - zero) / self.sfreq
        reader = InstanceReader(self.recording, self.projector, span, cut.epoch)
        return Trial(
            cut.subject,
            cut.label,
            onset,
            n_times,
            streams,
            self.recording,
            reader,
            bad_spans,
            joins,
        )

    def _place(self, value: Any, cut: Cut, zero: int) -> tuple[Stimulus, bool]:
        """Time a source from the trial's first sample, and tell whether it runs along."""
        stimulus = self._open(value, cut.epoch)
        along = self._runs_along(value, stimulus, cut)
        skipped = max(zero, 0) - (0 if along else zero)
        return replace(stimulus, delay=stimulus.delay - skipped / self.sfreq), along

    def _talker(
        self, sources: dict[str, Any], cut: Cut, zero: int
    ) -> tuple[Stimulus, list[Stimulus]]:
        """Place a talker's named sources, and give those whose length must fit the trial."""
        parts, along = dict(sources), {}
        for name, value in sources.items():
            if not isinstance(value, StimulusEvents):
                with naming(f"the source {name!r}"):
                    parts[name], along[name] = self._place(value, cut, zero)
        if (main := main_name(parts)) is None:
            # `_align_events` computes the signal of this talker, once the trial has a length.
            delay, duration = min(zero, 0) / self.sfreq, (self.n_times - zero) / self.sfreq
            return Stimulus(_NO_SIGNAL, delay=delay, duration=duration, sources=parts), []
        talker = bundle(parts, [name for name in along if along[name] or is_placed(sources[name])])
        lasting = []
        for name in (name for name in along if not along[name]):
            part = source_of(talker, name)
            assert isinstance(part, Stimulus)
            label = part.samples.label if part.samples.path else f"the source {name!r}"
            lasting.append(replace(part, source=replace(part.samples, label=label)))
            if name != main and not isinstance(sources[name], Stimulus) and not self.crop:
                _check_same_length(lasting[-1], talker)
        return talker, lasting

    def _align_events(self, talker: Stimulus, cut: Cut, span: tuple[int, int]) -> Stimulus:
        """Convert a talker's events to the clock of the main source, and check their end."""
        if not talker.sources:
            return talker
        is_whole_raw = self.is_raw and cut.start is None
        sources = {
            name: self.clock.convert_events(source, talker, span, cut.epoch, is_whole_raw)
            if isinstance(source, StimulusEvents)
            else source
            for name, source in talker.sources.items()
        }
        talker = replace(talker, sources=sources)
        if talker.source is not _NO_SIGNAL:
            end = talker.samples.n_samples / talker.rate
            check_events_end(talker, end, talker.samples.label, self.crop)
            return talker
        # As with audio, a trial whose length the user has set may use a part of the events.
        is_excerpt = self.crop or cut.duration is not None or not self.is_raw
        end = (span[1] - span[0]) / self.sfreq - talker.delay
        check_events_end(talker, end, "the trial", is_excerpt)
        return replace(bundle(sources, ()), delay=talker.delay)

    def _open(self, value: Any, epoch: int | None) -> Stimulus:
        channel = _channel_name(value, self.inst)
        key = (id(value), epoch if channel else None)
        if key not in self.opened:
            stimulus = value
            if channel is not None:
                reader = InstanceReader(self.recording, None, (0, self.n_times), epoch)
                source = array_source(reader.channels([channel]), f"channel {channel!r}")
                template = value if isinstance(value, Stimulus) else Stimulus(value)
                stimulus = replace(template, source=source, sfreq=self.sfreq)
            self.opened[key] = value, as_stimulus(stimulus, self.sfreq)
        return self.opened[key][1]

    def _runs_along(self, value: Any, stimulus: Stimulus, cut: Cut) -> bool:
        """Tell whether a stream shares the data's time axis rather than the sound's."""
        if _channel_name(value, self.inst):
            return True
        bare_array = not isinstance(value, Stimulus) and stimulus.samples.path is None
        slack = 1 if self.is_raw or self.inst.tmin * self.sfreq < -2.5 else 0
        return bare_array and abs(stimulus.samples.n_samples - self.n_times) <= slack

    def _length(self, cut: Cut, zero: int, start: int, streams: list[Stimulus]) -> int:
        """Decide how many samples the trial has, refusing lengths that disagree."""
        room = (self.n_times - start) / self.sfreq
        until_next = np.inf
        if cut.next_start is not None:
            until_next = (cut.next_start - start) / self.sfreq
        if cut.duration is not None:
            seconds = cut.duration - (start - zero) / self.sfreq
            what, remedy = "the event", "Correct the duration (in events.tsv, for BIDS)"
        elif cut.start is not None:
            seconds = min((s.end for s in streams), default=min(room, until_next))
            what, remedy = "the sound", "Give duration="
        else:
            seconds = room
            what = "the recording" if self.is_raw else "the epoch"
            remedy = (
                "Check that both start together and that the rate is right (see "
                "Stimulus's sfreq, start and delay)"
            )
        wanted = seconds
        for stimulus in streams:
            slack = 2.01 / min(self.sfreq, stimulus.rate)
            if stimulus.samples.path is not None or stimulus.is_audio:
                slack = max(slack, _SLACK_SECONDS)
            lasts = stimulus.available * (1 + stimulus.drift)
            needed = wanted - stimulus.delay
            if stimulus.duration is not None:
                needed = min(needed, stimulus.duration)
            # With no event to start it, a longer sound hints at a cropped recording.
            unanchored = cut.start is None and (self.is_raw or stimulus.samples.path is None)
            placed = stimulus.start is not None or stimulus.duration is not None
            too_long = unanchored and not placed and cut.duration is None
            too_long &= lasts > needed + max(stimulus.delay, 0) + slack
            if (too_long or lasts < needed - slack - abs(stimulus.drift) * needed) and (
                not self.crop
            ):
                raise ValueError(
                    f"{stimulus.samples.label} lasts {lasts:.2f} s but {what} lasts "
                    f"{needed:.2f} s. {remedy}, {_CROP_HINT}."
                )
            if lasts < needed - slack:
                seconds = min(seconds, stimulus.delay + lasts)
        for limit, obstacle, doubt in (
            (room, "the data end", ", see whether the data file is cut off"),
            (until_next, "the next event comes", ""),
        ):
            if seconds > limit + _SLACK_SECONDS and not self.crop:
                raise ValueError(
                    f"{what} lasts {seconds:.2f} s but {obstacle} after {limit:.2f} s. "
                    f"Check the events and duration{doubt}, {_CROP_HINT}."
                )
            seconds = min(seconds, limit)
        if (n_times := round(seconds * self.sfreq)) < 2:
            raise ValueError(
                "the sound and the recording do not overlap. Check the onset, duration "
                "and delay, which are in seconds."
            )
        return n_times


def _check_same_length(part: Stimulus, talker: Stimulus) -> None:
    """Refuse a bare array that cannot describe the talker's main source at the EEG's rate."""
    own, main = (one.samples.n_samples / one.rate for one in (part, talker))
    if own > 1.05 * main + 1:
        raise ValueError(
            f"{part.samples.label} lasts {own:.2f} s at the EEG's rate, but "
            f"{talker.samples.label} lasts {main:.2f} s. Give its rate, as in "
            f"Stimulus(array, sfreq=...), {_CROP_HINT}."
        )


def _refuse_bare_waveform(name: str, stimulus: Stimulus, n_times: int, n_recorded: int) -> None:
    """Refuse audio samples that would be taken for a feature at the EEG's rate."""
    source = stimulus.samples
    too_long = source.n_samples > _FAR_TOO_LONG * n_times and abs(source.n_samples - n_recorded) > 1
    if too_long and source.path is None and source.oscillates:
        raise ValueError(
            f"the stream {name!r} has {source.n_samples} samples for {n_times} of EEG, and "
            'looks like a waveform. Give it as Stimulus(array, sfreq=..., kind="audio").'
        )
