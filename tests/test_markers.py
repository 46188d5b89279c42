"""Specific markers, comparisons of two groups, and naming."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import logged, real, refused, top
from scipy import stats

import scx
from scx._expression import wide_sums
from scx._expression.specificity import top_genes


def planted(rates, n_cells=150):
    """A type for each column of ``rates``, which are mean counts, among 300 even genes."""
    rates = pd.DataFrame(rates).T
    rates = pd.concat([rates, pd.DataFrame(1.0, [f"g{i}" for i in range(300)], rates.columns)])
    types = np.repeat(rates.columns, n_cells)
    counts = np.random.default_rng(0).poisson(rates[types].T).astype(np.float32)
    obs = pd.DataFrame({"cell_type": pd.Categorical(types)}, [f"c{i}" for i in range(len(types))])
    return ad.AnnData(counts, obs, pd.DataFrame(index=rates.index))


def listed(adata, key, **options):
    """Every gene that a call shows, in the order of markers, splits and the stored ranking."""
    splits = scx.get.splits(adata, **options).head(3)
    scx.tl.gene_information(adata, key, rank_by="specificity", **options)
    return [
        set(scx.get.markers(adata, key, **options)["gene"]),
        set(", ".join([*splits["genes_a"], *splits["genes_b"]]).split(", ")),
        {
            gene
            for group in adata.obs[key].unique()
            for gene in top(adata, "gene_information", group, 10)
        },
    ]


def test_a_gene_that_others_lack_leads_one_that_all_have_much_of():
    adata = planted(
        {
            "abundant": {"a": 20, "b": 9, "c": 9},
            "scarce": {"a": 0.35, "b": 0.02, "c": 0.02},
            "leaky hormone": {"a": 2, "b": 150, "c": 2},
        }
    )
    first = {
        by: scx.get.markers(adata, "cell_type", n_genes=1, rank_by=by)["gene"].tolist()[:2]
        for by in ("specificity", "bits")
    }
    assert first["specificity"] == ["scarce", "leaky hormone"]
    assert first["bits"] == ["abundant", "leaky hormone"]


def test_naive_t_cells_lead_with_their_known_genes():
    adata = real("pbmc3k")
    table = scx.get.markers(adata, "cell_type")
    assert {"CCR7", "LEF1"} <= set(table["gene"][table["cluster"] == "Naive CD4 T"])
    assert table["gene"].str.match("RP[SL]|MT-").mean() <= 0.02


def test_the_stored_ranking_is_the_tables_and_keeps_the_total_bits(fitted):
    scx.tl.gene_information(fitted, key_added="bits")
    scx.tl.gene_information(fitted, rank_by="specificity")
    table = scx.get.markers(fitted, n_genes=None).query("cluster == '1'")
    stored = sc.get.rank_genes_groups_df(fitted, "1", key="gene_information")
    assert stored["names"].tolist() == table["gene"].tolist()
    np.testing.assert_allclose(stored["scores"], table["specificity"], rtol=1e-6)
    assert fitted.uns["gene_information"]["bits"] == fitted.uns["bits"]["bits"]
    by_bits = scx.get.markers(fitted, n_genes=20, rank_by="bits").query("cluster == '1'")
    assert by_bits["gene"].tolist() == top(fitted, "bits", "1", 20)


@pytest.mark.parametrize("rank_by", ["specificity", "bits"])
def test_a_splits_genes_are_those_of_one_side_against_the_other(fitted, rank_by):
    split = scx.get.splits(fitted, rank_by=rank_by).loc[3]
    sides = {name: side for side in "ab" for name in split[f"clusters_{side}"].split(", ")}
    fitted.obs["side"] = fitted.obs["sccfib"].astype(str).map(sides).fillna("neither")
    scx.tl.gene_information(fitted, "side", reference="b", rank_by=rank_by)
    assert split["genes_a"].split(", ") == top(fitted, "gene_information", "a", 5)


def test_a_split_whose_cells_lack_the_chosen_genes_lists_none(fitted):
    fitted.X = fitted.X.toarray()
    fitted.X[:, 0] = 3 * (fitted.obs["sccfib"] == "3")
    splits = scx.get.splits(fitted, mask_var=np.arange(fitted.n_vars) == 0)
    assert fitted.var_names[0] in {*splits["genes_a"], *splits["genes_b"]}
    within = splits[splits["clusters_a"].str.startswith("0_")]
    assert len(within)
    assert set(within["genes_a"]) == {""}
    assert not within["bits"].any()


def test_genes_that_the_fit_masked_stay_out_unless_asked_for(cells):
    best = set(scx.get.markers(cells, "cell_type", n_genes=2)["gene"])
    scx.tl.sccfib(cells, mask_var=~cells.var_names.isin(best))
    cells.obs["named"] = cells.obs["sccfib"].cat.rename_categories(lambda name: f"my {name}")
    for key in ("sccfib", "named"):
        assert not any(genes & best for genes in listed(cells, key))
    assert all(genes & best for genes in listed(cells, "named", mask_var=np.ones(600, bool)))
    assert len(scx.get.markers(cells, n_genes=None)) == 4 * (600 - len(best))


def test_the_mask_of_a_sub_clustering_hides_no_marker_of_its_parents_clusters(cells):
    scx.tl.sccfib(cells)
    cells.obs["named"] = cells.obs["sccfib"].cat.rename_categories(lambda name: f"my {name}")
    cells.obs["condition"] = np.where(cells.obs["sccfib"] == "0", "a", np.arange(360) % 2)
    before = {key: scx.get.markers(cells, key) for key in ("named", "condition")}
    others = cells.var["marker_of"].isna()
    scx.tl.sccfib(cells, 2, restrict_to=("sccfib", ["0"]), mask_var=others)
    for key, table in before.items():
        pd.testing.assert_frame_equal(scx.get.markers(cells, key), table)
    cells.obs["parts"] = cells.obs["sccfib_R"]
    assert others[scx.get.markers(cells, "parts")["gene"]].all()


def test_bits_against_a_reference_are_those_of_the_pair_alone(cells):
    scx.tl.gene_information(cells, "cell_type", groups=["type 2"], reference="type 1")
    result = cells.uns["gene_information"]
    assert result["names"].dtype.names == ("type 2",)
    assert result["params"]["reference"] == "type 1"

    normal = logged(cells, 3 * np.median(cells.X.getnnz(axis=1)))
    values = normal.X.toarray().astype(float)
    values /= values.sum(axis=1, keepdims=True)
    joint = np.array([values[cells.obs["cell_type"] == f"type {i}"].sum(axis=0) for i in (2, 1)])
    shared = stats.entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel(), base=2)
    assert result["bits"] == pytest.approx(shared, rel=1e-4)

    sc.tl.rank_genes_groups(normal, "cell_type", groups=["type 2"], reference="type 1")
    ours, theirs = (
        sc.get.rank_genes_groups_df(normal, "type 2", key=key).set_index("names")["logfoldchanges"]
        for key in ("gene_information", "rank_genes_groups")
    )
    np.testing.assert_allclose(ours, theirs[ours.index], atol=1e-3)
    assert (cells.var["marker_of"][ours.index[:10]] == "type 2").all()


def test_groups_are_still_set_against_all_other_cells(cells):
    cells.obs["number"] = cells.obs["cell_type"].cat.codes
    scx.tl.gene_information(cells, "number", key_added="all")
    scx.tl.gene_information(cells, "number", groups=[3, 1])
    scores = cells.uns["gene_information"]["scores"]
    assert scores.dtype.names == ("3", "1")
    np.testing.assert_array_equal(scores["1"], cells.uns["all"]["scores"]["1"])


def test_mask_obs_compares_conditions_within_a_type():
    adata = planted(
        {
            "response": {"a ctrl": 0.1, "a stim": 3, "b ctrl": 3, "b stim": 3},
            "other response": {"a ctrl": 0.1, "a stim": 0.1, "b ctrl": 0.1, "b stim": 9},
        }
    )
    adata.obs["condition"], inside = (
        adata.obs["cell_type"].str[2:],
        adata.obs["cell_type"].str[0] == "a",
    )
    options = {"reference": "ctrl", "rank_by": "specificity"}
    subset = scx.tl.gene_information(adata[inside], "condition", copy=True, **options)
    scx.tl.gene_information(adata, "condition", key_added="pooled", **options)
    scx.tl.gene_information(adata, "condition", mask_obs=inside, **options)
    assert top(adata, "pooled", "stim", 1) == ["other response"]
    assert top(adata, "gene_information", "stim", 1) == ["response"]
    np.testing.assert_array_equal(*(a.uns["gene_information"]["scores"] for a in (adata, subset)))


def test_a_comparison_that_cannot_be_made_is_refused(fitted):
    labels = fitted.obs["sccfib"]
    for message, options in {
        "groups='9' is not in obs": {"groups": ["9"]},
        "reference='9' is not in obs": {"reference": 9},
        "no group to set against": {"groups": ["1"], "reference": "1"},
        "mask_obs leaves '1'": {"mask_obs": labels == "1"},
        "not in the groups of the chosen cells": {"reference": "1", "mask_obs": labels != "1"},
        "rank_by='pvals' is unknown": {"rank_by": "pvals"},
    }.items():
        with refused(fitted, message):
            scx.tl.gene_information(fitted, **options)
    with refused(fitted, "needs a network"):
        scx.get.markers(fitted, rank_by="attribution")


@pytest.mark.parametrize("n_genes", [0, 1, 5, 100, 10**9])
def test_top_genes_are_those_of_a_stable_sort(n_genes):
    rng = np.random.default_rng(0)
    scores, allowed = rng.integers(-20, 20, (6, 400)).astype(float), rng.random(400) < 0.8
    scores[0], scores[1], scores[2, ::2] = np.arange(400), -1, np.nan
    for row, found in zip(scores, top_genes(scores, n_genes, allowed), strict=True):
        order = np.argsort(-row, kind="stable")
        assert found.tolist() == order[(allowed & (row > 0))[order]][:n_genes].tolist()


@pytest.mark.parametrize("call", [scx.get.splits, scx.get.clusters])
def test_small_and_large_matrices_are_summed_alike(fitted, call, monkeypatch):
    tables = []
    for few in (0, np.inf):
        monkeypatch.setattr(wide_sums, "_FEW", few)
        tables.append(call(fitted))
    pd.testing.assert_frame_equal(*tables)


@pytest.fixture(scope="module")
def blood():
    """Like blood: monocytes share CST3 with dendritic cells, and have more S100A4 than T cells."""
    types = ["mono", "dc", "naive", "memory"]
    rates = {
        "CD14": [3, 0.2, 0.02, 0.02],
        "LYZ": [12, 8, 0.2, 0.2],
        "FCER1A": [0.02, 4, 0.02, 0.02],
        "CST3": [9, 9, 0.1, 0.1],
        "IL7R": [0.1, 0.1, 2, 3],
        "CCR7": [0.05, 0.05, 2, 0.8],
        "S100A4": [9, 4, 0.5, 3],
    }
    adata = logged(
        planted({gene: dict(zip(types, row, strict=True)) for gene, row in rates.items()})
    )
    scx.tl.gene_information(adata, "cell_type", rank_by="specificity")
    sc.tl.rank_genes_groups(adata, "cell_type", method="wilcoxon")
    return adata


BLOOD = {
    "mono": ["CD14", "LYZ"],
    "dc": ["FCER1A", "CST3"],
    "naive": ["IL7R", "CCR7"],
    "memory": ["IL7R", "S100A4"],
}


@pytest.mark.parametrize("key", ["gene_information", "rank_genes_groups"])
def test_markers_below_the_top_genes_settle_a_tie(blood, key):
    found = scx.metrics.ranking_overlap(blood, key, BLOOD, n_genes=1)
    assert found.counts.loc["memory", "naive"] == found.counts.loc["memory", "memory"] == 1
    assert found.names.to_dict() == {name: name for name in BLOOD}


def test_a_tie_gives_no_name_and_shows_the_candidates(blood):
    markers = {"one": ["CD14"], "other": ["LYZ"], "T": ["IL7R"], "unmeasured": ["CD19"]}
    found = scx.metrics.ranking_overlap(blood, "gene_information", markers, n_genes=3)
    assert pd.isna(found.names["mono"])
    assert sorted(found.candidates["mono"]) == ["one", "other"]
    assert found.candidates["naive"] == ["T"]
    assert not found.matches["unmeasured"].any()
    del markers["T"]
    found = scx.metrics.ranking_overlap(blood, "gene_information", markers, n_genes=3)
    assert found.candidates["naive"] == []


def test_names_that_all_fit_badly_are_no_candidates():
    adata = ad.AnnData(var=pd.DataFrame(index=["shared", "a1", "a2", "b1", "b2"]))
    adata.uns["ranked"] = {
        "names": np.rec.fromarrays([adata.var_names.to_numpy(object)], names="cluster"),
        "logfoldchanges": np.rec.fromarrays([[3.0, -20, -20, -20, -20]], names="cluster"),
    }
    markers = {"a": ["shared", "a1", "a2"], "b": ["shared", "b1", "b2"]}
    found = scx.metrics.ranking_overlap(adata, "ranked", markers, n_genes=1)
    assert found.counts.loc["cluster"].tolist() == [1, 1]
    assert found.candidates["cluster"] == []


@pytest.mark.parametrize(("n_genes", "candidates"), [(3, ["T"]), (2, ["T", "B"])])
def test_stray_counts_of_an_absent_type_do_not_block_a_clear_name(n_genes, candidates):
    adata = ad.AnnData(var=pd.DataFrame(index=["CD3D", "IL32", "CD2", "CD7", "MS4A1", "CD79A"]))
    adata.uns["ranked"] = {
        "names": np.rec.fromarrays([adata.var_names.to_numpy(object)], names="cluster"),
        "logfoldchanges": np.rec.fromarrays([[6.0] * 6], names="cluster"),
    }
    markers = {"B": ["MS4A1", "CD79A"], "T": ["CD3D", "CD2", "CD7"]}
    found = scx.metrics.ranking_overlap(adata, "ranked", markers, n_genes=n_genes)
    assert found.candidates["cluster"] == candidates
    assert repr(found).splitlines()[1].endswith(f"[{', '.join(candidates)}]")


def test_a_ranking_without_fold_changes_names_by_its_top_genes(blood):
    adata = blood.copy()
    adata.uns["bare"] = {"names": adata.uns["gene_information"]["names"][:3]}
    names = scx.metrics.ranking_overlap(adata, "bare", BLOOD).names
    assert names[["mono", "dc", "naive"]].tolist() == ["mono", "dc", "naive"]


@pytest.mark.parametrize("with_genes", [True, False])
def test_clusters_of_antibodies_have_antibodies_for_markers(cells, with_genes, tmp_path):
    is_antibody = cells.var["marker_of"].notna() & (np.arange(cells.n_vars) % 2 == 0)
    cells.var["feature_types"] = np.where(is_antibody, "Antibody Capture", "Gene Expression")
    adata = cells if with_genes else cells[:, is_antibody].copy()
    scx.tl.sccfib(adata, mask_var=is_antibody[adata.var_names])
    adata.write_h5ad(tmp_path / "cells.h5ad")
    adata = ad.read_h5ad(tmp_path / "cells.h5ad")
    adata.obs["named"] = adata.obs["sccfib"].cat.rename_categories(lambda name: f"my {name}")
    for key in ("sccfib", "named"):
        best = scx.get.markers(adata, key, n_genes=1)["gene"]
        assert is_antibody[best].all()
        assert adata.var["marker_of"][best].nunique() == 4
        assert scx.get.clusters(adata, key, n_genes=1)["top_genes"].tolist() == best.tolist()
        scx.tl.gene_information(adata, key, rank_by="specificity")
        assert list(adata.uns["gene_information"]["names"][0]) == best.tolist()
    query = ad.AnnData(adata.X, adata.obs[[]], adata.var)
    scx.tl.predict(query, adata, groupby="named")
    assert (query.obs["named"] == adata.obs["named"]).mean() > 0.9
    explained = scx.get.explain(query, query.obs["named"].dropna().index[0], reference=adata)
    assert is_antibody[explained["part"].iloc[0]]
    if with_genes:
        adata.obs["halves"] = np.arange(adata.n_obs) % 2
        assert scx.get.clusters(adata, groupby="halves")["confidence"].isna().all()
        assert not is_antibody[scx.get.markers(adata, "halves", n_genes=None)["gene"]].any()


def test_either_method_lists_the_markers_of_any_labels(fitted):
    fitted.obs["halves"] = np.arange(fitted.n_obs) % 2
    tables = (scx.get.markers(fitted, key, groupby="halves") for key in ("sccfib", "igclaps"))
    pd.testing.assert_frame_equal(*tables)
    with refused(fitted, "cuts across"):
        scx.get.markers(fitted, "igclaps", groupby="halves", rank_by="attribution")
