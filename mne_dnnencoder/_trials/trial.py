"""One checked and aligned trial, and the ways to load its EEG."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import mne
import numpy as np

from .._numerics.signals import true_runs
from .._stimuli.stimulus import Stimulus
from .ocular_operator import OcularOperator

_CACHED_VALUES = 2**19
_reading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Recording:
    """What the trials of one Raw or Epochs have in common."""

    info: mne.Info  # the picked channels, with this recording's bads and positions
    inst: Any = None  # the user's object with all its channels, until preprocessing
    left_out: tuple[tuple[str, str], ...] = ()  # channels that hold no brain data, and why
    ocular: OcularOperator | None = None  # already applied to the data, by `preprocess`
    unchecked_scales: dict[str, float] = field(default_factory=dict)  # SD by channel type


@dataclass(frozen=True, eq=False)
class ProcessingStep:
    """One call of `preprocess` on one trial."""

    settings: dict[str, Any]  # the resolved options, such as l_freq, h_freq and sfreq
    findings: dict[str, list[dict[str, Any]]]  # table rows by key of ``Trials.history``


@dataclass(frozen=True, eq=False)
class Trial:
    """A span of EEG whose first sample is time zero of all its streams."""

    subject: str
    label: str  # names the trial in errors
    onset: float  # seconds from a Raw's first sample, or from an epoch's time 0
    n_times: int
    streams: dict[str, Stimulus]
    recording: Recording
    read: Callable[[], np.ndarray]  # rows in the order of recording.info
    bad_spans: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    joins: tuple[int, ...] = ()  # samples that do not continue their predecessor
    # What a split keeps from a model. It is in seconds, so it holds at any rate.
    masked: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    placement: Any = None  # where a split put this training trial; see `Placement`
    # (seconds, stream) from which each talker is attended; empty if the streams are roles.
    attention: tuple[tuple[float, str], ...] = ()
    history: tuple[ProcessingStep, ...] = ()  # in the order of application

    @property
    def sfreq(self) -> float:
        """The sampling rate in Hz."""
        return float(self.recording.info["sfreq"])

    @cached_property
    def heard(self) -> tuple[str, ...]:
        """The names of the streams that sound in this trial."""
        seconds = self.n_times / self.sfreq
        return tuple(name for name, one in self.streams.items() if one.sounds_before(seconds))

    def good(self) -> np.ndarray:
        """Mark the samples outside BAD spans."""
        good = np.ones(self.n_times, bool)
        for start, stop in self.bad_spans:
            good[start:stop] = False
        return good

    def visible(self) -> np.ndarray:
        """Mark the samples outside BAD spans that no split has masked."""
        return self.good() & unmasked(self.masked, self.n_times, self.sfreq)

    def segments(self) -> list[tuple[int, int]]:
        """Give the (start, stop) of the parts between joins."""
        return list(pairwise((0, *self.joins, self.n_times)))

    def good_runs(self) -> list[tuple[int, int]]:
        """Give the (start, stop) of the parts between joins and BAD spans."""
        good = self.good()
        return [
            (first + start, first + stop)
            for first, last in self.segments()
            for start, stop in true_runs(good[first:last])
        ]

    def load(self, ch_names: Sequence[str]) -> np.ndarray:
        """Load channels by name, zero in BAD spans. The result may be a view."""
        data = self._channels(ch_names)
        if len(self.bad_spans):
            data = np.where(self.good(), data, 0)
        # A sum shows any NaN, and einsum is four times as fast as sum.
        broken = np.flatnonzero(~np.isfinite(np.einsum("ct->c", data))).tolist()
        for row in broken:
            if ch_names[row] not in self.recording.info["bads"]:
                seconds = np.isfinite(data[row]).argmin() / self.sfreq
                raise ValueError(
                    f"{self.label}: channel {ch_names[row]!r} holds NaN or infinity, "
                    f"first {seconds:.2f} s into the trial. Mark such spans as BAD "
                    "(mne.preprocessing.annotate_nan finds them), or the channel as bad."
                )
        return np.nan_to_num(data, posinf=0, neginf=0) if broken else data

    def centred_rows(self, ch_names: Sequence[str]) -> Iterator[tuple[slice, np.ndarray]]:
        """Give a few channels at a time in float32, less the mean of each part between joins.

        So few stay in the processor's cache while the caller works on them.
        """
        data = self.load(ch_names) if len(self.bad_spans) else self._channels(ch_names)
        good, step = self.good(), max(_CACHED_VALUES // self.n_times, 1)
        parts = [(slice(a, b), max(np.count_nonzero(good[a:b]), 1)) for a, b in self.segments()]

        def means(rows: slice) -> list[np.ndarray]:
            return [np.einsum("ct->c", data[rows, part]) / count for part, count in parts]

        for rows in (slice(first, first + step) for first in range(0, len(data), step)):
            if not np.isfinite(own := means(rows)).all():
                data = self.load(ch_names)
                own = means(rows)
            values = data[rows].astype(np.float32)
            for (part, _), mean in zip(parts, own, strict=True):
                values[:, part] -= mean[:, None].astype(np.float32)
            yield rows, values

    def _channels(self, ch_names: Sequence[str]) -> np.ndarray:
        names, data = self.recording.info["ch_names"], self.read()
        return data if list(ch_names) == names else data[[names.index(one) for one in ch_names]]


@dataclass(frozen=True, eq=False)
class PartReader:
    """Reads some channels or samples of another trial."""

    whole: Callable[[], np.ndarray]
    rows: slice | list[int]
    samples: slice

    def __call__(self) -> np.ndarray:
        """Read the part."""
        return self.whole()[self.rows, self.samples]

    def channels(self, names: list[str]) -> np.ndarray:
        """Read any channels of the recording, as long as the trial has its ``inst``."""
        return cast(InstanceReader, self.whole).channels(names)[:, self.samples]


def crop_trial(record: Trial, start: int, stop: int) -> Trial:
    """Keep a span of samples, which becomes a trial of its own."""
    first, last, n_times = start / record.sfreq, stop / record.sfreq, stop - start
    spans = (record.bad_spans - start).clip(0, n_times)
    begun = [(0.0, name) for time, name in record.attention if time <= first][-1:]
    later = [(time - first, name) for time, name in record.attention if first < time < last]
    return replace(
        record,
        onset=record.onset + first,
        n_times=n_times,
        streams={name: replace(s, delay=s.delay - first) for name, s in record.streams.items()},
        read=_crop_reader(record.read, start, stop),
        bad_spans=spans[spans[:, 1] > spans[:, 0]],
        joins=tuple(join - start for join in record.joins if start < join < stop),
        masked=record.masked - first,
        placement=None,
        attention=(*begun, *later),
    )


def _crop_reader(read: Callable[[], np.ndarray], start: int, stop: int) -> Callable[[], np.ndarray]:
    """Return a reader of these samples, which reads no others from a Raw or epoch."""
    if not isinstance(read, InstanceReader):
        return PartReader(read, slice(None), slice(start, stop))
    cropped = copy.copy(read)
    cropped.span = (read.span[0] + start, read.span[0] + stop)
    return cropped


def check_alike(trial: Trial, first: Trial) -> None:
    """Refuse trials that cannot be analysed together."""
    if bool(trial.attention) != bool(first.attention):
        raise ValueError(
            f"Only one of {trial.label} and {first.label} says who is attended. Give "
            "attention for all trials, or for none."
        )
    info, first_info = trial.recording.info, first.recording.info
    for what, names, expected, remedy in (
        ("streams", trial.streams, first.streams, "Name the same streams everywhere"),
        ("channels", info["ch_names"], first_info["ch_names"], "Pick shared ones"),
    ):
        if differing := sorted(set(names) ^ set(expected)):
            raise ValueError(
                f"{trial.label} and {first.label} differ in the {what} {differing}. {remedy}."
            )


def unmasked(spans: np.ndarray, n_times: int, sfreq: float) -> np.ndarray:
    """Mark the samples outside (start, stop) spans in seconds."""
    mask = np.ones(n_times, bool)
    for start, stop in np.ceil(spans * sfreq - 1e-9).clip(0, n_times).astype(int):
        mask[start:stop] = False
    return mask


def _layout(inst: Any) -> tuple[object, ...]:
    first = inst.first_samp if isinstance(inst, mne.io.BaseRaw) else len(inst.events)
    return (inst.info["sfreq"], first, inst.tmin if hasattr(inst, "tmin") else inst.n_times)


class InstanceReader:
    """Reads a span of a Raw, or of one epoch, with pending projectors applied."""

    def __init__(
        self,
        recording: Recording,
        projector: tuple[list[str], np.ndarray] | None,
        span: tuple[int, int],
        epoch: int | None = None,
        unit_factor: float = 1.0,
    ) -> None:
        self.recording, self.projector = recording, projector
        self.span, self.epoch, self.unit_factor = span, epoch, unit_factor
        self.layout = _layout(recording.inst)

    def channels(self, names: list[str]) -> np.ndarray:
        """Read any channels of the recording over the span."""
        inst, (start, stop) = self.recording.inst, self.span
        rows = {name: row for row, name in enumerate(inst.ch_names)}
        if _layout(inst) != self.layout or not rows.keys() >= set(names):
            raise RuntimeError(
                "The recording was cropped, resampled or lost channels after Trials was "
                "made from it. Make the Trials again, or change a copy."
            )
        picks = np.array([rows[name] for name in names])
        if self.epoch is None and inst.preload:
            return inst.get_data(picks, start, stop)
        # MNE's readers swap the global log level and may share an open file.
        with _reading:
            try:
                if self.epoch is None:
                    return inst.get_data(picks, start, stop, verbose="error")
                return inst.get_data(picks, item=self.epoch, verbose="error")[0, :, start:stop]
            except (RuntimeError, ValueError, AssertionError) as error:
                raise ValueError(
                    f"The samples of {inst} cannot be read ({error}). Its data file may be "
                    "cut off. Copy or download it again."
                ) from error

    def __call__(self) -> np.ndarray:
        data = self._read_projected()
        return data if self.unit_factor == 1 else data * self.unit_factor

    def _read_projected(self) -> np.ndarray:
        if self.projector is None:
            return self.channels(self.recording.info["ch_names"])
        names, matrix = self.projector
        data = self.channels(names)
        if np.isfinite(data.sum()):
            return matrix @ data
        # Zero times NaN is NaN, so a bad channel would spoil those that do not use it.
        broken = ~np.isfinite(data)
        return np.where(np.abs(matrix) @ broken, np.nan, matrix @ np.where(broken, 0, data))
