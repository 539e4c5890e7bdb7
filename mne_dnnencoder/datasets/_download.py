"""Download one file, with retries, resumption and a check of its hash."""

import logging
import time
from importlib.metadata import version
from pathlib import Path

import pooch
import requests
import urllib3
from tqdm.auto import tqdm

from .._messages import logger
from ._dataset import RemoteFile

_MAX_RETRIES = 2  # of transfers that add no bytes
_MAX_REQUEST_RETRIES = 5
_MAX_RETRY_AFTER = 900  # seconds
_TIMEOUT = 30.0  # seconds without a byte
_CHUNK_BYTES = 2**20
_RETRY_STATUSES = (429, 500, 502, 503, 504)


def create_session() -> requests.Session:
    """Create an HTTP session with our User-Agent, which retries and honours Retry-After."""
    retry = urllib3.Retry(
        total=_MAX_REQUEST_RETRIES,
        connect=_MAX_RETRIES,
        read=_MAX_RETRIES,
        other=0,
        status_forcelist=_RETRY_STATUSES,
        backoff_factor=1.0,
        retry_after_max=_MAX_RETRY_AFTER,
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers["User-Agent"] = f"mne-dnnencoder/{version('mne-dnnencoder')}"
    session.headers["Accept-Encoding"] = "identity"  # byte ranges count the encoded bytes
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session


def matches_registry(path: Path, remote: RemoteFile) -> bool:
    """Return True if ``path`` is a file with the size and hash of ``remote``."""
    algorithm, _, digest = remote.hash.lower().rpartition(":")
    return (
        path.is_file()
        and path.stat().st_size == remote.size
        and pooch.file_hash(path, algorithm or "sha256") == digest
    )


def get_file_size(path: Path) -> int:
    """Return the size in bytes, or 0 for a missing file."""
    return path.stat().st_size if path.is_file() else 0


def download_file(session: requests.Session, remote: RemoteFile, partial_path: Path) -> None:
    """Complete ``partial_path``, which may hold the start of ``remote``, and verify its hash.

    If this raises or is interrupted, the bytes that arrived are kept for the next call.
    """
    if not remote.url.lower().startswith(("http://", "https://")):  # FTP, SFTP or a DOI
        pooch.retrieve(remote.url, remote.hash, partial_path.name, partial_path.parent)
        return
    n_failures, max_size = 0, get_file_size(partial_path)
    while True:
        is_cut_off = False
        if get_file_size(partial_path) < remote.size or not partial_path.exists():
            try:
                _append_remainder(session, remote, partial_path)
            except urllib3.exceptions.HTTPError:  # raised while the body is read
                is_cut_off = True
            except requests.ConnectionError as error:
                raise ConnectionError("the server cannot be reached") from error
        if matches_registry(partial_path, remote):
            return
        if not is_cut_off:
            partial_path.unlink(missing_ok=True)
        size = get_file_size(partial_path)
        n_failures = 0 if size > max_size else n_failures + 1
        max_size = max(size, max_size)
        if n_failures > _MAX_RETRIES:
            raise OSError(
                "the download was cut off"
                if is_cut_off
                else "it arrived corrupt, with the wrong hash"
            )
        time.sleep(n_failures)


def _append_remainder(session: requests.Session, remote: RemoteFile, path: Path) -> None:
    """Request the bytes that ``path`` lacks. Start again if the server sends the whole file."""
    offset = get_file_size(path)
    headers = {"Range": f"bytes={offset}-"} if offset else {}
    with session.get(remote.url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        if offset and response.status_code == requests.codes.range_not_satisfiable:
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            offset = 0
        n_expected = remote.size - offset
        # A body of another length, such as a proxy's error page, must not be resumed.
        is_resumable = response.raw.length_remaining in (None, n_expected)
        is_quiet = not logger.isEnabledFor(logging.INFO)
        bar = tqdm(
            total=remote.size,
            initial=offset,
            unit="B",
            unit_scale=True,
            leave=False,
            delay=2,
            disable=is_quiet,
        )
        try:
            with bar, path.open("ab" if offset else "wb") as file:
                while file.tell() <= remote.size and (
                    chunk := response.raw.read1(_CHUNK_BYTES, decode_content=True)
                ):
                    file.write(chunk)
                    bar.update(len(chunk))
        except urllib3.exceptions.HTTPError:
            if not is_resumable:
                path.unlink()
            raise
