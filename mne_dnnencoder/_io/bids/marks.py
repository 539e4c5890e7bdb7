"""The rows of events.tsv that are no sounds: BAD spans, joins, and who is attended."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._messages import logger
from ..._trials.marks import Mark
from .tables import Table

ATTENTION_TYPE, ATTENTION_COLUMN = "attention", "attended_stream"
_GAP_SECONDS = 0.1  # by which attention rows may fall short of covering a trial

# Unmistakable in any column, and enough in a trial_type beside which no file is named.
_SURE_MARK = r"BAD(?![A-Z])|EDGE(?![A-Z])|(?i:bad_|edge_|(?:(?:bad|edge) )?boundary$)"
_MARK_WORD = r"(?:[Bb]ad|[Ee]dge|[Bb]oundary|BOUNDARY)(?![a-z])"


def mark_labels(table: Table, label_column: str, file_columns: list[str]) -> pd.Series:
    """Return the label of each BAD span and join, and "" for other rows."""
    labels = pd.Series("", table.cells.index, object)
    is_sound = (table.cells[[c for c in file_columns if c in table]] != "").any(axis=1)
    for column in filter(table.__contains__, ("value", "trial_type", label_column)):
        cells = table.text(column)
        is_mark = cells.str.match(_SURE_MARK).astype(bool)
        if column in (label_column, "trial_type"):
            is_mark |= cells.str.match(_MARK_WORD).astype(bool) & ~is_sound
        else:
            is_mark &= ~is_sound
        labels = cells.where(is_mark, labels)
    return labels


def table_marks(
    table: Table, labels: pd.Series, onset_column: str, duration_column: str
) -> list[Mark]:
    """Return the marks that `mark_labels` found, in seconds from the recording's start."""
    lines = labels.index[labels != ""]
    onsets = table.numbers(onset_column, lines)
    if onsets.isna().any():
        line = onsets.isna().idxmax()
        raise ValueError(
            f"{table.name}, line {line}: {labels[line]!r} has no onset. Give it in seconds."
        )
    durations = pd.Series(0.0, lines)
    if duration_column in table:
        durations = table.numbers(duration_column, lines).fillna(0)
    return [Mark(*mark) for mark in zip(onsets, durations, labels[lines], strict=True)]


def ordinary_texts(table: Table, labels: pd.Series, label_column: str) -> set[str]:
    """Return the texts that are no marks, though mne-bids makes annotations of them."""
    columns = [table.text(c) for c in ("value", "trial_type", label_column) if c in table]
    texts = {text for cells in columns for text in cells} - set(labels)
    if alike := sorted(text for text in texts if text.lower().startswith("bad")):
        logger.info("%s: %s mark no BAD spans; such rows start with BAD_", table.name, alike)
    return texts


class AttentionSpan(NamedTuple):
    """The talker who is attended from ``onset`` to ``end``, in seconds of the recording."""

    onset: float
    end: float
    talker: str


def read_attention_spans(
    table: Table, label_column: str, onset_column: str, duration_column: str
) -> list[AttentionSpan]:
    """Return the attention rows in order. Each lasts its duration, or until the next one."""
    if ATTENTION_COLUMN not in table or label_column not in table:
        return []
    lines = table.cells.index[table.matches(label_column, ATTENTION_TYPE)]
    onsets, names = table.numbers(onset_column, lines), table.written[ATTENTION_COLUMN][lines]
    if len(incomplete := lines[onsets.isna() | (names == "")]):
        raise ValueError(
            f"{table.name}, line {incomplete[0]}: a row on attention needs an onset and an "
            f"{ATTENTION_COLUMN}. Add them."
        )
    ends = pd.Series(np.inf, lines)
    if duration_column in table:
        durations = table.numbers(duration_column, lines)
        ends = ends.mask(durations > 0, onsets + durations)
    spans = sorted(map(AttentionSpan, onsets, ends, names, strict=True))
    limits = [*(span.onset for span in spans), np.inf][1:]
    return [s._replace(end=min(s.end, limit)) for s, limit in zip(spans, limits, strict=True)]


def get_trial_attention(
    spans: Sequence[AttentionSpan], start: float, duration: float, sfreq: float
) -> dict[float, str]:
    """Return the attended talker by seconds from the trial's start. Raise for a gap."""
    sample_seconds = 1 / sfreq  # onsets are rounded
    changes: dict[float, str] = {}
    covered = 0.0
    for span in spans:
        onset, end = round(span.onset - start, 6), span.end - start
        if end <= sample_seconds or onset >= duration - sample_seconds:
            continue
        if onset > covered + _GAP_SECONDS:
            break
        changes[onset if onset >= sample_seconds and changes else 0.0] = span.talker
        covered = end
    if covered < duration - _GAP_SECONDS:
        raise ValueError(
            f"no attention row covers the trial from {start + covered:g} s of the recording on. "
            "Add one, or set the previous row's duration to n/a, which means until the next row."
        )
    return changes
