"""What was read, how it was cleaned, and whether it is aligned."""

from importlib.metadata import version

import pandas as pd

from ... import viz
from ..._messages import counted
from ..._stats.timing import AlignmentCheck
from ..._trials.trials import Trials
from ..preprocessing_methods import describe_processing
from ..section import Context, Section
from ..words import listed

_LISTS = {
    "left_out": ("Left out", ""),
    "rejected": ("Rejected channels", ""),
    "online_reference": ("Online reference", "Kept, and not interpolated."),
    "mains": ("Mains removed", "Frequencies are in Hz."),
    "artefacts": ("Artefacts left out", "In seconds from the trial's start."),
    "head_position": ("Head position corrected", "The displacement is in metres."),
    "ocular": ("Ocular components removed", "The variance is a fraction of that at 1 to 15 Hz."),
}


def describe(result: object, context: Context) -> Section | None:
    """Describe Trials, or a check of their alignment."""
    if isinstance(result, AlignmentCheck):
        return _alignment(result)
    if not isinstance(result, Trials):
        return None
    section, table, history = Section("Data"), result.to_data_frame(), result.history
    seconds = table["duration"].sum()
    data = (
        f"{'Simulated recordings' if history.get('simulated') else 'Recordings'} of "
        f"{counted(len(result.subjects), 'listener')} ({counted(len(result), 'trial')}, "
        f"{seconds / 60:.1f} min, {counted(len(result.ch_names), 'channel')}) were analysed"
    )
    section.findings.append(f"{data}.")
    section.methods += [
        f"{data} with mne_dnnencoder {version('mne-dnnencoder')} and MNE-Python "
        f"{version('mne')} (Gramfort et al., 2013).",
        *history.get("assumptions", []),
        *["Stimulus timing was corrected by the recorded sound."] * ("realigned" in history),
        *describe_processing(result.records),
    ]
    section.tables["trials"] = table
    if context.first(AlignmentCheck) is None:
        section.table("Trials", table, "Times are in seconds.")
    for key, (title, caption) in _LISTS.items():
        rows = pd.DataFrame(history.get(key, []))
        if "freqs" in rows:
            rows["freqs"] = [" ".join(f"{freq:g}" for freq in own) for own in rows["freqs"]]
        section.table(title, rows, caption, key.replace("_", ""))
    if any(trial.recording.ocular for trial in result.records):
        caption = "Each removed component's topography, and its RMS at the largest channel."
        section.figure("Ocular components", caption, viz.plot_ocular, result)
    return section


def _alignment(check: AlignmentCheck) -> Section:
    verdicts = check.table["verdict"].value_counts()
    found = listed(f"{verdict} in {counted(count, 'trial')}" for verdict, count in verdicts.items())
    section = Section("Data", [f"The check of timing found: {found}."])
    section.table("Trials and their timing", check.table, "Times are in seconds.")
    caption = "The delay of any recorded sound, or else each listener's response to speech."
    section.figure("Alignment", caption, viz.plot_alignment, check)
    return section
