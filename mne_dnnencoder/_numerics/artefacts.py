"""Find large artefacts in unfiltered or filtered recordings."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from .signals import true_runs

THRESHOLD = 10.0  # robust SDs, on half of the channels at once
LONE_FACTOR = 5.0  # one channel alone must go this much further, as blinks do not
_BLOCK_SECONDS = 0.125
_BASELINE_BLOCKS = 41
_BLINK_BLOCKS = 3
_LEAST_SD = {"eeg": 1e-5}  # so that nothing small is an artefact in very quiet data


def scan(
    data: np.ndarray,
    sfreq: float,
    runs: Sequence[tuple[int, int]] | None = None,
    types: Sequence[str] | None = None,
    threshold: float = THRESHOLD,
    max_sds: np.ndarray | None = None,
) -> tuple[np.ndarray, dict[int, np.ndarray], np.ndarray]:
    """Mark the samples of one trial that hold movement, pops and other large artefacts.

    Parameters
    ----------
    data : array, shape (n_channels, n_times)
        Good channels, in volts or tesla. Offsets and drift do no harm.
    sfreq : float
        The rate in Hz.
    runs : list of tuple | None
        The (start, stop) of the continuous parts to search. By default all is one.
    types : list of str | None
        Each channel's type. Types are judged apart.
    threshold : float
        How many robust SDs half of the channels must leave their baseline by.
    max_sds : array, shape (n_channels,) | None
        Upper bounds of the robust SDs, from other trials. An artefact that fills most of
        this trial would otherwise set its own threshold.

    Returns
    -------
    widespread : array of bool, shape (n_times,)
        True in artefacts that many channels share.
    lone : dict
        By row, the same for those of a single channel.
    sds : array, shape (n_channels,)
        The robust SDs that were used; NaN without data.
    """
    n_times = data.shape[1]
    widespread = np.zeros(n_times, bool)
    lone: dict[int, np.ndarray] = {}
    runs = [(0, n_times)] if runs is None else runs
    if not len(runs) or not len(data):
        return widespread, lone, np.full(len(data), np.nan)
    size = max(round(_BLOCK_SECONDS * sfreq), 2)
    parts = zip(*(_blocks(data, start, stop, size) for start, stop in runs), strict=True)
    edges, excursions, samples = (np.hstack(part) for part in parts)
    sds = np.median(np.abs(samples), axis=1) / 0.6745
    if max_sds is not None:
        sds = np.fmin(sds, max_sds)
    kinds = np.array([""] * len(data) if types is None else types)

    def as_samples(blocks: np.ndarray) -> np.ndarray:
        mask = np.zeros(n_times, bool)
        for first, last in true_runs(blocks):
            mask[edges[0, first] : edges[1, last - 1]] = True
        return mask

    for kind in dict.fromkeys(kinds.tolist()):
        rows = np.flatnonzero((kinds == kind) & (sds > 0))
        if not len(rows):
            continue
        least = max(np.median(sds[rows]), _LEAST_SD.get(kind, 0))
        sizes = excursions[rows] / np.maximum(sds[rows], least)[:, None]
        if sizes.max() <= threshold:
            continue
        n_many = min(max(-(-len(rows) // 2), 2), len(rows))
        level = np.partition(sizes, -n_many, axis=0)[-n_many]
        # What is no longer and no larger than a blink is left in.
        lasting = ndimage.binary_opening(level > threshold / 2, np.ones(_BLINK_BLOCKS + 1))
        huge = sizes > LONE_FACTOR * threshold
        shared = _spread((level > threshold) & (lasting | huge.any(0)), level, threshold)
        widespread |= as_samples(shared)
        for index in np.flatnonzero(huge[:, ~shared].any(1)):
            lone[int(rows[index])] = as_samples(_spread(huge[index], sizes[index], threshold))
    return widespread, lone, sds


def _blocks(data: np.ndarray, start: int, stop: int, size: int) -> tuple[np.ndarray, ...]:
    """Give each block's edges, and its furthest and first sample from a running median."""
    run, firsts = data[:, start:stop], np.arange(0, stop - start, size)
    high, low = np.empty((2, len(run), len(firsts)))
    for row, values in enumerate(run):
        # NumPy reduces a few long rows much faster than many short ones.
        blocks = values[: firsts[-1]].reshape(-1, size).T.copy()
        high[row, :-1], low[row, :-1] = blocks.max(0), blocks.min(0)
    high[:, -1], low[:, -1] = run[:, firsts[-1] :].max(1), run[:, firsts[-1] :].min(1)
    # Each block takes in the next one's first sample, lest a step fall between them.
    high[:, :-1] = np.maximum(high[:, :-1], run[:, size::size])
    low[:, :-1] = np.minimum(low[:, :-1], run[:, size::size])
    middle, reach = (high + low) / 2, _BASELINE_BLOCKS // 2
    # Mirroring at the ends would bend a drift, so that is set aside first.
    lag = min(8, len(firsts) - 1)
    slopes = np.median(middle[:, lag:] - middle[:, : len(firsts) - lag], 1) / max(lag, 1)
    drift = np.outer(slopes, np.arange(len(firsts)))
    padded = np.pad(middle - drift, [(0, 0), (reach, reach)], mode="symmetric")
    # SciPy's running median is much faster in one dimension.
    baseline = ndimage.median_filter(padded.ravel(), _BASELINE_BLOCKS).reshape(padded.shape)
    baseline = baseline[:, reach:-reach] + drift
    edges = start + np.array([firsts, np.r_[firsts[1:], stop - start]])
    return edges, np.maximum(high - baseline, baseline - low), run[:, ::size] - baseline


def _spread(peaks: np.ndarray, sizes: np.ndarray, threshold: float) -> np.ndarray:
    """Mark the blocks around peaks, out to where they have died down, and one more."""
    raised = sizes > min(2 * np.median(sizes), threshold)
    labels, _ = ndimage.label(ndimage.binary_dilation(raised))
    return np.isin(labels, labels[peaks])
