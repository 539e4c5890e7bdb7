"""The best r that any encoder could reach, from EEG to the same sound."""

from collections import defaultdict
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from .._encoding.channels import make_encoder_info
from .._encoding.scoring import scored_eeg
from .._messages import check_choice
from .._model_selection.stimulus_time import presentation_key
from .._numerics.covariance import lag_range
from .._numerics.signals import true_runs, window
from .._numerics.threads import thread_map
from .._trials.metadata import with_metadata
from .._trials.scratch import Kept, Scratch
from .._trials.trial import Trial
from .._trials.trials import Trials, as_trials

_ONSET_SECONDS = 0.596  # of each trial, which the default encoders are not scored on
# The jackknife leaves out blocks of stimulus time. Their segments outlast EEG's autocorrelation.
_N_BLOCKS, _MIN_BLOCKS, _MIN_SEGMENT_SECONDS = 20, 3, 2.0

type Hearings = list[dict[str, list[Trial]]]  # for each sound, the trials of each listener


def noise_ceiling(
    trials: Trials, *, source: Literal["auto", "repeats", "listeners"] = "auto"
) -> pd.DataFrame:
    """Estimate the r that a perfect encoder would reach on single trials.

    Only what repeats whenever the same sound is heard can be predicted from the sound.
    Trials count as the same if all their streams are, in the same roles. If they do not
    correlate significantly, the ceiling is not estimable, and the result is NaN. Anything
    else that is locked to the sound, such as its artefact, raises the ceiling.

    Parameters
    ----------
    trials : Trials
        The data, as the encoder gets them.
    source : "auto" | "repeats" | "listeners"
        "repeats" compares a listener's own trials, which bounds any model. "listeners"
        compares each listener with the others, which bounds a model that they share.
        "auto" takes repeats if every listener has some, and else listeners.

    Returns
    -------
    ceiling : DataFrame
        The ``r`` of each ``subject`` and ``channel``, its ``source`` and the listener's
        metadata. A listener with nothing to be compared with is left out. The ceiling is the
        mean of ``r``; ``group_r_low`` and ``group_r_high``, equal in all rows, are its 95 %
        confidence interval. Single rows are noisy and can be negative: keep them in the mean.

    See Also
    --------
    compare_encoders : Puts the ceiling beside the encoders' scores.

    Notes
    -----
    The interval is for these listeners, from a jackknife over 20 blocks of stimulus time.
    A t interval over listeners is too narrow for ``source="listeners"``, because their
    estimates share data. Two listeners both get the geometric mean of their ceilings. For
    the interval of one listener with repeats, pass only their trials.

    Each ``r`` is the signed square root of a noisy correlation, which biases it toward 0 for
    weak responses. The upper limit allows for this: it bounds the root of the mean
    correlation, which is at least the mean of the roots.

    References
    ----------
    Sahani and Linden (2003), NIPS 15, split a response's power into signal and noise.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=4, kind="feature", rng=0)
    >>> round(float(dnn.noise_ceiling(trials)["r"].mean()), 1)
    0.2
    """
    check_choice("source", source, ("auto", "repeats", "listeners"))
    trials = as_trials(trials)
    available = ceiling_sources(trials)
    if source == "auto":
        source = next(iter(available), "listeners")
    if source not in available:
        raise ValueError(
            "A noise ceiling needs the same sound to be heard twice, with the same talker "
            f"attended: {'by one listener' if source == 'repeats' else 'by two listeners'}. "
            f"These trials allow source={list(available) or None}."
        )
    names = make_encoder_info(trials)["ch_names"]
    subjects, block_sums = _compute_block_sums(trials, names, source)
    r, _ = _estimate_ceiling(block_sums.sum(0), source)
    low, high = _compute_interval(block_sums, source)
    if np.isnan(low):
        r[:] = np.nan
    index = pd.MultiIndex.from_product([subjects, names], names=["subject", "channel"])
    columns = {"r": r.ravel(), "source": source, "group_r_low": low, "group_r_high": high}
    return with_metadata(pd.DataFrame(columns, index).reset_index(), trials)


def _estimate_ceiling(sums: np.ndarray, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the ceilings and the correlations between trials, shape (n_subjects, n_channels).

    ``sums`` holds products and their counts. Both results are NaN where the count is 0.
    """
    products, counts = sums
    correlations = products / np.where(counts > 0, counts, np.nan)
    if source == "repeats":
        r = np.sign(correlations) * np.sqrt(np.abs(correlations))
    else:
        # The shared response's variance is the mean correlation, floored at its standard error.
        total = np.maximum(counts.sum(0), 1)
        shared = products.sum(0) / total
        spread = np.nansum(counts * (correlations - shared) ** 2, 0) / total
        floor = np.sqrt(np.maximum(spread / max(len(counts), 1), 2 / total))
        r = correlations / np.sqrt(np.maximum(np.abs(shared), floor))
    return r.clip(-1, 1), correlations


def _compute_interval(block_sums: np.ndarray, source: str) -> tuple[float, float]:
    """Return the 95 % interval of the mean ceiling; NaN unless the mean correlation exceeds 0."""
    block_sums = block_sums[block_sums[:, 1].any((1, 2))]
    if (n_blocks := len(block_sums)) < _MIN_BLOCKS:
        return np.nan, np.nan

    def compute_means(sums: np.ndarray) -> np.ndarray:
        is_valid = sums[1] > 0
        weights = is_valid / np.maximum(is_valid.sum(1, keepdims=True), 1) / is_valid.any(1).sum()
        return np.nansum(np.array(_estimate_ceiling(sums, source)) * weights, (1, 2))

    total = block_sums.sum(0)
    r, correlation = compute_means(total)
    replicates = np.array([compute_means(total - sums) for sums in block_sums])
    errors = np.sqrt((n_blocks - 1) * replicates.var(0))
    r_margin, correlation_margin = stats.t.ppf(0.975, n_blocks - 1) * errors
    if correlation <= correlation_margin or r <= 0:
        return np.nan, np.nan
    high = max(r + r_margin, np.sqrt(correlation + correlation_margin))
    return float(max(r - r_margin, 0)), float(min(high, 1))


def _compute_block_sums(
    trials: Trials, names: list[str], source: str
) -> tuple[list[str], np.ndarray]:
    """Return the subjects, and `_pair_sums` of shape (n_blocks, 2, n_subjects, n_channels)."""
    lags = lag_range(0, _ONSET_SECONDS, trials.sfreq)
    scales = _scales(trials, names, lags)
    sounds = [sound for sound in _hearings(trials) if len(sound) > 1 or source == "repeats"]
    indices = {subject: index for index, subject in enumerate(scales)}
    block_sums, first_block = np.zeros((_N_BLOCKS, 2, len(scales), len(names))), 0
    for results in thread_map(lambda sound: _pair_sums(sound, scales, names, lags, source), sounds):
        for subject, segment_sums in results.items():
            blocks = (first_block + np.arange(len(segment_sums))) % _N_BLOCKS
            block_sums[blocks, :, indices[subject]] += segment_sums
        first_block += len(blocks)
    has_pairs = block_sums[:, 1].any((0, 2))
    subjects = [subject for subject, index in indices.items() if has_pairs[index]]
    return subjects, block_sums[:, :, has_pairs]


def ceiling_sources(trials: Trials) -> list[Literal["repeats", "listeners"]]:
    """List what a ceiling can be taken from, the best first."""
    hearings = _hearings(trials)
    repeating = {who for heard in hearings for who, own in heard.items() if len(own) > 1}
    found: list[Literal["repeats", "listeners"]] = []
    if any(len(heard) > 1 for heard in hearings):
        found.append("listeners")
    if repeating:
        everyone = len(repeating) == len({record.subject for record in trials.records})
        found.insert(0 if everyone else 1, "repeats")
    return found


def _hearings(trials: Trials) -> Hearings:
    found: dict[object, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for record in trials.records:
        # Trials start together, whatever their lengths.
        found[presentation_key(record)[1:]][record.subject].append(record)
    return list(found.values())


def _scales(trials: Trials, names: list[str], lags: np.ndarray) -> dict[str, np.ndarray]:
    """Give the factors that bring each listener's channels to unit variance, or flat to 0."""

    def measure(record: Trial) -> tuple[np.ndarray, np.ndarray]:
        eeg, mask = _usable_eeg(record, names, lags)
        squares = np.vecdot(eeg, eeg).astype(float)
        return squares, mask.sum() * (squares > 0)

    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, len(names))))
    for record, found in zip(trials.records, thread_map(measure, trials.records), strict=True):
        sums[record.subject] += found
    return {who: np.sqrt(count / np.where(count, total, 1)) for who, (total, count) in sums.items()}


def _pair_sums(
    heard: dict[str, list[Trial]],
    scales: dict[str, np.ndarray],
    names: list[str],
    lags: np.ndarray,
    source: str,
) -> dict[str, np.ndarray]:
    """Sum and count the products of each listener's trials with their partners.

    Each listener's result has shape (n_segments, 2, n_channels), for segments of the sound.
    """
    records = [record for own in heard.values() for record in own]
    n_times = max(record.n_times for record in records)
    n_segments = int(np.clip(n_times / records[0].sfreq / _MIN_SEGMENT_SECONDS, 1, _N_BLOCKS))
    edges = np.linspace(0, n_times, n_segments + 1).astype(int)
    segments = [slice(start, stop) for start, stop in pairwise(edges)]

    def sum_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.array([np.vecdot(first[:, span], second[:, span]) for span in segments], float)

    scratch = Scratch(4 * len(heard) * len(names) * n_times)
    everyone = np.zeros((len(names), n_times), np.float32)
    totals, products, masks, live = {}, {}, [], []
    for subject, own in heard.items():
        total = np.zeros((len(names), n_times), np.float32)
        squares = np.zeros((n_segments, len(names)))
        for record in own:
            eeg, mask = _usable_eeg(record, names, lags)
            eeg *= scales[subject][:, None].astype(np.float32)
            total[:, : record.n_times] += eeg
            squares += (power := sum_products(eeg, eeg))
            masks.append(window(mask, 0, n_times))
            live.append(power.any(0))
        if source == "repeats":
            products[subject] = sum_products(total, total) - squares
        else:
            totals[subject] = Kept(scratch, total)
            everyone += total
    for subject, kept in totals.items():
        products[subject] = sum_products(kept(), everyone - kept())
    who, used = np.array([record.subject for record in records]), np.array(masks, np.float32)
    partners = (who[:, None] == who) ^ (
        np.eye(len(who), dtype=bool) if source == "repeats" else True
    )
    overlaps = ((used[:, span] @ used[:, span].T * partners).astype(float) for span in segments)
    is_live = np.array(live, float)
    counts = np.array([overlap @ is_live * is_live for overlap in overlaps])
    return {
        subject: np.stack([products[subject], counts[:, who == subject].sum(1)], axis=1)
        for subject in heard
    }


def _usable_eeg(record: Trial, names: list[str], lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give a trial's EEG with zeros where it is not scored, and the scored samples."""
    eeg, mask = scored_eeg(record, names, lags)
    for start, stop in true_runs(~mask):
        eeg[:, start:stop] = 0
    return eeg, mask
