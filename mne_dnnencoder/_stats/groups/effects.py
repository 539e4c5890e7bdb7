"""Test one effect of a design, however unequal the groups' sizes and noise.

Shuffling listeners between groups assumes that the groups are equally noisy. So each
listener stays where they are, and the sign of their residual under the null hypothesis is
flipped instead: a wild bootstrap. The statistic divides the effect by an error to which each
listener adds their own squared residual. For two groups it is Welch's t.
"""

from dataclasses import replace

import mne
import numpy as np
from scipy import stats

from ..._trials.types import Seed
from ..inference import channel_adjacency
from .design import Design, Levels, Term, check_groups, contrasts

_BATCH_VALUES = 2**18


class _CompleteEffect:
    """An effect in finite values of shape (n_listeners, n_cells, n_points)."""

    def __init__(
        self, design: Design, values: np.ndarray, terms: tuple[Term, Term], within: Levels
    ) -> None:
        scores = contrasts(within, terms[1]) @ values
        self._n_contrasts, scores = scores.shape[1], scores.reshape(len(scores), -1)
        columns = design.regressors()
        tested = columns.pop(terms[0])
        self._matrix = np.hstack([tested, *columns.values()])
        self._solver, self._n_tested = np.linalg.pinv(self._matrix), tested.shape[1]
        leverage = np.einsum("ij,ji->i", self._matrix, self._solver)
        self._members = np.eye(len(design.groups))[design.membership].T
        # What each listener's squared residual adds to the variance of the estimate.
        self._shares = self._members * (self._solver[: self._n_tested] ** 2).sum(0) / (1 - leverage)
        self._freedom = (self._members @ (1 - leverage))[:, None]
        self.n_contrasts = self._n_contrasts * self._n_tested
        self.estimate = self._solver[0] @ scores if self.n_contrasts == 1 else None
        self._residuals = self._null_residuals(scores)

    def _null_residuals(self, scores: np.ndarray) -> np.ndarray:
        """Take out all other effects, so weighted that a noisy group does not spoil the rest."""
        squares = (scores - self._matrix @ (self._solver @ scores)) ** 2
        total = squares.sum(0)
        relative = (squares / np.where(total > 0, total, 1)).sum(1)  # as points differ in unit
        variances = self._members @ relative / self._freedom[:, 0]
        root = (variances.clip(1e-6 * variances.max() or 1) ** -0.5 @ self._members)[:, None]
        others = self._matrix[:, self._n_tested :]
        return scores - others @ (np.linalg.pinv(root * others) @ (root * scores))

    def statistic(self, signs: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give t, or the root of F for several contrasts, and the error's degrees of freedom."""
        values = self._residuals if signs is None else self._residuals * signs[..., None]
        weights = self._solver @ values
        variances = self._summed(self._shares @ (values - self._matrix @ weights) ** 2)
        error = variances.sum(-2)
        if self.n_contrasts == 1:
            size = weights[..., 0, :]
        else:
            size = np.sqrt(self._summed(weights[..., : self._n_tested, :] ** 2).sum(-2))
        varies = error > 1e-20 * size**2
        error = np.where(varies, error, 1)
        spread = ((variances / error[..., None, :]) ** 2 / self._freedom).sum(-2)
        return varies * size / np.sqrt(error), 1 / np.where(varies, spread, 1)

    def _summed(self, squares: np.ndarray) -> np.ndarray:
        return squares.reshape(*squares.shape[:-1], self._n_contrasts, -1).sum(-2)


class Effect:
    """An effect in values of shape (n_listeners, n_cells, n_points), with NaN where missing.

    Each point is tested on the listeners who have it in every cell. If they are too few, as on
    a channel that is bad in most of a group, its statistic and estimate are 0.
    """

    def __init__(
        self, design: Design, values: np.ndarray, terms: tuple[Term, Term], within: Levels
    ) -> None:
        is_complete = np.isfinite(values).all(1)
        is_tested = is_complete.any(1)
        design = replace(design, listeners=design.listeners[is_tested])
        check_groups(design, "listener who has every condition")
        values, is_complete = values[is_tested], is_complete[is_tested]
        self.subjects, self._n_points = list(design.listeners.index), values.shape[2]
        self._n_values = values.size
        self._parts: list[tuple[np.ndarray, np.ndarray, _CompleteEffect]] = []
        patterns, labels = np.unique(is_complete.T, axis=0, return_inverse=True)
        for label, rows in enumerate(patterns):
            subset = replace(design, listeners=design.listeners[rows])
            try:
                check_groups(subset)
            except ValueError:
                continue
            points = np.flatnonzero(labels == label)
            part = _CompleteEffect(subset, values[rows][..., points], terms, within)
            self._parts.append((rows, points, part))
        if not self._parts:
            raise ValueError(
                "No channel is good in two or more listeners of every group. Interpolate the "
                "bad channels: pass a montage, and then call preprocess."
            )
        self.n_contrasts = self._parts[0][2].n_contrasts
        self.estimate = np.zeros(self._n_points) if self.n_contrasts == 1 else None
        if self.estimate is not None:
            for _, points, part in self._parts:
                self.estimate[points] = part.estimate

    def statistic(self, signs: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return t, or the root of F for several contrasts, and the error's degrees of freedom."""
        shape = (*(() if signs is None else signs.shape[:-1]), self._n_points)
        t, freedom = np.zeros(shape), np.ones(shape)
        for rows, points, part in self._parts:
            part_signs = None if signs is None else signs[..., rows]
            t[..., points], freedom[..., points] = part.statistic(part_signs)
        return t, freedom

    def z(self, signs: np.ndarray | None = None) -> np.ndarray:
        """Give the statistic as a normal deviate (Wallace's formula), whatever its freedom."""
        t, freedom = self.statistic(signs)
        factor = (8 * freedom + 1) / (8 * freedom + 3)
        return np.sign(t) * factor * np.sqrt(freedom * np.log1p(t**2 / freedom))

    def max_t(self, n_permutations: int, rng: Seed) -> np.ndarray:
        """Compare each point with the largest of all points under flips of sign."""
        count = len(self.subjects)
        if 2 ** (count - 1) <= n_permutations:
            flipped = np.arange(2 ** (count - 1))[:, None] >> np.arange(count) & 1
        else:
            flipped = np.random.default_rng(rng).integers(2, size=(n_permutations, count))
            flipped[0] = 0
        n_batches = min(1 + len(flipped) * self._n_values // _BATCH_VALUES, len(flipped))
        batches = np.array_split(1.0 - 2 * flipped, n_batches)
        largest = np.sort(np.hstack([np.abs(self.z(signs)).max(-1) for signs in batches]))
        return 1 - np.searchsorted(largest, np.abs(self.z()) * (1 - 1e-9)) / len(largest)

    def cluster(self, info: mne.Info, n_permutations: int, rng: Seed) -> np.ndarray:
        """Give each point, in the order (channel, lag), the p-value of its cluster."""
        observed = self.z().reshape(info["nchan"], -1)
        found, threshold = np.ones(observed.shape), self._threshold()
        if np.abs(observed).max() > threshold:
            # MNE flips one array, but a listener may have several contrasts. So it flips ones.
            _, clusters, p_values, _ = mne.stats.spatio_temporal_cluster_1samp_test(
                np.ones((len(self.subjects), *observed.T.shape), np.float32),
                stat_fun=lambda ones: self.z(ones[:, 0]).reshape(observed.shape).T.ravel(),
                threshold=threshold,
                n_permutations=n_permutations,
                adjacency=channel_adjacency(info),
                buffer_size=None,
                rng=rng,
                verbose="error",
            )
            for (lags, channels), p_value in zip(clusters, p_values, strict=True):
                found[channels, lags] = p_value
        return found.ravel()

    def _threshold(self) -> float:
        """Give the `z` that one point exceeds with a chance of about 5 %."""
        return float(np.sqrt(stats.chi2.isf(0.05, self.n_contrasts) / self.n_contrasts))
