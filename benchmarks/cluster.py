"""The client's share of the work and memory, for a fit on a local Dask cluster."""

import tempfile
import time

import anndata as ad
import pandas as pd
import psutil
import zarr
from common import check, parse, quieten, run_parts, score, show, timed
from distributed import Client, LocalCluster
from scale import METHODS, atlas, isolated, peak_gigabytes

import scx


def write_zarr(source, path):
    ad.read_h5ad(source).write_zarr(path)


def stored_atlas(args, n_cells):
    source = atlas(args, n_cells, 30)
    if not (path := source.with_suffix(".zarr")).exists():
        isolated(write_zarr, source, path)
    return path


def open_lazily(path, chunk):
    group = zarr.open_group(path, mode="r")
    matrix = ad.experimental.read_elem_lazy(group["X"], chunks=(chunk, -1))
    return ad.AnnData(matrix, **{name: ad.io.read_elem(group[name]) for name in ("obs", "var")})


def counters(client):
    """The client's include the scheduler's, which runs in its process."""
    interfaces = psutil.net_io_counters(pernic=True)
    return pd.Series(
        {
            "client CPU s": time.process_time(),
            "workers' CPU s": sum(client.run(time.process_time).values()),
            # Of the whole machine, and once for each hop through the scheduler.
            "GB sent": interfaces.get("lo", interfaces.get("lo0")).bytes_sent / 1e9,
        }
    )


def run_on_cluster(method, warm_up, path, args):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=args.workers, **options) as cluster, Client(cluster) as client:
        client.run(quieten)
        getattr(scx.tl, method)(open_lazily(warm_up, args.chunk))
        adata, before = open_lazily(path, args.chunk), counters(client)
        seconds = timed(getattr(scx.tl, method), adata)
        row = counters(client) - before
        row["client's share"] = row["client CPU s"] / row[["client CPU s", "workers' CPU s"]].sum()
        row["client's peak GB"] = peak_gigabytes()
        row["a worker's peak GB"] = max(client.run(peak_gigabytes).values())
    row["s"], row["ARI"] = seconds, score(adata, method)["ARI"]
    return row


def shares(args):
    warm_up, rows = stored_atlas(args, 31_000), {}
    for n_cells in args.sizes:
        path = stored_atlas(args, n_cells)
        matrix = sum(zarr.open_group(path, mode="r")["X"][a].nbytes for a in ("data", "indices"))
        for method in args.methods:
            name = f"{method}, {n_cells:,} cells"
            row = rows[name] = isolated(run_on_cluster, method, warm_up, path, args)
            row["matrix GB"] = matrix / 1e9
            check(f"{name}: ARI", row["ARI"], 0.95)
    show(f"On {args.workers} workers", pd.DataFrame(rows), 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        arguments = parse(
            __doc__,
            scratch=scratch,
            sizes=[300_000, 1_000_000],
            methods=list(METHODS),
            workers=2,
            chunk=10_000,
        )
        run_parts({"shares": shares}, ["shares"], arguments)
