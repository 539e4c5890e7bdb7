"""Bring listeners' EEG to one scale, and refuse EEG that no encoder can learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import mne
import numpy as np
from scipy import stats

from .._numerics.threads import thread_map
from .._trials.trial import Trial
from .channels import mark_good_channels

TARGET_SD = 0.3
BLOCK_SECONDS = 60
_MOST_TRIALS, _SAMPLES = 6, 8000
_MOST_RATIO = 100  # between listeners' SDs; units differ by 1000, and heads by less than 10
_DRIFT_SECONDS, _MOST_DRIFT = 2.0, 0.75  # the share of variance in means over that time
_TYPICAL_SD = {"mag": 1e-13, "grad": 1e-11, "csd": 1e-2}  # others are in volts


@dataclass(frozen=True, eq=False)
class Scaler:
    """Loads each listener's trials at the scale on which losses are taken."""

    ch_names: list[str]
    sds: dict[str, np.ndarray]  # by listener and channel; 0 if flat, or bad in all trials
    by_block: bool

    def rows(self, record: Trial) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a trial at an SD of 0.3 and zero in its bad channels, a few channels at a time."""
        (is_good,) = mark_good_channels([record], self.ch_names)
        factors = _to_target_sd(self.sds[record.subject])[:, None].astype(np.float32)
        for rows, values in record.centred_rows(self.ch_names):
            values[~is_good[rows]] = 0
            values *= factors[rows]
            if self.by_block:
                _standardise_blocks(values, record.good(), record.sfreq)
            yield rows, values

    def load(self, record: Trial) -> np.ndarray:
        """Give all its channels at once."""
        return np.concatenate([values for _, values in self.rows(record)])

    def volts(self, groups: Sequence[Sequence[Trial]]) -> np.ndarray:
        """Give the volts that a unit of scaled EEG stands for, by channel.

        Scaling weights each listener by the inverse of their SD. Undoing it by the
        harmonic mean makes a pooled response a weighted mean of the listeners' responses
        in volts, however unequal their noise. Within each of the ``groups`` of pooled trials, a
        channel's good trials carry the weight of all.
        """
        weighted_sum, total_weight = np.zeros((2, len(self.ch_names)))
        for trials in groups:
            counts = np.array([trial.good().sum() for trial in trials])
            weights = counts[:, None] * mark_good_channels(trials, self.ch_names)
            weights = weights * (counts.sum() / np.maximum(weights.sum(0), 1))
            factors = [_to_target_sd(self.sds[trial.subject]) for trial in trials]
            weighted_sum += (weights * factors).sum(0)
            total_weight += weights.sum(0)
        factor = weighted_sum / np.maximum(total_weight, 1)
        if not factor.any():
            raise ValueError("Every channel is flat. Check the recording and picks.")
        return 1 / np.where(factor > 0, factor, np.inf)


def fit_scaler(records: Sequence[Trial], info: mne.Info, by_block: bool) -> Scaler:
    """Estimate each listener's SD by channel, robustly unless it is the paper's ``by_block``."""
    types = np.array(info.get_channel_types())

    def estimate(subject: str) -> np.ndarray:
        own = [r for r in records if r.subject == subject and r.good().any()]
        if not own:
            raise ValueError(f"All of sub-{subject} lies in BAD spans. Leave them out.")
        own = _select_trials(own, info["ch_names"])
        step = sum(record.n_times for record in own) // _SAMPLES
        step = max(min(step, int(info["sfreq"] * _DRIFT_SECONDS / 8)), 1)
        parts = [_every(step, record, info["ch_names"]) for record in own]
        is_good = mark_good_channels(own, info["ch_names"])
        for part, is_good_row in zip(parts, is_good, strict=True):
            part[~is_good_row] = 0
        _check_drift(parts, round(_DRIFT_SECONDS * info["sfreq"] / step), types, subject)
        sd, ranges = np.zeros((2, len(types)))
        for pattern in np.unique(is_good[:, is_good.any(0)], axis=1).T:
            rows = np.equal(is_good.T, pattern).all(1)
            sample = np.concatenate([part[rows] for part in compress(parts, pattern)], axis=1)
            sd[rows], ranges[rows] = _estimate_sd(sample, not by_block), np.ptp(sample, axis=1)
        typical = np.array([np.median(sd[types == kind]) for kind in types])
        # A constant channel leaves only the rounding error of its mean.
        return np.where(ranges > 1e-6 * typical, sd, 0)

    subjects = list(dict.fromkeys(record.subject for record in records))
    sds = dict(zip(subjects, thread_map(estimate, subjects), strict=True))
    _check_units(sds, types)
    return Scaler(list(info["ch_names"]), sds, by_block)


def _select_trials(trials: Sequence[Trial], ch_names: Sequence[str]) -> list[Trial]:
    """Select a few evenly spread trials, and further ones until every channel has a good trial."""
    is_good = mark_good_channels(trials, ch_names)
    indices = np.arange(0, len(trials), -(-len(trials) // _MOST_TRIALS))
    is_uncovered = is_good.any(0) & ~is_good[indices].any(0)
    selected = np.union1d(indices, is_good.argmax(0)[is_uncovered])
    return [trials[index] for index in selected.tolist()]


def _estimate_sd(sample: np.ndarray, robust: bool) -> np.ndarray:
    """Return each row's SD; if ``robust``, from its interquartile range unless that vanishes."""
    sd = sample.std(1, dtype=float)
    if not robust:
        return sd
    spread = stats.iqr(np.sort(sample), axis=1, scale="normal")
    return np.where(spread > 1e-3 * sd, spread, sd)


def _every(step: int, record: Trial, ch_names: Sequence[str]) -> np.ndarray:
    """Take every so many good samples, less the mean of each part between joins."""
    places = np.flatnonzero(record.good())[::step]
    values = record.load(ch_names).take(places, 1).astype(float, copy=False)
    parts = np.split(values, np.searchsorted(places, record.joins), 1)
    centred = [part - part.mean(1, keepdims=True) for part in parts if part.size]
    return np.concatenate(centred, 1, dtype=np.float32)


def _to_target_sd(sd: np.ndarray) -> np.ndarray:
    """Give the factor for each channel's SD; flat channels become zero."""
    return TARGET_SD / np.where(sd > 0, sd, np.inf)


def _standardise_blocks(data: np.ndarray, good: np.ndarray, sfreq: float) -> None:
    """Z-score each minute of each channel to SD 0.3 in place, as the paper does."""
    size = round(BLOCK_SECONDS * sfreq)
    for start in range(0, data.shape[1], size):
        block, used = data[:, start : start + size], good[start : start + size]
        if used.sum() > 1:
            block -= block[:, used].mean(1, keepdims=True)
            block *= _to_target_sd(block[:, used].std(1, keepdims=True, dtype=float))


def _check_drift(parts: list[np.ndarray], size: int, types: np.ndarray, subject: str) -> None:
    """Refuse EEG that is mostly slow drift, which would drown any response."""
    cut = [x[:, : x.shape[1] // size * size].reshape(len(x), -1, size) for x in parts if size > 3]
    if sum(x.shape[1] for x in cut) < 5:
        return
    blocks = np.concatenate(cut, axis=1, dtype=float)
    slow, whole = blocks.mean(2).var(1), blocks.var((1, 2))
    for kind in dict.fromkeys(types.tolist()):
        own = (types == kind) & (whole > 0)
        if own.any() and (share := np.median(slow[own] / whole[own])) > _MOST_DRIFT:
            raise ValueError(
                f"sub-{subject}: {share:.0%} of the {kind} signal's variance is drift slower "
                "than 0.25 Hz, which hides the response to speech. High-pass the data first, "
                "as preprocess(trials) does."
            )


def _check_units(sds: dict[str, np.ndarray], types: np.ndarray) -> None:
    """Raise if listeners' SDs differ so much that their data must be in different units."""
    for kind in dict.fromkeys(types.tolist()):
        live = {subject: sd[(types == kind) & (sd > 0)] for subject, sd in sds.items()}
        sizes = {subject: float(np.median(sd)) for subject, sd in live.items() if len(sd)}
        if not sizes:
            continue
        # Where listeners split evenly, the usual size of such signals settles who is off.
        usual = np.exp(np.median(np.log([*sizes.values(), _TYPICAL_SD.get(kind, 1e-5)])))
        if max(sizes.values()) > _MOST_RATIO * min(sizes.values()):
            gaps = {subject: abs(np.log(size / usual)) for subject, size in sizes.items()}
            odd, other = (choose(gaps, key=gaps.__getitem__) for choose in (max, min))
            raise ValueError(
                f"sub-{odd} has {kind} signals with an SD of {sizes[odd]:.2g}, but sub-{other} "
                f"has {sizes[other]:.2g}, so they are not in one unit. Bring all to MNE's "
                "units, or pass each recording's unit to Trials and concatenate them."
            )
