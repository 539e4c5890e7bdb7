"""Test whether an encoder's nonlinearity is more than it would invent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import mne
import numpy as np
from sklearn.base import clone

from .._encoding.dnn import EncoderDNN
from .._encoding.lagged import LaggedEncoder
from .._encoding.preparation import StudyFitter, study_for
from .._encoding.study import Study
from .._evaluation.fitting import check_encoder, ridge_like, root_seed
from .._evaluation.loop import has_hook
from .._identification.kernels import compute_harmonic_power, polynomial_kernels
from .._identification.protocol import as_ensemble
from .._identification.sweep import sweep_response
from .._identification.variance import variance_shares
from .._jobs import Result, run_jobs
from .._messages import Verbose, check_choice, check_count
from .._model_selection.folds import Fold
from .._model_selection.split import StimulusSplit
from .._numerics.threads import limited_threads, single_blas_thread
from .._storage import PathLike
from .._trials.trials import as_trials
from .._trials.types import Data, Seed, Streams
from .nulls import best_linear_system, best_system_without_memory, pooled_score, refit

_SHARE_SECONDS = 180  # of speech on which the temporal share is taken


@dataclass(frozen=True, repr=False)
class NonlinearityTest:
    """Whether a network's nonlinearity is real, from :func:`assess_nonlinearity`.

    Attributes
    ----------
    r_network, r_ridge : float
        Held-out r, against the mean EEG of listeners who heard the same stimuli.
    gain : float
        ``r_network`` less ``r_linear``, or for the static null less ``r_static``. If both are
        None, it is the gain over ridge.
    share : float
        The harmonic distortion: the RMS of harmonics 2 to 5 over that of the first, with
        all streams together. For the static null, the temporal share of the variance.
    null_gain, null_share : array, shape (n_nulls,)
        The same on surrogate data from a linear or static system.
    p_gain, p_share : float
        How often the surrogates reach the observed value, counting it too. In the test
        for memory, ``p_gain`` is 1 unless the gain is positive.
    null : "linear" | "static"
        What was tested against.
    r_static : float | None
        For the static null, the held-out r of a model without memory.
    r_linear : float | None
        For the dense architecture with L-BFGS, the held-out r of that network with linear units.
    """

    r_network: float
    r_ridge: float
    gain: float
    share: float
    null_gain: np.ndarray
    null_share: np.ndarray
    p_gain: float
    p_share: float
    null: str = "linear"
    r_static: float | None = None
    r_linear: float | None = None

    def __repr__(self) -> str:
        statistic = "temporal share" if self.null == "static" else "harmonic distortion"
        return (
            f"<NonlinearityTest | gain in r {self.gain:.4f} (p = {self.p_gain:.3g}), {statistic} "
            f"{self.share:.1%} (p = {self.p_share:.3g}), "
            f"{len(self.null_gain)} {self.null} nulls>"
        )


def assess_nonlinearity(
    encoder: EncoderDNN,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    null: Literal["linear", "static"] = "linear",
    n_nulls: int = 99,
    n_folds: int = 3,
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> NonlinearityTest:
    """Test whether the brain's response is nonlinear, or the network only makes it seem so.

    A network finds some nonlinearity even in a linear system. So its gain over a linear model
    and its harmonic distortion are compared with those on surrogate data. For the default network
    that model is the same network with linear units; otherwise it is ridge. Both get the same
    robustly weighted data, so that artefacts favour neither.

    Each surrogate is the best linear model's prediction plus its residuals, rotated in
    time. Both models are cross-validated anew on each. The result speaks of
    these listeners together, not of a population.

    With ``null="static"`` the question is whether the brain has memory. The surrogates then
    come from the best model that bends each moment's levels, and the network's gain over
    that model and its temporal share are tested. Go by ``p_gain``.

    Parameters
    ----------
    encoder : EncoderDNN
        Is cloned for each fit.
    trials : Trials | Raw | Epochs | list
        The data.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    null : "linear" | "static"
        The simpler system. "static" needs an architecture with memory.
    n_nulls : int
        The number of surrogates. The least p is ``1 / (n_nulls + 1)``.
    n_folds : int
        Folds over stimulus time.
    rng : int | Generator | None
        The seed; by default the encoder's.
    n_jobs : int | None
        How many cores to use, as in joblib.
    cache : path-like | None
        A folder that keeps each finished surrogate, so that a stopped run resumes and
        a larger ``n_nulls`` adds to a smaller.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    test : NonlinearityTest
        Both statistics, their null distributions and p-values.

    See Also
    --------
    viz.plot_nonlinearity : Draw the result.
    sweep_response : The harmonic responses and each stream's distortion.
    decompose_variance : The temporal share.

    Examples
    --------
    >>> dnn.assess_nonlinearity(dnn.EncoderDNN(rng=0), trials).p_gain  # doctest: +SKIP
    0.01
    """
    if not (isinstance(encoder, EncoderDNN) and has_hook(encoder, "fit_study", "fit")):
        raise TypeError(
            "Ridge has no nonlinearity to assess, and surrogates bypass a fit of your own. "
            "Pass an EncoderDNN."
        )
    template = check_encoder(encoder)
    check_count("n_nulls", n_nulls)
    check_choice("null", null, ("linear", "static"))
    if null == "static" and template.memoryless:
        raise ValueError('null="static" tests for memory. Pass architecture="adaptive".')
    seed = root_seed(encoder, rng, cache is not None)
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        splitter = StimulusSplit(n_folds=n_folds, hold_out=encoder.hold_out)
        partition = splitter.partition(as_trials(trials, stimulus))
        with single_blas_thread():
            recorded = study_for(template, partition)
            n_labels = partition.folds[0].n_labels
            system = (
                best_linear_system(recorded, encoder.loss, n_labels)
                if template.memoryless
                else best_system_without_memory(template, recorded, n_labels, null == "static")
            )
            # From here on, the data and their surrogates are treated exactly alike.
            data = StudyFitter(recorded.reweighted(system).pooled(), None)
        del recorded
        settings = None if cache is None else data.key(encoder)
        results = run_jobs(
            _statistics,
            [(template, data, partition.folds, system, null, seed, n) for n in range(n_nulls + 1)],
            "Surrogates",
            n_jobs=n_jobs,
            cache=cache,
            key=lambda *job: (settings, n_folds, *job[-3:]),
        )
    network, simpler, shares = (
        np.array([result[name] for result in results]) for name in ("network", "simpler", "share")
    )
    gains = network - simpler
    # Surrogates are made by the static model, which therefore does unduly well on them. A
    # network that loses to it on the data can still beat their gains, and shows no memory.
    is_beaten = null == "static" and gains[0] <= 0
    return NonlinearityTest(
        r_network=float(network[0]),
        r_ridge=float(results[0]["ridge"]),
        gain=float(gains[0]),
        share=float(shares[0]),
        null_gain=gains[1:],
        null_share=shares[1:],
        p_gain=1.0 if is_beaten else float(np.mean(~(gains < gains[0]))),
        p_share=float(np.mean(~(shares < shares[0]))),
        null=null,
        r_static=float(simpler[0]) if null == "static" else None,
        r_linear=None if _make_linear_network(template) is None else float(simpler[0]),
    )


@single_blas_thread()
def _statistics(
    encoder: EncoderDNN,
    data: StudyFitter,
    folds: Sequence[Fold],
    system: Any,
    null: str,
    seed: int,
    draw: int,
) -> Result:
    """Cross-validate on the data (draw 0) or on a surrogate."""
    study = data.study
    if draw:
        rng = np.random.default_rng([seed, draw])
        study = study.surrogate(system, rng.uniform(0.1, 0.9, len(study.inputs)))
    # The share depends on the initial weights, so all draws start from the same ones.
    summary = encoder.summarize(study, shared=True)
    models, network = refit(encoder, study, folds, seed, summary)
    ridge, linear = np.nan, _make_linear_network(encoder)
    if not draw or (null == "linear" and linear is None):
        baseline = ridge_like(encoder)
        alike = replace(study, targets={baseline.loss: study.targets[encoder.loss]})
        ridge = refit(baseline, alike, folds, seed)[1]
    if null == "static":
        # Its curves have seen the real test data, which can only favour the null.
        static = [system.model.with_other_eeg(study, fold) for fold in folds]
        simpler, share = pooled_score(static, study, folds), _temporal_share(models, study)
    else:
        simpler = ridge if linear is None else refit(linear, study, folds, seed, summary)[1]
        share = _compute_pooled_distortion(models)
    return {"network": network, "ridge": ridge, "simpler": simpler, "share": share}


def _make_linear_network(encoder: EncoderDNN) -> EncoderDNN | None:
    """Return the dense network with linear units, or None for other architectures and Nadam.

    It has the same priors over lags and channels. On weak responses these gain more over ridge
    than surrogates reproduce, so a gain over ridge would pass for nonlinearity.
    """
    if encoder.architecture != "dense" or encoder.solver == "nadam":
        return None
    return clone(encoder).set_params(activation="linear")


def _temporal_share(models: list[LaggedEncoder], study: Study) -> float:
    seconds = np.cumsum([inputs.shape[1] for inputs in study.inputs]) / study.sfreq
    speech = study.inputs[: 1 + int(np.searchsorted(seconds, _SHARE_SECONDS))]
    most = round(_SHARE_SECONDS * study.sfreq)
    return float(variance_shares([as_ensemble(models)], [x[:, :most] for x in speech])[0, -1])


def _compute_pooled_distortion(models: list[LaggedEncoder]) -> float:
    """Return the harmonic distortion of the mean of ``models``, over all streams together."""
    measure: Any = polynomial_kernels if models[0].memoryless else sweep_response
    power = compute_harmonic_power(measure(models)).to_numpy().sum(1)
    return float(np.sqrt(power[1:].sum() / power[0]))
