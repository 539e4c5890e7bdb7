"""How an encoder was built and trained, in enough detail to repeat it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._encoding import memory
from .._encoding.dnn import EncoderDNN
from .._encoding.onset_trf import OnsetTRF
from .._encoding.readout import ALPHAS, SMOOTHNESS_SECONDS
from .._encoding.scaling import TARGET_SD
from .._encoding.trf import EncoderTRF
from .._messages import counted
from .._stimuli.predictors import lag_limits
from .._trials.trials import Trials
from .settings_text import describe_custom_estimator, describe_feature
from .words import format_decimal, listed

SHARED_READOUT = (
    "For comparisons, every response passed through one linear operator, whose front end, "
    "smoothing over lags and light penalty were chosen on all data without their labels, so "
    "that its expected size depends neither on the noise nor on the amount of data."
)


def describe_encoder(estimator: Any, model: Any, trials: Trials | None) -> list[str]:
    """Describe an estimator, by one of the models that were fitted with it."""
    if not isinstance(model, EncoderDNN | EncoderTRF | OnsetTRF):
        return [describe_custom_estimator(estimator, "encoder")]
    first, last = 1e3 * model.lags_[[0, -1]] / model.info_["sfreq"]
    lags = f"at lags of {first:.0f} to {last:.0f} ms"
    limits = lag_limits(model.feature, model.tmin, model.tmax)
    if len(set(limits.values())) > 1:
        lags = "at lags of " + listed(
            f"{1e3 * tmin:.0f} to {1e3 * tmax:.0f} ms for {name}"
            for name, (tmin, tmax) in limits.items()
        )
    if n_margin := getattr(getattr(model, "readout_", None), "n_margin", 0):
        margin = 1e3 * n_margin / model.info_["sfreq"]
        lags += f" (fitted with a margin of {margin:.0f} ms at each end, which was then cropped)"
    details = _network(model, lags) if isinstance(model, EncoderDNN) else _ridge(model, lags)
    sentences = [describe_feature(model.feature, trials), *details, *_scaling(model)]
    if type(model) not in (EncoderDNN, EncoderTRF, OnsetTRF):  # a subclass may change any step
        sentences.append(describe_custom_estimator(estimator, "encoder"))
    return sentences


def _ridge(model: EncoderTRF | OnsetTRF, lags: str) -> list[str]:
    if isinstance(model, OnsetTRF):
        return [
            f"Ridge regression with onsets predicted the data {lags} from each feature and its "
            f"half-wave rectified difference, with a penalty {_describe_penalty('auto')}."
        ]
    penalty = _describe_penalty(model.alpha)
    return [
        f"A temporal response function (Crosse et al., 2016) predicted the data {lags}, by "
        f"ridge regression with a penalty {penalty}."
    ]


def _describe_penalty(alpha: Any) -> str:
    tuned = "by cross-validation over stimulus time within the training data"
    if isinstance(alpha, Mapping):
        penalties = listed(f"{_describe_penalty(item)} for {name}" for name, item in alpha.items())
        return f"{penalties}, and for any other predictor chosen {tuned}"
    if isinstance(alpha, str):
        return f"chosen {tuned}"
    values = [np.format_float_positional(float(value), trim="-") for value in np.ravel(alpha)]
    if len(values) == 1:
        return f"of {values[0]} times the regressors' variance"
    return f"chosen among {listed(values)} times the regressors' variance {tuned}"


def _name_architecture(model: EncoderDNN) -> str:
    architecture = model.architecture
    if isinstance(architecture, str):
        return architecture
    return str(getattr(architecture, "__name__", type(architecture).__name__)).lower()


def _network(model: EncoderDNN, lags: str) -> list[str]:
    if model.front_end_:
        return _network_with_memory(model, lags)
    sentences = [
        f"A neural network after de Taillez et al. (2019) predicted the data {lags} "
        f"({_name_architecture(model)} architecture, hidden layers of "
        f"{listed(model.hidden_layers)} {model.activation} units, "
        f"{model.n_parameters_:,} parameters)."
    ]
    if not model.has_readout:
        return [
            *sentences,
            f"It was trained on log-cosh loss by Nadam (learning rate {model.learning_rate:g}) on "
            f"one-minute blocks, until the validation loss had not fallen for {model.patience} "
            f"epochs, or for at most {model.max_epochs} epochs.",
        ]
    penalties = " to ".join(map(format_decimal, (ALPHAS[0], ALPHAS[-1])))
    rank = len(model.transform(model.input_percentiles_))
    widths = listed((f"{1e3 * seconds:g}" for seconds in SMOOTHNESS_SECONDS), "or")
    return [
        *sentences,
        "The hidden layers were trained on log-cosh loss by L-BFGS, under a prior that pulls "
        f"them toward a linear model (shrinkage {model.shrinkage:g}), and stopped by the loss in "
        "folds within the training data.",
        f"The output layer had rank {rank}: it read {counted(rank, 'combination')} of the hidden "
        "units by ridge regression, with a Gaussian prior that smooths over lags "
        f"(SD {widths} ms) and a penalty ({penalties} times the regressors' "
        "variance) that grows for weaker spatial components. These choices were averaged, "
        "weighted by their loss in those folds.",
    ]


def _network_with_memory(model: EncoderDNN, lags: str) -> list[str]:
    units = f"It had the {_name_architecture(model)} architecture."
    if hasattr(model, "adaptation_"):
        units = (
            "Each band of each talker fed a linear, a compressed, a divisively depressed and three "
            "onset units, whose exponents, time constants and masking by others were learned."
        )
    widths = listed((f"{1e3 * seconds:g}" for seconds in memory.SMOOTHNESS_SECONDS), "or")
    return [
        f"A causal network with a memory of {model.memory:g} s predicted the data {lags} "
        f"({model.n_parameters_:,} parameters).",
        units,
        "Its weights, the mixture of its units and a taper of the prior over lags were set by "
        "L-BFGS to maximise the marginal likelihood of the robustly weighted data, under a prior "
        f"that pulls them toward their start (shrinkage {model.shrinkage:g}).",
        "The units were read by ridge regression under that taper, with smoothing over lags "
        f"(SD {widths} ms) and a penalty that grows for weaker spatial components, averaged by "
        "their loss in folds within the training data.",
    ]


def _scaling(model: Any) -> list[str]:
    if getattr(model, "scaling", None) == "block":
        return [
            f"Each minute of each channel was z-scored and scaled to an SD of {TARGET_SD:g}, and "
            "the features were z-scored over all the material."
        ]
    return [
        "Each channel was scaled to a robust SD (from the listener's interquartile range) of "
        f"{TARGET_SD:g}, the features were z-scored on the training data, and responses were "
        "scaled back to the units of the recording."
    ]
