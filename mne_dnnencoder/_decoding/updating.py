"""Let fitted filters go on learning, without the data that they were fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from .._numerics.threads import single_blas_thread
from .canonical import Layout, Sums, Whitening, flipping_signs, penalised_root
from .discriminant import fit_attended, fit_discriminant
from .filters import Filters

_MEMORY_SECONDS = 900.0
_START_SECONDS = 600.0  # what the fitted filters count for, until they are forgotten


@dataclass(frozen=True)
class Updating:
    """Filters that blend the fitted ones with recent data, and forget both in time."""

    start: Filters
    sfreq: float
    filters: Filters
    sums: Sums | None = None
    start_seconds: float = _START_SECONDS

    @single_blas_thread()
    def after(
        self, eeg: np.ndarray, talkers: np.ndarray, attention: np.ndarray, mask: np.ndarray
    ) -> Updating:
        """Learn from EEG and references (n_talkers, n_features, n_times).

        ``attention`` is each talker's probability, shape (n_talkers, n_times).
        """
        if not (mask.any() and talkers.any() and eeg.any()):
            return self
        layout = Layout(*self.start.layout)
        attended = np.einsum("it,ift->ft", attention, talkers)
        rivals = talkers.sum(0) - attended
        sets = np.array([attended, rivals, attended * flipping_signs(len(mask), self.sfreq)])
        sums = Sums(
            layout.eeg_moments(eeg, mask).gram(),
            layout.speech_moments(attended, mask).gram(),
            layout.speech_moments(rivals, mask).gram(),
            layout.cross(eeg, sets, mask),
            float(mask.sum()),
        )
        keep = float(np.exp(-sums.count / self.sfreq / _MEMORY_SECONDS))
        sums = sums if self.sums is None else sums.plus(self.sums, keep)
        alpha = float(np.clip(self.start.alpha, 0.05, 1))  # the first minutes need a firm one
        roots = penalised_root(sums.eeg, alpha), penalised_root(sums.speech)
        whitening = Whitening(layout, *roots, alpha)
        share = sums.count / (sums.count + keep * self.start_seconds * self.sfreq)
        matrices = share * whitening.apply(sums.cross)
        matrices[0] += (1 - share) * whitening.of_filters(self.start)
        n_components = self.start.n_canonical or len(self.start.weights)
        if self.start.speech is None:  # least squares ignores the unattended talkers
            filters = fit_attended(whitening, matrices, n_components)
        else:
            filters = fit_discriminant(whitening, matrices, sums, sums, n_components)
        return replace(self, filters=filters, sums=sums, start_seconds=keep * self.start_seconds)
