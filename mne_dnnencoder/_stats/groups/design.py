"""Who is in which group, which conditions there are, and the contrasts between them."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from ..._messages import check_choice, logger, suggest
from ..._trials.metadata import find_identifying_columns
from ..._trials.trials import Trials

type Names = str | Sequence[str] | None
type Levels = dict[str, list[Any]]
type Term = tuple[str, ...]

_RESERVED = ("subject", "stream", "peak", "latency", "amplitude", "measure", "value", "r")


@dataclass(frozen=True, eq=False)
class Design:
    """A factorial design. A cell is one combination of the factors' levels."""

    listeners: pd.DataFrame  # by subject, the between factors and covariates
    between: Levels
    within: Levels
    covariates: list[str]

    @property
    def factors(self) -> list[str]:
        """The names of the between and the within factors."""
        return [*self.between, *self.within]

    @property
    def groups(self) -> list[tuple[Any, ...]]:
        """The cells of the between factors; one empty one without any."""
        return list(product(*self.between.values()))

    @property
    def conditions(self) -> list[tuple[Any, ...]]:
        """The cells of the within factors; one empty one without any."""
        return list(product(*self.within.values()))

    @cached_property
    def membership(self) -> np.ndarray:
        """Each listener's index in `groups`."""
        rows = self.listeners[list(self.between)].to_numpy(object)
        return np.array([self.groups.index(tuple(row)) for row in rows], int)

    @property
    def between_terms(self) -> list[Term]:
        """The mean, the between factors with their interactions, and the covariates."""
        return [*_subsets(list(self.between)), *((name,) for name in self.covariates)]

    def cells(self, values: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
        """Give the group, condition and listeners of each cell that has any of these values.

        They have the shape (n_listeners, n_conditions, ...), with NaN where there are none.
        """
        present = np.isfinite(values).reshape(*values.shape[:2], -1).all(-1)
        pairs = product(range(len(self.groups)), range(len(self.conditions)))
        found = [(g, c, np.flatnonzero((self.membership == g) & present[:, c])) for g, c in pairs]
        return [cell for cell in found if len(cell[2])]

    def spread(self, table: pd.DataFrame, column: pd.Series) -> np.ndarray:
        """Arrange a column by its table's listeners and conditions, with NaN where it has none."""
        values = np.full((len(self.listeners), len(self.conditions)), np.nan)
        places = [
            self.conditions.index(tuple(row)) for row in table[[*self.within]].to_numpy(object)
        ]
        values[self.listeners.index.get_indexer(table["subject"]), places] = column
        return values

    def effects(self, also_within: Sequence[str] = ()) -> dict[str, tuple[Term, Term]]:
        """Give each effect's between and within factors, by its name."""
        pairs = product(_subsets([*self.within, *also_within]), self.between_terms)
        ordered = sorted(pairs, key=lambda pair: len(pair[0] + pair[1]))
        return {":".join(b + w): (b, w) for w, b in ordered if b + w}

    def find(self, effect: str, also_within: Sequence[str] = ()) -> str:
        """Give an effect's own name, whatever the order of its factors."""
        known = self.effects(also_within)
        parts = sorted(part.strip() for part in str(effect).replace("*", ":").split(":"))
        for name in known:
            if sorted(name.split(":")) == parts:
                return name
        raise ValueError(f"The effect {effect!r} is not known. {suggest(effect, known)}")

    def regressors(self) -> dict[Term, np.ndarray]:
        """Give the listeners' columns for each between term. Groups count equally."""
        columns = {}
        for term in self.between_terms:
            if term and term[0] in self.covariates:
                values = self.listeners[list(term)].to_numpy(float)
                columns[term] = values - values.mean()
            else:
                columns[term] = np.linalg.pinv(contrasts(self.between, term))[self.membership]
        return columns


def contrasts(factors: Levels, term: Term) -> np.ndarray:
    """Give weights of shape (n_contrasts, n_cells) that average over the other factors.

    Two levels give the second less the first.
    """
    parts = [
        -np.sqrt(2) * linalg.helmert(count) if name in term else np.full((1, count), 1 / count)
        for name, count in zip(factors, map(len, factors.values()), strict=True)
    ]
    return reduce(np.kron, parts, np.ones((1, 1)))


def cell_name(levels: Sequence[object]) -> str:
    """Name a cell as MNE names conditions."""
    return "/".join(map(str, levels)) or "all"


def make_design(trials: Trials, between: Names, within: Names, covariates: Names) -> Design:
    """Read a design from the metadata, and refuse one that cannot be analysed."""
    names = {
        option: [given] if isinstance(given, str) else list(given or [])
        for option, given in (("between", between), ("within", within), ("covariates", covariates))
    }
    if len(trials.subjects) < 2:
        raise ValueError("A group analysis needs several listeners. Name each trial's subject.")
    for option, own in names.items():
        for name in own:
            _check_column(trials, option, name, [n for own in names.values() for n in own])
    identifying = find_identifying_columns(trials)
    for name in (*names["between"], *names["covariates"]):
        if name in identifying:
            raise ValueError(
                f"The column {name!r} identifies listeners ({identifying[name]}), and factors "
                "and covariates are written to the results. Derive another column from it, such "
                "as age, or rename it if it holds no personal data."
            )
    subjects = pd.Index([record.subject for record in trials.records], name="subject")
    by_listener = trials.metadata.groupby(subjects, sort=False)
    for name in (*names["between"], *names["covariates"]):
        if (counts := by_listener[name].nunique()).max() > 1:
            raise ValueError(
                f"sub-{counts.idxmax()} has several values of {name!r}, so it does not lie "
                "between listeners. Pass it as within, or correct the metadata."
            )
    for name in names["within"]:
        if by_listener[name].nunique().max() < 2:
            raise ValueError(
                f"No listener has more than one value of {name!r}. Pass it as between."
            )
    listeners = trials.metadata[[*names["between"], *names["covariates"]]].set_axis(subjects)
    listeners = listeners[~subjects.duplicated()]
    for name in [name for name in names["between"] if _is_continuous(listeners[name])]:
        logger.info("Most listeners have a %s of their own, so it is taken as a covariate", name)
        names["between"].remove(name)
        names["covariates"].append(name)
    for name in names["covariates"]:
        numbers = pd.to_numeric(listeners[name], errors="coerce").astype(float)
        if not np.isfinite(numbers).all():
            subject = numbers.index[~np.isfinite(numbers)][0]
            raise ValueError(
                f"The covariate {name!r} must be a number, but sub-{subject} has "
                f"{listeners[name][subject]!r}. Correct it, or pass groups as between."
            )
        listeners[name] = numbers
    design = Design(
        listeners,
        {name: _levels(listeners[name]) for name in names["between"]},
        {name: _levels(trials.metadata[name]) for name in names["within"]},
        names["covariates"],
    )
    check_groups(design)
    return design


def check_groups(design: Design, who: str = "listener") -> None:
    """Refuse groups without a variance of their own, and effects that cannot be told apart."""
    sizes = np.bincount(design.membership, minlength=len(design.groups))
    if sizes.min() < 2:
        cell = zip(design.between, design.groups[sizes.argmin()], strict=True)
        where = " and ".join(f"{name} = {level!r}" for name, level in cell)
        raise ValueError(
            f"There is {'only one' if sizes.min() else 'no'} {who}{f' with {where}' * bool(where)}"
            ", but each group needs two or more. Check the spelling in the metadata, or merge or "
            "leave out that group."
        )
    matrix = np.hstack([*design.regressors().values()])
    matrix = matrix / np.linalg.norm(matrix, axis=0).clip(1e-300)
    leverage = np.einsum("ij,ji->i", matrix, np.linalg.pinv(matrix))
    if np.linalg.matrix_rank(matrix) < matrix.shape[1] or leverage.max() > 1 - 1e-6:
        raise ValueError(
            f"The covariates {design.covariates} cannot be told from the groups or each other in "
            f"{len(matrix)} listeners. Leave one out."
        )


def _check_column(trials: Trials, option: str, name: str, everything: list[str]) -> None:
    check_choice(option, name, [str(column) for column in trials.metadata])
    if name in _RESERVED or ":" in name:
        raise ValueError(f"A factor cannot be called {name!r}. Rename it in trials.metadata.")
    if everything.count(name) > 1:
        raise ValueError(f"{name!r} is named twice. Pass it once, as between, within or covariate.")
    if (absent := trials.metadata[name].isna()).any():
        label = trials.records[int(np.argmax(absent))].label
        raise ValueError(f"{label} has no {name!r}. Fill it in, or leave those trials out.")
    if trials.metadata[name].nunique() < 2:
        only = trials.metadata[name].tolist()[0]
        raise ValueError(f"{name!r} is {only!r} throughout, so there is nothing to compare.")
    _check_spelling(trials, name)


def _check_spelling(trials: Trials, name: str) -> None:
    """Refuse levels that differ only in letter case, white space or Unicode representation."""
    values, first_indices = trials.metadata[name].tolist(), dict[str, int]()
    for index, value in enumerate(values):
        key = "".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
        if not key:
            label = trials.records[index].label
            raise ValueError(
                f"{label} has a blank {name!r}. Fill it in, or leave those trials out."
            )
        if values[first := first_indices.setdefault(key, index)] != value:
            raise ValueError(
                f"{name!r} is {values[first]!r} in {trials.records[first].label} but {value!r} in "
                f"{trials.records[index].label}. These differ only in letter case, spaces or "
                "type. Use one spelling in the metadata (participants.tsv or events.tsv) for one "
                "level, or distinct names for two."
            )


def _is_continuous(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and values.nunique() > max(len(values) / 2, 2)


def _levels(values: pd.Series) -> list[Any]:
    """Give the levels in the order of a categorical column, or else sorted."""
    return list(values.astype("category").cat.remove_unused_categories().cat.categories.tolist())


def _subsets(names: list[str]) -> list[Term]:
    return [own for size in range(len(names) + 1) for own in combinations(names, size)]
