"""IGCLAPS: each loss against its equation, the sampler, and the options."""

import math

import numpy as np
import pytest
import torch
from helpers import ari, contents
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import scx
from scx._expression.components import fit_projection
from scx._graph.neighbors import find_neighbors
from scx._igclaps.losses import cluster_loss, contrastive_loss
from scx._igclaps.masking import MaskedComponents, MaskedGenes, MaskedSparseGenes
from scx._igclaps.network import Network
from scx._igclaps.recipe import RECIPES, Architecture
from scx._igclaps.sampling import Sampler, adaptive_positives, smooth
from scx._igclaps.training import Trainer
from scx._sparse import as_csr

cases = st.tuples(st.integers(0, 1000), st.sampled_from([0.2, 0.5, 1.0]))


def cosine(u, v):
    return u @ v / np.linalg.norm(u) / np.linalg.norm(v)


def written_out(z1, z2, positives, tau):
    def e(u, v):
        return math.exp(cosine(u, v) / tau)

    terms = []
    for own, other in ((z1, z2), (z2, z1)):
        for i, z in enumerate(own):
            above = e(z, other[i]) + sum(
                e(z, own[j]) + e(z, other[j]) for j in np.flatnonzero(positives[i])
            )
            below = sum(e(z, own[k]) * (k != i) + e(z, other[k]) for k in range(len(own)))
            terms.append(-math.log(above / below))
    return np.mean(terms)


def edges(rng, n):
    return (rng.random((n, n)) < 0.3) * (1 - np.eye(n))


@given(cases)
def test_instance_loss(case):
    rng = np.random.default_rng(case[0])
    arrays = (*rng.normal(size=(2, 12, 5)), edges(rng, 12))
    assert contrastive_loss(*map(torch.tensor, arrays), case[1]).item() == pytest.approx(
        written_out(*arrays, case[1])
    )


@given(cases)
def test_cluster_loss(case):
    y1, y2 = np.random.default_rng(case[0]).dirichlet(np.ones(4), (2, 15))
    contrast = written_out(y1.T, y2.T, np.zeros((4, 4)), case[1])
    means = [y.mean(axis=0) for y in (y1, y2)]

    def loss(sizes, floor=0):
        return cluster_loss(*map(torch.tensor, (y1, y2, sizes)), case[1], 1, floor).item()

    entropies = sum(-(mean @ np.log(mean)) for mean in means)
    assert loss(np.full(4, 0.25)) == pytest.approx(contrast + math.log(4) - entropies)
    floored = sum(mean @ np.log(mean + 0.01) for mean in means)
    assert loss(np.full(4, 0.25), 0.01) == pytest.approx(contrast + math.log(4) + floored)
    sizes = np.array([0.7, 0.1, 0.1, 0.1])
    assert loss(sizes) == pytest.approx(
        contrast - math.log(4) + sum(mean @ np.log(mean / sizes) for mean in means)
    )


@given(cases)
def test_adaptive_sampling_keeps_edges_with_like_soft_labels(case):
    rng = np.random.default_rng(case[0])
    adjacency, y = edges(rng, 12), rng.dirichlet(np.full(6, 0.1), 12)
    g = (adjacency + np.eye(12)) @ y
    expected = [
        [adjacency[i, j] and cosine(g[i], g[j]) >= 0.7 for j in range(12)] for i in range(12)
    ]
    soft_labels = smooth(torch.tensor(y), torch.tensor(adjacency))
    np.testing.assert_array_equal(
        adaptive_positives(torch.tensor(adjacency), soft_labels, 0.7), expected
    )


def test_sampler_follows_the_graph():
    rng = np.random.default_rng(0)
    graph = edges(rng, 30)
    graph[4] = 0
    sampler, batch = (
        Sampler(as_csr(graph), rng.normal(size=(30, 3)), torch.device("cpu")),
        np.array([9, 4, 20, 1, 7]),
    )
    np.testing.assert_array_equal(sampler.edges_within(torch.tensor(batch)), graph[batch][:, batch])
    for cell, drawn in zip(
        batch, sampler.neighbors(torch.tensor(batch), 500).tolist(), strict=True
    ):
        assert set(drawn) == (set(np.flatnonzero(graph[cell])) or {cell})


@pytest.mark.parametrize("kind", [MaskedGenes, MaskedSparseGenes, MaskedComponents])
def test_masking_is_dropout_before_the_exported_layer(kind):
    rng = np.random.default_rng(0)
    values, context = (
        as_csr(sparse.random(40, 30, 0.4, rng=rng)),
        rng.normal(size=(40, 4)).astype("f4"),
    )

    def layer(rate):
        if kind is not MaskedComponents:
            return kind(values, context, Architecture(n_encoders=2), rate)
        projection = fit_projection(values, np.ones(30), 4)
        return MaskedComponents(values, context, projection, Architecture(n_encoders=2), rate, rng)

    for rate, draws, tolerance in ((0, 1, 1e-5), (0.5, 300, 0.15)):
        masked = layer(rate)
        exact = (masked.export().of_genes(values) + masked.export().of_context(context))[:, 1]
        views = np.stack([masked(torch.arange(40), 1).detach().numpy() for _ in range(draws)])
        assert np.abs(views.mean(axis=0) - exact).mean() < tolerance
    assert views.std(axis=0).mean() > 0.05


def test_history_and_monitor(clustered, cells):
    history = clustered.uns["igclaps"]["history"]
    assert list(history) == ["loss", "instance_loss", "cluster_loss", "ari", "ppv", "npv"]
    np.testing.assert_allclose(
        history["loss"], history[["instance_loss", "cluster_loss"]].mean(axis=1), atol=1e-5
    )
    assert history["loss"].iloc[-5:].mean() < history["loss"].iloc[0]
    assert history[["ari", "ppv"]].iloc[-1].min() > 0.95
    scx.tl.igclaps(cells, epochs=60)
    np.testing.assert_array_equal(cells.obsm["X_igclaps"], clustered.obsm["X_igclaps"])


def test_the_papers_flavor_learns_from_a_random_start():
    adata = scx.datasets.simulate(300, 400, [1, 1, 1], fold_change=50, depth=150)
    scx.tl.igclaps(adata, 3, flavor="paper", epochs=0)
    assert ari(adata.obs["igclaps"], adata.obs["cell_type"]) < 0.3
    scx.tl.igclaps(adata, 3, flavor="paper", epochs=40)
    assert ari(adata.obs["igclaps"], adata.obs["cell_type"]) > 0.9
    assert adata.obsm["igclaps_context"].shape == (300, 20)
    assert adata.uns["igclaps"]["params"]["n_neighbors"] == 75


def test_training_finds_the_types_inside_a_cluster():
    """The start has two clusters for thirteen types, so only the contrast can tell those apart."""
    adata = scx.datasets.simulate(600, 600, 13, n_markers=20, depth=900, rng=2)
    types, purities = adata.obs["cell_type"].cat.codes.to_numpy(), []
    for epochs in (0, None):
        scx.tl.igclaps(adata, 2, epochs=epochs)
        nearest = find_neighbors(adata.obsm["X_igclaps"], 15).indices
        purities.append(np.mean(types[nearest] == types[:, None]))
    assert purities[0] < 0.9 < 0.99 < purities[1]


def test_training_orders_the_cells_of_a_trajectory():
    adata = scx.datasets.simulate(600, 600, 3, trajectory=True)
    time, gaps = adata.obs["time"].to_numpy(), []
    for epochs in (0, None):
        scx.tl.igclaps(adata, 2, epochs=epochs)
        nearest = find_neighbors(adata.obsm["X_igclaps"], 15).indices
        gaps.append(np.abs(time[nearest] - time[:, None]).mean())
    assert gaps[1] < 0.08 < 0.1 < gaps[0]


def test_ablations_change_the_training(cells):
    options = {"flavor": "paper", "epochs": 2, "copy": True}
    ablations = [{}, {"neighbor_positives": False}, {"cluster_head": False}]
    results = [scx.tl.igclaps(cells, 4, **options)]
    results += [
        scx.tl.igclaps(cells, 4, adaptive_sampling=False, **options, **more) for more in ablations
    ]
    histories = [result.uns["igclaps"]["history"] for result in results]
    assert len({contents(history) for history in histories}) == 4
    assert histories[2]["instance_loss"][0] > histories[1]["instance_loss"][0]
    assert not histories[3]["cluster_loss"].any()
    assert results[3].obs["igclaps"].nunique() == 4


def test_silhouette_chooses_among_counts(cells):
    scx.tl.igclaps(cells, [2, 4, 8], epochs=30)
    assert cells.obs["igclaps"].nunique() == 4
    assert cells.uns["igclaps"]["silhouettes"]["silhouette"].argmax() == 1


def test_progress_is_shown(cells, capsys, monkeypatch):
    monkeypatch.setattr("scx._progress._QUIET_SECONDS", 0)
    scx.tl.igclaps(cells, epochs=2)
    assert "IGCLAPS" in capsys.readouterr().err


@pytest.mark.parametrize("flavor", RECIPES)
def test_a_training_step_never_reads_from_the_device(flavor):
    """Tensors on the meta device hold no values, so whatever would wait for a GPU fails here."""
    rng, recipe, device = np.random.default_rng(0), RECIPES[flavor], torch.device("meta")
    values, context, shape = (
        as_csr(rng.random((40, 30))),
        np.ones((40, 4), "f4"),
        recipe.architecture,
    )
    if recipe.train_gene_weights:
        layer, start = MaskedGenes(values, context, shape, 0.5), None
    else:
        projection = fit_projection(values, np.ones(30), 4)
        layer = MaskedComponents(values, context, projection, shape, 0.5, rng)
        start = torch.zeros(40, dtype=torch.int64, device=device)
    sampler, network = Sampler(as_csr(edges(rng, 40)), context, device), Network(shape, 3)
    trainer = Trainer(recipe, layer.to(device), network.to(device), sampler, start, None)
    for cells in trainer._batches(2, 20):
        trainer._loss(cells)[0].backward()
    assert all(weights.grad.is_meta for weights in layer.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("flavor", ["scx", "paper"])
def test_on_a_gpu(cells, flavor):
    state = torch.cuda.get_rng_state()
    scx.tl.igclaps(cells, 4, flavor=flavor, epochs=30, device="cuda")
    assert ari(cells.obs["igclaps"], cells.obs["cell_type"]) > 0.5
    assert torch.equal(state, torch.cuda.get_rng_state())
    scores = [
        scx.tl.integrated_gradients(cells, device=device, copy=True).uns["integrated_gradients"][
            "scores"
        ]["0"]
        for device in ("cuda", "cpu")
    ]
    np.testing.assert_allclose(*scores, atol=0.01)
