"""Recognise a decoder's training EEG at another rate, cropped, re-referenced or cleaned."""

from collections.abc import Sequence

import joblib
import numpy as np
from scipy import ndimage

from .._model_selection.matching import CELL_RATE, match_signatures
from .._numerics.signals import resample
from .._trials.trial import unmasked
from .._trials.trials import Trials
from .signals import EEG

_MIN_CORRELATION = 0.45  # for the same subject; met even after a much narrower filter
_MIN_RELABELLED_CORRELATION = 0.7  # for another subject, whose response to the speech is similar
_SMOOTHING_FRAMES = 1.5  # Gaussian SD; gives the sign sequence distinct peaks

type Fingerprint = tuple[str, np.ndarray]  # the subject, and signs


def compute_trial_digests(trials: Trials) -> list[str]:
    """Hash each trial's subject, stimuli and length."""
    return [
        joblib.hash(
            (trial.subject, sorted(repr(s.key) for s in trial.streams.values()), trial.n_times)
        )
        for trial in trials.records
    ]


def compute_eeg_fingerprints(eeg: Sequence[EEG]) -> list[Fingerprint]:
    """Return the sign of a fixed channel mixture's slope at `CELL_RATE`; 0 if BAD or masked."""
    fingerprints = []
    for trial in eeg:
        data = trial.data()
        weights = np.random.default_rng(0).normal(size=len(data))
        if len(data) > 1:
            weights -= weights.mean()  # cancels the reference
        mixture = resample(weights @ data, trial.sfreq, CELL_RATE)
        # Differencing keeps slow artefacts, which resemble each other, from deciding the sign.
        mixture = np.diff(mixture, prepend=mixture[0])
        excluded = np.vstack([trial.record.masked, trial.record.bad_spans / trial.sfreq])
        is_used = unmasked(excluded, len(mixture), CELL_RATE)
        fingerprints.append((trial.record.subject, np.sign(mixture).astype(np.int8) * is_used))
    return fingerprints


def has_shared_eeg(training: Sequence[Fingerprint], test: Sequence[Fingerprint]) -> bool:
    """Return True if a span of any ``test`` fingerprint occurs in a ``training`` fingerprint."""
    if not training:
        return False
    signatures = [
        ndimage.gaussian_filter1d(signs.astype(np.float32), _SMOOTHING_FRAMES)
        for _, signs in (*training, *test)
    ]
    n_training = len(training)
    frame_ids = match_signatures(signatures, [True] * n_training + [False] * len(test))
    # By frame ID: the training signature's value, and the index of its trial or -1.
    values = np.zeros(1 + max(ids.max() for ids in frame_ids))
    sources = np.full(len(values), -1)
    for index in range(n_training):
        values[frame_ids[index]], sources[frame_ids[index]] = signatures[index], index
    for index, (subject, _) in enumerate(test, n_training):
        ids, signature = frame_ids[index], signatures[index]
        for source in set(sources[ids].tolist()) - {-1}:
            is_matched = (sources[ids] == source) & (values[ids] != 0) & (signature != 0)
            x, y = values[ids][is_matched], signature[is_matched]
            is_same_subject = training[source][0] == subject
            threshold = _MIN_CORRELATION if is_same_subject else _MIN_RELABELLED_CORRELATION
            if len(x) > CELL_RATE and x @ y > threshold * np.sqrt((x @ x) * (y @ y)):
                return True
    return False
