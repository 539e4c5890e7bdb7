"""Cut the planned trials out of a BIDS recording."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import mne
import mne_bids
import numpy as np

from ..._trials.alignment import Cut, cut_recording, left_out_channels, naming
from ..._trials.attention import with_attention
from ..._trials.channels import Picks
from ..._trials.marks import Mark
from ..._trials.montage import Montage
from ..._trials.scale import Unit
from ..._trials.trial import Trial
from ..delay import count_delay_samples
from .channels import apply_stated_units, leave_out_unpicked_channels
from .cleaned import seconds_cropped
from .layout import Layout
from .marks import get_trial_attention, ordinary_texts, read_attention_spans, table_marks
from .recordings import BIDSRecording, PlannedTrial

_SLACK_SECONDS = 0.1
_MIN_TRIAL_SAMPLES = 2


@dataclass(frozen=True)
class CutOptions:
    """The options of `read_trials` that concern the recorded signals."""

    load_raw: Callable[[mne_bids.BIDSPath], mne.io.BaseRaw] | None
    picks: Picks
    montage: Montage
    unit: Unit
    crop: bool
    delay: float


def cut_planned_trials(
    recording: BIDSRecording,
    planned: Sequence[PlannedTrial],
    layout: Layout,
    options: CutOptions,
    trial_counts: Counter[str],
) -> dict[int, Trial]:
    """Return the trials by their index in ``planned``, with the marks of events.tsv."""
    raw, shift, table, unit = recording.raw, 0.0, recording.table, options.unit
    label_column, *time_columns = map(layout.column, ("trial_type", "onset", "duration"))
    labels = layout.marks(table)
    ordinary = ordinary_texts(table, labels, label_column)
    if options.load_raw is not None:
        raw = options.load_raw(recording.path.copy())
        if not isinstance(raw, mne.io.BaseRaw):
            raise TypeError(f"load_raw must return a Raw, got {type(raw).__name__}.")
        shift = seconds_cropped(raw, recording.raw, recording.path.basename)
    else:
        # mne-bids makes annotations of events.tsv too, but reads some numbers otherwise.
        ordinary |= set(labels) - {"BAD_ACQ_SKIP"}
        stated_factor = apply_stated_units(recording)
        unit = stated_factor if unit is None else unit
    marks = [
        Mark(onset - shift, duration, text)
        for onset, duration, text in table_marks(table, labels, *time_columns)
    ]
    cuts = _make_cuts(recording, planned, raw, shift, trial_counts, options)
    carriers = [name for name in (layout.signals or {}).values() if name in raw.ch_names]
    trial_list = cut_recording(
        raw,
        list(cuts.values()),
        options.picks,
        options.crop,
        carriers,
        marks,
        ordinary,
        unit=unit,
        montage=options.montage,
    )
    recording.left_out += left_out_channels(trial_list, recording.path.basename)
    if trial_list and options.picks is None:
        leave_out_unpicked_channels(recording, trial_list[0], carriers)
    spans = read_attention_spans(table, label_column, *time_columns)
    sfreq = raw.info["sfreq"]
    trial_delay = count_delay_samples(options.delay, sfreq) / sfreq
    tolerance = 1 / sfreq if trial_delay else _SLACK_SECONDS
    trials = {}
    for index, trial in zip(cuts, trial_list, strict=True):
        plan, seconds = planned[index], trial.n_times / trial.sfreq
        if (missing := plan.duration - seconds) > tolerance:
            precision = 1 if missing > _SLACK_SECONDS else 3
            what = f"{missing:.{precision}f} s of the trial at {plan.onset:g} s"
            recording.leave_out(what, "the data or the sound do not cover it")
        with naming(f"{trial.label}, in {table.name}"):
            start = trial.onset + shift - trial_delay  # attention rows are delayed with the sound
            attention = get_trial_attention(spans, start, seconds, trial.sfreq) if spans else None
            trials[index] = with_attention(trial, attention)
    return trials


def complete_streams(trial: PlannedTrial, names: Sequence[str]) -> PlannedTrial:
    """Add silence for the streams in ``names`` that ``trial`` lacks."""
    silence = replace(next(iter(trial.streams.values())), duration=0, name="silence")
    return replace(trial, streams={name: trial.streams.get(name, silence) for name in names})


def _make_cuts(
    recording: BIDSRecording,
    planned: Sequence[PlannedTrial],
    raw: mne.io.BaseRaw,
    shift: float,
    trial_counts: Counter[str],
    options: CutOptions,
) -> dict[int, Cut]:
    """Locate the delayed trials in a Raw that lacks its first ``shift`` seconds."""
    subject, sfreq = recording.path.subject, raw.info["sfreq"]
    n_delay_samples = count_delay_samples(options.delay, sfreq)
    remainder = round(options.delay - n_delay_samples / sfreq, 12)
    starts = np.array([round((trial.onset - shift) * sfreq) + n_delay_samples for trial in planned])

    def is_outside(start: int, duration: float) -> bool:
        return min(raw.n_times - start, start + duration * sfreq) < _MIN_TRIAL_SAMPLES

    cuts = {}
    for index, (trial, start) in enumerate(zip(planned, starts.tolist(), strict=True)):
        if is_outside(start, trial.duration) and (
            options.crop
            or raw is not recording.raw
            or not is_outside(start - n_delay_samples, trial.duration)
        ):
            recording.leave_out(f"the trial at {trial.onset:g} s", "it lies outside the data")
            continue
        # What the delay moves past the end of the data is cropped. Any more is a mismatch.
        overrun = trial.duration - (raw.n_times - start) / sfreq
        duration = trial.duration - max(min(overrun, n_delay_samples / sfreq), 0)
        streams = {
            name: replace(stream, delay=stream.delay + remainder) if remainder else stream
            for name, stream in trial.streams.items()
        }
        next_start = min(starts[starts > start], default=None)
        label = f"sub-{subject}, trial {trial_counts[subject]}"
        cuts[index] = Cut(subject, label, streams, start, duration, next_start)
        trial_counts[subject] += 1
    return cuts
