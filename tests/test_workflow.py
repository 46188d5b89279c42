"""The whole analysis, through files and across processes."""

import os
import shutil
import sys
import threading
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import METHODS, ROOT, ari, contents, on_embedding, on_graph, real, refused, run_python

import scx


@pytest.mark.parametrize("normalise", [False, True])
def test_the_four_calls_on_real_data(normalise, tmp_path):
    adata = real("pbmc3k")
    if normalise:
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
    scx.pp.ne_graph(adata)
    scx.tl.sccfib(adata, n_clusters=9, neighbors_key="ne")
    scx.tl.igclaps(adata, n_clusters=9)
    scx.tl.integrated_gradients(adata)
    sc.tl.umap(adata, **on_graph("ne"), maxiter=30)
    sc.pl.umap(adata, color=["sccfib", "igclaps"])
    sc.tl.dendrogram(adata, "igclaps", **on_embedding("X_igclaps"))
    sc.pl.rank_genes_groups_dotplot(adata, key="integrated_gradients", n_genes=4)
    adata.write_h5ad(tmp_path / "out.h5ad")
    assert (
        scx.metrics.agreement(ad.read_h5ad(tmp_path / "out.h5ad"), "cell_type", METHODS)[
            "ARI"
        ].min()
        > 0.6
    )


@pytest.fixture(scope="module")
def everything():
    adata = scx.datasets.simulate(200, 300, 3, n_markers=15, n_batches=2)
    scx.pp.ne_graph(adata)
    scx.tl.sccfib(adata, alpha=1, batch_key="batch", mask_var=np.arange(300) > 5)
    scx.tl.sccfib(adata, 1, key_added="one")
    scx.tl.igclaps(adata, [2, 3], epochs=2, monitor="cell_type")
    scx.tl.igclaps(adata, 3, flavor="paper", epochs=1, key_added="paper")
    adata.obs["named"] = adata.obs["igclaps"].map({"0": "T/NK", "1": "Mönocytes", "2": "B"})
    scx.tl.integrated_gradients(adata, groupby="named", cells=["cell0"])
    scx.tl.gene_information(adata, n_splits=2)
    scx.tl.stability(adata, n_rounds=1)
    return adata


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_everything_survives_saving(everything, kind, tmp_path):
    path = tmp_path / f"cells.{kind}"
    getattr(everything, f"write_{kind}")(path)
    opened = getattr(ad, f"read_{kind}")(path)
    assert contents(opened) == contents(everything)
    for key in ("sccfib", "igclaps", "paper"):
        pd.testing.assert_frame_equal(
            *(scx.get.explain(a, "cell3", key=key) for a in (opened, everything))
        )
        labels = [
            scx.tl.predict(a, a, key=key, key_added="p", copy=True).obs["p"]
            for a in (opened, everything)
        ]
        assert labels[0].equals(labels[1])
    scx.tl.stability(opened, n_rounds=1)
    assert opened.obs["sccfib_stability"].equals(everything.obs["sccfib_stability"])
    opened.write_h5ad(tmp_path / "again.h5ad")
    code = (
        f"import anndata, sys; a = anndata.read_{kind}(sys.argv[1]); "
        "print(len(a.uns), 'scx' in sys.modules)"
    )
    assert run_python(code, path) == f"{len(everything.uns)} False"


def test_a_new_process_explains_a_saved_model_and_imports_torch_only_for_that(fitted, tmp_path):
    fitted.write_h5ad(tmp_path / "cells.h5ad")
    code = """
import sys, anndata, scx
adata = anndata.read_h5ad(sys.argv[1])
scx.tl.sccfib(adata)
assert "torch" not in sys.modules
scx.tl.integrated_gradients(adata)
adata.write_h5ad(sys.argv[1])
"""
    run_python(code, tmp_path / "cells.h5ad")
    scx.tl.integrated_gradients(fitted)
    assert contents(ad.read_h5ad(tmp_path / "cells.h5ad").uns["integrated_gradients"]) == contents(
        fitted.uns["integrated_gradients"]
    )


def test_a_newer_format_is_refused_by_name(fitted):
    fitted.uns["igclaps"]["model"]["format_version"] = 99
    with refused(fitted, "format version 99.*Upgrade"):
        scx.tl.integrated_gradients(fitted)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_workers_after_torch_and_numba_have_run():
    code = """
import multiprocessing, joblib, torch, scx
(torch.ones(500, 500) @ torch.ones(500, 500)).sum()

def count(method):
    adata = scx.datasets.simulate(1200, 300, 3, n_markers=15)
    getattr(scx.tl, method)(adata, n_jobs=2, **({"epochs": 1} if method == "igclaps" else {}))
    return adata.obs[method].nunique()

methods = ["igclaps", "sccfib"]
here = [count(method) for method in methods]
with multiprocessing.get_context("fork").Pool(2) as pool:
    forked = pool.map(count, methods)
print(here + forked + joblib.Parallel(2)(joblib.delayed(count)(method) for method in methods))
"""
    assert run_python(code, timeout=300) == str([3] * 6)


def test_no_thread_outlives_a_call(cells):
    before = set(threading.enumerate())
    for _ in range(20):
        scx.tl.sccfib(cells, n_jobs=8)
        left = set(threading.enumerate()) - before
        assert not [thread for thread in left if thread.name.startswith("ThreadPool")]


def test_an_install_that_cannot_hold_the_compiled_kernels(tmp_path):
    package = shutil.copytree(
        Path(scx.__file__).parent,
        tmp_path / "site" / "scx",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file in the cache folder's place stops even root from writing there.
    for source in package.rglob("__init__.py"):
        (source.parent / "__pycache__").touch()
    code = (
        "import scx; a = scx.datasets.simulate(200, 300, 2); scx.tl.sccfib(a); "
        "print(a.obs.sccfib.nunique(), scx.__file__)"
    )
    environment = os.environ | {
        "PYTHONPATH": str(package.parent),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    assert run_python(code, env=environment) == f"2 {package / '__init__.py'}"


@pytest.mark.parametrize("own_file", [False, True])
# The script must run on scanpy 1.11 too, which has no other spelling.
@pytest.mark.filterwarnings("ignore:The argument neighbors_key is deprecated:FutureWarning")
def test_the_quick_start(cells, own_file, tmp_path, monkeypatch, capsys):
    import runpy

    cells.write_h5ad(tmp_path / "mine.h5ad")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["quickstart.py", *["mine.h5ad"] * own_file])
    adata = runpy.run_path(str(ROOT / "tutorials" / "quickstart.py"), run_name="__main__")["adata"]
    assert (tmp_path / "quickstart.png").stat().st_size > 10_000
    assert ("gene" if own_file else "CD79") in capsys.readouterr().out
    assert ari(adata.obs["sccfib"], adata.obs["cell_type" if own_file else "bulk_labels"]) > 0.35
