"""Ask any decoder for its scores, with nothing but the signals to go by."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from .._stimuli.events import StimulusEvents
from .._stimuli.extraction import extract
from .._stimuli.sources import Source
from .._stimuli.stimulus import Stimulus
from .._stimuli.talkers import main_source, source_of
from .._trials.trial import Recording, Trial
from .._trials.trials import from_records
from .contests import Contest

if TYPE_CHECKING:
    from .base import BaseDecoder


@dataclass(frozen=True)
class _Played(Source):
    """Audio as it was played, read on demand."""

    reader: Callable[[int, int], np.ndarray] = field(compare=False, repr=False, kw_only=True)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.reader(start, stop)


def as_heard(talker: Stimulus, seconds: float) -> Stimulus:
    """Keep a trial's signals, without the file, name, channel or timing that they came from."""
    clock = 1 + talker.drift
    steady = replace(talker, delay=talker.delay / clock, drift=0.0)
    sources = talker.sources and {
        name: _events(part, steady)
        if isinstance(part, StimulusEvents)
        else _signal(part, seconds / clock)
        for name in talker.sources
        for part in [source_of(steady, name)]
    }
    main = _signal(main_source(steady), seconds / clock)
    return replace(main, drift=talker.drift, sources=sources, source_name=talker.source_name)


def _signal(stimulus: Stimulus, seconds: float) -> Stimulus:
    rate = stimulus.rate
    n_samples = math.ceil(seconds * rate - 1e-6)
    if not stimulus.is_audio:
        return Stimulus(extract(stimulus, "envelope", rate, n_samples), sfreq=rate, kind="feature")
    key = hashlib.sha256(repr((stimulus.key, n_samples)).encode()).hexdigest()
    source = _Played((key,), "the talker", 1, n_samples, reader=stimulus.read)
    return Stimulus(source, sfreq=rate, kind="audio")


def _events(events: StimulusEvents, talker: Stimulus) -> StimulusEvents:
    """Keep the events that were played, timed from the trial's onset."""
    onsets = events.onsets - (talker.start or 0.0) + talker.delay
    limits = max(talker.delay, 0), talker.end
    first, last = np.clip([onsets, onsets + events.durations], *limits)
    heard = last > first if events.shape == "step" else (onsets == first) & (onsets < talker.end)
    labels = [label for label, kept in zip(events.labels, heard, strict=True) if kept]
    options = {"labels": labels, "values": events.heights[heard], "shape": events.shape}
    return StimulusEvents(first[heard], (last - first)[heard], **options)  # type: ignore[arg-type]


def shuffled_orders(
    contests: Sequence[Contest], n_streams: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the stream at each position, for each trial.

    The attended talker takes each position equally often.
    """
    orders = np.array([rng.permutation(n_streams) for _ in contests])
    positions = (rng.permutation(len(contests)) + rng.integers(n_streams)) % n_streams
    for order, position, contest in zip(orders, positions, contests, strict=True):
        attended = contest.attended[0] if len(contest.attended) else 0
        order[:] = np.roll(order, position - order.tolist().index(attended))
    return orders


def anonymous(record: Trial, talkers: Sequence[Stimulus]) -> Trial:
    """Give a trial that holds only its listener, its EEG and numbered talkers."""
    seconds = record.n_times / record.sfreq
    return replace(
        record,
        label=f"a trial of sub-{record.subject}",
        onset=0.0,
        streams={f"talker {n + 1}": as_heard(one, seconds) for n, one in enumerate(talkers)},
        recording=Recording(record.recording.info, ocular=record.recording.ocular),
        history=tuple(
            replace(step, findings={key: [] for key in step.findings}) for step in record.history
        ),
        placement=None,
        attention=(),
    )


def blind_scores(
    decoder: BaseDecoder,
    records: Sequence[Trial],
    names: Sequence[str],
    contests: Sequence[Sequence[Contest]],
    orders: np.ndarray,
) -> list[list[np.ndarray]]:
    """Give, for each trial and contest, the scores (n_streams, n_windows) by ``names``."""
    hidden = [
        anonymous(record, [record.streams[names[index]] for index in order])
        for record, order in zip(records, orders, strict=True)
    ]
    by_contest = [ask(decoder, hidden, own) for own in zip(*contests, strict=True)]
    return [
        [scores[index][np.argsort(order)] for scores in by_contest]
        for index, order in enumerate(orders)
    ]


def ask(
    decoder: BaseDecoder, records: Sequence[Trial], contests: Sequence[Contest]
) -> list[np.ndarray]:
    """Give each trial's checked scores. The decoder always gets a window in seconds."""
    scores = [np.full(contest.candidates.shape, np.nan) for contest in contests]
    by_window: dict[float, list[int]] = {}
    for index, contest in enumerate(contests):
        if contest.candidates.any():
            by_window.setdefault(float(contest.window or contest.spans[0, 1]), []).append(index)
    step = contests[0].step
    for window, indices in by_window.items():
        trials = from_records(
            [
                replace(records[i], masked=np.vstack([records[i].masked, contests[i].masked]))
                for i in indices
            ]
        )
        if step is None:
            given = decoder.decision_function(trials, window=window)
        else:
            given = decoder.slide(trials, window=window, step=step)
        for index, values in zip(indices, one_for_each(decoder, given, len(indices)), strict=True):
            scores[index] = checked_scores(decoder, values, scores[index].shape)
    return scores


def one_for_each(decoder: object, given: Sequence[np.ndarray], n_trials: int) -> list[np.ndarray]:
    """Refuse anything but one array of scores for each trial."""
    listed = list(given) if np.iterable(given) else []
    if len(listed) != n_trials:
        raise ValueError(
            f"{type(decoder).__name__}.decision_function must give an array for each of the "
            f"{n_trials} trial(s), but gave {len(listed)}."
        )
    return listed


def checked_scores(decoder: object, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Refuse scores of another shape; rounding may add or lose the last window."""
    values = np.asarray(values, float)
    if values.ndim != 2 or len(values) != shape[0] or abs(values.shape[1] - shape[1]) > 1:
        raise ValueError(
            f"{type(decoder).__name__}.decision_function gave shape {values.shape} for a trial, "
            f"but (n_streams, n_windows) = {shape} was expected. Windows follow each other "
            "from the trial's start, and masked ones count too."
        )
    padded = np.pad(values, [(0, 0), (0, 1)], constant_values=np.nan)[:, : shape[1]]
    return padded.clip(-1e150, 1e150)  # infinite log-probabilities can then be averaged
