"""From a study's folder to a derivative with its report."""

import warnings
from pathlib import Path

from .._io.bids.reader import read_trials
from .._messages import counted, logger, warn
from .._report.findings_section import describe_tests
from .._report.page import build_report, save_report
from .._report.section import Section
from .._report.sections import describe_all
from .._stats.timing import check_alignment
from .._storage import PathLike
from .._trials.head_position import find_head_movement
from .._trials.preprocessing import preprocess
from .._trials.trials import Trials
from .derivative import Derivative
from .settings import Settings
from .steps import STEPS
from .timing import check_lags, delay_listeners

_PAPER_CAUTION = (
    "The paper's protocol is for replication. Its t-test over folds finds differences where "
    "there are none, and its sweep distorts the kernels."
)


def run(root: PathLike, output: Derivative, settings: Settings, n_jobs: int | None) -> Path:
    """Analyse a study, and give the report's path."""
    results: list[object] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", category=RuntimeWarning)
        trials = delay_listeners(read_trials(root, **settings.reading), settings.subject_delays)
        logger.info("%s", trials)
        types = trials.records[0].recording.info.get_channel_types()
        if settings.reference is not None and "eeg" not in types:
            settings.refuse(["reference"], "without EEG channels. Leave it out")
        # Models can only be checked at one rate and one head position.
        if can_pool := len(trials.sfreqs) == 1 and not find_head_movement(trials.records):
            _check(settings, trials)
        output.begin()
        if settings.correct_timing:
            results.append(check := check_alignment(trials, audio_channel=settings.audio_channel))
            trials = check.correct(trials)
            if missed := int(check.table["offset"].isna().sum()):
                warn(
                    f"The timing of {counted(missed, 'trial')} was left as it is, as no recorded "
                    "sound matched. The table of trials says which."
                )
        trials = preprocess(trials, **settings.preprocessing())
        if not can_pool:
            _check(settings, trials)
        results.append(check_lags(settings, trials))
        for step in STEPS:
            results += step.analyse(settings, trials, n_jobs, output.cache)
        sections = describe_all([trials, *results])
    cautions = [str(warning.message) for warning in caught] + [_PAPER_CAUTION] * settings.as_paper
    sections += [describe_tests(sections), Section("Data", cautions=cautions)]
    for caution in dict.fromkeys(text for section in sections for text in section.cautions):
        logger.warning("Caution: %s", caution)
    logger.info("Writing the results")
    output.write(settings, sections)
    save_report(build_report(sections, trials, figures=output.figures), output.report)
    return output.report


def _check(settings: Settings, trials: Trials) -> None:
    for step in STEPS:
        step.check(settings, trials)
