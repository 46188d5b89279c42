"""What both methods promise."""

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ari, contents, fit, model_of, real
from scipy import stats
from sklearn.metrics import roc_auc_score

import scx
from scx.datasets._counts import draw_counts

both = pytest.mark.parametrize("method", METHODS)


@both
def test_every_slot_is_written(clustered, method):
    labels, record = clustered.obs[method], clustered.uns[method]
    assert labels.cat.categories.tolist() == ["0", "1", "2", "3"]
    assert labels.value_counts(sort=False).is_monotonic_decreasing
    assert ari(labels, clustered.obs["cell_type"]) == 1
    assert clustered.obs[f"{method}_confidence"].between(0, 1, inclusive="neither").all()
    assert np.isfinite(clustered.obsm[record["params"]["use_rep"]]).all()
    assert record["params"]["use_rep"] == f"X_{method}"
    for name in ("connectivities", "distances"):
        assert record[f"{name}_key"] == f"{method}_{name}"
        assert clustered.obsp[f"{method}_{name}"].getnnz(axis=1).all()
    assert record["model"]["format_version"] == 2
    assert record["params"]["rng"] == 0


@both
def test_key_added_renames_everything_and_copy_leaves_the_original(cells, method):
    before = contents(cells)
    result = fit(method, cells, key_added="mine", copy=True)
    assert contents(cells) == before
    added = {*result.obs, *result.obsm, *result.obsp, *result.uns} - {*cells.obs}
    assert added == {
        "mine",
        *(f"mine{level}{part}" for level in ("_broad", "_fine") for part in ("", "_confidence")),
        "X_mine",
        *["mine_attention"] * (method == "igclaps"),
        *(f"mine_{s}" for s in ("confidence", "leaf", "connectivities", "distances")),
    }


@both
def test_the_same_seed_gives_the_same_result_on_any_threads(method):
    adata = scx.datasets.simulate(2500, 400, trajectory=True, n_markers=15)
    results = [
        fit(method, adata, 7, n_jobs=jobs, rng=seed, copy=True)
        for jobs, seed in ((1, 3), (3, 3), (1, 4))
    ]
    assert contents(results[0].obs) == contents(results[1].obs) != contents(results[2].obs)
    np.testing.assert_array_equal(*(result.obsm[f"X_{method}"] for result in results[:2]))


@both
@pytest.mark.parametrize("count", [1, 2, 9, 60])
@pytest.mark.parametrize("flavor", ["scx", "paper"])
def test_n_clusters_is_exact(cells, method, count, flavor):
    fit(method, cells, count, flavor=flavor)
    assert (
        cells.obs[method].value_counts().gt(0).sum()
        == len(cells.obs[method].cat.categories)
        == count
    )


def test_as_many_clusters_as_cells(cells):
    few = cells[:20].copy()
    scx.tl.sccfib(few, 20)
    assert few.obs["sccfib"].nunique() == 20


def test_the_papers_flavor_and_its_single_views(cells):
    for alpha in (None, 1, 0):
        scx.tl.sccfib(cells, 4, flavor="paper", alpha=alpha, beta=1e3 if alpha == 1 else None)
        assert ari(cells.obs["sccfib"], cells.obs["cell_type"]) > (0.5 if alpha == 0 else 0.6)
        assert cells.uns["sccfib"]["params"]["alpha"] == (0.7 if alpha is None else alpha)
    assert (cells.uns["sccfib"]["params"]["beta"], cells.uns["sccfib"]["params"]["n_init"]) == (
        8,
        10,
    )


def test_resolution_steers_the_count():
    adata = scx.datasets.simulate(1000, 800, 5, trajectory=True)
    counts = [
        scx.tl.sccfib(adata, resolution=r, copy=True).obs["sccfib"].nunique() for r in (0.4, 1, 3)
    ]
    assert counts[0] < counts[1] < counts[2]


@both
@pytest.mark.parametrize("n_cells", [200, 5000])
def test_one_population_is_one_cluster(method, n_cells, messages):
    adata = scx.datasets.simulate(n_cells, 1000, 1, depth_spread=0.7, dispersion=0.8)
    fit(method, adata)
    assert adata.obs[method].nunique() == 1
    assert adata.uns[method]["structureless"]
    assert len(messages) == 1
    assert "one cluster" in messages[0]
    with pytest.raises(ValueError, match="nothing to contrast"):
        scx.get.explain(adata, "cell0", key=method)
    assert fit(method, adata, 3, copy=True).obs[method].nunique() == 3
    assert fit(method, adata, resolution=2, copy=True).obs[method].nunique() > 1


@pytest.mark.parametrize(("n_cells", "n_types"), [(4000, 40), (1500, 60)])
def test_many_types_of_equal_size_are_structure(n_cells, n_types):
    adata = scx.datasets.simulate(n_cells, n_types=[1] * n_types)
    scx.tl.sccfib(adata)
    assert ari(adata.obs["sccfib"], adata.obs["cell_type"]) > 0.8


@pytest.mark.parametrize("n_genes", [50, 400])
def test_types_are_found_where_every_cell_detects_every_gene(n_genes):
    adata = scx.datasets.simulate(2000, n_genes, 3, n_markers=8, depth=1000 * n_genes)
    scx.tl.sccfib(adata)
    assert ari(adata.obs["sccfib"], adata.obs["cell_type"]) > 0.99


def test_a_rare_type_does_not_break_up_one_large_population():
    adata = scx.datasets.simulate(8000, 1000, [0.995, 0.005])
    scx.tl.sccfib(adata)
    assert ari(adata.obs["sccfib"], adata.obs["cell_type"]) > 0.95


@both
@pytest.mark.parametrize(("n_cells", "n_types", "fold_change"), [(6000, 12, 11), (8000, 20, 10)])
def test_eighteen_cells_that_resemble_none_of_many_types_are_found(
    method, n_cells, n_types, fold_change
):
    """Both an approximate search for neighbours and training can lose them."""
    shares = [*[(n_cells - 18) / n_types / n_cells] * n_types, 18 / n_cells]
    adata = scx.datasets.simulate(
        n_cells, 2000, shares, n_markers=20, fold_change=fold_change, depth=600
    )
    counts = pd.crosstab(adata.obs["cell_type"], fit(method, adata, copy=True).obs[method])
    rare = counts.loc[f"type {n_types}"]
    assert (2 * rare / (rare.sum() + counts.sum())).max() > 0.7


@pytest.mark.parametrize(("n_cells", "n_stages"), [(200, 2), (1000, 2), (1000, 5), (4000, 3)])
def test_a_trajectory_is_cut_into_contiguous_segments(n_cells, n_stages):
    adata = scx.datasets.simulate(n_cells, n_types=n_stages, trajectory=True)
    scx.tl.sccfib(adata)
    count = adata.obs["sccfib"].nunique()
    assert count > 1
    # The same sizes, cut exactly along time.
    segments = (
        adata.obs.groupby("sccfib", observed=True)["time"]
        .agg(["median", "size"])
        .sort_values("median")
    )
    exact = np.repeat(segments.index.astype(str), segments["size"])
    assert np.mean(adata.obs.sort_values("time")["sccfib"].to_numpy(object) == exact) > 0.85


@both
def test_forty_jurkat_cells_are_found(method):
    adata = real("jurkat_rare_log")
    getattr(scx.tl, method)(adata)
    counts = pd.crosstab(adata.obs["cell_type"], adata.obs[method])
    assert (2 * counts.loc["Jurkat"] / (40 + counts.sum())).max() >= 0.95


def test_confidence_is_low_near_the_cuts_of_a_trajectory():
    adata = scx.datasets.simulate(1000, 800, 2, trajectory=True)
    scx.tl.sccfib(adata, 2)
    ends = (
        adata.obs.groupby("sccfib", observed=True)["time"]
        .agg(["median", "size"])
        .sort_values("median")
    )
    cut = np.sort(adata.obs["time"])[ends["size"].iloc[0]]
    assert roc_auc_score(abs(adata.obs["time"] - cut) > 0.1, adata.obs["sccfib_confidence"]) > 0.85


@pytest.mark.parametrize("options", [{}, {"n_clusters": 7}, {"n_clusters": 6, "flavor": "paper"}])
def test_levels_are_nested_and_include_the_fitted_one(cells, options):
    scx.tl.sccfib(cells, **options)
    count, n_leaves = cells.obs["sccfib"].nunique(), cells.obs["sccfib_leaf"].nunique()
    assert n_leaves >= 3 * count
    assert len(model_of(cells).taxonomy.evidence) == n_leaves - 1
    for level in range(1, n_leaves + 1, 1):
        scx.tl.recut(cells, level, key_added="finer")
        assert cells.obs["finer"].nunique() == level
        if level > 1:
            assert (cells.obs.groupby("finer", observed=True)["coarser"].nunique() == 1).all()
        cells.obs["coarser"] = cells.obs["finer"]
    scx.tl.recut(cells, count)
    assert cells.obs[f"sccfib_{count}"].equals(cells.obs["sccfib"])


def test_recut_of_one_branch(fitted):
    scx.tl.recut(fitted, 3, restrict_to=("sccfib", ["1"]))
    labels = fitted.obs["sccfib_3_R"]
    assert labels.cat.categories.tolist() == ["0", "1,0", "1,1", "1,2", "2", "3"]
    assert (labels.str.split(",").str[0] == fitted.obs["sccfib"].astype(str)).all()


def test_a_recut_without_the_graph_keeps_no_confidence_of_an_earlier_cut(fitted):
    scx.tl.recut(fitted, 3, key_added="cut")
    del fitted.obsp["sccfib_connectivities"]
    scx.tl.recut(fitted, 5, key_added="cut")
    assert "cut_confidence" not in fitted.obs


def test_writing_labels_again_drops_what_described_the_old_ones(fitted):
    scx.tl.gene_information(fitted)
    scx.tl.gene_information(fitted, "cell_type", key_added="kept")
    fitted.uns["sccfib_colors"], fitted.uns["dendrogram_sccfib"] = ["red"], {}
    scx.tl.sccfib(fitted, 2)
    assert set(fitted.uns) == {"sccfib", "igclaps", "kept"}


def test_agreement_table(cells):
    cells.obs["same"] = cells.obs["cell_type"].cat.codes + 5
    cells.obs["lumped"] = cells.obs["cell_type"] == "type 0"
    cells.obs["partial"] = cells.obs["cell_type"].where(np.arange(cells.n_obs) < 100)
    table = scx.metrics.agreement(cells, "cell_type", ["same", "lumped", "partial"])
    np.testing.assert_allclose(table.loc[["same", "partial"], :"recovered"], 1)
    sizes = cells.obs["cell_type"].value_counts()
    assert table.loc["lumped", "accuracy"] == pytest.approx(sizes.iloc[:2].sum() / cells.n_obs)
    assert table.loc["lumped", "recovered"] == 0.25
    assert table["n_cells"].tolist() == [360, 360, 100]


def test_simulation_is_seeded_and_can_imitate(simulated):
    again = scx.datasets.simulate(360, 600, 4, n_markers=20, depth=900, n_jobs=1)
    assert contents(again) == contents(simulated)
    imitation = scx.datasets.simulate(500, like=simulated)
    scx.tl.gene_information(imitation, "cell_type")
    assert (
        simulated.var["marker_of"][imitation.uns["gene_information"]["names"]["type 2"][:10]]
        == "type 2"
    ).all()


@pytest.mark.parametrize("mean", [0.05, 1, 15, 300])
@pytest.mark.parametrize("shape", [0.3, 50])
def test_simulated_counts_are_negative_binomial(mean, shape):
    means, shapes = np.full((2000, 50), mean, "f4"), np.full(50, shape, "f4")
    counts = draw_counts(means, shapes, np.random.default_rng(0)).toarray().ravel()
    law = stats.nbinom(shape, shape / (shape + mean))
    marks = law.ppf([0.1, 0.5, 0.9, 0.99])
    np.testing.assert_allclose((counts[:, None] <= marks).mean(axis=0), law.cdf(marks), atol=0.006)
