"""The data-set plugin protocol, and what OpenNeuro sets share."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import quote

from .._io.bids.files import read_json
from .._io.bids.recordings import BIDSRecording, PlannedTrial

_OPENNEURO = "https://s3.amazonaws.com/openneuro.org"


class RemoteFile(NamedTuple):
    """A file of a public data set."""

    size: int
    """Its length in bytes."""
    hash: str
    """Its hash with the algorithm, as in ``"sha256:..."``."""
    url: str
    """Its address."""


class Dataset(Protocol):
    """What you write so that a data set can be fetched and read by its name.

    It says where the set's files are, and how its events give trials. A set that is not BIDS has
    no ``task`` and no :meth:`plan`, but a method ``read(root)`` that returns
    :class:`~mne_dnnencoder.Trials`. It gets those options of
    :func:`~mne_dnnencoder.read_trials` that it names as keywords, such as ``subjects``.

    A BIDS set may also have ``skipped_tasks``, the lower-case labels of tasks without speech, and a
    method ``prepare(recording)`` that corrects channel types and positions. Unlike :meth:`plan`,
    these also apply when the user gives layout options.

    Attributes
    ----------
    name : str
        The name of its folder.
    license, citation : str
        Shown when it is fetched.
    task : str | None
        The task to read, if the set has others.
    registry : dict of RemoteFile
        By relative path; empty for a set that cannot be fetched. Files outside the
        ``sub-*`` folders are fetched for any choice of subjects. Archives are unpacked.
    """

    name: str
    license: str
    citation: str
    task: str | None
    registry: Mapping[str, RemoteFile]

    def recognises(self, root: Path) -> bool:
        """Tell whether a folder is this set.

        Parameters
        ----------
        root : Path
            The folder.

        Returns
        -------
        recognised : bool
            False for any other set.
        """

    def plan(self, recording: BIDSRecording) -> list[PlannedTrial]:
        """Describe a recording's trials, and mend its montage if need be.

        Parameters
        ----------
        recording : BIDSRecording
            The recording with its events.

        Returns
        -------
        trials : list of PlannedTrial
            In the order of the recording.
        """


@dataclass(frozen=True, repr=False)
class OpenNeuroSet:
    """A set that is known by the DOI in its description."""

    name: str
    citation: str
    registry: Mapping[str, RemoteFile]
    task: str | None = None
    license: str = "CC0"

    def recognises(self, root: Path) -> bool:
        """Look for the accession number in the DOI."""
        path = root / "dataset_description.json"
        return path.is_file() and f"openneuro.{self.name}" in str(read_json(path).get("DatasetDOI"))

    def __repr__(self) -> str:
        return f"<Dataset | {self.name}, {self.license}. Cite: {self.citation}>"


def shipped_registry(name: str) -> dict[str, RemoteFile]:
    """Read the sizes, hashes and version ids of the files that we use of a set."""
    text = (resources.files(__package__) / "registries" / f"{name}.tsv").read_text()
    return {
        path: RemoteFile(
            int(size), digest, f"{_OPENNEURO}/{name}/{quote(path)}?versionId={version}"
        )
        for path, size, digest, version in csv.reader(text.splitlines(), delimiter="\t")
    }
