"""scx's neighbour index against faiss and hnswlib: building it, and each cell's ten neighbours.

A peer's time is that of its quickest setting that reaches our recall.
"""

import time

import faiss
import hnswlib
import numpy as np
import pandas as pd
from common import check, load, parse, run_parts, show
from joblib import cpu_count
from scale import PLANTED

import scx
from scx._graph.neighbors import NeighborIndex, unit_rows
from scx._threads import thread_budget

K, CHECKED = 10, 2000


def ours(points):
    with thread_budget(None):
        found = NeighborIndex.build(points).among_own(K)[0].indices
    return np.column_stack([np.arange(len(points)), found])


def with_faiss(description, option):
    def search(points, effort):
        lists = len(points) // 256
        index = faiss.index_factory(
            points.shape[1], description.format(lists=lists), faiss.METRIC_INNER_PRODUCT
        )
        if lists_of := faiss.try_extract_index_ivf(index):
            lists_of.cp.niter = 4
        index.train(points[:: len(points) // (40 * lists)])
        index.add(points)
        faiss.ParameterSpace().set_index_parameter(index, option, effort)
        return index.search(points, K + 1)[1]

    return search


def with_hnswlib(points, effort):
    index = hnswlib.Index("ip", points.shape[1])
    index.init_index(len(points), M=12, ef_construction=40)
    index.add_items(points, num_threads=cpu_count())
    index.set_ef(effort)
    return index.knn_query(points, K + 1, num_threads=cpu_count())[0]


PROBES, BREADTHS = (2, 3, 4, 6, 8, 12, 16, 24, 32), (12, 16, 24, 32, 48, 64)
PEERS = {
    "faiss, lists": (with_faiss("IVF{lists},Flat", "nprobe"), PROBES),
    "faiss, quantised lists": (with_faiss("IVF{lists},SQ8", "nprobe"), PROBES),
    "faiss, HNSW": (with_faiss("HNSW12", "efSearch"), BREADTHS),
    "hnswlib": (with_hnswlib, BREADTHS),
}


def compare(points):
    rows = np.random.default_rng(0).choice(len(points), CHECKED, replace=False)
    exact = NeighborIndex.build(points, exact_up_to=np.inf).search(points[rows], K + 1).indices

    def measure(search, *effort):
        started = time.perf_counter()
        found = search(points, *effort)
        seconds = time.perf_counter() - started
        hits = (exact[:, 1:, None] == found[rows, None]).any(axis=2)
        return {"s": seconds, "recall": hits.mean()}

    table = {"scx": measure(ours)}
    for name, (search, efforts) in PEERS.items():
        for effort in efforts:
            table[name] = measure(search, effort)
            if table[name]["recall"] >= table["scx"]["recall"] - 0.005:
                break
    return pd.DataFrame(table).T


def indexes(args):
    for name, adata in {
        "xenium_pancreas": load(args.data, "xenium_pancreas"),
        "100,000 planted cells": scx.datasets.simulate(100_000, n_types=30, **PLANTED),
    }.items():
        scx.tl.sccfib(adata)
        table = compare(unit_rows(adata.obsm["X_sccfib"][adata.obs["sccfib"].notna().to_numpy()]))
        show(name, table, 2)
        check(f"{name}: speed-up over the best peer", table["s"][1:].min() / table["s"]["scx"], 1)


if __name__ == "__main__":
    run_parts({"indexes": indexes}, ["indexes"], parse(__doc__))
