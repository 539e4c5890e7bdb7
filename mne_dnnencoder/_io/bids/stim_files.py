"""Apply ``stim_files``: decide which rows of events.tsv start a sound, and name its file."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from ..._trials.alignment import naming
from ..._trials.attention import ROLES
from .marks import ATTENTION_COLUMN, ATTENTION_TYPE
from .patterns import format_pattern, get_recording_fields, list_fields
from .recordings import IMPLICIT_LINE, BIDSRecording
from .tables import column_name

if TYPE_CHECKING:
    from .layout import Layout

PATTERN_PREFIX = "stim_files:"  # of the columns that hold each talker's file


def fill_file_columns(layout: Layout, recording: BIDSRecording) -> Layout:
    """Write the names from ``stim_files`` into the table, and return the layout to read it."""
    table, type_column, patterns = recording.table, layout.column("trial_type"), layout.patterns
    filled, selected = replace(layout, stim_files=None), layout.select_rows(table)
    labels = layout.labels or {role: role for role in ROLES if role in patterns}
    masks = {}
    if type_column in table and not layout.audio_channels:
        masks = {talker: table.matches(type_column, labels[talker]) for talker in labels}
    if layout.labels or any(mask.any() for mask in masks.values()):
        columns = dict.fromkeys(masks, layout.column("stim_file"))
    else:
        is_onset = _find_onset_rows(layout, recording, selected)
        if layout.audio_channels and isinstance(layout.stim_files, str):
            columns = {layout.talkers[0]: layout.column("stim_file")}
        else:
            talkers = ROLES[:1] if isinstance(layout.stim_files, str) else patterns
            columns = {talker: column_name(PATTERN_PREFIX + talker) for talker in talkers}
            onset_columns = {t: c for t, c in layout.onset_columns.items() if t in columns}
            filled = replace(filled, file_columns=columns, onset_columns=onset_columns)
        masks, selected = dict.fromkeys(columns, is_onset), is_onset
    fields = get_recording_fields(recording.path, recording.participant)
    names: dict[str, dict[int, str]] = {column: {} for column in columns.values()}
    for talker, column in columns.items():
        for line in table.cells.index[masks[talker] & selected]:
            cells = {name: cell for name, cell in table.written.loc[line].items() if cell}
            with naming(recording.path.basename):
                names[column][line] = format_pattern("stim_files", patterns[talker], fields | cells)
    table.update(pd.DataFrame(names, dtype=object))
    return filled


def _find_onset_rows(layout: Layout, recording: BIDSRecording, selected: pd.Series) -> pd.Series:
    """Return the mask of the rows at which the files of ``stim_files`` start.

    Without such a row, one is added at the recording's first sample.
    """
    table, type_column = recording.table, layout.column("trial_type")
    is_onset = selected & (layout.marks(table) == "") & (layout.get_source_names(table) == "")
    if ATTENTION_COLUMN in table and type_column in table:
        is_onset &= ~table.matches(type_column, ATTENTION_TYPE)
    fields = {name for pattern in layout.patterns.values() for name in list_fields(pattern)}
    for column in (row_fields := [name for name in fields if name in table]):
        is_onset &= table.text(column) != ""
    if layout.rows or row_fields:
        return is_onset
    if not is_onset.any():
        table.update(pd.DataFrame({layout.column("onset"): {IMPLICIT_LINE: "0"}}, dtype=object))
        return pd.Series(table.cells.index == IMPLICIT_LINE, table.cells.index)
    for column in filter(table.__contains__, (type_column, "value")):
        if table.text(column)[is_onset].nunique() > 1:
            raise ValueError(
                f"stim_files names the sound, but {table.name} has rows of several types:\n"
                f"{table.describe()}\nSelect those at which it starts, as in "
                f"rows={{{column!r}: ...}} (--rows {column}=... on the command line)."
            )
    return is_onset
