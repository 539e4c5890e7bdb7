"""Numbers and lists as a reader wants them."""

from collections.abc import Iterable

import numpy as np

from .._numerics.signals import true_runs


def number(value: float) -> str:
    """Round to three digits, but keep whole numbers and tenths of large ones."""
    if not np.isfinite(value):
        return "n/a" if np.isnan(value) else "∞" if value > 0 else "-∞"
    return f"{value:.1f}".removesuffix(".0") if abs(value) >= 100 else f"{value + 0.0:.3g}"


def format_decimal(value: float) -> str:
    """Format a number to two significant digits, without an exponent."""
    return np.format_float_positional(value, precision=2, fractional=False, trim="-")


def name_model(name: str) -> str:
    """Return an encoder's name as a noun phrase, such as "the ridge model" or "the network"."""
    return f"the {name}" if name.endswith(("network", "model")) else f"the {name} model"


def p_text(p: float) -> str:
    """Write "p = 0.012" or "p < 0.001"."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def listed(words: Iterable[object], joint: str = "and") -> str:
    """Write "a, b and c"."""
    *others, last = [str(word) for word in words] or ["none"]
    return f"{', '.join(others)} {joint} {last}" if others else last


def spans_text(axis: np.ndarray, mask: np.ndarray, unit: str) -> str:
    """Write where a mask holds, as in "94 to 125 and 172 ms"."""
    axis = axis.round(0 if unit == "ms" else 1) + 0.0
    ends = [dict.fromkeys(f"{x:g}" for x in axis[[a, b - 1]]) for a, b in true_runs(mask)]
    return f"{listed(' to '.join(pair) for pair in ends)} {unit}" if ends else "nowhere"
