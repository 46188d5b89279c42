"""Simulated atlases: time, accuracy and memory from 100,000 cells to a million.

Every method runs in a process of its own, after a warm-up, so that its peak memory is its own.
"""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from common import (
    TRUTH,
    check,
    leiden_pipeline,
    load,
    parse,
    quieten,
    rarest_f1,
    run_parts,
    scanpy_components,
    scanpy_neighbors,
    score,
    show,
    timed,
)

import scx
from scx._graph.neighbors import NeighborIndex

METHODS = ("sccfib", "igclaps")
PLANTED = {"n_genes": 12_000, "n_markers": 60, "depth": 1100}
RARE_SHARE = 0.0005
# How many times more a type expresses its markers: they then take 3% or 11% of its counts.
FAINT, DISTINCT = 8, 32


def isolated(function, *args):
    with ProcessPoolExecutor(1, max_tasks_per_child=1, initializer=quieten) as pool:
        return pool.submit(function, *args).result()


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def write_atlas(path, n_cells, kind, data, fold_change):
    """``kind`` is a number of planted types, or a dataset to draw around."""
    if isinstance(kind, int):
        shares = 1 / np.arange(1, kind)
        shares = [*shares / shares.sum() * (1 - RARE_SHARE), RARE_SHARE]
        adata = scx.datasets.simulate(n_cells, n_types=shares, fold_change=fold_change, **PLANTED)
    else:
        adata = scx.datasets.simulate(n_cells, like=load(data, kind), depth=2200)
    adata.write_h5ad(path)


def atlas(args, n_cells, kind, fold_change=FAINT):
    name = f"{kind}_types_{fold_change}-fold" if isinstance(kind, int) else kind
    path = Path(args.scratch) / f"{n_cells}_{name}.h5ad"
    if not path.exists():
        isolated(write_atlas, path, n_cells, kind, args.data, fold_change)
    return path


def run_method(method, paths):
    call = partial(leiden_pipeline, copy=False) if method == "leiden" else getattr(scx.tl, method)
    call(scx.datasets.simulate(31_000, 200))
    rows = []
    for path in paths:
        adata = ad.read_h5ad(path)
        matrix = sum(a.nbytes for a in (adata.X.data, adata.X.indices, adata.X.indptr)) / 1e9
        rows.append(
            {
                "genes a cell": adata.X.nnz / adata.n_obs,
                "matrix GB": matrix,
                "s": timed(call, adata),
                "peak GB": peak_gigabytes(),
                "ARI": score(adata, method)["ARI"],
                "fine ARI": score(adata, method if method == "leiden" else f"{method}_fine")["ARI"],
                "rarest F1": rarest_f1(adata, method),
            }
        )
        del adata
    return pd.DataFrame(rows, [path.stem for path in paths])


def pipeline(args):
    paths = [atlas(args, 100_000, kind) for kind in (10, 30, 60, "baron_mouse", "pbmc3k", "paul15")]
    tables = {method: isolated(run_method, method, paths) for method in ("leiden", *METHODS)}
    for method, table in tables.items():
        show(f"{method}, 100,000 cells (the peak is the highest so far)", table, 2)
    peer = tables["leiden"]
    for method, target in zip(METHODS, (6, 2), strict=True):
        check(f"{method}: least speed-up", (peer["s"] / tables[method]["s"]).min(), target)
    ours = tables["sccfib"]
    check("sccfib: peak over Leiden's", ours["peak GB"].max() / peer["peak GB"].max(), high=1)
    for name, gain in (ours["ARI"] - peer["ARI"]).items():
        check(f"sccfib: ARI less Leiden's on {name}", gain, 0)
    check("sccfib: ARI on 60 planted types", ours["ARI"].iloc[2], 0.9)


def run_graphs(paths):
    warm = scanpy_components(scx.datasets.simulate(31_000, 200))
    scanpy_neighbors(warm)
    scx.pp.ne_graph(warm, use_rep="X_pca")
    rows = {}
    for path in paths:
        work = scanpy_components(ad.read_h5ad(path), copy=False)
        row = rows[path.stem] = {
            "scanpy s": timed(scanpy_neighbors, work),
            "ne_graph s": timed(scx.pp.ne_graph, work, use_rep="X_pca"),
        }
        scx.pp.ne_graph(work, use_rep="X_pca", enhance=False)
        points = work.obsm["X_ne"]
        exact = NeighborIndex.build(points, exact_up_to=np.inf).search(points[:2000], 16)
        found = exact.edges(len(points)).multiply(work.obsp["ne_distances"][:2000])
        row["recall"] = found.nnz / 2000 / 15
    return pd.DataFrame(rows).T


def graph(args):
    table = isolated(run_graphs, [atlas(args, 100_000, kind) for kind in (10, 30, "pbmc3k")])
    show("Graphs of 100,000 cells, from scanpy's components", table, 2)
    check("ne_graph: least speed-up", (table["scanpy s"] / table["ne_graph s"]).min(), 2)
    check("ne_graph: least recall", table["recall"].min(), 0.9)


def million(args):
    paths = [atlas(args, n_cells, 30) for n_cells in (100_000, 1_000_000)]
    for method in METHODS:
        table = isolated(run_method, method, paths)
        show(method, table, 2)
        small, large = (row for _, row in table.iterrows())
        check(f"{method}: time over that of 100,000 cells", large["s"] / small["s"], high=12)
        check(f"{method}: peak over the matrix", large["peak GB"] / large["matrix GB"], high=1.5)
    paths[-1].unlink()


def rare(args):
    paths = [atlas(args, 100_000, 30, fold_change) for fold_change in (FAINT, 16, DISTINCT)]
    table = {
        method: isolated(run_method, method, paths)["rarest F1"] for method in ("leiden", *METHODS)
    }
    show(f"F1 of a type at {RARE_SHARE:.2%}", table, 2)


def run_backed(method, path):
    """Nine tenths of the cells, read from a backed ``.raw``."""
    on_disk = ad.read_h5ad(path, backed="r")
    on_disk.obs["kept"] = np.arange(on_disk.n_obs) % 10 > 0
    calls = {method: partial(getattr(scx.tl, method), mask_obs="kept", use_raw=True)}
    if method == "igclaps":
        calls["integrated_gradients"] = scx.tl.integrated_gradients
    else:
        calls["gene_information"] = scx.tl.gene_information
    calls["explain"] = partial(scx.get.explain, cell="cell1", key=method)
    calls["predict"] = partial(scx.tl.predict, reference=on_disk, key=method, key_added="again")
    rows = {
        name: {"s": timed(call, on_disk), "peak GB": peak_gigabytes()}
        for name, call in calls.items()
    }
    rows[method] |= {"ARI": score(on_disk, method)["ARI"], "rarest F1": rarest_f1(on_disk, method)}
    return pd.DataFrame(rows).T


def link_raw(path):
    """Give the file a ``.raw`` without writing the matrix twice."""
    with h5py.File(path, "r+") as file:
        if "raw" not in file:
            raw = file.create_group("raw")
            raw.attrs.update({"encoding-type": "raw", "encoding-version": "0.1.0"})
            raw["X"], raw["var"], raw["varm"] = file["X"], file["var"], file["varm"]


def backed(args):
    path = atlas(args, 1_000_000, 30, DISTINCT)
    link_raw(path)
    for method in METHODS:
        table = isolated(run_backed, method, path)
        show(f"{method}, backed (the peak is the highest so far)", table, 2)
        check(f"{method}: peak GB", table["peak GB"].max(), high=4)
        check(f"{method}: F1 of a type at {RARE_SHARE:.2%}", table.loc[method, "rarest F1"], 0.9)
    path.unlink()


def run_calls(path):
    adata = ad.read_h5ad(path)
    adata.obs["half"] = np.arange(adata.n_obs) % 2
    cell, narrow = adata.obs_names[0], adata.X[:, :2000]
    seconds = {
        f"sccfib, 2,000 genes, {form}": timed(scx.tl.sccfib, ad.AnnData(getattr(narrow, convert)()))
        for form, convert in {"CSR": "tocsr", "CSC": "tocsc", "dense": "toarray"}.items()
    }
    calls = {
        "sccfib, batch_key": partial(scx.tl.sccfib, batch_key="half"),
        "sccfib, 100 clusters": partial(scx.tl.sccfib, n_clusters=100),
        "gene_information, 100 clusters": scx.tl.gene_information,
        "sccfib": scx.tl.sccfib,
        "igclaps": scx.tl.igclaps,
        "ne_graph": scx.pp.ne_graph,
        "integrated_gradients": scx.tl.integrated_gradients,
        "gene_information": scx.tl.gene_information,
        "explain, sccfib": partial(scx.get.explain, cell=cell),
        "explain, igclaps": partial(scx.get.explain, cell=cell, key="igclaps"),
        "markers": scx.get.markers,
        "clusters": scx.get.clusters,
        "splits": scx.get.splits,
        "recut": partial(scx.tl.recut, n_clusters=10),
        "predict": partial(scx.tl.predict, reference=adata, key_added="again"),
        "stability": scx.tl.stability,
    }
    plots = {
        "tree": (),
        "evidence": (),
        "history": (),
        "stability": (),
        "explain": (cell,),
        "enhancement": ("sccfib",),
        "sankey": (TRUTH, "sccfib"),
        "overlap": ("gene_information", "integrated_gradients"),
    }

    def draw(adata, name):
        np.ravel(getattr(scx.pl, name)(adata, *plots[name], show=False))[0].figure.canvas.draw()

    calls |= {f"pl.{name}": partial(draw, name=name) for name in plots}
    return seconds | {name: timed(call, adata) for name, call in calls.items()}


def calls(args):
    run_calls(atlas(args, 1000, 10))
    paths = {f"{n:,} cells": atlas(args, n, 30) for n in args.sizes}
    paths["xenium_pancreas"] = args.data / "xenium_pancreas.h5ad"
    table = pd.DataFrame({name: run_calls(path) for name, path in paths.items()})
    show("Seconds", table, 2)
    explanations = {
        "sccfib": ["gene_information", "explain, sccfib", "markers", "clusters"],
        "igclaps": ["integrated_gradients", "explain, igclaps"],
    }
    for method, names in explanations.items():
        slowest = (table.loc[names] / table.loc[method]).to_numpy().max()
        check(f"{method}: slowest explanation over its fit", slowest, high=1)
    in_fits = table / table.loc["sccfib"]
    check("stability of the largest atlas, in fits", in_fits.loc["stability"].iloc[-2], high=1)
    for name, cost in in_fits.loc[["clusters", "splits"]].sum().items():
        check(f"clusters and splits of {name}, in fits", cost, high=0.5)


PARTS = {part.__name__: part for part in (pipeline, graph, million, rare, backed, calls)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        arguments = parse(__doc__, tuple(PARTS), scratch=scratch, sizes=[3000, 30_000, 300_000])
        run_parts(PARTS, arguments.only, arguments)
