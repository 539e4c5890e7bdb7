"""Write Trials as a BIDS data set, in the layout that reads with no options."""

import json
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mne
import mne_bids
import numpy as np
import pandas as pd
import soundfile

from ..._messages import progress, suggest, warn
from ..._numerics.signals import true_runs
from ..._stimuli.events import StimulusEvents
from ..._stimuli.stimulus import Stimulus
from ..._storage import PathLike
from ..._trials.channels import clean_info, has_position
from ..._trials.metadata import find_identifying_columns
from ..._trials.trial import Trial
from ..._trials.trials import Trials
from .compressed import ArchiveSource
from .layout import NAME_COLUMN
from .marks import ATTENTION_COLUMN, ATTENTION_TYPE
from .sources import describe_signal, write_events
from .tables import write_table

_DESCRIPTIONS = {
    "stim_start": {"Description": "Where in stim_file playback began", "Units": "s"},
    "stim_channel": {"Description": "The talker's channel of stim_file, counted from 0"},
    "stim_drift": {"Description": "Seconds that the sound fell behind each second"},
    NAME_COLUMN: {"Description": "Sounds of one name are parts of the same material"},
    ATTENTION_COLUMN: {"Description": "The talker who is attended from this row's onset on"},
}
_RESERVED = {"onset", "duration", "trial_type", "stim_file", "participant_id", *_DESCRIPTIONS}


def check_new_root(root: PathLike) -> Path:
    """Raise unless ``root`` is a new or empty directory."""
    path = Path(root).expanduser()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(f"{path} exists and is not empty. Give a new folder.")
    return path


def write_bids(
    trials: Trials,
    root: PathLike,
    *,
    task: str = "listening",
    name: str = "A listening study",
    keep_columns: str | Sequence[str] = (),
) -> Path:
    """Share trials and their stimuli as a BIDS data set that :func:`read_trials` reads.

    Each listener's trials are joined into one recording, with the joins and BAD spans
    marked. A talker's named sources are written beside their audio.
    What a :class:`StimulusSplit` masked is written as a BAD span of zeros.
    Streams other than "attended" and "unattended" need ``labels=`` on reading, unless
    the trials say who is attended.

    Parameters
    ----------
    trials : Trials
        The data. Subject names must be letters and digits.
    root : path-like
        A new or empty folder.
    task : str
        The task label.
    name : str
        The data set's name.
    keep_columns : str | list of str
        Columns of the metadata to write although they could identify a person. By default,
        names, dates, contact details and text that is unique to each listener are omitted, with a
        warning.

    Returns
    -------
    root : Path
        The BIDS root.

    See Also
    --------
    read_trials : Read it back.

    Examples
    --------
    >>> root = dnn.write_bids(trials, "my_study", task="stories")  # doctest: +SKIP
    """
    path = check_new_root(root)
    for label in (task, *trials.subjects):
        if not re.fullmatch("[A-Za-z0-9]+", label):
            raise ValueError(
                f"BIDS labels are letters and digits, but one is {label!r}. Rename it."
            )
    metadata = _drop_identifying_columns(trials, keep_columns)
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    # A failed write leaves nothing that could pass for a data set.
    with tempfile.TemporaryDirectory(dir=path.resolve().parent) as temporary:
        staging = Path(temporary) / "bids"
        (staging / "stimuli").mkdir(parents=True)
        _write(trials, metadata, staging, task, name)
        path.mkdir(exist_ok=True)
        for entry in staging.iterdir():
            entry.rename(path / entry.name)
    return path


def _drop_identifying_columns(trials: Trials, keep_columns: str | Sequence[str]) -> pd.DataFrame:
    requested = [keep_columns] if isinstance(keep_columns, str) else list(keep_columns)
    for column in requested:
        if column not in trials.metadata:
            raise ValueError(
                f"keep_columns names {column!r}, which is no column of the metadata. "
                f"{suggest(column, map(str, trials.metadata))}"
            )
    if omitted := [name for name in find_identifying_columns(trials) if name not in requested]:
        warn(
            f"The metadata columns {omitted} could identify listeners, and are not written. "
            "Name those to share in keep_columns=."
        )
    return trials.metadata.drop(columns=omitted)


def _write(trials: Trials, metadata: pd.DataFrame, root: Path, task: str, name: str) -> None:
    metadata = metadata.rename(
        columns=lambda c: f"{c}_metadata" if str(c).lower() in _RESERVED else c
    )
    if "task" in metadata and metadata["task"].nunique(dropna=False) == 1:
        metadata = metadata.drop(columns="task")  # the files' names give it
    by_subject = metadata.groupby([record.subject for record in trials.records], sort=False)
    personal = [c for c in metadata if (by_subject[c].nunique(dropna=False) == 1).all()]
    personal = [c for c in personal if c not in ("session", "task", "acquisition", "run")]
    runs = defaultdict(list)
    for index, record in enumerate(trials.records):
        info = record.recording.info
        projectors = [projector["data"]["data"].tobytes() for projector in info["projs"]]
        runs[record.subject, record.sfreq, *sorted(info["bads"]), *projectors].append(index)
    numbers: Counter[str] = Counter()
    files: dict[object, str] = {}
    for (subject, *_), indices in progress(runs.items(), "Writing BIDS"):
        numbers[subject] += 1
        several = sum(key[0] == subject for key in runs) > 1
        records = [trials.records[index] for index in indices]
        path = _write_recording(
            records,
            mne_bids.BIDSPath(
                subject, task=task, run=numbers[subject] if several else None, root=root
            ),
        )
        extras = metadata.drop(columns=personal).iloc[indices].to_dict("index").values()
        events = _events(records, list(extras), root, files)
        path.update(suffix="events", extension=".tsv")
        _write_described(events, path.fpath, skip={"onset", "duration", "trial_type", "stim_file"})
    people = by_subject[personal].first() if personal else pd.DataFrame(index=trials.subjects)
    people.insert(0, "participant_id", "sub-" + people.index)
    _write_described(people, root / "participants.tsv", skip=set())
    mne_bids.make_dataset_description(
        path=root,
        name=name,
        keywords=["simulated"] if trials.history.get("simulated") else None,
        overwrite=True,
        verbose="error",
    )


def _write_described(table: pd.DataFrame, path: Path, skip: set[str]) -> None:
    write_table(table, path)
    columns = {c: _DESCRIPTIONS.get(c, {"Description": str(c)}) for c in table if c not in skip}
    path.with_suffix(".json").write_text(json.dumps(columns, indent=2))


def _write_recording(records: Sequence[Trial], path: mne_bids.BIDSPath) -> mne_bids.BIDSPath:
    info = records[0].recording.info
    data = np.hstack([np.where(r.visible(), r.load(info["ch_names"]), 0) for r in records])
    raw = mne.io.RawArray(data, clean_info(info), verbose="error")
    types = set(info.get_channel_types())
    is_meg = bool({"mag", "grad"} & types)
    # mne-bids refuses intracranial positions in MNE's head frame, so they are added after.
    is_placed_inside = not is_meg and {"seeg", "ecog", "dbs"} & types and has_position(info).any()
    if is_placed_inside:
        raw.set_montage(None)
    path = mne_bids.write_raw_bids(
        raw, path, format="FIF" if is_meg else "BrainVision", allow_preload=True, verbose="error"
    )
    if is_placed_inside:
        _write_positions(info, path)
    return path


def _write_positions(info: mne.Info, path: mne_bids.BIDSPath) -> None:
    positions = pd.DataFrame([channel["loc"][:3] for channel in info["chs"]], columns=[*"xyz"])
    positions.insert(0, "name", info["ch_names"])
    system = {
        "iEEGCoordinateSystem": "Other",
        "iEEGCoordinateSystemDescription": "MNE-Python's head frame: x right, y nose, z up",
        "iEEGCoordinateUnits": "m",
    }
    for file in path.directory.iterdir():
        if file.name.endswith("_electrodes.tsv"):
            write_table(positions.assign(size=None), file)
        elif file.name.endswith("_coordsystem.json"):
            file.write_text(json.dumps(system, indent=2))


def _events(
    records: Sequence[Trial], extras: list[dict[str, Any]], root: Path, files: dict[object, str]
) -> pd.DataFrame:
    sfreq, first, rows = records[0].recording.info["sfreq"], 0, []
    for record, extra in zip(records, extras, strict=True):
        for name, stimulus in record.streams.items():
            begin, end = (max(stimulus.delay, 0), min(stimulus.end, record.n_times / sfreq))
            if end > begin:
                skipped = (begin - stimulus.delay) / (1 + stimulus.drift)
                row = {
                    "onset": round(first / sfreq + begin, 7),
                    "duration": round(end - begin, 7),
                    "trial_type": name,
                    "stim_file": _write_stimulus(stimulus, root / "stimuli", files),
                    "stim_start": round((stimulus.start or 0) + skipped, 7) or None,
                    "stim_channel": stimulus.channel,
                    "stim_drift": stimulus.drift or None,
                    NAME_COLUMN: stimulus.name,
                }
                rows.append(row | extra)
        times = [*(time for time, _ in record.attention), record.n_times / sfreq]
        rows += [
            {
                "onset": round(first / sfreq + time, 7),
                "duration": round(until - time, 7),
                "trial_type": ATTENTION_TYPE,
                ATTENTION_COLUMN: talker,
            }
            for (time, talker), until in zip(record.attention, times[1:], strict=True)
        ]
        marks = [(start, stop - start, "BAD_span") for start, stop in true_runs(~record.visible())]
        marks += [(join, 0, "EDGE boundary") for join in (0, *record.joins) if first + join]
        rows += [
            {"onset": (first + start) / sfreq, "duration": length / sfreq, "trial_type": label}
            for start, length, label in marks
        ]
        first += record.n_times
    table = pd.DataFrame(rows, dtype=object).dropna(axis=1, how="all")
    return table.sort_values("onset", kind="stable")


def _write_stimulus(stimulus: Stimulus, folder: Path, files: dict[object, str]) -> str:
    source = stimulus.samples
    others = sorted((name, one.key) for name, one in (stimulus.sources or {}).items())
    key = source.key, stimulus.rate, stimulus.is_audio, stimulus.source_name, *others
    if key in files:
        return files[key]
    path = folder / f"stimulus-{len(files) + 1:03d}"
    is_audio_file = source.array is None and not isinstance(source, ArchiveSource)
    if is_audio_file and source.path is not None and stimulus.is_audio:
        path = path.with_suffix(source.path.suffix.lower())
        shutil.copyfile(source.path, path)
    elif stimulus.is_audio:
        path = path.with_suffix(".wav")
        soundfile.write(path, source.read(0, source.n_samples).T, round(stimulus.rate), "FLOAT")
    else:
        path = path.with_suffix(".npy")
        np.save(path, source.read(0, source.n_samples))
    files[key] = path.name
    sidecar: dict[str, Any] = {"SamplingFrequency": stimulus.rate}
    if stimulus.sources is not None:
        sidecar |= {"SourceName": stimulus.source_name, "Sources": {}}
    for number, (name, part) in enumerate((stimulus.sources or {}).items(), 1):
        if isinstance(part, StimulusEvents):
            try:
                entry = write_events(part, folder / f"{path.stem}_events{number}")
            except ValueError as error:  # a column of a wide table is parsed only now
                warn(f"The source {name!r} of {source.label} is not written: {error}")
                continue
        else:
            entry = describe_signal(part, _write_stimulus(part, folder, files))
        sidecar["Sources"][name] = entry
    path.with_suffix(".json").write_text(json.dumps(sidecar))
    return path.name
