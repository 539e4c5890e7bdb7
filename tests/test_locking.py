import errno
import os
import subprocess
import sys

import pytest

from mne_dnnencoder._locking import acquire_file_lock

fcntl = pytest.importorskip("fcntl")


def disable_flock(monkeypatch, code):
    def raise_error(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", raise_error)


@pytest.mark.parametrize("code", [None, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_acquire_file_lock_excludes_others_until_released(tmp_path, monkeypatch, code):
    if code:
        disable_flock(monkeypatch, code)
    lock = acquire_file_lock(tmp_path / ".lock")
    with pytest.raises(TimeoutError):
        acquire_file_lock(tmp_path / ".lock")
    lock.release()
    acquire_file_lock(tmp_path / ".lock").release()
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_acquire_file_lock_reclaims_marker_of_terminated_process(tmp_path, monkeypatch):
    disable_flock(monkeypatch, errno.ENOLCK)
    script = (
        "import filelock, os, sys; lock = filelock.SoftFileLock(sys.argv[1]); "
        "lock.acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / ".lock"], check=True)
    assert (tmp_path / ".lock").exists()
    acquire_file_lock(tmp_path / ".lock").release()


def test_acquire_file_lock_reclaims_empty_file_of_native_lock(tmp_path, monkeypatch):
    acquire_file_lock(tmp_path / ".lock").release()
    os.utime(tmp_path / ".lock", (1e9, 1e9))
    disable_flock(monkeypatch, errno.ENOLCK)
    acquire_file_lock(tmp_path / ".lock").release()


def test_acquire_file_lock_propagates_other_errors(tmp_path, monkeypatch):
    disable_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        acquire_file_lock(tmp_path / ".lock")
