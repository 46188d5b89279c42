"""The experiments of the IGCLAPS paper, with its flavour. True labels are used only to score."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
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

import scx

PUBLISHED_ARI = {
    "darmanis": 0.765,
    "baron_mouse": 0.842,
    "mouse_bladder_top2000": 0.680,
    "pbmc4k_top2000": 0.782,
    "young_top2000": 0.692,
}
TARGET_ARI = {"pbmc4k_top2000": 0.73}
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
        for k in (k for k in args.neighbors if 2 * k < load(args.data, name).n_obs):
            adata = fit(args.data, name, n_neighbors=k)
            loss = adata.uns["igclaps"]["history"]["loss"].tail(10).mean()
            rows.append({"dataset": name, "k": k, "ARI": ari(adata), "final loss": loss})
    for measure in ("ARI", "final loss"):
        show(measure, pd.DataFrame(rows).pivot_table(measure, "dataset", "k"))


def sizes(args):
    """Is it the one large type that the method fails on? It is cut to the size of the next."""
    adata = load(args.data, "baron_mouse")
    place = adata.obs.groupby(TRUTH, observed=True).cumcount()
    adata = adata[place < adata.obs[TRUTH].value_counts().iloc[1]].copy()
    scx.tl.igclaps(adata, n_types(adata), flavor="paper")
    print(f"ARI on {adata.n_obs} cells of baron_mouse: {ari(adata):.3f}")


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


EXPERIMENTS = (predictive, markers, tsne, ablations, masking, silhouette, neighbors, sizes, scores)
PARTS = {part.__name__: part for part in EXPERIMENTS}

if __name__ == "__main__":
    arguments = parse(
        __doc__,
        tuple(PARTS),
        seeds=3,
        datasets=list(PUBLISHED_ARI),
        neighbors=[50, 100, 200, 400, 700],
        figures=Path("figures"),
    )
    run_parts(PARTS, arguments.only, arguments)
