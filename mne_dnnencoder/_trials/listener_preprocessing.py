"""The steps of `preprocess` for the trials of one listener.

Temporal steps run on one trial at a time. The spatial steps (interpolation, reference, head
position and ocular components) commute with them, and are applied last as one matrix.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import mne
import numpy as np

from .._messages import counted, logger
from .._numerics.artefacts import scan
from .._numerics.mains import find_lines, harmonics, subtract_lines
from .._numerics.signals import true_runs
from .._numerics.threads import single_blas_thread, thread_map
from .channels import clean_info
from .filtering import at_rate, filter_eeg
from .head_position import (
    MAX_DISPLACEMENT,
    compute_displacement,
    compute_head_mapping,
    has_head_position,
    select_destination,
)
from .history import FINDINGS, summarize_processing
from .ocular import OcularSample, draw_ocular_sample, fit_ocular_operator, get_sampling_interval
from .ocular_operator import OcularOperator, chain_operators
from .rejection import (
    check_reference,
    find_online_reference,
    find_outliers,
    find_unconnected,
    flat_and_zero,
    power_sums,
    spatial_filter,
)
from .scratch import Kept, Scratch
from .trial import ProcessingStep, Recording, Trial

# A trial whose robust SD exceeds this multiple of the listener's is scanned at the listener's.
_MAX_RELATIVE_SD = 2.0

type _Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class PreprocessingConfig:
    """The validated options of `preprocess`."""

    method: str
    line_freq: float | str | None
    artefacts: float | None
    ocular: str | None
    kurtosis: float | None
    interpolate: bool
    reference: str | list[str] | None
    l_freq: float | None
    h_freq: float | None
    sfreq: float


@dataclass(frozen=True)
class _FilteredTrial:
    """A trial after the temporal steps. Spans count samples at the original rate."""

    trial: Trial
    stored: Kept  # its EEG
    line_freqs: list[float]
    artefact_spans: np.ndarray  # now BAD
    channel_spans: dict[str, np.ndarray]  # artefacts of single channels, by name
    robust_sds: dict[str, float]  # by good channel, before filtering
    is_flat_and_zero: np.ndarray  # see `flat_and_zero`
    power_sums: np.ndarray  # see `power_sums`
    ocular_sample: OcularSample | None


@dataclass(frozen=True)
class _SpatialFilter:
    """The interpolation, reference and head position of one recording."""

    matrix: np.ndarray
    info: mne.Info  # of the output
    findings: dict[str, _Rows]


class _ListenerFilter:
    """Runs the temporal steps on a listener's trials, and repeats them where needed."""

    def __init__(
        self, trials: Sequence[Trial], config: PreprocessingConfig, store: Scratch
    ) -> None:
        self.trials, self.config, self.store = trials, config, store
        self.sampling_interval = get_sampling_interval(trials)

    def filter_all(self) -> list[_FilteredTrial]:
        """Filter each trial, and scan the noisy ones again at the listener's usual SD."""
        filtered = list(thread_map(self.filter_trial, self.trials))
        sds_by_channel = defaultdict(list)
        for item in filtered:
            for name, sd in item.robust_sds.items():
                sds_by_channel[name].append((sd, item.trial.n_times))
        usual_sds = {
            name: np.quantile(sds, 0.5, weights=lengths, method="inverted_cdf")
            for name, pairs in sds_by_channel.items()
            for sds, lengths in [zip(*pairs, strict=True)]
        }
        for index, item in enumerate(filtered):
            ratios = [sd / usual_sds[name] for name, sd in item.robust_sds.items()]
            if ratios and np.quantile(ratios, 0.5, method="higher") > _MAX_RELATIVE_SD:
                filtered[index] = self.filter_trial(self.trials[index], max_sds=usual_sds)
        return filtered

    def filter_trial(
        self,
        trial: Trial,
        spans: np.ndarray | None = None,
        max_sds: dict[str, float] | None = None,
    ) -> _FilteredTrial:
        """Remove mains, mark artefacts unless their ``spans`` are known, filter and resample."""
        config, info, runs = self.config, trial.recording.info, trial.good_runs()
        sfreq, data = info["sfreq"], trial.load(info["ch_names"])
        is_flat_and_zero = flat_and_zero(data, runs)
        max_freq = min(sfreq / 2, max(0.6 * config.sfreq, 180))  # resampling removes higher ones
        if config.line_freq == "auto":
            line_freqs = find_lines(data, sfreq, runs, harmonics([50.0, 60.0], max_freq))
        else:
            line_freqs = harmonics([float(config.line_freq)] if config.line_freq else [], max_freq)
        if line_freqs:
            data = data.astype(np.float32)
            for start, stop in runs:
                subtract_lines(data[:, start:stop], sfreq, line_freqs)
        is_artefact = np.zeros(trial.n_times, bool)
        channel_spans: dict[str, np.ndarray] = {}
        robust_sds: dict[str, float] = {}
        if spans is not None:
            for start, stop in spans:
                is_artefact[start:stop] = True
        elif config.artefacts:
            is_good = ~np.isin(info["ch_names"], info["bads"])
            names = np.array(info["ch_names"])[is_good].tolist()
            is_artefact, channel_masks, sds = scan(
                data if is_good.all() else data[is_good],
                sfreq,
                runs,
                np.array(info.get_channel_types())[is_good].tolist(),
                config.artefacts,
                np.array([max_sds.get(name, np.inf) for name in names]) if max_sds else None,
            )
            channel_spans = {names[row]: true_runs(mask) for row, mask in channel_masks.items()}
            robust_sds = {name: sd for name, sd in zip(names, sds, strict=True) if sd > 0}
        spans = true_runs(is_artefact & trial.good())
        if len(spans):
            trial = replace(trial, bad_spans=true_runs(is_artefact | ~trial.good()))
        result = filter_eeg(data, trial, config.l_freq, config.h_freq, config.sfreq)
        stored = Kept(self.store, result)
        resampled = replace(at_rate(trial, config.sfreq), read=stored)
        if config.method == "paper":
            sums = power_sums(data, trial.good_runs())
        else:
            sums = power_sums(result, resampled.good_runs())
        sample = draw_ocular_sample(data, trial, self.sampling_interval) if config.ocular else None
        return _FilteredTrial(
            resampled,
            stored,
            line_freqs,
            spans,
            channel_spans,
            robust_sds,
            is_flat_and_zero,
            sums,
            sample,
        )


def preprocess_listener(
    trials: Sequence[Trial], config: PreprocessingConfig, store: Scratch
) -> list[Trial]:
    """Return one listener's preprocessed trials, in the same order, with their history."""
    listener_filter = _ListenerFilter(trials, config, store)
    filtered = listener_filter.filter_all()
    indices_by_recording = defaultdict(list)
    for index, trial in enumerate(trials):
        indices_by_recording[trial.recording].append(index)
    destination = select_destination([recording.info for recording in indices_by_recording])

    spatial_filters: dict[Recording, _SpatialFilter] = {}
    for recording, indices in indices_by_recording.items():
        reasons, online = _find_bad_channels([filtered[index] for index in indices], config)
        check_reference(config.reference, reasons, trials[indices[0]].label)
        # An artefact of a single channel becomes BAD only if that channel is kept.
        for index in indices:
            item = filtered[index]
            if added := [s for name, s in item.channel_spans.items() if name not in reasons]:
                spans = np.vstack([item.artefact_spans, *added])
                filtered[index] = listener_filter.filter_trial(trials[index], spans)
        spatial_filters[recording] = _make_spatial_filter(
            trials[indices[0]], reasons, online, destination, config
        )

    operator, ocular_rows = _fit_ocular(filtered, [spatial_filters[t.recording] for t in trials])
    cleaned, settings = list(trials), asdict(config)
    for recording, indices in indices_by_recording.items():
        spatial = spatial_filters[recording]
        names, matrix = spatial.info["ch_names"], spatial.matrix
        if operator is not None:
            matrix = (operator.get_matrix(names, spatial.info["bads"]) @ matrix).astype(np.float32)
        output = Recording(
            spatial.info, ocular=chain_operators(recording.ocular, spatial.matrix, operator, names)
        )
        for index in indices:
            item = filtered[index]
            item.stored.put(matrix @ item.stored())
            findings = spatial.findings | _tabulate_trial(item, trials[index].sfreq)
            step = ProcessingStep(settings, findings | {"ocular": ocular_rows})
            cleaned[index] = replace(
                item.trial, recording=output, history=(*item.trial.history, step)
            )
    _log_findings(cleaned)
    return cleaned


def _find_bad_channels(
    filtered: Sequence[_FilteredTrial], config: PreprocessingConfig
) -> tuple[dict[str, str], str | None]:
    """Return a recording's rejected channels with their reasons, and any online reference."""
    trials = [item.trial for item in filtered]
    info, sums = trials[0].recording.info, np.sum([item.power_sums for item in filtered], 0)
    marked = dict.fromkeys(info["bads"], "marked bad")
    if not sums[0].any():  # the whole recording lies in BAD spans
        return marked, None
    names, as_paper = np.array(info["ch_names"]), config.method == "paper"
    is_flat, is_zero = np.all([item.is_flat_and_zero for item in filtered], 0)
    reasons = dict.fromkeys(names[is_flat].tolist(), "flat") | marked
    if not as_paper:
        reasons |= find_unconnected(info, sums, list(reasons))
    if config.kurtosis is not None:
        reasons |= find_outliers(trials, sums, list(reasons), config.kurtosis, as_paper)
    if as_paper:
        return reasons, None
    zero_names = [name for name in names[is_zero].tolist() if name not in marked]
    online = find_online_reference(trials, zero_names, list(reasons))
    return {name: reason for name, reason in reasons.items() if name != online}, online


def _make_spatial_filter(
    first: Trial,
    reasons: dict[str, str],
    online: str | None,
    destination: mne.Info | None,
    config: PreprocessingConfig,
) -> _SpatialFilter:
    """Combine the spatial steps of the recording whose first trial is ``first``."""
    info = first.recording.info
    matrix, new_info = spatial_filter(
        info, list(reasons), config.interpolate, config.reference, first.label
    )
    key = {"subject": first.subject, "first_trial": first.label}
    findings: dict[str, _Rows] = {name: [] for name in FINDINGS}
    findings["rejected"] = [
        key | {"channel": name, "reason": reason, "interpolated": name not in new_info["bads"]}
        for name, reason in reasons.items()
    ]
    findings["online_reference"] = [key | {"channel": online}] if online else []
    changes = {
        "sfreq": config.sfreq,
        "highpass": max(info["highpass"], config.l_freq or 0.0),
        "lowpass": min(info["lowpass"], config.h_freq or np.inf, config.sfreq / 2),
    }
    if destination is not None and has_head_position(info):
        changes["dev_head_t"] = destination["dev_head_t"]
        if (displacement := compute_displacement(info, destination)) > MAX_DISPLACEMENT:
            mapping = compute_head_mapping(new_info, destination, first.label)
            matrix = (mapping @ matrix).astype(np.float32)
            findings["head_position"] = [key | {"displacement": displacement}]
    return _SpatialFilter(matrix, clean_info(new_info, **changes), findings)


def _fit_ocular(
    filtered: Sequence[_FilteredTrial], spatial_filters: Sequence[_SpatialFilter]
) -> tuple[OcularOperator | None, _Rows]:
    """Fit the ocular operator to the trials' samples after their other spatial steps."""
    info, samples, is_good = spatial_filters[0].info, [], []
    for item, spatial in zip(filtered, spatial_filters, strict=True):
        if (sample := item.ocular_sample) is None:
            return None, []
        order = [spatial.info["ch_names"].index(name) for name in info["ch_names"]]
        samples.append(replace(sample, data=spatial.matrix[order] @ sample.data))
        is_good.append(~np.isin(info["ch_names"], spatial.info["bads"]))
    with single_blas_thread():
        operator, rows = fit_ocular_operator(samples, np.array(is_good), info)
    return operator, [{"subject": filtered[0].trial.subject} | row for row in rows]


def _tabulate_trial(item: _FilteredTrial, original_sfreq: float) -> dict[str, _Rows]:
    key = {"subject": item.trial.subject, "trial": item.trial.label}
    return {
        "mains": [key | {"freqs": item.line_freqs}] if item.line_freqs else [],
        "artefacts": [
            key | {"onset": start, "duration": stop - start}
            for start, stop in (item.artefact_spans / original_sfreq).tolist()
        ],
    }


def _log_findings(trials: Sequence[Trial]) -> None:
    findings = summarize_processing([replace(t, history=t.history[-1:]) for t in trials])
    messages = [
        f"kept {name} as the online reference"
        for name in dict.fromkeys(row["channel"] for row in findings["online_reference"])
    ]
    if freqs := sorted({freq for row in findings["mains"] for freq in row["freqs"]}):
        messages.append(f"removed mains at {', '.join(f'{freq:g}' for freq in freqs)} Hz")
    if seconds := sum(row["duration"] for row in findings["artefacts"]):
        messages.append(f"marked {seconds:.1f} s of artefacts as BAD")
    if rejected := dict.fromkeys(row["channel"] for row in findings["rejected"]):
        messages.append(f"rejected {', '.join(rejected)}")
    if moved := findings["head_position"]:
        messages.append(f"mapped {counted(len(moved), 'recording')} to one head position")
    messages += [
        f"removed {counted(row['components'], 'ocular component')} "
        f"({row['variance']:.0%} of the {row['sensors']} variance)"
        for row in findings["ocular"]
        if row["components"]
    ]
    if messages:
        logger.info("sub-%s: %s", trials[0].subject, "; ".join(messages))
