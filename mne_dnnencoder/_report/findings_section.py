"""The section that lists all tests of a report, and describes their correction."""

from collections.abc import Sequence

import pandas as pd

from .._messages import counted
from .findings import ALPHA, PRIMARY_WEIGHT, is_gate
from .section import Section

_COLUMNS = ["topic", "test", "primary", "uncorrected p", "corrected p", "significant"]


def describe_tests(sections: Sequence[Section]) -> Section:
    """Return the section for the verdicts of ``sections``."""
    section = Section("Tests")
    verdicts = [verdict for other in sections for verdict in other.verdicts]
    if not verdicts:
        return section
    rows = [
        (test.topic, test.description, test.is_primary, test.p, verdict.p, verdict.is_significant)
        for verdict in verdicts
        for test in [verdict.hypothesis]
    ]
    caption = "Every finding in the summary rests on one of these tests, corrected together."
    section.table("All tests", pd.DataFrame(rows, columns=_COLUMNS), caption, "findings")
    gate = [verdict for verdict in verdicts if is_gate(verdict.hypothesis)]
    has_families = any(verdict.hypothesis.topic != "tracking" for verdict in verdicts)
    if gate and not any(verdict.is_significant for verdict in gate):
        section.findings.append(
            "These data cannot tell whether the EEG follows the speech, so the report makes no "
            "claim about the responses."
        )
    if len(verdicts) == 1:
        section.methods.append(f"The level of significance was {ALPHA:g}.")
        return section
    section.methods.append(
        "All tests were corrected together by Holm's sequential procedure (Holm, 1979)."
    )
    if gate and has_families:
        section.methods.append(
            "Speech tracking was tested first, and no other effect counted as significant unless "
            "tracking was."
        )
    if has_families:
        section.methods.append(
            "The level was divided equally among the families of tests that were run (of "
            "attention, models, predictors and groups), and within a family a primary test had "
            f"{PRIMARY_WEIGHT:g} times the weight of any other."
        )
    section.methods.append(
        f"The family-wise error rate over the {counted(len(verdicts), 'test')} was {ALPHA:g}."
    )
    return section
