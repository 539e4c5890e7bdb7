"""Fallback fonts for labels in scripts that Matplotlib's default font lacks."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def add_fallback_fonts(figure: Figure) -> None:
    """Extend the font families of each text by installed fonts that have its characters."""
    for text, characters in _list_uncovered_texts(figure):
        if families := sorted({family for family in map(_find_family, characters) if family}):
            text.set_fontfamily([*text.get_fontfamily(), *families])


def find_missing_characters(figure: Figure) -> set[str]:
    """Return the characters of a figure that no installed font has."""
    characters = set[str]().union(*(missing for _, missing in _list_uncovered_texts(figure)))
    return {character for character in characters if _find_family(character) is None}


def _list_uncovered_texts(figure: Figure) -> list[tuple[Text, set[str]]]:
    """List the texts with characters that their first font lacks, and those characters."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if axis.have_units():  # categorical ticks get their text only on request
                axis.get_majorticklabels()
    uncovered = []
    for text in figure.findobj(Text):
        if not (content := text.get_text()).isascii():
            font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            missing = {c for c in content if c.isprintable() and not font.get_char_index(ord(c))}
            uncovered += [(text, missing)] if missing else []
    return uncovered


def _find_family(character: str) -> str | None:
    """Return an installed font family that has ``character``, by preference a sans-serif one."""
    entries = sorted(
        (entry for entry in font_manager.fontManager.ttflist if entry.style == "normal"),
        key=lambda entry: (
            entry.weight not in (400, "normal"),
            "Sans" not in entry.name,
            entry.name,
        ),
    )
    for entry in entries:
        # Last Resort has a placeholder box for every character.
        is_placeholder = "lastresort" in entry.name.lower().replace(" ", "")
        if not is_placeholder and _has_character(entry.fname, character):
            return entry.name
    return None


@cache
def _has_character(font_path: str, character: str) -> bool:
    with suppress(OSError, RuntimeError):  # the font list may name a file that was uninstalled
        return bool(FT2Font(font_path).get_char_index(ord(character)))
    return False
