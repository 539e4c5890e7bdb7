"""The step that compares groups and conditions."""

from pathlib import Path
from typing import Any

from .._evaluation.fitting import ridge_like
from .._messages import check_choice, logger
from .._stats.groups.analysis import analyze_groups
from .._stats.groups.design import make_design
from .._trials.trials import Trials
from .decoding import make_decoders
from .settings import Settings


def check(settings: Settings, trials: Trials) -> None:
    """Refuse a design that cannot be analysed."""
    if settings.has_design:
        make_design(trials.cut_at_switches(), **_factors(settings, trials))
        settings.encoder().check_parameters()
        for ch_name in settings.peak_channels or []:
            check_choice("--peak-channels", ch_name, trials.ch_names)


def analyse(settings: Settings, trials: Trials, n_jobs: int | None, cache: Path) -> list[object]:
    """Give the group analysis."""
    if not settings.has_design:
        return []
    logger.info("Comparing groups and conditions")
    encoder = settings.encoder()
    study = analyze_groups(
        encoder if settings.group_encoder == "network" else ridge_like(encoder),
        trials,
        **_factors(settings, trials),
        channels=settings.peak_channels,
        decoder=next(iter(make_decoders(settings, trials).values()))
        if settings.decoder
        else "auto",
        n_folds=settings.folds or 5,
        rng=settings.seed,
        n_jobs=n_jobs,
        cache=cache,
    )
    return [study]


def _factors(settings: Settings, trials: Trials) -> dict[str, Any]:
    """Take "Group" as it is typed from participants.tsv, whose columns are read in lower case."""
    return {
        option: [n if n in trials.metadata else n.lower() for n in getattr(settings, option) or []]
        for option in ("between", "within", "covariates")
    }
