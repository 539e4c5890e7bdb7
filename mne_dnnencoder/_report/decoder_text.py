"""How a decoder was built and trained, in enough detail to repeat it."""

from typing import Any

import numpy as np

from .._decoding.base import get_decoder
from .._decoding.cca import CCADecoder
from .._decoding.decoder import AttentionDecoder
from .._decoding.pass_band import format_band, get_data_band
from .._decoding.unsupervised import UnsupervisedDecoder
from .._messages import counted
from .._trials.trials import Trials
from .settings_text import describe_custom_estimator, describe_feature


def describe_decoder(decoder: Any, trials: Trials | None) -> list[str]:
    """Describe a decoder. The rate and the band are stated only if it is fitted."""
    if isinstance(decoder, UnsupervisedDecoder):
        inner = getattr(decoder, "decoder_", None)
        inner = get_decoder(decoder.decoder or "least-squares") if inner is None else inner
        text = (
            f"The unsupervised decoder labelled each {decoder.segment:g} s itself, by a model "
            "of the listener's other segments"
        )
        if exponent := decoder.get_params(deep=False).get("level_exponent"):
            text += f", with responses taken to grow with talker level to the power {exponent:g}"
        return [*describe_decoder(inner, trials), f"{text}."]
    custom = [describe_custom_estimator(decoder, "decoder")]
    if not isinstance(decoder, AttentionDecoder | CCADecoder):
        return custom
    lags = f"at lags of {1e3 * decoder.tmin:.0f} to {1e3 * decoder.tmax:.0f} ms"
    if isinstance(decoder, AttentionDecoder):
        text = _describe_least_squares(decoder, lags)
    else:
        text = _describe_cca(decoder, lags)
    if hasattr(decoder, "info_"):
        highpass, lowpass = get_data_band(decoder.info_)
        band = format_band(max(highpass, decoder.l_freq_ or 0), lowpass)
        text += f" The decoded band was {band}, at a rate of {decoder.info_['sfreq']:g} Hz."
    is_subclass = type(decoder) not in (AttentionDecoder, CCADecoder)
    return [describe_feature(decoder.feature, trials), text, *custom * is_subclass]


def _describe_least_squares(decoder: AttentionDecoder, lags: str) -> str:
    penalty = "chosen within the training data"
    if not isinstance(decoder.alpha, str) and np.size(decoder.alpha) == 1:
        penalty = f"of {np.ravel(decoder.alpha)[0]:g} times the variance of the EEG"
    combination = (
        "covariances were pooled" if decoder.method == "pooled" else "models were averaged"
    )
    text = (
        "The attended speech was reconstructed by a least-squares backward model "
        f"(O'Sullivan et al., 2015) {lags}, with a ridge penalty {penalty}. The trials' "
        f"{combination}{', after each trial was standardised' * bool(decoder.standardize)}."
    )
    if decoder.train_noise is not None:
        noise = decoder.train_noise if isinstance(decoder.train_noise, str) else "custom"
        text += f" The training references contained {noise} noise at {decoder.train_snr:g} dB SNR."
    if hasattr(decoder, "info_"):
        text += " The weights were turned into patterns (Haufe et al., 2014)."
    return text


def _describe_cca(decoder: CCADecoder, lags: str) -> str:
    text = (
        f"Canonical correlation analysis {lags} related the EEG to that representation, its "
        f"compressed form and two onset features, with at most "
        f"{counted(decoder.n_components, 'component')} and a ridge penalty of {decoder.alpha:g} "
        "times each channel's variance. The components were combined to tell the attended talker "
        "from the others."
    )
    text += " Talkers were compared after subtracting the response predicted without attention."
    if getattr(decoder, "covariance_", None) is not None:
        text += (
            " Each trial was whitened across channels, and the other listeners' data entered "
            f"each listener's model with the weight of {decoder.borrow:g} s."
        )
    return text
