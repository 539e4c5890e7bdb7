"""Download public data sets into the data directory."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import mne

from .._io.bids.files import match_label
from .._locking import acquire_file_lock
from .._messages import Verbose, logger, progress, warn
from .._plugins import get_plugin
from .._storage import PathLike
from ._archives import SUFFIXES, is_unpacked, unpack
from ._dataset import Dataset, RemoteFile
from ._download import create_session, download_file, get_file_size, matches_registry


def get_dataset(name: str | Dataset) -> Dataset:
    """Look up a public set's ``license``, ``citation`` and files before fetching it.

    Parameters
    ----------
    name : str | Dataset
        Such as "ds003516".

    Returns
    -------
    dataset : Dataset
        The plugin.

    See Also
    --------
    fetch : Download the set.

    Examples
    --------
    >>> dnn.datasets.get_dataset("ds003516").license
    'CC0'
    """
    return get_plugin("datasets", name)


def data_path(name: str | Dataset, path: PathLike | None = None) -> Path:
    """Tell where :func:`fetch` keeps a set, without fetching it.

    Parameters
    ----------
    name : str | Dataset
        The set.
    path : path-like | None
        The data folder. By default MNE's setting ``MNE_DATASETS_DNNENCODER_PATH``, or
        else ``MNE_DATA``, or else ``~/mne_data``.

    Returns
    -------
    root : Path
        The set's folder within it.
    """
    configured = mne.get_config("MNE_DATASETS_DNNENCODER_PATH") or mne.get_config("MNE_DATA")
    return Path(path or configured or "~/mne_data").expanduser() / get_dataset(name).name


def fetch(
    name: str | Dataset,
    subjects: str | int | Sequence[str | int] | None = None,
    *,
    path: PathLike | None = None,
    mirror: str | None = None,
    verbose: Verbose = None,
) -> Path:
    """Download a public data set, or the part that some subjects need.

    Every file is checked against its hash. Files that are already there need no network.
    One that was changed is set aside under another name, never overwritten. Zip and tar
    archives are unpacked, and may then be deleted. A download that was cut off is resumed,
    also by a later call, and a server's ``Retry-After`` is honoured for up to 15 minutes.

    Parameters
    ----------
    name : str | Dataset
        "ds003516", "ds004015", "ds006434", "dtu", or another data-set plugin.
    subjects : str | list of str | None
        By default all. A set that is one archive comes whole.
    path : path-like | None
        The data folder; see :func:`data_path`.
    mirror : str | None
        An address that serves each file as ``<mirror>/<name>/<relative path>``.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    root : Path
        The set's folder, for :func:`~mne_dnnencoder.read_trials`.

    See Also
    --------
    data_path : Where the set is kept.
    get_dataset : Its licence, citation and size.

    Examples
    --------
    >>> trials = dnn.read_trials(dnn.datasets.fetch("ds003516", subjects="003"))  # doctest: +SKIP
    """
    dataset = get_dataset(name)
    files, root = _select_files(dataset, subjects), data_path(dataset, path)
    with mne.use_log_level(verbose):
        logger.info(
            "%s is under %s. Please cite: %s", dataset.name, dataset.license, dataset.citation
        )
        archives = [name for name in files if name.lower().endswith(SUFFIXES)]
        done = [name for name in archives if is_unpacked(root / name, files[name].hash)]
        missing = {
            relative: remote
            for relative, remote in progress(files.items(), "Checking files")
            if relative not in done and not matches_registry(root / relative, remote)
        }
        if missing:
            with _lock_directory(root):
                _download_files(dataset.name, missing, root, mirror)
        for relative in (name for name in archives if name not in done):
            unpack(root / relative, files[relative].hash)
    return root


@contextmanager
def _lock_directory(root: Path) -> Iterator[None]:
    """Keep other processes from appending to the same partial files."""
    path = root / ".download.lock"
    try:
        lock = acquire_file_lock(path)
    except TimeoutError:
        logger.warning("Waiting for another download. If none is running, delete %s.", path)
        lock = acquire_file_lock(path, timeout=-1)
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows, the release removes it
            path.unlink()
        lock.release()


def _download_files(
    name: str, files: dict[str, RemoteFile], root: Path, mirror: str | None
) -> None:
    size = sum(
        max(remote.size - get_file_size(_get_partial_path(root / relative)), 0)
        for relative, remote in files.items()
    )
    if (free := shutil.disk_usage(root).free) < size:
        raise OSError(
            f"{name} needs {size / 1e9:.1f} GB but {root} has {free / 1e9:.1f} GB free. Choose "
            "fewer subjects, or another path."
        )
    logger.info("Fetching %d files, %.1f MB, to %s", len(files), size / 1e6, root)
    with create_session() as session:
        for relative, remote in files.items():
            target = root / relative
            if matches_registry(target, remote):  # another process fetched it meanwhile
                continue
            if mirror is not None:
                remote = remote._replace(url=f"{mirror.rstrip('/')}/{name}/{quote(relative)}")
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                download_file(session, remote, _get_partial_path(target))
            except (OSError, ValueError) as error:
                if code := getattr(error, "errno", None):  # of the file system, such as ENOSPC
                    raise OSError(code, os.strerror(code), str(target)) from error
                raise OSError(
                    f"{relative} could not be fetched from {remote.url}: {error}. What arrived is "
                    "kept, so try again later, or give a mirror."
                ) from error
            _install_file(_get_partial_path(target), target)


def _get_partial_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.part")


def _install_file(source: Path, target: Path) -> None:
    """Move a verified download into place, and keep a differing ``target`` under another name."""
    source.chmod(target.parent.stat().st_mode & 0o666)  # for colleagues in a shared directory
    if os.path.lexists(target):
        backup = target.rename(target.with_name(f".{target.name}.{uuid.uuid4().hex[:6]}"))
        warn(f"{target} differed from the published file, and is kept as {backup}.")
    source.replace(target)


def _select_files(dataset: Dataset, subjects: Any) -> dict[str, RemoteFile]:
    if not dataset.registry:
        raise ValueError(f"{dataset.name} cannot be fetched. Get it from its authors.")
    owners = {}
    for relative in dataset.registry:
        parts = PurePosixPath(relative.replace("\\", "/")).parts
        if ".." in parts or parts[0] == "/" or ":" in parts[0]:
            raise ValueError(f"The registry of {dataset.name} points outside it: {relative!r}.")
        owners[relative] = parts[0][4:] if parts[0].startswith("sub-") and parts[1:] else None
    present = sorted({owner for owner in owners.values() if owner})
    listed = [subjects] if isinstance(subjects, str | int) else subjects
    selected = (
        present
        if subjects is None or not present
        else [match_label("subject", s, present) for s in listed]
    )
    return {k: v for k, v in dataset.registry.items() if owners[k] in (None, *selected)}
