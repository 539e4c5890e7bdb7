"""Read participants.tsv."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from ..._messages import logger
from .files import DATALAD_HINT, LeftOut, find_subject_directories, match_label
from .tables import Table

_MIN_WORD_LENGTH = 3


def read_participants(
    root: Path, subjects: list[str], left_out: LeftOut
) -> dict[str, dict[str, Any]]:
    """Return each listener's row of participants.tsv, and note those who have no folder."""
    if not (paths := [f for f in root.iterdir() if f.name.lower() == "participants.tsv"]):
        return {}
    if not (path := paths[0]).exists():
        raise FileNotFoundError(f"{path.name} cannot be read: {DATALAD_HINT}.")
    table = Table(path, "participant_id")
    on_disk, listeners = list(find_subject_directories(root)), {}
    for line, name in table.text("participant_id").items():
        try:
            listeners[line] = match_label("subject", name, on_disk)
        except ValueError:
            if re.search(r"(?i)^sub-|\d", name):  # not a row of units or totals
                subject, reason = name.removeprefix("sub-"), "it is listed, but has no folder"
                left_out.append(
                    {
                        "subject": subject,
                        "file": path.name,
                        "what": "the listener",
                        "reason": reason,
                    }
                )
    values = table.values(listeners).drop(columns="participant_id", errors="ignore")
    for column in values:
        values[column] = _unify_letter_case(values[column])
    rows: dict[str, dict[str, Any]] = {}
    for line, subject in listeners.items():
        row = values.loc[line].to_dict()
        if rows.setdefault(subject, row) != row:
            raise ValueError(f"participants.tsv lists sub-{subject} twice, differently. Keep one.")
    if missing := [subject for subject in subjects if subject not in rows]:
        logger.warning("participants.tsv has no row for %s", missing)
    return rows


def _unify_letter_case(cells: pd.Series) -> pd.Series:
    """Return words that differ only in letter case their most frequent spelling.

    Codes of one or two letters stay distinct, since "Aa" and "aa" may be different genotypes.
    """
    counts = Counter(c for c in cells if isinstance(c, str) and len(c) >= _MIN_WORD_LENGTH)
    spellings: dict[str, str] = {}
    replacements = {}
    for word, _ in counts.most_common():
        if (spelling := spellings.setdefault(word.casefold(), word)) != word:
            logger.warning("participants.tsv: %s %r is read as %r", cells.name, word, spelling)
            replacements[word] = spelling
    return cells.replace(replacements) if replacements else cells
