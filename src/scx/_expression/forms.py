"""The transformations that scx can undo, and the proof that a cell went through one.

Counts are multiples of one count, and stay so when a cell is scaled. So the right way to undo a
transformation turns the cell's lowest distinct values, its *levels*, back into multiples.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import njit
from scipy import sparse

#: No logarithm of expression gets this far: it is log2 of 33 million.
LARGEST_LOG = 25
UNPROVEN = -1

_LEVELS, _SEARCHED_LEVELS = 5, 32
#: Files that were saved as text keep a multiple this well.
_PRECISION = 2e-4
_LARGEST_MULTIPLE = 200
_NO_LEVEL = np.float32(np.inf).view(np.int32)


@dataclass(frozen=True)
class Form:
    name: Literal["linear", "log", "sqrt"]
    base: float = np.e

    def __str__(self) -> str:
        base = "" if self.base == np.e else f"{self.base:g}"
        return {"linear": "unlogged", "log": f"log{base}(1 + x)", "sqrt": "square roots"}[self.name]

    def undo(self, stored: np.ndarray) -> np.ndarray:
        # The caps keep an outlying value, and its square, finite in float32.
        if self.name == "log":
            return np.expm1(np.minimum(stored * stored.dtype.type(np.log(self.base)), 40))
        return np.minimum(stored, 1e8) ** 2 if self.name == "sqrt" else stored


LINEAR, SQRT = Form("linear"), Form("sqrt")
LOGS = (Form("log"), Form("log", 2.0), Form("log", 10.0))
FORMS = (LINEAR, *LOGS, SQRT)


@dataclass(frozen=True)
class Levels:
    """Each cell's lowest distinct values, padded with NaN, and how many genes have each."""

    heights: np.ndarray
    repeats: np.ndarray
    #: Each cell's second-highest value, because one huge value must decide nothing.
    peaks: np.ndarray

    @classmethod
    def of(cls, chunk: sparse.csr_matrix) -> Levels:
        # The bits of positive floats sort as the floats do, and integer minima vectorise.
        bits, repeats, peaks = _find_levels(chunk.indptr, chunk.data.view(np.int32))
        heights = np.where(repeats > 0, bits.view(np.float32), np.nan)
        # Column by column, NumPy reduces short rows many times faster.
        return cls(np.asfortranarray(heights, float), np.asfortranarray(repeats), peaks.view("f4"))

    def of_cells(self, cells: np.ndarray) -> Levels:
        return Levels(self.heights[cells], self.repeats[cells], self.peaks[cells])

    def rounding(self) -> np.ndarray:
        """The step to which each cell's levels seem to have been rounded, or 0."""
        heights = np.nan_to_num(self.heights)
        halves = np.minimum(heights, 6e4).astype(np.float16)
        steps = np.where((halves == heights).all(axis=1), heights.max(axis=1) / 1024, 0)
        for decimals in range(4, -1, -1):
            fits = (np.abs(heights - heights.round(decimals)) <= 2e-7 * heights).all(axis=1)
            steps[fits] = 10.0**-decimals
        return steps

    def could_be_rounded_logs(self) -> np.ndarray:
        steps = self.rounding()
        return (steps > 0) & (steps < 1) & (self.peaks <= LARGEST_LOG)


def prove_forms(levels: Levels, forms: tuple[Form, ...]) -> np.ndarray:
    """Each cell's place in ``forms``, or ``UNPROVEN``. A cell that could be either gets the first.

    Where several forms give multiples, the smallest multiples are the likeliest: counts of 1, 2
    and 3 are also the square roots of 1, 4 and 9.
    """
    own = _size_if_multiples(forms[0].undo(levels.heights))
    places = np.zeros(len(own), np.int8)
    # This settles nearly every cell of an unmixed matrix. Whole numbers and square roots are
    # multiples in other forms too.
    settled = (np.modf(own)[0] < 0.02) & np.isfinite(own) & (levels.heights[:, 0] % 1 > 0)
    if len(others := np.flatnonzero(~settled | (forms[0] == SQRT))):
        places[others] = _compare_forms(levels.of_cells(others), forms)
    places[(levels.repeats[:, 1] == 0) | are_last_decimals(levels.heights)] = UNPROVEN
    return places


def _compare_forms(levels: Levels, forms: tuple[Form, ...]) -> np.ndarray:
    sizes = np.stack([_size_if_multiples(form.undo(levels.heights)) for form in forms])
    # Values that no two genes share can be multiples by chance, and rounded logs always are.
    sizes[1:, levels.could_be_rounded_logs() | (levels.repeats <= 1).all(axis=1)] = np.inf
    telling = (levels.repeats[:, -1] > 0) | (levels.repeats[:, 1] >= 5)
    best = np.where(np.isfinite(sizes[0]) & ~telling, 0, sizes.argmin(axis=0))
    size = sizes[best, np.arange(len(best))]
    return np.where(np.isfinite(size) & (np.modf(size)[0] < 0.5), best, UNPROVEN)


def _size_if_multiples(levels: np.ndarray) -> np.ndarray:
    """The largest multiple of the smallest step, or infinity. A near miss adds up to a half."""
    multiples = levels / np.fmax(_smallest_step(levels), 1e-30)[:, None]
    whole = np.maximum(np.rint(multiples), 1)
    # Higher up, rounding errors hide whether a number is whole.
    errors = np.where(whole <= _LARGEST_MULTIPLE, np.abs(multiples - whole), 0)
    fits = (errors.max(axis=1) < 0.01) & ~(whole[:, :3] > _LARGEST_MULTIPLE).any(axis=1)
    miss = np.minimum(np.fmax.reduce(errors / whole, axis=1) / _PRECISION, 1)
    return np.where(fits, np.fmax.reduce(whole, axis=1) + miss / 2, np.inf)


def _smallest_step(levels: np.ndarray) -> np.ndarray:
    return np.fmin(levels[:, 0], np.fmin.reduce(levels[:, 1:] - levels[:, :-1], axis=1))


def are_last_decimals(heights: np.ndarray) -> np.ndarray:
    """Steps of 0.1, 0.01 and so on, which any values take once they are rounded."""
    decimals = -np.log10(_smallest_step(heights))
    return (decimals > 0.5) & (np.abs(decimals - np.rint(decimals)) < 1e-4)


@njit(cache=True, nogil=True)
def count_whole(data: np.ndarray) -> int:
    count = 0
    for entry in range(len(data)):
        count += data[entry] == np.floor(data[entry])
    return count


@njit(cache=True, nogil=True, fastmath={"reassoc"}, error_model="numpy")
def count_between(
    indptr: np.ndarray, data: np.ndarray, units: np.ndarray, low: float, high: float
) -> tuple[int, float]:
    """The values between two multiples of their cell's unit, and how far from whole they are."""
    count, distance = 0, 0.0
    for cell, unit in enumerate(units):
        values = data[indptr[cell] : indptr[cell + 1]]
        for entry in range(len(values)):
            multiple = values[entry] / unit
            is_between = (multiple > low) & (multiple < high)
            count += is_between
            distance += abs(multiple - np.rint(multiple)) if is_between else 0.0
    return count, distance


@njit(cache=True, nogil=True)
def _find_levels(indptr: np.ndarray, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = (len(indptr) - 1, _LEVELS)
    levels, repeats = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    found, ties = np.zeros(_SEARCHED_LEVELS, np.int32), np.zeros(_SEARCHED_LEVELS, np.int32)
    peaks = np.zeros(shape[0], np.int32)
    for row in range(shape[0]):
        cell, count = bits[indptr[row] : indptr[row + 1]], 0
        level, n_shared = _next_level(cell, np.int32(0))[0], 0
        while level != _NO_LEVEL and count < _SEARCHED_LEVELS:
            found[count] = level
            level, ties[count] = _next_level(cell, level)
            n_shared += ties[count] > 1
            count += 1
            if n_shared == _LEVELS or (count == _LEVELS and ties[:3].min() > 1):
                break
        # Genes that hold fractions of counts add levels of their own, which no other gene shares.
        skip_strays, kept = n_shared >= 3 and ties[:3].min() == 1, 0
        for place in range(count):
            if kept < _LEVELS and (ties[place] > 1 or not skip_strays):
                levels[row, kept], repeats[row, kept] = found[place], ties[place]
                kept += 1
        highest, second = np.int32(0), np.int32(0)
        for entry in range(len(cell)):
            highest = max(highest, cell[entry])
        for entry in range(len(cell)):
            second = max(second, cell[entry] if cell[entry] < highest else np.int32(0))
        peaks[row] = second if second else highest
    return levels, repeats, peaks


@njit(cache=True, nogil=True)
def _next_level(cell: np.ndarray, level: np.int32) -> tuple[np.int32, np.int32]:
    """The next level up, and the genes at this one. Without branches, the loop vectorises."""
    above, ties = _NO_LEVEL, np.int32(0)
    for entry in range(len(cell)):
        above = min(above, cell[entry] if cell[entry] > level else _NO_LEVEL)
        ties = np.int32(ties + np.int32(cell[entry] == level))
    return above, ties
