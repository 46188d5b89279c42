"""Tell from a sample of cells what state a matrix's values are in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from .._sparse import row_sums, with_values

Values = Literal["auto", "counts", "linear", "log"]

_BASES = (np.e, 2.0, 10.0)
# No logarithm of expression gets this far: it is log2 of 33 million.
_LARGEST_LOG = 25
_LARGEST_NATURAL_LOG = np.log1p(1e6)


class UnusableValuesError(ValueError):
    """The matrix cannot be read as expression. The message finishes the sentence "X ..."."""


@dataclass(frozen=True)
class Reading:
    """How to turn stored values into linear ones, and whether cells still need scaling."""

    state: Literal["counts", "linear", "log"]
    scale_cells: bool
    log_base: float = np.e

    def to_linear(self, chunk: sparse.csr_matrix) -> sparse.csr_matrix:
        return _unlog(chunk, self.log_base) if self.state == "log" else chunk


def read_values(sample: sparse.csr_matrix, values: Values, noted_base: float | None) -> Reading:
    """Judge the non-empty cells of ``sample``. ``noted_base`` is what ``uns["log1p"]`` claims."""
    check_values(sample)
    if values == "counts" or (values == "auto" and _is_whole(sample)):
        return Reading("counts", scale_cells=True)
    if values == "auto" and _is_scaled_by_gene(sample):
        raise UnusableValuesError("is scaled gene by gene")

    # One huge value must not decide, so this looks just below the top.
    top = float(np.quantile(sample.max(axis=1).toarray(), 0.9))
    if values == "log" and top > 2 * _LARGEST_LOG:
        raise UnusableValuesError(f"reaches {top:.0f}, too much for values='log'")
    bases: list[float | None] = [] if values == "log" else [None]
    if values == "log" or (values == "auto" and top <= _LARGEST_LOG):
        bases += [*_BASES, *([noted_base] if noted_base else [])]
    linear = [sample if base is None else _unlog(sample, base) for base in bases]

    # Right readings leave a trace: whole numbers, equal totals, or multiples of one count.
    for misfit, limit, scale_cells in (
        (_distance_from_whole, 0.02, True),
        (_spread_of_totals, 1e-3, True),
        (_distance_from_multiples, 0.08, False),
    ):
        misfits = [misfit(candidate) for candidate in linear]
        if min(misfits) < limit:
            base = bases[int(np.argmin(misfits))]
            if base is None:
                return Reading("linear", scale_cells)
            return Reading("log", scale_cells, base)

    if values == "auto":
        _refuse_doubtful(sample, top, noted=noted_base is not None)
    if values == "linear" or (values == "auto" and top > _LARGEST_LOG):
        return Reading("linear", scale_cells=True)
    return Reading("log", False, noted_base or (np.e if top <= _LARGEST_NATURAL_LOG else 2.0))


def has_equal_totals(sample: sparse.csr_matrix, reading: Reading) -> bool:
    return _spread_of_totals(reading.to_linear(sample)) < 1e-3


def check_values(chunk: sparse.csr_matrix) -> None:
    low, high = chunk.data.min(initial=0), chunk.data.max(initial=0)
    if not np.isfinite(low + high):
        raise UnusableValuesError("holds NaN or infinite values, which must be replaced or dropped")
    if low < 0:
        raise UnusableValuesError("has negative values, so it is scaled or corrected")


def _refuse_doubtful(sample: sparse.csr_matrix, top: float, *, noted: bool) -> None:
    if sample.nnz > 0.99 * sample.shape[0] * len(np.unique(sample.indices)):
        raise UnusableValuesError("has fractions and next to no zeros, like imputed values")
    if top > _LARGEST_LOG:
        return
    if top < np.log1p(_LARGEST_LOG):
        once = _unlog(sample, np.e)
        twice = _unlog(once, np.e)
        if _spread_of_totals(twice) < 1e-3 or _distance_from_multiples(twice) < 0.01:
            raise UnusableValuesError("has been log-transformed twice")
    # Logs have a short upper tail, and unlogged values a long one.
    if not noted and (top < 2 or top > 8 * np.median(sample.data) or _skew(sample) > 0.6):
        raise UnusableValuesError(
            f"has small fractional values (up to about {top:.2g}) that could be logged or not "
            "(say which with values='log' or values='linear')"
        )


def _skew(sample: sparse.csr_matrix) -> float:
    """Across cells, for the most expressed genes."""
    values = sample[:, np.argsort(np.bincount(sample.indices, sample.data))[-10:]].toarray()
    deviations = values - values.mean(axis=0)
    return float(np.median((deviations**3).mean(axis=0) / (deviations.std(axis=0) ** 3 + 1e-12)))


def _unlog(chunk: sparse.csr_matrix, base: float) -> sparse.csr_matrix:
    # The cap keeps an outlying value, and its square, finite in float32.
    return with_values(chunk, np.expm1(np.minimum(chunk.data * np.float32(np.log(base)), 40)))


def _is_whole(sample: sparse.csr_matrix) -> bool:
    """Counts, also where a quantifier has split a minority of them between genes."""
    return bool(np.mean(sample.data == np.rint(sample.data)) > 0.75)


def _off_whole(numbers: np.ndarray) -> float:
    """About 0.25 for arbitrary numbers."""
    return float(np.abs(numbers - np.rint(numbers)).mean()) if len(numbers) >= 10 else np.inf


def _distance_from_whole(linear: sparse.csr_matrix) -> float:
    small = linear.data[linear.data < 100]
    return _off_whole(small) if small.min(initial=1) > 0.9 else np.inf


def _spread_of_totals(linear: sparse.csr_matrix) -> float:
    totals = row_sums(linear)
    return float(np.median(np.abs(totals / np.median(totals) - 1))) if len(totals) > 2 else np.inf


def _in_units_of_smallest(linear: sparse.csr_matrix) -> np.ndarray:
    smallest = np.minimum.reduceat(linear.data, linear.indptr[:-1])
    return linear.data / np.repeat(smallest, np.diff(linear.indptr))


def _distance_from_multiples(linear: sparse.csr_matrix) -> float:
    multiples = _in_units_of_smallest(linear)
    return _off_whole(multiples[(multiples > 1.0001) & (multiples < 8.5)])


def _is_scaled_by_gene(sample: sparse.csr_matrix) -> bool:
    """Unit variance for rare and common genes alike, and none of the ties that counts leave."""
    n_cells, n_genes = sample.shape
    if np.count_nonzero(_in_units_of_smallest(sample) == 1) > 2 * n_cells:
        return False
    seen = np.bincount(sample.indices, minlength=n_genes) >= 5
    mean, square = (
        np.bincount(sample.indices, sample.data.astype(float) ** power, n_genes)[seen] / n_cells
        for power in (1, 2)
    )
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return bool(seen.any() and np.mean(np.abs(deviation - 1) < 0.2) > 0.7)
