"""Each verdict is given for its planted cause, and withheld from what only looks like it."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import contents, logged, real, refused, with_matrix
from scipy import sparse

import scx
from scx._anndata.source import choose_matrix
from scx._expression import chunks
from scx._verdicts.batches import dominant_batches
from scx._verdicts.cycling import CYCLE_GENES
from scx._verdicts.sums import ClusterSums

MITO = slice(0, 10)


@pytest.fixture(scope="module")
def types():
    """Four types of 200 cells, with ten genes that no type marks called mitochondrial."""
    adata = scx.datasets.simulate(800, 800, [0.25] * 4, depth=1200)
    adata = adata[:, np.argsort(adata.var["marker_of"].str.startswith("type") == 1, kind="stable")]
    genes = [f"mt-{i}" for i in range(10)] + list(adata.var_names[10:])
    return ad.AnnData(adata.X.toarray().astype(int), adata.obs.copy(), adata.var.set_axis(genes))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def counts_of(types, kind, count=50):
    return types.X[types.obs["cell_type"] == f"type {kind}"][:count].copy()


def with_group(types, counts):
    labels = [*types.obs["cell_type"], *["new"] * len(counts)]
    obs = pd.DataFrame({"label": labels}, index=np.arange(len(labels)).astype(str))
    return ad.AnnData(sparse.csr_matrix(np.vstack([types.X, counts]), dtype="f4"), obs, types.var)


def judged(types, counts):
    """The new group's verdict and reason. The types must not be blamed for it."""
    table = scx.get.clusters(with_group(types, counts), "label")
    assert set(table["verdict"].drop("new")) <= {"distinct", "gradient", "unsupported"}
    return table.loc["new", "verdict"], table.loc["new", "reason"]


def test_types_are_distinct(types):
    table = scx.get.clusters(types, "cell_type")
    assert set(table["verdict"]) == {"distinct"}
    assert table["reason"].str.contains(r"type \d \(separation \d").all()
    for name, genes in table["top_genes"].items():
        assert set(types.var["marker_of"][genes.split(", ")]) == {name}


def test_doublets_name_their_parents(types):
    verdict, reason = judged(types, counts_of(types, 1) + counts_of(types, 3))
    assert verdict == "doublets"
    assert {f"type {i}" for i in range(4) if f"type {i}" in reason} == {"type 1", "type 3"}


def test_other_mixtures_are_not_doublets(types, rng):
    first, second = counts_of(types, 1), counts_of(types, 3)
    stage = rng.binomial(first + second, 0.53)
    deep_and_lumped = np.vstack([cells + cells[::-1] for cells in (first, second)])
    with_own_genes = first + second
    with_own_genes[:, 20:30] += 60
    for counts in (stage, deep_and_lumped, with_own_genes):
        assert judged(types, counts)[0] in ("gradient", "distinct")


def test_a_handful_of_cells_is_not_condemned(types, rng):
    for counts in (
        counts_of(types, 1, 4) + counts_of(types, 3, 4),
        rng.binomial(counts_of(types, 2, 4), 0.15),
    ):
        assert judged(types, counts)[0] not in ("doublets", "low quality")


def test_poor_copies_are_low_quality(types, rng):
    verdict, reason = judged(types, rng.binomial(counts_of(types, 2), 0.15))
    assert verdict == "low quality"
    assert "most like type 2" in reason

    pool = types.X.mean(axis=0)
    verdict, reason = judged(types, rng.poisson(pool * 0.15, (50, len(pool))))
    assert verdict == "low quality"
    assert "ambient" in reason

    dying = counts_of(types, 2)
    dying[:, MITO] += 50
    verdict, reason = judged(types, dying)
    share = np.median(dying[:, MITO].sum(axis=1) / dying.sum(axis=1))
    assert verdict == "low quality"
    assert reason.startswith(f"{share:.0%} mitochondrial")


def test_genes_of_its_own_make_a_type_of_a_poor_cluster(types, rng):
    platelets, muscle = rng.binomial(counts_of(types, 2), 0.1), counts_of(types, 2)
    platelets[:, 20:30] += rng.poisson(8, (50, 10))
    assert judged(types, platelets)[0] == "distinct"
    muscle[:, :20] += 50
    verdict, reason = judged(types, muscle)
    assert verdict in ("distinct", "gradient")
    assert "mitochondrial" in reason


def test_a_few_damaged_cells_get_a_note_and_condemn_nothing(types):
    adata = types.copy()
    adata.X[np.flatnonzero(adata.obs["cell_type"] == "type 1")[:50], MITO] += 200
    table = scx.get.clusters(adata, "cell_type")
    assert set(table["verdict"]) == {"distinct"}
    assert table["mitochondrial_share"]["type 1"] > 0.15
    assert table.index[table["reason"].str.contains("of its cells are over")].tolist() == ["type 1"]


@pytest.mark.parametrize("spell", [str.upper, str.capitalize])
def test_cycling_in_human_and_mouse_symbols(types, rng, spell):
    dividing = counts_of(types, 0)
    dividing[:, 20:45] += rng.poisson(8, (50, 25))
    adata = with_group(types, dividing)
    adata.var["symbol"] = [
        *adata.var_names[:20],
        *map(spell, CYCLE_GENES[:25]),
        *adata.var_names[45:],
    ]
    assert "cycling" not in set(scx.get.clusters(adata, "label")["verdict"])
    table = scx.get.clusters(adata, "label", gene_symbols="symbol")
    assert table.index[table["verdict"] == "cycling"].tolist() == ["new"]
    assert "against type 0" in table.loc["new", "reason"]


def test_one_batch_is_named(types, rng):
    adata = types.copy()
    donors = np.where(adata.obs["cell_type"] == "type 2", "b", rng.choice(list("abcd"), 800))
    adata.obs["donor"] = pd.Categorical(np.where(rng.random(800) < 0.05, None, donors))
    table = scx.get.clusters(adata, "cell_type", batch_key="donor")
    assert table.index[table["verdict"] == "one batch"].tolist() == ["type 2"]
    assert table.loc["type 2", "reason"].startswith("100% of its cells are from donor 'b'")
    assert not table["reason"].str.contains("unlike").any()


def test_size_and_chance_excuse_a_batch():
    assert dominant_batches(np.array([[900, 100], [95, 5], [2, 48]])).tolist() == [-1, -1, 1]
    assert dominant_batches(np.array([[500, 500], [4, 0], [40, 0]])).tolist() == [-1, -1, 0]


def test_a_cluster_of_unlike_batches_says_so(types, rng):
    adata, kinds = types.copy(), types.obs["cell_type"].astype(str)
    adata.obs["label"] = kinds.replace({"type 2": "tumour", "type 3": "tumour"})
    adata.obs["donor"] = kinds.map({"type 2": "a", "type 3": "b"}).fillna(
        pd.Series(rng.choice(["a", "b"], 800), adata.obs_names)
    )
    reasons = scx.get.clusters(adata, "label", batch_key="donor")["reason"]
    assert reasons.index[reasons.str.contains("very unlike")].tolist() == ["tumour"]
    assert "donor 'a' and donor 'b'" in reasons["tumour"]


def test_parts_of_one_population_are_unsupported(types):
    adata, own = types.copy(), (types.obs["cell_type"] == "type 0").to_numpy()
    values = logged(with_matrix(adata, adata.X.astype("f4"))).X[own]
    # The best split that the cells allow, and so the hardest to see through.
    side = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)[0][:, 0] > 0
    adata.obs["label"] = adata.obs["cell_type"].astype(str)
    adata.obs.loc[own, "label"] = np.where(side, "left", "right")
    table = scx.get.clusters(adata, "label")
    assert table["verdict"].tolist() == ["unsupported"] * 2 + ["distinct"] * 3
    assert "from right" in table.loc["left", "reason"]


def test_stretches_of_a_path_name_their_neighbours():
    adata = scx.datasets.simulate(800, 600, 3, trajectory=True)
    adata.obs["stage"] = pd.qcut(adata.obs["time"], 5, labels=list("ABCDE"))
    table = scx.get.clusters(adata, "stage")
    assert set(table["verdict"]) == {"gradient"}
    assert table.loc["A", "reason"].startswith("runs on into B")
    assert table.loc["C", "reason"].startswith(("runs on into B, D", "runs on into D, B"))


def test_verdicts_follow_the_fits_splits_under_any_name(fitted):
    scx.tl.recut(fitted, 6)
    table = scx.get.clusters(fitted, "sccfib_6")
    assert scx.get.splits(fitted)["kind"].tolist()[:5] == ["gap"] * 3 + ["noise"] * 2
    assert (
        table["verdict"] == np.where(table.index.str.contains("_"), "unsupported", "distinct")
    ).all()

    # Only the stored tree can say this, and it must be found behind the new names too.
    fitted.uns["sccfib"]["model"]["taxonomy"]["kinds"][-5:-3] = 1
    fitted.obs["names"] = fitted.obs["sccfib_6"].cat.rename_categories(lambda name: f"my {name}")
    expected = table["verdict"].astype(str).replace("unsupported", "gradient").tolist()
    assert scx.get.clusters(fitted, "names")["verdict"].tolist() == expected


def test_one_cluster_and_one_cell(cells):
    cells.obs["all"], cells.obs["one"] = "a", ["alone"] + ["rest"] * (cells.n_obs - 1)
    assert scx.get.clusters(cells, "all")["top_genes"].tolist() == [""]
    assert scx.get.clusters(cells, "one")["verdict"].tolist() == ["unsupported", "distinct"]
    cells.obs["each"] = cells.obs_names
    assert len(scx.get.clusters(cells[:12].copy(), "each", batch_key="all")) == 12


def test_columns_of_obs_are_averaged(fitted, rng):
    fitted.obs["score"] = np.where(rng.random(fitted.n_obs) < 0.1, np.nan, rng.random(fitted.n_obs))
    fitted.obs["total"] = pd.array(rng.random(fitted.n_obs) < 0.3, "boolean")
    before = contents(fitted)
    table = scx.get.clusters(fitted, obs_keys=["score", "total"])
    means = fitted.obs.groupby("sccfib", observed=True)[["score", "total"]].mean().astype(float)
    np.testing.assert_allclose(table[["score", "obs_total"]], means)
    assert scx.get.clusters(fitted, obs_keys="score").columns[-1] == "score"
    assert contents(fitted) == before
    for name, message in (("cell_type", "no mean"), ("absent", "not in adata.obs")):
        with refused(fitted, f"obs_keys='{name}'.*{message}"):
            scx.get.clusters(fitted, obs_keys=[name])


def test_masked_genes_are_not_listed_but_still_judge(types):
    dying = counts_of(types, 2)
    dying[:, MITO] += 50
    adata = with_group(types, dying)
    allowed = ~adata.var_names.str.startswith("mt-")
    table = scx.get.clusters(adata, "label", mask_var=allowed)
    assert table.loc["new", "verdict"] == "low quality"
    assert "mt-" not in table.loc["new", "top_genes"]
    assert "mt-" in scx.get.clusters(adata, "label").loc["new", "top_genes"]


def test_every_container_and_state_gives_the_same(types, tmp_path):
    adata = with_group(types, counts_of(types, 1) + counts_of(types, 3))
    adata.obs["donor"] = np.arange(adata.n_obs) % 3
    adata.write_h5ad(tmp_path / "cells.h5ad")
    lazy = with_matrix(adata, da.from_array(adata.X.toarray(), chunks=(300, -1)))
    expected = scx.get.clusters(adata, "label", batch_key="donor").drop(columns="total")
    for other in (ad.read_h5ad(tmp_path / "cells.h5ad", backed="r"), lazy, logged(adata)):
        found = scx.get.clusters(other, "label", batch_key="donor").drop(columns="total")
        pd.testing.assert_frame_equal(found, expected)


def test_cells_are_read_to_check_them_and_to_sum_them(monkeypatch):
    adata, rows, read = scx.datasets.simulate(12_000, 200, 3, depth=300), [], chunks._read
    monkeypatch.setattr(chunks, "_read", lambda m, own: rows.append(len(own)) or read(m, own))
    scx.get.clusters(adata, "cell_type")
    assert adata.n_obs <= sum(rows) < 2.1 * adata.n_obs


def test_sums_match_plain_numpy(types):
    expression, codes = choose_matrix(types).expression, np.arange(types.n_obs) % 3
    sums, values = ClusterSums.of(expression, codes), expression.load().toarray()
    expected = {
        "logged": values,
        "shares": values / values.sum(axis=1, keepdims=True),
        "detected": values > 0,
        "values": np.expm1(values),
        "squares": np.expm1(values) ** 2,
        "logged_squares": values**2,
    }
    for name, by_cell in expected.items():
        np.testing.assert_allclose(getattr(sums, name), np.eye(3)[codes].T @ by_cell, rtol=1e-4)


def test_a_few_deep_cells_do_not_make_their_type_shallow(types, rng):
    shallow, deep = with_matrix(types, rng.binomial(types.X, 0.15)), counts_of(types, 2, 200)
    for count, verdict in ((40, "unsupported"), (200, "low quality")):
        table = scx.get.clusters(with_group(shallow, deep[:count]), "label")
        assert table.loc["type 2", "verdict"] == verdict


def test_pbmc_types_are_sound_and_platelets_distinct():
    verdicts = scx.get.clusters(real("pbmc3k"), "cell_type")["verdict"]
    assert set(verdicts) == {"gradient", "distinct"}
    assert verdicts[["Platelet", "B", "Naive CD4 T"]].tolist() == ["distinct"] * 2 + ["gradient"]
