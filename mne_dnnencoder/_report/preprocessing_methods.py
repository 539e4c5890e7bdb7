"""The sentences of the methods text that describe each trial's processing history."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._messages import counted
from .._numerics.artefacts import LONE_FACTOR
from .._trials.history import summarize_processing
from .._trials.ocular import ICA_BAND, MAX_COMPONENTS
from .._trials.trial import Trial
from .words import listed

_EVIDENCE = {
    "EOG": "their correlation with the EOG",
    "topography": "their topography",
    "amplitude": "their amplitude",
}


def describe_processing(trials: Sequence[Trial]) -> list[str]:
    """Describe each distinct sequence of `preprocess` calls, with the trials that it concerns."""
    groups = defaultdict(list)
    for trial in trials:
        groups[repr([step.settings for step in trial.history])].append(trial)
    sentences = []
    for group in groups.values():
        n_steps = len(group[0].history)
        if len(groups) > 1:
            subjects = listed(dict.fromkeys(f"sub-{trial.subject}" for trial in group))
            verb = "processed as follows" if n_steps else "not preprocessed"
            sentences.append(
                f"{counted(len(group), 'trial')} of {subjects} "
                f"{'was' if len(group) == 1 else 'were'} {verb}."
            )
        has_eeg = "eeg" in group[0].recording.info.get_channel_types()
        seconds = sum(trial.n_times / trial.sfreq for trial in group)
        for index in range(n_steps):
            step = summarize_processing([replace(t, history=(t.history[index],)) for t in group])
            sentences += ["The result was then processed again."] if index else []
            sentences += _describe_cleaning(step, seconds)
            sentences += _describe_filtering(step["preprocess"], has_eeg)
            sentences += _describe_ocular(step["ocular"])
    if any(trial.history for trial in trials):
        sentences.append(
            "Any resampling used a Kaiser-windowed sinc that cuts off at the new Nyquist frequency."
        )
    return sentences


def _describe_ocular(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Describe the rows of ``history["ocular"]``, for EEG and MEG separately."""
    sentences = []
    for sensors in dict.fromkeys(row["sensors"] for row in rows):
        selected = [row for row in rows if row["sensors"] == sensors]
        searched = [row for row in selected if not row["evidence"].startswith("not searched")]
        if n_skipped := len(selected) - len(searched):
            sentences.append(
                f"The {sensors} of {counted(n_skipped, 'listener')} could not be searched for "
                "ocular components."
            )
        if not searched:
            continue
        owner = "Each listener's" if len(searched) > 1 else "The"
        sentences.append(
            f"{owner} {sensors} was decomposed into at most {MAX_COMPONENTS} independent "
            f"components (FastICA, fitted between {ICA_BAND[0]:g} and {ICA_BAND[1]:g} Hz)."
        )
        if not (cleaned := [row for row in searched if row["components"]]):
            sentences.append("None was ocular, so none was removed.")
            continue
        evidence = [
            text
            for name, text in _EVIDENCE.items()
            if any(name in row["evidence"] for row in cleaned)
        ]
        counts = sorted({row["components"] for row in cleaned})
        count = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
        variance = sum(row["variance"] for row in cleaned) / len(cleaned)
        listeners = f"{len(cleaned)} of {len(searched)} listeners ({count} each, with on average"
        if len(searched) == 1:
            listeners = f"the listener ({count} in all, with"
        sentences.append(
            f"Ocular components, identified by {listed(['their time course', *evidence])}, were "
            f"removed in {listeners} {100 * variance:.0f} % of the variance in that band)."
        )
    return sentences


def _describe_cleaning(step: dict[str, Any], seconds: float) -> list[str]:
    settings, rejected, sentences = step["preprocess"], step["rejected"], []
    if freqs := sorted({freq for row in step["mains"] for freq in row["freqs"]}):
        sentences.append(
            f"Mains hum at {', '.join(f'{freq:g}' for freq in freqs)} Hz was removed from "
            f"{counted(len(step['mains']), 'trial')} by fitting sinusoids to windows of 1 s."
        )
    if settings["artefacts"]:
        excluded_seconds = sum(row["duration"] for row in step["artefacts"])
        sentences.append(
            "Spans in which half of the channels left their baseline by "
            f"{settings['artefacts']:g} robust SDs for longer than a blink, or one by "
            f"{LONE_FACTOR * settings['artefacts']:g}, were left out ({len(step['artefacts'])} "
            f"in all, {100 * excluded_seconds / seconds:.1f} % of the data)."
        )
    is_robust = settings["method"] != "paper"
    rule = "flat, unconnected or marked bad" if is_robust else "flat or marked bad"
    if settings["kurtosis"] is not None:
        rule += f", or had a kurtosis z-score beyond {settings['kurtosis']:g}"
        if is_robust:
            rule += " or ten times the median SD, with large peaks that no other channel shared"
        rule += ","
    sentences.append(
        f"Channels that were {rule} were rejected ({len(rejected)} in all, of "
        f"which {sum(row['interpolated'] for row in rejected)} were interpolated)."
    )
    if online := sorted({row["channel"] for row in step["online_reference"]}):
        sentences.append(f"The online reference ({', '.join(online)}) was kept as a channel.")
    if moved := step["head_position"]:
        sentences.append(
            f"In {counted(len(moved), 'recording')}, the MEG was mapped to the listener's most "
            "central head position by minimum-norm field interpolation (over at most "
            f"{1e3 * max(row['displacement'] for row in moved):.0f} mm)."
        )
    return sentences


def _describe_filtering(settings: dict[str, Any], has_eeg: bool) -> list[str]:
    operations = []
    if (reference := settings["reference"]) and has_eeg:
        operations.append(
            f"re-referenced to {'the average' if reference == 'average' else listed(reference)}"
        )
    for edge, name in (("l_freq", "high"), ("h_freq", "low")):
        operations += [f"{name}-pass filtered at {settings[edge]:g} Hz"] if settings[edge] else []
    before = f"{', '.join(operations)} and " if operations else ""
    sentences = [f"The data were {before}analysed at {settings['sfreq']:g} Hz."]
    if settings["l_freq"] or settings["h_freq"]:
        sentences.append(
            "The filter was MNE-Python's default zero-phase FIR (Hamming window, with automatic "
            "length and transition bands outside the pass band), applied to each trial between "
            "any rejected spans."
        )
    return sentences
