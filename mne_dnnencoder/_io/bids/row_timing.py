"""Refine the timing of sounds from repeated trigger rows, or from a ``trigger_file``."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from .grouping import ROUNDING_SECONDS, Row
from .library import find_stimulus, open_stimulus
from .recordings import BIDSRecording
from .triggers import align_pulses, find_played_pulses, find_recorded_pulses

TRIGGER_COLUMN = "trigger_file"
_MIN_PERIODIC_ROWS = 3
_MAX_DRIFT = 0.005
_MAX_PULSE_SECONDS = 0.25
_MAX_PERIOD_SECONDS = 10.0  # longer rows may be trials that repeat an excerpt
_JITTER = 0.05  # as a fraction of the period


def align_to_trigger_files(rows: list[Row], recording: BIDSRecording) -> Iterator[Row]:
    """Yield the rows, with the onset and drift that their ``trigger_file`` pulses show."""
    table, raw = recording.table, recording.raw
    if TRIGGER_COLUMN not in table or not rows:
        yield from rows
        return
    recorded = find_recorded_pulses(raw)
    for row in rows:
        if not (name := table.text(TRIGGER_COLUMN)[row.line]):
            yield row
            continue
        try:
            triggers = open_stimulus(find_stimulus(recording.path.root, name))
            played = find_played_pulses(triggers.samples, triggers.rate)
            if not (len(played) and len(recorded)):
                raise ValueError(
                    f"it has {len(played)} pulses, and the trigger channel {len(recorded)}."
                )
        except (ValueError, FileNotFoundError) as error:
            reason = f"{error} The onset in events.tsv is used, without drift correction"
            recording.leave_out(f"the {TRIGGER_COLUMN} {name!r}", reason)
            yield row
            continue
        start = row.stimulus.start or 0.0
        alignment = align_pulses(played, recorded, row.onset - start, raw.info["sfreq"])
        if alignment is None:
            reason = f"the {len(recorded)} recorded pulses do not match the {len(played)} of {name}"
            recording.leave_out_rows([row.line], reason)
            continue
        stop = start + min(row.end - row.onset, row.stimulus.available)
        recording_end = (raw.duration - alignment.onset) / (1 + alignment.drift)
        first, last = max(start, alignment.start), min(stop, alignment.stop, recording_end)
        if (n_seconds := stop - start - (last - first)) > ROUNDING_SECONDS:
            what = f"{n_seconds:.1f} s of the sound in line {row.line}"
            recording.leave_out(what, f"the recorded pulses do not match those of {name} there")
        onset, end = (alignment.onset + (1 + alignment.drift) * time for time in (first, last))
        stimulus = replace(row.stimulus, start=first or row.stimulus.start, drift=alignment.drift)
        recording.assumptions.append(
            "Trials were aligned by matching the recorded trigger pulses to those played with the "
            "sound, with correction for linear clock drift."
        )
        yield replace(row, onset=onset, end=end, stimulus=stimulus)


def merge_periodic_rows(
    rows: list[Row], recording: BIDSRecording, join_times: Sequence[float]
) -> list[Row]:
    """Replace each run of rows that mark one playback of one file by a single row.

    A row with a ``stim_start`` starts a playback, and so does the first row after a join.
    """
    playbacks: dict[object, list[list[Row]]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.onset):
        n_joins = sum(time <= row.onset + ROUNDING_SECONDS for time in join_times)
        groups = playbacks[row.talker, row.stimulus.samples.key, row.stimulus.channel, n_joins]
        if not groups or row.stimulus.start is not None:
            groups.append([])
        groups[-1].append(row)
    return [
        row
        for groups in playbacks.values()
        for group in groups
        for row in _merge_group(group, recording)
    ]


def _merge_group(rows: list[Row], recording: BIDSRecording) -> list[Row]:
    """Merge time-ordered rows that name one file, if they are periodic triggers."""
    if len(rows) < _MIN_PERIODIC_ROWS:
        return rows
    file_seconds = rows[0].stimulus.available
    period = float(np.quantile(np.diff([row.onset for row in rows]), 0.5, method="lower"))
    duration = float(np.median([row.end - row.onset for row in rows]))
    # Rows that end well before the next one starts are separate presentations of an excerpt.
    is_pulse = duration <= min(0.1 * period, _MAX_PULSE_SECONDS)
    is_continuous = is_pulse or duration > (1 - _JITTER) * period
    if not (is_continuous and ROUNDING_SECONDS < period <= file_seconds / _MIN_PERIODIC_ROWS):
        return rows
    merged, unused_rows, position = [], [], 0
    while position < len(rows):
        run, indices, spurious = _find_periodic_run(rows[position:], period, file_seconds)
        position += len(run) + len(spurious)
        if len(run) < _MIN_PERIODIC_ROWS:
            unused_rows += run
        else:
            merged.append(_fit_run(run, indices, duration))
            recording.used_lines.update(row.line for row in run)
            fitted = "onset was" if run[0].stimulus.drift else "onset and linear clock drift were"
            recording.assumptions.append(
                f"Where trigger events repeated during a sound, its {fitted} fitted to them by "
                "least squares."
            )
        unused_rows += spurious
    if not merged:
        return rows
    if period > (1 + _MAX_DRIFT) * _MAX_PERIOD_SECONDS:
        raise ValueError(
            f"{recording.table.name}, line {merged[0].line}: rows {period:.3g} s apart name "
            f"{merged[0].stimulus.samples.label}, which lasts {file_seconds:.3g} s, so each either "
            "continues or restarts it. Add a column stim_start, with each row's seconds into "
            "the file."
        )
    reason = f"it is not among the trigger rows that repeat every {period:.3g} s"
    recording.leave_out_rows([row.line for row in unused_rows], reason)
    for previous, row in pairwise(merged):
        if previous.end - previous.onset + row.end - row.onset <= file_seconds + 2 * period:
            raise ValueError(
                f"{recording.table.name}, line {row.line}: the trigger rows of "
                f"{row.stimulus.samples.label} resume at {row.onset:g} s after an interruption, "
                "so playback either restarted or continued. Add a column stim_start, with the "
                "seconds into the file in this row."
            )
    return merged


def _find_periodic_run(
    rows: list[Row], period: float, file_seconds: float
) -> tuple[list[Row], list[int], list[Row]]:
    """Return the leading rows on one grid, their indices on it, and off-grid rows among them."""

    def count_periods(earlier: Row, later: Row) -> int:
        ratio = (later.onset - earlier.onset) / period
        return round(ratio) if abs(ratio - round(ratio)) < _JITTER + 1e-3 * ratio else 0

    run, indices, spurious = rows[:1], [0], []
    nominal = _get_nominal_period(period, rows[0].end - rows[0].onset)
    for position, row in enumerate(rows[1:], 1):
        if n_periods := count_periods(run[-1], row):
            if (indices[-1] + n_periods + _JITTER) * nominal > file_seconds:
                break
            run.append(row)
            indices.append(indices[-1] + n_periods)
        elif any(count_periods(run[-1], later) for later in rows[position + 1 : position + 3]):
            spurious.append(row)
        else:
            break
    return run, indices, spurious


def _fit_run(run: list[Row], indices: list[int], duration: float) -> Row:
    """Fit ``onset = first_onset + index * nominal_period * (1 + drift)``."""
    period, onset = np.polyfit(indices, [row.onset for row in run], 1)
    nominal = _get_nominal_period(float(period), duration)
    drift = run[0].stimulus.drift or round(float(period / nominal - 1), 9)
    stimulus = replace(run[0].stimulus, drift=drift)
    played = min((indices[-1] + 1) * nominal, stimulus.available)
    onset = round(float(onset), 6)
    return replace(run[0], onset=onset, end=onset + played * (1 + drift), stimulus=stimulus)


def _get_nominal_period(period: float, duration: float) -> float:
    """Return the period on the sound's clock: the rows' ``duration``, or a round number."""
    candidates = (round(duration, 6), float(f"{period:.2g}"), period)
    return next(value for value in candidates if abs(period - value) <= _MAX_DRIFT * value)
