"""Hold a reading, which came from a sample, to every cell that it was applied to."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._sparse import select_columns
from .chunks import sample_rows
from .forms import LARGEST_LOG, LINEAR, LOGS, UNPROVEN
from .gaps import groups_between_gaps
from .matrix import Expression
from .values import (
    ENOUGH_CELLS,
    ENOUGH_VALUES,
    DoubtfulValuesError,
    UnusableValuesError,
    has_equal_totals,
    judge_alike,
    without_negligible,
)

_LOW_PEAK = np.log1p(1e4)


def unexplained_cells(expression: Expression, noted_base: float | None) -> np.ndarray:
    """Cells that prove no form, in groups that are judged by themselves not to have the usual."""
    cells = np.flatnonzero((expression.forms == UNPROVEN) & (expression.detected >= ENOUGH_VALUES))
    unexplained = np.zeros(expression.n_cells, bool)
    if not len(cells):
        return unexplained
    # No gap need part logs from small unlogged values, but equal totals give them away.
    low = cells[expression.peaks[cells] <= _LOW_PEAK]
    if expression.reading.form == LINEAR and len(low) >= ENOUGH_CELLS:
        sample = _sample_of(expression, low)
        logged = any(has_equal_totals(sample, form) for form in LOGS)
        unexplained[low] = logged and not has_equal_totals(sample, LINEAR)
    groups = [cells]
    for measure in (expression.totals, expression.peaks):
        parts = groups_between_gaps(np.log(measure[cells]), smallest=1)
        groups += [cells[part] for part in parts if len(part) < len(cells)]
    for group in groups:
        unexplained[group] |= _differ(expression, group, noted_base)
    return unexplained


def _differ(expression: Expression, group: np.ndarray, noted_base: float | None) -> bool:
    form, small = expression.reading.form, np.median(expression.peaks[group]) <= LARGEST_LOG
    if form.name == "log" and not small:
        return True
    if len(group) < 3:
        return False
    # Shallow cells have low values and a short tail, as logs do.
    deep = 2 * np.median(expression.detected[group]) >= np.median(expression.detected)
    sample = _sample_of(expression, group)
    if expression.reading.state == "counts" and deep and small:
        fractional = np.mean(sample.data == np.rint(sample.data)) < 0.05
        if fractional and not has_equal_totals(sample, LINEAR):
            return True
    try:
        own = judge_alike(sample, noted_base, form)
    except DoubtfulValuesError:
        return False
    except UnusableValuesError:
        return len(group) >= ENOUGH_CELLS or bool(np.median(expression.detected[group]) >= 100)
    if own.form == form or has_equal_totals(sample, form):
        return False
    if own.state == "counts" or has_equal_totals(sample, own.form):
        return True
    return bool(deep and (form == LINEAR and own.state == "log" if small else own.form == LINEAR))


def _sample_of(expression: Expression, group: np.ndarray) -> sparse.csr_matrix:
    stored = sample_rows(expression.matrix, expression.rows[group])
    return without_negligible(select_columns(stored, expression.columns), expression.reading.floor)


def lack_one_scale(expression: Expression) -> bool:
    """Whether the totals belie that all cells were normalised together, before genes were cut."""
    if (expression.forms > 0).any():
        return True
    if expression.n_cells < 3 * ENOUGH_CELLS:
        return False
    step = -(-expression.n_cells // 400)
    totals, detected = np.log(expression.totals[::step]), np.log(expression.detected[::step])
    # Samples that were each normalised to a total of their own.
    tied = np.mean(np.diff(np.sort(totals)) < 1e-5) > 0.2
    apart = len(groups_between_gaps(totals, smallest=max(5, len(totals) // 25), depth=1)) > 1
    # Cells that were never normalised: their totals rise faster than the genes that they detect.
    (of_totals, shared), (_, of_detected) = np.cov(totals, detected)
    rising = shared > of_detected and shared**2 > 0.6 * of_totals * of_detected
    return bool(tied or apart or rising)
