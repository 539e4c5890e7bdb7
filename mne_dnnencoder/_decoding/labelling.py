"""Infer the attended talker of each segment without labels."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from .._numerics.covariance import sum_moments
from .canonical import Layout, Whitening, components, penalised_root
from .cells import Batch
from .signals import EEG, or_one

_ALPHA = 0.3
_N_ROUNDS = 15
_LOG_ODDS = 2.0  # of a label whose score is of the usual size
_MIN_LEVEL_DB = 2.0  # smaller level differences occur between trials of matched talkers
_MAX_AMBIGUOUS_FRACTION = 1 / 3
_MAX_LOUDER_FRACTION = 2 / 3

type Segment = tuple[int, int, int]  # trial, start, stop


def score_segments(
    eeg: Sequence[EEG],
    talkers: Sequence[np.ndarray],
    segments: Sequence[Segment],
    gains: np.ndarray,
    layout: Layout,
    n_components: float,
) -> np.ndarray:
    """Score how far each segment's EEG follows each talker, by a model of the other segments.

    Responses are divided by ``gains``. Both it and the result have shape (n_segments, n_talkers).
    A silent talker scores minus infinity.
    """
    masks = {index: eeg[index].usable(layout.reached) for index, _, _ in segments}
    eeg_moments, speech_moments, crosses, counts = [], [], [], []
    for segment in segments:
        batch = Batch([segment], int(np.abs(layout.reached).max()) + 1)
        data, speech = batch.of(lambda i: eeg[i].data()), batch.of(talkers.__getitem__)
        mask = batch.mask(masks)
        eeg_moments.append(layout.eeg_moments(data, mask))
        speech_moments += [layout.speech_moments(one, mask) for one in speech]
        crosses.append(layout.cross(data, speech, mask))
        counts.append(mask.sum())
    roots = (
        penalised_root(sum_moments(eeg_moments).gram(), _ALPHA),
        penalised_root(sum_moments(speech_moments).gram()),
    )
    whitening = Whitening(layout, *roots, _ALPHA)
    matrices = np.array([whitening.apply(cross) for cross in crosses]) / gains[..., None, None]
    is_present = matrices.any((2, 3))
    beliefs = is_present / is_present.sum(1, keepdims=True).clip(1)
    scores = np.zeros(is_present.shape)
    for _ in range(_N_ROUNDS):
        parts = np.einsum("si,sixy->sxy", beliefs, matrices)
        total = parts.sum(0)
        for index, part in enumerate(parts):
            model = total - part
            if n_components < min(model.shape):
                left, values, right = components(model, int(n_components))
                model = (left * values) @ right.T
            scores[index] = np.tensordot(matrices[index], model) / (np.linalg.norm(model) or 1)
        # Scores are sums over samples, so their noise grows with the root of their number.
        gaps = (scores - scores.mean(1, keepdims=True)) / np.sqrt(counts)[:, None]
        odds = _LOG_ODDS * gaps / (np.sqrt(np.mean(gaps**2)) or 1)
        beliefs = special.softmax(np.where(is_present, odds, -1e3), axis=1)
    return np.where(is_present, scores, -np.inf)


def check_identifiable(scores: np.ndarray, levels: np.ndarray, subject: str) -> None:
    """Raise ValueError if the talkers' levels can explain the labels as well as attention.

    A response grows at most in proportion to level, so a label is identified if it also wins
    in ``scores / levels``. Both have shape (n_segments, n_talkers), with a maximum level of 1.
    """
    rows, loudest = np.arange(len(scores)), levels.argmax(1)
    is_quieter = np.isfinite(scores) & (levels > 0) & (levels < 10 ** (-_MIN_LEVEL_DB / 20))
    is_unequal = is_quieter.any(1) & np.isfinite(scores[rows, loudest])
    scaled = scores / or_one(levels)
    is_ambiguous = is_unequal & (scores.argmax(1) != scaled.argmax(1))
    is_identified = is_ambiguous.mean() <= _MAX_AMBIGUOUS_FRACTION
    # Single scores of weak EEG are too noisy for that comparison, so their means are compared too.
    if np.mean(is_unequal & (scores.argmax(1) == loudest)) > _MAX_LOUDER_FRACTION:
        is_identified &= scores[rows, loudest][is_unequal].mean() > scaled[is_quieter].mean()
    if not is_identified:
        decibels = -20 * np.log10(levels[is_quieter]).mean()
        raise ValueError(
            f"sub-{subject}: the attended talker is not identifiable without labels. The EEG "
            f"follows the louder talker more, but by less than the level difference of "
            f"{decibels:.1f} dB can explain. Pass level_exponent=1 to UnsupervisedDecoder if the "
            "masker may be the louder talker, or level_exponent=0 if it is not, or if the "
            "streams' gains are arbitrary (--level-exponent on the command line)."
        )
