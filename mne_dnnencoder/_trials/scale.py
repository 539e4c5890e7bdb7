"""Units of recorded signals, and the check of their scale that every reader shares."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from .._messages import suggest

type Unit = str | float | None

_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_PREFIX_NAMES = {"milli": "m", "micro": "u", "nano": "n", "pico": "p", "femto": "f"}
_BASE_UNITS = {"v": 1.0, "t": 1.0, "t/m": 1.0, "t/cm": 100.0}
_FACTORS = {
    prefix + base: multiple * factor
    for prefix, multiple in _PREFIXES.items()
    for base, factor in _BASE_UNITS.items()
}
# By channel type: the SI unit, and the lowest and highest plausible SD of the median channel
# (empirical: from averaged responses to unfiltered recordings with mains hum).
_PLAUSIBLE_SD = {
    "eeg": ("V", 3e-8, 5e-3),
    "ecog": ("V", 3e-8, 2e-2),
    "seeg": ("V", 3e-8, 2e-2),
    "dbs": ("V", 3e-8, 2e-2),
    "csd": ("V/m²", 1e-7, 1e1),
    "mag": ("T", 1e-17, 1e-8),
    "grad": ("T/m", 1e-15, 1e-7),
}
_UNIT_HINTS = {"V": ("uV", "mV"), "T": ("fT", "pT"), "T/m": ("fT/cm", "fT/m")}
_TYPICAL_SD = {"V": 2e-5, "T": 3e-13, "T/m": 5e-12}
_WINDOW_SECONDS = 1.0


def get_unit_factor(unit: str | float) -> float:
    """Return the factor from ``unit`` to the SI unit (V, T or T/m).

    ``unit`` is a symbol or a name in any letter case, such as "µV", "microvolts" or "fT/cm",
    or the factor itself, such as the volts per count of an amplifier.
    """
    if isinstance(unit, Real) and not isinstance(unit, bool) and 0 < float(unit) < np.inf:
        return float(unit)
    symbol = str(unit).casefold().replace(" ", "").replace("\N{GREEK SMALL LETTER MU}", "u")
    for name, letter in (_PREFIX_NAMES | {"volts": "v", "volt": "v", "tesla": "t"}).items():
        symbol = symbol.replace(name, letter)
    if symbol not in _FACTORS:
        symbols = ["V", "mV", "uV", "nV", "T", "pT", "fT", "T/m", "fT/cm"]
        raise ValueError(
            f"unit={unit!r} is not a unit symbol or a positive factor to SI units. "
            f"{suggest(unit, symbols)}"
        )
    return _FACTORS[symbol]


def measure_scale(data: np.ndarray, sfreq: float, channel_types: Sequence[str]) -> dict[str, float]:
    """Return the median SD over channels and 1 s windows, by channel type.

    Short windows exclude electrode offsets and drift. Flat and non-finite windows are ignored.
    """
    n_samples = min(max(round(_WINDOW_SECONDS * sfreq), 8), data.shape[1])
    n_windows = data.shape[1] // n_samples
    windows = data[:, : n_windows * n_samples].reshape(len(data), n_windows, n_samples)
    with np.errstate(invalid="ignore", over="ignore"):
        sds = (windows - windows[..., :1]).std(2, dtype=float)
    is_valid = np.isfinite(sds) & (sds > 0)
    scales = {}
    for channel_type in dict.fromkeys(channel_types):
        selected = is_valid & (np.array(channel_types) == channel_type)[:, None]
        if selected.any():
            scales[channel_type] = float(np.median(sds[selected]))
    return scales


def is_plausible_scale(channel_type: str, sd: float) -> bool:
    """Return True if ``sd``, in SI units, is possible for brain signals of ``channel_type``."""
    _, minimum, maximum = _PLAUSIBLE_SD.get(channel_type, ("", 0, np.inf))
    return minimum <= sd <= maximum


def resolve_unit_factor(scales: dict[str, float], unit: Unit) -> float:
    """Return the factor to SI units of values with these ``scales``, or raise if implausible.

    ``unit`` is not applied a second time where the file format has already applied it.
    """
    factor = 1.0 if unit is None else get_unit_factor(unit)
    for candidate in (factor, 1.0):
        if all(is_plausible_scale(name, sd * candidate) for name, sd in scales.items()):
            return candidate
    check_scale({name: sd * factor for name, sd in scales.items()}, factor)
    return factor


def check_scale(scales: dict[str, float], applied_factor: float = 1.0) -> None:
    """Raise if a channel type's SD is implausible. Suggest the ``unit`` of the stored values."""
    for channel_type, sd in scales.items():
        if is_plausible_scale(channel_type, sd):
            continue
        si_unit, minimum, maximum = _PLAUSIBLE_SD[channel_type]
        stored_sd = sd / applied_factor
        units = [
            unit
            for unit in (si_unit, *_UNIT_HINTS.get(si_unit, ()))
            if si_unit in _TYPICAL_SD
            and abs(np.log10(stored_sd * get_unit_factor(unit) / _TYPICAL_SD[si_unit])) < 1.5
        ]
        example = f', probably unit="{units[0]}"' if units else ""
        raise ValueError(
            f"the {channel_type} channels have an SD of {sd:.2g} {si_unit}, outside the plausible "
            f"range of {minimum:g} to {maximum:g} {si_unit}. Pass the unit of the stored values"
            f"{example} (--unit on the command line). For amplifier counts or z-scores, unit is "
            f"the number of {si_unit} per stored unit. If the channels are not {channel_type}, "
            "correct their type."
        )
