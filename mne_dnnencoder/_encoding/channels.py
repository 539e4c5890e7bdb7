"""The channels of an encoder, where recordings differ in their bad channels."""

import copy
from collections.abc import Sequence

import mne
import numpy as np

from .._trials.alignment import check_deferred_scales
from .._trials.channels import clean_info, get_compensation_channels, merge_infos, subset_info
from .._trials.trial import Trial
from .._trials.trials import Trials

type Rows = slice | np.ndarray


def make_encoder_info(trials: Trials) -> mne.Info:
    """Return the Info of the channels that are good in at least one recording.

    The reference sensors of a CTF compensation also stay, marked bad, with a response of zero.
    Responses are in SI units, so data at an implausible scale raise an error.
    """
    check_deferred_scales(trials.records)
    is_good = mark_good_channels(trials.records, trials.ch_names).any(0)
    if not is_good.any():
        raise ValueError(
            f"All {len(is_good)} channels are marked bad in every recording. Correct "
            'info["bads"], or the status column of channels.tsv.'
        )
    names = np.array(trials.ch_names)
    references = get_compensation_channels(trials.info, names[~is_good].tolist())
    ch_names = names[is_good | np.isin(names, references)].tolist()
    return clean_info(subset_info(trials.info, ch_names), bads=references)


def mark_good_channels(trials: Sequence[Trial], ch_names: Sequence[str]) -> np.ndarray:
    """Return a mask of shape (n_trials, n_channels), False where the recording marks it bad."""
    bad_sets = [set(trial.recording.info["bads"]) for trial in trials]
    return np.array([[name not in bads for name in ch_names] for bads in bad_sets], bool)


def match_channels(ch_names: Sequence[str], other_names: Sequence[str]) -> tuple[Rows, Rows]:
    """Return the indices of the shared channels in ``ch_names`` and in ``other_names``."""
    if list(ch_names) == list(other_names):
        return slice(None), slice(None)
    _, rows, other_rows = np.intersect1d(ch_names, other_names, return_indices=True)
    return rows, other_rows


def merge_model_infos(infos: Sequence[mne.Info]) -> mne.Info:
    """Return the Info of a mean over models: every channel, and the projectors that all share."""
    merged = merge_infos(infos, is_one_listener=False)
    channels = {channel["ch_name"]: channel for info in infos[::-1] for channel in info["chs"]}
    if len(channels) == merged["nchan"]:
        return merged
    ch_names = sorted(channels, key=lambda name: channels[name]["scanno"])
    chs = copy.deepcopy([channels[name] for name in ch_names])
    return clean_info(merged, chs=chs, ch_names=ch_names, nchan=len(chs))
