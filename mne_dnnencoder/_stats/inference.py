"""Two-sided tests of a mean difference, corrected over all its points."""

import re

import mne
import numpy as np
from scipy import sparse, stats

from .._trials.channels import has_position
from .._trials.types import Seed

_FEWEST_FLIPS, _MOST_FLIPS = 1024, 20_000


def check_level(alpha: float) -> None:
    """Refuse a level of significance that is no probability."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, got {alpha}.")


def t_values(samples: np.ndarray) -> np.ndarray:
    """Give the one-sample t over the first axis, 0 where nothing varies."""
    error = samples.std(0, ddof=1) / np.sqrt(len(samples))
    return np.divide(samples.mean(0), error, out=np.zeros_like(error), where=error > 0)


def compute_masked_t(samples: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return `t_values` over the valid samples of each point; 0 where there are fewer than 2."""
    count = np.maximum(is_valid.sum(0), 1)
    mean = (samples * is_valid).sum(0) / count
    variance = np.square((samples - mean) * is_valid).sum(0) / np.maximum(count - 1, 1)
    return np.divide(mean, np.sqrt(variance / count), out=np.zeros_like(mean), where=variance > 0)


def bonferroni(t: np.ndarray, n_samples: int | np.ndarray, n_tests: int) -> np.ndarray:
    """Give corrected p-values from Student's distribution."""
    return np.minimum(2 * stats.t.sf(np.abs(t), np.maximum(n_samples - 1, 1)) * n_tests, 1)


def least_p(n_samples: int) -> float:
    """Give the least p-value that flips of sign can reach."""
    return 1 / min(2.0 ** (n_samples - 1), _MOST_FLIPS)


def max_t(samples: np.ndarray, rng: Seed, alpha: float = 0.05) -> np.ndarray:
    """Compare each |t| with the largest under random or all flips of sign."""
    flat = samples.reshape(len(samples), -1)
    varies, p_values = np.ptp(flat, axis=0) > 0, np.ones(flat.shape[1])
    if varies.any():
        t, _, largest = mne.stats.permutation_t_test(
            flat[:, varies], _n_flips(alpha), rng=rng, verbose="error"
        )
        # The observed maximum is among the flips, but for rounding.
        below = np.searchsorted(np.sort(largest), np.abs(t) * (1 - 1e-9))
        p_values[varies] = 1 - below / len(largest)
    return p_values.reshape(samples.shape[1:])


def cluster(samples: np.ndarray, info: mne.Info, rng: Seed, alpha: float = 0.05) -> np.ndarray:
    """Give each point the p-value of its cluster over channels and the last axis."""
    _, clusters, p_values, _ = mne.stats.spatio_temporal_cluster_1samp_test(
        samples.transpose(0, 2, 1),
        stat_fun=t_values,
        threshold=stats.t.isf(0.025, len(samples) - 1),
        n_permutations=_n_flips(alpha),
        adjacency=channel_adjacency(info),
        rng=rng,
        verbose="error",
    )
    found = np.ones(samples.shape[1:])
    for (points, channels), p_value in zip(clusters, p_values, strict=True):
        found[channels, points] = p_value
    return found


def channel_adjacency(info: mne.Info) -> sparse.coo_array:
    """Give the neighbours within each type of sensor, in the order of the channels.

    Contacts inside the head, and sensors too few or without positions, have none.
    """
    types, adjacent = np.array(info.get_channel_types()), np.eye(info["nchan"], dtype=bool)
    for kind in {"eeg", "csd", "mag", "grad"} & set(types):
        picks = np.flatnonzero((types == kind) & has_position(info))
        if len(picks) < 4:
            continue
        own = mne.pick_info(info, picks)
        with mne.use_log_level("error"):
            matrix, names = mne.channels.find_ch_adjacency(own, None)
        # For MEG that is a template of the whole system, in its own order and spelling.
        place = {_bare(name): index for index, name in enumerate(names)}
        known = np.array([_bare(name) in place for name in own["ch_names"]])
        rows = [place[_bare(name)] for name in np.array(own["ch_names"])[known]]
        adjacent[np.ix_(picks[known], picks[known])] |= matrix.toarray()[np.ix_(rows, rows)] > 0
    return sparse.coo_array(adjacent)


def _bare(name: str) -> str:
    return re.sub(r"\s|(?<=^M[A-Z]{2}\d\d)-\d+$", "", name)


def _n_flips(alpha: float) -> int:
    return int(np.clip(50 / alpha, _FEWEST_FLIPS, _MOST_FLIPS))
