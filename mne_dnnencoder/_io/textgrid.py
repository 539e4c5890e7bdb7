"""The tiers of a Praat TextGrid."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from praatio.utilities import errors, textgrid_io

from .._stimuli.events import EventOrigin
from .bids.tables import MAX_BYTES

EMPTY_LABEL_REASON = "the label is empty, which marks a pause"

# Praat reads quoted text and free-standing numbers, and skips a line from "!" on.
_VALUE = re.compile(
    r'![^\n]*|("[^"]*(?:""[^"]*)*"|(?<![^\s=])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![^\s!]))'
)
_CHRONOLOGICAL = '"Praat chronological TextGrid text file"'
_N_HEADER = 5  # values before the first tier, and before each tier's first entry


class Tier(NamedTuple):
    """Intervals or points, in seconds; points last for 0."""

    name: str
    onsets: list[float]
    durations: list[float]
    labels: list[str]
    origin: EventOrigin = EventOrigin()


def read_tiers(path: Path, encoding: str | None = None) -> list[Tier]:
    """Read a TextGrid in long, short or chronological form, without its empty intervals."""
    values = [value for value in _VALUE.findall(read_praat_text(path, encoding)) if value]
    is_chronological = values[:1] == [_CHRONOLOGICAL]
    if not is_chronological and (len(values) < _N_HEADER or values[1] != '"TextGrid"'):
        raise ValueError(f"{path.name} is no TextGrid. In Praat, save it as a text file.")
    try:
        if is_chronological:
            values = list(_sort_by_tier(values))
        # praatio's reader of the long form drops minus signs, so it gets the short form.
        lines = [value if value[0] == '"' else f"{float(value):.15f}" for value in values]
        short = "\n".join(['File type = "ooTextFile short"', lines[1], "", *lines[2:], ""])
        tiers = textgrid_io.parseTextgridStr(short, includeEmptyIntervals=True)["tiers"]
        _check_complete(tiers, values)
        return [_make_tier(path.name, tier["name"], tier["entries"]) for tier in tiers]
    except (ValueError, LookupError, errors.PraatioException) as error:
        raise ValueError(
            f"{path.name} is cut off or damaged ({error}). Save it from Praat again."
        ) from error


def read_praat_text(path: Path, encoding: str | None) -> str:
    """Read a text file in Praat's encodings: UTF-8, or UTF-16 with a byte order mark."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path.name} is larger than 50 MB. Is it the right file?")
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)
    try:
        return path.read_text(encoding or ("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not {encoding or 'UTF-8 or UTF-16'} text. Save it as UTF-8, or pass "
            "its encoding=."
        ) from error


def _sort_by_tier(values: list[str]) -> Iterator[str]:
    """Convert the values of a chronological TextGrid to those of the short form."""
    n_tiers = int(values[3])
    index = 4 * (n_tiers + 1)
    # The type, name, start and end of each tier, by its number.
    headers = {start // 4: values[start : start + 4] for start in range(4, index, 4)}
    entries: dict[int, list[list[str]]] = {number: [] for number in headers}
    while index < len(values):
        number = int(values[index])
        n_values = 3 if headers[number][0] == '"IntervalTier"' else 2
        entries[number].append(values[index + 1 : index + 1 + n_values])
        index += 1 + n_values
    if index != len(values):
        raise ValueError("its last entry is incomplete")
    yield from ('"ooTextFile"', '"TextGrid"', *values[1:4])
    for number, header in headers.items():
        # This form has no counts, but the intervals of a tier always cover its time domain.
        ends = [float(entry[1]) for entry in entries[number] if len(entry) == 3]
        if header[0] == '"IntervalTier"' and max(ends, default=0) < float(header[3]) - 1e-6:
            raise ValueError(f"the tier {header[1]} ends before {header[3]} s")
        yield from (*header, str(len(entries[number])))
        yield from (value for entry in entries[number] for value in entry)


def _check_complete(tiers: list[dict], values: list[str]) -> None:
    """Compare what was read with the counts that the file gives; praatio does not."""
    index = _N_HEADER
    for tier in tiers:
        if len(tier["entries"]) != (n_entries := int(values[index + _N_HEADER - 1])):
            raise ValueError(f"{tier['name']!r} has {len(tier['entries'])} of {n_entries} entries")
        index += _N_HEADER + sum(map(len, tier["entries"]))
    if len(tiers) != int(values[_N_HEADER - 1]):
        raise ValueError(f"it has {len(tiers)} of {values[_N_HEADER - 1]} tiers")


def _make_tier(file: str, name: str, entries: list[tuple[str, ...]]) -> Tier:
    events = [entry for entry in entries if entry[-1].strip() or len(entry) == 2]
    onsets = [float(entry[0]) for entry in events]
    durations = [float(entry[-2]) - float(entry[0]) for entry in events]
    origin = EventOrigin(file, name, ((len(entries) - len(events), EMPTY_LABEL_REASON),))
    return Tier(name, onsets, durations, [entry[-1] for entry in events], origin)
