"""Summarise the processing history that each trial carries."""

from collections.abc import Sequence
from typing import Any

from .trial import Trial

FINDINGS = ("mains", "artefacts", "rejected", "online_reference", "ocular", "head_position")


def summarize_processing(trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the entries of ``Trials.history`` that `preprocess` makes, for these trials only.

    "preprocess" has the settings of the last call. One that differs between trials is a
    tuple with each trial's value.
    """
    steps = [step for trial in trials for step in trial.history]
    if not steps:
        return {}
    last_settings = [trial.history[-1].settings if trial.history else {} for trial in trials]
    settings = {}
    for name in steps[0].settings:
        values = tuple(trial_settings.get(name) for trial_settings in last_settings)
        settings[name] = values[0] if values.count(values[0]) == len(values) else values
    # The trials of a recording, or of a listener, share the row objects that concern them all.
    return {"preprocess": settings} | {
        key: list({id(row): row for step in steps for row in step.findings[key]}.values())
        for key in FINDINGS
    }
