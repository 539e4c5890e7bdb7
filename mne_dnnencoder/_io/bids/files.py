"""Find the recordings of a BIDS folder, and the sidecars that each one inherits."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import mne_bids

from ..._messages import logger, suggest
from .tables import normal

DATALAD_HINT = "it is a link to a file that is not there; get it with `datalad get`"

_DATATYPES = ("eeg", "meg", "ieeg")
# BTi's recordings are folders with no extension, which mne-bids calls .pdf.
_READABLE = (".vhdr", ".edf", ".bdf", ".set", ".fif", ".ds", ".con", ".sqd", ".mefd", ".pdf", "")
_COMPRESSED = (".bdf.gz", ".edf.gz")
_COMPANIONS = (".json", ".eeg", ".vmrk", ".fdt", ".mrk", ".apr")  # .apr is a log of APEX
_MACHINE_FILES = ("crosstalk", "calibration")
_ENTITIES = {
    "sub": "subject",
    "ses": "session",
    "task": "task",
    "acq": "acquisition",
    "run": "run",
    "proc": "processing",
    "recording": "recording",
    "split": "split",
    "desc": "description",
}

type LeftOut = list[dict[str, Any]]


def parse_name(name: str) -> tuple[dict[str, str], str, str]:
    """Return a file name's entities, and its suffix and extension in lower case."""
    *pairs, last = name.split("_")
    suffix, dot, extension = last.lower().partition(".")
    entities = {key.lower(): value for key, _, value in (pair.partition("-") for pair in pairs)}
    return entities, suffix, dot + extension


def _applies(
    entities: Mapping[str, str], recording: Mapping[str, str], free: Collection[str] = ()
) -> bool:
    """Return True if a sidecar says nothing in its name that the recording does not."""
    return all(
        key in free or (key in recording and _same_label(key, value, recording[key]))
        for key, value in entities.items()
    )


def _same_label(key: str, one: str, other: str) -> bool:
    return normal(one) == normal(other) if key == "run" else one.lower() == other.lower()


@dataclass(frozen=True)
class DataFile:
    """A recording's file under the name that it has on disk."""

    root: Path
    file: Path

    @cached_property
    def entities(self) -> dict[str, str]:
        """The key-value pairs of its name, with the subject as its folder spells it."""
        subject = self.file.relative_to(self.root).parts[0][len("sub-") :]
        return {"sub": subject} | parse_name(self.file.name)[0]

    @property
    def is_compressed(self) -> bool:
        """Whether the file is gzipped."""
        return parse_name(self.file.name)[2] in _COMPRESSED

    @cached_property
    def path(self) -> mne_bids.BIDSPath:
        """The name that BIDS asks for."""
        extension = parse_name(self.file.name)[2].removesuffix(".gz") or ".pdf"
        datatype = self.file.parent.name.lower()
        named = {_ENTITIES[key]: value for key, value in self.entities.items() if key in _ENTITIES}
        return mne_bids.BIDSPath(
            root=self.root,
            datatype=datatype,
            suffix=datatype,
            extension=extension,
            check=False,
            **named,
        )

    @cached_property
    def _nearby(self) -> list[tuple[Path, dict[str, str], str]]:
        """List the files in its folder and those above, from the general to the specific."""
        found = []
        for level in reversed(self.file.relative_to(self.root).parents):
            named = [(f, *parse_name(f.name)) for f in _visible(self.root / level)]
            found += [(f, keys, a + b) for f, keys, a, b in sorted(named, key=lambda n: len(n[1]))]
        return found

    def sidecars(self, ending: str, free: Collection[str] = (), **entities: str) -> list[Path]:
        """List the files such as "events.tsv" that apply by BIDS inheritance, the nearest last.

        They may have any value of the ``free`` entities.
        """
        found = [
            file
            for file, keys, own_ending in self._nearby
            if own_ending == ending and _applies(keys, self.entities | entities, free)
        ]
        if found and not found[-1].exists():
            raise FileNotFoundError(f"{found[-1].name} cannot be read: {DATALAD_HINT}.")
        return found

    def sidecar(self, ending: str, free: Collection[str] = ()) -> Path | None:
        """Return the nearest of `sidecars`."""
        return next(reversed(self.sidecars(ending, free)), None)


def read_json(path: Path) -> dict[str, Any]:
    """Read a sidecar."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path.name} is not a JSON object ({error}). Mend it.") from error


def report_left_out(
    entries: LeftOut,
    subject: str | None,
    file: str,
    what: str,
    reason: str,
    *,
    is_routine: bool = False,
) -> None:
    """Record something that is not read, and log a warning unless it ``is_routine``."""
    log = logger.debug if is_routine else logger.warning
    log("Left out %s of %s: %s", what, file, reason)
    entries.append({"subject": subject, "file": file, "what": what, "reason": reason})


def find_subject_directories(root: Path) -> dict[str, Path]:
    """Return each listener's folder."""
    return {f.name[len("sub-") :]: f for f in _visible(root) if _is_folder(f, "sub-")}


def find_recordings(root: Path, filters: Mapping[str, Any], left_out: LeftOut) -> list[DataFile]:
    """List the data files whose entities pass the filters, and say which cannot be read."""
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}. Give the BIDS root.")
    faults: dict[DataFile, str | None] = {}
    for subject, folder in find_subject_directories(root).items():
        own = dict(found for data in _data_folders(folder) for found in _survey(root, data))
        if not own and filters.get("subject") is None:
            reason = "the folder holds no EEG, MEG or iEEG"
            report_left_out(left_out, subject, folder.name, "the listener", reason)
        faults |= own
    files = list(faults)
    for entity, wanted in filters.items() if files else ():
        if wanted is not None:
            present = sorted({getattr(one.path, entity) for one in files} - {None})
            listed = [wanted] if isinstance(wanted, str | int) else wanted
            chosen = {match_label(entity, one, present) for one in listed}
            files = [one for one in files if getattr(one.path, entity) in chosen]
    faults |= _spare_copies([one for one in files if faults[one] is None])
    for one in files:
        if fault := faults[one]:
            report_left_out(left_out, one.path.subject, one.file.name, "the recording", fault)
    if not (sound := [one for one in files if faults[one] is None]):
        causes = "".join(f" {one.file.name}: {faults[one]}." for one in files[:3])
        raise FileNotFoundError(
            f"{root} holds no EEG, MEG or iEEG recording that can be read.{causes} Give the "
            "folder that has dataset_description.json and the sub-* folders, with their data files."
        )
    return sorted(sound, key=_order)


def match_label(entity: str, wanted: object, present: list[str]) -> str:
    """Find a label that may come with its prefix, in another case or without zeros."""
    bare = re.sub(r"(?i)^(sub|ses|task|run|acq|proc)-", "", str(wanted).strip())
    alike = [bare] if bare in present else [one for one in present if normal(one) == normal(bare)]
    if len(alike) != 1:
        raise ValueError(f"There is no {entity} {wanted!r}. {suggest(bare, present)}")
    return alike[0]


def _order(one: DataFile) -> tuple[str, str, str, str]:
    path = one.path
    return path.subject, path.session or "", path.task or "", (path.run or "").zfill(9)


def _visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]


def _is_folder(path: Path, prefix: str) -> bool:
    return path.name.lower().startswith(prefix) and path.is_dir()


def _data_folders(folder: Path) -> Iterator[Path]:
    for entry in _visible(folder):
        if _is_folder(entry, "ses-"):
            yield from _data_folders(entry)
        elif entry.name.lower() in _DATATYPES and entry.is_dir():
            yield entry


def _survey(root: Path, folder: Path) -> Iterator[tuple[DataFile, str | None]]:
    """Return each recording that a folder holds or speaks of, with why it cannot be read."""
    recordings, traces = [], []
    for file in _visible(folder):
        entities, suffix, extension = parse_name(file.name)
        if entities.get("acq", "").lower() in _MACHINE_FILES:
            continue
        if suffix in _DATATYPES and extension not in _COMPANIONS:
            recordings.append(entities)
            if not file.exists():
                yield DataFile(root, file), DATALAD_HINT
            elif extension not in _READABLE + _COMPRESSED:
                yield DataFile(root, file), f"mne-bids reads no {extension} files; convert it"
            elif normal(entities.get("split", 1)) == "1":
                yield DataFile(root, file), None
        elif suffix in (*_DATATYPES, "events"):
            traces.append((entities, file))
    for entities, file in traces:
        if not any(_applies(entities, recording) for recording in recordings):
            recordings.append(entities)
            yield DataFile(root, file), "its data file (such as .vhdr, .edf or .fif) is missing"


def _spare_copies(files: list[DataFile]) -> dict[DataFile, str]:
    """Of several versions or formats of one recording, mark all but the least processed."""
    copies = defaultdict(list)
    for one in files:
        same = {k: v for k, v in one.entities.items() if k not in ("proc", "desc", "split")}
        copies[one.file.parent, *sorted(same.items())].append(one)
    spare = {}
    for versions in copies.values():
        kept, *others = sorted(versions, key=lambda one: len({"proc", "desc"} & {*one.entities}))
        for one in others:
            label = one.path.processing
            choice = f"; pass processing={label!r} to read this one" if label else ""
            spare[one] = f"it is another copy of {kept.file.name}{choice}"
    return spare
