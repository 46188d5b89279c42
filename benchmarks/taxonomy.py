"""What a taxonomy must get right, beyond its mean scores. True labels are used only to score."""

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from common import TRUTH, check, load, parse, run_parts, show
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score

import scx
from scx._anndata.stored import StoredFit
from scx.datasets import simulate

CLEAR_TYPES = [
    "cellbench_5cl_celseq2", "pbmc_facs", "baron_mouse", "pbmc3k", "kang_ctrl", "darmanis",
    "pollen_300", "zhengmix8eq_500",
]  # fmt: skip


def fitted(adata, **options):
    return scx.tl.sccfib(adata, copy=True, **options)


def f1_of(adata, key, cells):
    """Of the cluster that matches these cells best."""
    counts = pd.crosstab(np.asarray(cells), adata.obs[key].to_numpy())
    return (2 * counts.loc[True] / (counts.loc[True].sum() + counts.sum())).max()


def kept_apart(adata, key, truth, first, second):
    """The share of a type's cells in clusters that favour it over the other; of two, the lower."""
    counts = pd.crosstab(adata.obs[truth], adata.obs[key])
    pair = np.array([counts.loc[types].sum() for types in (first, second)])
    shares = pair / pair.sum(axis=1, keepdims=True)
    return (shares * (shares > shares[::-1])).sum(axis=1).min()


def with_cells(adata, counts, name):
    obs = pd.DataFrame({TRUTH: name}, [f"{name} {index}" for index in range(counts.shape[0])])
    return ad.concat([adata, ad.AnnData(sparse.csr_matrix(counts), obs, adata.var[[]])])


def classics(args):
    pbmc = load(args.data, "pbmc3k")
    found, naive, memory = fitted(pbmc), ["Naive CD4 T"], ["Memory CD4 T"]
    check(
        "CD8 from CD4 T cells", kept_apart(found, "sccfib", TRUTH, ["CD8 T"], naive + memory), 0.7
    )
    check("naive from memory, fine", kept_apart(found, "sccfib_fine", TRUTH, naive, memory), 0.7)
    quick = fitted(sc.datasets.pbmc68k_reduced())
    t_cells = [name for name in quick.obs["bulk_labels"].unique() if name[:3] in ("CD4", "CD8")]
    apart = kept_apart(quick, "sccfib", "bulk_labels", t_cells, ["CD56+ NK"])
    check("T from NK cells in the quick start", apart, 0.7)
    rng = np.random.default_rng(0)
    b_cells, monocytes = (
        pbmc.X[rng.choice(np.flatnonzero(pbmc.obs[TRUTH] == name), 60, replace=False)]
        for name in ("B", "CD14+ Mono")
    )
    mixed = fitted(with_cells(pbmc, b_cells + monocytes, "doublet"))
    check(
        "F1 of 60 doublets, fine", f1_of(mixed, "sccfib_fine", mixed.obs[TRUTH] == "doublet"), 0.7
    )


def populations(args):
    rows = {}
    for name in CLEAR_TYPES:
        adata = load(args.data, name)
        for kind in adata.obs[TRUTH].value_counts().index[:3]:
            sizes = fitted(adata[adata.obs[TRUTH] == kind].copy()).obs["sccfib"].value_counts()
            rows[f"{name}: {kind}"] = sizes.agg(["sum", "size", "min"]).tolist()
    table = pd.DataFrame(rows, ["cells", "clusters", "smallest"]).T
    show("One type at a time", table, 0)
    check("median clusters in one type", table["clusters"].median(), high=2)
    check("smallest cluster", table["smallest"].min(), 5)
    jurkat = fitted(load(args.data, "jurkat_rare_log"))
    check("clusters in jurkat_rare_log", jurkat.obs["sccfib"].nunique(), high=3)


def strangers(args):
    pbmc, pancreas = load(args.data, "pbmc3k"), load(args.data, "baron_mouse")
    beta = pancreas[pancreas.obs[TRUTH] == "beta"][:690].copy()
    beta.var_names = beta.var_names.str.upper()
    beta = beta[:, ~beta.var_names.duplicated()]
    soup = np.asarray(pancreas.X.sum(axis=0), float).ravel()
    droplets = np.random.default_rng(0).multinomial(150, soup / soup.sum(), 200).astype("f4")
    blood = {"pbmc3k": pbmc, "pbmc_facs": load(args.data, "pbmc_facs")}
    for name, alone, joined in (
        *(
            (f"690 beta cells to {name}", a, ad.concat([a, beta], join="outer")[:, a.var_names])
            for name, a in blood.items()
        ),
        ("200 empty droplets", pancreas, with_cells(pancreas, droplets, "empty")),
    ):
        before, after = (fitted(a.copy()).obs["sccfib"][: alone.n_obs] for a in (alone, joined))
        check(
            f"ARI of the other cells, after adding {name}", adjusted_rand_score(before, after), 0.85
        )


def true_kinds(adata, splits):
    """From what the simulator knows of each side, which played no part in choosing the split."""
    fit = StoredFit.find(adata, "sccfib")
    for n_clusters in splits.index:
        first, second = fit.tree.sides()[:, 1 - n_clusters][:, fit.leaves]
        if "time" in adata.obs:
            differ = stats.ttest_ind(*(adata.obs["time"][side] for side in (first, second)))
            yield "gradient" if differ.pvalue < 1e-3 else "noise"
        else:
            types = [adata.obs[TRUTH][side].mode()[0] for side in (first, second)]
            yield "noise" if types[0] == types[1] else "gap"


def kinds(args):
    """The top ten splits of each tree, or as many as there are types."""
    rows, noisy = [], 0
    for seed, n_cells in enumerate((400, 1000, 3000, 8000) * 2):
        for data, options in {
            "types": {"n_types": 6, "fold_change": (8, 4)[seed // 4]},
            "trajectory": {"n_types": (5, 3)[seed // 4], "trajectory": True},
            "one population": {"n_types": 1, "depth_spread": (0.4, 0.8)[seed // 4]},
        }.items():
            adata = fitted(simulate(n_cells, **options, rng=seed))
            splits = scx.get.splits(adata)
            noisy += ((splits["kind"] == "noise") & (splits["level"] != "none")).sum()
            top = splits.head(10)
            pairs = zip(true_kinds(adata, top), top["kind"], strict=True)
            rows += [{"data": data, "true": true, "called": called} for true, called in pairs]
    table = pd.DataFrame(rows)
    counts = pd.crosstab((table["data"] + ": " + table["true"]).rename("true"), table["called"])
    show("Kinds of split in simulations", counts, 0)
    check("share of kinds that are right", (table["true"] == table["called"]).mean(), 0.9)
    check("noise splits in any level", noisy, high=0)


def cliffs(args):
    """Agreement between n cells and one more, at a boundary and on each side of it."""
    pbmc, atlas = load(args.data, "pbmc3k"), load(args.data, "xenium_pancreas")

    def agreement(adata, n_cells):
        scores = []
        for seed in range(args.seeds):
            cells = np.random.default_rng(seed).permutation(adata.n_obs)
            before, after = (
                fitted(adata[cells[:size]].copy()).obs["sccfib"][:n_cells].cat.codes
                for size in (n_cells, n_cells + 1)
            )
            scores.append(adjusted_rand_score(before, after))
        return np.mean(scores)

    for adata, boundary in ((pbmc, 499), (atlas, 15_000), (atlas, 29_999)):
        around = np.mean([agreement(adata, round(boundary * f)) for f in (0.9, 1.1)])
        at = agreement(adata, boundary)
        check(f"ARI across {boundary + 1:,} cells ({at:.2f}), less nearby", at - around, -0.05)


PARTS = {part.__name__: part for part in (classics, populations, strangers, kinds, cliffs)}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS), seeds=5)
    run_parts(PARTS, arguments.only, arguments)
