"""Components that separate the attended talker from the others, independently of the voices.

Let A and U be the cross-covariances of the EEG with the attended and the unattended speech,
and C_a and C_u the speech covariances. If all talkers evoke the same response H, then
``A = H @ C_a`` and ``U = H @ C_u``. Voices differ in C, so one of them correlates more with any
component. Decisions therefore use the residual of the EEG, without H times the sum of the
talkers. H is estimated from a statistic that is independent of the component's selection,
since it would otherwise inherit the component's overfitting:

==========  ==========================================  =================
Component   Selected on                                 H estimated from
==========  ==========================================  =================
canonical   A                                           U
backward    A, for the envelope at one lag              U
difference  A less its prediction from A + U            A + U
==========  ==========================================  =================

The difference components are sought in the leading subspace of A + U. They change sign with the
difference, which has zero mean without attention, so the error of H adds no bias to them either.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._numerics.adaptation import N_FEATURES
from .._numerics.lapack import solve_factored, solve_root
from .._numerics.ridge import mean_variance, ridge_root
from .canonical import Layout, Sums, Whitening, components
from .filters import Filters
from .signals import or_one

_N_DIFFERENCE_COMPONENTS = 2
_BACKWARD_LAGS = (0.0, 0.5, 1.0, 1.5)  # in lengths of the EEG filter, so each overlaps the next
# Backward and difference components repeat a part of the canonical ones' signal.
_OVERLAP_WEIGHT = 0.5
_PRIOR_R = 0.02  # added to backward components, which decide alone if nothing exceeds the noise
_MIN_UNATTENDED_FRACTION = 0.01  # of the speech energy, to estimate a difference


class _Components(NamedTuple):
    """Unit directions in the whitened EEG and speech, with their correlations."""

    left: np.ndarray
    right: np.ndarray
    training_r: np.ndarray
    excess_r: np.ndarray  # the part of `training_r` that noise does not explain

    def estimate_test_r(self) -> np.ndarray:
        """Return the expected held-out r. `excess_r` alone is too low for weak components."""
        return 0.8 * self.excess_r + 0.2 * self.training_r

    def subtract_unattended(self, unattended: np.ndarray) -> np.ndarray:
        """Return how far `excess_r` exceeds the correlation with an unattended talker."""
        unattended_r = (self.left * (unattended @ self.right)).sum(0)
        return (self.excess_r - unattended_r.clip(0)).clip(0)


def fit_attended(whitening: Whitening, matrices: np.ndarray, n_components: int) -> Filters:
    """Fit canonical components to the attended talker alone; ``matrices`` as in `Sums.cross`."""
    canonical = _find_canonical(matrices[0], matrices[2], n_components)
    weights = canonical.excess_r + canonical.training_r + 1e-12
    r = float(np.linalg.norm(canonical.estimate_test_r()))
    return whitening.filters(canonical.left, canonical.right, weights, r)


def fit_discriminant(
    whitening: Whitening, matrices: np.ndarray, sums: Sums, listener_sums: Sums, n_components: int
) -> Filters:
    """Fit components, weighted by their expected difference between the talkers.

    ``matrices`` is the whitened ``sums.cross``. The response without attention is estimated from
    ``listener_sums``, since other listeners' responses differ.
    """
    attended, unattended, noise = matrices
    energy_ratio = np.trace(sums.rival_speech) / (np.trace(sums.speech) or 1)
    fraction = energy_ratio / (1 + energy_ratio)
    groups = [
        _find_canonical(attended, noise, n_components),
        _find_backward(whitening, attended, noise),
    ]
    per_talker = unattended / max(energy_ratio, _MIN_UNATTENDED_FRACTION)
    group_weights = [
        groups[0].subtract_unattended(per_talker),
        _OVERLAP_WEIGHT * (groups[1].subtract_unattended(per_talker) + _PRIOR_R),
    ]
    n_attended = sum(map(len, group_weights))
    if fraction >= _MIN_UNATTENDED_FRACTION:
        groups.append(_find_difference(whitening, matrices, sums, fraction, n_components + 2))
        group_weights.append(_OVERLAP_WEIGHT * groups[2].excess_r)
    indices = np.flatnonzero(np.hstack(group_weights))
    weights = np.hstack(group_weights)[indices]
    selected = _Components(*(np.hstack(parts)[..., indices] for parts in zip(*groups, strict=True)))
    r = float(weights @ selected.estimate_test_r() / np.linalg.norm(weights))
    filters = whitening.filters(selected.left, selected.right, weights, r)
    common = _fit_common_response(filters, indices >= n_attended, listener_sums)
    return replace(filters, common=common, n_canonical=n_components)


def _find_canonical(cross: np.ndarray, noise: np.ndarray, n_components: int) -> _Components:
    left, values, right = components(cross, n_components)
    excess = (values - components(noise, 1)[1] ** 2 / or_one(values)).clip(0)
    return _Components(left, right, values, excess)


def _find_backward(whitening: Whitening, attended: np.ndarray, noise: np.ndarray) -> _Components:
    """Return ridge reconstructions of the envelope, which need no speech filter to be learned."""
    lags = whitening.layout.speech_lags
    requested = np.round(np.multiply(_BACKWARD_LAGS, whitening.layout.eeg_lags[-1])).astype(int)
    indices = np.unique(requested.clip(lags[0], lags[-1])) - lags[0]
    n_features = len(whitening.speech_root) // len(lags)
    selector = np.zeros((len(lags), n_features, len(indices)))
    selector[indices, : n_features // N_FEATURES, range(len(indices))] = 1
    right = np.tril(whitening.speech_root).T @ selector.reshape(-1, len(indices))
    right /= np.linalg.norm(right, axis=0)
    left = attended @ right
    values = np.linalg.norm(left, axis=0)
    excess = (values - np.square(noise @ right).sum(0) / or_one(values)).clip(0)
    return _Components(left / or_one(values), right, values, excess)


def _find_difference(
    whitening: Whitening, matrices: np.ndarray, sums: Sums, fraction: float, n_dimensions: int
) -> _Components:
    """Return the components of ``A - (A + U) @ inv(C_a + C_u) @ C_a``.

    ``fraction`` is the unattended talkers' part of the speech energy.
    """
    basis = components(matrices[0] + matrices[1], n_dimensions)[0]
    attended, unattended, noise = basis.T @ matrices
    total = np.tril(whitening.speech_root) @ (attended + unattended).T
    response = _solve_speech(sums.speech + sums.rival_speech, total, sums)
    predicted = solve_root(whitening.speech_root, sums.speech @ response).T
    difference = (attended - predicted) / fraction
    result = _find_canonical(difference, noise / np.sqrt(fraction), _N_DIFFERENCE_COMPONENTS)
    return result._replace(left=basis @ result.left)


def _fit_common_response(filters: Filters, is_difference: np.ndarray, sums: Sums) -> np.ndarray:
    """Return `Filters.common`: the regression of each EEG component on the lagged speech."""
    kernel = filters.kernel.reshape(-1, len(filters.weights))
    attended, unattended = Layout(*filters.layout).matrices(sums.cross[:2]).mT @ kernel
    common = _solve_speech(sums.rival_speech, unattended, sums)
    if is_difference.any():
        total = (attended + unattended)[:, is_difference]
        common[:, is_difference] = _solve_speech(sums.speech + sums.rival_speech, total, sums)
    return common.reshape(len(filters.speech_lags), -1, len(filters.weights))


def _solve_speech(gram: np.ndarray, values: np.ndarray, sums: Sums) -> np.ndarray:
    """Solve with a penalty of regressors per sample, since shrinkage would leave a voice bias."""
    total = sums.speech + sums.rival_speech
    variances = total.diagonal().clip(1e-9 * mean_variance(total)) / 2
    return solve_factored(ridge_root(gram, len(gram) / sums.count * variances), values)
