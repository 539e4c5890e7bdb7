"""Versioned files of arrays and JSON, written whole or not at all, with no pickle."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 3

type PathLike = str | os.PathLike[str]

# What describes the sensors. All else in an Info may tell who was recorded, when or by whom.
_SENSOR_FIELDS = {
    *("chs", "ch_names", "nchan", "bads", "projs", "comps", "custom_ref_applied"),
    *("sfreq", "highpass", "lowpass", "line_freq"),
    *("dig", "dev_head_t", "ctf_head_t", "dev_ctf_t", "kit_system_id", "gantry_angle"),
}


def impersonal(info: dict[str, Any]) -> dict[str, Any]:
    """Blank all fields of ``Info.to_json_dict()`` that do not describe the sensors."""
    return {
        name: value if name in _SENSOR_FIELDS else [] if isinstance(value, list) else None
        for name, value in info.items()
    }


def check_target(fname: PathLike, overwrite: bool) -> Path:
    """Refuse a file name that cannot or must not be written."""
    path = Path(fname).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file name.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it.")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, with the same ending, that is moved to ``path``."""
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        # A failed write names no file, and a failed open names the temporary one.
        if error.filename is not None and str(error.filename) != str(temporary):
            raise
        if error.errno is None:
            raise OSError(f"Cannot write {path}: {error}") from error
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_file(fname: PathLike, kind: str, content: Any, *, overwrite: bool = False) -> None:
    """Write nested dicts and lists of JSON values and arrays as one npz archive."""
    path = check_target(fname, overwrite)
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, range):
            return list(value)
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{value!r} cannot be saved. Use numbers, text or arrays.")
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return {"__array__": key}

    header = {"kind": kind, "format_version": FORMAT_VERSION, "content": content}
    text = json.dumps(header, default=set_aside).encode()
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text, np.uint8), **arrays)


def read_file(fname: PathLike, kind: str) -> dict[str, Any]:
    """Read what `write_file` wrote, in today's format; refuse other kinds and later formats."""
    path = Path(fname).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check the name.")
    with path.open("rb") as file:
        try:
            header = _read_header(zipfile.ZipFile(file))
            found, version = header["kind"], int(header["format_version"])
            content = dict(header["content"])
            for older in range(version, FORMAT_VERSION):
                content = _MIGRATIONS[older](content)
        except Exception as error:  # a damaged byte can trip any part of the parsers
            raise ValueError(
                f"{path} is not a whole mne_dnnencoder {kind} file: it is cut off, damaged "
                "or from another program. Copy it again, or save it anew."
            ) from error
    if found != kind:
        raise ValueError(
            f"{path} holds a saved {found}, but a saved {kind} was expected. "
            f"Use read_{str(found).replace('-', '_')}."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade mne_dnnencoder."
        )
    return content


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    def entry(name: str) -> np.ndarray:
        # Reading an entry whole has its checksum verified.
        return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

    return json.loads(
        entry("header").tobytes(),
        object_hook=lambda d: entry(d["__array__"]) if "__array__" in d else d,
    )


def _from_format_1(content: Any) -> Any:
    """Rewrite each model in a file of format 1, which held built-in models only."""
    if isinstance(content, list):
        return [_from_format_1(part) for part in content]
    if not isinstance(content, dict):
        return content
    if set(content) != {"class", "parameters", "plugins", "learned"}:
        return {name: _from_format_1(part) for name, part in content.items()}
    parameters = {
        name: {"__tuple__": value} if isinstance(value, list) else value
        for name, value in content["parameters"].items()
    } | {name: {"__plugin__": plugin} for name, plugin in content["plugins"].items()}
    learned = dict(content["learned"])
    if "info_" in learned:
        learned["info_"] = {"__info__": impersonal(learned["info_"]["__info__"])}
    return {
        "class": content["class"],
        "module": "mne_dnnencoder",
        "parameters": parameters,
        "learned": learned,
    }


def _migrate_format_2(content: Any) -> Any:
    """Add the encoder parameters and decoder attributes that are new in format 3."""
    if isinstance(content, list):
        return [_migrate_format_2(part) for part in content]
    if not isinstance(content, dict):
        return content
    content = {name: _migrate_format_2(part) for name, part in content.items()}
    if set(content) == {"eeg", "speech", "cross", "energies", "count"}:  # Sums from partial_fit
        content["rival_speech"] = content["speech"]
        del content["energies"]
    if set(content) == {"class", "module", "parameters", "learned"}:
        if content["class"] in ("EncoderTRF", "EncoderDNN"):
            content["parameters"]["margin"] = 0.0
        attributes = content["parameters"] | content["learned"]
        if {"pattern_data_", "l_freq", "h_freq"} <= set(attributes):
            content["learned"] |= {
                "l_freq_": attributes["l_freq"],
                "h_freq_": attributes["h_freq"],
                "data_cutoffs_": {"__tuple__": [None, None]},
                "cleanings_": {},
                "has_bad_channels_": False,
            }
    return content


# Each step brings the content of a file from that format to the next.
_MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: _from_format_1, 2: _migrate_format_2}
