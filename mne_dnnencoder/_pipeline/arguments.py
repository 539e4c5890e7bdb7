"""The command line's verbs and options."""

import argparse
from collections.abc import Callable
from importlib.metadata import version

from .._plugins import GROUPS
from .reading_options import add_reading_options


def number_or_none(word: str) -> float | None:
    """Read a number or "none". The parser's errors quote this function's name."""
    return None if word.lower() == "none" else float(word)


def number_auto_or_none(word: str) -> float | str | None:
    """Read a number, "auto" or "none"."""
    return "auto" if word.lower() == "auto" else number_or_none(word)


def subject_and_seconds(word: str) -> tuple[str, float]:
    """Parse SUBJECT=SECONDS. The parser's errors quote this function's name."""
    subject, _, seconds = word.rpartition("=")
    if not subject:
        raise ValueError(f"Expected SUBJECT=SECONDS, got {word!r}.")
    return subject, float(seconds)


def _add_subject_delays(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--subject-delays",
        nargs="+",
        type=subject_and_seconds,
        metavar="SUBJECT=S",
        help="seconds to add to --delay for single listeners, as in 03=1.0",
    )


def _add_analysis(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="a new folder; a stopped run goes on in its own")
    parser.add_argument("--overwrite", action="store_true", help="replace a finished run in OUT")
    parser.add_argument("--authors", nargs="+", metavar="NAME", help="for OUT's description")
    add = parser.add_argument_group("preprocessing", '"none" leaves a step out').add_argument
    add("--l-freq", type=number_or_none, metavar="HZ", help="the high-pass (1)")
    add("--h-freq", type=number_or_none, metavar="HZ", help="the low-pass (none)")
    add("--line-freq", type=number_auto_or_none, metavar="HZ", help="the mains (auto: 50 or 60)")
    add("--artefacts", type=number_auto_or_none, metavar="SD", help="BAD spans' threshold (10)")
    add("--ocular", choices=["auto", "none"], help="remove blinks and eye movements (auto)")
    add("--kurtosis", type=number_or_none, metavar="Z", help="bad channels' threshold (5)")
    add("--reference", nargs="+", help='"average" (the default), "none" or channels')
    add("--sfreq", type=float, metavar="HZ", help="the highest rate that is analysed (250)")
    add = parser.add_argument_group("analysis").add_argument
    add("--protocol", choices=["quick", "paper"], help="our defaults (quick), or the papers' own")
    add("--only", choices=["encoder", "decoder", "groups"], help="leave the rest out")
    add("--feature", nargs="+", help="feature plugins, or events beside the audio (envelope)")
    add("--tracking", action="store_true", help="test each listener against mismatched speech")
    add("--architecture", help="dense (the paper's, and the default), adaptive or a plugin")
    add("--solver", choices=["lbfgs", "nadam"], help="how the network is trained")
    add("--tmin", type=float, help="the encoder's first lag in seconds (0)")
    add("--tmax", type=float, help="the encoder's last lag in seconds (0.596)")
    add("--hold-out", nargs="+", metavar="STREAM", help="the streams that must not cross a split")
    add("--folds", type=int, help="folds over stimulus time")
    add("--repeats", type=int, help="initialisations in each fold")
    add("--nulls", type=int, help="surrogates for the test of nonlinearity; 0 skips it")
    add("--no-ladder", dest="ladder", action="store_false", help="skip the ladder of encoders")
    add("--decoder", nargs="+", metavar="NAME", help="least-squares (default), cca or others")
    add("--level-exponent", type=float, metavar="X", help="that of the unsupervised decoder")
    add("--windows", nargs="+", type=float, metavar="S", help="decision windows in seconds")
    usual = "white speech-shaped, if all features come from audio"
    add("--noises", nargs="*", metavar="NAME", help=f"noise plugins ({usual})")
    add("--snrs", nargs="+", type=float, metavar="DB", help="their SNRs in dB")
    add("--seed", type=int, help="the seed of all randomness (0)")
    add = parser.add_argument_group("timing").add_argument
    add("--correct-timing", action="store_true", help="correct offset and drift by recorded sound")
    _add_subject_delays(add)
    add(
        "--on-misalignment",
        choices=["raise", "warn"],
        help="where the EEG follows the speech at an impossible lag, stop (raise) or continue",
    )
    add = parser.add_argument_group("groups and conditions", "name metadata columns").add_argument
    add("--between", nargs="+", metavar="NAME", help="factors that divide the listeners")
    add("--within", nargs="+", metavar="NAME", help="factors that divide each listener's trials")
    add("--covariates", nargs="+", metavar="NAME", help="numbers of each listener, such as age")
    add(
        "--group-encoder", choices=["ridge", "network"], help="whose responses are compared (ridge)"
    )
    add("--peak-channels", nargs="+", metavar="NAME", help="measure peaks on the mean of these")
    add = parser.add_argument_group("computing").add_argument
    add("--n-jobs", type=int, help="how many fits run at a time; -1 is one for each core")
    add("--scheduler", metavar="ADDRESS", help="the Dask scheduler that runs the fits")


def make_parser() -> argparse.ArgumentParser:
    """Build the parser. Options that are not given are absent from its result."""
    parser = argparse.ArgumentParser(
        "mne-dnnencoder",
        description="Model and decode how the brain follows one talker among several.",
    )
    parser.add_argument("--version", action="version", version=version("mne-dnnencoder"))
    verbs = parser.add_subparsers(dest="verb", required=True)

    def verb(name: str, text: str) -> argparse.ArgumentParser:
        own = verbs.add_parser(
            name, help=text, description=text, argument_default=argparse.SUPPRESS
        )
        own.add_argument("--quiet", action="store_true", help="print only results and cautions")
        return own

    _add_analysis(verb("demo", "simulate a small study, and run it"))
    run = verb("run", "analyse a data set, and write models, tables and a report")
    add_reading_options(run)
    _add_analysis(run)
    check = verb("check", "list the trials, and check their alignment")
    add_reading_options(check)
    _add_subject_delays(check.add_argument)
    check.add_argument(
        "--report", metavar="FILE", help="the HTML file for the plot (alignment.html)"
    )
    check.add_argument("--overwrite", action="store_true", help="replace that file")
    fetch = verb("fetch", "download a public data set, and print its folder")
    fetch.add_argument("name", help="such as ds003516")
    fetch.add_argument("--subjects", nargs="+", metavar="NAME", help="by default all")
    fetch.add_argument("--path", help="the data folder, by default MNE's")
    fetch.add_argument("--mirror", metavar="ADDRESS", help="another server with the same files")
    plugins = verb("plugins", "list the plugins")
    plugins.add_argument(
        "--check", nargs=2, metavar=("GROUP", "NAME"), help=f"test one of the {', '.join(GROUPS)}"
    )
    return parser
