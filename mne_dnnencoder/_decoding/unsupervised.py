"""A decoder that is trained without knowing who was attended."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import mne
import numpy as np
from sklearn.base import clone

from .._model_selection.stimulus_time import HoldOut
from .._numerics.threads import single_blas_thread
from .._stimuli.extraction import extract
from .._trials.trial import Trial
from .._trials.trials import Trials, as_trials, from_records
from .._trials.types import Data, Streams
from .base import get_decoder, reach
from .canonical import Layout
from .cca import CCADecoder
from .cells import Batch
from .contests import contests
from .decisions import check_windows
from .decoder import AttentionDecoder
from .filters import LinearModel
from .labelling import Segment, check_identifiable, score_segments
from .linear import LinearDecoder
from .live.decoder import LiveDecoder
from .references import clean_references
from .signals import EEG, or_one
from .training_overlap import compute_eeg_fingerprints, compute_trial_digests
from .updating import Updating

_FEWEST_SEGMENTS = 3


class UnsupervisedDecoder(LinearDecoder):
    """Train a decoder without knowing which talker was attended.

    The EEG follows the attended talker more than the others. So a decoder of all talkers
    together already leans the right way. Its decisions label each segment, a better decoder
    is fitted to those labels, and so on. No segment is labelled by a model that has seen
    it, as it would keep its first label.

    Parameters
    ----------
    decoder : AttentionDecoder | CCADecoder | str | None
        The decoder that is trained, or its name. By default least squares.
    segment : float
        The seconds over which attention is taken to stay with one talker.
    max_folds : int | None
        Evaluations leave a listener's trials out in at most so many groups, since each
        fold finds its labels anew. None leaves them out one at a time.
    level_exponent : float | None
        The response to a talker is taken to grow as ``level ** level_exponent``, where the level
        is the SD of the envelope. Use 1 if the masker may be the louder talker, and 0 if it is
        not, or if the streams' gains are arbitrary. With None, it is an error if the labels
        depend on this choice.

    Attributes
    ----------
    decoder_ : AttentionDecoder | CCADecoder
        The decoder, fitted to the labels that were found.
    attention_ : list of dict
        Those labels: for each trial, the talker attended from each time in seconds.

    See Also
    --------
    evaluate_attention : Score it against the true labels, which it does not train on.

    Notes
    -----
    Each listener is labelled separately, and needs 15 minutes or more. A larger response to
    a louder talker can be due to level or to attention; see ``level_exponent``.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=8, kind="feature", rng=0)
    >>> dnn.UnsupervisedDecoder(dnn.AttentionDecoder()).fit(trials).attention_[0]
    {0.0: 'attended'}
    """

    def __init__(
        self,
        decoder: AttentionDecoder | CCADecoder | str | None = None,
        *,
        segment: float = 60.0,
        max_folds: int | None = 10,
        level_exponent: float | None = None,
    ) -> None:
        self.decoder = decoder
        self.segment = segment
        self.max_folds = max_folds
        self.level_exponent = level_exponent

    @property
    def target(self) -> str:  # type: ignore[override]
        """The attended stream, against which the decoder is scored."""
        return self._template.target

    @property
    def hold_out(self) -> HoldOut:  # type: ignore[override]
        """The talkers whose audio is kept out of training."""
        return self._template.hold_out

    @property
    def margin(self) -> float:  # type: ignore[override]
        """Seconds of speech that a sample depends on."""
        return reach(self._template)[0]

    @property
    def borrows(self) -> bool:  # type: ignore[override]
        """Whether the other listeners' data are used."""
        return self._template.borrows

    @property
    def patterns_(self) -> mne.Evoked | list[mne.Evoked]:
        """The patterns of ``decoder_``."""
        return self.decoder_.patterns_

    def fit(self, trials: Data, stimulus: Streams | None = None) -> Self:
        """Find who was attended, and fit the decoder to that.

        Parameters
        ----------
        trials : Trials | Raw | Epochs | list
            The data, with two or more talkers. Their names and order do not matter.
        stimulus : dict | list of dict | None
            The streams, where ``trials`` is not Trials.

        Returns
        -------
        self : UnsupervisedDecoder
            The fitted decoder.
        """
        trials = as_trials(trials, stimulus)
        self.check(trials)
        blind, names = _blind(trials)
        # With the names gone, a looped masker can no longer be told from the others.
        decoder = clone(self._template).set_params(hold_out=None if self.hold_out is None else ())
        plan = decoder.plan(blind)
        n_components = getattr(decoder, "n_components", np.inf)
        found: list[dict[float, int]] = [{} for _ in names]
        with mne.use_log_level(decoder.verbose):
            eeg = plan.prepare(blind)
            references = clean_references(blind.records, blind.streams, plan.band)
        talkers = [np.array(list(own.values())) for own in references]
        levels = np.array([windows.levels for (windows,) in contests(blind, None, [None])])
        for subject in trials.subjects:
            segments = self._segments(eeg, subject, plan.layout)
            segment_levels = levels[[index for index, _, _ in segments]]
            segment_levels /= or_one(segment_levels.max(1, keepdims=True))
            gains = or_one(segment_levels) ** (self.level_exponent or 0)
            with single_blas_thread():  # many small products
                scores = score_segments(eeg, talkers, segments, gains, plan.layout, n_components)
            if self.level_exponent is None:
                check_identifiable(scores, segment_levels, subject)
            labels = scores.argmax(1).tolist()
            for (index, start, _), label in zip(segments, labels, strict=True):
                if [label] != list(found[index].values())[-1:]:
                    found[index][start / plan.band.sfreq if found[index] else 0.0] = label
        records = [
            replace(record, attention=tuple((t, blind.streams[i]) for t, i in own.items()))
            for record, own in zip(blind.records, found, strict=True)
            if own
        ]
        self.decoder_ = decoder.fit(from_records(records))
        self.attention_ = [
            {seconds: own_names[index] for seconds, index in own.items()}
            for own, own_names in zip(found, names, strict=True)
        ]
        self.info_, self.lags_ = self.decoder_.info_, self.decoder_.lags_
        self.trained_on_ = compute_trial_digests(trials)
        self.eeg_fingerprints_ = self.decoder_.eeg_fingerprints_
        self.updates_: dict[str | None, Updating] = {}
        return self

    def partial_fit(self, trials: Data, stimulus: Streams | None = None) -> Self:
        """Go on adapting to later trials, again without labels.

        Each segment is labelled by the decoder so far, which then learns from it. What
        lies a quarter of an hour back counts about a third.

        Parameters
        ----------
        trials : Trials | Raw | Epochs | list
            The data, in the order in which they were recorded.
        stimulus : dict | list of dict | None
            The streams, where ``trials`` is not Trials.

        Returns
        -------
        self : UnsupervisedDecoder
            The adapted decoder, or a fitted one if this is the first call.
        """
        trials = as_trials(trials, stimulus)
        if not self.__sklearn_is_fitted__():
            return self.fit(trials)
        if (fitted := self.as_fitted()) is not self:
            fitted.partial_fit(trials)
            return self
        check_windows(trials, [None])
        model, updates = self.linear_model(), dict(self.updates_)
        references = clean_references(trials.records, trials.streams, model.band)
        model.check_features(len(references[0][trials.streams[0]]))
        eeg = model.prepare(trials)
        for trial, own in zip(eeg, references, strict=True):
            who = trial.record.subject if trial.record.subject in model.filters else None
            filters, talkers = model.filters[who], np.array(list(own.values()))
            state = updates.get(who) or Updating(filters, trial.sfreq, filters)
            layout = Layout(*filters.layout)
            for _, start, stop in self._cut(0, trial, layout):
                spans = np.array([[start, stop]]) / trial.sfreq
                scores = state.filters.scores(trial, [list(talkers)], [(spans, True)])[0][0]
                attention = np.arange(len(talkers)) == np.nan_to_num(scores, nan=-2).argmax()
                batch = Batch([(0, start, stop)], int(np.abs(layout.reached).max()) + 1)
                mask = batch.mask([trial.usable(layout.reached)])
                data, speech = (batch.of([x].__getitem__) for x in (trial.data(), talkers))
                state = state.after(data, speech, attention[:, None] * np.ones(len(mask)), mask)
            updates[who] = state
        self.updates_ = updates
        self.trained_on_ = [*self.trained_on_, *compute_trial_digests(trials)]
        self.eeg_fingerprints_ = [*self.eeg_fingerprints_, *compute_eeg_fingerprints(eeg)]
        return self

    def stream(
        self, info: mne.Info, talkers: Sequence[str], *, adapt: bool | None = None, **options: Any
    ) -> LiveDecoder:
        """Decode live, and go on adapting to what is pushed.

        Parameters
        ----------
        info : Info
            The channels and rate of the EEG that will be pushed.
        talkers : list of str
            Names for two or more talkers.
        adapt : bool | None
            Whether to go on learning, which is the default.
        **options
            The others of :meth:`AttentionDecoder.stream`.

        Returns
        -------
        live : LiveDecoder
            Call its ``push`` with each chunk.
        """
        return super().stream(info, talkers, adapt=adapt is None or adapt, **options)

    def check(self, trials: Trials) -> None:
        """Refuse parameters that do not suit the trials, before any long work.

        Parameters
        ----------
        trials : Trials
            The data that the decoder is about to be fitted on.
        """
        check_windows(trials, [None])
        if not self.segment >= 5:
            raise ValueError(f"segment must be 5 s or more, got {self.segment}.")
        exponent = self.level_exponent
        if exponent is not None and not (isinstance(exponent, Real) and 0 <= exponent <= 1):
            raise ValueError(f"level_exponent must be None or between 0 and 1, got {exponent!r}.")
        first = ((0.0, trials.streams[0]),)
        self._template.check(from_records([replace(r, attention=first) for r in trials.records]))

    def linear_model(self) -> LinearModel:
        """Give the fitted filters, from which all decisions are made.

        Returns
        -------
        model : object
            That of ``decoder_``, with the filters as :meth:`partial_fit` left them.
        """
        fitted = self._fitted()
        model = fitted.decoder_.linear_model()
        adapted = {who: state.filters for who, state in fitted.updates_.items()}
        return replace(model, filters=dict(model.filters) | adapted)

    def __sklearn_is_fitted__(self) -> bool:
        return "updates_" in vars(self)

    @property
    def _template(self) -> AttentionDecoder | CCADecoder:
        decoder = AttentionDecoder() if self.decoder is None else get_decoder(self.decoder)
        if not isinstance(decoder, AttentionDecoder | CCADecoder):
            raise TypeError(
                "UnsupervisedDecoder trains an AttentionDecoder or a CCADecoder, got "
                f"{type(decoder).__name__}."
            )
        return decoder

    def _cut(self, index: int, trial: EEG, layout: Layout) -> list[Segment]:
        """Cut a trial into equal segments, and keep those with usable EEG."""
        usable = trial.usable(layout.reached)
        count = max(round(len(usable) / trial.sfreq / self.segment), 1)
        bounds = np.linspace(0, len(usable), count + 1).round().astype(int).tolist()
        return [(index, a, b) for a, b in pairwise(bounds) if usable[a:b].any()]

    def _segments(self, eeg: Sequence[EEG], subject: str, layout: Layout) -> list[Segment]:
        own = (pair for pair in enumerate(eeg) if pair[1].record.subject == subject)
        segments = [segment for pair in own for segment in self._cut(*pair, layout)]
        if len(segments) < _FEWEST_SEGMENTS:
            raise ValueError(
                f"sub-{subject} has {len(segments)} segment(s) of about {self.segment:g} s, too "
                "few to label each other. Give more data, or a shorter segment."
            )
        return segments


def _blind(trials: Trials) -> tuple[Trials, list[list[str]]]:
    """Rename each trial's talkers in an order that depends on their signals alone."""

    def ordered(record: Trial) -> list[str]:
        n_times = round(64 * record.n_times / record.sfreq)
        ramp = np.arange(n_times)
        envelopes = {k: extract(v, "envelope", 64.0, n_times) for k, v in record.streams.items()}
        return sorted(envelopes, key=lambda name: float((envelopes[name] @ ramp).sum()))

    names = [ordered(record) for record in trials.records]
    records = [
        replace(
            record,
            streams={f"talker {n + 1}": record.streams[name] for n, name in enumerate(own)},
            attention=((0.0, "talker 1"),),
        )
        for record, own in zip(trials.records, names, strict=True)
    ]
    return from_records(records), names
