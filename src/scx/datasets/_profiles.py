"""The mean expression that simulated cells are drawn around."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._anndata import arguments
from .._anndata.inputs import FitOptions, read_fit_data
from .._anndata.labels import read_labels
from .._embedding.cells import embed_cells
from .._embedding.recipe import EmbeddingRecipe
from .._expression.matrix import linear
from .._expression.summaries import linear_profiles
from .._graph.weights import with_self_loops
from .._sparse import normalize_rows, with_values


@dataclass(frozen=True)
class Population:
    types: list[str]
    shares: np.ndarray
    #: Types by genes.
    profiles: np.ndarray
    var: pd.DataFrame

    def means(self, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Cells by genes, up to each cell's total. Type ``t`` lies at time ``t``."""
        before = time.astype(int)
        means, along = self.profiles[before], (time - before).astype(np.float32)[:, None]
        if along.any():
            means += along * (self.profiles[np.ceil(time).astype(int)] - means)
        return means


@dataclass(frozen=True)
class ObservedPopulation(Population):
    """Each cell lies halfway between its type's profile and that of a real cell's neighbourhood."""

    codes: np.ndarray
    neighborhoods: sparse.csr_matrix
    cells: sparse.csr_matrix

    def means(self, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means, types = super().means(time, rng), np.rint(time)
        for code in np.intersect1d(types, self.codes):
            around = rng.choice(np.flatnonzero(self.codes == code), (types == code).sum())
            means[types == code] += (self.neighborhoods[around] @ self.cells).toarray()
        return means


def planted_population(
    n_types: int | Sequence[float],
    n_genes: int,
    n_markers: int,
    fold_change: float,
    rng: np.random.Generator,
) -> Population:
    shares = _shares(n_types)
    count = len(shares)
    arguments.whole_number("n_markers", n_markers, 0, n_genes // count, ", to fit in n_genes")
    base = rng.lognormal(0, 1.5, n_genes)
    owner = np.full(n_genes, -1)
    owner[: n_markers * count] = np.repeat(np.arange(count), n_markers)
    owner = rng.permutation(owner)
    # Markers start at a middling level, so that none is too faint to see.
    base[owner >= 0] = rng.lognormal(0.5, 0.5, (owner >= 0).sum())
    profiles = base * np.where(owner == np.arange(count)[:, None], fold_change, 1)
    types = [f"type {index}" for index in range(count)]
    var = pd.DataFrame(index=[f"gene{index}" for index in range(n_genes)])
    var["marker_of"] = pd.Categorical.from_codes(owner, types)
    return Population(types, shares, profiles.astype(np.float32), var)


def observed_population(like: AnnData, groupby: str) -> ObservedPopulation:
    labels = read_labels(like, groupby)
    source, inputs = read_fit_data(like, FitOptions(mask_obs=labels.codes >= 0))
    expression, cells = source.expression, embed_cells(inputs, EmbeddingRecipe(), 15)
    labels = labels[expression.rows].remove_unused_categories()
    codes, edges = labels.codes[cells.sample], cells.edges
    within = np.repeat(codes, np.diff(edges.indptr)) == codes[edges.indices]
    return ObservedPopulation(
        list(labels.categories),
        np.bincount(labels.codes),
        linear_profiles(expression, labels.codes).astype(np.float32),
        source.var[[]].copy(),
        codes,
        normalize_rows(with_self_loops(with_values(edges, within))),
        normalize_rows(linear(expression.of_cells(cells.sample).load())),
    )


def _shares(n_types: int | Sequence[float]) -> np.ndarray:
    if isinstance(n_types, int | np.integer):
        arguments.whole_number("n_types", n_types, 1)
        return 1 / np.arange(1, n_types + 1)
    for share in n_types:
        arguments.number("a share in n_types", share, "(0, inf)")
    return np.array(n_types, float)
