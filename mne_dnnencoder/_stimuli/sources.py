"""Where a stimulus's samples come from: an array, an audio file or a feature file."""

import hashlib
import io
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pymatreader
import soundfile

from .._messages import suggest

ARRAY_SUFFIXES = (".npy", ".mat")
MAX_BANDS = 8192
_MIN_SAMPLES = 256  # of an array that has more rows than samples
_BLOCK = 128  # samples; several periods of a voice, but far less than a syllable
_UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's frame count for a file that was encoded to a pipe


class _SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """Omits the seek that follows each read, which fails at the end of a FLAC of unknown length."""

    def seekable(self) -> bool:
        """Return False. Explicit calls of ``seek`` still work."""
        return False


@dataclass(frozen=True)
class Source:
    """Samples that can be read in part. Sources with equal samples compare equal."""

    key: tuple[object, ...]
    label: str = field(compare=False)
    n_rows: int = field(compare=False)
    n_samples: int = field(compare=False)
    sfreq: float | None = field(compare=False, default=None)
    path: Path | None = field(compare=False, default=None)
    array: np.ndarray | None = field(compare=False, default=None, repr=False)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Read samples inside the source, shape (n_rows, stop - start)."""
        if self.array is not None:
            return self.array[:, start:stop]
        if start == stop:
            return np.zeros((self.n_rows, 0), np.float32)
        message = f"{self.label} is cut off or holds NaN. Export or download it again."
        try:
            with _SequentialSoundFile(self.path) as file:
                file.seek(start)
                data = file.read(stop - start, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise ValueError(message) from error
        if len(data) != stop - start or not np.isfinite(data).all():
            raise ValueError(message)
        return data.T

    @cached_property
    def impulse_rests(self) -> np.ndarray:
        """For each row of an array, its resting value if it holds impulses, or else NaN.

        Impulses, such as word onsets, are lone samples that stand out from a constant.
        """
        rests = np.full(self.n_rows, np.nan)
        for row, values in enumerate(() if self.array is None else self.array):
            rest = np.quantile(values[:: 1 + len(values) // 1000], 0.5, method="lower")
            active = values != rest
            n_active, n_adjacent = (
                np.count_nonzero(active),
                np.count_nonzero(active[1:] & active[:-1]),
            )
            if 4 * n_adjacent < n_active < len(values) / 3:
                rests[row] = rest
        return rests

    @cached_property
    def oscillates(self) -> bool:
        """Whether an array swings about zero and averages out quickly, as sound does."""
        if self.array is None or self.n_samples < 8 * _BLOCK:
            return False
        blocks = self.array[:, : self.n_samples // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
        blocks = blocks[:: 1 + len(blocks) // 4000]
        is_fast = np.mean(blocks.mean(1) ** 2) < 0.2 * np.mean(blocks**2)
        return bool(is_fast and blocks.min() < 0 and np.isnan(self.impulse_rests).all())


def array_source(values: object, label: str = "the array", *, is_time_last: bool = False) -> Source:
    """Check and copy an array of shape (n_times,) or (n_rows, n_times).

    A short array with more rows than samples is rejected as transposed, unless ``is_time_last``.
    """
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{label} must hold real numbers of shape (n_times,) or (n_bands, n_times), "
            f"got {array.dtype} of shape {array.shape}."
        )
    array = np.atleast_2d(array.ravel() if 1 in array.shape else array)
    n_rows, n_samples = array.shape
    if n_rows > MAX_BANDS or (n_samples < min(n_rows, _MIN_SAMPLES) and not is_time_last):
        raise ValueError(
            f"{label} has shape {array.shape}, but time must be the last axis, after at "
            f"most {MAX_BANDS} bands or audio channels. Transpose it."
        )
    array = np.array(array, np.result_type(array, np.float32), order="C")
    if not np.isfinite(array).all():
        raise ValueError(
            f"{label} holds NaN or infinity, first at sample "
            f"{np.isfinite(array).all(0).argmin()}. Replace those values, and mark "
            "the span as BAD in the recording."
        )
    array.flags.writeable = False
    key = (hashlib.sha1(array.data, usedforsecurity=False).hexdigest(), array.shape)
    return Source(key, label, len(array), array.shape[1], array=array)


def file_source(fname: Path, variable: str | None) -> Source:
    """Open an audio, .npy or .mat file."""
    path = fname.expanduser()
    if not path.is_file():
        raise FileNotFoundError(
            f"The stimulus {str(fname)!r} is neither a file nor a channel of the "
            "recording. Correct the name, or put the file there."
        )
    status = path.stat()
    return _open(path.resolve(), path.name, variable, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _open(path: Path, name: str, variable: str | None, *stamp: int) -> Source:
    label = repr(name)
    suffix = Path(name).suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        values = _read_array(path, label, suffix, variable)
        # Files from MATLAB and from spreadsheets usually have time first.
        if values.ndim == 2 and values.shape[0] > values.shape[1]:
            values = values.T
        source = array_source(values, label)
        return replace(source, path=path)
    try:
        header = soundfile.info(path)
        n_samples = _count_mp3_samples(path, label) if header.format == "MP3" else header.frames
        if n_samples == _UNKNOWN_LENGTH:
            with _SequentialSoundFile(path) as file:
                n_samples = _count_samples(file)
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"{label} cannot be read as audio ({error.error_string}). Convert it to WAV or FLAC."
        ) from error
    key = (str(path), *stamp)
    return Source(key, label, header.channels, n_samples, header.samplerate, path)


def _count_samples(file: soundfile.SoundFile) -> int:
    """Decode a file to its end, and return the number of samples per channel."""
    n_samples = 0
    while n_read := len(file.read(2**20, "int16")):
        n_samples += n_read
    return n_samples


def _count_mp3_samples(path: Path, label: str) -> int:
    """Count the samples, of which libsndfile only has a guess without a Xing header."""
    content = path.read_bytes()
    with soundfile.SoundFile(stream := io.BytesIO(content)) as file:
        n_samples = _count_samples(file)
        # It reads no further than its guess.
        stopped_early = n_samples == file.frames and stream.tell() < 0.99 * len(content) - 2000
    if stopped_early and b"Xing" not in content and b"Info" not in content:
        raise ValueError(
            f"{label} is an MP3 of varying bit rate with no Xing header, so only its first "
            f"{n_samples / file.samplerate:.1f} s can be read. Convert it to WAV or FLAC."
        )
    return n_samples


def _read_array(path: Path, label: str, suffix: str, variable: str | None) -> np.ndarray:
    try:
        if suffix == ".npy":
            return np.asarray(np.load(path, allow_pickle=False))
        content = pymatreader.read_mat(path)
    except Exception as error:
        raise ValueError(
            f"{label} cannot be read as a {suffix} file of numbers ({error}). Save "
            "or download it again."
        ) from error
    signals = [k for k, v in content.items() if isinstance(v, np.ndarray) and v.size > 1]
    if variable is None and len(signals) == 1:
        variable = signals[0]
    if variable not in signals:
        raise ValueError(
            f"{label}: name the variable that holds the stimulus with variable=. "
            f"{suggest(variable, signals)}"
        )
    return np.asarray(content[variable])
