"""The response function that a model has at each moment of a stimulus."""

from typing import Any

import mne
import numpy as np
import pandas as pd

from .._encoding.lagged import model_inputs
from .._stimuli.stimulus import as_stimulus, check_streams
from .._trials.channels import pick_info
from .._trials.trials import Trials
from .._trials.types import Streams
from .probing import memory_samples
from .protocol import Ensemble, Probed, as_ensemble

_NUDGE = 0.003  # in SDs: small against the curves, large against rounding
_MOST_BYTES = 2e9


def dynamic_response(
    model: Probed,
    stimulus: Streams | Trials,
    *,
    step: float = 0.02,
    picks: str | list[str] | None = None,
) -> dict[str, mne.Epochs]:
    """Follow how the TRF changes from moment to moment of real speech.

    At each moment, this is what a slightly louder sample would add to the EEG at each
    lag. A linear model gives its ``coef_`` at every moment. A model that adapts responds
    most at onsets after a pause.

    Parameters
    ----------
    model : encoder | CrossValidation | list | dict
        A fitted encoder, or several whose responses are averaged.
    stimulus : dict | Trials
        The streams by name, as for ``predict``, or one trial.
    step : float
        Seconds between moments, rounded to at least one sample.
    picks : str | list of str | None
        The channels or channel types to keep. By default all.

    Returns
    -------
    epochs : dict of Epochs
        By stream, an epoch over the lags for each moment, in volts per unit of feature.
        Several bands move together, in proportion to their SDs. The metadata hold each
        moment's ``time`` in seconds and the stream's ``level``. Moments whose lags leave
        the stimulus are left out.

    See Also
    --------
    viz.plot_dynamic_response : Draws one channel under the speech.
    click_response_by_level : The same question, on steady backgrounds.

    References
    ----------
    Keshishian et al. (2020), eLife 9, read networks for auditory cortex in this way.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=4, kind="feature", rng=0)
    >>> local = dnn.dynamic_response(dnn.EncoderTRF().fit(trials), trials[0], step=0.5)
    >>> in_loud_speech = local["attended"]["level > level.median()"].average()
    """
    ensemble = as_ensemble(model)
    sfreq, lags = ensemble.info["sfreq"], ensemble.lags
    if not 0 < step < np.inf:
        raise ValueError(f"step must be a positive number of seconds, got {step!r}.")
    info = pick_info(ensemble.info, "all" if picks is None else picks)
    channels = [ensemble.info["ch_names"].index(name) for name in info["ch_names"]]
    inputs = _inputs(ensemble, stimulus)
    # Resampling rings below silence, where a compressive model would seem not to respond.
    inputs = np.where(ensemble.percentiles[:, :1] == 0, inputs.clip(0), inputs)
    hop = max(round(step * sfreq), 1)
    moments = np.arange(max(-lags[0], 0), inputs.shape[1] - max(lags[-1], 0), hop)
    if not moments.size:
        raise ValueError("The stimulus is shorter than the model's lags. Give a longer one.")
    if (size := 8 * moments.size * len(channels) * len(lags) * len(ensemble.streams)) > _MOST_BYTES:
        raise ValueError(
            f"The responses would take {size / 1e9:.1f} GB. Choose channels with picks, raise "
            "step, or give a shorter stimulus."
        )
    events = np.column_stack([moments, np.zeros_like(moments), np.ones_like(moments)])
    return {
        stream: mne.EpochsArray(
            _slopes(ensemble.of(stream), inputs, stream, moments, hop, channels),
            info,
            events,
            tmin=lags[0] / sfreq,
            event_id={stream: 1},
            metadata=pd.DataFrame(
                {"time": moments / sfreq, "level": inputs[ensemble.rows[stream], moments].mean(0)}
            ),
            proj=False,  # the training data were already projected
            verbose="error",
        )
        for stream in ensemble.streams
    }


def _inputs(ensemble: Ensemble, stimulus: Any) -> np.ndarray:
    sfreq = ensemble.info["sfreq"]
    if isinstance(stimulus, Trials):
        if len(stimulus) > 1:
            raise ValueError(f"Pass one trial, as in trials[0]. Got {len(stimulus)}.")
        (record,) = stimulus.records
        streams, seconds = record.streams, record.n_times / record.sfreq
    else:
        check_streams(stimulus)
        streams = {name: as_stimulus(source, sfreq) for name, source in stimulus.items()}
        seconds = min(one.end for one in streams.values())
    return model_inputs(ensemble.members[0], streams, round(seconds * sfreq))


def _slopes(
    ensemble: Ensemble,
    inputs: np.ndarray,
    stream: str,
    moments: np.ndarray,
    hop: int,
    channels: list[int],
) -> np.ndarray:
    """Nudge at once all the moments that are too far apart to affect each other."""
    rows, lags = ensemble.rows[stream], ensemble.lags
    nudge = _NUDGE * ensemble.sd[rows, None]
    n_passes = -(-(len(lags) + memory_samples(ensemble) + max(-lags[0], 0)) // hop)
    baseline = ensemble.respond(inputs)[channels]
    slopes = np.empty((len(moments), len(channels), len(lags)))
    for first in range(min(n_passes, len(moments))):
        chosen, nudged = moments[first::n_passes], inputs.astype(float)
        nudged[rows, chosen] += nudge
        change = ensemble.respond(nudged)[channels] - baseline
        slopes[first::n_passes] = change[:, chosen[:, None] + lags].swapaxes(0, 1) / nudge.mean()
    return slopes
