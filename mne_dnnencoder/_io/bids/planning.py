"""Open the recordings of a BIDS data set, and plan the trials of each."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._messages import logger, progress
from .event_rows import expand_dict_literals
from .files import DataFile, LeftOut, find_recordings, report_left_out
from .layout import Layout
from .library import StimulusLibrary
from .opening import open_raw
from .participants import read_participants
from .patterns import list_fields
from .recordings import BIDSRecording, PlannedTrial
from .tables import Table

_SILENT_TASK = re.compile(r"rest(ing.*|state|eyes.*|e[oc]|\d*)|noise|emptyroom", re.IGNORECASE)
_LAYOUT_HELP = """\
By default each talker has a row with trial_type "attended" or "unattended", and a
stim_file. For other layouts use:
  columns={"trial_type": "role"}                other column names
  labels={"attended": "target", ...}            other labels
  stim_files="audio{run}.wav"                   no column names the files
  file_columns={"attended": "target_wav", ...}  one row with a file for each talker
  audio_channels={"left": 0, "right": 1}        one file with a talker a channel
  signals={"attended": "envelope_1", ...}       a _stim.tsv.gz, or recorded channels
  attended="side"                               the column that names the attended talker
On the command line, write --labels attended=target and so on."""

type Plans = list[tuple[BIDSRecording, list[PlannedTrial]]]


def plan_recordings(
    library: StimulusLibrary,
    filters: Mapping[str, Any],
    layout: Layout,
    plugin: Any,
    left_out: LeftOut,
) -> Plans:
    """Return each recording that has trials, with them. Append all others to ``left_out``."""
    root = library.root
    files = find_recordings(root, filters, left_out)
    absent: LeftOut = []
    participants = read_participants(root, [*dict.fromkeys(f.path.subject for f in files)], absent)
    if absent and filters["subject"] is None:
        logger.warning("participants.tsv lists %s, with no folder", [a["subject"] for a in absent])
        left_out += absent
    has_planner = plugin is not None and layout == Layout()
    plans: Plans = []
    untimed_tasks = set()
    for file in progress(files, "Reading"):
        path, events = file.path, file.sidecar("events.tsv")
        table = Table(events, layout.column("onset"))
        if reason := _get_skip_reason(file, table, layout, plugin, filters["task"] is not None):
            report_left_out(left_out, path.subject, path.basename, "the recording", reason)
            continue
        if table.cells.empty:
            untimed_tasks.add(path.task)
            _check_one_task(untimed_tasks, layout, filters["task"] is not None)
        if not has_planner:
            expand_dict_literals(table)
        participant = participants.get(path.subject, {})
        recording = BIDSRecording(
            path, open_raw(file), table, participant, left_out, file, shared_library=library
        )
        if hasattr(plugin, "prepare"):
            plugin.prepare(recording)
        plans.append((recording, (plugin if has_planner else layout).plan(recording)))
    is_by_role = not (has_planner or layout.labels or layout.per_row or layout.attended)
    if is_by_role and not (layout.is_lenient or layout.stim_files or any(p for _, p in plans)):
        lenient = replace(layout, is_lenient=True)
        plans = [(recording, lenient.plan(recording)) for recording, _ in plans]
    _account_for_empty_recordings(plans, layout, left_out)
    plans = [(recording, planned) for recording, planned in plans if planned]
    for recording, planned in plans:
        if has_planner:
            _mark_onset_rows(recording, planned)
        layout.leave_out_unused_rows(recording)
    for event_file in library.list_unassigned_files():
        reason = "it is named after no sound; if it holds events, name it with event_files="
        name = event_file.relative_to(root).as_posix()
        report_left_out(left_out, None, name, "the file", reason, is_routine=True)
    return plans


def _get_skip_reason(
    file: DataFile, table: Table, layout: Layout, plugin: Any, is_task_selected: bool
) -> str | None:
    """Return why a recording need not be opened, or None."""
    task = file.path.task or ""
    if task.lower() in getattr(plugin, "skipped_tasks", ()):
        return f"no speech was presented in the task {task}"
    is_silent = _SILENT_TASK.fullmatch(task) and not is_task_selected
    if table.cells.empty and (layout.stim_files is None or is_silent):
        return "its events.tsv is empty" if file.sidecar("events.tsv") else "it has no events.tsv"
    return None


def _check_one_task(tasks: set[str], layout: Layout, is_task_selected: bool) -> None:
    """Raise if ``stim_files`` would give recordings of different tasks the same sound."""
    fields = {name for pattern in layout.patterns.values() for name in list_fields(pattern)}
    if len(tasks) > 1 and not is_task_selected and "task" not in fields:
        raise ValueError(
            f"stim_files={layout.stim_files!r} would apply to the tasks {sorted(map(str, tasks))}, "
            "which have no events. Select those in which it was presented with tasks= (--tasks), "
            "or add {task} to the pattern."
        )


def _mark_onset_rows(recording: BIDSRecording, planned: list[PlannedTrial]) -> None:
    """Count as used the rows at whose onsets a plugin's trials start."""
    onsets = recording.table.numbers("onset")
    for trial in planned:
        recording.used_lines.update(onsets.index[np.isclose(onsets, trial.onset, rtol=0)])


def _account_for_empty_recordings(plans: Plans, layout: Layout, left_out: LeftOut) -> None:
    """Raise if the layout is not understood, and list the other recordings without trials."""
    if not plans:
        raise FileNotFoundError(
            "No recording has an events.tsv with rows. If each sound starts with its recording, "
            'name the files under stimuli/ with stim_files="audio{run}.wav" (--stim-files on '
            "the command line). Otherwise add an events.tsv for each."
        )
    tasks = {recording.path.task for recording, planned in plans if planned}
    file_column = layout.column("stim_file")
    for recording in (recording for recording, planned in plans if not planned):
        table = recording.table
        has_sounds = file_column in table and table.text(file_column).any() and not layout.rows
        is_explained = bool(recording.used_lines)  # its sounds are already listed, with a reason
        if not tasks or (has_sounds and recording.path.task in tasks and not is_explained):
            reasons = "".join(
                f"Left out {entry['what']}: {entry['reason']}.\n"
                for entry in left_out
                if entry["file"] == recording.path.basename
            )
            raise ValueError(
                f"No trials were found in {table.name}, which has:\n{table.describe()}\n"
                f"{reasons}{_LAYOUT_HELP}"
            )
        recording.leave_out("the recording", "no row of its events.tsv is a trial")
