"""The one list of tests on which a report's findings rest, and their joint correction."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from .._stats.multiplicity import adjust_holm
from .words import p_text

ALPHA = 0.05
PRIMARY_WEIGHT = 4.0
# The family of each topic. "tracking" is the gate, and belongs to no family.
FAMILIES = {
    "attention": "attention",
    "model comparison": "models",
    "nonlinearity": "models",
    "adaptation": "models",
    "predictors": "predictors",
    "groups": "groups",
}


@dataclass(frozen=True)
class Hypothesis:
    """One test of a result, with its p-value before the joint correction."""

    key: Hashable  # unique within the result
    topic: str  # "tracking", or a key of FAMILIES
    description: str
    p: float
    is_primary: bool = False
    implies_tracking: bool = False  # whether a test of another topic also belongs to the gate


@dataclass(frozen=True)
class Verdict:
    """A hypothesis with its p-value after the joint correction."""

    hypothesis: Hypothesis
    p: float

    @property
    def is_significant(self) -> bool:
        """Whether the report may state the finding."""
        return self.p <= ALPHA * (1 + 1e-9)

    @property
    def p_text(self) -> str:
        """The p-value as text, as in "corrected p = 0.012"."""
        return f"corrected {p_text(self.p)}"


def is_gate(hypothesis: Hypothesis) -> bool:
    """Return True if rejecting the null hypothesis shows that the EEG follows the speech."""
    return hypothesis.topic == "tracking" or hypothesis.implies_tracking


def correct_hypotheses(hypotheses: Sequence[Hypothesis]) -> list[Verdict]:
    """Correct all hypotheses together by serial gatekeeping.

    Without speech tracking, every other null hypothesis is true as well. So the tests of tracking
    use the whole level, and pass it on to the other tests if any of them is significant.
    """
    p = np.array([hypothesis.p for hypothesis in hypotheses], float)
    adjusted = np.ones(len(p))
    gate = [index for index, hypothesis in enumerate(hypotheses) if is_gate(hypothesis)]
    adjusted[gate] = adjust_holm(p[gate].tolist(), ["tracking"] * len(gate), [1.0] * len(gate))
    gate_p = adjusted[gate].min() if gate else 0.0
    others = [index for index, hypothesis in enumerate(hypotheses) if hypothesis.topic in FAMILIES]
    families = [FAMILIES[hypotheses[index].topic] for index in others]
    weights = [PRIMARY_WEIGHT if hypotheses[index].is_primary else 1.0 for index in others]
    adjusted[others] = np.maximum(adjust_holm(p[others].tolist(), families, weights), gate_p)
    return [*map(Verdict, hypotheses, adjusted.tolist(), strict=True)]
