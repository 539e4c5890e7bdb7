"""Score every window of a study by a decoder that did not train on its stimulus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import joblib
import numpy as np

from .._decoding.anonymous import blind_scores, shuffled_orders
from .._decoding.base import BaseDecoder, reach
from .._decoding.contests import Contest
from .._decoding.decisions import weighted_mean
from .._decoding.filters import LinearModel
from .._decoding.signals import EEG
from .._estimator import settings_key
from .._jobs import Result, run_jobs
from .._model_selection.folds import Fold
from .._model_selection.partition import Partition, Reach
from .._storage import PathLike
from .._trials.trial import unmasked
from .._trials.trials import Trials, from_records
from .conditions import Condition, Conditions, Version
from .decoder_splits import Group
from .loop import FoldFitter, PlainFitter, Run, has_hook, run_folds

type Scores = list[list[np.ndarray]]  # by trial and contest: (n_conditions, n_streams, n_windows)
type PlainWay = Callable[[Partition, Reach], Any]  # gives what has the `fit` of a FoldFitter


def is_fast(decoder: BaseDecoder) -> bool:
    """Tell whether a decoder is one of ours, with nothing overridden that its shortcut skips."""
    return has_hook(decoder, "prepare_folds", "fit", "decision_function", "slide", "linear_model")


def clean_conditions(decoder: Any, trials: Trials, groups: Sequence[Group]) -> Conditions:
    """Check a decoder against each group, and start its conditions."""
    for group in groups:
        decoder.check(group.partition.trials)
    if not is_fast(decoder):
        return Conditions(trials, None, trials.streams)
    plan = decoder.plan(groups[0].partition.trials)
    return Conditions(trials, plan.band, plan.streams)


@dataclass(frozen=True)
class HeldOut:
    """One decoder's scores by the trial's index in the study, and its penalties by listener."""

    scores: dict[int, list[np.ndarray]]
    alphas: dict[str, list[float]]


def held_out_scores(
    decoders: Sequence[BaseDecoder],
    groups: Sequence[Group],
    conditions: Sequence[Condition],
    contests: Sequence[Sequence[Contest]],
    *,
    seed: int,
    n_jobs: int | None,
    cache: PathLike | None,
    plain: PlainWay | None = None,
) -> list[HeldOut]:
    """Cross-validate decoders that differ at most in their lags.

    The first condition must test the trials' own references, which also serve for training.
    ``plain`` fits another way, and its repr must tell which.
    """
    tasks = [
        _Task(
            group.partition,
            [condition.select(group.indices) for condition in conditions],
            [contests[index] for index in group.indices],
            (seed, group.indices[0]),
            plain,
        )
        for group in groups
    ]
    if len(tasks) == 1:  # its folds are the jobs
        results = [_run_task(decoders, tasks[0], n_jobs, cache)]
    else:
        results = run_jobs(
            _run_task,
            [(decoders, task) for task in tasks],
            "Decoding",
            n_jobs=n_jobs,
            cache=cache,
            key=lambda _, task: (settings_key(decoders), task.key),
            threads=plain is None and is_fast(decoders[0]),
        )
    return [
        HeldOut(
            {
                index: scores
                for group, result in zip(groups, results, strict=True)
                for index, scores in zip(group.indices, result["scores"][number], strict=True)
            },
            {who: own for result in results for who, own in result["alphas"][number].items()},
        )
        for number in range(len(decoders))
    ]


@dataclass(frozen=True, eq=False)
class _Task:
    """What is asked of one group of trials."""

    partition: Partition
    conditions: Sequence[Condition]
    contests: Sequence[Sequence[Contest]]
    seed: tuple[int, int]
    plain: PlainWay | None

    @cached_property
    def key(self) -> str:
        """A hash of all that the scores depend on, besides the decoder."""
        windows = [(contest.window, contest.step) for contest in self.contests[0]]
        asked = [one.key for one in self.conditions], windows, self.seed, self.plain
        return joblib.hash((self.partition.fingerprint, repr(asked)))

    @cached_property
    def trainings(self) -> list[Sequence[Version] | None]:
        """The sets of training references, of which the first is the trials' own."""
        return [None, *(one.trained for one in self.conditions if one.trained is not None)]

    @cached_property
    def tested_with(self) -> list[list[int]]:
        """The conditions that each set of training references serves."""
        corrupted = [n for n, one in enumerate(self.conditions) if one.trained is not None]
        clean = [n for n in range(len(self.conditions)) if n not in corrupted]
        return [clean, *([n] for n in corrupted)]

    @cached_property
    def orders(self) -> np.ndarray:
        firsts, rng = [own[0] for own in self.contests], np.random.default_rng(self.seed)
        return shuffled_orders(firsts, len(self.partition.trials.streams), rng)

    def spans(self, sfreq: float) -> dict[Fold, dict[int, list[tuple[int, int]]]]:
        """Give the samples that each fold tests, by trial."""
        found: dict[Fold, dict[int, list[tuple[int, int]]]] = {f: {} for f in self.partition.folds}
        for index, own in enumerate(self.partition.test_spans(sfreq)):
            for start, stop, number in own:
                found[self.partition.folds[number]].setdefault(index, []).append((start, stop))
        return found

    def empty(self, index: int) -> list[np.ndarray]:
        shapes = [(len(self.conditions), *one.candidates.shape) for one in self.contests[index]]
        return [np.full(shape, np.nan) for shape in shapes]


def _run_task(
    decoders: Sequence[Any], task: _Task, n_jobs: int | None = 1, cache: PathLike | None = None
) -> Result:
    def key(decoder: Any, fitter: Any, fold: Fold, scorer: Any) -> object:
        return settings_key(decoder), task.key, fold.key, getattr(scorer, "numbers", None)

    partition, fast = task.partition, task.plain is None and is_fast(decoders[0])
    eeg = decoders[0].plan(partition.trials).prepare(partition.trials) if fast else []
    scores, alphas = [], []
    for decoder in decoders:
        fitter = None
        if fast:
            clean = None if getattr(decoder, "train_noise", None) else task.conditions[0].tested
            versions = (own or clean for own in task.trainings)
            references = [[one.references for one in own] if own else None for own in versions]
            fitter = decoder.prepare_folds(partition, eeg=eeg, references=references)
        if fitter is not None:
            scorer = _LinearScorer(task, eeg, task.spans(eeg[0].sfreq))
            runs = [Run(decoder, fitter, fold, scorer) for fold in partition.folds]
        else:
            runs = _plain_runs(decoder, task, task.plain or PlainFitter)
        brief = fitter is not None
        results = run_folds(runs, "Decoding", key, n_jobs=n_jobs, cache=cache, brief=brief)
        scores.append(_joined(task, [run.fold for run in runs], results))
        own: dict[str, list[float]] = {}
        for result in results[: len(partition.folds)]:
            for subject in {partition.trials.records[i].subject: 0 for i, _ in result["scores"]}:
                own.setdefault(subject, []).append(result["alpha"])
        alphas.append(own)
    return {"scores": scores, "alphas": alphas}


def _plain_runs(decoder: BaseDecoder, task: _Task, plain: PlainWay) -> list[Run]:
    runs, partition = [], task.partition
    for versions, numbers in zip(task.trainings, task.tested_with, strict=True):
        fitter: Any = _Corrupted(plain, partition, reach(decoder), versions)
        runs += [Run(decoder, fitter, f, _PlainScorer(task, numbers)) for f in partition.folds]
    return runs


@dataclass(frozen=True, eq=False)
class _Corrupted:
    """Fits on other versions of the talkers, whose audio lasts only as long as the fit."""

    plain: PlainWay
    partition: Partition
    reach: tuple[float, float]
    versions: Sequence[Version] | None

    @cached_property
    def _clean(self) -> FoldFitter:
        return self.plain(self.partition, self.reach)

    def fit(self, estimator: Any, fold: Fold) -> Any:
        if self.versions is None:
            return self._clean.fit(estimator, fold)
        trials = self.partition.trials
        records = [one.of(r) for one, r in zip(self.versions, trials.records, strict=True)]
        corrupted = from_records(records, trials.metadata, trials.history)
        return self.plain(replace(self.partition, trials=corrupted), self.reach).fit(
            estimator, fold
        )


@dataclass(frozen=True)
class _PlainScorer:
    """Asks a fitted decoder about anonymous talkers."""

    task: _Task
    numbers: list[int]

    def __call__(self, model: BaseDecoder, fold: Fold) -> Result:
        task, partition = self.task, self.task.partition
        tested, test = partition.tested(fold), partition.test(fold)
        contests = [task.contests[index] for index in tested]
        scores = {index: task.empty(index) for index in tested}
        for number in self.numbers:
            versions = task.conditions[number].tested
            records = [versions[i].of(r) for i, r in zip(tested, test.records, strict=True)]
            given = blind_scores(model, records, test.streams, contests, task.orders[tested])
            for index, own in zip(tested, given, strict=True):
                for values, new in zip(scores[index], own, strict=True):
                    values[number] = new
        return {"scores": [*scores.items()], "alpha": getattr(model, "alpha_", np.nan)}


@dataclass(frozen=True)
class _LinearScorer:
    """Applies our own filters to references that are ready, all conditions at once."""

    task: _Task
    eeg: Sequence[EEG]
    spans: dict[Fold, dict[int, list[tuple[int, int]]]]

    def __call__(self, models: list[LinearModel], fold: Fold) -> Result:
        task, names = self.task, self.task.partition.trials.streams
        scores = {}
        for index, spans in self.spans[fold].items():
            trial, scores[index] = self.eeg[index], task.empty(index)
            shown = _marked(spans, trial.record.n_times)
            questions = [
                (contest.spans, shown & unmasked(contest.masked, len(shown), trial.sfreq))
                for contest in task.contests[index]
            ]
            for model, numbers in zip(models, task.tested_with, strict=True):
                versions: Any = [task.conditions[number].tested[index] for number in numbers]
                references = [[version.references[name] for name in names] for version in versions]
                given = model.filters_for(trial.record.subject).scores(trial, references, questions)
                for values, new in zip(scores[index], given, strict=True):
                    values[numbers] = new
        return {"scores": [*scores.items()], "alpha": models[0].filters[None].alpha}


def _joined(task: _Task, folds: Sequence[Fold], results: Sequence[Result]) -> Scores:
    """Average a window's scores over the folds that test parts of it, by their samples."""
    spans = task.spans(task.contests[0][0].sfreq)
    parts: list[list[tuple[np.ndarray, list[np.ndarray]]]] = [[] for _ in task.contests]
    for fold, result in zip(folds, results, strict=True):
        for index, scores in result["scores"]:
            shown = _marked(spans[fold].get(index, []), len(task.contests[index][0].used))
            parts[index].append((shown, scores))
    joined = [task.empty(index) for index in range(len(parts))]
    for own, contests, filled in zip(parts, task.contests, joined, strict=True):
        for number, contest in enumerate(contests if own else ()):
            scores = np.array([one[number] for _, one in own])
            counts = np.array([contest.samples(shown) for shown, _ in own])[:, None, None]
            covered = 2 * (np.isfinite(scores) * counts).sum(0) >= contest.samples()
            filled[number] = np.where(covered, weighted_mean(scores, counts, 0), np.nan)
    return joined


def _marked(spans: Sequence[tuple[int, int]], n_times: int) -> np.ndarray:
    mask = np.zeros(n_times, bool)
    for start, stop in spans:
        mask[start:stop] = True
    return mask


def listener_means(
    trials: Trials, held_out: HeldOut, contests: Sequence[Sequence[Contest]]
) -> dict[str, np.ndarray]:
    """Average the attended talker's score over each listener's samples, by condition."""
    parts: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for index, (scores, *_) in held_out.scores.items():
        contest = contests[index][0]
        attended = contest.of_attended(contest.among_candidates(scores))
        parts.setdefault(trials.records[index].subject, []).append((attended, contest.samples()))
    return {
        who: weighted_mean(np.hstack([r for r, _ in own]), np.hstack([n for _, n in own]), -1)
        for who, own in parts.items()
    }
