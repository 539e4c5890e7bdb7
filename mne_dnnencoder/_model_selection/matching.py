"""Find where stimuli repeat: as copies, crops, at other gains or recorded with noise.

All sources are reduced to a coarse envelope and laid end to end. Short windows around
envelope peaks are compared with all earlier ones, and each promising pair is followed
along its offset for as long as the two keep agreeing.
"""

from collections.abc import Iterator, Sequence
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from .._numerics.threads import single_blas_thread, thread_map
from .._stimuli.stimulus import Stimulus

CELL_RATE = 64
_HALF_WINDOW = 3 * CELL_RATE
_CANDIDATE_R = 0.4
_AGREEMENT_R = 0.3  # a match is followed while it correlates better than this
_VALUES_A_SECOND = 10  # independent values in a signature
_EVIDENCE = 7.5  # standard errors; chance gives about 6 among 1e9 pairs
_NEAR = 15 * CELL_RATE  # to each side of a candidate, where its match must show
_STEP = 4  # cells; candidates are found and screened at this coarser grain
_MOST_COMPARED, _N_TREES = 2**14, 4  # peaks, or six hours of speech, that all meet each other
_BLOCK = 256  # peaks at a time
_EARLIER = np.tri(_BLOCK, k=-1, dtype=np.float32)
_FEWEST_EVENTS = 14  # that must agree, since a few impulses can coincide by chance


def source_key(stimulus: Stimulus) -> tuple[object, ...]:
    """Identify a stimulus's material, however and whenever it was played."""
    return stimulus.samples.key, stimulus.channel, stimulus.rate, stimulus.is_audio


@cached(LRUCache(2**27, getsizeof=lambda cells: cells.nbytes), key=source_key, lock=Lock())
def signature(stimulus: Stimulus) -> np.ndarray:
    """Reduce a whole source to its standardised syllable-rate envelope."""
    source = stimulus.samples
    n_cells = int(np.ceil(source.n_samples / stimulus.rate * CELL_RATE))
    edges = np.arange(n_cells + 1) * (stimulus.rate / CELL_RATE)
    edges[-1] = source.n_samples
    levels, mixing = [], _row_weights(stimulus)
    for first in range(0, n_cells, 60 * CELL_RATE):
        span = edges[first : first + 60 * CELL_RATE + 1]
        start = int(span[0])
        rows = source.read(start, min(int(np.ceil(span[-1])), source.n_samples))
        values = mixing @ rows if stimulus.n_bands > 1 else rows[stimulus.channel or 0]
        area = np.cumsum(np.abs(values) if stimulus.is_audio else values, dtype=float)
        area = np.interp(span - start, np.arange(len(area) + 1), np.append(0, area))
        levels.append(np.diff(area) / np.maximum(np.diff(span), 1e-9))
    level = ndimage.gaussian_filter1d(np.concatenate(levels), 0.02 * CELL_RATE)
    if np.ptp(level) <= 1e-9 * np.abs(level).max():
        return np.zeros(n_cells, np.float32)
    # Compression keeps a few loud syllables from deciding a correlation.
    level = np.sqrt(np.maximum(level - np.quantile(level, 0.02), 0))
    level -= ndimage.gaussian_filter1d(level, 0.08 * CELL_RATE)
    return (level / (level.std() or 1)).astype(np.float32)


def _row_weights(stimulus: Stimulus) -> np.ndarray:
    """Weigh a feature's bands equally, unless that cancels them, as for one-hot classes."""
    weights = np.full(stimulus.n_bands, 1 / stimulus.n_bands)
    if stimulus.n_bands > 1:
        rows = stimulus.samples.read(0, stimulus.samples.n_samples)
        if (weights @ rows).std() < 1e-2 * rows.std(1).mean():
            return np.random.default_rng(0).permutation(len(rows)) / len(rows)
    return weights


def _study_key(sources: Sequence[Stimulus]) -> tuple[object, ...]:
    return tuple((source_key(one), one.name is None) for one in sources)


# Each analysis of a study asks again.
@cached(LRUCache(2**27, lambda found: 4 * sum(map(len, found))), _study_key, Lock())
def number_material(sources: Sequence[Stimulus]) -> list[np.ndarray]:
    """Give each cell of each source a number that its repeats share; 0 if it is all silent."""
    signatures = [signature(one) for one in sources]
    found = (
        match_signatures(signatures, [one.name is not None for one in sources]) if sources else []
    )
    return [
        own.astype(np.int32) * shape.any() for own, shape in zip(found, signatures, strict=True)
    ]


@single_blas_thread()
def match_signatures(signatures: Sequence[np.ndarray], named: Sequence[bool]) -> list[np.ndarray]:
    """Give the numbers of signatures. Two sources that the user ``named`` are never matched."""
    gap = np.zeros(_HALF_WINDOW, np.float32)
    corpus = np.concatenate([gap, *(x for one in signatures for x in (one, gap))])
    lengths = np.array([len(one) for one in signatures])
    stops = np.cumsum(lengths + _HALF_WINDOW)
    starts = stops - lengths
    origin = np.arange(len(corpus))
    pairs = _candidates(corpus)
    heres, theres = np.searchsorted(stops, pairs, side="right")
    shifts = pairs[0] - pairs[1]
    lows = np.maximum(starts[heres], starts[theres] + shifts)
    highs = np.minimum(stops[heres], stops[theres] + shifts)
    table = np.array([pairs[0], shifts, lows, highs, heres, theres])
    for later, shift, low, high, here, there in table.T[_promising(corpus, table[:4])].tolist():
        if origin[later] != later or (named[here] and named[there]):
            continue
        # Looking nearby first spares false candidates a pass over long sources.
        near = max(low, later - _NEAR), min(high, later + _NEAR)
        whole = 0.9 * min(lengths[here], lengths[there])
        if _follow(corpus, later, shift, *near, whole) is None:
            continue
        if (span := _follow(corpus, later, shift, low, high, whole)) is not None:
            cells = np.arange(*span)
            cells = cells[origin[cells] == cells]
            origin[cells] = cells - shift
    while not np.array_equal(root := origin[origin], origin):
        origin = root
    return [origin[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _candidates(corpus: np.ndarray) -> np.ndarray:
    """Pair envelope peaks with the earlier one that is most alike, shape (2, n_pairs)."""
    highest = ndimage.maximum_filter1d(corpus, CELL_RATE + 1)
    peaks = np.flatnonzero((corpus == highest) & (corpus > 0))
    # A flat top is one peak; two would match each other at a shift of one cell.
    peaks = peaks[np.diff(peaks, prepend=0) > CELL_RATE // 2]
    shapes = sliding_window_view(corpus, 2 * _HALF_WINDOW)[peaks - _HALF_WINDOW, ::_STEP]
    middle = shapes.shape[1] // 2
    shapes[:, middle - 1 : middle + 2] = 0  # every window has a peak there
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-9)
    best, likeness = np.zeros(len(peaks), int), np.full(len(peaks), _CANDIDATE_R)

    def compare(task: tuple[np.ndarray, np.ndarray, int]) -> tuple[np.ndarray, ...]:
        group, own, first = task
        similarity = own[first : first + _BLOCK] @ own[: first + _BLOCK].T
        similarity[:, first:] *= _EARLIER[: len(similarity), : len(similarity)]
        columns = similarity.argmax(1)
        return (
            group[first : first + _BLOCK],
            group[columns],
            similarity[range(len(columns)), columns],
        )

    groups = ((group, shapes[group]) for group in _neighbourhoods(shapes))
    tasks = ((*own, first) for own in groups for first in range(0, len(own[0]), _BLOCK))
    for rows, others, found in thread_map(compare, tasks):
        better = found > likeness[rows]
        best[rows[better]], likeness[rows[better]] = others[better], found[better]
    return np.array([peaks, peaks[best]])[:, likeness > _CANDIDATE_R]


def _neighbourhoods(shapes: np.ndarray) -> Iterator[np.ndarray]:
    """Give sets of ascending rows, within which all shapes are compared.

    Comparing all costs the square of their number. So very many are sorted by several
    random projection trees, which seldom all part two that are alike. A repeat has many
    peaks, and one pair of them is enough.
    """
    rng, everything = np.random.default_rng(0), np.arange(len(shapes))
    n_trees, size = (1, np.inf) if len(shapes) <= _MOST_COMPARED else (_N_TREES, _MOST_COMPARED / 8)
    waiting = [everything] * n_trees
    while waiting:
        if len(rows := waiting.pop()) <= size:
            yield np.sort(rows)
            continue
        one, other = shapes[rng.choice(rows, 2, replace=False)]
        waiting += np.array_split(rows[np.argsort(shapes[rows] @ (one - other))], 2)


def _promising(corpus: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Mark the columns of (cell, shift, low, high) that `_follow` may well confirm nearby."""
    offsets = np.arange(-_NEAR, _NEAR, _STEP)
    windows = sliding_window_view(np.pad(corpus, _NEAR), 2 * _NEAR)[:, ::_STEP]

    def screen(first: int) -> np.ndarray:
        cell, shift, low, high = candidates[:, first : first + _BLOCK]
        inside = (offsets >= (low - cell)[:, None]) & (offsets < (high - cell)[:, None])
        a, b = windows[cell] * inside, windows[cell - shift] * inside
        return _agreement(a, b, _NEAR // _STEP, CELL_RATE / _STEP)[2]

    evidence = thread_map(screen, range(0, candidates.shape[1], _BLOCK))
    return np.concatenate([[], *evidence]) >= _EVIDENCE - 1


def _agreement(a: np.ndarray, b: np.ndarray, at: int, rate: float) -> tuple[Any, Any, Any]:
    """Give the start and stop of the span around ``at`` in which rows agree, and its evidence."""
    gain = np.zeros((len(a), a.shape[1] + 1))
    np.cumsum(a * b - _AGREEMENT_R / 2 * (a * a + b * b), 1, float, gain[:, 1:])
    start, stop = gain[:, : at + 1].argmin(1), at + gain[:, at:].argmax(1)
    places = np.arange(a.shape[1])
    within = (places >= start[:, None]) & (places < stop[:, None])
    a, b = a * within, b * within
    r = np.vecdot(a, b) / (np.sqrt(np.vecdot(a, a)) * np.sqrt(np.vecdot(b, b))).clip(1e-9)
    n_values = (stop - start) / rate * _VALUES_A_SECOND
    return start, stop, np.arctanh(r.clip(0, 0.99)) * np.sqrt(n_values)


def _follow(
    corpus: np.ndarray, cell: int, shift: int, low: int, high: int, whole: float
) -> tuple[int, int] | None:
    """Give the span around a cell that repeats ``shift`` cells earlier, if any does."""
    a, b = corpus[low:high], corpus[low - shift : high - shift]
    (start,), (stop,), (evidence,) = _agreement(a[None], b[None], cell - low, CELL_RATE)
    if evidence < _EVIDENCE:
        return None
    a, b = a[start:stop], b[start:stop]
    events = np.add.reduceat(a * b, range(0, len(a), CELL_RATE // 8))
    if len(a) < whole and events.sum() ** 2 < _FEWEST_EVENTS * events @ events:
        return None
    # Pauses and filter edges carry no evidence, so a match that nearly reaches the
    # end of a source is taken to reach it.
    return (
        low if start < _HALF_WINDOW else low + start,
        high if high - low - stop < _HALF_WINDOW else low + stop,
    )
