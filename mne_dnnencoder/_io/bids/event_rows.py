"""Words, phonemes and syllables that are rows of events.tsv, on the recording's clock."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from ..._stimuli.events import StimulusEvents
from ..._stimuli.labels import find_excluded_labels
from ..._stimuli.stimulus import Stimulus
from ..._stimuli.talkers import as_talker
from ..event_rows import SPEAKER_COLUMNS
from ..stimulus_events import read_complete_column
from .event_sources import is_numeric_column
from .grouping import ROUNDING_SECONDS, Row
from .recordings import BIDSRecording, PlannedTrial
from .sources import with_sources
from .tables import Table, column_name, normal

_SOURCE_NAMES = {
    "word": "words",
    "phoneme": "phonemes",
    "phone": "phonemes",
    "syllable": "syllables",
}
_LABEL_COLUMNS = ("label", "text", "value")
_TALKER_COLUMNS = (*SPEAKER_COLUMNS, "stream")
_NON_VALUE_COLUMNS = ("onset", "duration", "sample", "value", "start", "end", "offset")
_MARGIN_SECONDS = 0.5  # before the first event of a trial without audio


def expand_dict_literals(table: Table) -> None:
    """Turn a ``trial_type`` such as "{'kind': 'word', 'word': 'once'}" into columns, in place.

    ``kind`` becomes the ``trial_type``, and ``sound`` the ``stim_file`` of the sound's own row.
    """
    if "trial_type" not in table:
        return
    rows = {}
    for line, cell in table.written["trial_type"].items():
        if (fields := _parse_dict_literal(cell)) and "kind" in fields:
            fields["trial_type"] = fields.pop("kind")
            if (sound := fields.pop("sound", "")) and fields["trial_type"] == "sound":
                fields["stim_file"] = sound
            rows[line] = {k: v for k, v in fields.items() if k not in ("onset", "duration")}
    if rows:
        table.update(pd.DataFrame(list(rows.values()), list(rows), dtype=object))


def _parse_dict_literal(cell: str) -> dict[str, str] | None:
    """Return the constant items as text. Nothing is evaluated, and ``nan`` is missing."""
    try:
        node = ast.parse(cell, mode="eval").body if cell.startswith("{") else None
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None
    if not isinstance(node, ast.Dict):
        return None
    return {
        column_name(str(key.value)): (
            str(value.value) if isinstance(value, ast.Constant) else ast.unparse(value)
        )
        for key, value in zip(node.keys, node.values, strict=True)
        if isinstance(key, ast.Constant) and getattr(value, "value", "") is not None
    }


def get_source_names(table: Table, type_column: str) -> pd.Series:
    """Return the source, such as "words", to which each row belongs; "" for other rows."""
    if type_column in table:
        types = table.text(type_column).str.lower().str.removesuffix("s")
        return types.map(_SOURCE_NAMES).fillna("").astype(object)
    names = pd.Series("", table.cells.index, object)
    for column in filter(table.__contains__, _SOURCE_NAMES):  # a phoneme's row may name its word
        names = names.mask(table.written[column] != "", _SOURCE_NAMES[column])
    return names


def read_event_rows(table: Table, source_names: pd.Series, columns: dict[str, str]) -> pd.DataFrame:
    """Return the source, onset, duration and label of the rows in ``source_names``, by line."""
    lines = source_names.index
    events = pd.DataFrame({"source": source_names, "duration": 0.0, "label": ""})
    events["onset"] = table.numbers(columns["onset"], lines)
    if columns["duration"] in table:
        events["duration"] = table.numbers(columns["duration"], lines).fillna(0.0)
    for source, source_lines in source_names.groupby(source_names).groups.items():
        specific = [column for column, name in _SOURCE_NAMES.items() if name == source]
        for column in filter(table.__contains__, (*specific, columns["label"], *_LABEL_COLUMNS)):
            if (labels := table.written[column][source_lines]).any():
                events.loc[source_lines, "label"] = labels
                break
    return events


def attach_event_rows(
    rows: list[Row], events: pd.DataFrame, recording: BIDSRecording, file_column: str
) -> list[Row]:
    """Make each event a source of the sound during which it occurs."""
    table, onsets = recording.table, events["onset"].to_numpy(float)
    _leave_out_untimed_rows(events, recording)
    candidates = defaultdict(list)
    for index, row in enumerate(rows):
        is_inside = (onsets >= row.onset - ROUNDING_SECONDS) & (onsets < row.end)
        for line in events.index[is_inside]:
            candidates[line].append(index)
    lines_by_row, ambiguous_lines = defaultdict(list), []
    for line, indices in candidates.items():
        onset = events["onset"][line]
        if len({rows[index].talker for index in indices}) > 1:
            indices = _select_talker(line, indices, rows, table, file_column)
        if len({rows[index].talker for index in indices}) == 1:
            started = [index for index in indices if rows[index].onset <= onset + 1e-3] or indices
            lines_by_row[max(started, key=lambda index: rows[index].onset)].append(line)
        else:
            ambiguous_lines.append(line)
    reason = "several talkers sound then; add a column speaker with the talker's name"
    recording.leave_out_rows(ambiguous_lines, reason)
    recording.leave_out_rows(set(events.index) - set(candidates), "no sound of a trial spans it")
    attached = list(rows)
    for index, lines in lines_by_row.items():
        row, stimulus = rows[index], rows[index].stimulus
        scale, start = 1 + stimulus.drift, stimulus.start or 0.0
        shifted = events.loc[lines].assign(
            onset=((events["onset"][lines] - row.onset - stimulus.delay) / scale).clip(0) + start,
            duration=events["duration"][lines] / scale,
        )
        sources = dict(_make_sources(shifted, events["source"], recording))
        for name in sources.keys() & (stimulus.sources or {}).keys():
            what = f"{name!r} beside {stimulus.samples.label}"
            recording.leave_out(what, "rows of events.tsv give the source of that name")
        merged = {**(stimulus.sources or {}), **sources}
        attached[index] = replace(
            row, stimulus=with_sources(stimulus, merged, stimulus.source_name)
        )
    return attached


def _select_talker(
    line: int, indices: Sequence[int], rows: list[Row], table: Table, file_column: str
) -> list[int]:
    """Keep the sounds whose talker, label or file the event in ``line`` names."""
    for column in filter(table.__contains__, (*_TALKER_COLUMNS, file_column)):
        if not (name := table.text(column)[line]):
            continue
        selected = [
            i for i in indices if normal(name) in map(normal, (rows[i].talker, rows[i].talker_name))
        ] or [i for i in indices if normal(table.text(column)[rows[i].line]) == normal(name)]
        if selected:
            return selected
    return list(indices)


def _leave_out_untimed_rows(events: pd.DataFrame, recording: BIDSRecording) -> None:
    reason = "the row has no onset, as for a word that was not aligned"
    recording.leave_out_rows(events.index[events["onset"].isna()], reason)


def _make_sources(
    events: pd.DataFrame, source_names: pd.Series, recording: BIDSRecording
) -> Iterator[tuple[str, StimulusEvents]]:
    """Yield each source, and each numeric column that varies among its rows.

    ``events`` are those of one sound, and ``source_names`` covers all sounds of the recording.
    """
    table = recording.table
    is_speech = ~events["label"].isin(find_excluded_labels(events["label"].unique(), None))
    is_speech &= (events["label"] != "") | ~events.groupby("source")["label"].transform("any")
    recording.leave_out_rows(events.index[~is_speech], "it is a pause or noise", is_routine=True)
    events = events[is_speech]
    recording.used_lines.update(events.index)
    for source, rows in events.groupby("source"):
        timing = rows["onset"].to_numpy(), rows["duration"].to_numpy()
        yield source, StimulusEvents(*timing, labels=list(rows["label"]))
        for column, cells in table.cells.loc[source_names.index[source_names == source]].items():
            if column in _NON_VALUE_COLUMNS or cells.nunique() < 2 or not is_numeric_column(cells):
                continue
            name = column if source == "words" else f"{source}_{column}"
            try:
                values = read_complete_column(table, column, rows.index)
            except ValueError as error:
                recording.leave_out(f"{name!r} in {table.name}", str(error))
            else:
                yield name, StimulusEvents(*timing, labels=list(rows["label"]), values=values)


def plan_events_only(events: pd.DataFrame, recording: BIDSRecording) -> list[PlannedTrial]:
    """Return one trial that spans the events, whose talker has no audio."""
    _leave_out_untimed_rows(events, recording)
    events = events[events["onset"].between(0, recording.raw.duration)]
    onset = max(events["onset"].min() - _MARGIN_SECONDS, 0.0)
    shifted = events.assign(onset=events["onset"] - onset)
    if not (sources := dict(_make_sources(shifted, events["source"], recording))):
        return []
    talker: Stimulus = as_talker(sources, recording.raw.info["sfreq"])
    duration = min(talker.end, recording.raw.duration - onset)
    return [PlannedTrial(onset, duration, {"attended": talker})]
