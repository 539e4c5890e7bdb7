"""Decide which rows of a table are events of one talker and one audio file."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .._messages import check_choice, suggest
from .bids.tables import Table, column_name

SPEAKER_COLUMNS = ("speaker", "talker", "speaker_id", "speaker_name", "spk")
_SEGMENT_COLUMN = re.compile(
    r"(segment|section|part|block|run|trial|chapter|story|sound|audio|(stim_)?file)"
    r"(_?(id|idx|index|number|name|file))?"
)
_WORD_ID_COLUMN = re.compile(r"word_?(id|idx|index|number|num|nr|onset|start)")
_PHONE_COLUMN = re.compile(r"(phone|phoneme)s?(_label)?")
_MAX_PHONE_GAP = 0.02  # seconds between two phones of one word
_MIN_SORTED_RUN = 5  # rows; shorter runs of ascending onsets occur in unsorted tables
_REDUCERS = {"sum": np.add, "mean": np.add, "product": np.multiply, "first": None}
# The chain rule: a word's probability is the product of its tokens' probabilities.
_DEFAULT_REDUCERS = {
    "sum": re.compile(r"surprisal|log_?prob|(^|_)nll($|_)"),
    "product": re.compile(r"^((true|token|word)_)?prob(ability)?$"),
}


def find_speaker_column(table: Table) -> str | None:
    """Return the column that names each row's speaker, if there is one."""
    return next((name for name in SPEAKER_COLUMNS if name in table), None)


def select_rows(
    table: Table, rows: Mapping[str, Any], speaker: str | Sequence[str] | None, lines: pd.Index
) -> pd.Index:
    """Return the ``lines`` that match ``rows`` and ``speaker``."""
    speaker_column = find_speaker_column(table)
    conditions = [(f"rows={{{name!r}: {value!r}}}", name, value) for name, value in rows.items()]
    if speaker is not None:
        if speaker_column is None:
            raise ValueError(
                f"{table.name} has no column 'speaker', which speaker={speaker!r} needs. Name the "
                f"column, as in rows={{column: {speaker!r}}}. {suggest('speaker', table.cells)}"
            )
        conditions.append((f"speaker={speaker!r}", speaker_column, speaker))
    for option, column, requested in conditions:
        values = [requested] if np.isscalar(requested) else list(requested)
        available = table.text(column).loc[lines]
        matches = table.matches(column, values).loc[lines]
        for value in values:
            if not table.matches(column, value).any() or not matches.any():
                raise ValueError(
                    f"{table.name} has no row for {option}. {suggest(value, available.unique())}"
                )
        lines = lines[matches.to_numpy(bool)]
    return lines


def check_single_speaker(table: Table, lines: pd.Index, selected_columns: Collection[str]) -> None:
    """Raise if ``lines`` hold several speakers, and the user has selected none."""
    column = find_speaker_column(table)
    if column is None or column in selected_columns:
        return
    speakers = [name for name in table.written[column].loc[lines].unique() if name]
    if len(speakers) > 1:
        raise ValueError(
            f"{table.name} holds the events of {len(speakers)} speakers. Choose the talker with "
            f"speaker=, or list several if they share one stream. {suggest(None, speakers)}"
        )


def check_single_timeline(
    table: Table, lines: pd.Index, onsets: np.ndarray, selected_columns: Collection[str]
) -> None:
    """Raise if the onsets restart in each segment, which would overlay the segments."""
    # Overlapping speech steps back by a few seconds; a restart goes most of the way to 0.
    is_restart = np.append(False, onsets[1:] < onsets[:-1] / 2)
    names = [name for name in table.cells if _SEGMENT_COLUMN.fullmatch(name)]
    if is_restart.any():
        cells = table.written.loc[lines].to_numpy()
        is_change = cells[1:] != cells[:-1]
        is_candidate = is_change[is_restart[1:]].all(0) & (is_change.sum(0) <= len(lines) / 2)
        by_changes = np.argsort(is_change.sum(0), kind="stable")
        names += [table.written.columns[index] for index in by_changes if is_candidate[index]]
    for name in names:
        groups = table.written[name].loc[lines].to_numpy()
        if _are_overlaid(onsets, groups):
            if name in selected_columns:
                return
            values = list(dict.fromkeys(groups))
            raise ValueError(
                f"{table.name}: the onsets restart for each value of the column {name!r}, so its "
                f"{len(values)} parts would be overlaid. Choose one, as in rows={{{name!r}: "
                f"{values[0]!r}}}, or list several if they share one clock. {suggest(None, values)}"
            )
    run_ids = is_restart.cumsum()
    is_sorted = np.mean(np.diff(onsets, prepend=-np.inf) >= 0) > 1 - 1 / _MIN_SORTED_RUN
    if is_sorted and _are_overlaid(onsets, run_ids):
        index = is_restart.argmax()
        raise ValueError(
            f"{table.name}, line {lines[index]}: the onsets restart, from {onsets[index - 1]:g} "
            f"to {onsets[index]:g} s. Select the rows of one audio file with rows=, or sort the "
            "table by onset if they share one clock."
        )


def _are_overlaid(onsets: np.ndarray, groups: np.ndarray) -> bool:
    """Return True if most groups start in the first half of the preceding group."""
    spans = pd.Series(onsets).groupby(groups).agg(["min", "max", "size"])
    spans = spans[spans["size"] > 1].sort_values("min")
    starts, midpoints = spans["min"].to_numpy(), spans[["min", "max"]].mean(axis=1).to_numpy()
    return len(spans) > 1 and bool(np.mean(starts[1:] < midpoints[:-1]) > 0.5)


def find_first_rows(
    table: Table,
    lines: pd.Index,
    label_column: str | None,
    times: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Return the index of each event's first row, where rows are tokens or phones of words."""
    onsets, durations = times
    labels = np.full(len(lines), "", object)
    if label_column:
        labels = table.written[label_column].loc[lines].to_numpy()
    same_label = labels[1:] == labels[:-1]
    is_repeat = same_label & (np.diff(onsets) == 0) & (np.diff(durations) == 0)
    phone_column = next(filter(_PHONE_COLUMN.fullmatch, table.cells), None)
    if phone_column is None or not (label_column or "").startswith("word"):
        return np.flatnonzero(np.append(True, ~is_repeat))
    if id_column := next(filter(_WORD_ID_COLUMN.fullmatch, table.cells), None):
        word_ids = table.written[id_column].loc[lines].to_numpy()
        return np.flatnonzero(np.append(True, ~same_label | (word_ids[1:] != word_ids[:-1])))
    phones = table.written[phone_column].loc[lines].tolist()
    is_gap = (np.diff(onsets) > durations[:-1] + _MAX_PHONE_GAP) & (durations[:-1] > 0)
    # A word position of B or S starts a word, as does a cell with a whole pronunciation.
    is_initial = np.array([" " in phone or phone.endswith(("_B", "_S")) for phone in phones])
    is_first = np.append(True, ~is_repeat & (~same_label | is_gap | is_initial[1:]))
    runs = list(pairwise([*np.flatnonzero(is_first), len(lines)]))
    lengths = {(labels[start], stop - start) for start, stop in runs}
    return np.concatenate(
        [
            np.arange(start, stop, _count_word_phones(labels[start], phones[start:stop], lengths))
            for start, stop in runs
        ]
    )


def _count_word_phones(word: str, phones: list[str], lengths: Collection[tuple[str, int]]) -> int:
    """Return the phone count of a word in a run of rows that may repeat it, as in "no no".

    ``lengths`` holds each word's run lengths in the table. "mama" repeats its phones too, but
    its spelling shows that.
    """
    for length in range(1, len(phones)):
        n_words, remainder = divmod(len(phones), length)
        if remainder or len(set(phones[::length])) > 1:
            continue
        is_periodic = (
            phones == phones[:length] * n_words and word.lower().count(word[:2].lower()) == 1
        )
        if is_periodic or (word, length) in lengths:
            return length
    return len(phones)


def combine_values(
    table: Table, column: str, values: np.ndarray, first_rows: np.ndarray, combine: str | None
) -> np.ndarray:
    """Reduce the values of each event's rows to one."""
    if combine is not None:
        check_choice("combine", combine, _REDUCERS)
    row_counts = np.diff(first_rows, append=len(values))
    if combine is None and (np.repeat(values[first_rows], row_counts) != values).any():
        name = column_name(column)
        combine = next(
            (key for key, regex in _DEFAULT_REDUCERS.items() if regex.search(name)), None
        )
        if combine is None:
            raise ValueError(
                f"{table.name} has several rows for one word, which differ in {column!r}. Pass "
                f"combine= to reduce them to one value. {suggest(None, _REDUCERS)}"
            )
    if (reducer := _REDUCERS[combine or "first"]) is None:
        return values[first_rows]
    return reducer.reduceat(values, first_rows) / (row_counts if combine == "mean" else 1)
