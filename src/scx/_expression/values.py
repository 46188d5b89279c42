"""Tell from a sample of cells what state a matrix's values are in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from .._sparse import column_moments, row_sums, select_columns, with_values
from .forms import (
    FORMS,
    LARGEST_LOG,
    LINEAR,
    LOGS,
    SQRT,
    UNPROVEN,
    Form,
    Levels,
    are_last_decimals,
    count_between,
    count_whole,
    prove_forms,
)
from .gaps import groups_between_gaps

Values = Literal["auto", "counts", "linear", "log"]

#: Fewer values in a cell, or fewer cells, say little about their state short of a proof.
ENOUGH_VALUES, ENOUGH_CELLS = 20, 10
_LARGEST_NATURAL_LOG = np.log1p(1e6)
#: Of the typical value. One read in the deepest cells is still ten times more.
_NEGLIGIBLE = 1e-5
_WHOLE_TRANSCRIPTOME = 10_000
#: Higher up, rounding errors hide whether a number is whole.
_SMALL_COUNT = 100.0


class UnusableValuesError(ValueError):
    """The matrix cannot be read as expression. The message finishes the sentence "X ..."."""


class DoubtfulValuesError(UnusableValuesError):
    """The values could be in either of two states."""


@dataclass(frozen=True)
class Reading:
    """How to turn stored values into linear ones, and whether cells still need scaling."""

    state: Literal["counts", "linear", "log", "sqrt"]
    scale_cells: bool
    log_base: float = np.e
    #: Stored values below this are zeros with a rounding error.
    floor: float = 0.0
    #: Whether a cell that proves to be in another form is read in that one.
    by_cell: bool = False

    @classmethod
    def of(cls, form: Form, *, scale_cells: bool) -> Reading:
        return cls(form.name, scale_cells, form.base)

    @property
    def form(self) -> Form:
        return LINEAR if self.state == "counts" else Form(self.state, self.log_base)

    @property
    def forms(self) -> tuple[Form, ...]:
        return tuple(dict.fromkeys((self.form, *FORMS)))

    def prove(self, chunk: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's place in :attr:`forms`, and the peak of each cell that has none."""
        if not self.by_cell or (self.state == "counts" and count_whole(chunk.data) == chunk.nnz):
            return np.zeros(chunk.shape[0], np.int8), np.zeros(chunk.shape[0], np.float32)
        levels = Levels.of(chunk)
        return prove_forms(levels, self.forms), levels.peaks

    def to_linear(self, chunk: sparse.csr_matrix, places: np.ndarray) -> sparse.csr_matrix:
        linear = self.form.undo(chunk.data)
        for place in np.unique(places[places > 0]):
            theirs = np.repeat(places == place, np.diff(chunk.indptr))
            linear = np.where(theirs, self.forms[place].undo(chunk.data), linear)
        return chunk if linear is chunk.data else with_values(chunk, linear)


def read_values(sample: sparse.csr_matrix, values: Values, noted_base: float | None) -> Reading:
    """Judge the non-empty cells of ``sample``. ``noted_base`` is what ``uns["log1p"]`` claims."""
    check_values(sample)
    floor = _NEGLIGIBLE * float(np.median(sample.data[:: 1 + sample.nnz // 10_000]))
    sample = without_negligible(sample, floor)
    sample = sample if sample.getnnz(axis=1).all() else sample[sample.getnnz(axis=1) > 0]
    if values == "counts" or (values == "auto" and count_whole(sample.data) == sample.nnz):
        reading = Reading("counts", scale_cells=True)
    elif values == "auto":
        reading = _read_unknown(sample, noted_base)
    else:
        reading = _read_stated(sample, values, noted_base)
    return replace(reading, floor=floor, by_cell=values == "auto")


def _read_stated(sample: sparse.csr_matrix, values: Values, noted_base: float | None) -> Reading:
    if values == "linear":
        return _trace(sample, (LINEAR,)) or Reading("linear", scale_cells=True)
    if (top := _top(sample)) > 2 * LARGEST_LOG:
        raise UnusableValuesError(f"reaches {top:.0f}, too much for values='log'")
    return _trace(sample, _logs(noted_base)) or _as_untraced_logs(top, noted_base)


def _read_unknown(sample: sparse.csr_matrix, noted_base: float | None) -> Reading:
    """The reading for cells that cannot prove their own form."""
    # Two logarithms of tiny values pass for one of another base, but for the totals.
    small = 1 < _top(sample) < np.log1p(LARGEST_LOG)
    if small and has_equal_totals(_undone(sample, LOGS[0]), LOGS[0]):
        raise UnusableValuesError("has been log-transformed twice")
    levels = Levels.of(sample)
    places = np.where(levels.could_be_rounded_logs(), UNPROVEN, prove_forms(levels, FORMS))
    votes = np.bincount(places[places != UNPROVEN], minlength=len(FORMS))
    unproven = np.flatnonzero((places == UNPROVEN) & (sample.getnnz(axis=1) >= ENOUGH_VALUES))
    peaks = levels.peaks[unproven], levels.peaks[places == votes.argmax()]
    if len(unproven) >= votes.max() and not _are_alike(*peaks):
        cells = unproven if len(unproven) else np.arange(sample.shape[0])
        groups = groups_between_gaps(np.log(levels.peaks[cells]), smallest=ENOUGH_CELLS)
        return judge_alike(sample[cells[max(groups, key=len)]], noted_base)
    form, alike = FORMS[votes.argmax()], sample[places == votes.argmax()]
    # Tiny values are all but unchanged by a logarithm, and there only the totals tell.
    lowest = levels.heights[:, 0]
    tiny = np.median(lowest) < 1e-2
    reading = _trace(alike, (form, LINEAR, *_logs(noted_base)) if tiny else (form,))
    reading = reading or Reading.of(form, scale_cells=True)
    # Cells are left as they were normalised only because a few genes make a poor total.
    # And if one count is the same value in most cells, they never were normalised.
    if sample.shape[1] > _WHOLE_TRANSCRIPTOME or np.mean(lowest == np.median(lowest)) > 0.5:
        return replace(reading, scale_cells=True)
    return reading


def judge_alike(
    sample: sparse.csr_matrix, noted_base: float | None, expected: Form = LINEAR
) -> Reading:
    """The reading of cells that share one state, which none of them can prove alone.

    Small values that leave no trace are taken for logs, or for the ``expected`` transformation.
    """
    if _is_scaled_by_gene(sample):
        raise UnusableValuesError("is scaled gene by gene")
    top = _top(sample)
    reading = _trace(sample, (LINEAR, *(_logs(noted_base) if top <= LARGEST_LOG else ()), SQRT))
    if reading is not None and reading.state == "counts":
        return reading
    if reading is None and _has_no_zeros(sample):
        raise UnusableValuesError("has fractions and next to no zeros, like imputed values")
    guess = _as_untraced_logs(top, noted_base) if top <= LARGEST_LOG else Reading("linear", True)
    if top <= LARGEST_LOG and expected != LINEAR:
        guess = Reading.of(expected, scale_cells=False)
    form = (reading or guess).form
    linear = _undone(sample, form)
    if _distance_from_whole(linear) > 0.02 and (_is_bent(sample, form) or _is_flattened(linear)):
        raise UnusableValuesError(
            "has been log-transformed twice, normalised after a logarithm, or transformed in "
            "another way that scx cannot undo"
        )
    # Logs have a short upper tail, and unlogged values a long one.
    if (
        reading is None
        and guess.state == "log"
        and noted_base is None
        and (top < 2 or top > 8 * np.median(sample.data) or _skew(sample) > 0.6)
    ):
        raise DoubtfulValuesError(
            f"has small fractional values (up to about {top:.2g}) that could be logged or not "
            "(say which with values='log' or values='linear')"
        )
    return reading or guess


def has_equal_totals(sample: sparse.csr_matrix, form: Form) -> bool:
    return _spread_of_totals(_undone(sample, form)) < 1e-3


def check_values(chunk: sparse.csr_matrix) -> None:
    low, high = chunk.data.min(initial=0), chunk.data.max(initial=0)
    if not np.isfinite(low + high):
        raise UnusableValuesError("holds NaN or infinite values, which must be replaced or dropped")
    if low < 0:
        raise UnusableValuesError("has negative values, so it is scaled or corrected")


def without_negligible(chunk: sparse.csr_matrix, floor: float) -> sparse.csr_matrix:
    if chunk.data.min(initial=np.inf) >= floor:
        return chunk
    chunk = chunk.copy()
    chunk.data[chunk.data < floor] = 0
    chunk.eliminate_zeros()
    return chunk


def _trace(sample: sparse.csr_matrix, forms: tuple[Form, ...]) -> Reading | None:
    """The right form leaves whole numbers, equal totals, or multiples of one count."""
    linear = [_undone(sample, form) for form in forms]
    # Whole numbers stay whole when squared or unlogged, so the first form gets a head start.
    off_whole = [
        _distance_from_whole(each) * (1 if place else 0.25) for place, each in enumerate(linear)
    ]
    # A quantifier may have split a minority of the counts between genes.
    if forms[0] == LINEAR and count_whole(sample.data) > 0.75 * sample.nnz:
        off_counts = _off_whole(*_below(sample, _SMALL_COUNT))
        if min(off_whole[1:], default=np.inf) >= 0.25 * off_counts:
            return Reading("counts", scale_cells=True)
    spreads = [_spread_of_totals(each) for each in linear]
    # Small values that were rounded for saving are multiples of their last decimal.
    coarse = np.mean(are_last_decimals(Levels.of(sample).heights)) > 0.5
    by_rounding = coarse and _top(sample) <= LARGEST_LOG
    for misfits, limit, scale_cells in (
        (off_whole, 0.02, True),
        (spreads, 1e-2 if by_rounding else 1e-3, True),
        (map(_distance_from_multiples, linear), 0 if by_rounding else 0.08, False),
    ):
        # Where two forms fit but for rounding, the earlier is the simpler.
        misfit, place = min(
            (max(misfit, limit / 1000), place) for place, misfit in enumerate(misfits)
        )
        if misfit < limit:
            return Reading.of(forms[place], scale_cells=scale_cells)
    return None


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    enough = min(len(first), len(second)) >= ENOUGH_CELLS
    return bool(enough and abs(np.log(np.median(first) / np.median(second))) < 0.3)


def _logs(noted_base: float | None) -> tuple[Form, ...]:
    return (*LOGS, *([Form("log", noted_base)] if noted_base else []))


def _as_untraced_logs(top: float, noted_base: float | None) -> Reading:
    return Reading("log", False, noted_base or (np.e if top <= _LARGEST_NATURAL_LOG else 2.0))


def _undone(sample: sparse.csr_matrix, form: Form) -> sparse.csr_matrix:
    return with_values(sample, form.undo(sample.data))


def _top(sample: sparse.csr_matrix) -> float:
    """One huge value must not decide, so this looks just below the top."""
    return float(np.quantile(np.maximum.reduceat(sample.data, sample.indptr[:-1]), 0.9))


def _is_bent(sample: sparse.csr_matrix, form: Form) -> bool:
    """Whether cells keep the ties of counts, yet ``form`` leaves the steps between them uneven.

    Rounding widens some steps and narrows others. A wrong form errs one way in every cell.
    """
    levels = Levels.of(sample)
    tied = (levels.repeats[:, 0] >= 5) & (levels.repeats[:, 1] >= 2) & (levels.repeats[:, 2] > 0)
    if 5 * tied.sum() < len(tied):
        return False
    heights = levels.heights[tied, :3]
    linear = form.undo(heights) + 1e-30
    # In a few cells, a slight bend could be chance.
    slack = 4 * levels.rounding()[tied] / np.diff(heights, axis=1).min(axis=1)
    slack += 5e-4 if tied.sum() >= 2 * ENOUGH_CELLS else 1e-2
    bends = (linear[:, 2] - linear[:, 1]) / (linear[:, 1] - linear[:, 0] + 1e-30) - 1
    # A count that no gene has makes steps uneven too, but leaves multiples.
    multiples = linear / linear[:, :1]
    are_multiples = (np.abs(multiples - np.rint(multiples)) <= slack[:, None] * multiples).all(
        axis=1
    )
    bends[are_multiples | (np.abs(bends) <= slack)] = 0
    return bool(max(np.mean(bends < 0), np.mean(bends > 0)) > 0.7)


def _is_flattened(linear: sparse.csr_matrix) -> bool:
    """Unlogged values have a long upper tail, over a cell's genes or over a gene's cells."""
    if linear.shape[0] < 3 * ENOUGH_CELLS or _skew(linear) > -0.2:
        return False
    cells = np.split(linear.data, linear.indptr[1:-1])[:: linear.shape[0] // 30]
    return float(np.median([cell.max() / np.quantile(cell, 0.9) for cell in cells])) < 5


def _has_no_zeros(sample: sparse.csr_matrix) -> bool:
    n_cells = sample.shape[0]
    return n_cells >= ENOUGH_CELLS and sample.nnz > 0.99 * n_cells * len(np.unique(sample.indices))


def _skew(sample: sparse.csr_matrix) -> float:
    """Across cells, for the most expressed genes."""
    top = (
        select_columns(sample, np.argsort(column_moments(sample)[0])[-10:]).toarray().astype(float)
    )
    deviations = top - top.mean(axis=0)
    return float(np.median((deviations**3).mean(axis=0) / (deviations.std(axis=0) ** 3 + 1e-12)))


def _off_whole(count: int, distance: float) -> float:
    """The mean distance from a whole number, which is about 0.25 for arbitrary ones."""
    return distance / count if count >= 10 else np.inf


def _below(linear: sparse.csr_matrix, limit: float) -> tuple[int, float]:
    ones = np.ones(linear.shape[0], np.float32)
    return count_between(linear.indptr, linear.data, ones, -1.0, limit)


def _distance_from_whole(linear: sparse.csr_matrix) -> float:
    n_small, distance = _below(linear, _SMALL_COUNT)
    # A few values can be whole by chance, and fractions near zero are not counts.
    telling = 20 * n_small >= linear.nnz and 20 * _below(linear, 0.9)[0] <= n_small
    return _off_whole(n_small, distance) if telling else np.inf


def _spread_of_totals(linear: sparse.csr_matrix) -> float:
    totals = row_sums(linear)
    return float(np.median(np.abs(totals / np.median(totals) - 1))) if len(totals) > 2 else np.inf


def _multiples_of_smallest(linear: sparse.csr_matrix, low: float, high: float) -> tuple[int, float]:
    smallest = np.maximum(np.minimum.reduceat(linear.data, linear.indptr[:-1]), 1e-20)
    return count_between(linear.indptr, linear.data, smallest, low, high)


def _distance_from_multiples(linear: sparse.csr_matrix) -> float:
    return _off_whole(*_multiples_of_smallest(linear, 1.0001, 8.5))


def _is_scaled_by_gene(sample: sparse.csr_matrix) -> bool:
    """Unit variance for rare and common genes alike, and none of the ties that counts leave."""
    if _multiples_of_smallest(sample, 0.0, 1 + 1e-7)[0] > 2 * sample.shape[0]:
        return False
    seen = np.bincount(sample.indices, minlength=sample.shape[1]) >= 5
    mean, square = (moment[seen] for moment in column_moments(sample))
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return bool(seen.any() and np.mean(np.abs(deviation - 1) < 0.2) > 0.7)
