"""Estimate a listener's ocular components by ICA, without reference to the stimulus."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import mne
import numpy as np
from scipy import stats

from .._numerics.signals import band_pass, decimate
from .ocular_operator import OcularOperator
from .sensor_geometry import SENSOR_GROUPS, compute_eye_angles
from .trial import InstanceReader, Trial

ICA_BAND = (1.0, 15.0)  # Hz; independent of the pass band that the user requests
MAX_COMPONENTS = 20
MIN_CHANNELS = 6  # with fewer, a component carries too much of the brain's response
_MIN_SECONDS = 10.0
_MIN_RUN_SECONDS = 1.0
_ICA_SFREQ = 50.0  # Hz; the lowest rate to which the data are decimated
_MAX_SAMPLES = 20_000  # per listener, spread evenly over all trials
_MAX_ITERATIONS = 50  # non-Gaussian components converge in fewer; Gaussian ones never do
_INDEPENDENT_SAMPLES_PER_SECOND = 20

# Thresholds of the classification (empirical; doc/validation.rst has the measured effects).
_MIN_SKEWNESS = 0.6  # blinks deflect in one direction only
_MIN_SKEWNESS_Z = 8.0  # in standard errors, since ICA overfits short data
_MIN_EXCESS_KURTOSIS = 2.0  # of saccades, which have no preferred direction
_MIN_CORRELATION = 0.5  # with an EOG channel, or with the component's largest channel
_MIN_SIMILARITY = 0.8  # correlation of a slow eye movement's pattern with a blink's
_MIN_PERIOCULAR_CHANNELS = 4  # with fewer, a blink can show in one channel alone
_MIN_SECOND_CHANNEL = 0.25  # relative to the largest; a bad contact affects one channel
# The periocular and the frontal region, in degrees from the nearer eye. In EEG they end behind F7
# and F3. MEG sensors are further from the eyes, so the field is broader.
_EEG_REGIONS, _MEG_REGIONS = (42.0, 58.0), (52.0, 70.0)
_MIN_FRONTAL_POWER = 0.65  # fraction of the pattern's power
_MAX_FRONTAL_CHANNELS = 0.55  # fraction; in a mostly frontal cap every pattern is frontal
_MIN_BLINK_VOLTS = 40e-6  # where neither positions nor EOG show a component's origin


@dataclass(frozen=True)
class OcularSample:
    """Band-passed samples of one trial, in the order of its recording's channels."""

    data: np.ndarray  # (n_channels, n_samples)
    eog: dict[str, np.ndarray]  # (n_samples,) by EOG channel
    duration: float  # seconds that the samples were drawn from


def get_sampling_interval(trials: Sequence[Trial]) -> float:
    """Return the seconds between the samples that a listener's ICA is fitted to."""
    return sum(trial.n_times / trial.sfreq for trial in trials) / _MAX_SAMPLES


def draw_ocular_sample(data: np.ndarray, trial: Trial, interval: float) -> OcularSample:
    """Filter the good runs of ``data`` and of any EOG, and sample them every ``interval`` s."""
    factor = max(int(trial.sfreq / _ICA_SFREQ), 1)
    sfreq = trial.sfreq / factor
    h_freq = ICA_BAND[1] if sfreq > 2.5 * ICA_BAND[1] else None
    runs = [(a, b) for a, b in trial.good_runs() if b - a >= _MIN_RUN_SECONDS * trial.sfreq]
    if sfreq <= 4 * ICA_BAND[0]:
        runs = []

    def sample(signals: np.ndarray) -> np.ndarray:
        parts = [signals[:, :0].astype(np.float32)]
        for start, stop in runs:
            # Subtract the electrode offsets first: `decimate` pads with zeros.
            run = np.subtract(signals[:, start:stop], signals[:, start, None], dtype=np.float32)
            run = band_pass(decimate(run, factor)[:, 2:-2], sfreq, ICA_BAND[0], h_freq, "even")
            parts.append(run[:, :: max(int(np.ceil(interval * sfreq)), 1)])
        return np.hstack(parts)

    eog_names, eog = _read_eog(trial)
    return OcularSample(
        sample(data),
        dict(zip(eog_names, sample(eog), strict=True)) if eog_names else {},
        sum(stop - start for start, stop in runs) / trial.sfreq,
    )


def _read_eog(trial: Trial) -> tuple[list[str], np.ndarray]:
    """Read the recording's good EOG channels, which are usually not among the picks."""
    inst = trial.recording.inst
    picks = [] if inst is None else mne.pick_types(inst.info, eog=True, exclude="bads")
    if not (names := [inst.ch_names[index] for index in picks]):
        return [], np.empty((0, trial.n_times))
    return names, np.nan_to_num(
        cast(InstanceReader, trial.read).channels(names), posinf=0, neginf=0
    )


def fit_ocular_operator(
    samples: Sequence[OcularSample], is_good: np.ndarray, info: mne.Info
) -> tuple[OcularOperator | None, list[dict[str, Any]]]:
    """Find one listener's ocular components, in EEG and in MEG separately.

    Parameters
    ----------
    samples : list of OcularSample
        One for each trial, interpolated and re-referenced, in the channel order of ``info``.
    is_good : array of bool, shape (n_trials, n_channels)
        The channels that are not marked bad.
    info : Info
        The channel types and positions.

    Returns
    -------
    operator : OcularOperator | None
        None if there is no ocular component.
    rows : list of dict
        For each sensor group, the number of ``components``, their fraction of the
        ``variance``, their largest ``channels`` and the ``evidence``.
    """
    data = np.hstack([sample.data for sample in samples]).astype(float)
    lengths = [sample.data.shape[1] for sample in samples]
    is_valid = np.repeat(is_good.T, lengths, axis=1)
    duration = sum(sample.duration for sample in samples)
    references = [
        np.hstack([s.eog.get(name, np.zeros(n)) for s, n in zip(samples, lengths, strict=True)])
        for name in dict.fromkeys(name for sample in samples for name in sample.eog)
    ]
    channel_types = np.array(info.get_channel_types())
    all_patterns, all_filters, rows = [], [], []
    for group_name, group_types in SENSOR_GROUPS.items():
        if not (in_group := np.isin(channel_types, group_types)).any():
            continue
        row = {"sensors": group_name, "components": 0, "variance": 0.0, "channels": ""}
        picks = np.flatnonzero(in_group & is_valid.all(1) & data.any(1))
        if len(picks) < MIN_CHANNELS or duration < _MIN_SECONDS:
            limit = f"{MIN_CHANNELS} good channels and {_MIN_SECONDS:g} s"
            rows.append(row | {"evidence": f"not searched: ICA needs {limit}"})
            continue
        group_info = mne.pick_info(info, picks)
        unmixing = _fit_unmixing(data[picks], group_info, duration)
        sources = unmixing @ data[picks]
        is_ocular, evidence = _classify_components(
            sources, data[picks], group_info, references, duration
        )
        row["evidence"] = evidence
        if is_ocular.any():
            filters = np.zeros((is_ocular.sum(), len(data)))
            filters[:, picks] = unmixing[is_ocular]
            patterns = _regress_channels(data, is_valid & in_group[:, None], sources[is_ocular])
            all_patterns.append(patterns)
            all_filters.append(filters)
            references += list(sources[is_ocular])  # the EEG's components serve as the MEG's EOG
            scales = _get_type_scales(data[picks], group_info)
            scaled = patterns[picks] / scales
            row |= {
                "components": len(filters),
                "variance": float(np.sum(scaled**2) / (data[picks] / scales).var(1).sum()),
                "channels": " ".join(group_info["ch_names"][i] for i in np.abs(scaled).argmax(0)),
            }
        rows.append(row)
    if not all_patterns:
        return None, rows
    operator = OcularOperator(
        list(info["ch_names"]), np.hstack(all_patterns), np.vstack(all_filters)
    )
    return operator, rows


def _get_type_scales(data: np.ndarray, info: mne.Info) -> np.ndarray:
    """Return the median SD of each channel's type, shape (n_channels, 1)."""
    channel_types, sds = np.array(info.get_channel_types()), data.std(1)
    return np.array([[np.median(sds[channel_types == name])] for name in channel_types])


def _fit_unmixing(data: np.ndarray, info: mne.Info, duration: float) -> np.ndarray:
    """Return the ICA's unmixing matrix for unit-variance sources, (n_components, n_channels)."""
    transform = np.eye(len(data)) / _get_type_scales(data, info)
    if "eeg" in info.get_channel_types():
        transform -= transform.mean(0)  # filters that sum to zero work under any EEG reference
    scaled = transform @ data
    eigenvalues = np.linalg.eigvalsh(np.cov(scaled))
    # ICA estimates n_components**2 weights, so short data support fewer components.
    n_supported = int(np.sqrt(_INDEPENDENT_SAMPLES_PER_SECOND * duration / 5))
    rank = int(np.sum(eigenvalues > 1e-5 * eigenvalues[-1]))
    if (n_components := min(MAX_COMPONENTS, rank, n_supported)) < 2:
        return np.empty((0, len(data)))
    # The data are scaled already, so they are passed as one channel type.
    raw = mne.io.RawArray(scaled, mne.create_info(len(data), _ICA_SFREQ, "eeg"), verbose="error")
    ica = mne.preprocessing.ICA(n_components, rng=0, max_iter=_MAX_ITERATIONS, verbose="error")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "FastICA did not converge")
        ica.fit(raw, verbose="error")
    unmixing = ica.unmixing_matrix_ @ ica.pca_components_[:n_components] @ transform
    return unmixing / (unmixing @ data).std(1, keepdims=True)


def _regress_channels(data: np.ndarray, is_valid: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Regress each channel's valid samples on the sources; shape (n_channels, n_sources)."""
    patterns = np.zeros((len(data), len(sources)))
    for index in np.flatnonzero(is_valid.any(1)):
        valid = is_valid[index]
        patterns[index] = np.linalg.lstsq(sources[:, valid].T, data[index, valid])[0]
    return patterns


def _classify_components(
    sources: np.ndarray,
    data: np.ndarray,
    info: mne.Info,
    references: Sequence[np.ndarray],
    duration: float,
) -> tuple[np.ndarray, str]:
    """Mark the ocular components, and name the evidence for their origin.

    A blink component is skewed, and originates at the eyes. Eye movements are removed
    only together with blinks, so that data that were cleaned before stay unchanged.
    """
    if not len(sources):
        return np.zeros(0, bool), "not searched: the data have rank 1"
    is_eeg = "eeg" in info.get_channel_types()
    scales = _get_type_scales(data, info)
    data = (data - data.mean(0) * is_eeg) / scales
    patterns = data @ sources.T / sources.shape[1]  # (n_channels, n_components)
    # The median channel is far from the eyes, whatever the EEG reference is.
    magnitudes = np.abs(patterns - np.median(patterns, 0) * is_eeg)
    peaks = magnitudes.argmax(0)
    second, largest = np.sort(magnitudes, 0)[-2:]
    is_spread = second >= _MIN_SECOND_CHANNEL * largest

    standard_error = np.sqrt(6 / (_INDEPENDENT_SAMPLES_PER_SECOND * duration))
    min_skewness = max(_MIN_SKEWNESS, _MIN_SKEWNESS_Z * standard_error)
    is_skewed = np.abs(stats.skew(sources, axis=1)) >= min_skewness
    is_heavy_tailed = stats.kurtosis(sources, axis=1) >= _MIN_EXCESS_KURTOSIS

    evidence: dict[str, np.ndarray] = {}
    if varying := [reference for reference in references if reference.any()]:
        correlations = np.corrcoef(sources, varying)[: len(sources), len(sources) :]
        evidence["EOG"] = np.abs(correlations).max(1) >= _MIN_CORRELATION
    angles = compute_eye_angles(info)
    is_periocular, is_frontal = (
        angles <= limit for limit in (_EEG_REGIONS if is_eeg else _MEG_REGIONS)
    )
    if is_periocular.any() and is_frontal.mean() <= _MAX_FRONTAL_CHANNELS:
        frontal_power = np.sum(magnitudes[is_frontal] ** 2, 0) / np.sum(magnitudes**2, 0)
        is_localized = is_periocular[peaks] & (frontal_power >= _MIN_FRONTAL_POWER)
        is_sparse = is_periocular.sum() < _MIN_PERIOCULAR_CHANNELS
        evidence["topography"] = is_localized & (is_spread | is_sparse)
    elif is_eeg:
        amplitudes = largest * scales[0] * np.quantile(np.abs(sources), 0.999, axis=1)
        evidence["amplitude"] = (amplitudes >= _MIN_BLINK_VOLTS) & is_spread
    if not evidence:
        return np.zeros(len(sources), bool), "not searched: no EOG, and no sensor near the eyes"

    is_located = np.any(list(evidence.values()), 0)
    # Amplitude alone cannot tell a saccade from another large artefact.
    is_saccade = is_heavy_tailed & (evidence.get("EOG", False) | evidence.get("topography", False))
    similarities = np.abs(np.atleast_2d(np.corrcoef(patterns.T)))
    peak_powers = patterns[peaks] ** 2  # [i, j]: of component j, at the largest channel of i
    is_ocular = np.zeros(len(sources), bool)
    while True:
        # A smaller component is compared with what the larger ones leave of its channel.
        residuals = data.var(1)[peaks] - peak_powers @ is_ocular
        is_dominant = peak_powers.diagonal() >= _MIN_CORRELATION**2 * residuals
        # Slow movements of the eyes and lids are as Gaussian as frontal brain activity, but
        # have nearly the topography of a blink.
        is_like_blink = (similarities[:, is_ocular & is_skewed] >= _MIN_SIMILARITY).any(1)
        is_drift = is_like_blink & evidence.get("topography", False)
        is_candidate = (is_skewed & is_located) | (is_saccade & is_ocular.any()) | is_drift
        if not (is_added := is_candidate & is_dominant & ~is_ocular).any():
            break
        is_ocular |= is_added
    names = [name for name in evidence if evidence[name][is_ocular].any()]
    return is_ocular, " and ".join(names) or "no blinks"
