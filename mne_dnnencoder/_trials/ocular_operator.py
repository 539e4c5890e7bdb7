"""The spatial operator that removes one listener's ocular components."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class OcularOperator:
    """The oblique projection ``x - patterns @ filters @ x``, in the channels' SI units.

    ``filters @ patterns`` is the identity, so applying it to cleaned data changes nothing.
    """

    ch_names: list[str]
    patterns: np.ndarray  # (n_channels, n_components)
    filters: np.ndarray  # (n_components, n_channels)

    def get_matrix(self, ch_names: Sequence[str], bads: Collection[str] = ()) -> np.ndarray:
        """Return the operator on ``ch_names``, shape (n_channels, n_channels).

        Channels in ``bads``, and those that it was not fitted on, are neither read nor changed.
        """
        indices = {name: index for index, name in enumerate(self.ch_names) if name not in bads}
        rows = [row for row, name in enumerate(ch_names) if name in indices]
        selected = [indices[ch_names[row]] for row in rows]
        patterns, filters = self.patterns[selected], self.filters[:, selected]
        # U <- (U A)^-1 U restores unit gain for each component on a subset of the channels.
        filters = np.linalg.pinv(filters @ patterns) @ filters
        matrix = np.eye(len(ch_names))
        matrix[np.ix_(rows, rows)] -= patterns @ filters
        return matrix


def chain_operators(
    earlier: OcularOperator | None,
    spatial_matrix: np.ndarray,
    later: OcularOperator | None,
    ch_names: Sequence[str],
) -> OcularOperator | None:
    """Combine the operators of two calls of `preprocess`, on ``ch_names``.

    ``spatial_matrix`` is the interpolation and re-referencing between them.
    """
    if earlier is None or set(earlier.ch_names) != set(ch_names):
        return later or earlier
    order = [earlier.ch_names.index(name) for name in ch_names]
    patterns, filters = spatial_matrix @ earlier.patterns[order], earlier.filters[:, order]
    if later is not None:
        # (I - A2 U2)(I - A1 U1) = I - [A1, A2] [U1; U2 (I - A1 U1)]
        order = [later.ch_names.index(name) for name in ch_names]
        later_filters = later.filters[:, order]
        filters = np.vstack([filters, later_filters - later_filters @ patterns @ filters])
        patterns = np.hstack([patterns, later.patterns[order]])
    return OcularOperator(list(ch_names), patterns, filters)
