import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import torch
from helpers import METHODS, cluster_of, logged, on_embedding, real, refused, top
from scipy import stats
from whole_model import WholeModel

import scx

both = pytest.mark.parametrize("method", METHODS)
RANKINGS = {"integrated_gradients": "igclaps", "gene_information": "sccfib"}


@pytest.fixture(scope="module", params=["scx", "paper", "batches"])
def network(request):
    adata = scx.datasets.simulate(150, 300, 3, n_markers=15, n_batches=2)
    options = {"batch_key": "batch"} if request.param == "batches" else {"flavor": request.param}
    scx.tl.igclaps(adata, 3, epochs=20, **options)
    return adata


@pytest.fixture(scope="module")
def pbmc3k():
    adata = real("pbmc3k")
    scx.tl.sccfib(adata)
    scx.tl.igclaps(adata)
    scx.tl.gene_information(adata)
    scx.tl.integrated_gradients(adata)
    return adata


def test_the_stored_network_gives_the_stored_labels(network):
    model = WholeModel(network)
    np.testing.assert_array_equal(
        model.logits(model.values).argmax(dim=1), network.obs["igclaps"].cat.codes
    )


@pytest.mark.parametrize("baseline", ["zero", "mean"])
def test_integrated_gradients_match_a_step_by_step_reference(network, baseline):
    scx.tl.integrated_gradients(network, baseline=baseline, cells=network.obs_names)
    model, result = WholeModel(network), network.uns["integrated_gradients"]
    start = model.baseline(baseline)
    for group in network.obs["igclaps"].cat.categories:
        gradients = torch.zeros_like(start)
        for step in (np.arange(100) + 0.5) / 100:
            point = (start + step * (model.values - start)).requires_grad_()
            gradients += torch.autograd.grad(model.scores(point, group).mean(), point)[0] / 100
        expected = ((model.values - start) * gradients).sum(dim=0).numpy()
        found = pd.Series(result["scores"][group], result["names"][group])[model.genes]
        assert np.abs(found - expected).sum() < 0.01 * np.abs(expected).sum()

        change = (model.scores(model.values, group) - model.scores(start, group)).numpy()
        assert found.sum() == pytest.approx(change.mean(), rel=0.01)
        own = result["per_cell"]["attributions"][(network.obs["igclaps"] == group).to_numpy()]
        np.testing.assert_allclose(own.sum(axis=1), change, rtol=0.01, atol=1e-3)


def test_chosen_cells_genes_and_a_reference_cluster(fitted):
    scx.tl.integrated_gradients(fitted)
    assert "per_cell" not in fitted.uns["integrated_gradients"]
    gene = top(fitted, "integrated_gradients", "1", 1)
    scx.tl.integrated_gradients(fitted, reference="0", genes=gene)
    result = fitted.uns["integrated_gradients"]
    assert result["names"].dtype.names == ("1", "2", "3")
    assert result["params"]["reference"] == "0"
    column = result["per_cell"]["attributions"][:, 0]
    score = result["scores"]["1"][result["names"]["1"] == gene[0]][0]
    assert column[(fitted.obs["igclaps"] == "1").to_numpy()].mean() == pytest.approx(
        score, rel=1e-3
    )
    assert not column[(fitted.obs["igclaps"] == "0").to_numpy()].any()


def test_gene_information_adds_up_to_the_mutual_information(cells):
    scx.tl.gene_information(cells, "cell_type")
    values = logged(cells, 3 * np.median(cells.X.getnnz(axis=1))).X.toarray().astype(float)
    joint = (
        pd.DataFrame(values / values.sum(axis=1, keepdims=True))
        .groupby(cells.obs["cell_type"].cat.codes.to_numpy())
        .sum()
    )
    joint = joint.to_numpy()
    entropies = [
        stats.entropy(p, base=2) for p in (joint.sum(axis=0), joint.sum(axis=1), joint.ravel())
    ]
    result = cells.uns["gene_information"]
    total = sum(result["scores"][group].sum(dtype=float) for group in result["scores"].dtype.names)
    assert total == pytest.approx(entropies[0] + entropies[1] - entropies[2], rel=1e-4)
    assert result["bits"] == pytest.approx(total, rel=1e-4)


def test_splits_add_up_to_the_fitted_level(fitted):
    scx.tl.gene_information(fitted, n_splits=3)
    result = fitted.uns["gene_information"]
    splits = result["splits"]
    assert splits.groupby("n_clusters")["split_bits"].first().sum() == pytest.approx(result["bits"])
    alone = splits[splits["clusters"] == "3"]
    assert (fitted.var["marker_of"][alone["gene"]] == "type 3").all()


@pytest.mark.parametrize("ranking", RANKINGS)
def test_planted_markers_come_first_and_scanpy_reads_the_ranking(fitted, ranking):
    getattr(scx.tl, ranking)(fitted)
    key = RANKINGS[ranking]
    for kind in fitted.obs["cell_type"].cat.categories:
        assert (
            fitted.var["marker_of"][top(fitted, ranking, cluster_of(fitted, key, kind), 12)] == kind
        ).all()

    fitted = logged(fitted, 3 * np.median(fitted.X.getnnz(axis=1)))
    sc.tl.rank_genes_groups(fitted, key)
    ours, theirs = (
        sc.get.rank_genes_groups_df(fitted, "1", key=k).set_index("names")
        for k in (ranking, "rank_genes_groups")
    )
    assert ours[["pvals", "pvals_adj"]].isna().all().all()
    np.testing.assert_allclose(
        ours["logfoldchanges"], theirs["logfoldchanges"][ours.index], atol=1e-3
    )

    fitted.var["symbol"] = "S" + fitted.var_names
    sc.tl.dendrogram(fitted, key, **on_embedding(f"X_{key}"))
    axes = sc.pl.rank_genes_groups_dotplot(
        fitted, key=ranking, n_genes=2, gene_symbols="symbol", show=False
    )
    assert f"S{ours.index[0]}" in [
        label.get_text() for label in axes["mainplot_ax"].get_xticklabels()
    ]
    for plot in ("", "_heatmap", "_matrixplot"):
        assert getattr(sc.pl, f"rank_genes_groups{plot}")(
            fitted, key=ranking, n_genes=2, show=False
        )


@pytest.mark.parametrize("ranking", RANKINGS)
def test_known_markers_of_blood_cells(pbmc3k, ranking):
    known = {
        "B": {"CD79A", "MS4A1"},
        "NK": {"GNLY", "NKG7"},
        "CD14+ Mono": {"S100A8", "LYZ"},
        "FCGR3A+ Mono": {"FCGR3A", "LST1"},
    }
    for kind, markers in known.items():
        assert markers & set(top(pbmc3k, ranking, cluster_of(pbmc3k, RANKINGS[ranking], kind), 20))


def test_resetting_top_genes_hurts_more_than_resetting_others(pbmc3k):
    model = WholeModel(pbmc3k)
    for group in pbmc3k.obs["igclaps"].cat.categories:
        by_top, by_others = model.drops(
            group, top(pbmc3k, "integrated_gradients", group, 20), "mean"
        )
        assert by_top > 3 * max(by_others, 0)


@both
def test_explain_names_the_cells_markers(fitted, method):
    for kind, other in (("type 2", "type 1"), ("type 1", "type 2")):
        cell = fitted.obs_names[fitted.obs["cell_type"] == kind][0]
        rival = cluster_of(fitted, method, other)
        table = scx.get.explain(fitted, cell, key=method, against=rival, n_genes=4)
        # A network puts the mean cell on one of the two sides, which then needs no genes.
        if method == "sccfib" or table["contribution"].iloc[-1] <= 0:
            break
    assert (fitted.var["marker_of"][table["part"][:2]] == kind).any()
    assert (table["contribution"][:4] > 0).all()
    assert (table["contribution"][4:8] < 0).all()
    assert table["own"].sum() > 0
    assert table["neighbors"].abs().sum() > 0
    assert set(table["against"]) == {rival}
    nearest = scx.get.explain(fitted, cell, key=method)["contribution"].sum()
    assert 0 < nearest <= table["contribution"].sum() * 1.01


@both
def test_the_waterfall_chains_every_term_and_ends_at_the_lead(fitted, method):
    table = scx.get.explain(fitted, "cell7", key=method).set_index("part")
    ax = scx.pl.explain(fitted, "cell7", key=method, show=False)
    *parts, _ = (label.get_text() for label in ax.get_yticklabels())
    *bars, lead = ax.patches
    assert sorted(parts) == sorted(table.index)
    steps = table["contribution"][parts].to_numpy()
    assert (np.diff(np.abs(steps)) <= 0).all()
    np.testing.assert_allclose([bar.get_width() for bar in bars], steps, atol=1e-9)
    np.testing.assert_allclose([bar.get_x() for bar in bars], steps.cumsum() - steps, atol=1e-9)
    assert (lead.get_x(), lead.get_width()) == (0, pytest.approx(steps.sum()))
    hollow = [bar.get_facecolor()[3] == 0 for bar in bars]
    assert hollow == table["counts_by"][parts].isin(["absence"]).tolist()


def test_a_rivals_markers_count_by_absence_and_the_cells_own_by_presence(fitted):
    cell = fitted.obs_names[fitted.obs["cell_type"] == "type 1"][0]
    rival = cluster_of(fitted, "igclaps", "type 0")
    table = scx.get.explain(fitted, cell, key="igclaps", against=rival, n_genes=20)
    helping = table[table["contribution"] > 0].join(fitted.var, on="part")
    for kind, way in (("type 1", "presence"), ("type 0", "absence")):
        assert set(helping["counts_by"][helping["marker_of"] == kind]) == {way}
    assert set(scx.get.explain(fitted, cell)["counts_by"].dropna()) == {"presence"}


def test_explain_adds_up_to_the_networks_margin(network):
    model = WholeModel(network)
    first, second = np.sort(model.logits(model.values)[5].numpy())[::-1][:2]
    assert scx.get.explain(network, "cell5", key="igclaps")["contribution"].sum() == pytest.approx(
        first - second, rel=0.01
    )


def test_every_cell_leads_at_a_local_optimum():
    adata = scx.datasets.simulate(120, 300, 2, trajectory=True, n_markers=15)
    scx.tl.sccfib(adata, 4, flavor="paper")
    assert (
        min(scx.get.explain(adata, cell)["contribution"].sum() for cell in adata.obs_names[:40])
        > -1e-4
    )


@both
def test_merged_and_renamed_clusters(fitted, method):
    fitted.obs["named"] = fitted.obs[method].map(
        {"0": "T/NK", "1": "B", "2": "T/NK", "3": "Mönocytes"}
    )
    cell = fitted.obs_names[fitted.obs[method] == "2"][0]
    table = scx.get.explain(fitted, cell, key=method, groupby="named")
    assert set(table["cluster"]) == {"T/NK"}
    assert table["contribution"].sum() > 0
    markers = scx.get.markers(fitted, method, groupby="named", n_genes=5)
    assert set(fitted.var["marker_of"][markers["gene"][markers["cluster"] == "B"]]) == {"type 1"}
    assert markers["attribution"].notna().all() == (method == "igclaps")
    fitted.obs["unrelated"] = np.arange(fitted.n_obs) % 2
    with refused(fitted, "cuts across"):
        scx.get.explain(fitted, cell, key=method, groupby="unrelated")


def test_a_recut_can_be_explained(fitted):
    scx.tl.recut(fitted, 7)
    assert set(scx.get.explain(fitted, "cell0", groupby="sccfib_7")["cluster"]) == {
        fitted.obs["sccfib_7"].iloc[0]
    }


def test_markers_table_matches_scanpys_wilcoxon(fitted):
    table = (
        scx.get.markers(fitted, "igclaps", n_genes=None, rank_by="attribution")
        .query("cluster == '1'")
        .set_index("gene")
    )
    normal = logged(fitted)
    sc.tl.rank_genes_groups(normal, "igclaps", method="wilcoxon", pts=True)
    theirs = sc.get.rank_genes_groups_df(normal, "1").set_index("names")
    assert stats.spearmanr(table["wilcoxon_rank"][theirs.index], -theirs["scores"])[0] > 0.9999
    np.testing.assert_allclose(table["expressing"][theirs.index], theirs["pct_nz_group"])
    np.testing.assert_allclose(
        table["expressing_elsewhere"][theirs.index], theirs["pct_nz_reference"]
    )
    assert table["attribution"][:30].is_monotonic_decreasing


def test_a_technical_cluster_shows_itself(cells):
    dying = np.asarray(cells.obs["cell_type"] == "type 3")
    cells.var_names = np.where(
        cells.var["marker_of"] == "type 3", "MT-" + cells.var_names, cells.var_names
    )
    cells.obs["run"] = np.where(dying, 0, np.arange(cells.n_obs) % 2)
    scx.tl.sccfib(cells)
    table = scx.get.clusters(cells, batch_key="run")
    assert table["mitochondrial_share"].idxmax() == table["largest_batch_share"].idxmax() == "3"
    assert table.loc["3", "total"] == np.median(cells.X[dying].sum(axis=1).A1)
    assert table.loc["3", "top_genes"].startswith("MT-")
    assert table["n_cells"].tolist() == cells.obs["sccfib"].value_counts(sort=False).tolist()


def test_ranking_overlap_names_clusters_and_leaves_weak_matches(fitted):
    scx.tl.gene_information(fitted)
    fitted = logged(fitted)
    sc.tl.rank_genes_groups(
        fitted, "cell_type", groups=["type 0", "type 1", "type 2"], method="wilcoxon"
    )
    found = scx.metrics.ranking_overlap(
        fitted,
        "gene_information",
        "rank_genes_groups",
        n_genes=200,
        max_pval_adj=0.01,
        min_log2fc=1,
        min_share=0.9,
    )
    assert found.names.fillna("none").tolist() == ["type 0", "type 1", "type 2", "none"]
    assert 15 <= found.counts.loc["0", "type 0"] <= 22

    fitted.var["symbol"] = "S" + fitted.var_names
    markers = {
        "mine": [*fitted.var["symbol"][fitted.var["marker_of"] == "type 2"][:3], "unmeasured"]
    }
    found = scx.metrics.ranking_overlap(
        fitted, "gene_information", markers, n_genes=20, gene_symbols="symbol"
    )
    assert found.names.dropna().to_dict() == {"2": "mine"}
    assert found.shares.loc["2", "mine"] == 1
    with refused(fitted, "gene_symbols"):
        scx.metrics.ranking_overlap(fitted, "gene_information", markers)


@both
def test_subclusters_can_be_explained(method):
    adata = scx.datasets.simulate(400, 600, 4, n_markers=20)
    adata.obs["coarse"] = adata.obs["cell_type"].map(
        {"type 0": "a", "type 1": "b", "type 2": "b", "type 3": "c"}
    )
    getattr(scx.tl, method)(adata, restrict_to=("coarse", ["b"]))
    key = f"{method}_R"
    assert adata.obs[key].cat.categories.tolist() == ["a", "b,0", "b,1", "c"]
    assert set(adata.obs["cell_type"][adata.obs[key] == "b,1"]) == {"type 2"}
    cell = adata.obs_names[adata.obs[key] == "b,1"][0]
    assert set(scx.get.explain(adata, cell, key=key)["against"]) == {"b,0"}
    markers = scx.get.markers(adata, key, n_genes=3)
    assert set(adata.var["marker_of"][markers["gene"][markers["cluster"] == "b,1"]]) == {"type 2"}
    with refused(adata, "has no label"):
        scx.get.explain(adata, adata.obs_names[adata.obs[key] == "a"][0], key=key)


def test_of_equal_shares_the_higher_ranked_markers_name_the_cluster(fitted):
    scx.tl.gene_information(fitted)
    genes = top(fitted, "gene_information", "0", 50)
    markers = {"late": genes[40:43], "early": genes[:2]}
    assert scx.metrics.ranking_overlap(fitted, "gene_information", markers).names["0"] == "early"
    markers["twin"] = genes[:2]
    assert pd.isna(scx.metrics.ranking_overlap(fitted, "gene_information", markers).names["0"])


def test_every_table_can_be_saved_with_the_cells(fitted, tmp_path):
    query = ad.AnnData(fitted.X[:50], var=fitted.var[[]])
    scx.tl.predict(query, fitted, rejection_rate=0.5)
    rejected = query.obs["sccfib"].isna()
    tables = {
        "rejected": scx.get.explain(query, rejected.idxmax(), reference=fitted),
        "labelled": scx.get.explain(query, rejected.idxmin(), reference=fitted),
    }
    for key in ("sccfib", "igclaps"):
        tables[f"cell_{key}"] = scx.get.explain(fitted, "cell0", key=key)
        for call in (scx.get.clusters, scx.get.markers, scx.get.splits):
            tables[f"{call.__name__}_{key}"] = call(fitted, key)
    assert tables["rejected"]["cluster"].isna().all()
    ad.AnnData(uns=tables).write_h5ad(tmp_path / "tables.h5ad")
    for name, table in ad.read_h5ad(tmp_path / "tables.h5ad").uns.items():
        assert table.to_csv() == tables[name].to_csv()
