"""The experiments of the scCFIB paper, with its flavour. True labels are used only to score."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from common import (
    TRUTH,
    check,
    draw_tsne,
    leiden_with_count,
    load,
    log_normalised,
    n_types,
    parse,
    rank_by_wilcoxon,
    run_parts,
    save_figure,
    scanpy_neighbors,
    score,
    show,
)
from sklearn.cluster import KMeans

import scx
from scx._graph.weights import with_self_loops
from scx._sccfib.partition import join_views
from scx._sccfib.recipe import RECIPES
from scx._sparse import as_csr

PUBLISHED_FMI = {
    "yan": 0.917,
    "deng": 0.940,
    "pollen_300": 0.965,
    "darmanis": 0.855,
    "baron_mouse": 0.883,
    "mouse_bladder_top2000": 0.632,
    "pbmc4k_top2000": 0.822,
}
TARGET_ARI = {"pbmc4k_top2000": 0.74, "baron_mouse": 0.70}
SMALL = list(PUBLISHED_FMI)[:5]
GRAPHS = ("plain", "enhanced")


def with_graphs(folder, name):
    adata = load(folder, name)
    k = RECIPES["paper"].neighbors_for(adata.n_obs, n_types(adata))
    for graph in GRAPHS:
        scx.pp.ne_graph(
            adata, n_neighbors=k, enhance=graph == "enhanced", flavor="paper", key_added=graph
        )
    return adata


def fit(adata, **options):
    scx.tl.sccfib(adata, n_types(adata), flavor="paper", **options)
    return score(adata, "sccfib")


def show_with_mean(title, rows):
    table = pd.DataFrame(rows).T
    show(title, pd.concat([table, table.mean().to_frame("mean").T]))


def scores(args):
    rows = {}
    for name, published in PUBLISHED_FMI.items():
        adata = load(args.data, name)
        runs = pd.DataFrame([fit(adata, rng=seed) for seed in range(5)])
        rows[name] = {
            **runs[["ARI", "FMI"]].median(),
            "best FMI": runs["FMI"].max(),
            "published FMI": published,
        }
    show_with_mean("Medians of five seeds", rows)
    for name, target in TARGET_ARI.items():
        check(f"ARI on {name}", rows[name]["ARI"], target)


def views(args):
    variants = {
        "genes": {"alpha": 1, "neighbors_key": "plain"},
        "genes, no size term": {"alpha": 1, "beta": np.inf, "neighbors_key": "plain"},
    }
    for (view, alpha), graph in product({"graph": 0, "both": None}.items(), GRAPHS):
        variants[f"{view}, {graph}"] = {"alpha": alpha, "neighbors_key": graph}
    rows = {}
    for name in SMALL:
        adata = with_graphs(args.data, name)
        rows[name] = {
            variant: np.mean([fit(adata, rng=seed, **options)["ARI"] for seed in range(3)])
            for variant, options in variants.items()
        }
    show_with_mean("ARI by view, means of three seeds", rows)


def edges(args):
    rows = {}
    for name in PUBLISHED_FMI:
        adata = with_graphs(args.data, name)
        rows[name] = {g: scx.metrics.edge_purity(adata, TRUTH, neighbors_key=g) for g in GRAPHS}
    show_with_mean("Share of edges within a type", rows)


def grid(args):
    datasets = [with_graphs(args.data, name) for name in SMALL[:4]]
    table = {
        f"beta {beta}": {
            f"alpha {alpha}": np.mean(
                [fit(a, alpha=alpha, beta=beta, neighbors_key="enhanced")["ARI"] for a in datasets]
            )
            for alpha in (0.1, 0.3, 0.5, 0.7, 0.9)
        }
        for beta in (2, 4, 8, 16, 64)
    }
    show(f"Mean ARI on {', '.join(SMALL[:4])}, one seed", table)


def peers(args):
    rows = {}
    for name in SMALL:
        adata = with_graphs(args.data, name)
        count, graph = n_types(adata), adata.obsp["enhanced_connectivities"]
        both = join_views(
            as_csr(log_normalised(adata).X), with_self_loops(graph), RECIPES["paper"].alpha
        )
        on_both = AnnData(both.toarray())
        scanpy_neighbors(on_both, use_rep="X", metric="cosine")
        on_graph = AnnData(obs=adata.obs[[]], obsp={"connectivities": graph}, uns={"neighbors": {}})
        found = {
            "k-means, genes": KMeans(count, n_init=10, random_state=0).fit_predict(
                on_both.X[:, : adata.n_vars]
            ),
            "k-means, both": KMeans(count, n_init=10, random_state=0).fit_predict(on_both.X),
            "Leiden, graph": leiden_with_count(on_graph, count),
            "Leiden, both": leiden_with_count(on_both, count),
        }
        adata.obs = adata.obs.assign(**found)
        rows[name] = {peer: score(adata, peer)["ARI"] for peer in found}
        rows[name]["scCFIB"] = fit(adata)["ARI"]
    show_with_mean("ARI on the same views, at the true count, one seed", rows)


def naming(args):
    adata = load(args.data, "darmanis")
    fit(adata)
    work = log_normalised(adata)
    rankings = [rank_by_wilcoxon(work, column) for column in ("sccfib", TRUTH)]
    found, counts = (
        scx.metrics.ranking_overlap(work, *rankings),
        pd.crosstab(work.obs["sccfib"], work.obs[TRUTH]),
    )
    table = {
        "cells": counts.sum(axis=1),
        "most genes shared": found.counts.idxmax(axis=1),
        "name by genes": found.names,
        "shared of 50": found.counts.max(axis=1),
        "commonest type": counts.idxmax(axis=1),
    }
    show("Naming the clusters of darmanis", table, 0)


def tsne(args):
    adata = load(args.data, "darmanis")
    fit(adata)
    draw_tsne(adata, "sccfib")
    save_figure(args.figures, "sccfib_tsne")


PARTS = {part.__name__: part for part in (scores, views, edges, grid, peers, naming, tsne)}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS), figures=Path("figures"))
    run_parts(PARTS, arguments.only, arguments)
