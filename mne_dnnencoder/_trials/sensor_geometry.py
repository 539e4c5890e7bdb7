"""Positions of sensors relative to the head."""

from functools import cache

import mne
import numpy as np

from .channels import has_position

SENSOR_GROUPS = {"EEG": ("eeg",), "MEG": ("mag", "grad")}  # channel types that share sources
_DEFAULT_HEAD_CENTRE = np.array([0.0, 0.0, 0.04])  # m, in head coordinates; MNE's default
_EYE_AZIMUTH, _EYE_ELEVATION = np.radians([25.0, -15.0])  # from the head's centre (approximate)


def get_head_centre(info: mne.Info) -> np.ndarray:
    """Return the centre of a sphere fitted to the digitised points, in head coordinates."""
    fiff = mne.io.constants.FIFF
    kinds = [point["kind"] for point in info["dig"] or []]
    for name, kind in (("extra", fiff.FIFFV_POINT_EXTRA), ("eeg", fiff.FIFFV_POINT_EEG)):
        if kinds.count(kind) > 4:
            return mne.bem.fit_sphere_to_headshape(info, dig_kinds=name, verbose="error")[1]
    return _DEFAULT_HEAD_CENTRE


def get_device_to_head(info: mne.Info) -> np.ndarray:
    """Return the 4 x 4 transform from MEG device to head coordinates; the identity if unknown."""
    return np.eye(4) if info["dev_head_t"] is None else np.asarray(info["dev_head_t"]["trans"])


def compute_eye_angles(info: mne.Info) -> np.ndarray:
    """Return each sensor's angle to the nearer eye in degrees, or NaN if it is unknown.

    ``info`` holds either EEG or MEG. EEG without positions is located by its 10-05 names.
    """
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    positions[~has_position(info)] = np.nan
    if "eeg" not in info.get_channel_types():
        transform = get_device_to_head(info)
        if not np.allclose(transform, np.eye(4)):
            positions = mne.transforms.apply_trans(transform, positions) - _DEFAULT_HEAD_CENTRE
    elif has_position(info).any():
        # Templates differ in size, and some files declare a unit sphere as millimetres.
        positions -= _DEFAULT_HEAD_CENTRE * np.nanmedian(np.linalg.norm(positions, axis=1)) / 0.11
    else:
        template = _get_template_positions()
        positions[:] = [template.get(name.lower(), [np.nan] * 3) for name in info["ch_names"]]
    positions[:, 0] = np.abs(positions[:, 0])  # mirror the left hemisphere onto the right
    horizontal = np.cos(_EYE_ELEVATION) * np.array([np.sin(_EYE_AZIMUTH), np.cos(_EYE_AZIMUTH)])
    cosines = positions @ [*horizontal, np.sin(_EYE_ELEVATION)] / np.linalg.norm(positions, axis=1)
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


@cache
def _get_template_positions() -> dict[str, np.ndarray]:
    """Return the 10-05 positions on a sphere about the origin, by lower-case name."""
    positions = mne.channels.make_standard_montage("spherical_1005").get_positions()["ch_pos"]
    return {name.lower(): position for name, position in positions.items()}
