"""What system identification needs to know of a model."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import mne
import numpy as np

from .._encoding.base import BaseEncoder
from .._encoding.channels import match_channels, merge_model_infos
from .._estimator import Estimator
from .._evaluation.results import CrossValidation
from .._messages import check_choice
from .._numerics.adaptation import silence
from .._stimuli.stacking import Predictor, predictor_rows, predictors_of
from .predicting import PredictingModel


class Model(Protocol):
    """What an encoder of your own needs, for clicks, spectra and sweeps to probe it directly.

    A cross-validation of any :class:`BaseEncoder` can be probed without it.

    Attributes
    ----------
    info_ : Info
        The predicted channels and their rate.
    lags_ : array of int
        Consecutive lags in samples.
    bands_ : dict
        The number of inputs that each stream has, in the order of the inputs.
    input_mean_, input_sd_ : array, shape (n_inputs,)
        Of the training inputs.
    input_percentiles_ : array, shape (n_inputs, 101)
        Their percentiles 0 to 100.
    feature : str | Feature
        The feature plugin; only spectra need it.
    """

    info_: mne.Info
    lags_: np.ndarray
    bands_: dict[str, int]
    input_mean_: np.ndarray
    input_sd_: np.ndarray
    input_percentiles_: np.ndarray
    feature: Any

    @property
    def memoryless(self) -> bool:
        """Whether ``lag_responses`` describes the model fully."""

    def respond(self, inputs: np.ndarray) -> np.ndarray:
        """Predict the EEG. It may be called from several threads at once.

        Parameters
        ----------
        inputs : array, shape (n_inputs, n_times)
            In the feature's units.

        Returns
        -------
        eeg : array, shape (n_channels, n_times)
            In volts.
        """

    def lag_responses(self, points: np.ndarray) -> np.ndarray:
        """Give what one input sample adds to the EEG at each lag, if memoryless.

        Parameters
        ----------
        points : array, shape (n_inputs, n_points)
            Input values in the feature's units.

        Returns
        -------
        responses : array, shape (n_points, n_channels, n_lags)
            In volts.
        """


@dataclass(frozen=True)
class Ensemble:
    """The mean of one or more models under shared probes; by channel, of those that have it."""

    members: Sequence[Model]
    info: mne.Info
    mean: np.ndarray
    sd: np.ndarray
    percentiles: np.ndarray
    speech: Mapping[str, str] = field(default_factory=dict)  # whose speech a stream is fed
    feature: str | None = None  # the predictor that is probed; by default the first

    @property
    def lags(self) -> np.ndarray:
        """The lags in samples."""
        return self.members[0].lags_

    @property
    def rows(self) -> dict[str, slice]:
        """Each stream's inputs of the probed predictor."""
        rows = predictor_rows(predictors_of(self.members[0]))
        return {stream: rows[stream, own.name] for stream, own in self.predictors.items()}

    @property
    def predictors(self) -> dict[str, Predictor]:
        """The probed predictor, in each stream that has it."""
        found: dict[str, Predictor] = {}
        for own in predictors_of(self.members[0]):
            if self.feature in (None, own.name):
                found.setdefault(own.stream, own)
        return found

    def about(self, feature: str | None) -> Ensemble:
        """Probe another predictor."""
        if feature is None:
            return self
        names = dict.fromkeys(own.name for own in predictors_of(self.members[0]))
        check_choice("feature", feature, names)
        return replace(self, feature=feature)

    @property
    def streams(self) -> list[str]:
        """The streams that any member has a response to."""
        return [stream for stream in self.rows if self.of(stream).members]

    def of(self, stream: str) -> Ensemble:
        """Leave out the members who never heard a stream."""
        members = [m for m in self.members if stream not in getattr(m, "unheard_", ())]
        return replace(self, members=members)

    def by_fold(self, n_folds: int) -> list[Ensemble]:
        """Divide the members of a cross-validation, which keep their shared probes."""
        size = len(self.members) // n_folds
        return [replace(self, members=self.members[n * size :][:size]) for n in range(n_folds)]

    @property
    def memoryless(self) -> bool:
        """Whether `lag_responses` describes all members."""
        return all(member.memoryless for member in self.members)

    def respond(self, inputs: np.ndarray) -> np.ndarray:
        """Average the members' predictions."""
        return self._average(member.respond(inputs) for member in self.members)

    def lag_responses(self, points: np.ndarray) -> np.ndarray:
        """Average what an input sample adds at each lag."""
        return self._average(member.lag_responses(points) for member in self.members)

    @cached_property
    def member_counts(self) -> np.ndarray:
        """The number of members that have each channel. Responses are zero where it is 0."""
        names = self.info["ch_names"]
        return np.sum([np.isin(names, member.info_["ch_names"]) for member in self.members], 0)

    def _average(self, outputs: Iterable[np.ndarray]) -> np.ndarray:
        """Average one array for each member, whose second-last axis has its channels."""
        names, total = self.info["ch_names"], None
        for member, output in zip(self.members, outputs, strict=True):
            if len(self.members) == 1 and member.info_["ch_names"] == names:
                return output
            if total is None:
                total = np.zeros((*output.shape[:-2], len(names), output.shape[-1]))
            rows, member_rows = match_channels(names, member.info_["ch_names"])
            total[..., rows, :] += output[..., member_rows, :]
        return np.asarray(total) / np.maximum(self.member_counts, 1)[:, None]

    def along(self, stream: str, z: np.ndarray) -> np.ndarray:
        """Move a stream ``z`` SDs from its mean, with the others at theirs."""
        direction = np.zeros_like(self.sd)
        direction[self.rows[stream]] = self.sd[self.rows[stream]]
        return self.mean[:, None] + direction[:, None] * z

    def with_equal_probes(self, streams: tuple[str, str]) -> Ensemble:
        """Probe two streams alike, within the range of the quieter one."""
        names = sorted(streams, key=lambda name: self.sd[self.rows[name]].sum())
        quiet, loud = (self.rows[name] for name in names)
        if len(self.sd[quiet]) != len(self.sd[loud]):
            raise ValueError(f"The streams {streams} have different numbers of bands.")
        changed = {k: getattr(self, k).copy() for k in ("mean", "sd", "percentiles")}
        for values in changed.values():
            values[loud] = values[quiet]
        return replace(self, speech={names[1]: names[0]}, **changed)

    def described(self, **provenance: Any) -> mne.Info:
        """Copy the Info, with how a result was made in its description."""
        info = self.info.copy()
        absent = np.array(info["ch_names"])[self.member_counts == 0].tolist()
        info["bads"] = list(dict.fromkeys([*info["bads"], *absent]))
        info["description"] = json.dumps(provenance, default=np.ndarray.tolist)
        return info

    def evoked(self, data: np.ndarray, comment: str, **provenance: Any) -> mne.Evoked:
        """Wrap an array of shape (n_channels, n_lags).

        ``nave`` is 1: folds and repeats reuse the same data, so their mean is no less noisy.
        """
        tmin = self.lags[0] / self.info["sfreq"]
        info = self.described(**provenance)
        return mne.EvokedArray(data, info, tmin, comment, nave=1, verbose="error")


# What the probes take. A list or dict stands for the mean of its models.
type Probed = (
    Model
    | BaseEncoder
    | Ensemble
    | CrossValidation
    | Sequence[Model | BaseEncoder]
    | Mapping[Any, Model | BaseEncoder]
)


def as_ensemble(model: Any, source: CrossValidation | None = None) -> Ensemble:
    """Accept what is `Probed`. Users' encoders borrow their levels from a ``source``'s ridge."""
    if isinstance(model, Ensemble):
        return model
    members = getattr(model, "models", model)
    if isinstance(members, Mapping):
        members = list(members.values())
    if not isinstance(members, list | tuple):
        members = [members]
    members = [m.as_fitted() if isinstance(m, Estimator) else m for m in members]
    source = model if isinstance(model, CrossValidation) else source
    if source is not None and source.ridge is not None and not hasattr(members[0], "respond"):
        members = [PredictingModel(m, source.ridge.models[0], source.info) for m in members]
    if not members or not all(hasattr(m, "input_percentiles_") for m in members):
        raise TypeError(
            "model must be a fitted encoder, a cross-validation result, or a list or "
            f"dict of fitted encoders. Got {model!r}; call its fit method first, or "
            "cross-validate an encoder of your own."
        )
    layouts = {(m.info_["sfreq"], *m.lags_, *m.bands_.items()) for m in members}
    if len(layouts) > 1:
        raise ValueError("Models with different rates, lags or streams cannot be averaged.")
    info = merge_model_infos([member.info_ for member in members])
    mean, sd, percentiles = (
        np.mean([getattr(member, f"input_{name}_") for member in members], 0)
        for name in ("mean", "sd", "percentiles")
    )
    # Resampling rings below silence, where no sound is and a compressive curve is steepest.
    is_level = (silence(percentiles) == 0) & (percentiles[:, 50] > 0)
    percentiles = np.maximum(percentiles, np.where(is_level, 0, -np.inf)[:, None])
    return Ensemble(list(members), info, mean, sd, percentiles)
