"""The statistics of `CCADecoder`, for any stimulus or listener left out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._model_selection.folds import Fold
from .._model_selection.stimulus_time import LEAK_REMEDY
from .._numerics.covariance import Moments, sum_moments
from .._numerics.threads import single_blas_thread, thread_map
from .canonical import Sums, Whitening, flipping_signs, penalised_root
from .cells import Cell, Cells
from .discriminant import fit_discriminant
from .filters import Filters, LinearModel
from .linear import Plan, typical_scale
from .signals import EEG

type Roles = tuple[np.ndarray, np.ndarray]  # a trial's attended reference, and its rivals'


@dataclass(frozen=True)
class _Compact:
    """One span's share of `Sums`, without the large matrices."""

    eeg: Moments
    speech: list[Moments]
    rival_speech: list[Moments]
    cross: np.ndarray


class CanonicalFolds:
    """Fits the folds of one partition from shared statistics."""

    def __init__(
        self,
        plan: Plan,
        eeg: Sequence[EEG],
        roles: Sequence[Sequence[Roles]],
        cells: Cells,
        *,
        alpha: float,
        n_components: int,
        borrow: float,
    ) -> None:
        """Collect statistics of references, given by set and trial."""
        self.plan, self.layout, self.eeg, self.roles, self.cells = (
            plan,
            plan.layout,
            eeg,
            roles,
            cells,
        )
        self.alpha, self.n_components, self.borrow = alpha, n_components, borrow
        self._parts = dict(zip(cells.spans, thread_map(self._collect, cells.spans), strict=True))
        subjects = list(dict.fromkeys(cell.subject for cell in cells.spans))
        by_subject = ([cell for cell in cells.spans if cell.subject == who] for who in subjects)
        self._totals = dict(zip(subjects, thread_map(self._sum, by_subject), strict=True))
        covariances = [trial.covariance for trial in eeg if trial.covariance is not None]
        covariance = np.mean(covariances, 0) if covariances else None
        self._model = LinearModel(plan.band, plan.info, {}, typical_scale(eeg), covariance)

    @single_blas_thread()
    def fit(self, estimator: Any, fold: Fold) -> list[LinearModel]:
        """Give a model for each set of training references."""
        own = self.training(fold)
        everyone = pooled(own.values())
        found = {None: self._filters(everyone, everyone)}
        if len(own) > 1 and fold.listener is None:
            for subject, sums in own.items():
                share = min(self.borrow * self.plan.band.sfreq / (everyone.count - sums.count), 1)
                found[subject] = self._filters(sums.plus(everyone.plus(sums, -1), share), sums)
        return [
            replace(self._model, filters={who: filters[index] for who, filters in found.items()})
            for index in range(len(self.roles))
        ]

    def training(self, fold: Fold) -> dict[Any, Sums]:
        """Give the statistics of each listener who has any to train on."""
        gone: dict[str, list[Cell]] = {}
        for cell in self.cells.left_out(fold):
            gone.setdefault(cell.subject, []).append(cell)
        kept = {
            who: total.plus(self._sum(gone[who]), -1) if who in gone else total
            for who, total in self._totals.items()
            if who != fold.listener
        }
        if not (kept := {who: sums for who, sums in kept.items() if sums.count > 0}):
            raise ValueError(f"Nothing is left to train the decoder on. {LEAK_REMEDY}")
        return kept

    def _filters(self, sums: Sums, listener_sums: Sums) -> list[Filters]:
        """Fit filters on ``sums``, and their common response on ``listener_sums`` alone."""
        if not (is_good := listener_sums.eeg.diagonal() > 0).all():
            # A listener's filter must not use channels that only the other listeners have.
            cross = sums.cross * is_good[: sums.cross.shape[3], None]
            sums = replace(sums, eeg=sums.eeg * is_good * is_good[:, None], cross=cross)
        eeg_root = penalised_root(sums.eeg, self.alpha)
        results = []
        for index in range(len(self.roles)):
            selected = sums.select(index)
            speech_root = penalised_root(selected.speech)
            whitening = Whitening(self.layout, eeg_root, speech_root, self.alpha)
            matrices = whitening.apply(selected.cross)
            statistics = selected, listener_sums.select(index)
            results.append(fit_discriminant(whitening, matrices, *statistics, self.n_components))
        return results

    def _collect(self, cell: Cell) -> list[_Compact]:
        layout, parts = self.layout, []
        # A penalty this far above the rounding errors allows single precision, at twice the speed.
        dtype = np.float32 if self.alpha >= 0.01 else float

        def signs(index: int) -> np.ndarray:
            return flipping_signs(self.eeg[index].record.n_times, self.plan.band.sfreq)

        for batch in self.cells.batches(cell):
            eeg, mask = batch.of(lambda i: self.eeg[i].data()), batch.mask(self.cells.masks)
            roles = np.array([batch.of(partial(_stacked, own)) for own in self.roles])
            sets = np.concatenate([roles, roles[:, :1] * batch.of(signs)], 1)
            cross = layout.cross(eeg, sets.reshape(-1, *sets.shape[2:]), mask)
            parts.append(
                _Compact(
                    layout.eeg_moments(eeg, mask, dtype),
                    [layout.speech_moments(attended, mask) for attended in roles[:, 0]],
                    [layout.speech_moments(rivals, mask) for rivals in roles[:, 1]],
                    cross.reshape(*sets.shape[:2], *cross.shape[1:]),
                )
            )
        return parts

    def _sum(self, cells: Iterable[Cell]) -> Sums:
        parts = [part for cell in cells for part in self._parts[cell]]
        eeg = sum_moments(part.eeg for part in parts)
        speech = zip(*(part.speech for part in parts), strict=True)
        rival_speech = zip(*(part.rival_speech for part in parts), strict=True)
        return Sums(
            eeg.gram(),
            np.array([sum_moments(own).gram() for own in speech]),
            np.array([sum_moments(moments).gram() for moments in rival_speech]),
            np.sum([part.cross for part in parts], 0),
            eeg.weight,
        )


def _stacked(roles: Sequence[Roles], index: int) -> np.ndarray:
    return np.array(roles[index])


def pooled(listeners: Iterable[Sums]) -> Sums:
    """Add up listeners' statistics."""
    total, *others = listeners
    for sums in others:
        total = total.plus(sums)
    return total
