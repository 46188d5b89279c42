"""The experiments of the IGCLAPS paper, with its flavour. True labels are used only to score."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import (
    TRUTH,
    check,
    draw_tsne,
    load,
    log_normalised,
    n_types,
    parse,
    rank_by_wilcoxon,
    run_parts,
    save_figure,
    score,
    show,
)
from sklearn.cluster import KMeans

import scx
from scx._igclaps.losses import cluster_loss
from scx._igclaps.recipe import RECIPES
from scx._igclaps.sampling import smooth

PUBLISHED_ARI = {
    "darmanis": 0.765,
    "baron_mouse": 0.842,
    "mouse_bladder_top2000": 0.680,
    "pbmc4k_top2000": 0.782,
    "young_top2000": 0.692,
}
TARGET_ARI = {"pbmc4k_top2000": 0.73}
MISSED = ("baron_mouse", "mouse_bladder_top2000", "young_top2000")
NEIGHBORS = {"darmanis": (66, 131, 196), "baron_mouse": (100, 200, 363, 544)}
# A run takes minutes, so the experiments that need many use the smallest dataset.
SMALLEST = "darmanis"


@cache
def fit(folder, name=SMALLEST, n_clusters=None, **options):
    adata = load(folder, name)
    scx.tl.igclaps(adata, n_clusters or n_types(adata), flavor="paper", **options)
    return adata


def ari(adata):
    return score(adata, "igclaps")["ARI"]


def over_seeds(args, *name, **options):
    found = [ari(fit(args.data, *name, rng=seed, **options)) for seed in range(args.seeds)]
    return {"mean ARI": np.mean(found), "lowest": min(found), "highest": max(found)}


def scores(args):
    table = pd.DataFrame({name: over_seeds(args, name) for name in args.datasets}).T
    table["published"] = pd.Series(PUBLISHED_ARI)
    show(f"{args.seeds} seeds", table)
    for name in set(TARGET_ARI) & set(args.datasets):
        check(f"ARI on {name}", table.loc[name, "mean ARI"], TARGET_ARI[name])
    near = table["mean ARI"] >= table["published"] - 0.05
    check("datasets within 0.05 of the published ARI", near.sum(), len(table) - 1)


def ablations(args):
    variants = {
        "the whole method": {},
        "no adaptive sampling": {"adaptive_sampling": False},
        "nor neighbour positives": {"adaptive_sampling": False, "neighbor_positives": False},
        "nor cluster head": {"adaptive_sampling": False, "cluster_head": False},
    }
    rows = {variant: over_seeds(args, **options) for variant, options in variants.items()}
    show(f"Ablations, {args.seeds} seeds", pd.DataFrame(rows).T)


def masking(args):
    rates = (0.5, 0.6, 0.7, 0.8, 0.9)
    show("Masking", pd.DataFrame({r: {"ARI": ari(fit(args.data, mask_rate=r))} for r in rates}))


def silhouette(args):
    adata = fit(args.data, n_clusters=range(5, 11))
    show("Silhouette", adata.uns["igclaps"]["silhouettes"].set_index("n_clusters").T)
    print(f"chose {adata.obs['igclaps'].nunique()} of {n_types(adata)}, at ARI {ari(adata):.3f}")


def neighbors(args):
    """The best of a row is tuned with the labels, as the published scores are."""
    rows = []
    for name in args.datasets:
        for k in NEIGHBORS.get(name, (100, 200, 400, 600)):
            adata = fit(args.data, name, n_neighbors=k)
            loss = adata.uns["igclaps"]["history"]["loss"].tail(10).mean()
            rows.append({"dataset": name, "k": k, "ARI": ari(adata), "final loss": loss})
    show("By the number of neighbours", pd.DataFrame(rows).set_index("dataset"))


def partition_loss(adata, column):
    """The cluster loss, if both views gave every cell its label in ``column`` with certainty."""
    recipe, graph = RECIPES["paper"], adata.obsp["igclaps_distances"]
    certain = torch.tensor(pd.get_dummies(adata.obs[column]).to_numpy("f4"))
    soft = smooth(certain, torch.tensor((graph > 0).toarray(), dtype=torch.float32))
    equal = torch.full_like(soft[0], 1 / soft.shape[1])
    return cluster_loss(
        soft, soft, equal, recipe.cluster_temperature, recipe.size_floor, one_way=True
    ).item()


def obstacles(args):
    """Is it the graph, the head, the embedding or the loss that is at fault?"""
    rows = {}
    for name in args.datasets:
        adata = fit(args.data, name).copy()
        obs, k_means = adata.obs, KMeans(n_types(adata), n_init=10, random_state=0)
        obs["k-means"] = k_means.fit_predict(adata.obsm["X_igclaps"])
        commonest = pd.crosstab(obs["igclaps"], obs[TRUTH]).idxmax(axis=1)
        obs["joined"] = commonest[obs["igclaps"]].to_numpy()
        votes = (adata.obsp["igclaps_distances"] > 0) @ pd.get_dummies(obs[TRUTH]).to_numpy("f4")
        obs["vote"] = pd.Categorical(votes.argmax(axis=1))
        rows[name] = {
            "ARI": ari(adata),
            "neighbours' commonest type": score(adata, "vote")["ARI"],
            "k-means on the embedding": score(adata, "k-means")["ARI"],
            "joined by commonest type": score(adata, "joined")["ARI"],
            "largest type": obs[TRUTH].value_counts().max(),
            "largest cluster": obs["igclaps"].value_counts().max(),
            "smallest cluster": obs["igclaps"].value_counts().min(),
            "loss of the clusters": partition_loss(adata, "igclaps"),
            "loss of the types": partition_loss(adata, TRUTH),
        }
    show("What stands in the way", pd.DataFrame(rows).T)


def epochs(args):
    """A shorter run is the start of a longer one. Only the labels could tell where to stop."""
    table = {
        count: {name: ari(fit(args.data, name, epochs=count)) for name in MISSED}
        for count in (10, 25, 50)
    }
    show("ARI by epochs", table | {500: {name: ari(fit(args.data, name)) for name in MISSED}})
    for seed in range(args.seeds):
        adata = fit(args.data, "baron_mouse", epochs=30, monitor=TRUTH, rng=seed)
        by_epoch = adata.uns["igclaps"]["history"]["ari"]
        print(f"baron_mouse peaks at {by_epoch.max():.3f}, after {by_epoch.argmax() + 1} epochs")


def sizes(args):
    """Is it the large types that the method fails on? Each is cut to the mean size."""
    rows = {}
    for name in MISSED:
        adata = load(args.data, name)
        place = adata.obs.groupby(TRUTH, observed=True).cumcount()
        adata = adata[place < adata.n_obs / n_types(adata)].copy()
        scx.tl.igclaps(adata, n_types(adata), flavor="paper")
        rows[name] = {"cells": adata.n_obs, "ARI": ari(adata)}
    show("With the large types cut down", pd.DataFrame(rows).T)
    headless = fit(args.data, "baron_mouse", adaptive_sampling=False, cluster_head=False)
    largest = headless.obs["igclaps"].value_counts().max()
    print(f"baron_mouse, no cluster loss: ARI {ari(headless):.3f}, largest cluster {largest}")


def predictive(args):
    adata = fit(args.data, monitor=TRUTH)
    history = adata.uns["igclaps"]["history"][["ppv", "npv", "ari"]]
    show("Means over 100 epochs", history.groupby(history.index // 100 * 100).mean())
    scx.pl.history(adata, show=False)
    save_figure(args.figures, "igclaps_history")


def markers(args):
    adata = fit(args.data, monitor=TRUTH)
    scx.tl.integrated_gradients(adata, baseline="zero", key_added="from_zero")
    scx.tl.integrated_gradients(adata, key_added="from_mean")
    work = log_normalised(adata)
    known, counts = rank_by_wilcoxon(work, TRUTH), pd.crosstab(work.obs["igclaps"], work.obs[TRUTH])
    table = {"cells": counts.sum(axis=1), "commonest type": counts.idxmax(axis=1)}
    for key in ("from_zero", "from_mean"):
        shared = scx.metrics.ranking_overlap(
            work, key, known, n_genes=200, max_pval_adj=0.01, min_log2fc=1
        ).counts
        table |= {f"{key}: best type": shared.idxmax(axis=1), f"{key}: shared": shared.max(axis=1)}
    show("Top 200 genes shared with a true type's", table, 0)


def tsne(args):
    draw_tsne(fit(args.data, monitor=TRUTH), "igclaps")
    save_figure(args.figures, "igclaps_tsne")


ON_SMALLEST = (predictive, markers, tsne, ablations, masking, silhouette)
ON_SEVERAL = (neighbors, obstacles, epochs, sizes, scores)
PARTS = {part.__name__: part for part in ON_SMALLEST + ON_SEVERAL}

if __name__ == "__main__":
    arguments = parse(
        __doc__,
        tuple(PARTS),
        seeds=3,
        datasets=list(PUBLISHED_ARI),
        figures=Path("figures"),
    )
    run_parts(PARTS, arguments.only, arguments)
