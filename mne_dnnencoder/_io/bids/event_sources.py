"""Read every tier and numeric column of a file of events as a source of one talker."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import joblib
import numpy as np

from ..._stimuli.events import StimulusEvents
from ..event_rows import SPEAKER_COLUMNS, find_speaker_column
from ..stimulus_events import (
    HEADERS,
    as_events,
    from_table,
    open_table,
    read_stimulus_events,
    select_tier,
    tier_column_of,
)
from ..textgrid import read_tiers
from .tables import Table

_NUMBER = re.compile(r"[+\u2212-]?[\d.,]*\d\.?([eE][+-]?\d+)?")
_N_PROBED_CELLS = 20
_MAX_EAGER_COLUMNS = 16  # a wider table, such as one of embeddings, is parsed on demand
_SPEAKER_SEPARATOR = " - "  # aligners name tiers "<speaker> - <tier>"

type SourceReaders = Iterator[tuple[str, Callable[[], StimulusEvents]]]


class DeferredColumnEvents(StimulusEvents):
    """The events of a table, whose values are read from ``column`` when first needed."""

    def __init__(
        self,
        events: StimulusEvents,
        file: Path,
        digest: str,
        column: str,
        speakers: list[str] | None,
    ) -> None:
        derived = ("values", "heights", "key")
        vars(self).update({k: v for k, v in vars(events).items() if k not in derived})
        self._file, self._digest, self._column, self._speakers = file, digest, column, speakers

    @cached_property
    def values(self) -> np.ndarray | None:  # type: ignore[override]
        """Each event's height."""
        if _compute_digest(self._file) != self._digest:
            raise RuntimeError(f"{self._file.name} changed after read_trials. Read it again.")
        return read_stimulus_events(self._file, speaker=self._speakers, values=self._column).values

    @cached_property
    def key(self) -> str:
        """A hash of the file's content, the column and the selected events."""
        return str(joblib.hash((self._digest, self._column, self._speakers, self.onsets)))


def _compute_digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def list_sources(file: Path, name: str, talker: str | None) -> SourceReaders:
    """Yield the name of each source in ``file``, with a function that reads it.

    ``name`` is that of a table's events. ``talker`` selects a speaker, where the sound is one
    channel of a file with several talkers. If it is None, all speakers share the stream.
    """
    if file.suffix.lower() == ".textgrid":
        tiers = read_tiers(file)

        def read_tier(tier: str, speakers: list[str] | None) -> StimulusEvents:
            return as_events(select_tier(file.name, tiers, tier, speakers))

        yield from _list_tiers([tier.name for tier in tiers], talker, read_tier)
        return
    table = open_table(file, {})

    def read_rows(
        tier: str | None, speakers: list[str] | None, values: str | None = None
    ) -> StimulusEvents:
        return as_events(*from_table(table, {}, tier, values, speaker=speakers))

    tier_column, speaker_column = tier_column_of(table), find_speaker_column(table)
    if tier_column and not speaker_column:
        yield from _list_tiers(list(table.written[tier_column].unique()), talker, read_rows)
        return
    names = table.written[speaker_column].unique() if speaker_column else []
    speakers = _select_speakers([*filter(None, names)], talker)
    if tier_column:
        for tier in table.written[tier_column].unique():
            yield tier, partial(read_rows, tier, speakers)
        return
    events = read_rows(None, speakers)
    yield name, lambda: events
    columns, digest = _find_value_columns(table), _compute_digest(file)
    for column in columns:
        if len(columns) <= _MAX_EAGER_COLUMNS:
            yield column, partial(read_rows, None, speakers, column)
        else:
            yield column, partial(DeferredColumnEvents, events, file, digest, column, speakers)


def _list_tiers(
    names: Sequence[str], talker: str | None, read: Callable[..., StimulusEvents]
) -> SourceReaders:
    """Yield "words" for tiers such as "anna - words", and without a ``talker`` every tier."""
    pairs = [name.rsplit(_SPEAKER_SEPARATOR, 1) for name in names if _SPEAKER_SEPARATOR in name]
    speakers = _select_speakers([*dict.fromkeys(speaker for speaker, _ in pairs)], talker) or []
    for tier in dict.fromkeys(tier for speaker, tier in pairs if speaker in speakers):
        if talker is not None or tier not in names:
            yield tier, partial(read, tier, [s for s in speakers if [s, tier] in pairs])
    if talker is None:
        yield from ((name, partial(read, name, None)) for name in names)


def _select_speakers(speakers: list[str], talker: str | None) -> list[str] | None:
    if talker is None:
        return speakers if len(speakers) > 1 else None
    if not (matches := [name for name in speakers if name.casefold() == talker.casefold()]):
        raise ValueError(
            f"its sound has a talker in each channel, but none of its speakers {speakers} is "
            f"{talker!r}. Name the talkers as its speakers, or add a column speaker."
        )
    return matches


def _find_value_columns(table: Table) -> list[str]:
    """Return the numeric columns, other than times and labels."""
    reserved = {*SPEAKER_COLUMNS, *(name for names in HEADERS.values() for name in names)}
    return [
        str(name)
        for name, cells in table.cells.items()
        if name not in reserved and is_numeric_column(cells)
    ]


def is_numeric_column(cells: Iterable[str]) -> bool:
    """Return True if most of the first filled ``cells`` are numbers."""
    probe = [*islice(filter(None, cells), _N_PROBED_CELLS)]
    return sum(_NUMBER.fullmatch(cell) is not None for cell in probe) > len(probe) / 2
