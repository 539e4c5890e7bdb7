"""The container of aligned EEG and stimuli that every analysis takes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import mne
import numpy as np
import pandas as pd

from .._messages import check_choice, counted, suggest
from .._stimuli.events import StimulusEvents
from .._stimuli.extraction import extract
from .._stimuli.predictors import Features
from .._stimuli.stimulus import Stimulus
from .._storage import PathLike
from .alignment import Cut, cut_recording, left_out_channels, naming
from .arguments import as_instances, get_metadata_subjects, one_each, trial_places
from .arrays import unpack_arrays
from .attention import Attention, steady_parts, with_attention
from .channels import Picks, merge_infos, pick_info, subset_info
from .event_usage import check_classes_occur
from .head_position import check_head_positions
from .history import FINDINGS, summarize_processing
from .montage import Montage
from .scale import Unit
from .trial import PartReader, Trial, check_alike

type Recorded = mne.io.BaseRaw | mne.BaseEpochs
type OneSource = PathLike | np.ndarray | Stimulus | StimulusEvents
type TrialStreams = Mapping[str, OneSource | Mapping[str, OneSource]]


class Trials:
    """EEG cut into trials, each aligned with the talkers that were heard.

    EEG stays where it is and is loaded trial by trial. Samples in BAD annotations
    and lags across joins are left out of every loss and score.

    Parameters
    ----------
    inst : Raw | Epochs | list of Raw or Epochs
        The recordings. A Raw is one trial unless ``events`` cut it. An epoch's
        sound starts at its time 0.
    stimulus : dict | list of dict
        ``{stream name: value}``, or one such dict for each Raw, epoch or event. A
        value is an audio file, an array at the rate of ``inst``, the name of a
        channel, or a :class:`Stimulus`. An array as long as the whole Raw or epoch
        is cut along with it. A talker with several predictors is a dict of such
        values and :class:`StimulusEvents`, as in ``{"audio": "a.wav", "words": words}``;
        they are timed from the start of the audio, and held out with it.
    events : array, shape (n_events, 3) | list of array | None
        MNE events at which the sounds start, one array for each Raw.
    duration : float | list of float | None
        Each trial's length in seconds. By default an event lasts until its
        shortest stream ends.
    subject : str | list of str | None
        The listener, for all trials, each recording or each trial. By default the column
        "subject" of the metadata, or else "01".
    attention : str | dict | list | None
        Who is attended, where the streams are named by talker: a name, or
        ``{seconds into the trial: name}`` if attention switches, as in
        ``{0: "anna", 30: "ben"}``; or a list with one for each trial.
    metadata : DataFrame | None
        A row for each trial. By default that of the Epochs.
    picks : str | list | None
        Channels or channel types, as in MNE. By default all data channels. MEG
        reference sensors, and channels named like a sound input ("StimTrak", "Audio",
        "Erg1"), are left out and listed in ``history`` unless you name them here.
    unit : str | float | None
        The unit of the values in ``inst`` if they are not in MNE's SI units: a symbol such as
        "uV" or "fT", or the factor to SI units. An implausible scale is an error: at once
        with ``unit``, and otherwise in :func:`preprocess` and in the built-in encoders.
    montage : str | path-like | DigMontage | None
        The EEG positions: a built-in montage such as "biosemi64", or a file that
        :func:`mne.channels.read_custom_montage` reads. ``inst`` is not changed.
    on_mismatch : "raise" | "crop"
        What to do where sound and EEG differ in length. "crop" keeps what they
        share from the onset on.

    Attributes
    ----------
    metadata : DataFrame
        A row for each trial.
    history : dict
        How the trials were read and preprocessed, and what was left out. Each trial carries
        its own processing, so ``trials[0].history`` describes the first trial.

    See Also
    --------
    read_trials : Read them from a BIDS folder.
    preprocess : Clean, filter and resample them.

    Notes
    -----
    Select as with Epochs: ``trials[0]``, ``trials[:5]``, a list or mask, or a query
    on :meth:`to_data_frame` such as ``trials["subject == '01'"]``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> info = mne.create_info(["Cz", "Fz"], 64.0, "eeg")
    >>> raw = mne.io.RawArray(1e-5 * rng.normal(size=(2, 3840)), info, verbose=False)
    >>> dnn.Trials(raw, {"attended": rng.random(3840)})
    <Trials | 1 trial of 1 listener, 1.0 min, 2 channels at 64 Hz, streams: attended>
    """

    def __init__(
        self,
        inst: Recorded | Sequence[Recorded],
        stimulus: TrialStreams | Sequence[TrialStreams],
        *,
        events: np.ndarray | Sequence[np.ndarray] | None = None,
        duration: float | Sequence[float] | None = None,
        subject: str | Sequence[str] | None = None,
        attention: Attention | Sequence[Attention] | None = None,
        metadata: pd.DataFrame | None = None,
        picks: Picks = None,
        unit: Unit = None,
        montage: Montage = None,
        on_mismatch: str = "raise",
    ) -> None:
        check_choice("on_mismatch", on_mismatch, ("raise", "crop"))
        insts = as_instances(inst)
        own_events = [events] * len(insts)
        if events is not None and isinstance(inst, list | tuple):
            own_events = one_each(list(events), len(insts), "events", "Raw")
        places = [trial_places(*pair) for pair in zip(insts, own_events, strict=True)]
        counts = [len(its_places) for its_places in places]
        if metadata is None:
            metadata = pd.concat(
                pd.DataFrame(index=range(count))
                if getattr(one, "metadata", None) is None
                else one.metadata
                for one, count in zip(insts, counts, strict=True)
            )
        metadata = pd.DataFrame(metadata)
        _check_row_count(metadata, sum(counts))
        if subject is None:
            subject = get_metadata_subjects(metadata)
        if np.ndim(subject) and len(subject) == len(insts):
            subject = np.repeat(subject, counts).tolist()
        subjects = iter(one_each(subject, sum(counts), "subject"))
        streams = iter(one_each(stimulus, sum(counts), "stimulus"))
        durations = iter(one_each(duration, sum(counts), "duration"))
        seen: Counter[str] = Counter()
        records = []
        for one, its_places in zip(insts, places, strict=True):
            cuts = []
            for place in its_places:
                name = str(next(subjects))
                label = f"sub-{name}, trial {seen[name]}"
                seen[name] += 1
                cuts.append(Cut(name, label, next(streams), duration=next(durations), **place))
            records += cut_recording(
                one,
                cuts,
                picks,
                on_mismatch == "crop",
                unit=unit,
                montage=montage,
                defer_scale_check=unit is None,
            )
        for index, attended in enumerate(one_each(attention, len(records), "attention")):
            with naming(records[index].label):
                records[index] = with_attention(records[index], attended)
        check_classes_occur(records)
        self._set(records, metadata, {"left_out": left_out_channels(records)})

    @classmethod
    def from_arrays(
        cls,
        eeg: np.ndarray | Sequence[np.ndarray],
        stimuli: Mapping[str, Any] | Sequence[Any] | np.ndarray,
        *,
        sfreq: float,
        unit: str | float = "V",
        ch_names: Sequence[str] | None = None,
        montage: Montage = None,
        subject: str | Sequence[str] | None = None,
        attention: Attention | Sequence[Attention] | None = None,
        metadata: pd.DataFrame | None = None,
        on_mismatch: str = "raise",
    ) -> Trials:
        """Make trials of EEG that you hold in arrays, without a Raw.

        Parameters
        ----------
        eeg : array | list of array
            Of shape (n_channels, n_times) for each trial. NaN, or the mask of a masked array,
            marks a BAD span. A channel that would cost a fifth of the trial is marked bad.
        stimuli : dict | list | array
            By stream an entry for each trial, or for each trial a dict of streams. Entries
            are as in :class:`Trials`. Without a dict, they are the stream "attended".
        sfreq : float
            The rate in Hz of the EEG, and of bare arrays in ``stimuli``.
        unit : str | float
            The unit of ``eeg``, such as "uV", or the volts per unit.
        ch_names : list of str | None
            By default "EEG 1" and so on.
        montage : str | path-like | DigMontage | None
            The positions of those channels, such as "biosemi64".
        subject, attention, metadata, on_mismatch : object
            As in :class:`Trials`.

        Returns
        -------
        trials : Trials
            With a copy of the EEG, in volts.

        Examples
        --------
        >>> eeg, envelopes = np.ones((3, 8, 640)), np.random.default_rng(0).random((3, 640))
        >>> len(dnn.Trials.from_arrays(eeg, {"attended": envelopes}, sfreq=64, unit="uV"))
        3
        """
        raws, streams = unpack_arrays(eeg, stimuli, sfreq, ch_names)
        return cls(
            raws,
            streams,
            subject=subject,
            attention=attention,
            metadata=metadata,
            picks="all",
            unit=unit,
            montage=montage,
            on_mismatch=on_mismatch,
        )

    def _set(
        self, records: Sequence[Trial], metadata: pd.DataFrame, history: dict[str, Any]
    ) -> None:
        if not records:
            raise ValueError("There are no trials. Check the events or the selection.")
        _check_row_count(metadata, len(records))
        for record in records[1:]:
            check_alike(record, records[0])
        self.records = tuple(records)
        self.metadata = metadata.reset_index(drop=True)
        self.history = history | summarize_processing(records)

    @cached_property
    def info(self) -> mne.Info:
        """The channels and rate. A channel is bad if any recording marks it so."""
        self._check_one_rate()
        check_head_positions(self.records)
        infos = [recording.info for recording in dict.fromkeys(r.recording for r in self.records)]
        return merge_infos(infos, is_one_listener=len(self.subjects) == 1)

    @property
    def sfreq(self) -> float:
        """The sampling rate in Hz."""
        self._check_one_rate()
        return self.records[0].sfreq

    @cached_property
    def sfreqs(self) -> tuple[float, ...]:
        """The recordings' rates in Hz, ascending; several only before :func:`preprocess`."""
        return tuple(sorted({record.sfreq for record in self.records}))

    def _check_one_rate(self) -> None:
        if len(self.sfreqs) > 1:
            first = self.records[0]
            other = next(record for record in self.records if record.sfreq != first.sfreq)
            raise ValueError(
                f"{other.label} is sampled at {other.sfreq:g} Hz but {first.label} at "
                f"{first.sfreq:g} Hz. Bring them to one rate with preprocess."
            )

    @property
    def ch_names(self) -> list[str]:
        """The channel names."""
        return list(self.records[0].recording.info["ch_names"])

    @property
    def streams(self) -> list[str]:
        """The stream names."""
        return list(self.records[0].streams)

    @property
    def subjects(self) -> list[str]:
        """The listeners, in order of appearance."""
        return list(dict.fromkeys(record.subject for record in self.records))

    @property
    def stimuli(self) -> list[dict[str, Stimulus]]:
        """Each trial's streams."""
        return [dict(record.streams) for record in self.records]

    @property
    def attention(self) -> list[dict[float, str]]:
        """For each trial, the second from which each talker is attended, if that was given."""
        return [dict(record.attention) for record in self.records]

    def cut_at_switches(self) -> Trials:
        """Name the streams by their role, as encoders need, where attention was given.

        Returns
        -------
        trials : Trials
            A trial for each span between switches, with the streams "attended" and
            "unattended", and the talker's name as ``attended_talker`` in the metadata.
            Trials without ``attention`` come back as they are.
        """
        if not self.records[0].attention:
            return self
        parts = [(i, *part) for i, r in enumerate(self.records) for part in steady_parts(r)]
        rows, talkers, records = map(list, zip(*parts, strict=True))
        metadata = self.metadata.iloc[rows].assign(attended_talker=talkers)
        return from_records(records, metadata, self.history)

    def pick(self, picks: Picks) -> Trials:
        """Keep some channels.

        Parameters
        ----------
        picks : str | list
            Channels or channel types, as in MNE.

        Returns
        -------
        trials : Trials
            New trials. These are not changed, and no EEG is copied.
        """
        names = pick_info(self.records[0].recording.info, picks)["ch_names"]
        recordings = {
            old: replace(old, info=subset_info(old.info, names))
            for old in {record.recording for record in self.records}
        }
        records = []
        for record in self.records:
            rows = [record.recording.info["ch_names"].index(name) for name in names]
            read = PartReader(record.read, rows, slice(None))
            records.append(replace(record, recording=recordings[record.recording], read=read))
        return from_records(records, self.metadata, self.history)

    def get_data(self) -> list[np.ndarray]:
        """Load the EEG.

        Returns
        -------
        data : list of array, shape (n_channels, n_times)
            An array for each trial, in volts, with NaN in BAD spans and where a
            :class:`StimulusSplit` masked it.
        """
        return [
            np.where(record.visible(), record.load(self.ch_names), np.nan).astype(float)
            for record in self.records
        ]

    def get_features(self, feature: Features = "envelope") -> list[dict[str, np.ndarray]]:
        """Compute the streams' features at the rate of the EEG.

        Parameters
        ----------
        feature : str | Feature | list | dict
            A feature plugin or a named source, or several whose rows are stacked.

        Returns
        -------
        features : list of dict
            For each trial, an array of shape (n_bands, n_times) by stream.
        """
        return [
            {
                name: extract(stimulus, feature, record.sfreq, record.n_times).copy()
                for name, stimulus in record.streams.items()
            }
            for record in self.records
        ]

    def to_data_frame(self) -> pd.DataFrame:
        """Tabulate the trials.

        Returns
        -------
        table : DataFrame
            ``subject``, ``onset`` (within the Raw or epoch) and ``duration`` in seconds,
            a column for each stream, and the metadata.
        """
        table = pd.DataFrame(
            {"subject": r.subject, "onset": r.onset, "duration": r.n_times / r.sfreq}
            | {name: stimulus.label for name, stimulus in r.streams.items()}
            for r in self.records
        )
        clashes = {name: f"{name}_metadata" for name in table}
        return table.join(self.metadata.rename(columns=clashes))

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Trials]:
        return (self[index] for index in range(len(self)))

    def __getitem__(
        self, item: int | slice | str | Sequence[int] | np.ndarray | pd.Series
    ) -> Trials:
        if isinstance(item, str):
            table = self.to_data_frame()
            try:
                chosen = table.query(item, level=1).index.to_numpy()
            except Exception as error:
                raise KeyError(
                    f"{item!r} is not a query on the trial table, such as "
                    f"\"subject == '{self.subjects[0]}'\". {suggest(item, table.columns)}"
                ) from error
            if not len(chosen):
                raise KeyError(f"No trial matches {item!r}. See to_data_frame().")
        else:
            chosen = np.atleast_1d(np.arange(len(self))[item])
        records = [self.records[index] for index in chosen]
        return from_records(records, self.metadata.iloc[chosen], self.history)

    def __repr__(self) -> str:
        minutes = sum(record.n_times / record.sfreq for record in self.records) / 60
        rates = " and ".join(f"{sfreq:g}" for sfreq in self.sfreqs)
        return (
            f"<Trials | {counted(len(self), 'trial')} of "
            f"{counted(len(self.subjects), 'listener')}, "
            f"{minutes:.1f} min, {len(self.ch_names)} channels at {rates} Hz, "
            f"streams: {', '.join(self.streams)}>"
        )


def _check_row_count(metadata: pd.DataFrame, n_trials: int) -> None:
    if n_trials and len(metadata) != n_trials:
        raise ValueError(
            f"metadata has {len(metadata)} rows for {n_trials} trials. Give one row for each trial."
        )


def from_records(
    records: Sequence[Trial],
    metadata: pd.DataFrame | None = None,
    history: Mapping[str, Any] | None = None,
) -> Trials:
    """Make Trials of trials that are already checked and aligned."""
    trials = Trials.__new__(Trials)
    if metadata is None:
        metadata = pd.DataFrame(index=range(len(records)))
    trials._set(records, metadata, dict(history or {}))
    return trials


def concatenate_trials(trials: Sequence[Trials]) -> Trials:
    """Join the trials of several listeners or recordings.

    Parameters
    ----------
    trials : list of Trials
        Trials with the same channel names and stream names. Those with the
        same ``subject`` count as one listener.

    Returns
    -------
    trials : Trials
        All trials in order. No EEG is copied.

    See Also
    --------
    preprocess : Brings listeners at different rates to one.
    """
    parts = list(trials)
    if not parts or not all(isinstance(part, Trials) for part in parts):
        raise TypeError("concatenate_trials takes a list of one or more Trials.")
    history: dict[str, Any] = {}
    for part in parts:
        for key, value in part.history.items():
            if key in FINDINGS:  # derived from the trials
                continue
            if isinstance(value, list):
                known = history.get(key, [])
                value = known + [entry for entry in value if entry not in known]
            history[key] = value
    records = [record for part in parts for record in part.records]
    return from_records(records, pd.concat(part.metadata for part in parts), history)


def as_trials(inst: Any, stimulus: Any = None) -> Trials:
    """Accept either Trials, or a recording with its stimulus."""
    if isinstance(inst, list | tuple) and inst and isinstance(inst[0], Trials):
        inst = concatenate_trials(inst)
    if isinstance(inst, Trials):
        if stimulus is not None:
            raise TypeError("Trials hold their stimuli. Leave the second argument out.")
        return inst
    if stimulus is None:
        raise TypeError(
            "Pass Trials, or a Raw or Epochs together with its stimulus. Got "
            f"{type(inst).__name__} alone."
        )
    return Trials(inst, stimulus)


def good_info(trials: Trials) -> mne.Info:
    """Give the Info of the channels that no recording marks as bad."""
    names = [name for name in trials.ch_names if name not in trials.info["bads"]]
    if not names:
        raise ValueError(
            "Every channel is marked bad in some recording. Interpolate them with "
            "preprocess, or leave out the worst recordings."
        )
    return subset_info(trials.info, names)
