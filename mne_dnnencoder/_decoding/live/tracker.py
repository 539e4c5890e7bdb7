"""From each step's evidence to the probability that each talker is attended."""

from collections import deque
from itertools import product

import numpy as np

from ..decisions import winners
from .causal import RunningMean

# How strongly the EEG may follow the attended talker, as a multiple of what training led
# to expect, and the others, as a multiple of that.
_STRENGTHS = (0.1, 0.35, 0.6, 0.85, 1.1, 1.5, 2.2, 4.0)
_STRENGTH_PRIOR = (1.0, 2.0, 4.0, 4.0, 3.0, 1.5, 0.5, 0.1)
_RIVAL_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_RIVAL_PRIOR = (3.0, 3.0, 3.0, 1.5, 0.5)
_MEMORY_SECONDS = 1800.0
_NOISE_SECONDS = 120.0
_ECHO_SECONDS = 2.0  # over which the noise of neighbouring steps may be alike
# Attention passes through these before it switches, which makes very brief stays unlikely.
_N_STAGES = 2


class HiddenMarkov:
    """The forward pass of a hidden Markov model whose state is the attended talker.

    The model is ``eeg = sum(strength * talker) + noise``. The noise is measured as the data
    come, and the strengths are part of the state. So the probabilities stay calibrated if
    today's EEG is better or worse than in training.
    """

    def __init__(
        self, n_talkers: int, r: float, noise: float, step: float, switch_interval: float
    ) -> None:
        """Expect a correlation ``r``, and products whose variance is ``noise`` times the energy."""
        pairs = np.array(list(product(_STRENGTHS, _RIVAL_SHARES)))
        self._attended = np.minimum(max(r, 0.01) * pairs[:, :1], 0.95)
        self._rival = self._attended * pairs[:, 1:]
        prior = np.outer(_STRENGTH_PRIOR, _RIVAL_PRIOR).reshape(-1, 1)
        self._prior = prior / prior.sum()
        self._joint = np.tile(self._prior / n_talkers / _N_STAGES, (_N_STAGES, 1, n_talkers))
        self._onward = -np.expm1(-step / switch_interval * _N_STAGES)
        self._forget, self._echo = step / _MEMORY_SECONDS, np.exp(-step / _ECHO_SECONDS)
        self._noise = RunningMean(_NOISE_SECONDS / step, noise, 5 / step)
        self._residuals, self._energies = np.zeros((2, n_talkers))

    def update(self, products: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """Take each talker's summed product with the EEG and summed square; zeros say nothing."""
        joint = self._joint  # (n_stages, n_strengths, n_talkers)
        switched = (joint[-1].sum(1, keepdims=True) - joint[-1]) / (len(products) - 1)
        joint = joint + self._onward * (np.concatenate([[switched], joint[:-1]]) - joint)
        joint = joint + self._forget * (self._prior * joint.sum(1, keepdims=True) - joint)
        if energies.any():
            noise = self._measure_noise(joint.sum(0), products, energies)
            attended, rival = (
                (strength * products - strength**2 * energies / 2) / noise
                for strength in (self._attended, self._rival)
            )
            likelihood = attended - rival + rival.sum(1, keepdims=True)
            joint = joint * np.exp((likelihood - likelihood.max()).clip(-200))
        self._joint = joint / joint.sum()
        return self._joint.sum((0, 1))

    def forecast(self, n_steps: int) -> np.ndarray:
        """Return the probabilities after ``n_steps`` without evidence. The state is unchanged."""
        state = self._joint.sum(1)  # (n_stages, n_talkers)
        n_talkers = state.shape[1]
        advance = np.eye(state.size, k=-n_talkers)
        advance[:n_talkers, -n_talkers:] = (1 - np.eye(n_talkers)) / (n_talkers - 1)
        transition = (1 - self._onward) * np.eye(state.size) + self._onward * advance
        state = np.linalg.matrix_power(transition, n_steps) @ state.ravel()
        probabilities = state.reshape(-1, n_talkers).sum(0)
        return probabilities / probabilities.sum()

    def _measure_noise(
        self, belief: np.ndarray, products: np.ndarray, energies: np.ndarray
    ) -> np.ndarray:
        """Give the variance of summed products for each unit of energy, echoes included."""
        expected = (belief * (self._attended - self._rival)).sum(0) + belief.sum(1) @ self._rival
        self._residuals = self._echo * self._residuals + products - expected * energies
        self._energies = self._echo**2 * self._energies + energies
        return self._noise.update(self._residuals @ self._residuals / self._energies.sum())


class SlidingWindow:
    """Gives all the probability to the talker who correlated best of late."""

    def __init__(self, n_steps: int, n_talkers: int) -> None:
        """Remember this many steps."""
        self._n_steps, self._n_talkers = n_steps, n_talkers
        self._recent: deque[np.ndarray] = deque(maxlen=n_steps)

    def update(self, products: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """Take a step's evidence, as `HiddenMarkov` does."""
        self._recent.append(np.array([products, energies]))
        return self.forecast(0)

    def forecast(self, n_steps: int) -> np.ndarray:
        """Return the probabilities after ``n_steps`` without evidence. The state is unchanged."""
        n_expired = max(len(self._recent) + n_steps - self._n_steps, 0)
        evidence = np.reshape(self._recent, (-1, 2, self._n_talkers))
        products, energies = evidence[n_expired:].sum(0)
        won = winners((products / np.sqrt(energies.clip(1e-300)))[:, None])[:, 0]
        return won / won.sum()


def make_tracker(
    n_talkers: int,
    r: float,
    noise: float,
    step: float,
    switch_interval: float,
    window: float | None,
) -> HiddenMarkov | SlidingWindow:
    """Check the user's choice of how evidence is summed, and make that tracker."""
    if not switch_interval >= step:
        raise ValueError(f"switch_interval must be at least {step:g} s, got {switch_interval}.")
    if window is None:
        return HiddenMarkov(n_talkers, r, noise, step, switch_interval)
    if not step <= window <= 3600:
        raise ValueError(f"window must lie between {step:g} and 3600 s, got {window}.")
    return SlidingWindow(round(window / step), n_talkers)
