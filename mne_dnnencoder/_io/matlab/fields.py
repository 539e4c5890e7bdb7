"""Typed access to the fields of a MATLAB file, with errors that name the field."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._messages import suggest
from .mat_file import load_variables

_MAX_UNLABELLED_CHANNELS = 512


@dataclass(frozen=True, eq=False)
class Field:
    """A value as `load_variables` returns it, with its path, such as "eeg.fs"."""

    value: Any
    path: str = ""

    @property
    def is_cell(self) -> bool:
        """Whether the value is a cell array or a struct array."""
        return isinstance(self.value, np.ndarray) and self.value.dtype == object

    @property
    def is_empty(self) -> bool:
        """Whether the value is missing, an unsupported object, or has no elements."""
        value = self.unwrap().value
        return value is None or not (value.size if isinstance(value, np.ndarray) else len(value))

    @property
    def field_names(self) -> list[str]:
        """The names of a struct's fields; empty for any other value."""
        value = self.unwrap().value
        return list(value) if isinstance(value, dict) else []

    def unwrap(self) -> Field:
        """Return the content of a 1 x 1 cell array, or else the field itself."""
        if self.is_cell and self.value.size == 1:
            return Field(self.value.item(), self.path).unwrap()
        return self

    def get(self, path: str) -> Field:
        """Return an optional subfield, whose value is None if it is missing."""
        name, _, remainder = path.partition(".")
        value = self.unwrap().value[name] if name in self.field_names else None
        child = Field(value, f"{self.path}.{name}".lstrip("."))
        return child.get(remainder) if remainder else child

    def __getitem__(self, path: str) -> Field:
        """Return a required subfield."""
        name, _, remainder = path.partition(".")
        if (child := self.get(name)).value is None:
            if name in self.field_names:
                raise ValueError(_describe_object(child.path))
            raise ValueError(
                f"The field {child.path!r} is missing, so this file has another layout. "
                f"{suggest(name, self.field_names)}"
            )
        return child[remainder] if remainder else child

    def get_cell_array(self) -> np.ndarray:
        """Return a cell or struct array in its stored shape. Any other value is a 1 x 1 cell."""
        if self.is_cell:
            return np.asarray(self.value)
        cells = np.empty((1, 1), object)
        cells[0, 0] = self.value
        return cells

    def get_elements(self, n_trials: int | None = None) -> list[Field]:
        """Return the elements of a cell or struct array. Any other value is one element."""
        values = self.get_cell_array().ravel("F")
        if n_trials is not None and len(values) != n_trials:
            raise ValueError(
                f"The field {self.path!r} has {len(values)} entries for {n_trials} trials."
            )
        return [Field(value, self.path) for value in values]

    def get_scalar(self) -> str | float | None:
        """Return a text or a single number, or None for any other value."""
        value = self.unwrap().value
        if isinstance(value, str):
            return value.strip()
        if not isinstance(value, np.ndarray) or value.size != 1 or value.dtype.kind not in "biuf":
            return None
        number = value.item()
        return int(number) if float(number).is_integer() else float(number)

    def get_scalars(self) -> list[Any]:
        """Return the elements of a cell array or of a numeric vector, as `get_scalar` does."""
        field = self.unwrap()
        if isinstance(field.value, np.ndarray) and not field.is_cell:
            return [Field(number).get_scalar() for number in field.value.reshape(-1, 1)]
        return [element.get_scalar() for element in field.get_elements()]

    def get_text(self) -> str:
        """Return a text or a number as text; empty for an empty value."""
        if self.unwrap().value is None:
            raise ValueError(_describe_object(self.path))
        return "" if (value := self.get_scalar()) is None else str(value)

    def get_texts(self) -> list[str]:
        """Return a cell array of names."""
        return [element.get_text() for element in self.unwrap().get_elements()]

    def get_sfreq(self) -> float:
        """Return a sampling rate in Hz, which may be repeated for each trial."""
        values = list(dict.fromkeys(self.get_scalars()))
        if len(values) != 1 or not isinstance(values[0], int | float) or not 0 < values[0] < np.inf:
            raise ValueError(f"The field {self.path!r} must be one rate in Hz, got {values}.")
        return float(values[0])

    def get_matrix(self) -> np.ndarray:
        """Return a real matrix in its stored shape."""
        if isinstance(self.value, np.ndarray) and not self.value.size:
            return np.zeros((0, 0))
        value = self.unwrap().value
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or value.ndim > 2:
            actual = type(value).__name__
            if isinstance(value, np.ndarray):
                actual = f"{'a cell array' if self.is_cell else value.dtype} of shape {value.shape}"
            raise ValueError(
                f"The field {self.path!r} must hold a real matrix for each trial, got {actual}."
            )
        return value


def _describe_object(path: str) -> str:
    return (
        f"The field {path!r} is a MATLAB object, such as a string array, which cannot be read. "
        "Convert it with char or cellstr, and save the file again."
    )


def read_fields(path: Path) -> Field:
    """Read a MATLAB file as a struct of its variables."""
    return Field(load_variables(path))


def get_recordings(fields: Sequence[Field], n_channels: int | None = None) -> list[np.ndarray]:
    """Return each trial's signals, shape (n_channels, n_times).

    The layouts store time first. Matrices with channels first are recognised over all trials
    together, so that a trial with fewer samples than channels keeps its orientation.
    """
    matrices = [field.get_matrix() for field in fields]
    row_counts = {matrix.shape[0] for matrix in matrices if matrix.size}
    column_counts = {matrix.shape[1] for matrix in matrices if matrix.size}
    is_channels_first = (
        len(row_counts) == 1
        and column_counts != {n_channels}
        and max(column_counts) > max(row_counts)
        and (row_counts == {n_channels} or max(column_counts) > _MAX_UNLABELLED_CHANNELS)
    )
    return matrices if is_channels_first else [matrix.T for matrix in matrices]
