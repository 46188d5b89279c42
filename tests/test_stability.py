"""What the stability score tells apart, in a small study and in a pool drawn from a large one."""

import numpy as np
import pandas as pd
import pytest
from helpers import refused

import scx
from scx._sccfib.fit import SccfibSettings
from scx._stability import _best_matches


def overlap_with_types(adata):
    """Each cluster's Jaccard index with its closest true type."""
    shared = pd.crosstab(adata.obs["sccfib"], adata.obs["cell_type"]).to_numpy()
    return (shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared)).max(axis=1)


@pytest.fixture
def refitted_cells(monkeypatch):
    """The number of cells in each fit, with a pool of 1,500."""
    monkeypatch.setattr("scx._stability.POOL_SIZE", 1500)
    monkeypatch.setattr("scx._stability._POOLED_PER_CLUSTER", 100)
    counts, fit = [], SccfibSettings.fit

    def counted(settings, data, *rest):
        counts.append(data.expression.n_cells)
        return fit(settings, data, *rest)

    monkeypatch.setattr(SccfibSettings, "fit", counted)
    return counts


def test_clear_rare_types_score_high_and_pieces_of_a_type_do_not():
    shares = [0.4, 0.3, 0.2, 0.085, 0.006, 0.004, 0.003, 0.002]
    # Cells are equally deep, as a type's shallowest few would recur in every refit.
    adata = scx.datasets.simulate(5000, n_types=shares, fold_change=20, depth_spread=0)
    scx.tl.sccfib(adata, 10)
    scx.tl.stability(adata)
    scores, overlap = adata.uns["sccfib_stability"]["stability"], overlap_with_types(adata)
    is_rare = adata.obs["sccfib"].value_counts(sort=False).to_numpy() <= 30
    assert (is_rare & (overlap > 0.95)).sum() >= 3
    assert scores[overlap > 0.95].min() > 0.95
    assert scores[overlap < 0.5].max() < 0.6


def test_clusters_that_were_thinned_count_at_their_size():
    # One in ten of the large cluster's cells is in the leaf of the small one.
    shared, leaves = np.array([[90, 10], [0, 100]]), np.eye(2)
    even, thinned = (_best_matches(shared, np.array([n, 100]), leaves) for n in (100, 10_000))
    assert even[1, 1] == pytest.approx((100 / 110 - 55 / 155) / (1 - 55 / 155))
    assert thinned[1, 1] < 0.1


def test_a_pool_bounds_the_refits_and_every_cell_is_still_scored(refitted_cells):
    adata = scx.datasets.simulate(6000, 600, [0.6, 0.3, 0.096, 0.004], n_markers=20, depth=500)
    scx.tl.sccfib(adata)
    refitted_cells.clear()
    scx.tl.stability(adata)
    assert len(refitted_cells) == 3
    assert max(refitted_cells) < 1100
    assert adata.uns["sccfib_stability"]["stability"].min() > 0.9
    assert adata.obs["sccfib_stability"].between(0, 1).all()
    assert adata.obs["sccfib_stability"].mean() > 0.9

    del adata.obsm["X_sccfib"]
    with refused(adata, "X_sccfib.*has been removed"):
        scx.tl.stability(adata)


def test_cells_outside_the_pool_score_low_at_a_border(refitted_cells):
    adata = scx.datasets.simulate(5000, 500, 3, trajectory=True)
    scx.tl.sccfib(adata, 4)
    scx.tl.stability(adata)
    codes, graph = adata.obs["sccfib"].cat.codes.to_numpy(), adata.obsp["sccfib_distances"]
    neighbors = graph.indices.reshape(adata.n_obs, -1)
    at_border = (codes[neighbors] != codes[:, None]).mean(axis=1) >= 0.5
    scores = adata.obs["sccfib_stability"].to_numpy()
    inside = np.bincount(codes, scores * ~at_border) / np.bincount(codes, ~at_border)
    assert max(refitted_cells[1:]) < 1100
    # A cut that refits do not repeat has no border to speak of.
    recurs = adata.uns["sccfib_stability"]["stability"].to_numpy() > 0.6
    assert recurs.sum() >= 2
    assert (scores - inside[codes])[at_border & recurs[codes]].mean() < -0.1
