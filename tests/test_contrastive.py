"""IGCLAPS: each loss against its equation, the sampler, and the options."""

import math
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ari, contents, model_of, real, refused
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch._subclasses import FakeTensorMode
from whole_model import WholeModel

import scx
from scx._anndata.inputs import FitOptions, read_fit_data
from scx._embedding.cells import embed_cells
from scx._graph.neighbors import find_neighbors, unit_rows
from scx._igclaps.attribution import score_stars
from scx._igclaps.gene_weights import FreeWeights, ScaledLoadings
from scx._igclaps.heads import Head, label_by_outputs
from scx._igclaps.losses import cluster_loss, contrastive_loss
from scx._igclaps.masking import MaskedGenes, MaskedSparseGenes
from scx._igclaps.network import GraphTransformer, Network
from scx._igclaps.recipe import RECIPES, Architecture
from scx._igclaps.runtime import map_on
from scx._igclaps.sampling import Sampler, agree, smooth
from scx._igclaps.training import Trainer
from scx._sparse import as_csr
from scx._threads import thread_budget

cases = st.tuples(st.integers(0, 1000), st.sampled_from([0.2, 0.5, 1.0]))


def cosine(u, v):
    return u @ v / np.linalg.norm(u) / np.linalg.norm(v)


def written_out(z1, z2, positives, tau, rows=None):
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
    return np.average(np.reshape(terms, (2, -1)).mean(axis=0), weights=rows)


def edges(rng, n):
    return (rng.random((n, n)) < 0.3) * (1 - np.eye(n))


@given(cases)
def test_instance_loss(case):
    rng = np.random.default_rng(case[0])
    arrays = (*rng.normal(size=(2, 12, 5)), edges(rng, 12))
    rows = np.r_[1.0, rng.integers(2, size=11)]
    first, second, positives = map(torch.tensor, arrays)
    assert contrastive_loss(first, second, case[1], positives=positives).item() == pytest.approx(
        written_out(*arrays, case[1])
    )
    assert contrastive_loss(
        first, second, case[1], rows=torch.tensor(rows)
    ).item() == pytest.approx(written_out(*arrays[:2], np.zeros((12, 12)), case[1], rows))


@given(cases)
def test_cluster_loss(case):
    y1, y2 = np.random.default_rng(case[0]).dirichlet(np.ones(4), (2, 15))
    contrast = written_out(y1.T, y2.T, np.zeros((4, 4)), case[1])
    mean = y1.mean(axis=0)

    def loss(sizes, floor=0):
        return cluster_loss(*map(torch.tensor, (y1, y2, sizes)), case[1], floor).item() - contrast

    assert loss(np.full(4, 0.25)) == pytest.approx(math.log(4) + mean @ np.log(mean))
    assert loss(np.full(4, 0.25), 0.01) == pytest.approx(math.log(4) + mean @ np.log(mean + 0.01))
    sizes = np.array([0.7, 0.1, 0.1, 0.1])
    assert loss(sizes) == pytest.approx(mean @ np.log(mean / sizes))


@given(cases)
def test_the_one_way_cluster_loss_sets_the_first_view_against_the_second_only(case):
    y1, y2 = np.random.default_rng(case[0]).dirichlet(np.ones(4), (2, 15))
    e = np.exp(np.array([[cosine(u, v) for v in y2.T] for u in y1.T]) / case[1])
    mean = y1.mean(axis=0)
    expected = -np.log(e.diagonal() / e.sum(axis=1)).mean() + mean @ np.log(4 * (mean + 0.01))
    tensors = map(torch.tensor, (y1, y2, np.full(4, 0.25)))
    assert cluster_loss(*tensors, case[1], 0.01, one_way=True).item() == pytest.approx(expected)


@given(cases)
def test_adaptive_sampling_keeps_pairs_with_like_soft_labels(case):
    rng = np.random.default_rng(case[0])
    adjacency, y = edges(rng, 12), rng.dirichlet(np.full(6, 0.1), 12)
    g = (adjacency + np.eye(12)) @ y
    expected = [[cosine(g[i], y[j]) >= 0.7 for j in range(12)] for i in range(12)]
    soft_labels = smooth(torch.tensor(y), torch.tensor(adjacency))
    np.testing.assert_array_equal(agree(soft_labels, torch.tensor(y), 0.7), expected)


def test_sampler_follows_the_graph():
    rng = np.random.default_rng(0)
    graph = edges(rng, 30)
    graph[4] = 0
    sampler, batch = (
        Sampler(as_csr(graph), torch.device("cpu")),
        np.array([9, 4, 20, 1, 7]),
    )
    np.testing.assert_array_equal(sampler.edges_within(torch.tensor(batch)), graph[batch][:, batch])
    for cell, drawn in zip(
        batch, sampler.neighbors(torch.tensor(batch), 500).tolist(), strict=True
    ):
        assert set(drawn) == (set(np.flatnonzero(graph[cell])) or {cell})


def masked_layer(kind, rate, centred):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    values, context = as_csr(sparse.random(40, 30, 0.4, rng=rng)), rng.normal(size=(40, 4))
    centre = rng.random(30, "f4") if centred else None
    weights = FreeWeights(30, 4, Architecture(n_encoders=2))
    return kind(values, context.astype("f4"), centre, weights, rate), values, context


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("kind", [MaskedGenes, MaskedSparseGenes])
def test_masking_is_dropout_before_the_exported_layer(kind, centred):
    for rate, draws, tolerance in ((0, 1, 1e-5), (0.5, 300, 0.02)):
        masked, values, context = masked_layer(kind, rate, centred)
        exact = (masked.export(2).of_genes(values) + masked.export(2).of_context(context))[:, 1]
        views = np.stack([masked(torch.arange(40), 1).detach().numpy() for _ in range(draws)])
        assert np.abs(views.mean(axis=0) - exact).mean() < tolerance
    assert views.std(axis=0).mean() > 0.05


@pytest.mark.parametrize("centred", [False, True])
def test_the_sparse_first_layer_has_the_dense_ones_values_and_gradients(centred):
    found = []
    for kind in (MaskedGenes, MaskedSparseGenes):
        masked = masked_layer(kind, 0.5, centred)[0]
        views = masked(torch.tensor([7, 3, 7, 39, 0]), 1)
        views.square().sum().backward()
        found.append((views, masked.weights.genes[1].grad))
    torch.testing.assert_close(*found)


def test_rows_of_neighbours_give_what_the_list_of_edges_gives():
    torch.manual_seed(0)
    encoder, points = GraphTransformer(Architecture()).eval(), torch.randn(20, 64)
    neighbors, present = torch.randint(20, (20, 4)), torch.rand(20, 4) < 0.5
    present[3] = False
    listed = torch.stack([neighbors[present], present.nonzero()[:, 0]])
    torch.testing.assert_close(
        encoder.of_stars(points, points[neighbors], present), encoder(points, points, listed)
    )


def test_a_regular_graph_is_embedded_as_any_other():
    rng, network = np.random.default_rng(0), Network(Architecture(), 3).eval()
    points = rng.normal(size=(30, 1, 64)).astype("f4")
    graph = find_neighbors(points[:, 0], 4).edges()
    inputs, listed = torch.tensor(points), torch.tensor(np.stack(graph.nonzero()[::-1])).long()
    expected = network(inputs, inputs, listed).detach()
    np.testing.assert_allclose(network.embed(points, points, graph), expected, atol=1e-5)


def test_history_and_monitor(clustered, cells):
    history = clustered.uns["igclaps"]["history"]
    assert list(history) == ["loss", "instance_loss", "cluster_loss", "ari", "ppv", "npv"]
    np.testing.assert_allclose(
        history["loss"], history[["instance_loss", "cluster_loss"]] @ [0.95, 0.05], atol=1e-5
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
    assert adata.uns["igclaps"]["params"]["n_neighbors"] == 100


def same_type_neighbours(adata, key="X_igclaps"):
    types = adata.obs["cell_type"].cat.codes.to_numpy()
    return np.mean(types[find_neighbors(adata.obsm[key], 15).indices] == types[:, None])


@pytest.fixture(scope="module")
def faint_types():
    """Before and after training."""
    adata = scx.datasets.simulate(1200, 1500, [1] * 6, n_markers=15, fold_change=4, depth=1000)
    return [scx.tl.igclaps(adata, epochs=epochs, copy=True) for epochs in (0, None)]


@pytest.mark.xfail(
    strict=True, reason="It gains 0.017. Filtering axes gains more, but loses rare types."
)
def test_training_gives_faint_types_two_in_a_hundred_more_of_their_own_neighbours(faint_types):
    untrained, adata = faint_types
    assert same_type_neighbours(adata) > same_type_neighbours(untrained) + 0.02


def test_training_finds_the_markers_of_faint_types(faint_types):
    untrained, adata = faint_types
    assert same_type_neighbours(adata) > same_type_neighbours(untrained)
    before, after = (model_of(each, "igclaps") for each in (untrained, adata))
    lengths = [np.linalg.norm(m.first_layer.gene_weights, axis=(1, 2)) for m in (before, after)]
    factors = pd.Series(lengths[1] / lengths[0], after.genes.names[after.genes.chosen])
    is_marker = adata.var["marker_of"][factors.index].notna()
    assert factors[is_marker].median() > 1.2 * factors[~is_marker].median()


def test_a_batch_correction_still_cancels_its_shift_when_genes_are_weighed_anew(cells):
    embedded = embed_cells(read_fit_data(cells, FitOptions())[1], RECIPES["scx"].embedding, 5)
    loadings, rng = embedded.projection.loadings, np.random.default_rng(0)
    # A shift of the genes along the first few axes, and the correction that takes it out.
    shift = loadings[:, :4] @ rng.normal(size=4) / embedded.weights**2
    correction = -shift @ loadings
    weights = ScaledLoadings(replace(embedded, offsets=correction[None]), Architecture())
    weights.log_factors.data.normal_(generator=torch.Generator().manual_seed(0))
    genes, context, _ = (part.numpy(force=True) for part in weights(0))
    assert np.linalg.norm(shift @ genes + correction @ context) < 1e-3 * np.linalg.norm(
        shift @ genes
    )


def test_the_embedding_keeps_the_types_inside_a_cluster():
    adata = scx.datasets.simulate(600, 600, 13, n_markers=20, depth=900, rng=2)
    scx.tl.igclaps(adata, 2)
    assert same_type_neighbours(adata) > 0.99


def test_the_embedding_orders_the_cells_of_a_trajectory():
    adata = scx.datasets.simulate(600, 600, 3, trajectory=True)
    scx.tl.igclaps(adata, 2)
    time, nearest = (
        adata.obs["time"].to_numpy(),
        find_neighbors(adata.obsm["X_igclaps"], 15).indices,
    )
    assert np.abs(time[nearest] - time[:, None]).mean() < 0.08
    assert scx.get.splits(adata, "igclaps")["kind"].iloc[0] == "gradient"


def test_the_embedding_holds_real_types_better_than_the_components():
    adata = real("zeisel")
    scx.tl.sccfib(adata)
    scx.tl.igclaps(adata)
    assert same_type_neighbours(adata) > same_type_neighbours(adata, "X_sccfib") + 0.01


@pytest.fixture(scope="module")
def stages():
    adata = scx.datasets.simulate(500, 400, 5, trajectory=True, n_markers=20)
    scx.tl.igclaps(adata, 3, epochs=10)
    assert adata.obs["igclaps_fine"].nunique() > 3
    return adata


def test_the_stored_graph_is_the_embeddings(stages):
    directions = unit_rows(stages.obsm["X_igclaps"])
    distances = 1 - directions @ directions.T + 9 * np.eye(stages.n_obs)
    stored = np.sort(stages.obsp["igclaps_distances"].data.reshape(stages.n_obs, 20))
    np.testing.assert_allclose(stored, np.sort(distances)[:, :20], atol=1e-5)
    narrow = scx.tl.igclaps(stages, epochs=1, n_neighbors=6, copy=True)
    assert {narrow.obsp[f"igclaps_{name}"].nnz for name in ("distances", "attention")} == {3000}


def test_the_head_has_the_last_word_at_the_default_and_the_fine_level(stages):
    obs, model, fine = stages.obs, WholeModel(stages), WholeModel(stages, "igclaps_fine")
    np.testing.assert_array_equal(model.logits(model.values).argmax(1), obs["igclaps"].cat.codes)
    parents = obs["igclaps_fine"].cat.categories.str.split("_").str[0].to_numpy(object)
    is_inside = obs["igclaps"].to_numpy(object)[:, None] == parents
    logits = np.where(is_inside, fine.logits(fine.values), -np.inf)
    np.testing.assert_array_equal(logits.argmax(axis=1), obs["igclaps_fine"].cat.codes)


def test_the_head_moves_cells_that_the_tree_placed():
    adata = scx.datasets.simulate(2000, 300, 3, trajectory=True, n_markers=20)
    scx.tl.igclaps(adata, 6, epochs=1)
    assert 0.8 < ari(model_of(adata, "igclaps").sample.start, adata.obs["igclaps"]) < 1


@pytest.mark.parametrize("column", ["igclaps_broad", "igclaps_fine", "igclaps_7"])
def test_attributions_add_up_to_the_score_at_any_level(stages, column):
    adata = scx.tl.recut(stages, 7, key="igclaps", copy=True)
    options = {"groupby" if column == "igclaps_7" else "key": column}
    scx.tl.integrated_gradients(adata, max_cells=None, **options)
    model, scores = WholeModel(adata, column), adata.uns["integrated_gradients"]["scores"]
    assert list(scores.dtype.names) == list(adata.obs[column].cat.categories)
    for group in scores.dtype.names:
        change = model.scores(model.values, group) - model.scores(model.baseline("mean"), group)
        assert scores[group].sum() == pytest.approx(change.mean().item(), rel=0.01)


def test_a_fitted_cell_that_comes_as_a_new_one_lands_on_itself(stages):
    query = stages[::5].copy()
    scx.tl.predict(query, stages, key="igclaps", key_added="again")
    mapped = next(value for name, value in query.obsm.items() if name.endswith("_mapped"))
    np.testing.assert_allclose(mapped, query.obsm["X_igclaps"], atol=1e-3)


def test_the_papers_flavor_has_no_tree_and_no_cluster_of_one_cell(cells):
    scx.tl.igclaps(cells, 40, flavor="paper", epochs=1)
    assert cells.obs["igclaps"].value_counts().min() >= 3
    with refused(cells, "no merge tree.*default flavor"):
        scx.tl.recut(cells, 2, key="igclaps")


@given(st.integers(0, 1000))
def test_an_idle_output_takes_the_group_that_stands_most_apart(seed):
    rng, types = np.random.default_rng(seed), np.repeat([0, 1, 2], [200, 100, 8])
    points = (np.array([[20, 0], [-20, 0], [-20, 15]])[types] + rng.normal(size=(308, 2))).astype(
        "f4"
    )
    idle = Head(np.array([[1, 0], [0, 0], [-1, 0]], "f4"), np.zeros(3, "f4"))
    head, labels, _ = label_by_outputs(idle, points)
    np.testing.assert_array_equal(labels, types)
    np.testing.assert_array_equal(head(points).argmax(axis=1), types)


@pytest.mark.parametrize("option", ["adaptive_sampling", "neighbor_positives", "cluster_head"])
def test_each_of_the_papers_parts_shapes_the_default_embedding(stages, option):
    without = scx.tl.igclaps(stages, 3, epochs=10, copy=True, **{option: False})
    assert np.abs(without.obsm["X_igclaps"] - stages.obsm["X_igclaps"]).max() > 0.01
    assert without.obs["igclaps"].nunique() == 3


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
def test_training_and_scoring_stay_on_the_device(flavor, cells):
    """Fake tensors refuse to mix devices, and hold no values for a step to wait for."""
    recipe, device = replace(RECIPES[flavor], head_steps=2), torch.device("meta")
    embedded = embed_cells(read_fit_data(cells, FitOptions())[1], recipe.embedding, 5)
    shape, context, groups = recipe.architecture, np.empty((360, 0), "f4"), np.arange(360) % 3
    if recipe.from_components:
        centre, weights = embedded.projection.mean, ScaledLoadings(embedded, shape)
    else:
        centre, weights = None, FreeWeights(len(embedded.genes), 0, shape)
    layer = MaskedGenes(embedded.sample_logged, context, centre, weights, 0.5).to(device)
    network, sampler = Network(shape, 3).to(device), Sampler(embedded.edges, device)
    trainer, labels = Trainer(recipe, layer, network, sampler), torch.tensor(groups, device=device)
    with FakeTensorMode(allow_non_fake_inputs=True):
        for batch in trainer._batches(2, groups if recipe.from_components else None):
            losses, pairs = trainer.losses(batch, labels)
        stars = torch.ones(5, 4, shape.n_encoders, shape.width, device=device)
        present, contrast = stars[:, :, 0, 0] > 0, stars[:, :2, 0, 0]
        score = partial(score_stars, network, labels[:3], stars[:, 0], stars, present)
        scores = score(contrast)
        assert {value.device for value in (*losses, *pairs.counts(labels), scores)} == {device}
        with pytest.raises(RuntimeError, match="device"):
            score(torch.ones(5, 2))
    trainer.losses(torch.arange(20, device=device), labels)[0][0].backward()
    assert all(each.grad.is_meta for each in layer.parameters() if each.numel())


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_only_the_cpus_work_goes_to_the_thread_pool(device):
    with thread_budget(2):
        threads = set(map_on(torch.device(device), lambda _: threading.get_ident(), range(4)))
    assert (threads == {threading.get_ident()}) == (device != "cpu")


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
