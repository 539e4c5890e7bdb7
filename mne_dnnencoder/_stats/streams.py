"""Test whether the responses to two streams differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import mne
import numpy as np

from .._encoding.base import BaseEncoder
from .._evaluation.control import misaligned
from .._evaluation.cross_validation import make_splitter
from .._evaluation.fitting import has_own_readout, seeded
from .._evaluation.listeners import jackknife_models, listener_models
from .._evaluation.results import CrossValidation
from .._identification.click import click_response
from .._identification.kernels import polynomial_kernels
from .._identification.protocol import Ensemble, as_ensemble
from .._identification.spectrum import WINDOW_SECONDS, fold_excerpts, mean_spectra, window_freqs
from .._identification.sweep import sweep_response
from .._messages import Verbose, check_choice, check_count, logger, warn
from .._model_selection.stimulus_time import StimulusTime
from .._numerics.threads import limited_threads
from .._storage import PathLike
from .._trials.trials import Trials, as_trials
from .._trials.types import Seed
from .common_response import denoised_differences, in_phase_amplitudes
from .inference import bonferroni, check_level, cluster, compute_masked_t, least_p, max_t

_UNITS = {
    "max-t": "listeners",
    "cluster": "listeners",
    "bonferroni": "listeners",
    "jackknife": "stimulus time",
    "paper": "folds",
}
_LEAST_SWAPPED = 0.25
FILTERED_ALPHA_FRACTION = 0.8


@dataclass(frozen=True, repr=False)
class StreamComparison:
    """Where the responses to two talkers differ, from :func:`compare_streams`.

    Attributes
    ----------
    mask : array of bool, shape (n_channels, n_points)
        Where the streams differ, for the ``mask`` of MNE's plots. The points are the
        lags, or the frequencies of a spectrum.
    p_values, t_values : array, shape (n_channels, n_points)
        The p-values are corrected for multiple comparisons.
    samples : array, shape (n_units, 2, n_channels, n_points)
        The two responses of each listener or fold. Spectra are amplitude densities in
        phase with the group's response, which noise does not inflate. NaN in a listener's
        bad channels, where that listener is not tested.
    axis : array, shape (n_points,)
        The lags in seconds, or the frequencies in Hz.
    info : Info
        The channels.
    streams : tuple of str
        The two streams.
    response, test : str
        What was compared, and how.
    unit : str
        The unit of inference, to which the result generalises: "listeners",
        "stimulus time" (for these listeners only) or "folds" (to nothing).
    alpha : float
        The significance level.
    confounded : bool | None
        Whether attention seems confounded with the talker; None if unknown.
    """

    p_values: np.ndarray
    t_values: np.ndarray
    samples: np.ndarray
    axis: np.ndarray
    info: mne.Info
    streams: tuple[str, str]
    response: str
    test: str
    unit: str
    alpha: float
    confounded: bool | None

    @property
    def mask(self) -> np.ndarray:
        """Where the streams differ."""
        return self.p_values <= self.alpha

    @property
    def anywhere(self) -> np.ndarray:
        """The points at which any channel differs."""
        return np.asarray(self.mask.any(0))

    @property
    def difference(self) -> mne.Evoked:
        """The first stream's mean click response or kernel less the second's."""
        if self.response == "spectrum":
            raise ValueError("A difference of spectra is no Evoked. Use samples.")
        data = np.subtract(*np.nanmean(self.samples, 0))
        comment = " - ".join(self.streams)
        nave = len(self.samples) if self.unit == "listeners" else 1  # folds reuse the same data
        return mne.EvokedArray(data, self.info, self.axis[0], comment, nave, verbose="error")

    def __repr__(self) -> str:
        return (
            f"<StreamComparison | {self.response}, {' vs '.join(self.streams)}, "
            f"{self.test} test over {self.unit} (n = {len(self.samples)}): "
            f"{self.mask.sum()} of {self.mask.size} points at p <= {self.alpha:g}>"
        )


def compare_streams(
    model: CrossValidation | Mapping[Any, BaseEncoder],
    trials: Trials | None = None,
    *,
    response: str = "click",
    order: int | None = None,
    streams: tuple[str, str] | None = None,
    test: str = "auto",
    alpha: float | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> StreamComparison:
    """Test where the brain responds differently to the attended and the ignored talker.

    The responses are those of :func:`fit_listeners`, and both streams get the same clicks,
    sweeps and speech, those of the quieter one. So a difference in the talkers' levels does
    not pass for one in the brain. A listener who never heard one of the two is left out.

    Parameters
    ----------
    model : CrossValidation | dict
        A cross-validation, whose encoder is refitted for each listener where the test
        needs that, or the result of :func:`fit_listeners`.
    trials : Trials | None
        The data. A cross-validation knows its own, unless it was read from a file.
    response : "click" | "spectrum" | "kernel"
        What to compare.
    order : int | None
        For kernels, the order; by default 1.
    streams : tuple of str | None
        The two streams, if the model has more.
    test : "auto" | "max-t" | "cluster" | "bonferroni" | "jackknife" | "paper"
        All but "paper" keep the chance of any false finding, over all channels and
        points, below ``alpha``. "max-t" permutes listeners, and tells at which lags
        the streams differ. "cluster" has more power for broad effects, but only says that
        there is one, not where it ends. "bonferroni" takes t-tests over listeners.
        "jackknife" varies the stimulus, so it speaks of these listeners only. "paper" is
        the published t-test over folds, which finds differences where there are none.
        "auto" is "max-t", "bonferroni" for too few listeners, or "jackknife" for one.
    alpha : float | None
        The family-wise level: 0.05, or 1e-6 for the paper's test of clicks and kernels.
    rng : int | Generator | None
        The seed of the flips, where there are too many to try them all.
    n_jobs : int | None
        How many cores to use, as in joblib.
    cache : path-like | None
        A folder that keeps the listeners' fits.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    comparison : StreamComparison
        The mask, p-values and unit of inference.

    See Also
    --------
    viz.plot_click : Draw the responses with this mask.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(
    ...     n_listeners=8, n_trials=4, n_channels=8, sfreq=64, kind="feature", rng=0
    ... )
    >>> comparison = dnn.compare_streams(dnn.fit_listeners(dnn.EncoderTRF(), trials), trials)
    >>> comparison.test, bool(comparison.mask.any())
    ('max-t', True)
    """
    check_choice("response", response, ("click", "spectrum", "kernel"))
    check_choice("test", test, ("auto", *_UNITS))
    if order is not None:
        check_count("order", order)
        if response != "kernel":
            raise ValueError('order has an effect only with response="kernel".')
    if alpha is None:
        alpha = 1e-6 if test == "paper" and response != "spectrum" else 0.05
    check_level(alpha)
    if not isinstance(model, CrossValidation | Mapping):
        raise TypeError(
            "One model has no variance to test against. Pass the result of "
            "cross_validate_encoder or of fit_listeners."
        )
    whole = as_ensemble(model)
    pair = _check_pair(streams, whole.streams)
    if isinstance(model, CrossValidation):
        trials = model.own_trials(trials)
        heard = [{r.subject for r in trials.records if stream in r.heard} for stream in pair]
        listeners = [name for name in trials.subjects if all(name in own for own in heard)]
        absent = [name for name in trials.subjects if name not in listeners]
    else:
        # A listener's conditions are not independent of each other, so they are averaged.
        by_listener: dict[str, list[BaseEncoder]] = {}
        for key, own in model.items():
            both = set(pair) <= set(as_ensemble(own).streams)
            by_listener.setdefault(key[0] if isinstance(key, tuple) else key, []).extend(
                [own] * both
            )
        listeners = [name for name, own in by_listener.items() if own]
        absent = [name for name in by_listener if name not in listeners]
    test = _choose_test(test, len(listeners), alpha, isinstance(model, CrossValidation))
    if response == "spectrum" and trials is None:
        raise ValueError("Spectra need the speech. Pass the trials too.")
    confounded = None if trials is None else _is_confounded(trials, pair)
    if confounded:
        warn(
            f"Attention seems confounded with the talker: little of the {pair[0]} speech "
            f"is also heard as {pair[1]}, so a difference may be one between talkers. If "
            "they did alternate, name them in the metadata column 'attended_talker'."
        )

    with mne.use_log_level(verbose), limited_threads(n_jobs):
        if absent and _UNITS[test] == "listeners":
            logger.warning("Left out of the test, as they never heard both streams: %s", absent)
        if not isinstance(model, CrossValidation):
            whole = as_ensemble([own for name in listeners for own in by_listener[name]])
            sizes = [len(by_listener[name]) for name in listeners]
        else:
            if test != "paper":
                whole = _refitted(model, as_trials(trials), listeners, test, n_jobs, cache)
            n_units = len(listeners if _UNITS[test] == "listeners" else model.fold_models)
            sizes = [len(whole.members) // n_units] * n_units
        whole = whole if test == "paper" else whole.with_equal_probes(pair)
        members, axis = iter(whole.members), whole.lags / whole.info["sfreq"]
        units = [replace(whole, members=list(islice(members, size))) for size in sizes]
        if response != "spectrum":
            samples = np.array([_probe(one, pair, response, order or 1, test) for one in units])
        else:
            axis = window_freqs(whole.info, WINDOW_SECONDS)
            if isinstance(model, CrossValidation) and test == "paper":
                folds = fold_excerpts(model, whole, trials)
                spectra = [mean_spectra(*fold, WINDOW_SECONDS, 1) for fold in folds]
                samples = np.array([[own[stream] for stream in pair] for own in spectra])
            else:
                samples = in_phase_amplitudes(units, pair, as_trials(trials))
        is_valid = np.array([unit.member_counts > 0 for unit in units])[..., None]
        t, p = _run_test(test, response, samples, is_valid, whole.info, rng, alpha)
    samples = np.where(is_valid[:, None], samples, np.nan)
    return StreamComparison(
        p, t, samples, axis, whole.info, pair, response, test, _UNITS[test], alpha, confounded
    )


def _refitted(
    cv: CrossValidation,
    trials: Trials,
    listeners: list[str],
    test: str,
    n_jobs: int | None,
    cache: PathLike | None,
) -> Ensemble:
    """Give comparable models of a cross-validation's listeners, or of its folds."""
    encoder, settings = cv.estimator, cv.settings
    if settings["misalignment"] is not None:
        trials = misaligned(trials, settings["misalignment"])
    if _UNITS[test] == "listeners":
        models = listener_models(encoder, trials, settings["seed"], n_jobs, cache)
        return as_ensemble([models[name] for name in listeners], cv)
    if settings["split"] not in ("time", "stretches", "paper"):
        raise ValueError('The jackknife is over stimulus time. Cross-validate with split="time".')
    if not has_own_readout(encoder):
        return as_ensemble(cv)
    splitter = make_splitter(settings["split"], len(cv.fold_models), encoder)
    splitter = replace(splitter, hold_out=settings.get("hold_out", encoder.hold_out))
    return as_ensemble(
        jackknife_models(seeded(encoder, settings["seed"]), splitter.partition(trials))
    )


def _check_pair(streams: Any, known: list[str]) -> tuple[str, str]:
    pair = sorted(known, key=lambda name: name != "attended") if streams is None else streams
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"Name two streams to compare with streams=. There are {known}.")
    for stream in pair:
        check_choice("streams", stream, known)
    return pair[0], pair[1]


def _choose_test(test: str, n_listeners: int, alpha: float, has_folds: bool) -> str:
    flips_suffice = least_p(n_listeners) <= FILTERED_ALPHA_FRACTION * alpha
    if test == "auto":
        test = "max-t" if flips_suffice else "bonferroni" if n_listeners > 1 else "jackknife"
    if _UNITS[test] != "listeners" and not has_folds:
        raise ValueError(f"The {test} test is over folds. Pass a cross-validation result.")
    if _UNITS[test] == "listeners" and not (
        n_listeners > 1 if test == "bonferroni" else flips_suffice
    ):
        raise ValueError(
            f"The {test} test cannot reach p = {alpha:g} with {n_listeners} listener(s). "
            'Use test="auto".'
        )
    return test


def _is_confounded(trials: Trials, pair: tuple[str, str]) -> bool:
    if "attended_talker" in trials.metadata:
        shares = trials.metadata["attended_talker"].value_counts(normalize=True)
        return bool(shares.max() > 1 - _LEAST_SWAPPED)
    time = StimulusTime(trials, pair)
    heard = np.zeros((2, time.n_material), bool)
    for rows in time.material:
        heard[0, rows[0]] = heard[1, rows[1]] = True
    first, second = heard[:, 1:]  # 0 is silence
    return bool(np.sum(first & second) < _LEAST_SWAPPED * first.sum())


def _probe(
    ensemble: Ensemble, pair: tuple[str, str], response: str, order: int, test: str
) -> list[np.ndarray]:
    as_paper = test == "paper"
    if response == "click":
        clicks = click_response(ensemble, levels="paper" if as_paper else "quantiles")
        return [clicks[stream].data for stream in pair]
    measure: Any = polynomial_kernels if ensemble.memoryless else sweep_response
    kernels = measure(ensemble, n_orders=max(order, 5), amplitude=1.0 if as_paper else None)
    return [kernels[stream, order].data for stream in pair]


def _run_test(
    test: str,
    response: str,
    samples: np.ndarray,
    is_valid: np.ndarray,
    info: mne.Info,
    rng: Seed,
    alpha: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return t and corrected p. ``is_valid`` has the shape (n_units, n_channels, 1).

    Invalid samples are zero, so they contribute nothing under any flip of signs.
    """
    differences, n_units = samples[:, 0] - samples[:, 1], is_valid.sum(0)
    t = compute_masked_t(differences, is_valid)
    if test == "cluster":
        return t, cluster(differences, info, rng, alpha)
    if test == "paper":  # which corrects over lags or frequencies, but not over channels
        return t, bonferroni(t, n_units, t.shape[1])
    if test == "jackknife":
        t /= np.maximum(n_units - 1, 1)  # folds share their training data
        return t, bonferroni(t, n_units, t.size)

    def corrected(values: np.ndarray) -> np.ndarray:
        if test == "max-t":
            return max_t(values * is_valid, rng, alpha)
        return bonferroni(compute_masked_t(values, is_valid), n_units, t.size)

    if response == "spectrum":
        return t, corrected(differences)
    # The filter helps where the difference has the response's topography, and hurts where
    # it has another. So both versions are tested, each at its share of the level.
    p_values = np.minimum(
        corrected(denoised_differences(samples, info["sfreq"])) / FILTERED_ALPHA_FRACTION,
        corrected(differences) / (1 - FILTERED_ALPHA_FRACTION),
    )
    # The filter also spreads a difference over points, so each must show it by itself.
    return t, p_values.clip(bonferroni(t, n_units, 1), 1)
