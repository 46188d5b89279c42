"""Tell genes that a query never measured, and holds as zeros, from genes that are silent in it."""

from __future__ import annotations

import numpy as np

# A gene that is expected in this many cells is not absent by chance.
_TELLING_CELLS = 5


def are_padded(seen: np.ndarray, detection: np.ndarray, n_cells: int) -> np.ndarray:
    """A gene is ``seen`` in so many query cells, and in the share ``detection`` of known ones.

    The genes that could not be absent by chance show how common padding is. Any other absent gene
    is padded if that is the likelier reason for its zeros.
    """
    expected = n_cells * detection
    # The query may be shallower than the reference.
    expected *= min(1, seen.sum() / max(expected[seen > 0].sum(), 1e-9))
    telling = expected >= _TELLING_CELLS
    prior = ((seen[telling] == 0).sum() + 0.001) / (telling.sum() + 1)
    return (seen == 0) & (prior > (1 - prior) * np.exp(-expected))
