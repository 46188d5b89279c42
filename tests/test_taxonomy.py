"""The three levels, their names, and what is said of each split."""

from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, ari, real, refused
from hypothesis import given
from hypothesis import strategies as st

import scx
from scx._sccfib.recipe import RECIPES
from scx._taxonomy.evidence import FINE_BAR

LEVELS = ["sccfib_broad", "sccfib", "sccfib_fine"]


@pytest.fixture(scope="module")
def path():
    """A trajectory, which has something at every level."""
    adata = scx.datasets.simulate(1000, 800, 6, trajectory=True)
    scx.tl.sccfib(adata)
    return adata


def assert_nested(obs, key):
    for coarser, finer in ((f"{key}_broad", key), (key, f"{key}_fine")):
        assert obs[coarser].isna().equals(obs[finer].isna())
        assert (obs.groupby(finer, observed=True)[coarser].nunique() == 1).all()
        assert obs[finer].value_counts().min() > 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_clusters": 1},
        {"n_clusters": 2},
        {"n_clusters": 25},
        {"resolution": 0.2},
        {"resolution": 20},
        {"n_clusters": 5, "flavor": "paper", "n_init": 1},
        {"mask_obs": np.arange(1000) % 3 > 0},
    ],
)
def test_levels_are_nested_and_fine_labels_carry_their_parents(path, options):
    obs = scx.tl.sccfib(path, copy=True, **options).obs
    assert_nested(obs, "sccfib")
    assert obs["sccfib"].nunique() == options.get("n_clusters", obs["sccfib"].nunique())
    obs = obs.dropna(subset="sccfib")
    parents, numbers = obs["sccfib_fine"].astype(str).str.split("_", expand=True).T.to_numpy()
    assert (parents == obs["sccfib"].to_numpy(object)).all()
    assert pd.crosstab(numbers.astype(int), parents).diff().max().fillna(0).max() <= 0
    assert obs["sccfib_broad"].value_counts(sort=False).is_monotonic_decreasing
    for level in LEVELS:
        assert obs[f"{level}_confidence"].between(0, 1, inclusive="neither").all()


def test_levels_of_a_restricted_fit(path):
    obs = scx.tl.sccfib(path, restrict_to=("sccfib", ["0"]), copy=True).obs
    assert_nested(obs, "sccfib_R")
    inside = obs["sccfib"] == "0"
    assert obs["sccfib_R_fine"][inside].str.fullmatch(r"0,\d+_\d+").all()
    assert obs["sccfib_R_fine"][~inside].tolist() == obs["sccfib"][~inside].tolist()


def test_another_method_under_the_same_key_leaves_no_stale_level(fitted):
    scx.tl.igclaps(fitted, 4, flavor="paper", epochs=1, key_added="sccfib")
    assert not fitted.obs.columns.str.contains("sccfib_(?:broad|fine)").any()


def test_recut_keeps_the_names_of_what_it_does_not_change(path):
    adata = path.copy()
    adata.obs["sccfib"] = adata.obs["sccfib"].cat.rename_categories("type {}".format)
    fitted = adata.obs["sccfib"].astype(str)
    for step in (-1, 1):
        scx.tl.recut(adata, fitted.nunique() + step, key_added="cut")
        cut = adata.obs["cut"].astype(str)
        old, new = (sorted(set(labels[cut != fitted])) for labels in (fitted, cut))
        assert new == (["+".join(old)] if step < 0 else [f"{old[0]}_0", f"{old[0]}_1"])
        assert len(old) == (2 if step < 0 else 1)
    for level in LEVELS:
        scx.tl.recut(adata, adata.obs[level].nunique(), key_added="cut")
        assert ari(adata.obs["cut"], adata.obs[level]) == 1
        confidences = adata.obs[["cut_confidence", f"{level}_confidence"]].to_numpy().T
        np.testing.assert_allclose(*confidences, atol=1e-4)


def test_a_weak_split_does_not_look_sure(fitted):
    scx.tl.recut(fitted, 5)
    table = scx.get.clusters(fitted, groupby="sccfib_5")
    divided = table.index.str.contains("_")
    assert table["confidence"][divided].max() < 0.6 < 0.9 < table["confidence"][~divided].min()


@pytest.mark.parametrize("level", ["sccfib_broad", "sccfib_fine"])
def test_a_level_is_accepted_wherever_labels_are(path, level):
    adata, names = path.copy(), path.obs[level].cat.categories.tolist()
    assert len(names) != adata.obs["sccfib"].nunique()
    means = adata.obs.groupby(level, observed=True)[f"{level}_confidence"].mean()
    for choice in ({"key": level}, {"groupby": level}):
        np.testing.assert_allclose(scx.get.clusters(adata, **choice)["confidence"], means)
        assert scx.get.markers(adata, n_genes=1, **choice)["cluster"].tolist() == names
        assert scx.get.explain(adata, "cell0", **choice)["cluster"][0] == adata.obs[level].iloc[0]
        scx.tl.predict(adata, adata, key_added="again", rejection_rate=0, **choice)
        assert (adata.obs["again"] == adata.obs[level]).mean() > 0.6
        scx.tl.stability(adata, n_rounds=1, **choice)
        assert adata.uns[f"{level}_stability"].index.tolist() == names
        ticks = scx.pl.stability(adata, show=False, **choice).get_yticklabels()
        assert [tick.get_text() for tick in ticks] == names
    scx.tl.gene_information(adata, level, n_splits=1)
    assert list(adata.uns["gene_information"]["names"].dtype.names) == names
    texts = [text.get_text() for text in scx.pl.tree(adata, key=level, show=False).texts]
    assert {text.split(" (")[0] for text in texts} >= set(names)


@pytest.mark.parametrize("resolution", [0.6, 1, 1.4])
def test_splits_and_their_plot_agree_with_the_clusters(path, resolution):
    adata = scx.tl.sccfib(path, resolution=resolution, copy=True)
    splits = scx.get.splits(adata)
    for level, column in zip(("broad", "default", "fine"), LEVELS, strict=True):
        assert 1 + (splits["level"] <= level).sum() == adata.obs[column].nunique()
    assert ((splits["evidence"] > resolution**-2) == (splits["level"] <= "default")).all()
    assert ((splits["evidence"] > FINE_BAR) == (splits["level"] <= "fine")).all()

    ax = scx.pl.evidence(adata, show=False)
    evidence, rows = np.vstack([points.get_offsets() for points in ax.collections]).T
    for line, column in zip(ax.lines, LEVELS[1:], strict=True):
        assert ((evidence > line.get_xdata()[0]) == (rows + 2 <= adata.obs[column].nunique())).all()


def test_splits_name_their_sides_and_genes(fitted):
    splits = scx.get.splits(fitted, n_genes=3)
    assert splits["kind"].tolist() == ["gap"] * 3 + ["noise"] * (len(splits) - 3)
    for _, split in splits.head(3).iterrows():
        for side in "ab":
            inside = fitted.obs["sccfib"].isin(split[f"clusters_{side}"].split(", "))
            assert inside.sum() == split[f"n_cells_{side}"]
            owners = fitted.var["marker_of"][split[f"genes_{side}"].split(", ")]
            assert owners.isin(fitted.obs["cell_type"][inside]).all()
    part = fitted[fitted.obs["sccfib"] != "3"].copy()
    assert (scx.get.splits(part)["kind"] == "gap").sum() == 2


def test_a_trajectory_is_cut_through_gradients(path):
    splits = scx.get.splits(path).query("level != 'none'")
    assert len(splits) >= 5
    assert (splits["kind"] == "gradient").all()


@given(
    seed=st.integers(0, 100),
    n_cells=st.sampled_from([30, 200, 1500]),
    n_genes=st.sampled_from([100, 1500]),
    depth=st.sampled_from([150, 100_000]),
)
def test_noise_is_one_cluster_at_every_level(seed, n_cells, n_genes, depth):
    options = {"n_markers": 0, "depth": depth, "depth_spread": 0.6, "rng": seed}
    adata = scx.datasets.simulate(n_cells, n_genes, 1, **options)
    scx.tl.sccfib(adata)
    assert adata.obs[LEVELS].nunique().tolist() == [1, 1, 1]
    assert (scx.get.splits(adata)["kind"] == "noise").all()


def test_copies_of_cells_make_no_clusters(cells):
    adata = ad.concat([cells[:150]] * 12, index_unique="-")
    scx.tl.sccfib(adata)
    assert ari(adata.obs["sccfib_fine"], adata.obs["cell_type"]) == 1
    with refused(adata, "150 cells that differ"):
        scx.tl.sccfib(adata, 200)


def test_the_classic_blood_cells():
    adata = real("pbmc3k")
    scx.tl.sccfib(adata)

    def homes(level):
        return pd.crosstab(adata.obs["cell_type"], adata.obs[level]).idxmax(axis=1)

    broad, default, fine = map(homes, LEVELS)
    assert broad["CD8 T"] == broad["Naive CD4 T"] != broad["CD14+ Mono"] == broad["DC"]
    assert default.drop("Memory CD4 T").is_unique
    assert fine.is_unique
    assert scx.metrics.agreement(adata, "cell_type", "sccfib_fine")["named F1"].item() > 0.88


def test_a_branchs_own_cells_resolve_types_that_the_sample_cannot(monkeypatch):
    small = replace(RECIPES["scx"].embedding, sample_size=2000)
    monkeypatch.setitem(RECIPES, "scx", replace(RECIPES["scx"], embedding=small))
    shares = [40, 25, 20] + [1.5] * 10
    adata = scx.datasets.simulate(16_000, 3000, shares, fold_change=7, depth=600)

    def recovered():
        scx.tl.sccfib(adata)
        return scx.metrics.agreement(adata, "cell_type", "sccfib_fine")["recovered"].item()

    with_branches = recovered()
    monkeypatch.setattr(
        "scx._embedding.cells.with_branch_axes",
        lambda _, weights, axes, size: axes.projection(weights, axes.emphasis()),
    )
    assert recovered() + 0.3 < with_branches


def test_type_f1_and_named_f1():
    sizes = {("a", 0): 20, ("a", 1): 20, ("b", 2): 30, ("c", 2): 10, ("rare", 2): 5}
    obs = pd.DataFrame([pair for pair, n in sizes.items() for _ in range(n)], columns=["t", "k"])
    table = scx.metrics.agreement(ad.AnnData(obs=obs.rename(index=str)), "t", "k")
    assert table["type F1"].item() == pytest.approx(np.mean([40 / 60, 60 / 75, 20 / 55]))
    assert table["named F1"].item() == pytest.approx(np.mean([1, 60 / 75, 0]))


def test_a_result_of_the_first_release_has_a_plot_but_no_kinds():
    adata = ad.read_h5ad(ROOT / "tests" / "stored" / "sccfib_1.h5ad")
    assert scx.pl.evidence(adata, show=False).get_title() == "3 clusters"
    with refused(adata, "Run scx.tl.sccfib again"):
        scx.get.splits(adata)
