"""The object that a live loop pushes its chunks to."""

from collections.abc import Mapping, Sequence

import mne
import numpy as np
from numpy.typing import ArrayLike

from ..._messages import check_choice, logger
from ..filters import LinearModel
from .engine import Engine
from .synchronizer import Synchronizer

_INPUT_TIMEOUT = 1.0  # seconds by which an input may lag before the probabilities decay
_LEAST_AUDIO_RATE = 1000.0


class LiveDecoder:
    """Tells who is attended now, from the EEG and speech so far.

    A fitted decoder's ``stream`` makes one. It decides four times a second, whatever the
    size of the chunks, and its memory does not grow.

    Parameters
    ----------
    model : object
        The decoder's ``linear_model()``.
    info : Info
        The channels and rate of the EEG.
    talkers : list of str
        The talkers' names.
    audio_sfreq : float | None
        The rate of the waveforms, or None for features at the EEG's rate.
    switch_interval : float
        The expected seconds between switches of attention.
    window : float | None
        Seconds of a sliding window, in place of the hidden Markov model.
    adapt : bool
        Whether to go on learning.
    subject : str | None
        The listener whose filters and ocular cleaning are used.

    Attributes
    ----------
    probabilities : dict of float
        The latest result of :meth:`push`.

    See Also
    --------
    track_attention : Replay recorded trials, and score the switches.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=8, kind="feature", rng=0)
    >>> live = dnn.CCADecoder().fit(trials[:5]).stream(trials.info, talkers=["anna", "ben"])
    >>> anna, ben = trials[5].get_features()[0].values()
    >>> live.push(trials[5].get_data()[0], {"anna": anna, "ben": ben})["anna"] > 0.5
    True
    """

    def __init__(
        self,
        model: LinearModel,
        info: mne.Info,
        talkers: Sequence[str],
        *,
        audio_sfreq: float | None = None,
        switch_interval: float = 60.0,
        window: float | None = None,
        adapt: bool = False,
        subject: str | None = None,
    ) -> None:
        if not isinstance(info, mne.Info):
            raise TypeError(f"Pass the EEG's Info, as in raw.info. Got {type(info).__name__}.")
        names = [talkers] if isinstance(talkers, str) else list(talkers)
        if len(set(names)) < max(len(names), 2):
            raise ValueError(f"talkers must be two or more different names, got {talkers!r}.")
        if audio_sfreq is not None and not _LEAST_AUDIO_RATE <= audio_sfreq <= 1e6:
            raise ValueError(
                f"audio_sfreq={audio_sfreq} is no rate of a waveform in Hz. Leave it out to "
                "push envelopes at the EEG's rate."
            )
        rate = float(audio_sfreq or info["sfreq"]), audio_sfreq is not None
        cleaning = model.get_cleaning(subject).restrict_to(info["ch_names"])
        if vars(cleaning) != vars(model.get_cleaning(subject)):
            logger.info(
                "info lacks the channels to re-reference and clean the EEG as in training, so "
                "it must be pushed with that reference and cleaning"
            )
        self._engine = Engine(
            model,
            model.filters_for(subject),
            info,
            [rate] * len(names),
            cleaning=cleaning,
            switch_interval=switch_interval,
            window=window,
            adapt=adapt,
        )
        self._synchronizer = Synchronizer(
            [self._engine.eeg, *self._engine.talkers],
            ["eeg_times", *(f"audio_times of {name!r}" for name in names)],
        )
        self._n_channels, self._adapts = info["nchan"], adapt
        self.probabilities = dict.fromkeys(names, 1 / len(names))

    def push(
        self,
        eeg: np.ndarray | None,
        talkers: Mapping[str, np.ndarray | None],
        *,
        eeg_times: ArrayLike | None = None,
        audio_times: ArrayLike | Mapping[str, ArrayLike] | None = None,
        attended: str | None = None,
    ) -> dict[str, float]:
        """Take the next chunks, and give the probability that each talker is attended.

        Parameters
        ----------
        eeg : array, shape (n_channels, n_times) | None
            The next samples in volts, of any number. NaN marks a lost sample, and gaps of up
            to 0.25 s are interpolated. None means that all were lost.
        talkers : dict of array
            Each talker's next samples, shape (n_samples,), or (n_bands, n_samples) for a
            feature. Chunks need not be equally long. A talker who is None or missing is silent.
        eeg_times : array, shape (n_times,) | float | None
            The time in seconds of each EEG sample, or of the chunk's first. Timestamps
            correct gaps, clock drift and jitter; pass them with every chunk or with none.
            Without them the inputs must start simultaneously, lose no samples and not drift.
        audio_times : array, shape (n_samples,) | float | dict | None
            The same for the talkers, on the clock of ``eeg_times``. A dict has an entry for
            each talker.
        attended : str | None
            Who is attended during this chunk, if known, for a stream that adapts.

        Returns
        -------
        probabilities : dict of float
            By talker; they add up to 1. They decay toward equal while an input is lost or late.
        """
        engine, names = self._engine, list(self.probabilities)
        if not isinstance(talkers, Mapping):
            raise TypeError(f"Give the talkers' chunks in a dict with the keys {names}.")
        for name in talkers.keys() - set(names):
            check_choice("talker", name, names)
        if attended is not None:
            check_choice("attended", attended, names)
            if not self._adapts:
                raise ValueError("attended= is for learning. Make the stream with adapt=True.")
        eeg = _chunk(eeg, self._n_channels, "The EEG")
        chunks = [None if eeg is None else eeg[engine.picks]] + [
            _chunk(talkers.get(name), inlet.n_rows, repr(name))
            for name, inlet in zip(names, engine.talkers, strict=True)
        ]
        talker_times = [
            audio_times.get(name) if isinstance(audio_times, Mapping) else audio_times
            for name in names
        ]
        self._synchronizer.append(chunks, [eeg_times, *talker_times])
        label = None if attended is None else np.eye(len(names))[names.index(attended)]
        for _ in engine.steps(label):
            pass
        n_late_steps = int(max(self._synchronizer.lag - _INPUT_TIMEOUT, 0) / engine.step_seconds)
        probabilities = engine.tracker.forecast(n_late_steps)
        self.probabilities = dict(zip(names, probabilities.tolist(), strict=True))
        return dict(self.probabilities)

    def __repr__(self) -> str:
        seconds = self._engine.eeg.n_pushed / self._engine.eeg.rate
        shares = ", ".join(f"{name} {p:.2f}" for name, p in self.probabilities.items())
        return f"<LiveDecoder | after {seconds:.1f} s: {shares}>"


def _chunk(values: np.ndarray | None, n_rows: int, what: str) -> np.ndarray | None:
    """Check and copy a chunk, with NaN for all that is not finite."""
    if values is None:
        return None
    chunk = np.array(values, float, ndmin=2)
    if not chunk.size:
        return np.empty((n_rows, 0))
    if n_rows == 1 and chunk.shape[1:] == (1,):
        chunk = chunk.T
    if chunk.ndim != 2 or len(chunk) != n_rows:
        raise ValueError(
            f"{what} came in shape {np.shape(values)}, but ({n_rows}, n_samples) was expected. "
            "Put time last."
        )
    chunk[np.isinf(chunk)] = np.nan
    return chunk
