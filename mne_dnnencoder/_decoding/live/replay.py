"""Run a recorded trial through the live decoder."""

from collections.abc import Sequence

import numpy as np

from ..._stimuli.extraction import extract
from ..._stimuli.talkers import source_names
from ..._trials.trial import Trial
from ..filters import LinearModel
from .causal import RunningMean, step_size
from .engine import Engine
from .tracker import make_tracker

_PIECE_SECONDS = 30  # of audio that is read at a time
_JOIN_MARGIN = 0.25  # seconds dropped to each side of a join, so that it is not interpolated
_SCORE_STRENGTH = 0.4  # what the attended talker is expected to gain, in SDs of a 1 s score
_SCORE_SECONDS = 30.0


def replay(
    record: Trial,
    names: Sequence[str],
    models: Sequence[tuple[float, LinearModel]],
    subject: str | None,
    *,
    switch_interval: float,
    window: float | None,
    adapt: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the time of each step, and the probabilities (n_talkers, n_steps).

    Each of ``models`` takes over at its time in seconds.
    """
    info, talkers = record.recording.info, [record.streams[name] for name in names]
    (_, model), *later = models
    # A talker's named sources do not come from the audio, so they are pushed ready-made.
    by_audio = [
        one.is_audio and not any(name in model.band.predictors for name in source_names(one))
        for one in talkers
    ]
    rates = [
        (one.played_rate if a else record.sfreq, a)
        for one, a in zip(talkers, by_audio, strict=True)
    ]
    engine = Engine(
        model,
        model.filters_for(subject),
        info,
        rates,
        cleaning=model.get_cleaning(subject).adapt_to(record),
        switch_interval=switch_interval,
        window=window,
        adapt=adapt,
    )
    lost = ~record.visible()
    margin = round(_JOIN_MARGIN * record.sfreq)
    for join in record.joins:
        lost[max(join - margin, 0) : join + margin] = True
    engine.eeg.append(np.where(lost, np.nan, record.load(info["ch_names"])[engine.picks]))
    for talker, inlet, is_audio in zip(talkers, engine.talkers, by_audio, strict=True):
        if not is_audio:
            values = extract(talker, model.band.feature, record.sfreq, record.n_times)
            model.check_features(model.n_features * len(values) // inlet.n_rows)
            inlet.append(values)
    times, found, seconds = [], [], record.n_times / record.sfreq
    step = step_size(model.band.sfreq) / model.band.sfreq
    for end in np.append(np.arange(_PIECE_SECONDS, seconds, _PIECE_SECONDS), seconds):
        for talker, inlet, is_audio in zip(talkers, engine.talkers, by_audio, strict=True):
            if is_audio:
                inlet.append(talker.read(inlet.n_pushed, round(end * inlet.rate)))
        for probabilities in engine.steps():
            times.append(engine.eeg.due(engine.n_steps - 1) / record.sfreq)
            found.append(probabilities)
            while later and later[0][0] <= engine.n_steps * step:
                engine.start_from(later.pop(0)[1].filters_for(subject))
    return np.array(times), np.reshape(found, (-1, len(names))).T


def follow_scores(
    scores: np.ndarray, step: float, *, switch_interval: float, window: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Do the same with any decoder's scores of short windows, shape (n_talkers, n_steps)."""
    tracker = make_tracker(len(scores), _SCORE_STRENGTH, 1, step, switch_interval, window)
    power, found = RunningMean(_SCORE_SECONDS / step), []
    for column in scores.T:
        known, gaps = np.isfinite(column), np.zeros(len(column))
        if known.sum() > 1 and np.ptp(column[known]):
            # A score's zero may mean nothing, so only the gaps between talkers are evidence.
            gaps[known] = column[known] - column[known].mean()
            gaps /= np.sqrt(power.update(gaps @ gaps / (known.sum() - 1)))
            gaps[known] += _SCORE_STRENGTH / known.sum()
        found.append(tracker.update(gaps, known * float(gaps.any())))
    return step * np.arange(1, len(found) + 1), np.reshape(found, (-1, len(scores))).T
