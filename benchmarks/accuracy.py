"""Accuracy with one set of defaults, beside scanpy's Leiden. True labels are used only to score."""

from dataclasses import replace

import numpy as np
import pandas as pd
from common import (
    ACCURACY_SET,
    TRUTH,
    check,
    leiden_labels,
    leiden_with_count,
    load,
    n_types,
    parse,
    rarest_f1,
    run_parts,
    scanpy_components,
    scanpy_neighbors,
    score,
    show,
)
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

import scx
from scx._expression.genes import GeneSet
from scx._sccfib import recipe as sccfib_recipe
from scx._taxonomy.strength import Exponents

METHODS = ("sccfib", "igclaps")
TARGETS = {"sccfib": (0.72, 0.73), "igclaps": (0.71, 0.72)}


def confidence_auroc(adata, key):
    majority = pd.crosstab(adata.obs[key], adata.obs[TRUTH]).idxmax(axis=1)
    right = majority[adata.obs[key]].to_numpy() == adata.obs[TRUTH].to_numpy()
    return np.nan if right.all() else roc_auc_score(right, adata.obs[f"{key}_confidence"])


def purity(adata, points):
    """The share of each cell's 15 nearest neighbours that are of its type."""
    types = adata.obs[TRUTH].cat.codes.to_numpy()
    nearest = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(return_distance=False)
    return np.mean(types[nearest] == types[:, None])


def moved(start, final):
    table = pd.crosstab(start, final)
    return 1 - table.max(axis=1).sum() / len(start)


def run_dataset(folder, name, seeds, methods):
    adata, rows = load(folder, name), []
    work = scanpy_components(adata)
    scanpy_neighbors(work)
    graph = (work.obsp["connectivities"] > 0).astype(float)
    graph.setdiag(1)
    pca = work.obsm["X_pca"]
    purities = {
        "components": purity(adata, pca),
        "smoothed": purity(adata, graph @ pca / graph.sum(axis=1).A),
    }

    for given in (False, True):
        count, fitted = n_types(adata) if given else None, {method: [] for method in methods}
        for seed in range(seeds):
            base = {"dataset": name, "given": given}
            adata.obs["leiden"] = (
                leiden_with_count(work, count, seed) if given else leiden_labels(work, seed)
            )
            rows.append({**base, "method": "leiden", **score(adata, "leiden")})
            for method in methods:
                # Each seed also sees the cells in another order.
                order = (
                    np.random.default_rng(seed).permutation(adata.n_obs) if seed else slice(None)
                )
                cells = adata[order].copy()
                getattr(scx.tl, method)(cells, count, rng=seed)
                start, labels = cells.uns[method]["model"]["sample"]["start"], cells.obs[method]
                fitted[method].append(labels[adata.obs_names])
                row = {
                    "start ARI": adjusted_rand_score(cells.obs[TRUTH], start),
                    "moved": moved(start, labels.to_numpy()),
                    "AUROC": confidence_auroc(cells, method),
                    "repeat": adjusted_rand_score(*fitted[method][-2:]) if seed else np.nan,
                }
                if method == "igclaps" and not given and not seed:
                    plain = scx.tl.igclaps(cells, epochs=0, copy=True)
                    row |= purities | {
                        "X_igclaps": purity(cells, cells.obsm["X_igclaps"]),
                        "no contrast": purity(cells, plain.obsm["X_igclaps"]),
                    }
                rows.append({**base, "method": method, **score(cells, method), **row})
    return rows


def main_table(args):
    runs = (
        delayed(run_dataset)(args.data, name, args.seeds, args.methods)
        for name in ACCURACY_SET[::-1]
    )
    table = pd.DataFrame([row for rows in Parallel(args.workers)(runs) for row in rows])
    means = table.groupby(["given", "method", "dataset"]).mean()
    ari = means["ARI"].unstack(["given", "method"]).loc[ACCURACY_SET]
    order = [(given, method) for given in (False, True) for method in ("leiden", *args.methods)]
    shown = ari[order].set_axis([f"{m}{', true count' * g}" for g, m in order], axis=1)
    show("ARI", pd.concat([shown, shown.mean().to_frame("mean").T]))
    overall = means.groupby(["given", "method"]).mean()
    columns = ["ARI", "AMI", "recovered", "n_clusters", "start ARI", "moved", "repeat", "AUROC"]
    show("Means", overall.loc[order, columns].set_axis(shown.columns))

    for method in args.methods:
        for given, target in zip((False, True), TARGETS[method], strict=True):
            ours, peer, tag = (
                overall.loc[given, method],
                overall.loc[given, "leiden"],
                f"{method}{', true count' * given}",
            )
            check(f"{tag}: ARI", ours["ARI"], target)
            check(f"{tag}: AMI", ours["AMI"], peer["AMI"])
            check(f"{tag}: types recovered", ours["recovered"], peer["recovered"] - 0.03)
            check(
                f"{tag}: worst ARI less default Leiden's",
                (ari[given, method] - ari[False, "leiden"]).min(),
                -0.15,
            )
            check(f"{tag}: agreement of seeds on shuffled cells", ours["repeat"], 0.9)
            check(f"{tag}: confidence AUROC", ours["AUROC"], 0.8)
            check(f"{tag}: ARI gained over the start", ours["ARI"] - ours["start ARI"], 0)
    if "igclaps" in args.methods:
        kinds = overall.loc[
            (False, "igclaps"), ["components", "smoothed", "no contrast", "X_igclaps"]
        ]
        show("Same-type share of 15 nearest neighbours", kinds.rename("share"))
        check("X_igclaps, less the best of the others", kinds.iloc[-1] - kinds.iloc[:-1].max(), 0)


def ablations():
    default = sccfib_recipe.SccfibRecipe()

    def embedding(**changes):
        return replace(default, embedding=replace(default.embedding, **changes))

    def start(**changes):
        return replace(default, start=replace(default.start, **changes))

    def strength(**changes):
        return start(exponents=Exponents(**changes))

    return {
        "the defaults": default,
        "2,000 genes by dispersion, unscaled": embedding(
            gene_sets=(GeneSet("dispersion", 2000, 0),)
        ),
        "cells scaled to 10,000": embedding(target_sum=1e4),
        "deep and shallow cells weigh unequally": embedding(equal_cells=False),
        "no emphasis on leading components": embedding(emphasize=False),
        "no constant component": embedding(lift=0),
        "Network Enhancement on the graph": embedding(enhance=True),
        "one over-clustering, not six": start(resolutions=(3,)),
        "no detection contrast": strength(detection=0, fold_change=0.6, distance=0.4),
        "no fold-change contrast": strength(detection=0.6, fold_change=0, distance=0.4),
        "no distance contrast": strength(detection=0.5, fold_change=0.5, distance=0),
        "no gap": strength(gap=0),
        "no share": strength(share=0),
        "no allowance for rare types": strength(rare_share=0),
        "no prior cells": strength(prior_cells=0),
        "one threshold for every size": start(evidence_power=0),
        "genes alone (alpha 1)": replace(default, alpha=1),
        "the paper's alpha and beta": replace(default, alpha=0.7, beta=8),
        "random starts": replace(default, random_starts=True),
    }


def run_ablation(folder, name):
    """Each variant's ARI with the true count, and at a range of resolutions."""
    adata, rows, default = load(folder, name), [], sccfib_recipe.RECIPES["scx"]
    for variant, recipe in ablations().items():
        sccfib_recipe.RECIPES["scx"] = recipe
        scx.tl.sccfib(adata, n_types(adata))
        row = {"dataset": name, "variant": variant, "true count": score(adata, "sccfib")["ARI"]}
        if not recipe.random_starts:
            scx.tl.sccfib(adata)
            row["no arguments"] = score(adata, "sccfib")["ARI"]
            # A variant changes the scale of the strengths, so each gets its own threshold too.
            taxonomy = adata.uns["sccfib"]["model"]["taxonomy"]
            strengths, threshold = taxonomy["tree"]["strengths"], taxonomy["threshold"]
            for step, factor in enumerate(np.geomspace(1 / 3, 4, 51)):
                count = max(2, 1 + int((strengths > factor * threshold).sum()))
                scx.tl.recut(adata, count, key_added="cut")
                row[step] = adjusted_rand_score(
                    adata.obs[TRUTH].cat.codes, adata.obs["cut"].cat.codes
                )
        rows.append(row)
    sccfib_recipe.RECIPES["scx"] = default
    return rows


def ablation_table(args):
    runs = Parallel(args.workers)(
        delayed(run_ablation)(args.data, name) for name in ACCURACY_SET[::-1]
    )
    rows = {}
    for variant, table in pd.DataFrame([row for run in runs for row in run]).groupby(
        "variant", sort=False
    ):
        rows[variant] = table[["no arguments", "true count"]].mean().to_dict()
        grid = table.drop(columns=["dataset", "variant", "no arguments", "true count"]).to_numpy(
            float
        )
        chosen_on_others = (grid.sum(axis=0) - grid).argmax(axis=1)
        rows[variant]["threshold left out"] = grid[np.arange(len(grid)), chosen_on_others].mean()
    show("Ablations of sccfib, one seed", pd.DataFrame(rows).T)


def rare_table(args):
    cases = {
        "40 Jurkat cells": load(args.data, "jurkat_rare_log"),
        "0.2% of 50,000, one other type": scx.datasets.simulate(50_000, n_types=[0.998, 0.002]),
        "0.2% of 50,000, three others": scx.datasets.simulate(
            50_000, n_types=[0.5, 0.3, 0.198, 0.002]
        ),
    }
    for case, adata in cases.items():
        for method in args.methods:
            getattr(scx.tl, method)(adata)
            check(f"{method}: F1 of {case}", rarest_f1(adata, method), 0.95)


PARTS = {"main": main_table, "ablations": ablation_table, "rare": rare_table}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS), seeds=3, workers=1, methods=list(METHODS))
    run_parts(PARTS, arguments.only, arguments)
