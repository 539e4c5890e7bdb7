"""The spatial preprocessing of the training trials, for application to new EEG."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import mne
import numpy as np

from .._trials.ocular_operator import OcularOperator
from .._trials.rejection import spatial_filter
from .._trials.trial import Trial

_MIN_CHANNEL_FRACTION = 0.75  # of an operation's channels, to reproduce it on other data
_RESIDUAL_TOLERANCE = 1e-3  # relative to the channels' mean standard deviation


@dataclass(frozen=True, eq=False)
class SpatialCleaning:
    """Channel interpolation, then re-referencing, then the mean of some ocular operators."""

    reference: tuple[str, ...] = ()  # the mean of these EEG channels is subtracted
    operators: tuple[OcularOperator, ...] = ()
    # By interpolated channel, the weight of each source channel.
    interpolation: dict[str, dict[str, float]] = field(default_factory=dict)

    def restrict_to(self, ch_names: Collection[str]) -> SpatialCleaning:
        """Drop the operations that cannot be reproduced from ``ch_names``."""

        def is_covered(required: Collection[str]) -> bool:
            n_present = len(set(required) & set(ch_names))
            return n_present >= _MIN_CHANNEL_FRACTION * len(required)

        return SpatialCleaning(
            self.reference if is_covered(self.reference) else (),
            tuple(operator for operator in self.operators if is_covered(operator.ch_names)),
            {name: weights for name, weights in self.interpolation.items() if is_covered(weights)},
        )

    def list_inputs(self, info: mne.Info, outputs: Sequence[str]) -> list[str]:
        """Return ``outputs``, followed by the other channels of ``info`` that are read."""
        used = set(self.reference).union(
            *(operator.ch_names for operator in self.operators), *self.interpolation.values()
        )
        used -= {*outputs, *(name for name in info["bads"] if name not in self.interpolation)}
        return [*outputs, *(name for name in info["ch_names"] if name in used)]

    def get_matrix(
        self, ch_names: Sequence[str], types: Sequence[str], bads: Collection[str]
    ) -> np.ndarray:
        """Return the cleaning, shape (n_channels, n_channels), with zero rows for ``bads``."""
        interpolation = np.diag([float(name not in bads) for name in ch_names])
        for row, name in zip(interpolation, ch_names, strict=True):
            if weights := self.interpolation.get(name):
                row[:] = [weights.get(source, 0) * (source not in bads) for source in ch_names]
        is_good = interpolation.any(1)
        is_eeg = is_good & (np.asarray(types) == "eeg")
        # Weights that sum to 1 are independent of the reference, also if a source is missing.
        interpolation[is_eeg] /= interpolation[is_eeg].sum(1, keepdims=True)
        is_reference = is_eeg & np.isin(ch_names, self.reference)
        matrix = np.diag(is_good) - np.outer(is_eeg, is_reference) / max(is_reference.sum(), 1)
        bads = set(compress(ch_names, ~is_good))
        if self.operators:
            ocular = sum(operator.get_matrix(ch_names, bads) for operator in self.operators)
            matrix = ocular @ matrix / len(self.operators)
        return matrix @ interpolation

    def adapt_to(self, trial: Trial) -> SpatialCleaning:
        """Return the operations that ``trial`` lacks and has the channels for."""
        is_cleaned = trial.recording.ocular is not None or any(
            step.settings.get("ocular") for step in trial.history
        )
        cleaning = replace(self, operators=()) if is_cleaned else self
        if trial.history:  # preprocess has judged this recording's own channels
            cleaning = replace(cleaning, interpolation={})
        return cleaning.restrict_to(trial.recording.info["ch_names"])

    def load_cleaned(self, trial: Trial, ch_names: Sequence[str]) -> np.ndarray:
        """Load ``ch_names`` of a trial and clean them. Bad channels are zero."""
        info = trial.recording.info
        inputs = self.list_inputs(info, ch_names)
        data = trial.load(inputs)
        if not (self.reference or self.operators or self.interpolation or info["bads"]):
            return data
        matrix = self.get_matrix(inputs, get_channel_types(info, inputs), info["bads"])
        return matrix[: len(ch_names)].astype(data.dtype) @ data


def get_channel_types(info: mne.Info, ch_names: Sequence[str]) -> list[str]:
    """Return the type of each of ``ch_names``."""
    types = dict(zip(info["ch_names"], info.get_channel_types(), strict=True))
    return [types[name] for name in ch_names]


def collect_cleanings(trials: Sequence[Trial]) -> dict[str | None, SpatialCleaning]:
    """Return the cleaning of each subject's last trial, and under None that for other subjects."""
    last_trials = {trial.subject: trial for trial in trials if trial.good().any()}
    cleanings: dict[str | None, SpatialCleaning] = {
        subject: SpatialCleaning(
            _find_reference(trial),
            () if trial.recording.ocular is None else (trial.recording.ocular,),
            _find_interpolation(trial),
        )
        for subject, trial in last_trials.items()
    }
    if len(cleanings) == 1:
        return cleanings | {None: next(iter(cleanings.values()))}
    references = [cleaning.reference for cleaning in cleanings.values()]
    # Average references differ only by the subjects' bad channels.
    union = tuple(dict.fromkeys(name for reference in references for name in reference))
    operators = tuple(op for cleaning in cleanings.values() for op in cleaning.operators)
    return cleanings | {None: SpatialCleaning(union if all(references) else (), operators)}


def _find_interpolation(trial: Trial) -> dict[str, dict[str, float]]:
    """Return the source weights of each channel that `preprocess` interpolated."""
    info, ch_names = trial.recording.info, trial.recording.info["ch_names"]
    rejected = (row for step in trial.history for row in step.findings.get("rejected", ()))
    names = [row["channel"] for row in rejected if row["interpolated"]]
    names = [name for name in dict.fromkeys(names) if name in ch_names]
    if not names or len({*names, *info["bads"]}) == len(ch_names):
        return {}
    with mne.use_log_level("error"):
        matrix, new_info = spatial_filter(info, [*names, *info["bads"]], True, None, trial.label)
    data, interpolation = trial.load(ch_names), {}
    for name in names:
        index = ch_names.index(name)
        # The weights differ from the original ones if channels were picked afterwards.
        is_exact = (matrix[index] @ data - data[index]).std() < _RESIDUAL_TOLERANCE * data[
            index
        ].std()
        if is_exact and name not in new_info["bads"]:
            weights = zip(ch_names, matrix[index].tolist(), strict=True)
            interpolation[name] = {source: weight for source, weight in weights if weight}
    return interpolation


def _find_reference(trial: Trial) -> tuple[str, ...]:
    """Return the channels whose mean is the trial's reference; empty if that is unknown."""
    settings = (step.settings.get("reference") for step in reversed(trial.history))
    reference = next(filter(None, settings), None)
    if reference not in (None, "average"):
        return tuple(reference)
    info = trial.recording.info
    names = [info["ch_names"][index] for index in mne.pick_types(info, eeg=True)]
    if len(names) > 1:
        data = trial.load(names)
        if data.mean(0).std() < _RESIDUAL_TOLERANCE * data.std(1).mean():
            return tuple(names)
    # Channels were picked after preprocessing, and only the operator lists the original ones.
    if reference == "average" and trial.recording.ocular is not None:
        return tuple(trial.recording.ocular.ch_names)
    return ()
