"""Which channels of a recording are bad, and the matrix that mends and re-references it."""

from collections.abc import Sequence

import mne
import numpy as np
from scipy import stats

from .._messages import warn
from .channels import has_position, identity_evoked
from .sensor_geometry import SENSOR_GROUPS, get_head_centre
from .trial import Trial

_FEWEST_TO_COMPARE = 8
_SENSOR_TYPES = [name for names in SENSOR_GROUPS.values() for name in names]
# Relative to the median channel. Electrodes next to the reference reach about 0.25 (empirical).
_MIN_RELATIVE_SD = 0.1
_SHARED = 0.25  # of a channel's peaks, found in another one


def flat_and_zero(data: np.ndarray, runs: Sequence[tuple[int, int]]) -> np.ndarray:
    """Mark the channels that are constant in each run, and those that hold only zeros."""
    flat, zero = np.ones((2, len(data)), bool)
    for start, stop in runs:
        run = data[:, start:stop]
        flat &= (run[:, :16] == run[:, :1]).all(1)  # spares most channels a whole pass
        flat[flat] = np.ptp(run[flat], axis=1) == 0
        zero &= flat & (run[:, 0] == 0)
    return np.array([flat, zero])


def power_sums(data: np.ndarray, runs: Sequence[tuple[int, int]]) -> np.ndarray:
    """Sum powers 0, 2 and 4 about each run's mean, shape (3, n_channels)."""
    sums = np.zeros((3, len(data)))
    for start, stop in runs:
        for channel, row in enumerate(data[:, start:stop]):
            centred = row.astype(float)  # a fourth power of tesla underflows in float32
            centred -= centred.mean()
            sums[:2, channel] += len(row), centred @ centred
            centred *= centred
            sums[2, channel] += centred @ centred
    return sums


def find_unconnected(info: mne.Info, sums: np.ndarray, skipped: Sequence[str]) -> dict[str, str]:
    """Return the EEG and MEG channels that hold only amplifier noise, with the reason."""
    names, types = np.array(info["ch_names"]), np.array(info.get_channel_types())
    reasons = {}
    for channel_type in _SENSOR_TYPES:
        rows = np.flatnonzero((types == channel_type) & ~np.isin(names, skipped) & (sums[1] > 0))
        if len(rows) < 3:
            continue
        relative_sds = np.sqrt(sums[1, rows] / np.median(sums[1, rows]))
        for row, relative_sd in zip(rows, relative_sds, strict=True):
            if relative_sd < _MIN_RELATIVE_SD:
                reasons[str(names[row])] = f"unconnected ({relative_sd:.2g} times the median SD)"
    return reasons


def kurtosis_scores(kurtosis: np.ndarray) -> np.ndarray:
    """Standardise by the trimmed mean and SD, as EEGLAB's channel rejection does."""
    trim = int(len(kurtosis) / 10 + 0.5)
    kept = np.sort(kurtosis)[max(trim, 1) - 1 : len(kurtosis) - trim]
    return (kurtosis - kept.mean()) / (kept.std(ddof=1) or np.inf)


def find_outliers(
    records: Sequence[Trial],
    sums: np.ndarray,
    skipped: Sequence[str],
    threshold: float,
    as_paper: bool,
) -> dict[str, str]:
    """Give the channels that stand out among those of their type, with the reason."""
    info = records[0].recording.info
    names, types = np.array(info["ch_names"]), np.array(info.get_channel_types())
    reasons = {}
    for kind in dict.fromkeys(types):
        rows = np.flatnonzero((types == kind) & ~np.isin(names, skipped) & (sums[1] > 0))
        if len(rows) < _FEWEST_TO_COMPARE:
            continue
        count, squares, fourths = sums[:, rows]
        kurtosis, size = count * fourths / squares**2, np.sqrt(squares / np.median(squares))
        if as_paper:
            scores = kurtosis_scores(kurtosis)
            spiky, noisy = np.abs(scores) > threshold, np.zeros(len(rows), bool)
        else:
            excess = kurtosis - np.median(kurtosis)
            scores = excess / (stats.median_abs_deviation(kurtosis, scale="normal") or np.inf)
            # Interpolation errs too, so a channel must be far off, and not just unusual.
            spiky = (scores > threshold) & ((excess > 30) | (excess > 2) & (size > 2))
            noisy = (size > 10) & (kind in ("eeg", "mag", "grad"))
        suspects = np.flatnonzero(spiky | noisy)
        if len(suspects) and not as_paper:
            suspects = suspects[~_peaks_are_shared(records, rows, suspects)]
        for index in suspects:
            reasons[str(names[rows[index]])] = (
                f"kurtosis (z = {scores[index]:.1f})"
                if spiky[index]
                else f"noise ({size[index]:.0f} times the median)"
            )
    return reasons


def _peaks_are_shared(
    records: Sequence[Trial], rows: np.ndarray, suspects: np.ndarray
) -> np.ndarray:
    """Tell whose peaks reach other channels, as blinks do and a bad contact's do not."""
    weighted = np.zeros((len(suspects), len(rows)))
    for record in records:
        data = _centred(record)[rows]
        weighted += (data[suspects] ** 2 * data[suspects]) @ data.T
    own = (np.arange(len(suspects)), suspects)
    slopes = weighted / weighted[own][:, None]
    # A channel far larger than the suspect agrees with it a little by chance alone.
    slopes[:, suspects] = np.minimum(slopes[:, suspects], slopes[:, suspects].T)
    slopes[own] = 0
    return slopes.max(1) > _SHARED


def _centred(record: Trial) -> np.ndarray:
    data = record.read().astype(float)
    runs = [data[:, start:stop] for start, stop in record.good_runs()]
    return np.hstack([data[:, :0], *(run - run.mean(1, keepdims=True) for run in runs)])


def find_online_reference(
    records: Sequence[Trial], zeros: Sequence[str], bads: Sequence[str]
) -> str | None:
    """Tell which EEG channel of zeros, if any, the others were recorded against.

    A reference's own activity is common to all other channels, and those near it tend
    to zero. Data without a common part are re-referenced already, so their zeros are dead.
    """
    info = records[0].recording.info
    names, eeg = np.array(info["ch_names"]), np.array(info.get_channel_types()) == "eeg"
    candidates = np.flatnonzero(eeg & np.isin(names, zeros))
    good = eeg & ~np.isin(names, bads)
    if not len(candidates) or not good.any():
        return None
    if info["custom_ref_applied"] and candidates[-1] == np.flatnonzero(eeg)[-1]:
        return str(names[candidates[-1]])  # as `mne.add_reference_channels` leaves it
    covariance = sum(data @ data.T for data in map(_centred, records))

    def power(weights: np.ndarray) -> np.ndarray:
        return np.sum(weights @ covariance * weights, -1)

    average = good / good.sum()
    if power(average) <= (1 / good.sum() + 0.03) * (average @ np.diag(covariance)):
        return None
    if len(candidates) == 1:
        return str(names[candidates[0]])
    matrix, stuck = _interpolate(info, ~good & eeg)
    if stuck[candidates].any():
        return None
    ratios = power(matrix[candidates]) / power(matrix[candidates] - average)
    return str(names[candidates[ratios.argmin()]])


def check_reference(reference: str | list[str] | None, reasons: dict[str, str], label: str) -> None:
    """Refuse a reference that would carry a bad channel into all others."""
    for name in reference if isinstance(reference, list) else []:
        if name in reasons:
            raise ValueError(
                f"{label}: the reference channel {name!r} was rejected ({reasons[name]}), and "
                'would spoil all others. Choose another reference, or "average".'
            )


def spatial_filter(
    info: mne.Info,
    bads: Sequence[str],
    interpolate: bool,
    reference: str | list[str] | None,
    label: str,
) -> tuple[np.ndarray, mne.Info]:
    """Join interpolation and referencing in one matrix; they commute with filtering."""
    evoked = identity_evoked(info)
    names, types = np.array(info["ch_names"]), np.array(info.get_channel_types())
    is_bad = np.isin(names, bads)
    if is_bad.all():
        raise ValueError(f"{label}: every channel is flat or bad. Leave it out.")
    if interpolate:
        evoked.data, is_bad = _interpolate(info, is_bad)
        is_sensor = np.isin(types, _SENSOR_TYPES)
        # Beside a cap with positions, a channel without one is an external input.
        if (is_bad & is_sensor).any() and (has_position(info) & is_sensor & ~is_bad).sum() < 3:
            warn(
                f"{label}: {names[is_bad & is_sensor].tolist()} cannot be interpolated without "
                "electrode positions, so they stay marked bad in this recording. Pass montage= to "
                "read_trials or Trials (--montage on the command line)."
            )
    evoked.info["bads"] = names[is_bad].tolist()
    n_eeg = np.sum((types == "eeg") & ~is_bad)
    if reference is not None and n_eeg:
        if reference == "average" and n_eeg == 1:
            raise ValueError(
                f"{label}: the average reference would erase the only EEG channel. "
                "Pass reference=None."
            )
        evoked.set_eeg_reference(reference, ch_type="eeg", verbose="error")
    return evoked.data.astype(np.float32), evoked.info


def _interpolate(info: mne.Info, is_bad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the matrix that interpolates bad channels, and those that stay bad."""
    matrix = np.eye(len(is_bad))
    for kinds in SENSOR_GROUPS.values():
        located = has_position(info) & np.isin(info.get_channel_types(), kinds)
        if not (is_bad & located).any() or (located & ~is_bad).sum() < 3:
            continue
        part = identity_evoked(info).pick(np.flatnonzero(located))
        part.info["bads"] = np.array(info["ch_names"])[is_bad & located].tolist()
        if part.info["dev_head_t"] is None and "eeg" not in kinds:
            part.info["dev_head_t"] = mne.transforms.Transform("meg", "head")
        part.interpolate_bads(origin=get_head_centre(part.info), verbose="error")
        matrix[located] = part.data
        is_bad = is_bad & ~located
    return matrix, is_bad
