"""Open a recording through mne-bids, with the sidecars that it really inherits."""

import glob
import shutil
import tempfile
import warnings
import weakref
from pathlib import Path

import mne
import mne_bids

from .compressed import GzipRaw, decompress_recording
from .files import DataFile, parse_name

# mne-bids converts rows to annotations in quadratic time, so it is not shown larger tables.
_MAX_EVENTS_BYTES = 200_000


def open_raw(data: DataFile) -> mne.io.BaseRaw:
    """Open a recording without loading it."""
    channels = data.sidecar("channels.tsv")
    positions = [data.sidecar(name, ["space"]) for name in ("electrodes.tsv", "coordsystem.json")]
    description = data.sidecar(f"{data.path.datatype}.json")
    events = data.sidecar("events.tsv")
    try:
        if (
            data.file == data.path.fpath
            and (events is None or events.stat().st_size <= _MAX_EVENTS_BYTES)
            and glob.escape(str(data.root)) == str(data.root)
            and all(file.suffix.islower() for file in positions if file)
            and channels == data.path.find_matching_sidecar("channels", ".tsv", on_error="ignore")
        ):
            return _read_raw(data.path)
    except Exception:  # mne-bids may have failed on a table that this package parses itself
        pass
    links = {
        file.name: file
        for file in data.file.parent.iterdir()
        if not parse_name(file.name)[2].startswith((".tsv", ".json"))
    }
    links |= {file.stem + file.suffix.lower(): file for file in links.values()}
    decompressed = decompress_recording(data.file) if data.is_compressed else None
    links[data.path.basename] = decompressed.path if decompressed else data.file
    links |= {file.stem + file.suffix.lower(): file for file in positions if file}
    for file in filter(None, (channels, description)):
        _, suffix, extension = parse_name(file.name)
        links[data.path.copy().update(suffix=suffix, extension=extension).basename] = file
    raw = _read_linked_raw(data, links)
    return GzipRaw(data.file, raw) if decompressed else raw


def _read_linked_raw(data: DataFile, links: dict[str, Path]) -> mne.io.BaseRaw:
    """Read from a temporary BIDS root that holds only ``links``, under their standard names."""
    root = tempfile.mkdtemp(prefix="mne_dnnencoder-")
    path = data.path.copy().update(root=root)
    try:
        path.directory.mkdir(parents=True)
        for name, file in links.items():
            entities, suffix, _ = parse_name(name)
            is_other_recording = suffix == path.datatype and any(
                value.lower() != data.entities.get(key, "").lower()
                for key, value in entities.items()
                if key != "split"
            )
            _link_file(path.directory / name, file, is_required=not is_other_recording)
        raw = _read_raw(path)
    except Exception as error:
        shutil.rmtree(root, ignore_errors=True)
        cause = str(error).replace(root, str(data.root))
        raise ValueError(
            f"mne-bids cannot read {data.file.name} ({cause}). Check that its files are all "
            "there (`datalad get` fetches them) and whole, and run the BIDS validator."
        ) from error
    # Copies of the Raw may outlive the links. Some of MNE's readers keep further paths to them.
    originals = {path.directory / name: file for name, file in links.items()}
    raw.filenames = [_get_original_path(Path(name), originals) for name in raw.filenames]
    weakref.finalize(raw, shutil.rmtree, root, ignore_errors=True)
    return raw


def _link_file(link: Path, file: Path, is_required: bool) -> None:
    """Create a symbolic link; or a hard link or a copy, where that needs a privilege (Windows)."""
    if link.exists(follow_symlinks=False):  # the file system ignores letter case
        return
    try:
        link.symlink_to(file)
    except OSError:
        if not (is_required and file.exists()):
            return
        try:
            link.hardlink_to(file.resolve())
        except OSError:
            (shutil.copytree if file.is_dir() else shutil.copyfile)(file, link)


def _get_original_path(path: Path, originals: dict[Path, Path]) -> Path:
    for link, file in originals.items():
        for directory in (link.parent, link.parent.resolve()):
            if path.is_relative_to(directory / link.name):
                return file / path.relative_to(directory / link.name)
    return path.resolve()


def _read_raw(path: mne_bids.BIDSPath) -> mne.io.BaseRaw:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Input line .* contained no data")  # blank rows
        return mne_bids.read_raw_bids(path, verbose="error")
