"""Electrode positions for recordings that lack them."""

from pathlib import Path

import mne
import numpy as np

from .._messages import suggest
from .._storage import PathLike
from .channels import has_position

type Montage = PathLike | mne.channels.DigMontage | None


def load_montage(montage: PathLike | mne.channels.DigMontage) -> mne.channels.DigMontage:
    """Return a built-in montage by name, or read a file of electrode positions."""
    if isinstance(montage, mne.channels.DigMontage):
        return montage
    builtin_names = {name.lower(): name for name in mne.channels.get_builtin_montages()}
    if (name := builtin_names.get(str(montage).lower())) is not None:
        return mne.channels.make_standard_montage(name)
    if (path := Path(montage).expanduser()).is_file():
        return mne.channels.read_custom_montage(path)
    raise ValueError(
        f"montage={str(montage)!r} is neither a built-in montage nor a file. "
        f"{suggest(montage, builtin_names.values())}"
    )


def apply_montage(info: mne.Info, montage: Montage) -> None:
    """Set the EEG positions of ``info`` in place, matching channel names in any letter case.

    Channels that the montage lacks, such as external electrodes, get no position.
    """
    if montage is None:
        return
    positions = load_montage(montage)
    info.set_montage(positions, match_case=False, on_missing="ignore", verbose="error")
    is_eeg = np.array(info.get_channel_types()) == "eeg"
    n_located = np.sum(has_position(info) & is_eeg)
    if 2 * n_located < min(is_eeg.sum(), len(positions.ch_names)) or not n_located:
        raise ValueError(
            f"montage has positions for {n_located} of the {is_eeg.sum()} EEG channels. Its "
            f"names start with {positions.ch_names[:3]}, and the recording's with "
            f"{info['ch_names'][:3]}. Pass a montage with the recording's names, or rename "
            "the channels."
        )
