"""Network Enhancement in time and memory linear in the cells."""

from __future__ import annotations

import numpy as np
from numba import njit
from scipy import sparse

from .._progress import progress
from .._sparse import as_csr, normalize_rows, row_sums, scale_rows
from .._threads import blocks, thread_map
from .neighbors import NeighborIndex, Neighbors

DIFFUSION = 0.9
_ENTRIES_PER_ROW = 64
# Paths of two steps are left out where they weigh under this share of the row's best single step.
# T nears I as the cells grow in number, so that is nearly all of them in a large graph.
_NEGLIGIBLE = 1e-3
# An edge is noise if diffusion leaves it under this share of the cell's typical edge.
_WEAK_SHARE = 0.05


def kept_per_row(n_cells: int) -> int:
    return max(1, min(20, n_cells // 10))


def transition_factors(kept: sparse.csr_matrix) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Two matrices whose product is the doubly stochastic T, from each row's kept similarities."""
    weights = as_csr((kept + kept.T) * 0.5)
    weights = as_csr(weights + sparse.diags(1 + row_sums(abs(weights))))
    steps = scale_rows(weights, 1 / row_sums(abs(weights)))
    back = as_csr(steps.T)
    return steps, scale_rows(back, 1 / row_sums(abs(back)))


def enhanced_weights(index: NeighborIndex, k: int) -> tuple[sparse.csr_matrix, Neighbors]:
    """Each cell's strongest entries of E, where C holds cosines; and its ``k`` largest of C."""
    similarity_sums = _similarity_sums(index.points[np.argsort(index.order)])
    n_kept = kept_per_row(len(similarity_sums))
    nearest, largest = index.among_own(max(k, n_kept), 0.5 / similarity_sums)
    nearest, largest = nearest.first(k), largest.first(n_kept)
    kept = largest.matrix(np.maximum(largest.similarities, 0))
    transition = _pruned_product(*transition_factors(kept))
    cube = _pruned_product(_pruned_product(transition, transition), transition)

    # T is close to I, so the series in a T^3 is slow. With the diagonal moved to the other
    # side, the inverse is (I + M)(I + M^2)(I + M^4)... over that diagonal, and M is small.
    diagonal = 1 - DIFFUSION * cube.diagonal()
    step = scale_rows(_off_diagonal(cube), DIFFUSION / diagonal)
    identity = sparse.identity(len(diagonal), np.float32, "csr")
    series = as_csr(identity + step)
    for _ in range(2):
        if row_sums(step).mean() < 0.2:
            break
        step = _pruned_product(step, step)
        series = _pruned_product(series, as_csr(identity + step))
    diffused = _pruned_product(series, scale_rows(transition, (1 - DIFFUSION) / diagonal))

    # Row i of D less its diagonal sums to 1 - D[i, i], but for what was pruned.
    enhanced = scale_rows(normalize_rows(_off_diagonal(diffused)), similarity_sums)
    return as_csr((enhanced + enhanced.T) * 0.5), nearest


def enhanced_neighbors(index: NeighborIndex, k: int) -> Neighbors:
    """The ``k`` most similar cells, passing over those that diffusion does not support."""
    enhanced, candidates = enhanced_weights(index, k + 10)
    n, width = candidates.indices.shape
    cells = np.repeat(np.arange(n), width)
    support = np.asarray(enhanced[cells, candidates.indices.ravel()]).reshape(n, width)
    weak = support < _WEAK_SHARE * np.median(support[:, :k], axis=1, keepdims=True)
    return candidates.pick(np.sort(np.argsort(weak, axis=1, kind="stable")[:, :k], axis=1))


def _similarity_sums(points: np.ndarray) -> np.ndarray:
    """Estimated from a bounded sample of the cells."""
    sample = points[np.random.default_rng(0).permutation(len(points))[:1024]]
    means = thread_map(
        lambda rows: np.abs(points[rows] @ sample.T).mean(axis=1), blocks(len(points), 512)
    )
    return np.maximum(np.concatenate(list(means)), 1e-6) * len(points)


def _off_diagonal(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    return as_csr(matrix - sparse.diags(matrix.diagonal()))


def _pruned_product(left: sparse.csr_matrix, right: sparse.csr_matrix) -> sparse.csr_matrix:
    """The largest entries in each row of the product of two non-negative matrices."""
    n = left.shape[0]
    columns = np.zeros((n, _ENTRIES_PER_ROW), np.int32)
    values = np.zeros((n, _ENTRIES_PER_ROW), np.float32)
    extremes = _diagonal_and_largest_other(right.indptr, right.indices, right.data)

    def fill(rows: slice) -> None:
        _multiply(
            rows.start,
            (left.indptr[rows.start : rows.stop + 1], left.indices, left.data),
            (right.indptr, right.indices, right.data),
            extremes,
            columns[rows],
            values[rows],
        )

    parts = blocks(n, max(1024, n // 64))
    list(progress(thread_map(fill, parts), "enhancing the graph", len(parts)))
    pruned = Neighbors(columns, values).matrix(values)
    pruned.eliminate_zeros()
    return pruned


@njit(cache=True, nogil=True)
def _diagonal_and_largest_other(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray
) -> np.ndarray:
    extremes = np.zeros((len(indptr) - 1, 2), np.float32)
    for row in range(len(extremes)):
        for entry in range(indptr[row], indptr[row + 1]):
            kind = int(indices[entry] != row)
            extremes[row, kind] = max(extremes[row, kind], data[entry])
    return extremes


@njit(cache=True, nogil=True)
def _multiply(
    first_row: int,
    left: tuple[np.ndarray, ...],
    right: tuple[np.ndarray, ...],
    extremes: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    (left_ptr, left_index, left_data), (right_ptr, right_index, right_data) = left, right
    n, limit = len(right_ptr) - 1, columns.shape[1]
    sums, touched = np.zeros(n, np.float32), np.empty(n + 1, np.uint32)
    found = np.empty(n, np.float32)
    for row in range(len(columns)):
        count, best_step = 0, 0.0
        for entry in range(left_ptr[row], left_ptr[row + 1]):
            if left_index[entry] != first_row + row:
                best_step = max(best_step, left_data[entry] * extremes[left_index[entry], 0])
        for entry in range(left_ptr[row], left_ptr[row + 1]):
            middle, factor = left_index[entry], left_data[entry]
            if factor * extremes[middle, 1] < _NEGLIGIBLE * best_step:
                touched[count] = middle
                count += sums[middle] == 0
                sums[middle] += factor * extremes[middle, 0] + np.float32(1e-30)
                continue
            for other in range(np.uint32(right_ptr[middle]), np.uint32(right_ptr[middle + 1])):
                column = np.uint32(right_index[other])
                touched[np.uint32(count)] = column
                count += sums[column] == 0
                sums[column] += factor * right_data[other] + np.float32(1e-30)
        for place in range(count):
            found[place] = sums[touched[place]]
            sums[touched[place]] = 0
        # Bisect the exponent of a bar that at most ``limit`` entries pass. Counting vectorises.
        low, high = np.float32(-100), np.float32(1)
        for _ in range(14 if count > limit else 0):
            middle_bar, passing = (low + high) / np.float32(2), 0
            bar = np.float32(2) ** middle_bar
            for place in range(count):
                passing += found[place] > bar
            low, high = (middle_bar, high) if passing > limit else (low, middle_bar)
        bar, kept = np.float32(2) ** high if count > limit else np.float32(0), 0
        for place in range(count):
            if found[place] > bar:
                columns[row, kept], values[row, kept] = touched[place], found[place]
                kept += 1
