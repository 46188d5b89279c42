"""Tell a fit's own cells from others, whatever their names and their order."""

from __future__ import annotations

import numpy as np

#: The leading columns of an embedding are enough to tell any two fits apart.
FINGERPRINT_COLUMNS = 8
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints_of(embedding: np.ndarray) -> np.ndarray:
    """A 32-bit hash of each cell's place in the fit's embedding."""
    bits = np.ascontiguousarray(embedding[:, :FINGERPRINT_COLUMNS].T, np.float32).view(np.uint32)
    hashes = np.zeros(len(embedding), np.uint64)
    for column in bits:
        hashes = (hashes + column) * _ODD_MULTIPLIER
    return (hashes >> np.uint64(32)).astype(np.uint32)
