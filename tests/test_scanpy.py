"""scanpy's own calls, on what scx writes."""

import numpy as np
import pytest
import scanpy as sc
from helpers import SCANPY_HAS_USE, on_embedding, on_graph, scaled, top

import scx

RANKINGS = {"integrated_gradients": "igclaps", "gene_information": "sccfib"}
each_ranking = pytest.mark.parametrize("ranking", RANKINGS)


@each_ranking
def test_undetected_and_masked_genes_have_rows_that_can_be_plotted(cells, ranking):
    cells.X = cells.X.multiply(np.arange(cells.n_vars) > 0).tocsr()
    marker = cells.var_names[cells.var["marker_of"] == "type 1"][-1]
    allowed, key = np.asarray(cells.var_names != marker), RANKINGS[ranking]
    if key == "igclaps":
        scx.tl.igclaps(cells, epochs=3, mask_var=allowed)
        scx.tl.integrated_gradients(cells)
    else:
        scx.tl.sccfib(cells)
        scx.tl.gene_information(cells, mask_var=allowed)
    table = sc.get.rank_genes_groups_df(cells, "1", key=ranking).set_index("names")
    assert sorted(table.index) == sorted(cells.var_names)
    assert table.loc[["gene0", marker], "scores"].tolist() == [0, 0]
    assert table.loc[marker, "logfoldchanges"] > 1
    assert sc.pl.rank_genes_groups_dotplot(
        cells,
        key=ranking,
        var_names=["gene0", marker],
        values_to_plot="logfoldchanges",
        dendrogram=False,
        show=False,
    )


@each_ranking
def test_the_filter_works_after_scaling_and_overlap_skips_what_it_removed(fitted, ranking):
    getattr(scx.tl, ranking)(fitted)
    inside = (fitted.obs[RANKINGS[ranking]] == "1").to_numpy()
    for name, rows in (("pts", inside), ("pts_rest", ~inside)):
        expected = fitted.X[rows].getnnz(axis=0) / rows.sum()
        np.testing.assert_allclose(fitted.uns[ranking][name]["1"], expected)

    adata = scaled(fitted)
    sc.tl.filter_rank_genes_groups(
        adata, key=ranking, key_added="kept", min_fold_change=2, max_out_group_fraction=0.9
    )
    kept = [gene for gene in top(adata, "kept", "1", None) if isinstance(gene, str)]
    assert 5 < len(kept) < 50
    assert (adata.var["marker_of"][kept] == "type 1").mean() > 0.8
    counts = scx.metrics.ranking_overlap(adata, "kept", "kept").counts
    assert counts.loc["1"].tolist() == [0, len(kept), 0, 0]


def test_ingest_stops_and_names_the_call_that_works(fitted, simulated):
    with pytest.raises((ValueError, TypeError), match=r"scx\.tl\.predict"):
        sc.tl.ingest(
            simulated.copy(), fitted, obs="sccfib", embedding_method=[], neighbors_key="sccfib"
        )


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_the_documented_ways_to_paga_and_a_dendrogram(fitted):
    scx.tl.sccfib(fitted, 2, restrict_to=("sccfib", ["0"]))
    sc.tl.dendrogram(fitted, "sccfib_R", **on_embedding("X_sccfib"))
    order = list(fitted.uns["dendrogram_sccfib_R"]["categories_ordered"])
    assert abs(order.index("0,0") - order.index("0,1")) == 1

    adata = scx.datasets.simulate(300, 300, 3, trajectory=True)
    scx.tl.sccfib(adata, 3, mask_obs=np.arange(adata.n_obs) >= 60)
    labelled = adata[adata.obs["sccfib"].notna()].copy()
    sc.tl.paga(labelled, "sccfib", **on_graph("sccfib"))
    assert labelled.uns["sccfib_sizes"].tolist() == labelled.obs["sccfib"].value_counts().tolist()


@pytest.mark.skipif(not SCANPY_HAS_USE, reason="this scanpy has only the older spelling")
def test_the_readmes_two_spellings_give_one_umap(fitted):
    older = fitted.copy()
    with pytest.warns(FutureWarning, match="neighbors_key is deprecated"):
        sc.tl.umap(older, neighbors_key="sccfib", maxiter=20, rng=0)
    sc.tl.umap(fitted, use="obsp.sccfib_connectivities", maxiter=20, rng=0)
    np.testing.assert_array_equal(fitted.obsm["X_umap"], older.obsm["X_umap"])
    assert "X_pca" not in fitted.obsm
