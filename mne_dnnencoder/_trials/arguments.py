"""Spread the arguments of `Trials` over its recordings and trials."""

from collections.abc import Mapping
from typing import Any

import mne
import numpy as np
import pandas as pd


def as_instances(inst: Any) -> list[Any]:
    """List the recordings, with the bad epochs dropped."""
    insts = list(inst) if isinstance(inst, list | tuple) else [inst]
    for index, one in enumerate(insts):
        if not isinstance(one, mne.io.BaseRaw | mne.BaseEpochs):
            raise TypeError(
                f"inst must be a Raw, Epochs or a list of them, got {type(one).__name__}."
                " Wrap an array in mne.io.RawArray."
            )
        if isinstance(one, mne.BaseEpochs) and not one.preload:
            insts[index] = one.copy().drop_bad(verbose="error")
    return insts


def trial_places(inst: Any, events: Any) -> list[dict[str, Any]]:
    """Say where in a recording each of its trials lies."""
    if isinstance(inst, mne.BaseEpochs):
        if events is not None:
            raise ValueError("Epochs are already cut. Leave events out, or pass the Raw.")
        return [{"epoch": index} for index in range(len(inst))]
    if events is None:
        return [{}]
    events = np.asarray(events)
    if events.ndim != 2 or events.shape[1] != 3 or events.dtype.kind not in "iu":
        raise ValueError(
            "events must be integers of shape (n_events, 3), as from "
            f"mne.events_from_annotations. Got {events.dtype} of shape {events.shape}."
        )
    starts = events[:, 0].astype(int) - inst.first_samp
    return [
        {"start": int(start), "next_start": min(starts[starts > start], default=None)}
        for start in starts
    ]


def get_metadata_subjects(metadata: pd.DataFrame) -> str | list[str]:
    """Return each trial's listener from the column "subject", in any letter case, or "01"."""
    columns = [name for name in metadata if str(name).strip().lower() == "subject"]
    if not columns:
        return "01"
    if (is_missing := metadata[columns[0]].isna().to_numpy()).any():
        raise ValueError(
            f"metadata[{columns[0]!r}] is missing for trial {is_missing.argmax()}. Name the "
            "listener of each trial, or pass subject=."
        )
    return [str(value).strip() for value in metadata[columns[0]]]


def one_each(value: Any, count: int, option: str, unit: str = "trial") -> list[Any]:
    """Give an option's value for each trial, from one for all or a list."""
    if not isinstance(value, list | tuple | np.ndarray | pd.Series):
        return [value] * count
    if option == "stimulus" and not all(isinstance(v, Mapping) for v in value):
        return [value] * count  # refused with the other malformed streams
    if len(value) != count:
        raise ValueError(
            f"{option} has {len(value)} entries for {count} {unit}(s). Give one for each "
            f"{unit}. If epochs were dropped, epochs.selection tells which remain."
        )
    return list(value)
