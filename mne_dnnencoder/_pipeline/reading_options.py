"""The command-line options that are passed to `read_trials`."""

import argparse
from typing import Any

_LISTS = {
    "subjects": "read only these subjects",
    "sessions": "read only these sessions",
    "tasks": "read only these tasks",
    "runs": "read only these runs",
    "acquisitions": "read only these acquisitions",
    "event_files": "word tables or TextGrids under stimuli/, as in alignments/{stem}.tsv",
    "picks": "channels or channel types",
}
_PAIRS = {
    "columns": "your column names, as in trial_type=role",
    "labels": "each talker's trial_type or CND feature, as in attended=target",
    "rows": "read only such rows, as in value=1",
    "file_columns": "each talker's column with its file, as in attended=target_wav",
    "audio_channels": "each talker's channel of stim_file, as in left=0 right=1",
    "signals": "each talker's column of _stim.tsv.gz or recorded channel",
    "onset_columns": "a talker's own onset column, as in unattended=masker_onset",
}


def _parse_unit(text: str) -> str | float:
    """Return a factor to SI units as a float, and a unit symbol unchanged."""
    try:
        return float(text)
    except ValueError:
        return text


_SINGLES: dict[str, tuple[Any, str]] = {
    "montage": (str, "EEG positions: a built-in montage such as biosemi128, or a file"),
    "unit": (_parse_unit, "the unit of the stored values, such as uV, or their factor to SI"),
    "attended": (
        str,
        "the column of events.tsv or participants.tsv that names the attended talker",
    ),
    "stim_sfreq": (float, "the rate in Hz of .npy and .mat files"),
    "variable": (str, "the variable to read from .mat files"),
    "delay": (float, "seconds from each onset until the sound reached the ear"),
    "processing": (str, "the proc label of the copy to read, where a recording has several"),
    "dataset": (str, "the data-set plugin, if it is not recognised"),
    "on_mismatch": (str, '"crop" to keep what sound and EEG share'),
}
_PATTERNS = {
    "stim_files": "the file under stimuli/ where events.tsv names none, as in audio{run}.wav; "
    "or each talker's, as in attended=a{run}.wav unattended=b{run}.wav",
}
READING = (*_LISTS, *_PAIRS, *_PATTERNS, *_SINGLES)


class _Pairs(argparse.Action):
    """Collects NAME=VALUE words in a dict; a repeated name gives a list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        pairs = getattr(namespace, self.dest, {})
        for word in values:
            name, found, value = word.partition("=")
            if not found or (self.dest == "audio_channels" and not value.isdigit()):
                parser.error(f"{option} takes {self.help}; got {word!r}")
            if name in pairs and self.dest not in ("labels", "rows"):
                parser.error(f"{option} names {name!r} twice")
            known = pairs.get(name)
            value = int(value) if self.dest == "audio_channels" else value
            pairs[name] = (
                value if known is None else [*([known] if isinstance(known, str) else known), value]
            )
        setattr(namespace, self.dest, pairs)


class _Patterns(_Pairs):
    """Stores a single pattern as a string, and NAME=PATTERN words as a dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        if isinstance(getattr(namespace, self.dest, None), str):
            parser.error(f"{option} is given twice")
        if len(values) == 1 and "=" not in values[0]:
            setattr(namespace, self.dest, values[0])
        else:
            super().__call__(parser, namespace, values, option)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add the data set's root and the reading options to ``parser``."""
    parser.add_argument("root", metavar="ROOT", help="a BIDS, CND, KUL, DTU or AV-GC folder")
    group = parser.add_argument_group("reading")
    for name, text in _LISTS.items():
        group.add_argument(_flag(name), nargs="+", metavar="NAME", help=text)
    for name, text in _PAIRS.items():
        group.add_argument(_flag(name), nargs="+", action=_Pairs, metavar="NAME=VALUE", help=text)
    for name, text in _PATTERNS.items():
        group.add_argument(_flag(name), nargs="+", action=_Patterns, metavar="PATTERN", help=text)
    for name, (kind, text) in _SINGLES.items():
        group.add_argument(_flag(name), type=kind, help=text)
    group.add_argument("--audio-channel", help="the channel that recorded the sound")
