"""Covariates that separate the values of an event predictor from the timing of its events.

Values with a nonzero mean also mark when events occur. A test of the values therefore needs
the same events at unit height in both the full and the reduced model.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._encoding.lagged import LaggedEncoder
from .._plugins import get_plugin
from .._stimuli.events import StimulusEvents, get_class_membership
from .._stimuli.extraction import offers
from .._stimuli.features import envelope
from .._stimuli.predictors import lag_limits, named_features, unreduced
from .._stimuli.stimulus import Stimulus
from .._stimuli.talkers import Part, source_names
from .._trials.trials import Trials, from_records

# In an array of onsets, coinciding events add up. At most this fraction of impulses may do so.
_MAX_COINCIDENT_FRACTION = 0.2
_COVARIATE_TYPES = ("onsets", "steps", "classes")


class OnsetControl(NamedTuple):
    """An encoder that also has the covariates of the predictors in ``valued_features``."""

    encoder: LaggedEncoder
    valued_features: tuple[str, ...]


class _Decomposition(NamedTuple):
    """The events of one source without their values."""

    covariates: dict[str, Part]  # by covariate type
    required_types: tuple[str, ...]  # empty unless heights differ between events


def add_onset_covariates(encoder: LaggedEncoder, trials: Trials) -> tuple[OnsetControl, Trials]:
    """Return the control for the valued predictors of ``encoder``, and trials with its sources.

    A covariate is omitted if the encoder already has an equal predictor that covers its lags.
    """
    features = named_features(encoder.feature)
    limits = lag_limits(encoder.feature, encoder.tmin, encoder.tmax)
    talkers = list(dict.fromkeys(t for trial in trials.records for t in trial.streams.values()))
    decompositions = {name: _decompose_feature(talkers, features[name]) for name in features}
    required_types = {
        name: {key for parts in by_talker.values() for key in parts.required_types}
        for name, by_talker in decompositions.items()
    }
    covered_lags = []  # (source keys by talker, (tmin, tmax)) of each predictor of unit events
    for name, by_talker in decompositions.items():
        if by_talker and not required_types[name]:
            keys = {talker: parts.covariates["steps"].key for talker, parts in by_talker.items()}
            covered_lags.append((keys, limits[name]))
    used_names = {*features, *(name for talker in talkers for name in source_names(talker))}
    new_sources: dict[Stimulus, dict[str, Part]] = {talker: {} for talker in talkers}
    parent_names = {}
    for name, by_talker in decompositions.items():
        tmin, tmax = limits[name]
        for covariate_type in (key for key in _COVARIATE_TYPES if key in required_types[name]):
            sources = {t: parts.covariates[covariate_type] for t, parts in by_talker.items()}
            keys = {talker: source.key for talker, source in sources.items()}
            if any(
                keys.items() <= other_keys.items() and other_tmin <= tmin and tmax <= other_tmax
                for other_keys, (other_tmin, other_tmax) in covered_lags
            ):
                continue
            covered_lags.append((keys, limits[name]))
            covariate_name = f"{covariate_type} of {name}"
            while covariate_name in used_names:
                covariate_name += "_"
            parent_names[covariate_name] = name
            for talker, source in sources.items():
                new_sources[talker][covariate_name] = source
    valued_features = tuple(name for name in features if required_types[name])
    if not parent_names:
        return OnsetControl(encoder, valued_features), trials
    control = OnsetControl(_extend_encoder(encoder, parent_names), valued_features)
    return control, _extend_trials(trials, new_sources)


def _extend_encoder(encoder: LaggedEncoder, parent_names: Mapping[str, str]) -> LaggedEncoder:
    """Copy ``encoder`` with further predictors, each with the lags and alpha of its parent."""
    parameters = {"feature": named_features(encoder.feature) | {n: n for n in parent_names}}
    for option in ("tmin", "tmax", "alpha"):
        if isinstance(values := getattr(encoder, option, None), Mapping):
            inherited = {n: values[p] for n, p in parent_names.items() if p in values}
            parameters[option] = {**values, **inherited}
    extended: LaggedEncoder = clone(encoder).set_params(**parameters)
    return extended


def _extend_trials(trials: Trials, new_sources: Mapping[Stimulus, dict[str, Part]]) -> Trials:
    """Copy ``trials`` with further named sources for each talker."""
    extended = {
        talker: replace(talker, sources={**(talker.sources or {}), **sources})
        for talker, sources in new_sources.items()
        if sources
    }
    records = [
        replace(trial, streams={name: extended.get(t, t) for name, t in trial.streams.items()})
        for trial in trials.records
    ]
    return from_records(records, trials.metadata, trials.history)


def _decompose_feature(talkers: list[Stimulus], feature: Any) -> dict[Stimulus, _Decomposition]:
    """Decompose each talker's source of ``feature``; empty unless all of them hold events."""
    cache: dict[object, _Decomposition | None] = {}
    by_talker, feature = {}, unreduced(feature)
    for talker in talkers:
        if talker.duration == 0 or not offers(talker, feature):
            continue
        source = _get_source(talker, feature)
        key = source.key if isinstance(source, Stimulus) else source
        if isinstance(source, Stimulus) and key not in cache:
            cache[key] = _decompose_array(source)
        elif isinstance(source, StimulusEvents) and key not in cache:
            cache[key] = _decompose_events(source)
        if (decomposition := cache.get(key)) is None:
            return {}
        by_talker[talker] = decomposition
    return by_talker


def _get_source(talker: Stimulus, feature: Any) -> Part | None:
    """Return the source as ``Stimulus.sources`` holds it; None for a computed feature."""
    if feature in source_names(talker):
        if feature != talker.source_name:
            return (talker.sources or {})[feature]
    elif talker.is_audio or get_plugin("features", feature) is not envelope:
        return None
    return Stimulus(talker.samples, sfreq=talker.rate, kind=talker.kind, channel=talker.channel)


def _decompose_events(events: StimulusEvents) -> _Decomposition:
    """Remove the values of ``events``. Events that are in no class are excluded."""
    membership = get_class_membership(events) if events.classes else np.ones((len(events), 1), bool)
    is_used = membership.any(1)
    onsets, membership = events.onsets[is_used], membership[is_used]
    durations = events.durations[is_used] * (events.shape == "step")
    shape = "step" if durations.any() else "impulse"
    covariates: dict[str, Part] = {
        "onsets": StimulusEvents(onsets),
        "steps": StimulusEvents(onsets, durations, shape=shape),
        "classes": StimulusEvents(onsets, durations, values=membership, shape=shape),
    }
    has_values = events.values is not None and _has_distinct_rows(events.values[is_used])
    has_classes = _has_distinct_rows(membership)
    required_types = ("onsets", "steps") if has_values or has_classes else ()
    return _Decomposition(covariates, required_types + ("classes",) * (has_values and has_classes))


def _decompose_array(source: Stimulus) -> _Decomposition | None:
    """Remove the heights of the impulses in a ready-made feature; None for any other signal."""
    if source.is_audio:
        return None
    rows = slice(None) if source.channel is None else [source.channel]
    values = source.samples.read(0, source.samples.n_samples)[rows]
    rests = np.where(np.ptp(values, axis=1), source.samples.impulse_rests[rows], values[:, 0])
    if np.isnan(rests).any():
        return None
    is_onset = (values != rests[:, None]).any(0)
    heights = (values[:, is_onset] - rests[:, None]).T
    is_valued = _has_distinct_rows(heights) and not _is_event_count(heights)
    onsets = replace(source, source=is_onset.astype(float), kind="feature", channel=None)
    return _Decomposition(dict.fromkeys(_COVARIATE_TYPES, onsets), ("onsets",) * is_valued)


def _has_distinct_rows(values: np.ndarray) -> bool:
    return bool((values != values[:1]).any())


def _is_event_count(heights: np.ndarray) -> bool:
    """Return True if ``heights``, shape (n_impulses, n_rows), count equal events per sample."""
    if heights.shape[1] > 1:
        return False
    counts = heights / np.abs(heights).min()
    is_integer = np.allclose(counts, counts.round(), atol=1e-3)
    return bool(is_integer and np.mean(counts.round() != 1) <= _MAX_COINCIDENT_FRACTION)
