"""Map a listener's MEG runs to one head position."""

from collections.abc import Sequence

import mne
import numpy as np

from .channels import has_position, identity_evoked
from .sensor_geometry import SENSOR_GROUPS, get_device_to_head, get_head_centre
from .trial import Trial

MAX_DISPLACEMENT = 0.005  # m; the usual tolerance for head movement within a run
# Points on a head of 9 cm radius, in head coordinates, at which displacements are measured.
_SCALP_POINTS = np.array([0.0, 0.0, 0.04]) + 0.09 * np.vstack([np.eye(3), -np.eye(3)[:2]])


def has_head_position(info: mne.Info) -> bool:
    """Return True if ``info`` has MEG channels and a device-to-head transform."""
    return info["dev_head_t"] is not None and bool(len(mne.pick_types(info, meg=True, exclude=[])))


def compute_displacement(info: mne.Info, other: mne.Info) -> float:
    """Return the largest displacement of the scalp between two head positions, in metres."""
    first, second = (
        mne.transforms.apply_trans(np.linalg.inv(get_device_to_head(item)), _SCALP_POINTS)
        for item in (info, other)
    )
    return float(np.linalg.norm(first - second, axis=1).max())


def find_head_movement(trials: Sequence[Trial]) -> tuple[Trial, Trial] | None:
    """Return two MEG trials of one listener whose head positions differ, if there are any."""
    first_trials: dict[str, Trial] = {}
    for trial in {trial.recording: trial for trial in trials}.values():
        if has_head_position(trial.recording.info):
            first = first_trials.setdefault(trial.subject, trial)
            if compute_displacement(trial.recording.info, first.recording.info) > MAX_DISPLACEMENT:
                return first, trial
    return None


def check_head_positions(trials: Sequence[Trial]) -> None:
    """Raise if the head position differs between the MEG recordings of one listener."""
    if moved := find_head_movement(trials):
        first, other = moved
        displacement = compute_displacement(first.recording.info, other.recording.info)
        raise ValueError(
            f"The head position (dev_head_t) of {other.label} is {1e3 * displacement:.0f} mm "
            f"from that of {first.label}; at most {1e3 * MAX_DISPLACEMENT:g} mm can be pooled. "
            "Pass all of this listener's trials to one call of preprocess, which maps them to "
            "one position, or use mne.preprocessing.maxwell_filter with destination=."
        )


def select_destination(infos: Sequence[mne.Info]) -> mne.Info | None:
    """Return the recording whose head position is nearest to all others, if there is MEG."""
    located = [info for info in infos if has_head_position(info)]
    return min(
        located,
        key=lambda info: sum(compute_displacement(info, other) for other in located),
        default=None,
    )


def compute_head_mapping(info: mne.Info, destination: mne.Info, label: str) -> np.ndarray:
    """Return the matrix from the channels of ``info`` to the head position of ``destination``.

    This is MNE's minimum-norm field interpolation, from the sensors to virtual sensors that
    lie where the real ones would if the head were at the destination.
    """
    is_meg = np.isin(info.get_channel_types(), SENSOR_GROUPS["MEG"])
    if not has_position(info)[is_meg].all():
        raise ValueError(
            f"{label}: dev_head_t differs from that of the listener's other recordings by "
            f"{1e3 * compute_displacement(info, destination):.0f} mm, and the MEG sensors have no "
            "positions with which to correct it. Analyse these recordings separately."
        )
    picks = np.flatnonzero(is_meg & ~np.isin(info["ch_names"], info["bads"]))
    sensors = mne.pick_info(info, picks)
    shift = np.linalg.inv(get_device_to_head(info)) @ get_device_to_head(destination)
    virtual_channels = []
    for index, channel in enumerate(sensors["chs"]):
        # loc holds the position, then the three axes of the coil.
        location = channel["loc"].reshape(4, 3) @ shift[:3, :3].T
        location[0] += shift[:3, 3]
        virtual_channels.append(channel | {"ch_name": f"virtual {index}", "loc": location.ravel()})
    virtual_names = [channel["ch_name"] for channel in virtual_channels]
    changes = {
        "chs": [*sensors["chs"], *virtual_channels],
        "ch_names": [*sensors["ch_names"], *virtual_names],
        "nchan": 2 * len(picks),
        "bads": virtual_names,
    }
    evoked = identity_evoked(mne.Info({**sensors, **changes}))
    evoked.interpolate_bads(origin=get_head_centre(info), verbose="error")
    matrix = np.eye(info["nchan"])
    matrix[np.ix_(picks, picks)] = evoked.data[len(picks) :, : len(picks)]
    return matrix
