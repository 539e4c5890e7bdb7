"""Who is attended when, in trials whose streams are named by talker."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby, pairwise
from numbers import Real

from .._messages import check_choice
from .trial import Trial, crop_trial

ROLES = ("attended", "unattended")

type Attention = str | Mapping[float, str]


def with_attention(record: Trial, attention: Attention | None) -> Trial:
    """Check who is attended from which second on, and note it in the trial."""
    if attention is None:
        return record
    if set(ROLES) & set(record.streams):
        raise ValueError(
            "attention says which talker is attended, so name the streams by talker, not "
            '"attended" or "unattended".'
        )
    changes = {0.0: attention} if isinstance(attention, str) else attention
    if not (isinstance(changes, Mapping) and all(isinstance(time, Real) for time in changes)):
        raise TypeError(
            "attention must be a talker's name, or seconds and names as in "
            f"{{0: 'anna', 30: 'ben'}}. Got {attention!r}."
        )
    seconds = record.n_times / record.sfreq
    if 0 not in changes or not all(0 <= time < seconds for time in changes):
        raise ValueError(
            f"attention must start at 0 and change within the trial's {seconds:g} s, but its "
            f"times are {sorted(changes)}. Give seconds from the trial's onset."
        )
    for name in changes.values():
        check_choice("attention", name, list(record.streams))
    ordered = sorted((float(time), name) for time, name in changes.items())
    merged = (next(same) for _, same in groupby(ordered, key=lambda change: change[1]))
    return replace(record, attention=tuple(merged))


def steady_parts(record: Trial) -> Iterator[tuple[str, Trial]]:
    """Give the attended talker and the trial, with streams named by role, between switches."""
    edges = [*(round(time * record.sfreq) for time, _ in record.attention), record.n_times]
    # Cropping the list of switches for each part would take quadratic time.
    unswitched = replace(record, attention=())
    for (_, talker), (start, stop) in zip(record.attention, pairwise(edges), strict=True):
        if stop > start:
            part = crop_trial(unswitched, start, stop)
            others = (one for name, one in part.streams.items() if name != talker)
            streams = {ROLES[0]: part.streams[talker]} | {
                ROLES[1] + (f"_{number}" if number > 1 else ""): one
                for number, one in enumerate(others, 1)
            }
            yield talker, replace(part, streams=streams)
