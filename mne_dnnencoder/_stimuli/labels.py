"""Conventions of forced aligners for word and phoneme labels."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np

type Classes = Sequence[str] | Mapping[str, Collection[str]]

_NON_SPEECH = re.compile(
    r"""
    sil | sp | spn | nsn | pau | epi | h\#    # HTK, Kaldi, Festival, TIMIT
    | \?                                      # an empty interval in a Praat table
    | (?! .(unk|oov).$ )                      # an out-of-vocabulary word was spoken
      ( <.+> | \{.+\} | \[[a-z_ -]{3,}\] )    # <p:>, {BR}, [laughter]; not the phone [a]
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WORD_POSITION = re.compile(r"(?<=.)_[BIES]$")  # Kaldi: begin, internal, end, singleton
_STRESS = re.compile(r"(?i:(?<=^(?:A[AEHOWXY]|E[HRY]|I[HXY]|O[WY]|U[HWX]))[012]$)|^[\u02c8\u02cc]")
_MAX_PHONE_SYMBOL_LENGTH = 2


def parse_classes(classes: Classes | None) -> dict[str, list[str]] | None:
    """Convert ``classes`` to a dict from each class name to its labels."""
    if classes is None:
        return None
    if isinstance(classes, str) or not isinstance(classes, Collection) or not len(classes):
        raise ValueError(
            "classes must list the labels that get a row, the same for every story, as in "
            f"sorted({{*first.labels, *second.labels}}). Got {classes!r}."
        )
    if not isinstance(classes, Mapping):
        ordered = sorted(classes) if isinstance(classes, set | frozenset) else classes
        return {str(label): [str(label)] for label in ordered}
    return {
        str(name): [members] if isinstance(members, str) else sorted(map(str, members))
        for name, members in classes.items()
    }


def list_label_forms(label: str) -> tuple[str, str, str]:
    """Return the label, the label without word position, and that without stress."""
    phone = _WORD_POSITION.sub("", label)
    return label, phone, _STRESS.sub("", phone)


def match_classes(labels: Sequence[str], classes: Mapping[str, Collection[str]]) -> np.ndarray:
    """Compute the class membership of each label, shape (n_labels, n_classes).

    A class that lists "AH" holds "AH0" and "AH1_B". One that lists "AH0" does not hold "AH1".
    """
    member_sets = [set(members) for members in classes.values()]
    rows = {
        label: [not members.isdisjoint(list_label_forms(label)) for members in member_sets]
        for label in set(labels)
    }
    return np.array([rows[label] for label in labels], bool).reshape(len(labels), len(classes))


def find_excluded_labels(
    labels: Collection[str], exclude: Collection[str] | None, classes: Classes | None = None
) -> set[str]:
    """Return the labels in ``exclude``, or by default the non-speech labels in no class."""
    if exclude is None:
        class_labels = set().union(*(parse_classes(classes) or {}).values())
        return set(filter(_is_non_speech, set(labels) - class_labels))
    excluded = set(map(_fold_case, [exclude] if isinstance(exclude, str) else exclude))
    return {label for label in set(labels) if _fold_case(label) in excluded}


@lru_cache(maxsize=2**16)
def _is_non_speech(label: str) -> bool:
    return bool(_NON_SPEECH.fullmatch(_WORD_POSITION.sub("", label.strip())))


def _fold_case(label: str) -> str:
    """Convert to lower case, except phone symbols: "s" and "S" differ in SAMPA."""
    is_symbol = len(label) <= _MAX_PHONE_SYMBOL_LENGTH and not _is_non_speech(label)
    return label if is_symbol else label.casefold()
