"""Find the TextGrids and word tables under ``stimuli/`` that describe each sound."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

_SOUND_NAME = re.compile(r"(.+)\.(wav|flac|mp3|ogg|npy|mat|npz|npz\.gz)", re.IGNORECASE)
_EVENT_SUFFIXES = (".textgrid", ".tsv", ".csv")
_GENERIC_STEMS = ("transcript", "words")


def get_sound_stem(path: Path) -> str:
    """Return the file name without its extension, which may be ".npz.gz"."""
    match = _SOUND_NAME.fullmatch(path.name)
    return match[1] if match else path.stem


class EventFileIndex:
    """The files of events under a directory, assigned to its sounds by name.

    story.TextGrid, story.tsv and story_words.tsv describe story.wav. They lie beside it, or
    anywhere if no other directory has a sound of that name. A transcript.tsv or words.tsv
    describes the only sound in its directory, or in the nearest directory above that has sounds.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @cached_property
    def files_by_sound(self) -> dict[tuple[Path, str] | None, list[Path]]:
        """The files by the directory and stem of their sound, and under None those of no sound."""
        directories_by_stem, stems_by_directory = defaultdict(set), defaultdict(set)
        files = []
        for parent, subdirectories, names in os.walk(self.directory, followlinks=True):
            subdirectories[:] = sorted(name for name in subdirectories if name[0] != ".")
            for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
                if path.suffix.lower() in _EVENT_SUFFIXES:
                    files.append(path)
                elif match := _SOUND_NAME.fullmatch(path.name):
                    directories_by_stem[match[1]].add(path.parent)
                    stems_by_directory[path.parent].add(match[1])

        def find_sound(file: Path) -> tuple[Path, str] | None:
            parts = file.stem.split("_")
            stems = ["_".join(parts[:n_parts]) for n_parts in range(len(parts), 0, -1)]
            for stem in stems:
                if file.parent in directories_by_stem[stem]:
                    return file.parent, stem
            for stem in stems:
                if len(directories_by_stem[stem]) == 1:
                    return next(iter(directories_by_stem[stem])), stem
            directory = next((path for path in file.parents if stems_by_directory[path]), None)
            is_only_sound = directory is not None and len(stems_by_directory[directory]) == 1
            if directory and is_only_sound and file.stem.lower() in _GENERIC_STEMS:
                return directory, next(iter(stems_by_directory[directory]))
            return None

        files_by_sound = defaultdict(list)
        for file in files:
            files_by_sound[find_sound(file)].append(file)
        return dict(files_by_sound)

    def find_files(self, sound: Path) -> list[Path]:
        """Return the files that describe ``sound``, those beside it first."""
        files = self.files_by_sound.get((sound.parent, get_sound_stem(sound)), [])
        return sorted(files, key=lambda file: file.parent != sound.parent)
