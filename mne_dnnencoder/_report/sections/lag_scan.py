"""The scan of lags that precedes a run's fits."""

from ..._stats.lag_scan import MAX_LAG, LagScan
from ...viz._alignment import plot_lag_curves
from ..section import Context, Section


def describe(result: object, context: Context) -> Section | None:
    """Describe a scan of lags, with its figure if a listener is misaligned."""
    if not isinstance(result, LagScan):
        return None
    section = Section("Data")
    section.methods.append(
        "To check the timing, the speech envelope was cross-correlated with the spatially "
        f"whitened recordings at lags of up to {MAX_LAG:g} s in both directions."
    )
    caption = "In seconds. A pooled row has the result of several listeners' data together."
    section.table("Lag of the response", result.table, caption, "lagscan")
    if result.offsets:
        caption = "A brain response lies within the shaded lags."
        section.figure("Scan of lags", caption, plot_lag_curves, result.curves)
    return section
