"""Simulated cells with known labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ._anndata import arguments
from ._anndata.inputs import read_labels
from ._anndata.source import read_source
from ._expression.summaries import linear_profiles
from ._progress import progress
from ._sparse import as_csr
from ._threads import blocks, thread_budget, thread_map

__all__ = ["simulate"]

_CELLS_PER_TASK = 512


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
        Take the genes, the types' profiles and their shares from these labelled cells instead.
    rng, n_jobs
        See :doc:`/options`.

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
        if like is None:
            shares = _shares(n_types)
            types = [f"type {index}" for index in range(len(shares))]
            profiles, var = _planted_profiles(types, n_genes, n_markers, fold_change, generator)
        else:
            types, shares, profiles, var = _observed_profiles(like, groupby)

        bounds = np.rint(np.cumsum(shares) / shares.sum() * n_cells)
        time = generator.permutation(np.searchsorted(bounds, np.arange(n_cells), "right")).astype(
            float
        )
        if trajectory:
            time = generator.uniform(0, len(types) - 1, n_cells)
        batch = generator.permutation(n_cells) % n_batches
        effects = generator.lognormal(0, batch_effect * (n_batches > 1), (n_batches, len(var)))
        totals = depth * generator.lognormal(0, depth_spread, (n_cells, 1))
        shape = 1 / (dispersion * generator.lognormal(0, 0.5, len(var)))

        def draw(task: tuple[slice, np.random.Generator]) -> sparse.csr_matrix:
            cells, own = task
            along = time[cells, None] % 1
            before, after = (
                profiles[step(time[cells]).astype(int)] for step in (np.floor, np.ceil)
            )
            means = ((1 - along) * before + along * after) * effects[batch[cells]]
            means *= totals[cells] / means.sum(axis=1, keepdims=True)
            return as_csr(own.negative_binomial(shape, shape / (shape + means)))

        parts = blocks(n_cells, _CELLS_PER_TASK)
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


def _shares(n_types: int | Sequence[float]) -> np.ndarray:
    if isinstance(n_types, int | np.integer):
        arguments.whole_number("n_types", n_types, 1)
        return 1 / np.arange(1, n_types + 1)
    for share in n_types:
        arguments.number("a share in n_types", share, "(0, inf)")
    return np.array(n_types, float)


def _planted_profiles(
    types: list[str], n_genes: int, n_markers: int, fold_change: float, rng: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame]:
    arguments.whole_number("n_markers", n_markers, 0, n_genes // len(types), ", to fit in n_genes")
    base = rng.lognormal(0, 1.5, n_genes)
    owner = np.full(n_genes, -1)
    owner[: n_markers * len(types)] = np.repeat(np.arange(len(types)), n_markers)
    owner = rng.permutation(owner)
    # Markers start at a middling level, so that none is too faint to see.
    base[owner >= 0] = rng.lognormal(0.5, 0.5, (owner >= 0).sum())
    profiles = base * np.where(owner == np.arange(len(types))[:, None], fold_change, 1)
    var = pd.DataFrame(index=[f"gene{index}" for index in range(n_genes)])
    var["marker_of"] = pd.Categorical.from_codes(owner, types)
    return profiles, var


def _observed_profiles(
    like: AnnData, groupby: str
) -> tuple[list[str], np.ndarray, np.ndarray, pd.DataFrame]:
    labels = read_labels(like, groupby)
    source = read_source(like, np.flatnonzero(labels.codes >= 0))
    labels = labels[source.expression.rows].remove_unused_categories()
    profiles = linear_profiles(source.expression, labels.codes)
    return list(labels.categories), np.bincount(labels.codes), profiles, source.var[[]].copy()
