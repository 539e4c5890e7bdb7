"""A finished cross-validation, and reading saved encoders."""

from dataclasses import dataclass
from typing import Any

import mne
import numpy as np
import pandas as pd

from .._encoding.base import BaseEncoder
from .._encoding.dnn import EncoderDNN
from .._encoding.trf import EncoderTRF
from .._estimator import estimator_state, restore_estimator
from .._messages import counted
from .._model_selection.matching import signature
from .._model_selection.partition import Span
from .._numerics.signals import true_runs
from .._numerics.threads import thread_map
from .._storage import PathLike, read_file, write_file
from .._trials.trial import Trial
from .._trials.trials import Trials
from .held_out import held_out_spans

_CLASSES = (EncoderDNN, EncoderTRF)
_SCORE_COLUMNS = ("model", "subject", "fold", "channel", "r")


@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidation:
    """An encoder's held-out scores and models, from :func:`cross_validate_encoder`.

    Wherever a model is taken, this stands for the mean over its folds and repeats.

    Attributes
    ----------
    scores : DataFrame
        Held-out ``r`` by ``model`` ("network", "ridge", "control", or the name of your
        own class), ``subject``, ``fold`` and ``channel``, with the listeners' metadata.
    fold_models : list of list of encoder
        For each fold, the model of each repeat.
    ridge : CrossValidation | None
        The ridge baseline on the same folds, unless the encoder is ridge itself.
    control : CrossValidation | None
        The same encoder on misaligned EEG, if it was asked for.
    estimator : encoder
        The unfitted encoder.
    info : Info
        The scored channels.
    test_spans : list of list of tuple
        For each trial, the (start, stop, fold) of its tested samples.
    settings : dict
        The ``split``, the ``seed``, and a control's ``misalignment``.
    """

    estimator: BaseEncoder
    fold_models: list[list[BaseEncoder]]
    scores: pd.DataFrame
    info: mne.Info
    test_spans: list[list[Span]]
    marks: np.ndarray  # by which the trials are known again: their stimuli,
    eeg_marks: np.ndarray | None = None  # and in a file also their EEG
    settings: dict[str, Any]
    trials: Trials | None = None
    ridge: CrossValidation | None = None
    control: CrossValidation | None = None

    @property
    def models(self) -> list[BaseEncoder]:
        """All fitted models, fold by fold."""
        return [model for repeats in self.fold_models for model in repeats]

    def own_trials(self, trials: Trials | None = None) -> Trials:
        """Check that trials are those that were cross-validated.

        Parameters
        ----------
        trials : Trials | None
            Needed only for a result that was read from a file.

        Returns
        -------
        trials : Trials
            The same trials.
        """
        if trials is None or trials is self.trials:
            if self.trials is None:
                raise ValueError("A saved result holds no data. Pass the trials that made it.")
            return self.trials
        same = _agree(stimulus_marks(trials), self.marks, 0.01)
        if same and (known := _known_eeg(self)) is not None:
            same = _agree(eeg_marks(trials, self.info["ch_names"]), known, 1e-3)
        if not same:
            raise ValueError(
                "These are not the trials that were cross-validated, so nothing in them "
                "is known to be held out. Pass the same trials, in the same order and preprocessed "
                "alike."
            )
        return trials

    def predict(self, trials: Trials | None = None) -> list[mne.io.RawArray]:
        """Predict each stretch by the models that were tested on it.

        Parameters
        ----------
        trials : Trials | None
            Needed only for a result that was read from a file.

        Returns
        -------
        raws : list of Raw
            For each trial, the held-out prediction in volts. What no fold tested is
            zero, and annotated as ``BAD_untested``.
        """
        trials, raws = self.own_trials(trials), []
        for index, spans in enumerate(self.test_spans):
            data = np.zeros((self.info["nchan"], trials.records[index].n_times))
            untested = np.ones(data.shape[1], bool)
            parts = held_out_spans(self.fold_models, trials[index], spans, self.info["ch_names"])
            for (start, stop, _), values in zip(spans, parts, strict=True):
                data[:, start:stop], untested[start:stop] = values, False
            gaps = true_runs(untested) / self.info["sfreq"]
            notes = mne.Annotations(gaps[:, 0], gaps[:, 1] - gaps[:, 0], "BAD_untested")
            raw = mne.io.RawArray(data, self.info.copy(), verbose="error")
            raws.append(raw.set_annotations(notes, emit_warning=False))
        return raws

    def save(self, fname: PathLike, *, overwrite: bool = False) -> None:
        """Save the models and scores, for :func:`read_cross_validation`.

        The file holds the subject labels, and no other metadata of the listeners.

        Parameters
        ----------
        fname : path-like
            The file, by convention ending in ``.npz``.
        overwrite : bool
            Whether to replace an existing file.
        """
        write_file(fname, "cross-validation", _state(self, _known_eeg(self)), overwrite=overwrite)

    def __repr__(self) -> str:
        means = self.scores.groupby("model", sort=False)["r"].mean()
        return (
            f"<CrossValidation | {len(self.fold_models)} folds x "
            f"{counted(len(self.fold_models[0]), 'repeat')}, "
            f"held-out r: {', '.join(f'{k} {r:.4f}' for k, r in means.items())}>"
        )


def _agree(marks: np.ndarray, known: np.ndarray, tolerance: float) -> bool:
    return marks.shape == known.shape and np.allclose(marks, known, atol=tolerance)


def _known_eeg(cv: CrossValidation) -> np.ndarray | None:
    return cv.eeg_marks if cv.trials is None else eeg_marks(cv.trials, cv.info["ch_names"])


def eeg_marks(trials: Trials, ch_names: list[str]) -> np.ndarray:
    """Describe each trial's EEG by a few numbers that survive rounding, to know it again."""
    if not set(ch_names) <= set(trials.ch_names):
        return np.zeros(0)

    def marks(record: Trial) -> np.ndarray:
        sample = record.load(ch_names)[:, :: max(record.n_times // 64, 1)].astype(float).ravel()
        size = np.linalg.norm(sample) or 1.0
        waves = np.cos(np.outer([1.0, 1.7, 2.3], np.arange(len(sample))))
        return np.append(waves @ sample / size, np.log(size))

    return np.array(list(thread_map(marks, trials.records)))


def stimulus_marks(trials: Trials) -> np.ndarray:
    """Describe each trial's length and stimuli by a few numbers, to know them again."""
    return np.array(
        [
            [record.n_times]
            + [
                value
                for _, stimulus in sorted(record.streams.items())
                for value in (
                    stimulus.delay - (stimulus.start or 0),
                    *np.quantile(signature(stimulus), (0.1, 0.5, 0.9, 1)),
                )
            ]
            for record in trials.records
        ]
    )


def _state(cv: CrossValidation | None, known_eeg: np.ndarray | None) -> dict[str, Any] | None:
    if cv is None:
        return None
    return {
        "estimator": estimator_state(cv.estimator),
        "fold_models": [[*map(estimator_state, repeats)] for repeats in cv.fold_models],
        "scores": {name: cv.scores[name].tolist() for name in _SCORE_COLUMNS},
        "test_spans": cv.test_spans,
        "marks": cv.marks,
        "eeg_marks": known_eeg,
        "info": cv.info.to_json_dict(),
        "settings": cv.settings,
        "ridge": _state(cv.ridge, known_eeg),
        "control": _state(cv.control, known_eeg),
    }


def _restore(state: dict[str, Any], fname: PathLike) -> CrossValidation:
    models = [[restore_estimator(m, _CLASSES, fname) for m in own] for own in state["fold_models"]]
    # Format 1 has neither of these two.
    info, known_eeg = state.get("info"), state.get("eeg_marks")
    return CrossValidation(
        estimator=restore_estimator(state["estimator"], _CLASSES, fname),
        fold_models=models,
        scores=pd.DataFrame(state["scores"]),
        test_spans=[[*map(tuple, spans)] for spans in state["test_spans"]],
        marks=state["marks"],
        eeg_marks=known_eeg,
        info=mne.Info.from_json_dict(info) if info else models[0][0].info_,
        settings=state["settings"],
        ridge=state["ridge"] and _restore(state["ridge"], fname),
        control=state["control"] and _restore(state["control"], fname),
    )


def read_cross_validation(fname: PathLike) -> CrossValidation:
    """Read a saved cross-validation.

    Parameters
    ----------
    fname : path-like
        A file from :meth:`CrossValidation.save`.

    Returns
    -------
    cv : CrossValidation
        The result, without the trials.
    """
    return _restore(read_file(fname, "cross-validation"), fname)


def read_encoder(fname: PathLike) -> BaseEncoder:
    """Read a saved encoder.

    Parameters
    ----------
    fname : path-like
        A file from an encoder's ``save``.

    Returns
    -------
    encoder : encoder
        The fitted model. Define or import a class of your own before reading it.
    """
    return restore_estimator(read_file(fname, "encoder"), _CLASSES, fname)
