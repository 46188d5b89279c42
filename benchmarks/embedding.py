"""IGCLAPS's embedding and clusters, beside sccfib's and the peers'. Labels are used only to score.

The part "batches" needs scib-metrics. Its peers need harmonypy, concord-sc and scvi-tools; those
that are not installed are left out.
"""

import json
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from accuracy import lineage_f1s, shuffled
from common import (
    ACCURACY_SET,
    BATCH_SET,
    TRUTH,
    check,
    is_logged,
    load,
    n_types,
    parse,
    run_parts,
    scanpy_components,
    score,
    show,
)
from sklearn.neighbors import NearestNeighbors

import scx
from scx._graph.neighbors import find_neighbors

METHODS = ("sccfib", "igclaps")
#: Of X_sccfib, by ``same_type_neighbors``.
NEIGHBORS_OF_FIRST_RELEASE = 0.7132
ROWS = ["type F1", "named F1", "ARI", "true count: type F1", "fine: named F1", "lineage F1"]


def same_type_neighbors(adata, key):
    """The share of a cell's 15 nearest that have its type, averaged by type."""
    types = adata.obs[TRUTH].cat.codes.to_numpy()
    shares = (types[find_neighbors(adata.obsm[key], 15).indices] == types[:, None]).mean(axis=1)
    return pd.Series(shares).groupby(types).mean().mean()


def is_commonest(adata, column, within):
    """Whether a cell's ``column`` is the commonest among the cells that share its ``within``."""
    commonest = pd.crosstab(adata.obs[within], adata.obs[column]).idxmax(axis=1)
    return commonest[adata.obs[within]].to_numpy() == adata.obs[column].to_numpy()


def second_opinion(adata):
    """One method dividing a cluster of the other's is no disagreement."""
    agree = is_commonest(adata, *METHODS) | is_commonest(adata, *METHODS[::-1])
    for method in METHODS:
        wrong = ~is_commonest(adata, TRUTH, method)
        yield {
            "method": method,
            "disagree": (~agree).mean(),
            "wrong where they agree": wrong[agree].mean(),
            "wrong where they disagree": np.nan if agree.all() else wrong[~agree].mean(),
        }


def scores_of(adata, method, seed, lineages):
    fit = getattr(scx.tl, method)
    fit(adata, n_types(adata), rng=seed)
    at_true_count = score(adata, method)["type F1"]
    fit(adata, rng=seed)
    fine = score(adata, f"{method}_fine")
    yield {
        "neighbours": same_type_neighbors(adata, f"X_{method}"),
        **score(adata, method)[["type F1", "named F1", "ARI", "n_clusters"]],
        "true count: type F1": at_true_count,
        "fine: named F1": fine["named F1"],
        "fine: n_clusters": fine["n_clusters"],
    }
    for f1 in lineage_f1s(adata, lineages, method):
        yield {"lineage F1": f1}


def clusters(args):
    rows, opinions = [], []
    lineages = json.loads((args.data / "lineages.json").read_text())
    for name in ACCURACY_SET:
        for seed in range(args.seeds):
            adata = shuffled(load(args.data, name), seed)
            for method in METHODS:
                found = scores_of(adata, method, seed, lineages.get(name, {}))
                rows += [{"method": method, **row} for row in found]
            opinions += [{"dataset": name, **row} for row in second_opinion(adata)]
        # Without training, the embedding does not depend on the seed.
        scx.tl.igclaps(adata, epochs=0)
        neighbours = same_type_neighbors(adata, "X_igclaps")
        rows.append({"method": "igclaps, epochs=0", "neighbours": neighbours})
    means = pd.DataFrame(rows).groupby("method", sort=False).mean().T
    show(f"Means over the datasets and {args.seeds} seeds", means)
    opinions = pd.DataFrame(opinions).dropna().groupby(["method", "dataset"]).mean()
    ratios = opinions["wrong where they disagree"] / opinions["wrong where they agree"]
    table = opinions.groupby("method").mean()
    table["median ratio"] = ratios.groupby("method").median()
    table["datasets"] = ratios.groupby("method").size()
    table["with a ratio over 1"] = (ratios > 1).groupby("method").sum()
    show("A second opinion, in the datasets where the methods disagree on any cell", table.T)

    ours = means["igclaps"]
    check("same-type neighbours", ours["neighbours"], NEIGHBORS_OF_FIRST_RELEASE + 0.01)
    for row in ROWS:
        check(f"{row}, against sccfib", ours[row], means["sccfib"][row] - 0.01)


def with_harmony(adata, work, args):
    from harmonypy import run_harmony

    return run_harmony(work.obsm["X_pca"], adata.obs, "batch", verbose=False).Z_corr


def with_concord(adata, work, args):
    from concord import Concord

    work = work[:, work.var["highly_variable"]].copy()
    work.obs["batch"] = adata.obs["batch"]
    with TemporaryDirectory() as folder:
        model = Concord(work, save_dir=folder, domain_key="batch", device="cpu", verbose=False)
        model.fit_transform(output_key="X_concord", save_model=False)
    return work.obsm["X_concord"]


def with_scvi(adata, work, args):
    from scvi import settings
    from scvi.model import SCVI

    settings.seed, counts = 0, adata[:, work.var["highly_variable"]].copy()
    if is_logged(adata):
        counts.X = np.expm1(counts.X)
    SCVI.setup_anndata(counts, batch_key="batch")
    model = SCVI(counts)
    model.train(args.scvi_epochs or None, enable_progress_bar=False)
    return model.get_latent_representation()


PEERS = {
    "Harmony": ("harmonypy", with_harmony),
    "CONCORD": ("concord", with_concord),
    "scVI": ("scvi", with_scvi),
}


def scib_scores(work, keys):
    """With scib-metrics' default metrics, unscaled, on exact neighbours."""
    from scib_metrics.benchmark import Benchmarker
    from scib_metrics.nearest_neighbors import NeighborsResults

    def exact(points, k):
        distances, indices = NearestNeighbors(n_neighbors=k).fit(points).kneighbors(points)
        return NeighborsResults(indices=indices, distances=distances)

    bench = Benchmarker(
        work, "batch", TRUTH, keys, pre_integrated_embedding_obsm_key="X_pca", progress_bar=False
    )
    bench.prepare(exact)
    bench.benchmark()
    table = bench.get_results(min_max_scale=False)
    return table.loc[keys, ["Total", "Bio conservation", "Batch correction"]].astype(float)


def batches(args):
    peers = [peer for peer in args.peers if find_spec(PEERS[peer][0])]
    tables = {}
    for name in BATCH_SET:
        adata = load(args.data, name)
        work = scanpy_components(adata, logged=is_logged(adata))
        work.obs = adata.obs.copy()
        for peer in peers:
            work.obsm[peer] = PEERS[peer][1](adata, work, args)
        for method in METHODS:
            getattr(scx.tl, method)(adata, batch_key="batch")
            work.obsm[method] = adata.obsm[f"X_{method}"]
        tables[name] = scib_scores(work, [*peers, *METHODS])
        show(name, tables[name])
    means = pd.concat(tables).groupby(level=1, sort=False).mean()
    show("scib-metrics: means over the batch set", means)
    for peer in peers:
        check(f"scib total, against {peer}", means["Total"]["igclaps"], means["Total"][peer])


PARTS = {part.__name__: part for part in (clusters, batches)}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS), seeds=3, peers=list(PEERS), scvi_epochs=0)
    run_parts(PARTS, arguments.only, arguments)
