"""Read words, phonemes and other events from TextGrids, tables and Annotations."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import mne
import numpy as np
import pandas as pd

from .._messages import check_choice, suggest
from .._stimuli.events import EventOrigin, RecordingClock, StimulusEvents
from .._stimuli.labels import Classes, find_excluded_labels
from .._storage import PathLike
from .._trials.alignment import naming
from .bids.tables import Table, column_name
from .event_rows import (
    SPEAKER_COLUMNS,
    check_single_speaker,
    check_single_timeline,
    combine_values,
    find_first_rows,
    select_rows,
)
from .event_table import EventTable, read_event_table
from .textgrid import EMPTY_LABEL_REASON, Tier, read_tiers

_TIMES = {
    "onset": ("onset", "start", "begin", "tmin", "xmin", "start_time", "onset_time", "word_onset"),
    "duration": ("duration",),
    "offset": ("offset", "end", "stop", "tmax", "xmax", "end_time", "offset_time", "word_offset"),
}
_MILLISECONDS = ("_(ms)", "_[ms]", "_ms", "(ms)")
_UNITS = ("", "_(s)", "_[s]", "_s", "(s)", *_MILLISECONDS)
HEADERS = {role: [n + unit for n in names for unit in _UNITS] for role, names in _TIMES.items()}
HEADERS["label"] = ["label", "word", "phoneme", "phone", "text", "trial_type", "description"]
_MAX_WHISPER_SECONDS = 30  # Whisper's window, which no word or segment outlasts

type Speaker = str | Sequence[str] | None


class _Selection(NamedTuple):
    """The events of a table, before any column of values is read."""

    tier: Tier
    lines: pd.Index  # of the rows that belong to events
    first_rows: np.ndarray  # the index in ``lines`` at which each event starts


# `read_trials` reads each numeric column of a table as a source, with the same selection.
_selections: WeakKeyDictionary[Table, dict[str, _Selection]] = WeakKeyDictionary()


def read_stimulus_events(
    source: PathLike | mne.Annotations | mne.io.BaseRaw,
    *,
    tier: str | None = None,
    speaker: Speaker = None,
    rows: Mapping[str, Any] | None = None,
    offset: float | None = None,
    values: str | Sequence[str] | None = None,
    combine: str | None = None,
    shape: str = "impulse",
    classes: Classes | None = None,
    allow_empty_classes: bool = False,
    exclude: Collection[str] | None = None,
    columns: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    encoding: str | None = None,
) -> StimulusEvents:
    """Read when each word or phoneme of a story was spoken.

    Parameters
    ----------
    source : path-like | Annotations | Raw
        A Praat TextGrid; a table with tabs, commas or semicolons; Annotations, whose
        extras are read as columns; or a Raw, whose annotations are timed from its first
        sample. :class:`Trials` keeps a recording's annotations at their times in the
        recording, wherever the audio starts. BAD and EDGE annotations are no events.
    tier : str | None
        The tier of a TextGrid, or of a table with a ``tier`` column, if there are several.
        In other tables, the column of labels.
    speaker : str | list of str | None
        Whose events to read, if a ``speaker`` column or tier names such as "anna - words"
        name several. List the speakers who share one stream.
    rows : dict | None
        Read only the rows that have these values, as in ``{"segment": 2}`` or
        ``{"trial_type": ["noun", "verb"]}``. Needed where onsets restart in each segment.
    offset : float | None
        The time in seconds, on the clock of ``source``, at which the audio starts. It is
        subtracted from the onsets.
    values : str | list of str | None
        Columns of a table that give each event's height, such as "surprisal".
    combine : "sum" | "mean" | "product" | "first" | None
        How to reduce ``values`` where a word has a row for each token or phone. By default
        a repeated value is taken once, surprisals are summed, probabilities are multiplied,
        and other values that differ within a word raise an error.
    shape : "impulse" | "step"
        As in :class:`StimulusEvents`.
    classes : list of str | dict | None
        As in :class:`StimulusEvents`.
    allow_empty_classes : bool
        As in :class:`StimulusEvents`.
    exclude : list of str | None
        Labels that are no events. By default those that aligners write for pauses and
        noises, in any letter case: "sil", "sp", "spn", "?" and bracketed ones such as "{BR}",
        unless ``classes`` lists them. Intervals without a label are always left out.
    columns : dict | None
        A table's names for "onset", "duration", "offset" and "label". The usual ones,
        such as start, end and word, are recognised.
    time_unit : "s" | "ms" | None
        The unit of a table's times. By default seconds, except under a header that ends in
        "(ms)" or "_ms", and in Whisper's TSV files.
    encoding : str | None
        That of the file, if it is neither UTF-8 nor Praat's UTF-16.

    Returns
    -------
    events : StimulusEvents
        One for each word or phoneme, in the order of the file. :class:`Trials` lists the
        excluded and merged rows in ``history["left_out"]``.

    See Also
    --------
    StimulusEvents : Make them from arrays.

    Examples
    --------
    >>> words = dnn.read_stimulus_events("story.TextGrid", tier="words")  # doctest: +SKIP
    >>> dnn.read_stimulus_events(mne.Annotations([0.5, 1.1], 0.3, ["once", "upon"])).labels
    ['once', 'upon']
    """
    if offset is not None and not (isinstance(offset, Real) and np.isfinite(offset)):
        raise ValueError(f"offset must be a finite number of seconds, got {offset!r}.")
    columns, heights, clock = columns or {}, None, None
    table: Table | None = None
    if isinstance(source, mne.Annotations | mne.io.BaseRaw):
        if tier is not None:
            raise ValueError('Annotations have no tiers. Select them with rows={"label": ...}.')
        table = _tabulate_annotations(source)
        if isinstance(source, mne.io.BaseRaw) and offset is None:
            clock = RecordingClock(source.first_time, source.info["meas_date"])
    elif (path := Path(source).expanduser()).suffix.lower() != ".textgrid":
        table = open_table(path, columns, encoding)
    if table is not None:
        options = {"speaker": speaker, "rows": rows, "classes": classes, "time_unit": time_unit}
        selected, heights = from_table(
            table, columns, tier, values, exclude, combine=combine, **options
        )
    elif values is not None or columns or rows or time_unit:
        raise ValueError(
            f"values, columns, rows and time_unit apply to tables, but {path.name} is a TextGrid. "
            "Give values as StimulusEvents(events.onsets, values=...)."
        )
    else:
        selected = select_tier(path.name, read_tiers(path, encoding), tier, speaker)
    selected = selected._replace(
        onsets=[onset - (offset or 0) for onset in selected.onsets],
        origin=selected.origin._replace(clock=clock),
    )
    with naming(path.name if table is None else table.name):
        return as_events(
            selected,
            heights,
            exclude,
            shape=shape,
            classes=classes,
            allow_empty_classes=allow_empty_classes,
        )


def as_events(
    tier: Tier,
    heights: np.ndarray | None = None,
    exclude: Collection[str] | None = None,
    *,
    shape: str = "impulse",
    classes: Classes | None = None,
    allow_empty_classes: bool = False,
) -> StimulusEvents:
    """Convert a tier to events, without the excluded labels."""
    excluded = find_excluded_labels(tier.labels, exclude, classes)
    if exclude is None and tier.name == "MAU":  # MAUS writes SAMPA, where "?" is a glottal stop
        excluded -= {"?"}
    is_event = np.array([label not in excluded for label in tier.labels], bool)
    events = StimulusEvents(
        np.compress(is_event, tier.onsets),
        np.compress(is_event, tier.durations),
        labels=list(compress(tier.labels, is_event)),
        values=None if heights is None else heights[is_event],
        shape=shape,
        classes=classes,
        allow_empty_classes=allow_empty_classes,
    )
    left_out = (*tier.origin.left_out, (int((~is_event).sum()), _describe_exclusion(excluded)))
    events.origin = tier.origin._replace(left_out=tuple(entry for entry in left_out if entry[0]))
    return events


def _describe_exclusion(labels: Collection[str]) -> str:
    return f"the label is a pause, a noise or in exclude= ({', '.join(sorted(labels)[:10])})"


def _tabulate_annotations(source: mne.Annotations | mne.io.BaseRaw) -> EventTable:
    """Convert annotations to a table, without those that mark BAD spans and boundaries."""
    is_raw = isinstance(source, mne.io.BaseRaw)
    annotations, first_time = (source.annotations, source.first_time) if is_raw else (source, 0.0)
    labels = [*map(str, annotations.description)]
    extras = [{column_name(key): value for key, value in row.items()} for row in annotations.extras]
    cells = pd.DataFrame(extras, range(len(labels)), dtype=object).assign(
        onset=annotations.onset - first_time, duration=annotations.duration, label=labels
    )
    # A spoken "bad" or "edge" is a word.
    is_event = [
        label.replace("_", " ").split(" ")[0] not in ("BAD", "EDGE")
        and not label.lower().startswith(("bad_", "edge_"))
        for label in labels
    ]
    cells = cells.map(lambda cell: "" if pd.isna(cell) else str(cell)).astype(object)
    return EventTable("The annotations", cells.loc[is_event], "onset")


def select_tier(file: str, tiers: Sequence[Tier], name: str | None, speaker: Speaker) -> Tier:
    """Return the tier ``name`` of a TextGrid, joined over the requested speakers."""
    names = [tier.name for tier in tiers]
    selected = [tiers[index] for index in _find_tiers(file, names, name, speaker)]
    if len(selected) == 1:
        return selected[0]
    entries: list[tuple[Any, ...]] = sorted(
        entry
        for tier in selected
        for entry in zip(tier.onsets, tier.durations, tier.labels, strict=True)
    )
    left_out = tuple(entry for tier in selected for entry in tier.origin.left_out)
    onsets, durations, labels = ([entry[index] for entry in entries] for index in range(3))
    return Tier(name or file, onsets, durations, labels, EventOrigin(file, name, left_out))


def _find_tiers(file: str, names: Sequence[str], tier: str | None, speaker: Speaker) -> list[int]:
    """Return the index of each speaker's tier. Aligners name tiers "<speaker> - <tier>"."""
    if speaker is not None and not isinstance(speaker, str):
        return [index for name in speaker for index in _find_tiers(file, names, tier, name)]
    parts = [(name.rsplit(" - ", 1)[0], name.rsplit(" - ", 1)[-1]) for name in names]
    candidates = [
        index
        for index, (tier_speaker, _) in enumerate(parts)
        if speaker is None or tier_speaker.casefold() == speaker.casefold()
    ]
    if speaker is not None and not candidates:
        speakers = dict.fromkeys(tier_speaker for tier_speaker, _ in parts)
        raise ValueError(f"{file} has no tier of speaker={speaker!r}. {suggest(speaker, speakers)}")
    matches = [index for index in candidates if tier in (None, names[index])] or [
        index
        for index in candidates
        if str(tier).casefold() in (names[index].casefold(), parts[index][1].casefold())
    ]
    if len(matches) == 1:
        return matches
    if len({parts[index][0] for index in matches if " - " in names[index]}) > 1:
        problem = "has tiers of several speakers. Choose with speaker= and tier="
    elif tier is None:
        problem = f"has {len(matches)} tiers. Choose one with tier="
    else:
        problem = f"has several tiers {tier!r}. Rename one" if matches else f"has no tier {tier!r}"
    raise ValueError(f"{file} {problem}. {suggest(tier, names)}")


def open_table(path: Path, columns: Mapping[str, str], encoding: str | None = None) -> Table:
    """Open a table of events."""
    for role in columns:
        check_choice("A key of columns", role, HEADERS)
    keys = [columns["onset"]] if "onset" in columns else HEADERS["onset"]
    return read_event_table(path, keys, encoding)


def from_table(
    table: Table,
    columns: Mapping[str, str],
    tier: str | None = None,
    values: str | Sequence[str] | None = None,
    exclude: Collection[str] | None = None,
    *,
    combine: str | None = None,
    **options: Any,
) -> tuple[Tier, np.ndarray | None]:
    """Return a table's events, and their values in some columns.

    ``options`` are ``speaker``, ``rows``, ``classes`` and ``time_unit`` of `read_stimulus_events`.
    """
    cache, key = _selections.setdefault(table, {}), repr((columns, tier, exclude, options))
    if key not in cache:
        cache[key] = _select_events(table, columns, tier, exclude, **options)
    selection = cache[key]
    if values is None:
        return selection.tier, None
    heights = [
        combine_values(
            table,
            name,
            read_complete_column(table, name, selection.lines),
            selection.first_rows,
            combine,
        )
        for name in ([values] if isinstance(values, str) else values)
    ]
    return selection.tier, heights[0] if isinstance(values, str) else np.transpose(heights)


def _select_events(
    table: Table,
    columns: Mapping[str, str],
    tier: str | None,
    exclude: Collection[str] | None,
    *,
    speaker: Speaker = None,
    rows: Mapping[str, Any] | None = None,
    classes: Classes | None = None,
    time_unit: str | None = None,
) -> _Selection:
    if not isinstance(rows := rows or {}, Mapping):
        raise TypeError(f'rows must map columns to values, as in {{"segment": 2}}. Got {rows!r}.')
    lines = table.cells.index
    selected_columns = {*map(column_name, rows), *(SPEAKER_COLUMNS if speaker is not None else ())}
    if (tier_column := tier_column_of(table)) and len(lines):
        names = table.written[tier_column].unique().tolist()
        tier_speaker = speaker if any(" - " in name for name in names) else None
        indices = _find_tiers(table.name, names, tier, tier_speaker)
        lines = lines[table.written[tier_column].isin([names[index] for index in indices])]
        speaker = speaker if tier_speaker is None else None
        selected_columns.add(tier_column)
    elif tier is not None:
        columns = {**columns, "label": tier}
    lines = select_rows(table, rows, speaker, lines)
    roles = _assign_columns(table, columns)
    if "label" not in roles and (classes is not None or exclude):
        raise ValueError(
            f"{table.name} has no column of labels, which classes and exclude need. Name it, as "
            f'in columns={{"label": ...}}. {suggest("label", table.cells)}'
        )
    labels = table.written[roles["label"]].loc[lines] if "label" in roles else pd.Series("", lines)
    excluded = find_excluded_labels(labels.unique(), exclude, classes)
    time_cells = table.cells.loc[
        lines, [roles[role] for role in ("onset", "offset") if role in roles]
    ]
    is_event, left_out = np.ones(len(lines), bool), []
    for mask, reason in (
        ((labels == "") & (labels != "").any(), EMPTY_LABEL_REASON),
        (labels.isin(excluded), _describe_exclusion(excluded)),
        (
            (time_cells == "").all(axis=1),
            "the row has no times, as for a word that was not aligned",
        ),
    ):
        left_out.append((int((is_event & mask.to_numpy(bool)).sum()), reason))
        is_event &= ~mask.to_numpy(bool)
    if not is_event.any():
        raise ValueError(f"{table.name} holds no events. Is it the right file?")
    lines, labels = lines[is_event], labels[is_event]
    onsets, durations = _read_times(table, roles, lines, time_unit)
    check_single_speaker(table, lines, selected_columns)
    check_single_timeline(table, lines, onsets, selected_columns)
    first_rows = find_first_rows(table, lines, roles.get("label"), (onsets, durations))
    durations = np.maximum.reduceat(
        durations
        + (onsets - np.repeat(onsets[first_rows], np.diff(first_rows, append=len(lines)))),
        first_rows,
    )
    left_out.append((len(lines) - len(first_rows), "merged with another row of the same word"))
    origin = EventOrigin(table.name, tier, tuple(left_out))
    labels = labels.iloc[first_rows].tolist()
    events = Tier(table.name, onsets[first_rows].tolist(), durations.tolist(), labels, origin)
    return _Selection(events, lines, first_rows)


def _assign_columns(table: Table, columns: Mapping[str, str]) -> dict[str, str]:
    """Return the column of each role in `HEADERS` that the table has."""
    requested = {role: str(table.text(name).name) for role, name in columns.items()}
    label = requested.get("label") or next((n for n in HEADERS["label"] if n in table), None)
    roles = {}
    for role in _TIMES:
        # A table of words and phones may have word_onset beside phone_onset.
        names = [*(f"{label}_{name}" for name in HEADERS[role] if label), *HEADERS[role]]
        if name := next((name for name in names if name in table), None):
            roles[role] = name
    roles = {"onset": table.key} | roles | requested
    is_prefixed = [roles.get(role, "").startswith(f"{label}_") for role in ("offset", "duration")]
    if "offset" in requested or (is_prefixed == [True, False] and "duration" not in requested):
        roles.pop("duration", None)
    if label is None:
        other_columns = {*roles.values(), *SPEAKER_COLUMNS, tier_column_of(table)}
        text_columns = [
            str(name)
            for name, cells in table.cells.head(100).items()
            if name not in other_columns and cells.str.contains(r"^[^\d.,+-]").any()
        ]
        label = text_columns[0] if len(text_columns) == 1 else None
    return roles if label is None else roles | {"label": label}


def _read_times(
    table: Table, roles: Mapping[str, str], lines: pd.Index, time_unit: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the onsets and durations in seconds."""

    def to_seconds(role: str, times: np.ndarray) -> np.ndarray:
        is_milliseconds = time_unit == "ms" if time_unit else roles[role].endswith(_MILLISECONDS)
        return times / 1e3 if is_milliseconds else times

    if time_unit is not None:
        check_choice("time_unit", time_unit, ("s", "ms"))
    onsets = to_seconds("onset", read_complete_column(table, roles["onset"], lines))
    durations = np.zeros(len(lines))
    if "duration" in roles:  # BIDS allows n/a here
        durations = to_seconds("duration", table.numbers(roles["duration"], lines).fillna(0).values)
    elif "offset" in roles:
        durations = (
            to_seconds("offset", read_complete_column(table, roles["offset"], lines)) - onsets
        )
    is_whisper = [*table.cells] == ["start", "end", "text"] and not np.any(
        [onsets % 1, durations % 1]
    )
    if is_whisper and time_unit is None and np.median(durations) > _MAX_WHISPER_SECONDS:
        return onsets / 1e3, durations / 1e3
    return onsets, durations


def tier_column_of(table: Table) -> str | None:
    """Return the column that divides a table into tiers, as Praat and aligners write it."""
    if "tier" in table:
        return "tier"
    return "type" if all(name in table for name in ("begin", "type", "speaker")) else None


def read_complete_column(table: Table, column: str, lines: pd.Index) -> np.ndarray:
    """Parse a column of numbers, none of which may be missing."""
    column = str(table.text(column).name)
    numbers = table.numbers(column, lines)
    if numbers.isna().any():
        raise ValueError(
            f"{table.name}, line {numbers.isna().idxmax()}: {column} is missing. Fill it in, "
            "or remove the row."
        )
    return numbers.to_numpy()
