"""Accuracy, its uncertainty, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from .._messages import check_count, suggest

# Decisions that differ in any of these are never pooled.
_CONDITION = ("decoder", "reference", "snr", "window")
_NEEDED = ("subject", "correct")
_N_INTERPOLATED = 1000
_MIN_LEVEL_DB = 0.5
_FEWEST_DEGREES = 4
# Folds train on each other's test data, so without an effect their errors go together. For
# least squares that raises the variance by 1 + 1 / pi, and simulations give 1.2 to 1.5.
_CROSS_VALIDATED = 1.4


def summarize_attention(
    table: pd.DataFrame,
    *,
    by: str | Sequence[str] = (),
    confidence: float = 0.95,
    n_talkers: int | None = None,
) -> pd.DataFrame:
    """Give accuracies with confidence intervals, and the threshold above which they beat chance.

    Decisions of one listener are not independent, nor are those of different listeners on
    the same speech, nor those of folds that train on each other. Intervals and thresholds
    allow for all three.

    Parameters
    ----------
    table : DataFrame
        From :func:`evaluate_attention`, also if it was saved and read again. Tables of
        several decoders can be joined, with a column ``decoder``.
    by : str | list of str
        Further columns to group by, such as "subject" or the trials' metadata. References,
        SNRs, windows and decoders are always kept apart.
    confidence : float
        The level of the intervals and of the threshold.
    n_talkers : int | None
        Sets chance. By default each window's own number of talkers.

    Returns
    -------
    summary : DataFrame
        The ``accuracy`` as the mean over listeners, with ``ci_low`` and ``ci_high``.
        ``chance`` is the accuracy to expect without attention, which exceeds
        ``chance_threshold`` with probability ``1 - confidence`` at most. Both rise if the
        decoder gains from a level difference between the talkers. Also ``n_decisions``,
        ``n_listeners`` and the mean scores. Interval and threshold are never tighter than the
        exact binomial ones.

    See Also
    --------
    mesd : Weigh accuracy against the window's length.
    snr_threshold : Find how much noise is tolerated.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=2, n_channels=8, kind="feature", rng=0)
    >>> table = dnn.evaluate_attention(dnn.AttentionDecoder(), trials, windows=[10])
    >>> summary = dnn.summarize_attention(table, by="subject")
    >>> (summary["accuracy"] > summary["chance_threshold"]).tolist()
    [True, True]
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, got {confidence}.")
    by = [by] if isinstance(by, str) else list(by)
    for name in (*_NEEDED, *by):
        if name not in table:
            raise ValueError(
                f"The table has no column {name!r}. It holds the trials' metadata, and what "
                f"evaluate_attention adds. {suggest(name, map(str, table.columns))}"
            )
    if n_talkers is not None:
        check_count("n_talkers", n_talkers, 2)
    if n_talkers or "n_talkers" not in table:
        table = table.assign(n_talkers=n_talkers or table.attrs.get("n_talkers", 2))
    by = list(dict.fromkeys([*by, *(name for name in _CONDITION if name in table)]))
    groups = pd.DataFrame(table).groupby(by, dropna=False, sort=False, observed=True)
    return pd.DataFrame(
        dict(zip(by, key, strict=True)) | _summary(group, confidence) for key, group in groups
    )


def _summary(decisions: pd.DataFrame, confidence: float) -> dict[str, float]:
    listener = pd.factorize(decisions["subject"], use_na_sentinel=False)[0]
    counts = np.bincount(listener)
    weights = 1 / (len(counts) * counts[listener])
    stimulus = pd.factorize(decisions.get("stimulus", np.arange(len(listener))))[0]
    design = _Design(weights, listener, stimulus, _CROSS_VALIDATED if "split" in decisions else 1)
    correct = decisions["correct"].to_numpy(float)
    accuracy, guess = weights @ correct, 1 / decisions["n_talkers"].to_numpy(float)
    chance, threshold = weights @ guess, design.threshold(correct, guess, confidence)
    scores = decisions.reindex(columns=["r_attended", "r_unattended"])
    if "level" in decisions and abs(weights @ decisions["level"]) > _MIN_LEVEL_DB:
        # The EEG follows a louder talker more without any attention, at most in proportion.
        # Scores scaled to one level are at chance then, so they are what is tested. That
        # includes a decoder that has learned to choose the quieter talker.
        scaled = scores["r_attended"] / 10 ** (decisions["level"] / 20)
        fair = np.where(scores.isna().any(axis=1), correct, scaled > scores["r_unattended"])
        if (gain := accuracy - weights @ fair) > 0:
            chance, threshold = chance + gain, design.threshold(fair, guess, confidence) + gain
    low, high = design.interval(correct, weights @ guess, confidence)
    return {
        "accuracy": float(np.mean(np.bincount(listener, correct) / counts)),
        "ci_low": low,
        "ci_high": high,
        "chance": min(chance, 1),
        "chance_threshold": min(threshold, 1),
        "n_decisions": len(listener),
        "n_listeners": len(counts),
    } | scores.groupby(listener).mean().mean().to_dict()


@dataclass(frozen=True)
class _Design:
    """Each decision's weight in the accuracy, its listener and its stretch of stimulus."""

    weights: np.ndarray
    listener: np.ndarray
    stimulus: np.ndarray
    inflation: float  # of the binomial variance, where there is no effect

    @property
    def count(self) -> int:
        """The number of equally weighted decisions that would be as precise."""
        return round(1 / (self.weights @ self.weights))

    def interval(
        self, correct: np.ndarray, chance: float, confidence: float
    ) -> tuple[float, float]:
        """Cover the exact binomial interval, and t intervals over listeners and stimuli."""
        accuracy, level = self.weights @ correct, (1 + confidence) / 2
        test = stats.binomtest(round(accuracy * self.count), self.count)
        low, high = test.proportion_ci(confidence)
        listeners, n_listeners = self._variance(correct - accuracy, self.listener)
        stimuli, n_stimuli = self._variance(correct - accuracy, self.stimulus)
        half = stats.t.ppf(level, n_listeners - 1) * np.sqrt(listeners) if n_listeners > 1 else 0
        if n_stimuli < len(correct):
            both = stimuli + max(listeners - accuracy * (1 - accuracy) / self.count, 0)
            half = max(
                half, stats.t.ppf(level, n_stimuli - 1) * np.sqrt(both) if n_stimuli > 1 else 1
            )
        if abs(accuracy - chance) <= (null := stats.norm.ppf(level) * np.sqrt(self._null(chance))):
            half = max(half, null)
        return max(min(low, accuracy - half), 0), min(max(high, accuracy + half), 1)

    def threshold(self, correct: np.ndarray, guess: np.ndarray, confidence: float) -> float:
        """Give the highest of the binomial threshold and those over listeners and stimuli."""
        chance = self.weights @ guess
        binomial, z = self._null(chance), stats.norm.ppf(confidence)
        exact = stats.binom.ppf(confidence, self.count, chance)
        threshold = max(exact, np.floor(self.count * (chance + z * np.sqrt(binomial)))) / self.count
        accuracy = self.weights @ correct
        listeners, n_listeners = self._variance(
            correct - guess - (accuracy - chance), self.listener
        )
        degrees = max(n_listeners - 1, _FEWEST_DEGREES)
        threshold = max(threshold, chance + stats.t.ppf(confidence, degrees) * np.sqrt(listeners))
        if self.stimulus.max() + 1 < len(correct):
            # Without attention, all decisions on a stretch could as well have gone the other way.
            stimuli = np.square(np.bincount(self.stimulus, self.weights * (correct - guess))).sum()
            variance = max(stimuli, binomial) + max(listeners - binomial, 0)
            threshold = max(threshold, chance + z * np.sqrt(variance))
        return float(threshold)

    def _null(self, chance: float) -> float:
        """Give the accuracy's variance if all decisions are guesses."""
        return self.inflation * chance * (1 - chance) / self.count

    def _variance(self, residuals: np.ndarray, clusters: np.ndarray) -> tuple[float, int]:
        """Give the accuracy's variance if whole clusters are sampled, and their number."""
        sums = np.bincount(clusters, self.weights * residuals)
        return float(sums @ sums) * len(sums) / (len(sums) - 1) if len(sums) > 1 else 0, len(sums)


def snr_threshold(table: pd.DataFrame, level: float = 0.88) -> pd.DataFrame:
    """Find the SNR at which accuracy first falls below a level, coming from above.

    Parameters
    ----------
    table : DataFrame
        From :func:`evaluate_attention`, with noises.
    level : float
        The accuracy, between 0 and 1. The default is that of Aroudi et al.

    Returns
    -------
    thresholds : DataFrame
        By ``reference`` and ``window``, the ``snr`` in dB, interpolated linearly. It is
        infinite if accuracy is below the level at the highest SNR, and minus infinity
        if it never is.

    See Also
    --------
    mne_dnnencoder.viz.plot_accuracy_by_snr : Draw the curves.
    """
    if not 0 < level <= 1:
        raise ValueError(f"level must be a share between 0 and 1, got {level}.")
    summary = summarize_attention(table[np.isfinite(table["snr"])])
    if summary.empty:
        raise ValueError("The table holds no noise. Evaluate with noises= and snrs=.")
    rows = []
    by = [name for name in _CONDITION if name in summary and name != "snr"]
    for key, curve in summary.groupby(by, sort=False):
        snr, accuracy = curve.sort_values("snr", ascending=False)[["snr", "accuracy"]].T.values
        first = int(np.argmax(accuracy < level))
        if first:
            found = np.interp(level, accuracy[[first, first - 1]], snr[[first, first - 1]])
        else:
            found = np.inf if accuracy[0] < level else -np.inf
        rows.append((*key, found))
    return pd.DataFrame(rows, columns=[*by, "snr"])


@dataclass(frozen=True)
class SwitchDuration:
    """How soon a hearing aid would follow a switch of attention; from :func:`mesd`.

    Attributes
    ----------
    seconds : float
        The minimal expected switch duration.
    window, accuracy : float
        The working point that reaches it.
    n_states : int
        The gain states of the hearing aid at that point.
    """

    seconds: float
    window: float
    accuracy: float
    n_states: int


def mesd(
    windows: Sequence[float],
    accuracies: Sequence[float],
    *,
    confidence: float = 0.8,
    comfort: float = 0.65,
    min_states: int = 5,
) -> SwitchDuration:
    """Rate a decoder by how soon a hearing aid would follow a switch between two talkers.

    Short windows decide sooner but worse. The minimal expected switch duration is the time
    at the best of them, if each decision moves the gain by one step.

    Parameters
    ----------
    windows : list of float
        Decision windows in seconds.
    accuracies : list of float
        The accuracy at each, between 0 and 1. Points at or below 0.5 cannot steer.
    confidence : float
        The paper's P0: the share of time that the gain should stay comfortable.
    comfort : float
        The paper's c: the lowest comfortable gain, as a share of its range.
    min_states : int
        The paper's N_min: the fewest gain states.

    Returns
    -------
    result : SwitchDuration
        The duration in ``seconds``, and its working point.

    See Also
    --------
    summarize_attention : Gives the accuracies.
    track_attention : Measure the delay on real switches.

    References
    ----------
    Geirnaert, Francart and Bertrand (2020) define the measure.

    Examples
    --------
    >>> round(dnn.mesd([1, 5, 10, 20, 30, 60], [0.53, 0.61, 0.69, 0.76, 0.84, 0.9]).seconds, 1)
    49.5
    """
    lengths, shares = np.asarray(windows, float), np.asarray(accuracies, float)
    check_count("min_states", min_states, 2)
    if lengths.ndim != 1 or lengths.shape != shares.shape or not (lengths > 0).all():
        raise ValueError("Give positive windows, and one accuracy for each.")
    if not (((shares >= 0) & (shares <= 1)).all() and 0 < confidence < 1 and 0 < comfort < 1):
        raise ValueError("accuracies, confidence and comfort are shares between 0 and 1.")
    if not (shares > 0.5).any():
        raise ValueError("No accuracy is above 0.5, so attention would never be followed.")
    order = np.argsort(lengths)
    grid = np.linspace(lengths.min(), lengths.max(), _N_INTERPOLATED)
    points = [
        SwitchDuration(float(window * steps), float(window), float(p), n_states)
        for window, p in zip(grid, np.interp(grid, lengths[order], shares[order]), strict=True)
        if p > 0.5 + 1e-5  # nearer to chance, millions of states are needed
        for steps, n_states in [_expected_steps(p, confidence, comfort, min_states)]
    ]
    return min(points, key=lambda point: point.seconds)


def _expected_steps(p: float, confidence: float, comfort: float, fewest: int) -> tuple[float, int]:
    """Give the decisions that a switch takes, and the number of states."""
    log_odds = np.log(p) - np.log(max(1 - p, 1e-300))
    for size in 2 ** np.arange(4, 32):
        n = np.arange(fewest, fewest + size)
        edge = np.logaddexp(np.log(confidence), np.log1p(-confidence) + n * log_odds)
        if (enough := np.floor(edge / log_odds) / (n - 1) >= comfort).any():
            break
    n_states = int(n[enough.argmax()])
    target = int(np.ceil(comfort * (n_states - 1) + 1))
    start = np.arange(1, target)
    detours = p * (np.exp(-target * log_odds) - np.exp(-start * log_odds)) / (2 * p - 1) ** 2
    steps = (target - start) / (2 * p - 1) + detours
    return float(np.average(steps, weights=np.exp((1 - start) * log_odds))), n_states
