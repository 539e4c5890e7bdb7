"""Parse the delimited text that forced aligners, Praat and spreadsheets write."""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from .bids.tables import Table, column_name
from .textgrid import read_praat_text

_SEPARATORS = "\t;,|"
_MAX_TITLE_LINES = 50
_MAX_CELL_LINES = 50
_PRAAT_MISSING = "--undefined--"
_NUMBER = r"\d[\d.]*(?:e-?\d+)?"
# Formats without a header: a pattern for each line, the separator, and the columns.
_HEADERLESS_FORMATS = (
    (re.compile(rf".+,[^,]*,(?:{_NUMBER},{_NUMBER}|,)"), ",", "word,aligned_word,start,end"),
    (re.compile(rf"{_NUMBER}\t{_NUMBER}\t[^\t]*"), "\t", "start\tend\tlabel"),
)  # Gentle; Audacity


class EventTable(Table):
    """A `Table` of text cells that are already split, with column-wise number parsing."""

    def __init__(self, name: str, cells: pd.DataFrame, key: str, separator: str = "\t") -> None:
        self.name, self.key, self.separator = name, key, separator
        self._set_cells(cells.mask(cells.isin([_PRAAT_MISSING]), ""))

    @cached_property
    def _may_have_decimal_commas(self) -> bool:
        columns = [name for name in (self.key, "duration") if name in self]
        return self.separator == ";" or any("," in "".join(self.text(name)) for name in columns)

    def numbers(self, column: str, lines: Iterable[int] | None = None) -> pd.Series:
        """Parse a column, or some lines of it, with NaN for missing cells."""
        cells = self.text(column) if lines is None else self.text(column).loc[pd.Index(lines)]
        text = cells.to_numpy()
        try:
            values = np.where(text == "", "nan", text).astype(float)
        except ValueError:
            return super().numbers(column, cells.index)
        is_valid = np.isfinite(values[text != ""]).all() and "_" not in "".join(text)
        if not is_valid or self._may_have_decimal_commas:
            return super().numbers(column, cells.index)
        return pd.Series(values, cells.index)


def read_event_table(path: Path, keys: Sequence[str], encoding: str | None = None) -> EventTable:
    """Read the table whose header holds one of the onset columns ``keys``."""
    lines = read_praat_text(path, encoding).split("\n")
    keys = [*map(column_name, keys)]
    first_line = 1
    for pattern, _, header_line in _HEADERLESS_FORMATS:
        if any(lines) and all(pattern.fullmatch(line) for line in lines if line):
            lines, first_line = [header_line, *lines], 0
            break
    header_index, separator = _find_header(path.name, lines, keys)
    rows = _split_lines(lines[header_index:], separator, first_line + header_index)
    header = [*map(column_name, rows.pop(min(rows)))]
    names = [name for name in header if name]
    if len(set(names)) < len(names):
        raise ValueError(f"{path.name} has two columns of one name: {header}. Rename one.")
    key = next(key for key in keys if key in names)
    key_index, n_columns = header.index(key), len(header)
    data_rows = {}
    for line, row in rows.items():
        if any(row[n_columns:]):
            raise ValueError(
                f"{path.name}, line {line}: expected {n_columns} cells as in the header, got "
                f"{len(row)}. Look for a stray separator or quote."
            )
        row = row[:n_columns] + [""] * (n_columns - len(row))
        if any(row) and column_name(row[key_index]) != key:  # joined files repeat the header
            data_rows[line] = row
    array = np.array([*data_rows.values()], object).reshape(-1, n_columns)
    cells = pd.DataFrame(array[:, [*map(bool, header)]], [*data_rows], names, dtype=object)
    return EventTable(path.name, cells, key, separator)


def _find_header(name: str, lines: Sequence[str], keys: Collection[str]) -> tuple[int, str]:
    """Return the index and the separator of the first line that has a cell in ``keys``."""
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in _SEPARATORS:
            if any(column_name(cell) in keys for cell in line.replace('"', "").split(separator)):
                return index, separator
    first_line = next((line for line in lines if line.strip()), "")
    raise ValueError(
        f"{name} has no column {next(iter(keys))!r}; it starts with {first_line[:200]!r}. "
        'Separate columns by tabs or commas, and map other names with columns={"onset": ...}.'
    )


def _split_lines(lines: Sequence[str], separator: str, first_line: int) -> dict[int, list[str]]:
    """Split lines into cells, by line number.

    Aligners write words without escaping, so a quote that is not valid CSV is part of the word.
    """

    def split_record(record_lines: Iterable[str]) -> list[str]:
        return next(csv.reader(record_lines, delimiter=separator, **dialect), [])

    dialect: dict = {"skipinitialspace": True, "strict": True}
    rows, index = {}, 0
    while index < len(lines):
        row = lines[index].split(separator)
        if '"' in lines[index]:
            try:
                record = split_record(
                    f"{line.rstrip(' ')}\n" for line in lines[index : index + _MAX_CELL_LINES]
                )
                if not any("\n" in cell and separator in cell for cell in record):
                    row = record
            except csv.Error:
                pass
        rows[first_line + index] = [*map(str.strip, row)]
        index += 1 + ("".join(row).count("\n") if '"' in lines[index] else 0)
    return rows
