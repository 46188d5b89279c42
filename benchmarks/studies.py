"""Batches, outside embeddings, sub-clustering and stability: accuracy and time."""

import numpy as np
import pandas as pd
from common import (
    BATCH_SET,
    TRUTH,
    check,
    leiden_labels,
    leiden_with_count,
    load,
    n_types,
    parse,
    run_parts,
    scanpy_components,
    scanpy_neighbors,
    show,
    timed,
)
from harmonypy import run_harmony
from sklearn.metrics import adjusted_rand_score

import scx

METHODS = ("sccfib", "igclaps")


def ari(adata, key):
    return scx.metrics.agreement(adata, TRUTH, key).iloc[0]["ARI"]


def batches(folder):
    rows = {}
    for name in BATCH_SET:
        adata, row = load(folder, name), {}
        work = scanpy_components(adata)
        harmony = run_harmony(work.obsm["X_pca"], adata.obs, "batch", verbose=False).Z_corr
        work.obsm["X_harmony"] = adata.obsm["X_harmony"] = harmony
        scanpy_neighbors(work, use_rep="X_harmony")
        row["Harmony, Leiden"] = adjusted_rand_score(adata.obs[TRUTH], leiden_labels(work))
        for method in METHODS:
            call = getattr(scx.tl, method)
            row[f"{method} seconds"] = timed(call, adata, batch_key="batch")
            row[f"{method}, batch_key"] = ari(adata, method)
            call(adata, use_rep="X_harmony")
            row[f"{method}, use_rep"] = ari(adata, method)
        rows[name] = row
    table = pd.DataFrame(rows).T
    show("Batches", pd.concat([table, table.mean().to_frame("mean").T]), 2)
    for method in METHODS:
        check(f"{method} with batch_key, mean ARI", table[f"{method}, batch_key"].mean(), 0.75)
        check(
            f"{method} on Harmony's components",
            table[f"{method}, use_rep"].mean(),
            table["Harmony, Leiden"].mean(),
        )


def lone_types(folder):
    """A type removed from all batches but the one where it is commonest."""
    for name, kind in (
        ("kang_ifnb_2800", "CD16 Mono"),
        ("cellbench_3cl", "H2228"),
        ("baron_mouse", "alpha"),
    ):
        adata = load(folder, name)
        home = adata.obs["batch"][adata.obs[TRUTH] == kind].mode()[0]
        adata = adata[(adata.obs[TRUTH] != kind) | (adata.obs["batch"] == home)].copy()
        for method in METHODS:
            getattr(scx.tl, method)(adata, batch_key="batch")
            counts = pd.crosstab(adata.obs[TRUTH], adata.obs[method])
            own = counts.idxmax() == kind
            f1 = (
                2
                * counts.loc[kind, own].sum()
                / (counts.loc[kind].sum() + counts.loc[:, own].sum().sum())
            )
            check(f"{method}: F1 of {kind}, in one batch of {name}", f1, 0.7)


def no_shared_type(folder):
    """The types dealt out between two batches, with no real batch effect."""
    rows = {}
    for name in ("pbmc3k", "baron_mouse"):
        adata = load(folder, name)
        adata.obs["dealt"] = adata.obs[TRUTH].cat.codes % 2
        scx.tl.sccfib(adata, key_added="plain")
        scx.tl.sccfib(adata, batch_key="dealt")
        rows[name] = {"no batch_key": ari(adata, "plain"), "batch_key": ari(adata, "sccfib")}
    show("Batches that share no type", pd.DataFrame(rows).T, 2)


def subclusters(folder):
    adata = load(folder, "pbmc_facs")
    adata.obs["lineage"] = np.where(adata.obs[TRUTH].str.match("CD[48]"), "T", "other")
    t_cells = (adata.obs["lineage"] == "T").to_numpy()
    truth, count = adata.obs[TRUTH][t_cells], n_types(adata[t_cells])
    work = scanpy_components(adata)
    scanpy_neighbors(work)
    again = scanpy_components(adata[t_cells])
    scanpy_neighbors(again)
    # The better of Leiden on the subgraph, as restrict_to runs it, and of the whole recipe again.
    graphs = (work[t_cells].copy(), again)
    peer = max(adjusted_rand_score(truth, leiden_with_count(graph, count)) for graph in graphs)
    for method in METHODS:
        seconds = timed(getattr(scx.tl, method), adata, count, restrict_to=("lineage", ["T"]))
        found = adjusted_rand_score(truth, adata.obs[f"{method}_R"][t_cells])
        check(
            f"{method} on the T cells of pbmc_facs ({seconds:.1f} s), against Leiden", found, peer
        )


def stability(folder):
    rows = {}
    for method in METHODS:
        cases = {
            "pbmc3k": (load(folder, "pbmc3k"), None),
            "one population, forced into two": (scx.datasets.simulate(2000, n_types=1), 2),
        }
        for case, (adata, count) in cases.items():
            fit = timed(getattr(scx.tl, method), adata, count)
            cost = timed(scx.tl.stability, adata, key=method) / fit
            found = adata.uns[f"{method}_stability"]["stability"]
            rows[f"{method}, {case}"] = {
                "mean": found.mean(),
                "lowest": found.min(),
                "cost in fits": cost,
            }
            check(f"{method} on {case}: cost in fits", cost, high=10)
    show("Stability of clusters", pd.DataFrame(rows).T, 2)


PARTS = {
    part.__name__: part for part in (batches, lone_types, no_shared_type, subclusters, stability)
}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS))
    for method in METHODS:
        getattr(scx.tl, method)(scx.datasets.simulate(200, n_batches=2), batch_key="batch")
    run_parts(PARTS, arguments.only, arguments.data)
