"""A Raw whose samples stay in scratch files until they are read."""

from collections.abc import Sequence
from typing import Any

import mne
import numpy as np

from ..._trials.scratch import Kept


class StoredRaw(mne.io.BaseRaw):
    """A listener's trials end to end, with boundaries as `mne.concatenate_raws` marks them.

    Parameters
    ----------
    info : mne.Info
        The channels. Those that are not in ``stored_names`` read as zeros.
    arrays : list of Kept
        Each trial's samples, shape (len(stored_names), n_times).
    stored_names : list of str
        The channel in each row of the arrays.
    """

    def __init__(self, info: mne.Info, arrays: Sequence[Kept], stored_names: Sequence[str]) -> None:
        row_by_name = {name: row for row, name in enumerate(stored_names)}
        rows = np.array([row_by_name.get(name, -1) for name in info["ch_names"]])
        lengths = np.array([array().shape[1] for array in arrays])
        super().__init__(
            info,
            first_samps=np.zeros_like(lengths),
            last_samps=lengths - 1,
            raw_extras=[{"array": array, "rows": rows} for array in arrays],
            orig_format="single",
            verbose="error",
        )
        self.trial_starts = np.cumsum(lengths) - lengths
        for description in ("BAD boundary", "EDGE boundary"):
            for start in self.trial_starts[1:]:
                self.annotations.append(start / info["sfreq"], 0.0, description)

    def _read_segment_file(
        self, data: np.ndarray, idx: Any, fi: int, start: int, stop: int, cals: Any, mult: Any
    ) -> None:
        """Fill ``data`` with the channels ``idx`` of trial ``fi``, as MNE's readers do."""
        extras = self._raw_extras[fi]
        rows = extras["rows"][idx]
        values = extras["array"]()[rows, start:stop]
        values[rows < 0] = 0
        data[:] = values * cals if mult is None else mult @ values
