"""Cross-validate attention decoding over windows, noises and references."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import mne
import numpy as np
import pandas as pd
from sklearn.base import clone

from .._decoding.base import BaseDecoder, get_decoder
from .._decoding.contests import check_target, contests
from .._decoding.decisions import check_windows
from .._decoding.references import check_audio, check_sources, noise_name
from .._messages import Verbose, check_choice, counted, logger, warn
from .._model_selection.stimulus_time import StimulusTime
from .._numerics.covariance import lag_range
from .._numerics.threads import limited_threads
from .._plugins import get_plugin
from .._stimuli.noises import Noise
from .._stimuli.predictors import named_features
from .._storage import PathLike
from .._trials.metadata import with_metadata
from .._trials.trials import Trials, as_trials
from .._trials.types import Data, Seed, Streams
from .conditions import Condition, open_references
from .control import draw_misalignment, misaligned
from .decision_table import stimulus_numbers, tabulate
from .decoder_splits import fix_pass_band, make_groups
from .fitting import root_seed
from .window_scores import HeldOut, clean_conditions, held_out_scores, is_fast


def evaluate_attention(
    decoder: BaseDecoder | str,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    windows: Iterable[float | None] | float | None = None,
    step: float | None = None,
    noises: Sequence[str | Noise] | Mapping[str, str | Noise] | str = (),
    snrs: Iterable[float] | float = (),
    references: Mapping[str, Sequence[object]] | None = None,
    corrupt: str = "test",
    control: bool = False,
    split: str = "trial",
    rng: Seed = None,
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> pd.DataFrame:
    """Find how well a decoder tells who is attended, with clean references and any others.

    The decoder is refitted for each fold, and never trains on speech that it is tested on.
    When it decides, the talkers have no names and come in shuffled order.

    Parameters
    ----------
    decoder : BaseDecoder | str
        Any decoder, or a plugin's name such as "cca". It is not changed.
    trials : Trials | Raw | Epochs | list
        The data, with two or more talkers.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    windows : list of float | None
        Lengths of decision windows in seconds. None is each whole trial.
    step : float | None
        Seconds from one window to the next; by default they do not overlap.
    noises : list of (str | Noise) | dict
        Noise plugins, in a dict to name them. Each is added at 16 kHz to each talker's
        waveform, in an independent draw.
    snrs : list of float
        Each talker's power over the trial, pauses included, over the noise's, in dB.
    references : dict | None
        Your own references by name, such as speech separators' outputs. For each trial
        give a list of outputs, or one file with an output a channel. Their order, gain
        and delay (up to 5 s) are found from the clean streams, and an array's rate from
        its length. Of more outputs than talkers, the most alike are used. A talker
        without an output gets what is left of the mixture.
    corrupt : "test" | "train" | "both"
        Where noisy and own references replace the clean ones.
    control : bool
        Whether to add the reference "control": the same analysis on EEG that is shifted
        against the speech by about half a trial. It should be at chance.
    split : "trial" | "listener" | "paper"
        "trial" leaves out each trial within its listener, with all that repeats its
        stimulus. Where trials are few or mostly repeats, it leaves out tenths of
        stimulus time instead. A decoder's ``max_folds`` makes groups of trials, and one that
        borrows is tested in all listeners at once, in up to ten folds. "listener" leaves out
        each listener, and their stimulus a fifth at a time. "paper" leaves out one trial,
        whatever the others hold.
    rng : int | Generator | None
        The seed of the noise and the shuffling; by default the decoder's.
    n_jobs : int | None
        How many cores are used, as in joblib.
    cache : path-like | None
        A folder that keeps each finished listener or fold, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    table : DataFrame
        A row for each decision, with the trials' metadata and these columns.

        ``subject``, ``trial``, ``start``
            The listener, the index in ``trials``, and the window's start in seconds.
        ``window``
            Its length. For whole trials, their median length.
        ``reference``, ``snr``
            "clean" at infinite SNR, a noise, or your own name with NaN.
        ``r_attended``, ``r_unattended``, ``correct``
            The scores of the attended talker and the best rival, and whether the former
            won. Ties go to each by turns.
        ``n_talkers``, ``level``, ``stimulus``, ``split``
            How many talkers competed, the attended one's level over the loudest rival's
            in dB, a number that windows on the same speech share, and what was held out.

        Windows that are mostly BAD or without a rival are left out. ``attrs`` holds each
        listener's chosen ``alphas``, and the ``alignment`` of your references.

    See Also
    --------
    summarize_attention : Accuracies, intervals and chance from this table.
    BaseDecoder : Evaluate a decoder of your own.
    evaluate_reconstruction : For one talker.

    References
    ----------
    Aroudi et al. studied noisy references in this way; see :doc:`/decoding`.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, n_channels=8, kind="feature", rng=0)
    >>> table = dnn.evaluate_attention(dnn.AttentionDecoder(), trials, windows=[5, 30])
    >>> dnn.summarize_attention(table)["n_decisions"].tolist()
    [72, 12]
    """
    check_choice("corrupt", corrupt, ("test", "train", "both"))
    decoder, trials = get_decoder(decoder), as_trials(trials, stimulus)
    named, levels = _check_noises(noises, snrs, trials, decoder)
    outputs = {name: open_references(name, own, trials) for name, own in (references or {}).items()}
    names = ["clean", *["control"] * control, *named, *outputs]
    if len(set(names)) < len(names):
        raise ValueError(
            'Noises and references need names of their own, other than "clean" and "control".'
        )
    if corrupt != "test" and not (named or outputs):
        raise ValueError("corrupt has an effect only with noises or references.")
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        run = Evaluation(decoder, trials, windows, split, rng, step, n_jobs, cache)
        if named:
            run.conditions.add_noises(named, levels, corrupt, run.seed)
        for name, own in outputs.items():
            run.conditions.add_outputs(name, own, corrupt)
        (held_out,) = run.scores([run.decoder])
        table = run.table(held_out)
        if control:
            table = pd.concat([table, run.control()], ignore_index=True)
    by = {trials.records[index].subject: one.by for one in run.groups for index in one.indices}
    table = with_metadata(table.assign(split=table["subject"].map(by)), trials, "trial")
    table.attrs = {
        "n_talkers": len(trials.streams),
        "split": by,
        "alphas": held_out.alphas,
        "alignment": run.conditions.alignment,
    }
    return table


def accuracy_by_lag(
    decoder: BaseDecoder | str,
    trials: Data,
    stimulus: Streams | None = None,
    *,
    window: float | None = None,
    split: str = "trial",
    n_jobs: int | None = None,
    cache: PathLike | None = None,
    verbose: Verbose = None,
) -> pd.DataFrame:
    """See when attention shows in the EEG, by cross-validating a decoder of each single lag.

    Parameters
    ----------
    decoder : BaseDecoder | str
        A decoder with the parameters ``tmin`` and ``tmax``, which give the lags to try.
    trials : Trials | Raw | Epochs | list
        The data, with two or more talkers.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    window : float | None
        The decision window in seconds; by default each whole trial.
    split : "trial" | "listener" | "paper"
        As in :func:`evaluate_attention`.
    n_jobs : int | None
        How many cores are used, as in joblib.
    cache : path-like | None
        A folder that keeps each finished listener or fold, so that a stopped run resumes.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    table : DataFrame
        By ``subject`` and ``lag`` in seconds, the ``accuracy``, the mean ``r_attended``
        and ``r_unattended``, and the listeners' metadata.

    See Also
    --------
    mne_dnnencoder.viz.plot_accuracy_by_lag : Draw it.
    """
    decoder, trials = get_decoder(decoder), as_trials(trials, stimulus)
    decoder = fix_pass_band(decoder, trials)
    if not {"tmin", "tmax"} <= set(settings := decoder.get_params()):
        raise TypeError(f"{type(decoder).__name__} has no tmin and tmax, so no lags to try.")
    sfreq = min(settings.get("sfreq") or np.inf, trials.sfreq)
    with mne.use_log_level(verbose), limited_threads(n_jobs):
        run = Evaluation(decoder, trials, [window], split, None, None, n_jobs, cache)
        lags = lag_range(settings["tmin"], settings["tmax"], sfreq) / sfreq
        single = [clone(run.decoder).set_params(tmin=lag, tmax=lag) for lag in lags]
        results = zip(lags, run.scores(single), strict=True)
        table = pd.concat(run.table(held_out).assign(lag=lag) for lag, held_out in results)
    table = table.rename(columns={"correct": "accuracy"}).groupby(
        ["subject", "lag"], as_index=False
    )
    return with_metadata(table[["accuracy", "r_attended", "r_unattended"]].mean(), trials)


class Evaluation:
    """A study's windows, folds and conditions, all checked before any decoder is fitted."""

    def __init__(
        self,
        decoder: BaseDecoder,
        trials: Trials,
        windows: Any,
        split: str,
        rng: Seed,
        step: float | None,
        n_jobs: int | None,
        cache: PathLike | None,
    ) -> None:
        """Lay them out, with the clean condition only."""
        listed = list(dict.fromkeys(windows if np.iterable(windows) else [windows]))
        if not listed:
            raise ValueError("windows is empty. Give lengths in seconds, or None for whole trials.")
        check_windows(trials, listed, step)
        check_target(trials, decoder.target)
        self.trials, decoder = trials, fix_pass_band(decoder, trials)
        self.decoder, self.seed = seeded(decoder, rng, cache is not None)
        self._options: dict[str, Any] = {"seed": self.seed, "n_jobs": n_jobs, "cache": cache}
        self.contests = contests(trials, decoder.target, listed, step)
        self.groups = make_groups(decoder, trials, split, self._listeners_with_rivals())
        logger.info("Holding out by %s", " or ".join({one.by: 0 for one in self.groups}))
        self.conditions = clean_conditions(decoder, trials, self.groups)
        time = self.groups[0].partition.time
        if len(time.presentation) < len(trials) or split == "paper" or decoder.hold_out is not None:
            time = StimulusTime(trials)
        self._numbers = stimulus_numbers(trials, time, self.contests)

    def scores(self, decoders: Sequence[BaseDecoder]) -> list[HeldOut]:
        """Cross-validate decoders in all conditions."""
        data = self.groups, self.conditions.listed, self.contests
        return held_out_scores(decoders, *data, **self._options)

    def table(self, held_out: HeldOut) -> pd.DataFrame:
        """Give the decisions."""
        table = tabulate(
            self.trials, held_out, self.conditions.listed, self.contests, self._numbers
        )
        expected = sum(one.counts.sum() for own in self.contests for one in own)
        if table.empty:
            raise ValueError(
                f"{type(self.decoder).__name__} gave NaN in every window. It must score a "
                "window of which a part is masked, or set within_trials = False."
            )
        if lost := int(expected - (table["reference"] == "clean").sum()):
            logger.info("Left out %s that the decoder gave no score", counted(lost, "window"))
        return table

    def control(self) -> pd.DataFrame:
        """Give the decisions on EEG that is shifted against the speech."""
        fraction = draw_misalignment(self.seed)
        groups = [
            replace(one, partition=replace(one.partition, trials=misaligned(own, fraction)))
            for one in self.groups
            for own in [one.partition.trials]
        ]
        asked, trials = self.contests[0], misaligned(self.trials, fraction)
        laid_out = contests(trials, self.decoder.target, [c.window for c in asked], asked[0].step)
        only = [Condition("control", np.nan, self.conditions.clean)]
        (held_out,) = held_out_scores([self.decoder], groups, only, laid_out, **self._options)
        return tabulate(trials, held_out, only, laid_out, self._numbers)

    def _listeners_with_rivals(self) -> list[str]:
        """Name the listeners who have any window to decide, and say what is left out."""
        counts = [np.hstack([contest.counts for contest in own]) for own in self.contests]
        pairs = zip(self.trials.records, counts, strict=True)
        listeners = list({record.subject: 0 for record, own in pairs if own.any()})
        if not listeners:
            raise ValueError("No window has usable EEG and two talkers. Check the trials.")
        if missing := [f"sub-{name}" for name in self.trials.subjects if name not in listeners]:
            warn(
                f"{', '.join(missing)} left out of decoding: no window has usable EEG, the "
                "attended talker and a rival."
            )
        if lost := int(np.sum(~np.hstack(counts))):
            logger.info("Left out %s without a rival, or mostly BAD", counted(lost, "window"))
        return listeners


def seeded(decoder: BaseDecoder, rng: Seed, resuming: bool = False) -> tuple[BaseDecoder, int]:
    """Give an unfitted copy of a decoder that draws alike in every fold, and a seed."""
    copy, own = clone(decoder), decoder.get_params(deep=False).get("rng")
    seed = root_seed(decoder, rng, resuming)
    if own is None and "rng" in copy.get_params(deep=False):
        copy.set_params(rng=seed)
    return copy, seed


def _check_noises(
    noises: Any, snrs: Any, trials: Trials, decoder: Any
) -> tuple[Mapping[str, Any], np.ndarray]:
    if not isinstance(noises, Mapping):
        listed = noises if isinstance(noises, list | tuple) else [noises]
        noises = {noise_name(noise): noise for noise in listed}
    snrs = np.array(list(dict.fromkeys(snrs if np.iterable(snrs) else [snrs])), float)
    if bool(noises) != bool(len(snrs)) or not np.isfinite(snrs).all():
        raise ValueError('Give noises and finite snrs together, as in ["white"] and [-10, 0].')
    for noise in noises.values():
        get_plugin("noises", noise)
        check_audio(trials.records)
    if noises and is_fast(decoder):
        check_sources(trials.records, named_features(decoder.feature).values())
    return noises, snrs
