"""A partition's sufficient statistics, one draw/merge run, and restarts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from threading import Event

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from .._progress import progress
from .._sparse import group_sums, side_by_side
from .._threads import blocks, thread_map
from . import kernel

MAX_PASSES = 100
_CELLS_PER_CALL, _CELLS_PER_TASK = 2048, 256


def f(u: np.ndarray) -> np.ndarray:
    """u log u. Running sums can end a rounding error below zero."""
    u = np.maximum(u, 0)
    return xlogy(u, u)


def join_views(
    genes: sparse.csr_matrix, graph: sparse.csr_matrix, alpha: float
) -> sparse.csr_matrix:
    """Rows of alpha p(gene | cell) beside (1 - alpha) p(neighbour | cell)."""
    return side_by_side(genes, graph, (alpha, 1 - alpha))


@dataclass
class Totals:
    """Each cluster's size n_t, and its sum S over the rows of its cells."""

    sizes: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, joint: sparse.csr_matrix, labels: np.ndarray, n_clusters: int) -> Totals:
        return cls(np.bincount(labels, minlength=n_clusters), group_sums(joint, labels, n_clusters))

    @cached_property
    def lanes(self) -> np.ndarray:
        """``sums`` as the kernel reads them: blocks by columns by eight clusters."""
        padded = np.pad(self.sums.astype(np.float32), ((0, -len(self.sums) % kernel.LANES), (0, 0)))
        return np.ascontiguousarray(
            padded.reshape(-1, kernel.LANES, padded.shape[1]).transpose(0, 2, 1)
        )

    def objective(self, beta: float) -> float:
        """L in nats: the weighted information of the views, less H(T) / beta."""
        n = self.sizes.sum()
        entropy = np.log(n) - f(self.sizes).sum() / n
        information = (f(self.sums).sum() - f(self.sums.sum(axis=0)).sum()) / n + entropy
        return float(information - entropy / beta)

    def gains(self, joint: sparse.csr_matrix, beta: float) -> np.ndarray:
        """Rows by clusters, for rows that are not counted in these totals."""
        rest = (1 - 1 / beta, self.sizes.astype(np.int64), self.lanes)
        return kernel.score_cells(joint.indptr, joint.indices, joint.data, *rest)


@dataclass
class Run:
    labels: np.ndarray
    totals: Totals
    passes: int = 0


def sweeps(
    joint: sparse.csr_matrix,
    run: Run,
    beta: float,
    tolerance: float,
    rng: np.random.Generator,
    movable: np.ndarray | None = None,
) -> Iterator[None]:
    """Improve ``run`` in place, pausing often, until a pass moves ``tolerance`` of the cells.

    Between full passes, only the cells nearest to a tie are visited, until they settle. From
    a good start few cells move, so a pass over ``movable`` cells first finds those, on threads.
    They can then join only the clusters of their neighbours in the graph view.
    """
    n = len(run.labels)
    moves, margins = n, np.full(n, np.inf)
    n_genes = -1 if movable is None else joint.shape[1] - n
    state = (run.labels, run.totals.sizes, run.totals.sums, run.totals.lanes, margins)

    def step(cells: np.ndarray, may_move: bool) -> int:
        arrays = joint.indptr, joint.indices, joint.data
        return kernel.draw_and_merge(*arrays, cells, 1 - 1 / beta, *state, n_genes, may_move)

    def visit(cells: np.ndarray) -> Iterator[None]:
        nonlocal moves
        moves = 0
        for part in blocks(len(cells), _CELLS_PER_CALL):
            moves += step(cells[part], True)
            yield

    settled = False
    while not settled and run.passes < MAX_PASSES:
        cells = rng.permutation(n)
        if movable is not None:
            parts = [movable[part] for part in blocks(len(movable), _CELLS_PER_TASK)]
            list(thread_map(partial(step, may_move=False), parts))
            cells = cells[margins[cells] < 0]
        yield from visit(cells)
        run.passes += 1
        settled = moves <= tolerance * n
        while 0 < moves < n / 4:
            yield from visit(np.argsort(margins)[: max(3 * moves, n // 30)])


def best_run(
    joint: sparse.csr_matrix,
    starts: Sequence[np.ndarray],
    beta: float,
    tolerance: float,
    rng: np.random.Generator,
    movable: np.ndarray | None = None,
) -> Run:
    """Run from each start, on threads, and keep the highest objective."""
    abandoned = Event()

    def run_from(task: tuple[np.ndarray, np.random.Generator]) -> Run:
        start, generator = task
        run = Run(start.astype(np.int64), Totals.of(joint, start, start.max() + 1))
        for _ in sweeps(joint, run, beta, tolerance, generator, movable):
            if abandoned.is_set():
                break
        return run

    def better(first: Run, second: Run) -> Run:
        return max(first, second, key=lambda run: run.totals.objective(beta))

    runs = thread_map(run_from, zip(starts, rng.spawn(len(starts)), strict=True))
    try:
        return reduce(better, progress(runs, "scCFIB", len(starts)))
    finally:
        abandoned.set()
