"""Apply the ``delay`` of `read_trials`, in the same way for every layout."""

import math


def count_delay_samples(delay: float, sfreq: float) -> int:
    """Return the number of samples by which ``delay`` seconds move the start of a trial.

    The count is rounded down, so that the trial includes the start of the sound. The remainder
    belongs in the ``delay`` of each stream.
    """
    return math.floor(round(delay * sfreq, 6))


def describe_delay(delay: float) -> str:
    """Return the sentence for ``history["assumptions"]`` that states a nonzero ``delay``."""
    return (
        f"The sound was taken to reach the ear {abs(delay):g} s "
        f"{'after' if delay > 0 else 'before'} its stated onset, and trials were shifted to match."
    )
