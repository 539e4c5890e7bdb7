"""Pass one listener's trials through everyone's readout, without pooling them first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._model_selection.masks import usable
from .._model_selection.stimulus_time import presentation_key
from .._numerics.covariance import (
    Moments,
    lagged_moments,
    sum_missing_products,
    sum_moments,
    summed_products,
)
from .._numerics.log_cosh import log_cosh_factor, log_cosh_slope
from .._numerics.threads import thread_map
from .._trials.scratch import Kept, Scratch
from .._trials.trial import Trial
from .._trials.trials import Trials
from .channels import make_encoder_info, mark_good_channels
from .lagged import LaggedEncoder
from .pooling import RecordedStudy, usable_residuals
from .scaling import Scaler, fit_scaler
from .shared_readout import SharedReadout


class _Speech(NamedTuple):
    """What all trials of a presentation share."""

    regressors: Kept
    mask: np.ndarray  # the samples that any of the trials can use
    moments: Moments  # of the regressors on those


@dataclass(frozen=True, eq=False)
class ListenerFitter:
    """Fits any part of a study's trials. The work on their speech is done once for all."""

    shared: SharedReadout
    speech: Mapping[object, _Speech]  # by presentation
    scaler: Scaler
    padded_lags: np.ndarray

    def fit(self, trials: Trials) -> LaggedEncoder:
        """Give the model of some trials, in their own good channels."""
        info, scaler = make_encoder_info(trials), self.scaler
        if info["ch_names"] != scaler.ch_names:
            scaler = fit_scaler(trials.records, info, scaler.by_block)
        moments = self._moments(trials.records, scaler)
        model = self.shared.fit(moments, info, scaler.volts([trials.records]))
        heard = {name for record in trials.records for name in record.heard}
        model.unheard_ = tuple(name for name in trials.streams if name not in heard)
        return model

    def _moments(self, records: Sequence[Trial], scaler: Scaler) -> Moments:
        loss, lags = self.shared.model.loss, self.padded_lags
        parts, (sums, squares, n_samples) = [], np.zeros((3, len(scaler.ch_names)))

        def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for record in records:
                speech, mask = self.speech[presentation_key(record)], usable(record, lags)
                x, is_whole = speech.regressors(), np.array_equal(mask, speech.mask)
                moments = speech.moments if is_whole else _own_moments(x, lags, mask)
                (is_good,) = mark_good_channels([record], scaler.ch_names)
                n_samples[is_good] += moments.weight
                if not is_good.all():
                    is_missing = np.outer(~is_good, mask)
                    missing = sum_missing_products(x, lags, mask, is_missing)
                    moments = replace(moments, missing=missing)
                parts.append(moments)
                y = np.empty((len(sums), record.n_times), np.float32)
                for rows, residual in usable_residuals(scaler, record, lags):
                    if loss == "squared":
                        y[rows] = residual
                    else:
                        log_cosh_slope(residual, out=y[rows])
                        squares[rows] += np.vecdot(y[rows], y[rows])
                    sums[rows] += np.einsum("ct->c", y[rows])
                yield x, y

        cross = summed_products(pairs(), lags).astype(float)
        total = sum_moments(parts)
        if total.weight < 2 * len(self.shared.model.lags_):
            raise ValueError(
                f"Only {total.weight / records[0].sfreq:.1f} s are left for training, outside "
                "BAD spans and the first lags of each trial. Leave these trials out."
            )
        factor = log_cosh_factor(squares, n_samples)  # 1 for squared error
        return replace(total, cross=cross * factor, y_sum=sums * factor)


def listener_fitter(shared: SharedReadout, study: RecordedStudy) -> ListenerFitter:
    """Pass the speech of a study through the front end."""
    n_rows = len(shared.regressors(study.inputs[0][:, :2]))
    scratch = Scratch(4 * n_rows * sum(map(len, study.weights)))

    def prepare(index: int) -> tuple[object, _Speech]:
        x, mask = (
            shared.regressors(study.inputs[index]).astype(np.float32),
            study.weights[index] > 0,
        )
        speech = _Speech(Kept(scratch, x), mask, _own_moments(x, study.padded_lags, mask))
        return presentation_key(study.members[index][0]), speech

    speech = dict(thread_map(prepare, range(len(study.inputs))))
    return ListenerFitter(shared, speech, study.scaler, study.padded_lags)


def _own_moments(x: np.ndarray, lags: np.ndarray, mask: np.ndarray) -> Moments:
    return lagged_moments(x.astype(float), x[:0].astype(float), lags, mask)
