"""Channel selection, projectors and measurement info, through MNE's public API."""

import copy
import re
from collections.abc import Collection, Sequence
from typing import Any

import mne
import numpy as np

from .._messages import suggest
from .._storage import impersonal

# What amplifiers and labs call the inputs that record the sound or its triggers.
_NOT_BRAIN = re.compile(
    r"stim[ _-]?tra|audio|sound|speech|envelope|trigger"
    r"|(?<![a-z])(stim(ulus)?|mic(rophone)?|aux|erg|env|trig)(?![a-z])",
    re.IGNORECASE,
)

type Picks = str | slice | Sequence[str] | Sequence[int] | np.ndarray | None


def identity_evoked(info: mne.Info) -> mne.EvokedArray:
    """Make an Evoked that shows the matrix of any linear operation on channels."""
    return mne.EvokedArray(np.eye(info["nchan"]), info, verbose="error")


def clean_info(info: mne.Info, **changes: Any) -> mne.Info:
    """Copy an Info without personal fields, and with its projectors marked as applied.

    `InstanceReader` applies pending projectors. MNE needs them for inverse solutions, and
    would apply an inactive one again on reading.
    """
    fields = impersonal(info.copy()) | changes
    for projector in fields["projs"]:
        projector["active"] = True
    return mne.Info(fields)


def pick_info(info: mne.Info, picks: Picks) -> mne.Info:
    """Keep the picked channels, by default all data channels, bad ones included."""
    try:
        picked = identity_evoked(info).pick("data" if picks is None else picks)
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"picks={picks!r} does not fit this recording, whose channel types are "
            f"{sorted(set(info.get_channel_types()))}. Set the channel types, or name "
            f"the channels. {suggest(picks, info['ch_names'])}"
        ) from error
    return clean_info(picked.info)


def foreign_channels(info: mne.Info, picks: Any) -> dict[str, str]:
    """Say which picked channels hold no brain data, and why. One picked by name stays."""
    asked = [] if picks is None else [picks] if isinstance(picks, str | slice) else np.ravel(picks)
    if not all(isinstance(pick, str) for pick in asked):
        return {}
    found = {}
    for name, kind in zip(info["ch_names"], info.get_channel_types(), strict=True):
        if name in asked:
            continue
        if kind == "ref_meg" and kind not in asked:
            found[name] = "it is a reference sensor, far from the head"
        elif kind in ("eeg", "seeg", "ecog", "dbs") and _NOT_BRAIN.search(name):
            found[name] = (
                f"it is typed as {kind}, but named like a sound or trigger input; "
                "name it in picks to keep it"
            )
    return found


def get_compensation_channels(info: mne.Info, ch_names: Collection[str]) -> list[str]:
    """Return those of ``ch_names`` that are reference sensors of an applied CTF compensation.

    MNE drops ``info["comps"]`` without them, and then computes an uncompensated lead field.
    They therefore stay in the Info, marked bad, and every response is zero there.
    """
    if not info["comps"] or not info.compensation_grade:
        return []
    needed = {name for comp in info["comps"] for name in comp["data"]["col_names"]}
    return [name for name in ch_names if name in needed]


def subset_info(info: mne.Info, ch_names: Sequence[str]) -> mne.Info:
    """Copy the named channels' Info, in that order."""
    return mne.pick_info(info, [info["ch_names"].index(name) for name in ch_names])


def merge_infos(infos: Sequence[mne.Info], *, is_one_listener: bool) -> mne.Info:
    """Return the Info of a response that is pooled over recordings with the same channels.

    A channel is bad if it is in any recording, and the pass band spans all of theirs. One
    listener's projectors are all kept, since an inverse solution must ignore each direction
    that any run lacks. Of several listeners' projectors, only those that all share are kept.
    """
    bads = {name for info in infos for name in info["bads"]}
    projector_sets = [
        {
            (tuple(item["data"]["col_names"]), item["data"]["data"].tobytes()): item
            for item in info["projs"]
        }
        for info in infos
    ]
    projectors = {
        key: projector
        for projector_set in projector_sets
        for key, projector in projector_set.items()
        if is_one_listener or all(key in other for other in projector_sets)
    }
    return clean_info(
        infos[0],
        bads=[name for name in infos[0]["ch_names"] if name in bads],
        highpass=min(info["highpass"] for info in infos),
        lowpass=max(info["lowpass"] for info in infos),
        projs=copy.deepcopy(list(projectors.values())),
    )


def pending_projector(
    info: mne.Info, ch_names: Sequence[str], apart: Collection[str] = ()
) -> tuple[list[str], np.ndarray] | None:
    """Give the channels and matrix that yield ``ch_names`` with projectors applied.

    The channels that are ``apart`` take no part, so no sound enters an average reference.
    """
    if all(projector["active"] for projector in info["projs"]):
        return None
    evoked = identity_evoked(info)
    evoked.info["bads"] = [name for name in info["ch_names"] if name in {*apart, *info["bads"]}]
    matrix = evoked.apply_proj(verbose="error").data
    matrix = matrix[[info["ch_names"].index(name) for name in ch_names]]
    used = np.flatnonzero(matrix.any(0))
    return [info["ch_names"][index] for index in used], matrix[:, used]


def has_position(info: mne.Info) -> np.ndarray:
    """Mark the channels whose position is known."""
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    return np.isfinite(positions).all(1) & positions.any(1)
