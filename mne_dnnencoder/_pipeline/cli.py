"""The ``mne-dnnencoder`` command. Each verb imports what it needs, so help is quick."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import mne

from .._messages import logger
from .._plugins import list_plugins
from .arguments import make_parser
from .reading_options import READING

_DEMO: dict[str, Any] = {"n_listeners": 8, "n_trials": 6, "snr": -23.0, "nonlinearity": 0.3}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one verb.

    Parameters
    ----------
    arguments : list of str | None
        By default those of the process.

    Returns
    -------
    status : int
        0 on success.
    """
    options = vars(make_parser().parse_args(arguments))
    verb = options.pop("verb")
    matplotlib.use("agg")
    verbs: dict[str, Any] = {
        "demo": _run,
        "run": _run,
        "check": _check,
        "fetch": _fetch,
        "plugins": _plugins,
    }
    try:
        with mne.use_log_level("WARNING" if options.pop("quiet", False) else "INFO"):
            verbs[verb](**options)
    except (ValueError, OSError, RuntimeError) as error:
        print(f"mne-dnnencoder {verb}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from what is finished.", file=sys.stderr)
        return 130
    return 0


def _reading(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in READING if name in options}


def _run(
    out: str,
    root: Any = None,
    overwrite: bool = False,
    authors: list[str] | None = None,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> None:
    from .._numerics.threads import limited_threads
    from ..datasets import simulate_bids
    from .derivative import Derivative
    from .run import run
    from .settings import Settings

    if (words := [word.lower() for word in options.get("reference", [])]) == ["none"]:
        options["reference"] = None
    elif words == ["average"]:
        options["reference"] = "average"
    settings = Settings.of(reading=_reading(options), **options)
    with (
        closing(Derivative(out, overwrite, authors)) as output,
        _cluster(scheduler),
        limited_threads(n_jobs),
    ):
        if root is None:
            output.begin()
            root = output.folder / "sourcedata" / "simulated"
            if not root.exists():
                logger.info("Simulating a study in %s", root)
                simulate_bids(root, rng=0, **_DEMO)
        print(f"The report is {run(root, output, settings, n_jobs)}")


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise RuntimeError('--scheduler needs Dask: pip install "dask[distributed]"') from None
    with (
        Client(scheduler),
        joblib.parallel_config(backend="dask", n_jobs=-1, wait_for_workers_timeout=3600),
    ):
        yield


def _check(
    root: str,
    report: str = "alignment.html",
    overwrite: bool = False,
    audio_channel: str | None = None,
    subject_delays: Sequence[tuple[str, float]] = (),
    **options: Any,
) -> None:
    from .._io.bids.reader import read_trials
    from .._report.page import make_report, save_report
    from .._stats.timing import check_alignment
    from .._storage import check_target
    from .timing import delay_listeners, describe_misalignment

    path = Path(report).expanduser()
    if path.suffix != ".html":
        raise ValueError(f"--report must end in .html, got {report!r}.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Give another --report, or --overwrite.")
    check_target(path, overwrite=True)
    trials = delay_listeners(read_trials(root, **options), subject_delays)
    check = check_alignment(trials, audio_channel=audio_channel)
    print(check.table.to_string(), check.lag_scan.round(2).to_string(index=False), check, sep="\n")
    if message := describe_misalignment(check.lag_scan, options.get("delay", 0.0), subject_delays):
        print(message)
    save_report(make_report(trials, check), path)
    print(f"The plot is in {path}")


def _fetch(**options: Any) -> None:
    from ..datasets import fetch

    print(fetch(**options))


def _plugins(check: Sequence[str] | None = None) -> None:
    if check is None:
        print(list_plugins().to_string(index=False))
        return
    from .._evaluation.conformance import check_plugin

    check_plugin(check[0], check[1])
    print(f"{check[1]} conforms to the {check[0]}.")
