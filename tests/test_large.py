"""Fitting on a sample, and matrices that stay on disk or on a cluster."""

import time
from dataclasses import replace
from io import StringIO
from threading import Lock

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ari, fit, logged, model_of, refused, scaled
from sklearn.metrics import pairwise_distances_argmin
from tqdm import tqdm

import scx
from scx._anndata.source import choose_matrix
from scx._anndata.stored import StoredFit
from scx._dask import workers_for
from scx._embedding.cells import link_points
from scx._embedding.recipe import EmbeddingRecipe
from scx._embedding.sampling import sample_cells
from scx._expression.genes import gene_moments
from scx._igclaps.recipe import RECIPES as IGCLAPS
from scx._sccfib.recipe import RECIPES as SCCFIB
from scx._threads import thread_budget

both = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(autouse=True)
def _small_sample(monkeypatch):
    for recipes in (SCCFIB, IGCLAPS):
        monkeypatch.setitem(
            recipes,
            "scx",
            replace(recipes["scx"], embedding=replace(recipes["scx"].embedding, sample_size=800)),
        )


@pytest.fixture(scope="module")
def atlas():
    return scx.datasets.simulate(5000, 500, [0.5, 0.3, 0.194, 0.006], n_markers=20, fold_change=15)


def sampled_names(adata, key):
    fit = StoredFit.find(adata, key)
    points = fit.model.projection(fit.read().expression.of_genes(fit.model.genes.chosen).load())
    return adata.obs_names[pairwise_distances_argmin(fit.model.sample.components, points)]


@both
def test_cells_outside_the_sample_are_placed_and_a_rare_type_is_kept(atlas, method):
    adata = fit(method, atlas, copy=True)
    names = sampled_names(adata, method)
    assert len(model_of(adata, method).sample) == 800
    assert ari(adata.obs[method], adata.obs["cell_type"]) > 0.99
    assert (adata.obs[method][adata.obs["cell_type"] == "type 3"] == "3").mean() > 0.9
    assert (
        scx.get.explain(adata, adata.obs_names.difference(names)[0], key=method)[
            "contribution"
        ].sum()
        > 0
    )
    if method == "sccfib":
        scx.tl.recut(adata, 4)
        assert adata.obs["sccfib_4"].equals(adata.obs["sccfib"])


def test_a_type_too_rare_to_make_its_markers_variable_is_sampled_with_them():
    adata = scx.datasets.simulate(8000, 3000, [0.6, 0.398, 0.002], fold_change=30, depth=600)
    rare, markers = (column == "type 2" for column in (adata.obs.cell_type, adata.var.marker_of))
    expression = choose_matrix(adata).expression
    moments = gene_moments(expression)
    cells, genes = sample_cells(
        expression,
        moments,
        np.flatnonzero(moments.cells >= 3),
        np.flatnonzero(~markers)[:2000],
        EmbeddingRecipe(sample_size=800),
    )
    assert len(cells) == 800
    assert rare.iloc[cells].sum() >= 0.9 * rare.sum()
    assert markers.iloc[genes].sum() == markers.sum()


@both
def test_more_cells_than_the_limit_are_refused_unless_masked(atlas, method, monkeypatch):
    monkeypatch.setattr("scx._anndata.inputs.MAX_CELLS", 500)
    with refused(atlas, "at most 500 cells.*mask_obs"):
        fit(method, atlas)
    masked = fit(method, atlas, mask_obs=np.arange(atlas.n_obs) < 500, copy=True)
    assert masked.obs[method].notna().sum() == 500


def test_normalised_values_give_the_sample_that_counts_give(atlas):
    normalised = logged(atlas)
    first, second = (
        set(sampled_names(fit("sccfib", adata, copy=True), "sccfib"))
        for adata in (atlas, normalised)
    )
    assert len(first & second) >= 798


@both
@pytest.mark.parametrize("layout", ["sparse", "dense", "raw"])
def test_backed_data_gives_the_same_answers(atlas, method, layout, tmp_path):
    adata = scaled(atlas) if layout == "raw" else atlas.copy()
    if layout == "raw":
        adata.raw = atlas
    elif layout == "dense":
        adata.X = adata.X.toarray()
    adata.obs["good"] = np.arange(adata.n_obs) % 7 > 0
    adata.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    tables = []
    for each in (adata, backed):
        fit(method, each, mask_obs="good")
        scx.tl.predict(each, each, key=method, key_added="again")
        tables.append(
            [each.obs, scx.get.markers(each, method), scx.get.explain(each, "cell1", key=method)]
        )
    for pair in zip(*tables, strict=True):
        pd.testing.assert_frame_equal(*pair)
    assert backed.isbacked
    with pytest.raises(ValueError, match="view of a backed AnnData"):
        fit(method, backed[:100])
    backed.file.close()


def test_dask_on_separate_processes_survives_a_lost_worker(atlas, tmp_path):
    from distributed import Client, LocalCluster, WorkerPlugin
    from zarr import open_group

    class EndOnce(WorkerPlugin):
        """The first worker to finish a few tasks ends its own process."""

        finished = 0

        def transition(self, key, start, finish, **kwargs):
            import os

            self.finished += finish == "memory"
            if self.finished > 12 and not (tmp_path / "ended").exists():
                (tmp_path / "ended").touch()
                os._exit(1)

    atlas.write_zarr(tmp_path / "cells.zarr")
    lazy = ad.AnnData(
        ad.experimental.read_elem_lazy(open_group(tmp_path / "cells.zarr", mode="r")["X"]),
        atlas.obs,
        atlas.var,
    )
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        client.register_plugin(EndOnce())
        scx.tl.sccfib(lazy)
        scx.tl.gene_information(lazy)
    assert (tmp_path / "ended").exists()
    assert hasattr(lazy.X, "dask")
    assert ari(lazy.obs["sccfib"], scx.tl.sccfib(atlas, copy=True).obs["sccfib"]) >= 0.95


def as_dask(adata, read=lambda block: block):
    import dask.array as da

    blocks = da.from_array(adata.X, chunks=(adata.n_obs // 10, -1), asarray=False)
    return ad.AnnData(blocks.map_blocks(read, meta=adata.X[:0]), adata.obs, adata.var)


@pytest.fixture
def bars(monkeypatch):
    """The task, the steps taken and the total of each bar for Dask's work."""
    shown = []

    class Bar(tqdm):
        def close(self):
            if not self.disable:
                shown.append((self.desc, self.n, self.total))
            super().close()

    monkeypatch.setattr(
        "scx._dask.progress", lambda items, task, total: Bar(items, task, total, file=StringIO())
    )
    return shown


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_n_jobs_limits_dasks_local_scheduler_and_a_bar_follows_it(atlas, n_jobs, bars):
    import dask

    lock, running, most = Lock(), 0, 0

    def read(block):
        nonlocal running, most
        with lock:
            running += 1
            most = max(most, running)
        # Gives up the GIL, so that every free thread starts a task.
        time.sleep(0.02)
        with lock:
            running -= 1
        return block

    lazy = as_dask(atlas, read)
    with dask.config.set(num_workers=8):
        scx.tl.gene_information(lazy, "cell_type", n_jobs=n_jobs)
    assert min(n_jobs, 2) <= most <= n_jobs
    assert {(task, total - done) for task, done, total in bars} == {("reading cells", 0)}
    assert min(total for *_, total in bars) >= 10


def test_a_cluster_finds_the_same_neighbours_and_passes_on_errors(atlas, bars):
    from distributed import Client

    many = scx.datasets.simulate(17_000, 200, 3, depth=300)
    lazy, broken = as_dask(many), as_dask(atlas, lambda block: block * np.nan)
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(host="127.0.0.1", **options):
        scx.tl.sccfib(lazy, n_jobs=1)
        assert workers_for(lazy.X, 10**15) is None
        with thread_budget(2):
            assert workers_for(lazy.X, 0) is None
        assert ("finding neighbours", 2, 2) in bars
        assert ("reading cells", 10, 10) in bars
        with pytest.raises(ValueError, match="NaN"):
            scx.tl.sccfib(broken)
    found = lazy.obsp["sccfib_distances"]
    expected = link_points(lazy.obsm["X_sccfib"], EmbeddingRecipe(), found[0].nnz).distances()
    assert (found.astype(bool) != expected.astype(bool)).nnz < 0.001 * found.nnz


def test_faint_small_types_are_resolved_above_the_sample_size():
    adata = scx.datasets.simulate(16_000, 6000, 20, n_markers=60, depth=1000)
    SCCFIB["scx"] = replace(SCCFIB["scx"], embedding=EmbeddingRecipe())
    scx.tl.sccfib(adata)
    assert scx.metrics.agreement(adata, "cell_type", "sccfib")["recovered"].item() >= 0.9
