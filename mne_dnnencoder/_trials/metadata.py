"""Carry the trials' metadata into result tables, without the columns that identify people."""

import datetime
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .trials import Trials

# The key in ``DataFrame.attrs`` that maps a table's metadata columns to their names in the trials.
METADATA_COLUMNS = "metadata_columns"

_PERSON = "participant|subject|listener|patient|person|child|parent|guardian"
# Matched against a whole column name, in lower case and without separators.
_IDENTIFYING_NAME = re.compile(
    rf"({_PERSON}|first|last|middle|full|given|family|maiden|real|nick|user|sur|fore|vor|nach)?"
    r"(names?|initials)|nom|prenom|nombre|apellidos?|nome|cognome|(voor|achter)?naam|姓名|名字|氏名"
    r"|.*(birthday|birth(date|year|month|place|name)|(date|day|year|month|place)ofbirth"
    r"|geburtsdatum|geburtstag|geboortedatum|naissance|nacimiento|出生|生日|生年月日"
    r"|email|telephone|telefon|phonenumber|address|adresse|postcode|postalcode|zipcode"
    r"|passport|socialsecurity|medicalrecord|insurancen).*"
    rf"|({_PERSON}|home|mobile|cell|contact)(phone|dob)"
    r"|(patient|hospital|national|student|nhs)(id|no|number)"
    r"|dob|yob|born|birth|mail|tel|contact|street|city|zip|ssn|mrn|iban"
)
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_MONTH_NAME = r"(?i:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*"
_IDENTIFYING_VALUE = re.compile(
    r"(19|20)\d\d[-/.]\d\d?[-/.]\d\d?([T ].*)?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d"  # dates
    r"|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|(\d\d?(st|nd|rd|th)?|{_YEAR})[-/. ]*{_MONTH_NAME}[-/., ]*({_YEAR}|\d\d)"
    rf"|{_MONTH_NAME}\.? \d\d?(st|nd|rd|th)?,? {_YEAR}"
    r"|[^@\s]+@[^@\s]+\.[A-Za-z]{2,}|\+\d[\d ()/-]{7,}"  # email addresses and phone numbers
)
# Dates without separators. As numbers they may have lost a leading zero, or gained ".0".
_COMPACT_DATE = re.compile(
    rf"({_YEAR}{_MONTH}{_DAY}([T_ -]?\d{{4}}(\d\d)?)?"
    rf"|([1-9]|{_DAY}){_MONTH}{_YEAR}|([1-9]|{_MONTH}){_DAY}{_YEAR})(\.0)?"
)
_MIN_UNIQUE_LISTENERS = 4  # among fewer, each may have a group of their own


def find_identifying_columns(trials: Trials) -> dict[str, str]:
    """Return the metadata columns that can identify a person, each with the reason."""
    subjects = [trial.subject for trial in trials.records]
    reasons = {}
    for name, column in trials.metadata.items():
        letters = unicodedata.normalize("NFKD", str(name).casefold())
        if _IDENTIFYING_NAME.fullmatch("".join(filter(str.isalpha, letters))):
            reasons[name] = "by its name"
        elif _holds_compact_dates(column):
            reasons[name] = "it holds dates"
        if name in reasons or pd.api.types.is_numeric_dtype(column):
            continue
        pairs = {
            (subject, str(value).strip())
            for subject, value in zip(subjects, column, strict=True)
            if isinstance(value, str | datetime.date) and value is not pd.NaT
        }
        values, n_listeners = {value for _, value in pairs}, len({subject for subject, _ in pairs})
        is_unique = len(values) == len(pairs) == n_listeners >= _MIN_UNIQUE_LISTENERS
        if any(map(_IDENTIFYING_VALUE.fullmatch, values)):
            reasons[name] = "it holds dates or contact details"
        elif is_unique and pd.to_numeric(pd.Series([*values]), errors="coerce").isna().all():
            reasons[name] = "each listener has a different text in it"
    return reasons


def _holds_compact_dates(column: pd.Series) -> bool:
    """Return True if at least half of the distinct values are dates such as 19730510.

    A measurement can match by chance, and a column of dates can have a placeholder such as 0.
    """
    values = {str(value).strip() for value in column.dropna()}
    date_count = sum(_COMPACT_DATE.fullmatch(value) is not None for value in values)
    return date_count >= max(len(values) / 2, 1)


def tabulate_trials(trials: Trials) -> pd.DataFrame:
    """Return `Trials.to_data_frame` without identifying columns, and with `METADATA_COLUMNS`."""
    table, identifying = trials.to_data_frame(), find_identifying_columns(trials)
    names = dict(zip(table.columns[::-1], trials.metadata.columns[::-1], strict=False))
    table = table.drop(columns=[column for column, name in names.items() if name in identifying])
    table.attrs[METADATA_COLUMNS] = {column: names[column] for column in table if column in names}
    return table


def with_metadata(
    table: pd.DataFrame, trials: Trials, on: str | Sequence[str] = "subject"
) -> pd.DataFrame:
    """Add the metadata that hold for all the trials behind each row, unless they are identifying.

    Rows stand for the trials that share their values of ``on``: "subject", "trial" (the
    index in ``trials``) or columns of the metadata. A name that is taken gets "_metadata".
    """
    keys = [on] if isinstance(on, str) else list(on)
    indices = {"subject": [trial.subject for trial in trials.records], "trial": range(len(trials))}
    taken = {*table, "subject"} - (set(keys) - set(indices))
    identifying = find_identifying_columns(trials).keys() - set(keys)
    metadata = trials.metadata.drop(columns=list(identifying))
    names = {f"{name}_metadata" if name in taken else name: name for name in metadata}
    metadata = metadata.rename(columns={name: column for column, name in names.items()})
    metadata = metadata.assign(**{key: indices[key] for key in keys if key in indices})
    text = np.array([[*map(str, row)] for row in metadata.to_numpy(object)])
    keyed = text[:, metadata.columns.get_indexer(keys)]
    _, firsts, groups = np.unique(keyed, axis=0, return_index=True, return_inverse=True)
    constant = metadata.iloc[firsts, (text == text[firsts[groups]]).all(0)].drop_duplicates(keys)
    joined = table.join(constant.set_index(keys), on=keys)
    added = {column: names[column] for column in constant if column not in keys}
    joined.attrs = table.attrs | {METADATA_COLUMNS: table.attrs.get(METADATA_COLUMNS, {}) | added}
    return joined
