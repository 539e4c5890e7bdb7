import errno
import hashlib
import io
import os
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from mne_dnnencoder.datasets import RemoteFile, fetch, get_dataset

PAYLOAD = np.random.default_rng(0).bytes(100_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.request_headers.append(self.headers)
        if server.error_responses:
            status, headers = server.error_responses.pop(0)
            self.send_body(status, b"", headers)
        elif server.supports_ranges and (byte_range := self.headers["Range"]):
            start, size = int(byte_range[len("bytes=") : -1]), len(server.payload)
            headers = {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
            self.send_body(206, server.payload[start:], headers)
        else:
            self.send_body(200, server.payload, {})

    def send_body(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        limit = self.server.byte_limits.pop(0) if self.server.byte_limits else None
        self.wfile.write(body[:limit])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.payload, httpd.supports_ranges = PAYLOAD, True
        httpd.request_headers, httpd.error_responses, httpd.byte_limits = [], [], []
        httpd.sleep_durations = []
        monkeypatch.setattr(time, "sleep", httpd.sleep_durations.append)
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


def fetch_payload(server, directory, name="data.bin"):
    digest = f"md5:{hashlib.md5(server.payload).hexdigest()}"
    remote = RemoteFile(len(server.payload), digest, f"http://127.0.0.1:{server.server_port}/file")
    dataset = replace(get_dataset("dtu"), registry={name: remote})
    root = fetch(dataset, path=directory, verbose="error")
    assert (root / name).read_bytes() == server.payload
    return root


def get_ranges(server):
    return [headers["Range"] for headers in server.request_headers]


def test_fetch_sends_own_user_agent(server, tmp_path):
    root = fetch_payload(server, tmp_path)
    assert server.request_headers[0]["User-Agent"].startswith("mne-dnnencoder/")
    assert [path.name for path in root.iterdir()] == ["data.bin"]


@pytest.mark.parametrize("status", [429, 503])
def test_fetch_waits_for_retry_after(server, tmp_path, status):
    server.error_responses = [(status, {"Retry-After": 37}), (status, {"Retry-After": 5})]
    fetch_payload(server, tmp_path)
    assert server.sleep_durations == [37, 5]


def test_fetch_reports_persistent_rate_limit(server, tmp_path):
    server.error_responses = [(429, {"Retry-After": 1})] * 20
    with pytest.raises(OSError, match=r"data.bin could not be fetched.*429"):
        fetch_payload(server, tmp_path)


def test_fetch_resumes_as_long_as_bytes_arrive(server, tmp_path):
    server.byte_limits = [15_000] * 6
    fetch_payload(server, tmp_path)
    assert get_ranges(server) == [None, *(f"bytes={15_000 * n}-" for n in range(1, 7))]


def test_fetch_resumes_in_later_call(server, tmp_path):
    server.byte_limits = [60_000, 0, 0, 0]
    with pytest.raises(OSError, match="cut off"):
        fetch_payload(server, tmp_path)
    assert not (tmp_path / "dtu" / "data.bin").exists()
    server.request_headers.clear()
    root = fetch_payload(server, tmp_path)
    assert get_ranges(server) == ["bytes=60000-"]
    assert [path.name for path in root.iterdir()] == ["data.bin"]


def test_fetch_restarts_if_server_ignores_range(server, tmp_path):
    server.byte_limits, server.supports_ranges = [60_000], False
    fetch_payload(server, tmp_path)
    assert len(server.request_headers) == 2


@pytest.mark.parametrize("size", [500, len(PAYLOAD), len(PAYLOAD) + 1])
def test_fetch_discards_corrupt_partial_file(server, tmp_path, size):
    (tmp_path / "dtu").mkdir()
    (tmp_path / "dtu" / ".data.bin.part").write_bytes(bytes(size))
    fetch_payload(server, tmp_path)
    assert get_ranges(server)[-1] is None


def test_fetch_downloads_once_for_concurrent_calls(server, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: fetch_payload(server, tmp_path), range(3)))
    assert len(server.request_headers) == 1


def raise_disk_full(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_fetch_names_path_on_full_disk(server, tmp_path, monkeypatch):
    class FullFile(io.BytesIO):
        write = raise_disk_full

    def open_file(path, *arguments, open_path=Path.open, **options):
        return FullFile() if path.suffix == ".part" else open_path(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_file)
    with pytest.raises(OSError, match=r"data\.bin") as error:
        fetch_payload(server, tmp_path)
    assert error.value.errno == errno.ENOSPC and len(server.request_headers) == 1


def test_fetch_names_path_if_unpacking_fills_disk(server, tmp_path, monkeypatch):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.bin", PAYLOAD)
    server.payload = buffer.getvalue()
    monkeypatch.setattr(zipfile.ZipFile, "extractall", raise_disk_full)
    with pytest.raises(OSError, match="dtu") as error:
        fetch_payload(server, tmp_path, "data.zip")
    assert error.value.filename == str(tmp_path / "dtu")
