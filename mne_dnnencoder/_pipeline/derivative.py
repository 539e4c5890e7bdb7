"""A run's output folder, which is a BIDS derivative."""

import json
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mne
import pandas as pd
from filelock import BaseFileLock, Timeout

from .._evaluation.results import CrossValidation
from .._io.bids.files import read_json
from .._io.bids.tables import write_table
from .._locking import acquire_file_lock
from .._report.page import figure_names
from .._report.section import Section
from .._storage import PathLike, replacing
from .settings import Settings

_NAME = "mne_dnnencoder"
_PACKAGES = ("mne-dnnencoder", "mne", "mne-bids", "numpy", "scipy", "tensorflow", "keras")
# What file managers leave behind, and our own lock.
_NOBODYS = (".DS_Store", "._*", "Thumbs.db", "desktop.ini", ".directory", ".lock")
# BIDS has no names yet for models, Evoked files and score tables.
_NOT_BIDS = ("*.npz", "*_ave.fif", "*_table.tsv", "*.html", "settings.json", "figures")
_README = """\
Speech encoding and attention decoding, computed with mne_dnnencoder.

report.html            Figures, tables, the methods and what to cite. Start here.
figures/               Each of the report's figures as a vector file.
settings.json          All settings, seeds and package versions.
*.npz                  Models; open them with mne_dnnencoder.read_encoder, read_decoder
                       and read_cross_validation.
*_ave.fif              Click responses, kernels and patterns; open them with mne.read_evokeds.
desc-*_table.tsv       Trials, what was left out, scores, tests and decisions.
"""


class Derivative:
    """Writes results, and never over anything that another program made."""

    def __init__(self, folder: PathLike, overwrite: bool, authors: list[str] | None = None) -> None:
        self.folder, self.overwrite, self.authors = Path(folder).expanduser(), overwrite, authors
        self.report, self.record = (self.folder / "report.html", self.folder / "settings.json")
        self.description = self.folder / "dataset_description.json"
        self.cache, self.figures = self.folder / ".cache", self.folder / "figures"
        self.written: list[str] = []
        self._lock: BaseFileLock | None = None
        self._check_folder()

    def _check_folder(self) -> dict[str, Any]:
        """Refuse a folder that is not ours to write to, and give its description."""
        content = read_json(self.description) if self.description.is_file() else {}
        is_ours = any(maker.get("Name") == _NAME for maker in content.get("GeneratedBy", []))
        files = (path for path in self.folder.glob("*") if not any(map(path.match, _NOBODYS)))
        if not is_ours and (self.folder.is_file() or any(files)):
            raise FileExistsError(
                f"{self.folder} holds files that are not from a run. Give a new folder."
            )
        if self.report.exists() and not self.overwrite:
            raise FileExistsError(
                f"{self.folder} holds a finished run. Give a new folder, or --overwrite."
            )
        return content

    def begin(self) -> None:
        """Claim the folder until `close`. A run that is stopped can go on in it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock_path = self.folder / ".lock"
        try:
            self._lock = self._lock or acquire_file_lock(lock_path)
        except Timeout:
            raise FileExistsError(
                f"Another run is writing to {self.folder}. Wait for it, or give a new folder. "
                f"If that run has crashed on another machine, delete {lock_path}."
            ) from None
        self._describe(self._check_folder())  # another run may have finished meanwhile
        if not any(self.folder.glob("README*")):
            _write_text(self.folder / "README", _README)
        ignored = self.folder / ".bidsignore"
        lines = ignored.read_text("utf-8").splitlines() if ignored.exists() else []
        _write_text(ignored, "\n".join(dict.fromkeys([*lines, *_NOT_BIDS])) + "\n")

    def close(self) -> None:
        """Let other runs in."""
        if self._lock is not None:
            self._lock.release(force=True)
            self._lock = None

    def _describe(self, earlier: dict[str, Any]) -> None:
        """Write the description, and keep what the user has added to an earlier one."""
        content: dict[str, Any] = {
            "Name": "Speech encoding and attention decoding",
            "BIDSVersion": "1.9.0",
            "DatasetType": "derivative",
        } | earlier
        others = [maker for maker in content.get("GeneratedBy", []) if maker.get("Name") != _NAME]
        content["GeneratedBy"] = [{"Name": _NAME, "Version": version("mne-dnnencoder")}, *others]
        if self.authors:
            content["Authors"] = self.authors
        elif "[Unspecified1]" in content.get("Authors", []):
            del content["Authors"]
        _write_text(self.description, json.dumps(content, indent=4, ensure_ascii=False))

    def write(self, settings: Settings, sections: Sequence[Section]) -> None:
        """Write all but the report, and remove what only an earlier run wrote."""
        earlier = []
        with suppress(FileNotFoundError, ValueError):  # a damaged list must not cost the results
            earlier = read_json(self.record).get("files", [])
        self.report.unlink(missing_ok=True)  # it must not outlast the results that it shows
        files = _collect_files(sections)
        for name, value in files.items():
            if isinstance(value, pd.DataFrame):
                write_table(value, self._path(name))
            elif hasattr(value, "save"):
                value.save(self._path(name), overwrite=True)
            else:
                self._write_evokeds(name, value)
        self.written += [f"figures/{name}" for name in figure_names(sections).values()]
        for name in set(earlier) - set(self.written):
            if (path := (self.folder / name).resolve()).is_relative_to(self.folder.resolve()):
                path.unlink(missing_ok=True)
        versions = {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES}
        content: dict[str, Any] = {
            "settings": asdict(settings),
            "versions": versions,
            "files": self.written,
        }
        if isinstance(cv := files.get("cross_validation.npz"), CrossValidation):
            content["seeds"] = [[m.get_params().get("rng") for m in own] for own in cv.fold_models]
        _write_text(self.record, json.dumps(content, indent=2))

    def _path(self, name: str) -> Path:
        self.written.append(name)
        (self.folder / name).parent.mkdir(exist_ok=True)
        return self.folder / name

    def _write_evokeds(self, name: str, evokeds: Iterable[mne.Evoked]) -> None:
        evokeds = [evoked.copy() for evoked in evokeds]
        # A FIF file has one description for all its Evokeds.
        joint = {
            e.comment: json.loads(e.info["description"] or "{}")
            for e in evokeds
            if e.comment != "pattern"
        }
        for evoked in evokeds:
            evoked.info["description"] = json.dumps(joint)
        with replacing(self._path(name)) as temporary:
            mne.write_evokeds(temporary, evokeds, verbose="error")


def _collect_files(sections: Sequence[Section]) -> dict[str, Any]:
    """Return all files and non-empty tables, under names that differ in more than letter case.

    A repeated name gets a number in its last entity, as in ``desc-tracking2_table.tsv``.
    """
    files: dict[str, Any] = {}
    used_names: set[str] = set()
    for section in sections:
        tables = {f"desc-{k}_table.tsv": table for k, table in section.tables.items() if len(table)}
        for name, value in (section.files | tables).items():
            unique_name, index = name, 1
            while unique_name.casefold() in used_names:
                index += 1
                unique_name = re.sub(r"(?=(_[a-z]+)?\.\w+$)", str(index), name, count=1)
            used_names.add(unique_name.casefold())
            files[unique_name] = value
    return files


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
