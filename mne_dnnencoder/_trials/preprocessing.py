"""`preprocess`: its options, and the loop over listeners."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import mne
import numpy as np

from .._messages import Verbose, check_choice, progress, warn
from .._numerics.artefacts import THRESHOLD
from .._storage import PathLike
from .alignment import check_deferred_scales
from .filtering import check_band
from .listener_preprocessing import PreprocessingConfig, preprocess_listener
from .rejection import check_reference
from .scratch import Scratch
from .trial import Trial
from .trials import Trials, as_trials, from_records


def preprocess(
    trials: Trials | mne.io.BaseRaw | mne.BaseEpochs | Sequence[Any],
    stimulus: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    method: str = "robust",
    line_freq: float | Literal["auto"] | None = "auto",
    artefacts: float | Literal["auto"] | None = "auto",
    ocular: Literal["auto"] | None = "auto",
    kurtosis: float | None = 5.0,
    interpolate: bool = True,
    reference: str | Sequence[str] | None = "average",
    l_freq: float | None = 1.0,
    h_freq: float | None = None,
    sfreq: float | None = 250.0,
    scratch: PathLike | None = None,
    verbose: Verbose = None,
) -> Trials:
    """Clean raw recordings, so that they can be modelled and compared.

    Mains hum is subtracted, large artefacts become BAD spans, the data are filtered and
    resampled, bad channels are interpolated, the EEG is re-referenced, and ocular
    components are removed. A listener's MEG runs are mapped to one head position. Each channel
    type is judged by itself. Filters stop at the ends of trials, joins and BAD spans.

    Parameters
    ----------
    trials : Trials | Raw | Epochs | list
        The data. They may hold several sampling rates.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    method : "robust" | "paper"
        "paper" is the bare chain of de Taillez et al. (2019), for replication. It takes
        "auto" below as None, applies EEGLAB's kurtosis rule to the unfiltered data, and
        interpolates an online reference like any flat channel.
    line_freq : "auto" | float | None
        The mains frequency in Hz, which is removed with its harmonics. "auto" removes
        those multiples of 50 and 60 Hz at which a trial has a peak.
    artefacts : "auto" | float | None
        Mark spans as BAD in which half of the channels leave their baseline by this many
        robust standard deviations ("auto" is 10) for longer than a blink, or one does by
        five times as many. An EEG channel's standard deviation counts as at least 10 µV.
        A trial that is far noisier than the listener's others is judged by theirs.
    ocular : "auto" | None
        "auto" fits an ICA to each listener's EEG and MEG, and removes the components of blinks
        and eye movements. They are identified by their time course and topography, and by any
        channels of type "eog". Data without blinks are not changed. None keeps them.
    kurtosis : float | None
        In each recording, reject channels whose kurtosis has a z-score above this among
        the others', or that are ten times as large. A channel is kept if its excess is
        slight or its peaks reach other channels, as blinks do. None rejects only flat
        and unconnected channels, and those marked bad.
    interpolate : bool
        Whether to interpolate rejected EEG and MEG channels. Those that are not
        interpolated, or have no position, stay marked bad.
    reference : "average" | list of str | None
        The new reference of the EEG channels. An online reference that was added as
        zeros counts as a channel.
    l_freq, h_freq : float | None
        The edges of the pass band in Hz. Resampling adds its own low-pass.
    sfreq : float | None
        The new rate in Hz, or that of the slowest recording if that is lower.
    scratch : path-like | None
        A folder from which the result streams. By default results above 1 GB go to
        the temporary folder. The files are deleted with the Trials.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    trials : Trials
        New trials, in volts. Their ``history`` has the settings under "preprocess", and
        lists what was done under "mains", "artefacts", "ocular", "rejected",
        "online_reference" and "head_position". Channels that stay bad, and a listener without
        any good sample, are listed under "left_out".

    See Also
    --------
    check_alignment : Checks the timing, best before this step.

    References
    ----------
    de Taillez et al. (2019), doi:10.5539/ijps.v11n4p1.

    Examples
    --------
    >>> raw, _ = dnn.datasets.simulate_trials(
    ...     n_listeners=1, n_trials=2, kind="feature", artefacts={"movement": 1e-3}, rng=0
    ... )
    >>> len(dnn.preprocess(raw, verbose="error").history["artefacts"])
    2
    """
    trials = as_trials(trials, stimulus)
    if sfreq is not None and not sfreq > 0:
        raise ValueError(f"sfreq must be a positive rate in Hz or None, got {sfreq}.")
    sfreq = float(min(sfreq or np.inf, trials.sfreqs[0]))
    check_band(l_freq, h_freq, sfreq)
    check_choice("method", method, ("robust", "paper"))
    if ocular is not None:
        check_choice("ocular", ocular, ("auto",))
    config = PreprocessingConfig(
        method,
        _check_auto("line_freq", line_freq, "auto" if method == "robust" else None, 5),
        _check_auto("artefacts", artefacts, THRESHOLD if method == "robust" else None, 0),
        ocular if method == "robust" else None,
        kurtosis,
        interpolate,
        _check_reference(reference, trials.ch_names),
        l_freq,
        h_freq,
        sfreq,
    )
    if kurtosis is not None and not kurtosis > 0:
        raise ValueError(f"kurtosis must be a positive z-score or None, got {kurtosis}.")
    for record in trials.records:
        marked = dict.fromkeys(record.recording.info["bads"], "marked bad")
        check_reference(config.reference, marked, record.label)
    check_deferred_scales(trials.records)
    n_times = sum(r.n_times * sfreq / r.sfreq for r in trials.records)
    store = Scratch(4 * n_times * len(trials.ch_names), scratch)
    with mne.use_log_level(verbose):
        return _without_empty_listeners(_preprocess_trials(trials, config, store))


def _preprocess_trials(trials: Trials, config: PreprocessingConfig, store: Scratch) -> Trials:
    indices_by_subject = defaultdict(list)
    for index, record in enumerate(trials.records):
        indices_by_subject[record.subject].append(index)
    records, left_out = list(trials.records), list(trials.history.get("left_out", []))
    for indices in progress(indices_by_subject.values(), "Preprocessing"):
        cleaned = preprocess_listener([records[index] for index in indices], config, store)
        for index, record in zip(indices, cleaned, strict=True):
            records[index] = record
        left_out += [row for row in _list_excluded_channels(cleaned) if row not in left_out]
    return from_records(records, trials.metadata, trials.history | {"left_out": left_out})


def _list_excluded_channels(records: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return a row of ``left_out`` for each rejected channel that was not interpolated."""
    rows = {id(row): row for record in records for row in record.history[-1].findings["rejected"]}
    return [
        {
            "subject": row["subject"],
            "file": row["first_trial"],
            "what": f"the channel {row['channel']}",
            "reason": row["reason"],
        }
        for row in rows.values()
        if not row["interpolated"]
    ]


def _without_empty_listeners(trials: Trials) -> Trials:
    present = {record.subject for record in trials.records if record.good().any()}
    empty = [subject for subject in trials.subjects if subject not in present]
    if not empty:
        return trials
    named = ", ".join(f"sub-{subject}" for subject in empty)
    if not present:
        raise ValueError(f"{named}: every sample lies in a BAD span. Check the annotations.")
    warn(f"Left out {named}: every sample lies in a BAD span.")
    trials = trials[[record.subject in present for record in trials.records]]
    trials.history["left_out"] = trials.history.get("left_out", []) + [
        {"subject": subject, "file": "", "what": "the listener", "reason": "every sample is BAD"}
        for subject in empty
    ]
    return trials


def _check_auto(option: str, value: Any, automatic: Any, above: float) -> Any:
    if isinstance(value, str) and value == "auto":
        return automatic
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > above:
        raise ValueError(f'{option} must be "auto", None or a number above {above}, got {value!r}.')
    return float(value)


def _check_reference(reference: Any, ch_names: list[str]) -> str | list[str] | None:
    if reference is None or (isinstance(reference, str) and reference == "average"):
        return reference
    names = [reference] if isinstance(reference, str) else list(reference)
    if not names or not set(names) <= set(ch_names):
        raise ValueError(
            f'reference must be "average", None or channels of the trials, got {names}.'
        )
    return names
