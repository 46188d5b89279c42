from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._anndata import arguments
from .._anndata.entry import public
from .._progress import progress
from .._threads import blocks, thread_budget, thread_map
from ._counts import draw_counts
from ._profiles import observed_population, planted_population

_VALUES_PER_TASK = 1_000_000


@public
def simulate(
    n_cells: int = 2000,
    n_genes: int = 2000,
    n_types: int | Sequence[float] = 5,
    *,
    n_markers: int = 30,
    fold_change: float = 8.0,
    depth: float = 2000.0,
    depth_spread: float = 0.4,
    dispersion: float = 0.3,
    trajectory: bool = False,
    n_batches: int = 1,
    batch_effect: float = 0.4,
    like: AnnData | None = None,
    groupby: str = "cell_type",
    rng: arguments.Seed = 0,
    n_jobs: int | None = None,
) -> AnnData:
    """Draw negative binomial counts for cells of known types.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the result.
    n_types
        A number of types, whose sizes then fall as 1, 1/2, 1/3, ...; or each type's share.
    n_markers, fold_change
        Each type expresses this many genes of its own this many times more.
    depth, depth_spread
        The median total of a cell, and the standard deviation of its logarithm.
    dispersion
        The typical squared coefficient of variation beyond Poisson noise. It varies by gene.
    trajectory
        Spread the cells along a path through the types instead.
    n_batches, batch_effect
        Each batch scales each gene by a factor whose logarithm has this standard deviation.
    like, groupby
        Draw around these labelled cells instead, with their genes and their types' shares.

    Returns
    -------
    Counts in `X`, with `obs["cell_type"]`, `obs["batch"]`, `obs["time"]` for a trajectory, and
    `var["marker_of"]` for planted markers.

    Examples
    --------
    >>> scx.datasets.simulate(300, n_types=3).obs["cell_type"].value_counts().tolist()
    [164, 81, 55]
    """
    for name, count in {"n_cells": n_cells, "n_genes": n_genes, "n_batches": n_batches}.items():
        arguments.whole_number(name, count, 1)
    for name, size in {
        "fold_change": fold_change,
        "depth": depth,
        "dispersion": dispersion,
    }.items():
        arguments.number(name, size, "(0, inf)")
    generator = np.random.default_rng(arguments.resolve_seed(rng))
    with thread_budget(n_jobs):
        population = (
            planted_population(n_types, n_genes, n_markers, fold_change, generator)
            if like is None
            else observed_population(like, groupby)
        )
        types, shares, var = population.types, population.shares, population.var
        bounds = np.rint(np.cumsum(shares) / shares.sum() * n_cells)
        time = generator.permutation(np.searchsorted(bounds, np.arange(n_cells), "right"))
        if trajectory:
            time = generator.uniform(0, len(types) - 1, n_cells)
        batch = generator.permutation(n_cells) % n_batches
        effects = generator.lognormal(0, batch_effect, (n_batches, len(var)))
        totals = depth * generator.lognormal(0, depth_spread, (n_cells, 1))
        shapes = 1 / (dispersion * generator.lognormal(0, 0.5, len(var)))

        def draw(task: tuple[slice, np.random.Generator]) -> sparse.csr_matrix:
            cells, own = task
            means = population.means(time[cells], own)
            if n_batches > 1:
                means *= effects[batch[cells]]
            means *= (totals[cells] / means.sum(axis=1, keepdims=True)).astype(np.float32)
            return draw_counts(means, shapes.astype(np.float32), own)

        parts = blocks(n_cells, max(1, _VALUES_PER_TASK // len(var)))
        chunks = thread_map(draw, zip(parts, generator.spawn(len(parts)), strict=True))
        counts = sparse.vstack(list(progress(chunks, "simulating", len(parts))), format="csr")

    obs = pd.DataFrame(index=[f"cell{index}" for index in range(n_cells)])
    obs["cell_type"] = pd.Categorical.from_codes(np.rint(time).astype(int), types)
    obs["batch"] = pd.Categorical.from_codes(
        batch, [f"batch {index}" for index in range(n_batches)]
    )
    if trajectory:
        obs["time"] = time
    return AnnData(counts, obs=obs, var=var)
