"""SparrKULee: single-talker stories, recorded with a BioSemi system."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .._io.bids.layout import Layout
from .._io.bids.recordings import BIDSRecording, PlannedTrial
from .._trials.channels import has_position
from ._dataset import RemoteFile


@dataclass(frozen=True, repr=False)
class SparrKULee:
    """Each row of events.tsv is a trial, which the pulses of its ``trigger_file`` align."""

    name: str = "sparrkulee"
    citation: str = "SparrKULee, KU Leuven; data doi:10.48804/K3VSND"
    license: str = "CC BY 4.0, for non-commercial purposes"
    registry: Mapping[str, RemoteFile] = field(default_factory=dict)
    task: str | None = None
    skipped_tasks: tuple[str, ...] = ("restingstate",)

    def recognises(self, root: Path) -> bool:
        """Look for BDF recordings, and for trigger files among the stimuli."""
        patterns = ("stimuli/eeg/t_*.npz*", "sub-*/ses-*/eeg/*_eeg.bdf*")
        return all(any(root.glob(pattern)) for pattern in patterns)

    def prepare(self, recording: BIDSRecording) -> None:
        """Exclude the external inputs from the scalp EEG, and set the cap's positions."""
        raw = recording.raw
        # EXG1 and EXG2 follow the posterior temporal channels, not the eyes. The rest are open.
        external_types = {
            name: "misc"
            for name, channel_type in zip(raw.ch_names, raw.get_channel_types(), strict=True)
            if name.startswith("EXG") and channel_type == "eeg"
        }
        raw.set_channel_types(external_types, on_unit_change="ignore", verbose="error")
        if not has_position(raw.info).any():
            raw.set_montage("biosemi64", match_case=False, on_missing="ignore", verbose="error")
        for column in filter(recording.table.__contains__, ("noise_file", "video_file")):
            for name in filter(None, recording.table.text(column).unique()):
                recording.leave_out(f"the {column} {name!r}", "it is no talker", is_routine=True)

    def plan(self, recording: BIDSRecording) -> list[PlannedTrial]:
        """Return a trial of the attended talker for each row that names a sound."""
        return Layout(is_lenient=True).plan(recording)

    def __repr__(self) -> str:
        return f"<Dataset | {self.name}, {self.license}. Cite: {self.citation}>"


sparrkulee = SparrKULee()
