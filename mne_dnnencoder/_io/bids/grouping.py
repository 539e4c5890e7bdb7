"""Group the sounds of an events.tsv into trials, and name their streams."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from ..._stimuli.stimulus import Stimulus
from .recordings import BIDSRecording

ROUNDING_SECONDS = 0.05  # by which rows may overlap and still follow each other


@dataclass(frozen=True)
class Row:
    """One talker's sound, with its onset and end on the recording's clock."""

    line: int
    talker: str
    onset: float
    end: float
    stimulus: Stimulus
    talker_name: str = ""  # if ``talker`` was replaced by a role


def group_overlapping_rows(
    rows: list[Row], lead: str, recording: BIDSRecording
) -> Iterator[tuple[list[Row], list[Row]]]:
    """Yield the rows that determine each trial's span, and all rows that are audible in it."""
    clusters: list[list[Row]] = []
    end = -np.inf
    for row in sorted(rows, key=lambda row: row.onset):
        if row.onset >= end - ROUNDING_SECONDS:
            clusters.append([])
        clusters[-1].append(row)
        end = max(end, row.end)
    for cluster in clusters:
        leads = [row for row in cluster if row.talker == lead]
        others = [row for row in cluster if row.talker != lead]
        if len(leads) == 1:
            yield cluster, leads + others
            continue
        unused_lines = {row.line for row in others}
        # One masker may run on through several trials, and a trial may be restarted.
        for row, following in zip_longest(leads, leads[1:]):
            if following and following.onset - row.onset < ROUNDING_SECONDS:
                raise ValueError(
                    f"{recording.table.name}, lines {row.line} and {following.line}: two "
                    f"{lead} rows start together. Remove or relabel one."
                )
            until = min(row.end, following.onset if following else np.inf) - ROUNDING_SECONDS
            audible = [
                other
                for other in others
                if other.onset < until and other.end > row.onset + ROUNDING_SECONDS
            ]
            restarted = [other for other in audible if other.onset >= row.onset - ROUNDING_SECONDS]
            restarted_talkers = {other.talker for other in restarted}
            continuing = [other for other in audible if other.talker not in restarted_talkers]
            unused_lines -= {other.line for other in restarted + continuing}
            yield [row], [row, *restarted, *continuing]
        recording.leave_out_rows(unused_lines, f"no {lead} row overlaps it")


def make_streams(rows: list[Row], onset: float) -> dict[str, Stimulus]:
    """Return the rows' sounds by stream name, timed from the trial's ``onset``."""
    streams: dict[str, Stimulus] = {}
    rows_by_talker: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.talker != "attended"):
        previous = rows_by_talker[row.talker]
        overlaps = [min(row.end, other.end) - max(row.onset, other.onset) for other in previous]
        if min(overlaps, default=np.inf) < ROUNDING_SECONDS:
            raise ValueError(
                f"events.tsv, line {row.line}: a second {row.talker} sound follows another "
                "within one trial. Join their files, or split the trial's other rows there."
            )
        previous.append(row)
        name = row.talker + (f"_{len(previous)}" if len(previous) > 1 else "")
        stimulus = row.stimulus
        played = (row.end - row.onset - stimulus.delay) / (1 + stimulus.drift)
        delay = round(stimulus.delay + row.onset - onset, 6)
        streams[name] = replace(stimulus, delay=delay, duration=round(max(played, 0), 6))
    return streams
