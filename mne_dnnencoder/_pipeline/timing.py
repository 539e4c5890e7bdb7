"""Stop a run whose EEG follows the speech at an impossible lag, and apply listeners' delays."""

import shlex
from collections.abc import Sequence

import pandas as pd

from .._messages import check_choice, counted, logger, warn
from .._stats.lag_scan import MISALIGNED, TYPICAL_LATENCY, UNCLEAR, LagScan, scan_lags
from .._stats.timing import delay_streams
from .._trials.trials import Trials, from_records
from .settings import Settings

_MAX_OFFSET_SPREAD = 0.3  # seconds; listeners whose estimates differ by less share one offset

type SubjectDelays = Sequence[tuple[str, float]]


def delay_listeners(trials: Trials, subject_delays: SubjectDelays) -> Trials:
    """Delay the sound of each listener in ``subject_delays`` by their seconds."""
    if not subject_delays:
        return trials
    delays: dict[str, float] = {}
    for label, seconds in subject_delays:
        subject = label if label in trials.subjects else label.removeprefix("sub-")
        check_choice("--subject-delays", subject, trials.subjects)
        if subject in delays:
            raise ValueError(f"--subject-delays names {subject!r} twice. Pass one delay for it.")
        delays[subject] = seconds
    trial_list = [delay_streams(trial, delays.get(trial.subject, 0.0)) for trial in trials.records]
    values = ", ".join(f"{seconds:g} s for sub-{subject}" for subject, seconds in delays.items())
    assumptions = [*trials.history.get("assumptions", []), f"The sound was delayed by {values}."]
    left_out = trials.history.get("left_out", []) + [
        {
            "subject": subject,
            "file": "",
            "what": f"up to {abs(seconds):g} s of sound at the "
            f"{'end' if seconds > 0 else 'start'} of each trial",
            "reason": "--subject-delays moves it outside the trial",
        }
        for subject, seconds in delays.items()
        if seconds
    ]
    history = trials.history | {"assumptions": assumptions, "left_out": left_out}
    return from_records(trial_list, trials.metadata, history)


def check_lags(settings: Settings, trials: Trials) -> LagScan:
    """Scan the lags, and raise or warn if the EEG follows the speech at an impossible one."""
    logger.info("Scanning the lags between speech and EEG")
    scan = scan_lags(trials)
    delay = settings.reading.get("delay", 0.0)
    if message := describe_misalignment(scan.table, delay, settings.subject_delays):
        if settings.on_misalignment == "raise":
            raise ValueError(f"{message} To continue uncorrected, pass --on-misalignment warn.")
        warn(message)
    return scan


def describe_misalignment(table: pd.DataFrame, delay: float, subject_delays: SubjectDelays) -> str:
    """Name the offsets in a `LagScan` table and the option that corrects them; "" if none.

    ``delay`` and ``subject_delays`` are already applied, and the suggested option includes them.
    """
    misaligned = table[table["verdict"] == MISALIGNED].set_index("subject")
    if misaligned.empty:
        return ""
    offsets = misaligned["offset"]
    if len(misaligned) == len(table) and offsets.max() - offsets.min() < _MAX_OFFSET_SPREAD:
        offset = round(offsets.median(), 2)
        finding = (
            f"The EEG follows the speech at a lag of {misaligned['lag'].median():.2f} s, but a "
            f"brain response lies near {TYPICAL_LATENCY} s. The sound came about "
            f"{abs(offset):.2f} s {'later' if offset > 0 else 'earlier'} than assumed."
        )
        option = f"--delay={delay + offset:z.2f}"
    else:
        values = ", ".join(f"sub-{subject}: {offset:+.2f} s" for subject, offset in offsets.items())
        n_unclear = int((table["verdict"] == UNCLEAR).sum())
        finding = (
            f"The EEG of {len(misaligned)} of {counted(len(table), 'listener')} follows the speech "
            f"at an impossible lag. The offset of the sound (positive is later than assumed) is "
            f"about {values}."
        )
        if n_unclear:
            finding += f" In {counted(n_unclear, 'listener')} the response is too weak to check."
        applied = {label.removeprefix("sub-"): seconds for label, seconds in subject_delays}
        totals = pd.Series(applied, dtype=float).add(offsets, fill_value=0)
        words = (f"{subject}={seconds:z.2f}" for subject, seconds in totals.items())
        option = f"--subject-delays {shlex.join(words)}"
    return (
        f"{finding} Correct the onsets or padding in the data set, or pass {option}. The estimate "
        "can be off by 0.1 s, so use the exact value if it is known."
    )
