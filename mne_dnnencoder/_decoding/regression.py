"""The backward model's least squares, for any stimulus or listener left out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from .._model_selection.folds import Fold, Tag, group_labels
from .._model_selection.stimulus_time import LEAK_REMEDY
from .._numerics.covariance import Moments, lagged_moments, sum_moments
from .._numerics.lagged_ridge import Gram, Preconditioner, pays_to_iterate, solve_lagged
from .._numerics.ridge import tune_ridge
from .._numerics.threads import thread_map
from .._trials.scratch import Kept, Scratch
from .cells import Cell, Cells
from .filters import Filters, LinearModel
from .linear import Plan
from .signals import EEG, backward_lags

_N_GROUPS = 4

type Without = tuple[frozenset[int], str | None]  # groups of labels, and a listener


@dataclass(frozen=True)
class Solution:
    """A backward model for several targets at once."""

    kernel: np.ndarray  # (n_lags, n_channels, n_targets * n_bands), by `backward_lags`
    intercept: np.ndarray
    alphas: np.ndarray  # for each target
    r: np.ndarray  # for each target: held out where alpha was tuned, else half that in training


class InnerFolds:
    """The few groups of labels among which a fold's penalty is chosen.

    A fold is tuned on the groups that it does not touch, so folds share that work.
    """

    def __init__(self, cells: Cells) -> None:
        count = cells.n_labels
        self._cells = cells
        self._group = group_labels(range(count), count if count <= _N_GROUPS + 1 else _N_GROUPS)
        self.grouped = {cell: self._grouped(cell) for cell in cells.spans}
        self.sizes = Counter(self.grouped.values())  # in cells

    def without(self, fold: Fold) -> Without:
        """Give what the tuning for a fold leaves out."""
        return self._of(self._cells.tested(fold)), fold.listener

    def remaining(self, without: Without) -> list[Cell]:
        """Give the grouped cells that stay clear of some groups and a listener."""
        groups, who = without
        return [c for c in self.sizes if c.subject != who and c.tag.touches.isdisjoint(groups)]

    def splits(self, without: Without) -> list[tuple[Without, list[Cell]]]:
        """Give what each inner fold's training leaves out, and its test cells."""
        remaining, found = self.remaining(without), []
        for group in sorted({cell.tag.label for cell in remaining}):
            if self.remaining(inner := (without[0] | {group}, without[1])):
                found.append((inner, [cell for cell in remaining if cell.tag.label == group]))
        return found

    def _of(self, labels: Iterable[int]) -> frozenset[int]:
        return frozenset(self._group[label] for label in labels)

    def _grouped(self, cell: Cell) -> Cell:
        return Cell(cell.subject, Tag(self._group[cell.tag.label], self._of(cell.tag.touches)))


class Regression:
    """Statistics of cells, from which any fold follows by subtraction."""

    def __init__(
        self,
        eeg: Sequence[EEG],
        targets: Sequence[Sequence[np.ndarray]],
        cells: Cells,
        *,
        lags: np.ndarray,
        alphas: np.ndarray,
        averaged: bool,
        pooled_channels: Sequence[np.ndarray] | None,
    ) -> None:
        """Collect statistics of targets, given by target and trial as (n_bands, n_times).

        Each set of ``pooled_channels`` has one penalty. If None, each channel has its own.
        """
        self.eeg, self.targets, self.cells, self.lags = eeg, targets, cells, lags
        self.alphas, self.averaged, self.pooled_channels = alphas, averaged, pooled_channels
        self.inner = InnerFolds(cells)
        self._paths: dict[object, np.ndarray] = {}
        self._tuned: dict[Without, tuple[np.ndarray, np.ndarray]] = {}
        scratch = Scratch(8 * len(cells.spans) * len(lags) * len(eeg[0].data()) ** 2)
        collected = thread_map(lambda cell: self._collect(cell, scratch), cells.spans)
        self._stored = dict(zip(cells.spans, collected, strict=True))
        members: dict[Cell, list[Cell]] = {}
        for cell, group in self.inner.grouped.items():
            members.setdefault(group, []).append(cell)
        self._sums = dict(zip(members, thread_map(self._sum, members.values()), strict=True))
        total = sum_moments(self._sums.values())
        self._total, self._preconditioner = Gram(total).compact(), None
        if not averaged and pays_to_iterate(total, alphas):
            self._preconditioner = Preconditioner(total, self._unit(self._total))

    def training(self, fold: Fold) -> Gram:
        """Give the statistics of a fold's training data."""
        gone = self.cells.left_out(fold)
        if len(gone) == len(self.cells.spans):
            raise ValueError(f"Nothing is left to train the decoder on. {LEAK_REMEDY}")
        if not gone:
            return self._total
        counts = Counter(map(self.inner.grouped.__getitem__, gone))
        whole = {g: self._sums[g] for g, n in counts.items() if n == self.inner.sizes[g]}
        single = (self._moments(cell) for cell in gone if self.inner.grouped[cell] not in whole)
        return self._total.without(sum_moments(chain(whole.values(), single)))

    def solve(self, fold: Fold) -> Solution:
        """Fit without a fold's labels, what touches them, and its listener, if any."""
        ((alphas, r),) = self.tune([fold])
        kept = (gram := self.training(fold)).moments
        by_output = alphas.repeat(len(kept.y_sum) // len(alphas))
        if self.averaged:
            gone = set(self.cells.left_out(fold))
            path = self._average(cell for cell in self.cells.spans if cell not in gone)
            weights = path[np.searchsorted(self.alphas, by_output), :, range(len(by_output))].T
        else:
            (weights,) = self._path(gram, by_output[None])
        intercept = (kept.y_sum - kept.x_sum.ravel() @ weights) / kept.weight
        if r is None:
            explained = np.abs((weights * kept.centred_cross()).sum(0)) / _spread(kept)
            r = np.sqrt(explained).reshape(len(alphas), -1).mean(1) / 2
        return Solution(weights.reshape(*kept.x_sum.shape, -1), intercept, alphas, r)

    def tune(self, folds: Sequence[Fold]) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """Choose each target's penalty in each fold by held-out r, and give that r too."""
        if len(self.alphas) == 1:
            return [(np.repeat(self.alphas, len(self.targets)), None)] * len(folds)
        withouts = [self.inner.without(fold) for fold in folds]
        new = {w: self.inner.splits(w) for w in dict.fromkeys(withouts) if w not in self._tuned}
        if not all(new.values()):
            raise ValueError(f"Too little stimulus to choose alpha; give a number. {LEAK_REMEDY}")
        needed = dict.fromkeys(inner for splits in new.values() for inner, _ in splits)
        paths = dict(zip(needed, thread_map(self._inner_path, needed), strict=True)) if new else {}
        for without, splits in new.items():
            tuning = tune_ridge(splits, paths.__getitem__, self._inner_r)
            self._tuned[without] = self.alphas[tuning.best(0)], tuning.scores.mean(0).max(0)
        return [self._tuned[without] for without in withouts]

    def _collect(self, cell: Cell, scratch: Scratch) -> tuple[Moments, Kept]:
        """Give a cell's statistics, with their one large part set aside."""
        moments = sum_moments(
            lagged_moments(
                batch.of(lambda index: self.eeg[index].data(), float),
                np.vstack([batch.of(own.__getitem__) for own in self.targets], dtype=float),
                backward_lags(self.lags),
                batch.mask(self.cells.masks),
            )
            for batch in self.cells.batches(cell)
        )
        # Copies, since these are all parts of one array.
        small: dict[str, Any] = {"cross": moments.cross.copy(), "x_sum": moments.x_sum.copy()}
        first_row = Kept(scratch, moments.first_row.copy())
        return replace(moments, first_row=np.zeros(0), **small), first_row

    def _moments(self, cell: Cell) -> Moments:
        moments, first_row = self._stored[cell]
        return replace(moments, first_row=first_row())

    def _sum(self, cells: Iterable[Cell]) -> Moments:
        return sum_moments(map(self._moments, cells))

    def _unit(self, gram: Gram) -> np.ndarray:
        """Give each regressor's penalty at an alpha of 1, shape (n_lags, n_channels)."""
        variances = gram.variances()
        mean = variances.mean() or 1.0
        for channels in self.pooled_channels or ():
            variances[:, channels] = variances[:, channels].mean()
        return np.where(variances > 0, variances, mean)

    def _path(self, gram: Gram, alphas: np.ndarray, rough: bool = False) -> np.ndarray:
        """Solve for each row of penalties, shape (n_rows, n_regressors, n_outputs)."""
        return solve_lagged(gram, alphas, self._unit(gram), self._preconditioner, rough=rough)

    def _average(self, cells: Iterable[Cell]) -> np.ndarray:
        """Average the decoders of single trials, in proportion to their samples."""
        by_trial: dict[object, list[Cell]] = {}
        for cell in cells:
            by_trial.setdefault(cell.trial, []).append(cell)
        paths, counts = [], []
        for own in by_trial.values():
            if (key := tuple(own)) not in self._paths:
                self._paths[key] = self._path(Gram(self._sum(own)), self.alphas[:, None])
            paths.append(self._paths[key])
            counts.append(sum(self._stored[cell][0].weight for cell in own))
        return np.average(paths, 0, counts)

    def _inner_path(self, without: Without) -> np.ndarray:
        groups = self.inner.remaining(without)
        if self.averaged:
            cells = (cell for cell, group in self.inner.grouped.items() if group in groups)
            return self._average(cells)
        gram = Gram(sum_moments(self._sums[group] for group in groups)).compact()
        return self._path(gram, self.alphas[:, None], rough=True)

    def _inner_r(self, path: np.ndarray, groups: list[Cell]) -> np.ndarray:
        """Give the r of each penalty's weights on some groups, shape (n_alphas, n_targets)."""
        moments = sum_moments(self._sums[group] for group in groups)
        weights = path.swapaxes(0, 1).reshape(*moments.x_sum.shape, -1)
        variances = (weights * (Gram(moments) @ weights)).sum((0, 1)).reshape(len(path), -1)
        covariances = (path * moments.centred_cross()).sum(1)
        r = covariances / np.sqrt((variances * _spread(moments)).clip(1e-300))
        return r.reshape(len(path), len(self.targets), -1).mean(2)


def _spread(moments: Moments) -> np.ndarray:
    """Give each target's summed squares about its mean."""
    return (moments.y_squares - moments.y_sum**2 / moments.weight).clip(1e-300)


@dataclass(frozen=True)
class RegressionFolds:
    """Fits the folds of one partition from shared statistics."""

    regression: Regression
    plan: Plan
    scale: float | np.ndarray

    def fit(self, estimator: Any, fold: Fold) -> list[LinearModel]:
        """Give a model for each set of training references."""
        solution, plan = self.regression.solve(fold), self.plan
        kernels = np.split(solution.kernel, len(solution.alphas), axis=2)
        return [
            LinearModel(
                plan.band,
                plan.info,
                backward_filters(kernel, plan.lags, r, alpha),
                self.scale,
                has_bad_channels=plan.has_bad_channels,
            )
            for kernel, r, alpha in zip(kernels, solution.r, solution.alphas, strict=True)
        ]


def backward_filters(
    kernel: np.ndarray, lags: np.ndarray, r: float, alpha: float
) -> dict[str | None, Filters]:
    """Give a backward model's kernel as the filters of every listener."""
    weights = np.ones(kernel.shape[2])
    return {None: Filters(kernel, lags, None, np.zeros(1, int), weights, float(r), float(alpha))}
