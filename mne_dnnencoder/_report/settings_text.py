"""Features and the parameters of custom estimators, in words."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from .._messages import counted
from .._stimuli.features import Spectrogram
from .._stimuli.predictors import Reduced, is_listed, named_features
from .._trials.trials import Trials
from .words import listed

_FEATURES = {
    "envelope": "its envelope, the magnitude of the analytic signal",
    "onset": "the half-wave rectified derivative of its envelope below 15 Hz",
    "gammatone": "the sum of 15 compressed gammatone bands, 1.5 ERB apart",
}


def describe_feature(feature: object, trials: Trials | None) -> str:
    """Return the sentence that says how speech was represented."""
    has_audio = trials is None or any(
        stimulus.is_audio for streams in trials.stimuli for stimulus in streams.values()
    )
    if is_listed(feature):
        predictors = [
            name + (f" ({details})" if (details := _describe_plugin(plugin, has_audio)) else "")
            for name, plugin in named_features(feature).items()
        ]
        noun = "predictor" + "s" * (len(predictors) > 1)
        return f"Speech was represented by the {noun} {listed(predictors)}."
    default = f"the {next(iter(named_features(feature)))} feature"
    if not has_audio and feature == "envelope":
        default = "precomputed features"
    return f"Speech was represented by {_describe_plugin(feature, has_audio) or default}."


def _describe_plugin(feature: object, has_audio: bool) -> str:
    """Describe a built-in feature; return "" for any other."""
    if isinstance(feature, Reduced):
        source = _describe_plugin(feature.feature, has_audio) or next(iter(named_features(feature)))
        return f"at most {counted(feature.n_components, 'principal component')} of {source}"
    if not has_audio:
        return ""
    if isinstance(feature := Spectrogram() if feature == "spectrogram" else feature, Spectrogram):
        return (
            f"a spectrogram of {counted(feature.n_bands, 'gammatone band')} from {feature.fmin:g} "
            f"to {feature.fmax:g} Hz, raised to the power {feature.exponent:g}"
        )
    return _FEATURES.get(feature, "") if isinstance(feature, str) else ""


def describe_custom_estimator(estimator: Any, role: str) -> str:
    """Return a sentence with the class name and plain-valued parameters of a user's estimator."""
    settings = [
        f"{name.replace('_', ' ')} set to {text}"
        for name, value in estimator.get_params(deep=False).items()
        if name != "verbose" and (text := _format_value(value))
    ]
    details = f", with {listed(settings)}" if settings else ""
    return f"The {role} was a custom model named {type(estimator).__name__}{details}."


def _format_value(value: object) -> str:
    """Format numbers, strings and containers of them; return "" for other objects."""
    if isinstance(value, bool | np.bool_):
        return "on" if value else "off"
    if isinstance(value, Real):
        return f"{value:g}"
    if isinstance(value, Mapping):
        texts = {key: _format_value(item) for key, item in value.items()}
        return ", ".join(f"{text} for {key}" for key, text in texts.items() if text)
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(_format_value, value)))
    return value if isinstance(value, str) else ""
