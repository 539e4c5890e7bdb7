"""A recording of a BIDS folder with its events, its listener and the files that it names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import mne
import mne_bids
import numpy as np
import pandas as pd

from ..._stimuli.stimulus import Stimulus
from .files import DataFile, LeftOut, report_left_out
from .library import StimulusLibrary
from .patterns import get_recording_fields
from .tables import Table

IMPLICIT_LINE = 0  # of the row that is added for a sound that starts with the recording
_MAX_LISTED_LABELS, _MAX_LISTED_RANGES = 5, 12


@dataclass(frozen=True)
class PlannedTrial:
    """What a data-set plugin returns to say where a trial lies and what was heard in it.

    Parameters
    ----------
    onset : float
        Seconds from the start of the recording to time zero of the streams.
    duration : float
        The length in seconds.
    streams : dict of Stimulus
        By stream name.
    metadata : dict
        Columns for the trial table.
    """

    onset: float
    duration: float
    streams: Mapping[str, Stimulus]
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class BIDSRecording:
    """What a data-set plugin receives to find the trials of one recording.

    Attributes
    ----------
    path : mne_bids.BIDSPath
        The data file.
    raw : Raw
        The recording, not loaded. A plugin may set its montage and channel types.
    events : DataFrame
        Its events.tsv, with lower-case column names, indexed by line.
    participant : dict
        The listener's row of participants.tsv, with lower-case keys.
    """

    path: mne_bids.BIDSPath
    raw: mne.io.BaseRaw
    table: Table
    participant: dict[str, Any]
    left_out: LeftOut
    data_file: DataFile | None = None  # as it is named on disk, if that may differ from path
    used_lines: set[int] = field(default_factory=set)  # of events.tsv; used or already listed
    shared_library: StimulusLibrary | None = None  # of all recordings of the data set
    assumptions: list[str] = field(default_factory=list)  # sentences for the report

    @property
    def files(self) -> DataFile:
        """The data file, which finds the sidecars that it inherits."""
        return self.data_file or DataFile(self.path.root, self.path.fpath)

    @cached_property
    def library(self) -> StimulusLibrary:
        """The stimuli of the data set."""
        return self.shared_library or StimulusLibrary(self.path.root)

    @cached_property
    def events(self) -> pd.DataFrame:
        """The events, with numbers parsed."""
        return self.table.values()

    def stimulus(self, stim_file: str, *, talker: str | None = None, **options: Any) -> Stimulus:
        """Open a file under ``stimuli/``.

        Parameters
        ----------
        stim_file : str
            Its relative path, which must stay inside the data set.
        talker : str | None
            Where the file has a talker in each channel, the speaker whose events to read.
        **options
            Those of :class:`Stimulus`. A JSON file of the same name can give the
            ``SamplingFrequency``.

        Returns
        -------
        stimulus : Stimulus
            The stream, with the words and other events of the files beside it.
        """
        fields = get_recording_fields(self.path, self.participant)
        return self.library.open_sound(stim_file, talker, fields, self.leave_out, **options)

    def leave_out(self, what: str, reason: str, *, is_routine: bool = False) -> None:
        """Put on record that something is not read.

        Parameters
        ----------
        what : str
            The trial, or part of one.
        reason : str
            Why.
        is_routine : bool
            If True, no warning is logged.
        """
        subject, file = self.path.subject, self.path.basename
        report_left_out(self.left_out, subject, file, what, reason, is_routine=is_routine)

    def leave_out_rows(
        self, lines: Iterable[int], reason: str, *, is_routine: bool = False
    ) -> None:
        """Put on record the rows of events.tsv that are neither used nor listed yet.

        Parameters
        ----------
        lines : list of int
            Their line numbers, which index ``events``.
        reason : str
            Why.
        is_routine : bool
            If True, no warning is logged.
        """
        lines = sorted(set(lines) - self.used_lines)
        self.used_lines.update(lines)
        labels = self.table.written.get("trial_type", {})
        lines_by_label = defaultdict(list)
        for line in lines:
            lines_by_label[labels.get(line, "")].append(line)
        groups = {"": lines} if len(lines_by_label) > _MAX_LISTED_LABELS else lines_by_label
        for label, group in groups.items():
            labelled = f" labelled {label!r}" if label else ""
            what = f"{len(group)} row(s){labelled} (line {_format_ranges(group)})"
            self.leave_out(what, reason, is_routine=is_routine)


def _format_ranges(lines: list[int]) -> str:
    """Abbreviate sorted integers, as in "2-5, 9"."""
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(ranges[:_MAX_LISTED_RANGES] + ["..."] * (len(ranges) > _MAX_LISTED_RANGES))
