"""Summed products of the training data, and of the folds within them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .._model_selection.folds import Fold, Tag
from .._model_selection.stimulus_time import LEAK_REMEDY
from .._numerics.covariance import Moments, sum_moments
from .._numerics.ridge import Products

_MOST_KEPT = 4000  # regressors; with more, the folds' products would take gigabytes

type Pair = tuple[Products, Products]  # (trained on, held out)


@dataclass(frozen=True)
class _Rebuilt:
    """The products of the folds, built from their compact statistics at each use."""

    moments: list[tuple[Moments, Moments]]
    changes: tuple[Callable[[Pair], Pair], ...] = ()

    def __len__(self) -> int:
        return len(self.moments)

    def __iter__(self) -> Iterator[Pair]:
        for training, held_out in self.moments:
            pair = training.centred(), held_out.centred()
            for change in self.changes:
                pair = change(pair)
            yield pair


@dataclass(frozen=True)
class TrainingSet:
    """Centred products of the training data, and of folds within it for tuning."""

    total: Moments
    whole: Products
    inner: list[Pair] | _Rebuilt

    def map(self, change: Callable[[Products], Products]) -> TrainingSet:
        """Express all products in other regressors; ``total`` stays as it is."""
        return TrainingSet(self.total, change(self.whole), self.map_inner(change))

    def map_inner(
        self, change: Callable[[Products], Products], size: int | None = None
    ) -> list[Pair] | _Rebuilt:
        """Do so for the folds alone, which are kept if their new ``size`` is known to be small."""
        return self.map_pairs(lambda pair: (change(pair[0]), change(pair[1])), size)

    def map_pairs(
        self, change: Callable[[Pair], Pair], size: int | None = None
    ) -> list[Pair] | _Rebuilt:
        """Apply ``change`` to the (training, held-out) products of each inner fold."""
        if isinstance(self.inner, _Rebuilt):
            folds = _Rebuilt(self.inner.moments, (*self.inner.changes, change))
            return list(folds) if size and size <= _MOST_KEPT else folds
        return [change(pair) for pair in self.inner]


def training_set(parts: Iterable[tuple[Tag, Moments]], tune: bool = True) -> TrainingSet:
    """Sum the statistics of training pieces, which `Fold.inner_tag` has relabelled."""
    by_tag = sum_by_tag(parts)
    total = sum_moments(by_tag.values())
    inner = []
    for group in sorted({tag.label for tag in by_tag}) if tune else []:
        if kept := [m for tag, m in by_tag.items() if group not in tag.touches]:
            training = sum_moments(kept)
            held_out = sum_moments(m for tag, m in by_tag.items() if tag.label == group)
            if held_out.missing is not None:  # a channel that the fold lacks scores zero
                training = training.scaled(held_out.weight - held_out.missing[:, -1, -1] >= 1)
            inner.append((training, held_out))
    if tune and not inner:
        raise ValueError(f"Too little stimulus to tune regularisation. {LEAK_REMEDY}")
    folds = _Rebuilt(inner)
    return TrainingSet(
        total, total.centred(), folds if total.x_sum.size > _MOST_KEPT else list(folds)
    )


def training_parts(by_tag: dict[Tag, Moments], fold: Fold) -> list[tuple[Tag, Moments]]:
    """Choose a fold's training data among a whole study's statistics, for `training_set`."""
    return [(inner, m) for tag, m in by_tag.items() if (inner := fold.inner_tag(tag))]


def mixed_training_set(by_tag: dict[Tag, Moments], fold: Fold, mixing: np.ndarray) -> TrainingSet:
    """Give a fold's training set for combinations (columns) of a whole study's inputs."""
    return training_set((tag, m.mixed(mixing)) for tag, m in training_parts(by_tag, fold))


def sum_by_tag(
    parts: Iterable[tuple[Tag, Moments]], sums: dict[Tag, Moments] | None = None
) -> dict[Tag, Moments]:
    """Sum the statistics that share a tag, or add them to earlier ``sums``."""
    sums = {} if sums is None else sums
    for tag, moments in parts:
        sums[tag] = sum_moments([sums[tag], moments]) if tag in sums else moments
    return sums
