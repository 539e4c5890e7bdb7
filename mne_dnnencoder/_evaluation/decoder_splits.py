"""Which trials train and test each other when a decoder is evaluated."""

from collections import Counter
from dataclasses import dataclass

from sklearn.base import clone

from .._decoding.base import BaseDecoder, get_decoder, reach
from .._decoding.cca import CCADecoder
from .._decoding.decoder import AttentionDecoder
from .._decoding.linear import get_pass_band
from .._decoding.unsupervised import UnsupervisedDecoder
from .._messages import check_choice, check_count
from .._model_selection.partition import Partition
from .._model_selection.split import StimulusSplit
from .._trials.trials import Trials, good_info

_FEWEST_TRIALS = 4
_LEAST_KEPT = 0.6  # of a listener's data; below it, leaving a trial out costs too much
_N_FOLDS = 10


@dataclass(frozen=True)
class Group:
    """Trials of a study with their folds."""

    indices: list[int]
    partition: Partition

    @property
    def by(self) -> str:
        """What is left out, in words."""
        return self.partition.by.replace("time", "stimulus time")


def fix_pass_band(decoder: BaseDecoder, trials: Trials) -> BaseDecoder:
    """Return an unfitted copy whose band is that of all ``trials``, in every group and fold."""
    decoder = clone(decoder)
    if isinstance(decoder, UnsupervisedDecoder):
        decoder.decoder = fix_pass_band(get_decoder(decoder.decoder or "least-squares"), trials)  # type: ignore[assignment]
    elif isinstance(decoder, AttentionDecoder | CCADecoder):
        decoder.sfreq, decoder.l_freq, decoder.h_freq, _ = get_pass_band(decoder, trials)
    return decoder


def make_groups(
    decoder: BaseDecoder,
    trials: Trials,
    split: str,
    listeners: list[str] | None = None,
    *,
    lend: bool = True,
    few_folds: bool = False,
) -> list[Group]:
    """Give one group for each listener, or one for all if they train each other.

    Only the groups that hold any of ``listeners`` are made. Unless ``lend``, a decoder that
    borrows is treated as any other. With ``few_folds``, trials are left out in up to ten groups.
    """
    check_choice("split", split, ("trial", "listener", "paper"))
    borrows = lend and decoder.borrows and len(trials.subjects) > 1 and split != "paper"
    members: dict[str | None, list[int]] = {}
    for index, record in enumerate(trials.records):
        if borrows or split == "listener":
            members.setdefault(None, []).append(index)
        elif listeners is None or record.subject in listeners:
            members.setdefault(record.subject, []).append(index)
    groups = []
    for indices in members.values():
        own = trials[indices]
        if own.info["bads"] and not (borrows or (lend and type(decoder) is AttentionDecoder)):
            own = own.pick(good_info(own)["ch_names"])
        groups.append(Group(indices, _partition(decoder, own, split, few_folds)))
    return groups


def _partition(decoder: BaseDecoder, trials: Trials, split: str, few_folds: bool) -> Partition:
    options = {"hold_out": decoder.hold_out, "within_trials": decoder.within_trials}
    if split == "listener":
        return StimulusSplit("listener", **options).partition(trials)  # type: ignore[arg-type]
    subject, fewest = Counter(r.subject for r in trials.records).most_common()[-1]
    if fewest < 2 and (split == "paper" or not decoder.within_trials):
        reason = 'split="paper"' if split == "paper" else type(decoder).__name__
        raise ValueError(
            f"sub-{subject} has one trial, but {reason} leaves out whole trials. Use "
            + ("the default split." if split == "paper" else 'split="listener".')
        )
    if split == "paper":
        return StimulusSplit("trial", hold_out=()).partition(trials)
    if fewest >= _FEWEST_TRIALS or not decoder.within_trials:
        limits = [_N_FOLDS] * (few_folds or len(trials.subjects) > 1)
        if decoder.max_folds is not None:
            check_count("max_folds", decoder.max_folds, 2)
            limits += [decoder.max_folds] * (decoder.max_folds < fewest)
        n_folds = min(fewest, *limits) if limits else None
        by_trial = StimulusSplit("trial", n_folds=n_folds, hold_out=decoder.hold_out)
        partition = by_trial.partition(trials)
        if not decoder.within_trials or _least_kept(partition, reach(decoder)) >= _LEAST_KEPT:
            return partition
    seconds = max(record.n_times for record in trials.records) / trials.sfreq
    n_folds = int(min(max(seconds // 2, 2), _N_FOLDS))
    return StimulusSplit("time", n_folds=n_folds, hold_out=decoder.hold_out).partition(trials)


def _least_kept(partition: Partition, seconds: tuple[float, float]) -> float:
    """Give the least share of a listener's data that any fold trains on."""
    total: Counter[str] = Counter()
    lost: Counter[tuple[str, int]] = Counter()
    trials = partition.trials
    for record, pieces in zip(trials.records, partition.pieces(seconds, trials.sfreq), strict=True):
        total[record.subject] += record.n_times
        for piece in pieces:
            lost.update({(record.subject, n): piece.stop - piece.start for n in piece.touches})
    return 1 - max(count / total[subject] for (subject, _), count in lost.items())
