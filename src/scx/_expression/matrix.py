"""Log-normalised expression, computed chunk by chunk from the user's matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from .._sparse import row_sums, scale_rows, select_columns, stack_rows, with_values
from .chunks import map_rows, read_rows, sum_rows
from .units import find_units, in_units
from .values import Reading, check_values, without_negligible

_Result = TypeVar("_Result")

# Cells are scaled to this many counts per detected gene. Unlike the median total, that
# survives earlier normalisation, so every state of the same counts gives the same values.
_COUNTS_PER_GENE = 3


@dataclass(frozen=True)
class Expression:
    """The non-empty ``rows`` and the gene ``columns`` of ``matrix``."""

    matrix: Any
    reading: Reading
    rows: np.ndarray
    columns: np.ndarray
    totals: np.ndarray
    detected: np.ndarray
    typical_total: float
    target_sum: float
    #: For each cell, what :meth:`Reading.prove` found.
    forms: np.ndarray
    peaks: np.ndarray
    #: The size of one count in a normalised or logged cell, where it shows, and otherwise 0.
    units: np.ndarray

    @classmethod
    def measure(
        cls, matrix: Any, reading: Reading, rows: np.ndarray, columns: np.ndarray
    ) -> Expression:
        """Check every value, prove each cell's form and total it, in one pass."""

        def of_chunk(chunk: sparse.csr_matrix) -> tuple[np.ndarray, ...]:
            chunk = select_columns(chunk, columns)
            check_values(chunk)
            chunk = without_negligible(chunk, reading.floor)
            forms, peaks = reading.prove(chunk)
            values = reading.to_linear(chunk, forms)
            totals, units = row_sums(values), np.zeros(len(forms), np.float32)
            if reading.scale_cells and reading.state != "counts":
                units = find_units(values.indptr, values.data, totals)
            return totals, np.diff(chunk.indptr).astype(float), forms, peaks, units

        measures = [*map(np.concatenate, zip(*map_rows(matrix, rows, of_chunk), strict=True))]
        full = measures[0] > 0
        totals, detected, forms, peaks, units = (measure[full] for measure in measures)
        typical = np.median([totals, detected], axis=1) if full.any() else np.ones(2)
        return cls(
            matrix,
            reading,
            rows[full],
            columns,
            totals,
            detected,
            typical_total=typical[0],
            target_sum=_COUNTS_PER_GENE * typical[1],
            forms=forms,
            peaks=peaks,
            units=units,
        )

    @property
    def n_cells(self) -> int:
        return len(self.rows)

    @property
    def n_genes(self) -> int:
        return len(self.columns)

    def of_cells(self, cells: np.ndarray) -> Expression:
        """Some cells, in ascending order, with the same values as before."""
        per_cell = ("rows", "totals", "detected", "forms", "peaks", "units")
        return replace(self, **{name: getattr(self, name)[cells] for name in per_cell})

    def spaced(self, limit: int) -> Expression:
        """At most ``limit`` cells, evenly spaced."""
        return self.of_cells(np.arange(0, self.n_cells, -(-self.n_cells // limit)))

    def of_genes(self, genes: np.ndarray) -> Expression:
        """Some genes, in any order, with the same values as before."""
        return replace(self, columns=self.columns[genes])

    def map(self, function: Callable[..., _Result], *per_cell: np.ndarray) -> Iterator[_Result]:
        """Yield ``function(log-normalised chunk, *slices of per_cell)``."""
        return map_rows(
            self.matrix, self.rows, self._normalising(function), *self._scaling, *per_cell
        )

    def sum(
        self, add: Callable[..., None], shape: tuple[int, ...], *per_cell: np.ndarray
    ) -> np.ndarray:
        """The array that ``add(log-normalised chunk, *slices of per_cell, array)`` builds up."""
        return sum_rows(
            self.matrix, self.rows, self._normalising(add), shape, *self._scaling, *per_cell
        )

    def load(self) -> sparse.csr_matrix:
        return stack_rows(list(self.map(lambda chunk: chunk)))

    def in_memory(self) -> Expression:
        """The same cells and values, read once from wherever the matrix is."""
        return replace(self, matrix=read_rows(self.matrix, self.rows), rows=np.arange(self.n_cells))

    @property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What :meth:`_normalising` needs of each cell."""
        return self._factors, self.forms, self.units

    @property
    def _factors(self) -> np.ndarray:
        if not self.reading.scale_cells:
            return np.full(self.n_cells, self.target_sum / self.typical_total)
        counts = np.rint(self.totals / np.where(self.units > 0, self.units, 1))
        return self.target_sum / np.where(self.units > 0, counts, self.totals)

    def _normalising(self, function: Callable[..., _Result]) -> Callable[..., _Result]:
        # The closure must not hold ``self``: Dask would send the matrix to every worker.
        reading, columns = self.reading, self.columns

        def normalised(
            chunk: sparse.csr_matrix,
            factors: np.ndarray,
            forms: np.ndarray,
            units: np.ndarray,
            *rest: np.ndarray,
        ) -> _Result:
            chunk = without_negligible(select_columns(chunk, columns), reading.floor)
            chunk = reading.to_linear(chunk, forms)
            if units.any():
                chunk = with_values(chunk, in_units(chunk.indptr, chunk.data, units))
            chunk = scale_rows(chunk, factors)
            # NumPy's log is vectorised where its log1p is not, and no value here is tiny.
            np.log(np.add(chunk.data, 1, out=chunk.data), out=chunk.data)
            return function(chunk, *rest)

        return normalised


def linear(logged: sparse.csr_matrix) -> sparse.csr_matrix:
    """Normalised values, from log-normalised ones."""
    values = np.exp(logged.data)
    return with_values(logged, np.subtract(values, 1, out=values))
