"""Plugins for layouts with one MATLAB file for each listener."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._io.matlab import attention_sets as sets
from .._io.matlab import cnd as layout
from .._io.matlab.files import Subjects, find_files
from .._io.matlab.listener import ListenerData
from .._io.matlab.study import StudyOptions, read_study
from .._trials.channels import Picks
from .._trials.montage import Montage
from .._trials.scale import Unit
from .._trials.trials import Trials
from ._dataset import RemoteFile


@dataclass(frozen=True, repr=False)
class MatlabSet:
    """A set that is known by the names of its files."""

    name: str
    files: str  # a pattern whose group "subject" is the listener's number
    example: str
    read_file: Callable[[Path], ListenerData] | None  # None is CND, whose talkers the user names
    license: str
    citation: str
    registry: Mapping[str, RemoteFile] = field(default_factory=dict)
    excluded_by: tuple[str, ...] = ()  # patterns of files that identify another set

    def recognises(self, root: Path) -> bool:
        """Look for the listeners' files."""
        return _has_files(root, self.files) and not any(
            _has_files(root, pattern) for pattern in self.excluded_by
        )

    def read(
        self,
        root: Path,
        *,
        subjects: Subjects = None,
        processing: str | None = None,
        labels: Mapping[str, Any] | None = None,
        attended: str | None = None,
        delay: float = 0.0,
        picks: Picks = None,
        on_mismatch: str = "raise",
        unit: Unit = None,
        montage: Montage = None,
    ) -> Trials:
        """Read the trials, with the options of `read_trials`."""
        if self.read_file is not None and (labels or attended):
            raise ValueError(f"{self.name} says who is attended. Leave labels and attended out.")
        if not (files := find_files(root, self.files)):
            raise FileNotFoundError(f"{root} has no files such as {self.example}. Check the path.")
        options = StudyOptions(
            subjects, processing, attended, delay, picks, on_mismatch, unit, montage
        )
        return read_study(files, self.read_file or layout.CNDReader(labels), options)

    def __repr__(self) -> str:
        return f"<Dataset | {self.name}, {self.license}. Cite: {self.citation or 'its authors'}>"


def _has_files(root: Path, pattern: str) -> bool:
    try:
        return bool(find_files(root, pattern))
    except FileExistsError:  # several studies, which `MatlabSet.read` reports
        return True


cnd = MatlabSet("cnd", layout.FILES, "dataSub1.mat", None, "the licence of each set", "")
kul = MatlabSet(
    "kul",
    sets.KUL_FILES,
    "S1.mat",
    sets.read_kul,
    "CC BY-NC-SA 4.0",
    "Das N, Francart T, Bertrand A. Auditory Attention Detection Dataset KULeuven. "
    "zenodo.org/records/4004271",
    excluded_by=(sets.DTU_FILES, layout.FILES),  # DTU's raw recordings are also named S<N>.mat
)
dtu = MatlabSet(
    "dtu",
    sets.DTU_FILES,
    "S1_data_preproc.mat",
    sets.read_dtu,
    "CC BY-NC 4.0",
    "Fuglsang SA, Wong DDE, Hjortkjær J (2018). EEG and audio dataset for auditory attention "
    "decoding. doi:10.5281/zenodo.1199011",
    {
        "DATA_preproc.zip": RemoteFile(
            1838947136,
            "md5:1c1ca1390ad99ff41c33f36ca67f8418",
            "https://zenodo.org/record/1199011/files/DATA_preproc.zip",
        )
    },
)
av_gc = MatlabSet(
    "av-gc",
    sets.AV_GC_FILES,
    "2024-AV-GC-AAD-sub01_preprocessed.mat",
    sets.read_av_gc,
    "CC BY-SA 4.0",
    "The audiovisual, gaze-controlled auditory attention decoding dataset of KU Leuven "
    "(AV-GC-AAD). zenodo.org/records/11058711",
)
