"""Neuromag recordings of known dipoles, for tests."""

import mne
import numpy as np

HEAD_CENTRE = (0.0, 0.0, 0.04)


def make_meg_info(sfreq=64.0, height=0.04, meg="mag"):
    """Return a Neuromag Info whose device origin is ``height`` above the head's."""
    info = mne.channels.read_meg_canonical_info("neuromag")
    info = mne.pick_info(info, mne.pick_types(info, meg=meg))
    transform = mne.transforms.Transform("meg", "head", mne.transforms.translation(z=height))
    return mne.Info({**info, "sfreq": sfreq, "lowpass": sfreq / 2, "dev_head_t": transform})


def compute_field(info, position, orientation):
    """Return the field of a unit dipole in a spherical conductor."""
    dipole = mne.Dipole([0], [position], [1], [orientation], [1])
    sphere = mne.make_sphere_model(HEAD_CENTRE, None)
    return mne.make_forward_dipole(dipole, sphere, info)[0]["sol"]["data"][:, 0].astype(float)


def make_sensor_noise(info, n_times, rng):
    scales = np.where(np.array(info.get_channel_types()) == "mag", 1e-13, 2e-12)
    return scales[:, None] * rng.normal(size=(info["nchan"], n_times))
