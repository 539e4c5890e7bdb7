"""The step that decodes attention, with noise where there is audio."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from .._decoding.base import BaseDecoder, get_decoder
from .._decoding.decisions import check_windows
from .._decoding.decoder import AttentionDecoder
from .._decoding.references import check_audio, check_sources, sources_among
from .._decoding.unsupervised import UnsupervisedDecoder
from .._evaluation.attention import accuracy_by_lag, evaluate_attention
from .._evaluation.tracking import track_attention
from .._messages import logger
from .._plugins import get_plugin
from .._report.sections.decoding import plotted_window
from .._stats.reconstruction import evaluate_reconstruction
from .._stimuli.predictors import named_features
from .._trials.trials import Trials
from .settings import Settings

_WINDOWS = (1.0, 2.0, 5.0, 10.0, 30.0, 60.0)
_NOISES = ("white", "speech-shaped")


def check(settings: Settings, trials: Trials) -> None:
    """Refuse what would have no effect, or fail after long work."""
    if not settings.runs("decoder"):
        return
    if len(trials.streams) < 2:
        settings.refuse(("windows", "noises", "snrs"), "with one talker. Leave it out")
    if settings.noises or "snrs" in settings.chosen:
        check_sources(trials.records, named_features(settings.feature).values())
    if "snrs" in settings.chosen and not _noises(settings, trials):
        settings.refuse(["snrs"], "without audio to add noise to. Give audio, or leave it out")
    for decoder in make_decoders(settings, trials).values():
        decoder.check(trials)
    if settings.windows or settings.noises:
        check_windows(trials, settings.windows or [])
    for noise in settings.noises or []:
        get_plugin("noises", noise)
        check_audio(trials.records)


def analyse(settings: Settings, trials: Trials, n_jobs: int | None, cache: Path) -> list[object]:
    """Give the fitted decoders, their held-out decisions, and what else the trials allow."""
    if not settings.runs("decoder"):
        return []
    logger.info("Decoding attention")
    decoders = make_decoders(settings, trials)
    results: list[object] = [{name: clone(one).fit(trials) for name, one in decoders.items()}]
    options: dict[str, Any] = {"split": "paper" if settings.as_paper else "trial"}
    options |= {"n_jobs": n_jobs, "cache": cache}

    def table_of(evaluate: Callable[..., pd.DataFrame], **more: Any) -> pd.DataFrame:
        tables = {name: evaluate(one, trials, **options, **more) for name, one in decoders.items()}
        if len(tables) == 1:
            return next(iter(tables.values()))
        return pd.concat([t.assign(decoder=name) for name, t in tables.items()], ignore_index=True)

    if len(trials.streams) < 2:
        return [*results, table_of(evaluate_reconstruction)]
    typical = trials.to_data_frame()["duration"].median()
    windows = settings.windows or [w for w in _WINDOWS if w <= typical + 0.01] or [typical]
    noises = _noises(settings, trials)
    snrs = settings.snrs if noises else ()
    table = table_of(
        evaluate_attention, windows=windows, noises=noises, snrs=snrs, rng=settings.seed
    )
    results.append(table)
    for decoder in [one for one in decoders.values() if isinstance(one, AttentionDecoder)][:1]:
        results.append(accuracy_by_lag(decoder, trials, window=plotted_window(table), **options))
    if any(len(own) > 1 for own in trials.attention):
        results.append({k: track_attention(one, trials, **options) for k, one in decoders.items()})
    return results


def make_decoders(settings: Settings, trials: Trials) -> dict[str, BaseDecoder]:
    """Make the decoders, each with those of the run's settings that it takes."""
    target = "attended" if "attended" in trials.streams else trials.streams[0]
    shared = {"feature": settings.feature, "target": target, "hold_out": settings.hold_out}
    decoders = {}
    for name in settings.decoder or ["least-squares"]:
        decoders[name] = inner = clone(get_decoder(name))
        if isinstance(inner, UnsupervisedDecoder):
            inner = clone(get_decoder(inner.decoder or "least-squares"))
            decoders[name].set_params(decoder=inner)
            if settings.level_exponent is not None:
                decoders[name].set_params(level_exponent=settings.level_exponent)
        takes = inner.get_params(deep=False)
        if settings.only == "decoder":
            settings.refuse(set(shared) - set(takes), f"on the decoder {name!r}. Leave it out")
        values = shared | {"rng": settings.seed}
        inner.set_params(**{key: value for key, value in values.items() if key in takes})
    return decoders


def _noises(settings: Settings, trials: Trials) -> list[str]:
    """Give the noises asked for, or the usual ones where every feature comes from audio."""
    if settings.noises is not None:
        return list(settings.noises)
    has_audio = all(s.is_audio for own in trials.stimuli for s in own.values())
    given = sources_among(trials.records, named_features(settings.feature).values())
    return list(_NOISES) if has_audio and not given else []
