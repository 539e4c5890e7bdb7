"""The references that the EEG is compared with: clean or noisy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._messages import progress
from .._numerics.signals import fit_length
from .._numerics.threads import thread_map
from .._plugins import get_plugin
from .._stimuli.extraction import apply_feature, in_pieces, waveform
from .._stimuli.noises import noise_at_0_db
from .._stimuli.stimulus import Stimulus
from .._stimuli.talkers import source_names
from .._trials.alignment import naming
from .._trials.filtering import at_rate
from .._trials.trial import Trial
from .contests import attended_stream
from .signals import Band

NOISE_RATE = 16_000.0

type References = Mapping[str, np.ndarray]  # one trial's, by stream: (n_features, n_times)


def clean_references(
    records: Sequence[Trial], streams: Sequence[str], band: Band
) -> list[References]:
    """Give each trial's references. Trials with the same stimulus share the work."""
    distinct: dict[tuple[object, int], tuple[str, Stimulus]] = {}
    keys: list[dict[str, tuple[object, int]]] = []
    for record in records:
        n_times = at_rate(record, band.sfreq).n_times
        keys.append({name: (record.streams[name].key, n_times) for name in streams})
        for name, key in keys[-1].items():
            distinct.setdefault(key, (record.label, record.streams[name]))

    def compute(key: tuple[object, int]) -> np.ndarray:
        with naming(distinct[key][0]):
            return band.reference(distinct[key][1], key[1])

    # Ready-made features are too brief a job for threads.
    each: Any = thread_map if any(one.is_audio for _, one in distinct.values()) else map
    computed = progress(each(compute, distinct), "Features", len(distinct))
    done = dict(zip(distinct, computed, strict=True))
    first = next(iter(done))
    for key, values in done.items():
        if len(values) != len(done[first]):
            raise ValueError(
                f"{distinct[key][0]}: the talkers have different numbers of bands. Match them."
            )
    return [{name: done[key] for name, key in own.items()} for own in keys]


def by_role(
    record: Trial, references: References, target: str, sfreq: float
) -> tuple[np.ndarray, np.ndarray]:
    """Give the attended talker's reference and the sum of the others', across any switches."""
    values = np.array(list(references.values()))
    index = attended_stream(record, list(references), target, values.shape[-1], sfreq)
    attended = np.take_along_axis(values, index[None, None], 0)[0]
    return attended, values.sum(0) - attended


def check_audio(records: Sequence[Trial]) -> None:
    """Refuse acoustic noise where there is no waveform, before any long work."""
    for record in records:
        for stimulus in record.streams.values():
            if not stimulus.is_audio:
                with naming(record.label):
                    waveform(stimulus, NOISE_RATE, 0)


def sources_among(records: Sequence[Trial], predictors: Iterable[object]) -> list[str]:
    """Name the predictors that come with the trials, which acoustic noise cannot reach."""
    talkers = [talker for record in records for talker in record.streams.values()]
    given = {name for talker in talkers for name in source_names(talker)}
    return [one for one in predictors if isinstance(one, str) and one in given]


def check_sources(records: Sequence[Trial], predictors: Iterable[object]) -> None:
    """Refuse acoustic noise that would leave some predictors clean."""
    if clean := sources_among(records, predictors):
        raise ValueError(
            f"Noise is added to the audio, but the sources {clean} do not come from it. "
            "Leave them out of feature, or evaluate without noises."
        )


@dataclass(frozen=True, eq=False)
class Scene:
    """The talkers of all trials with the same audio, in whatever roles, who share their noise."""

    talkers: dict[object, Stimulus]
    seconds: float
    seed: tuple[int, ...]

    def draw(
        self, noises: Sequence[Any], wanted: Iterable[object]
    ) -> dict[object, tuple[np.ndarray, np.ndarray]]:
        """Give the wanted talkers' waveforms, each with its own draw of each noise at 0 dB."""
        sounds = [waveform(one, NOISE_RATE, self.seconds) for one in self.talkers.values()]
        found = {}
        for key in wanted:
            speech = sounds[index := list(self.talkers).index(key)]
            rivals = [fit_length(one, len(speech)) for one in sounds if one is not speech]
            drawn = [
                noise_at_0_db(noise, speech, NOISE_RATE, rivals, _rng([*self.seed, index], noise))
                for noise in noises
            ]
            found[key] = speech, np.array(drawn)
        return found

    def noisy(self, streams: Mapping[str, Stimulus], noise: Any, snr: float) -> dict[str, Stimulus]:
        """Give a trial's streams with noise added."""
        drawn = self.draw([noise], self.talkers)
        return {
            name: Stimulus(
                speech + 10 ** (-float(snr) / 20) * added[0],
                sfreq=NOISE_RATE,
                kind="audio",
                drift=stimulus.drift,
            )
            for name, stimulus in streams.items()
            for speech, added in [drawn[stimulus.key]]
        }


def scenes_of(records: Sequence[Trial], seed: Sequence[int]) -> list[Scene]:
    """Give each trial's scene."""
    known: dict[object, Scene] = {}
    found = []
    for record in records:
        talkers: dict[object, Stimulus] = {one.key: one for one in record.streams.values()}
        scene = Scene(talkers, record.n_times / record.sfreq, (*seed, len(known)))
        found.append(known.setdefault((scene.seconds, frozenset(talkers)), scene))
    return found


def noisy_references(
    records: Sequence[Trial],
    scenes: Sequence[Scene],
    streams: Sequence[str],
    band: Band,
    noises: Sequence[Any],
    snrs: np.ndarray,
) -> list[list[References]]:
    """Give the references by condition (each noise at each SNR) and trial."""
    check_sources(records, band.predictors)
    wanted: dict[Scene, tuple[int, set[object]]] = {}
    for record, scene in zip(records, scenes, strict=True):
        entry = wanted.setdefault(scene, (at_rate(record, band.sfreq).n_times, set()))
        entry[1].update(record.streams[name].key for name in streams)

    def compute(scene: Scene) -> dict[object, np.ndarray]:
        n_times, keys = wanted[scene]
        return {
            key: band.filter(
                _mixtures(speech, drawn, snrs, band, n_times, scene.talkers[key].drift)
            ).astype(np.float32)
            for key, (speech, drawn) in scene.draw(noises, keys).items()
        }

    computed = progress(thread_map(compute, wanted), "Adding noise", len(wanted))
    done = dict(zip(wanted, computed, strict=True))
    return [
        [
            {name: done[scene][record.streams[name].key][condition] for name in streams}
            for record, scene in zip(records, scenes, strict=True)
        ]
        for condition in range(len(noises) * len(snrs))
    ]


def noise_name(noise: Any) -> str:
    """Name a noise for tables."""
    return noise if isinstance(noise, str) else getattr(noise, "__name__", None) or repr(noise)


def _rng(seed: Sequence[int], noise: Any) -> np.random.Generator:
    """Seed a draw so that it does not depend on which other noises are asked for."""
    kind = noise if isinstance(noise, str) else getattr(noise, "__name__", type(noise).__name__)
    return np.random.default_rng([*seed, *kind.encode()])


def _mixtures(
    speech: np.ndarray, noises: np.ndarray, snrs: np.ndarray, band: Band, n_times: int, drift: float
) -> np.ndarray:
    gains = 10 ** (-snrs / 20)

    def compute(plugin: Any, first: int, last: int) -> np.ndarray:
        clean, added = speech[first:last], noises[:, first:last]
        if hasattr(plugin, "of_mixtures"):
            values = plugin.of_mixtures(clean, added, gains, NOISE_RATE, band.sfreq)
        else:
            values = np.array(
                [
                    apply_feature(plugin, clean + float(gain) * noise, NOISE_RATE, band.sfreq)
                    for noise in added
                    for gain in gains
                ]
            )
        return values.reshape(len(noises) * len(gains), -1, values.shape[-1])

    each = (partial(compute, get_plugin("features", one)) for one in band.predictors)
    return np.hstack([in_pieces(one, NOISE_RATE, band.sfreq, n_times, drift) for one in each])
