"""The community search and the components, each against a library."""

import igraph
import numpy as np
import pytest
from helpers import ari
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse

from scx._expression.components import distances_from, fit_projection
from scx._graph.communities import find_communities
from scx._sparse import as_csr

seeds = st.integers(0, 1000)


def blocks_graph(rng, inside, between, n_nodes=120):
    blocks = rng.integers(5, size=n_nodes)
    linked = rng.random((n_nodes, n_nodes)) < np.where(blocks[:, None] == blocks, inside, between)
    weights = np.triu(linked * rng.uniform(0.2, 1, linked.shape), 1)
    return blocks, as_csr(weights + weights.T)


@given(seeds, st.sampled_from([0.5, 1.0, 3.0]))
def test_communities_are_a_local_optimum_and_as_good_as_igraphs(seed, resolution):
    rng = np.random.default_rng(seed)
    matrix = blocks_graph(rng, 0.3, 0.03)[1]
    graph = igraph.Graph.Weighted_Adjacency(matrix.toarray().tolist(), "undirected")

    def modularity(labels):
        return graph.modularity(labels, "weight", resolution)

    labels = find_communities(matrix, resolution, rng)
    found, count = modularity(labels), labels.max() + 1
    peer = graph.community_fastgreedy("weight")
    theirs = max(modularity(peer.as_clustering(n).membership) for n in range(5, 30))
    assert found >= theirs - 0.01
    for first in range(count):
        for second in range(first):
            assert modularity(np.where(labels == first, second, labels)) <= found + 1e-6


@given(seeds)
def test_planted_communities_are_found(seed):
    rng = np.random.default_rng(seed)
    blocks, matrix = blocks_graph(rng, 0.7, 0.01)
    assert ari(find_communities(matrix, 1, rng), blocks) == 1
    assert find_communities(matrix, 1, rng, at_least=20).max() >= 19


@given(seeds, st.booleans())
def test_components_match_an_svd(seed, equal_cells):
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(size=(200, 4)) * [1, 0.8, 0.6, 0.4] @ rng.normal(size=(4, 150)) / 2)
    dense, weights = np.log1p(rng.poisson(rates)), rng.uniform(0.5, 2, 150)
    centred = (dense - dense.mean(axis=0)) * weights
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    values = as_csr(sparse.csr_matrix(dense))
    assert distances_from(values, dense.mean(axis=0), weights) == pytest.approx(
        lengths.ravel() ** 2, rel=1e-4
    )

    axes = linalg.svd(centred / lengths if equal_cells else centred)[2][:4].T
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(4)])
    # The default stops early for speed, so it is held to the variance that it keeps.
    quick = fit_projection(values, weights, 4, equal_cells=equal_cells)(values)
    assert np.linalg.norm(quick) == pytest.approx(np.linalg.norm(centred @ axes), rel=0.002)
    converged = fit_projection(values, weights, 4, equal_cells=equal_cells, iterations=20)(values)
    np.testing.assert_allclose(converged, centred @ axes, atol=0.01)
