"""Predict and score what each fold of a cross-validation left out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._encoding.base import BaseEncoder, blind_predictions
from .._encoding.channels import match_channels
from .._encoding.lagged import model_inputs
from .._encoding.scoring import masked_sums, predicted_data, scored_eeg
from .._messages import progress
from .._model_selection.partition import Span
from .._model_selection.stimulus_time import presentation_key
from .._numerics.correlation import correlation
from .._numerics.threads import thread_map
from .._trials.trials import Trials
from .loop import has_hook

type FoldModels = Sequence[Sequence[BaseEncoder]]  # for each fold, the model of each repeat


def is_fast(models: FoldModels) -> bool:
    """Tell whether predictions follow from the stimuli alone, by our own code."""
    return has_hook(models[0][0], "fit_study", "predict")


def held_out_spans(
    models: FoldModels, trial: Trials, spans: Sequence[Span], ch_names: Sequence[str]
) -> Iterator[np.ndarray]:
    """Give the mean prediction of the repeats, in volts, for each tested span of one trial."""
    (record,) = trial.records
    inputs = model_inputs(models[0][0], record.streams, record.n_times) if is_fast(models) else None
    for start, stop, fold in spans:
        total = np.zeros((len(ch_names), stop - start))
        repeats: Sequence[Any] = models[fold]
        for model in repeats:
            if inputs is not None and model.components_:  # these differ from fold to fold
                inputs = model_inputs(model, record.streams, record.n_times)
            if inputs is None:
                mask = np.zeros(record.n_times, bool)
                mask[start:stop] = True
                (raw,) = blind_predictions(model, trial)
                total += predicted_data(raw, ch_names, mask)[:, start:stop]
            else:  # a fold lacks the channels that are good only in its test trials
                rows, model_rows = match_channels(ch_names, model.info_["ch_names"])
                total[rows] += model.respond(inputs, start, stop)[model_rows]
        yield total / len(repeats)


def score_models(
    models: Mapping[str, FoldModels],
    trials: Trials,
    spans: Sequence[Sequence[Span]],
    ch_names: list[str],
    lags: np.ndarray,
) -> pd.DataFrame:
    """Correlate each listener's held-out EEG with each model's prediction, by fold."""
    fast = all(map(is_fast, models.values()))
    alike = defaultdict(list)  # trials with one prediction; a user's model may know listeners
    for index, (record, own) in enumerate(zip(trials.records, spans, strict=True)):
        if own:
            alike[(presentation_key(record), *own) if fast else index].append(index)

    def score(indices: list[int]) -> list[tuple[tuple[str, str, int], np.ndarray]]:
        own, trial = spans[indices[0]], trials[indices[0]]
        predicted = {k: list(held_out_spans(m, trial, own, ch_names)) for k, m in models.items()}
        found = []
        for record in (trials.records[index] for index in indices):
            eeg, mask = scored_eeg(record, ch_names, lags)
            found += [
                ((name, record.subject, fold), masked_sums(values, eeg[:, a:b], mask[a:b]))
                for name, parts in predicted.items()
                for values, (a, b, fold) in zip(parts, own, strict=True)
                if mask[a:b].any()
            ]
        return found

    totals: dict[tuple[str, str, int], Any] = defaultdict(float)
    scored = (thread_map if fast else map)(score, alike.values())  # users' code may not thread
    for found in progress(scored, "Scoring", len(alike)):
        for key, sums in found:
            totals[key] += sums
    keys = sorted(totals, key=lambda key: (list(models).index(key[0]), *key[1:]))
    table = pd.DataFrame(keys, columns=["model", "subject", "fold"])
    table = table.merge(pd.DataFrame({"channel": ch_names}), how="cross")
    return table.assign(r=np.concatenate([correlation(totals[key]) for key in keys]))
