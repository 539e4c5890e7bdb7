"""Build a `Study` from trials: compute their features, and pool their EEG."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._jobs import workers_share_disk
from .._messages import progress
from .._model_selection.masks import usable
from .._model_selection.partition import Partition, Reach
from .._model_selection.stimulus_time import presentation_key
from .._numerics.log_cosh import log_cosh_factor, log_cosh_slope
from .._numerics.signals import true_runs
from .._numerics.threads import thread_map
from .._stimuli.stacking import Predictor, stack_features
from .._trials.alignment import naming
from .._trials.scratch import Kept, Scratch
from .._trials.trial import Recording, Trial
from .channels import make_encoder_info, mark_good_channels
from .layout import fit_predictors
from .scaling import Scaler, fit_scaler
from .study import Study, Targets, Transform, Weighted, pad_lags


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedStudy(Study):
    """A study that can still read its single trials."""

    members: Sequence[Sequence[Trial]] = field(repr=False)  # of each presentation
    scaler: Scaler

    def recordings(self, index: int, loss: str = "") -> Iterator[Weighted]:
        """Give each trial of a presentation, scaled, and its usable samples."""
        for record in self.members[index]:
            yield self.scaler.load(record), usable(record, self.lags)

    def reweighted(self, predictor: Transform) -> Self:
        """Pool again, so that the log-cosh gradient is exact at a prediction."""
        return replace(self, targets=_pool(self, list(self.targets), predictor))

    def portable(self) -> Self:
        """Let go of the user's recordings and audio, before going to other processes."""
        records = [record for own in self.members for record in own]
        parent = tempfile.gettempdir() if workers_share_disk() else None
        scratch = Scratch(4 * len(self.volts) * sum(r.n_times for r in records), parent)
        bare = {record.recording: Recording(record.recording.info) for record in records}

        def kept(read: Any) -> Kept:
            on_disk = isinstance(read, Kept) and read.scratch.folder is not None
            return read if on_disk else Kept(scratch, read().astype(np.float32))

        def light(r: Trial) -> Trial:
            empty: dict[str, Any] = {"streams": {}, "placement": None}
            return replace(r, recording=bare[r.recording], read=kept(r.read), **empty)

        targets = {
            loss: replace(own, arrays=[*map(kept, own.arrays)])
            for loss, own in self.targets.items()
        }
        return replace(self, members=[[*map(light, own)] for own in self.members], targets=targets)


def build_study(
    partition: Partition,
    *,
    feature: Any,
    lags: np.ndarray,
    n_margin: int,
    reach: Reach,
    losses: Sequence[str],
    by_block: bool,
    predictors: Sequence[Predictor] | None = None,
) -> RecordedStudy:
    """Compute the features of each presentation, and pool its trials for each loss."""
    trials = partition.trials
    info, sfreq = make_encoder_info(trials), trials.sfreq
    groups = defaultdict(list)
    for index, (entry, record) in enumerate(zip(partition.entries, trials.records, strict=True)):
        groups[entry, presentation_key(record)].append(index)
    members = [[trials.records[index] for index in own] for own in groups.values()]
    pieces = partition.pieces(reach, sfreq)
    predictors = predictors or fit_predictors(trials, feature)

    def features(own: list[Trial]) -> np.ndarray:
        with naming(own[0].label):
            return stack_features(own[0].streams, predictors, feature, sfreq, own[0].n_times)

    scaler = fit_scaler(trials.records, info, by_block)
    padded_lags = pad_lags(lags, n_margin)
    study = RecordedStudy(
        info=info,
        lags=lags,
        n_margin=n_margin,
        predictors=predictors,
        inputs=list(progress(thread_map(features, members), "Features", len(members))),
        weights=[
            np.array([usable(r, padded_lags) for r in own]).sum(0, np.float32) for own in members
        ],
        pieces=[pieces[own[0]] for own in groups.values()],
        volts=scaler.volts(members),
        targets={},
        missing=_find_missing(members, info["ch_names"], padded_lags),
        members=members,
        scaler=scaler,
    )
    return replace(study, targets=_pool(study, list(dict.fromkeys(losses))))


def _count_good_trials(
    trials: Sequence[Trial], ch_names: Sequence[str], lags: np.ndarray
) -> dict[int, np.ndarray]:
    """For each channel that is bad in some trial, count the trials that can use each sample."""
    is_good = mark_good_channels(trials, ch_names)
    channels = np.flatnonzero(~is_good.all(0)).tolist()
    if not channels:
        return {}
    masks = np.array([usable(trial, lags) for trial in trials])
    return {channel: masks[is_good[:, channel]].sum(0, np.float32) for channel in channels}


def _find_missing(
    members: Sequence[Sequence[Trial]], ch_names: Sequence[str], lags: np.ndarray
) -> dict[int, dict[int, np.ndarray]]:
    """Return `Study.missing` for the trials of each presentation."""
    missing: dict[int, dict[int, np.ndarray]] = {}
    for index, trials in enumerate(members):
        counts = _count_good_trials(trials, ch_names, lags)
        is_usable = np.any([usable(trial, lags) for trial in trials], 0) if counts else False
        for channel, count in counts.items():
            if (mask := is_usable & (count == 0)).any():
                missing.setdefault(index, {})[channel] = mask
    return missing


def usable_residuals(
    scaler: Scaler, record: Trial, lags: np.ndarray, centre: np.ndarray | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """Give scaled EEG less a prediction, a few channels at a time, and zero where unusable."""
    unusable = true_runs(~usable(record, lags)).tolist()
    (is_good,) = mark_good_channels([record], scaler.ch_names)
    for rows, residual in scaler.rows(record):
        if centre is not None:
            residual -= centre[rows]
            residual[~is_good[rows]] = 0
        for start, stop in unusable:
            residual[:, start:stop] = 0
        yield rows, residual


def _pool(
    study: RecordedStudy, losses: list[str], predictor: Transform | None = None
) -> dict[str, Targets]:
    """Make the targets of each loss in one pass over the EEG, around a prediction or zero."""
    n_channels, indices = len(study.volts), range(len(study.inputs))
    lags = study.padded_lags
    scratch = Scratch(4 * n_channels * sum(map(len, study.weights)) * len(losses))

    def pool_one(index: int) -> tuple[list[Kept], np.ndarray, np.ndarray]:
        weights, squares = study.weights[index], np.zeros(n_channels)
        sums = {loss: np.zeros((n_channels, len(weights)), np.float32) for loss in losses}
        centre = None if predictor is None else study.features(predictor, index)
        for record in study.members[index]:
            for rows, residual in usable_residuals(study.scaler, record, lags, centre):
                if "squared" in sums:
                    sums["squared"][rows] += residual
                if "log-cosh" in sums:
                    sums["log-cosh"][rows] += (slopes := log_cosh_slope(residual))
                    squares[rows] += np.vecdot(slopes, slopes)
        counts = _count_good_trials(study.members[index], study.scaler.ch_names, lags)
        n_samples = np.full(n_channels, weights.sum(dtype=float))
        for total in sums.values():
            total /= np.maximum(weights, 1)
            for channel, count in counts.items():  # the mean over its good trials
                total[channel] *= weights / np.maximum(count, 1)
                n_samples[channel] = count.sum(dtype=float)
        return [Kept(scratch, total) for total in sums.values()], squares, n_samples

    pooled = progress(thread_map(pool_one, indices), "Reading EEG", len(indices))
    kept, squares, n_samples = zip(*pooled, strict=True)
    factors = {
        "squared": np.ones(n_channels),
        "log-cosh": log_cosh_factor(np.sum(squares, 0), np.sum(n_samples, 0)),
    }
    steps = {
        loss: Targets(arrays, factors[loss])
        for loss, arrays in zip(losses, zip(*kept, strict=True), strict=True)
    }
    if predictor is None:
        return steps
    for index in indices:
        prediction = study.features(predictor, index)
        for own in steps.values():
            own.arrays[index].put(
                study.clear_missing(index, (own[index] + prediction).astype(np.float32))
            )
    return {loss: replace(own, factor=np.ones_like(own.factor)) for loss, own in steps.items()}
