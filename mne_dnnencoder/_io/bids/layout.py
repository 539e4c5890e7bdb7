"""From the rows of an events.tsv to planned trials, by the options of `read_trials`."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._messages import check_choice, suggest
from ..._trials.alignment import naming
from ..._trials.attention import ROLES
from ..event_rows import find_speaker_column
from .event_rows import attach_event_rows, get_source_names, plan_events_only, read_event_rows
from .grouping import ROUNDING_SECONDS, Row, group_overlapping_rows, make_streams
from .marks import ATTENTION_COLUMN, ATTENTION_TYPE, mark_labels, table_marks
from .recordings import IMPLICIT_LINE, BIDSRecording, PlannedTrial
from .row_timing import TRIGGER_COLUMN, align_to_trigger_files, merge_periodic_rows
from .signals import read_continuous_signals
from .stim_files import PATTERN_PREFIX, fill_file_columns
from .tables import Table, column_name, normal

_COLUMNS = ("onset", "duration", "trial_type", "stim_file", "label")
PLAYBACK = {"stim_start": "start", "stim_channel": "channel", "stim_drift": "drift"}
NAME_COLUMN = "stim_name"
_SOUND_LABELS = ["", "sound"]


@dataclass(frozen=True)
class Layout:
    """The options of `read_trials` that say how events.tsv is laid out."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, Any] | None = None
    rows: Mapping[str, Any] = field(default_factory=dict)
    file_columns: Mapping[str, str] | None = None
    audio_channels: Mapping[str, int] | None = None
    signals: Mapping[str, str] | None = None
    onset_columns: Mapping[str, str] = field(default_factory=dict)
    attended: str | None = None
    stim_sfreq: float | None = None
    variable: str | Mapping[str, str] | None = None
    stim_files: str | Mapping[str, str] | None = None
    # If True, unlabelled sounds are the attended talker's, and words need no sound.
    is_lenient: bool = False

    def __post_init__(self) -> None:
        for name in self.columns:
            check_choice("A key of columns", name, _COLUMNS)
        ways = ("labels", "file_columns", "audio_channels", "signals")
        selected = [way for way in ways if getattr(self, way) is not None]
        if len(selected) > 1:
            raise ValueError(
                f"{' and '.join(selected)} each name the talkers. Give one, and select rows "
                "with rows=."
            )
        for way in (*selected, "columns", "rows", "onset_columns"):
            if not isinstance(getattr(self, way), Mapping):
                raise TypeError(f"{way} must be a dict, got {getattr(self, way)!r}.")
        if self.signals and (self.stim_sfreq or self.variable):
            raise ValueError("signals need no stim_sfreq or variable, which are for files.")
        if self.stim_files is not None:
            self._check_stim_files()
        for talker in self.onset_columns:
            check_choice("A key of onset_columns", talker, self.talkers)

    def _check_stim_files(self) -> None:
        if not self.stim_files or not all(isinstance(p, str) for p in self.patterns.values()):
            raise TypeError(
                "stim_files must be a pattern such as 'audio{run}.wav', or a dict with a pattern "
                f"for each talker, got {self.stim_files!r}."
            )
        is_dict = isinstance(self.stim_files, Mapping)
        if self.file_columns or self.signals or (is_dict and self.audio_channels):
            raise ValueError(
                "stim_files excludes file_columns and signals, and takes a single pattern "
                "together with audio_channels."
            )
        if self.labels and set(self.labels) != set(self.patterns):
            raise ValueError(
                f"stim_files names the talkers {list(self.patterns)}, but labels names "
                f"{list(self.labels)}. Use the same names."
            )

    @property
    def patterns(self) -> dict[str, Any]:
        """The pattern of ``stim_files``, by talker."""
        if isinstance(self.stim_files, Mapping):
            return dict(self.stim_files)
        return dict.fromkeys(self.talkers, self.stim_files)

    @property
    def per_row(self) -> Mapping[str, Any] | None:
        """What names the talkers if one row holds them all."""
        return self.file_columns or self.audio_channels or self.signals

    @property
    def talkers(self) -> list[str]:
        """The talkers' names, before ``attended`` turns them into roles."""
        patterns = self.stim_files if isinstance(self.stim_files, Mapping) else None
        return list(self.per_row or self.labels or patterns or ROLES)

    def column(self, standard: str) -> str:
        """Return this layout's name for a standard column."""
        return column_name(self.columns.get(standard, standard))

    def marks(self, table: Table) -> pd.Series:
        """Return the label of each BAD span and join, and "" for other rows."""
        files = [self.column("stim_file"), *map(column_name, (self.file_columns or {}).values())]
        labels = mark_labels(table, self.column("trial_type"), files)
        return labels.mask(get_source_names(table, self.column("trial_type")) != "", "")

    def name_column(self, talker: str) -> str:
        """Return the column that may name a talker's material."""
        return column_name(f"{NAME_COLUMN}_{talker}") if self.per_row else NAME_COLUMN

    def plan(self, recording: BIDSRecording) -> list[PlannedTrial]:
        """Return a recording's trials; none if no row fits the layout."""
        table, columns = recording.table, (self.column("trial_type"), self.column("stim_file"))
        by_role = not (self.per_row or self.labels or self.attended)
        if by_role and all(column in table for column in (ATTENTION_COLUMN, *columns)):
            # Rows say who is attended when, so each sound's label is its talker's name.
            has_file = (table.text(columns[1]) != "") & (self.get_source_names(table) == "")
            names = table.written[columns[0]][has_file]
            if table.matches(columns[0], ATTENTION_TYPE).any() and len(names):
                return replace(self, labels={name: name for name in names}).plan(recording)
        if self.stim_files is not None:
            return fill_file_columns(self, recording).plan(recording)
        selected = self.select_rows(table)
        rows = list(align_to_trigger_files(list(self._read_rows(recording, selected)), recording))
        if not rows and not self.is_lenient:
            return []
        events = self._read_event_rows(table, selected)
        if not rows:
            has_files = (
                columns[1] in table
                and table.text(columns[1])[~table.cells.index.isin(events.index)].any()
            )
            return [] if has_files or events.empty else plan_events_only(events, recording)
        if not self.signals:
            marks = table_marks(table, self.marks(table), *map(self.column, ("onset", "duration")))
            join_times = [mark.onset for mark in marks if "boundary" in mark.text.lower()]
            rows = merge_periodic_rows(rows, recording, join_times)
        return self._group_rows(
            [self._assign_role(row, recording) for row in rows], events, recording
        )

    def _group_rows(
        self, rows: list[Row], events: pd.DataFrame, recording: BIDSRecording
    ) -> list[PlannedTrial]:
        if self.per_row:
            rows_by_line = defaultdict(list)
            for row in rows:
                rows_by_line[row.line].append(row)
            groups = [(line_rows, line_rows) for line_rows in rows_by_line.values()]
        else:
            lead = "attended" if self.attended else self.talkers[0]
            groups = list(group_overlapping_rows(rows, lead, recording))
        used_rows = list(dict.fromkeys(row for _, audible in groups for row in audible))
        attached = attach_event_rows(used_rows, events, recording, self.column("stim_file"))
        rows_with_events = dict(zip(used_rows, attached, strict=True))
        used = {self.column(name) for name in _COLUMNS if name != "label"}
        used |= {*PLAYBACK, "sample", TRIGGER_COLUMN}
        used |= {self.name_column(talker) for talker in self.talkers}
        planned = []
        for spanning, audible in groups:
            onset = min(row.onset for row in spanning)
            metadata = {
                name: value
                for row in audible[::-1]
                for name, value in recording.events.loc[row.line].items()
                if name not in used and not name.startswith(PATTERN_PREFIX) and value is not None
            }
            duration = round(max(row.end for row in spanning) - onset, 6)
            streams = make_streams([rows_with_events[row] for row in audible], onset)
            planned.append(PlannedTrial(onset, duration, streams, metadata))
            recording.used_lines.update(row.line for row in audible)
        return sorted(planned, key=lambda trial: trial.onset)

    def leave_out_unused_rows(self, recording: BIDSRecording) -> None:
        """List the rows that are no sounds of trials, events, marks or attention."""
        table, type_column = recording.table, self.column("trial_type")
        is_unused = self.marks(table) == ""
        if ATTENTION_COLUMN in table and type_column in table:
            is_unused &= ~table.matches(type_column, ATTENTION_TYPE)
        lines, selected = table.cells.index, self.select_rows(table)
        recording.leave_out_rows(lines[is_unused & ~selected], "rows= excludes it", is_routine=True)
        if (file_column := self.column("stim_file")) in table:
            has_file = table.text(file_column) != ""
            recording.leave_out_rows(lines[is_unused & has_file], "not a talker's label")
        recording.leave_out_rows(lines[is_unused], "it is no sound of a trial", is_routine=True)

    def select_rows(self, table: Table) -> pd.Series:
        """Return the mask of the rows that ``rows`` selects."""
        selected = pd.Series(True, table.cells.index)
        for column, values in self.rows.items():
            selected &= table.matches(column, values)
        return selected

    def get_source_names(self, table: Table) -> pd.Series:
        """Return each row's event source, such as "words", unless the row is a talker's sound."""
        type_column = self.column("trial_type")
        names = get_source_names(table, type_column)
        for values in (self.labels or {}).values() if type_column in table else ():
            names = names.mask(table.matches(type_column, values), "")
        for column in (self.file_columns or {}).values():
            names = names.mask(table.text(column) != "", "")
        if (self.audio_channels or type_column not in table) and self.column("stim_file") in table:
            names = names.mask(table.text(self.column("stim_file")) != "", "")
        return names

    def _read_event_rows(self, table: Table, selected: pd.Series) -> pd.DataFrame:
        """Read the word rows. ``rows`` selects sounds, whose words follow them."""
        names = self.get_source_names(table)
        is_event = names != ""
        if (is_event & selected).any():
            is_event &= selected
        if "label" in self.columns:
            table.text(self.column("label"))  # raises if the column is missing
        return read_event_rows(table, names[is_event], {n: self.column(n) for n in _COLUMNS})

    def _read_rows(self, recording: BIDSRecording, selected: pd.Series) -> Iterator[Row]:
        signals = {} if self.signals is None else read_continuous_signals(recording, self.signals)
        for line, talker in self._find_sounds(recording, selected):
            where = f"{recording.table.name}, line {line}"
            with naming(recording.path.basename if line == IMPLICIT_LINE else where):
                yield self._read_row(recording, line, talker, signals.get(talker))

    def _find_sounds(self, recording: BIDSRecording, selected: pd.Series) -> list[tuple[int, str]]:
        """Return the line and talker of each sound."""
        table, file_column = recording.table, self.column("stim_file")
        type_column = self.column("trial_type")
        selected = selected & (self.get_source_names(table) == "")
        if self.file_columns:
            masks = {talker: table.text(name) != "" for talker, name in self.file_columns.items()}
        elif self.audio_channels:
            masks = dict.fromkeys(self.audio_channels, table.text(file_column) != "")
        elif self.signals:
            lasting = table.numbers(self.column("duration"), selected.index[selected]) > 0
            marks = self.marks(table) != ""
            if ATTENTION_COLUMN in table and type_column in table:
                marks |= table.matches(type_column, ATTENTION_TYPE)
            masks = dict.fromkeys(
                self.signals, lasting.reindex(selected.index, fill_value=False) & ~marks
            )
        elif file_column not in table:
            return []
        elif self.is_lenient:
            is_sound = selected & (table.text(file_column) != "")
            if type_column in table and not self.rows:
                is_sound &= table.matches(type_column, _SOUND_LABELS)
            onsets = table.numbers(self.column("onset"), is_sound.index[is_sound])
            masks = {} if onsets.duplicated().any() else {"attended": is_sound}
        elif type_column in table:
            labels = self.labels or dict(zip(ROLES, ROLES, strict=True))
            masks = {talker: table.matches(type_column, labels[talker]) for talker in labels}
            self._check_labels(table, selected, pd.DataFrame(masks).any(axis=1), labels)
        else:
            return []
        return [(line, t) for t, mask in masks.items() for line in selected.index[selected & mask]]

    def _check_labels(
        self, table: Table, selected: pd.Series, is_talker: pd.Series, labels: Mapping[str, Any]
    ) -> None:
        """Raise for a sound whose label is missing or misspelt."""
        others = table.text(self.column("trial_type"))[
            selected & ~is_talker & (table.text(self.column("stim_file")) != "")
        ]
        valid_labels = [normal(v) for values in labels.values() for v in np.atleast_1d(values)]
        for line, label in others.drop_duplicates().items() if is_talker.any() else []:
            is_similar = difflib.get_close_matches(normal(label), valid_labels, cutoff=0.8)
            if not label or (is_similar and self.labels is None):
                raise ValueError(
                    f"{table.name}, line {line}: a stimulus has the label "
                    f"{label or 'n/a'!r}. Correct it, or use labels= or rows=. "
                    f"{suggest(label, valid_labels)}"
                )

    def _read_row(self, recording: BIDSRecording, line: int, talker: str, signal: Any) -> Row:
        table = recording.table

        def get_number(column: str) -> float:
            return table.number(column, line) if column in table else np.nan

        start = table.number(self.column("onset"), line)
        onset = table.number(self.onset_columns.get(talker, self.column("onset")), line)
        if np.isnan(onset) or np.isnan(start):
            raise ValueError("the onset is missing. Give it in seconds.")
        if signal is not None:
            source, first_time = signal
            stimulus = replace(
                source, start=max(onset - first_time, 0), delay=max(first_time - onset, 0)
            )
        else:
            column = self.file_columns[talker] if self.file_columns else self.column("stim_file")
            if not (name := table.text(column)[line]):
                raise ValueError(
                    f"{column} is missing. Name the file under stimuli/, or pass stim_files=."
                )
            options: dict[str, Any] = {
                option: value
                for column, option in PLAYBACK.items()
                if not np.isnan(value := get_number(column))
            }
            if self.audio_channels or "channel" in options:
                options["channel"] = int(
                    (self.audio_channels or {}).get(talker, options.get("channel", 0))
                )
            variable = (
                self.variable.get(talker) if isinstance(self.variable, Mapping) else self.variable
            )
            speaker = self._get_speaker(table, line, talker) if "channel" in options else None
            stimulus = recording.stimulus(
                name, talker=speaker, sfreq=self.stim_sfreq, variable=variable, **options
            )
            if stimulus.sfreq is None and stimulus.samples.sfreq is None:
                raise ValueError(f"the rate of {name!r} is unknown. Pass stim_sfreq=.")
        if self.name_column(talker) in table:
            stimulus = replace(stimulus, name=table.written[self.name_column(talker)][line] or None)
        stimulus = recording.library.check_sound(stimulus, recording.raw.info["sfreq"])
        duration = get_number(self.column("duration"))
        if duration < 0:
            raise ValueError(f"the duration is {duration:g}. Give it in seconds, or n/a.")
        # With a separate onset, the row's duration still counts from the row's onset. A few
        # milliseconds are the width of a trigger pulse.
        end = start + duration if duration > ROUNDING_SECONDS else onset + stimulus.end
        return Row(line, talker, onset, end, stimulus)

    def _get_speaker(self, table: Table, line: int, talker: str) -> str | None:
        """Return the talker's name in word tables, if the row's file holds several talkers."""
        if self.audio_channels:
            return talker if len(self.audio_channels) > 1 else None
        if self.file_columns:
            return None
        files = table.text(self.column("stim_file"))
        if table.text("stim_channel")[files == files[line]].nunique() == 1:
            return None
        column = find_speaker_column(table)
        return (column and table.written[column][line]) or talker

    def _assign_role(self, row: Row, recording: BIDSRecording) -> Row:
        """Rename a talker as attended or unattended, by a column of either table."""
        if self.attended is None:
            return row
        table, column = recording.table, column_name(self.attended)
        if column in table:
            value, where = (table.text(column)[row.line], f"{table.name}, line {row.line}")
        elif column in recording.participant:
            value, where = recording.participant[column], "participants.tsv"
        else:
            raise ValueError(
                f"attended={self.attended!r} is a column of neither {table.name} nor this "
                f"listener's row of participants.tsv. "
                f"{suggest(column, [*table.cells, *recording.participant])}"
            )
        side = normal("" if value is None else value)
        fitting = [t for t in self.talkers if normal(t) == side] or [
            t for t in self.talkers if side.isalpha() and t.lower().startswith(side)
        ]
        if len(fitting) != 1:
            raise ValueError(
                f"{where}: {self.attended} is {value!r} for sub-{recording.path.subject}, "
                f"which names none of the talkers {self.talkers}. Name them by these values."
            )
        return replace(row, talker=ROLES[row.talker != fitting[0]], talker_name=row.talker)
