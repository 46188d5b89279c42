"""Batch correction of the components."""

from __future__ import annotations

import numpy as np

from .._threads import thread_count


def harmonize(components: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
    """Harmony's correction. ``covariates`` holds a column of integer codes per batch variable."""
    if covariates is None:
        return components
    from harmonypy import run_harmony

    corrected, varying = components.copy(), np.ptp(components, axis=0) > 0
    columns = {str(index): codes for index, codes in enumerate(covariates.T)}
    # Square input would be read as components by cells, so give it that way round.
    result = run_harmony(
        components[:, varying].T,
        columns,
        list(columns),
        nclust=int(np.clip(len(components) // 30, 2, 100)),
        # Softer clusters than the default matched continuous populations better.
        sigma=0.2,
        verbose=False,
        ncores=thread_count(),
    )
    corrected[:, varying] = result.Z_corr
    return corrected
