"""Electrodes, topographies and background activity of a simulated listener."""

import mne
import numpy as np
from scipy import fft

_N_NOISE_SOURCES = 40


def make_info(n_channels: int, sfreq: float) -> mne.Info:
    """Spread electrodes evenly over the scalp, starting with Cz and Fz."""
    montage = mne.channels.make_standard_montage("spherical_1005")
    positions = montage.get_positions()["ch_pos"]
    names = [name for name in positions if positions[name][2] > 0.01]
    common = [name for name in names if not name.endswith("h") and len(name) < 4]
    names = common if n_channels <= 64 else names
    if n_channels > len(names):
        raise ValueError(f"n_channels can be at most {len(names)}, got {n_channels}.")
    points = np.array([positions[name] for name in names])
    distances = np.linalg.norm(points[:, None] - points, axis=2).round(6)
    chosen = [names.index("Cz"), names.index("Fz")]
    while len(chosen) < n_channels:
        chosen.append(int(distances[chosen].min(0).argmax()))
    info = mne.create_info([names[i] for i in sorted(chosen[:n_channels])], sfreq, "eeg")
    return info.set_montage(montage)


def _directions(info: mne.Info) -> np.ndarray:
    positions = mne.channels.make_standard_montage("spherical_1005").get_positions()
    points = np.array([positions["ch_pos"][name] for name in info["ch_names"]])
    return points / np.linalg.norm(points, axis=1, keepdims=True)


class Head:
    """A homogeneous unit sphere with x to the right, y to the nose and z up."""

    def __init__(self, info: mne.Info) -> None:
        self.electrodes = _directions(info)
        self.sfreq = info["sfreq"]

    def field(self, position: np.ndarray, moment: np.ndarray) -> np.ndarray:
        """Give a dipole's average-referenced potential at each electrode."""
        offset = self.electrodes - position
        distance = np.linalg.norm(offset, axis=1, keepdims=True)
        along = (self.electrodes * offset).sum(1, keepdims=True)
        boundary = (self.electrodes + offset / distance) / (distance + along)
        potential = (2 * offset / distance**3 + boundary) @ moment
        return potential - potential.mean() * (len(potential) > 1)

    def auditory_field(self, tilt: float) -> np.ndarray:
        """Give the fronto-central field of both auditory cortices, with peak 1."""
        moment = np.array([0, np.sin(tilt), np.cos(tilt)])
        field = sum(self.field(np.array([x, 0.2, 0.4]), moment) for x in (-0.25, 0.25))
        return field / np.abs(field).max()

    def noise_mixing(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the fields of background sources, shape (n_channels, n_sources)."""
        places = rng.normal(size=(_N_NOISE_SOURCES, 3))
        places[:, 2] = np.abs(places[:, 2])
        places *= 0.6 / np.linalg.norm(places, axis=1, keepdims=True)
        fields = np.array([self.field(place, rng.normal(size=3)) for place in places]).T
        covariance = fields @ fields.T
        covariance /= covariance.diagonal().mean()
        mixing = np.linalg.cholesky(0.9 * covariance + 0.1 * np.eye(len(covariance)))
        return mixing.astype(np.float32)

    def background(self, mixing: np.ndarray, n_times: int, rng: np.random.Generator) -> np.ndarray:
        """Draw 1/f noise above 1 Hz with an alpha peak, of unit mean variance."""
        n_fft = fft.next_fast_len(n_times, real=True)
        freqs = fft.rfftfreq(n_fft, 1 / self.sfreq)
        power = freqs**3 / (freqs**4 + 1) + 0.2 * np.exp(-((freqs - 10) ** 2) / 2)
        shape = np.sqrt(power / power.mean()).astype(np.float32)
        white = rng.standard_normal((len(mixing), n_fft), np.float32)
        return mixing @ fft.irfft(fft.rfft(white) * shape, n_fft)[:, :n_times]

    def blinks(self, n_times: int, a_minute: float, rng: np.random.Generator) -> np.ndarray:
        """Draw frontal blinks with peaks near 1."""
        course = np.zeros(n_times)
        shape = np.hanning(round(0.3 * self.sfreq))
        for start in rng.integers(n_times, size=rng.poisson(a_minute * n_times / self.sfreq / 60)):
            course[start : start + len(shape)] += rng.uniform(0.7, 1.3) * shape[: n_times - start]
        eyes = np.array([0, 1.0, -0.2])
        field = np.exp(-np.linalg.norm(self.electrodes - eyes, axis=1) / 0.45)
        return np.outer(field / field.max(), course)
