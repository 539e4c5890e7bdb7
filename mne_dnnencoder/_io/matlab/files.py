"""Find each listener's MATLAB file, and the participants.tsv beside them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._messages import check_choice
from ..bids.files import match_label
from ..bids.tables import Table

type Subjects = str | int | Sequence[str | int] | None


class MatlabFile(NamedTuple):
    """A file whose name matches a layout's pattern."""

    path: Path
    subject: str  # the digits in its name; empty for a file that all listeners share
    processing: str  # the rest of its name, such as "pre" in pre_dataSub1.mat

    @property
    def number(self) -> int:
        """The listener's number, or -1 for a shared file."""
        return int(self.subject or -1)


def match_files(directory: Path, pattern: str) -> list[MatlabFile]:
    """List the matching files of a directory, by listener number.

    ``pattern`` has a group "subject", and may have the groups "prefix" and "suffix".
    """
    files = []
    for path in sorted(directory.glob("[!.]*")):
        if match := re.fullmatch(pattern, path.name, re.IGNORECASE):
            groups = match.groupdict("")
            processing = "_".join(filter(None, (groups.get("prefix"), groups.get("suffix"))))
            files.append(MatlabFile(path, groups["subject"], processing))
    return sorted(files, key=lambda file: file.number)


def find_files(root: Path, pattern: str) -> list[MatlabFile]:
    """List the listeners' files in ``root``, or else in its only subdirectory that has any."""
    if not root.is_dir() or any(path.is_dir() for path in root.glob("sub-*")):
        return []
    if files := match_files(root, pattern):
        return files
    studies = {
        directory.name: files
        for directory in sorted(root.glob("[!.]*/"))
        if (files := match_files(directory, pattern))
    }
    if len(studies) > 1:
        raise FileExistsError(
            f"{root} holds several studies, in {list(studies)}. Pass one of them."
        )
    return next(iter(studies.values()), [])


def select_files(
    files: Sequence[MatlabFile], subjects: Subjects, processing: str | None
) -> tuple[list[MatlabFile], list[MatlabFile]]:
    """Return one file for each requested listener, and those listeners' other versions."""
    if subjects is not None:
        labels = list({file.number: file.subject for file in files}.values())
        numbers = {
            int(match_label("subject", label, labels)) for label in np.ravel(subjects).tolist()
        }
        files = [file for file in files if file.number in numbers]
    versions = sorted({file.processing for file in files})
    if processing is not None:
        check_choice("processing", processing, versions)
    elif len({file.number for file in files}) < len(files):
        if "" not in versions:
            raise ValueError(
                f"{files[0].path.parent} has several versions of the listeners' files: {versions}. "
                f"Select one, as in processing={versions[0]!r} (--processing on the command line)."
            )
        processing = ""
    selected = [file for file in files if processing in (None, file.processing)]
    for number, n_files in Counter(file.number for file in selected).items():
        if n_files > 1:
            names = [file.path.name for file in selected if file.number == number]
            raise ValueError(f"{names} are all files of listener {number}. Keep one of them.")
    return selected, [file for file in files if file not in selected]


def read_participants(directory: Path, numbers: set[int]) -> dict[int, dict[str, Any]]:
    """Return the rows of a participants.tsv in or above ``directory``, by listener number."""
    paths = [parent / "participants.tsv" for parent in (directory, directory.parent)]
    if not (path := next((path for path in paths if path.is_file()), None)):
        return {}
    table = Table(path, "participant_id")
    digits = table.text("participant_id").str.extract(r"(\d+)\D*$")[0].dropna().astype(int)
    if (duplicates := digits[digits.duplicated()]).size:
        raise ValueError(
            f"participants.tsv lists listener {duplicates.iloc[0]} twice. Keep one row."
        )
    lines = {line: number for line, number in digits.items() if number in numbers}
    values = table.values(lines).drop(columns="participant_id", errors="ignore")
    return {number: values.loc[line].to_dict() for line, number in lines.items()}
