"""Gzipped recordings and NPZ audio, decompressed on demand so that memory and disk stay bounded."""

import gzip
import io
import shutil
import tempfile
import weakref
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..._stimuli.sources import Source

ARCHIVE_SUFFIXES = (".npz", ".npz.gz")


class _DecompressedFile:
    """A temporary copy of a gzipped recording, deleted together with this object."""

    def __init__(self, path: Path, name: str) -> None:
        directory = tempfile.mkdtemp(prefix="mne_dnnencoder-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self.path = Path(directory, name[: -len(".gz")].lower())
        try:
            with gzip.open(path) as source, self.path.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{name} cannot be decompressed ({error}). Fetch it again.") from error


@lru_cache(maxsize=2)
def _decompress_cached(path: Path, name: str, *file_stamp: int) -> _DecompressedFile:
    return _DecompressedFile(path, name)


def decompress_recording(path: Path) -> _DecompressedFile:
    """Return a temporary decompressed copy of ``path``. The last two copies are cached."""
    status = path.stat()
    return _decompress_cached(path.resolve(), path.name, status.st_size, status.st_mtime_ns)


class GzipRaw(mne.io.BaseRaw):
    """A Raw that reads a gzipped EDF or BDF file, with the Info and annotations of ``template``."""

    def __init__(self, path: Path, template: mne.io.BaseRaw) -> None:
        info = template.info.copy()
        for channel in info["chs"]:  # MNE's own reader calibrates the samples
            channel["cal"] = channel["range"] = 1.0
        super().__init__(
            info,
            last_samps=[template.n_times - 1],
            filenames=[path],
            raw_extras=[{"path": path}],
            verbose="error",
        )
        self.set_annotations(template.annotations, verbose="error")

    def _read_segment_file(
        self, data: np.ndarray, idx: Any, fi: int, start: int, stop: int, cals: Any, mult: Any
    ) -> None:
        file = decompress_recording(self._raw_extras[fi]["path"])
        raw = mne.io.read_raw(file.path, verbose="error")
        samples = raw.get_data(np.arange(raw.info["nchan"])[idx], start, stop, verbose="error")
        data[:] = samples if mult is None else mult @ samples


class ArchiveSource(Source):
    """Audio in an NPZ file with the arrays ``audio`` and ``fs``."""

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the samples from ``start`` to ``stop``, shape (n_channels, stop - start)."""
        return _load_archive(*self.key)[0][:, start:stop]


def open_archive(path: Path) -> ArchiveSource:
    """Open an NPZ file of audio, which may be gzipped, without keeping its samples."""
    status = path.stat()
    return _describe_archive(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _describe_archive(path: Path, *file_stamp: int) -> ArchiveSource:
    key = (str(path), *file_stamp)
    audio, sfreq = _load_archive(*key)
    return ArchiveSource(key, repr(path.name), len(audio), audio.shape[1], sfreq, path)


@lru_cache(maxsize=2)
def _load_archive(fname: str, *file_stamp: int) -> tuple[np.ndarray, float]:
    """Return the audio, shape (n_channels, n_samples), and its sampling rate."""
    path = Path(fname)
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            audio, sfreq = np.atleast_2d(arrays["audio"]), float(arrays["fs"].item())
        if audio.dtype.kind == "i":  # integer PCM
            audio = audio / -np.float32(np.iinfo(audio.dtype).min)
        audio = np.asarray_chkfinite(audio, np.float32)
    except (KeyError, ValueError, EOFError, zlib.error, zipfile.BadZipFile, OSError) as error:
        raise ValueError(
            f"{path.name!r} must be an NPZ file with the numeric arrays 'audio' and 'fs' "
            f"({error}). Fetch it again, or convert it to WAV."
        ) from error
    audio.flags.writeable = False
    return (audio.T if audio.shape[0] > audio.shape[1] else audio), sfreq
