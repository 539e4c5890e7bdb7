"""Trials in the form that encoders train on. A study never changes once it is built.

Listeners who heard the same stimuli share one prediction, so their EEG is pooled into
one target for each presentation. That is exact for squared error. For log-cosh the
target is that of one step of iteratively reweighted least squares.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Self

import joblib
import mne
import numpy as np

from .._model_selection.folds import Fold, Piece, Tag
from .._model_selection.stimulus_time import LEAK_REMEDY
from .._numerics.covariance import Moments, lagged_moments, sum_missing_products
from .._numerics.threads import thread_map
from .._stimuli.stacking import Predictor, count_bands, predictor_rows
from .._trials.fingerprint import digest
from .._trials.scratch import Kept, Scratch

type Transform = Callable[[np.ndarray], np.ndarray]  # from inputs to other signals, time last
type Weighted = tuple[np.ndarray, np.ndarray]  # signals, and the weight of each sample


def pad_lags(lags: np.ndarray, n_margin: int) -> np.ndarray:
    """Extend consecutive ``lags`` by ``n_margin`` lags at both ends."""
    return np.arange(lags[0] - n_margin, lags[-1] + n_margin + 1)


def rows_of_copies(inputs: np.ndarray, rows: np.ndarray, n_copies: int) -> np.ndarray:
    """Take the same rows of each of several stacked streams."""
    return np.vstack([own[rows] for own in np.split(inputs, n_copies)])


@dataclass(frozen=True, eq=False)
class Targets:
    """The pooled EEG of each presentation, and a factor for each channel."""

    arrays: Sequence[Kept]
    factor: np.ndarray

    def __getitem__(self, index: int) -> np.ndarray:
        return self.arrays[index]() * self.factor[:, None]


@dataclass(frozen=True, eq=False)
class Study:
    """Inputs, pooled targets and labelled pieces, for each presentation."""

    info: mne.Info
    lags: np.ndarray
    predictors: Sequence[Predictor]  # in the order of the inputs
    inputs: Sequence[np.ndarray]  # (n_inputs, n_times)
    weights: Sequence[np.ndarray]  # how many trials each sample was usable in
    pieces: Sequence[Sequence[Piece]]
    volts: np.ndarray  # that a unit of the targets stands for, by channel
    targets: Mapping[str, Targets]  # by loss: "squared" or "log-cosh"
    n_copies: int = 1  # streams that share one response; see `tied`
    n_margin: int = 0  # lags that the readout fits beyond each end of `lags`, and then crops
    # By presentation and channel, True at the samples where all usable trials mark it bad.
    missing: Mapping[int, Mapping[int, np.ndarray]] = field(default_factory=dict)

    @property
    def sfreq(self) -> float:
        """The rate in Hz."""
        return float(self.info["sfreq"])

    @property
    def padded_lags(self) -> np.ndarray:
        """The lags with their margin, which `moments` covers."""
        return pad_lags(self.lags, self.n_margin)

    @property
    def bands(self) -> dict[str, int]:
        """How many inputs each stream has."""
        return count_bands(self.predictors)

    @property
    def level_rows(self) -> list[slice]:
        """For each stream, the inputs that tell how loud it is: its first continuous predictor."""
        rows, ordered = (
            predictor_rows(self.predictors),
            sorted(self.predictors, key=lambda p: p.is_events),
        )
        return [next(rows[s, p.name] for p in ordered if p.stream == s) for s in self.bands]

    @property
    def front_rows(self) -> np.ndarray:
        """The `level_rows` of all streams."""
        return np.r_[*self.level_rows]

    def front(self) -> Self:
        """Keep what a front end sees: each stream's first continuous predictor."""
        if len(self.predictors) == len(self.bands):
            return self
        pairs = zip(self.predictors, predictor_rows(self.predictors).values(), strict=True)
        inputs = [rows_of_copies(x, self.front_rows, self.n_copies) for x in self.inputs]
        return replace(
            self, predictors=[p for p, own in pairs if own in self.level_rows], inputs=inputs
        )

    def without(self, rows: slice) -> Self:
        """Leave out one predictor of one stream, by its `predictor_rows`."""
        pairs = zip(self.predictors, predictor_rows(self.predictors).values(), strict=True)
        inputs = [np.delete(x, rows, 0) for x in self.inputs]
        return replace(self, predictors=[p for p, own in pairs if own != rows], inputs=inputs)

    def check(self, fold: Fold, stops_early: bool) -> None:
        """Refuse a fold that leaves too little to train or stop on."""
        training = fold.before_stopping() if stops_early else fold
        uses = [("training", training.trains_on, 2 * len(self.lags))]
        uses += [("early stopping", fold.stops_on, 2)] * stops_early
        for use, chosen, needed in uses:
            count = sum(np.count_nonzero(weights) for _, weights in self.spans(chosen))
            if count < needed:
                raise ValueError(
                    f"Only {count / self.sfreq:.1f} s of stimulus are left for {use}, "
                    f"outside BAD spans and the first lags of each trial. {LEAK_REMEDY}"
                )

    def spans(self, chosen: Callable[[Piece], bool] = bool) -> list[Weighted]:
        """Give the inputs and weights of the chosen pieces, by default of all."""
        return [
            (own[:, piece.start : piece.stop], weights[piece.start : piece.stop])
            for inputs, weights, pieces in zip(self.inputs, self.weights, self.pieces, strict=True)
            for own in np.split(inputs, self.n_copies)
            for piece in filter(chosen, pieces)
        ]

    def features(self, transform: Transform, index: int) -> np.ndarray:
        """Transform a presentation's inputs; those of tied streams add up."""
        first, *others = map(transform, np.split(self.inputs[index], self.n_copies))
        return sum(others, first)

    def target(self, loss: str, index: int) -> np.ndarray:
        """Give a presentation's pooled target, shape (n_channels, n_times)."""
        return self.targets[loss][index]

    def moments(
        self, loss: str, transform: Transform, tag_of: Callable[[Piece], Tag | None]
    ) -> Iterator[tuple[Tag, Moments]]:
        """Collect lagged statistics of transformed inputs, for the pieces that get a tag."""

        def collect(index: int) -> list[tuple[Tag, Moments]]:
            if not (spans := self.tagged_spans(index, tag_of)):
                return []
            return self.span_moments(loss, index, spans, self.features(transform, index))

        for found in thread_map(collect, range(len(self.inputs))):
            yield from found

    def tagged_spans(
        self, index: int, tag_of: Callable[[Piece], Tag | None]
    ) -> list[tuple[Tag, slice]]:
        """Join a presentation's pieces that get the same tag, if any sample is usable."""
        runs = [(tag, list(run)) for tag, run in groupby(self.pieces[index], tag_of)]
        spans = [(tag, slice(run[0].start, run[-1].stop)) for tag, run in runs if tag]
        return [(tag, span) for tag, span in spans if self.weights[index][span].any()]

    def span_moments(
        self, loss: str, index: int, spans: Sequence[tuple[Tag, slice]], x: np.ndarray
    ) -> list[tuple[Tag, Moments]]:
        """Give the statistics of `tagged_spans`, from a presentation's features."""
        targets, weights, lags = self.targets[loss], self.weights[index], self.padded_lags
        factor = targets.factor  # in double precision for ridge, which may have no penalty
        y = targets.arrays[index]().astype(factor.dtype, copy=False)

        def collect(span: slice) -> Moments:
            moments = lagged_moments(x, y[:, span], lags, weights[span], span.start).scaled(factor)
            if index not in self.missing:
                return moments
            is_missing = np.zeros(y[:, span].shape, bool)
            for channel, mask in self.missing[index].items():
                is_missing[channel] = mask[span]
            products = sum_missing_products(x, lags, weights[span], is_missing, span.start)
            return replace(moments, missing=products)

        return [(tag, collect(span)) for tag, span in spans]

    def clear_missing(self, index: int, target: np.ndarray) -> np.ndarray:
        """Set the `missing` samples of a presentation's target to zero, in place."""
        for channel, mask in self.missing.get(index, {}).items():
            target[channel, mask] = 0
        return target

    def tied(self) -> Self:
        """Give the study of one talker, whose front end and response all streams share."""
        first, *others = ([p for p in self.predictors if p.stream == s] for s in self.bands)
        if len({tuple((p.name, p.n_rows) for p in own) for own in (first, *others)}) > 1:
            return self  # streams of different kinds have nothing in common
        return replace(self, predictors=first, n_copies=len(self.bands))

    def recordings(self, index: int, loss: str) -> Iterator[Weighted]:
        """Give a presentation's EEG in the least pooled form that this study has."""
        yield self.target(loss, index), self.weights[index]

    def reweighted(self, predictor: Transform) -> Self:
        """Pool again around a prediction, if this study has the single trials to do so."""
        return self

    def pooled(self) -> Study:
        """Let go of the single trials."""
        return Study(**{name: getattr(self, name) for name in Study.__dataclass_fields__})

    def surrogate(self, predictor: Transform, fractions: np.ndarray) -> Study:
        """Add a prediction to its residuals, each rotated by a fraction of its length."""
        scratch = Scratch(4 * len(self.volts) * sum(map(len, self.weights)) * len(self.targets))
        first, cut = max(self.padded_lags[-1], 0), min(self.padded_lags[0], 0)

        def rotate(values: np.ndarray, index: int) -> np.ndarray:
            inner = values[..., first : values.shape[-1] + cut]
            inner[:] = np.roll(inner, round(fractions[index] * inner.shape[-1]), -1)
            return values

        missing = {
            index: {channel: rotate(mask.copy(), index) for channel, mask in masks.items()}
            for index, masks in self.missing.items()
        }
        rotated = replace(self.pooled(), missing=missing)

        def make(index: int) -> list[Kept]:
            prediction = self.features(predictor, index)
            residuals = (self.target(loss, index) - prediction for loss in self.targets)
            sums = ((prediction + rotate(r, index)).astype(np.float32) for r in residuals)
            return [Kept(scratch, rotated.clear_missing(index, target)) for target in sums]

        made = zip(*thread_map(make, range(len(fractions))), strict=True)
        targets = {
            loss: Targets(kept, np.ones_like(own.factor))
            for (loss, own), kept in zip(self.targets.items(), made, strict=True)
        }
        weights = [rotate(own.copy(), index) for index, own in enumerate(self.weights)]
        return replace(rotated, targets=targets, weights=weights)

    def fingerprint(self) -> str:
        """Hash all the data that a fit depends on."""
        targets = [digest(kept()) for own in self.targets.values() for kept in own.arrays]
        pieces = [[(p.start, p.label, sorted(p.touches)) for p in own] for own in self.pieces]
        layout = self.info.to_json_dict(), self.predictors, self.lags, self.n_copies, self.n_margin
        arrays = [*map(digest, (*self.inputs, *self.weights, self.volts))]
        return joblib.hash((targets, pieces, layout, arrays, self.missing))
