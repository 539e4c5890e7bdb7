"""Ridge regression from summed products, and the one way to tune it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .lapack import cholesky, solve_factored, solve_shifted
from .threads import thread_map

type Products = tuple[np.ndarray, np.ndarray]  # of regressors with themselves, and with targets
_FACTORS_A_REDUCTION = 6  # so many Cholesky factors cost as much as `solve_shifted`
_MIN_SOLUTIONS_PER_REGRESSOR = 3  # from there on, eigenvectors are faster (empirical)


@contextmanager
def _naming_singularity() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise ValueError(
            "The regression is singular, as it is after an average reference or with a "
            'constant input. Use a larger alpha, or alpha="auto".'
        ) from None


def solve_ridge(gram: np.ndarray, cross: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    """Solve ``(gram + diag(penalty)) @ weights = cross``."""
    return solve_factored(ridge_root(gram, penalty), cross)


@_naming_singularity()
def ridge_root(gram: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    """Give the `cholesky` factor of ``gram + diag(penalty)``."""
    matrix = gram.copy()
    matrix.flat[:: len(matrix) + 1] += penalty
    return cholesky(matrix)


@_naming_singularity()
def ridge_path(gram: np.ndarray, cross: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Solve for each penalty, shape (n_penalties, n_regressors, n_outputs)."""
    if len(penalties) < _FACTORS_A_REDUCTION:
        return np.array([solve_ridge(gram, cross, penalty) for penalty in penalties])
    return solve_shifted(gram, cross, penalties)


def explained(weights: np.ndarray, gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Give the drop in each output's squared error, shape (..., n_outputs)."""
    return (weights * (2 * cross - gram @ weights)).sum(-2)


@_naming_singularity()
def score_ridge_path(training: Products, held_out: Products, penalties: np.ndarray) -> np.ndarray:
    """Return `explained` of each penalty's solution, shape (n_penalties, n_outputs)."""
    (gram, cross), (held_gram, held_cross) = training, held_out
    if len(penalties) * cross.shape[1] < _MIN_SOLUTIONS_PER_REGRESSOR * len(gram):
        return explained(ridge_path(gram, cross, penalties), held_gram, held_cross)
    # With gram = V diag(l) V^T, the solutions are V^T w = V^T cross / (l + penalty). Rotating
    # the held-out products once costs less than rotating so many solutions back.
    eigenvalues, vectors = np.linalg.eigh(gram)
    shifted = eigenvalues[:, None] + penalties  # (n_regressors, n_penalties)
    if shifted.min() <= 0:
        raise np.linalg.LinAlgError
    weights = (vectors.T @ cross)[:, None, :] * (1 / shifted)[:, :, None]
    products = (vectors.T @ held_gram @ vectors) @ weights.reshape(len(gram), -1)
    linear = np.einsum("rpo,ro->po", weights, vectors.T @ held_cross)
    return 2 * linear - np.einsum("rpo,rpo->po", weights, products.reshape(weights.shape))


def mean_variance(gram: np.ndarray) -> float:
    """Give the mean diagonal, against which a penalty is free of units."""
    return float(gram.diagonal().mean()) or 1.0


@dataclass(frozen=True)
class Tuning:
    """Held-out scores of penalties, shape (n_folds, ...); higher is better."""

    scores: np.ndarray

    def best(self, axis: int | None = None) -> Any:
        """Index the best choice: of all, or along one axis of the choices."""
        total = self.scores.sum(0)
        return np.unravel_index(total.argmax(), total.shape) if axis is None else total.argmax(axis)

    def model_weights(self) -> np.ndarray:
        """Weigh the choices for model averaging, by their gap to the best in standard errors."""
        flat = self.scores.reshape(len(self.scores), -1)
        gaps = flat[:, [flat.sum(0).argmax()]] - flat
        errors = gaps.std(0) / np.sqrt(max(len(gaps) - 1, 1))
        weights = np.exp(-0.5 * np.square(gaps.mean(0) / (errors + 1e-9 * gaps.mean(0) + 1e-300)))
        return (weights / weights.sum()).reshape(self.scores.shape[1:])


def tune_ridge(
    folds: Iterable[tuple[Any, Any]],
    solve: Callable[[Any], Any],
    score: Callable[[Any, Any], np.ndarray],
) -> Tuning:
    """Cross-validate all choices of penalty, over (training, held-out) statistics.

    ``solve(training)`` gives the solutions for all choices, and ``score(solutions,
    held_out)`` a number for each.
    """
    return Tuning(np.array(list(thread_map(lambda fold: score(solve(fold[0]), fold[1]), folds))))
