"""Times from counts to labels, side by side with the peer, on the same threads, after a warm-up."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
import torch
from captum.attr import IntegratedGradients
from common import (
    check,
    is_logged,
    leiden_labels,
    leiden_pipeline,
    load,
    n_types,
    parse,
    run_parts,
    scanpy_neighbors,
    score,
    show,
    timed,
)
from joblib import cpu_count
from sib import SIB

import scx
from scx._anndata.source import choose_matrix
from scx._sccfib.partition import Totals, best_run
from scx._sparse import normalize_rows
from scx._threads import thread_budget

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from whole_model import WholeModel


def ari(adata, key):
    return score(adata, key)["ARI"]


def best_of(repeats, call, *args, **kwargs):
    return min(timed(call, *args, **kwargs) for _ in range(repeats))


def datasets(args):
    rows = {}
    for path in sorted(args.data.glob("*.h5ad")):
        adata = sc.read_h5ad(path)
        calls = {
            "leiden": (3, partial(leiden_pipeline, logged=is_logged(adata))),
            "sccfib": (3, scx.tl.sccfib),
            "igclaps": (1, scx.tl.igclaps),
        }
        row = rows[path.stem] = {"cells": adata.n_obs}
        for key, (repeats, call) in calls.items():
            row |= {f"{key} s": best_of(repeats, call, adata), f"{key} ARI": ari(adata, key)}
    table = pd.DataFrame(rows).T.sort_values("cells")
    table["sccfib speed-up"] = table["leiden s"] / table["sccfib s"]
    show("Every dataset", table.assign(cells=table["cells"].map("{:,.0f} cells".format)), 2)
    middling = table.loc[table["cells"].between(2000, 13_000), "sccfib speed-up"]
    check("sccfib's median speed-up, 2,000 to 13,000 cells", middling.median(), 3)
    check("sccfib's least speed-up there", middling.min(), 2)
    check(
        "sccfib's speed-up on xenium_pancreas", table.loc["xenium_pancreas", "sccfib speed-up"], 6
    )


def kernel(args):
    """One view and ten restarts, each with its own stopping rule, over ten seeds."""
    rows = {}
    for name in ("pbmc4k_top2000", "baron_mouse", "pbmc3k"):
        adata = load(args.data, name)
        joint, count = normalize_rows(choose_matrix(adata).expression.load()), n_types(adata)
        SIB(2, n_init=2, max_iter=1).fit(joint[:50])
        runs = []
        for seed in range(10):
            rng, peer, found = (
                np.random.default_rng(seed),
                SIB(count, random_state=seed, n_jobs=cpu_count()),
                [],
            )
            starts = [rng.permutation(adata.n_obs) % count for _ in range(peer.n_init)]
            with thread_budget(None):
                ours = timed(
                    lambda *a, to=found: to.append(best_run(*a)),
                    joint,
                    starts,
                    np.inf,
                    0.001,
                    rng,
                )
            theirs = timed(peer.fit, joint)
            bits = [
                Totals.of(joint, x, count).objective(np.inf) / np.log(2)
                for x in (found[0].labels, peer.labels_)
            ]
            runs.append([ours, theirs, *bits])
        row = rows[name] = dict(
            zip(("scx s", "sib s", "scx bits", "sib bits"), np.mean(runs, axis=0), strict=True)
        )
        totals, work = found[0].totals, joint.nnz * count / 1e9
        row["kernel G/s"] = work / best_of(3, totals.gains, joint, np.inf)
        row["product G/s"] = work / best_of(
            3, joint.dot, np.ones((joint.shape[1], count), np.float32)
        )
        check(f"{name}: speed-up over sib-clustering", row["sib s"] / row["scx s"], 5)
        check(f"{name}: objective over sib-clustering's", row["scx bits"] / row["sib bits"], 1)
    show(
        "The kernel (G/s: billions of non-zeros times clusters a second, on one thread)",
        pd.DataFrame(rows).T,
        4,
    )


def gradients(args):
    """Captum over the whole model needs a pass per cluster and step, at the steps that reach 1%."""
    adata = load(args.data, "pbmc3k")
    scx.tl.igclaps(adata)
    ours = best_of(2, scx.tl.integrated_gradients, adata, max_cells=None)
    ranking, model = adata.uns["integrated_gradients"], WholeModel(adata)
    groups, start = adata.obs["igclaps"].cat.categories, model.baseline("mean")[None]

    def whole(group, steps):
        method = IntegratedGradients(lambda batch: model.scores(batch[0], group).mean()[None])
        found = method.attribute(model.values[None], start, n_steps=steps, internal_batch_size=1)
        return found[0].sum(dim=0).detach().numpy()

    def error(found, exact):
        return np.abs(found - exact).sum() / np.abs(exact).sum()

    exact = {group: whole(group, 32) for group in groups}
    worst = max(
        error(pd.Series(ranking["scores"][g], ranking["names"][g])[model.genes], exact[g])
        for g in groups
    )
    steps = next(
        n
        for n in (3, 4, 6, 8, 12, 16)
        if all(error(whole(g, n), exact[g]) < max(worst, 0.01) for g in groups)
    )
    theirs = timed(lambda: [whole(group, steps) for group in groups])
    check("integrated_gradients: error", worst, high=0.01)
    check(
        f"integrated_gradients ({ours:.2f} s): speed-up over Captum at {steps} steps",
        theirs / ours,
        20,
    )
    for baseline in ("mean", "zero"):
        scx.tl.integrated_gradients(adata, baseline=baseline)
        names = adata.uns["integrated_gradients"]["names"]
        with torch.no_grad():
            drops = np.array([model.drops(group, names[group][:20], baseline) for group in groups])
        check(
            f"{baseline} baseline: least fall from top genes over random ones",
            (drops[:, 0] / np.abs(drops[:, 1])).min(),
            3,
        )


def new_process(args):
    """From import to labels. A fresh cache for numba stands for the first call after installing."""

    def run(code, cache):
        path = str(args.data.resolve() / "kang_ctrl.h5ad")
        script = f"import scanpy as sc; adata = sc.read_h5ad({path!r}); {code}"
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-c", script]
        return timed(subprocess.run, command, env=environment, check=True, capture_output=True)

    codes = {
        "sccfib": "import scx; scx.tl.sccfib(adata)",
        "leiden": "sc.pp.normalize_total(adata); sc.pp.log1p(adata); "
        "sc.pp.highly_variable_genes(adata, n_top_genes=2000); sc.pp.pca(adata); "
        "sc.pp.neighbors(adata, transformer='sklearn'); "
        "sc.tl.leiden(adata, flavor='igraph', n_iterations=2)",
        "import and read alone": "",
    }
    rows = {}
    for name, code in codes.items():
        with tempfile.TemporaryDirectory() as cache:
            rows[name] = {"first": run(code, cache), "later": min(run(code, cache) for _ in "12")}
    show("Seconds in a new process, on kang_ctrl", pd.DataFrame(rows).T, 1)
    for when, target in (("first", 1), ("later", 2)):
        check(f"{when} call: speed-up", rows["leiden"][when] / rows["sccfib"][when], target)


def against_scvi(args):
    """Needs scvi-tools, which the benchmark extra leaves out."""
    from scvi import settings
    from scvi.model import SCVI

    def with_scvi(adata):
        settings.seed = 0
        SCVI.setup_anndata(adata)
        model = SCVI(adata)
        model.train(enable_progress_bar=False)
        adata.obsm["X_scVI"] = model.get_latent_representation()
        scanpy_neighbors(adata, use_rep="X_scVI")
        leiden_labels(adata)

    adata, calls = (
        load(args.data, "pbmc4k_top2000"),
        {"igclaps": scx.tl.igclaps, "leiden": with_scvi},
    )
    table = pd.DataFrame(
        {key: {"s": timed(call, adata), "ARI": ari(adata, key)} for key, call in calls.items()}
    ).rename(columns={"leiden": "scVI"})
    show("pbmc4k_top2000", table.T, 2)
    check("igclaps: speed-up over scVI", table["scVI"]["s"] / table["igclaps"]["s"], 40)
    check("igclaps: ARI", table["igclaps"]["ARI"], table["scVI"]["ARI"])


PARTS = {part.__name__: part for part in (datasets, kernel, gradients, new_process, against_scvi)}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS))
    warm = scx.datasets.simulate(300)
    for warm_up in (
        leiden_pipeline,
        scx.pp.ne_graph,
        scx.tl.sccfib,
        scx.tl.igclaps,
        scx.tl.integrated_gradients,
    ):
        warm_up(warm)
    run_parts(PARTS, arguments.only, arguments)
