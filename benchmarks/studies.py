"""Batches, outside embeddings, sub-clustering and stability: accuracy and time."""

import time
from operator import itemgetter

import numpy as np
import pandas as pd
from common import (
    BATCH_SET,
    TRUTH,
    check,
    is_logged,
    leiden_labels,
    leiden_with_count,
    load,
    n_types,
    parse,
    run_parts,
    scanpy_components,
    scanpy_neighbors,
    score,
    show,
    timed,
)
from harmonypy import run_harmony
from scale import FAINT, PLANTED
from sklearn.metrics import adjusted_rand_score

import scx

METHODS = ("sccfib", "igclaps")
SORTED_TYPES = [("pbmc3k", "B"), ("baron_mouse", "delta"), ("cellbench_5cl_celseq2", "H2228")]
#: Of sccfib on the batch set, with one seed.
TYPE_F1_OF_FIRST_RELEASE = 0.847


def ari(adata, key):
    return scx.metrics.agreement(adata, TRUTH, key).iloc[0]["ARI"]


def scores(adata, key):
    row = score(adata, key)
    return row["ARI"], row["type F1"]


def harmony_then_leiden(adata):
    """Both scores at resolution 1, and the best of each over a grid, as judged by the labels."""
    work = scanpy_components(adata, logged=is_logged(adata))
    harmony = run_harmony(work.obsm["X_pca"], adata.obs, "batch", verbose=False).Z_corr
    work.obsm["X_harmony"] = adata.obsm["X_harmony"] = harmony
    scanpy_neighbors(work, use_rep="X_harmony")
    found = []
    for resolution in (1, *np.geomspace(0.05, 6, 16)):
        adata.obs["leiden"] = leiden_labels(work, resolution=resolution)
        found.append(scores(adata, "leiden"))
    return found[0], np.max(found, axis=0)


def batches(folder):
    found = {}
    for name in BATCH_SET:
        adata = load(folder, name)
        row = found[name] = {}
        row["Harmony, Leiden"], row["the same, tuned"] = harmony_then_leiden(adata)
        for method in METHODS:
            for option, column in (("batch_key", "batch"), ("use_rep", "X_harmony")):
                getattr(scx.tl, method)(adata, **{option: column})
                row[f"{method}, {option}"] = scores(adata, method)
    means = {}
    for place, measure in enumerate(("ARI", "type F1")):
        table = pd.DataFrame(found).T.map(itemgetter(place))
        means[measure] = table.mean()
        show(f"Batches: {measure}", pd.concat([table, table.mean().to_frame("mean").T]), 2)
    for method in METHODS:
        check(f"{method} with batch_key, mean ARI", means["ARI"][f"{method}, batch_key"], 0.79)
        check(
            f"{method} with batch_key, mean type F1, against release 0.1",
            means["type F1"][f"{method}, batch_key"],
            TYPE_F1_OF_FIRST_RELEASE,
        )
        check(
            f"{method} on Harmony's components",
            means["ARI"][f"{method}, use_rep"],
            means["ARI"]["Harmony, Leiden"],
        )


def f1_by_type(adata, method, **options):
    getattr(scx.tl, method)(adata, **options)
    counts = pd.crosstab(adata.obs[TRUTH], adata.obs[method])
    sizes = counts.sum(axis=1)
    return (2 * counts / np.add.outer(sizes.to_numpy(), counts.sum().to_numpy())).max(axis=1)[
        sizes >= 10
    ]


def sorted_samples(folder):
    """One type in a sample of its own, alone or with 10% other cells; the rest in two more."""
    rows = {}
    for name, kind in SORTED_TYPES:
        adata, rng, row = load(folder, name), np.random.default_rng(0), {}
        own = (adata.obs[TRUTH] == kind).to_numpy()
        for method in METHODS:
            plain = row[f"{method}, no batch_key"] = f1_by_type(adata, method)[kind]
            for design, share in (("sorted", 0), ("enriched", 0.1)):
                samples = np.where(own, 2, rng.integers(2, size=adata.n_obs))
                samples[rng.choice(np.flatnonzero(~own), int(share * own.sum()), replace=False)] = 2
                adata.obs["sample"] = samples
                f1 = row[f"{method}, {design}"] = f1_by_type(adata, method, batch_key="sample")[
                    kind
                ]
                check(f"{method}: F1 of {kind}, {design} from {name}", f1, plain - 0.05)
        rows[f"{kind} of {name}"] = row
    show("A type in a sample of its own: its F1", pd.DataFrame(rows).T, 2)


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
    for name in ("pbmc3k", "baron_mouse", "cellbench_5cl_celseq2"):
        adata, row = load(folder, name), {}
        adata.obs["dealt"] = adata.obs[TRUTH].cat.codes % 2
        for method in METHODS:
            plain = row[f"{method}, no batch_key"] = f1_by_type(adata, method).mean()
            f1 = row[f"{method}, batch_key"] = f1_by_type(adata, method, batch_key="dealt").mean()
            check(f"{method}: type F1 of {name}, in batches that share no type", f1, plain - 0.05)
        rows[name] = row
    show("Batches that share no type: type F1", pd.DataFrame(rows).T, 2)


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


def stability_against_truth(folder):
    """Planted types, some rare, in more clusters than there are types."""
    shares, found = [0.4, 0.3, 0.2, 0.085, 0.006, 0.004, 0.003, 0.002], []
    for seed in range(5):
        adata = scx.datasets.simulate(5000, n_types=shares, fold_change=20, rng=seed)
        scx.tl.sccfib(adata, 14)
        scx.tl.stability(adata)
        shared = pd.crosstab(adata.obs["sccfib"], adata.obs[TRUTH]).to_numpy()
        sizes = shared.sum(axis=1)
        is_type = (shared / (sizes[:, None] + shared.sum(axis=0) - shared)).max(axis=1) > 0.9
        kinds = np.where(sizes <= 30, "a type of 10 to 30 cells", "a larger type")
        table = adata.uns["sccfib_stability"]
        found.append(table.assign(kind=np.where(is_type, kinds, "a piece of a type")))
    scores = pd.concat(found).groupby("kind")["stability"]
    table = scores.agg(["size", "min", "median", "max"])
    show("Stability of planted types and of their pieces", table, 2)
    check("the least stable rare type", table.loc["a type of 10 to 30 cells", "min"], 0.75)


def stability_of_an_atlas(folder):
    """In processor time, which other work on the machine does not inflate."""
    adata = scx.datasets.simulate(
        300_000, n_types=1 / np.arange(1, 31), fold_change=FAINT, **PLANTED
    )
    seconds = []
    for call in (scx.tl.sccfib, scx.tl.stability):
        started = time.process_time()
        call(adata)
        seconds.append(time.process_time() - started)
    lowest = adata.uns["sccfib_stability"]["stability"].min()
    check(
        f"300,000 cells, lowest score {lowest:.2f}: cost in fits", seconds[1] / seconds[0], high=1
    )


PARTS = {
    part.__name__: part
    for part in (
        batches,
        sorted_samples,
        lone_types,
        no_shared_type,
        subclusters,
        stability,
        stability_against_truth,
        stability_of_an_atlas,
    )
}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS))
    for method in METHODS:
        getattr(scx.tl, method)(scx.datasets.simulate(200, n_batches=2), batch_key="batch")
    run_parts(PARTS, arguments.only, arguments.data)
