import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mne_dnnencoder._numerics.lapack import cholesky, solve_factored, solve_root, solve_shifted
from mne_dnnencoder._numerics.ridge import ridge_path, score_ridge_path


def system(size, n_samples, n_outputs, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(size, n_samples))
    return x @ x.T, rng.normal(size=(n_outputs, 2 * size))[:, ::2].T


@given(st.integers(1, 150), st.integers(1, 200), st.integers(1, 5), st.integers(0, 99))
def test_shifted_systems_of_any_rank(size, n_samples, n_outputs, seed):
    gram, cross = system(size, n_samples, n_outputs, seed)
    shifts, before = np.array([1e-3, 1, 1e4]), (gram.copy(), cross.copy())
    expected = np.linalg.solve(gram + shifts[:, None, None] * np.eye(size), cross)
    assert_allclose(solve_shifted(gram, cross, shifts), expected, atol=1e-8 * abs(expected).max())
    assert_array_equal(np.hstack([gram, cross]), np.hstack(before))


@given(st.integers(1, 80), st.sampled_from("fd"), st.sampled_from("CF"), st.integers(0, 99))
def test_factors_in_either_precision_and_order(size, dtype, order, seed):
    gram, cross = system(size, 5 * size + 5, 3, seed)
    root, expected = cholesky(gram.astype(dtype, order)), np.linalg.cholesky(gram)
    close = {"atol": 300 * np.finfo(dtype).eps}
    assert root.dtype == dtype
    assert_allclose(np.tril(root), expected, **close)
    assert_allclose(solve_root(root, cross, "T"), np.linalg.solve(expected.T, cross), **close)
    assert_allclose(solve_factored(root, cross[:, 0]), np.linalg.solve(gram, cross[:, 0]), **close)


@pytest.mark.parametrize("n_penalties", [1, 8])
def test_a_singular_regression_is_named(n_penalties):
    with pytest.raises(ValueError, match="singular"):
        ridge_path(*system(50, 20, 2, 0), np.arange(n_penalties, dtype=float))


@pytest.mark.parametrize("n_outputs", [1, 30])
def test_score_ridge_path_equals_the_drop_in_squared_error(n_outputs):
    rng = np.random.default_rng(0)
    (x, held_x), (y, held_y) = rng.normal(size=(2, 80, 20)), rng.normal(size=(2, 80, n_outputs))
    penalties = np.logspace(-3, 3, 7)
    actual = score_ridge_path((x.T @ x, x.T @ y), (held_x.T @ held_x, held_x.T @ held_y), penalties)
    for penalty, scores in zip(penalties, actual, strict=True):
        residuals = held_y - held_x @ np.linalg.solve(x.T @ x + penalty * np.eye(20), x.T @ y)
        np.testing.assert_allclose(scores, (held_y**2 - residuals**2).sum(0), atol=1e-9)
