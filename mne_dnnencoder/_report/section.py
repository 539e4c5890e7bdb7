"""What one result contributes to a report and to a run's folder."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from .._trials.trials import Trials
from .findings import Verdict, is_gate


class Table(NamedTuple):
    """A table that is shown."""

    title: str
    rows: pd.DataFrame
    caption: str


class Plot(NamedTuple):
    """A figure, which is drawn only once all results are saved."""

    title: str
    draw: Callable[[], Figure]
    caption: str


@dataclass
class Section:
    """Sentences, tables, figures and files. All text is plain, and escaped later."""

    name: str  # sections of one name share a heading
    findings: list[str] = field(default_factory=list)  # open the report
    cautions: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)  # see `references` for what they can cite
    items: list[Table | Plot] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # saved as desc-<name>_table.tsv
    files: dict[str, Any] = field(default_factory=dict)  # Evokeds, or what has a `save` method
    verdicts: list[Verdict] = field(default_factory=list)  # set by `describe_all`

    def table(self, title: str, rows: pd.DataFrame, caption: str = "", name: str = "") -> None:
        """Show a table if it has rows, and with a ``name`` save it too."""
        if name:
            self.tables[name] = rows
        if len(rows):
            self.items.append(Table(title, rows, caption))

    def figure(
        self, title: str, caption: str, plot: Callable[..., Figure], *args: Any, **options: Any
    ) -> None:
        """Show what a function of `viz` draws of these arguments."""
        self.items.append(Plot(title, lambda: plot(*args, **options, show=False), caption))


@dataclass(frozen=True)
class Context:
    """All results of a report, for sections that draw on several."""

    results: Sequence[object]
    verdicts: Mapping[int, Mapping[Hashable, Verdict]] = field(default_factory=dict)  # by `id`

    def get_verdicts(self, result: object) -> Mapping[Hashable, Verdict]:
        """Return the verdicts on a result's hypotheses, by their keys."""
        return self.verdicts.get(id(result), {})

    def find_verdicts(self, *topics: str) -> list[Verdict]:
        """Return the verdicts of all results on any of ``topics``, or on all if none is given."""
        verdicts = (verdict for by_key in self.verdicts.values() for verdict in by_key.values())
        return [verdict for verdict in verdicts if not topics or verdict.hypothesis.topic in topics]

    @property
    def shows_tracking(self) -> bool:
        """Whether a test shows that the EEG follows the speech."""
        return any(v.is_significant and is_gate(v.hypothesis) for v in self.find_verdicts())

    def all[Kind](self, kind: type[Kind]) -> list[Kind]:
        """Give the results of a class, also from within dicts."""
        flat = (r.values() if isinstance(r, dict) else [r] for r in self.results)
        return [one for own in flat for one in own if isinstance(one, kind)]

    def first[Kind](self, kind: type[Kind]) -> Kind | None:
        """Give the first result of a class."""
        return next(iter(self.all(kind)), None)

    @property
    def trials(self) -> Trials | None:
        """The data, if they were given or a result knows them."""
        known = (getattr(result, "trials", None) for result in self.results)
        return self.first(Trials) or next((one for one in known if isinstance(one, Trials)), None)


def is_table(result: object, *columns: str) -> bool:
    """Tell whether a result is a table with these columns."""
    return isinstance(result, pd.DataFrame) and set(columns) <= set(result.columns)


def is_dict_of(result: object, kind: type) -> bool:
    """Tell whether a result is a dict whose values are all of one class."""
    values: Iterable[object] = result.values() if isinstance(result, dict) else ()
    return bool(values) and all(isinstance(value, kind) for value in values)
