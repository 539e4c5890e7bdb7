"""One module for each kind of result.

Each has ``describe(result, context)``, which returns a `Section`, or None for a result of
another kind. A module whose findings need tests also has ``list_hypotheses(result, context)``.
All hypotheses are corrected together first, and ``describe`` reads the verdicts from the context.
A new module is discovered automatically.
"""

import pkgutil
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from ..findings import Verdict, correct_hypotheses
from ..privacy import remove_personal_data
from ..section import Context, Section


def describe_all(results: Sequence[object]) -> list[Section]:
    """Return the section of each result, after that of the data if any result knows them."""
    results = list({id(result): result for result in results}.values())
    modules = [import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    context = _add_verdicts(Context(results), modules)
    trials = context.trials
    ordered = [*([] if trials is None else [trials]), *(r for r in results if r is not trials)]
    return [remove_personal_data(_describe(r, context, modules), context) for r in ordered]


def _add_verdicts(context: Context, modules: Sequence[ModuleType]) -> Context:
    tests = [
        (id(result), hypothesis)
        for result in context.results
        for module in modules
        if hasattr(module, "list_hypotheses")
        for hypothesis in module.list_hypotheses(result, context)
    ]
    verdicts: dict[int, dict[Hashable, Verdict]] = defaultdict(dict)
    corrected = correct_hypotheses([hypothesis for _, hypothesis in tests])
    for (result_id, hypothesis), verdict in zip(tests, corrected, strict=True):
        verdicts[result_id][hypothesis.key] = verdict
    return replace(context, verdicts=dict(verdicts))


def _describe(result: object, context: Context, modules: Sequence[ModuleType]) -> Section:
    for module in modules:
        if section := module.describe(result, context):
            return replace(section, verdicts=list(context.get_verdicts(result).values()))
    raise TypeError(
        f"A report cannot be made of this {type(result).__name__}. Pass results as they came "
        "from a function of mne_dnnencoder, or fitted models; add your own content to the "
        "mne.Report afterwards."
    )
