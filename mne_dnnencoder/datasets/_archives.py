"""Unpack a data set's archives beside themselves."""

import json
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from .._messages import logger
from .._storage import replacing

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_unpacked(archive: Path, digest: str) -> bool:
    """Tell whether all of an archive's files are there, so that it may have been deleted."""
    try:
        manifest = json.loads(_get_manifest_path(archive).read_text("utf-8"))
    except OSError, ValueError:
        return False
    return manifest["hash"] == digest and all(
        (archive.parent / f).is_file() for f in manifest["files"]
    )


def unpack(archive: Path, digest: str) -> None:
    """Add the files that are missing. Any that is there already stays as it is."""
    logger.info("Unpacking %s", archive.name)
    with tempfile.TemporaryDirectory(prefix=".unpack-", dir=archive.parent) as staging:
        try:
            _extract_archive(archive, staging)
        except (zipfile.BadZipFile, tarfile.TarError) as error:
            raise OSError(f"{archive.name} cannot be unpacked: {error}.") from error
        except OSError as error:
            if error.errno is None or error.filename is not None:
                raise
            # A failed write, such as on a full disk, names no path.
            raise OSError(error.errno, error.strerror, str(archive.parent)) from error
        files = [path.relative_to(staging) for path in Path(staging).rglob("*") if path.is_file()]
        for relative in files:
            if not os.path.lexists(target := archive.parent / relative):
                target.parent.mkdir(parents=True, exist_ok=True)
                Path(staging, relative).replace(target)
    with replacing(_get_manifest_path(archive)) as temporary:
        temporary.write_text(json.dumps({"hash": digest, "files": [*map(Path.as_posix, files)]}))


def _extract_archive(archive: Path, directory: str) -> None:
    """Extract all members. Neither call writes outside ``directory``."""
    if archive.name.lower().endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            _check_free_space(archive, sum(member.file_size for member in zipped.infolist()))
            zipped.extractall(directory)
    else:
        with tarfile.open(archive) as tarred:
            _check_free_space(archive, sum(member.size for member in tarred))
            tarred.extractall(directory, filter="data")


def _check_free_space(archive: Path, size: int) -> None:
    if (free := shutil.disk_usage(archive.parent).free) < size:
        raise OSError(
            f"{archive.name} unpacks to {size / 1e9:.1f} GB, but {archive.parent} has "
            f"{free / 1e9:.1f} GB free. Free some space, and fetch it again."
        )


def _get_manifest_path(archive: Path) -> Path:
    return archive.with_name(f".{archive.name}.unpacked")
