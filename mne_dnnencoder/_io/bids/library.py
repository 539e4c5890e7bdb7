"""Open the files under ``stimuli/``, with the words and other events that describe them."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._stimuli.stimulus import Stimulus, as_stimulus
from ..._stimuli.talkers import Part, check_events_fit
from .compressed import ARCHIVE_SUFFIXES, open_archive
from .event_files import EventFileIndex, get_sound_stem
from .event_sources import list_sources
from .files import read_json
from .patterns import format_pattern, list_fields
from .sources import read_listed, with_sources

type LeaveOut = Callable[[str, str], None]


class StimulusLibrary:
    """The stimuli of a data set. Each file of events is parsed once, for all recordings."""

    def __init__(self, root: Path, event_files: str | Sequence[str] | None = None) -> None:
        self.root, self.index = root, EventFileIndex(root / "stimuli")
        self.patterns = [event_files] if isinstance(event_files, str) else list(event_files or ())
        if not all(isinstance(pattern, str) for pattern in self.patterns):
            raise TypeError(f"event_files must be one or more patterns, got {event_files!r}.")
        self._sources: dict[object, dict[str, Part]] = {}
        self._checked: dict[object, Stimulus] = {}
        self._sound_by_file: dict[Path, Path] = {}

    def open_sound(
        self,
        stim_file: str,
        talker: str | None,
        fields: Mapping[str, Any],
        leave_out: LeaveOut,
        **options: Any,
    ) -> Stimulus:
        """Return the `Stimulus` of ``stim_file``. ``fields`` fill the patterns of event files."""
        path = find_stimulus(self.root, stim_file)
        sidecar_path = path.with_suffix(".json")
        sidecar = read_json(sidecar_path) if sidecar_path.is_file() else {}
        if options.get("sfreq") is None:
            options["sfreq"] = sidecar.get("SamplingFrequency")
        sound = open_stimulus(path, **options)
        is_listed = "SourceName" in sidecar
        files = self._find_named_files(path, fields)
        files = files or ([] if is_listed else self.index.find_files(path))
        if (key := (path, talker, *files)) not in self._sources:
            sources = self._read_listed(sidecar, sidecar_path) if is_listed else {}
            self._sources[key] = sources | self._read_events(sound, path, files, talker, leave_out)
        return with_sources(sound, self._sources[key], sidecar.get("SourceName"))

    def check_sound(self, stimulus: Stimulus, sfreq: float) -> Stimulus:
        """Apply `as_stimulus`, which reads samples, once for rows that repeat a sound."""
        key = (stimulus.samples.key, stimulus.sfreq, stimulus.channel, stimulus.start, sfreq)
        if key not in self._checked:
            self._checked[key] = as_stimulus(stimulus, sfreq)
        checked = self._checked[key]
        resolved = {name: getattr(checked, name) for name in ("sfreq", "kind", "channel")}
        return replace(stimulus, source=stimulus.samples, **resolved)

    def list_unassigned_files(self) -> list[Path]:
        """Return the files of events that neither their name nor a pattern assigns to a sound."""
        return [f for f in self.index.files_by_sound.get(None, ()) if f not in self._sound_by_file]

    def _find_named_files(self, sound: Path, fields: Mapping[str, Any]) -> list[Path]:
        files = []
        for pattern in self.patterns:
            name = format_pattern("event_files", pattern, {**fields, "stem": get_sound_stem(sound)})
            files.append(find_stimulus(self.root, name))
            first_sound = self._sound_by_file.setdefault(files[-1], sound)
            if first_sound != sound and not list_fields(pattern):
                raise ValueError(
                    f"event_files={pattern!r} would describe both {first_sound.name} and "
                    f"{sound.name}. Add a field, such as {{stem}} for the sound's name."
                )
        return files

    def _read_listed(self, sidecar: dict[str, Any], file: Path) -> dict[str, Part]:
        """Read the sources that `write_bids` listed."""
        try:
            return {
                name: read_listed(
                    entry,
                    {k: find_stimulus(self.root, entry[k]) for k in {"File", "Values"} & {*entry}},
                )
                for name, entry in sidecar["Sources"].items()
            }
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{file.name} lists its Sources wrongly ({error!r}). Correct it."
            ) from error

    def _read_events(
        self,
        sound: Stimulus,
        path: Path,
        files: Sequence[Path],
        talker: str | None,
        leave_out: LeaveOut,
    ) -> dict[str, Part]:
        """Read the sources in ``files``. An unusable file raises only if the user named it."""

        @contextmanager
        def leave_out_on_error(what: str, is_required: bool) -> Iterator[None]:
            try:
                yield
            except (ValueError, OSError) as error:
                if is_required:
                    raise ValueError(f"event_files, {what}: {error}") from error
                leave_out(what, str(error))

        sources: dict[str, Part] = {}
        prefix = f"{get_sound_stem(path)}_"
        for file in files:
            label = os.path.relpath(file, path.parent).replace(os.sep, "/")
            table_name = file.stem.removeprefix(prefix) if file.stem.startswith(prefix) else "words"
            with leave_out_on_error(f"events in {label}", bool(self.patterns)):
                readers = list(list_sources(file, table_name, talker))
                for index, (name, read) in enumerate(readers):
                    if name in sources or name == "audio":
                        leave_out(f"{name!r} in {label}", "another source has that name")
                        continue
                    is_required = bool(self.patterns) and index == 0  # not further tiers or columns
                    with leave_out_on_error(f"{name!r} in {label}", is_required):
                        check_events_fit(with_sources(sound, {name: (events := read())}, None))
                        sources[name] = events
        return sources


def open_stimulus(path: Path, **options: Any) -> Stimulus:
    """Return the `Stimulus` of a file, which may also be an NPZ archive of audio."""
    is_archive = path.name.lower().endswith(ARCHIVE_SUFFIXES)
    return Stimulus(open_archive(path) if is_archive else path, **options)


def find_stimulus(root: Path, stim_file: str) -> Path:
    """Resolve a ``stim_file``. The check is on the name, so git-annex links work."""
    name = stim_file.replace("\\", "/")
    relative = posixpath.normpath(posixpath.join("stimuli", name))
    if re.match(r"/|[A-Za-z]:", name) or relative.split("/")[0] == "..":
        raise ValueError(
            f"stim_file {stim_file!r} points outside the data set. Put the file under "
            "stimuli/, and give its path from there."
        )
    unprefixed = re.sub("(?i)^stimuli/stimuli/", "stimuli/", relative)
    # Tables that were written from floats name "story_1.0.wav", and users decompress archives.
    respelt = re.sub(r"(?<=\d)\.0(?=\.\w+$)|\.gz$", "", unprefixed)
    for candidate in (relative, unprefixed, respelt):
        path = root
        for part in candidate.split("/"):
            alike = (
                [part]
                if os.path.lexists(path / part) or not path.is_dir()
                else [entry for entry in os.listdir(path) if entry.lower() == part.lower()]
            )
            path = path / (alike[0] if len(alike) == 1 else part)
        if path.is_file():
            return path
    hint = "Get it with `datalad get`." if path.is_symlink() else "Put it there."
    raise FileNotFoundError(f"The stimulus {relative!r} is missing from {root}. {hint}")
