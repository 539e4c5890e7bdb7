"""Keep the listeners' metadata out of the report, and identifying columns out of all files."""

from dataclasses import replace

import pandas as pd

from .._stats.groups.result import GroupAnalysis
from .._trials.metadata import METADATA_COLUMNS, find_identifying_columns
from .._trials.trials import Trials
from .section import Context, Section, Table

# These locate a trial in the data set and say what was heard.
_TRIAL_COLUMNS = {"session", "task", "run", "acquisition", "attended_talker"}


def remove_personal_data(section: Section, context: Context) -> Section:
    """Return a section whose shown tables hold only the metadata that an analysis uses.

    Saved tables keep further metadata, for the user's own statistics, unless it is identifying.
    """
    trials = context.trials
    designs = [study.design for study in context.all(GroupAnalysis)]
    used = _TRIAL_COLUMNS.union(*([*design.factors, *design.covariates] for design in designs))
    identifying = set() if trials is None else set(find_identifying_columns(trials)) - used

    def drop_unused(table: pd.DataFrame) -> pd.DataFrame:
        columns = _find_metadata_columns(table, trials)
        return table.drop(columns=[column for column, name in columns.items() if name not in used])

    def drop_identifying(table: pd.DataFrame) -> pd.DataFrame:
        columns = _find_metadata_columns(table, trials)
        return table.drop(columns=[column for column in columns if columns[column] in identifying])

    return replace(
        section,
        items=[
            item._replace(rows=drop_unused(item.rows)) if isinstance(item, Table) else item
            for item in section.items
        ],
        tables={name: drop_identifying(table) for name, table in section.tables.items()},
    )


def _find_metadata_columns(table: pd.DataFrame, trials: Trials | None) -> dict[str, str]:
    """Map the columns of ``table`` that came from the metadata to their names there."""
    if METADATA_COLUMNS in table.attrs:
        return {
            column: name
            for column, name in table.attrs[METADATA_COLUMNS].items()
            if column in table
        }
    columns = {}
    for name, values in () if trials is None else trials.metadata.items():
        column = f"{name}_metadata" if f"{name}_metadata" in table else name
        # A result's column may have the same name, but then it has other values.
        if column in table and set(map(str, table[column])) <= set(map(str, values)):
            columns[column] = name
    return columns
