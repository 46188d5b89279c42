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
    for name in args.datasets:
        row = {**over_seeds(args, name), "published ARI": PUBLISHED_ARI[name]}
        show(f"{args.seeds} seeds", pd.DataFrame([row], [name]))
        if name in TARGET_ARI:
            check(f"ARI on {name}", row["mean ARI"], TARGET_ARI[name])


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
    table = {}
    for k in (10, 20, 40, 80, 160):
        adata = fit(args.data, n_neighbors=k)
        loss = adata.uns["igclaps"]["history"]["loss"].tail(10).mean()
        table[k] = {"final loss": loss, "ARI": ari(adata)}
    show("Neighbours", table)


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


PARTS = {
    part.__name__: part
    for part in (predictive, markers, tsne, ablations, masking, silhouette, neighbors, scores)
}

if __name__ == "__main__":
    arguments = parse(
        __doc__, tuple(PARTS), seeds=3, datasets=list(PUBLISHED_ARI), figures=Path("figures")
    )
    run_parts(PARTS, arguments.only, arguments)
