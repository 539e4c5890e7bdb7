"""Compare encoders on the same folds, by listener, under the noise ceiling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import mne
import numpy as np
import pandas as pd
from scipy import stats

from .._encoding.base import BaseEncoder
from .._evaluation.cross_validation import make_splitter
from .._evaluation.fitting import check_encoder
from .._evaluation.results import CrossValidation
from .._evaluation.together import cross_validate_together
from .._messages import Verbose, check_choice, check_count, counted
from .._model_selection.split import StimulusSplit
from .._numerics.threads import limited_threads
from .._storage import PathLike
from .._trials.metadata import with_metadata
from .._trials.trials import as_trials
from .._trials.types import Data, Seed, Streams
from .ceiling import ceiling_sources, noise_ceiling
from .mean_score import compute_crossed_error

CEILING = "ceiling"


class PairedTest(NamedTuple):
    """Whether one encoder predicts better than another, from :meth:`EncoderComparison.test`.

    Attributes
    ----------
    difference : float
        The mean held-out r of the first, less that of the second.
    ratio : float
        The first mean over the second; NaN unless the second is positive.
    interval : tuple of float
        The 95 % confidence interval of the difference.
    p : float
        The two-sided p-value, with listeners and folds as random effects.
    p_listeners : float
        That of the usual paired t-test, which takes the fitted models and the speech as fixed.
    n_listeners : int
        How many listeners it rests on.
    """

    difference: float
    ratio: float
    interval: tuple[float, float]
    p: float
    p_listeners: float
    n_listeners: int


@dataclass(frozen=True, eq=False, repr=False)
class EncoderComparison:
    """Several encoders' scores on the same folds, from :func:`compare_encoders`.

    Attributes
    ----------
    scores : DataFrame
        Held-out ``r`` by ``model``, ``subject``, ``fold`` and ``channel``, with each
        listener's metadata.
    results : dict of CrossValidation
        By name, each encoder's models, for the probes.
    ceiling : DataFrame | None
        From :func:`noise_ceiling`, unless no sound was heard twice.
    """

    scores: pd.DataFrame
    results: Mapping[str, CrossValidation]
    ceiling: pd.DataFrame | None

    @property
    def by_listener(self) -> pd.DataFrame:
        """Each listener's r, averaged over folds and channels, with a column for each encoder."""
        return self.scores.pivot_table("r", "subject", "model", dropna=False)[list(self.results)]

    @property
    def summary(self) -> pd.DataFrame:
        """The mean ``r`` of each encoder and the ceiling, and its ``ratio`` to the first one's."""
        r = self.by_listener.mean()
        if self.ceiling is not None:
            r[CEILING] = self.ceiling.groupby("subject")["r"].mean().mean()
        return pd.DataFrame({"r": r, "ratio": r / (r.iloc[0] if r.iloc[0] > 0 else np.nan)})

    def test(self, first: str, second: str) -> PairedTest:
        """Test whether two encoders differ, for other listeners and other speech.

        All listeners of a fold share its model and its speech, so they are lucky together,
        and a paired t-test over listeners alone can find too much. Here the error holds the
        spread over folds as well: a t-test with crossed random effects, and
        Satterthwaite's degrees of freedom. More folds make it more powerful.

        Parameters
        ----------
        first, second : str
            The encoders' names.

        Returns
        -------
        test : PairedTest
            The difference, its interval and its p-value, not corrected for other tests.
        """
        check_choice("first", first, self.results)
        check_choice("second", second, [name for name in self.results if name != first])
        r = self.scores.pivot_table("r", ["subject", "fold"], "model", dropna=False)
        differences = (r[first] - r[second]).dropna().unstack()
        if len(differences) < 2:
            raise ValueError(
                "A paired test needs two or more listeners. For one, use assess_nonlinearity."
            )
        a, b = self.by_listener.loc[differences.index, [first, second]].mean()
        by_listener, n_listeners = differences.mean(axis=1), len(differences)
        mean, (error, df) = float(by_listener.mean()), compute_crossed_error(differences)
        margin = float(error * stats.t.isf(0.025, df))
        return PairedTest(
            difference=mean,
            ratio=a / b if b > 0 else np.nan,
            interval=(mean - margin, mean + margin),
            p=_two_sided(mean, error, df),
            p_listeners=_two_sided(mean, by_listener.sem(), n_listeners - 1),
            n_listeners=n_listeners,
        )

    def __repr__(self) -> str:
        means = ", ".join(f"{name} {r:.4f}" for name, r in self.summary["r"].items())
        return f"<EncoderComparison | {counted(len(self.by_listener), 'listener')}, r: {means}>"


def _two_sided(mean: float, error: float, df: float) -> float:
    return float(2 * stats.t.sf(abs(mean) / error, df)) if error else float(not mean)


def compare_encoders(
    encoders: Mapping[str, BaseEncoder],
    trials: Data,
    stimulus: Streams | None = None,
    *,
    n_folds: int | None = None,
    n_repeats: int = 1,
    split: str | StimulusSplit = "time",
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> EncoderComparison:
    """Find out which of several encoders predicts the EEG best, and how much is left.

    All are tested on the same folds and samples. Each trains on all the stimulus that
    its own lags and memory keep clear of the test data.

    Parameters
    ----------
    encoders : dict of encoder
        By name, ours or your own. They may differ in features and lags. Each is cloned
        for each fit. Put the baseline first.
    trials : Trials | Raw | Epochs | list
        The data.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    n_folds : int | None
        As in :func:`cross_validate_encoder`.
    n_repeats : int
        Initialisations in each fold, for the encoders that take a seed.
    split : "time" | "trial" | "listener" | "paper" | StimulusSplit
        As in :func:`cross_validate_encoder`.
    rng : int | Generator | None
        The seed; by default each encoder's own.
    n_jobs : int | None
        How many cores to use, as in joblib.
    cache : path-like | None
        A folder that keeps each finished fit, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    ladder : EncoderComparison
        The scores, with paired tests and the noise ceiling.

    See Also
    --------
    viz.plot_ladder : Draw the result.
    cross_validate_encoder : One encoder, with a control.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_channels=8, kind="feature", rng=0)
    >>> encoders = {"short": dnn.EncoderTRF(tmax=0.05), "long": dnn.EncoderTRF()}
    >>> dnn.compare_encoders(encoders, trials).test("long", "short").difference > 0
    True
    """
    if not (isinstance(encoders, Mapping) and encoders):
        raise TypeError('Pass a dict of encoders first, as in {"linear": EncoderTRF()}.')
    if CEILING in encoders or not all(isinstance(name, str) for name in encoders):
        raise ValueError(f"Name each encoder by a string other than {CEILING!r}.")
    trials = as_trials(trials, stimulus)
    encoders = {name: check_encoder(encoder) for name, encoder in encoders.items()}
    check_count("n_repeats", n_repeats)
    splitter, *others = (make_splitter(split, n_folds, one) for one in encoders.values())
    if any(other.hold_out != splitter.hold_out for other in others):
        raise ValueError("The encoders differ in hold_out, but must share folds. Give them one.")
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        results = cross_validate_together(
            encoders, trials, splitter, n_repeats=n_repeats, rng=rng, n_jobs=n_jobs, cache=cache
        )
        ceiling = noise_ceiling(trials) if ceiling_sources(trials) else None
    scores = pd.concat([cv.scores for cv in results.values()], ignore_index=True)
    return EncoderComparison(with_metadata(scores, trials), results, ceiling)
