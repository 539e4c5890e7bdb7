"""Channel types, positions and picks for layouts that store little more than names."""

import re
from collections.abc import Sequence

import mne
import numpy as np

from ..._trials.channels import Picks, foreign_channels, pick_info
from .listener import Channel

_DEFAULT_MONTAGES = ("biosemi64", "colin27_1005")
_AUXILIARY_TYPES = {
    "eog": r"eog|ocul|(?<![a-z])eyes?(?![a-z]|[ _-]?(track|gaze|pos))",
    "ecg": r"e[ck]g",
    "emg": r"emg",
}


def infer_auxiliary_type(description: str) -> str | None:
    """Return "eog", "ecg" or "emg" if a channel's name or description states that type."""
    for channel_type, pattern in _AUXILIARY_TYPES.items():
        if re.search(pattern, description, re.IGNORECASE):
            return channel_type
    return None


def make_info(channels: Sequence[Channel], sfreq: float, picks: Picks) -> mne.Info:
    """Create the Info of all channels. A reference is EEG if ``picks`` names it, or else misc."""
    names = [channel.name for channel in channels]
    if len(set(names)) < len(names) or "" in names:
        invalid = sorted({name for name in names if not name or names.count(name) > 1})
        raise ValueError(f"Channel names must be unique and not empty, got {invalid}.")
    picked_names = _get_pick_strings(picks)
    types = [
        "misc"
        if channel.is_reference and channel.name not in picked_names
        else channel.channel_type
        for channel in channels
    ]
    info = mne.create_info(names, sfreq, types)
    montage = _select_montage(channels)
    if montage is not None:
        info.set_montage(montage, match_case=False, on_missing="ignore", verbose="error")
    return info


def _select_montage(channels: Sequence[Channel]) -> mne.channels.DigMontage | None:
    """Return the stored EEG positions, or else a template that has every scalp channel's name."""
    scalp = [ch for ch in channels if ch.channel_type == "eeg" and not ch.is_reference]
    if positions := {ch.name: ch.position for ch in scalp if ch.position is not None}:
        return mne.channels.make_dig_montage(positions, coord_frame="head")
    names = {channel.name.lower() for channel in scalp}
    for montage in map(mne.channels.make_standard_montage, _DEFAULT_MONTAGES if scalp else ()):
        if names <= {name.lower() for name in montage.ch_names}:
            return montage
    return None


def _get_pick_strings(picks: Picks) -> list[str]:
    if picks is None or isinstance(picks, slice):
        return []
    return [pick for pick in np.ravel(picks).tolist() if isinstance(pick, str)]


def expand_picks(info: mne.Info, picks: Picks) -> Picks:
    """Return the names for a mix of types and names, such as ["eeg", "M1"], which MNE rejects."""
    strings = _get_pick_strings(picks)
    names = {pick for pick in strings if pick in info["ch_names"]}
    if not names or not (types := [pick for pick in strings if pick not in names]):
        return picks
    typed_info = pick_info(info, types)
    names |= set(typed_info["ch_names"]) - set(foreign_channels(typed_info, types))
    return [name for name in info["ch_names"] if name in names]


def describe_unpicked_channel(channel: Channel) -> str:
    """Return the reason, for ``history["left_out"]``, that a channel is not modelled."""
    if channel.is_reference:
        reason = "it is a reference electrode; add its name to picks to use it"
    elif channel.channel_type == "eog":
        reason = "it is EOG, which preprocess only uses to identify blinks"
    else:
        reason = f"picks does not select it (its type is {channel.channel_type})"
    return f"{reason} ({channel.origin})" if channel.origin else reason
