"""A finished group analysis, and its tests."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import mne
import numpy as np
import pandas as pd
from scipy import ndimage

from ..._encoding.base import BaseEncoder
from ..._messages import check_choice, check_count, counted
from ..._trials.channels import clean_info, subset_info
from ..._trials.metadata import with_metadata
from ..._trials.trials import Trials
from ..._trials.types import Seed
from ..inference import check_level
from .design import Design, cell_name
from .effects import Effect
from .peaks import Gauge

N_PERMUTATIONS = 1024
SMOOTHING = 0.016
_SCALAR_PERMUTATIONS = 4096


@dataclass(frozen=True, repr=False)
class GroupTest:
    """Where responses show an effect, from :meth:`GroupAnalysis.test`.

    Attributes
    ----------
    p_values : array, shape (n_channels, n_times)
        Corrected over channels and lags.
    statistic : array, shape (n_channels, n_times)
        Welch's t, after any smoothing. For an effect of several contrasts, the root of an F.
    estimate : Evoked | None
        The second level less the first; for an interaction the difference of such differences,
        and for a covariate the change with each of its units. None for several contrasts.
    times : array, shape (n_times,)
        The lags in seconds.
    info : Info
        The channels.
    effect, test : str
        What was tested, and how.
    stream : str | None
        Whose responses; None for an effect of the stream.
    subjects : list of str
        The listeners who had all the conditions, and were tested.
    alpha : float
        The significance level of ``mask``.
    """

    p_values: np.ndarray
    statistic: np.ndarray
    estimate: mne.Evoked | None
    times: np.ndarray
    info: mne.Info
    effect: str
    test: str
    stream: str | None
    subjects: list[str]
    alpha: float

    @property
    def mask(self) -> np.ndarray:
        """Where the effect is significant, for the ``mask`` of MNE's plots."""
        return self.p_values <= self.alpha

    def __repr__(self) -> str:
        return (
            f"<GroupTest | {self.effect}, {self.stream or 'all streams'}, {self.test} test over "
            f"{counted(len(self.subjects), 'listener')}: least p = {self.p_values.min():.3g}>"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupAnalysis:
    """Responses, peaks and scores of each listener and condition, from :func:`analyze_groups`.

    Attributes
    ----------
    peaks : DataFrame
        By ``subject``, the factors, ``stream`` and ``peak``, the ``latency`` in seconds and the
        ``amplitude`` in volts, with the metadata. They are made for statistics: their mean in
        a cell is the peak of that cell's mean response, and noise scatters a listener's values
        without biasing them. The latency is NaN where that response has no clear peak.
    scores : DataFrame
        By ``subject`` and the factors, the ``seconds`` of usable data, the held-out ``r`` over
        folds and channels, and the decoding ``accuracy``, with the metadata. Each comes from
        models of those data alone, so both do fall with more noise and less data.
    missing : DataFrame
        The ``subject`` and the within factors of each cell without data.
    channels : list of str
        The channels on whose mean the peaks were measured.
    gauges : dict
        By peak, the ``window`` in which it was looked for, and the ``smoothing`` in seconds.
    responses : array, shape (n_listeners, n_conditions, n_streams, n_channels, n_times)
        The click responses in volts; NaN where there are none.
    streams : list of str
        The stream names, the attended one first.
    times : array, shape (n_times,)
        The lags in seconds.
    info : Info
        The channels that are good in some listener.
    """

    design: Design
    responses: np.ndarray
    streams: list[str]
    times: np.ndarray
    info: mne.Info
    channels: list[str]
    gauges: dict[str, Gauge]
    peaks: pd.DataFrame
    scores: pd.DataFrame
    missing: pd.DataFrame
    estimator: BaseEncoder
    models: dict[Any, BaseEncoder]
    trials: Trials
    settings: dict[str, Any]
    _tests: dict[tuple[object, ...], GroupTest] = field(default_factory=dict)

    @cached_property
    def evokeds(self) -> dict[str, dict[str, list[mne.Evoked]]]:
        """The listeners' responses by stream and cell, as in ``["attended"]["patient/noise"]``.

        :func:`mne.viz.plot_compare_evokeds` takes a stream's dict. Each ``comment`` names the
        listener, the cell and the stream.
        """
        found: dict[str, dict[str, list[mne.Evoked]]] = {stream: {} for stream in self.streams}
        design = self.design
        for row in np.argsort(design.membership, kind="stable"):
            subject = design.listeners.index[row]
            for condition, own in zip(design.conditions, self.responses[row], strict=True):
                cell = cell_name(design.groups[design.membership[row]] + condition)
                for stream, data in zip(self.streams, own, strict=True):
                    if np.isfinite(data).any():
                        comment = f"sub-{subject}/{cell}/{stream}"
                        evoked = self._make_listener_evoked(data, subject, comment)
                        found[stream].setdefault(cell, []).append(evoked)
        return found

    def test(
        self,
        effect: str,
        *,
        stream: str | None = None,
        test: str = "cluster",
        smoothing: float | None = None,
        alpha: float = 0.05,
        n_permutations: int = N_PERMUTATIONS,
        rng: Seed = 0,
    ) -> GroupTest:
        """Test at which channels and lags the responses show a main effect or an interaction.

        The test holds for groups of unequal size and noise. Each effect is adjusted for all
        others, and groups count equally. Listeners who lack a condition are left out.

        Parameters
        ----------
        effect : str
            A factor or covariate, or several joined by colons: "group", "condition",
            "group:condition". "stream" is a within factor too, so "group:stream" asks whether
            attention acts differently in the groups.
        stream : str | None
            Whose responses are tested; by default the attended talker's.
        test : "cluster" | "max-t"
            Both keep the chance of any false finding below ``alpha``. "cluster" has more power
            for broad effects, but only says that there is one, not where it ends. With "max-t"
            each point of the mask holds by itself.
        smoothing : float | None
            The SD in seconds of a Gaussian over lags that is applied first. A response's noise
            is faster than its peaks, so this adds power. By default 0.016 for "cluster", and 0
            for "max-t", where it would spread an effect to other lags.
        alpha : float
            The family-wise level.
        n_permutations : int
            How many flips of sign are tried at most.
        rng : int | Generator | None
            The seed of the flips.

        Returns
        -------
        result : GroupTest
            The corrected p-values, and the effect as an Evoked.
        """
        check_choice("test", test, ("cluster", "max-t"))
        check_level(alpha)
        check_count("n_permutations", n_permutations, int(np.ceil(1 / alpha)))
        smoothing = SMOOTHING * (test == "cluster") if smoothing is None else smoothing
        if not 0 <= smoothing <= 0.1:
            raise ValueError(f"smoothing must lie between 0 and 0.1 seconds, got {smoothing}.")
        also = ["stream"] * (len(self.streams) > 1)
        name = self.design.find(effect, also)
        terms, within, values = self.design.effects(also)[name], self.design.within, self.responses
        if "stream" in terms[1]:
            if stream is not None:
                raise ValueError("An effect of the stream takes all streams. Leave stream out.")
            within = within | {"stream": self.streams}
        else:
            check_choice("stream", stream := stream or self.streams[0], self.streams)
            values = values[:, :, self.streams.index(stream)]
        key = name, stream, test, smoothing, alpha, n_permutations, rng
        if isinstance(rng, int) and key in self._tests:
            return self._tests[key]
        shape = self.responses.shape[-2:]
        layout = len(values), -1, shape[0] * shape[1]
        found = plain = Effect(self.design, values.reshape(layout), terms, within)
        if smoothing:
            values = ndimage.gaussian_filter1d(values, smoothing * self.info["sfreq"])
            found = Effect(self.design, values.reshape(layout), terms, within)
        if test == "cluster":
            p_values = found.cluster(self.info, n_permutations, rng)
        else:
            p_values = found.max_t(n_permutations, rng)
        estimate = None
        if plain.estimate is not None:
            estimate = self._evoked(plain.estimate.reshape(shape), name, len(found.subjects))
        arrays = p_values.reshape(shape), found.statistic()[0].reshape(shape), estimate, self.times
        self._tests[key] = GroupTest(*arrays, self.info, name, test, stream, found.subjects, alpha)
        return self._tests[key]

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each ``effect`` on each ``measure``: latency, amplitude, r and accuracy.

        The ``estimate`` and ``statistic`` are as in :class:`GroupTest`, and ``p`` is corrected
        over the peaks of one stream.
        """
        design, rows = self.design, []
        long = self.to_data_frame().fillna({"stream": "", "peak": ""}).query("measure != 'seconds'")
        for (measure, stream), own in long.groupby(["measure", "stream"], sort=False):
            peaks = own.groupby("peak", sort=False)
            by_peak = {peak: design.spread(one, one["value"]) for peak, one in peaks}
            by_peak = {peak: x for peak, x in by_peak.items() if self.can_test(x)}
            for name, terms in design.effects().items() if by_peak else ():
                found = Effect(design, np.stack([*by_peak.values()], -1), terms, design.within)
                columns = {
                    "measure": measure,
                    "stream": stream or None,
                    "peak": [peak or None for peak in by_peak],
                    "effect": name,
                    "estimate": np.nan if found.estimate is None else found.estimate,
                    "statistic": found.statistic()[0],
                    "p": found.max_t(_SCALAR_PERMUTATIONS, 0),
                }
                rows += pd.DataFrame(columns).to_dict("records")
        names = ["measure", "stream", "peak", "effect", "estimate", "statistic", "p"]
        return pd.DataFrame(rows, columns=names)

    def can_test(self, values: np.ndarray) -> bool:
        """Tell whether enough listeners of each group have a value in every condition.

        Parameters
        ----------
        values : array, shape (n_listeners, ...)
            Such as one stream's ``responses``.

        Returns
        -------
        enough : bool
            False, for one, for a masker that a condition lacks.
        """
        is_finite = np.isfinite(values)
        if values.ndim > 3:  # responses, which are NaN in a listener's bad channels
            is_finite = is_finite.any(-2)
        complete = is_finite.reshape(len(values), -1).all(1)
        sizes = np.bincount(self.design.membership, complete)
        return bool(sizes.min() >= 2 and (sizes - 1).sum() > len(self.design.covariates))

    def to_data_frame(self) -> pd.DataFrame:
        """Give all peaks and scores in one long table, as R and mixed models take it.

        Returns
        -------
        table : DataFrame
            ``subject``, the factors, ``stream``, ``peak``, ``measure`` and ``value``, then the
            covariates and other metadata. Scores have no stream and no peak.
        """
        keys = ["subject", *self.design.factors]
        peaks = self.peaks[[*keys, "stream", "peak", "latency", "amplitude"]]
        scores = self.scores[[*keys, *self.settings["scores"]]]
        parts = [peaks.melt([*keys, "stream", "peak"]), scores.melt(keys)]
        long = pd.concat(parts, ignore_index=True).rename(columns={"variable": "measure"})
        return with_metadata(long, self.trials, keys)

    def _make_listener_evoked(self, data: np.ndarray, subject: str, comment: str) -> mne.Evoked:
        """Wrap a response with the listener's projectors, without the channels that it lacks."""
        indices = [i for i, trial in enumerate(self.trials.records) if trial.subject == subject]
        is_good = np.isfinite(data).all(1)
        ch_names = np.array(self.info["ch_names"])[is_good].tolist()
        info = clean_info(subset_info(self.trials[indices].info, ch_names), bads=self.info["bads"])
        return mne.EvokedArray(data[is_good], info, self.times[0], comment, verbose="error")

    def _evoked(self, data: np.ndarray, comment: str, nave: int) -> mne.Evoked:
        return mne.EvokedArray(
            data.copy(), self.info, self.times[0], comment, nave, verbose="error"
        )

    def __repr__(self) -> str:
        listeners = counted(len(self.design.listeners), "listener")
        effects = ", ".join(self.design.effects()) or "none"
        return f"<GroupAnalysis | {listeners}, effects: {effects}>"
