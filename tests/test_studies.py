"""Batches, outside embeddings, new samples and stability."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import METHODS, ari, fit, logged, on_embedding, refused

import scx

both = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def batched():
    return scx.datasets.simulate(900, 600, 4, n_markers=20, n_batches=3)


@both
def test_batches_define_neither_clusters_nor_rankings(batched, method):
    adata = batched[
        (batched.obs["cell_type"] != "type 1") | (batched.obs["batch"] == "batch 0")
    ].copy()
    assert ari(fit(method, adata, copy=True).obs[method], adata.obs["cell_type"]) < 0.7
    fit(method, adata, batch_key="batch")
    assert ari(adata.obs[method], adata.obs["cell_type"]) > 0.98
    assert adata.var["marker_of"][scx.get.markers(adata, method, n_genes=5)["gene"]].notna().all()
    query = batched.copy()
    scx.tl.predict(query, adata, key=method, rejection_rate=0)
    assert ari(query.obs[method], query.obs["cell_type"]) > 0.9


def test_several_batch_columns_many_batches_and_a_tiny_one(batched):
    adata = batched.copy()
    adata.obs["well"] = np.r_[[100] * 3, np.arange(adata.n_obs - 3) % 100]
    scx.tl.sccfib(adata, batch_key=["batch", "well"])
    assert ari(adata.obs["sccfib"], adata.obs["cell_type"]) > 0.98
    scx.pp.ne_graph(adata, batch_key="batch")
    assert (
        scx.metrics.edge_purity(adata, "batch")
        < 0.5
        < 0.98
        < scx.metrics.edge_purity(adata, "cell_type")
    )


@both
@pytest.mark.parametrize("width", [2, 12])
def test_an_outside_embedding_or_graph_is_not_undone(batched, method, width):
    adata, rng = batched.copy(), np.random.default_rng(0)
    centres = np.pad([[-5, 0], [5, 0], [15, 0], [0, 10]], ((0, 0), (0, width - 2)))
    adata.obsm["X_other"] = centres[adata.obs["cell_type"].cat.codes] + rng.normal(
        size=(adata.n_obs, width)
    )
    fit(method, adata, 4, use_rep="X_other")
    assert ari(adata.obs[method], adata.obs["cell_type"]) > 0.95
    sc.pp.neighbors(adata, **on_embedding("X_other"), transformer="sklearn")
    fit(method, adata, 4, neighbors_key="neighbors")
    assert ari(adata.obs[method], adata.obs["cell_type"]) > 0.95


@pytest.fixture(scope="module", params=METHODS)
def study(request):
    """A reference that lacks type 3, with no matrix, and a query that has it."""
    adata = scx.datasets.simulate(1000, 600, 4, n_markers=20)
    reference = adata[:600][adata.obs["cell_type"][:600] != "type 3"].copy()
    fit(request.param, reference, key_added="fit")
    return ad.AnnData(obs=reference.obs, var=reference.var, uns=reference.uns), adata[600:].copy()


def predicted(query, reference, **options):
    return scx.tl.predict(query, reference, key="fit", copy=True, **options).obs


def test_predict_labels_known_types_and_leaves_new_ones(study):
    reference, query = study
    obs = predicted(query, reference)
    new, assigned = obs["cell_type"] == "type 3", obs["fit"].notna()
    assert assigned[new].mean() < 0.25 < 0.95 < assigned[~new].mean()
    assert (obs["fit"].cat.codes == obs["cell_type"].cat.codes)[assigned & ~new].all()
    assert (
        obs["fit_confidence"][assigned & ~new].min() > 0.5 > obs["fit_confidence"][~assigned].max()
    )


def test_a_label_depends_on_neither_other_cells_nor_gene_order_nor_state(study):
    reference, query = study
    expected = predicted(query, reference, rejection_rate=0)
    for other in (
        query[:1],
        query[query.obs["cell_type"] == "type 1"],
        query[:, ::-1],
        logged(query),
    ):
        pd.testing.assert_frame_equal(
            predicted(other.copy(), reference, rejection_rate=0)[["fit", "fit_confidence"]],
            expected[["fit", "fit_confidence"]].loc[other.obs_names],
            atol=0.01,
        )


def test_missing_and_renamed_genes(study):
    reference, query = (adata.copy() for adata in study)
    known = query[query.obs["cell_type"] != "type 3"].copy()
    obs = predicted(known[:, 150:].copy(), reference)
    assert (obs["fit"].cat.codes == obs["cell_type"].cat.codes).mean() > 0.85
    few = known[:, :150].copy()
    with refused(few, r"lacks genes that carry \d+%"):
        scx.tl.predict(few, reference, key="fit")

    expected = predicted(query, reference)["fit"]
    query.var_names, reference.var["id"] = "ENSG" + query.var_names, "ENSG" + reference.var_names
    with refused(query, "match_on"):
        scx.tl.predict(query, reference, key="fit")
    assert predicted(query, reference, match_on="id")["fit"].equals(expected)
    query.var["symbol"] = reference.var_names
    assert predicted(query, reference, match_on="symbol")["fit"].equals(expected)


def test_predict_carries_names_and_overwrites_nothing_unasked(study):
    reference, query = (adata.copy() for adata in study)
    reference.obs["cell_type"] = reference.obs["fit"].map(
        {"0": "T", "1": "myeloid", "2": "myeloid"}
    )
    with refused(query, r"query.obs\['cell_type'\] exists"):
        scx.tl.predict(query, reference, key="fit", groupby="cell_type")
    obs = predicted(query, reference, groupby="cell_type", key_added="guess")
    assert set(obs["guess"][obs["cell_type"].isin(["type 1", "type 2"])].dropna()) == {"myeloid"}


@both
def test_stability_tells_types_from_a_forced_split(cells, method):
    one = scx.datasets.simulate(400, 600, 1)
    for adata, count in ((cells, None), (one, 2)):
        fit(method, adata, count)
        scx.tl.stability(adata, key=method, n_rounds=1)
    key = f"{method}_stability"
    assert cells.uns[key]["stability"].min() > 0.98
    assert one.uns[key]["stability"].mean() < 0.7
    assert one.obs[key].mean() < 0.75 < 0.98 < cells.obs[key].mean()
