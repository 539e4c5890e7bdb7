"""events.tsv and participants.tsv, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from ..._messages import suggest
from ..._storage import replacing
from ..._trials.alignment import naming

MAX_BYTES = 50_000_000
_MISSING = ("", "n/a", "#n/a")
_MISSING_NUMBERS = ("na", "nan")  # as R and NumPy write them; among words they are words
_QUANTITIES = ("duration", "response_time", "age", "height", "weight")
_SEPARATORS = "\t;,|"
_MOST_TITLE_LINES = 50
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
# A signed quantity such as "-3 dB" is no formula.
_FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.]+ ?[A-Za-z ]+$).*[A-Za-z(])")
_ESCAPED = re.compile(r"'+\s*([=@]|[+-].*[A-Za-z(])")


class Table:
    """Text cells under lower-case headers, indexed by line, with "" where missing.

    ``written`` differs from ``cells`` in keeping "NA" and "NaN".
    """

    def __init__(
        self,
        path: Path | None,
        key: str,
        *aliases: str,
        encoding: str = "utf-8-sig",
        errors: str = "strict",
    ) -> None:
        """Read the table whose header line holds the column ``key``, or one of its aliases.

        If ``path`` is None, the table has that column and no rows.
        """
        self.name = path.name if path else "events.tsv"
        if path and path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{self.name} is larger than 50 MB. Is it the right file?")
        try:
            lines = path.read_text(encoding, errors).split("\n") if path else []
        except UnicodeError as error:
            raise ValueError(
                f"{self.name} is not UTF-8 text, which BIDS requires. Save it as UTF-8."
            ) from error
        if all(line.strip().lower() in _MISSING for line in lines):
            lines = [key]
        first, separator, self.key = self._find_header(lines, [*map(column_name, (key, *aliases))])
        self.separator = separator
        reader = csv.reader(
            (f"{line}\n" for line in lines[first:]),
            delimiter=separator,
            skipinitialspace=True,
            strict=False,
        )
        try:
            rows = {}
            for row in reader:
                rows[first + reader.line_num] = [cell.strip() for cell in row]
        except csv.Error as error:
            raise ValueError(f"{self.name} cannot be read ({error}). Check its quotes.") from error
        header = [column_name(unescape_cell(name)) for name in rows.pop(min(rows))]
        named = [index for index, name in enumerate(header) if name]
        if len({header[index] for index in named}) < len(named):
            raise ValueError(f"{self.name} has two columns of one name: {header}. Rename one.")
        cells = {}
        for line, row in rows.items():
            has_line_break = "\n" in "".join(row)
            if any(row[len(header) :]) or (
                has_line_break and any("\n" in c and separator in c for c in row)
            ):
                raise ValueError(
                    f"{self.name}, line {line}: the cells do not fit the {len(header)} "
                    "columns of the header. Look for a stray separator or quote."
                )
            row = row + [""] * (len(header) - len(row))
            if any(row) and any(column_name(a) != b for a, b in zip(row, header, strict=False)):
                if "'" in "".join(row):
                    row = [unescape_cell(cell) for cell in row]
                cells[line] = [row[index] for index in named]
        self._set_cells(
            pd.DataFrame(list(cells.values()), list(cells), [header[i] for i in named], object)
        )

    def _set_cells(self, cells: pd.DataFrame) -> None:
        self.written = cells.mask(cells.isin(_list_case_variants(_MISSING)), "")
        self.cells = self.written.mask(cells.isin(_list_case_variants(_MISSING_NUMBERS)), "")

    def update(self, cells: pd.DataFrame) -> None:
        """Overwrite cells with those of ``cells`` that are not NaN, adding rows and columns."""
        columns = self.written.columns.union(cells.columns, sort=False)
        lines = self.written.index.union(cells.index).astype(int)
        previous = self.written.reindex(index=lines, columns=columns).astype(object)
        cells = cells.reindex(index=lines, columns=columns).astype(object)
        self._set_cells(cells.where(cells.notna(), previous.where(previous.notna(), "")))

    def _find_header(self, lines: list[str], keys: list[str]) -> tuple[int, str, str]:
        for key in keys:
            for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
                for separator in _SEPARATORS:
                    if key in map(column_name, line.replace('"', "").split(separator)):
                        return index, separator, key
        start = next((line for line in lines if line.strip()), "")
        raise ValueError(
            f"{self.name} has no column {keys[0]!r}; it starts with {start[:200]!r}. Separate "
            "columns by tabs, and map other names with columns=."
        )

    def __contains__(self, column: str) -> bool:
        return column_name(column) in self.cells

    def text(self, column: str) -> pd.Series:
        """Return a column's cells."""
        if column not in self:
            raise ValueError(f"{self.name} has no column {column!r}. {suggest(column, self.cells)}")
        return self.cells[column_name(column)]

    def number(self, column: str, line: int) -> float:
        """Parse a cell, which gives NaN where it is missing."""
        cell = self.text(column)[line]
        where = f"{column} is {cell!r}"
        if _GROUPED.fullmatch(cell) and not self._has_decimal_commas(column):
            raise ValueError(
                f"{where}, whose comma may mark decimals or thousands. Write numbers with "
                "a decimal point and no grouping."
            )
        if (
            cell.count(".")
            and _GROUPED.fullmatch(cell.replace(".", ","))
            and self._has_decimal_commas(column)
        ):
            raise ValueError(f"{where}, but other numbers have decimal commas. Use points.")
        if not np.isfinite(value := _number(cell)) and cell:
            raise ValueError(f"{where}, which is no number. Write it as in 12.5.")
        return value

    @cached_property
    def _comma_columns(self) -> set[str]:
        """The columns in which some number has a comma that cannot be grouping thousands."""
        return {
            name
            for name, cells in self.cells.items()
            if any(_DECIMAL_COMMA.fullmatch(c) and not _GROUPED.fullmatch(c) for c in cells)
        }

    @cached_property
    def _uses_decimal_commas(self) -> bool:
        """Whether the table shows that its commas are decimal, and not those of a list."""
        if self._comma_columns & {self.key, *_QUANTITIES}:
            return True
        if self.separator != ";" or not self._comma_columns:
            return False
        return not any("." in c and np.isfinite(_number(c)) for c in self.cells.to_numpy().ravel())

    def _has_decimal_commas(self, column: str) -> bool:
        return self._uses_decimal_commas or column_name(column) in self._comma_columns

    def numbers(self, column: str, lines: Iterable[int] | None = None) -> pd.Series:
        """Parse a column, or some lines of it."""
        cells = self.text(column) if lines is None else self.text(column).loc[list(lines)]
        if not self._uses_decimal_commas and "," not in "".join(cells):
            parsed = cells.map(_number).astype(float).rename(None)
            if np.isfinite(parsed[cells != ""]).all():
                return parsed
        values = {}
        for line in cells.index:
            with naming(f"{self.name}, line {line}"):
                values[line] = self.number(column, line)
        return pd.Series(values, dtype=float)

    def matches(self, column: str, wanted: object) -> pd.Series:
        """Mark the rows that hold a value or one of a list, whatever the spelling."""
        options = wanted if isinstance(wanted, list | tuple | set) else [wanted]
        self.text(column)  # refuses a column that is not there
        return (
            self.written[column_name(column)]
            .map(normal)
            .isin([normal(option) for option in options])
        )

    def values(self, lines: Iterable[int] | None = None) -> pd.DataFrame:
        """Return the cells as metadata: numbers where a whole column is, None if missing."""
        columns, chosen = {}, self.cells if lines is None else self.cells.loc[list(lines)]
        for name, cells in chosen.items():
            if not (written := self.written[name][chosen.index]).any():
                continue
            numeric = (
                cells.any() and np.isfinite(cells[cells != ""].map(_number).astype(float)).all()
            )
            is_list = name in self._comma_columns and not self._uses_decimal_commas
            if numeric and not is_list and not cells.str.match(r"0\d").any():
                with suppress(ValueError):  # what is ambiguous stays text
                    columns[name] = (
                        self.numbers(name, chosen.index)
                        .convert_dtypes()
                        .astype(object)
                        .where(cells != "", None)
                    )
            columns.setdefault(name, written.where(written != "", None))
        return pd.DataFrame(columns, chosen.index)

    def describe(self) -> str:
        """List the columns and their first values, for an error."""
        return "\n".join(
            f"  {name}: {', '.join(map(repr, cells[cells != ''].unique()[:6])) or 'n/a'}"
            for name, cells in self.cells.items()
        )


def _list_case_variants(words: Iterable[str]) -> set[str]:
    return {
        "".join(letters)
        for word in words
        for letters in product(*zip(word, word.upper(), strict=True))
    }


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-").replace("_", "x"))
    except ValueError:
        return np.nan


def column_name(header: str) -> str:
    """Spell a header as BIDS would: "Trial Type" is trial_type."""
    return "_".join(header.lower().split())


def normal(value: object) -> str:
    """Spell a label so that letter case, and 1 against 1.0, make no difference."""
    text = unicodedata.normalize("NFKC", str(value)).strip().lower()
    number = _number(text)
    return f"{number:.15g}" if np.isfinite(number) else text


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe by which `write_table` keeps a text from being a formula."""
    return cell[1:] if _ESCAPED.match(cell) else cell


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a TSV file in which text stays one cell, and is no formula."""

    def inert(cell: object) -> object:
        return escape_text(cell) if isinstance(cell, str) else cell

    @cache  # long tables repeat a few labels
    def escape_text(cell: str) -> str | None:
        text = re.sub(r"[\t\r\n]", " ", cell) or None
        return f"'{text}" if text and (_FORMULA.match(text) or _ESCAPED.match(text)) else text

    cells = table.rename(columns=inert)
    for place, kind in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            cells.isetitem(place, table.iloc[:, place].astype(object).map(inert))
    with replacing(path) as temporary:
        cells.to_csv(temporary, sep="\t", index=False, na_rep="n/a", lineterminator="\n")
