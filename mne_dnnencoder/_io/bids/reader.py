"""Read the trials of a BIDS folder."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import mne
import mne_bids
import numpy as np
import pandas as pd

from ..._messages import Verbose, check_choice, logger
from ..._plugins import get_plugin, plugin_names, signature_of
from ..._storage import PathLike
from ..._trials.channels import Picks
from ..._trials.montage import Montage, load_montage
from ..._trials.scale import Unit
from ..._trials.trial import Trial
from ..._trials.trials import Trials, from_records
from ..delay import describe_delay
from .channels import check_same_implant
from .cutting import CutOptions, complete_streams, cut_planned_trials
from .files import LeftOut, read_json
from .layout import Layout
from .library import StimulusLibrary
from .planning import plan_recordings

type Labels = str | int | Sequence[str | int] | None


class DatasetPlugin(Protocol):
    """What `read_trials` asks of a :class:`~mne_dnnencoder.datasets.Dataset`."""

    def recognises(self, root: Path) -> bool:
        """Return True if a folder is this set."""


def read_trials(
    root: PathLike,
    *,
    subjects: Labels = None,
    sessions: Labels = None,
    tasks: Labels = None,
    runs: Labels = None,
    acquisitions: Labels = None,
    processing: str | None = None,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[str, Labels] | None = None,
    rows: Mapping[str, float | Labels] | None = None,
    stim_files: str | Mapping[str, str] | None = None,
    event_files: str | Sequence[str] | None = None,
    file_columns: Mapping[str, str] | None = None,
    audio_channels: Mapping[str, int] | None = None,
    signals: Mapping[str, str] | None = None,
    onset_columns: Mapping[str, str] | None = None,
    attended: str | None = None,
    stim_sfreq: float | None = None,
    variable: str | Mapping[str, str] | None = None,
    delay: float = 0.0,
    dataset: str | DatasetPlugin | None = "auto",
    load_raw: Callable[[mne_bids.BIDSPath], mne.io.BaseRaw] | None = None,
    picks: Picks = None,
    montage: Montage = None,
    unit: Unit = None,
    on_mismatch: str = "raise",
    verbose: Verbose = None,
) -> Trials:
    """Read the trials of a BIDS, CND, KUL, DTU or AV-GC folder, without keeping the EEG in memory.

    The layout is recognised. Those other than BIDS take ``subjects``, ``delay``, ``picks``,
    ``montage``, ``unit`` and ``on_mismatch``, and CND also ``labels`` and ``attended``; see
    :doc:`/data` and :doc:`/matlab`.

    In BIDS with no options, events.tsv has a row for each talker: its ``onset``, ``duration``,
    ``trial_type`` ("attended" or "unattended") and ``stim_file`` under ``stimuli/``.
    Rows that overlap in time form a trial. A talker whom a trial lacks is silent in it.

    Parameters
    ----------
    root : path-like
        The data set's folder.
    subjects, sessions, tasks, runs, acquisitions : str | list of str | None
        Which recordings to read. By default all.
    processing : str | None
        Read the files with this ``proc`` label, such as "sss". By default, of several
        copies of one recording, the one without a label is read.
    columns : dict | None
        Your names for "onset", "duration", "trial_type" or "stim_file", and for "label", the
        text of words and phonemes that are rows of events.tsv.
    labels : dict | None
        For each talker, its value of ``trial_type``, or a list of them. The first
        talker is in every trial. In CND, the name of its feature.
    rows : dict | None
        Read only rows whose columns hold these values, or one of a list.
    stim_files : str | dict | None
        Where events.tsv names no files, or does not exist: the file under ``stimuli/``, or each
        talker's, as a pattern such as "audio{run}.wav". Its fields are entities of the recording
        and columns of events.tsv or participants.tsv. Without events, the sound starts with the
        recording.
    event_files : str | list of str | None
        The TextGrids or word tables under ``stimuli/`` that describe each sound, as patterns such
        as "alignments/{stem}_v2.tsv", where ``stem`` is the sound's name without its extension.
        The other fields are entities and columns of participants.tsv. By default, the files that
        are named after the sound.
    file_columns : dict | None
        Where one row is a trial: for each talker, the column that names its file.
    audio_channels : dict | None
        Where one row is a trial: for each talker, its channel of ``stim_file``, from 0.
    signals : dict | None
        Where one row is a trial: for each talker, the column of the recording's
        ``_stim.tsv.gz``, or the channel of the recording, that holds its envelope.
    onset_columns : dict | None
        For talkers who start later or earlier, the column with their own onset, on the
        clock of ``onset``.
    attended : str | None
        A column of events.tsv or participants.tsv that names the attended talker. The
        talkers (say "left" and "right") then become "attended" and "unattended".
    stim_sfreq : float | None
        The rate in Hz of ``.npy`` and ``.mat`` files, or the true rate of audio. By
        default ``SamplingFrequency`` in a JSON file of the same name.
    variable : str | dict | None
        The variable to read from ``.mat`` files, for all talkers or each.
    delay : float
        Seconds from each onset until the sound reached the ear, which may be negative. Trials
        move with the sound, and sound that the recording does not cover is listed as left out.
    dataset : "auto" | str | Dataset | None
        The data-set plugin that knows this set. "auto" asks each, but those that only plan
        trials are not asked if a layout option is given.
    load_raw : callable | None
        Takes a ``BIDSPath`` and returns your cleaned Raw of that recording. It may be
        filtered, resampled or cropped at either end. BAD rows of events.tsv still count.
    picks : str | list | None
        Channels or channel types, as in MNE. By default all data channels.
    montage : str | path-like | DigMontage | None
        The EEG electrode positions: a built-in montage such as "biosemi128", or a file.
    unit : str | float | None
        The unit of the stored values, such as "uV", where the files state none or a wrong one.
    on_mismatch : "raise" | "crop"
        What to do where sound and EEG differ in length.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    trials : Trials
        With participants.tsv and further columns of events.tsv as metadata, under
        lower-case names. ``history["left_out"]`` says what was not read, and why.

    See Also
    --------
    Trials : Pair recordings with stimuli without BIDS.
    write_bids : Write the layout that needs no options.

    Examples
    --------
    A stereo file with a talker in each ear, and a column that names the attended one:

    >>> trials = dnn.read_trials(
    ...     "my_study", audio_channels={"left": 0, "right": 1}, attended="side"
    ... )  # doctest: +SKIP
    """
    arguments = dict(locals())
    check_choice("on_mismatch", on_mismatch, ("raise", "crop"))
    if not np.isfinite(delay):
        raise ValueError(f"delay must be a finite number of seconds, got {delay!r}.")
    layout = Layout(
        columns or {},
        labels,
        rows or {},
        file_columns,
        audio_channels,
        signals,
        onset_columns or {},
        attended,
        stim_sfreq,
        variable,
        stim_files,
    )
    root = Path(root).expanduser().resolve()
    with mne.use_log_level(verbose):
        plugin = _choose_plugin(dataset, root, layout != Layout())
        if hasattr(plugin, "read"):
            return _read_by_plugin(plugin, root, arguments)
        tasks = tasks if tasks is not None else getattr(plugin, "task", None)
        filters = {"subject": subjects, "session": sessions, "task": tasks, "run": runs}
        filters |= {"acquisition": acquisitions, "processing": processing}
        montage = None if montage is None else load_montage(montage)
        options = CutOptions(load_raw, picks, montage, unit, on_mismatch == "crop", delay)
        left_out: LeftOut = []
        plans = plan_recordings(
            StimulusLibrary(root, event_files), filters, layout, plugin, left_out
        )
        streams = list(
            dict.fromkeys(name for _, planned in plans for t in planned for name in t.streams)
        )
        trial_list: list[Trial] = []
        metadata, trial_counts = [], Counter[str]()
        for recording, planned in plans:
            planned = [complete_streams(trial, streams) for trial in planned]
            trials = cut_planned_trials(recording, planned, layout, options, trial_counts)
            trial_list += trials.values()
            check_same_implant(trial_list)
            entities = {
                name: label
                for name in ("session", "task", "acquisition", "run")
                if (label := getattr(recording.path, name))
            }
            metadata += [
                entities | recording.participant | dict(planned[index].metadata) for index in trials
            ]
    # Recordings that share a word table repeat its entries.
    left_out = list({tuple(entry.items()): entry for entry in left_out}.values())
    assumptions = list(dict.fromkeys(s for recording, _ in plans for s in recording.assumptions))
    if delay:
        assumptions.append(describe_delay(delay))
    history = {"left_out": left_out, "assumptions": assumptions} | _describe_source(root, plugin)
    return from_records(trial_list, pd.DataFrame(metadata).infer_objects(), history)


def _choose_plugin(dataset: Any, root: Path, has_options: bool) -> Any:
    if not (isinstance(dataset, str) and dataset == "auto"):
        plugin = None if dataset is None else get_plugin("datasets", dataset)
        if plugin is not None and has_options and not _accepts_options(plugin):
            raise ValueError("A data-set plugin knows its layout. Leave the layout options out.")
        return plugin
    for name in plugin_names("datasets"):
        try:
            plugin = get_plugin("datasets", name)
            if (_accepts_options(plugin) or not has_options) and plugin.recognises(root):
                logger.info("Reading the data set as %s", name)
                return plugin
        except Exception as error:  # someone's broken plugin must not stop other sets
            logger.info("Passing over the data-set plugin %r: %s", name, error)
    return None


def _accepts_options(plugin: Any) -> bool:
    """Return True if ``plugin`` has a use beside layout options, which replace its ``plan``."""
    return hasattr(plugin, "read") or hasattr(plugin, "prepare")


def _read_by_plugin(plugin: Any, root: Path, arguments: dict[str, Any]) -> Trials:
    """Let a set that is not BIDS read itself, with the options that the user gave."""
    options = {
        name: arguments[name]
        for name, parameter in inspect.signature(read_trials).parameters.items()
        if name not in ("root", "dataset", "verbose")
        and not np.array_equal(arguments[name], parameter.default)
    }
    try:
        signature_of(plugin.read).bind(root, **options)
    except TypeError:
        unknown = [name for name in options if name not in signature_of(plugin.read).parameters]
        raise ValueError(
            f"{plugin.name} is not BIDS, and takes no {unknown}. Leave that out."
        ) from None
    if not isinstance(trials := plugin.read(root, **options), Trials):
        raise TypeError(f"{plugin.name}'s read must return Trials, got {type(trials).__name__}.")
    return from_records(
        trials.records, trials.metadata, _describe_source(root, plugin) | trials.history
    )


def _describe_source(root: Path, plugin: Any) -> dict[str, Any]:
    path = root / "dataset_description.json"
    description = read_json(path) if path.is_file() else {}
    source = {
        "name": description.get("Name"),
        "doi": description.get("DatasetDOI"),
        "citation": getattr(plugin, "citation", None),
    }
    return {"source": source, "simulated": "simulated" in description.get("Keywords", [])}
