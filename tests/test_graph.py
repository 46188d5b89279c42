import tracemalloc

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from helpers import contents, on_graph, real
from hypothesis import given
from hypothesis import strategies as st

import scx
from scx._graph import dense_enhancement, neighbors
from scx._graph.enhancement import enhanced_neighbors, enhanced_weights
from scx._graph.neighbors import NeighborIndex
from scx._graph.weights import fuzzy_graph


def cosines(points):
    similarities = neighbors.unit_rows(points) @ neighbors.unit_rows(points).T
    np.fill_diagonal(similarities, 0)
    return similarities


def strongest(matrix, k=15):
    return np.argsort(-matrix, axis=1)[:, :k]


def shared(first, second):
    return (
        np.mean([len(set(a) & set(b)) for a, b in zip(first, second, strict=True)]) / first.shape[1]
    )


def blobs(n_cells, n_types=20):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_types, 20))[rng.integers(n_types, size=n_cells)] + 0.6 * rng.normal(
        size=(n_cells, 20)
    )


def test_the_dense_oracle_follows_the_equations():
    c = cosines(blobs(120, 3)).astype(float)
    w = c / np.abs(c).sum(axis=1, keepdims=True)
    w = (w + w.T) / 2
    w = np.where(np.abs(w) >= np.sort(np.abs(w), axis=1)[:, [-12]], w, 0)
    w = (w + w.T) / 2
    w += np.diag(1 + np.abs(w).sum(axis=1))
    p = w / np.abs(w).sum(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(p / np.abs(p).sum(axis=0) @ p.T)
    d = vectors * (0.1 * values / (1 - 0.9 * values**3)) @ vectors.T
    e = np.maximum(
        d / (1 - d.diagonal()[:, None]) * (1 - np.eye(120)) * np.abs(c).sum(axis=1, keepdims=True),
        0,
    )
    np.testing.assert_allclose(dense_enhancement.enhance(c), (e + e.T) / 2, atol=1e-3)


@pytest.mark.parametrize("data", ["simulated", "pbmc3k"])
def test_sparse_diffusion_agrees_with_the_dense_oracle(data):
    adata = scx.datasets.simulate(2000) if data == "simulated" else real(data)
    scx.pp.ne_graph(adata, enhance=False)
    points = adata.obsm["X_ne"]
    similarities = cosines(points)
    ours = enhanced_weights(NeighborIndex.build(points), 15)[0]
    assert (
        shared(strongest(ours.toarray()), strongest(dense_enhancement.enhance(similarities))) >= 0.9
    )


def test_memory_is_linear_in_the_cells():
    peaks = []
    for n_cells in (300, 2000, 8000):
        tracemalloc.start()
        enhanced_neighbors(NeighborIndex.build(blobs(n_cells)), 15)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 5 * peaks[1]


@given(st.integers(2, 300), st.integers(1, 40))
def test_exact_neighbors_are_the_most_similar(n_cells, k):
    points = blobs(n_cells)
    similarities = cosines(points) - 9 * np.eye(n_cells)
    found = neighbors.find_neighbors(points, k)
    expected = -np.sort(-similarities, axis=1)[:, : min(k, n_cells - 1)]
    np.testing.assert_allclose(
        np.take_along_axis(similarities, found.indices, 1), expected, atol=1e-5
    )


def test_approximate_neighbors_recall_the_exact_ones():
    points = blobs(30_000)
    exact = NeighborIndex.build(points, exact_up_to=np.inf).search(points[:500], 16).indices[:, 1:]
    assert shared(neighbors.find_neighbors(points, 15).indices[:500], exact) >= 0.9


@given(st.integers(0, 1000))
def test_a_few_points_far_from_every_list_find_each_other(seed):
    rng = np.random.default_rng(seed)
    types = np.r_[np.full(15, 12), np.arange(6000) % 12]
    points = np.eye(13)[types] + rng.normal(0, 0.08, (len(types), 13))
    found = NeighborIndex.build(points, exact_up_to=0, recall=0.98).among_own(10)[0]
    assert (found.indices[:15] < 15).mean() > 0.95


@given(st.integers(600, 1200), st.integers(1, 400), st.booleans())
def test_lists_give_every_query_its_own_k_neighbors(n_cells, k, repeated):
    points = blobs(n_cells)
    points[: n_cells // 2 * repeated] = points[0]
    index = NeighborIndex.build(points, most_probes=1, exact_up_to=0)
    found = index.among_own(k)[0]
    assert all(len({cell, *row}) == k + 1 for cell, row in enumerate(found.indices))
    np.testing.assert_allclose(
        np.take_along_axis(cosines(points), found.indices, 1), found.similarities, atol=1e-5
    )
    np.testing.assert_allclose(
        index.search(points[-5:], k).similarities,
        index.search(points, k).similarities[-5:],
        atol=1e-5,
    )


def test_a_given_embedding_needs_no_expression(cells):
    scx.pp.ne_graph(cells)
    bare = AnnData(obs=cells.obs, obsm={"X_given": cells.obsm["X_ne"]})
    scx.pp.ne_graph(bare, use_rep="X_given")
    assert scx.metrics.edge_purity(bare, "cell_type") > 0.95


def test_weights_are_umaps():
    found = neighbors.find_neighbors(blobs(200), 14)
    beyond = found.similarities[:, :1].astype(float) - found.similarities
    rates = np.geomspace(0.1, 1e4, 4000)
    best = np.abs(np.exp(-beyond[:, :, None] * rates).sum(axis=1) - np.log2(15)).argmin(axis=1)
    directed = found.matrix(np.exp(-beyond * rates[best, None])).toarray()
    np.testing.assert_allclose(
        fuzzy_graph(found).toarray(), directed + directed.T - directed * directed.T, atol=0.01
    )


@pytest.mark.parametrize("flavor", ["scx", "paper"])
def test_slots_and_enhancement(cells, flavor):
    scx.pp.ne_graph(cells, n_neighbors=10, flavor=flavor)
    scx.pp.ne_graph(cells, n_neighbors=10, flavor=flavor, enhance=False, key_added="plain")
    graph = cells.obsp["ne_connectivities"]
    assert abs(graph - graph.T).max() < 1e-6
    assert not graph.diagonal().any()
    assert (cells.obsp["ne_distances"].getnnz(axis=1) == 10).all()
    assert cells.uns["ne"]["params"]["use_rep"] == "X_ne"
    assert scx.metrics.edge_purity(cells, "cell_type") > 0.95
    if flavor == "scx":
        plain = cells.obsp["plain_distances"].indices.reshape(-1, 10)
        assert shared(plain, strongest(cosines(cells.obsm["X_plain"]), 10)) == 1
        assert 0.8 < shared(plain, cells.obsp["ne_distances"].indices.reshape(-1, 10)) < 1


def test_the_papers_mask_passes_over_similar_cells_that_diffusion_rejects():
    similarities = cosines(blobs(200, 4))
    far = similarities[0].argmin()
    similarities[0, far] = similarities[far, 0] = 1
    enhanced = dense_enhancement.enhance(cosines(blobs(200, 4)))
    assert far in dense_enhancement.masked_neighbors(similarities, None, 5).indices[0]
    assert far not in dense_enhancement.masked_neighbors(similarities, enhanced, 5).indices[0]


@pytest.mark.parametrize("key", ["ne", "sccfib", "igclaps"])
def test_scanpy_accepts_the_graphs(fitted, key, messages):
    scx.pp.ne_graph(fitted)
    before = contents(fitted.obsp)
    sc.tl.umap(fitted, **on_graph(key), maxiter=200)
    sc.tl.leiden(fitted, 2, **on_graph(key), flavor="igraph", n_iterations=2)
    sc.tl.paga(fitted, "leiden", **on_graph(key))
    assert (fitted.obs.groupby("leiden", observed=True)["cell_type"].nunique() == 1).all()
    assert np.isfinite(fitted.obsm["X_umap"]).all()
    assert fitted.uns["paga"]["connectivities"].nnz
    assert "X_pca" not in fitted.obsm
    assert contents(fitted.obsp) == before
    assert not messages


def test_iqr_outliers(cells):
    counts = np.random.default_rng(0).poisson(3, cells.shape).astype("f4")
    counts[:, 5] *= 30
    counts[7] *= 20
    counts[8] = 0
    cells.X = counts
    scx.pp.iqr_outliers(cells, factor=6)
    scx.pp.iqr_outliers(cells, axis="obs", factor=6)
    assert np.flatnonzero(cells.var["iqr_outlier"]).tolist() == [5]
    assert np.flatnonzero(cells.obs["iqr_outlier"]).tolist() == [7, 8]
